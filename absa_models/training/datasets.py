"""Datasets that batch labelled texts, with the same tokenizer and windows as inference."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from absa_models.arrays import Array, compute_offsets, concatenate_ranges
from absa_models.networks.base import UNLABELLED, ExtractionBatch, Network, PolarityBatch
from absa_models.networks.opinion_head import VERDICT_CLASS_COUNT
from absa_models.spec import TOPIC_EMBEDDING_SIZE, ModelSpec
from absa_models.text.classifier_inputs import build_labelled_inputs
from absa_models.text.tokenization import Tokenizer
from absa_models.text.windows import make_windows, pad_windows
from absa_models.training.soft_labels import (
    SoftOpinion,
    get_category_probabilities,
    get_confidence,
    get_safety_probability,
    get_soft_label,
)
from absa_schemas.labels import NO_TOPIC, POLARITIES, LabelledExample, Opinion, Span


class TrainingDataset:
    """The base class for a dataset of token windows."""

    lengths: Array
    """The token count of each window."""

    def build_batch(self, batch_indices: Array, device: str) -> ExtractionBatch | PolarityBatch:
        raise NotImplementedError

    def compute_loss(self, network: Network, batch_indices: Array, device: str) -> Tensor:
        return network.compute_loss(self.build_batch(batch_indices, device))

    def plan_batches(self, batch_tokens: int, seed: Sequence[int]) -> list[Array]:
        """Return the window indices of each batch of one epoch, grouped by similar length and shuffled."""
        rng = np.random.default_rng(seed)
        # Batch sizes depend only on the sorted lengths, so that every epoch has the same number of steps.
        batch_ids = np.cumsum(np.sort(self.lengths) + 2) // batch_tokens
        order = np.argsort(self.lengths * rng.uniform(0.92, 1.08, len(self.lengths)))
        batches = np.split(order, np.flatnonzero(np.diff(batch_ids)) + 1)
        return [batches[index] for index in rng.permutation(len(batches))]


class PolarityDataset(TrainingDataset):
    """The dataset for a polarity classifier. Each window has the label of its aspect or review."""

    def __init__(self, rows: Sequence[LabelledExample], tokenizer: Tokenizer, spec: ModelSpec) -> None:
        self._inputs, labels = build_labelled_inputs(rows, tokenizer, spec)
        self.lengths = self._inputs.lengths.sum(axis=1)
        self._labels = labels[self._inputs.example_indices]

    def build_batch(self, batch_indices: Array, device: str) -> PolarityBatch:
        inputs = [torch.as_tensor(array, device=device) for array in self._inputs.build_arrays(batch_indices)]
        return PolarityBatch(inputs, torch.as_tensor(self._labels[batch_indices], device=device))


class ExtractionDataset(TrainingDataset):
    """The dataset for an extractor. Each window has the opinions that it contains as targets."""

    def __init__(self, rows: Sequence[LabelledExample], tokenizer: Tokenizer, spec: ModelSpec) -> None:
        texts = [row.text for row in rows]
        self._tokenizer = tokenizer
        self._tokens = tokenizer(texts)
        self._windows = windows = make_windows(texts, self._tokens, spec.window)
        self.lengths = windows.lengths
        self._is_labelled = np.array([row.opinions is not None for row in rows])[windows.text_indices]
        review_labels = [POLARITIES.index(row.polarity) if row.polarity else UNLABELLED for row in rows]
        self._review_labels = np.array(review_labels)[windows.text_indices]

        opinions: list[Opinion] = []
        positions: list[tuple[int, ...]] = []
        target_counts, review_safety_labels = [], []
        has_several_windows = (np.bincount(windows.text_indices, minlength=len(rows)) > 1).tolist()
        for text_index, start, stop in zip(
            windows.text_indices.tolist(), windows.start.tolist(), windows.stop.tolist(), strict=True
        ):
            row = rows[text_index]
            window_opinions = self._align_opinions(row.opinions or (), start, stop)
            opinions += window_opinions.values()
            positions += window_opinions
            target_counts.append(len(window_opinions))
            review_safety_labels.append(
                _label_window_safety(row, window_opinions.values(), has_several_windows[text_index])
            )
        self._review_safety_labels = np.array(review_safety_labels, dtype=np.float32)
        # Columns: first and last aspect position, first and last opinion position.
        self._positions = np.array(positions, dtype=np.int64).reshape(-1, 4)
        self._target_offsets = compute_offsets(target_counts)
        self._targets = _build_opinion_targets(opinions, spec)

    def _align_opinions(self, opinions: Sequence[Opinion], start: int, stop: int) -> dict[tuple[int, ...], Opinion]:
        """Return the `opinions` in the window of tokens [start, stop), keyed by their four span positions."""
        opinions_by_positions: dict[tuple[int, ...], Opinion] = {}
        for opinion in opinions:
            aspect_positions = self._locate_span(opinion.aspect, start, stop)
            opinion_positions = self._locate_span(opinion.opinion, start, stop)
            # An aspect that lies in another window is implicit in this one.
            if opinion_positions[0] or (opinion.opinion is None and (aspect_positions[0] or opinion.aspect is None)):
                # Two teacher predictions can map to the same tokens. The one with the higher confidence is kept.
                positions = (*aspect_positions, *opinion_positions)
                previous = opinions_by_positions.get(positions, opinion)
                opinions_by_positions[positions] = max(opinion, previous, key=get_confidence)
        return opinions_by_positions

    def _locate_span(self, span: Span | None, start: int, stop: int) -> tuple[int, int]:
        """Return the first and last position of `span` in the window, or (0, 0) if it is not fully contained."""
        starts, ends = self._tokens.starts[start:stop], self._tokens.ends[start:stop]
        if span is None or span[0] < starts[0] or span[1] > ends[-1]:
            return 0, 0
        first = int(ends.searchsorted(span[0], "right")) + 1
        last = int(starts.searchsorted(span[1]))
        return (first, last) if first <= last else (0, 0)

    def build_batch(self, batch_indices: Array, device: str) -> ExtractionBatch:
        lengths = self.lengths[batch_indices]
        ids = self._tokens.ids[concatenate_ranges(self._windows.start[batch_indices], lengths)]
        return self._collate_windows(batch_indices, ids, np.ones(len(ids), dtype=bool), device)

    def _collate_windows(self, batch_indices: Array, ids: Array, keep_mask: Array, device: str) -> ExtractionBatch:
        """Return a batch without the tokens where `keep_mask` is false, with span positions shifted to match.

        `ids` and `keep_mask` have one element per token of the concatenated windows.
        """
        window_offsets = compute_offsets(self.lengths[batch_indices])
        kept_offsets = compute_offsets(keep_mask)
        lengths = np.diff(kept_offsets[window_offsets])
        padded_ids, mask = pad_windows(
            self._tokenizer, ids[keep_mask], kept_offsets[window_offsets[:-1]], lengths, lengths.max() + 2
        )
        target_counts = self._target_offsets[batch_indices + 1] - self._target_offsets[batch_indices]
        target_indices = concatenate_ranges(self._target_offsets[batch_indices], target_counts)
        window_indices = np.repeat(np.arange(len(batch_indices)), target_counts)
        window_starts = window_offsets[window_indices, None]
        positions = kept_offsets[window_starts + self._positions[target_indices]] - kept_offsets[window_starts]
        arrays = {
            "ids": padded_ids,
            "mask": mask,
            "labelled": self._is_labelled[batch_indices],
            "review": self._review_labels[batch_indices],
            "review_safety": self._review_safety_labels[batch_indices],
            "window": window_indices,
            "aspect": positions[:, :2],
            "opinion": positions[:, 2:],
        }
        arrays |= {name: column[target_indices] for name, column in self._targets.items()}
        return ExtractionBatch(**{name: torch.as_tensor(array, device=device) for name, array in arrays.items()})


def _label_window_safety(row: LabelledExample, opinions: Iterable[Opinion], has_several_windows: bool) -> float:
    """Return the probability that a window of `row`, which contains `opinions`, reports a safety issue."""
    row_probability = get_safety_probability(row)
    if row_probability is None:
        return UNLABELLED
    if not has_several_windows or not row_probability:
        return row_probability
    # Only the opinions show which of several windows has the issue.
    if not any(map(get_safety_probability, row.opinions or ())):
        return UNLABELLED
    total = sum((get_safety_probability(opinion) or 0.0) * get_confidence(opinion) for opinion in opinions)
    return min(total, row_probability)


def _build_opinion_targets(opinions: Sequence[Opinion], spec: ModelSpec) -> dict[str, Array]:
    """Return the fields of `ExtractionBatch` that have one row for each of `opinions`, except the positions."""
    category_ids = {name: index for index, name in enumerate(spec.categories)}
    topic_ids = {name: index for index, name in enumerate(spec.topics, VERDICT_CLASS_COUNT)}
    polarities = np.array([POLARITIES.index(opinion.polarity) for opinion in opinions], dtype=np.int64)
    category_probabilities = np.zeros((len(opinions), max(len(category_ids), 1)), dtype=np.float32)
    topics = np.full(len(opinions), UNLABELLED)
    embeddings = np.zeros((len(opinions), TOPIC_EMBEDDING_SIZE), dtype=np.float32)
    safety_probabilities = np.full(len(opinions), UNLABELLED, dtype=np.float32)
    for index, opinion in enumerate(opinions):
        for name, probability in get_category_probabilities(opinion).items():
            if name in category_ids:
                category_probabilities[index, category_ids[name]] = probability
        if opinion.topic is not None:
            topics[index] = polarities[index] if opinion.topic == NO_TOPIC else topic_ids.get(opinion.topic, UNLABELLED)
        if isinstance(opinion, SoftOpinion) and opinion.embedding is not None:
            embeddings[index] = opinion.embedding
        if (safety_probability := get_safety_probability(opinion)) is not None:
            safety_probabilities[index] = safety_probability
    return {
        "polarity": polarities,
        "soft_label": np.array([get_soft_label(opinion) for opinion in opinions], dtype=np.float32).reshape(-1, 3),
        "category_probabilities": category_probabilities,
        "topic": topics,
        "embedding": embeddings,
        "safety": safety_probabilities,
    }
