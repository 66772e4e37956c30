"""The record types, size limits and value formatting that all readers share."""

import json
import math
import re
from dataclasses import dataclass
from datetime import date
from typing import Any

MAX_CELL_CHARACTERS = 100_000
"""Five times the limit on a review's text, so that a truncated text is still quarantined as too long."""
MAX_RECORD_CHARACTERS = 16 * 2**20
MAX_COLUMNS = 1000
MAX_NESTING_DEPTH = 32
MAX_FILE_BYTES = 64 * 2**30
MAX_WORKBOOK_BYTES = 200 * 2**20
"""Lower than `MAX_FILE_BYTES`, because a workbook is loaded entirely into memory."""
NESTING_PROBLEM = f"nested deeper than the limit of {MAX_NESTING_DEPTH} levels"

FOLLOW_UP_KEY = re.compile(r"append|after.*(comment|review)|follow.?up|addition.*(comment|review)|追[评評加]", re.I)
_PRODUCT_LIST_KEY = re.compile(r"products?(_?(items?|info|list))?", re.IGNORECASE)
_VARIANT_LIST_KEY = re.compile(r"varia(nt|tion)s?|(product_?)?(attributes|options)", re.IGNORECASE)
_COMMENT_LIST_KEY = re.compile(r"comment(s|_?list)$", re.IGNORECASE)
_AUTHOR_ID_KEY = re.compile(r"(comment_?user|user|author|reviewer|buyer|customer)_?id", re.IGNORECASE)
_MAX_KEY_CHARACTERS = 200
_SURROGATE = re.compile("[\ud800-\udfff]")


class UnreadableFileError(Exception):
    """An error that rejects a whole file. Callers prefix the message with the file name."""


class NestingError(Exception):
    """A value has more than `MAX_NESTING_DEPTH` levels."""


@dataclass(frozen=True)
class MalformedRecord:
    """A record that could not be parsed: the error message and the raw text."""

    problem: str
    raw: str


Record = dict[str, str] | MalformedRecord | None
"""Cell values by header, or None for a blank row or a repeated header."""


def build_record_length_error() -> UnreadableFileError:
    return UnreadableFileError(f"has a record that exceeds the limit of {MAX_RECORD_CHARACTERS:,} characters.")


def format_cell(value: Any) -> str:
    """Return the string that represents `value` in a CSV cell, truncated to `MAX_CELL_CHARACTERS`."""
    if isinstance(value, str):
        return value[:MAX_CELL_CHARACTERS]
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")[:MAX_CELL_CHARACTERS]
    if isinstance(value, list | tuple):
        # Objects in a list, such as other users' replies, may contain third parties' personal data.
        scalars = [item for item in value if not isinstance(item, dict | list | tuple)]
        return json.dumps(scalars, ensure_ascii=False, default=str)[:MAX_CELL_CHARACTERS] if scalars else ""
    return value.isoformat() if isinstance(value, date) else str(value)


def flatten_record(value: dict[Any, Any], prefix: str = "", depth: int = 0) -> dict[str, str]:
    """Return the formatted leaves of `value` by path. Nested keys are joined with dots."""
    if depth > MAX_NESTING_DEPTH:
        raise NestingError
    cells = {}
    for key, child in value.items():
        header = f"{prefix}{key}"
        child_type = type(child)
        if child_type is str:
            cells[header] = child[:MAX_CELL_CHARACTERS]
        elif child_type is int:
            cells[header] = str(child)
        elif child_type is dict:
            cells |= flatten_record(child, f"{header[:_MAX_KEY_CHARACTERS]}.", depth + 1)
        elif child_type is list and child and all(type(item) is dict for item in child):
            cells |= _flatten_object_list(str(key), child, header[:_MAX_KEY_CHARACTERS], depth + 1)
            if own_comments := _find_own_comments(value, str(key), child):
                cells |= _flatten_object_list("follow_up", own_comments, f"{prefix}follow_up", depth + 1)
        else:
            cells[header] = format_cell(child)
    return cells


def _find_own_comments(review: dict[Any, Any], key: str, items: list[dict[Any, Any]]) -> list[dict[Any, Any]]:
    """Return those of `items`, the value of `key`, that are comments with the author id of `review`."""
    if not _COMMENT_LIST_KEY.search(key) or FOLLOW_UP_KEY.search(key):
        return []
    author_ids = {name: value for name, value in review.items() if value and _AUTHOR_ID_KEY.fullmatch(str(name))}
    return [item for item in items if author_ids and author_ids.items() <= item.items()]


def _flatten_object_list(key: str, items: list[dict[Any, Any]], header: str, depth: int) -> dict[str, str]:
    """Return the cells of a review's follow-ups, product or variant. Any other list of objects gives an empty cell."""
    if FOLLOW_UP_KEY.search(key):
        values_by_header: dict[str, list[str]] = {}
        for item in items:
            for name, cell in flatten_record(item, f"{header}.", depth).items():
                values_by_header.setdefault(name, []).append(cell)
        # A review has one follow-up row, with all the texts and the first one's other fields.
        return {
            name: format_cell("\n".join(filter(None, dict.fromkeys(cells))))
            if re.search(r"(content|text|body|feedback|comment|内容)$", name, re.IGNORECASE)
            else cells[0]
            for name, cells in values_by_header.items()
        }
    if _PRODUCT_LIST_KEY.fullmatch(key) and len(items) == 1:
        return flatten_record(items[0], f"{header}.", depth)
    if _VARIANT_LIST_KEY.fullmatch(key) and all("value" in item for item in items):
        return {header: format_cell(" ".join(format_cell(item["value"]) for item in items))}
    return {header: ""}


def replace_surrogates(cells: dict[str, str]) -> dict[str, str]:
    """Return `cells` without unpaired surrogates, which a text that was cut inside an emoji has and UTF-8 lacks."""
    try:
        "".join((*cells, *cells.values())).encode()
    except UnicodeEncodeError:
        return {_SURROGATE.sub("\ufffd", key): _SURROGATE.sub("\ufffd", cell) for key, cell in cells.items()}
    return cells
