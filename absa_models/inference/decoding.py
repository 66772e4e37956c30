"""Vectorized decoding of a network's scored candidates into the reported opinions."""

from dataclasses import dataclass, fields

import numpy as np

from absa_models.arrays import Array, concatenate_ranges
from absa_models.text.tokenization import Tokens
from absa_models.text.windows import Windows
from absa_schemas.labels import POLARITIES, Opinion, Span


@dataclass(frozen=True)
class OpinionArrays:
    """Opinions as columns, with one row for each opinion.

    text: (rows,), text indices. aspect, opinion: (rows, 2), spans in code points, or (-1, -1) for no span.
    polarity: (rows, 3), probabilities. The other columns are those of `ExtractorOutputs`. For a network without
    that output, `topic` is -1, `safety` is 0, and `embedding` and `category_probabilities` have no columns.
    """

    text: Array
    aspect: Array
    opinion: Array
    score: Array
    polarity: Array
    category: Array
    topic: Array
    safety: Array
    embedding: Array
    category_probabilities: Array

    def __getitem__(self, rows: Array) -> "OpinionArrays":
        return OpinionArrays(*(getattr(self, column.name)[rows] for column in fields(self)))

    def compute_thresholds(self, threshold: float, complaint_share: float) -> Array:
        """Return the minimum score of each row: `threshold`, multiplied by `complaint_share` for a negative opinion."""
        return np.where(self.polarity.argmax(axis=1) == 0, threshold * complaint_share, threshold)

    def to_labels(self) -> list[Opinion]:
        """Return the rows in the label format, without categories."""
        polarities = [POLARITIES[index] for index in self.polarity.argmax(axis=1)]
        return list(map(Opinion, _convert_spans(self.aspect), _convert_spans(self.opinion), polarities))


@dataclass(frozen=True)
class ReviewArrays:
    """For each text, its polarity as an index into POLARITIES, and the probability that it reports a safety issue."""

    polarity: Array
    safety: Array


def _convert_spans(spans: Array) -> list[Span | None]:
    """Return the rows of `spans` as tuples, with None for (-1, -1)."""
    return [None if start < 0 else (start, end) for start, end in spans.tolist()]


def decode_opinions(
    outputs: dict[str, Array],
    windows: Windows,
    tokens: Tokens,
    threshold: float,
    complaint_share: float = 1.0,
    keep_overlapping: bool = False,
) -> OpinionArrays:
    """Return the opinions whose score reaches their threshold, sorted by text and offset.

    `outputs` has the concatenated outputs of all batches. `outputs["window"]` contains indices into `windows`.
    """
    window_indices = outputs["window"]
    positions = outputs["positions"]
    token_indices = np.maximum(windows.start[window_indices, None] + positions - 1, 0)
    anchors = np.where(positions[:, 2] > 0, token_indices[:, 2], token_indices[:, 0])
    is_owned = (windows.owned_start[window_indices] <= anchors) & (anchors < windows.owned_stop[window_indices])
    spans = np.empty_like(token_indices)
    spans[:, 0::2] = tokens.starts[token_indices[:, 0::2]]
    spans[:, 1::2] = tokens.ends[token_indices[:, 1::2]]
    spans[positions == 0] = -1
    candidates = OpinionArrays(
        text=windows.text_indices[window_indices],
        aspect=spans[:, :2],
        opinion=spans[:, 2:],
        score=outputs["score"],
        polarity=outputs["polarity"],
        category=outputs["category"],
        topic=outputs.get("topic", np.full(len(spans), -1)),
        safety=outputs.get("safety", np.zeros(len(spans))),
        embedding=outputs.get("embedding", np.zeros((len(spans), 0))),
        category_probabilities=outputs.get("category_probabilities", np.zeros((len(spans), 0))),
    )
    thresholds = candidates.compute_thresholds(threshold, complaint_share)
    kept_indices = np.flatnonzero(is_owned & (candidates.score >= thresholds))
    kept_indices = kept_indices[np.lexsort((-candidates.score[kept_indices], candidates.text[kept_indices]))]
    if not keep_overlapping:
        kept_indices = kept_indices[_suppress_overlaps(candidates[kept_indices], window_indices[kept_indices])]
    opinions = candidates[kept_indices]
    start_offsets = np.where(opinions.opinion[:, 0] < 0, opinions.aspect[:, 0], opinions.opinion[:, 0])
    return opinions[np.lexsort((opinions.aspect[:, 0], start_offsets, opinions.text))]


def _suppress_overlaps(candidates: OpinionArrays, window_indices: Array) -> Array:
    """Return a mask of the `candidates` that conflict with no higher-scoring candidate in the same window.

    `candidates` must be sorted by descending score within each text.
    """
    order = np.argsort(window_indices, kind="stable")
    group_starts = np.searchsorted(window_indices[order], window_indices[order])
    ranks = np.arange(len(order)) - group_starts
    # Pair each candidate with every higher-scoring candidate in its window.
    lower_indices = np.repeat(order, ranks)
    higher_indices = order[concatenate_ranges(group_starts, ranks)]
    aspects_equal, aspects_overlap, aspect_missing = _compare_spans(
        candidates.aspect[lower_indices], candidates.aspect[higher_indices]
    )
    opinions_equal, opinions_overlap, opinion_missing = _compare_spans(
        candidates.opinion[lower_indices], candidates.opinion[higher_indices]
    )
    opinions_conflict = opinions_overlap & (~opinions_equal | aspects_overlap | aspect_missing)
    aspects_conflict = aspects_overlap & (~aspects_equal | opinion_missing)
    keep_mask = np.ones(len(order), dtype=bool)
    keep_mask[lower_indices[opinions_conflict | aspects_conflict]] = False
    return keep_mask


def _compare_spans(left: Array, right: Array) -> tuple[Array, Array, Array]:
    """Return, for each row, whether the two spans are equal, whether they overlap, and whether either is missing."""
    is_equal = (left == right).all(axis=1)
    is_overlapping = (left[:, 0] < right[:, 1]) & (right[:, 0] < left[:, 1])
    is_missing = (left[:, 0] < 0) | (right[:, 0] < 0)
    return is_equal, is_overlapping, is_missing
