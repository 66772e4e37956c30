"""An extractor's metrics on subsets of reviews and opinions, which can differ from the overall metrics."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from absa_models.evaluation.metrics import ExamplePair, compute_metrics, compute_overlap_recall, has_span
from absa_models.text.language import HAN
from absa_schemas.labels import POLARITIES, LabelledExample, Opinion

_MIN_LONG_TEXT_WORDS = 60
"""Each Han character counts as one word."""


def _is_long(example: LabelledExample) -> bool:
    return len(re.findall(rf"[{HAN}]|[^\W{HAN}]+", example.text)) >= _MIN_LONG_TEXT_WORDS


def _is_traditional(example: LabelledExample) -> bool:
    """Return whether Big5 (traditional) encodes more of the text's Han characters than GB2312 (simplified)."""
    han_characters = "".join(re.findall(f"[{HAN}]", example.text))
    return len(han_characters.encode("big5", "ignore")) > len(han_characters.encode("gb2312", "ignore"))


_OPINION_PREDICATES: dict[str, Callable[[Opinion], bool]] = {
    "negative": lambda opinion: opinion.polarity == "negative",
    "implicit": lambda opinion: opinion.aspect is None,
}
_EXAMPLE_PREDICATES: dict[str, Callable[[LabelledExample], bool]] = {
    "long": _is_long,
    "traditional": _is_traditional,
    "opinion-free": lambda example: not example.opinions,
}


def compute_slice_metrics(
    gold: Sequence[LabelledExample], predicted: Sequence[LabelledExample], slice_names: Sequence[object]
) -> dict[str, dict[str, float]]:
    """Return the metrics of each non-empty slice. `slice_names` has each example's custom slice, or None."""
    pairs: list[ExamplePair] = []
    custom_slices: dict[str, list[ExamplePair]] = {}
    for example, prediction, slice_name in zip(gold, predicted, slice_names, strict=True):
        if not _has_span_labels(example):
            continue
        pairs.append((example, prediction))
        if slice_name is not None:
            name = str(slice_name)
            if name in _OPINION_PREDICATES or name in _EXAMPLE_PREDICATES:
                name = f"{name} (own)"
            custom_slices.setdefault(name, []).append((example, prediction))

    slices = {name: _build_opinion_slice(pairs, predicate) for name, predicate in _OPINION_PREDICATES.items()}
    for name, example_predicate in _EXAMPLE_PREDICATES.items():
        slices[name] = [(example, prediction) for example, prediction in pairs if example_predicate(example)]
    slices |= dict(sorted(custom_slices.items()))
    return {name: _evaluate_slice(slice_pairs) for name, slice_pairs in slices.items() if slice_pairs}


def _has_span_labels(example: LabelledExample) -> bool:
    """Return whether the opinions of `example` are labelled and each has a span."""
    return example.opinions is not None and all(map(has_span, example.opinions))


def _build_opinion_slice(pairs: list[ExamplePair], predicate: Callable[[Opinion], bool]) -> list[ExamplePair]:
    """Return `pairs` restricted to the opinions that satisfy `predicate`, or [] if no gold opinion does."""
    filtered_pairs = [
        (_filter_opinions(example, predicate), _filter_opinions(prediction, predicate)) for example, prediction in pairs
    ]
    if not any(example.opinions for example, _ in filtered_pairs):
        return []
    return [(example, prediction) for example, prediction in filtered_pairs if example.opinions or prediction.opinions]


def _filter_opinions(example: LabelledExample, predicate: Callable[[Opinion], bool]) -> LabelledExample:
    return replace(example, opinions=tuple(filter(predicate, example.opinions or ())))


def _evaluate_slice(pairs: list[ExamplePair]) -> dict[str, float]:
    """Return "f1" and the overlap recall ("found").

    If `pairs` has no gold opinion, return the fraction of texts with no predicted opinion ("silent") instead.
    """
    gold = [example for example, _ in pairs]
    predicted = [prediction for _, prediction in pairs]
    if not any(example.opinions for example in gold):
        return {"rows": len(pairs), "silent": sum(not prediction.opinions for prediction in predicted) / len(pairs)}
    f1 = compute_metrics(gold, predicted)["f1"]
    return {"rows": len(pairs), "f1": f1, "found": compute_overlap_recall(pairs, *POLARITIES)}
