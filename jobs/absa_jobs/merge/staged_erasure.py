"""Removal of erased reviews from a staged dump, before any of its rows can be matched or stored."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.grouping import explode_lists, to_mask
from absa_jobs.merge.observations import STAGED_QUARANTINE_SCHEMA, STAGED_SCHEMA, StagedDump, set_columns
from absa_jobs.warehouse.aliases import list_erased_aliases
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.tombstones import TombstoneIndex
from absa_schemas.tables import CLEANED_SCHEMA, QUARANTINE

_ALIAS_LISTS = ("aliases", "unstored_aliases", "format_1_keys")


def read_unerased_rows(
    base: Commit, dump: StagedDump, columns: Sequence[str]
) -> tuple[pa.Table, pa.Table, dict[str, int]]:
    """Return the accepted and the rejected rows of `dump` that are not erased, and the erased count of each table.

    The accepted rows have `columns` and `format_1_keys`, and their `aliases` include the unstored ones.
    """
    sources = [dump.source, *(source for source, _ in dump.replaced_dumps)]
    erased_aliases = list_erased_aliases(base, [name for source in sources for name in base.list_source_names(source)])
    tombstone_index = TombstoneIndex(base) if base.tombstones else None
    schema = pa.schema(map(STAGED_SCHEMA.field, dict.fromkeys([*columns, *_ALIAS_LISTS])))
    tables = [schema.empty_table()]
    for file in dump.row_files:
        rows = file.read_table(columns=None if tombstone_index else schema.names)
        if tombstone_index:
            is_erased = tombstone_index.match_reviews(
                dump.set_dump_date(rows).select(CLEANED_SCHEMA.names), dump.source
            )
            erased_aliases += rows["review_key"].filter(is_erased).to_pylist()
        tables.append(rows.select(schema.names).cast(schema))
    rejected_tables = (file.read_table().cast(STAGED_QUARANTINE_SCHEMA) for file in dump.quarantine_files)
    staged_tables = {
        "reviews": pa.concat_tables(tables),
        "quarantine": pa.concat_tables([STAGED_QUARANTINE_SCHEMA.empty_table(), *rejected_tables]),
    }
    retained_tables = staged_tables
    if erased_aliases:
        alias_array = pa.array(erased_aliases, pa.string())
        erased_keys = [key for rows in staged_tables.values() for key in _find_keys(rows, alias_array)]
        erased_keys_array = pa.array([*erased_keys, *erased_aliases], pa.string())
        is_retained = ~(pc.field("review_key").isin(erased_keys_array) | pc.field("parent_key").isin(erased_keys_array))
        retained_tables = {name: rows.filter(is_retained) for name, rows in staged_tables.items()}
    erased_counts = {name: len(staged_tables[name]) - len(rows) for name, rows in retained_tables.items()}
    quarantine_rows = dump.set_dump_date(retained_tables["quarantine"]).select(QUARANTINE.names).cast(QUARANTINE)
    return _add_unstored_aliases(retained_tables["reviews"]), quarantine_rows, erased_counts


def _find_keys(rows: pa.Table, aliases: pa.Array) -> list[str]:
    """Return the keys of the `rows` that have one of `aliases`."""
    keys = []
    for name in _ALIAS_LISTS:
        row_indices, values = explode_lists(rows[name])
        keys += rows["review_key"].take(row_indices[to_mask(pc.is_in(values, aliases))]).to_pylist()
    return keys


def _add_unstored_aliases(rows: pa.Table) -> pa.Table:
    """Return `rows`, followed by a copy of each row that has unstored aliases, with those and its key as aliases."""
    copies = rows.filter(pc.greater(pc.list_value_length(rows["unstored_aliases"]), 0))
    aliases = [[row["review_key"], *row["unstored_aliases"]] for row in copies.to_pylist()]
    copies = set_columns(copies, aliases=pa.array(aliases, rows["aliases"].type))
    return pa.concat_tables([rows, copies.cast(rows.schema)])
