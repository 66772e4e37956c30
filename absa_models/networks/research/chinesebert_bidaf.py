"""ChineseBERT-BiDAF: a modified Transformer over the review and the aspect, then bidirectional attention flow.

The encoder with glyphs and pinyin is in `fusion.py`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from absa_models.networks.base import Classifier, ClassifierOutputs, validate_settings
from absa_models.networks.encoders import Encoder
from absa_models.networks.research.layers import (
    MASKED_LOGIT,
    SelfAttention,
    build_position_ids,
    compute_masked_mean,
    compute_masked_softmax,
    compute_weighted_sum,
)
from absa_models.spec import Role


@dataclass(frozen=True)
class BidafSettings:
    fusion: bool = True
    """Add glyphs and pinyin to a plain Chinese encoder. ChineseBERT itself always has them."""
    fonts: str = ""
    """Up to three font files, comma-separated. If empty, the installed Noto CJK fonts are used."""
    complex_order: bool = True
    compression: int = 3
    """The number of tokens compressed into one key and value. 1 is standard attention."""
    flow: str = "both"
    n_layers: int = 3
    n_heads: int = 12
    hidden_width: int = 1024
    head_dropout: float = 0.1

    def __post_init__(self) -> None:
        validate_settings(self, flow=("both", "to-aspect", "to-review"), n_layers=range(25))


class ComplexOrder(nn.Module):
    """Component `d` at position `p` becomes `r_d exp(i ω_d p)` (Wang et al. 2020), projected back to real numbers."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.frequencies = nn.Parameter(1e-4 ** (torch.arange(hidden_size) / hidden_size))
        self.project = nn.Linear(2 * hidden_size, hidden_size)

    def forward(self, hidden_states: Tensor) -> Tensor:
        angles = build_position_ids(hidden_states)[:, None] * self.frequencies
        projected: Tensor = self.project(
            torch.cat([hidden_states * angles.cos(), hidden_states * angles.sin()], dim=-1)
        )
        return projected


class TransformerBlock(nn.Module):
    """Memory-compressed attention and `W2 GELU(W1 x)`, each with a residual connection and a layer norm."""

    def __init__(self, hidden_size: int, settings: BidafSettings) -> None:
        super().__init__()
        self.attention = SelfAttention(hidden_size, settings.n_heads, settings.compression)
        self.feed = nn.Sequential(
            nn.Linear(hidden_size, settings.hidden_width), nn.GELU(), nn.Linear(settings.hidden_width, hidden_size)
        )
        self.attention_norm = nn.LayerNorm(hidden_size)
        self.feed_norm = nn.LayerNorm(hidden_size)
        self.dropout = nn.Dropout(settings.head_dropout)

    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        hidden_states = self.attention_norm(hidden_states + self.dropout(self.attention(hidden_states, mask)))
        output: Tensor = self.feed_norm(hidden_states + self.dropout(self.feed(hidden_states)))
        return output


class AttentionFlow(nn.Module):
    """Bidirectional attention flow (Seo et al. 2017) over `S_nm = w · [h_n; a_m; h_n * a_m]`."""

    def __init__(self, hidden_size: int, flow: str) -> None:
        super().__init__()
        self.flow = flow
        self.similarity = nn.Parameter(torch.randn(3, hidden_size) * (3 * hidden_size) ** -0.5)
        self.hidden_size = hidden_size * {"both": 4, "to-aspect": 3, "to-review": 2}[flow]

    def forward(self, review: Tensor, mask: Tensor, aspect: Tensor, aspect_mask: Tensor) -> Tensor:
        """Return `[h; ã; h * ã; h * h̃]`, (batch, n, self.hidden_size), omitting the terms of a disabled direction."""
        review_weight, aspect_weight, product_weight = self.similarity.unbind()
        review_scores = (review * review_weight).sum(-1)[:, :, None]
        scores = review_scores + (review * product_weight + aspect_weight) @ aspect.transpose(1, 2)
        scores = scores.float().masked_fill(~aspect_mask[:, None], MASKED_LOGIT)
        features = [review]
        if self.flow != "to-review":
            attended_aspect = scores.softmax(-1) @ aspect
            features += [attended_aspect, review * attended_aspect]
        if self.flow != "to-aspect":
            attended_review = compute_weighted_sum(compute_masked_softmax(scores.amax(-1), mask), review)
            features.append(review * attended_review[:, None])
        return torch.cat(features, dim=-1)


class ChineseBertBidaf(Classifier):
    Settings = BidafSettings
    role = Role.ASPECT
    head_learning_rate = 1e-4

    def __init__(self, encoder: Encoder, settings: BidafSettings, category_count: int) -> None:
        super().__init__(encoder, settings, category_count)
        hidden_size = encoder.hidden_size
        self.order = ComplexOrder(hidden_size) if settings.complex_order else nn.Identity()
        self.blocks = nn.ModuleList(TransformerBlock(hidden_size, settings) for _ in range(settings.n_layers))
        self.flow = AttentionFlow(hidden_size, settings.flow)
        self.classify = nn.Sequential(
            nn.Dropout(settings.head_dropout),
            nn.Linear(self.flow.hidden_size + hidden_size, hidden_size),
            nn.GELU(),
            nn.Linear(hidden_size, 3),
        )

    def forward(
        self, ids: Tensor, mask: Tensor, aspect_ids: Tensor, aspect_mask: Tensor, position: Tensor
    ) -> ClassifierOutputs:
        review = self._encode_sequence(ids, mask)
        aspect = self._encode_sequence(aspect_ids, aspect_mask)
        pooled_flow = compute_masked_mean(self.flow(review, mask, aspect, aspect_mask), mask)
        pooled_aspect = compute_masked_mean(aspect, aspect_mask)
        return ClassifierOutputs(logits=self.classify(torch.cat([pooled_flow, pooled_aspect], dim=-1)))

    def _encode_sequence(self, ids: Tensor, mask: Tensor) -> Tensor:
        hidden_states: Tensor = self.order(self.encoder(ids, mask))
        for block in self.blocks:
            hidden_states = block(hidden_states, mask)
        return hidden_states
