"""Each layer on a padded batch, compared with a reference implementation of its equations on one unpadded row.

Short tensor names are the symbols of the papers' equations.
"""

import cmath
import math

import pytest
import torch
from torch.nn import functional as F

from absa_models.networks.research.albert_bifasru import BifasruSettings, FastAttention, SruLayer
from absa_models.networks.research.chinesebert_bidaf import AttentionFlow, BidafSettings, ComplexOrder, TransformerBlock
from absa_models.networks.research.dfaoa_bert import (
    DfaoaSettings,
    FeatureExtractor,
    compute_aoa_weights,
    compute_context_weights,
)
from absa_models.networks.research.grid import GridTagger
from absa_models.networks.research.layers import (
    AttentionPooling,
    SelfAttention,
    compute_exact_attention,
    concatenate_sequences,
)
from absa_models.networks.research.sentic_lstm import MemoryHop, SenticLayer, compute_location_weights

HIDDEN_SIZE = 6
LENGTHS = (7, 5, 2)
ASPECT_LENGTHS = (1, 3, 2)
MASK = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
ASPECT_MASK = torch.arange(max(ASPECT_LENGTHS)) < torch.tensor(ASPECT_LENGTHS)[:, None]
POSITION = torch.tensor([[1, 2], [3, 3], [0, 0]])


@pytest.fixture
def x():
    """Hidden states with random values in the padding, so that a layer which reads the padding fails."""
    return torch.randn(3, 7, HIDDEN_SIZE)


@pytest.fixture
def aspect():
    return torch.randn(3, 3, HIDDEN_SIZE)


def randomize_weights(layer):
    """Randomize the weights of `layer`, so that no initial value, such as zero, cancels a term. Set eval mode."""
    for weight in layer.parameters():
        weight.data = 0.5 * torch.randn_like(weight)
    return layer.eval()


def assert_close(actual, expected):
    if isinstance(expected, list):
        expected = torch.stack(expected)
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)


def compute_softmax(scores):
    exponentials = [torch.exp(score) for score in scores]
    return [exponential / sum(exponentials) for exponential in exponentials]


def sum_weighted_vectors(weights, vectors):
    return sum(weight * vector for weight, vector in zip(weights, vectors, strict=True))


def compute_softmax_attention(queries, keys, values):
    return [sum_weighted_vectors(compute_softmax([q @ k / math.sqrt(len(q)) for k in keys]), values) for q in queries]


def build_favor_attention(omega):
    """Return a function that computes one head of FAVOR+ attention with the random features `omega`."""

    def compute_features(x):
        x = x * len(x) ** -0.25
        return torch.exp(omega @ x - x @ x / 2) / math.sqrt(len(omega))

    def compute_favor_attention(queries, keys, values):
        key_value_sum = sum(torch.outer(compute_features(k), v) for k, v in zip(keys, values, strict=True))
        return [
            compute_features(q) @ key_value_sum / (compute_features(q) @ sum(map(compute_features, keys)))
            for q in queries
        ]

    return compute_favor_attention


def compute_two_head_attention(queries, keys, values, attend=compute_softmax_attention):
    halves = zip(queries.chunk(2, 1), keys.chunk(2, 1), values.chunk(2, 1), strict=True)
    return torch.cat([torch.stack(attend(*half)) for half in halves], dim=1)


def compute_self_attention(layer, words):
    def compress_rows(rows):
        blocks = [rows[start : start + layer.stride] for start in range(0, len(rows), layer.stride)]
        kernel, bias = layer.compress.weight, layer.compress.bias
        return torch.stack([bias + sum(kernel[:, :, k] @ row for k, row in enumerate(block)) for block in blocks])

    keys, values = layer.key(words), layer.value(words)
    if layer.stride > 1:
        keys, values = compress_rows(keys), compress_rows(values)
    return layer.merge(compute_two_head_attention(layer.query(words), keys, values))


def compute_reference_aoa(context, aspect):
    alpha = [compute_softmax([h @ a for h in context]) for a in aspect]
    beta = [compute_softmax([h @ a for a in aspect]) for h in context]
    mean_beta = [sum(scores[j] for scores in beta) / len(context) for j in range(len(aspect))]
    return [sum_weighted_vectors(mean_beta, [column[i] for column in alpha]) for i in range(len(context))]


