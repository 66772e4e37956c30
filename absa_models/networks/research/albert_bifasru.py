"""ALBERT-BiFASRU-AT (梅侠峰 et al.): simple recurrent units with built-in fast attention, then attention pooling."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from absa_models.networks.base import Classifier, ClassifierOutputs, validate_settings
from absa_models.networks.encoders import Encoder
from absa_models.networks.research.layers import (
    MASKED_LOGIT,
    AttentionPooling,
    compute_exact_attention,
    compute_masked_mean,
    merge_heads,
    reverse_backward_direction,
    split_heads,
    to_time_major,
    validate_head_count,
)
from absa_models.spec import Role


@dataclass(frozen=True)
class BifasruSettings:
    n_layers: int = 8
    attention: str = "fast"
    """`fast` is FAVOR+ attention, `exact` is SRU++, and `none` is the plain SRU."""
    attention_every: int = 2
    """The interval between layers with attention, counted from the last layer, which always has it."""
    attention_pooling: bool = True
    hidden_width: int = 256
    attention_width: int = 512
    n_heads: int = 8
    n_features: int = 128
    """The number of random features in fast attention."""
    head_dropout: float = 0.3

    def __post_init__(self) -> None:
        validate_settings(self, attention=("fast", "exact", "none"))


class FastAttention(nn.Module):
    """FAVOR+ (Choromanski et al. 2021): softmax attention estimated in linear time from positive random features."""

    omega: Tensor

    def __init__(self, head_size: int, feature_count: int) -> None:
        super().__init__()
        block_count = math.ceil(feature_count / head_size)
        orthogonal, triangular = torch.linalg.qr(torch.randn(block_count, head_size, head_size))
        # The signs make each orthogonal block uniformly distributed, and the norms make each row Gaussian.
        signs = triangular.diagonal(dim1=1, dim2=2).sign()
        directions = (orthogonal * signs[:, None]).flatten(0, 1)[:feature_count]
        norms = torch.randn(feature_count, head_size).norm(dim=1, keepdim=True)
        # Stored with the weights, so that every worker computes the same estimate.
        self.register_buffer("omega", directions * norms)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        """Estimate `compute_exact_attention`, with the same shapes."""
        log_query = self._compute_log_features(query)
        log_key = self._compute_log_features(key).masked_fill(~mask[:, None, :, None], MASKED_LOGIT)
        # φ(Q) (φ(K)ᵀ V) / (φ(Q) φ(K)ᵀ 1) as two softmaxes, so that no exponential overflows or underflows.
        feature_values = log_key.softmax(2).transpose(2, 3) @ value
        return (log_query + log_key.logsumexp(2, keepdim=True)).softmax(-1) @ feature_values

    def _compute_log_features(self, hidden_states: Tensor) -> Tensor:
        """Return `log φ(hidden_states)` up to a constant, (batch, head_count, n, feature_count)."""
        scaled_states = hidden_states.float() * hidden_states.shape[-1] ** -0.25
        log_features: Tensor = scaled_states @ self.omega.T - scaled_states.square().sum(-1, keepdim=True) / 2
        return log_features


class BuiltInAttention(nn.Module):
    """`Q + α A`, where keys and values are projections of `Q` (Lei 2021)."""

    def __init__(self, settings: BifasruSettings) -> None:
        super().__init__()
        attention_size = settings.attention_width
        self.head_count = settings.n_heads
        validate_head_count(attention_size, self.head_count)
        self.key = nn.Linear(attention_size, attention_size, bias=False)
        self.value = nn.Linear(attention_size, attention_size, bias=False)
        self.alpha = nn.Parameter(torch.zeros(1))
        head_size = attention_size // self.head_count
        is_fast = settings.attention == "fast"
        self.attend = FastAttention(head_size, settings.n_features) if is_fast else compute_exact_attention

    def forward(self, query: Tensor, mask: Tensor) -> Tensor:
        projections = (query, self.key(query), self.value(query))
        query_heads, key_heads, value_heads = (split_heads(projection, self.head_count) for projection in projections)
        return query + self.alpha * merge_heads(self.attend(query_heads, key_heads, value_heads, mask))


class SruLayer(nn.Module):
    """A bidirectional simple recurrent unit (Lei et al. 2018). Every matrix product is outside the time loop."""

    def __init__(self, input_size: int, settings: BifasruSettings, has_attention: bool) -> None:
        super().__init__()
        hidden_size = settings.hidden_width
        self.dropout = nn.Dropout(settings.head_dropout)
        self.query = nn.Linear(input_size, settings.attention_width, bias=False)
        self.attention = BuiltInAttention(settings) if has_attention else None
        # For each direction: the candidate, the forget gate and the reset gate.
        self.project = nn.Linear(settings.attention_width, 2 * 3 * hidden_size, bias=False)
        output_size = 2 * hidden_size
        self.skip = nn.Identity() if input_size == output_size else nn.Linear(input_size, output_size, bias=False)
        self.v_forget = nn.Parameter(torch.zeros(2, hidden_size))
        self.b_forget = nn.Parameter(torch.zeros(2, hidden_size))
        self.v_reset = nn.Parameter(torch.zeros(2, hidden_size))
        # The negative bias favours the skip connection, so that a deep stack initially preserves the encoder's output.
        self.b_reset = nn.Parameter(torch.full((2, hidden_size), -1.0))

    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        """Return the outputs of both directions, (batch, n, 2 × hidden_size)."""
        query = self.query(self.dropout(hidden_states))
        if self.attention is not None:
            query = self.attention(query, mask)
        candidates, forget_logits, reset_logits = self.project(query).float().unflatten(-1, (2, 3, -1)).unbind(3)
        cells = [torch.zeros_like(candidates[:, 0])]
        inputs = torch.cat([candidates, forget_logits + self.b_forget], dim=-1)
        for step_inputs, step_mask in to_time_major(inputs, mask):
            candidate, forget_logit = step_inputs.chunk(2, dim=-1)
            forget_gate = torch.addcmul(forget_logit, self.v_forget, cells[-1]).sigmoid()
            cells.append(torch.lerp(candidate, cells[-1], forget_gate) * step_mask)
        stacked_cells = torch.stack(cells, dim=1)
        previous_cells = reverse_backward_direction(stacked_cells[:, :-1])
        current_cells = reverse_backward_direction(stacked_cells[:, 1:])
        reset_gate = (reset_logits + self.v_reset * previous_cells + self.b_reset).sigmoid().flatten(2)
        output: Tensor = reset_gate * current_cells.flatten(2) + (1 - reset_gate) * self.skip(hidden_states)
        return output


class AlbertBifasru(Classifier):
    Settings = BifasruSettings
    role = Role.REVIEW
    exportable = False
    head_learning_rate = 3e-4
    uses_radam = True

    def __init__(self, encoder: Encoder, settings: BifasruSettings, category_count: int) -> None:
        super().__init__(encoder, settings, category_count)
        output_size = 2 * settings.hidden_width
        self.layers = nn.ModuleList()
        for layer_index in range(settings.n_layers):
            input_size = encoder.hidden_size if layer_index == 0 else output_size
            remaining_layer_count = settings.n_layers - 1 - layer_index
            has_attention = settings.attention != "none" and remaining_layer_count % settings.attention_every == 0
            self.layers.append(SruLayer(input_size, settings, has_attention))
        # Each layer's gates attenuate its input, so the activations of a deep stack vanish without normalization.
        self.norms = nn.ModuleList(nn.LayerNorm(output_size) for _ in self.layers)
        self.pool = AttentionPooling(output_size) if settings.attention_pooling else compute_masked_mean
        self.classify = nn.Sequential(nn.Dropout(settings.head_dropout), nn.Linear(output_size, 3))

    def forward(self, ids: Tensor, mask: Tensor) -> ClassifierOutputs:
        hidden_states = self.encoder(ids, mask)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            hidden_states = norm(layer(hidden_states, mask))
        return ClassifierOutputs(logits=self.classify(self.pool(hidden_states, mask)))
