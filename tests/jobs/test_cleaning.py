"""Tests of text normalization, PII masking and date parsing."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from absa_jobs.ingestion.cleaning.dates import parse_time
from absa_jobs.text.normalization import clean_text, is_placeholder, prepend_title
from absa_jobs.text.pii import mask_pii


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("嗯&hellip;&hellip;一般", "嗯……一般"),
        ("good<br />cheap, <b>very</b>", "good\ncheap, very"),
        ("it&#39;s &amp;quot;ok&amp;quot;", 'it\'s "ok"'),
        (" a\r\nb\x00 ", "a\nb"),
        *(
            (text, text)
            for text in ("Q&A&notes", "&notes; &copy", "<script>x</script>", "a<b and c>d", "<a great buy>")
        ),
    ],
)
def test_clean_text_converts_only_entities_and_formatting_tags(text, expected):
    assert clean_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "此用户未填写评价内容",
        "您没有填写内容，默认好评",
        "此用户没有填写评论!",
        "评价方未及时做出评价,系统默认好评!",
        "該用戶未填寫評價內容",
        "N/A",
    ],
)
def test_is_placeholder_matches_only_the_entire_text(text):
    assert is_placeholder(text)
    assert not is_placeholder(f"不是{text}，鞋底真的软")
    assert not is_placeholder(f"{text}，鞋底真的软")


@pytest.mark.parametrize(
    ("title", "is_retained"),
    [
        ("Five Stars", False),
        ("works WELL", False),
        ("... but loud", False),
        ("Works well, but l...", False),
        ("Cheap", True),
    ],
)
def test_prepend_title_omits_generated_titles(title, is_retained):
    body = "Works well, but loud."
    assert prepend_title(title, body) == (f"{title}\n{body}" if is_retained else body)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("电话13800000000联系", "电话[phone]联系"),
        ("+86 138-0000-0000或010-12345678", "[phone]或[phone]"),
        ("call (555) 010-0000.", "call [phone]."),
        ("发到a.b@example.com吧", "发到[email]吧"),
        ("身份证11010119900101001X", "身份证[id]"),
        *((text, text) for text in ("订单213800000000123", "2026-10-01 花了1399元", "1920x1080 @60Hz")),
    ],
)
def test_mask_pii_replaces_only_personal_data(text, expected):
    assert mask_pii(text) == expected


@pytest.mark.parametrize(
    "value",
    [
        "2026-10-02 00:30",
        "2026-10-02T00:30:00+08:00",
        "2026-10-01T16:30:00Z",
        "1790872200",
        "1790872200000",
        "2026年10月2日 上午12:30",
    ],
)
def test_parse_time_returns_local_time(value):
    assert parse_time(value, None, "Asia/Shanghai") == datetime(2026, 10, 2, 0, 30)


@pytest.mark.parametrize("value", ["soon", "3 days ago", "March 2024", "2026-02-30", "5", "10月2日"])
def test_parse_time_returns_none_for_incomplete_or_invalid_date(value):
    assert parse_time(value, None, "UTC") is None


@given(st.text("0123456789-/.: 年月TZ+aJn", max_size=24))
def test_parse_time_never_raises(value):
    assert isinstance(parse_time(value, None, "UTC"), datetime | None)
