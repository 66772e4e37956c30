"""Tests of the removal of a page's own words, and of placeholder detection."""

import random

import pytest

from absa_jobs.text.normalization import build_follow_up_text, build_review_text, is_placeholder

BODY = "The lid leaks."
PREFIXES = [
    "The media could not be loaded.\n        \n\n ",
    "Das Medium konnte nicht geladen werden.\n",
    "[[VIDEOID:0a1b2c]] ",
    "Video Player is loading.Play VideoPlayMuteCurrent Time 0:00/Duration 0:09Loaded: 0%This is a modal window.",
    "Brief content visible, double tap to read full content.Full content visible, double tap to read brief content.",
    "2.0 out of 5 stars\n",
    "2.0 out of 5 stars",
    "Reviewed in India on 5 May 2021\nVerified Purchase\n",
    "(Translated by Google) Der Deckel ist undicht.\n\n(Original)\n",
    "[购买6天后追评]",
]
SUFFIXES = [
    "\nRead more",
    " Read more",
    "READ MORE",
    "Read moreRead less",
    "\nShow more",
    " Read full review",
    "\n12 people found this helpful\nHelpful\nReport",
    "\n  收起评价",
    " (展开)",
]
NOTICES = [
    "[This review was collected as part of a promotion.]",
    "[I received this product in exchange for my honest review]",
    "Vine Customer Review of Free Product( What's this? )",
]


@pytest.mark.parametrize("body", [*(prefix + BODY for prefix in PREFIXES), *(BODY + suffix for suffix in SUFFIXES)])
def test_build_review_text_removes_page_words(body):
    assert build_review_text("", body) == (BODY, False)


@pytest.mark.parametrize(
    "body",
    [
        "I should have read more",
        "I SHOULD HAVE READ MORE",
        "Read more reviews before you buy.",
        "The media could not be loaded from my SD card.",
        "4.0 out of 5 stars because the cord is short",
        "5 out of 5 stars! Great.",
        "Verified purchase, but a fake.",
        "The manual is very\nHelpful",
        "I want... more",
        "支架很难展开",
        "功能更多",
        "追评：三天就坏了，等用了再来追评",
        "I have not received anything in exchange for this review.",
        "It fits [size M] well.",
    ],
)
def test_build_review_text_keeps_buyer_words(body):
    assert build_review_text("", body) == (body, False)
    assert not is_placeholder(body)


@pytest.mark.parametrize("notice", NOTICES)
def test_sponsorship_notice_is_removed_and_flagged(notice):
    assert build_review_text("", f"{notice} {BODY}") == build_review_text("", f"{BODY} {notice}") == (BODY, True)


def test_buyer_disclosure_is_kept_and_flagged():
    body = "I received this mug at a discount in exchange for my honest review. It leaks."
    assert build_review_text("", body) == (body, True)


def test_product_link_markup_is_replaced_by_its_label():
    assert build_review_text("", "Get the [[ASIN:B000000001 Steel Mug]] instead.")[0] == "Get the Steel Mug instead."


@pytest.mark.parametrize(
    ("title", "expected"),
    [("2.0 out of 5 stars\nDrips", f"Drips\n{BODY}"), ("2.0 out of 5 stars", BODY), ("No title", BODY), ("nan", BODY)],
)
def test_build_review_text_cleans_title(title, expected):
    assert build_review_text(title, BODY)[0] == expected


@pytest.mark.parametrize(
    "body",
    [
        "No review text",
        "No review text available",
        "Review not found",
        "The user didn't write a review, and has left just a rating.",
        "15天内买家未作出评价",
        "该用户觉得商品非常好，给出好评",
        "暂无评论",
        "无",
        "The media could not be loaded.",
        "Read more",
    ],
)
def test_body_without_buyer_words_is_placeholder_unless_titled(body):
    assert is_placeholder(build_review_text("", body)[0])
    assert build_review_text("Drips", body)[0] == "Drips"


@pytest.mark.parametrize("text", ["No review could do it justice", "No complaints", "无异味", "空间大", "None better"])
def test_is_placeholder_rejects_similar_reviews(text):
    assert not is_placeholder(text)


@pytest.mark.parametrize("cell", ["空", "无", "無", "nan", "None", "暂无追评", "该用户未追评", "[]", "{}", "--", "0"])
def test_absent_follow_up_gives_no_text(cell):
    assert build_follow_up_text(cell) == ""


def test_follow_up_text_is_kept_without_its_label():
    assert [build_follow_up_text(cell) for cell in ("3天后追评：漏水", "无异味", "差")] == ["漏水", "无异味", "差"]


def test_combined_page_words_are_removed_idempotently():
    rng = random.Random(0)
    for _ in range(300):
        body = "".join([*rng.sample(PREFIXES, 2), BODY, rng.choice(["", *NOTICES]), *rng.sample(SUFFIXES, 2)])
        text, _ = build_review_text("", body)
        assert (text, build_review_text("", text)[0]) == (BODY, BODY), body
