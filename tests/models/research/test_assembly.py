"""Each network on a padded batch, compared with a reference composition of its layers on one unpadded row.

The layers themselves are tested in `test_layers.py`.
"""

import itertools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from absa_models.networks.base import ExtractionBatch
from absa_models.networks.encoders import TableEncoder
from absa_models.networks.research.albert_bifasru import AlbertBifasru, BifasruSettings
from absa_models.networks.research.asf_gts import AsfGts, AsfGtsSettings
from absa_models.networks.research.chinesebert_bidaf import BidafSettings, ChineseBertBidaf
from absa_models.networks.research.dfaoa_bert import DfaoaBert, DfaoaSettings
from absa_models.networks.research.grid import ASPECT, NONE, OPINION, PAIR
from absa_models.networks.research.sentic_lstm import ConceptEncoder, SenticLstm, SenticSettings
from absa_models.text.token_features import CONTINUATION_FLAG, FEATURE_MULTIPLIER
from tests.models.research.test_layers import assert_close, compute_softmax, randomize_weights, sum_weighted_vectors

HIDDEN_SIZE = 6
VOCABULARY_SIZE = 50
LENGTHS = (9, 7, 6, 4)
ASPECT_LENGTHS = (3, 5, 4, 3)
MASK = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
ASPECT_MASK = torch.arange(max(ASPECT_LENGTHS)) < torch.tensor(ASPECT_LENGTHS)[:, None]
POSITION = torch.tensor([[2, 2], [3, 5], [0, 0], [1, 1]])


class SegmentEncoder(TableEncoder):
    """An embedding table that, like BERT, adds a segment embedding to the second text of a pair."""

    def __init__(self):
        super().__init__(VOCABULARY_SIZE, HIDDEN_SIZE)
        self.segment = nn.Parameter(torch.randn(HIDDEN_SIZE))

    def encode_pair(self, ids, mask, segment_mask):
        return self(ids, mask) + segment_mask[..., None] * self.segment


@pytest.fixture
def ids():
    """Token ids with random values in the padding, so that a network which reads the padding fails."""
    return torch.randint(VOCABULARY_SIZE, MASK.shape)


@pytest.fixture
def aspect_ids():
    return torch.randint(VOCABULARY_SIZE, ASPECT_MASK.shape)


def iter_unpadded_rows(ids, aspect_ids):
    """Yield each row's token ids, aspect token ids, and the aspect's first and last index."""
    for row, (length, aspect_length) in enumerate(zip(LENGTHS, ASPECT_LENGTHS, strict=True)):
        yield ids[row, :length], aspect_ids[row, :aspect_length], *POSITION[row].tolist()


def build_full_mask(row):
    """Return the mask of a batch that contains only `row`."""
    return torch.ones(1, len(row), dtype=torch.bool)


def run_unbatched(layer, row):
    return layer(row[None], build_full_mask(row))[0]


def compute_mean(vectors):
    return sum(vectors) / len(vectors)


