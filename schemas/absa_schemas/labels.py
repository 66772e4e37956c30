"""The label format: one JSON object per line, used for training, evaluation and predictions."""

import gzip
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from absa_schemas.errors import AbsaError

POLARITIES = ("negative", "neutral", "positive")
NO_TOPIC = ""
"""The `Opinion.topic` of a verdict that gives no reason. In JSON it is `"topic": null`."""

Span = tuple[int, int]
"""`[start, end)` in code points."""


@dataclass(frozen=True, slots=True)
class Opinion:
    """An aspect span, an opinion span and their polarity.

    `aspect` is None for an implicit aspect. `opinion` is None if only the polarity of the aspect is labelled.
    `category`, `topic` and `is_safety_issue` are None if they are not labelled.
    """

    aspect: Span | None
    opinion: Span | None
    polarity: str
    category: str | None = None
    topic: str | None = None
    is_safety_issue: bool | None = None


@dataclass(frozen=True, slots=True)
class LabelledExample:
    """A text and its labels. `opinions` is None if opinions were not labelled, and empty if the text has none."""

    text: str
    opinions: tuple[Opinion, ...] | None = None
    polarity: str | None = None
    is_safety_issue: bool | None = None
    """The label of the whole review. If it is None, the labels of the opinions apply."""


def resolve_safety_flag(example: LabelledExample) -> bool | None:
    """Return whether `example` reports a safety issue, by its own label or its opinions'. None if it is unlabelled."""
    if example.is_safety_issue is not None or example.opinions is None:
        return example.is_safety_issue
    flags = {opinion.is_safety_issue for opinion in example.opinions}
    if True in flags:
        return True
    return None if None in flags else False


def read_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and object of each record in a `.jsonl` or `.jsonl.gz` file."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as lines:
            for line_number, line in enumerate(lines, 1):
                if not line.strip():
                    continue
                try:
                    record = json.loads(line)
                except ValueError as error:
                    raise AbsaError(f"{path}, line {line_number} is not one JSON object: {error}") from None
                if not isinstance(record, dict) or not isinstance(record.get("text"), str):
                    raise AbsaError(f'{path}, line {line_number} needs an object with a "text" string.')
                yield line_number, record
    except UnicodeDecodeError:
        raise AbsaError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise AbsaError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def read_labels(path: Path) -> list[LabelledExample]:
    """Read and validate all examples in the label file at `path`."""
    examples = []
    for line_number, record in read_records(path):
        try:
            examples.append(parse_example(record))
        except ValueError as error:
            raise AbsaError(f"{path}, line {line_number}: {error}") from None
    return examples


def parse_example(record: dict[str, Any]) -> LabelledExample:
    """Return `record` as an example. Raise ValueError if it violates the label format."""
    text = record["text"]
    opinions = record.get("opinions")
    polarity = record.get("polarity")
    is_object_list = isinstance(opinions, list) and all(isinstance(opinion, dict) for opinion in opinions)
    if opinions is not None and not is_object_list:
        raise ValueError('"opinions" must be a list of objects.')
    return LabelledExample(
        text,
        None if opinions is None else tuple(_parse_opinion(opinion, text) for opinion in opinions),
        None if polarity is None else _parse_polarity(polarity),
        _parse_safety_flag(record),
    )


def format_example(example: LabelledExample) -> dict[str, Any]:
    """Return `example` as a JSON record. An unlabelled `topic` or `is_safety_issue` has no key."""
    opinions = None if example.opinions is None else [format_opinion(opinion) for opinion in example.opinions]
    record: dict[str, Any] = {"text": example.text, "opinions": opinions, "polarity": example.polarity}
    if example.is_safety_issue is not None:
        record["is_safety_issue"] = example.is_safety_issue
    return record


def format_opinion(opinion: Opinion) -> dict[str, Any]:
    record: dict[str, Any] = {
        "aspect": opinion.aspect and list(opinion.aspect),
        "opinion": opinion.opinion and list(opinion.opinion),
        "polarity": opinion.polarity,
        "category": opinion.category,
    }
    if opinion.topic is not None:
        record["topic"] = opinion.topic or None
    if opinion.is_safety_issue is not None:
        record["is_safety_issue"] = opinion.is_safety_issue
    return record


def _parse_opinion(record: dict[str, Any], text: str) -> Opinion:
    category = record.get("category")
    if not isinstance(category, str | None):
        raise ValueError(f"category {category!r} must be a string or null.")
    aspect = _parse_span(record.get("aspect"), text)
    opinion = _parse_span(record.get("opinion"), text)
    if aspect is None and opinion is None and category is None:
        raise ValueError("an opinion needs an aspect span, an opinion span or a category.")
    polarity = _parse_polarity(record.get("polarity"))
    return Opinion(aspect, opinion, polarity, category, _parse_topic(record), _parse_safety_flag(record))


def _parse_topic(record: dict[str, Any]) -> str | None:
    if "topic" not in record:
        return None
    topic = record["topic"]
    if not isinstance(topic, str | None):
        raise ValueError(f"topic {topic!r} must be a string or null.")
    return " ".join((topic or NO_TOPIC).split())


def _parse_safety_flag(record: dict[str, Any]) -> bool | None:
    flag = record.get("is_safety_issue")
    if not isinstance(flag, bool | None):
        raise ValueError(f"is_safety_issue {flag!r} must be true, false or null.")
    return flag


def _parse_span(value: object, text: str) -> Span | None:
    match value:
        case None:
            return None
        case [int(start), int(end)] if 0 <= start < end <= len(text):
            return start, end
    raise ValueError(f"span {value} must be [start, end) within the text's {len(text)} code points.")


def _parse_polarity(value: object) -> str:
    polarity = str(value).lower()
    if polarity not in POLARITIES:
        raise ValueError(f"polarity {value!r} must be one of {', '.join(POLARITIES)}.")
    return polarity
