"""The grouping of staged and stored rows into reviews. Every rule is an equality join on hashes.

Rows that share an alias are one review. The other rules link rows one to one, because their evidence is weaker.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.grouping import encode_values, explode_lists, join_groups, reduce_bits, to_mask
from absa_jobs.warehouse.aliases import Layout
from absa_models.arrays import Array

_FORMAT_1_LAYOUT_COUNT = 8
FORMAT_1_LAYOUTS = (2**_FORMAT_1_LAYOUT_COUNT - 1) << Layout.FORMAT_1
"""The bits of `layouts` that format 1 uses."""
_RENAMED_FORMAT_1_LAYOUTS = FORMAT_1_LAYOUTS << _FORMAT_1_LAYOUT_COUNT
_FORMAT_1_COLUMNS = Layout.REVIEW_ID | Layout.PRODUCT_ID | Layout.REVIEW_DATE
_COMPARED_COLUMNS = {Layout.PRODUCT_ID: "product_id", Layout.REVIEW_DATE: "review_date"}


def link_rows(rows: pa.Table) -> Array:
    """Return a label from 0 for each of `rows`, equal for the versions of one review.

    `rows` has the columns of `matching.LINK_SCHEMA`.
    """
    sources = encode_values(rows["source"])
    is_retracted = to_mask(rows["is_retracted"])
    row_indices, aliases = explode_lists(rows["aliases"])
    alias_codes = encode_values(aliases) * (sources.max() + 1) + sources[row_indices]
    row_indices, alias_codes = (values[~is_retracted[row_indices]] for values in (row_indices, alias_codes))
    _, first_indices, alias_indices = np.unique(alias_codes, return_index=True, return_inverse=True)
    labels = join_groups(np.arange(len(rows)), row_indices, row_indices[first_indices][alias_indices])
    labels = _link_format_1_rows(rows, labels)
    while (pairs := _find_partial_matches(rows, labels)) is not None:
        labels = join_groups(labels, pairs.row_index_x.to_numpy(), pairs.row_index_y.to_numpy())
    return _link_retracted_rows(rows, labels) if is_retracted.any() else labels


def _link_format_1_rows(rows: pa.Table, labels: Array) -> Array:
    """Link each unmatched row that release 0.1.0 stored to one staged row that it would have given the same key."""
    is_stored = to_mask(rows["is_stored"])
    is_unmatched = ~reduce_bits(labels, ~is_stored, len(rows))[labels] & ~to_mask(rows["is_retracted"])
    stored_indices = np.flatnonzero(is_unmatched & (np.asarray(rows["layouts"]) & ~FORMAT_1_LAYOUTS == 0))
    if not len(stored_indices):
        return labels
    staged_indices, keys = explode_lists(rows["format_1_keys"])
    positions = pc.index_in(keys, rows["review_key"].take(stored_indices))
    staged_indices = staged_indices[to_mask(positions.is_valid())]
    stored_indices = stored_indices[np.asarray(positions.drop_null(), dtype=np.int64)]
    staged_rows, stored_rows = rows.take(staged_indices), rows.take(stored_indices)
    # Without a date, the key of a generic text depends on its position in the dump.
    is_positional = to_mask(stored_rows["is_generic_text"]) & to_mask(
        pc.and_(stored_rows["review_id"].is_null(), stored_rows["review_date"].is_null())
    )
    is_matched = reduce_bits(labels, is_stored, len(rows))[labels[staged_indices]]
    is_too_recent = to_mask(pc.greater(staged_rows["review_date"], stored_rows["dump_date"]))
    pairs = pd.DataFrame({"staged": staged_indices, "stored": stored_indices})
    pairs = pairs[~(is_positional & (is_matched | is_too_recent))].drop_duplicates("stored")
    return join_groups(labels, pairs.staged.to_numpy(), pairs.stored.to_numpy())


def _link_retracted_rows(rows: pa.Table, labels: Array) -> Array:
    """Link each row of a replaced reading to the staged row with its key, or else to the one from its record."""
    is_follow_up = rows["parent_key"].is_valid().cast(pa.string())
    records = pc.binary_join_element_wise(rows["record_id"], is_follow_up, " ")
    staged_indices = np.flatnonzero(~to_mask(rows["is_stored"]))
    retracted_indices = np.flatnonzero(to_mask(rows["is_retracted"]))
    positions = pc.coalesce(
        *(
            pc.index_in(column.take(retracted_indices), column.take(staged_indices))
            for column in (rows["review_key"], records)
        )
    )
    linked_indices = staged_indices[np.asarray(positions.drop_null(), dtype=np.int64)]
    return join_groups(labels, retracted_indices[to_mask(positions.is_valid())], linked_indices)


def _find_partial_matches(rows: pa.Table, labels: Array) -> pd.DataFrame | None:
    """Return pairs of reviews that were read with different columns and agree in those that both have, or None."""
    reviews = _summarize_candidates(rows, labels)
    if reviews is None:
        return None
    reviews_by_layouts = dict(iter(reviews.groupby("layouts")))
    layout_pairs = [pair for pair in combinations(reviews_by_layouts, 2) if _are_layouts_disjoint(*pair)]
    layout_pairs.sort(key=lambda pair: -(_get_known_columns(pair[0]) & _get_known_columns(pair[1])).bit_count())
    for first_layouts, second_layouts in layout_pairs:
        pairs = _pair_reviews(reviews_by_layouts[first_layouts], reviews_by_layouts[second_layouts])
        if len(pairs):
            return pairs
    return None


def _summarize_candidates(rows: pa.Table, labels: Array) -> pd.DataFrame | None:
    """Return one row of numeric codes for each review whose id or text also occurs with other layouts, or None."""
    layouts = np.asarray(rows["layouts"])
    # Format-1 rows of two sources can be the same review, unlike those of one source.
    renamed_layouts = layouts & ~FORMAT_1_LAYOUTS | (layouts & FORMAT_1_LAYOUTS) << _FORMAT_1_LAYOUT_COUNT
    layouts = reduce_bits(labels, np.where(to_mask(rows["is_moved"]), renamed_layouts, layouts), len(rows))[labels]
    if (layouts == layouts[0]).all():
        return None
    has_counterpart = np.zeros(len(rows), dtype=bool)
    for name in ("review_id", "text_fingerprint"):
        codes = encode_values(rows[name]) + 1
        has_counterpart |= (codes > 0) & (reduce_bits(codes, layouts, len(rows) + 1)[codes] != layouts)
    is_candidate = reduce_bits(labels, has_counterpart, len(rows))[labels] & ~to_mask(rows["is_retracted"])
    indices = np.flatnonzero(is_candidate)
    if not len(indices):
        return None
    candidates = rows.take(indices)
    frame = pd.DataFrame({"row_index": indices, "label": labels[indices], "layouts": layouts[indices]})
    for name in ("source", "review_id", "product_id", "text_fingerprint"):
        frame[name] = pd.Series(encode_values(candidates[name])).replace(-1, np.nan)
    for name in ("review_date", "dump_date", "minute_of_day"):
        frame[name] = np.asarray(candidates[name].cast(pa.int32()).cast(pa.float64()))
    for name in ("text_version", "review_key"):
        frame[name] = np.asarray(pc.rank(candidates[name], tiebreaker="dense"))
    frame["is_follow_up"] = to_mask(candidates["parent_key"].is_valid())
    frame["is_generic_text"] = to_mask(candidates["is_generic_text"])
    is_changed = ~to_mask(rows["is_stored"]) | to_mask(rows["is_moved"])
    frame["is_changed"] = reduce_bits(labels, is_changed, len(rows))[labels[indices]]
    # `last` skips nulls, so each column has its latest known value.
    reviews = frame.sort_values(["text_version", "review_key"]).groupby("label").last()
    return reviews.sort_values(["review_date", "minute_of_day", "review_key"])


def _pair_reviews(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Join the Nth review of `first` with the Nth one of `second` that has equal values in their common columns."""
    first_layouts, second_layouts = int(first.layouts.iloc[0]), int(second.layouts.iloc[0])
    first_columns, second_columns = _get_known_columns(first_layouts), _get_known_columns(second_layouts)
    common_columns = first_columns & second_columns
    join_columns = [
        "source",
        "is_follow_up",
        *(name for bit, name in _COMPARED_COLUMNS.items() if bit & common_columns),
    ]
    has_ids = bool(common_columns & Layout.REVIEW_ID)
    if has_ids:
        join_columns.append("review_id")
        first, second = first.dropna(subset="review_id"), second.dropna(subset="review_id")
    else:
        join_columns += ["text_fingerprint", *(["minute_of_day"] if common_columns & Layout.MINUTE_OF_DAY else [])]
    first, second = (side.assign(rank=side.groupby(join_columns, dropna=False).cumcount()) for side in (first, second))
    pairs = first.merge(second, how="inner", on=[*join_columns, "rank"])
    is_match = pairs.is_changed_x | pairs.is_changed_y
    if has_ids:
        return pairs[is_match]
    if not common_columns & Layout.REVIEW_DATE:
        # A review cannot be in a dump that was made before it was written.
        is_too_recent = (pairs.review_date_x > pairs.dump_date_y) | (pairs.review_date_y > pairs.dump_date_x)
        is_match &= ~(pairs.is_generic_text_x & is_too_recent)
    is_format_1 = any(not layouts & ~FORMAT_1_LAYOUTS for layouts in (first_layouts, second_layouts))
    is_renamed = (first_layouts | second_layouts) & _RENAMED_FORMAT_1_LAYOUTS
    if is_format_1 and not is_renamed and not (first_columns ^ second_columns) & _FORMAT_1_COLUMNS:
        # The keys differ although the same columns were read, so the author or the time does.
        is_match &= ~pairs.is_generic_text_x
    return pairs[is_match]


def _are_layouts_disjoint(first: int, second: int) -> bool:
    """Return whether two reviews have no layout in common. In a common one, equal reviews would share an alias."""
    format_1_masks = (FORMAT_1_LAYOUTS, _RENAMED_FORMAT_1_LAYOUTS)
    return not first & second and not any(first & mask and second & mask for mask in format_1_masks)


def _get_known_columns(layouts: int) -> int:
    """Return the `Layout` flags of the columns that at least one of `layouts` has."""
    columns = 0
    for layout in range(int(layouts).bit_length()):
        if layouts >> layout & 1:
            columns |= layout & _FORMAT_1_COLUMNS if layout & Layout.FORMAT_1 else layout
    return columns
