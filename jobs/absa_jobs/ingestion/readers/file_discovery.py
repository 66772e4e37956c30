"""Expansion of input paths, directories, glob patterns and zip archives to files."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from absa_jobs.ingestion.readers.input_files import list_archive_members, locate_path
from absa_jobs.ingestion.readers.partitions import MARKER_PATH, PART_FILE_NAME, UNCOMMITTED_DIRECTORY
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.storage.location import Location
from absa_schemas.errors import AbsaError

_DUMP_FILE_NAME = re.compile(
    r".+\.(csv|tsv|tab|txt|json|jsonl|jsonp|jl|ndjson|xml|parquet|orc|xls[xmb]?|ods|zip|gz|bz2|xz|zstd?)", re.IGNORECASE
)
_HIDDEN_PATH = re.compile(r"(?:^|/)(?:\.|~\$|__MACOSX/|(?:Thumbs\.db|desktop\.ini)$)")
_DOCUMENTATION_NAME = re.compile(r"(?:readme|licen[cs]e)\.txt", re.IGNORECASE)
_TABLE_LOG = re.compile(r"(?:^|/)(?:_delta_log/|\.hoodie/|metadata/[^/]*\.metadata\.json$)")
_GLOB_CHARACTER = re.compile(r"[*?[]")
_MAX_LISTED_NAMES = 5


def find_files(
    inputs: Sequence[str], excluded_directory: Location | None = None, notes: list[str] | None = None
) -> list[Location]:
    """Expand `inputs` to files, and append to `notes` the names of the files that are skipped in a directory.

    Directories and glob patterns do not match files under `excluded_directory`.
    """
    files: list[Location] = []
    for input_path in inputs:
        location = _parse_input(input_path)
        if location.is_file():
            files.append(location)
            continue
        input_notes: list[str] = []
        matched_files = _search_directory(input_path, excluded_directory, input_notes)
        for match in [] if matched_files else _expand_glob(input_path):
            if (file := _parse_input(match)).is_file():
                matched_files += [] if _is_under(file, excluded_directory) else [file]
            else:
                matched_files += _search_directory(match, excluded_directory, input_notes)
        if not matched_files:
            message = f"{location} is not a file, nor a directory or glob pattern that contains dumps."
            raise AbsaError("\n".join([message, *input_notes]))
        files += matched_files
        if notes is not None:
            notes += input_notes
    return list(dict.fromkeys(files))


def find_dump_files(
    inputs: Sequence[str], excluded_directory: Location | None = None, notes: list[str] | None = None
) -> list[Location]:
    """Return the result of `find_files`, with each zip archive replaced by its dumps."""
    notes = [] if notes is None else notes
    return expand_archives(find_files(inputs, excluded_directory, notes), notes)


def expand_archives(files: Iterable[Location], notes: list[str]) -> list[Location]:
    """Replace each zip archive by its dumps. One that has none or is unreadable stays, and fails when opened."""
    expanded_files: list[Location] = []
    for file in files:
        members: list[Location] = []
        with suppress(UnreadableFileError, OSError):
            if _is_zip_file(file):
                members = select_dump_files(list_archive_members(file) or [], file, notes)
        expanded_files += members or [file]
    return expanded_files


def _is_zip_file(file: Location) -> bool:
    # An inbox is listed on every run, so a file with another known extension is not opened.
    if _DUMP_FILE_NAME.fullmatch(file.name) and not file.name.lower().endswith(".zip"):
        return False
    with file.open() as stream:
        return bool(stream.read(4) == b"PK\x03\x04")


def list_directory(directory_path: str) -> list[Location]:
    """Return the files under the directory or S3 prefix `directory_path`, recursively and in sorted order."""
    directory = Location.parse(directory_path)
    if directory.is_s3:
        return directory.list_files()

    def raise_listing_error(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise AbsaError(f"{locate_path(error.filename)} cannot be listed: permission denied.")

    # Arrow's listing fails on a name that is not UTF-8.
    files: list[Location] = []
    visited_directories = set()
    for parent, directory_names, file_names in os.walk(directory.uri, onerror=raise_listing_error, followlinks=True):
        directory_names.sort()
        if (real_path := os.path.realpath(parent)) in visited_directories:
            directory_names.clear()
            continue
        visited_directories.add(real_path)
        files += [locate_path(f"{parent}/{name}") for name in file_names if Path(parent, name).is_file()]
    return sorted(files, key=str)


def select_dump_files(files: Sequence[Location], directory: Location, notes: list[str]) -> list[Location]:
    """Return the dumps among the `files` under `directory`. Append to `notes` what is skipped that may be data."""
    paths = {file: file.relative_to(directory) for file in files}
    table_roots = {path[: match.start()] for path in paths.values() if (match := _TABLE_LOG.search(path))}
    dump_files = []
    skipped_paths: dict[str, list[str]] = {}
    for file, path in paths.items():
        file_name = path.rpartition("/")[2]
        is_part_file = PART_FILE_NAME.fullmatch(file_name)
        if _HIDDEN_PATH.search(path) or MARKER_PATH.search(path):
            continue
        if match := UNCOMMITTED_DIRECTORY.search(path):
            reason, path = "the uncommitted output of a Spark or Hive job", path[: match.end()]
        elif roots := [root for root in table_roots if not root or path.startswith(f"{root}/")]:
            reason = "a Delta, Hudi or Iceberg table, whose files include deleted rows (export it as Parquet)"
            path = roots[0] or "."
        elif is_part_file and not file.stat()[0]:
            # A task with no rows writes an empty file.
            continue
        elif is_part_file or (_DUMP_FILE_NAME.fullmatch(file_name) and not _DOCUMENTATION_NAME.fullmatch(file_name)):
            dump_files.append(file)
            continue
        else:
            reason = "not named as a dump (give a file's own path to read it)"
        skipped_paths.setdefault(reason, []).append(path)
    for reason, reason_paths in skipped_paths.items():
        names = list(dict.fromkeys(reason_paths))
        remainder = f" and {len(names) - _MAX_LISTED_NAMES} more" if len(names) > _MAX_LISTED_NAMES else ""
        notes.append(f"{directory.name}: skipped {', '.join(names[:_MAX_LISTED_NAMES])}{remainder}: {reason}")
    return dump_files


def _parse_input(input_path: str) -> Location:
    location = Location.parse(input_path)
    return location if location.is_s3 else locate_path(location.uri)


def _is_under(file: Location, directory: Location | None) -> bool:
    return directory is not None and file.uri.startswith(f"{directory}/")


def _search_directory(directory_path: str, excluded_directory: Location | None, notes: list[str]) -> list[Location]:
    files = [file for file in list_directory(directory_path) if not _is_under(file, excluded_directory)]
    return select_dump_files(files, _parse_input(directory_path), notes)


def _expand_glob(pattern: str) -> list[str]:
    """Return the paths that match `pattern`, except Spark's markers and uncommitted files that a wildcard matches."""
    location = Location.parse(pattern)
    if location.is_s3:
        matches = _expand_s3_glob(location.uri)
    else:
        # The working directory, the home directory and any other directory that exists are literal, not patterns.
        root = Path(location.uri).parent
        while not root.is_dir():
            root = root.parent
        relative_pattern = os.path.relpath(location.uri, root)
        relative_paths = glob.glob(relative_pattern, root_dir=root, recursive=True)  # noqa: PTH207
        matches = [os.path.normpath(root / path) for path in sorted(relative_paths)]
    is_uncommitted_input = UNCOMMITTED_DIRECTORY.search(location.uri)
    return [
        match
        for match in matches
        if not MARKER_PATH.search(match) and (is_uncommitted_input or not UNCOMMITTED_DIRECTORY.search(f"{match}/"))
    ]


def _expand_s3_glob(pattern: str) -> list[str]:
    literal_prefix = _GLOB_CHARACTER.split(pattern)[0]
    if literal_prefix == pattern:
        return []
    uris = [file.uri for file in Location(literal_prefix.rpartition("/")[0]).list_files()]
    if "**" in pattern:
        return [uri for uri in uris if fnmatchcase(uri, pattern.replace("**/", "*"))]
    # A match of the first components of an object's URI is a prefix, which is searched like a directory.
    component_count = pattern.count("/") + 1
    prefixes = dict.fromkeys("/".join(uri.split("/")[:component_count]) for uri in uris)
    return [prefix for prefix in prefixes if prefix.count("/") + 1 == component_count and fnmatchcase(prefix, pattern)]