def test_concatenate_sequences_appends_aspect_before_padding():
    ids, aspect_ids = torch.tensor([[2, 5, 6, 3], [2, 7, 3, 3]]), torch.tensor([[2, 8, 3, 3], [2, 8, 9, 3]])
    full_mask = [True] * 4
    padded_mask = [True] * 3 + [False]
    pair_ids, mask, segment_mask = concatenate_sequences(
        ids, torch.tensor([full_mask, padded_mask]), aspect_ids, torch.tensor([padded_mask, full_mask])
    )
    assert pair_ids.tolist() == [[2, 5, 6, 3, 8, 3, 0], [2, 7, 3, 8, 9, 3, 0]]
    assert mask.tolist() == [[1] * 6 + [0]] * 2
    assert segment_mask.tolist() == [[0, 0, 0, 0, 1, 1, 0], [0, 0, 0, 1, 1, 1, 0]]


@pytest.mark.parametrize("stride", [1, 3])
def test_self_attention_matches_reference(x, stride):
    layer = randomize_weights(SelfAttention(HIDDEN_SIZE, 2, stride))
    for row, length in enumerate(LENGTHS):
        assert_close(layer(x, MASK)[row, :length], compute_self_attention(layer, x[row, :length]))


def test_attention_pooling_matches_reference(x):
    layer = randomize_weights(AttentionPooling(HIDDEN_SIZE))
    for row, length in enumerate(LENGTHS):
        u = [torch.tanh(layer.hidden.weight @ h + layer.hidden.bias) for h in x[row, :length]]
        assert_close(
            layer(x, MASK)[row],
            sum_weighted_vectors(compute_softmax([layer.score.weight[0] @ u_t for u_t in u]), x[row, :length]),
        )


@pytest.mark.parametrize("hop_count", [0, 1, 3])
def test_grid_tagger_matches_reference(x, hop_count):
    layer = randomize_weights(GridTagger(HIDDEN_SIZE, 6, hop_count))
    w_q = torch.cat(
        [torch.eye(2 * HIDDEN_SIZE) + layer.carry / math.sqrt(2 * HIDDEN_SIZE), layer.evidence.weight], dim=1
    )
    for row, length in enumerate(LENGTHS):
        z = {(i, j): torch.cat([x[row, i], x[row, j]]) for i in range(length) for j in range(i, length)}
        for _ in range(hop_count):
            p = {cell: layer.classify(z[cell]).softmax(0) for cell in z}
            u = [torch.stack([p[cell] for cell in p if i in cell]).amax(0) for i in range(length)]
            z = {(i, j): w_q @ torch.cat([z[i, j], u[i], u[j], p[i, j]]) + layer.evidence.bias for i, j in z}
        actual = layer(x, MASK)[row]
        assert_close(torch.stack([actual[cell] for cell in z]), [layer.classify(z[cell]) for cell in z])


def test_context_weights_match_reference():
    actual = compute_context_weights(MASK, POSITION, threshold=1)
    for row, length in enumerate(LENGTHS[:2]):
        first_index, last_index = POSITION[row].tolist()
        half_length = (last_index - first_index + 1) // 2
        distances = [abs(j - (first_index + half_length)) - half_length for j in range(length)]
        assert_close(actual[row, :length], torch.tensor([1 if d <= 1 else 1 - (d - 1) / length for d in distances]))
    assert actual[2].tolist() == [1, 1, 0, 0, 0, 0, 0]


def test_aoa_weights_match_reference(x, aspect):
    actual = compute_aoa_weights(x, aspect, MASK, ASPECT_MASK)
    assert_close(actual.sum(1), torch.ones(3))
    for row, (length, aspect_length) in enumerate(zip(LENGTHS, ASPECT_LENGTHS, strict=True)):
        assert_close(actual[row, :length], compute_reference_aoa(x[row, :length], aspect[row, :aspect_length]))


