"""The sources of a commit's changes: staged dumps, and stored reviews to rescore with another model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.deduplication import PartitionChanges, merge_versions
from absa_jobs.merge.matching import ASSIGNMENTS_FILE_NAME, DEPARTURES_FILE_NAME, Matcher
from absa_jobs.merge.observations import (
    ALIAS_COLUMNS,
    VERSION_COLUMNS,
    StagedDump,
    build_key_filter,
    is_from_dumps,
    read_stored_rows,
    set_columns,
)
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_schemas.tables import CLEANED_SCHEMA, PREDICTION_TABLES, REVIEW_ALIASES, REVIEWS, UNDATED

MAX_ROWS_PER_BUCKET = 50_000
_STAGED_COLUMNS = [*CLEANED_SCHEMA.names, *ALIAS_COLUMNS, "is_date_inferred", "month"]
_STORED_COLUMNS = [*REVIEWS.names, *REVIEW_ALIASES.names[1:]]


@dataclass(frozen=True)
class PartitionGroup:
    """The partitions of one task. A large partition has its own group, and is processed one hash bucket at a time."""

    partitions: list[str]
    bucket_count: int


def group_partitions(row_counts: Mapping[str, int], parallelism: int) -> list[PartitionGroup]:
    """Group adjacent partitions into tasks of bounded size, so that small partitions do not need one task each."""
    target_row_count = min(MAX_ROWS_PER_BUCKET, sum(row_counts.values()) / parallelism)
    large_groups = []
    small_partitions = []
    for partition, row_count in row_counts.items():
        if row_count > MAX_ROWS_PER_BUCKET:
            large_groups.append(PartitionGroup([partition], math.ceil(row_count / MAX_ROWS_PER_BUCKET)))
        else:
            small_partitions.append(partition)
    groups: list[PartitionGroup] = []
    group_row_count = 0
    for partition in sorted(small_partitions):
        if not groups or group_row_count + row_counts[partition] / 2 > target_row_count:
            groups.append(PartitionGroup([], 1))
            group_row_count = 0
        groups[-1].partitions.append(partition)
        group_row_count += row_counts[partition]
    return large_groups + groups


class ChangeSource(Protocol):
    """The source of the changes that a commit applies to `base`."""

    def count_rows(self, warehouse: Warehouse, base: Commit) -> dict[str, int]:
        """Return the number of rows to process in each partition."""

    def iter_changes(
        self, warehouse: Warehouse, base: Commit, partitions: Sequence[str], key_filter: pc.Expression
    ) -> Iterator[tuple[str, PartitionChanges]]:
        """Yield each of `partitions` with the changes to its reviews that match `key_filter`."""


@dataclass(frozen=True)
class DumpChangeSource:
    """Changes from the assignments and departures that `matcher` wrote to `matches_directory`."""

    matcher: Matcher
    matches_directory: Location
    row_counts: dict[str, int]

    def count_rows(self, warehouse: Warehouse, base: Commit) -> dict[str, int]:
        return self.row_counts

    def iter_changes(
        self, warehouse: Warehouse, base: Commit, partitions: Sequence[str], key_filter: pc.Expression
    ) -> Iterator[tuple[str, PartitionChanges]]:
        row_filter = pc.field("partition").isin(partitions) & key_filter
        assignments = (self.matches_directory / ASSIGNMENTS_FILE_NAME).read_table(filters=row_filter)
        departures = (self.matches_directory / DEPARTURES_FILE_NAME).read_table(filters=row_filter)
        is_stored = assignments["is_stored"]
        tables = [*self._iter_stored_versions(assignments.filter(is_stored))]
        staged_assignments = assignments.filter(pc.invert(is_stored))
        for dump in self.matcher.dumps:
            tables += _iter_staged_versions(dump, _select_rows(staged_assignments, "dump_id", dump.id))
        versions = pa.concat_tables(tables, promote_options="default").combine_chunks() if tables else None
        for partition in partitions:
            if versions and len(rows := _select_rows(versions, "target_partition", partition)):
                changes, moved_reviews = merge_versions(rows)
                moved_rows = _read_prediction_rows(warehouse, base, moved_reviews)
                changes = replace(changes, updated_rows=changes.updated_rows | moved_rows)
            else:
                changes = PartitionChanges(_add_outcome(CLEANED_SCHEMA.empty_table(), "new"))
            removed_keys = _select_rows(departures, "partition", partition)["review_key"]
            yield partition, replace(changes, removed_keys=removed_keys.combine_chunks())

    def _iter_stored_versions(self, assignments: pa.Table) -> Iterator[pa.Table]:
        """Yield the stored rows of `assignments`. A value from a replaced reading has no version, so any other wins."""
        matcher = self.matcher
        tables = []
        for partition in pc.unique(assignments["origin"]).to_pylist():
            key_filter = build_key_filter(_select_rows(assignments, "origin", partition)["origin_key"])
            tables.append(read_stored_rows(matcher.warehouse, matcher.base, partition, _STORED_COLUMNS, key_filter))
        if tables:
            rows = pa.concat_tables(tables).combine_chunks()
            dump_ids = matcher.replaced_dump_ids
            versions = {
                name: pc.if_else(is_from_dumps(rows[name], dump_ids), None, rows[name]) for name in VERSION_COLUMNS
            }
            yield _join_assignments(set_columns(rows, **versions), assignments)


def _select_rows(rows: pa.Table, column: str, value: str) -> pa.Table:
    # A mask avoids the query plan that an expression needs, which takes milliseconds on a wide table.
    return rows.filter(pc.equal(rows[column], value))


def _iter_staged_versions(dump: StagedDump, assignments: pa.Table) -> Iterator[pa.Table]:
    """Yield the rows of `dump` that have one of `assignments`."""
    if len(assignments):
        months = [partition.rpartition("=")[2] for partition in pc.unique(assignments["origin"]).to_pylist()]
        row_filter = pc.field("month").isin(months) & build_key_filter(assignments["origin_key"])
        rows = pa.concat_tables(file.read_table(columns=_STAGED_COLUMNS, filters=row_filter) for file in dump.row_files)
        yield _join_assignments(dump.add_versions(rows), assignments)


def _join_assignments(rows: pa.Table, assignments: pa.Table) -> pa.Table:
    """Return the `rows` that have an assignment, with its columns, as `merge_versions` expects them."""
    row_ids = pc.binary_join_element_wise(rows["partition"], rows["review_key"], "/")
    indices = pc.index_in(row_ids, pc.binary_join_element_wise(assignments["origin"], assignments["origin_key"], "/"))
    assignments = assignments.take(indices.drop_null()).drop_columns("dump_id")
    assignments = assignments.rename_columns({"partition": "target_partition", "review_date": "target_date"})
    rows = set_columns(
        rows.filter(indices.is_valid()), **dict(zip(assignments.column_names, assignments.columns, strict=True))
    )
    # A table of only staged rows has no predictions.
    missing_fields = (column for column in REVIEWS if column.name not in rows.column_names)
    return set_columns(rows, **{column.name: pa.nulls(len(rows), column.type) for column in missing_fields})


def _read_prediction_rows(warehouse: Warehouse, base: Commit, reviews: pa.Table) -> dict[str, pa.Table]:
    """Return the stored aspects, opinions and polarities of `reviews`, with each review's new product and date."""
    rows_by_table = {}
    for table, schema in PREDICTION_TABLES.items() if len(reviews) else ():
        partitions = pc.unique(reviews["origin"]).to_pylist()
        files = filter(None, (warehouse.get_data_file(base, table, partition) for partition in partitions))
        key_filter = build_key_filter(reviews["review_key"])
        rows = pa.concat_tables(
            [schema.empty_table(), *(file.read_table(filters=key_filter).cast(schema) for file in files)]
        )
        parents = reviews.take(pc.index_in(rows["review_key"], reviews["review_key"]))
        rows_by_table[table] = set_columns(rows, product_id=parents["product_id"], review_date=parents["review_date"])
    return rows_by_table


