"""Metrics of predictions against gold labels."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import product

import numpy as np

from absa_models.arrays import Array
from absa_schemas.labels import LabelledExample, Opinion, Span, resolve_safety_flag

ExamplePair = tuple[LabelledExample, LabelledExample]
"""A gold example and the prediction for its text."""
_MIN_SHARED_FRACTION = 1 / 3
"""Two spans match approximately if they share this fraction of the longer one."""


def _get_term(text: str, span: Span | None) -> str | None:
    return text[span[0] : span[1]] if span else None


def get_triplet(text: str, opinion: Opinion) -> tuple[str | None, str | None, str]:
    """Return the aspect term, opinion term and polarity of `opinion`.

    Terms are compared as strings, not offsets, because a phrase that occurs twice in `text` is usually labelled once.
    """
    return _get_term(text, opinion.aspect), _get_term(text, opinion.opinion), opinion.polarity


def has_span(opinion: Opinion) -> bool:
    return bool(opinion.aspect or opinion.opinion)


def spans_overlap(first: Opinion, second: Opinion) -> bool:
    """Return whether the opinion spans overlap or, if either is missing, whether the aspect spans do.

    Unlike an exact match, this does not depend on the annotation convention for span boundaries.
    """
    has_opinion_spans = first.opinion and second.opinion
    left, right = (first.opinion, second.opinion) if has_opinion_spans else (first.aspect, second.aspect)
    return bool(left and right and left[0] < right[1] and right[0] < left[1])


def get_anchor(opinion: Opinion) -> tuple[Span | None, str]:
    """Return the opinion span, or else the aspect span, and the polarity. Aspects that share an opinion share this."""
    return opinion.opinion or opinion.aspect, opinion.polarity


def match_approximately(gold: Iterable[Opinion], predicted: Iterable[Opinion]) -> list[tuple[Opinion, Opinion]]:
    """Return one-to-one (gold, predicted) pairs of equal polarity whose anchors match approximately, closest first."""
    unmatched_gold = {get_anchor(opinion): opinion for opinion in gold}
    unmatched_predicted = {get_anchor(opinion): opinion for opinion in predicted}
    candidates = []
    for (left, polarity), (right, predicted_polarity) in product(unmatched_gold, unmatched_predicted):
        if left and right and polarity == predicted_polarity:
            shared_length = min(left[1], right[1]) - max(left[0], right[0])
            candidates.append((shared_length / max(left[1] - left[0], right[1] - right[0]), left, right, polarity))
    matches = []
    for shared_fraction, left, right, polarity in sorted(candidates, reverse=True):
        if shared_fraction < _MIN_SHARED_FRACTION:
            break
        if (left, polarity) in unmatched_gold and (right, polarity) in unmatched_predicted:
            matches.append((unmatched_gold.pop((left, polarity)), unmatched_predicted.pop((right, polarity))))
    return matches


def compute_metrics(gold: Sequence[LabelledExample], predicted: Sequence[LabelledExample]) -> dict[str, float]:
    """Return the metrics that `gold` has labels for: micro F1 of triplets and their components, and review accuracy."""
    pairs = list(zip(gold, predicted, strict=True))
    metrics: dict[str, float] = {"rows": len(pairs)}
    metrics |= _compute_opinion_metrics(
        [(example, prediction) for example, prediction in pairs if example.opinions is not None]
    )
    polarity_matches = [example.polarity == prediction.polarity for example, prediction in pairs if example.polarity]
    if polarity_matches:
        metrics["accuracy"] = sum(polarity_matches) / len(polarity_matches)
    return metrics | _compute_safety_metrics(pairs)


def _compute_safety_metrics(pairs: Sequence[ExamplePair]) -> dict[str, float]:
    """Return the recall and precision of safety issues by review, if `pairs` has one and the model predicts them."""
    flags = [(resolve_safety_flag(example), prediction.is_safety_issue) for example, prediction in pairs]
    flags = [(expected, predicted) for expected, predicted in flags if expected is not None and predicted is not None]
    gold_count = sum(bool(expected) for expected, _ in flags)
    if not gold_count:
        return {}
    correct_count = flags.count((True, True))
    predicted_count = sum(bool(predicted) for _, predicted in flags)
    return {"safety_recall": correct_count / gold_count, "safety_precision": correct_count / max(predicted_count, 1)}


def _compute_complaint_metrics(pairs: Sequence[ExamplePair]) -> dict[str, float]:
    """Return the F1 of approximately matched negative opinions, and the category and topic accuracy of matches."""
    matches = []
    gold_count = predicted_count = 0
    for example, prediction in pairs:
        gold = [opinion for opinion in example.opinions or () if opinion.polarity == "negative"]
        predicted = [opinion for opinion in prediction.opinions or () if opinion.polarity == "negative"]
        matches += match_approximately(gold, predicted)
        gold_count += len(set(map(get_anchor, gold)))
        predicted_count += len(set(map(get_anchor, predicted)))
    metrics = {"complaint_f1": compute_f1(np.array([len(matches), gold_count, predicted_count]))}
    for attribute in ("category", "topic"):
        values = [(getattr(expected, attribute), getattr(actual, attribute)) for expected, actual in matches]
        comparisons = [expected == actual for expected, actual in values if None not in (expected, actual)]
        if comparisons:
            metrics[f"complaint_{attribute}_accuracy"] = sum(comparisons) / len(comparisons)
    return metrics


def _compute_opinion_metrics(pairs: Sequence[ExamplePair]) -> dict[str, float]:
    """Return the span and category metrics that the gold opinions in `pairs` have labels for."""
    metrics: dict[str, float] = {}
    gold_opinions = [opinion for example, _ in pairs for opinion in example.opinions or ()]
    if any(map(has_span, gold_opinions)):
        match_counts = count_matches(pairs)
        correct_count, gold_count, predicted_count = match_counts.sum(axis=0).tolist()
        metrics["f1"] = compute_f1(match_counts)
        metrics["precision"] = correct_count / max(predicted_count, 1)
        metrics["recall"] = correct_count / max(gold_count, 1)
    if any(opinion.aspect for opinion in gold_opinions):
        metrics["aspect_f1"] = compute_f1(count_matches(pairs, lambda text, opinion: _get_term(text, opinion.aspect)))
    if any(opinion.opinion for opinion in gold_opinions):
        metrics["opinion_f1"] = compute_f1(count_matches(pairs, lambda text, opinion: _get_term(text, opinion.opinion)))
        metrics["pair_f1"] = compute_f1(count_matches(pairs, lambda text, opinion: get_triplet(text, opinion)[:2]))
    if any(opinion.polarity == "negative" and has_span(opinion) for opinion in gold_opinions):
        metrics["complaint_recall"] = compute_overlap_recall(pairs, "negative")
        metrics |= _compute_complaint_metrics(pairs)
    if category_matches := _compare_categories(pairs):
        metrics["category_accuracy"] = sum(category_matches) / len(category_matches)
    if any(opinion.category for opinion in gold_opinions):
        metrics["category_f1"] = compute_f1(count_matches(pairs, _get_category_key))
    return metrics


def _compare_categories(pairs: Iterable[ExamplePair]) -> list[bool]:
    """Return whether the category is correct, for each predicted opinion with the spans of a categorized gold one."""
    matches = []
    for example, prediction in pairs:
        for gold in example.opinions or ():
            if not (gold.category and has_span(gold)):
                continue
            for predicted in prediction.opinions or ():
                if (predicted.aspect, predicted.opinion) == (gold.aspect, gold.opinion):
                    matches.append(predicted.category == gold.category)
    return matches


def _get_category_key(_text: str, opinion: Opinion) -> tuple[str, str] | None:
    return (opinion.category, opinion.polarity) if opinion.category else None


def compute_overlap_recall(pairs: Iterable[ExamplePair], *polarities: str) -> float:
    """Return the fraction of gold opinions with one of `polarities` that a prediction of the same polarity overlaps."""
    gold_count = recalled_count = 0
    for example, prediction in pairs:
        for gold in example.opinions or ():
            if gold.polarity not in polarities:
                continue
            gold_count += 1
            recalled_count += any(
                predicted.polarity == gold.polarity and spans_overlap(gold, predicted)
                for predicted in prediction.opinions or ()
            )
    return recalled_count / max(gold_count, 1)


def compute_calibration_error(confidence: Array, is_correct: Array) -> float:
    """Return the expected calibration error of `confidence` against `is_correct`, over ten equal-width bins."""
    bin_indices = np.minimum(confidence * 10, 9).astype(int)
    bin_errors = np.bincount(bin_indices, confidence - is_correct)
    return float(np.abs(bin_errors).sum() / len(is_correct))


def compute_polarity_metrics(gold: Array, predicted: Array) -> dict[str, float]:
    """Return the accuracy, and the macro F1 over the classes in `gold`. Both arguments are indices into POLARITIES."""
    is_correct = gold == predicted
    f1_scores = [
        2 * is_correct[gold == label].sum() / ((gold == label).sum() + (predicted == label).sum())
        for label in np.unique(gold)
    ]
    return {"rows": len(gold), "accuracy": float(is_correct.mean()), "macro_f1": float(np.mean(f1_scores))}


def count_matches(pairs: Iterable[ExamplePair], get_key: Callable[[str, Opinion], Hashable] = get_triplet) -> Array:
    """Return (rows, 3): the number of correct, gold and predicted keys in each (gold, predicted) pair.

    An opinion for which `get_key` returns None is ignored.
    """

    def collect_keys(example: LabelledExample) -> set[Hashable]:
        return {get_key(example.text, opinion) for opinion in example.opinions or ()} - {None}

    counts = []
    for example, prediction in pairs:
        gold_keys = collect_keys(example)
        predicted_keys = collect_keys(prediction)
        counts.append((len(gold_keys & predicted_keys), len(gold_keys), len(predicted_keys)))
    return np.array(counts, dtype=np.int64).reshape(-1, 3)


def compute_f1(match_counts: Array) -> float:
    """Return the micro F1 of `match_counts`, whose rows are (correct, gold, predicted) counts."""
    correct_count, gold_count, predicted_count = match_counts.reshape(-1, 3).sum(axis=0).tolist()
    return float(2 * correct_count / max(gold_count + predicted_count, 1))
