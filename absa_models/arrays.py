"""Index arithmetic on flat arrays that store concatenated sequences."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def compute_offsets(lengths: Array | Sequence[int]) -> Array:
    """Return the offsets of concatenated sequences with `lengths`: sequence `i` is at `offsets[i]:offsets[i + 1]`."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `arange(start, start + length)` for each pair of `starts` and `lengths`."""
    offsets = compute_offsets(lengths)
    indices: Array = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return indices


def encode_code_points(texts: Sequence[str]) -> tuple[Array, Array]:
    """Return the concatenated code points of `texts`, and the offsets of each text in them."""
    code_points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), dtype=np.uint32)
    return code_points, compute_offsets([len(text) for text in texts])
