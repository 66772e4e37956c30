"""Listing, reading and conditional writing of S3 objects. Unlike Arrow, boto3 accepts any key, such as `a//b`."""

import io
import math
import time
import uuid
from collections.abc import Buffer, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from absa_jobs.storage.s3_client import get_s3_client, resolve_bucket, translate_s3_errors

_MAX_PUT_BYTES = 5 * 10**9
"""S3 rejects a larger PutObject."""
_COPY_PART_BYTES = 2**30
_READ_BUFFER_BYTES = 2**20
_ATTEMPT_COUNT = 6
_CONFLICT_DELAY_SECONDS = 0.1
_CONFLICT_CODES = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey", "NoSuchUpload")


@dataclass(frozen=True)
class S3Object:
    """The object `key` in `bucket`, which may not exist. As a directory, it is the prefix `key` + "/"."""

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @property
    def parameters(self) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.key}

    def read_metadata(self) -> dict[str, Any] | None:
        """Return the HeadObject response, or None if there is no such object or it is a directory marker."""
        if not self.key:
            return None
        try:
            metadata = dict(self._send_read_request(lambda: get_s3_client().head_object(**self.parameters)))
        except FileNotFoundError:
            return None
        is_directory = not metadata["ContentLength"] and "directory" in metadata.get("ContentType", "")
        return None if is_directory else metadata

    def read_bytes(self, **request_parameters: str) -> bytes:
        """Return the body of a GetObject request. botocore itself does not retry an interrupted body."""
        from botocore.exceptions import IncompleteReadError, ReadTimeoutError, ResponseStreamingError

        def read_body() -> bytes:
            return bytes(get_s3_client().get_object(**self.parameters, **request_parameters)["Body"].read())

        def read_body_with_retries() -> bytes:
            for _ in range(_ATTEMPT_COUNT - 1):
                with suppress(IncompleteReadError, ReadTimeoutError, ResponseStreamingError):
                    return read_body()
            return read_body()

        return self._send_read_request(read_body_with_retries)

    def open(self) -> io.BufferedReader:
        """Return a seekable stream. A read raises OSError if the object was replaced after it was opened."""
        if not (metadata := self.read_metadata()):
            raise FileNotFoundError(f"{self} does not exist")
        return io.BufferedReader(_RangeReader(self, metadata["ContentLength"], metadata["ETag"]), _READ_BUFFER_BYTES)

    def list_object_sizes(self) -> dict[str, int]:
        """Return the size of each object under this directory by key, except directory markers."""
        entries = self._list_entries("Contents")
        return {entry["Key"]: entry["Size"] for entry in entries if not entry["Key"].endswith("/")}

    def list_directory_keys(self) -> list[str]:
        return [entry["Prefix"].removesuffix("/") for entry in self._list_entries("CommonPrefixes", Delimiter="/")]

    def _list_entries(self, result_key: str, **request_parameters: str) -> list[dict[str, Any]]:
        resolve_bucket(self.bucket)
        paginator = get_s3_client().get_paginator("list_objects_v2")
        with translate_s3_errors(f"cannot list {self}"):
            pages = paginator.paginate(Bucket=self.bucket, Prefix=self.key and f"{self.key}/", **request_parameters)
            return [entry for page in pages for entry in page.get(result_key, ())]

    def _send_read_request[Result](self, send_request: Callable[[], Result]) -> Result:
        """Return `send_request()`. Raise FileNotFoundError for a missing object.

        S3 returns 403 for a missing object to credentials that may not list the bucket.
        """
        resolve_bucket(self.bucket)
        with suppress(PermissionError), translate_s3_errors(f"cannot read {self}"):
            return send_request()
        if self._is_absent_from_listing():
            raise FileNotFoundError(f"{self} does not exist")
        # The object may have been created between the request and the listing.
        with translate_s3_errors(f"cannot read {self}"):
            return send_request()

    def _is_absent_from_listing(self) -> bool:
        # A policy for `warehouse/*` permits only the second prefix of the key `warehouse`, which is then a directory.
        for prefix in (self.key, f"{self.key}/"):
            with suppress(PermissionError), translate_s3_errors(f"cannot list {self}"):
                response = get_s3_client().list_objects_v2(Bucket=self.bucket, Prefix=prefix, MaxKeys=1)
                return all(entry["Key"] != self.key for entry in response.get("Contents", ()))
        return False

    def create_exclusive(self, content: bytes) -> bool:
        """Write `content` unless the object exists. Return True for exactly one of any concurrent writers.

        botocore retries a request whose response is lost, and the retry conflicts with the first attempt. So the
        object's metadata identifies its writer.
        """
        write_id = uuid.uuid4().hex
        request_parameters = {"Body": content, "IfNoneMatch": "*", "Metadata": {"write-id": write_id}}
        for attempt_index in range(_ATTEMPT_COUNT):
            if send_conditional_request("put_object", **self.parameters, **request_parameters):
                return True
            if metadata := self.read_metadata():
                # Some servers capitalize metadata names.
                return write_id in metadata["Metadata"].values()
            # After a 409 response, the conflicting request may be in progress or may have failed.
            time.sleep(_CONFLICT_DELAY_SECONDS * 2**attempt_index)
        raise OSError(f"cannot write {self}: {_ATTEMPT_COUNT} attempts conflicted with other requests")


