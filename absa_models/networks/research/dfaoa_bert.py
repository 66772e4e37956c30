"""DFAOA-BERT: local and global features under attention over attention (Xiao et al. 2021, 10.11992/tis.202012024)."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from absa_models.networks.base import Classifier, ClassifierOutputs, validate_settings
from absa_models.networks.encoders import Encoder
from absa_models.networks.research.layers import (
    SelfAttention,
    build_position_ids,
    compute_masked_mean,
    compute_masked_softmax,
    compute_relative_distance,
    compute_weighted_sum,
    concatenate_sequences,
)
from absa_models.spec import Role


@dataclass(frozen=True)
class DfaoaSettings:
    extractors: str = "both"
    shared_encoder: bool = False
    aspect_in_context: bool = True
    """Take the aspect's hidden states from its sentence. If false, encode the aspect alone, as the paper does."""
    self_attention: bool = True
    dynamic_weighting: bool = True
    attention_over_attention: bool = True
    """If false, use the mean of the context's hidden states."""
    distance_threshold: int = 3
    n_heads: int = 12
    hidden_width: int = 150
    head_dropout: float = 0.1

    def __post_init__(self) -> None:
        validate_settings(self, extractors=("both", "local", "global"), distance_threshold=range(512))


def compute_context_weights(mask: Tensor, position: Tensor, threshold: int) -> Tensor:
    """Return (batch, n) weights: 1 within `threshold` of the aspect, then decreasing linearly with distance.

    Every token has weight 1 for an aspect with no `position`.
    """
    first_index, last_index = position[:, :1], position[:, 1:]
    distances = compute_relative_distance(build_position_ids(mask), first_index, last_index)
    excess_distances = (distances - threshold).clamp(min=0) * (first_index > 0)
    return (1 - excess_distances / mask.sum(1, keepdim=True)) * mask


def compute_aoa_weights(context: Tensor, aspect: Tensor, context_mask: Tensor, aspect_mask: Tensor) -> Tensor:
    """Return attention-over-attention weights for the `context` tokens, with the symbols of Cui et al. 2017.

    context: (batch, n, hidden_size); aspect: (batch, m, hidden_size). Returns (batch, n), summing to 1.
    """
    scores = context @ aspect.transpose(1, 2)
    alpha = compute_masked_softmax(scores, context_mask[:, :, None], dim=1)
    beta = compute_masked_mean(compute_masked_softmax(scores, aspect_mask[:, None], dim=2), context_mask)
    return (alpha * beta[:, None]).sum(-1)


class FeatureExtractor(nn.Module):
    """Self-attention, context weighting, a BiLSTM and attention over attention."""

    def __init__(self, input_size: int, settings: DfaoaSettings) -> None:
        super().__init__()
        self.settings = settings
        self.dropout = nn.Dropout(settings.head_dropout)
        self.attention = SelfAttention(input_size, settings.n_heads) if settings.self_attention else None
        self.lstm = nn.LSTM(input_size, settings.hidden_width, batch_first=True, bidirectional=True)

    def forward(
        self, context: Tensor, mask: Tensor, weights: Tensor, aspect: Tensor | None, aspect_mask: Tensor
    ) -> Tensor:
        """Return the pooled features, (batch, 2 × hidden_width).

        context: (batch, n, input_size); weights: (batch, n); aspect: (batch, m, input_size).
        If `aspect` is None, `aspect_mask` selects it from `context`, and its mean hidden state is added to the result.
        """
        context = self._encode_sequence(context, mask, weights)
        if not self.settings.attention_over_attention:
            return compute_masked_mean(context, mask)
        aspect_states = context if aspect is None else self._encode_sequence(aspect, aspect_mask, aspect_mask)
        features = compute_weighted_sum(compute_aoa_weights(context, aspect_states, mask, aspect_mask), context)
        if aspect is None:
            return features + compute_masked_mean(context, aspect_mask)
        return features

    def _encode_sequence(self, hidden_states: Tensor, mask: Tensor, weights: Tensor) -> Tensor:
        hidden_states = self.dropout(hidden_states)
        if self.attention is not None:
            # Without the residual connection, untrained attention maps every token to the mean of all tokens.
            hidden_states = hidden_states + self.attention(hidden_states, mask).tanh()
        weighted_states = hidden_states.float() * weights[..., None]
        packed_inputs = pack_padded_sequence(weighted_states, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        packed_outputs, _ = self.lstm(packed_inputs)
        outputs, _ = pad_packed_sequence(packed_outputs, batch_first=True, total_length=mask.shape[1])
        return outputs.float()


class DfaoaBert(Classifier):
    Settings = DfaoaSettings
    role = Role.ASPECT
    exportable = False
    head_learning_rate = 4e-4

    def __init__(self, encoder: Encoder, settings: DfaoaSettings, category_count: int) -> None:
        super().__init__(encoder, settings, category_count)
        self.settings = settings
        has_both_branches = settings.extractors == "both"
        self.global_encoder = copy.deepcopy(encoder) if has_both_branches and not settings.shared_encoder else None
        # `near` is the local branch and `whole` is the global branch. Stored tensor names contain both.
        self.near = FeatureExtractor(encoder.hidden_size, settings) if settings.extractors != "global" else None
        self.whole = FeatureExtractor(encoder.hidden_size, settings) if settings.extractors != "local" else None
        self.classify = nn.Linear((4 if has_both_branches else 2) * settings.hidden_width, 3)

    def forward(
        self, ids: Tensor, mask: Tensor, aspect_ids: Tensor, aspect_mask: Tensor, position: Tensor
    ) -> ClassifierOutputs:
        features = []
        encoder = self.encoder
        in_context = self.settings.aspect_in_context
        aspect = None if in_context else encoder(aspect_ids, aspect_mask)
        if self.near is not None:
            weights = mask
            if self.settings.dynamic_weighting:
                weights = compute_context_weights(mask, position, self.settings.distance_threshold)
            term_mask = _build_term_mask(position, default_mask=mask) if in_context else aspect_mask
            features.append(self.near(encoder(ids, mask), mask, weights, aspect, term_mask))
        if self.global_encoder is not None:
            encoder = self.global_encoder
            aspect = None if in_context else encoder(aspect_ids, aspect_mask)
        if self.whole is not None:
            pair_ids, pair_mask, segment_mask = concatenate_sequences(ids, mask, aspect_ids, aspect_mask)
            term_mask = _build_term_mask(position, default_mask=segment_mask) if in_context else aspect_mask
            pair_states = encoder.encode_pair(pair_ids, pair_mask, segment_mask)
            features.append(self.whole(pair_states, pair_mask, pair_mask, aspect, term_mask))
        return ClassifierOutputs(logits=self.classify(torch.cat(features, dim=-1)))


def _build_term_mask(position: Tensor, default_mask: Tensor) -> Tensor:
    """Return a (batch, n) mask of the aspect's tokens, or `default_mask` for an aspect with no `position`."""
    position_ids = build_position_ids(default_mask)
    first_index, last_index = position[:, :1], position[:, 1:]
    return torch.where(first_index > 0, (first_index <= position_ids) & (position_ids <= last_index), default_mask)
