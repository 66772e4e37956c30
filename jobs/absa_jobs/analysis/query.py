"""`absa query`: SQL execution, with the result formatted as a table, JSON or CSV."""

import csv
import json
import logging
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice
from typing import Any, TextIO

import duckdb

from absa_jobs.analysis.connection import connect_duckdb, translate_duckdb_errors
from absa_jobs.analysis.sandbox import lock_settings, may_write_files, restrict_file_access
from absa_jobs.warehouse.catalog import Warehouse
from absa_schemas.errors import AbsaError

_MAX_TABLE_ROWS = 200
_MAX_CELL_LENGTH = 60
_FETCH_BATCH_SIZE = 10_000

log = logging.getLogger(__name__)


def run_query(
    warehouse: Warehouse, sql: str, output_format: str, stream: TextIO, commit_number: int | None = None
) -> None:
    """Run `sql` on the commit `commit_number` (default: the head), and write the result to `stream`."""
    writers = {"table": _write_table, "csv": _write_csv, "json": _write_json}
    commit = warehouse.read_intact_head() if commit_number is None else warehouse.read_restorable_commit(commit_number)
    with translate_duckdb_errors(warehouse, commit):
        if not duckdb.extract_statements(sql):
            raise AbsaError("the query is empty.")
        is_restricted = may_write_files(sql)
        with connect_duckdb(warehouse, commit, use_arrow=is_restricted) as connection:
            if is_restricted:
                restrict_file_access(connection, warehouse, sql)
            lock_settings(connection)
            if re.search(r"\b(got_worse|rate_changes)\b", sql, re.IGNORECASE):
                log_uncompared_sources(connection)
            try:
                cursor = connection.execute(sql)
                column_names = _deduplicate_names([column[0] for column in cursor.description or ()])
                writers[output_format](column_names, _iter_rows(cursor), stream)
            except duckdb.PermissionException as error:
                raise AbsaError(
                    f"{str(error).splitlines()[0]}\nA statement that can write files may use only paths that are in "
                    "single quotes, and that neither are in a warehouse nor contain one."
                ) from None


def log_uncompared_sources(connection: duckdb.DuckDBPyConnection) -> None:
    """Log a warning for each source in which `got_worse` omits comparisons, because several models scored them."""
    sources = connection.execute(
        "select source, list_sort(list_distinct(flatten(list(model_versions)))) from not_compared group by 1 order by 1"
    ).fetchall()
    for source, model_versions in sources:
        log.warning(
            "Source %s: the last 7 days are not compared with the 28 before for the products in the view not_compared, "
            "because different models scored them (%s). Run `absa rescore`.",
            source,
            ", ".join(model_versions),
        )


def _deduplicate_names(names: list[str]) -> list[str]:
    """Return `names` with the suffixes _1, _2, ... on repeated names."""
    unique_names = []
    for index, name in enumerate(names):
        repeat_count = names[:index].count(name)
        unique_names.append(f"{name}_{repeat_count}" if repeat_count else name)
    return unique_names


def _iter_rows(cursor: duckdb.DuckDBPyConnection) -> Iterator[Sequence[Any]]:
    while batch := cursor.fetchmany(_FETCH_BATCH_SIZE):
        yield from batch


def _normalize_json_value(value: Any) -> Any:
    """Convert a Decimal to a float, and NaN or infinity to None."""
    value = float(value) if isinstance(value, Decimal) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _write_json(column_names: list[str], rows: Iterator[Sequence[Any]], stream: TextIO) -> None:
    stream.write("[")
    separator = ""
    for row in rows:
        record = dict(zip(column_names, map(_normalize_json_value, row), strict=True))
        stream.write(separator + json.dumps(record, ensure_ascii=False, default=str))
        separator = ",\n"
    stream.write("]\n")


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _write_csv(column_names: list[str], rows: Iterator[Sequence[Any]], stream: TextIO) -> None:
    # Without the byte order mark, Excel decodes UTF-8 as the local code page.
    stream.write("\ufeff")
    writer = csv.writer(stream)
    writer.writerow(map(_escape_formula, column_names))
    writer.writerows(map(_escape_formula, row) for row in rows)


def _write_table(column_names: list[str], rows: Iterator[Sequence[Any]], stream: TextIO) -> None:
    stream.write(format_table(column_names, list(islice(rows, _MAX_TABLE_ROWS))))
    if omitted_count := sum(1 for _ in rows):
        stream.write(f"... and {omitted_count:,} more rows; --format csv gives them all\n")


def _format_cell(value: Any) -> str:
    """Return `value` as printable text of at most `_MAX_CELL_LENGTH` characters."""
    if value is None:
        return ""
    text = f"{value:.4g}" if isinstance(value, float) and abs(value) < 1000 else str(value)
    text = "".join(character if character.isprintable() else " " for character in text[: _MAX_CELL_LENGTH + 1])
    return text if len(text) <= _MAX_CELL_LENGTH else text[: _MAX_CELL_LENGTH - 1] + "…"


def _get_display_width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def format_table(column_names: list[str], rows: list[Any]) -> str:
    """Return `rows` as a table aligned for a terminal, where a Han character is two columns wide."""
    cells = [[_format_cell(value) for value in row] for row in (column_names, *rows)]
    widths = [max(map(_get_display_width, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = []
    for row in cells:
        padded_cells = [
            text + " " * (width - _get_display_width(text)) for text, width in zip(row, widths, strict=True)
        ]
        lines.append("  ".join(padded_cells).rstrip() + "\n")
    return "".join(lines)
