"""Parsing of star ratings, and inference of a file's rating scale."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from absa_jobs.ingestion.readers.records import UnreadableFileError

_MAX_VALUE_LENGTH = 120
_FULL_STARS = "★⭐🌟"
_STAR_SYMBOLS = frozenset(f"{_FULL_STARS}☆✩½\ufe0f ")
_NUMBER_BY_WORD: dict[str, str] = {
    word: str(number)
    for words in (
        "one two three four five six seven eight nine ten",
        "ein zwei drei vier fünf",
        "eine",
        "une deux trois quatre cinq",
        "una dos tres cuatro cinco",
        "uma duas três quatro",
        "una due tre quattro cinque",
        "satu dua tiga empat lima",
        "一 二 三 四 五 六 七 八 九 十",
        "一 两",
        "一 兩",
    )
    for number, word in enumerate(words.split(), 1)
}
_NUMBER_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_NUMBER_BY_WORD)})(?![a-z])")
_STARS_BY_LABEL: dict[str, int] = {
    label: stars
    for labels in (
        "很差|较差|还行|推荐|力荐",  # Douban
        "很差|較差|還行|推薦|力薦",
        "非常不满意|不满意|一般|满意|非常满意",
        "很不满意|不满意|一般|满意|很满意",
        "非常不滿意|不滿意|一般|滿意|非常滿意",
        "did not like it|it was ok|liked it|really liked it|it was amazing",  # Goodreads
        "terrible|poor|average|very good|excellent",  # Tripadvisor
        "very dissatisfied|dissatisfied|neither satisfied nor dissatisfied|satisfied|very satisfied",
    )
    for stars, label in enumerate(labels.split("|"), 1)
}

_NUMBER = r"\d{1,3}(?:[.,]\d+)?(?:e[+-]?0{1,2}[012])?"
_STAR_WORD = (
    r"(?:stars?|bubbles?|stern(?:en?)?|[ée]toiles?|estrell?as?|stell[ae]|ster(?:ren)?|stjärn(?:a|or)|stjerner?|bintang"
    r"|gwiazd\w*|y[ıi]ld[ıi]z|звезд\w*|sao|ดาว|[颗顆]?星级?|つ星|별|[★⭐]\ufe0f?)"
)
_UNIT = rf"(?:{_STAR_WORD}|points?|分|点|점|개)"
_PREFIX = (
    r"(?:(?:overall |your |user )?(?:rated|rating|score)|bewertet mit|bewertung|not[ée]|nota|valorado con|calificación"
    r"|valutato|avaliado com|diberi rating|评分|評分|评级|星级)?[\s:,]*"
)
_OUT_OF = r"(?:/|out of|of|von|sur|de|su|van|av|af|ud af|na|z|dari|из|trên|,\s*(?:最多|最高|共|满分))"
_RATING_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        # "4", "star4", "4 star rating", "Rated 4.0 out of 5 stars", "4.0 颗星，最多 5 颗星"
        rf"{_PREFIX}(?:{_STAR_WORD}[ _:-]*)?(?P<number>{_NUMBER})[ _-]*{_UNIT}?\s*"
        rf"(?:{_OUT_OF}\s*(?P<scale>[1-9]\d{{0,2}})(?:[.,]0+)?\s*{_UNIT}?)?\s*(?:rating|review|好评|中评|差评|评价)?\.?",
        # "Arvosana 4/5"
        rf"[^\W\d]+:? (?P<number>{_NUMBER}) ?/ ?(?P<scale>5|10)",
        # "5つ星のうち4.0", "5 yıldız üzerinden 4,0", "별 5개 중 4개"
        rf"(?:별\s*)?(?P<scale>[1-9]\d?)\s*{_UNIT}?\s*(?:のうち|üzerinden|중|만점에)\s*(?P<number>{_NUMBER})\s*{_UNIT}?",
    )
]
_PERCENTAGE = re.compile(rf"(?:width:\s*)?({_NUMBER})\s*%;?")
"""The width of a star bar."""
_CSS_CLASS = re.compile(
    r"(?:[a-z_-]+ ){0,4}(?:[a-z_-]*(?:stars?|rating|rank|bubble|sml-str)(?:-small|-mini|-medium)?[_-]?)"
    r"(?P<stars>[0-5])[_-]?(?P<tenths>[05])?(?: [a-z_-]+){0,4}"
)
"""The class attribute of a star icon: "a-icon a-star-4-5", "allstar40 rating", "sml-rank-stars sml-str45 star"."""
_HEADER_SCALE = re.compile(r"(?:out\W*of\W*|/\s*|(?<!\d)[01]\s*(?:-|~|to)\s*|满分)(5|10|20|50|100)(?!\d)|(10|100)分制")

_MAX_SCALE = 100
_MAX_OUTLIER_SHARE = 0.02
"""Up to this share of a file's ratings may exceed its scale. They are flagged as unreadable."""
_MIN_UPPER_SHARE = 0.2
"""The share of ratings above a scale that proves a larger scale."""


