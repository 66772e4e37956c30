"""Tests of rating parsing and rating scale inference."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from absa_jobs.ingestion.cleaning.ratings import RatingScaleDetector, is_rating, parse_rating
from absa_jobs.ingestion.readers.records import UnreadableFileError

VALUES_BY_STARS = {
    4: "4|4.0|４|star4|stars 4|4 Stars|4-star|4 star rating|four|FOUR|Four Stars|8/10|80/100|4 of 5 bubbles|4.0 / 5.0"
    "|4.0 out of 5 stars|Rated 4 out of 5 stars.|Rated 4 stars out of five stars|Rating: 4|['4.0 out of 5 stars']"
    "|4,0 von 5 Sternen|4,0\xa0sur 5\xa0étoiles|4,0 de 5 estrellas|4,0 su 5 stelle|4,0 van 5 sterren|vier Sterne"
    "|5つ星のうち4.0|5 yıldız üzerinden 4,0|별 5개 중 4개|bintang 4|4.0 颗星，最多 5 颗星|四星|四颗星|4分|4星好评"
    "|Arvosana 4/5|s-star4|4.0E+00|推荐|满意|really liked it|Very good|★★★★☆|⭐️⭐️⭐️⭐️|★★★★★★★★☆☆|80%|width: 80%;"
    "|comment-star star4|a-icon a-icon-star a-star-4 review-rating|allstar40 rating|ui_bubble_rating bubble_40",
    4.5: "4.5|4,5|9/10|四星半|four and a half stars|★★★★½|a-star-4-5|sml-rank-stars sml-str45 star",
    1: "1|0.5|1/10|一星|one star|很差|allstar10|20%",
}


def infer_scale(values, *headers):
    detector = RatingScaleDetector()
    detector.add_values(map(str, values))
    return detector.infer_scale(headers)


@pytest.mark.parametrize("expected", VALUES_BY_STARS)
def test_parse_rating_converts_to_five_stars(expected):
    values = VALUES_BY_STARS[expected].split("|")
    assert {value: parse_rating(value, 5) for value in values} == dict.fromkeys(values, expected)


@pytest.mark.parametrize(
    "value",
    ["0", "0.93", "-1", "abc", "好评", "一", "due", "6/5", "101", "2024-01-05", "4 people", "I gave it 4 stars", "★ x"],
)
def test_is_rating_rejects_other_values(value):
    assert not is_rating(value)


def test_stated_scale_overrides_default_scale():
    assert [parse_rating(value, 10) for value in ("4", "4/5", "★★★★☆", "推荐")] == [2, 4, 4, 4]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], 5),
        ([5, 4, 0, "abc", ""], 5),
        ([10, 9, 4, 5], 10),
        ([10], 10),
        ([8.8, 9.2, 2.5], 10),
        ([18, 15, 12, 9], 20),
        ([50, 20, 40], 50),
        ([10, 20, 10], 50),
        (["star45", "star50"], 50),
        ([100, 20, 40], 100),
        ([87, 91, 45], 100),
        ([5, 4, 5, 3, 2, 7], 5),
        ([5, 4, 99, 99, 3], 5),
        ([5] * 200 + [7, 8, 44], 5),
        (["9/10", "8/10", 4], 5),
    ],
)
def test_infer_scale_selects_smallest_fitting_scale(values, expected):
    assert infer_scale(values) == expected


@pytest.mark.parametrize(
    ("header", "expected"),
    [("Rating_out_of_10", 10), ("score (1-10)", 10), ("Rating /100", 100), ("评分（满分10分）", 10), ("rating_10", 5)],
)
def test_infer_scale_uses_scale_in_header(header, expected):
    assert infer_scale([1, 2, 4], header) == expected


@pytest.mark.parametrize("values", [[1, 2, 3, 4, 5] * 6 + [6, 7, 9], [20, 40] * 10])
def test_infer_scale_rejects_ambiguous_values(values):
    with pytest.raises(UnreadableFileError, match="rating_scale"):
        infer_scale(values)


@pytest.mark.parametrize("scale", [5, 10, 50, 100])
def test_inferred_scale_restores_stars(scale):
    rng = random.Random(scale)
    for _ in range(50):
        stars = rng.choices([1, 2, 3, 4, 5], weights=[2, 1, 1, 2, 6], k=rng.randint(20, 200))
        values = [str(star * scale // 5) for star in stars]
        inferred_scale = infer_scale(values)
        assert [parse_rating(value, inferred_scale) for value in values] == stars


@given(st.text("0159/.,% ★☆½星分半五starof-", max_size=16))
def test_parse_rating_never_raises(value):
    assert (parse_rating(value, 5) is None) == (value == "")