def test_dfaoa_feature_extractor_matches_reference(x, aspect):
    layer = randomize_weights(FeatureExtractor(HIDDEN_SIZE, DfaoaSettings(n_heads=2, hidden_width=4)))
    weights = torch.rand(3, 7)
    for row, (length, aspect_length) in enumerate(zip(LENGTHS, ASPECT_LENGTHS, strict=True)):
        h_c, _ = layer.lstm(
            (x[row, :length] + compute_self_attention(layer.attention, x[row, :length]).tanh())
            * weights[row, :length, None]
        )
        h_a, _ = layer.lstm(
            aspect[row, :aspect_length] + compute_self_attention(layer.attention, aspect[row, :aspect_length]).tanh()
        )
        assert_close(
            layer(x, MASK, weights, aspect, ASPECT_MASK)[row],
            sum_weighted_vectors(compute_reference_aoa(h_c, h_a), h_c),
        )
        term_mask = MASK & (torch.arange(7) >= MASK.sum(1, keepdim=True) - 2)
        assert_close(
            layer(x, MASK, weights, None, term_mask)[row],
            sum_weighted_vectors(compute_reference_aoa(h_c, h_c[-2:]), h_c) + h_c[-2:].mean(0),
        )


def test_complex_order_matches_reference(x):
    layer = randomize_weights(ComplexOrder(HIDDEN_SIZE))
    for p, r in enumerate(x[0].tolist()):
        complex_values = [
            r_d * cmath.exp(1j * omega * p) for r_d, omega in zip(r, layer.frequencies.tolist(), strict=True)
        ]
        assert_close(
            layer(x)[0, p],
            layer.project(torch.tensor([w.real for w in complex_values] + [w.imag for w in complex_values])),
        )


def test_transformer_block_matches_reference(x):
    def apply_layer_norm(module, v):
        return module.weight * (v - v.mean()) / torch.sqrt(v.var(correction=0) + module.eps) + module.bias

    layer = randomize_weights(TransformerBlock(HIDDEN_SIZE, BidafSettings(n_heads=2, hidden_width=5)))
    for row, length in enumerate(LENGTHS):
        attention_outputs = [
            apply_layer_norm(layer.attention_norm, v)
            for v in x[row, :length] + compute_self_attention(layer.attention, x[row, :length])
        ]
        expected = [
            apply_layer_norm(layer.feed_norm, v + layer.feed[2](F.gelu(layer.feed[0](v)))) for v in attention_outputs
        ]
        assert_close(layer(x, MASK)[row, :length], expected)


@pytest.mark.parametrize(
    ("flow", "feature_indices"), [("both", [0, 1, 2, 3]), ("to-aspect", [0, 1, 2]), ("to-review", [0, 3])]
)
def test_attention_flow_matches_reference(x, aspect, flow, feature_indices):
    layer = randomize_weights(AttentionFlow(HIDDEN_SIZE, flow))
    for row, (length, aspect_length) in enumerate(zip(LENGTHS, ASPECT_LENGTHS, strict=True)):
        s = [
            [layer.similarity.flatten() @ torch.cat([h, a, h * a]) for a in aspect[row, :aspect_length]]
            for h in x[row, :length]
        ]
        h_tilde = sum_weighted_vectors(compute_softmax([max(scores) for scores in s]), x[row, :length])
        for i, h in enumerate(x[row, :length]):
            a_tilde = sum_weighted_vectors(compute_softmax(s[i]), aspect[row, :aspect_length])
            expected = torch.stack([h, a_tilde, h * a_tilde, h * h_tilde])[feature_indices].flatten()
            assert_close(layer(x, MASK, aspect, ASPECT_MASK)[row, i], expected)


@pytest.mark.parametrize("direction", [0, 1])
def test_sentic_layer_matches_reference(x, direction):
    layer = randomize_weights(SenticLayer(HIDDEN_SIZE, 2, 4))
    mu = torch.randn(3, 7, 2)
    w_x, w_mu, bias = (
        w.unflatten(0, (2, 5, 4))[direction]
        for w in (layer.from_words.weight, layer.from_concepts.weight, layer.from_words.bias)
    )
    w_h = layer.from_state[direction].T.unflatten(0, (5, 4))
    actual = layer(x, mu, MASK).chunk(2, dim=-1)[direction]
    for row, length in enumerate(LENGTHS):
        h = c = torch.zeros(4)
        for t in reversed(range(length)) if direction else range(length):
            gate_inputs = torch.cat([x[row, t], h, mu[row, t]])
            f, i, o, g = (
                torch.sigmoid(torch.cat([w_x[k], w_h[k], w_mu[k]], 1) @ gate_inputs + bias[k]) for k in range(4)
            )
            c = f * c + i * torch.tanh(w_x[4] @ x[row, t] + w_h[4] @ h + bias[4])
            h = o * torch.tanh(c) + g * torch.tanh(w_mu[4] @ mu[row, t])
            assert_close(actual[row, t], h)


