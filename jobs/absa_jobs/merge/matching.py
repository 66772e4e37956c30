"""The matching stage: it decides the key and the partition of each staged row, and of the stored rows that it meets.

It reads hashes and dates but no review text, and only from the partitions that can hold a match.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.grouping import explode_lists, reduce_bits, select_first, to_mask
from absa_jobs.merge.linking import link_rows
from absa_jobs.merge.observations import (
    ALIAS_COLUMNS,
    STAGED_SCHEMA,
    StagedDump,
    format_partition,
    is_from_dumps,
    read_stored_rows,
    set_columns,
)
from absa_jobs.merge.staged_erasure import read_unerased_rows
from absa_jobs.storage.hashing import hash_values
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_models.arrays import Array
from absa_schemas.tables import UNDATED

_ROW_COLUMNS = ("review_key", "parent_key", "review_id", "product_id", "review_date", "dump_date", *ALIAS_COLUMNS)
_VERSION_COLUMNS = ("key_version", "text_version", "review_date_version")
_STORED_COLUMNS = (*_ROW_COLUMNS, *_VERSION_COLUMNS, "dump_id", "record_number")
_STAGED_COLUMNS = (*_ROW_COLUMNS, "record_number", "updated_at", "is_date_inferred", "month", "format_1_month")
LINK_SCHEMA = pa.schema(
    [
        *map(STAGED_SCHEMA.field, (*_ROW_COLUMNS, "format_1_keys")),
        *((name, pa.string()) for name in (*_VERSION_COLUMNS, "source", "partition", "dump_id", "record_id")),
        *((name, pa.bool_()) for name in ("is_stored", "is_moved", "is_retracted")),
    ]
)
"""A row has the `source` that it will belong to and the `partition` that it comes from. It `is_retracted` if only a
replaced reading of a dump had it."""
ASSIGNMENTS_FILE_NAME = "assignments.parquet"
DEPARTURES_FILE_NAME = "departures.parquet"
_STORED_BATCH_SIZE = 500_000


@dataclass
class MatchResult:
    """The counts and files that `Matcher.match_rows` adds to its assignments and departures."""

    row_counts: Counter[str] = field(default_factory=Counter)
    """The number of rows that enter or leave each partition."""
    erased_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The number of erased rows, by dump id and the table that they were staged for."""
    quarantine_files: dict[str, list[Location]] = field(default_factory=dict)
    """The rejected rows that are not erased, by source."""


