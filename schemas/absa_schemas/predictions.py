"""The Arrow type of the prediction for one text."""

from enum import StrEnum

import pyarrow as pa


class Status(StrEnum):
    """Whether a review was scored and, if not, the reason."""

    SCORED = "scored"
    PLACEHOLDER = "placeholder"
    NO_WORDS = "no_words"
    UNSUPPORTED_LANGUAGE = "unsupported_language"
    FAILED = "failed"


OPINION = pa.struct(
    [
        *((name, pa.int32()) for name in ("aspect_start", "aspect_end", "opinion_start", "opinion_end")),
        ("polarity", pa.string()),
        ("category", pa.string()),
        *((name, pa.float32()) for name in ("confidence", "p_negative", "p_neutral", "p_positive")),
        ("topic", pa.string()),
        ("is_safety_issue", pa.bool_()),
    ]
)

PREDICTION = pa.struct(
    [
        *((name, pa.string()) for name in ("language", "status", "model_version", "polarity")),
        ("opinions", pa.list_(OPINION)),
        ("is_safety_issue", pa.bool_()),
    ]
)
