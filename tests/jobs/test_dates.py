"""Tests of dates among other words, in other languages, relative or incomplete."""

import random
import subprocess
import sys
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from absa_jobs.ingestion.cleaning.dates import is_date, parse_time
from absa_jobs.ingestion.cleaning.incomplete_dates import estimate_date

EXPORT_DATE = date(2024, 3, 20)


@pytest.mark.parametrize(
    "value",
    [
        "Reviewed in the United States 🇺🇸 on August 5, 2024",
        "Reviewed in India on 5 August 2024",
        "By A. May on Aug 5th, 2024, 3 people found this helpful",
        "Date of experience: August 05, 2024",
        "Bewertet in Deutschland am 5. August 2024",
        "Commenté en France le 5 août 2024",
        "mar. 5 août 2024",
        "Revisado en España el 5 de agosto de 2024",
        "Avaliado no Brasil em 5 de ago. de 2024",
        "Beoordeeld in Nederland op 5 augustus 2024",
        "5 Agu 2024",
        "5 Ağustos 2024",
        "5 sierpnia 2024",
        "5 августа 2024 г.",
        "5 अगस्त 2024 को भारत में समीक्षा की गई",
        "٥ أغسطس ٢٠٢٤",
        "5 ส.ค. 2567",
        "5 tháng 8, 2024",
        "2024年8月5日在美国发布评论",
        "2024年8月5日に日本でレビュー済み",
        "2024년 8월 5일",
        "2024. 8. 5.",
        "24年8月5日",
        "2024年8月5日已购：白色 / 128GB",
        "2024年8月5日 · 10ml*30支/盒 x 2盒",
        "2024-08-05 | Variasi: 2 pcs",
        "发布于 2024-08-05 更新于 2024-09-01",
        "['August 5, 2024']",
        "05-Aug-24",
        "08 5, 2024",
    ],
)
def test_parse_time_extracts_date_from_phrase(value):
    assert parse_time(value, None, "UTC") == datetime(2024, 8, 5)
    assert is_date(value)


@pytest.mark.parametrize(
    "value",
    [
        "5 Okt 2024 15:30",
        "5. Oktober 2024 um 15:30 Uhr",
        "Oct 5, 2024 at 3:30 PM",
        "3:30 PM · Oct 5, 2024",
        "Sat Oct 05 15:30:00 +0800 2024",
        "Sat, 05 Oct 2024 07:30:00 GMT",
        "Sat Oct 05 2024 15:30:00 GMT+0800 (China Standard Time)",
        "2024/10/5 下午3:30",
        "20241005 下午3:30",
        "2024/10/5 153000",
        "5 octobre 2024 à 15h30",
        "2024年10月5日 15时30分",
        "2024-10-05 15:30 | Variation: 2",
        "2024-10-05 07:30:00 UTC",
        "1728113400000000",
        "1728113400000000000",
        "/Date(1728113400000+0800)/",
    ],
)
def test_parse_time_keeps_time_of_day(value):
    assert parse_time(value, None, "Asia/Shanghai") == datetime(2024, 10, 5, 15, 30)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("03-07", date(2024, 3, 7)),
        ("03-07 12:20", date(2024, 3, 7)),
        ("12-30 广东", date(2023, 12, 30)),
        ("3月7日", date(2024, 3, 7)),
        ("Mar 7", date(2024, 3, 7)),
        ("Oct 7, 10:15", date(2023, 10, 7)),
        ("7 Des", date(2023, 12, 7)),
        ("Oct, 2020", date(2020, 10, 1)),
        ("Jo wrote a review Oct 2020", date(2020, 10, 1)),
        ("Lebih dari 1 tahun lalu", date(2023, 3, 20)),
        ("2020年10月", date(2020, 10, 1)),
        ("3 days ago", date(2024, 3, 17)),
        ("Edited a month ago", date(2024, 2, 20)),
        ("Yesterday", date(2024, 3, 19)),
        ("3天前", date(2024, 3, 17)),
        ("昨天 21:30", date(2024, 3, 19)),
        ("1個月前", date(2024, 2, 20)),
        ("3日前", date(2024, 3, 17)),
        ("3일 전", date(2024, 3, 17)),
        ("2 minggu lalu", date(2024, 3, 6)),
        ("setahun lalu", date(2023, 3, 20)),
        ("vor 2 Wochen", date(2024, 3, 6)),
        ("il y a 3 jours", date(2024, 3, 17)),
        ("Hace 3 días", date(2024, 3, 17)),
        ("3 дня назад", date(2024, 3, 17)),
    ],
)
def test_incomplete_date_is_estimated_from_export_date(value, expected):
    assert is_date(value)
    assert parse_time(value, None, "UTC") is None
    assert estimate_date(value, None, export_date=EXPORT_DATE) == expected


def test_estimate_date_returns_none_without_reference_date():
    assert [estimate_date(value, None) for value in ("03-07", "3 days ago", "6天后追评")] == [None] * 3
    assert estimate_date("6天后追评", None, parent_date=date.max) is None
    assert estimate_date("3 days ago", None, newest_date=EXPORT_DATE) is None


def test_yearless_date_follows_newest_complete_date():
    assert estimate_date("03-07", None, newest_date=date(2024, 3, 6)) == date(2024, 3, 7)
    assert estimate_date("01-05", None, newest_date=date(2023, 12, 28)) == date(2024, 1, 5)
    assert estimate_date("03/07", "dmy", newest_date=date(2024, 3, 6)) == date(2024, 7, 3)


def test_follow_up_delay_is_added_to_parent_date():
    values = ("[购买6天后追评]", "确认收货后6天追加", "当天追评")
    assert [estimate_date(value, None, parent_date=EXPORT_DATE).day for value in values] == [26, 26, 20]


@pytest.mark.parametrize(
    "value", ["", "India", "5", "4.5", "4/5", "size 12", "3 items", "2 packs 2024", "31 Februar 2024", "May", "好评"]
)
def test_is_date_rejects_other_values(value):
    assert not is_date(value)


def test_formatted_dates_round_trip():
    rng = random.Random(0)
    formats = ["%d %b %Y", "Posted %B %d, %Y by 2 users", "%Y年%m月%d日", "%A, %d %B %Y", "%Y.%m.%d", "on %d/%m/%Y"]
    for _ in range(300):
        expected = datetime(1999, 1, 1) + timedelta(rng.randrange(11_000))
        assert parse_time(expected.strftime(rng.choice(formats)), "dmy", "UTC") == expected


@given(st.lists(st.sampled_from([*"0139-/: 年月", "2024", "99999", "12", "Mai ", " days ago", "天前", "天后追评"])))
def test_date_functions_never_raise(parts):
    value = "".join(parts)
    assert isinstance(is_date(value), bool)
    assert isinstance(estimate_date(value, None, export_date=EXPORT_DATE, parent_date=EXPORT_DATE), date | None)


def test_english_and_numeric_dates_do_not_import_dateparser():
    program = (
        "import sys; from absa_jobs.ingestion.cleaning.dates import is_date\n"
        "assert all(map(is_date, ['2024-08-05', 'Reviewed in India on 5 August 2024', '2024年8月5日', '3 days ago']))\n"
        "assert 'dateparser' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