@dataclass(frozen=True)
class Matcher:
    """Matches the rows of `dumps`, and those of a renamed source, with the reviews of `base`."""

    warehouse: Warehouse
    base: Commit
    dumps: Sequence[StagedDump]
    renamed_source: tuple[str, str] | None = None
    """The old and the new name of a source whose reviews all move."""

    @property
    def replaced_dump_ids(self) -> list[str]:
        return [dump_id for dump in self.dumps for _, dump_id in dump.replaced_dumps]

    def match_rows(self, output_directory: Location) -> MatchResult:
        """Write the assignments and departures to `output_directory`.

        An assignment maps a staged or stored row to its review's key, parent key, date and partition. A departure is a
        stored key that leaves its partition.
        """
        result = MatchResult()
        tables = [LINK_SCHEMA.empty_table(), *self._iter_rows(result, output_directory)]
        rows = pa.concat_tables(tables).combine_chunks()
        if not len(rows):
            return result
        labels = link_rows(rows)
        assignments = self._assign_reviews(rows, labels)
        if len(follow_ups := self._read_follow_ups(rows, assignments)):
            rows = pa.concat_tables([rows, follow_ups]).combine_chunks()
            labels = np.concatenate([labels, labels.max() + 1 + np.arange(len(follow_ups))])
            assignments = self._assign_reviews(rows, labels)

        has_target = pc.field("partition").is_valid()
        is_in_place = (pc.field("partition") == pc.field("origin")) & (pc.field("review_key") == pc.field("origin_key"))
        departures = assignments.filter(pc.field("is_stored") & ~(has_target & is_in_place))
        departures = pa.table({"partition": departures["origin"], "review_key": departures["origin_key"]})
        for name, table in (
            (ASSIGNMENTS_FILE_NAME, assignments.filter(has_target)),
            (DEPARTURES_FILE_NAME, departures),
        ):
            sorted_table = table.sort_by([("partition", "ascending"), ("review_key", "ascending")])
            (output_directory / name).write_table(sorted_table, row_group_size=8192)
            for partition_count in pc.value_counts(table["partition"]).to_pylist():
                result.row_counts[partition_count["values"]] += partition_count["counts"]
        return result

    def _iter_rows(self, result: MatchResult, output_directory: Location) -> Iterator[pa.Table]:
        """Yield the staged rows, and the stored rows that may be versions of them."""
        rows_by_source: dict[str, list[pa.Table]] = {}
        months_by_source: dict[str, set[str] | None] = {}
        moved_keys = []
        for dump in self.dumps:
            rows, quarantine_rows, erased_counts = read_unerased_rows(self.base, dump, _STAGED_COLUMNS)
            result.erased_counts.update({(dump.id, table): count for table, count in erased_counts.items()})
            if len(quarantine_rows):
                quarantine_file = output_directory / f"rejected-{dump.id}.parquet"
                quarantine_file.write_table(quarantine_rows)
                result.quarantine_files.setdefault(dump.source, []).append(quarantine_file)
            months = None if dump.replaced_dumps else self._list_months(dump.source, rows)
            known_months = months_by_source.get(dump.source, set())
            months_by_source[dump.source] = None if months is None or known_months is None else months | known_months
            rows_by_source.setdefault(dump.source, []).append(_convert_staged_rows(dump, rows))

        for source, tables in list(rows_by_source.items()):
            source_dumps = [dump for dump in self.dumps if dump.source == source]
            for old_source in sorted({name for dump in source_dumps for name, _ in dump.replaced_dumps} - {source}):
                moved_tables = [
                    table
                    for dump, table in zip(source_dumps, tables, strict=False)
                    if old_source in dict(dump.replaced_dumps)
                ]
                for rows in self._iter_candidates(old_source, None, pa.concat_tables(moved_tables), source):
                    moved_keys.append(rows["review_key"])
                    yield rows
        if self.renamed_source:
            old_source, new_source = self.renamed_source
            rows_by_source[new_source] = list(self._iter_stored_rows(old_source, None, new_source, None))
            months_by_source[new_source] = None

        is_not_moved = ~pc.field("review_key").isin([key for keys in moved_keys for key in keys.to_pylist()] or [""])
        for source, tables in rows_by_source.items():
            rows = pa.concat_tables([LINK_SCHEMA.empty_table(), *tables])
            yield rows
            for stored_rows in self._iter_candidates(source, months_by_source[source], rows, source):
                yield stored_rows.filter(is_not_moved)

    def _list_months(self, source: str, rows: pa.Table) -> set[str] | None:
        """Return the months in which the staged `rows` can have stored versions, or None if that can be any."""
        is_follow_up = to_mask(rows["parent_key"].is_valid())
        if rows["review_date"].null_count or (to_mask(rows["is_date_inferred"]) & ~is_follow_up).any():
            return None
        # Another time zone shifts a date by up to one day.
        dates = pc.unique(rows["review_date"]).to_pylist()
        months = {f"{day + timedelta(offset):%Y-%m}" for day in dates for offset in (-1, 0, 1)}
        if is_follow_up.any():
            # Another dump may give a follow-up any date after that of its review.
            first_month = min(months)
            stored_months = (partition.rpartition("=")[2] for partition in self.base.list_partitions(source=source))
            months.update(month for month in stored_months if month > first_month)
        return {UNDATED, *months, *pc.unique(rows["format_1_month"]).drop_null().to_pylist()}

    def _iter_candidates(
        self, source: str, months: set[str] | None, rows: pa.Table, target_source: str
    ) -> Iterator[pa.Table]:
        """Yield the stored rows of `source` that a rule of `link_rows` can link to `rows`, or that are replaced."""
        aliases = pc.list_flatten(rows["aliases"])
        format_1_keys = pc.list_flatten(rows["format_1_keys"])
        for stored_rows in self._iter_stored_rows(source, months, target_source, None):
            is_candidate = to_mask(is_from_dumps(stored_rows["text_version"], self.replaced_dump_ids))
            is_candidate |= to_mask(pc.is_in(stored_rows["review_key"], format_1_keys))
            row_indices, stored_aliases = explode_lists(stored_rows["aliases"])
            is_candidate[row_indices[to_mask(pc.is_in(stored_aliases, aliases))]] = True
            if source == target_source:
                for name in ("review_id", "text_fingerprint"):
                    is_candidate |= to_mask(pc.is_in(stored_rows[name], rows[name], skip_nulls=True))
            yield stored_rows.filter(is_candidate)

    def _iter_stored_rows(
        self, source: str, months: set[str] | None, target_source: str, row_filter: pc.Expression | None
    ) -> Iterator[pa.Table]:
        """Yield the stored rows of `source` in `months` (None for all), in batches, as rows of `target_source`."""
        partitions = self.base.list_partitions(source=source)
        if months is not None:
            partitions = sorted({format_partition(source, month) for month in months}.intersection(partitions))
        tables = []
        for partition in partitions:
            tables.append(read_stored_rows(self.warehouse, self.base, partition, _STORED_COLUMNS, row_filter))
            if sum(map(len, tables)) >= _STORED_BATCH_SIZE or partition == partitions[-1]:
                yield self._convert_stored_rows(pa.concat_tables(tables), source, target_source)
                tables = []

    def _convert_stored_rows(self, rows: pa.Table, source: str, target_source: str) -> pa.Table:
        is_replaced = {name: is_from_dumps(rows[name], self.replaced_dump_ids) for name in _VERSION_COLUMNS}
        is_retracted = pc.and_(is_replaced["key_version"], is_replaced["text_version"])
        # A key depends on its source's name, so it can stay only if that name can never be used again.
        loses_key = pc.or_(is_retracted, source != target_source and not self.renamed_source)
        return _conform_rows(
            rows,
            {"source": target_source, "is_stored": True, "is_moved": source != target_source},
            is_retracted=is_retracted,
            key_version=_set_null(rows["key_version"], loses_key),
            review_date_version=_set_null(rows["review_date_version"], is_replaced["review_date_version"]),
            record_id=pc.binary_join_element_wise(rows["dump_id"], rows["record_number"].cast(pa.string()), " "),
        )

    def _read_follow_ups(self, rows: pa.Table, assignments: pa.Table) -> pa.Table:
        """Return the stored follow-ups, not yet in `rows`, of the stored reviews whose key changes."""
        rekeyed = assignments.filter(pc.field("is_stored") & (pc.field("review_key") != pc.field("origin_key")))
        sources = (pc.replace_substring_regex(rekeyed[name], "^source=|/.*", "") for name in ("origin", "partition"))
        rekeyed = pa.table([rekeyed["origin_key"], *sources], ["key", "source", "target_source"])
        tables = [LINK_SCHEMA.empty_table()]
        for group in rekeyed.group_by(["source", "target_source"]).aggregate([("key", "list")]).to_pylist():
            row_filter = pc.field("parent_key").isin(group["key_list"])
            tables += self._iter_stored_rows(group["source"], None, group["target_source"], row_filter)
        follow_ups = pa.concat_tables(tables)
        return follow_ups.filter(pc.invert(pc.is_in(follow_ups["review_key"], rows["review_key"])))

    def _assign_reviews(self, rows: pa.Table, labels: Array) -> pa.Table:
        """Return the assignment of each row whose review changes. A review that is deleted has a null partition."""
        key_indices = select_first(labels, rows, [("key_version", "ascending"), ("review_key", "ascending")])[labels]
        keys = rows["review_key"].take(key_indices).combine_chunks()
        key_versions = rows["key_version"].take(key_indices)
        # A stored follow-up that moves with its review needs a key that its old source cannot produce again.
        if (needs_key := to_mask(key_versions.is_null())).any():
            new_keys = [hash_values(key, "moved") for key in keys.filter(needs_key).to_pylist()]
            keys = pc.replace_with_mask(keys, needs_key, pa.array(new_keys))

        new_parent_keys = keys.take(pc.index_in(rows["parent_key"], rows["review_key"]))
        parents = set_columns(rows, is_unmatched=new_parent_keys.is_null())
        parent_order = [(name, "ascending") for name in ("is_unmatched", "key_version", "parent_key")]
        parent_indices = select_first(labels, parents, parent_order)[labels]
        parent_keys = pc.coalesce(new_parent_keys, rows["parent_key"]).take(parent_indices)

        date_order = [("review_date_version", "descending"), ("review_date", "descending")]
        dates = _set_null(rows["review_date"], rows["review_date_version"].is_null())
        dates = dates.take(select_first(labels, rows, date_order)[labels])
        months = pc.utf8_slice_codeunits(dates.cast(pa.string()), 0, 7).fill_null(UNDATED)
        partitions = pc.binary_join_element_wise("source=", rows["source"], "/month=", months, "")

        is_stored = to_mask(rows["is_stored"])
        is_replaced = is_stored & to_mask(is_from_dumps(rows["text_version"], self.replaced_dump_ids))
        is_deleted = ~reduce_bits(labels, ~is_replaced, len(rows))[labels]
        has_new_parent = to_mask(pc.not_equal(parent_keys, rows["parent_key"]))
        is_changed = ~is_stored | is_replaced | has_new_parent | to_mask(rows["is_moved"])
        columns = {
            "partition": _set_null(partitions, is_deleted),
            "review_key": keys,
            "parent_key": parent_keys,
            "review_date": dates,
            "key_version": pc.coalesce(key_versions, rows["text_version"].take(key_indices)),
            "origin": rows["partition"],
            "origin_key": rows["review_key"],
            "dump_id": rows["dump_id"],
            "is_stored": is_stored,
            "is_retracted": rows["is_retracted"],
        }
        return pa.table(columns).filter(reduce_bits(labels, is_changed, len(rows))[labels])


