"""Detects the format of each record of a label file, and parses it into a validated row of the label format."""

import ast
import json
import re
from collections import Counter
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.labels import doccano, label_studio
from absa_jobs.labels.offsets import OffsetUnit, infer_file_units
from absa_jobs.labels.records import read_member_records
from absa_jobs.labels.span_annotations import parse_polarity
from absa_jobs.storage.location import Location
from absa_schemas.labels import LabelledExample, format_example, parse_example

UNREVIEWED_REMEDY = (
    f"Add the label `{doccano.REVIEWED_LABEL}` to those that are correct, "
    "or export only the approved documents and pass --doccano-approved."
)


@dataclass
class LabelFile:
    rows: list[dict[str, Any]] = field(default_factory=list)
    ignored: int = 0
    """The number of unlabelled records, which include the unreviewed ones."""
    unreviewed: int = 0
    """The number of doccano records that contain only the model's predictions."""
    rejected: list[tuple[int, str]] = field(default_factory=list)
    """The 1-based record number and the reason for each invalid record."""


@dataclass(frozen=True)
class _RecordPosition:
    member_name: str
    """The file in a ZIP archive of several files, or else the empty string."""
    number: int


def read_label_file(file: Location, doccano_offsets: str = "auto", *, doccano_approved: bool = False) -> LabelFile:
    """Parse the records of `file`. Raise UnreadableFileError if it is unreadable or has no labelled opinion.

    `doccano_offsets` declares doccano's offset unit, and `doccano_approved` that it exported only approved records.
    """
    label_file = LabelFile()
    records = _load_records(file, label_file)
    units_by_record = []
    reviewed_records = {}
    for position, record in records.items():
        with _reject_on_error(label_file, position):
            if _is_doccano_record(record):
                if doccano.is_unreviewed(record, doccano_approved):
                    label_file.unreviewed += 1
                    label_file.ignored += 1
                    continue
                units_by_record.append(doccano.decode_record_spans(record).keys())
            reviewed_records[position] = record
    doccano_units = doccano.get_declared_units(doccano_offsets) or frozenset(OffsetUnit)
    doccano_units = doccano_units & infer_file_units(units_by_record) or doccano_units

    rows = {}
    for position, record in reviewed_records.items():
        with _reject_on_error(label_file, position):
            if row := _parse_record(record, doccano_units):
                rows[position] = row
            else:
                label_file.ignored += 1
    label_file.rows = _select_majority_rows(rows, label_file)
    label_file.rejected.sort()
    _require_labelled_opinion(label_file)
    return label_file


def _require_labelled_opinion(label_file: LabelFile) -> None:
    if label_file.rejected and not label_file.rows:
        record_number, reason = label_file.rejected[0]
        raise UnreadableFileError(f"has no usable record. Record {record_number}: {reason}.")
    if any(row["opinions"] for row in label_file.rows):
        return
    if label_file.unreviewed:
        raise UnreadableFileError(
            f"has only the model's unreviewed predictions ({label_file.unreviewed} records). {UNREVIEWED_REMEDY}"
        )
    raise UnreadableFileError("has no labelled opinion. Export the project with its annotations.")


@contextmanager
def _reject_on_error(label_file: LabelFile, position: _RecordPosition) -> Generator[None]:
    """Add the record at `position` to `label_file.rejected` if the `with` block fails on its content."""
    try:
        yield
    except json.JSONDecodeError as error:
        reason = f"it is not valid JSON ({error.msg})"
    except UnicodeEncodeError:
        reason = "it contains an unpaired surrogate, which is half of an emoji"
    except RecursionError:
        reason = "its JSON is nested too deeply"
    except ValueError as error:
        reason = str(error).rstrip(".")
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        reason = f"a field is missing or has the wrong type ({error})"
    else:
        return
    prefix = f"in {position.member_name}, " if position.member_name else ""
    label_file.rejected.append((position.number, prefix + reason))


def _load_records(file: Location, label_file: LabelFile) -> dict[_RecordPosition, dict[str, Any]]:
    """Return the records of `file` as objects. Single Label Studio annotations are grouped into their tasks."""
    records = {}
    tasks: dict[str, dict[str, Any]] = {}
    records_by_member = read_member_records(file)
    for member_name, raw_records in records_by_member.items():
        for number, raw_record in enumerate(raw_records, 1):
            position = _RecordPosition(member_name if len(records_by_member) > 1 else "", number)
            with _reject_on_error(label_file, position):
                record = _parse_line(raw_record) if isinstance(raw_record, str) else raw_record
                if not isinstance(record, dict):
                    raise ValueError("it is not a JSON object")
                if not label_studio.is_annotation(record):
                    records[position] = record
                elif new_task := label_studio.add_annotation(tasks, record):
                    records[position] = new_task
    return records


