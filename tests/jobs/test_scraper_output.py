"""Tests of the values that `absa preview` cleans from synthetic files in the layouts of published scrapers."""

import csv
import io
import json
from datetime import date

import pytest

from absa_jobs.config import SourceConfig
from absa_jobs.ingestion import preview
from absa_jobs.storage.location import Location
from absa_jobs.text.normalization import build_follow_up_text, build_review_text
from absa_schemas.errors import AbsaError

TEXTS = ["The lid leaks when the kettle is full", "It boils a litre in three minutes"]
TEXTS += ["The handle stays cool to the touch", "The cable is far too short"]
STARS = ["2", "5", "4", "3"]
RATINGS = [2, 5, 4, 3]
DATES = [date(2026, 3, day) for day in (13, 15, 20, 22)]
PRODUCT_NAMES = ["Norda steel kettle", "Norda glass teapot"] * 2


def encode_csv(values_by_header):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([values_by_header, *zip(*values_by_header.values(), strict=True)])
    return buffer.getvalue()


@pytest.fixture
def preview_content(tmp_path, monkeypatch):
    """Return a function that previews `content` (a string, or values by header), and returns the report and columns."""

    def run_preview(content, file_name="dump.csv"):
        values_by_column = {}

        def capture_table(names, rows):
            values_by_column.update({name: [row[index] for row in rows] for index, name in enumerate(names)})
            return ""

        monkeypatch.setattr(preview, "format_table", capture_table)
        file = tmp_path / file_name
        file.write_text(content if isinstance(content, str) else encode_csv(content), encoding="utf-8")
        return preview.preview_dump(Location.parse(file), "shop", SourceConfig(), 20), values_by_column

    return run_preview


@pytest.mark.parametrize("id_header", ["product_id", "aucNumId"])
@pytest.mark.parametrize(
    ("other_columns", "expected_ids"),
    [
        ({}, ["612345678912"] * 4),
        ({"product_title": PRODUCT_NAMES}, PRODUCT_NAMES),
        ({"url": ["https://item.jd.com/7654321.html"] * 4}, ["7654321"] * 4),
    ],
)
def test_empty_id_column_does_not_hide_the_product(preview_content, id_header, other_columns, expected_ids):
    _, values = preview_content({"text": TEXTS, id_header: [""] * 4} | other_columns, "612345678912.csv")
    assert values["product_id"] == expected_ids


@pytest.mark.parametrize(
    ("header", "cell", "expected_id"),
    [
        ("url", "http://product.dangdang.com/25123456.html", "25123456"),
        ("url", "https://www.bestbuy.com/site/reviews/kettle/6505727?page=2", "6505727"),
        ("Link", "https://shop.example/kettle/N1234567/p/?page=2", "shop.example/kettle/N1234567/p"),
        ("Link", "https://shop.example/search/kettles?page=2", None),
        ("poiName", "老王火锅", "老王火锅"),
        ("pname", "Norda kettle", "Norda kettle"),
        ("name", "Norda K2 steel kettle (Grey, 1.7 l)", "Norda K2 steel kettle (Grey, 1.7 l)"),
        ("产品型号", "诺达不锈钢电热水壶家用大容量自动断电保温K2", "诺达不锈钢电热水壶家用大容量自动断电保温K2"),
        ("产品型号", "颜色分类:深空灰不锈钢加厚款;套餐类型:官方标配加赠滤网", None),
    ],
)
def test_product_is_inferred(preview_content, header, cell, expected_id):
    _, values = preview_content({"text": TEXTS, header: [cell] * 4})
    assert values["product_id"] == [expected_id] * 4


@pytest.mark.parametrize("header", ["title", "标题", "model"])
def test_product_titles_of_a_very_small_file_are_not_review_titles(preview_content, header):
    names = ["Norda K2 steel kettle, grey"] * 2 + ["Norda T9 glass teapot, clear"] * 2
    _, values = preview_content({header: names, "text": TEXTS})
    assert (values["text"], values["product_id"]) == (TEXTS, names)


def test_review_permalink_is_not_a_product(preview_content):
    urls = [f"https://shop.example/r/1234567{index}" for index in range(4)]
    assert preview_content({"text": TEXTS, "url": urls})[1]["product_id"] == [None] * 4


