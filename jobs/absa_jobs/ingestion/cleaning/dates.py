"""Date parsing. Parsed times are naive and in the review author's local time."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
from dateutil import parser

from absa_jobs.ingestion.cleaning.date_phrases import extract_date_phrase, normalize_date_text
from absa_jobs.ingestion.cleaning.incomplete_dates import is_incomplete_date
from absa_jobs.ingestion.readers.records import UnreadableFileError

_NUMERIC_DATE = re.compile(
    r"(?:\s*|\D*(?=\d\d?[-/.]\d\d?[-/.]\d))(\d\d?)[-/. ]+(\d\d?)[-/., ]+(\d{4}|\d\d(?!:))(?!\d)(.*)", re.DOTALL
)
"""Three numbers, of which the first is not a four-digit year, and the remainder of the string."""
_EXCEL_EPOCH = datetime(1899, 12, 30)
_UNIX_TIME = re.compile(
    r"(?P<seconds>\d{9,10}(?:\.\d+)?)|(?P<milliseconds>\d{12}|\d{13}(?=(?:\d{3}){0,2}(?!\d)))(?:(?<=\d{13})\d+)?(?:\.0)?"
    r"|/Date\((?P<json>\d{12,13})(?:[+-]\d{4})?\)/"
)
"""Seconds, milliseconds, microseconds or nanoseconds since 1970, or the JSON date of .NET."""
_MAX_DATE_LENGTH = 80
_MAX_DATE_WORDS = 12


class DateOrderDetector:
    """A detector of whether the day or the month comes first, based on all the dates of one file."""

    def __init__(self) -> None:
        self._example_by_order: dict[str, str] = {}
        self._ambiguous_example: str | None = None
        self._short_year_dates: dict[tuple[int, ...], str] = {}

    def add_chunk(self, chunk: pd.DataFrame) -> None:
        for value in pd.unique(chunk[["review_date", "updated_at", "follow_up_date"]].to_numpy().ravel()):
            if match := _NUMERIC_DATE.match(value):
                first, second = int(match[1]), int(match[2])
                if len(match[3]) == 2:
                    self._short_year_dates.setdefault((first, second, int(match[3])), value)
                if min(first, second) <= 12 < max(first, second) <= 31:
                    self._example_by_order.setdefault("dmy" if first > 12 else "mdy", value)
                elif first != second and 0 < min(first, second) <= max(first, second) <= 12:
                    self._ambiguous_example = self._ambiguous_example or value

    def infer_order(self) -> str | None:
        """Return "dmy" or "mdy", or None if each date is unambiguous. Raise `UnreadableFileError` on ambiguity."""
        hint = "Set --date-order to dmy, mdy or ymd, or set date_order in absa.toml."
        first_values = {first for first, _, _ in self._short_year_dates}
        second_values = {second for _, second, _ in self._short_year_dates}
        third_values = {third for _, _, third in self._short_year_dates}
        # Of three two-digit components, the year is the one with the fewest distinct values.
        if len(first_values) < len(third_values) and max(second_values) <= 12 and max(third_values) <= 31:
            example = next(iter(self._short_year_dates.values()))
            raise UnreadableFileError(f"has dates such as {example}, where the year could come first. {hint}")
        if len(self._example_by_order) > 1 and self._ambiguous_example:
            examples = " and ".join(self._example_by_order.values())
            raise UnreadableFileError(f"has dates with the day first and the month first: {examples}. {hint}")
        if self._ambiguous_example and not self._example_by_order:
            raise UnreadableFileError(
                f"has dates such as {self._ambiguous_example}, where day or month could come first. {hint}"
            )
        return next(iter(self._example_by_order)) if len(self._example_by_order) == 1 else None


def parse_time(value: str, date_order: str | None, timezone: str) -> datetime | None:
    """Return the naive local time in `value`, or None if it lacks a day, a month or a year.

    Only Unix and UTC timestamps are converted to `timezone`.
    """
    try:
        timestamp = _parse_datetime(normalize_date_text(value), date_order)
        if timestamp.utcoffset() == timedelta(0):
            timestamp = timestamp.astimezone(ZoneInfo(timezone))
    except ValueError, OverflowError, OSError:
        return None
    return timestamp.replace(tzinfo=None)


def is_date(value: str) -> bool:
    """Return whether `value` is a complete or incomplete date with at most a few other words."""
    if len(value) > _MAX_DATE_LENGTH or len(value.split()) > _MAX_DATE_WORDS:
        return False
    timestamp = parse_time(value, None, "UTC")
    return 1990 <= timestamp.year <= 2100 if timestamp else is_incomplete_date(value)


def _parse_datetime(value: str, date_order: str | None) -> datetime:
    """Parse an Excel serial date, a Unix timestamp or a formatted date. Raise ValueError if it is incomplete."""
    if re.fullmatch(r"\d{5}(\.\d+)?", value):
        return _EXCEL_EPOCH + timedelta(seconds=round(float(value) * 86400))
    if re.fullmatch(r"(199|20\d)\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d[0-5]\d", value):
        return datetime.strptime(value, "%Y%m%d%H%M")
    if match := _UNIX_TIME.fullmatch(value):
        seconds = float(match["seconds"]) if match["seconds"] else int(match["milliseconds"] or match["json"]) / 1000
        return datetime.fromtimestamp(seconds, UTC)
    if match := _NUMERIC_DATE.match(value):
        value = _reorder_numeric_date(match, date_order)
    with suppress(ValueError):
        return datetime.fromisoformat(value)
    value = extract_date_phrase(value)
    with suppress(ValueError):
        return datetime.fromisoformat(value)
    # A value without a day, month or year gives different results for two different defaults.
    with warnings.catch_warnings(action="ignore"):
        timestamp: datetime = parser.parse(value, default=datetime(4, 4, 4), fuzzy=True)
        alternative_timestamp = parser.parse(value, default=datetime(8, 8, 8), fuzzy=True)
    if timestamp != alternative_timestamp:
        raise ValueError(f"date {value!r} lacks a day, month or year")
    return timestamp


def _reorder_numeric_date(match: re.Match[str], date_order: str | None) -> str:
    """Return a `_NUMERIC_DATE` match in year-month-day order, with a four-digit year."""
    first, second, third, remainder = match.groups()
    date_order = date_order or ("dmy" if int(first) > 12 else "mdy")
    if date_order == "ymd":
        year, month, day = first, second, third
    elif date_order == "dmy":
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    if len(year) != 4:
        century = 1900 if int(year) > 89 else 2000
        year = str(century + int(year))
    return f"{year}-{month}-{day}{remainder}"
