"""Replay of the serving model's pseudo-labels, which a candidate trains on in addition to the augmented labels.

The serving model's original training data is unavailable, so its predictions on warehouse reviews substitute for it.
Only confident predictions are used, and only on reviews dissimilar to the labelled ones: on similar reviews, the labels
are meant to change the predictions.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, quantiles

from absa_jobs.labels.store import LabelRow
from absa_models import Model

_MIN_CONFIDENCE = 0.5


def _extract_ngrams(text: str) -> set[str]:
    ngram_sizes = (3, 5) if text.isascii() else (1, 2)
    return {text[start : start + size] for size in ngram_sizes for start in range(len(text))}


def _count_ngrams(rows: Sequence[LabelRow]) -> Counter[str]:
    """Return the number of `rows` that contain each character n-gram."""
    return Counter(ngram for row in rows for ngram in _extract_ngrams(row["text"]))


def select_dissimilar_reviews(
    reviews: Sequence[LabelRow], train_rows: Sequence[LabelRow], dev_rows: Sequence[LabelRow]
) -> list[LabelRow]:
    """Return the `reviews` whose similarity to `train_rows` is below the 10th percentile of that of `dev_rows`.

    Similarity is the mean naive Bayes log-likelihood ratio of a text's character n-grams.
    """
    if not reviews:
        return []
    train_counts = _count_ngrams(train_rows)
    background_counts = _count_ngrams(reviews)
    size_ratio = len(train_rows) / len(reviews)

    def compute_similarity(row: LabelRow) -> float:
        return fmean(
            math.log((train_counts[ngram] + 0.5) / (background_counts[ngram] * size_ratio + 0.5))
            for ngram in _extract_ngrams(row["text"])
        )

    threshold = quantiles([compute_similarity(row) for row in dev_rows] * 2, n=10, method="inclusive")[0]
    return [row for row in reviews if compute_similarity(row) < threshold]


def build_replay_rows(model: Model, reviews: Sequence[LabelRow], count: int) -> list[LabelRow]:
    """Return up to `count` predictions of `model` on `reviews` in which every opinion reaches `_MIN_CONFIDENCE`."""
    predictions = model.predict(review["text"] for review in reviews)
    confident_rows = [
        row
        for row in predictions
        if row["opinions"] and min(opinion["confidence"] for opinion in row["opinions"]) >= _MIN_CONFIDENCE
    ]
    # Complaints are rare and the most important class, so they have priority for a third of `count`.
    confident_rows.sort(key=lambda row: not any(opinion["polarity"] == "negative" for opinion in row["opinions"]))
    priority_rows = confident_rows[: count // 3]
    remaining_rows = confident_rows[len(priority_rows) :]
    remaining_rows.reverse()
    return priority_rows + remaining_rows[: count - len(priority_rows)]
