"""The warehouse: its directory layout, and access to its commit log."""

import json
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.location import Location
from absa_jobs.storage.numbered_log import NumberedLog
from absa_jobs.warehouse.checksums import Checksum, compute_checksums, find_content_errors, find_size_errors
from absa_jobs.warehouse.commits import Commit, format_current_time
from absa_schemas.errors import AbsaError, require_format
from absa_schemas.tables import FORMAT_VERSION, TABLES, UNDATED, get_partition_columns

LOST_OPERATION = "lost"
"""The operation of the placeholder that `absa verify --accept-loss` writes for an unrecoverable commit file."""
_RECOVERY_OPERATIONS = ("rollback", "repair")
"""The operations that derive no rows from the files that they replace, which may therefore be damaged."""
_EMPTY_PARTITION_VALUES = {"source": "default", "month": UNDATED}


@dataclass(frozen=True)
class Warehouse:
    """The directory layout and commit log under `root`."""

    root: Location

    @classmethod
    def open(cls, uri: str | None, *, must_exist: bool = False, allow_damage: bool = False) -> Warehouse:
        """Return the warehouse at `uri`. With `must_exist`, raise AbsaError if it has no commit.

        Unless `allow_damage` is set, raise DamagedFileError if the file of the head commit is missing or modified.
        """
        if not uri:
            raise AbsaError("no warehouse is set. Pass --warehouse, or set `warehouse` in absa.toml.")
        warehouse = cls(Location.parse(uri))
        if warehouse.root.is_s3 and "//" in warehouse.root.path:
            raise AbsaError(f"the warehouse {uri} has // in its key, which Parquet readers reject. Remove one slash.")
        if warehouse.root.is_file():
            raise AbsaError(f"the warehouse {uri} is a file. Set --warehouse to a directory.")
        if not (warehouse.read_head_number() if allow_damage else warehouse.read_head().number):
            if must_exist:
                raise AbsaError(f"there is no warehouse at {uri}. `absa run` creates one.")
            tables_directory = warehouse.tables_directory
            has_tables = tables_directory.list_files() or Path(tables_directory.uri).is_dir()
            if has_tables and not warehouse.read_head_number():
                raise AbsaError(f"{tables_directory} exists, but the warehouse has no commit. Change --warehouse.")
        return warehouse

    @property
    def commit_log(self) -> NumberedLog:
        return NumberedLog(self.root / "commits")

    @property
    def label_log(self) -> NumberedLog:
        return NumberedLog(self.labels_directory, suffix=".jsonl")

    @property
    def tables_directory(self) -> Location:
        return self.root / "tables"

    @property
    def trees_directory(self) -> Location:
        """On a disk, the parent of the directories of hard links that `tables` points to, one for each commit."""
        return self.root / "store/trees"

    @property
    def published_marker_file(self) -> Location:
        """On S3, the object with the number of the last commit that was completely published."""
        return self.root / "store/published"

    @property
    def work_directory(self) -> Location:
        return self.root / "store/work"

    @property
    def data_directory(self) -> Location:
        return self.root / "store/data"

    @property
    def labels_directory(self) -> Location:
        return self.root / "labels"

    @property
    def models_directory(self) -> Location:
        return self.root / "models"

    @property
    def report_file(self) -> Location:
        """The report that the nightly DAG writes."""
        return self.root / "report.html"

    def get_run_directory(self, run_id: str) -> Location:
        return self.root / f"runs/{run_id}"

    def read_published_number(self) -> int:
        """Return the number of the commit that `tables/` shows, or 0 if none is recorded."""
        if self.root.is_s3:
            number = self.published_marker_file.read_bytes() if self.published_marker_file.is_file() else b""
            return int(number) if number.isdigit() else 0
        tables_link = Path(self.tables_directory.uri)
        tree_name = tables_link.readlink().name if tables_link.is_symlink() else ""
        return int(tree_name) if tree_name.isdecimal() else 0

    def read_head_number(self) -> int:
        """Return the number of the latest commit, even if its file has been deleted.

        In format 1 commits have no replicas, so only the publication records the number of a deleted one.
        """
        trees = [] if self.root.is_s3 else self.trees_directory.list_directories()
        tree_numbers = [int(tree.name) for tree in trees if tree.name.isdecimal()]
        return max(*tree_numbers, self.read_published_number(), self.commit_log.get_latest_number())

    def read_head(self) -> Commit:
        return self.read_commit(self.read_head_number())

    def read_commit(self, number: int) -> Commit:
        """Return commit `number`. Raise DamagedFileError if its file is missing or modified."""
        return self.commit_log.read_entry(number, self.parse_commit)[0] if number else Commit()

    def read_checksums(self, number: int) -> dict[Location, Checksum]:
        """Return the checksums of the data files of commit `number`. A commit in format 1 has none."""
        return self.commit_log.read_entry(number, self.parse_commit)[1] if number else {}

    def parse_commit(self, content: bytes) -> tuple[Commit, dict[Location, Checksum]]:
        """Return the commit and the checksums that the `content` of a commit file holds."""
        fields = json.loads(content)
        require_format(fields.pop("format_version"), FORMAT_VERSION, self.root)
        checksums = {self.root / path: (size, digest) for path, (size, digest) in fields.pop("checksums", {}).items()}
        return Commit(**fields), checksums

    def list_data_files(self, commit: Commit) -> set[Location]:
        return {self.root / path for path in commit.files.values()}

    def find_damaged_files(self, commit: Commit) -> list[DamagedFileError]:
        """Return an error for each missing or resized data file of `commit`. This takes one directory listing."""
        sizes = self.data_directory.list_file_sizes()
        return find_size_errors(self.list_data_files(commit), sizes, self.read_checksums(commit.number))

    def read_intact_head(self) -> Commit:
        """Return the head. Raise DamagedFileError if one of its data files is missing or has another size."""
        while errors := self.find_damaged_files(head := self.read_head()):
            # After a concurrent commit, the files of `head` may have expired.
            if self.read_head_number() == head.number:
                raise errors[0]
        return head

    def read_restorable_commit(self, number: int) -> Commit:
        """Return commit `number`. Raise AbsaError if it predates an erasure, or its files are expired or damaged."""
        head = self.read_head()
        if not 0 <= number <= head.number:
            raise AbsaError(f"there is no commit {number}. `absa status` lists them.")
        commit = self.read_commit(number)
        if commit.forgotten != head.forgotten:
            raise AbsaError(f"commit {number} cannot be restored, because a review was forgotten after it.")
        if commit.operation == LOST_OPERATION and number != head.number:
            raise AbsaError(f"commit {number} cannot be restored, because its file was lost.")
        if errors := self.find_damaged_files(commit):
            unused_files = self.list_data_files(commit) - self.list_data_files(head)
            if any(error.file in unused_files and error.problem == "is missing" for error in errors):
                raise AbsaError(
                    f"the files of commit {number} have been cleaned up. keep_commits sets how many are retained."
                )
            raise errors[0]
        return commit

    def get_data_file(self, commit: Commit, table: str, partition: str) -> Location | None:
        """Return the file of `table` and `partition` in `commit`, or None if it has no such partition."""
        relative_path = commit.files.get(f"{table}/{partition}")
        return self.root / relative_path if relative_path else None

    def allocate_data_file(self, base: Commit, table: str, partition: str) -> Location:
        """Return a unique location for a data file of the commit that follows `base`.

        The file name starts with the number of that commit, so `expire_commits` can detect an orphaned file.
        """
        return self.data_directory / f"{table}/{partition}/{base.number + 1}-{uuid.uuid4().hex}.parquet"

    def build_file_entries(self, files: Mapping[tuple[str, str], Location]) -> dict[str, str]:
        """Return the `Commit.files` entries for `files`, which is keyed by (table, partition)."""
        return {f"{table}/{partition}": file.relative_to(self.root) for (table, partition), file in files.items()}

    def create_commit(self, base: Commit, operation: str, summary: dict[str, Any], **changes: Any) -> Commit | None:
        """Append a commit that applies the field `changes` to `base`. Return None if `base` is no longer the head."""
        time = format_current_time()
        commit = replace(base, number=base.number + 1, time=time, operation=operation, summary=summary, **changes)
        # A glob over a table with no file is an error in every reader.
        empty_files = {}
        for table, schema in TABLES.items():
            if not commit.list_partitions(table):
                partition = "/".join(f"{name}={_EMPTY_PARTITION_VALUES[name]}" for name in get_partition_columns(table))
                empty_files[table, partition] = self.allocate_data_file(base, table, partition)
                empty_files[table, partition].write_table(schema.empty_table())
        commit = replace(commit, files=commit.files | self.build_file_entries(empty_files))
        try:
            checksums = self._build_checksums(base, commit)
        except DamagedFileError, FileNotFoundError:
            # A concurrent commit expires the files of `base`, and those that were written for this attempt.
            if self.read_head_number() == base.number:
                raise
            return None
        return commit if self.commit_log.create_entry(commit.number, self.serialize_commit(commit, checksums)) else None

    def serialize_commit(self, commit: Commit, checksums: Mapping[Location, Checksum]) -> str:
        """Return the content of the file of `commit`."""
        checksums_by_path = {file.relative_to(self.root): checksums[file] for file in sorted(checksums)}
        fields = {"format_version": FORMAT_VERSION, **asdict(commit), "checksums": checksums_by_path}
        return json.dumps(fields, ensure_ascii=False, indent=1)

    def _build_checksums(self, base: Commit, commit: Commit) -> dict[Location, Checksum]:
        """Return the checksums of the files of `commit`. Raise DamagedFileError if it builds on a damaged file.

        Only the added and the replaced files are read, so the cost follows the size of the change.
        """
        base_files, files = self.list_data_files(base), self.list_data_files(commit)
        checksums = self.read_checksums(base.number)
        sizes = self.data_directory.list_file_sizes()
        errors = find_size_errors(files & base_files, sizes, checksums)
        if commit.operation not in _RECOVERY_OPERATIONS:
            hashed_files = {file for file, (_, digest) in checksums.items() if digest}
            errors += find_content_errors(hashed_files - files, checksums)
        if errors:
            raise errors[0]
        retained_checksums = {file: checksums.get(file, (sizes[file], None)) for file in files & base_files}
        return retained_checksums | compute_checksums(sorted(files - base_files))
