"""Estimation of dates that are relative, or that lack a year or a day.

An estimate depends on when the page was saved, so it is flagged and is never part of a review key.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from absa_jobs.ingestion.cleaning.date_phrases import DAY_PATTERN, MONTH_PATTERN, normalize_date_text, parse_month

_PREFIX = (
    r"(?:(?:[\w .'-]{1,30} wrote a review|reviewed|posted|written|updated|edited|date of (?:stay|visit|experience):)"
    r"(?: on)? |(?:发布于|编辑于|发表于|更新于) ?)?(?:about |over |almost |lebih dari )?"
)
_RELATIVE_PATTERN_BY_LANGUAGE = {
    language: re.compile(f"{_PREFIX}({pattern})", re.IGNORECASE)
    for language, pattern in {
        "en": r"(?:\d+ ?|an? |one )(?:second|minute|min|hour|hr|day|week|month|year|[hdw])s? ago|today|yesterday"
        r"|just now|last (?:week|month|year)",
        "zh": r"\d+ ?(?:秒|分钟|小时|天|周|个?星期|个?月|年)前|刚刚|[今昨前]天(?: ?\d\d?:\d\d)?",
        "zh-Hant": r"\d+ ?(?:分鐘|小時|週|個月)前",
        "ja": r"\d+ ?(?:分|時間|日|週間|[かヶ]月)前|昨日",
        "ko": r"\d+ ?(?:분|시간|일|주|개월|년) 전|어제",
        "id": r"(?:\d+ |se)(?:detik|menit|jam|hari|minggu|bulan|tahun) (?:yang )?lalu|kemarin|hari ini",
        "de": r"vor (?:\d+|eine[mr]) \w+|gestern|heute",
        "fr": r"il y a (?:\d+|une?) \w+|hier|aujourd.hui",
        "es": r"hace (?:\d+|una?) \w+|ayer|hoy",
        "pt": r"há (?:\d+|uma?) \w+|(?:\d+|uma?) \w+ atrás|ontem|hoje",
        "it": r"(?:\d+|una?) \w+ fa|ieri|oggi",
        "nl": r"(?:\d+|een) \w+ geleden|gisteren|vandaag",
        "tr": r"\d+ \w+ önce|dün|bugün",
        "ru": r"\d+ \w+ назад|вчера|сегодня",
        "vi": r"\d+ \w+ trước|hôm qua|hôm nay",
    }.items()
}
"""The patterns select the one locale that dateparser loads for a value. It takes seconds to try all locales."""
_FOLLOW_UP_DELAY = re.compile(
    r"\W*(?:用户|购买|确认收货|收货)?后? ?(?:(\d{1,4}) ?天后?|当天) ?追(?:评|加(?:评论|评价)?)\W*"
)
_TIME_AND_REGION = r"(?:,? (?:at )?\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?)?(?: ?(?:来自)?[\u4e00-\u9fff]{2,4})?"
_YEARLESS_PATTERNS = [
    re.compile(f"{_PREFIX}{pattern}{_TIME_AND_REGION}", re.IGNORECASE)
    for pattern in (
        r"(?P<month>\d\d?)月(?P<day>\d\d?)[日号]?",
        r"(?P<month>\d\d)(?P<separator>[-/])(?P<day>\d\d)",
        rf"{DAY_PATTERN}[ -](?:de )?{MONTH_PATTERN}",
        rf"{MONTH_PATTERN} {DAY_PATTERN}",
    )
]
_DAYLESS_PATTERNS = [
    re.compile(f"{_PREFIX}{pattern}", re.IGNORECASE)
    for pattern in (
        r"(?P<year>(?:19|20)\d\d)[-/年](?P<month>\d\d?)月?",
        rf"{MONTH_PATTERN}(?:,? (?:de )?|-)(?P<year>(?:19|20)\d\d)",
    )
]
_MAX_LEAP_YEAR_INTERVAL = 8


def is_incomplete_date(value: str) -> bool:
    """Return whether `value` is a relative date, a follow-up's delay, or a date without a year or a day."""
    value = normalize_date_text(value)
    return bool(
        _match_relative_date(value)
        or _FOLLOW_UP_DELAY.fullmatch(value)
        or _parse_month_start(value)
        or _parse_yearless_date(value, None, [2000])
    )


def estimate_date(
    value: str,
    date_order: str | None,
    *,
    export_date: date | None = None,
    newest_date: date | None = None,
    parent_date: date | None = None,
) -> date | None:
    """Return an estimate of the incomplete date `value`, or None if the date that it depends on is unknown.

    `export_date` is the dump's explicit date, never a modification time, which copying changes. `newest_date` is the
    dump's newest complete date. `parent_date` is, for a follow-up, the date of the first review.
    """
    value = normalize_date_text(value)
    if delay := _FOLLOW_UP_DELAY.fullmatch(value):
        interval = timedelta(int(delay[1] or 0))
        return parent_date + interval if parent_date and parent_date <= date.max - interval else None
    if relative_date := _match_relative_date(value):
        return export_date and _resolve_relative_date(*relative_date, export_date)
    if month_start := _parse_month_start(value):
        return month_start
    if export_date:
        years = range(export_date.year, export_date.year - _MAX_LEAP_YEAR_INTERVAL, -1)
        return next((day for day in _parse_yearless_date(value, date_order, years) if day <= export_date), None)
    # Pages omit only the current year, so a date without a year is later than the complete dates.
    if earliest_date := parent_date or newest_date:
        candidates = _parse_yearless_date(value, date_order, [earliest_date.year, earliest_date.year + 1])
        past_candidates = [day for day in candidates if day <= date.today()]
        return next((day for day in past_candidates if day >= earliest_date), max(past_candidates, default=None))
    return None


def _match_relative_date(value: str) -> tuple[str, str] | None:
    """Return the relative phrase in `value` and its language, or None."""
    for language, pattern in _RELATIVE_PATTERN_BY_LANGUAGE.items():
        if match := pattern.fullmatch(value):
            return match[1], language
    return None


def _resolve_relative_date(phrase: str, language: str, export_date: date) -> date | None:
    import dateparser

    settings = {"RELATIVE_BASE": datetime.combine(export_date, time(12)), "PARSERS": ["relative-time"]}
    timestamp: datetime | None = dateparser.parse(phrase, languages=[language], settings=settings)
    return timestamp.date() if timestamp else None


def _parse_month_start(value: str) -> date | None:
    """Return the first day of the month, if `value` has only a month and a year."""
    for pattern in _DAYLESS_PATTERNS:
        if (match := pattern.fullmatch(value)) and (month := parse_month(match["month"])):
            return date(int(match["year"]), month, 1)
    return None


def _parse_yearless_date(value: str, date_order: str | None, years: Iterable[int]) -> list[date]:
    """Return the date in each of `years` in which it exists, if `value` has only a month and a day."""
    match = next(filter(None, (pattern.fullmatch(value) for pattern in _YEARLESS_PATTERNS)), None)
    if not match:
        return []
    month_name, day = match["month"], match["day"]
    if "separator" in match.groupdict() and (date_order == "dmy" or int(month_name) > 12):
        month_name, day = day, month_name
    dates = []
    for year in years:
        with suppress(ValueError):
            dates.append(date(year, parse_month(month_name) or 0, int(day)))
    return dates
