"""Evaluation of a stored model of any role on a label file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from absa_models.evaluation.metrics import (
    compute_calibration_error,
    compute_metrics,
    compute_polarity_metrics,
    get_anchor,
    get_triplet,
    match_approximately,
)
from absa_models.evaluation.slices import compute_slice_metrics
from absa_models.inference.model import load, load_components
from absa_models.inference.model_resolution import ExtractorPaths, is_bundled, read_stored_model, resolve_extractors
from absa_models.inference.polarity_classifier import PolarityClassifier
from absa_models.spec import Role
from absa_models.text.classifier_inputs import build_labelled_inputs
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, parse_example, read_labels, read_records


def evaluate_model(model: ExtractorPaths, path: str | Path, device: str = "auto") -> dict[str, Any]:
    """Return the metrics of `model` on the label file at `path`. Scores are between 0 and 1.

    An extractor has "f1", the F1 of each triplet component, "ece" and "slices".
    A polarity model has "accuracy" and "macro_f1".
    """
    examples = read_labels(Path(path))
    stored_model = read_stored_model(model) if isinstance(model, str | Path) and not is_bundled(model) else None
    if stored_model is None or stored_model.spec.role == Role.EXTRACTOR:
        if not any(example.opinions is not None or example.polarity for example in examples):
            raise AbsaError(f'{path} has no labels. Pass a file whose rows have "opinions" or a "polarity".')
        slice_names = [record.get("slice") for _, record in read_records(Path(path))]
        records = load(model, device=device).predict(example.text for example in examples)
        summed_languages = {code for code, stored in resolve_extractors(model).items() if stored.spec.sums_overlaps}
        return _compute_extractor_metrics(examples, records, slice_names, summed_languages)
    role = Role(stored_model.spec.role)
    if not any(role.has_labels(example) for example in examples):
        raise AbsaError(
            f"{path} has no {role.label_description}, which {stored_model.spec.arch} is evaluated on. "
            "Pass a file that has them."
        )
    return evaluate_classifier(PolarityClassifier(*load_components(stored_model, device)), examples)


def evaluate_classifier(classifier: PolarityClassifier, examples: Sequence[LabelledExample]) -> dict[str, float]:
    """Return the accuracy and macro F1 of `classifier` on the labelled aspects or reviews in `examples`."""
    inputs, labels = build_labelled_inputs(examples, classifier.tokenizer, classifier.spec)
    return compute_polarity_metrics(labels, classifier.predict_probabilities(inputs).argmax(axis=1))


def _compute_extractor_metrics(
    gold: list[LabelledExample], records: list[dict[str, Any]], slice_names: list[Any], summed_languages: set[str]
) -> dict[str, Any]:
    """Return the overall, calibration and slice metrics of the prediction `records` against `gold`.

    In `summed_languages` a confidence refers to an approximate match, and in the others to the exact triplet.
    """
    gold_opinions = [opinion for example in gold for opinion in example.opinions or ()]
    if any(opinion.aspect for opinion in gold_opinions) and not any(opinion.opinion for opinion in gold_opinions):
        records = [_keep_explicit_aspects(record) for record in records]
    predicted = [parse_example(record) for record in records]
    metrics: dict[str, Any] = compute_metrics(gold, predicted)

    # One (confidence, is_correct) pair for each predicted opinion.
    calibration_samples = []
    for example, prediction, record in zip(gold, predicted, records, strict=True):
        if example.opinions is None:
            continue
        gold_triplets = {get_triplet(example.text, opinion) for opinion in example.opinions}
        matched_anchors = {
            get_anchor(match) for _, match in match_approximately(example.opinions, prediction.opinions or ())
        }
        for opinion, opinion_record in zip(prediction.opinions or (), record["opinions"], strict=True):
            if record["language"] in summed_languages:
                is_correct = get_anchor(opinion) in matched_anchors
            else:
                is_correct = get_triplet(example.text, opinion) in gold_triplets
            calibration_samples.append((opinion_record["confidence"], is_correct))
    if calibration_samples and "f1" in metrics:
        metrics["ece"] = compute_calibration_error(*np.array(calibration_samples).T)
    if slice_metrics := compute_slice_metrics(gold, predicted, slice_names):
        metrics["slices"] = slice_metrics
    return metrics


def _keep_explicit_aspects(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` without opinion spans and implicit aspects, which aspect-only labels cannot evaluate."""
    opinions = [opinion | {"opinion": None} for opinion in record["opinions"] if opinion["aspect"]]
    return record | {"opinions": opinions}
