"""Conversion of labels to the span style of another data set, so that one model can learn from both."""

from dataclasses import replace
from pathlib import Path

import absa_models
from absa_schemas.labels import Opinion, format_opinion, parse_example
from recipes.files import Row

_MIN_SHARED_FRACTION = 0.5


def restyle_rows(rows: list[Row], style_model: Path) -> list[Row]:
    """Return `rows` with the spans that the extractor `style_model` predicts for the same opinions."""
    predictions = absa_models.load(style_model).predict(row["text"] for row in rows)
    restyled_rows = []
    for row, prediction in zip(rows, predictions, strict=True):
        opinions = restyle_opinions(parse_example(row).opinions or (), parse_example(prediction).opinions or ())
        restyled_rows.append({"text": row["text"], "opinions": list(map(format_opinion, opinions))})
    return restyled_rows


def restyle_opinions(labels: tuple[Opinion, ...], predictions: tuple[Opinion, ...]) -> list[Opinion]:
    """Return each of `labels` with the spans of the `predictions` that match it, or unchanged if none does.

    The labels decide which opinions exist, and their attributes. A neutral label that the style model calls positive,
    such as 还行, becomes positive, as the people who labelled the style model's data have it.
    """
    opinions = []
    for label in labels:
        matches = [
            prediction
            for prediction in predictions
            if _compute_shared_fraction(label, prediction) >= _MIN_SHARED_FRACTION
        ]
        if not matches:
            opinions.append(label)
        for match in matches:
            polarity = "positive" if (label.polarity, match.polarity) == ("neutral", "positive") else label.polarity
            opinions.append(replace(label, aspect=match.aspect, opinion=match.opinion, polarity=polarity))
    return list(dict.fromkeys(opinions))


def _compute_shared_fraction(label: Opinion, prediction: Opinion) -> float:
    """Return the fraction of the longer opinion span that both spans cover."""
    if not (label.opinion and prediction.opinion):
        return 0.0
    (start, end), (other_start, other_end) = label.opinion, prediction.opinion
    return (min(end, other_end) - max(start, other_start)) / max(end - start, other_end - other_start)
