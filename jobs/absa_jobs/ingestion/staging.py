"""Staging of dumps as validated review rows in the run's work directory.

A file can only be parsed sequentially, so one task per file splits it into chunks. The chunks are then cleaned and
validated on all executors.
"""

import json
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa

from absa_jobs.ingestion.cleaning.dates import DateOrderDetector
from absa_jobs.ingestion.cleaning.fields import extract_fields
from absa_jobs.ingestion.cleaning.profiling import ROUNDED_ID, DumpProfiler
from absa_jobs.ingestion.cleaning.rows import RowCleaner
from absa_jobs.ingestion.readers.dumps import Dump, read_dump
from absa_jobs.ingestion.readers.records import MalformedRecord, Record, UnreadableFileError
from absa_jobs.ingestion.validation import FailedExpectation, SuiteResult, run_suite
from absa_jobs.merge.observations import STAGED_QUARANTINE_SCHEMA, STAGED_SCHEMA
from absa_jobs.spark.session import SparkRunner
from absa_jobs.storage.hashing import hash_file, hash_values
from absa_jobs.storage.location import Location
from absa_schemas.tables import UNDATED

_MAX_CHUNK_RECORDS = 25_000
_MAX_CHUNK_CHARACTERS = 16 * 2**20
_RESULT_FILE_NAME = "ingest-result.json"
_NULLED_COLUMN_BY_FLAG = {"bad_rating": "rating", "bad_date": "review_date"}


@dataclass
class IngestResult:
    """The row counts and output files of one dump, or of one of its chunks."""

    rejection_reason: str | None = None
    skipped: int = 0
    quarantined: int = 0
    months: Counter[str] = field(default_factory=Counter)
    """The number of accepted rows per month."""
    failed_expectations: Counter[str] = field(default_factory=Counter)
    """The number of failing rows per expectation name."""
    results: list[SuiteResult] = field(default_factory=list)
    row_files: list[str] = field(default_factory=list)
    quarantine_files: list[str] = field(default_factory=list)
    product_files: list[str] = field(default_factory=list)
    newest_dates: list[str] = field(default_factory=list)
    """The newest complete date of each chunk that has one."""
    update_time_count: int = 0
    corrected_ids: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    id_range: list[int] = field(default_factory=list)
    """[min_id, max_id, has_stable_ids] if the ids are small integers and the times lack seconds, otherwise empty."""

    @property
    def row_count(self) -> int:
        return self.skipped + self.quarantined + self.months.total()

    def add_result(self, other: IngestResult) -> None:
        """Add the counts and concatenate the lists of `other`."""
        for name, value in vars(other).items():
            if name != "rejection_reason":
                setattr(self, name, getattr(self, name) + value)


def ingest_dumps(spark_runner: SparkRunner, dumps: list[Dump], work_directory: Location) -> list[IngestResult]:
    """Stage `dumps` and return one result per dump. A dump that an earlier attempt staged is not read again."""
    pending_dumps = [dump for dump in dumps if not _is_staged(dump, work_directory)]
    # Concurrent runs of the same dumps share `work_directory`, and must not delete each other's chunks.
    chunk_directory = work_directory / f"raw-{uuid.uuid4().hex}"
    split_dump = partial(_split_dump, chunk_directory=chunk_directory)
    split_results = spark_runner.map_tasks("Reading", split_dump, pending_dumps)

    results: dict[str, IngestResult] = {}
    chunks: list[tuple[Dump, RowCleaner | None, int]] = []
    for dump, (result, cleaner, chunk_count) in zip(pending_dumps, split_results, strict=True):
        results[dump.key] = result
        chunks += [(dump, cleaner, chunk_index) for chunk_index in range(chunk_count)]

    stage_chunk = partial(_stage_chunk, chunk_directory=chunk_directory, work_directory=work_directory)
    chunk_results = spark_runner.map_tasks("Validating", stage_chunk, chunks)
    for (dump, _, _), chunk_result in zip(chunks, chunk_results, strict=True):
        results[dump.key].add_result(chunk_result)
    for dump in pending_dumps:
        (work_directory / _get_staging_name(dump) / _RESULT_FILE_NAME).write_bytes(
            json.dumps(vars(results[dump.key])).encode()
        )
    chunk_directory.delete_directory()
    return [_read_result(work_directory / _get_staging_name(dump) / _RESULT_FILE_NAME) for dump in dumps]


def _get_staging_name(dump: Dump) -> str:
    """Return the name of the directory of the staged files. It covers everything that the rows depend on."""
    return f"{dump.key}-{hash_values(dump.timezone, dump.format_1_sources, dump.is_format_1)[:8]}"


