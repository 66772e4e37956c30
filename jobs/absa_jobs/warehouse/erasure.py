"""Permanent erasure of reviews, for `absa forget`.

One commit removes the rows and records the tombstones. Every later step needs only that commit, so repeating the
command completes an erasure that was killed or that failed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.hashing import hash_values
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.erasure_cleanup import delete_derived_files, delete_object_versions, redact_run_files
from absa_jobs.warehouse.erasure_request import ErasureRequest, describe_record, resolve_request
from absa_jobs.warehouse.erasure_search import ErasureSearch, ReviewVersions
from absa_jobs.warehouse.fingerprints import StoredRecord
from absa_jobs.warehouse.label_erasure import erase_labels
from absa_jobs.warehouse.maintenance import expire_commits
from absa_jobs.warehouse.rewrite import rewrite_file
from absa_schemas.errors import AbsaError
from absa_schemas.tables import REVIEW_TABLES, TABLES


@dataclass
class ErasureResult:
    erased: dict[str, str] = field(default_factory=dict)
    """A description of each erased review, follow-up and quarantined record, by its key or quarantine id."""
    already_erased: list[str] = field(default_factory=list)
    label_count: int = 0
    errors: list[str] = field(default_factory=list)
    """One message for each key or id for which nothing was erased."""

    def format_summary(self) -> str:
        lines = [f"Erased {description}" for description in self.erased.values()]
        lines += [f"Already erased: {description}" for description in self.already_erased]
        if self.label_count:
            lines.append(f"Erased {self.label_count:,} {'label' if self.label_count == 1 else 'labels'}.")
        return "\n".join(lines)


def erase_reviews(
    warehouse: Warehouse,
    keys: Sequence[str],
    review_ids: Sequence[str] = (),
    source: str | None = None,
    product_id: str | None = None,
) -> ErasureResult:
    """Erase the reviews that `keys` and `review_ids` name, with their versions, follow-ups and labels.

    `source` and `product_id` restrict which reviews they name. A key or id that names no review, or several, is
    reported in the result's `errors`, and the others are erased.
    """
    request = ErasureRequest(keys, review_ids, source, product_id)
    result = None
    while result is None:
        head = warehouse.read_head()
        try:
            result = _commit_erasure(warehouse, head, request)
        except OSError, DamagedFileError:
            # A concurrent commit expires the files of `head`.
            if warehouse.read_head().number == head.number:
                raise
    if result.erased or result.already_erased:
        _delete_copies(warehouse, result)
    return result


def _commit_erasure(warehouse: Warehouse, head: Commit, request: ErasureRequest) -> ErasureResult | None:
    """Commit the erasure of `request`, if it changes anything. Return None if `head` is no longer the head."""
    search = ErasureSearch(warehouse, head)
    resolved = resolve_request(request, search)
    result = ErasureResult(already_erased=resolved.already_erased, errors=resolved.errors)
    versions = search.find_versions(resolved.records)
    fingerprints = versions.fingerprints
    records = sorted(
        fingerprints, key=lambda record: (record not in search.head_files, record.fingerprint.is_follow_up)
    )
    for record in records:
        if record.fingerprint.dump_id or record.fingerprint.keys[0] in request.keys:
            suffix = "" if record in search.head_files else " (not in the current tables)"
            result.erased.setdefault(record.fingerprint.keys[-1], describe_record(record) + suffix)
    # Work directories are deleted only after a commit, which makes the runs that use them start again.
    if not fingerprints and not (resolved.already_erased and warehouse.work_directory.list_files()):
        return result if warehouse.read_head().number == head.number else None

    # This needs the texts, which a repeated command no longer has after the commit.
    redact_run_files(warehouse, (record.text for record in fingerprints))
    files = _rewrite_head_files(warehouse, head, search, fingerprints)
    commit = warehouse.create_commit(
        head,
        "forget",
        {"reviews": len(result.erased)},
        files=head.files | warehouse.build_file_entries(files),
        **_add_tombstones(head, versions),
    )
    return result if commit else None


def _rewrite_head_files(
    warehouse: Warehouse, head: Commit, search: ErasureSearch, records: Collection[StoredRecord]
) -> dict[tuple[str, str], Location]:
    """Write each file of `head` that holds one of `records` again without them. Return the new files."""
    dropped_values = defaultdict[tuple[str, str], list[str]](list)
    for record in records:
        if file := search.head_files.get(record):
            for table in REVIEW_TABLES if file.table == "reviews" else [file.table]:
                dropped_values[table, file.partition].append(record.fingerprint.keys[-1])
    new_files = {}
    for (table, partition), values in dropped_values.items():
        if old_file := warehouse.get_data_file(head, table, partition):
            new_files[table, partition] = warehouse.allocate_data_file(head, table, partition)
            with rewrite_file(old_file, new_files[table, partition], TABLES[table]) as rewriter:
                rewriter.drop_rows("quarantine_id" if table == "quarantine" else "review_key", values)
    return new_files


def _add_tombstones(head: Commit, versions: ReviewVersions) -> dict[str, Any]:
    """Return the commit fields `forgotten` and `tombstones` of `head`, extended by `versions`."""
    tombstones = [*head.tombstones, *(fingerprint.to_dict() for fingerprint in versions.fingerprints.values())]
    forgotten = {*head.forgotten, *versions.keys}
    if versions.fingerprints and len(forgotten) == len(head.forgotten):
        # Earlier commits expire only if `forgotten` differs from theirs.
        forgotten.add(hash_values("erasure", head.number))
    distinct_tombstones = {repr(tombstone): tombstone for tombstone in tombstones}
    return {"forgotten": sorted(forgotten), "tombstones": list(distinct_tombstones.values())}


def _delete_copies(warehouse: Warehouse, result: ErasureResult) -> None:
    """Delete every copy of the tombstoned reviews. A failed step adds an error to `result`; the others still run."""

    @contextmanager
    def record_failure() -> Iterator[None]:
        try:
            yield
        except (OSError, AbsaError) as error:
            result.errors.append(f"the erasure is incomplete: {error}\nCorrect the cause, then repeat this command.")

    with record_failure():
        warehouse.work_directory.delete_directory()
    with record_failure():
        expire_commits(warehouse, _count_restorable_commits(warehouse))
    with record_failure():
        delete_derived_files(warehouse)
    with record_failure():
        result.label_count = erase_labels(warehouse)
    if warehouse.root.is_s3:
        with record_failure():
            delete_object_versions(warehouse)


def _count_restorable_commits(warehouse: Warehouse) -> int:
    """Return the number of commits since the latest erasure, inclusive."""
    head = warehouse.read_head()
    commit_count = 1
    while commit_count < head.number and warehouse.read_commit(head.number - commit_count).forgotten == head.forgotten:
        commit_count += 1
    return commit_count