def test_memory_hop_matches_reference(x):
    layer = randomize_weights(MemoryHop(HIDDEN_SIZE))
    v = torch.randn(3, HIDDEN_SIZE)
    for row, length in enumerate(LENGTHS):
        g = [torch.tanh(layer.score.weight[0] @ torch.cat([m, v[row]]) + layer.score.bias[0]) for m in x[row, :length]]
        assert_close(
            layer(x, MASK, v)[row], sum_weighted_vectors(compute_softmax(g), x[row, :length]) + layer.carry(v[row])
        )


def test_location_weights_match_reference():
    distances = [[1, 0, 0, 1, 2, 3, 4], [3, 2, 1, 0, 1], [0, 0]]
    for row, length in enumerate(LENGTHS):
        expected = [
            [(1 - distance / length) - (k / 4) * (1 - 2 * distance / length) for k in (1, 2, 3, 4)]
            for distance in distances[row]
        ]
        assert_close(compute_location_weights(MASK, POSITION, 4)[row, :length], torch.tensor(expected))


@pytest.mark.parametrize("hidden_size", [3, 4])
@pytest.mark.parametrize("attention", ["none", "exact", "fast"])
def test_sru_layer_matches_reference(x, attention, hidden_size):
    settings = BifasruSettings(
        attention=attention, hidden_width=hidden_size, attention_width=4, n_heads=2, n_features=5
    )
    layer = randomize_weights(SruLayer(HIDDEN_SIZE, settings, has_attention=attention != "none"))
    actual = layer(x, MASK).unflatten(-1, (2, hidden_size))
    for row, length in enumerate(LENGTHS):
        q = x[row, :length] @ layer.query.weight.T
        attention_layer = layer.attention
        if attention_layer is not None:
            attend = (
                build_favor_attention(attention_layer.attend.omega)
                if attention == "fast"
                else compute_softmax_attention
            )
            q = q + attention_layer.alpha * compute_two_head_attention(
                q, q @ attention_layer.key.weight.T, q @ attention_layer.value.weight.T, attend
            )
        u = (q @ layer.project.weight.T).unflatten(1, (2, 3, hidden_size))
        skip = (x[row, :length] if 2 * hidden_size == HIDDEN_SIZE else x[row, :length] @ layer.skip.weight.T).unflatten(
            1, (2, hidden_size)
        )
        for d, order in enumerate([range(length), reversed(range(length))]):
            c = torch.zeros(hidden_size)
            for t in order:
                f = torch.sigmoid(u[t, d, 1] + layer.v_forget[d] * c + layer.b_forget[d])
                r = torch.sigmoid(u[t, d, 2] + layer.v_reset[d] * c + layer.b_reset[d])
                c = f * c + (1 - f) * u[t, d, 0]
                assert_close(actual[row, t, d], r * c + (1 - r) * skip[t, d])


def test_fast_attention_converges_to_exact_attention():
    inputs = 0.6 * torch.randn(3, 3, 1, 7, HIDDEN_SIZE)
    coarse_error, fine_error = (
        (FastAttention(HIDDEN_SIZE, feature_count)(*inputs, MASK) - compute_exact_attention(*inputs, MASK)).abs()
        for feature_count in (12, 12000)
    )
    assert fine_error.mean() < 0.005 < coarse_error.mean()


def test_fast_attention_stores_orthogonal_features_and_is_finite_on_large_inputs():
    layer = FastAttention(HIDDEN_SIZE, 2 * HIDDEN_SIZE)
    for block in F.normalize(layer.state_dict()["omega"], dim=1).chunk(2):
        assert_close(block @ block.T, torch.eye(HIDDEN_SIZE))
    assert layer(*100 * torch.randn(3, 3, 1, 7, HIDDEN_SIZE), MASK).isfinite().all()
