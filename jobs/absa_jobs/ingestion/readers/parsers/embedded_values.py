"""Expansion of table cells that hold a printed dict or list, as pandas writes nested API responses to CSV."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from absa_jobs.ingestion.readers.parsers.json_records import decode_json, decode_python_literal
from absa_jobs.ingestion.readers.parsers.nested_keys import is_prose, is_review_list_key, is_text_key
from absa_jobs.ingestion.readers.parsers.nested_reviews import extract_records
from absa_jobs.ingestion.readers.records import FOLLOW_UP_KEY, Record

_SAMPLE_RECORDS = 20
_LIST_START = re.compile(r"""\[\s*[{'"]""")
_REVIEW_SEPARATOR = re.compile(r"\s\|{2,3}\s")


def expand_embedded_values(records: Iterator[Record], columns: Mapping[str, str]) -> Iterator[Record]:
    """Return `records`, which start with a header, with embedded follow-ups and review lists parsed."""
    sample = list(islice(records, _SAMPLE_RECORDS))
    rows = [record for record in sample if isinstance(record, dict)]
    records = chain(sample, records)
    headers = rows[0] if rows else {}
    follow_up_headers = [header for header in headers if FOLLOW_UP_KEY.search(header)]
    list_headers = [header for header in headers if any(_LIST_START.match(row.get(header, "")) for row in rows)]
    review_headers = [header for header in list_headers if is_review_list_key(header) or is_text_key(header)]
    if any(_is_review_list(row.get(header, "")) for header in review_headers for row in rows):
        values = (_parse_cells(record, list_headers + follow_up_headers) for record in islice(records, 1, None))
        return chain([{}], extract_records(values, columns))
    for header in filter(is_review_list_key, headers):
        # Each row is a product if most cells hold several texts. One buyer's "||" is punctuation.
        if 2 * sum(_REVIEW_SEPARATOR.search(row.get(header, "")) is not None for row in rows) > len(rows) - 1:
            values = (_split_reviews(record, header) for record in islice(records, 1, None))
            return chain([{}], extract_records(values, columns))
    return _expand_follow_ups(records, follow_up_headers, columns) if follow_up_headers else records


def _expand_follow_ups(records: Iterator[Record], headers: list[str], columns: Mapping[str, str]) -> Iterator[Record]:
    for record in records:
        if isinstance(record, dict) and any(record.get(header, "").startswith(("{", "[{", "[]")) for header in headers):
            # An empty column such as appendComment.content must not replace the field of the parsed object.
            cells = {header: cell for header, cell in record.items() if cell or header not in headers}
            yield from extract_records([_parse_cells(cells, headers)], columns)
        else:
            yield record


def _split_reviews(record: Record, header: str) -> Any:
    if not isinstance(record, dict):
        return record
    return record | {header: [{"text": text} for text in _REVIEW_SEPARATOR.split(record.get(header, "")) if text]}


def _is_review_list(cell: str) -> bool:
    """Return whether `cell` is a list of reviews or paragraphs, rather than of tokens or tags."""
    items = _parse_cell(cell)
    return isinstance(items, list) and any(isinstance(item, dict) or is_prose(item) for item in items)


def _parse_cells(record: Record, headers: list[str]) -> Any:
    if not isinstance(record, dict):
        return record
    return record | {header: _parse_cell(record[header] or "[]") for header in headers if header in record}


def _parse_cell(cell: str) -> Any:
    """Return the dict or list that `cell` represents, or `cell` if it is ordinary text."""
    if cell.startswith(("{", "[")):
        for decode in (decode_json, decode_python_literal):
            with suppress(ValueError):
                value, end = decode(cell, 0)
                if not cell[end:].strip():
                    return value
    return cell