class _Rating(NamedTuple):
    number: float
    scale: float | None
    """None if the value does not state its scale."""


@lru_cache(1024)
def parse_rating(value: str, default_scale: float) -> float | None:
    """Return the rating on a five-star scale, None if `value` is empty, or 0 if it is unparsable.

    `default_scale` applies if `value` does not state its scale. A number above the scale gives a result above 5.
    """
    if not value:
        return None
    rating = _parse_value(value)
    if rating is None or (rating.number < 1 and rating.number != 0.5):
        return 0
    return max(rating.number * 5 / (rating.scale or default_scale), 1)


def is_rating(value: str) -> bool:
    """Return whether `value` is a valid rating on its own scale, or on a scale of at most 100."""
    return 1 <= (parse_rating(value, _MAX_SCALE) or 0) <= 5


def _parse_value(value: str) -> _Rating | None:
    if len(value) > _MAX_VALUE_LENGTH:
        return None
    if set(value) <= _STAR_SYMBOLS:
        full_count = sum(map(value.count, _FULL_STARS))
        symbol_count = full_count + sum(map(value.count, "☆✩½"))
        return _Rating(full_count + ("½" in value) / 2, 10 if symbol_count == 10 else None if full_count > 5 else 5)
    # Scrapy exports a field as a list of one string.
    value = " ".join(unicodedata.normalize("NFKC", value).lower().split()).replace("(s)", "s").strip("[]()'\" ")
    if value in _STARS_BY_LABEL:
        return _Rating(_STARS_BY_LABEL[value], 5)
    if match := _PERCENTAGE.fullmatch(value):
        return _Rating(_parse_number(match[1]), 100)
    # A bare number word, such as 一 or "due", is a rating only in English.
    if value not in _NUMBER_BY_WORD or value in ("one", "two", "three", "four", "five"):
        value = _NUMBER_WORD.sub(lambda word: _NUMBER_BY_WORD[word[0]], value)
    value = re.sub(r"(\d)([颗顆]?星)半|(\d) and a half", r"\1\3.5\2", value)
    for pattern in _RATING_PATTERNS:
        if match := pattern.fullmatch(value):
            return _Rating(_parse_number(match["number"]), float(match["scale"]) if match["scale"] else None)
    if match := _CSS_CLASS.fullmatch(value):
        return _Rating(float(f"{match['stars']}.{match['tenths'] or 0}"), 5)
    return None


def _parse_number(number: str) -> float:
    return float(number.replace(",", "."))


class RatingScaleDetector:
    """A detector of the scale of those ratings of one file that do not state their own."""

    def __init__(self) -> None:
        self._number_counts: Counter[float] = Counter()

    def add_values(self, values: Iterable[str]) -> None:
        for value, count in Counter(values).items():
            rating = _parse_value(value)
            if rating and rating.scale is None and 0 < rating.number <= _MAX_SCALE:
                self._number_counts[round(rating.number, 2)] += count

    def infer_scale(self, headers: Iterable[str] = ()) -> float:
        """Return the scale that the rating column's `headers` state, else the smallest scale that fits the values.

        Raise `UnreadableFileError` if the values fit two scales.
        """
        for header in headers:
            if match := _HEADER_SCALE.search(unicodedata.normalize("NFKC", header).lower().replace("_", " ")):
                return int(match[1] or match[2])
        return _infer_scale(self._number_counts)


def _infer_scale(number_counts: Mapping[float, int]) -> float:
    total_count = sum(number_counts.values())
    maximum = max(number_counts, default=0)
    # Ratings out of 50 are half stars times ten, and ratings out of 100 are usually whole stars times twenty.
    if maximum > 10 and all(number >= 10 and number % 5 == 0 for number in number_counts):
        if set(number_counts) <= {20, 40} and total_count >= 10:
            raise _build_scale_error("only the ratings 20 and 40, which could be out of 50 or out of 100")
        return 50 if maximum <= 50 else 100
    for scale in (5, 10):
        upper_counts = {number: count for number, count in number_counts.items() if number > scale}
        upper_count = sum(upper_counts.values())
        # Among small numbers, one large number such as 99 is a code for a missing rating.
        is_sentinel = len(upper_counts) == 1 and maximum > 20 and 2 * upper_count <= total_count
        if upper_count > _MIN_UPPER_SHARE * total_count and not is_sentinel:
            continue
        if upper_count > max(_MAX_OUTLIER_SHARE * total_count, 1) and not is_sentinel:
            examples = ", ".join(f"{number:g}" for number in sorted(upper_counts)[-3:])
            raise _build_scale_error(f"ratings of at most {scale}, but {upper_count} larger ones, such as {examples}")
        return scale
    return next(scale for scale in (20, 50, _MAX_SCALE) if maximum <= scale)


def _build_scale_error(finding: str) -> UnreadableFileError:
    hint = "Set --rating-scale, or rating_scale in absa.toml, to the highest possible rating."
    return UnreadableFileError(f"has {finding}. {hint}")
