"""The search for every stored version of a review, including those that no current commit lists."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.aliases import list_aliases
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.fingerprints import Fingerprint, StoredRecord
from absa_jobs.warehouse.label_erasure import read_label_rows
from absa_jobs.warehouse.tombstones import TombstoneIndex, is_same_review

_LINEAGE_COLUMNS = ["review_key", "source_file", "dump_id", "record_number"]
_CONTENT_COLUMNS = ["review_id", "parent_key", "product_id", "review_date", "text", "text_hash", "flags"]
_COLUMNS_BY_TABLE = {
    "reviews": [*_LINEAGE_COLUMNS, *_CONTENT_COLUMNS],
    "quarantine": [*_LINEAGE_COLUMNS, "quarantine_id", "reasons", "raw_record"],
    "review_aliases": ["review_key", "aliases", "other_text_fingerprints"],
}


@dataclass(frozen=True)
class RecordFile:
    """A Parquet file with rows of `table`."""

    location: Location
    table: str
    source: str
    partition: str
    """Empty, like `source`, for a file in a work directory."""
    is_in_head: bool = False

    def read_rows(self, condition: pc.Expression | None = None) -> pa.Table | None:
        """Return the rows that satisfy `condition`. Return None if there are none, or if an old file is unreadable."""
        try:
            # Most files have no match, and reading only the columns of `condition` avoids decoding their texts.
            if condition is not None and not len(self.location.read_table(columns=["review_key"], filters=condition)):
                return None
            return self.location.read_table(columns=_COLUMNS_BY_TABLE[self.table], filters=condition)
        except FileNotFoundError, DamagedFileError:
            if self.is_in_head:
                raise
            # A concurrent run deleted it, or a killed one left it incomplete. Erasure deletes it in any case.
            return None


@dataclass(frozen=True)
class ReviewVersions:
    """Everything that is stored about the reviews to erase."""

    fingerprints: dict[StoredRecord, Fingerprint]
    """Each record, with the fingerprint to store as its tombstone."""
    keys: set[str]
    """Their keys and aliases."""


class ErasureSearch:
    """The records in the head commit, in earlier and rolled-back commits, in work directories and in the labels."""

    def __init__(self, warehouse: Warehouse, head: Commit) -> None:
        self._warehouse = warehouse
        self.head = head
        self._files = list(_iter_record_files(warehouse, head))
        self._records: dict[object, StoredRecord] = {}
        self.head_files: dict[StoredRecord, RecordFile] = {}
        """The file of each record found so far that is in the head commit."""

    @cached_property
    def quarantined_records(self) -> list[StoredRecord]:
        return self._read_records("quarantine")

    @cached_property
    def _label_rows_by_key(self) -> dict[str, list[dict[str, str]]]:
        rows_by_key = defaultdict(list)
        for row in read_label_rows(self._warehouse):
            rows_by_key[row.get("review_key") or ""].append(row)
        return rows_by_key

    def find_labels(self, key: str) -> list[StoredRecord]:
        return [StoredRecord.from_label(row) for row in self._label_rows_by_key.get(key, ())] if key else []

    def find_reviews(self, **values_by_column: Iterable[str]) -> list[StoredRecord]:
        """Return the review rows in which any of the given columns has one of its values."""
        return self._read_records("reviews", _build_membership_filter(**values_by_column))

    def find_current_keys(self, former_keys: Sequence[str]) -> dict[str, str]:
        """Return the review key for each of `former_keys` that is an alias of a review in the head commit."""
        current_keys: dict[str, str] = {}
        for file in self._files if former_keys else ():
            if file.table == "review_aliases" and file.is_in_head and (rows := file.read_rows()):
                aliases = pc.list_flatten(rows["aliases"])
                is_requested = pc.is_in(aliases, pa.array(former_keys, pa.string()))
                keys = rows["review_key"].take(pc.list_parent_indices(rows["aliases"]).filter(is_requested))
                current_keys.update(zip(aliases.filter(is_requested).to_pylist(), keys.to_pylist(), strict=True))
        return current_keys

    def find_versions(self, seeds: Sequence[StoredRecord]) -> ReviewVersions:
        """Return `seeds` with their other versions, follow-ups and labels. Each match can reveal further ones."""
        index = TombstoneIndex.create_empty(self.head)
        fingerprints: dict[StoredRecord, Fingerprint] = {}
        candidates = dict.fromkeys(self.quarantined_records)
        pending = {record: record.fingerprint for record in seeds}
        while pending:
            keys = {fingerprint.keys[0] for fingerprint in pending.values() if not fingerprint.is_malformed}
            aliases, label_ids_by_key = self._read_aliases(sorted(keys))
            keys |= aliases
            index.keys |= keys
            candidates |= dict.fromkeys(self._read_records("reviews", _build_related_filter(pending, keys)))
            candidates_by_text = defaultdict[str, list[StoredRecord]](list)
            for candidate in candidates:
                candidates_by_text[candidate.text].append(candidate)
            for record, fingerprint in pending.items():
                if fingerprint.is_unique and _is_text_shared(fingerprint, candidates_by_text[record.text]):
                    fingerprint = replace(fingerprint, is_unique=False)
                if label_ids := label_ids_by_key.get(fingerprint.keys[0]):
                    fingerprint = replace(fingerprint, label_ids=sorted({*fingerprint.label_ids, *label_ids}))
                fingerprints[record] = fingerprint
                index.add_fingerprint(fingerprint)
            matches = (record for record in candidates if record not in fingerprints and index.match_record(record))
            pending = {record: _restrict_fingerprint(record.fingerprint) for record in matches}
        labels = {label: label.fingerprint for key in sorted(index.keys) for label in self.find_labels(key)}
        return ReviewVersions(fingerprints | labels, index.keys)

    def _read_aliases(self, keys: Sequence[str]) -> tuple[set[str], dict[str, set[str]]]:
        """Return the `Commit.forgotten` entries for `keys`, and the label ids of each key's other versions."""
        label_ids_by_key = defaultdict[str, set[str]](set)
        aliases: set[str] = set()
        has_key = _build_membership_filter(review_key=keys)
        for file in self._files if keys else ():
            if file.table == "review_aliases" and (rows := file.read_rows(has_key)):
                commit = Commit(files=self._warehouse.build_file_entries({(file.table, file.partition): file.location}))
                aliases.update(list_aliases(self._warehouse, commit, file.partition, rows["review_key"].to_pylist()))
                for row in rows.to_pylist():
                    label_ids_by_key[row["review_key"]].update(row["other_text_fingerprints"])
        return aliases, label_ids_by_key

    def _read_records(self, table: str, condition: pc.Expression | None = None) -> list[StoredRecord]:
        """Return the rows of `table` that satisfy `condition`. Equal rows of several commits are one object."""
        build_record = StoredRecord.from_review if table == "reviews" else StoredRecord.from_quarantine
        records: dict[StoredRecord, None] = {}
        for file in self._files:
            rows = file.read_rows(condition) if file.table == table else None
            for row in rows.to_pylist() if rows else ():
                identity = (table, file.source, row.get("text_hash"), *(row[name] for name in _LINEAGE_COLUMNS))
                if identity not in self._records:
                    self._records[identity] = build_record(row, file.source)
                record = self._records[identity]
                records[record] = None
                if file.is_in_head:
                    self.head_files[record] = file
        return list(records)


