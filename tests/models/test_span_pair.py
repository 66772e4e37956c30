"""Decoding, thresholds and training targets of the span-pair extractor, without training."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from absa_models.evaluation.metrics import compute_metrics, match_approximately
from absa_models.networks.base import UNLABELLED
from absa_models.networks.encoders import ConvEncoder, ConvSettings
from absa_models.networks.span_finder import SpanCandidates, Spans, merge_overlapping_spans
from absa_models.training.config import TrainConfig
from absa_models.training.datasets import ExtractionDataset
from absa_models.training.initialization import initialize_model
from absa_models.training.topics import prune_topics
from absa_schemas.labels import NO_TOPIC, LabelledExample, Opinion

TINY_SETTINGS = {"character_width": "8", "bigram_width": "8", "n_bigrams": "16", "layers": "1", "opinion_width": "8"}
LEAK = Opinion(None, (0, 2), "negative", "quality", "leaks", False)
FIRE = Opinion(None, (20, 22), "negative", "quality", "catches fire", True)


def build_tiny_model(rows, tmp_path):
    return initialize_model(
        TrainConfig("span-pair", (), tmp_path, encoder="conv", window=16, settings=TINY_SETTINGS), rows
    )


def test_merge_overlapping_spans_keeps_the_best_span_with_the_summed_start_probability():
    # Columns: window, first, last, start probability, span probability.
    rows = [(0, 0, 0, 1, 1), (0, 1, 4, 0.3, 0.1), (0, 2, 4, 0.4, 0.3), (0, 5, 6, 0.5, 0.5), (1, 2, 3, 0.05, 0.05)]
    window, first, last, *probabilities = map(torch.tensor, zip(*rows, strict=True))
    candidates = SpanCandidates(Spans(window, first, last), *probabilities)
    merged = merge_overlapping_spans(candidates, torch.ones(2, 8, dtype=torch.bool), min_probability=0.1)
    assert torch.stack(merged.spans, dim=1).tolist() == [[0, 0, 0], [0, 2, 4], [0, 5, 6]]
    assert merged.start_probabilities.tolist() == pytest.approx([1, 0.7, 0.5])


def test_conv_encoder_ignores_the_padding_token():
    encoder = ConvEncoder(10, ConvSettings(8, 8, 64)).eval()
    ids = torch.tensor([[2, 5, 6, 3, 3, 3]])
    mask = torch.arange(6)[None] < 4
    torch.testing.assert_close(encoder(ids, mask)[:, :4], encoder(ids[:, :4], mask[:, :4]))


def test_dataset_marks_only_the_window_that_has_the_safety_issue(tmp_path):
    text = "漏水" + "收到货" * 3 + "。" + "收到" * 4 + "起火了"
    rows = [LabelledExample(text, (LEAK, FIRE)), LabelledExample("漏水", (Opinion(None, (0, 2), "negative"),))] * 2
    spec, tokenizer, _ = build_tiny_model(rows, tmp_path)
    batch = ExtractionDataset(rows, tokenizer, spec).build_batch(np.arange(3), "cpu")
    assert batch.review_safety.tolist() == [0, 1, UNLABELLED]
    assert batch.safety.tolist() == [0, 1, UNLABELLED]
    assert [spec.topics[topic - 3] for topic in batch.topic[:2]] == ["leaks", "catches fire"]
    assert batch.topic[2] == UNLABELLED


def test_model_without_topic_and_safety_labels_has_neither_output(tmp_path):
    spec, _, _ = build_tiny_model([LabelledExample("漏水漏水", (Opinion(None, (0, 2), "negative"),))], tmp_path)
    assert (spec.topics, spec.safety_threshold) == ([], None)


def test_prune_topics_keeps_inherited_and_frequent_topics_with_their_vectors(tmp_path, monkeypatch):
    monkeypatch.setattr("absa_models.training.topics._MAX_NEW_TOPICS", 1)
    rows = [LabelledExample("漏水", (replace(LEAK, topic=topic),)) for topic in ("a", "b", "b", "c", NO_TOPIC)]
    spec, _, network = build_tiny_model(rows, tmp_path)
    expected_vector = network.attributes.topic_vectors[3 + spec.topics.index("c")].clone()
    assert prune_topics(network, spec, rows, ["c"]).topics == ["b", "c"]
    torch.testing.assert_close(network.attributes.topic_vectors[4:], expected_vector[None])


def test_match_approximately_pairs_each_span_once_and_requires_equal_polarity():
    gold = [Opinion(None, (0, 6), "negative"), Opinion(None, (10, 20), "negative"), Opinion(None, (30, 32), "positive")]
    predicted = [Opinion(None, span, "negative") for span in ((0, 2), (2, 6), (10, 13), (30, 32))]
    assert match_approximately(gold, predicted) == [(gold[0], predicted[1])]


def test_metrics_cover_topics_and_safety_only_if_the_model_predicts_them():
    text = "x" * 30
    gold = [LabelledExample(text, (LEAK, FIRE)), LabelledExample(text, (LEAK,))]
    predicted = [
        LabelledExample(text, (LEAK, replace(FIRE, topic="smoke")), None, True),
        LabelledExample(text, (), None, True),
    ]
    metrics = compute_metrics(gold, predicted)
    assert (metrics["complaint_f1"], metrics["complaint_topic_accuracy"]) == (0.8, 0.5)
    assert (metrics["safety_recall"], metrics["safety_precision"]) == (1, 0.5)
    plain_predictions = [LabelledExample(text, (Opinion(None, (0, 2), "negative"),))] * 2
    assert not {"complaint_topic_accuracy", "safety_recall"} & compute_metrics(gold, plain_predictions).keys()
