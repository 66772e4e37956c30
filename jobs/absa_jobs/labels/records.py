"""Reads a label file, which may be gzipped or a ZIP archive, and splits it into records."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.storage.location import Location

MAX_FILE_BYTES = 256 * 2**20
_ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b"
_HIDDEN_MEMBER = re.compile(r"(^|/)(\.|__MACOSX/)")
# Concatenated files have a BOM before each part, and may have no line break between the parts.
_SEPARATOR = re.compile(r"[\s\ufeff]*")
_LINE = re.compile(r'[^\r\n]*?\}(?=\ufeff\{")|[^\r\n]+')
_MULTILINE_JSON_START = re.compile(r"\[\s*[]{]|\{[ \t]*[\r\n]")
_LABEL_STUDIO_CSV_HEADER = re.compile(r'(?=(.*[,;\t])?"?annotation_id\b)(?=(.*[,;\t])?"?annotator\b)[^{\[]')


def read_member_records(file: Location) -> dict[str, list[Any]]:
    """Return the records of each member of the ZIP archive `file`, or those of any other `file` under the name "".

    A record is a parsed JSON value, or a line that is not parsed yet.
    """
    records_by_member = {}
    remaining_bytes = MAX_FILE_BYTES
    try:
        with io.BufferedReader(file.open()) as stream:
            for member_name, member in _open_members(stream):
                content = member.read(remaining_bytes + 1)
                remaining_bytes -= len(content)
                if remaining_bytes < 0:
                    raise UnreadableFileError(f"exceeds the size limit of {MAX_FILE_BYTES >> 20} MB. Split it.")
                records_by_member[member_name] = _split_records(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UnreadableFileError("is not UTF-8 text. Save it as UTF-8.") from None
    except EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid:
        raise UnreadableFileError("is a truncated or corrupt archive. Download it again.") from None
    return records_by_member


def _open_members(stream: io.BufferedReader) -> Iterator[tuple[str, IO[bytes] | gzip.GzipFile]]:
    """Yield the name and decompressed content of each file in `stream`. doccano's ZIP has one for each annotator."""
    if not stream.peek(4).startswith(_ZIP_MAGIC):
        yield "", gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(_GZIP_MAGIC) else stream
        return
    archive = zipfile.ZipFile(stream)
    for name in sorted(archive.namelist()):
        if not name.endswith("/") and not _HIDDEN_MEMBER.search(name):
            try:
                member = archive.open(name)
            except RuntimeError:
                raise UnreadableFileError("is encrypted, or uses an unsupported compression. Extract it.") from None
            yield name, member


def _split_records(text: str) -> list[Any]:
    """Return the elements of each JSON array in `text`, each indented JSON object, and the other non-blank lines."""
    if _LABEL_STUDIO_CSV_HEADER.match(text):
        raise UnreadableFileError("is Label Studio's CSV or TSV, which omits relations. Export it as JSON.")
    records: list[Any] = []
    decoder = json.JSONDecoder()
    offset = 0
    while (separator := _SEPARATOR.match(text, offset)) and (offset := separator.end()) < len(text):
        if _MULTILINE_JSON_START.match(text, offset):
            try:
                document, offset = decoder.raw_decode(text, offset)
            except (ValueError, RecursionError) as error:
                raise UnreadableFileError(f"is truncated or invalid JSON: {error}.") from None
            records += document if isinstance(document, list) else [document]
        elif line := _LINE.match(text, offset):
            records.append(line[0].rstrip())
            offset = line.end()
    return records
