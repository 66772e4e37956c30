"""A dump: an input file that is identified by a hash of its content."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, date
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import Any

from absa_jobs.config import Config, SourceConfig
from absa_jobs.ingestion.readers.columns import ColumnMapping, infer_columns
from absa_jobs.ingestion.readers.formats import DumpReader, open_dump
from absa_jobs.ingestion.readers.input_files import ArchiveMember, InputFile
from absa_jobs.ingestion.readers.partitions import parse_partition_values
from absa_jobs.ingestion.readers.products import parse_file_name_product
from absa_jobs.ingestion.readers.records import MAX_FILE_BYTES, Record, UnreadableFileError
from absa_jobs.storage.hashing import hash_file, hash_values
from absa_jobs.storage.location import Location

DEFAULT_SOURCE = "default"
_SAMPLE_RECORDS = 1000


@dataclass(frozen=True)
class Dump:
    """An input file and the settings with which it is read."""

    file: InputFile
    source: str
    settings: SourceConfig
    id: str
    """A hash of the file's content."""
    date: date
    has_explicit_date: bool
    """False if `date` is the file's modification date or, once it has been read, the newest date in it."""
    modified_time: str = ""
    """The file's modification time in ISO 8601, which decides between two dumps of one date."""
    options: dict[str, Any] = field(default_factory=dict)
    """The command-line options that are remembered for this file: `source`, `source_directory` and settings."""
    timezone: str | None = None
    """The source's configured, remembered or inferred time zone."""
    format_1_sources: tuple[str, ...] = ()
    """The source names under which release 0.1.0 may have stored or erased its reviews."""
    is_format_1: bool = False
    """Whether release 0.1.0 published this file."""

    @property
    def origin(self) -> str:
        """The `dump_id` of its rows, which differs per sheet. Ingesting the same origin again replaces those rows."""
        return hash_values(self.content_id, self.settings.sheet) if self.settings.sheet else self.content_id

    @property
    def content_id(self) -> str:
        """`id`, combined with any values from the path: equal files of two partitions or products differ."""
        path_values = [parse_partition_values(self.file), parse_file_name_product(self.file.name, self.settings)]
        return hash_values(self.id, *filter(None, path_values)) if any(path_values) else self.id

    @property
    def key(self) -> str:
        """A hash of the content, source and settings. Dumps with equal keys produce equal rows."""
        return compute_dump_key(self.content_id, self.source, self.settings)


def compute_dump_key(content_id: str, source: str, settings: SourceConfig) -> str:
    options = settings.model_dump_json(exclude={"files"}, exclude_defaults=True)
    return hashlib.sha256(f"{content_id} {source} {options}".encode()).hexdigest()[:20]


def resolve_source(file: Location, config: Config) -> str:
    """Return the name of the first source with a `files` pattern that matches `file`, or `DEFAULT_SOURCE`."""
    paths = [file.path, file.archive.path] if isinstance(file, ArchiveMember) else [file.path]
    for name, source in config.sources.items():
        if any(PurePosixPath(path).match(pattern) for path in paths for pattern in source.files if pattern):
            return name
    return DEFAULT_SOURCE


def describe_dump(
    file: Location,
    source: str,
    settings: SourceConfig,
    dump_date: date | None,
    hash_function: Callable[[Location], str] | None = None,
) -> Dump:
    """Return the `Dump` for `file`. Its date is `dump_date`, else the date in its name, else its modification date."""
    size_bytes, modified_time = file.stat()
    if size_bytes > MAX_FILE_BYTES:
        raise UnreadableFileError(f"exceeds the file size limit of {MAX_FILE_BYTES >> 30} GB. Split it.")
    explicit_date = dump_date or parse_file_name_date(file.name)
    content_hash = (hash_function or hash_file)(file)
    timestamp = modified_time.astimezone(UTC).isoformat(timespec="microseconds")
    return Dump(
        file, source, settings, content_hash, explicit_date or modified_time.date(), bool(explicit_date), timestamp
    )


def parse_file_name_date(file_name: str) -> date | None:
    """Return the last valid date in `file_name`: `reviews_20260101_20260131.csv` was exported after both dates."""
    pattern = r"(?<!\d)(20\d\d)(?:(\d\d)(\d\d)(?:\d{4}|\d{6})?|[-_.年](\d\d?)[-_.月](\d\d?))(?!\d)"
    for groups in reversed(re.findall(pattern, file_name)):
        with suppress(ValueError):
            return date(*map(int, filter(None, groups)))
    return None


@contextmanager
def read_dump(file: Location, settings: SourceConfig) -> Iterator[tuple[DumpReader, ColumnMapping, Iterator[Record]]]:
    """Open `file` and yield its reader, the column mapping inferred from its first records, and its data records."""
    with open_dump(file, settings) as reader:
        settings = reader.settings
        sample = list(islice(reader.records, _SAMPLE_RECORDS))
        parsed_sample = [record for record in sample if isinstance(record, dict)]
        if not any(sample):
            settings = settings.model_copy(update={"columns": {}})
            parsed_sample = [{"text": ""}]
        headers = list(dict.fromkeys(chain.from_iterable(parsed_sample)))
        data_start = 1 if reader.has_header else 0
        columns = infer_columns(headers, parsed_sample[data_start:], settings, file.name, reader.partition_headers)
        yield reader, columns, chain(sample[data_start:], reader.records)
