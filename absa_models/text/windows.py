"""Splitting of tokenized texts into windows, and batching and padding of the windows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from absa_models.arrays import Array
from absa_models.text.tokenization import Tokenizer, Tokens

_DELIMITERS = (frozenset("。！？!?.\n…；;"), frozenset("，,~～"))
"""The characters after which a long text is split, in order of preference: sentence ends, then clause ends."""


@dataclass(frozen=True)
class Windows:
    """Ranges of flat token indices, in text order.

    The input of a window is `start:stop`, and it reports the opinions that begin in `owned_start:owned_stop`.
    The two ranges differ only if the text has no delimiter to split at. In that case adjacent windows overlap,
    so that a term at the split is complete in one window and is reported once.
    """

    text_indices: Array
    start: Array
    stop: Array
    owned_start: Array
    owned_stop: Array

    @property
    def lengths(self) -> Array:
        lengths: Array = self.stop - self.start
        return lengths


def make_windows(texts: Sequence[str], tokens: Tokens, max_length: int) -> Windows:
    """Return windows of at most `max_length` tokens that cover all `tokens`."""
    starts, stops = tokens.text_offsets[:-1], tokens.text_offsets[1:]
    unsplit_rows = np.stack([np.arange(len(texts)), starts, stops, starts, stops], axis=1)
    is_long = stops - starts > max_length
    split_rows = []
    for text_index in np.flatnonzero(is_long).tolist():
        for window in _split_text(texts[text_index], tokens, starts[text_index], stops[text_index], max_length):
            split_rows.append((text_index, *window))
    rows = np.concatenate(
        [unsplit_rows[~is_long & (stops > starts)], np.array(split_rows, dtype=np.int64).reshape(-1, 5)]
    )
    return Windows(*rows[np.argsort(rows[:, 0], kind="stable")].T)


def _split_text(
    text: str, tokens: Tokens, start: int, stop: int, max_length: int
) -> Iterator[tuple[int, int, int, int]]:
    """Yield (start, stop, owned_start, owned_stop) for each window of `text`, whose tokens are at `start:stop`."""
    owned_start = start
    while stop - start > max_length:
        split_index = _find_split_index(text, tokens, start + max_length // 3, start + max_length)
        overlap = 0
        if split_index is None:
            overlap = max_length // 8
            split_index = start + max_length - overlap
        yield start, split_index + overlap, owned_start, split_index
        start = split_index - overlap
        owned_start = split_index
    yield start, stop, owned_start, stop


def _find_split_index(text: str, tokens: Tokens, start: int, stop: int) -> int | None:
    """Return the token index after the last of the preferred delimiters in `start:stop`, or None if there is none."""
    ends = tokens.ends[start : stop + 1].tolist()
    for delimiters in _DELIMITERS:
        for index in range(stop - start - 1, -1, -1):
            if text[ends[index] - 1] in delimiters and ends[index] != ends[index + 1]:
                return start + index + 1
    return None


def compute_padded_lengths(lengths: Array, pad_to_multiple_of: int) -> Array:
    """Return `lengths` plus the CLS and SEP tokens, rounded up to a multiple of `pad_to_multiple_of`."""
    total_lengths = lengths + 2
    padded_lengths: Array = (total_lengths + pad_to_multiple_of - 1) // pad_to_multiple_of * pad_to_multiple_of
    return padded_lengths


def batch_by_length(lengths: Array, batch_tokens: int, pad_to_multiple_of: int) -> Iterator[tuple[Array, int]]:
    """Group windows into batches of about `batch_tokens` tokens. Yield each batch's window indices and padded length.

    The padded length of a window depends only on its own length, never on the other windows.
    """
    padded_lengths = compute_padded_lengths(lengths, pad_to_multiple_of)
    for padded_length in np.unique(padded_lengths).tolist():
        window_indices = np.flatnonzero(padded_lengths == padded_length)
        batch_count = min(len(window_indices), math.ceil(len(window_indices) * padded_length / batch_tokens))
        for batch_indices in np.array_split(window_indices, batch_count):
            yield batch_indices, padded_length


def pad_windows(
    tokenizer: Tokenizer, ids: Array, starts: Array, lengths: Array, padded_length: int
) -> tuple[Array, Array]:
    """Gather windows from the flat `ids` and add CLS, SEP and padding. Return ids and mask, (batch, padded_length)."""
    positions = np.arange(padded_length)
    mask = positions < lengths[:, None] + 2
    window_ids = ids.take(starts[:, None] + positions - 1, mode="clip")
    padded_ids = np.where(mask, window_ids, tokenizer.pad_token_id).astype(np.int64)
    padded_ids[:, 0] = tokenizer.cls_token_id
    padded_ids[np.arange(len(padded_ids)), lengths + 1] = tokenizer.sep_token_id
    return padded_ids, mask
