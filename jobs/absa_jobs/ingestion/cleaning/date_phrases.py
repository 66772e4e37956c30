"""Extraction of a date from a phrase such as "Bewertet in Deutschland am 5. März 2024".

Month names come from dateparser's locale data. Its own search takes milliseconds per value, and takes words for dates.
"""

import calendar
import re
import unicodedata
from functools import cache

_MONTH_LANGUAGES = "en de fr es pt it nl sv da nb fi pl cs ro tr ru uk el id ms tl ar hi th".split()  # noqa: SIM905
_ENGLISH_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_ENGLISH_MONTH_BY_NAME = {name[:end]: month for month, name in enumerate(_ENGLISH_MONTHS, 1) for end in (3, None)}
_MAX_PHRASE_LENGTH = 200
_BUDDHIST_ERA_OFFSET = 543

# Vowel signs of Devanagari and Thai are combining marks, which \w does not match.
MONTH_PATTERN = r"(?P<month>(?:[^\W\d_]|[\u0900-\u0963\u0e31-\u0e4e]){3,14}|[\u0e01-\u0e4e]{1,3}\.[\u0e01-\u0e4e])\.?"
DAY_PATTERN = r"(?<![\d:])(?P<day>\d\d?)(?:st|nd|rd|th|er|o|\.)?(?![\d:])"
_YEAR_PATTERN = r"(?P<year>(?:19|20|25)\d\d)(?!\d)"
_DATE_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?<!\d){_YEAR_PATTERN}\s*[-/.年년]\s*(?P<month>\d\d?)\s*[-/.月월]\s*(?P<day>\d\d?)(?!\d)\s*[日号號일]?",
        r"(?<!\d)(?P<year>\d\d)年(?P<month>\d\d?)月(?P<day>\d\d?)[日号號]?",
        rf"{DAY_PATTERN}[\s/-]*(?:de |of )?{MONTH_PATTERN}[\s,/-]*(?:del? )?{_YEAR_PATTERN}",
        rf"{MONTH_PATTERN}[\s/-]*{DAY_PATTERN}[\s,/-]+{_YEAR_PATTERN}",
        rf"{DAY_PATTERN} (?:tháng|thg) (?P<month>\d\d?),? (?:năm )?{_YEAR_PATTERN}",
    )
]
_TIME = re.compile(
    r"\D{0,12}?(?P<period>上午|下午|凌晨|早上|中午|晚上|午前|午後|오전|오후)?\s*"
    r"(?:(?P<hour>\d\d?)(?:[:h时時点](?P<minute>\d\d?)(?:[:分](?P<second>\d\d(?:\.\d+)?))?|(?= ?[ap]\.?m\b))"
    r"|(?<=[\d日] )(?P<compact>[0-2]\d[0-5]\d[0-5]\d)$)"
    r"(?P<suffix>(?:\s*[ap]\.?m\b\.?)?(?:\s*(?:Z|UTC|GMT)(?![a-z]))?(?:\s*[+-]\d\d?(?::?\d\d)?(?!\d))?)",
    re.IGNORECASE,
)
_AFTERNOON_PERIODS = ("下午", "晚上", "中午", "午後", "오후")


def normalize_date_text(value: str) -> str:
    """Return the start of `value` with ASCII digits, and without direction marks and repeated whitespace."""
    value = value[:_MAX_PHRASE_LENGTH]
    if not value.isascii():
        value = re.sub("[\u200e\u200f]", "", unicodedata.normalize("NFKC", value))
        value = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), value)
    return " ".join(value.split())


def extract_date_phrase(value: str) -> str:
    """Return the first complete date in `value` as year-month-day with its time of day, else all of `value`.

    The other words are dropped, because dateutil would take a number among them for a part of the date.
    """
    matches = (match for pattern in _DATE_PATTERNS for match in pattern.finditer(value))
    for match in sorted(matches, key=re.Match.start):
        if month := parse_month(match["month"]):
            year = int(match["year"])
            year += 2000 if year < 100 else -_BUDDHIST_ERA_OFFSET if year >= 2500 else 0
            time = _TIME.match(value, match.end()) or _TIME.match(value, endpos=match.start())
            if not 1 <= int(match["day"]) <= calendar.monthrange(year, month)[1]:
                raise ValueError(f"date {value!r} does not exist")
            return f"{year}-{month:02}-{int(match['day']):02} {_format_time(time) if time else '00:00'}"
    time = _TIME.search(value)
    return f"{value[: time.start('period')]} {_format_time(time)}" if time and time["period"] else value


def _format_time(match: re.Match[str]) -> str:
    if match["compact"]:
        return match["compact"]
    hour = int(match["hour"])
    if match["period"] and hour <= 12:
        hour = hour % 12 + 12 * (match["period"] in _AFTERNOON_PERIODS)
    return f"{hour:02}:{int(match['minute'] or 0):02}:{match['second'] or '00'}{match['suffix']}"


def parse_month(name: str) -> int | None:
    """Return the month from 1 to 12 that `name` gives as a number or a word, or None."""
    if name.isdecimal():
        return int(name) if 1 <= int(name) <= 12 else None
    name = name.lower().replace(".", "")
    return _ENGLISH_MONTH_BY_NAME.get(name) or _load_month_names().get(name)


@cache
def _load_month_names() -> dict[str, int]:
    """Return the month of each name in `_MONTH_LANGUAGES`, omitting a name that is two different months."""
    from dateparser.languages.loader import default_loader

    months_by_name: dict[str, set[int]] = {}
    for locale in default_loader.get_locales(languages=_MONTH_LANGUAGES):
        for month, english_name in enumerate(_ENGLISH_MONTHS, 1):
            for name in locale.info[english_name]:
                months_by_name.setdefault(name.lower(), set()).add(month)
    return {name: min(months) for name, months in months_by_name.items() if len(months) == 1}
