"""Combinations of an extractor, an aspect model and a review model."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from absa_models import load
from absa_models.evaluation.evaluator import evaluate_model
from absa_models.inference.decoding import OpinionArrays
from absa_models.inference.model import load_components
from absa_models.inference.model_resolution import read_stored_model, resolve_model_sets
from absa_models.inference.polarity_classifier import PolarityClassifier
from absa_models.spec import ModelSpec
from absa_models.training.trainer import train_model
from absa_schemas.errors import AbsaError

OPPOSITE_POLARITY = {"positive": "negative", "negative": "positive"}


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture(scope="module")
def inverted_model(build_config, records, tmp_path_factory):
    """The directory of an aspect model trained on inverted polarities, with a dev split held out by the trainer."""
    directory = tmp_path_factory.mktemp("inverted")
    inverted_records = []
    for record in records[:6]:
        opinions = [opinion | {"polarity": OPPOSITE_POLARITY[opinion["polarity"]]} for opinion in record["opinions"]]
        inverted_records.append(record | {"opinions": opinions})
    train_path = write_jsonl(directory / "rows.jsonl", inverted_records * 8)
    train_model(build_config("sentic-lstm", train=(train_path,), dev=(), save=directory / "model"))
    return directory / "model"


def test_aspect_model_overrides_only_polarity(get_trained_model, inverted_model):
    texts = ["屏幕很好，", "电池太差，"]
    baseline_predictions = load(get_trained_model("asf-gts"), device="cpu").predict_arrow(texts).to_pylist()
    overridden_predictions = (
        load(get_trained_model("asf-gts"), aspect_model=inverted_model, device="cpu").predict_arrow(texts).to_pylist()
    )
    for baseline, overridden in zip(baseline_predictions, overridden_predictions, strict=True):
        (baseline_opinion,) = baseline["opinions"]
        (overridden_opinion,) = overridden["opinions"]
        assert (
            overridden["polarity"] == overridden_opinion["polarity"] == OPPOSITE_POLARITY[baseline_opinion["polarity"]]
        )
        assert overridden_opinion[f"p_{overridden_opinion['polarity']}"] > 0.5
        total_probability = (
            overridden_opinion["p_negative"] + overridden_opinion["p_neutral"] + overridden_opinion["p_positive"]
        )
        assert total_probability == pytest.approx(1)
        changed_keys = {key for key in baseline_opinion if baseline_opinion[key] != overridden_opinion[key]}
        assert changed_keys == {"polarity", "p_negative", "p_neutral", "p_positive"}


def test_models_apply_only_to_their_language_and_appear_in_model_version(get_trained_model, inverted_model):
    model_directories = get_trained_model("asf-gts"), inverted_model, get_trained_model("pooled")
    texts = ["屏幕很好，", "The screen is great, but it is too heavy."]
    model = load(
        model_directories[0], aspect_model=model_directories[1], review_model=model_directories[2], device="cpu"
    )
    chinese, english = model.predict(texts)
    assert (chinese["polarity"], chinese["opinions"][0]["polarity"]) == ("positive", "negative")
    assert chinese["model_version"] == ",".join(
        ModelSpec.read(model_directory).version for model_directory in model_directories
    )
    assert [english] == load(device="cpu").predict(texts[1:])


def test_classify_aspects_runs_per_opinion_if_implicit_and_once_if_explicit(inverted_model):
    stored_model = read_stored_model(inverted_model)
    classifier = PolarityClassifier(*load_components(stored_model, "cpu", 1))
    aspect = np.array([[0, 2], [0, 2], [-1, -1], [-1, -1]])
    opinion = np.array([[2, 4], [5, 7]] * 2)
    opinions = OpinionArrays(
        text=np.ones(4, int),
        aspect=aspect,
        opinion=opinion,
        score=np.ones(4),
        polarity=np.zeros((4, 3)),
        category=np.zeros(4, int),
        topic=np.full(4, -1),
        safety=np.zeros(4),
        embedding=np.zeros((4, 0)),
        category_probabilities=np.zeros((4, 0)),
    )
    first, second, third, fourth = classifier.classify_aspects(["电池", "屏幕很好，太差，"], opinions).polarity.tolist()
    assert first == second != third != fourth
    assert classifier.classify_aspects(["电池"], opinions[np.arange(0)]).polarity.shape == (0, 3)


def test_resolve_model_sets_rejects_invalid_models_with_actionable_errors(get_trained_model, tmp_path):
    with pytest.raises(AbsaError, match="Give it as review_model"):
        resolve_model_sets(get_trained_model("pooled"))
    with pytest.raises(AbsaError, match="Give it as aspect_model"):
        resolve_model_sets(review_model=get_trained_model("sentic-lstm"))
    with pytest.raises(AbsaError, match="Give it as model"):
        resolve_model_sets(aspect_model=get_trained_model("asf-gts"))
    with pytest.raises(AbsaError, match="there is no model"):
        resolve_model_sets(aspect_model=tmp_path)
    french_model = shutil.copytree(get_trained_model("pooled"), tmp_path / "french")
    dataclasses.replace(ModelSpec.read(french_model), languages=["fr"]).write(french_model)
    with pytest.raises(AbsaError, match="no chosen extractor"):
        resolve_model_sets(review_model=french_model)


def test_evaluation_and_training_reject_labels_for_another_role(get_trained_model, build_config, tmp_path):
    reviews_path = write_jsonl(tmp_path / "reviews.jsonl", [{"text": "很好", "polarity": "positive"}])
    aspects_path = write_jsonl(tmp_path / "aspects.jsonl", [{"text": "很好", "opinions": []}])
    with pytest.raises(AbsaError, match="no labelled opinions"):
        evaluate_model(get_trained_model("sentic-lstm"), reviews_path)
    with pytest.raises(AbsaError, match="no labels"):
        evaluate_model(None, write_jsonl(tmp_path / "texts.jsonl", [{"text": "很好"}]))
    with pytest.raises(AbsaError, match="learns from labelled review polarities"):
        train_model(build_config("pooled", train=(aspects_path,), save=tmp_path / "model"))


def test_only_models_without_onnx_graph_require_torch(get_trained_model):
    script = """
import sys
sys.modules["torch"] = None
from absa_models import load
model, aspect, review, recurrent = sys.argv[1:]
print(load(model, aspect_model=aspect, review_model=review, device="cpu").predict(["屏幕很好，"])[0]["polarity"])
recurrent_model = load(review_model=recurrent, device="cpu")
print("loaded")
recurrent_model.predict(["屏幕很好，"])
"""
    model_directories = map(get_trained_model, ["asf-gts", "chinesebert-bidaf", "pooled", "albert-bifasru"])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    process = subprocess.run(
        [sys.executable, "-c", script, *model_directories], capture_output=True, text=True, env=environment
    )
    assert process.stdout.split() == ["positive", "loaded"]
    assert "AbsaError: albert-bifasru needs torch" in process.stderr
