"""Publication of the head commit to `tables/`. It is idempotent and safe for concurrent processes."""

import fcntl
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from absa_jobs.storage.errors import DamagedFileError, translate_disk_full_error
from absa_jobs.storage.location import Location
from absa_jobs.storage.s3_objects import copy_in_parts, requires_multipart_upload, send_conditional_request
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit

PUBLISHED_FILE_NAME = "data.parquet"
_DOWNLOAD_BLOCK_BYTES = 2**25
_WRITE_PERMISSIONS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def publish_tables(warehouse: Warehouse) -> None:
    """Update `tables/` to the files of the head commit, and restore those that are missing or have another size.

    Raise DamagedFileError, and change nothing, if a data file of the head commit is missing or has another size.
    """
    if warehouse.root.is_s3:
        _publish_to_s3(warehouse)
    elif warehouse.read_head_number():
        _publish_to_disk(warehouse)


def map_published_files(warehouse: Warehouse, commit: Commit) -> dict[Location, Location]:
    """Return the data file of `commit` for each file that `tables/` must have."""
    return {
        warehouse.tables_directory / f"{partition_path}/{PUBLISHED_FILE_NAME}": warehouse.root / data_path
        for partition_path, data_path in commit.files.items()
    }


def compare_published_sizes(warehouse: Warehouse, commit: Commit) -> list[Location]:
    """Return the files under `tables/` that are missing, absent from `commit`, or of a different size."""
    data_files = map_published_files(warehouse, commit)
    data_sizes = warehouse.data_directory.list_file_sizes()
    published_sizes = warehouse.tables_directory.list_file_sizes()
    expected_sizes = {published_file: data_sizes.get(data_file) for published_file, data_file in data_files.items()}
    return sorted({file for file, _ in expected_sizes.items() ^ published_sizes.items()})


def find_stale_files(warehouse: Warehouse) -> list[Location]:
    """Return `compare_published_sizes` of the head commit, after publishing any concurrent commit."""
    while True:
        head = warehouse.read_head()
        stale_files = compare_published_sizes(warehouse, head)
        if warehouse.read_head_number() == head.number:
            return stale_files
        publish_tables(warehouse)


def _publish_to_disk(warehouse: Warehouse) -> None:
    """Update all tables atomically by replacing `tables`, which is a symlink to a tree of hard links."""
    root = Path(warehouse.root.uri)
    tables_link = Path(warehouse.tables_directory.uri)
    temporary_directory = warehouse.trees_directory / "draft"
    temporary_path = Path(temporary_directory.uri)
    with translate_disk_full_error(tables_link), _lock_publication(root):
        head = warehouse.read_intact_head()
        tree = Path(warehouse.trees_directory.uri, str(head.number))
        temporary_directory.delete_directory()
        temporary_path.mkdir(parents=True)
        for partition_path, data_path in head.files.items():
            _link_read_only(root / data_path, tree / partition_path / PUBLISHED_FILE_NAME, temporary_path / "file")
        if not (tables_link.is_symlink() and tables_link.resolve() == tree.resolve()):
            new_link = temporary_path / "new"
            new_link.symlink_to(tree.relative_to(root))
            if tables_link.is_dir() and not tables_link.is_symlink():
                # The warehouse was copied by a tool that dereferences symlinks.
                tables_link.rename(temporary_path / "old")
            new_link.replace(tables_link)
        shutil.rmtree(temporary_path)


@contextmanager
def _lock_publication(root: Path) -> Iterator[None]:
    (root / "store").mkdir(exist_ok=True)
    with (root / "store/publish.lock").open("a") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