def _parse_line(line: str) -> Any:
    if "####" in line and not re.match(r'\{\s*"', line):
        return _parse_triplet_line(line)
    if not line.startswith("{"):
        raise ValueError("it is neither a JSON object nor a sentence followed by ####")
    return json.loads(line)


def _is_doccano_record(record: dict[str, Any]) -> bool:
    entities = record.get("entities")
    return isinstance(entities, list) and all(isinstance(entity, dict) for entity in entities)


def _parse_record(record: dict[str, Any], doccano_units: frozenset[OffsetUnit]) -> dict[str, Any] | None:
    """Return `record` as a validated row of the label format, or None if it is unlabelled."""
    review_key = record.get("review_key")
    if _is_doccano_record(record):
        example = doccano.parse_record(record, doccano_units)
    elif isinstance(record.get("data"), dict) and "text" not in record:
        example = label_studio.parse_task(record)
        review_key = record["data"].get("review_key")
    elif "model_version" in record:
        raise ValueError("it is a model's prediction; remove model_version after an annotator has reviewed it")
    elif "opinions" not in record and record.keys() & {"annotation_id", "annotator"}:
        raise ValueError("it is Label Studio's JSON-MIN, which omits relations; export it as JSON")
    elif "opinions" not in record and record.keys() & {"label", "entities"}:
        raise ValueError("it has labels but no relations; enable relation labelling and export again")
    elif not isinstance(record.get("text"), str):
        raise ValueError('it has no "text" string')
    else:
        example = parse_example(record)
    if example is None or example == LabelledExample(example.text):
        return None
    if not example.text.strip():
        raise ValueError("its text is empty")
    if example.opinions:
        opinions = sorted(
            set(example.opinions), key=lambda opinion: (opinion.opinion or (), opinion.aspect or (), repr(opinion))
        )
        example = replace(example, opinions=tuple(opinions))
    # Encoding detects unpaired surrogates, and parsing normalizes the values that came from a labelling tool.
    content = json.dumps(format_example(example) | {"review_key": str(review_key or "") or None}, ensure_ascii=False)
    row: dict[str, Any] = json.loads(content.encode())
    return row | format_example(parse_example(row))


def _select_majority_rows(rows: dict[_RecordPosition, dict[str, Any]], label_file: LabelFile) -> list[dict[str, Any]]:
    """Return `rows`, with one row for a text that is in several archive members: that of the most annotators.

    A text with a tie is rejected, because the order of the members says nothing about who is right.
    """
    if not any(position.member_name for position in rows):
        return list(rows.values())
    positions_by_text: dict[str, dict[str, _RecordPosition]] = {}
    for position, row in rows.items():
        positions_by_text.setdefault(row["text"], {})[position.member_name] = position
    selected_rows = []
    for positions in positions_by_text.values():
        serialized_rows = {
            position: json.dumps(rows[position] | {"review_key": None}) for position in positions.values()
        }
        (winner, vote_count), *others = Counter(serialized_rows.values()).most_common()
        position = next(position for position, row in serialized_rows.items() if row == winner)
        if others and others[0][1] == vote_count:
            reason = f"its labels differ among {', '.join(positions)} with no majority; import one of these files"
            label_file.rejected.append((position.number, reason))
        else:
            selected_rows.append(rows[position])
    return selected_rows


def _parse_triplet_line(line: str) -> dict[str, Any]:
    """Parse `sentence####[([aspect word indices], [opinion word indices], 'POS')]`. Indices are 0-based; -1 is none."""
    text, _, triplets_literal = line.partition("####")
    word_spans = [word.span() for word in re.finditer(r"\S+", text)]

    def compute_span(word_indices: list[int]) -> list[int] | None:
        if set(word_indices) <= {-1}:
            return None
        if not 0 <= min(word_indices) <= max(word_indices) < len(word_spans):
            raise ValueError(f"the words {word_indices} are not in the sentence")
        return [word_spans[min(word_indices)][0], word_spans[max(word_indices)][1]]

    try:
        triplets = ast.literal_eval(triplets_literal.partition("####")[0].strip())
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise ValueError("the text after #### is not a list of triplets") from None
    opinions = [
        {
            "aspect": compute_span(aspect_indices),
            "opinion": compute_span(opinion_indices),
            "polarity": parse_polarity(polarity) or polarity,
        }
        for aspect_indices, opinion_indices, polarity in triplets
    ]
    return {"text": text, "opinions": opinions}
