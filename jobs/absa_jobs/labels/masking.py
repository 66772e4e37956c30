"""Masking of personal data in labelled rows, with their spans moved to match."""

from typing import Any

from absa_jobs.text.pii import find_pii, mask_pii


def mask_row(row: dict[str, Any]) -> dict[str, Any]:
    """Return `row` with its text and topics masked. A span that overlaps a match covers its whole placeholder."""
    text = row["text"]
    opinions = row["opinions"] and [dict(opinion) for opinion in row["opinions"]]
    # In reverse order, a replacement leaves the offsets of the remaining matches valid.
    for start, end, placeholder in reversed(find_pii(text)):
        text = text[:start] + placeholder + text[end:]
        for opinion in opinions or ():
            for key in ("aspect", "opinion"):
                opinion[key] = opinion[key] and _move_span(opinion[key], start, end, len(placeholder))
    for opinion in opinions or ():
        if opinion.get("topic"):
            opinion["topic"] = mask_pii(opinion["topic"])
    return row | {"text": text, "opinions": opinions}


def _move_span(span: list[int], start: int, end: int, placeholder_length: int) -> list[int]:
    """Return `span` after the characters from `start` to `end` are replaced with `placeholder_length` others."""
    span_start, span_end = span
    length_delta = placeholder_length - (end - start)
    return [
        span_start + length_delta if span_start >= end else min(span_start, start),
        max(span_end, end) + length_delta if span_end > start else span_end,
    ]
