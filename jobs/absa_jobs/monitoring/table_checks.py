"""Checks of the data files in `store/` and of their published copies in `tables/`."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from absa_jobs.monitoring.problems import Problem
from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.hashing import hash_file
from absa_jobs.storage.location import Location
from absa_jobs.storage.s3_client import get_s3_client
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.checksums import Checksum, find_content_errors
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.maintenance import expire_commits
from absa_jobs.warehouse.publishing import PUBLISHED_FILE_NAME, map_published_files, publish_tables
from absa_schemas.tables import REVIEW_TABLES


def check_data_files(warehouse: Warehouse) -> Iterator[Problem]:
    """Check the content of each data file of the head, and of the earlier commits that have not expired."""
    head = warehouse.read_head()
    last_commit_numbers: dict[Location, int] = {}
    checksums: dict[Location, Checksum] = {}
    for commit in _iter_readable_commits(warehouse, head):
        checksums = warehouse.read_checksums(commit.number) | checksums
        for file in warehouse.list_data_files(commit):
            last_commit_numbers.setdefault(file, commit.number)
    # Commits expire in order, so the oldest file that remains shows which commits must be complete.
    existing_files = last_commit_numbers.keys() & set(warehouse.data_directory.list_files())
    oldest_number = min((last_commit_numbers[file] for file in existing_files), default=head.number)
    retained_files = [file for file, number in last_commit_numbers.items() if number >= oldest_number]

    repairs = {}
    errors = find_content_errors(retained_files, checksums)
    for error in errors:
        if copy := _find_intact_copy(warehouse, error.file, checksums.get(error.file)):
            repairs[error.file] = partial(error.file.copy_from, copy)
    lost_files = {error.file for error in errors} - repairs.keys()
    # Files of the head come first, because expiry requires an intact head.
    for error in sorted(errors, key=lambda error: (error.file in lost_files, -last_commit_numbers[error.file])):
        number = last_commit_numbers[error.file]
        if number == head.number:
            partition = _get_partition_path(warehouse, error.file).partition("/")[2]
            accept_loss = partial(_drop_partitions, warehouse, lost_files)
            consequence = f"drops the rows of {partition}, and lets `absa run` load its source's dumps again"
        else:
            accept_loss = partial(_expire_through, warehouse, number)
            consequence = f"expires the commits up to {number}, which the current tables do not need"
        yield Problem(error.file, error.problem, repairs.get(error.file), accept_loss, consequence)


def check_published_files(warehouse: Warehouse) -> Iterator[Problem]:
    """Check that `tables/` has exactly the content of the head."""
    head = warehouse.read_head()
    if not head.number:
        return
    publish = partial(publish_tables, warehouse)
    if 0 < (published_number := warehouse.read_published_number()) < head.number:
        yield Problem(warehouse.tables_directory, f"shows commit {published_number}, not {head.number}", publish)
        return
    data_files = map_published_files(warehouse, head)
    checksums = warehouse.read_checksums(head.number)
    published_files = warehouse.tables_directory.list_files()
    if not published_files:
        yield Problem(warehouse.tables_directory, "is missing or empty", publish)
        return
    for file in sorted(set(published_files) - data_files.keys()):
        yield Problem(
            file,
            f"is not in commit {head.number}, but readers of tables/ see it",
            accept_loss=file.delete,
            consequence="deletes it, so first move it elsewhere if it is yours",
        )
    published_checksums = {
        file: checksums[data_file] for file, data_file in data_files.items() if data_file in checksums
    }
    descriptions = {error.file: error.problem for error in find_content_errors(data_files, published_checksums)}
    for file, data_file in data_files.items():
        has_digest = published_checksums.get(file, (0, None))[1] is not None
        if not has_digest and file not in descriptions and data_file.is_file() and not _are_equal(file, data_file):
            descriptions[file] = f"differs from {data_file}"
    for file, description in descriptions.items():
        is_restorable = not find_content_errors([data_files[file]], checksums)
        repair = partial(_republish_file, warehouse, file) if is_restorable else None
        yield Problem(file, description, repair, consequence=f"Its data file is {data_files[file]}.")


def _iter_readable_commits(warehouse: Warehouse, head: Commit) -> Iterator[Commit]:
    """Yield the commits from `head` backwards, up to the last erasure, before which none is retained."""
    for number in range(head.number, 0, -1):
        with suppress(DamagedFileError):
            commit = warehouse.read_commit(number)
            if commit.forgotten != head.forgotten:
                return
            yield commit


def _get_partition_path(warehouse: Warehouse, data_file: Location) -> str:
    return data_file.parent.relative_to(warehouse.data_directory)


def _are_equal(first_file: Location, second_file: Location) -> bool:
    if not first_file.is_s3 and Path(first_file.uri).samefile(second_file.uri):
        return True
    return hash_file(first_file) == hash_file(second_file)


def _find_intact_copy(warehouse: Warehouse, data_file: Location, checksum: Checksum | None) -> Location | None:
    """Return a published file with the original content of `data_file`, or None if there is none."""
    relative_path = f"{_get_partition_path(warehouse, data_file)}/{PUBLISHED_FILE_NAME}"
    trees = [] if warehouse.root.is_s3 else warehouse.trees_directory.list_directories()
    for directory in (warehouse.tables_directory, *trees):
        copy = directory / relative_path
        has_digest = checksum is not None and checksum[1] is not None
        is_candidate = copy.is_file() and (has_digest or _was_published_from(warehouse, directory, copy, data_file))
        if is_candidate and not find_content_errors([copy], {copy: checksum} if checksum else {}):
            return copy
    return None


def _was_published_from(warehouse: Warehouse, directory: Location, copy: Location, data_file: Location) -> bool:
    """Return whether `copy`, in the tree or `tables/` at `directory`, is recorded as a copy of `data_file`."""
    if copy.is_s3:
        return bool(get_s3_client().head_object(**copy.s3_parameters)["Metadata"].get("version") == data_file.name)
    with suppress(DamagedFileError):
        if directory.name.isdecimal():
            return data_file in warehouse.list_data_files(warehouse.read_commit(int(directory.name)))
    return False


def _republish_file(warehouse: Warehouse, published_file: Location) -> None:
    warehouse.read_intact_head()
    published_file.delete()
    publish_tables(warehouse)


def _expire_through(warehouse: Warehouse, number: int) -> None:
    expire_commits(warehouse, warehouse.read_head_number() - number)


def _drop_partitions(warehouse: Warehouse, lost_files: set[Location]) -> None:
    """Commit the head without the partitions of `lost_files`, and without the record of their sources' dumps."""
    while True:
        head = warehouse.read_head()
        dropped_paths = set()
        for file in lost_files & warehouse.list_data_files(head):
            table, _, partition = _get_partition_path(warehouse, file).partition("/")
            # The review tables reference each other's rows within a partition.
            dropped_paths |= {f"{name}/{partition}" for name in (REVIEW_TABLES if table in REVIEW_TABLES else [table])}
        if not dropped_paths:
            break
        sources = {path.split("/")[1].removeprefix("source=") for path in dropped_paths}
        warehouse.create_commit(
            head,
            "repair",
            {"dropped": ", ".join(sorted({path.partition("/")[2] for path in dropped_paths}))},
            files={path: data_path for path, data_path in head.files.items() if path not in dropped_paths},
            dumps={key: dump for key, dump in head.dumps.items() if dump["source"] not in sources},
        )
    publish_tables(warehouse)
