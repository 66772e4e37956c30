"""The limits that bound the time and memory of reading one file. docs/dumps.md lists them."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from absa_jobs.ingestion.readers.records import MAX_COLUMNS, Record, UnreadableFileError

_BASE_EXPANDED_BYTES = 128 * 2**20
_MAX_EXPANSION_RATIO = 200
_BASE_EXPANDED_ROWS = 1_100_000
"""More than the 1,048,576 rows that Excel can write, blank ones included."""
_MAX_ROWS_PER_BYTE = 5
SAMPLE_RECORDS = 1000
_MAX_SAMPLE_CHARACTERS = 128 * 2**20


def check_expansion(stored_bytes: int, expanded_bytes: int, row_count: int = 0) -> None:
    """Raise `UnreadableFileError` if `stored_bytes` decode to more bytes or rows than review data can."""
    if expanded_bytes > _BASE_EXPANDED_BYTES + _MAX_EXPANSION_RATIO * stored_bytes:
        limit = f"{_BASE_EXPANDED_BYTES >> 20} MiB plus {_MAX_EXPANSION_RATIO} times its size"
    elif row_count > _BASE_EXPANDED_ROWS + _MAX_ROWS_PER_BYTE * stored_bytes:
        limit = f"{_BASE_EXPANDED_ROWS:,} lines or rows plus {_MAX_ROWS_PER_BYTE} per byte of its size"
    else:
        return
    raise UnreadableFileError(
        f"expands to more than the limit of {limit}. If that content is intended, save it as uncompressed text."
    )


def build_column_count_error() -> UnreadableFileError:
    return UnreadableFileError(
        f"has more than the limit of {MAX_COLUMNS:,} columns or distinct keys. Export only the review's columns."
    )


def limit_columns(records: Iterable[Record]) -> Iterator[Record]:
    """Yield `records`. Raise `UnreadableFileError` once they have more than `MAX_COLUMNS` distinct keys."""
    headers: set[str] = set()
    for record in records:
        if isinstance(record, dict) and not headers.issuperset(record):
            headers.update(record)
            if len(headers) > MAX_COLUMNS:
                raise build_column_count_error()
        yield record


def limit_records(records: Iterator[Record], stored_bytes: int) -> Iterator[Record]:
    """Return `records`, checking their number and the size of the first ones, which column inference keeps."""
    max_record_count = _BASE_EXPANDED_ROWS + _MAX_ROWS_PER_BYTE * stored_bytes

    def iter_surplus() -> Iterator[Record]:
        for record in records:
            check_expansion(stored_bytes, 0, max_record_count + 1)
            yield record

    def iter_sample() -> Iterator[Record]:
        character_count = 0
        for record in islice(records, SAMPLE_RECORDS):
            character_count += sum(map(len, record.values())) if isinstance(record, dict) else 0
            if character_count > _MAX_SAMPLE_CHARACTERS:
                raise UnreadableFileError(
                    f"exceeds the limit of {_MAX_SAMPLE_CHARACTERS:,} characters in its first {SAMPLE_RECORDS:,} "
                    "records. Export only the review's columns."
                )
            yield record

    return chain(limit_columns(iter_sample()), islice(records, max_record_count - SAMPLE_RECORDS), iter_surplus())