class _RangeReader(io.RawIOBase):
    """An unbuffered stream that sends one ranged GetObject request for each read."""

    def __init__(self, s3_object: S3Object, size_bytes: int, etag: str) -> None:
        self._s3_object = s3_object
        self._size_bytes = size_bytes
        self._etag = etag
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        offset += {io.SEEK_SET: 0, io.SEEK_CUR: self._offset, io.SEEK_END: self._size_bytes}[whence]
        if offset < 0:
            raise OSError(f"cannot seek to offset {offset} of {self._s3_object}")
        self._offset = offset
        return offset

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        content = self._read_range(len(view))
        view[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return self._read_range(self._size_bytes)

    def _read_range(self, max_bytes: int) -> bytes:
        end_offset = min(self._offset + max_bytes, self._size_bytes)
        if end_offset <= self._offset:
            return b""
        content = self._s3_object.read_bytes(Range=f"bytes={self._offset}-{end_offset - 1}", IfMatch=self._etag)
        self._offset += len(content)
        return content


def send_conditional_request(operation: str, **request_parameters: Any) -> bool:
    """Call the S3 `operation`. Return False if its `IfMatch` or `IfNoneMatch` precondition fails.

    The precondition also fails when a request that took effect is retried, so check the object after False.
    """
    with translate_s3_errors(f"cannot write s3://{request_parameters['Bucket']}/{request_parameters['Key']}"):
        try:
            getattr(get_s3_client(), operation)(**request_parameters)
        except get_s3_client().exceptions.ClientError as error:
            if error.response["Error"]["Code"] in _CONFLICT_CODES:
                return False
            raise
    return True


def requires_multipart_upload(size_bytes: int) -> bool:
    return size_bytes > _MAX_PUT_BYTES


def copy_in_parts(
    source: S3Object, target: S3Object, size_bytes: int, metadata: dict[str, str], precondition: dict[str, str]
) -> bool:
    """Copy `source` to `target` on the server, atomically. Return False if `precondition` fails for `target`."""
    client = get_s3_client()
    is_complete = False
    with translate_s3_errors(f"cannot copy {source} to {target}"):
        upload_id = client.create_multipart_upload(**target.parameters, Metadata=metadata)["UploadId"]
        upload = {**target.parameters, "UploadId": upload_id}
        try:
            parts = []
            for part_index in range(math.ceil(size_bytes / _COPY_PART_BYTES)):
                start_offset = part_index * _COPY_PART_BYTES
                byte_range = f"bytes={start_offset}-{min(start_offset + _COPY_PART_BYTES, size_bytes) - 1}"
                response = client.upload_part_copy(
                    **upload, PartNumber=part_index + 1, CopySource=source.parameters, CopySourceRange=byte_range
                )
                parts.append({"PartNumber": part_index + 1, "ETag": response["CopyPartResult"]["ETag"]})
            is_complete = send_conditional_request(
                "complete_multipart_upload", **upload, MultipartUpload={"Parts": parts}, **precondition
            )
        finally:
            if not is_complete:
                with suppress(client.exceptions.NoSuchUpload):
                    client.abort_multipart_upload(**upload)
    return is_complete
