"""Staged and stored rows in one form: each is an observation of a review, with its aliases and its versions.

A version is a string that sorts by precedence: the update time, the dump's date, its modification time and its id.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.storage.location import Location
from absa_jobs.text.normalization import build_review_text
from absa_jobs.text.pii import mask_pii
from absa_jobs.warehouse.aliases import Layout, compute_text_fingerprint, hash_id_and_text, is_generic_text
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_schemas.tables import CLEANED_SCHEMA, OPTIONAL_COLUMNS, QUARANTINE, REVIEW_ALIASES, REVIEWS

_HASH_LIST = pa.list_(pa.string())
_LOOKUP_FIELDS = [pa.field("unstored_aliases", _HASH_LIST), pa.field("format_1_keys", _HASH_LIST)]
ALIAS_COLUMNS = ("aliases", "layouts", "text_fingerprint", "is_generic_text", "minute_of_day")
STAGED_SCHEMA = pa.schema(
    [
        *CLEANED_SCHEMA,
        *map(REVIEW_ALIASES.field, ALIAS_COLUMNS),
        *_LOOKUP_FIELDS,
        pa.field("format_1_month", pa.string()),
        pa.field("is_date_inferred", pa.bool_()),
        pa.field("month", pa.string()),
    ]
)
STAGED_QUARANTINE_SCHEMA = pa.schema(
    [*QUARANTINE, *map(STAGED_SCHEMA.field, ("parent_key", "aliases")), *_LOOKUP_FIELDS]
)
VERSION_COLUMNS = [f"{name}_version" for name in ("text", *OPTIONAL_COLUMNS)]
INFERRED_VERSION_PREFIX = "#"
"""Makes the version of an estimated or inherited date sort before every other."""
_NO_UPDATE_TIME = "0"
_END_OF_DAY = "T23:59:59.999999"


def format_partition(source: str, month: str) -> str:
    return f"source={source}/month={month}"


@dataclass(frozen=True)
class StagedDump:
    """The staged files of one dump, and what decides its precedence."""

    source: str
    id: str
    date: date
    modified_time: str
    has_update_times: bool
    row_files: tuple[Location, ...]
    quarantine_files: tuple[Location, ...]
    product_files: tuple[Location, ...]
    replaced_dumps: tuple[tuple[str, str], ...]
    """The source and the dump id of each earlier reading of the same file."""

    @property
    def version(self) -> str:
        return f"{self.date} {self.modified_time} {self.id}"

    def set_dump_date(self, rows: pa.Table) -> pa.Table:
        """Return `rows` with this dump's date, which is known only after every row has been staged."""
        return set_columns(rows, dump_date=pa.repeat(self.date, len(rows)))

    def add_versions(self, rows: pa.Table) -> pa.Table:
        """Return the staged `rows` with their origin partition, and the version of each optional column they have."""
        # A dump without update times shows each review as it was on the dump's date.
        default_time = _NO_UPDATE_TIME if self.has_update_times else f"{self.date}{_END_OF_DAY}"
        versions = _join_strings(_format_times(rows["updated_at"]).fill_null(default_time), " ", self.version)
        rows = _add_column_versions(self.set_dump_date(rows), versions, versions)
        inferred_versions = _join_strings(INFERRED_VERSION_PREFIX, rows["review_date_version"])
        return set_columns(
            rows,
            review_date_version=pc.if_else(rows["is_date_inferred"], inferred_versions, rows["review_date_version"]),
            other_text_fingerprints=pa.nulls(len(rows), _HASH_LIST),
            partition=_join_strings(format_partition(self.source, ""), rows["month"]),
        )


def read_stored_rows(
    warehouse: Warehouse, commit: Commit, partition: str, columns: Sequence[str], row_filter: pc.Expression | None
) -> pa.Table:
    """Return the reviews of `partition` that match `row_filter`, with `columns` of `reviews` and `review_aliases`."""
    reviews_file = warehouse.get_data_file(commit, "reviews", partition)
    assert reviews_file
    alias_columns = [name for name in REVIEW_ALIASES.names if name in columns]
    reviews = reviews_file.read_table(columns=[name for name in REVIEWS.names if name in columns], filters=row_filter)
    keys = reviews["review_key"].combine_chunks()
    alias_rows = REVIEW_ALIASES.empty_table().select(alias_columns)
    if aliases_file := warehouse.get_data_file(commit, "review_aliases", partition):
        key_filter = None if row_filter is None else build_key_filter(keys)
        alias_rows = aliases_file.read_table(columns=alias_columns, filters=key_filter).cast(alias_rows.schema)
    indices = pc.index_in(keys, alias_rows["review_key"])
    if indices.null_count:
        format_1_rows = _build_format_1_aliases(commit, reviews_file, keys.filter(indices.is_null()))
        alias_rows = pa.concat_tables([alias_rows, format_1_rows.select(alias_columns)])
        indices = pc.index_in(keys, alias_rows["review_key"])
    alias_rows = alias_rows.take(indices)
    return set_columns(
        reviews, partition=pa.repeat(partition, len(reviews)), **{name: alias_rows[name] for name in alias_columns}
    )