def _is_staged(dump: Dump, work_directory: Location) -> bool:
    """Return whether the result file and every file that it lists exist. Another process may have deleted some."""
    existing_files = set((work_directory / _get_staging_name(dump)).list_files())
    result_file = work_directory / _get_staging_name(dump) / _RESULT_FILE_NAME
    if result_file not in existing_files:
        return False
    result = _read_result(result_file)
    return existing_files >= {
        work_directory / name for name in result.row_files + result.quarantine_files + result.product_files
    }


def _read_result(file: Location) -> IngestResult:
    result = IngestResult(**json.loads(file.read_bytes()))
    # JSON decodes each Counter as a plain dict.
    result.months = Counter(result.months)
    result.failed_expectations = Counter(result.failed_expectations)
    return result


def _split_dump(dump: Dump, chunk_directory: Location) -> tuple[IngestResult, RowCleaner | None, int]:
    """Write `dump` to `chunk_directory` in chunks. Return its partial result, its row cleaner and the chunk count."""
    output_directory = chunk_directory / dump.key
    result = IngestResult()
    profiler = DumpProfiler()
    order_detector = DateOrderDetector()
    chunk_sizes: list[int] = []
    try:
        with read_dump(dump.file, dump.settings) as (_, columns, records):
            while chunk := _read_chunk(records):
                data_records = [record for record in chunk if record is not None]
                result.skipped += len(chunk) - len(data_records)
                if data_records:
                    fields = extract_fields(data_records, columns)
                    profiler.add_chunk(fields)
                    order_detector.add_chunk(fields)
                    (output_directory / f"{len(chunk_sizes)}.parquet").write_table(pa.Table.from_pandas(fields))
                    chunk_sizes.append(len(data_records))
        if hash_file(dump.file) != dump.id:
            raise UnreadableFileError("changed while it was being read. Run it again once it is complete.")
        date_order = dump.settings.date_order or order_detector.infer_order()
        profile = profiler.build_profile(columns) if chunk_sizes else None
    except UnreadableFileError as error:
        return IngestResult(rejection_reason=str(error)), None, 0
    except FileNotFoundError:
        if dump.file.is_file():
            raise
        reason = "was deleted, or is on a file system that the executors cannot access. Use shared storage such as S3."
        return IngestResult(rejection_reason=reason), None, 0
    result.notes += columns.notes
    if profile is None:
        return result, None, 0

    if "review_id" in columns.fields and not (profile.has_stable_ids or profile.has_seconds):
        result.notes.append(f"{columns.fields['review_id'][0]} does not identify reviews, so edits count as new ones")
    if profile.id_range and not profile.has_seconds:
        result.id_range = [*profile.id_range, profile.has_stable_ids]
    profile_table = profile.to_table()
    offset = 0
    for chunk_index, chunk_size in enumerate(chunk_sizes):
        (output_directory / f"{chunk_index}-profile.parquet").write_table(profile_table.slice(offset, chunk_size))
        offset += chunk_size
    cleaner = RowCleaner(
        dump.source,
        dump.settings.model_copy(update={"timezone": dump.timezone}),
        date_order,
        profile.has_stable_ids,
        profile.rating_scale,
        profile.layout,
        dump_id=dump.origin,
        export_date=dump.date if dump.has_explicit_date else None,
        format_1_sources=dump.format_1_sources,
        is_format_1_dump=dump.is_format_1,
    )
    return result, cleaner, len(chunk_sizes)


def _read_chunk(records: Iterator[Record]) -> list[Record]:
    """Consume `records` until the chunk has `_MAX_CHUNK_RECORDS` records or exceeds `_MAX_CHUNK_CHARACTERS`."""
    chunk: list[Record] = []
    character_count = 0
    for record in islice(records, _MAX_CHUNK_RECORDS):
        chunk.append(record)
        if isinstance(record, MalformedRecord):
            character_count += len(record.raw)
        elif record:
            character_count += sum(map(len, record.values()))
        if character_count > _MAX_CHUNK_CHARACTERS:
            break
    return chunk