def _add_outcome(rows: pa.Table, outcome: str) -> pa.Table:
    return set_columns(rows, outcome=pa.repeat(outcome, len(rows)), outcome_dump_id=rows["dump_id"])


@dataclass(frozen=True)
class RescoreChangeSource:
    """Changes from stored reviews whose model version is outdated."""

    versions: tuple[tuple[str, str], ...]
    """The target (language, model version) pairs."""
    source: str | None = None
    """The source to rescore, or None for all sources."""
    first_dates: Mapping[str, date] | None = None
    """The earliest review date to rescore in each source, or None for every review."""

    def count_rows(self, warehouse: Warehouse, base: Commit) -> dict[str, int]:
        row_counts = {}
        for partition in base.list_partitions(source=self.source):
            first_date = self._get_first_date(partition)
            if first_date and not f"{first_date:%Y-%m}" <= partition.rpartition("=")[2] < UNDATED:
                continue
            if file := warehouse.get_data_file(base, "reviews", partition):
                row_counts[partition] = file.count_rows()
        return row_counts

    def iter_changes(
        self, warehouse: Warehouse, base: Commit, partitions: Sequence[str], key_filter: pc.Expression
    ) -> Iterator[tuple[str, PartitionChanges]]:
        is_outdated = pc.scalar(False)
        for language, version in self.versions:
            version_differs = pc.field("model_version").is_null() | (pc.field("model_version") != version)
            is_outdated |= (pc.field("language") == language) & version_differs & (pc.field("status") != "placeholder")
        for partition in partitions:
            file = warehouse.get_data_file(base, "reviews", partition)
            assert file
            row_filter = is_outdated & key_filter
            if first_date := self._get_first_date(partition):
                row_filter &= pc.field("review_date") >= first_date
            rows = file.read_table(columns=CLEANED_SCHEMA.names, filters=row_filter)
            yield partition, PartitionChanges(_add_outcome(rows, "rescored"))

    def _get_first_date(self, partition: str) -> date | None:
        source = partition.split("/")[0].removeprefix("source=")
        return None if self.first_dates is None else self.first_dates.get(source, date.max)
