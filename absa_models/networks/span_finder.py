"""The head that finds spans of one type, and non-maximum suppression among its candidates."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from absa_models.networks.base import (
    UNLABELLED,
    find_nonzero_indices,
)

_END_FEATURE_SIZE = 32


class Spans(NamedTuple):
    """The batch row and the first and last token position of each span. Each field has the shape (spans,)."""

    window: Tensor
    first: Tensor
    last: Tensor


class SpanCandidates(NamedTuple):
    """Predicted spans, with the probability of each start token and of each exact span."""

    spans: Spans
    start_probabilities: Tensor
    span_probabilities: Tensor


class SpanFinder(nn.Module):
    """A head for one span type. It predicts start positions, and then an end position for each start."""

    def __init__(self, hidden_size: int, max_span_length: int, embedding_size: int) -> None:
        super().__init__()
        self.per_token = nn.Linear(hidden_size, 1 + _END_FEATURE_SIZE)
        self.from_first = nn.Linear(hidden_size, _END_FEATURE_SIZE)
        self.lengths = nn.Parameter(torch.zeros(max_span_length, _END_FEATURE_SIZE))
        self.end = nn.Linear(_END_FEATURE_SIZE, 1)
        self.describe = nn.Linear(2 * hidden_size, embedding_size)

    def forward(self, hidden_states: Tensor, word_mask: Tensor, min_start_probability: float) -> SpanCandidates:
        """Return each window's null span, and the best span for each likely start token. word_mask: (batch, n)."""
        features = self.per_token(hidden_states)
        is_cls = torch.arange(word_mask.shape[1], device=word_mask.device) == 0
        token_probabilities = torch.where(is_cls, 1.0, features[..., 0].float().sigmoid() * word_mask)
        window, first = find_nonzero_indices(token_probabilities > min_start_probability)
        end_logits = self._compute_end_logits(hidden_states, features, word_mask, window, first)
        end_probabilities, end_offsets = end_logits.softmax(-1).max(-1)
        is_null = first == 0
        start_probabilities = token_probabilities[window, first]
        return SpanCandidates(
            Spans(window, first, torch.where(is_null, 0, first + end_offsets)),
            start_probabilities,
            torch.where(is_null, 1.0, start_probabilities * end_probabilities),
        )

    def compute_loss(
        self, hidden_states: Tensor, word_mask: Tensor, is_labelled: Tensor, gold_spans: Spans, probabilities: Tensor
    ) -> Tensor:
        """Return the summed start and end loss. probabilities: (spans,), the soft label of each of `gold_spans`."""
        features = self.per_token(hidden_states)
        window, first, last, probabilities = (column[gold_spans.first > 0] for column in (*gold_spans, probabilities))
        start_targets = probabilities.new_zeros(word_mask.shape)
        start_targets = start_targets.index_put((window, first), probabilities, accumulate=True).clamp(max=1)
        loss_mask = word_mask & is_labelled[:, None]
        end_targets = (last - first).masked_fill(last - first >= len(self.lengths), UNLABELLED)
        end_logits = self._compute_end_logits(hidden_states, features, word_mask, window, first)
        end_loss = (F.cross_entropy(end_logits, end_targets, reduction="none") * probabilities).sum()
        start_loss = F.binary_cross_entropy_with_logits(
            features[..., 0].float(), start_targets, weight=loss_mask.float(), reduction="sum"
        )
        return end_loss + start_loss

    def embed_spans(self, hidden_states: Tensor, spans: Spans) -> Tensor:
        """Return an embedding of each span's first and last hidden state, (spans, embedding_size)."""
        first_states = hidden_states[spans.window, spans.first]
        last_states = hidden_states[spans.window, spans.last]
        embeddings: Tensor = self.describe(torch.cat([first_states, last_states], dim=-1))
        return embeddings

    def _compute_end_logits(
        self, hidden_states: Tensor, features: Tensor, word_mask: Tensor, window: Tensor, first: Tensor
    ) -> Tensor:
        """Return logits over the length of each span that starts at (`window`, `first`), (spans, max length)."""
        last = first[:, None] + torch.arange(len(self.lengths), device=first.device)
        # The last position is never a word, so spans that extend past the window are clamped to it and masked.
        last = last.clamp(max=word_mask.shape[1] - 1)
        end_features = features[..., 1:][window[:, None], last] + self.from_first(hidden_states[window, first])[:, None]
        logits: Tensor = self.end(F.relu(end_features + self.lengths))[..., 0].float()
        return logits.masked_fill(~word_mask[window[:, None], last], -1e4)


def merge_overlapping_spans(candidates: SpanCandidates, word_mask: Tensor, min_probability: float) -> SpanCandidates:
    """Keep the most probable span among overlapping `candidates`, with the sum of their start probabilities.

    An opinion with uncertain boundaries spreads its probability over several start tokens, and the sum restores it.
    A span whose sum does not exceed `min_probability` is dropped.
    """
    window, first, last = candidates.spans

    def gather_window_values(values: Tensor) -> Tensor:
        """Return (spans, n): for each span, the `values` of the candidates in its window at their start tokens."""
        return torch.zeros_like(word_mask, dtype=values.dtype).index_put((window, first), values)[window]

    positions = torch.arange(word_mask.shape[1], device=word_mask.device)
    overlap_mask = (positions <= last[:, None]) & (gather_window_values(last) >= first[:, None])
    max_probabilities = (gather_window_values(candidates.span_probabilities) * overlap_mask).amax(-1)
    summed_probabilities = (gather_window_values(candidates.start_probabilities) * overlap_mask).sum(-1).clamp(max=1.0)
    is_kept = (candidates.span_probabilities >= max_probabilities) & (summed_probabilities > min_probability)
    (indices,) = find_nonzero_indices(is_kept)
    spans = Spans(window[indices], first[indices], last[indices])
    return SpanCandidates(spans, summed_probabilities[indices], candidates.span_probabilities[indices])
