"""Extraction of a rating or a date that a scraper copied into a review's text or title."""

import re
from collections.abc import Callable

from absa_jobs.text.boilerplate import AMAZON_DATE_LINE, FLIPKART_FOOTER, STAR_PHRASE

_MAX_LABEL_OFFSET = 400
"""A page's labels lie within this many characters of the start or the end of a text."""
_STAR_PHRASE = re.compile(STAR_PHRASE)
_FLIPKART_FOOTER = re.compile(FLIPKART_FOOTER)
_DATE_PATTERNS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"^({AMAZON_DATE_LINE})",
        r"Certified Buyer.{0,80}?([A-Z][a-z]{2}, 20\d\d|\d\d? (?:day|month)s? ago|Today)",
        r"Verified Purchase ?· ?([A-Z][a-z]{2}, 20\d\d|\d\d? (?:day|month)s? ago|Today)\Z",
    )
]
_RATING_DIGIT = re.compile(r"[1-5](?=[A-Z][a-z]|I[ '’])(?!Star|[GMT][bp]\b)")
"""The label of a star badge, with no separator before the text. "5G" and "4Gb" are a buyer's words."""


def find_embedded_rating(cell: str) -> str:
    """Return the rating at the start of `cell`, or "". A bare digit counts only together with Flipkart's footer."""
    if match := _STAR_PHRASE.match(cell):
        return match[0]
    return cell[0] if re.match("[1-5]", cell) and _FLIPKART_FOOTER.search(cell[-_MAX_LABEL_OFFSET:]) else ""


def find_embedded_date(cell: str) -> str:
    """Return the review date in a page's label near the start or the end of `cell`, or ""."""
    parts = dict.fromkeys((cell[:_MAX_LABEL_OFFSET], cell[-_MAX_LABEL_OFFSET:]))
    return next((match[1] for part in parts for pattern in _DATE_PATTERNS if (match := pattern.search(part))), "")


def remove_rating_digit(text: str, rating: str) -> str:
    """Return `text` without its first character, if that repeats `rating` as in "5Very comfortable"."""
    if not text or rating not in (text[0], f"{text[0]}.0"):
        return text
    return text[1:].lstrip() if _RATING_DIGIT.match(text) or find_embedded_rating(text) == text[0] else text


EXTRACTORS_BY_FIELD: dict[str, Callable[[str], str]] = {
    "rating": find_embedded_rating,
    "review_date": find_embedded_date,
}
