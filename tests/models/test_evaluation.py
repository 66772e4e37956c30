import json

import numpy as np
import pytest

from absa_jobs.cli.main import main
from absa_models.evaluation.evaluator import evaluate_model
from absa_models.evaluation.metrics import compute_calibration_error, compute_metrics
from absa_models.evaluation.slices import compute_slice_metrics
from absa_schemas.labels import LabelledExample, Opinion

LOGISTICS_OPINION = Opinion((0, 2), (2, 4), "positive", "logistics")
PRICE_OPINION = Opinion(None, (5, 8), "negative", "price")


def test_calibration_error_weights_bins_by_size():
    confidence = np.array([0.95, 0.95, 1.0, 0.3])
    is_correct = np.array([1, 0, 1, 1])
    assert compute_calibration_error(confidence, is_correct) == pytest.approx(0.75 * (2.9 / 3 - 2 / 3) + 0.25 * 0.7)
    rng = np.random.default_rng(0)
    confidence = rng.random(20_000)
    assert compute_calibration_error(confidence, rng.random(20_000) < confidence) < 0.015


def test_slice_metrics_use_only_rows_and_opinions_of_each_slice():
    partial_opinion = Opinion(None, (6, 7), "negative", "price")
    # Each case is (text, gold opinions, predicted opinions, slice name).
    cases = [
        ("物流很快，太贵了", (LOGISTICS_OPINION, PRICE_OPINION), (LOGISTICS_OPINION, partial_opinion), "story"),
        ("物流很快，太貴了", (LOGISTICS_OPINION, PRICE_OPINION), (LOGISTICS_OPINION, PRICE_OPINION), None),
        ("物流很快" + "啊" * 60, (LOGISTICS_OPINION,), (), None),
        ("还没有用", (), (), None),
        ("物流很快吗", (), (LOGISTICS_OPINION,), None),
        ("物流很快", None, (LOGISTICS_OPINION,), "unlabelled"),
    ]
    gold = [LabelledExample(text, opinions) for text, opinions, _, _ in cases]
    predicted = [LabelledExample(text, opinions) for text, _, opinions, _ in cases]
    slice_names = [slice_name for _, _, _, slice_name in cases]
    assert compute_slice_metrics(gold, predicted, slice_names) == {
        "negative": {"rows": 2, "f1": 0.5, "found": 1.0},
        "implicit": {"rows": 2, "f1": 0.5, "found": 1.0},
        "long": {"rows": 1, "f1": 0.0, "found": 0.0},
        "traditional": {"rows": 1, "f1": 1.0, "found": 1.0},
        "opinion-free": {"rows": 2, "silent": 0.5},
        "story": {"rows": 1, "f1": 0.5, "found": 1.0},
    }
    metrics = compute_metrics(gold, predicted)
    assert (metrics["complaint_recall"], metrics["category_f1"]) == (1.0, 0.8)


def test_evaluate_command_reports_calibration_and_slices(tmp_path, capsys):
    opinion = {"aspect": [0, 2], "opinion": [2, 4], "polarity": "positive"}
    rows = [{"text": "物流很快", "opinions": [opinion], "slice": "delivery"}, {"text": "666", "opinions": []}]
    labels_path = tmp_path / "labels.jsonl"
    labels_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert main(["evaluate", str(labels_path), "--json"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["slices"] == {"opinion-free": {"rows": 1, "silent": 1}, "delivery": {"rows": 1, "f1": 1, "found": 1}}
    assert 0 < metrics["ece"] < 0.3
    assert main(["evaluate", str(labels_path)]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split() == ["delivery", "1", "1.0000", "1.0000"]


@pytest.mark.parametrize(
    ("labels", "expected_metrics"),
    [
        (
            [{"aspect": [0, 2], "polarity": "negative"}],
            ["f1", "precision", "recall", "aspect_f1", "complaint_recall", "complaint_f1"],
        ),
        ([{"category": name, "polarity": "negative"} for name in ("logistics", "price")], ["category_f1"]),
        ([], []),
    ],
)
def test_evaluate_model_reports_only_metrics_that_labels_support(tmp_path, labels, expected_metrics):
    labels_path = tmp_path / "labels.jsonl"
    labels_path.write_text(json.dumps({"text": "物流太慢，太贵了", "opinions": labels}))
    metrics = evaluate_model(None, labels_path, "cpu")
    assert ("ece" in metrics) == ("f1" in expected_metrics)
    actual_metrics = {name: metrics[name] for name in metrics.keys() - {"rows", "ece", "slices"}}
    assert actual_metrics == dict.fromkeys(expected_metrics, 1)
