"""Input files that a plain `Location` cannot open: zip archive members, and files whose path is not UTF-8."""

import os
import zipfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from absa_jobs.ingestion.readers.limits import check_expansion
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.ingestion.readers.streams import DECOMPRESSION_ERRORS, DecompressedStream
from absa_jobs.storage.location import Location

_MAX_ARCHIVE_MEMBERS = 2000
_UTF8_NAME_FLAG = 0x800
_ENCRYPTED_FLAG = 0x1
_WORKBOOK_MEMBERS = frozenset(("[Content_Types].xml", "xl/workbook.xml", "mimetype"))


@dataclass(frozen=True)
class EscapedFile(Location):
    """A local file whose path is not UTF-8, which Arrow cannot open. `uri` is a printable form of the path."""

    quoted_path: str
    """The percent-encoded bytes of the path."""

    def is_file(self) -> bool:
        return self._get_path().is_file()

    def stat(self) -> tuple[int, datetime]:
        status = self._get_path().stat()
        return status.st_size, datetime.fromtimestamp(status.st_mtime, UTC)

    def open(self) -> Any:
        return self._get_path().open("rb")

    def _get_path(self) -> Path:
        return Path(os.fsdecode(unquote_to_bytes(self.quoted_path)))


@dataclass(frozen=True)
class ArchiveMember(Location):
    """A file in a zip archive. `uri` is that of `archive`, followed by the member's path."""

    archive: EscapedFile | Location
    member_index: int
    size_bytes: int
    compressed_bytes: int
    modified_time: datetime

    @property
    def name(self) -> str:
        return f"{self.archive.name}/{self.relative_to(self.archive)}"

    def is_file(self) -> bool:
        return self.archive.is_file()

    def stat(self) -> tuple[int, datetime]:
        return self.size_bytes, self.modified_time

    def open(self) -> Any:
        archive_stream = self.archive.open()
        try:
            archive = zipfile.ZipFile(archive_stream)
            member_stream = archive.open(archive.infolist()[self.member_index])
        except (*DECOMPRESSION_ERRORS, IndexError, NotImplementedError) as error:
            archive_stream.close()
            raise UnreadableFileError(f"cannot be extracted ({error}). Extract it with another program.") from None
        return DecompressedStream(member_stream, "zip", archive_stream, self.compressed_bytes)


InputFile = ArchiveMember | EscapedFile | Location
"""The annotation with which pydantic restores each subclass from JSON."""


def locate_path(path: str) -> Location:
    """Return the location of the absolute local `path`, which may contain surrogate escapes."""
    path_bytes = os.fsencode(path)
    printable_path = "/".join(map(_decode_name, path_bytes.split(b"/")))
    return Location(path) if printable_path == path else EscapedFile(printable_path, quote(path_bytes))


def _decode_name(name: bytes) -> str:
    """Return the printable form of a file name. Chinese editions of Windows write names in GB18030."""
    for encoding in ("utf-8", "gb18030"):
        try:
            return name.decode(encoding)
        except UnicodeDecodeError:
            continue
    return name.decode(errors="backslashreplace")


def list_archive_members(file: Location) -> list[ArchiveMember] | None:
    """Return the files in the zip archive `file`, or None if it is a workbook.

    Raise `UnreadableFileError` if the archive is corrupt, is encrypted or exceeds a limit.
    """
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            entries = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise UnreadableFileError(
            f"is a truncated or corrupt workbook or zip archive ({error}). Download it again."
        ) from None
    size_bytes, archive_time = file.stat()
    check_expansion(size_bytes, sum(entry.file_size for entry in entries))
    if any(entry.filename in _WORKBOOK_MEMBERS for entry in entries):
        return None
    if len(entries) > _MAX_ARCHIVE_MEMBERS:
        raise UnreadableFileError(f"has more than the limit of {_MAX_ARCHIVE_MEMBERS:,} members. Extract it first.")
    if any(entry.flag_bits & _ENCRYPTED_FLAG for entry in entries):
        raise UnreadableFileError("is an encrypted zip archive. Extract it with its password first.")
    return [
        ArchiveMember(
            f"{file}/{_get_member_path(entry)}",
            file,
            member_index,
            entry.file_size,
            entry.compress_size,
            _get_member_time(entry, archive_time),
        )
        for member_index, entry in enumerate(entries)
        if not entry.is_dir()
    ]


def _get_member_path(entry: zipfile.ZipInfo) -> str:
    # zipfile decodes a name as code page 437 unless a flag or an extra field gives it in UTF-8.
    is_decoded = entry.flag_bits & _UTF8_NAME_FLAG or entry.filename != entry.orig_filename
    path = entry.filename if is_decoded else _decode_name(entry.filename.encode("cp437"))
    return path.removeprefix("./").lstrip("/")


def _get_member_time(entry: zipfile.ZipInfo, archive_time: datetime) -> datetime:
    """Return the modification time of `entry`, or `archive_time` if its writer recorded none."""
    try:
        member_time = datetime(*entry.date_time, tzinfo=UTC)
    except ValueError:
        return archive_time
    return member_time if member_time.year > 1980 else archive_time
