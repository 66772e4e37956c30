"""An append-only directory of numbered files: commits, label batches, model versions and promotions."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.location import Location

_PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError)
"""The exceptions of decoding invalid JSON, or of using JSON that has another structure."""


@dataclass(frozen=True)
class NumberedLog:
    """Entry N is the file `prefix` + N, zero-padded to `digit_count` digits, + `suffix`. Numbers start at 1.

    Each entry has a replica: a line with the SHA-256 digest of its content, then the content. It detects a modified
    entry, restores a lost one, and keeps the number of a deleted last entry from being reused. A missing replica is
    valid, because format 1 has none, and a process can be killed between the two writes.
    """

    directory: Location
    prefix: str = ""
    suffix: str = ".json"
    digit_count: int = 8

    @property
    def replica_directory(self) -> Location:
        return self.directory.parent / f"replicas/{self.directory.name}"

    def get_file(self, number: int) -> Location:
        return self.directory / f"{self.prefix}{number:0{self.digit_count}}{self.suffix}"

    def get_replica_file(self, number: int) -> Location:
        return self.replica_directory / self.get_file(number).name

    def list_numbers(self) -> list[int]:
        """Return the numbers that have an entry or a replica, in ascending order."""
        pattern = re.compile(f"{re.escape(self.prefix)}([0-9]+){re.escape(self.suffix)}")
        matches = (
            pattern.fullmatch(file.relative_to(directory))
            for directory in (self.directory, self.replica_directory)
            for file in directory.list_files()
        )
        return sorted({int(match[1]) for match in matches if match})

    def get_latest_number(self) -> int:
        """Return the highest entry number, or 0 if the log is empty."""
        return max(self.list_numbers(), default=0)

    def create_entry(self, number: int, content: str) -> bool:
        """Atomically write entry `number`. Return False if another writer created it first."""
        encoded_content = content.encode()
        if not self.get_file(number).create_exclusive(encoded_content):
            return False
        self.create_replica(number, encoded_content)
        return True

    def replace_entry(self, number: int, content: bytes) -> None:
        """Overwrite entry `number` and its replica. No interruption leaves a replica of the old content."""
        self.get_replica_file(number).delete()
        self.get_file(number).write_bytes(content)
        self.get_replica_file(number).write_bytes(_build_replica(content))

    def read_entry[Entry](self, number: int, parse: Callable[[bytes], Entry]) -> Entry:
        """Return `parse` of the content of entry `number`. Raise DamagedFileError if it is missing or modified."""
        file = self.get_file(number)
        # A concurrent `replace_entry` between the two reads causes one mismatch.
        for _ in range(2):
            try:
                content = file.read_bytes()
                entry = parse(content)
            except FileNotFoundError:
                raise DamagedFileError(file, "is missing") from None
            except _PARSE_ERRORS as error:
                raise DamagedFileError(file, f"is truncated or invalid ({type(error).__name__})") from None
            if self.read_replica(number) in (None, content):
                return entry
        raise DamagedFileError(file, "was modified after it was written")

    def read_entries[Entry](self, parse: Callable[[bytes], Entry]) -> list[Entry]:
        """Return every entry, from number 1. Raise DamagedFileError if one is missing or modified."""
        return [self.read_entry(number, parse) for number in range(1, self.get_latest_number() + 1)]

    def read_replica(self, number: int) -> bytes | None:
        """Return the content of entry `number` from its replica, or None if the replica is missing or damaged."""
        try:
            replica = self.get_replica_file(number).read_bytes()
        except FileNotFoundError:
            return None
        content = replica.partition(b"\n")[2]
        return content if replica == _build_replica(content) else None

    def create_replica(self, number: int, content: bytes) -> None:
        """Write `content` as the replica of entry `number`, unless it has one."""
        self.get_replica_file(number).create_exclusive(_build_replica(content))


def _build_replica(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode() + b"\n" + content
