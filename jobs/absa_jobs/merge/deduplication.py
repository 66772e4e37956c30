"""The merge of a review's versions into one row. Every choice follows a total order, so arrival order is irrelevant."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.grouping import encode_values, explode_lists, reduce_bits, select_first, to_mask
from absa_jobs.merge.linking import FORMAT_1_LAYOUTS
from absa_jobs.merge.observations import INFERRED_VERSION_PREFIX, get_version_date, set_columns
from absa_models.arrays import Array
from absa_schemas.tables import CLEANED_SCHEMA, OPTIONAL_COLUMNS, PREDICTED_SCHEMA, REVIEW_ALIASES, REVIEWS

_TIE_BREAKERS = [("is_stored", "ascending"), ("record_number", "ascending"), ("text_hash", "descending")]
_EDITABLE_COLUMNS = ("text_hash", "rating", "product_id", "variant", "review_date")

OutcomeCounts = Counter[tuple[str, str]]
"""Row counts by dump id and outcome."""


@dataclass(frozen=True)
class PartitionChanges:
    """The changes to apply to one partition."""

    rows_to_score: pa.Table
    """Rows that need predictions: `CLEANED_SCHEMA`, and the `outcome` that they count as for `outcome_dump_id`."""
    updated_rows: dict[str, pa.Table] = field(default_factory=dict)
    """The other new rows, by table. Each replaces the stored rows that have its `review_key`."""
    counts: OutcomeCounts = field(default_factory=Counter)
    """The outcome counts of the rows that are not in `rows_to_score`."""
    inserted_keys: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    """The keys that the partition does not have yet."""
    removed_keys: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    tie_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The number of reviews on which two dumps of one date differ, by the winning and the losing dump id."""


def merge_versions(versions: pa.Table) -> tuple[PartitionChanges, pa.Table]:
    """Merge the `versions` that have equal keys. Return the changes, and the stored rows whose predictions move.

    `versions` has the columns of `reviews`, of `review_aliases` and of an assignment, with the assigned `review_key`
    and `parent_key`, and the assigned date and partition as `target_date` and `target_partition`.
    """
    labels = encode_values(versions["review_key"])
    reviews, text_indices = _merge_columns(versions, labels)
    is_stored = to_mask(versions["is_stored"])

    def select_latest(mask: Array) -> tuple[pa.Table, Array]:
        """Return each review's latest version among those in `mask`, and whether it has one."""
        sort_keys = [("is_selected", "descending"), ("text_version", "descending"), *_TIE_BREAKERS]
        indices = select_first(labels, set_columns(versions, is_selected=pa.array(mask)), sort_keys)
        return versions.take(indices), mask[indices]

    stored_rows, has_stored_row = select_latest(is_stored)
    staged_rows, has_staged_row = select_latest(~is_stored)
    is_edited = np.any([_are_different(reviews[name], stored_rows[name]) for name in _EDITABLE_COLUMNS], axis=0)
    outcomes = pa.array(["new", "edited", "unchanged"]).take(np.select([~has_stored_row, is_edited], [0, 1], 2))
    dump_ids = pc.if_else(has_staged_row, staged_rows["dump_id"], "")
    reviews = set_columns(reviews, outcome=outcomes, outcome_dump_id=dump_ids)

    # The ids of aspects and opinions depend on the key, so predictions are retained only under the same key.
    has_key = is_stored & to_mask(pc.equal(versions["origin_key"], versions["review_key"]))
    keyed_rows, has_keyed_row = select_latest(has_key)
    is_scored = has_keyed_row & to_mask(pc.equal(keyed_rows["text_hash"], reviews["text_hash"]))
    is_in_place = has_keyed_row & to_mask(pc.equal(keyed_rows["origin"], keyed_rows["target_partition"]))
    is_relabelled = np.any(
        [_are_different(reviews[name], keyed_rows[name]) for name in ("product_id", "review_date")], 0
    )
    reviews = set_columns(reviews, **{name: keyed_rows[name] for name in (*PREDICTED_SCHEMA.names, "origin")})

    counts = count_outcomes(reviews.filter(is_scored))
    staged_counts = Counter(versions["dump_id"].filter(~is_stored).to_pylist())
    duplicate_counts = staged_counts - Counter(dump_ids.to_pylist())
    counts.update({(dump_id, "duplicate"): count for dump_id, count in duplicate_counts.items()})
    changes = PartitionChanges(
        rows_to_score=reviews.select([*CLEANED_SCHEMA.names, "outcome", "outcome_dump_id"]).filter(~is_scored),
        updated_rows={
            "reviews": reviews.select(REVIEWS.names).filter(is_scored),
            "review_aliases": reviews.select(REVIEW_ALIASES.names),
        },
        counts=counts,
        inserted_keys=reviews["review_key"].filter(~is_in_place).combine_chunks(),
        tie_counts=_count_ties(versions, text_indices[labels]),
    )
    return changes, reviews.filter(is_scored & (is_relabelled | ~is_in_place))


def count_outcomes(rows: pa.Table) -> OutcomeCounts:
    return _count_pairs(rows["outcome_dump_id"], rows["outcome"])


