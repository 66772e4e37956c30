"""`aspect_id` and `opinion_id`: the review key and a hash of the row's content, so that an id never changes meaning.

Users store these ids, so the hash functions must not change.
"""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from absa_models.arrays import Array

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""Any odd constant makes `combine_hashes` depend on the order of its arguments without losing bits."""


def hash_strings(strings: pa.Array) -> Array:
    """Return a uint64 hash of each of `strings`. Each distinct string is hashed once, and null is the empty string."""
    encoded = strings.fill_null("").cast(pa.binary()).dictionary_encode()
    digests = b"".join(hashlib.blake2s(value, digest_size=8).digest() for value in encoded.dictionary.to_pylist())
    hashes: Array = np.frombuffer(digests, ">u8").astype(np.uint64)[encoded.indices.to_numpy()]
    return hashes


def combine_hashes(first_hashes: Array, second_hashes: Array) -> Array:
    combined_hashes: Array = first_hashes * _HASH_MULTIPLIER + second_hashes
    return combined_hashes


def build_ids(review_keys: pa.Array, prefix: str, review_indices: Array, hashes: Array, positions: Array) -> pa.Array:
    """Return the id `<review key>-<prefix><8 hexadecimal digits>` of each row. The last three arguments are per row.

    Rows of one review with the same digits are ordered by `positions`, and all but the first end in -2, -3, ...
    """
    digests = (hashes >> np.uint64(32)).astype(np.uint32)
    group_keys = (review_indices.astype(np.int64) << 32) | digests
    order = np.lexsort((positions, group_keys))
    sorted_keys = group_keys[order]
    occurrences = np.empty(len(order), np.int64)
    occurrences[order] = np.arange(1, len(order) + 1) - np.searchsorted(sorted_keys, sorted_keys)

    hexadecimal_buffer = pa.py_buffer(digests.astype(">u4").tobytes().hex().encode())
    digits = pa.Array.from_buffers(pa.binary(8), len(digests), [None, hexadecimal_buffer]).cast(pa.string())
    ids = pc.binary_join_element_wise(review_keys.take(review_indices), digits, f"-{prefix}")
    suffixes = pa.array(occurrences, mask=occurrences == 1).cast(pa.string())
    return pc.binary_join_element_wise(ids, suffixes, "-", null_handling="skip")
