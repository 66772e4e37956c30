"""The topic vocabulary of a training run: its initial vectors, and pruning after training."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from absa_models.networks.base import Network
from absa_models.networks.opinion_head import TOPIC_VECTOR_STD, VERDICT_CLASS_COUNT
from absa_models.networks.span_pair import SpanPair
from absa_models.spec import TOPIC_EMBEDDING_SIZE, ModelSpec
from absa_models.text.windows import pad_windows
from absa_models.training.pretrained import load_pretrained_encoder, project_embeddings
from absa_schemas.labels import LabelledExample

_MAX_NEW_TOPICS = 500
"""Rare topic names improve the embedding, but a model keeps only the frequent ones to assign."""
_NAMES_PER_BATCH = 256


def list_topics(rows: Sequence[LabelledExample]) -> list[str]:
    """Return the topic names in `rows`, the most frequent first."""
    counts = Counter(opinion.topic for row in rows for opinion in row.opinions or () if opinion.topic)
    return sorted(counts, key=lambda name: (-counts[name], name))


def initialize_topic_vectors(network: SpanPair, names: Sequence[str], encoder_name: str) -> None:
    """Set the topic vectors to the principal components of a sentence encoder's embeddings of their `names`.

    Near-synonyms then start close together, which matters because most names are rare.
    """
    encoder, tokenizer = load_pretrained_encoder(encoder_name)
    embeddings = []
    for start in range(0, len(names), _NAMES_PER_BATCH):
        tokens = tokenizer(names[start : start + _NAMES_PER_BATCH])
        lengths = np.diff(tokens.text_offsets)
        ids, mask = map(
            torch.from_numpy, pad_windows(tokenizer, tokens.ids, tokens.text_offsets[:-1], lengths, lengths.max() + 2)
        )
        with torch.no_grad():
            embeddings.append((encoder.eval()(ids, mask) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))
    vectors = project_embeddings(torch.cat(embeddings), TOPIC_EMBEDDING_SIZE) * TOPIC_VECTOR_STD
    network.attributes.topic_vectors.data[VERDICT_CLASS_COUNT:, : vectors.shape[1]] = vectors


def copy_topic_vectors(
    network: SpanPair, spec: ModelSpec, teacher_vectors: Tensor, teacher_spec: ModelSpec
) -> ModelSpec:
    """Give the student `network` the teacher's topics and their vectors, since it learns the teacher's embedding.

    Return `spec` with the teacher's topics followed by the student's other topics.
    """
    teacher_topics = set(teacher_spec.topics)
    other_ids = [index for index, name in enumerate(spec.topics) if name not in teacher_topics]
    other_vectors = network.attributes.topic_vectors.data[[VERDICT_CLASS_COUNT + index for index in other_ids]]
    network.attributes.topic_vectors = torch.nn.Parameter(torch.cat([teacher_vectors, other_vectors]))
    return replace(spec, topics=teacher_spec.topics + [spec.topics[index] for index in other_ids])


def prune_topics(
    network: Network, spec: ModelSpec, rows: Sequence[LabelledExample], inherited_topics: Sequence[str]
) -> ModelSpec:
    """Keep the `inherited_topics` and the most frequent topics of `rows` in `network`, and return `spec` with them."""
    if not isinstance(network, SpanPair) or not spec.topics:
        return spec
    kept_names = {*inherited_topics, *list_topics(rows)[:_MAX_NEW_TOPICS]}
    kept_ids = [index for index, name in enumerate(spec.topics) if name in kept_names]
    network.attributes.select_topics(kept_ids)
    return replace(spec, topics=[spec.topics[index] for index in kept_ids])