@pytest.mark.parametrize(
    ("header", "cells", "field_name"),
    [
        ("手机型号", ["诺达K2"] * 4, "product_id"),
        ("provider", ["Norda"] * 4, "product_id"),
        ("手机", ["诺达K2"] * 2 + ["诺达T9"] * 2, "product_id"),
        ("Field3", ["2 weeks ago", "3 days ago", "a month ago", "yesterday"], "review_date"),
        ("num_stars", ["1", "2", "1", "3"], "rating"),
    ],
)
def test_uncertain_column_is_reported(preview_content, header, cells, field_name):
    report, _ = preview_content({"text": TEXTS, header: cells})
    assert f"--column {field_name}={header}" in report


@pytest.mark.parametrize("header", ["Field4", "xingji", "总分", "qualityStar", "num_stars", "total_score"])
def test_rating_of_a_small_file_is_inferred(preview_content, header):
    assert preview_content({"text": TEXTS, header: STARS})[1]["rating"] == RATINGS


@pytest.mark.parametrize("header", ["vip", "zan", "num_helpful"])
def test_rank_or_count_is_not_a_rating(preview_content, header):
    assert preview_content({"text": TEXTS, header: STARS})[1]["rating"] == [None] * 4


def test_rating_is_read_from_titles_that_are_ratings(preview_content):
    titles = [f"{stars}.0 out of 5 stars" for stars in STARS]
    _, values = preview_content({"Review Title": titles, "Review Text": TEXTS})
    assert (values["text"], values["rating"]) == (TEXTS, RATINGS)


def test_title_words_are_not_ratings(preview_content):
    _, values = preview_content({"Review Title": ["Poor", "Excellent", "Very good", "Average"], "Review Text": TEXTS})
    assert values["rating"] == [None] * 4


def test_mongodb_type_keys_are_ignored(preview_content):
    records = [{"text": text, "rate": {"$numberInt": stars}} for text, stars in zip(TEXTS, STARS, strict=True)]
    assert preview_content(json.dumps(records), "dump.json")[1]["rating"] == RATINGS


@pytest.mark.parametrize("header", ["Field2", "Bewertungsdatum"])
@pytest.mark.parametrize("date_format", ["%d.%m.%Y", "%Y.%m.%d"])
def test_dotted_dates_are_not_numbers(preview_content, header, date_format):
    _, values = preview_content({"text": TEXTS, header: [day.strftime(date_format) for day in DATES]})
    assert values["review_date"] == DATES


def test_dates_without_a_year_need_no_date_word_in_the_header(preview_content):
    cells = [f"{day.month}月{day.day}日" for day in DATES]
    assert preview_content({"正文": TEXTS, "评论于": cells}, "dump_2026-04-01.csv")[1]["review_date"] == DATES


@pytest.mark.parametrize("follow_up_header", ["after_content", "second_comment", "二次评价"])
def test_follow_up_time_is_not_the_review_date(preview_content, follow_up_header):
    follow_up_columns = {follow_up_header: ["", "", "", "It broke in June"], "after_time": ["", "", "", "2026-06-01"]}
    _, values = preview_content({"content": TEXTS} | follow_up_columns | {"commtime": DATES})
    assert (values["text"], values["review_date"]) == ([*TEXTS, "It broke in June"], [*DATES, date(2026, 6, 1)])


def test_empty_flattened_column_does_not_replace_a_printed_follow_up(preview_content):
    _, values = preview_content(
        {
            "rateContent": TEXTS[:2],
            "appendComment": ["{'content': 'It broke', 'commentTime': '2026-06-01'}", ""],
            "appendComment.content": ["", "It still works"],
            "appendComment.commentTime": ["", "2026-06-02"],
        }
    )
    assert values["text"] == [TEXTS[0], "It broke", TEXTS[1], "It still works"]
    assert values["review_date"][1::2] == [date(2026, 6, 1), date(2026, 6, 2)]


@pytest.mark.parametrize("title", ["", "Reviews: \n", "Scraped reviews\n=====\n"])
@pytest.mark.parametrize("heading", ["", "Review {}:\n"])
def test_labelled_lines_follow_a_title(preview_content, title, heading):
    blocks = [f"{heading.format(index)}Rating: {STARS[index]}\nReview: {TEXTS[index]}\n" for index in range(4)]
    _, values = preview_content(title + "\n".join(blocks), "dump.txt")
    assert (values["text"], values["rating"]) == (TEXTS, RATINGS)


def test_product_line_applies_to_the_following_reviews(preview_content):
    blocks = [f"Rating: {stars}\nText: {text}\n" for stars, text in zip(STARS, TEXTS, strict=True)]
    content = "".join(["Product: Kettle\n", *blocks[:2], "Product: Teapot\n", *blocks[2:]])
    _, values = preview_content(content, "dump.txt")
    assert (values["text"], values["product_id"]) == (TEXTS, ["Kettle", "Kettle", "Teapot", "Teapot"])


