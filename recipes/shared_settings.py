"""What the Chinese and the English recipe have in common."""

from recipes.files import Row

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SPAN_SETTINGS = {"longest_span": "20"}
TEACHER_SETTINGS = SPAN_SETTINGS | {"opinion_width": "512", "topic_encoder": MINILM}


def label_by_rating(rows: list[Row]) -> list[Row]:
    """Return a review polarity for each of `rows`: negative for one or two stars, and positive for four or five."""
    return [
        {"text": row["text"], "polarity": "negative" if row["rating"] < 3 else "positive"}
        for row in rows
        if row["rating"] and row["rating"] != 3
    ]
