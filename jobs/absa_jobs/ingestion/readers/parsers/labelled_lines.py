"""A parser for text files that have one `label: value` line per field, such as `review/text: ...`."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from absa_jobs.ingestion.readers.header_words import match_header
from absa_jobs.ingestion.readers.parsers.nested_keys import is_known_text_key, is_text_key
from absa_jobs.ingestion.readers.records import FOLLOW_UP_KEY, MAX_CELL_CHARACTERS, Record

_LABELLED_LINE = re.compile(r"([^\W\d][\w/ .#-]{0,39})(?::(?!//)|：)(.*)", re.DOTALL)
_LABEL_NUMBER = re.compile(r"(?<!\d)[ #]*\d+$")
_OPTIONAL_LABEL = re.compile(rf"{FOLLOW_UP_KEY.pattern}|reply|response|回复", re.IGNORECASE)
_RULE_LINE = re.compile(r"[-=*_#~\s]*")
_SAMPLE_LINES = 300
_MAX_TITLE_LINES = 5


def detect_labels(lines: Iterable[str]) -> list[str]:
    """Return the field labels in `lines`, in the order of a record, or none if they have another format."""
    content_lines = [line for line in islice(lines, _SAMPLE_LINES) if not _RULE_LINE.fullmatch(line)]
    line_labels = [_split_line(line)[0] for line in content_lines]
    label_counts = Counter(filter(None, line_labels))
    # A table's header or a review can precede lines that all contain a colon. Neither is skipped as a title.
    for line, first_label in zip(content_lines[: _MAX_TITLE_LINES + 1], line_labels, strict=False):
        # A rare label starts a line of a review, as "Pros:" does, or names the product of several reviews.
        if label_counts[first_label] > 1 and 2 * label_counts[first_label] > max(label_counts.values()):
            break
        if not first_label and (re.search(r"[,;|\t，。！]", line) or is_known_text_key(line.strip())):
            return []
    else:
        return []
    labels = [label for label, count in label_counts.items() if count * 2 >= label_counts[first_label]]
    labels = labels[labels.index(first_label) :]
    is_dense = len(labels) > 1 and 2 * sum(label_counts[label] for label in labels) > len(content_lines)
    is_numbered_text = first_label.endswith(" #") and is_text_key(first_label)
    return labels if is_numbered_text or (is_dense and any(map(is_text_key, labels))) else []


def parse_labelled_lines(lines: Iterable[str], labels: list[str]) -> Iterator[Record]:
    """Yield one record for each line with the label `labels[0]`. A line without a label continues the last value.

    A product's label above the first record applies to each record, until that label occurs again.
    """
    product_cells: dict[str, str] = {}
    record: dict[str, str] = {}
    label = ""
    for line in lines:
        if _RULE_LINE.fullmatch(line):
            continue
        line_label, value = _split_line(line)
        if line_label in labels or (label and _OPTIONAL_LABEL.search(line_label)):
            label = line_label
            if label in record or (record and label == labels[0]):
                yield record
                record = {}
            record = record or dict(product_cells)
            record[label] = value
        elif line_label in product_cells or (not label and _is_product_label(line_label)):
            product_cells[line_label] = value
        elif label and len(record[label]) < MAX_CELL_CHARACTERS:
            record[label] = f"{record[label]}\n{line.strip()}".lstrip()[:MAX_CELL_CHARACTERS]
    yield record or None


def _split_line(line: str) -> tuple[str, str]:
    """Return the label and the value of `line`, or empty strings. The label of `Review 12:` is `Review #`."""
    match = _LABELLED_LINE.match(line)
    if not match:
        return "", ""
    return _LABEL_NUMBER.sub(" #", match[1].strip()), match[2].strip()[:MAX_CELL_CHARACTERS]


def _is_product_label(label: str) -> bool:
    scores = match_header(label)
    return max(scores.get("product_id", 0), scores.get("product_name", 0)) >= 1
