"""Streaming parsers for JSON, JSON Lines, JSONP and printed Python literals."""

import ast
import io
import json
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain, islice
from typing import Any

from absa_jobs.ingestion.readers.limits import build_column_count_error
from absa_jobs.ingestion.readers.parsers.nested_keys import is_prose
from absa_jobs.ingestion.readers.parsers.nested_reviews import extract_records
from absa_jobs.ingestion.readers.records import (
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    NESTING_PROBLEM,
    MalformedRecord,
    Record,
    UnreadableFileError,
    format_cell,
    replace_surrogates,
)
from absa_jobs.ingestion.readers.tabular import parse_tabular_records

_NAME = r"[A-Za-z_$][\w$.]*+"
SCRIPT_PREFIX = rf'(?:/\*\*/\s*)?(?:try\s*\{{\s*)?(?:(?:{_NAME})?\(|(?:(?:var|let|const) )?{_NAME} ?=|"\w+":)\s*'
"""The JavaScript before a JSON value: a JSONP callback, an assignment, or a key without its braces."""
_SCRIPT_SUFFIX = r"\)?\s*;?(?:\s*\}\s*catch\s*\(\w+\)\s*\{\s*\};?)?"
_WRAPPED_LINE_START = re.compile(rf"{SCRIPT_PREFIX}(?=[{{[])")
COMMENT_LINE = r"(?://|#|```)[^\n]*\n"
"""A comment or a Markdown code fence between top-level values."""
_VALUE_SEPARATOR = re.compile(
    rf"(?:[\s,;\ufeff]+|{COMMENT_LINE}|```\Z|(?=\)){_SCRIPT_SUFFIX}|{SCRIPT_PREFIX}(?=[{{[]))*+"
)
_ELEMENT_SEPARATOR = re.compile(r"[\s,]*")
_PYTHON_TOKEN = re.compile(r"""'(?:[^'\\\n]++|\\.)*+'|"(?:[^"\\\n]++|\\.)*+"|[][{}()'"]""", re.DOTALL)
_MAX_VALUE_CHARACTERS = 64 * 2**20
_MAX_VALUE_CONTAINERS = 1_000_000
_MAX_LITERAL_CHARACTERS = 2 * 2**20
"""Lower than `_MAX_VALUE_CHARACTERS`, because a syntax tree takes hundreds of bytes per token."""
_NAMED_CONSTANTS = {"nan": None, "NaN": None, "NaT": None, "null": None, "true": True, "false": False}
_DECODER = json.JSONDecoder(strict=False)

Decoder = Callable[[str, int], tuple[Any, int]]
"""A function from a text and an offset to the value that starts there and its end offset. It raises ValueError."""


def decode_json(text: str, offset: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, offset)
    except RecursionError:
        raise ValueError(NESTING_PROBLEM) from None


def decode_python_literal(text: str, offset: int) -> tuple[Any, int]:
    """Return the printed Python dict, list or string at `offset`, and its end offset. No code is executed."""
    depth = 0
    for token in _PYTHON_TOKEN.finditer(text, offset, offset + _MAX_LITERAL_CHARACTERS):
        if token[0] in ("'", '"'):
            break
        depth += (token[0] in "[{(") - (token[0] in "]})")
        if depth <= 0:
            return _evaluate_literal(text[offset : token.end()]), token.end()
    raise ValueError(f"unterminated value, or one of more than {_MAX_LITERAL_CHARACTERS:,} characters")


def _evaluate_literal(source: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source, mode="eval")
        try:
            return ast.literal_eval(tree)
        except ValueError:
            return ast.literal_eval(_ConstantFolder().visit(tree))
    except RecursionError, MemoryError:
        raise ValueError(NESTING_PROBLEM) from None
    except (SyntaxError, TypeError, OverflowError) as error:
        raise ValueError(getattr(error, "msg", str(error))) from None


