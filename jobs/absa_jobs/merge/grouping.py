"""Vectorized operations on groups of rows. A group is identified by an integer label for each row."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from absa_models.arrays import Array


def encode_values(values: pa.Array | pa.ChunkedArray) -> Array:
    """Return a label from 0 for each distinct one of `values`, and -1 for null."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    return np.asarray(values.dictionary_encode().indices.fill_null(-1), dtype=np.int64)


def to_mask(values: pa.Array | pa.ChunkedArray) -> Array:
    """Return the booleans `values` as a NumPy array, with False for null."""
    return np.array(values.fill_null(False), dtype=bool)


def explode_lists(lists: pa.ChunkedArray) -> tuple[Array, pa.ChunkedArray]:
    """Return the row index and the value of each element of `lists`."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0), dtype=np.int64)
    return np.repeat(np.arange(len(lists)), lengths), pc.list_flatten(lists)


def select_first(labels: Array, rows: pa.Table, sort_keys: Sequence[tuple[str, str]]) -> Array:
    """Return the index of each group's first row by `sort_keys`, with nulls last, in the order of the labels."""
    columns = rows.select([name for name, _ in sort_keys]).append_column("label", pa.array(labels))
    order = np.asarray(pc.sort_indices(columns, [("label", "ascending"), *sort_keys]), dtype=np.int64)
    return order[np.flatnonzero(np.diff(labels[order], prepend=-1))]


def reduce_bits(labels: Array, values: Array, group_count: int) -> Array:
    """Return the bitwise OR of each group's `values`, which are integers or booleans."""
    result = np.zeros(group_count, dtype=values.dtype)
    np.bitwise_or.at(result, labels, values)
    return result


def join_groups(labels: Array, first_indices: Array, second_indices: Array) -> Array:
    """Return `labels`, renumbered from 0, after merging the groups of each pair of row indices."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    group_count = labels.max(initial=-1) + 1
    edges = (np.ones(len(first_indices), dtype=bool), (labels[first_indices], labels[second_indices]))
    _, components = connected_components(coo_array(edges, shape=(group_count, group_count)), directed=False)
    return np.asarray(components[labels], dtype=np.int64)
