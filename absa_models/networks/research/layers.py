"""Layers that several architectures share. A mask is true on tokens and false on the padding after them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from absa_schemas.errors import AbsaError

MASKED_LOGIT = -1e9


def compute_masked_softmax(scores: Tensor, mask: Tensor, dim: int = -1) -> Tensor:
    """Return the float32 softmax of `scores` along `dim`, excluding the positions where `mask` is false."""
    return scores.float().masked_fill(~mask, MASKED_LOGIT).softmax(dim)


def compute_weighted_sum(weights: Tensor, hidden_states: Tensor) -> Tensor:
    """Sum `hidden_states`, (batch, n, hidden_size), with `weights`, (batch, n), into (batch, hidden_size)."""
    return (weights[..., None] * hidden_states).sum(1)


def compute_masked_mean(hidden_states: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `hidden_states` over the positions where `mask` is true, (batch, hidden_size)."""
    return compute_weighted_sum(mask.float() / mask.sum(1, keepdim=True), hidden_states)


def build_position_ids(sequences: Tensor) -> Tensor:
    """Return the positions 0 to n - 1 for `sequences` of shape (batch, n, ...)."""
    return torch.arange(sequences.shape[1], device=sequences.device)


def compute_relative_distance(position_ids: Tensor, first_index: Tensor, last_index: Tensor) -> Tensor:
    """Return the semantic relative distance (Zeng et al. 2019) from `position_ids` to a term.

    The term spans `first_index` to `last_index`, inclusive. The arguments broadcast.
    """
    half_length = (last_index - first_index + 1) // 2
    return (position_ids - (first_index + half_length)).abs() - half_length


def concatenate_sequences(
    ids: Tensor, mask: Tensor, aspect_ids: Tensor, aspect_mask: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the ids, the mask and the second-segment mask of `[CLS] context [SEP] aspect [SEP]`.

    ids, mask: (batch, n); aspect_ids, aspect_mask: (batch, m). Each result is (batch, n + m - 1).
    """
    concatenated_ids = torch.cat([ids, aspect_ids[:, 1:]], dim=1)
    position_ids = build_position_ids(concatenated_ids)[None]
    context_length = mask.sum(1, keepdim=True)
    pair_mask = position_ids < context_length + aspect_mask.sum(1, keepdim=True) - 1
    segment_mask = pair_mask & (position_ids >= context_length)
    source_indices = torch.where(segment_mask, position_ids - context_length + ids.shape[1], position_ids)
    return concatenated_ids.gather(1, source_indices) * pair_mask, pair_mask, segment_mask


def reverse_backward_direction(steps: Tensor) -> Tensor:
    """Reverse the time axis of the backward direction, so that one loop computes both directions.

    steps: (batch, n, 2, hidden_size).
    """
    return torch.stack([steps[:, :, 0], steps[:, :, 1].flip(1)], dim=2)


def to_time_major(inputs: Tensor, mask: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return each time step's inputs, (batch, 2, input_size), and mask, (batch, 2, 1).

    The backward direction is reversed, so its padding comes first.
    """
    step_masks = reverse_backward_direction(mask[:, :, None, None].expand(-1, -1, 2, 1))
    return list(zip(reverse_backward_direction(inputs).unbind(1), step_masks.unbind(1), strict=True))


def validate_head_count(hidden_size: int, head_count: int) -> None:
    if hidden_size % head_count:
        raise AbsaError(
            f"hidden size {hidden_size} is not divisible by n_heads={head_count}. "
            f"Set n_heads to a divisor of {hidden_size}."
        )


def split_heads(hidden_states: Tensor, head_count: int) -> Tensor:
    """Reshape (batch, n, hidden_size) to (batch, head_count, n, hidden_size / head_count)."""
    heads: Tensor = hidden_states.unflatten(-1, (head_count, -1))
    return heads.transpose(1, 2)


def merge_heads(heads: Tensor) -> Tensor:
    """Reshape (batch, head_count, n, head_size) to (batch, n, head_count × head_size)."""
    return heads.transpose(1, 2).flatten(2)


def compute_exact_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Return scaled dot-product attention.

    query, key, value: (batch, head_count, n, head_size); mask: (batch, key_count).
    """
    scores = (query * query.shape[-1] ** -0.5) @ key.transpose(-1, -2)
    return compute_masked_softmax(scores, mask[:, None, None]) @ value


class SelfAttention(nn.Module):
    """Multi-head attention. With a `stride` above 1, a convolution compresses keys and values (Liu et al. 2018)."""

    def __init__(self, hidden_size: int, head_count: int, stride: int = 1) -> None:
        super().__init__()
        validate_head_count(hidden_size, head_count)
        self.head_count = head_count
        self.stride = stride
        self.query = nn.Linear(hidden_size, hidden_size)
        self.key = nn.Linear(hidden_size, hidden_size)
        self.value = nn.Linear(hidden_size, hidden_size)
        self.merge = nn.Linear(hidden_size, hidden_size)
        self.compress = nn.Conv1d(hidden_size, hidden_size, stride, stride) if stride > 1 else None

    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        key = self.key(hidden_states)
        value = self.value(hidden_states)
        if self.compress is not None:
            key = self.compress(self._pad_last_block(key, mask)).transpose(1, 2)
            value = self.compress(self._pad_last_block(value, mask)).transpose(1, 2)
            # A block is unmasked if its first token is.
            mask = mask[:, :: self.stride]
        query = self.query(hidden_states)
        query, key, value = (split_heads(projection, self.head_count) for projection in (query, key, value))
        output: Tensor = self.merge(merge_heads(compute_exact_attention(query, key, value, mask)))
        return output

    def _pad_last_block(self, projection: Tensor, mask: Tensor) -> Tensor:
        """Return (batch, hidden_size, n + stride - 1), with zeros that complete the last block of `stride` tokens."""
        return F.pad((projection * mask[..., None]).transpose(1, 2), (0, self.stride - 1))


class AttentionPooling(nn.Module):
    """The sum of the hidden states `h`, weighted by the softmax of `w · tanh(W h + b)`."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(hidden_size, hidden_size)
        self.score = nn.Linear(hidden_size, 1, bias=False)

    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        scores = self.score(self.hidden(hidden_states).tanh())[..., 0]
        return compute_weighted_sum(compute_masked_softmax(scores, mask), hidden_states)