def _build_format_1_aliases(commit: Commit, reviews_file: Location, keys: pa.Array) -> pa.Table:
    """Return the `review_aliases` rows of the reviews with `keys`, which release 0.1.0 stored without any."""
    rows = reviews_file.read_table(columns=CLEANED_SCHEMA.names, filters=build_key_filter(keys))
    aliases = []
    layouts = []
    texts = [mask_pii(build_review_text("", text)[0]) for text in rows["text"].to_pylist()]
    fingerprints = list(map(compute_text_fingerprint, texts))
    identities = rows.select(["review_key", "parent_key", "review_id", "product_id", "review_date"]).to_pylist()
    for row, text, fingerprint in zip(identities, texts, fingerprints, strict=True):
        aliases.append([row["review_key"]])
        if row["review_id"] and not row["parent_key"] and (row["review_date"] or not is_generic_text(text)):
            aliases[-1].append(hash_id_and_text(row["review_id"], row["review_date"], fingerprint))
        present_columns = (Layout[name.upper()] for name in ("review_id", "product_id", "review_date") if row[name])
        layouts.append(1 << sum(present_columns, Layout.FORMAT_1.value))

    updated_rows = reviews_file.read_table(columns=["dump_id"], filters=pc.field("updated_at").is_valid())
    version_dates = {entry["origin"]: entry.get("version_date") for entry in commit.dumps.values()}
    inferred_dates = pa.array(map(version_dates.get, rows["dump_id"].to_pylist()), pa.string())
    dump_dates = pc.coalesce(inferred_dates, rows["dump_date"].cast(pa.string()))
    default_times = pc.if_else(
        pc.is_in(rows["dump_id"], pc.unique(updated_rows[0])), _NO_UPDATE_TIME, _join_strings(dump_dates, _END_OF_DAY)
    )
    times = pc.coalesce(_format_times(rows["updated_at"]), default_times)
    # A dump with a `version_date` has its modification date in `dump_date`. Any other loses a tie.
    modified_dates = pc.if_else(inferred_dates.is_valid(), rows["dump_date"].cast(pa.string()), "")
    versions = _join_strings(times, " ", dump_dates, " ", modified_dates, " ", rows["dump_id"])
    # The empty key version keeps the review's key.
    rows = set_columns(
        _add_column_versions(rows, versions, _join_strings(" ", rows["dump_id"])),
        aliases=pa.array(aliases, _HASH_LIST),
        layouts=pa.array(layouts, pa.int64()),
        text_fingerprint=pa.array(fingerprints, pa.string()),
        other_text_fingerprints=pa.repeat(pa.scalar([], _HASH_LIST), len(rows)),
        is_generic_text=pa.array(map(is_generic_text, texts), pa.bool_()),
        minute_of_day=pa.nulls(len(rows), pa.int32()),
    )
    return rows.select(REVIEW_ALIASES.names).cast(REVIEW_ALIASES)


def is_from_dumps(versions: pa.ChunkedArray, dump_ids: Sequence[str]) -> pa.ChunkedArray:
    """Return a mask of the `versions` that belong to one of `dump_ids`."""
    if not dump_ids:
        return pa.chunked_array([pa.repeat(False, len(versions))])
    return pc.is_in(pc.replace_substring_regex(versions, "^.* ", ""), pa.array(dump_ids, pa.string()))


def get_version_date(versions: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the update time and the dump date in each of `versions`, without the parts that only break a tie."""
    return pc.replace_substring_regex(versions, " [^ ]* [^ ]*$", "")


def build_key_filter(keys: pa.Array | pa.ChunkedArray) -> pc.Expression:
    """Return a filter for the rows with one of `keys`. Its bounds let Parquet skip row groups."""
    bounds = pc.min_max(keys)
    key = pc.field("review_key")
    return (key >= bounds["min"]) & (key <= bounds["max"]) & key.isin(pc.unique(keys))


def set_columns(rows: pa.Table, **columns: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Return `rows` with `columns` replaced or appended."""
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | columns)


def _add_column_versions(rows: pa.Table, versions: pa.ChunkedArray, key_versions: pa.ChunkedArray) -> pa.Table:
    column_versions = {
        f"{name}_version": pc.if_else(rows[name].is_valid(), versions, pa.scalar(None, pa.string()))
        for name in OPTIONAL_COLUMNS
        if name in rows.column_names
    }
    return set_columns(rows, key_version=key_versions, text_version=versions, **column_versions)


def _format_times(times: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(times.cast(pa.string()), " ", "T")


def _join_strings(*parts: str | pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*parts, "")