def test_numbered_labels_separate_multiline_reviews(preview_content):
    content = "".join(f"Review #{index}:\n{text}\n\nThat is all\n=====\n" for index, text in enumerate(TEXTS, 9))
    assert preview_content(content, "dump.txt")[1]["text"] == [f"{text}\nThat is all" for text in TEXTS]


def test_rows_with_labels_below_a_header_are_not_labelled_lines(preview_content):
    texts = [f"{label}: {text}" for label, text in zip(["Content", "Size"] * 2, TEXTS, strict=True)]
    assert preview_content({"review": texts})[1]["text"] == texts


def test_pandas_header_of_one_unnamed_column_is_a_header(preview_content):
    assert preview_content({"": range(4), "0": TEXTS})[1]["text"] == TEXTS


@pytest.mark.parametrize("first_text", ["盖子合不上了，很失望", "盖子合不上了,水也烧不开，很失望"])
def test_rejection_suggests_the_text_and_date_positions(preview_content, first_text):
    texts = [first_text, "烧水很快，声音也不大", "手柄一点都不烫手", "电源线实在太短了"]
    content = "".join(f"王***{index},2026-03-13 10:0{index}:00,{text}\n" for index, text in enumerate(texts))
    with pytest.raises(AbsaError, match=r"--column text=#[34] --column review_date=#2\."):
        preview_content(content)


@pytest.mark.parametrize(
    "footer",
    [
        "Date of experience:February 14, 2026",
        "\nDate of experience: 14 February 2026",
        " Read more about review stating Leaky",
        "\nWas this helpful? Yes (3) No (0)",
        " (This review was collected as part of a promotion.)",
    ],
)
def test_footer_is_removed(footer):
    assert build_review_text("", TEXTS[0] + footer)[0] == TEXTS[0]


def test_placeholder_title_and_follow_up_are_omitted():
    assert build_review_text("No Comment Heading", TEXTS[0])[0] == TEXTS[0]
    assert build_follow_up_text("此用户没有填写评论!") == ""


def test_rating_and_date_without_a_column_are_extracted_from_title_and_text(preview_content):
    titles = [f"{stars}.0 out of 5 stars\nKettle number {stars}" for stars in STARS]
    bodies = [f"Reviewed in India on {day:%d %B %Y}\n{text}" for day, text in zip(DATES, TEXTS, strict=True)]
    _, columns = preview_content({"title": titles, "body": bodies})
    assert (columns["rating"], columns["review_date"]) == (RATINGS, DATES)
    assert columns["text"][0] == f"Kettle number 2\n{TEXTS[0]}"


def test_rating_digit_is_removed_only_if_it_equals_the_rating(preview_content):
    texts = [stars + text for stars, text in zip(STARS, TEXTS, strict=True)]
    unchanged_texts = ["5G works well indoors", "4Gb is too little memory", "2Way valve is stiff"]
    _, columns = preview_content({"review": texts + unchanged_texts, "rating": [*STARS, "5", "4", "3"]})
    assert columns["text"] == TEXTS + unchanged_texts


def test_reviews_joined_in_one_cell_are_split_with_their_own_ratings(preview_content):
    footer = "READ MORE Test Author Certified Buyer , Testville Mar, 2026 9 1 Permalink Report Abuse"
    cell = " || ".join(f"{stars} {text} {footer}" for stars, text in zip(STARS, TEXTS, strict=True))
    product = {"product_id": ["P1"], "title": ["Norda steel kettle"], "rating": ["4.6"], "top_reviews": [cell]}
    _, columns = preview_content(product)
    assert (columns["text"], columns["rating"], columns["product_id"]) == (TEXTS, RATINGS, ["P1"] * 4)
    assert columns["review_date"] == [date(2026, 3, 1)] * 4


def test_separator_in_one_review_is_punctuation(preview_content):
    texts = ["Boils fast || looks good", *TEXTS]
    assert preview_content({"reviews": texts, "rating": ["5", *STARS]})[1]["text"] == texts


@pytest.mark.parametrize("title_separator", [" ", "\n"])
@pytest.mark.parametrize("footer", ["", "3 people found this helpful\nHelpful\nReport\n"])
def test_copied_page_gives_reviews_without_author_names(preview_content, title_separator, footer):
    page = "".join(
        f"Test Author\n{stars}.0 out of 5 stars{title_separator}My kettle\n"
        f"Reviewed in Canada on {day:%B %d, %Y}\nColour: BlackVerified Purchase\n{text}\n{footer}"
        for stars, day, text in zip(STARS, DATES, TEXTS, strict=True)
    )
    _, columns = preview_content(f"From Canada\n{page}", "page.txt")
    assert columns["text"] == [f"My kettle\n{text}" for text in TEXTS]
    assert (columns["rating"], columns["review_date"]) == (RATINGS, DATES)


