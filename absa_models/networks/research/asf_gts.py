"""ASF-GTS: grid tagging with an adaptive span mask (陈林颖 et al., 面向方面的自适应跨度特征的细粒度意见元组提取).

The paper's mask needs the gold pairs. Here a first pass predicts them, and a second pass tags the masked words.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from absa_models.networks.base import (
    UNLABELLED,
    ExtractionBatch,
    ExtractorOutputs,
    Network,
    compute_word_mask,
    find_nonzero_indices,
    validate_settings,
)
from absa_models.networks.encoders import Encoder
from absa_models.networks.research.grid import (
    ASPECT,
    NONE,
    OPINION,
    PAIR,
    DecodedTerms,
    GridTagger,
    aggregate_between_terms,
    build_gold_tags,
    build_upper_triangle_mask,
    decode_terms,
    mirror_grid,
)
from absa_models.networks.research.layers import build_position_ids, compute_relative_distance
from absa_models.text.token_features import CONTINUATION_FLAG


@dataclass(frozen=True)
class AsfGtsSettings:
    labels: str = "triplets"
    mask: str = "span"
    """`span` is the paper's mask, `cdm` is its control (context dynamic mask), and `none` is plain GTS."""
    mask_floor: float = 0.5
    """The factor on a masked word's hidden state. At 0, the second pass cannot recover a pair missed by the first."""
    cdm_threshold: int = 5
    n_hops: int = 1
    tag_weight: int = 3
    """The loss weight of a tagged cell, relative to a NONE cell. The paper uses 1."""
    head_dropout: float = 0.1
    train_on_gold_mask: bool = False
    """Train with the mask of the gold pairs, as the paper does. Inference always uses the predicted mask."""

    def __post_init__(self) -> None:
        validate_settings(
            self, labels=("triplets", "pairs"), mask=("span", "cdm", "none"), n_hops=range(9), cdm_threshold=range(512)
        )


def compute_span_mask(terms: DecodedTerms) -> Tensor:
    """Return a (batch, n) mask from the first to the last word of each pair, and so of pairs that share a term."""
    position_ids = build_position_ids(terms.last_index)
    pair_ends = torch.maximum(terms.last_index[:, :, None], terms.last_index[:, None])
    span_ends = torch.where(terms.is_pair | terms.is_pair.transpose(1, 2), pair_ends, -1).amax(2)
    return ((position_ids[:, None] <= position_ids) & (position_ids <= span_ends[:, :, None])).any(1)


def compute_context_mask(terms: DecodedTerms, threshold: int) -> Tensor:
    """Return a (batch, n) mask of the words whose relative distance to any aspect is at most `threshold`."""
    position_ids = build_position_ids(terms.last_index)
    distances = compute_relative_distance(position_ids, position_ids[:, None], terms.last_index[:, :, None])
    return ((distances <= threshold) & terms.is_aspect[:, :, None]).any(1)