def _convert_staged_rows(dump: StagedDump, rows: pa.Table) -> pa.Table:
    constants = {"source": dump.source, "dump_id": dump.id} | dict.fromkeys(
        ("is_stored", "is_moved", "is_retracted"), False
    )
    record_ids = pa.nulls(len(rows), pa.string())
    if dump.replaced_dumps:
        record_ids = pc.binary_join_element_wise(
            dump.replaced_dumps[0][1], rows["record_number"].cast(pa.string()), " "
        )
    return _conform_rows(dump.add_versions(rows), constants, record_id=record_ids)


def _conform_rows(rows: pa.Table, constants: dict[str, str | bool], **columns: pa.ChunkedArray) -> pa.Table:
    """Return `rows` with `constants` and `columns` as a table of `LINK_SCHEMA`. A missing column is null."""
    rows = set_columns(rows, **columns, **{name: pa.repeat(value, len(rows)) for name, value in constants.items()})
    arrays = [rows[name] if name in rows.column_names else pa.nulls(len(rows)) for name in LINK_SCHEMA.names]
    return pa.table(arrays, LINK_SCHEMA.names).cast(LINK_SCHEMA)


def _set_null(values: pa.ChunkedArray, mask: Array | pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(mask, pa.scalar(None, values.type), values)
