"""Commit rollback and file expiry. Neither requires Spark."""

import logging
from datetime import UTC, datetime, timedelta

from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.checksums import find_content_errors
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.publishing import publish_tables
from absa_schemas.errors import AbsaError

_WORK_DIRECTORY_RETENTION = timedelta(days=7)

log = logging.getLogger(__name__)


def roll_back_commit(warehouse: Warehouse, number: int | None = None) -> Commit:
    """Add a commit that restores commit `number`. By default, undo the last change that is still in effect."""
    head = effective_commit = warehouse.read_head()
    if number is None:
        while effective_commit.operation == "rollback":
            effective_commit = warehouse.read_commit(effective_commit.summary["to"])
        if effective_commit.number == 0:
            raise AbsaError("there is no change left to undo. `absa status` lists the commits.")
        number = effective_commit.number - 1
    if not 0 <= number < head.number:
        raise AbsaError(f"there is no earlier commit {number}. `absa status` lists them.")
    target = warehouse.read_restorable_commit(number)
    restored_files = warehouse.list_data_files(target) - warehouse.list_data_files(head)
    if errors := find_content_errors(restored_files, warehouse.read_checksums(number)):
        raise errors[0]
    commit = warehouse.create_commit(head, "rollback", {"to": number}, **target.get_restorable_fields())
    if commit is None:
        raise AbsaError(f"a concurrent run created commit {head.number + 1}. Check `absa status`, then retry.")
    publish_tables(warehouse)
    return commit


def expire_commits(warehouse: Warehouse, retained_commit_count: int) -> int:
    """Delete abandoned work directories, and data files that the last `retained_commit_count` commits do not use.

    Return the number of data files deleted.
    """
    head = warehouse.read_head()
    publish_tables(warehouse)
    # A commit that predates the last `forget` cannot be restored, so its files always expire.
    recent_commits = map(warehouse.read_commit, range(max(head.number - retained_commit_count, 0) + 1, head.number + 1))
    try:
        retained_commits = [commit for commit in recent_commits if commit.forgotten == head.forgotten]
    except DamagedFileError as error:
        log.warning("No files were cleaned up, because %s", error)
        return 0
    referenced_files = {warehouse.root / file for commit in retained_commits for file in commit.files.values()}
    expired_files = []
    for file in warehouse.data_directory.list_files():
        commit_number = file.name.partition("-")[0]
        # A file with a higher commit number may belong to a run that is about to commit.
        if file not in referenced_files and commit_number.isdigit() and int(commit_number) <= head.number:
            expired_files.append(file)
    for file in expired_files:
        file.delete()
    if retained_commits and not warehouse.root.is_s3:
        for tree in warehouse.trees_directory.list_directories():
            if tree.name.isdigit() and int(tree.name) < retained_commits[0].number:
                tree.delete_directory()
    for directory in warehouse.work_directory.list_directories():
        modification_times = [mtime for file in directory.list_files() if (mtime := file.stat()[1])]
        if modification_times and datetime.now(UTC) - max(modification_times) > _WORK_DIRECTORY_RETENTION:
            directory.delete_directory()
    return len(expired_files)
