"""Heads that describe an extracted opinion (category, topic, safety) and flag a review's safety issues."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from absa_models.networks.base import UNLABELLED, ExtractionBatch
from absa_models.spec import TOPIC_EMBEDDING_SIZE
from absa_schemas.labels import POLARITIES

VERDICT_CLASS_COUNT = len(POLARITIES)
"""The first topic classes are the verdicts that give no reason, one for each polarity."""
TOPIC_VECTOR_STD = 0.6
"""Only the direction of a topic vector matters. Large entries make the optimizer rotate it slowly."""
_COSINE_SCALE = 16.0
_TEACHER_EMBEDDING_WEIGHT = 6.0
"""The weight of the cosine distance to a teacher's embedding, relative to the cross-entropy of a labelled topic."""


class OpinionHead(nn.Module):
    """An MLP over an opinion's first, last and mean hidden state and its aspect's mean hidden state."""

    def __init__(self, hidden_size: int, width: int, category_count: int, topic_count: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(4 * hidden_size, width)
        self.category = nn.Linear(width, max(category_count, 1))
        self.safety = nn.Linear(width, 1)
        self.embedding = nn.Linear(width, TOPIC_EMBEDDING_SIZE)
        topic_vectors = torch.randn(VERDICT_CLASS_COUNT + topic_count, TOPIC_EMBEDDING_SIZE)
        self.topic_vectors = nn.Parameter(topic_vectors * TOPIC_VECTOR_STD)
        nn.init.constant_(self.safety.bias, -4.0)

    def forward(self, hidden_states: Tensor, window: Tensor, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return category logits (m, categories), safety logits (m,) and unit embeddings (m, TOPIC_EMBEDDING_SIZE).

        window: (m,), batch rows. positions: (m, 4), the first and last token of the aspect and of the opinion.
        """
        aspect_first, aspect_last, opinion_first, opinion_last = positions.unbind(1)
        prefix_sums = hidden_states.float().cumsum(1)

        def compute_span_mean(first: Tensor, last: Tensor) -> Tensor:
            """Return the mean hidden state of each span, which is zero for the null span (0, 0)."""
            total = prefix_sums[window, last] - prefix_sums[window, (first - 1).clamp(min=0)]
            return total / (last - first + 1)[:, None]

        inputs = [
            hidden_states[window, opinion_first],
            hidden_states[window, opinion_last],
            compute_span_mean(opinion_first, opinion_last),
            compute_span_mean(aspect_first, aspect_last),
        ]
        features = F.relu(self.hidden(torch.cat(inputs, dim=-1)))
        embeddings = F.normalize(self.embedding(features).float(), dim=-1)
        return self.category(features).float(), self.safety(features)[:, 0].float(), embeddings

    def compute_topic_logits(self, embeddings: Tensor) -> Tensor:
        """Return the scaled cosine similarity of `embeddings` to the verdict classes and then to each topic."""
        return _COSINE_SCALE * (embeddings @ F.normalize(self.topic_vectors, dim=-1).T).float()

    def compute_losses(self, hidden_states: Tensor, batch: ExtractionBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the category, topic and safety loss of each opinion of `batch`. An unlabelled target gives 0."""
        positions = torch.cat([batch.aspect, batch.opinion], dim=1)
        category_logits, safety_logits, embeddings = self(hidden_states, batch.window, positions)
        category_losses = -(category_logits.log_softmax(-1) * batch.category_probabilities).sum(-1)
        topic_losses = F.cross_entropy(self.compute_topic_logits(embeddings), batch.topic, reduction="none")
        # A teacher's embedding has length 1, and a missing one is zero.
        cosine_distances = (batch.embedding * (batch.embedding - embeddings)).sum(-1)
        topic_losses = topic_losses + _TEACHER_EMBEDDING_WEIGHT * cosine_distances
        return category_losses, topic_losses, compute_safety_losses(safety_logits, batch.safety)

    def select_topics(self, topic_ids: list[int]) -> None:
        """Keep only the verdict classes and the vectors of `topic_ids`, which are indices into `ModelSpec.topics`."""
        rows = [*range(VERDICT_CLASS_COUNT), *(VERDICT_CLASS_COUNT + topic_id for topic_id in topic_ids)]
        self.topic_vectors = nn.Parameter(self.topic_vectors.data[rows])


class ReviewSafetyHead(nn.Module):
    """Attention pooling and an MLP. It finds a safety issue also where no opinion is extracted."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.attention = nn.Linear(hidden_size, 1)
        self.hidden = nn.Linear(hidden_size, 64)
        self.output = nn.Linear(64, 1)
        nn.init.constant_(self.output.bias, -3.0)

    def forward(self, hidden_states: Tensor, mask: Tensor) -> Tensor:
        """Return one logit for each window, (batch,)."""
        weights = self.attention(hidden_states)[..., 0].masked_fill(~mask, -1e4).softmax(-1)
        pooled_states = (weights[:, None] @ hidden_states)[:, 0]
        logits: Tensor = self.output(F.relu(self.hidden(pooled_states)))[:, 0].float()
        return logits


def compute_safety_losses(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the binary cross-entropy of each of `logits`, or 0 where its target probability is `UNLABELLED`."""
    losses = F.binary_cross_entropy_with_logits(logits, targets.clamp(min=0), reduction="none")
    return losses * (targets != UNLABELLED)
