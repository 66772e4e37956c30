"""The span-pair extractor, which detects spans and then classifies each aspect-opinion pair, in one encoder pass.

The window's CLS token is the null span on either side: an implicit aspect, or an aspect that has a polarity but no
opinion term.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from absa_models.networks.base import (
    ExtractionBatch,
    ExtractorOutputs,
    Network,
    compute_word_mask,
    find_nonzero_indices,
)
from absa_models.networks.encoders import Encoder
from absa_models.networks.opinion_head import VERDICT_CLASS_COUNT, OpinionHead, ReviewSafetyHead, compute_safety_losses
from absa_models.networks.span_finder import SpanCandidates, SpanFinder, Spans, merge_overlapping_spans

_MIN_START_PROBABILITY = 0.1
"""A token is a candidate span start only if its probability exceeds this value."""
_MIN_SUMMED_START_PROBABILITY = 0.03
"""The same limit for opinions, if the probabilities of overlapping candidates are summed."""
_MIN_SCORE = 0.01
_MIN_SHARED_ASPECT_PROBABILITY = 0.5
"""An opinion always gets its most probable aspect, and further aspects only above this probability."""
_MAX_DISTANCE = 24
_BETWEEN_FEATURE_SIZE = 16


@dataclass(frozen=True)
class SpanPairSettings:
    longest_span: int = 16
    pair_width: int = 128
    head_dropout: float = 0.1
    review_weight: float = 0.5
    category_weight: float = 0.7
    topic_weight: float = 0.5
    safety_weight: float = 2.0
    opinion_width: int = 192
    """The hidden size of the head for categories, topics and safety. With 0, the pair head predicts categories."""
    sum_overlaps: bool = True
    """Whether to score an opinion by the summed start probabilities of its overlapping candidates.

    If False, the score is P(aspect span) × P(opinion span) × P(polarity | both), which suits exact-match benchmarks.
    """
    topic_encoder: str = ""
    """A sentence encoder whose embeddings of the topic names initialize the topic vectors."""


class SpanPair(Network):
    """An extractor with heads for aspect spans, opinion spans, their pairs, opinion attributes and the whole review."""

    Settings = SpanPairSettings
    format_1_settings: ClassVar[dict[str, Any]] = {"opinion_width": 0, "sum_overlaps": False}
    learns_categories = True
    learns_reviews = True

    def __init__(self, encoder: Encoder, settings: SpanPairSettings, category_count: int, topic_count: int = 0) -> None:
        super().__init__(encoder, settings, category_count)
        self.settings = settings
        hidden_size = encoder.hidden_size
        self.aspects = SpanFinder(hidden_size, settings.longest_span, settings.pair_width)
        self.opinions = SpanFinder(hidden_size, settings.longest_span, settings.pair_width)
        self.per_token = nn.Linear(hidden_size, 1 + _BETWEEN_FEATURE_SIZE)
        self.between = nn.Linear(_BETWEEN_FEATURE_SIZE, settings.pair_width)
        self.distances = nn.Embedding(2 * _MAX_DISTANCE + 3, settings.pair_width)
        nn.init.normal_(self.distances.weight, std=0.1)
        # The outputs are "unrelated" and the three polarities, followed by the categories if there is no opinion head.
        pair_category_count = 0 if settings.opinion_width else max(category_count, 1)
        self.pair = nn.Linear(2 * settings.pair_width, 4 + pair_category_count)
        self.review = nn.Sequential(nn.Linear(2 * hidden_size, 64), nn.ReLU(), nn.Linear(64, 3))
        if settings.opinion_width:
            self.attributes = OpinionHead(hidden_size, settings.opinion_width, category_count, topic_count)
            self.review_safety = ReviewSafetyHead(hidden_size)
        self.is_teacher = False
        """If True, `forward` keeps overlapping opinions, each with its own probability, for use as soft labels."""

    def forward(self, ids: Tensor, mask: Tensor) -> ExtractorOutputs:
        hidden_states = self.encoder(ids, mask)
        word_mask = compute_word_mask(mask)
        features = self.per_token(hidden_states)
        aspects, opinions = self._find_spans(hidden_states, word_mask)
        aspect_indices, opinion_indices, logits = self._classify_pairs(
            hidden_states, features, aspects.spans, opinions.spans
        )
        scores = self._score_pairs(aspects, opinions, aspect_indices, opinion_indices, logits, word_mask)
        (kept_indices,) = find_nonzero_indices(scores > _MIN_SCORE)
        window, *aspect_positions = (column[aspect_indices[kept_indices]] for column in aspects.spans)
        _, *opinion_positions = (column[opinion_indices[kept_indices]] for column in opinions.spans)
        positions = torch.stack([*aspect_positions, *opinion_positions], dim=1)
        logits = logits[kept_indices]
        category_logits = logits[:, 4:]
        if self.settings.opinion_width:
            category_logits, safety_logits, embeddings = self.attributes(hidden_states, window, positions)
        outputs = ExtractorOutputs(
            window=window,
            positions=positions,
            score=scores[kept_indices],
            polarity=logits[:, 1:4].softmax(-1),
            category=category_logits.argmax(-1),
            review=self._compute_review_logits(hidden_states, features, mask),
        )
        if self.settings.opinion_width:
            topic_classes = self.attributes.compute_topic_logits(embeddings).argmax(-1)
            outputs["topic"] = (topic_classes - VERDICT_CLASS_COUNT).clamp(min=-1)
            outputs["embedding"] = embeddings
            outputs["safety"] = safety_logits.sigmoid()
            outputs["review_safety"] = self.review_safety(hidden_states, mask).sigmoid()
        if self.is_teacher:
            outputs["category_probabilities"] = category_logits.softmax(-1)
        return outputs

    def _find_spans(self, hidden_states: Tensor, word_mask: Tensor) -> tuple[SpanCandidates, SpanCandidates]:
        """Return the aspect candidates and the opinion candidates."""
        aspects = self.aspects(hidden_states, word_mask, _MIN_START_PROBABILITY)
        if not self.settings.sum_overlaps:
            return aspects, self.opinions(hidden_states, word_mask, _MIN_START_PROBABILITY)
        opinions = self.opinions(hidden_states, word_mask, _MIN_SUMMED_START_PROBABILITY)
        if not self.is_teacher:
            opinions = merge_overlapping_spans(opinions, word_mask, _MIN_START_PROBABILITY)
        return merge_overlapping_spans(aspects, word_mask, _MIN_START_PROBABILITY), opinions

    def _score_pairs(
        self,
        aspects: SpanCandidates,
        opinions: SpanCandidates,
        aspect_indices: Tensor,
        opinion_indices: Tensor,
        logits: Tensor,
        word_mask: Tensor,
    ) -> Tensor:
        """Return the score of each pair of `aspect_indices` and `opinion_indices`, or 0 if both spans are null."""
        probabilities = logits[:, :4].softmax(-1)
        aspect_first = aspects.spans.first[aspect_indices]
        aspect_probabilities = aspects.span_probabilities[aspect_indices]
        has_opinion = opinions.spans.first[opinion_indices] > 0
        triplet_scores = aspect_probabilities * opinions.span_probabilities[opinion_indices]
        triplet_scores = triplet_scores * probabilities[:, 1:].amax(-1) * (has_opinion | (aspect_first > 0))
        if not self.settings.sum_overlaps:
            return triplet_scores

        link_probabilities = aspect_probabilities * (1 - probabilities[:, 0])
        # (pairs, n): the link probability of each aspect of the pair's opinion, at the aspect's start token.
        competing_links = torch.zeros_like(word_mask, dtype=link_probabilities.dtype)[opinions.spans.window]
        competing_links = competing_links.index_put((opinion_indices, aspect_first), link_probabilities)
        competing_links = competing_links[opinion_indices]
        if self.is_teacher:
            # Alternative aspects divide the opinion's probability. Aspects that share the opinion each get all of it.
            factors = link_probabilities / competing_links.sum(-1).clamp(min=1e-6, max=1.0)
        else:
            shared_factors = link_probabilities * (link_probabilities > _MIN_SHARED_ASPECT_PROBABILITY)
            factors = torch.where(link_probabilities >= competing_links.amax(-1), 1.0, shared_factors)
            factors = factors * logits[:, 1:4].softmax(-1).amax(-1)
        return torch.where(has_opinion, opinions.start_probabilities[opinion_indices] * factors, triplet_scores)

    def compute_loss(self, batch: ExtractionBatch) -> Tensor:
        hidden_states = F.dropout(self.encoder(batch.ids, batch.mask), self.settings.head_dropout, self.training)
        word_mask = compute_word_mask(batch.mask)
        features = self.per_token(hidden_states)
        aspects, aspect_ids = _deduplicate_spans(batch, batch.aspect)
        opinions, opinion_ids = _deduplicate_spans(batch, batch.opinion)
        confidences = batch.soft_label.sum(-1)
        max_span_probabilities = torch.maximum(
            _sum_span_probabilities(aspects, aspect_ids, confidences)[aspect_ids],
            _sum_span_probabilities(opinions, opinion_ids, confidences)[opinion_ids],
        )
        # A score is the product of both span probabilities, so each gets the square root of their common factor.
        contributions = confidences / max_span_probabilities.clamp(min=1e-6).sqrt()
        aspect_targets = _sum_span_probabilities(aspects, aspect_ids, contributions)
        opinion_contributions = confidences if self.settings.sum_overlaps else contributions
        opinion_targets = _sum_span_probabilities(opinions, opinion_ids, opinion_contributions)
        aspect_indices, opinion_indices, logits = self._classify_pairs(hidden_states, features, aspects, opinions)

        # For each candidate pair, 1 + the index of its labelled opinion, or 0 if it has none.
        label_grid = aspect_ids.new_zeros(len(aspects.window), len(opinions.window))
        label_numbers = torch.arange(1, len(aspect_ids) + 1, device=aspect_ids.device)
        label_numbers = label_grid.index_put((aspect_ids, opinion_ids), label_numbers)[aspect_indices, opinion_indices]
        soft_labels = F.pad(batch.soft_label, (0, 0, 1, 0))[label_numbers]
        # The joint probability of both spans that is not assigned to a polarity is the target for "unrelated".
        joint_targets = aspect_targets[aspect_indices] * opinion_targets[opinion_indices]
        unrelated_targets = (joint_targets - soft_labels.sum(-1)).clamp(min=0)
        pair_targets = torch.cat([unrelated_targets[:, None], soft_labels], dim=1)

        loss = self.aspects.compute_loss(hidden_states, word_mask, batch.labelled, aspects, aspect_targets)
        loss = loss + self.opinions.compute_loss(hidden_states, word_mask, batch.labelled, opinions, opinion_targets)
        loss = loss - (logits[:, :4].log_softmax(-1) * pair_targets).sum()
        if self.settings.opinion_width:
            loss = loss + self._compute_attribute_loss(hidden_states, batch)
        else:
            category_targets = F.pad(batch.category_probabilities * confidences[:, None], (0, 0, 1, 0))[label_numbers]
            loss = loss - self.settings.category_weight * (logits[:, 4:].log_softmax(-1) * category_targets).sum()
        review_logits = self._compute_review_logits(hidden_states, features, batch.mask)
        loss = loss + self.settings.review_weight * F.cross_entropy(review_logits, batch.review, reduction="sum")
        return loss / batch.mask.sum()

    def _compute_attribute_loss(self, hidden_states: Tensor, batch: ExtractionBatch) -> Tensor:
        """Return the summed category, topic and safety loss of the opinions, and the safety loss of the windows."""
        settings = self.settings
        category_losses, topic_losses, safety_losses = self.attributes.compute_losses(hidden_states, batch)
        opinion_losses = settings.category_weight * category_losses + settings.topic_weight * topic_losses
        opinion_losses = opinion_losses + settings.safety_weight * safety_losses
        review_losses = compute_safety_losses(self.review_safety(hidden_states, batch.mask), batch.review_safety)
        return (opinion_losses * batch.soft_label.sum(-1)).sum() + settings.safety_weight * review_losses.sum()

    def select_categories(self, category_ids: list[int]) -> None:
        """Keep only the outputs of `category_ids`, or one placeholder output if the list is empty."""
        layer, offset = (self.attributes.category, 0) if self.settings.opinion_width else (self.pair, 4)
        rows = [*range(offset), *(offset + category_id for category_id in category_ids or [0])]
        layer.weight, layer.bias = (nn.Parameter(parameter.data[rows]) for parameter in layer.parameters())

    def _classify_pairs(
        self, hidden_states: Tensor, features: Tensor, aspects: Spans, opinions: Spans
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return aspect indices, opinion indices and logits, (pairs, 4 + categories), for all pairs within a window."""
        aspect_indices, opinion_indices = find_nonzero_indices(aspects.window[:, None] == opinions.window)
        window, aspect_first, aspect_last = (column[aspect_indices] for column in aspects)
        opinion_first, opinion_last = opinions.first[opinion_indices], opinions.last[opinion_indices]
        distances = torch.where(opinion_first > aspect_first, opinion_first - aspect_last, opinion_last - aspect_first)
        distances = distances.clamp(-_MAX_DISTANCE, _MAX_DISTANCE)
        # Ids 0 and 1 are reserved for a null aspect and a null opinion.
        distance_ids = torch.where(
            aspect_first == 0, 0, torch.where(opinion_first == 0, 1, distances + _MAX_DISTANCE + 2)
        )
        # Soft counts of the token types between the two spans, such as a comma, "but" or another aspect.
        prefix_sums = features[..., 1:].float().sigmoid().cumsum(1)
        gap_start = torch.minimum(aspect_last, opinion_last)
        gap_end = torch.maximum(torch.maximum(aspect_first, opinion_first) - 1, gap_start)
        gap_counts = prefix_sums[window, gap_end] - prefix_sums[window, gap_start]
        gap_features = gap_counts.log1p() * (gap_start > 0)[:, None]
        aspect_embeddings = self.aspects.embed_spans(hidden_states, aspects)[aspect_indices]
        opinion_embeddings = self.opinions.embed_spans(hidden_states, opinions)[opinion_indices]
        pair_features = F.relu(
            aspect_embeddings + opinion_embeddings + self.distances(distance_ids) + self.between(gap_features)
        )
        logits = self.pair(torch.cat([pair_features, aspect_embeddings * opinion_embeddings], dim=-1)).float()
        return aspect_indices, opinion_indices, logits

    def _compute_review_logits(self, hidden_states: Tensor, features: Tensor, mask: Tensor) -> Tensor:
        """Return review polarity logits, (batch, 3), from attention pooling and mean pooling of `hidden_states`."""
        pooling_logits = torch.stack([features[..., 0].masked_fill(~mask, -1e4), torch.where(mask, 0.0, -1e4)], dim=1)
        logits: Tensor = self.review((pooling_logits.softmax(-1) @ hidden_states).flatten(1))
        return logits.float()


def _deduplicate_spans(batch: ExtractionBatch, positions: Tensor) -> tuple[Spans, Tensor]:
    """Return the distinct gold spans, with each labelled window's null span, and each opinion's index into them."""
    null_spans = F.pad(batch.labelled.nonzero(), (0, 2))
    gold_spans = torch.cat([batch.window[:, None], positions], dim=1)
    unique_spans, span_ids = torch.cat([gold_spans, null_spans]).unique(dim=0, return_inverse=True)
    return Spans(*unique_spans.unbind(1)), span_ids[: len(positions)]


def _sum_span_probabilities(spans: Spans, span_ids: Tensor, probabilities: Tensor) -> Tensor:
    """Return the sum of the opinion `probabilities` for each span, clamped to 1. A null span has probability 1."""
    return (spans.first == 0).float().index_add(0, span_ids, probabilities).clamp(max=1)