def _link_read_only(data_path: Path, published_path: Path, temporary_path: Path) -> None:
    """Make `published_path` a hard link to `data_path`, atomically, unless it is a file of the same size.

    Both become read-only, because a write through the link would change every commit that has the file.
    """
    if not published_path.is_file() or published_path.stat().st_size != data_path.stat().st_size:
        published_path.parent.mkdir(parents=True, exist_ok=True)
        os.link(data_path, temporary_path)
        temporary_path.replace(published_path)
    for path in (data_path, published_path):
        if (mode := path.stat().st_mode) & _WRITE_PERMISSIONS:
            # Only its owner can change the mode of a file, and several users may share a warehouse.
            with suppress(PermissionError):
                path.chmod(mode & ~_WRITE_PERMISSIONS)


def _publish_to_s3(warehouse: Warehouse) -> None:
    """Update the changed partitions. Each has one fixed key, so a reader gets its old or its new file, never both."""
    published_number = warehouse.read_published_number()
    while (head := warehouse.read_intact_head()).number:
        stale_files = compare_published_sizes(warehouse, head)
        partition_paths = {file.parent.relative_to(warehouse.tables_directory) for file in stale_files}
        partition_paths |= _list_changed_partitions(warehouse, published_number, head)
        if all(_publish_partition(warehouse, head, partition_path) for partition_path in sorted(partition_paths)):
            if published_number != head.number:
                published_number = head.number
                warehouse.published_marker_file.write_bytes(str(published_number).encode())
            if warehouse.read_head_number() == head.number:
                return


def _list_changed_partitions(warehouse: Warehouse, published_number: int, head: Commit) -> set[str]:
    """Return the partitions of `head` that have another file in a commit since `published_number`."""
    partition_paths: set[str] = set()
    for number in range(published_number, head.number):
        try:
            changed_entries = warehouse.read_commit(number).files.items() ^ head.files.items()
        except DamagedFileError:
            return set(head.files)
        partition_paths.update(partition_path for partition_path, _ in changed_entries)
    return partition_paths


def _publish_partition(warehouse: Warehouse, head: Commit, partition_path: str) -> bool:
    """Update the S3 object of `partition_path`. Return False on a conflict with a later commit or another publisher."""
    target = warehouse.tables_directory / f"{partition_path}/{PUBLISHED_FILE_NAME}"
    data_path = head.files.get(partition_path)
    published_object = target.s3_object.read_metadata()
    data_file = warehouse.root / data_path if data_path else None
    published_state = (
        (published_object["Metadata"].get("version"), published_object["ContentLength"]) if published_object else None
    )
    if published_state == (data_file and (data_file.name, data_file.stat()[0])):
        return True
    # The ETag was read before this check, so the precondition fails if a later commit was published in between.
    if warehouse.commit_log.get_file(head.number + 1).is_file():
        return False
    precondition = {"IfMatch": published_object["ETag"]} if published_object else {"IfNoneMatch": "*"}
    if data_file is None:
        return send_conditional_request("delete_object", **target.s3_parameters, **precondition)
    try:
        return _copy_data_file(data_file, target, precondition)
    except FileNotFoundError:
        # A concurrent commit expired `data_file`. If it is lost instead, `read_intact_head` reports that.
        return False


def _copy_data_file(data_file: Location, target: Location, precondition: dict[str, str]) -> bool:
    """Replace `target` with a copy of `data_file`. Return False if `precondition` fails."""
    metadata = {"version": data_file.name}
    with data_file.open() as stream:
        size_bytes = stream.seek(0, os.SEEK_END)
        if requires_multipart_upload(size_bytes):
            return copy_in_parts(data_file.s3_object, target.s3_object, size_bytes, metadata, precondition)
        # CopyObject would avoid the download, but some servers ignore its preconditions.
        with translate_disk_full_error(tempfile.gettempdir()), tempfile.TemporaryFile() as temporary_file:
            stream.seek(0)
            shutil.copyfileobj(stream, temporary_file, _DOWNLOAD_BLOCK_BYTES)
            temporary_file.seek(0)
            return send_conditional_request(
                "put_object", **target.s3_parameters, Body=temporary_file, Metadata=metadata, **precondition
            )