@pytest.mark.parametrize(
    ("mask", "use_gold_mask", "tag_weight"), [("span", False, 3), ("span", True, 5), ("none", False, 1)]
)
def test_asf_gts_loss_matches_reference(ids, mask, use_gold_mask, tag_weight):
    settings = AsfGtsSettings(mask=mask, mask_floor=0.25, tag_weight=tag_weight, train_on_gold_mask=use_gold_mask)
    network = AsfGts(SegmentEncoder(), settings, 0).eval()

    def add_pair_bias(tagger, inputs, logits):
        bias = torch.zeros(max(LENGTHS), max(LENGTHS), network.tag_count)
        bias[1, 1, ASPECT] = bias[2, 2, OPINION] = bias[1, 2, PAIR] = 8
        return logits + bias[: logits.shape[1], : logits.shape[1]]

    network.tagger.register_forward_hook(add_pair_bias)
    # Row 0 has a two-token word. Row 2 is unlabelled. Row 3 is labelled with no opinions, and is too short for a pair.
    flagged_ids = ids.clone()
    flagged_ids[0, 2] += CONTINUATION_FLAG
    word_start_indices = [[1, 3, 4, 5, 6, 7], [1, 2, 3, 4, 5], [1, 2, 3, 4], [1, 2]]
    batch = ExtractionBatch(
        flagged_ids,
        MASK,
        labelled=torch.tensor([True, True, False, True]),
        window=torch.tensor([0, 1]),
        aspect=torch.tensor([[1, 3], [5, 5]]),
        opinion=torch.tensor([[5, 5], [3, 3]]),
        polarity=torch.tensor([2, 0]),
        review=None,
        review_safety=None,
        soft_label=None,
        category_probabilities=None,
        topic=None,
        embedding=None,
        safety=None,
    )
    gold_tags = {
        0: {(0, 0): ASPECT, (0, 1): ASPECT, (1, 1): ASPECT, (3, 3): OPINION, (0, 3): PAIR + 2, (1, 3): PAIR + 2},
        1: {(4, 4): ASPECT, (2, 2): OPINION, (2, 4): PAIR},
        3: {},
    }
    kept_indices = {0: range(4), 1: range(2, 5), 3: range(2)} if use_gold_mask else {0: (1, 2), 1: (1, 2), 3: range(2)}

    total_loss = 0
    for row, tags in gold_tags.items():
        word_states = run_unbatched(network.encoder, ids[row, : LENGTHS[row]])[word_start_indices[row]]
        masked_states = torch.stack(
            [word if i in kept_indices[row] else 0.25 * word for i, word in enumerate(word_states)]
        )
        pass_inputs = [word_states] if mask == "none" else [word_states, masked_states]
        for logits in (run_unbatched(network.tagger, tagger_input) for tagger_input in pass_inputs):
            for i, j in itertools.combinations_with_replacement(range(len(word_states)), 2):
                tag = tags.get((i, j), NONE)
                total_loss -= (
                    (1 if tag == NONE else tag_weight) * compute_softmax(logits[i, j])[tag].log() / len(pass_inputs)
                )
    assert_close(network.compute_loss(batch), total_loss / sum(map(len, word_start_indices)))


def test_bidaf_classifies_pooled_flow_and_aspect(ids, aspect_ids):
    network = randomize_weights(
        ChineseBertBidaf(SegmentEncoder(), BidafSettings(n_layers=2, n_heads=2, hidden_width=8), 0)
    )
    hidden, output = (layer for layer in network.classify if isinstance(layer, nn.Linear))

    def encode_sequence(tokens):
        states = network.order(run_unbatched(network.encoder, tokens)[None])[0]
        return run_unbatched(network.blocks[1], run_unbatched(network.blocks[0], states))

    expected = []
    for tokens, aspect_tokens, _, _ in iter_unpadded_rows(ids, aspect_ids):
        review, aspect = encode_sequence(tokens), encode_sequence(aspect_tokens)
        flow_states = network.flow(review[None], build_full_mask(review), aspect[None], build_full_mask(aspect))[0]
        expected.append(output(F.gelu(hidden(torch.cat([compute_mean(flow_states), compute_mean(aspect)])))))
    assert_close(network(ids, MASK, aspect_ids, ASPECT_MASK, POSITION)["logits"], expected)


