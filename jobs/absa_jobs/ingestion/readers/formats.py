"""Streaming of a dump's records. The format is detected from the content, not from the file name."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import IO

from absa_jobs.config import SourceConfig
from absa_jobs.ingestion.readers.input_files import ArchiveMember, list_archive_members
from absa_jobs.ingestion.readers.limits import SAMPLE_RECORDS, limit_records
from absa_jobs.ingestion.readers.parsers.delimited import SEPARATORS, parse_delimited_rows
from absa_jobs.ingestion.readers.parsers.embedded_values import expand_embedded_values
from absa_jobs.ingestion.readers.parsers.json_records import (
    COMMENT_LINE,
    SCRIPT_PREFIX,
    decode_json,
    decode_python_literal,
    is_line_delimited,
    parse_json_document,
    parse_json_lines,
)
from absa_jobs.ingestion.readers.parsers.labelled_lines import detect_labels, parse_labelled_lines
from absa_jobs.ingestion.readers.parsers.markup import parse_html_table, parse_xml
from absa_jobs.ingestion.readers.parsers.page_text import is_page_text, parse_page_text
from absa_jobs.ingestion.readers.parsers.parquet import parse_parquet
from absa_jobs.ingestion.readers.parsers.workbooks import parse_workbook
from absa_jobs.ingestion.readers.partitions import parse_partition_values
from absa_jobs.ingestion.readers.records import MalformedRecord, Record, UnreadableFileError
from absa_jobs.ingestion.readers.streams import (
    SAMPLE_BYTES,
    decompress_stream,
    detect_encoding,
    read_blocks,
    read_lines,
)
from absa_jobs.ingestion.readers.tabular import SAMPLE_ROWS, parse_tabular_records, score_header
from absa_jobs.storage.location import Location
from absa_schemas.tables import QUARANTINE_ID_FIELD

_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_UNSUPPORTED_SIGNATURES = {
    rb"(?s).{257}ustar[ \0]": "a tar archive. Extract it first",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive. Extract it first",
    rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed twice. Decompress it first",
    rb"SQLite format 3\0": "a SQLite database. Export the reviews as CSV",
    rb"ORC(?:[^\n]{0,99}[\0-\x08]|\n[\0-\x1f]{2})": "an ORC file. Export it as Parquet",
    rb"Obj\x01|ARROW1|\x80[\x02-\x05][\x95\]}c]": "an Avro, Arrow or pickle file. Export it as Parquet",
    rb"%PDF-|\x89PNG|\xff\xd8\xff": "a PDF document or an image. Export the reviews as CSV",
}
_TITLE_LINES = r"(?:[^{[\n]*\n){1,3}"
_LEADING_COMMENTS = re.compile(rf"\A(?:\s*+{COMMENT_LINE})++")
_JSON_START = re.compile(
    rf'\s*(?:{SCRIPT_PREFIX})?(?:\[\s*)*(?:\{{\s*["}}]|\[\s*(?:\]\s*(?:[],;)[]|\Z)|"(?:[^"\\]|\\.)*+"\s*[],]))'
)
_PYTHON_START = re.compile(
    rf"""\s*(?:{SCRIPT_PREFIX})?(?:\[\s*)*(?:\{{\s*(?:u?'[^'\n]*'|\d+)\s*:|\[\s*\(?u?'(?:[^'\\\n]|\\.)*+'\s*[],])"""
)
_XML_START = re.compile(r"\s*(?:<\?xml\s|<!--|<!DOCTYPE|<([^\W\d][\w:.-]*)(?:\s[^<>]*)?>\s*<[^\W\d]|<review\b)")
_HTML_START = re.compile(
    r"\s*(?:<\?xml[^>]*>\s*)?(?:<!--.*?-->\s*)?<(?:!DOCTYPE html|html|head|meta|style|body|table[^>]*>\s*<t[rhb])",
    re.I | re.S,
)


class DumpReader:
    """The `records` of one open file. If `has_header` is true, the first record contains only the column names."""

    def __init__(self, file: Location, stream: IO[bytes], settings: SourceConfig) -> None:
        self.settings = settings
        self.has_header = True
        self.encoding = ""
        sample = stream.read(SAMPLE_BYTES)
        stream.seek(0)
        if f'"{QUARANTINE_ID_FIELD}":'.encode() in sample:
            # A quarantine export has the standard field names and encoding, regardless of the source's settings.
            self.settings = settings.model_copy(update={"columns": {}, "encoding": None})
        self.format, records = self._open_format(file, stream, sample)
        partition_values = parse_partition_values(file)
        self.partition_headers = list(partition_values)
        """The columns that the file's directories give."""
        records = _add_cells(records, partition_values) if partition_values else records
        self.records = _require_parsed_record(limit_records(records, _get_stored_bytes(file)))

    def _open_format(self, file: Location, stream: IO[bytes], sample: bytes) -> tuple[str, Iterator[Record]]:
        """Return the name of the format of `stream`, which starts with `sample`, and its records."""
        columns = self.settings.columns
        if sample.startswith(b"PAR1"):
            return "Parquet", parse_parquet(stream, _get_stored_bytes(file), columns)
        if sample.startswith((*_ZIP_SIGNATURES, b"\xd0\xcf\x11\xe0")):
            return "Excel", expand_embedded_values(parse_workbook(stream, self.settings), columns)
        for signature, description in _UNSUPPORTED_SIGNATURES.items():
            if re.match(signature, sample):
                raise UnreadableFileError(f"is {description}.")
        self.encoding = self.settings.encoding or detect_encoding(sample)
        # A wrapper that is garbage-collected before `stream` is closed emits a ResourceWarning.
        self._text_stream = text_stream = io.TextIOWrapper(stream, self.encoding, newline="")
        text_sample = text_stream.read(SAMPLE_BYTES // 4).lstrip("\ufeff")
        text_stream.seek(0)
        if document := _open_document(text_stream, text_sample, columns):
            self.has_header = False
            return document

        def score_separator(separator: str) -> tuple[int, float]:
            rows = parse_delimited_rows(io.StringIO(text_sample.lstrip("\r\n"), newline=""), separator, is_sample=True)
            return score_header(list(islice(rows, SAMPLE_ROWS)), columns)[:2]

        candidates = [separator for separator in SEPARATORS if separator == "," or separator in text_sample]
        separator = max(candidates, key=score_separator)
        records = parse_tabular_records(parse_delimited_rows(read_lines(text_stream), separator), columns, separator)
        return f"separated by {separator!r}", expand_embedded_values(records, columns)


def _open_document(text_stream: IO[str], sample: str, columns: dict[str, str]) -> tuple[str, Iterator[Record]] | None:
    """Return the format's name and the records of a text that is not delimited, or None if it may be delimited."""
    if re.match(_TITLE_LINES + r'\{".*\}\s*\n\{"', sample):
        # JSON Lines after a title line, which becomes one malformed record.
        return "JSON Lines", parse_json_lines(read_lines(text_stream), columns)
    uncommented_sample = _LEADING_COMMENTS.sub("", sample, count=1)
    for name, pattern, decode in (("JSON", _JSON_START, decode_json), ("Python", _PYTHON_START, decode_python_literal)):
        if pattern.match(uncommented_sample):
            if is_line_delimited(uncommented_sample, decode):
                return f"{name} Lines", parse_json_lines(read_lines(text_stream), columns, decode)
            return name, parse_json_document(read_blocks(text_stream), columns, decode)
    if _HTML_START.match(sample):
        return "HTML", parse_html_table(text_stream, columns)
    if _XML_START.match(sample):
        return "XML", parse_xml(text_stream, columns)
    if is_page_text(sample):
        return "page text", parse_page_text(read_lines(text_stream))
    if labels := detect_labels(io.StringIO(sample, newline="")):
        return "labelled lines", parse_labelled_lines(read_lines(text_stream), labels)
    return None


def _require_parsed_record(records: Iterator[Record]) -> Iterator[Record]:
    """Return `records`, unless the first ones are all malformed or blank, so that no column can be inferred."""
    first_records = []
    for record in islice(records, SAMPLE_RECORDS):
        first_records.append(record)
        if record and isinstance(record, dict):
            break
    else:
        if problems := [record.problem for record in first_records if isinstance(record, MalformedRecord)]:
            raise UnreadableFileError(f"starts with no readable record. The first one is {problems[0]}.")
    return chain(first_records, records)


def _add_cells(records: Iterator[Record], cells: dict[str, str]) -> Iterator[Record]:
    """Yield `records` with `cells` added. A record's own column takes precedence."""
    for record in records:
        yield record | cells | record if isinstance(record, dict) else record


def _get_stored_bytes(file: Location) -> int:
    return file.compressed_bytes if isinstance(file, ArchiveMember) else file.stat()[0]


@contextmanager
def open_dump(file: Location, settings: SourceConfig) -> Iterator[DumpReader]:
    """Yield a reader for `file`. Decoding errors inside the `with` block are raised as `UnreadableFileError`."""
    with ExitStack() as stack:
        file_stream = stack.enter_context(io.BufferedReader(file.open(), SAMPLE_BYTES))
        is_member = isinstance(file, ArchiveMember)
        if file_stream.peek(4).startswith(_ZIP_SIGNATURES):
            _require_workbook(file)
        stream = stack.enter_context(decompress_stream(file_stream, _get_stored_bytes(file) if is_member else None))
        try:
            yield DumpReader(file, stream, settings)
        except UnicodeError as error:
            cause = f"{getattr(error, 'encoding', settings.encoding)} ({getattr(error, 'reason', error)})"
            raise UnreadableFileError(f"is not valid {cause}. Set --encoding, or export it again.") from None


def _require_workbook(file: Location) -> None:
    """Raise `UnreadableFileError` unless the zip file `file` is a workbook. Discovery expands archives of dumps."""
    members = list_archive_members(file)
    if members is not None:
        names = ", ".join(member.relative_to(file) for member in members[:5]) or "nothing"
        raise UnreadableFileError(f"is a zip archive that is nested or has no dump. Extract it. It contains {names}.")