class _ConstantFolder(ast.NodeTransformer):
    """A replacement of the printed forms that are not literals, such as `nan` and `datetime.datetime(2026, 1, 2)`."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in _NAMED_CONSTANTS:
            raise ValueError("unquoted name")
        return ast.Constant(_NAMED_CONSTANTS[node.id])

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = ast.unparse(node.func).rpartition(".")[2]
        if name in ("datetime", "date"):
            offset = "+00:00" if any("utc" in ast.unparse(keyword).lower() for keyword in node.keywords) else ""
            return ast.Constant(datetime(*map(ast.literal_eval, node.args)).isoformat() + offset)
        if re.fullmatch(r"ObjectId|Decimal|Timestamp|(?:int|float)\d+|str_", name) and node.args:
            folded_argument: ast.expr = self.visit(node.args[0])
            return folded_argument
        raise ValueError("function call")


def is_line_delimited(sample: str, decode: Decoder) -> bool:
    """Return whether the text that starts with `sample` has one value per line. One of its first two may be invalid."""
    lines = list(islice(filter(str.strip, io.StringIO(sample, newline="")), 2))
    if len(lines) < 2 or lines[1].startswith("```"):
        return False
    is_first_valid, is_second_valid = (
        not isinstance(next(_iter_line_values([line], decode)), MalformedRecord | str) for line in lines
    )
    return is_first_valid or (is_second_valid and not lines[0].rstrip().endswith(("[", "{", "(", ",", ":")))


def parse_json_lines(
    lines: Iterable[str], columns: Mapping[str, str], decode: Decoder = decode_json
) -> Iterator[Record]:
    """Yield the records in `lines`: None for a blank line, and a `MalformedRecord` for an invalid one."""
    return _parse_values(_iter_line_values(lines, decode), columns)


def _iter_line_values(lines: Iterable[str], decode: Decoder) -> Iterator[Any]:
    syntax_name = "JSON" if decode is decode_json else "Python"
    for line in lines:
        text = line.strip().strip("\ufeff,")
        if not text:
            yield None
            continue
        try:
            prefix = None if text[0] in "{[" else _WRAPPED_LINE_START.match(text)
            value, end = decode(text, prefix.end() if prefix else 0)
            # The rest of a line is a callback's end, or the values that a writer appended without a line break.
            values = [value, *_iter_document_values(iter([text[end:]]), decode)] if end < len(text) else [value]
        except (ValueError, UnreadableFileError) as error:
            problem = "Extra data" if isinstance(error, UnreadableFileError) else getattr(error, "msg", error)
            yield MalformedRecord(f"not valid {syntax_name}: {problem}", line.rstrip()[:MAX_CELL_CHARACTERS])
        else:
            yield from values


def parse_json_document(
    blocks: Iterator[str], columns: Mapping[str, str], decode: Decoder = decode_json
) -> Iterator[Record]:
    """Yield the records of consecutive values, inside or outside top-level arrays, regardless of line breaks."""
    values = _iter_document_values(blocks, decode)
    return _parse_values(([{"text": value}] if isinstance(value, str) else value for value in values), columns)


def _parse_values(values: Iterator[Any], columns: Mapping[str, str]) -> Iterator[Record]:
    """Return the records of `values`, which are the rows of a table if they are arrays of scalars."""
    first_values = list(islice(values, 1))
    values = chain(first_values, values)
    if first_values and _is_row(first_values[0]):
        return islice(parse_tabular_records(map(_format_row, values), columns), 1, None)
    return extract_records(values, columns)


def _is_row(value: Any) -> bool:
    """Return whether `value` is an array of scalars, other than a page of texts."""
    if not isinstance(value, list | tuple) or any(isinstance(cell, dict | list) for cell in value):
        return False
    has_only_strings = all(isinstance(cell, str) for cell in value)
    return bool(value) and not (has_only_strings and sum(map(is_prose, value)) * 2 > len(value))


def _format_row(value: Any) -> list[str]:
    cells = value if isinstance(value, list | tuple) else [getattr(value, "raw", value)]
    if len(cells) > MAX_COLUMNS:
        raise build_column_count_error()
    return list(replace_surrogates({str(index): format_cell(cell) for index, cell in enumerate(cells)}).values())


def _iter_document_values(blocks: Iterator[str], decode: Decoder) -> Iterator[Any]:
    """Yield each top-level value in `blocks`. A top-level array is streamed as its elements."""
    max_length = _MAX_VALUE_CHARACTERS if decode is decode_json else _MAX_LITERAL_CHARACTERS
    buffer = ""
    offset = 0
    in_array = False
    value_count = 0
    while True:
        separator_match = (_ELEMENT_SEPARATOR if in_array else _VALUE_SEPARATOR).match(buffer, offset)
        assert separator_match
        offset = separator_match.end()
        if buffer[offset : offset + 1] == ("]" if in_array else "["):
            offset += 1
            in_array = not in_array
            continue
        try:
            value, offset = decode(buffer, offset)
        except ValueError as error:
            pending_length = len(buffer) - offset
            container_count = buffer.count("{", offset) + buffer.count("[", offset)
            if pending_length > max_length or container_count > _MAX_VALUE_CONTAINERS:
                raise UnreadableFileError(
                    f"is not valid after record {value_count}, or has one value that exceeds the limit of "
                    f"{max_length:,} characters or {_MAX_VALUE_CONTAINERS:,} objects. Save it as JSON Lines."
                ) from None
            # Doubling the pending text keeps the repeated attempts linear in its length.
            if block := _read_at_least(blocks, min(pending_length, max_length - pending_length)):
                buffer = buffer[offset:] + block
                offset = 0
                continue
            if in_array or pending_length:
                raise UnreadableFileError(
                    f"is truncated or is not valid JSON after record {value_count}: {getattr(error, 'msg', error)}."
                ) from None
            return
        value_count += 1
        yield value


def _read_at_least(blocks: Iterator[str], min_length: int) -> str:
    """Return the next block, joined with as many more as it takes to exceed `min_length`."""
    text = ""
    while len(text) <= min_length and (block := next(blocks, "")):
        text += block
    return text
