"""A common interface for local paths and S3 objects. Every write is atomic."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from absa_jobs.storage.errors import DamagedFileError, translate_disk_full_error
from absa_jobs.storage.local_cache import get_upload_directory
from absa_jobs.storage.s3_client import S3RequestError, get_s3_client, get_s3_filesystem, translate_s3_errors
from absa_jobs.storage.s3_objects import S3Object
from absa_schemas.errors import AbsaError

_S3_SCHEME = "s3://"
_DELETE_ATTEMPT_COUNT = 5


@dataclass(frozen=True, order=True)
class Location:
    """An absolute local path or an `s3://` URI."""

    uri: str

    @classmethod
    def parse(cls, path_or_uri: str | Path | Location) -> Location:
        """Return the normalized, absolute location of `path_or_uri`."""
        uri = str(path_or_uri)
        if uri.startswith(_S3_SCHEME):
            return cls(uri.rstrip("/"))
        if "://" in uri:
            raise AbsaError(f"{uri} is neither a local path nor an s3:// URI.")
        return cls(os.path.normpath(Path(uri).expanduser().absolute()))

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def is_s3(self) -> bool:
        return self.uri.startswith(_S3_SCHEME)

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.uri.rpartition("/")[0])

    @property
    def path(self) -> str:
        """The path in the format that `filesystem` expects."""
        return self.uri.removeprefix(_S3_SCHEME)

    @property
    def filesystem(self) -> pyarrow.fs.FileSystem:
        return get_s3_filesystem(self.s3_object.bucket) if self.is_s3 else pyarrow.fs.LocalFileSystem()

    @property
    def s3_object(self) -> S3Object:
        bucket, _, key = self.path.partition("/")
        return S3Object(bucket, key)

    @property
    def s3_parameters(self) -> dict[str, str]:
        """The `Bucket` and `Key` parameters for boto3."""
        return self.s3_object.parameters

    def relative_to(self, directory: Location) -> str:
        return self.uri.removeprefix(f"{directory}/")

    def is_file(self) -> bool:
        if self.is_s3:
            return self.s3_object.read_metadata() is not None
        return bool(self.filesystem.get_file_info(self.path).is_file)

    def stat(self) -> tuple[int, datetime]:
        """Return the size in bytes and the modification time. Both are None if the file does not exist."""
        if self.is_s3:
            metadata: Any = self.s3_object.read_metadata() or {}
            return metadata.get("ContentLength"), metadata.get("LastModified")
        file_info = self.filesystem.get_file_info(self.path)
        return file_info.size, file_info.mtime

    def list_files(self) -> list[Location]:
        """Return the files under this directory, recursively and in sorted order."""
        return list(self.list_file_sizes())

    def list_file_sizes(self) -> dict[Location, int]:
        """Return the size in bytes of each file under this directory, from one recursive listing."""
        if self.is_s3:
            return {self._locate_key(key): size for key, size in sorted(self.s3_object.list_object_sizes().items())}
        return self._list_local_entries(pyarrow.fs.FileType.File, recursive=True)

    def list_directories(self) -> list[Location]:
        """Return the immediate subdirectories in sorted order."""
        if self.is_s3:
            return sorted(map(self._locate_key, self.s3_object.list_directory_keys()))
        return list(self._list_local_entries(pyarrow.fs.FileType.Directory, recursive=False))

    def _locate_key(self, key: str) -> Location:
        return Location(f"{_S3_SCHEME}{self.s3_object.bucket}/{key}")

    def _list_local_entries(self, file_type: pyarrow.fs.FileType, recursive: bool) -> dict[Location, int]:
        selector = pyarrow.fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        entries = self.filesystem.get_file_info(selector)
        return dict(sorted((Location(entry.path), entry.size) for entry in entries if entry.type == file_type))

    def open(self) -> Any:
        """Return a seekable binary stream."""
        return self.s3_object.open() if self.is_s3 else self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        # A subclass, such as an archive member, overrides `open`.
        if self.is_s3 and type(self) is Location:
            return self.s3_object.read_bytes()
        with self.open() as file:
            return bytes(file.read())

    def read_table(self, **options: Any) -> pa.Table:
        with self._translate_parquet_errors():
            return pq.read_table(
                self.path, filesystem=self.filesystem, partitioning=None, page_checksum_verification=True, **options
            )

    def read_batches(self, batch_size: int) -> Iterator[pa.Table]:
        """Yield the rows of this Parquet file in tables of at most `batch_size` rows."""
        with self.open() as file, self._translate_parquet_errors():
            parquet_file = pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
            for batch in parquet_file.iter_batches(batch_size, use_threads=False):
                yield pa.Table.from_batches([batch])

    def count_rows(self) -> int:
        with self.open() as file, self._translate_parquet_errors():
            return int(pq.read_metadata(file).num_rows)

    @contextmanager
    def _translate_parquet_errors(self) -> Iterator[None]:
        """Re-raise Arrow's decoding errors, which do not name the file, as DamagedFileError."""
        try:
            yield
        except (pa.ArrowInvalid, OSError, UnicodeDecodeError) as error:
            if self.is_s3 and "ACCESS_DENIED" in str(error) and not self.is_file():
                raise FileNotFoundError(f"{self} does not exist") from None
            # Arrow raises a decoding error as a plain OSError without an errno, like a failed S3 request.
            is_io_error = isinstance(error, FileNotFoundError) or getattr(error, "errno", None) or "AWS" in str(error)
            if is_io_error or isinstance(error, S3RequestError) or "No match for FieldRef" in str(error):
                raise
            raise DamagedFileError(self, f"is not valid Parquet ({str(error).rpartition(self.path)[2]})") from None

    @contextmanager
    def atomic_write(self) -> Iterator[Path]:
        """Yield a temporary local path, whose file replaces this location if the `with` block succeeds."""
        with self._allocate_temporary_path() as temporary_path:
            yield temporary_path
            if self.is_s3:
                with translate_s3_errors(f"cannot write {self}"):
                    get_s3_client().upload_file(str(temporary_path), **self.s3_parameters)
            else:
                _sync_to_disk(temporary_path)
                temporary_path.replace(self.uri)

    def write_bytes(self, content: bytes) -> None:
        with self.atomic_write() as temporary_path:
            temporary_path.write_bytes(content)

    def copy_from(self, source: Location) -> None:
        with self.atomic_write() as temporary_path, source.open() as stream, temporary_path.open("wb") as file:
            shutil.copyfileobj(stream, file)

    def write_table(self, table: pa.Table, **options: Any) -> None:
        with self.atomic_write() as temporary_path:
            pq.write_table(table, temporary_path, compression="zstd", write_page_checksum=True, **options)

    def create_exclusive(self, content: bytes) -> bool:
        """Write `content` unless the file exists. Return True for exactly one of any concurrent writers."""
        if self.is_s3:
            return self.s3_object.create_exclusive(content)
        with self._allocate_temporary_path() as temporary_path:
            temporary_path.write_bytes(content)
            _sync_to_disk(temporary_path)
            try:
                os.link(temporary_path, self.uri)
            except FileExistsError:
                return False
            _sync_to_disk(temporary_path.parent)
        return True

    def delete(self) -> None:
        if self.is_s3:
            with translate_s3_errors(f"cannot delete {self}"):
                get_s3_client().delete_object(**self.s3_parameters)
        else:
            Path(self.uri).unlink(missing_ok=True)

    def delete_directory(self) -> None:
        """Delete this directory and its contents, if it exists. Raise OSError if an entry cannot be deleted."""
        if self.is_s3:
            for file in self.list_files():
                file.delete()
            return
        for remaining_attempts in reversed(range(_DELETE_ATTEMPT_COUNT)):
            try:
                shutil.rmtree(self.uri, onexc=_raise_unless_missing)
                return
            except OSError as error:
                # A concurrent run created a file after its directory was listed.
                if error.errno != errno.ENOTEMPTY or not remaining_attempts:
                    raise

    @contextmanager
    def _allocate_temporary_path(self) -> Iterator[Path]:
        """Yield a unique local path, and delete its file on exit."""
        directory = (get_upload_directory() / self.path if self.is_s3 else Path(self.uri)).parent
        temporary_path = directory / f"{self.name}.{uuid.uuid4().hex}.partial"
        with translate_disk_full_error(temporary_path if self.is_s3 else self):
            directory.mkdir(parents=True, exist_ok=True)
            try:
                yield temporary_path
            finally:
                temporary_path.unlink(missing_ok=True)


def _raise_unless_missing(_function: object, _path: str, error: BaseException) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
