"""Byte and text streams: decompression within the expansion limit, decoding, and bounded lines."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from typing import IO, Any

import charset_normalizer

from absa_jobs.ingestion.readers.limits import check_expansion
from absa_jobs.ingestion.readers.records import MAX_RECORD_CHARACTERS, UnreadableFileError, build_record_length_error

SAMPLE_BYTES = 2**20
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp950", "cp1252"]
_CODECS: list[tuple[bytes, str, Callable[[IO[bytes]], Any]]] = [
    (rb"\x1f\x8b", "gzip", gzip.open),
    (rb"BZh[1-9](1AY&SY|\x17rE8P)", "bzip2", bz2.open),
    (rb"\xfd7zXZ\0", "xz", lzma.open),
    (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", "Zstandard", zstd.open),
]


class DecompressedStream(io.RawIOBase):
    """The content of `stream`, which decompresses `source`. It raises `UnreadableFileError` past the expansion limit.

    The limit follows the position in `source`, or `compressed_bytes` if that is given.
    """

    def __init__(self, stream: Any, codec_name: str, source: Any, compressed_bytes: int | None = None) -> None:
        self._stream = stream
        self._codec_name = codec_name
        self._source = source
        self._compressed_bytes = compressed_bytes
        self._offset = 0
        self._line_count = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        # Seeking forwards decompresses too, so it goes through `_read_block` and its limit.
        if whence == io.SEEK_END:
            while self._read_block(SAMPLE_BYTES):
                pass
        target_offset = offset if whence == io.SEEK_SET else self._offset + offset
        if target_offset < self._offset:
            self._offset = self._stream.seek(0)
            self._line_count = 0
        while self._offset < target_offset and self._read_block(min(target_offset - self._offset, SAMPLE_BYTES)):
            pass
        return self._offset

    def readinto(self, buffer: Any) -> int:
        block = self._read_block(min(len(buffer), SAMPLE_BYTES))
        buffer[: len(block)] = block
        return len(block)

    def close(self) -> None:
        self._stream.close()
        self._source.close()
        super().close()

    def _read_block(self, size: int) -> bytes:
        try:
            block: bytes = self._stream.read(size)
        except DECOMPRESSION_ERRORS as error:
            raise UnreadableFileError(
                f"is a truncated or corrupt {self._codec_name} file ({error}). Download it again."
            ) from None
        self._offset += len(block)
        self._line_count += block.count(b"\n") or block.count(b"\r")
        check_expansion(self._compressed_bytes or self._source.tell(), self._offset, self._line_count)
        return block


def decompress_stream(stream: io.BufferedReader[Any], compressed_bytes: int | None = None) -> IO[bytes]:
    """Return the decompressed content of `stream` if it starts with a codec's signature, or else `stream`."""
    signature = stream.peek(10)
    for pattern, codec_name, open_codec in _CODECS:
        if re.match(pattern, signature):
            raw_stream = DecompressedStream(open_codec(stream), codec_name, stream, compressed_bytes)
            return io.BufferedReader(raw_stream, SAMPLE_BYTES)
    return stream


def detect_encoding(sample: bytes) -> str:
    """Return the encoding of a file that starts with `sample`."""
    if len(sample) == SAMPLE_BYTES:
        sample = _truncate_at_character_boundary(sample)
    # Corrupt or garbled UTF-8 must be rejected as UTF-8, because another encoding would decode it without an error.
    valid_text = sample.decode(errors="ignore")
    invalid_byte_count = len(sample) - len(valid_text.encode())
    non_ascii_count = len(valid_text) - len(valid_text.encode("ascii", errors="ignore")) + invalid_byte_count
    if b"\0" not in sample[:100] and invalid_byte_count <= non_ascii_count / 4:
        return "utf_8"
    best_match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if best_match is None:
        raise UnreadableFileError("is not text in UTF-8, UTF-16, GB18030, Big5 or Windows-1252. Set --encoding.")
    return best_match.encoding


def _truncate_at_character_boundary(sample: bytes) -> bytes:
    # In each of `_ENCODINGS`, a byte below 0x30 at an even offset is never in the middle of a character.
    for offset in range(len(sample) - 2, 0, -2):
        if sample[offset] < 0x30:
            return sample[:offset]
    return sample


def read_lines(text_stream: IO[str]) -> Iterator[str]:
    """Yield each line without a byte order mark. Raise `UnreadableFileError` if one exceeds `MAX_RECORD_CHARACTERS`."""
    while line := text_stream.readline(MAX_RECORD_CHARACTERS + 1):
        if len(line) > MAX_RECORD_CHARACTERS:
            raise build_record_length_error()
        yield line.lstrip("\ufeff")


def read_blocks(text_stream: IO[str]) -> Iterator[str]:
    """Yield the text in blocks, without a byte order mark at the start of a block."""
    return iter(lambda: text_stream.read(SAMPLE_BYTES).lstrip("\ufeff"), "")