def test_column_of_review_counts_is_refused(preview_content):
    with pytest.raises(AbsaError, match="only numbers in Reviews"):
        preview_content({"Product": PRODUCT_NAMES, "Reviews": ["120", "7", "0", "2580"]})


def test_unknown_header_beside_a_pandas_index_is_the_header(preview_content):
    assert preview_content({"": range(4), "kettle_review": TEXTS})[1]["text"] == TEXTS


@pytest.mark.parametrize(("key", "product_id"), [("Steel_Kettle", "Steel_Kettle"), ("Search_Results", None)])
def test_only_key_is_the_product_if_it_is_a_name(preview_content, key, product_id):
    content = json.dumps({key: [{"text": text} for text in TEXTS]})
    assert preview_content(content)[1]["product_id"] == [product_id] * 4


def test_product_with_only_short_texts_keeps_them(preview_content):
    _, columns = preview_content(json.dumps({"Steel kettle": TEXTS, "Glass teapot": ["Great"], "colors": ["red"]}))
    assert columns["text"] == [*TEXTS, "Great"]


def test_reviews_as_lists_of_values_are_refused(preview_content):
    rows = {f"row-{day.day}": [text, "Black", str(day)] for day, text in zip(DATES, TEXTS, strict=True)}
    with pytest.raises(AbsaError, match="without field names"):
        preview_content(json.dumps({"comment": rows}))


def test_rated_order_items_are_not_reviews(preview_content):
    texts = ["Great", *TEXTS[1:]]
    reviews = [
        {"username": "a", "rating": stars, "rating_text": text, "item_ratings": [{"rating": 1, "rating_text": ""}]}
        for stars, text in zip(RATINGS, texts, strict=True)
    ]
    _, columns = preview_content(json.dumps(reviews))
    assert (columns["text"], columns["rating"]) == (texts, RATINGS)


def test_comment_by_the_review_author_is_a_follow_up(preview_content):
    comments = [{"userId": 8, "content": TEXTS[1], "date": "2026-03-14"}]
    comments += [{"userId": 7, "content": TEXTS[2], "date": "2026-03-15"}]
    review = {"userId": 7, "content": TEXTS[0], "date": "2026-03-13", "subComments": comments}
    _, columns = preview_content(json.dumps([review]))
    assert (columns["text"], columns["review_date"]) == ([TEXTS[0], TEXTS[2]], DATES[:2])


def test_generic_name_word_after_a_product_word_is_the_product(preview_content):
    assert preview_content({"商品名字": PRODUCT_NAMES, "评论": TEXTS})[1]["product_id"] == PRODUCT_NAMES


@pytest.mark.parametrize(
    ("cell", "expected"), [("水壶很好用。 收起", "水壶很好用。"), ("把手可以收起", "把手可以收起")]
)
def test_collapse_label_is_removed_only_after_a_separator(cell, expected):
    assert build_review_text("", cell)[0] == expected


@pytest.mark.parametrize(
    ("header", "template", "expected"),
    [
        ("Rating Label", "{}.0 out of 5 stars", RATINGS),
        ("Rating by customer", "{}", RATINGS),
        ("rating", "{} Star(s)", RATINGS),
        ("rating", "User rating, {} out of 5 stars", RATINGS),
        ("Seller Rating", "{}.0 out of 5 stars", [None] * 4),
    ],
)
def test_rating_phrases_are_read_unless_they_rate_the_seller(preview_content, header, template, expected):
    assert preview_content({"review": TEXTS, header: map(template.format, STARS)})[1]["rating"] == expected


def test_date_beside_a_location_is_read_or_noted(preview_content):
    labels = [f"Reviewed in India on {day:%d %B %Y}" for day in DATES]
    assert preview_content({"review": TEXTS, "Location and Date": labels})[1]["review_date"] == DATES
    report, _ = preview_content({"review": TEXTS, "Location and Date": [f"Pune, {day:%d %B %Y}" for day in DATES]})
    assert "Location and Date looks like a date" in report


def test_app_name_beside_nested_reviews_is_the_product(preview_content):
    content = json.dumps({"app_name": "Kettle timer", "app_reviews": TEXTS})
    assert preview_content(content)[1]["product_id"] == ["Kettle timer"] * 4