def _stage_chunk(
    chunk: tuple[Dump, RowCleaner | None, int], chunk_directory: Location, work_directory: Location
) -> IngestResult:
    """Clean and validate one chunk, and write its accepted and quarantined rows to `work_directory`."""
    dump, cleaner, chunk_index = chunk
    assert cleaner
    chunk_files = [chunk_directory / f"{dump.key}/{chunk_index}{suffix}.parquet" for suffix in ("", "-profile")]
    fields = pd.concat([file.read_table().to_pandas() for file in chunk_files], axis=1)
    # A date in the future is a typing error, and says nothing about the dump's age.
    max_date = max(dump.date, datetime.now(UTC).date()) + timedelta(1)
    date_cells = fields[["review_date", "updated_at", "follow_up_date"]].to_numpy().ravel()
    cleaner = replace(cleaner, newest_date=cleaner.find_newest_date(date_cells, max_date))
    records = {record.record_number: record for record in fields.itertuples(index=False)}
    rows = [row for record in records.values() for row in cleaner.build_rows(record)]
    failures, suite_result = run_suite(_build_validation_frame(rows), "build_row_suite")

    quarantine_reasons = _apply_failure_actions(rows, failures)
    accepted_rows = [row for row_index, row in enumerate(rows) if row_index not in quarantine_reasons]
    quarantined_rows = []
    for row_index, reasons in sorted(quarantine_reasons.items()):
        row = rows[row_index]
        quarantine_columns = {
            "quarantine_id": hash_values(dump.origin, row["record_number"], row["review_key"]),
            "reasons": reasons,
            "detail": row["problem"],
            "raw_record": cleaner.serialize_raw_record(records[row["record_number"]], bool(row["parent_key"])),
        }
        quarantined_rows.append(row | quarantine_columns)

    for row in accepted_rows:
        row["month"] = str(row["review_date"])[:7] if row["review_date"] else UNDATED
    staging_name = _get_staging_name(dump)
    result = IngestResult(
        quarantined=len(quarantined_rows),
        months=Counter(row["month"] for row in accepted_rows),
        failed_expectations=Counter({failure.name: len(failure.row_indices) for failure in failures}),
        results=[suite_result],
        row_files=[f"{staging_name}/rows-{chunk_index}.parquet"],
        quarantine_files=[f"{staging_name}/rejected-{chunk_index}.parquet"],
        newest_dates=[str(cleaner.newest_date)] if cleaner.newest_date else [],
        update_time_count=sum(row["updated_at"] is not None for row in rows),
        corrected_ids=[corrected_id for corrected_id in fields.corrected_id if corrected_id],
    )
    table = _build_table(accepted_rows, STAGED_SCHEMA, dump)
    # With small, sorted row groups, a later task reads only the row groups of its months and keys.
    table = table.sort_by([("month", "ascending"), ("review_key", "ascending")])
    (work_directory / result.row_files[0]).write_table(table, row_group_size=2048)
    quarantine_table = _build_table(quarantined_rows, STAGED_QUARANTINE_SCHEMA, dump)
    (work_directory / result.quarantine_files[0]).write_table(quarantine_table)
    if len(products := _build_product_table(fields, dump)):
        result.product_files.append(f"{staging_name}/products-{chunk_index}.parquet")
        (work_directory / result.product_files[0]).write_table(products)
    return result


def _build_product_table(fields: pd.DataFrame, dump: Dump) -> pa.Table:
    """Return the distinct product ids and names in `fields`."""
    products = fields.loc[(fields.product_id != "") & (fields.product_name != ""), ["product_id", "product_name"]]
    products = products.drop_duplicates()
    products = products[~products.product_id.str.fullmatch(ROUNDED_ID.pattern).astype(bool)]
    return pa.Table.from_pandas(products.assign(source_file=dump.file.name), preserve_index=False)


def _build_validation_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Return the columns of `rows` that the row suite validates."""
    frame = pd.DataFrame({name: [row[name] for row in rows] for name in ("problem", "text", "rating", "year")})
    # A malformed record has no text to validate.
    frame["text"] = frame.text.where(frame.problem.isna(), None)
    return frame.assign(text_prefix=frame.text.str[:300]).astype({"rating": float, "year": float})


def _apply_failure_actions(rows: list[dict[str, Any]], failures: list[FailedExpectation]) -> dict[int, list[str]]:
    """Flag `rows` in place and set their invalid values to None. Return the quarantine reasons by row index."""
    quarantine_reasons: dict[int, list[str]] = {}
    for failure in failures:
        for row_index in failure.row_indices:
            if failure.action == "quarantine":
                quarantine_reasons.setdefault(row_index, []).append(failure.name)
            else:
                rows[row_index]["flags"].append(failure.name)
                if failure.name in _NULLED_COLUMN_BY_FLAG:
                    rows[row_index][_NULLED_COLUMN_BY_FLAG[failure.name]] = None
    return quarantine_reasons


def _build_table(rows: list[dict[str, Any]], schema: pa.Schema, dump: Dump) -> pa.Table:
    """Return `rows` as a table of `schema`, with the provenance columns filled from `dump`."""
    provenance = {"source_file": dump.file.name, "dump_date": dump.date, "dump_id": dump.origin}
    columns = []
    for name in schema.names:
        if name in provenance:
            columns.append([provenance[name]] * len(rows))
        else:
            columns.append([row[name] for row in rows])
    return pa.table(columns, schema=schema)
