"""Augmentation of a small labelled set by swapping aspect terms."""

import random
from collections.abc import Sequence

from absa_jobs.labels.store import LabelRow

_TARGET_ROW_COUNT = 1500
_MAX_COPIES = 3
_KEEP_ASPECT_PROBABILITY = 0.2
_SPAN_KEYS = ("aspect", "opinion")


def augment_rows(rows: Sequence[LabelRow]) -> list[LabelRow]:
    """Return `rows` followed, if the set is small, by copies with swapped aspect terms that reduce overfitting."""
    rng = random.Random(0)
    aspect_terms = [
        row["text"][slice(*opinion["aspect"])] for row in rows for opinion in row["opinions"] or () if opinion["aspect"]
    ]
    copy_count = min(max(_TARGET_ROW_COUNT // len(rows) - 1, 0), _MAX_COPIES)
    augmented_rows = list(rows)
    for _ in range(copy_count):
        augmented_rows += [_swap_aspects(row, aspect_terms, rng) for row in rows if row["opinions"] is not None]
    return augmented_rows


def _swap_aspects(row: LabelRow, aspect_terms: list[str], rng: random.Random) -> LabelRow:
    """Return a copy of `row` with aspects replaced by random `aspect_terms`, and its spans shifted to match."""
    text = row["text"]
    opinions = [dict(opinion) for opinion in row["opinions"]]
    for start, end in sorted({tuple(opinion["aspect"]) for opinion in opinions if opinion["aspect"]}, reverse=True):
        boundaries = [offset for opinion in opinions for key in _SPAN_KEYS for offset in opinion[key] or ()]
        contains_boundary = any(start < offset < end for offset in boundaries)
        if contains_boundary or end > len(text) or rng.random() < _KEEP_ASPECT_PROBABILITY:
            continue
        term = rng.choice(aspect_terms)
        text = text[:start] + term + text[end:]
        length_delta = len(term) - (end - start)
        for opinion in opinions:
            opinion["category"] = None if opinion["aspect"] == [start, end] else opinion["category"]
            for key in _SPAN_KEYS:
                if opinion[key]:
                    opinion[key] = [offset + length_delta if offset >= end else offset for offset in opinion[key]]
    return row | {"text": text, "opinions": opinions}
