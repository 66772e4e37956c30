"""Dev set evaluation, threshold selection and Platt scaling."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from absa_models.arrays import Array
from absa_models.evaluation.evaluator import evaluate_classifier
from absa_models.evaluation.metrics import compute_f1, get_anchor, get_triplet, match_approximately
from absa_models.inference.decoding import OpinionArrays
from absa_models.inference.extractor import Extractor, apply_calibration, compute_logit
from absa_models.inference.polarity_classifier import PolarityClassifier
from absa_models.spec import ModelSpec
from absa_models.training.soft_labels import get_confidence
from absa_schemas.labels import LabelledExample, Opinion, resolve_safety_flag

_TRIPLET_THRESHOLDS = np.arange(0.1, 0.61, 0.025)
_SUMMED_THRESHOLDS = np.arange(0.1, 0.81, 0.025)
"""For a model that sums overlapping candidates, whose scores are higher."""
_SAFETY_THRESHOLDS = np.arange(0.05, 0.71, 0.025)
_SAFETY_RECALL_WEIGHT = 2.0
"""The beta of the F-score that selects the safety threshold: a missed issue costs more than a false one."""
_MIN_SAFETY_EXAMPLES = 10
"""With fewer safety issues in the dev rows, the threshold stays as it is."""


def calibrate_on_dev(
    predictor: Extractor | PolarityClassifier, dev_rows: Sequence[LabelledExample], keep_complaint_share: bool = False
) -> tuple[float, ModelSpec]:
    """Return the dev score, and the spec with the thresholds and calibration that reach it.

    The score is a classifier's accuracy, or an extractor's triplet F1. A model that sums overlapping candidates
    selects `complaint_share` too, unless `keep_complaint_share` is set, and averages that score with complaint F1.
    """
    if isinstance(predictor, PolarityClassifier):
        return evaluate_classifier(predictor, dev_rows)["accuracy"], predictor.spec
    spec = predictor.spec
    rows = [row for row in dev_rows if row.opinions is not None]
    thresholds = _SUMMED_THRESHOLDS if spec.sums_overlaps else _TRIPLET_THRESHOLDS
    lenient_spec = replace(
        spec, threshold=thresholds[0], complaint_share=min(spec.complaint_share, 1), calibration=[1.0, 0.0]
    )
    predictions, reviews = replace(predictor, spec=lenient_spec).extract_opinions([row.text for row in rows])
    triplets, triplet_targets, gold_polarities = _match_triplets(spec, rows, predictions)
    spec = replace(spec, safety_threshold=_select_safety_threshold(spec, rows, reviews.safety))

    triplet_scores = triplets.score / triplets.compute_thresholds(1.0, spec.complaint_share)
    threshold = _select_threshold(thresholds, triplet_scores, triplet_targets, len(gold_polarities))
    spec = replace(spec, threshold=threshold)
    if not spec.sums_overlaps:
        is_reported = _is_reported(spec, triplets)
        calibration = _fit_platt_scaling(triplets.score[is_reported], triplet_targets[is_reported])
        score = _compute_f1(triplet_targets[is_reported], len(gold_polarities))
        return score, replace(spec, calibration=calibration)

    spans, span_targets, complaint_count = _match_spans(rows, predictions)
    is_complaint = spans.polarity.argmax(axis=1) == 0
    if complaint_count and not keep_complaint_share:
        complaint_threshold = _select_threshold(
            thresholds, spans.score[is_complaint], span_targets[is_complaint], complaint_count
        )
        is_other = triplets.polarity.argmax(axis=1) != 0
        other_count = sum(polarity != "negative" for polarity in gold_polarities)
        threshold = complaint_threshold
        if other_count:
            threshold = _select_threshold(thresholds, triplets.score[is_other], triplet_targets[is_other], other_count)
        spec = replace(spec, threshold=threshold, complaint_share=round(complaint_threshold / threshold, 3))
    is_reported = _is_reported(spec, spans)
    scores = [_compute_f1(triplet_targets[_is_reported(spec, triplets)], len(gold_polarities))]
    if complaint_count:
        scores.append(_compute_f1(span_targets[is_reported & is_complaint], complaint_count))
    calibration = _fit_platt_scaling(spans.score[is_reported], span_targets[is_reported])
    return sum(scores) / len(scores), replace(spec, calibration=calibration)


def _is_reported(spec: ModelSpec, predictions: OpinionArrays) -> Array:
    return predictions.score >= predictions.compute_thresholds(spec.threshold, spec.complaint_share)


def _match_triplets(
    spec: ModelSpec, rows: Sequence[LabelledExample], predictions: OpinionArrays
) -> tuple[OpinionArrays, Array, list[str]]:
    """Return the distinct predicted triplets, the probability that each is correct, and the gold polarities."""
    compared_field_count = 3 if spec.judges_opinions else 2

    def build_key(row_index: int, opinion: Opinion) -> tuple[object, ...]:
        return row_index, *get_triplet(rows[row_index].text, opinion)[:compared_field_count]

    gold_by_key = {
        build_key(index, opinion): opinion for index, row in enumerate(rows) for opinion in row.opinions or ()
    }
    # Sorted by ascending score, so a triplet that is predicted twice for a text keeps its highest score.
    predictions = predictions[np.argsort(predictions.score)]
    index_by_key = {
        build_key(row_index, opinion): index
        for index, (row_index, opinion) in enumerate(zip(predictions.text, predictions.to_labels(), strict=True))
    }
    # A prediction that matches a soft label is correct only with the teacher's confidence.
    targets = np.array([get_confidence(gold_by_key[key]) if key in gold_by_key else 0.0 for key in index_by_key])
    gold_polarities = [opinion.polarity for opinion in gold_by_key.values()]
    return predictions[np.array(list(index_by_key.values()), dtype=int)], targets, gold_polarities


def _match_spans(rows: Sequence[LabelledExample], predictions: OpinionArrays) -> tuple[OpinionArrays, Array, int]:
    """Return the distinct predicted spans, the probability that each matches approximately, and the complaint count."""
    predictions = predictions[np.argsort(predictions.score)]
    labels = predictions.to_labels()
    indices_by_row: list[dict[object, int]] = [{} for _ in rows]
    for index, (row_index, label) in enumerate(zip(predictions.text, labels, strict=True)):
        indices_by_row[row_index][get_anchor(label)] = index
    kept_indices: list[int] = []
    targets: list[float] = []
    complaint_count = 0
    for row, index_by_anchor in zip(rows, indices_by_row, strict=True):
        gold = row.opinions or ()
        matches = match_approximately(gold, [labels[index] for index in index_by_anchor.values()])
        confidences = {get_anchor(predicted): get_confidence(expected) for expected, predicted in matches}
        kept_indices += index_by_anchor.values()
        targets += [confidences.get(get_anchor(labels[index]), 0.0) for index in index_by_anchor.values()]
        complaint_count += len({get_anchor(opinion) for opinion in gold if opinion.polarity == "negative"})
    return predictions[np.array(kept_indices, dtype=int)], np.array(targets), complaint_count


def _compute_f1(targets: Array, gold_count: int, recall_weight: float = 1.0) -> float:
    """Return the F-score of predictions that are correct where `targets` is above 0. `recall_weight` is its beta."""
    gold_weight = 2 * recall_weight**2 / (1 + recall_weight**2)
    return compute_f1(np.array([(targets > 0).sum(), gold_weight * gold_count, (2 - gold_weight) * len(targets)]))


def _select_threshold(
    thresholds: Array, scores: Array, targets: Array, gold_count: int, recall_weight: float = 1.0
) -> float:
    """Return the one of `thresholds` with the best F-score."""
    f_scores = [_compute_f1(targets[scores >= threshold], gold_count, recall_weight) for threshold in thresholds]
    # The curve is flat and noisy near its maximum, so it is smoothed before the argmax.
    smoothed_scores = np.convolve(np.pad(f_scores, 2, mode="edge"), [1, 2, 3, 2, 1], "valid")
    return round(float(thresholds[smoothed_scores.argmax()]), 3)


def _select_safety_threshold(spec: ModelSpec, rows: Sequence[LabelledExample], probabilities: Array) -> float | None:
    flags = [resolve_safety_flag(row) for row in rows]
    if spec.safety_threshold is None or flags.count(True) < _MIN_SAFETY_EXAMPLES:
        return spec.safety_threshold
    is_labelled = np.array([flag is not None for flag in flags])
    targets = np.array([bool(flag) for flag in flags])[is_labelled]
    return _select_threshold(
        _SAFETY_THRESHOLDS, probabilities[is_labelled], targets, flags.count(True), _SAFETY_RECALL_WEIGHT
    )


def _fit_platt_scaling(scores: Array, targets: Array) -> list[float]:
    """Return [slope, intercept] of a logistic regression of `targets` on the logits of `scores`.

    An L2 penalty regularizes the result towards the identity, which matters when there are few scores.
    """
    features = np.stack([compute_logit(scores), np.ones(len(scores))], axis=1)
    identity = np.array([1.0, 0.0])
    l2_weight = 5.0
    # With this upper bound on the Hessian, every step decreases the loss (Böhning 1992).
    hessian_bound = features.T @ features / 4 + l2_weight * np.eye(2)
    weights = identity.copy()
    for _ in range(200):
        gradient = features.T @ (apply_calibration(scores, *weights) - targets) + l2_weight * (weights - identity)
        weights -= np.linalg.solve(hessian_bound, gradient)
    return [round(max(float(weights[0]), 0.01), 4), round(float(weights[1]), 4)]