@pytest.mark.parametrize(("global_attention", "location_attention"), list(itertools.product([True, False], repeat=2)))
def test_sentic_lstm_applies_global_then_location_attention(ids, aspect_ids, global_attention, location_attention):
    encoder = ConceptEncoder(SegmentEncoder(), n_concepts=3, concept_width=2)
    encoder.table[1:] = torch.randn(3, 2)
    settings = SenticSettings(global_attention=global_attention, location_attention=location_attention, hidden_width=2)
    network = randomize_weights(SenticLstm(encoder, settings, 0))
    feature_ids = ids + FEATURE_MULTIPLIER * torch.randint(4, ids.shape)

    def compute_hop(layer, memory, query):
        scores = [layer.score(torch.cat([vector, query])).tanh() for vector in memory]
        return sum_weighted_vectors(compute_softmax(scores), memory) + layer.carry(query)

    def apply_location_weights(vector, distance, length):
        ratio = distance / length
        weights = [(1 - ratio) - index / len(vector) * (1 - 2 * ratio) for index in range(1, len(vector) + 1)]
        return torch.stack([component * weight for component, weight in zip(vector, weights, strict=True)])

    expected = []
    for tokens, aspect_tokens, first_index, last_index in iter_unpadded_rows(feature_ids, aspect_ids):
        memory = network.lstm(
            run_unbatched(encoder, tokens)[None],
            encoder.table[tokens // FEATURE_MULTIPLIER][None],
            build_full_mask(tokens),
        )[0]
        query = network.aspect(compute_mean(run_unbatched(encoder, aspect_tokens)))
        length = len(tokens)
        if global_attention:
            query = compute_hop(network.global_hop, memory, query)
        if location_attention:
            distances = [
                min(abs(i - j) for j in range(first_index, last_index + 1)) if first_index else 0 for i in range(length)
            ]
            weighted_memory = [apply_location_weights(vector, distances[i], length) for i, vector in enumerate(memory)]
            query = compute_hop(network.location_hop, weighted_memory, query)
        expected.append(network.classify(query if global_attention or location_attention else compute_mean(memory)))
    assert_close(network(feature_ids, MASK, aspect_ids, ASPECT_MASK, POSITION)["logits"], expected)


@pytest.mark.parametrize(
    ("extractors", "shared", "weighting"),
    [
        ("both", False, True),
        ("both", True, True),
        ("both", False, False),
        ("local", False, True),
        ("global", False, True),
    ],
)
@pytest.mark.parametrize("in_context", [True, False])
def test_dfaoa_uses_an_encoder_per_branch_and_weights_only_the_local_branch(
    ids, aspect_ids, extractors, shared, weighting, in_context
):
    settings = DfaoaSettings(
        extractors, shared, in_context, dynamic_weighting=weighting, distance_threshold=1, n_heads=2, hidden_width=3
    )
    network = randomize_weights(DfaoaBert(SegmentEncoder(), settings, 0))
    local_encoder = global_encoder = network.encoder
    if extractors == "both" and not shared:
        global_encoder = network.global_encoder
        assert not set(local_encoder.parameters()) & set(global_encoder.parameters())

    def extract_features(branch, context, weights, aspect, default_start):
        if in_context:
            term_mask = [
                first_index <= j <= last_index if first_index else j >= default_start for j in range(len(context))
            ]
            return branch(
                context[None], build_full_mask(context), torch.tensor([weights]), None, torch.tensor([term_mask])
            )[0]
        return branch(
            context[None], build_full_mask(context), torch.tensor([weights]), aspect[None], build_full_mask(aspect)
        )[0]

    expected = []
    for tokens, aspect_tokens, first_index, last_index in iter_unpadded_rows(ids, aspect_ids):
        features = []
        length = len(tokens)
        half_length = (last_index - first_index + 1) // 2
        if extractors != "global":
            distances = [abs(j - (first_index + half_length)) - half_length for j in range(length)]
            weights = [
                1 - (distance - 1) / length if weighting and first_index and distance > 1 else 1.0
                for distance in distances
            ]
            context, aspect = run_unbatched(local_encoder, tokens), run_unbatched(local_encoder, aspect_tokens)
            features.append(extract_features(network.near, context, weights, aspect, 0))
        if extractors != "local":
            aspect = run_unbatched(global_encoder, aspect_tokens)
            pair = torch.cat([run_unbatched(global_encoder, tokens), aspect[1:] + global_encoder.segment])
            features.append(extract_features(network.whole, pair, [1.0] * len(pair), aspect, length))
        expected.append(network.classify(torch.cat(features)))
    assert_close(network(ids, MASK, aspect_ids, ASPECT_MASK, POSITION)["logits"], expected)


@pytest.mark.parametrize(
    ("attention", "layer_count", "interval", "expected_indices"),
    [
        ("fast", 4, 2, [1, 3]),
        ("fast", 3, 2, [0, 2]),
        ("exact", 5, 3, [1, 4]),
        ("fast", 2, 1, [0, 1]),
        ("fast", 2, 5, [1]),
        ("none", 2, 1, []),
    ],
)
def test_sru_attention_interval_counts_from_last_layer(ids, attention, layer_count, interval, expected_indices):
    settings = BifasruSettings(
        layer_count, attention, interval, hidden_width=4, attention_width=4, n_heads=2, n_features=4
    )
    network = randomize_weights(AlbertBifasru(SegmentEncoder(), settings, 0))
    assert [index for index, layer in enumerate(network.layers) if layer.attention is not None] == expected_indices

    expected = []
    for row, length in enumerate(LENGTHS):
        states = run_unbatched(network.encoder, ids[row, :length])
        for index in range(layer_count):
            states = network.norms[index](run_unbatched(network.layers[index], states))
        expected.append(network.classify(run_unbatched(network.pool, states)))
    assert_close(network(ids, MASK)["logits"], expected)
