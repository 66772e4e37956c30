"""`absa preview`: the column mapping and first rows of a dump. It writes no files and needs no Spark session."""

from dataclasses import replace
from datetime import date
from itertools import islice
from typing import Any

from absa_jobs.analysis.query import format_table
from absa_jobs.config import REVIEW_FIELDS, SourceConfig
from absa_jobs.ingestion.cleaning.dates import DateOrderDetector
from absa_jobs.ingestion.cleaning.fields import extract_fields
from absa_jobs.ingestion.cleaning.profiling import DumpProfiler
from absa_jobs.ingestion.cleaning.rows import RowCleaner
from absa_jobs.ingestion.cleaning.timezones import infer_timezone
from absa_jobs.ingestion.readers.columns import ColumnMapping
from absa_jobs.ingestion.readers.dumps import parse_file_name_date, read_dump
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.storage.location import Location
from absa_schemas.errors import AbsaError

_SAMPLE_RECORDS = 5000
_MAX_MALFORMED_MESSAGES = 5
_OUTPUT_COLUMNS = ("record_number", "review_id", "product_id", "rating", "review_date", "text")


def preview_dump(file: Location, source: str, settings: SourceConfig, record_count: int) -> str:
    """Return a report of the format and column mapping of `file`, with the rows of its first `record_count` records."""
    try:
        with read_dump(file, settings) as (reader, columns, records):
            sample = [record for record in islice(records, _SAMPLE_RECORDS) if record is not None]
            fields = extract_fields(sample, columns)
    except UnreadableFileError as error:
        raise AbsaError(f"{file.name} {error}") from None
    file_format = ", ".join(filter(None, (reader.format, reader.encoding)))
    lines = [f"{file.name}: {file_format}; source {source}", *_format_column_mapping(columns), *columns.notes]
    if not len(fields):
        return "\n".join([*lines, "It has no records.\n"])

    profiler = DumpProfiler()
    profiler.add_chunk(fields)
    try:
        profile = profiler.build_profile(columns)
    except UnreadableFileError as error:
        raise AbsaError(f"{file.name} {error}") from None
    order_detector = DateOrderDetector()
    order_detector.add_chunk(fields)
    try:
        date_order = settings.date_order or order_detector.infer_order()
    except UnreadableFileError as error:
        date_order = None
        lines.append(f"Unless later records determine the date order, the file will be rejected: it {error}")

    profiled_fields = profile.to_table().to_pandas().join(fields)
    malformed_records = [record for record in profiled_fields.itertuples() if record.problem]
    for record in malformed_records[:_MAX_MALFORMED_MESSAGES]:
        lines.append(f"Record {record.record_number} is malformed: {record.problem}")

    settings = settings.model_copy(update={"timezone": settings.timezone or infer_timezone(fields.text)})
    cleaner = RowCleaner(source, settings, date_order, profile.has_stable_ids, profile.rating_scale)
    newest_date = cleaner.find_newest_date(fields.review_date, date.max)
    cleaner = replace(cleaner, export_date=parse_file_name_date(file.name), newest_date=newest_date)
    rows: list[dict[str, Any]] = []
    for record in profiled_fields[:record_count].itertuples():
        if not record.problem:
            rows.extend(cleaner.build_rows(record))
    table = format_table(list(_OUTPUT_COLUMNS), [[row[name] for name in _OUTPUT_COLUMNS] for row in rows])
    return "\n".join([*lines, "", table])


def _format_column_mapping(columns: ColumnMapping) -> list[str]:
    """Return one line per mapped field, with its headers and the reason for them, then the other columns."""
    entries = [
        (name, ", ".join(columns.fields[name]), columns.get_reason(name))
        for name in REVIEW_FIELDS
        if name in columns.fields
    ]
    if columns.file_product_id:
        entries.append(("product_id", columns.file_product_id, "no column gives the product, but the file name does"))
    entries += [
        ("kept in extra", ", ".join(columns.extra), "evidently harmless, or in keep_columns"),
        ("dropped", ", ".join(columns.dropped), "could be personal data; keep_columns keeps a column"),
    ]
    return [f"  {label:<18} {headers}  ({reason})" for label, headers, reason in entries if headers]
