"""Restrictions on a user's SQL, which keep every statement from writing into a warehouse.

DuckDB has no read-only mode for files, and a statement's type does not show whether it writes: a SELECT can contain
a COPY, also in a string that `query()` evaluates. So SQL that might write runs with DuckDB's file access disabled,
except for the paths outside warehouses that it names.
"""

import os
import re
from itertools import dropwhile, islice
from pathlib import Path

import duckdb

from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.output_paths import find_enclosing_warehouse

_ADJUSTABLE_SETTINGS = [
    "TimeZone",
    "Calendar",
    "default_collation",
    "default_null_order",
    "default_order",
    "explain_output",
    "integer_division",
    "max_memory",
    "memory_limit",
    "pivot_limit",
    "preserve_insertion_order",
    "threads",
]
"""The settings that a query may change. Others name files to write, such as `log_query_path`."""

_NESTED_STATEMENT_PATTERN = re.compile(r"copy(?!_)|query|execute|resource|u&", re.IGNORECASE)
"""COPY, the functions that evaluate a string or call a macro by name, and Unicode escapes that could spell them."""
_LITERAL_PATTERN = re.compile(r"'((?:[^']|'')*)'")
_MAX_PATH_LENGTH = 1024
_MAX_DIRECTORY_ENTRIES = 20_000
"""A larger directory is not searched for links and warehouses, and stays inaccessible."""


def may_write_files(sql: str) -> bool:
    """Return False only if `sql` consists of SELECT statements that cannot contain another statement."""
    statement_types = {statement.type for statement in duckdb.extract_statements(sql)}
    return statement_types != {duckdb.StatementType.SELECT} or bool(_NESTED_STATEMENT_PATTERN.search(sql))


def restrict_file_access(connection: duckdb.DuckDBPyConnection, warehouse: Warehouse, sql: str) -> None:
    """Deny `connection` every file but those that string literals of `sql` name outside any warehouse."""
    files: list[str] = []
    directories: list[str] = []
    for path in _list_named_paths(sql):
        if not _overlaps_warehouse(path, warehouse):
            # DuckDB replaces an existing file by renaming tmp_NAME, and writes a database's log to NAME.wal.
            files += map(str, (path, path.with_name(f"tmp_{path.name}"), path.with_name(f"{path.name}.wal")))
            directories.append(f"{path}/")
    connection.execute("set allowed_paths = ?", [files])
    connection.execute("set allowed_directories = ?", [directories])
    connection.execute("set enable_external_access = false")


def lock_settings(connection: duckdb.DuckDBPyConnection) -> None:
    connection.execute("set allowed_configs = ?", [_ADJUSTABLE_SETTINGS])
    connection.execute("set lock_configuration = true")


def _list_named_paths(sql: str) -> list[Path]:
    """Return the absolute path that each string literal of `sql` would name."""
    literals = {literal.replace("''", "'") for literal in _LITERAL_PATTERN.findall(sql)}
    # DuckDB checks "link/.." as the directory that contains the link, but opens the parent of the link's target.
    if any(".." in dropwhile(lambda part: part == "..", Path(literal).parts) for literal in literals):
        return []
    return [
        Path(os.path.expanduser(_get_glob_directory(literal))).absolute()  # noqa: PTH111
        for literal in literals
        if 0 < len(literal) <= _MAX_PATH_LENGTH and "://" not in literal
    ]


def _get_glob_directory(pattern: str) -> str:
    """Return the directory before the first wildcard of `pattern`, or `pattern` if it has none."""
    prefix, *wildcard_parts = re.split(r"[*?]", pattern, maxsplit=1)
    return prefix[: prefix.rfind("/") + 1] if wildcard_parts else pattern


def _overlaps_warehouse(path: Path, warehouse: Warehouse) -> bool:
    """Return whether writing or emptying `path` could change `warehouse` or another one, also through a link."""
    try:
        resolved_path = path.resolve()
        root = Path(warehouse.root.uri).resolve()
        if not warehouse.root.is_s3 and (root.is_relative_to(resolved_path) or resolved_path.is_relative_to(root)):
            return True
        entries = [resolved_path, *islice(resolved_path.glob("**/*"), _MAX_DIRECTORY_ENTRIES)]
        return len(entries) > _MAX_DIRECTORY_ENTRIES or any(
            find_enclosing_warehouse(Location.parse(entry))
            for entry in entries
            if entry == resolved_path or entry.is_symlink() or entry.name == "commits"
        )
    except OSError, ValueError:
        return True
