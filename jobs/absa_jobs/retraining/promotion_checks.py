"""Checks that compare a candidate with the serving model. Any failed check prevents promotion."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from absa_jobs.config import RetrainConfig
from absa_models.evaluation.metrics import compute_f1, compute_overlap_recall, count_matches, spans_overlap
from absa_schemas.labels import LabelledExample

_POLARITY_SIGNS = {"negative": -1, "positive": 1}
_RESAMPLE_COUNT = 2000
_SIGNIFICANCE_LEVEL = 0.01
MIN_SAMPLE_SIZE = 20
"""In a ratio over fewer samples, a single review has more effect than the difference between the models."""


@dataclass(frozen=True)
class PromotionCheck:
    name: str
    observed: str
    required: str
    passed: bool
    is_skipped: bool = False
    """Whether there were too few samples for a result. A skipped check is reported, and does not prevent promotion."""

    @property
    def status(self) -> str:
        if self.is_skipped:
            return "SKIPPED"
        return "ok" if self.passed else "FAILED"

    def __str__(self) -> str:
        return f"{self.name}: {self.observed}; needs {self.required}"


@dataclass(frozen=True)
class PairedPredictions:
    """The predictions of both models for the same texts."""

    serving: Sequence[LabelledExample]
    candidate: Sequence[LabelledExample]


def _build_skipped_check(name: str, sample_count: int, min_sample_count: int = MIN_SAMPLE_SIZE) -> PromotionCheck:
    return PromotionCheck(name, f"{sample_count} samples", f"{min_sample_count} or more", passed=True, is_skipped=True)


def check_test_row_count(row_count: int, config: RetrainConfig) -> PromotionCheck:
    """Check the size of the test split, which is known before training."""
    required = f"{config.min_test_rows} or more"
    return PromotionCheck("Test rows", str(row_count), required, row_count >= config.min_test_rows)


def check_language_coverage(model_languages: Sequence[str], test_languages: Sequence[str]) -> list[PromotionCheck]:
    """Return a skipped F1 check for each of `model_languages` that has no test row."""
    missing_languages = sorted(set(model_languages) - set(test_languages))
    return [_build_skipped_check(f"Triplet F1 in {language}", 0, 1) for language in missing_languages]


def check_against_labels(
    gold: Sequence[LabelledExample], languages: Sequence[str], predictions: PairedPredictions, config: RetrainConfig
) -> tuple[list[PromotionCheck], dict[str, float]]:
    """Return the checks and metrics of `predictions` against `gold`. `languages` has one entry for each example."""
    serving_matches = count_matches(zip(gold, predictions.serving, strict=True))
    candidate_matches = count_matches(zip(gold, predictions.candidate, strict=True))
    serving_f1 = compute_f1(serving_matches)
    candidate_f1 = compute_f1(candidate_matches)
    serving_recall = compute_overlap_recall(zip(gold, predictions.serving, strict=True), "negative")
    candidate_recall = compute_overlap_recall(zip(gold, predictions.candidate, strict=True), "negative")

    # Paired bootstrap: both models are scored on the same resamples, so that row difficulty cancels out.
    rng = np.random.default_rng(0)
    gains = []
    for _ in range(_RESAMPLE_COUNT):
        indices = rng.integers(len(gold) or 1, size=len(gold))
        gains.append(compute_f1(candidate_matches[indices]) - compute_f1(serving_matches[indices]))
    gain_low, gain_high = np.quantile(gains, [0.025, 0.975])
    gain_summary = (
        f"{serving_f1:.1%} to {candidate_f1:.1%}, a gain of {100 * gain_low:+.1f} to {100 * gain_high:+.1f} points"
    )

    checks = [
        check_test_row_count(len(gold), config),
        PromotionCheck("Triplet F1", gain_summary, "a 95% interval above 0", bool(gain_low > 0)),
    ]
    if _count_complaints(gold):
        checks.append(_check_regression("Complaints found", serving_recall, candidate_recall, config.max_recall_drop))
    else:
        checks.append(_build_skipped_check("Complaints found", 0, 1))
    serving_complaint_count = _count_complaints(predictions.serving)
    if serving_complaint_count >= 5 and not _count_complaints(gold):
        observed = f"none, where the serving model finds {serving_complaint_count}"
        checks.append(PromotionCheck("Labelled complaints", observed, "some", False))
    if len(set(languages)) > 1:
        for language in sorted(set(languages)):
            mask = np.array(languages) == language
            checks.append(
                _check_regression(
                    f"Triplet F1 in {language}",
                    compute_f1(serving_matches[mask]),
                    compute_f1(candidate_matches[mask]),
                    0,
                )
            )
    metrics = {
        "test_rows": len(gold),
        "serving_f1": serving_f1,
        "f1": candidate_f1,
        "gain_low": gain_low,
        "gain_high": gain_high,
        "serving_complaint_recall": serving_recall,
        "complaint_recall": candidate_recall,
    }
    return checks, {name: round(float(value), 4) for name, value in metrics.items()}


def _count_complaints(examples: Sequence[LabelledExample]) -> int:
    return sum(opinion.polarity == "negative" for example in examples for opinion in example.opinions or ())


def _check_regression(name: str, serving_score: float, candidate_score: float, max_drop: float) -> PromotionCheck:
    """Return a check that passes if `candidate_score` is at most `max_drop` below `serving_score`."""
    observed = f"{serving_score:.1%} to {candidate_score:.1%}"
    required = f"a drop of at most {100 * max_drop:g} points" if max_drop else "no drop"
    return PromotionCheck(name, observed, required, candidate_score >= serving_score - max_drop)


def check_against_serving(
    dataset_name: str, predictions: PairedPredictions, config: RetrainConfig, require_retention: bool
) -> list[PromotionCheck]:
    """Check that overlapping opinions of the two models rarely have opposite polarities. No labels are used.

    If `require_retention`, also check that the candidate retains the serving model's negative and positive opinions.
    """
    agreements = []
    retained_by_polarity: dict[str, list[bool]] = {"negative": [], "positive": []}
    for serving, candidate in zip(predictions.serving, predictions.candidate, strict=True):
        for serving_opinion in serving.opinions or ():
            if serving_opinion.polarity not in retained_by_polarity:
                continue
            candidate_polarities = {
                opinion.polarity for opinion in candidate.opinions or () if spans_overlap(serving_opinion, opinion)
            }
            is_retained = serving_opinion.polarity in candidate_polarities
            retained_by_polarity[serving_opinion.polarity].append(is_retained)
            if candidate_polarities - {"neutral"}:
                agreements.append(is_retained)
    criteria = [(f"Same side as the serving model, {dataset_name}", agreements, config.min_agreement)]
    if require_retention:
        for polarity, matches in retained_by_polarity.items():
            name = f"The serving model's {polarity} opinions still found, {dataset_name}"
            criteria.append((name, matches, config.min_kept))
    return [_check_ratio(*criterion) for criterion in criteria]


def _check_ratio(name: str, matches: Sequence[bool], min_ratio: float) -> PromotionCheck:
    """Check that `min_ratio` of `matches` are true. A small sample is skipped unless it is significantly below."""
    sample_count = len(matches)
    if sample_count < MIN_SAMPLE_SIZE and not _is_significantly_below(matches, min_ratio):
        return _build_skipped_check(name, sample_count)
    ratio = sum(matches) / sample_count
    return PromotionCheck(name, f"{ratio:.1%} of {sample_count}", f"{min_ratio:.0%}", ratio >= min_ratio)


def _is_significantly_below(matches: Sequence[bool], ratio: float) -> bool:
    """Return whether the ratio of true `matches` is below `ratio` by a one-sided exact binomial test."""
    sample_count = len(matches)
    p_value = sum(
        math.comb(sample_count, count) * ratio**count * (1 - ratio) ** (sample_count - count)
        for count in range(sum(matches) + 1)
    )
    return p_value < _SIGNIFICANCE_LEVEL


def check_against_ratings(
    dataset_name: str, ratings: Sequence[float | None], predictions: PairedPredictions, config: RetrainConfig
) -> list[PromotionCheck]:
    """Check that the agreement of predicted polarities with `ratings` drops by at most `config.max_star_drop`.

    Low ratings are rare, so the low and the high class have equal weight. A class with too few samples for either
    model is left out for both, and has its own check.
    """
    checks = []
    accuracy_pairs = []
    for class_name, is_high_rating in (("low", False), ("high", True)):
        serving_matches = _match_ratings(ratings, predictions.serving, is_high_rating)
        candidate_matches = _match_ratings(ratings, predictions.candidate, is_high_rating)
        sample_count = min(len(serving_matches), len(candidate_matches))
        if sample_count >= MIN_SAMPLE_SIZE:
            accuracy_pairs.append((np.mean(serving_matches), np.mean(candidate_matches)))
        else:
            checks.append(
                _build_skipped_check(f"Agreement with {class_name} star ratings, {dataset_name}", sample_count)
            )
    if accuracy_pairs:
        serving_agreement, candidate_agreement = np.mean(accuracy_pairs, axis=0).tolist()
        name = f"Agreement with star ratings, {dataset_name}"
        checks.insert(0, _check_regression(name, serving_agreement, candidate_agreement, config.max_star_drop))
    return checks


def _match_ratings(
    ratings: Sequence[float | None], examples: Sequence[LabelledExample], is_high_rating: bool
) -> list[bool]:
    """Return, for each of `examples` with a net polarity and a rating in the given class, whether the two agree."""
    matches = []
    for rating, example in zip(ratings, examples, strict=True):
        net_polarity = sum(_POLARITY_SIGNS.get(opinion.polarity, 0) for opinion in example.opinions or ())
        if net_polarity and rating and (rating >= 4 if is_high_rating else rating <= 2):
            matches.append((net_polarity > 0) == is_high_rating)
    return matches