class AsfGts(Network):
    Settings = AsfGtsSettings

    def __init__(self, encoder: Encoder, settings: AsfGtsSettings, category_count: int) -> None:
        super().__init__(encoder, settings, category_count)
        self.settings = settings
        self.tag_count = PAIR + (3 if settings.labels == "triplets" else 1)
        self.tagger = GridTagger(encoder.hidden_size, self.tag_count, settings.n_hops)

    def forward(self, ids: Tensor, mask: Tensor) -> ExtractorOutputs:
        word_states, word_mask, token_indices = self._encode_words(ids, mask)
        logits = self._run_tagging_passes(word_states, word_mask)[-1]
        return self._decode_pairs(logits, word_mask, token_indices)

    def forward_with_gold_mask(self, batch: ExtractionBatch) -> ExtractorOutputs:
        """Run `forward` with the mask of the gold pairs. This leaks the labels, so use it only to measure that leak."""
        word_states, word_mask, token_indices = self._encode_words(batch.ids, batch.mask)
        gold_tags = self._build_gold_grid(batch, word_mask, token_indices)
        logits = self._run_tagging_passes(word_states, word_mask, gold_tags)[-1]
        return self._decode_pairs(logits, word_mask, token_indices)

    def compute_loss(self, batch: ExtractionBatch) -> Tensor:
        word_states, word_mask, token_indices = self._encode_words(batch.ids, batch.mask)
        gold_tags = self._build_gold_grid(batch, word_mask, token_indices)
        mask_tags = gold_tags if self.settings.train_on_gold_mask else None
        pass_logits = self._run_tagging_passes(word_states, word_mask, mask_tags)
        loss_mask = build_upper_triangle_mask(word_mask) & batch.labelled[:, None, None]
        targets = gold_tags.masked_fill(~loss_mask, UNLABELLED).flatten()
        tag_ids = torch.arange(self.tag_count, device=gold_tags.device)
        weights = torch.where(tag_ids == NONE, 1.0, self.settings.tag_weight)
        losses = [F.cross_entropy(logits.flatten(0, 2), targets, weights, reduction="sum") for logits in pass_logits]
        return torch.stack(losses).mean() / word_mask.sum()

    def _encode_words(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each word's first-token hidden state (left-aligned), the word mask, and those tokens' indices."""
        is_continuation = ids // CONTINUATION_FLAG % 2
        position_ids = build_position_ids(mask)
        hidden_states = self.encoder(ids - is_continuation * CONTINUATION_FLAG, mask)
        hidden_states = F.dropout(hidden_states, self.settings.head_dropout, self.training)
        # A window may begin in the middle of a word.
        is_word_start = compute_word_mask(mask) & ((is_continuation == 0) | (position_ids == 1))
        # (batch, word, token)
        is_first_token = is_word_start[:, None] & (is_word_start.long().cumsum(1)[:, None] == position_ids[:, None] + 1)
        token_indices = (is_first_token * position_ids).sum(-1)
        word_states = hidden_states.gather(1, token_indices[..., None].expand_as(hidden_states))
        return word_states, token_indices > 0, token_indices

    def _run_tagging_passes(
        self, word_states: Tensor, word_mask: Tensor, gold_tags: Tensor | None = None
    ) -> list[Tensor]:
        """Return the grid logits of the unmasked words and then, unless the mask is `none`, of the masked words."""
        first_logits: Tensor = self.tagger(word_states, word_mask)
        if self.settings.mask == "none":
            return [first_logits]
        tag_scores = first_logits.detach() if gold_tags is None else F.one_hot(gold_tags, self.tag_count)
        terms = decode_terms(tag_scores, word_mask)
        if self.settings.mask == "span":
            keep_mask = compute_span_mask(terms)
        else:
            keep_mask = compute_context_mask(terms, self.settings.cdm_threshold)
        # A window whose `keep_mask` is empty keeps all its words.
        keep_mask = keep_mask | ~keep_mask.any(1, keepdim=True)
        word_weights = torch.where(keep_mask, 1.0, self.settings.mask_floor)
        return [first_logits, self.tagger(word_states * word_weights[..., None], word_mask)]

    def _build_gold_grid(self, batch: ExtractionBatch, word_mask: Tensor, token_indices: Tensor) -> Tensor:
        """Convert the token spans of `batch` to word spans, and return their tags, (batch, n, n)."""
        word_starts = token_indices[batch.window, None]
        is_word = word_mask[batch.window, None]
        aspect_spans = ((word_starts <= batch.aspect[..., None]) & is_word).sum(-1) - 1
        opinion_spans = ((word_starts <= batch.opinion[..., None]) & is_word).sum(-1) - 1
        pair_tags = PAIR + batch.polarity % (self.tag_count - PAIR)
        return build_gold_tags(word_mask, batch.window, aspect_spans, opinion_spans, pair_tags)

    def _decode_pairs(self, logits: Tensor, word_mask: Tensor, token_indices: Tensor) -> ExtractorOutputs:
        """Decode `logits`. A pair's score is the product of the mean probabilities of its two terms and their link."""
        terms = decode_terms(logits, word_mask)
        probabilities = mirror_grid(logits).softmax(-1)
        position_ids = build_position_ids(word_mask)
        window, aspect_start, opinion_start = find_nonzero_indices(terms.is_pair)
        word_weights = terms.membership / terms.membership.sum(-1, keepdim=True).clamp(min=1)
        term_probabilities = (word_weights @ probabilities[:, position_ids, position_ids]).float()
        link_grid = aggregate_between_terms(word_weights, probabilities[..., PAIR:].permute(0, 3, 1, 2))
        link_probabilities = link_grid.permute(0, 2, 3, 1)[window, aspect_start, opinion_start]
        aspect_probability = term_probabilities[..., ASPECT][window, aspect_start]
        opinion_probability = term_probabilities[..., OPINION][window, opinion_start]
        score = aspect_probability * opinion_probability * link_probabilities.sum(-1)
        if self.settings.labels == "triplets":
            # Polarity is a majority vote of the cells. Probabilities add less than one vote, so they only break ties.
            votes = terms.votes.permute(0, 2, 3, 1)[window, aspect_start, opinion_start]
            votes = votes + link_probabilities / link_probabilities.sum(-1, keepdim=True)
        else:
            votes = torch.ones_like(link_probabilities) * link_probabilities.new_tensor([0.33, 0.34, 0.33])
        aspect_end = terms.last_index[window, aspect_start]
        opinion_end = terms.last_index[window, opinion_start]
        boundaries = (aspect_start, aspect_end, opinion_start, opinion_end)
        return ExtractorOutputs(
            window=window,
            positions=torch.stack([token_indices[window, word_index] for word_index in boundaries], dim=1),
            score=score,
            polarity=votes / votes.sum(-1, keepdim=True),
            category=torch.zeros_like(window),
            review=logits.new_zeros(logits.shape[0], 3),
        )
