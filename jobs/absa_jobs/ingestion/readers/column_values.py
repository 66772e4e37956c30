"""Statistics of a sample of one column's values: whether they are prose, ratings, dates or product names."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from itertools import groupby
from statistics import fmean

from absa_jobs.ingestion.cleaning.dates import is_date, parse_time
from absa_jobs.ingestion.cleaning.ratings import is_rating
from absa_models.text.language import HAN

NULL_VALUES = frozenset(("", "null", "none", "nan", "nat", "n/a", "na", "-", "\\n", "#n/a", "#value!", "#ref!"))
"""Lower-case cells that mean a missing value."""
_MAX_TESTED_VALUES = 24
_WORD = re.compile(rf"[{HAN}\u3040-\u30ff]|[\u0e00-\u0e7f]{{1,4}}|[^\W\d_]+")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)*%?")
_DOTTED_DATE = re.compile(r"\d{4}\.\d\d?\.\d\d?|\d\d?\.\d\d?\.\d{4}")
_BOOLEANS = frozenset(("true", "false", "yes", "no", "y", "n", "是", "否", "有", "无"))
_URL = re.compile(r"""[\["']*(?:https?:)?//|www\.|/\S+/\S+$""")
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)|\d[/-]\w+[/-]\d\d")
_SELLER_PHRASE = re.compile(
    r"[感多][谢謝][亲親您你]|[谢謝]{2}[亲親您]|[亲親]爱的|尊敬的|^[亲親]{1,2}[，,~ ]"
    r"|期待[您亲親]|欢迎.{0,4}光临|[给为]您带来|祝您|惠顾"
    r"|thanks?(?: you)?(?: so much| very much)? for (?:your (?:\w+ )?(?:review|feedback|purchase|order)|choosing)"
    r"|sorry to hear|we(?:'re| are) (?:so |very )?sorry|we apologi[sz]e|^dear (?:valued )?customer",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ColumnSample:
    """The values of one column in the first records of a dump, in file order and without missing values."""

    values: list[str]

    def compute_ratio(self, predicate: Callable[[str], object]) -> float:
        """Return the ratio of `tested_values` that satisfy `predicate`, or 0 if there are none."""
        return fmean(bool(predicate(value)) for value in self.tested_values) if self.values else 0

    @cached_property
    def tested_values(self) -> list[str]:
        """Evenly spaced values, which bound the cost of each statistic."""
        return [value[:400] for value in self.values[:: len(self.values) // _MAX_TESTED_VALUES + 1]]

    @cached_property
    def distinct_count(self) -> int:
        return len(set(self.values))

    @cached_property
    def mean_word_count(self) -> float:
        return fmean(len(_WORD.findall(value)) for value in self.tested_values) if self.values else 0

    @cached_property
    def numbers(self) -> list[float]:
        """The values that are plain numbers."""
        return [float(value) for value in self.values if len(value) < 20 and re.fullmatch(r"-?\d+(?:\.\d+)?", value)]

    @cached_property
    def has_words(self) -> bool:
        """Whether most values are words, and not numbers, flags, ratings, dates or URLs."""
        return self.compute_ratio(_is_words) > 0.5 and not (self.has_ratings or self.has_full_dates)

    @cached_property
    def is_varied(self) -> bool:
        return self.distinct_count > min(len(self.values) / 2, 20)

    @cached_property
    def is_prose(self) -> bool:
        return self.mean_word_count >= 5 and self.is_varied and self.has_words

    @cached_property
    def has_seller_phrases(self) -> bool:
        return self.compute_ratio(_SELLER_PHRASE.search) > 0.6

    @cached_property
    def has_urls(self) -> bool:
        return self.compute_ratio(_URL.match) > 0.5

    @cached_property
    def has_ratings(self) -> bool:
        """Whether the values lie on a rating scale. Zero can mean "not rated", but 0 and 1 alone are a flag."""
        numbers = set(self.numbers)
        if numbers and (min(numbers) < -1 or (max(numbers) <= 1 and min(numbers) <= 0)):
            return False
        return self.compute_ratio(lambda value: value in ("0", "0.0") or is_rating(value)) > 0.6

    @cached_property
    def has_whole_stars(self) -> bool:
        """Whether all values are whole numbers from 1 to 5."""
        return bool(self.values) and len(self.numbers) == len(self.values) and set(self.numbers) <= {1, 2, 3, 4, 5}

    @cached_property
    def has_averages(self) -> bool:
        """Whether some numbers are finer than half stars."""
        return any(number % 0.5 for number in self.numbers)

    @cached_property
    def has_full_dates(self) -> bool:
        """Whether the values are dates regardless of the header. A long number could also be an id."""
        return self.compute_ratio(_YEAR.search) >= 0.5 and self.compute_ratio(is_full_date) >= 0.8

    @cached_property
    def has_dates(self) -> bool:
        """Whether the values are dates if the header says so: also Unix times, and relative or partial dates."""
        return self.has_full_dates or self.compute_ratio(is_date) >= 0.5

    @cached_property
    def days(self) -> list[date]:
        """The days of the `tested_values` that can be parsed."""
        return [timestamp.date() for value in self.tested_values if (timestamp := parse_time(value, None, "UTC"))]

    @cached_property
    def is_single_day(self) -> bool:
        """Whether at least three values all fall on one day, as the times of a crawl do."""
        return len(self.days) >= 3 and len(set(self.days)) == 1

    @cached_property
    def is_grouped(self) -> bool:
        """Whether equal values are consecutive, as the product is in a file that was crawled product by product."""
        return 0 < 3 * self.run_count <= len(self.values) and self.run_count <= 1.5 * self.distinct_count

    @cached_property
    def has_runs(self) -> bool:
        """Whether `is_grouped` holds, or each value forms one run of two on average, as in a very small file."""
        return self.is_grouped or (
            4 <= 2 * self.run_count <= len(self.values) and self.run_count == self.distinct_count
        )

    @cached_property
    def run_count(self) -> int:
        """The number of runs of consecutive equal values."""
        return sum(1 for _ in groupby(self.values))

    @cached_property
    def has_date_phrases(self) -> bool:
        """Whether the values are dates with words, such as "2 weeks ago" or 3月7日, which cannot be ids or ranges."""
        return self.compute_ratio(lambda value: _WORD.search(value) and is_date(value)) >= 0.8


def sample_columns(records: Iterable[dict[str, str]], headers: Collection[str]) -> dict[str, ColumnSample]:
    """Return the `ColumnSample` of each of `headers` in `records`."""
    values_by_header: dict[str, list[str]] = {header: [] for header in headers}
    for record in records:
        for header, cell in record.items():
            if header in values_by_header and (value := cell.strip()).lower() not in NULL_VALUES:
                values_by_header[header].append(value)
    return {header: ColumnSample(values) for header, values in values_by_header.items()}


def is_number_or_flag(value: str) -> bool:
    return value.lower() in _BOOLEANS or _NUMBER.fullmatch(value) is not None


def is_url(value: str) -> bool:
    return _URL.match(value) is not None


def is_full_date(value: str) -> bool:
    """Return whether `value` is a date with a year, and not a bare number."""
    is_formatted = _is_words(value) or _DOTTED_DATE.fullmatch(value) is not None
    return _YEAR.search(value) is not None and is_formatted and is_date(value)


def _is_words(value: str) -> bool:
    return not (is_number_or_flag(value) or is_url(value))