def _iter_record_files(warehouse: Warehouse, head: Commit) -> Iterator[RecordFile]:
    """Yield the files of `head`, then the other data files, then the staged files of unfinished runs."""
    head_locations = set()
    for table in _COLUMNS_BY_TABLE:
        for partition in head.list_partitions(table):
            if location := warehouse.get_data_file(head, table, partition):
                head_locations.add(location)
                yield RecordFile(location, table, _parse_source(partition), partition, is_in_head=True)
    for table in _COLUMNS_BY_TABLE:
        table_directory = warehouse.data_directory / table
        for location in table_directory.list_files():
            if location not in head_locations:
                partition = location.parent.relative_to(table_directory)
                yield RecordFile(location, table, _parse_source(partition), partition)
    for location in warehouse.work_directory.list_files():
        column_names: set[str] = set()
        with suppress(OSError, pa.ArrowInvalid), location.open() as stream:
            column_names = set(pq.read_schema(stream).names)
        for table in ("reviews", "quarantine"):
            if column_names.issuperset(_COLUMNS_BY_TABLE[table]):
                yield RecordFile(location, table, "", "")


def _parse_source(partition: str) -> str:
    return partition.split("/")[0].removeprefix("source=")


def _build_membership_filter(**values_by_column: Iterable[str]) -> pc.Expression:
    conditions = (pc.field(name).isin(pa.array(list(values), pa.string())) for name, values in values_by_column.items())
    return reduce(operator.or_, conditions)


def _build_related_filter(fingerprints: dict[StoredRecord, Fingerprint], keys: set[str]) -> pc.Expression:
    """Return a filter for the review rows that have one of `keys`, or share an attribute with `fingerprints`."""
    review_ids = [record.fields.get("review_id") for record in fingerprints]
    product_ids = [record.fields.get("product_id") for record in fingerprints]
    long_text_hashes: list[str] = []
    short_text_hashes: list[str] = []
    for record, fingerprint in fingerprints.items():
        is_long = fingerprint.has_long_text or fingerprint.is_malformed
        (long_text_hashes if is_long else short_text_hashes).extend(fingerprint.text_hashes)
        if fingerprint.identifiers and record.content:
            review_ids += record.content.identifiers
    has_attribute = _build_membership_filter(
        review_key=keys, parent_key=keys, review_id=filter(None, review_ids), text_hash=long_text_hashes
    )
    has_short_text = _build_membership_filter(text_hash=short_text_hashes)
    has_product_id = _build_membership_filter(product_id=filter(None, product_ids))
    has_dump_id = _build_membership_filter(dump_id=(fingerprint.dump_id for fingerprint in fingerprints.values()))
    record_numbers = pa.array([fingerprint.record_number for fingerprint in fingerprints.values()], pa.int64())
    has_record_number = pc.field("record_number").isin(record_numbers)
    return has_attribute | (has_short_text & has_product_id) | (has_dump_id & has_record_number)


def _is_text_shared(fingerprint: Fingerprint, same_text_records: Iterable[StoredRecord]) -> bool:
    """Return whether one of `same_text_records` is another review, which the text could be mistaken for."""
    scope = operator.attrgetter("product_id", "review_date")
    return any(
        (fingerprint.has_long_text or scope(fingerprint) == scope(record.fingerprint))
        and not is_same_review(fingerprint, record)
        for record in same_text_records
    )


def _restrict_fingerprint(fingerprint: Fingerprint) -> Fingerprint:
    """Drop the cells of a malformed record that contains an erased review, since it may contain other reviews too."""
    return replace(fingerprint, text_hashes=(), identifiers=()) if fingerprint.is_malformed else fingerprint