def _merge_columns(versions: pa.Table, labels: Array) -> tuple[pa.Table, Array]:
    """Return one row for each label, with the latest value of each column, and the index of its text's version."""
    text_indices = select_first(labels, versions, [("text_version", "descending"), *_TIE_BREAKERS])
    reviews = versions.take(text_indices)
    columns = {}
    for name in OPTIONAL_COLUMNS:
        version_name = f"{name}_version"
        indices = select_first(labels, versions, [(version_name, "descending"), *_TIE_BREAKERS])
        columns[version_name] = versions[version_name].take(indices)
        columns[name] = pc.if_else(columns[version_name].is_valid(), versions[name].take(indices), None)
    columns["review_date"] = reviews["target_date"]
    minute_order = [("has_minute", "descending"), ("text_version", "descending"), *_TIE_BREAKERS]
    is_current = ~to_mask(versions["is_retracted"])
    timed_versions = set_columns(
        versions, has_minute=pa.array(to_mask(versions["minute_of_day"].is_valid()) & is_current)
    )
    columns["minute_of_day"] = versions["minute_of_day"].take(select_first(labels, timed_versions, minute_order))
    layouts = np.asarray(versions["layouts"])
    columns["layouts"] = pa.array(reduce_bits(labels, np.where(is_current, layouts, 0), len(reviews)))
    # Label files and users' records may hold a format-1 key, so it stays an alias when its reading is replaced.
    columns["aliases"] = _unite_aliases(versions, labels, is_current | (layouts & FORMAT_1_LAYOUTS > 0), reviews)
    columns["other_text_fingerprints"] = _list_other_fingerprints(versions, labels, is_current, reviews)
    merged_reviews = set_columns(reviews, **columns)
    return set_columns(merged_reviews, flags=_correct_flags(merged_reviews)), text_indices


def _unite_aliases(versions: pa.Table, labels: Array, mask: Array, reviews: pa.Table) -> pa.Array:
    """Return the sorted, distinct aliases of each label's `versions` in `mask`, including the key in `reviews`."""
    row_indices, aliases = explode_lists(versions["aliases"].filter(mask))
    pairs = pa.table(
        {
            "label": np.concatenate([labels[mask][row_indices], np.arange(len(reviews))]),
            "value": pa.chunked_array([*aliases.chunks, *reviews["review_key"].chunks], pa.string()),
        }
    )
    return _collect_lists(pairs, len(reviews))


def _list_other_fingerprints(versions: pa.Table, labels: Array, mask: Array, reviews: pa.Table) -> pa.Array:
    """Return the text fingerprints of each label's `versions` in `mask`, except the one in `reviews`."""
    row_indices, fingerprints = explode_lists(versions["other_text_fingerprints"].filter(mask))
    values = pa.chunked_array([*fingerprints.chunks, *versions["text_fingerprint"].filter(mask).chunks], pa.string())
    pairs = pa.table({"label": np.concatenate([labels[mask][row_indices], labels[mask]]), "value": values})
    is_other = pc.not_equal(values, reviews["text_fingerprint"].take(pairs["label"]))
    return _collect_lists(pairs.filter(is_other), len(reviews))


def _collect_lists(pairs: pa.Table, label_count: int) -> pa.Array:
    """Return the sorted, distinct `value` entries of `pairs` for each `label`."""
    pairs = pairs.group_by(["label", "value"]).aggregate([]).sort_by([("label", "ascending"), ("value", "ascending")])
    offsets = np.searchsorted(np.asarray(pairs["label"]), np.arange(label_count + 1))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), pairs["value"].combine_chunks())


def _correct_flags(reviews: pa.Table) -> pa.Array:
    """Return the flags of `reviews`, corrected where the rating or the date comes from another version."""
    flags = reviews["flags"].combine_chunks()
    is_inferred = to_mask(pc.starts_with(reviews["review_date_version"], INFERRED_VERSION_PREFIX))
    has_date = to_mask(reviews["review_date"].is_valid())
    is_obsolete = {
        "bad_rating": to_mask(reviews["rating"].is_valid()),
        "bad_date": has_date,
        "estimated_date": has_date & ~is_inferred,
    }
    row_indices, names = explode_lists(reviews["flags"])
    is_retained = ~np.any([to_mask(pc.equal(names, flag)) & mask[row_indices] for flag, mask in is_obsolete.items()], 0)
    offsets = np.searchsorted(row_indices[is_retained], np.arange(len(flags) + 1))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), names.filter(is_retained).combine_chunks())


def _count_ties(versions: pa.Table, winner_indices: Array) -> Counter[tuple[str, str]]:
    """Count the `versions` that differ from their review's winner, and lost only by their file's modification time."""
    rows = versions.select(["dump_id", "text_hash", "rating", "text_version"])
    winners = rows.take(winner_indices)
    has_other_rating = to_mask(pc.not_equal(rows["rating"], winners["rating"]))
    is_conflict = _are_different(rows["dump_id"], winners["dump_id"]) & (
        _are_different(rows["text_hash"], winners["text_hash"]) | has_other_rating
    )
    rows, winners = rows.filter(is_conflict), winners.filter(is_conflict)
    is_tie = pc.equal(get_version_date(rows["text_version"]), get_version_date(winners["text_version"]))
    return _count_pairs(winners["dump_id"].filter(is_tie), rows["dump_id"].filter(is_tie))


def _are_different(first: pa.ChunkedArray, second: pa.ChunkedArray) -> Array:
    return to_mask(pc.not_equal(first, second)) | to_mask(pc.xor(first.is_null(), second.is_null()))


def _count_pairs(first: pa.ChunkedArray, second: pa.ChunkedArray) -> Counter[tuple[str, str]]:
    return Counter(zip(first.to_pylist(), second.to_pylist(), strict=True))
