"""Tests of column inference: fields, products, notes, header rows, total rows and `extra`."""

import csv
import io
import json
import random

import pytest

from absa_jobs.cli.main import main
from absa_jobs.config import SourceConfig
from absa_jobs.ingestion.cleaning.fields import extract_fields
from absa_jobs.ingestion.readers.dumps import describe_dump, read_dump
from absa_jobs.ingestion.readers.header_words import split_header
from absa_jobs.ingestion.readers.products import parse_file_name_product, parse_url_product
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.storage.location import Location

COUNT = 12
TEXTS = [f"The hinge broke after {index + 2} days and the lid no longer closes" for index in range(COUNT)]
CHINESE_TEXTS = [f"用了{index + 2}天盖子就合不上了，很失望" for index in range(COUNT)]
REPLIES = [f"感谢亲的第{index}次支持，我们会继续努力" for index in range(COUNT)]
TITLES = ["Must buy!", "Terrific", "Awful", "Nice one"] * 3
STARS = ["5", "4", "1", "5"] * 3
DATES = [f"2026-03-{index + 13} 10:00:00" for index in range(COUNT)]
OTHER_DATES = [f"2026-01-{index + 13} 09:00:00" for index in range(COUNT)]
CRAWL_TIMES = [f"2026-04-01 02:00:{index + 10}" for index in range(COUNT)]
NAMES = [f"{first} {last}" for first in ("Ada", "Bo", "Cy") for last in ("Quill", "Rook", "Sand", "Tarn")]
PRODUCT_NAMES = ["Norda steel kettle 1.7 l, grey"] * 6 + ["Norda glass teapot 900 ml, clear"] * 6
ASINS = ["B0TESTAAA1"] * 6 + ["B0TESTBBB2"] * 6


def encode_csv(values_by_header):
    buffer = io.StringIO()
    csv.writer(buffer).writerows([values_by_header, *zip(*values_by_header.values(), strict=True)])
    return buffer.getvalue()


@pytest.fixture
def read_fields(tmp_path):
    """Return a function that writes `content` (a string, or values by header) and returns its mapping and fields."""

    def read_content(content, file_name="dump.csv", **settings):
        file = tmp_path / file_name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else encode_csv(content), encoding="utf-8")
        with read_dump(Location.parse(file), SourceConfig(**settings)) as (_, columns, records):
            return columns, extract_fields([record for record in records if record is not None], columns)

    return read_content


@pytest.mark.parametrize(
    ("header", "expected_words"),
    [
        ("publishTime", "publish time"),
        ("User_Rating_out_of_5", "user rating out of"),
        ("reviewdescription", "review description"),
        ("productASIN", "product asin"),
        ("发表时间", "发表 时间"),
        ("追评内容2", "追评 内容"),
        ("Follow-up text", "followup text"),
        ("Calificación", "calificacion"),
        ("Đánh giá", "danhgia"),
        ("donation", "donation"),
    ],
)
def test_split_header_returns_words(header, expected_words):
    assert " ".join(split_header(header)) == expected_words


@pytest.mark.parametrize(
    ("field_name", "headers", "values"),
    [
        ("text", "review_description feedback CustomerFeedback 短评 Ulasan Отзыв commentInfo.commentData", TEXTS),
        ("title", "标题 Review_Heading comment_subject Judul", TITLES),
        (
            "rating",
            "comment_star User_Rating_out_of_5 满意度 得分 ratingValue Puan buyerEval 评价等级 user_stars",
            STARS,
        ),
        ("rating", "badge", [f"{stars}.0 out of 5 stars" for stars in STARS]),
        ("review_date", "publishTime 发表时间 at SubmissionTime Tanggal reviewed_on add_time info", DATES),
        ("review_date", "ctime", [str(1773400000 + 90000 * index) for index in range(COUNT)]),
        ("review_date", "posted", [f"{index + 2} weeks ago" for index in range(COUNT)]),
        ("product_id", "productAsin goodsCode 商品编码 pid thing commentInfo.productId auction.aucNumId", ASINS),
        ("product_name", "商品标题 referenceName product_title name title hotel_name Mobile kettles", PRODUCT_NAMES),
        ("variant", "型号 sku_text model_name", ["white", "black", "red"] * 4),
        ("follow_up", "appendContent 追加内容 after_comment addFeedback buyerAddFbContent", CHINESE_TEXTS),
    ],
)
def test_field_is_inferred_from_header_words_and_values(read_fields, field_name, headers, values):
    other_columns = {"likes": [str(index % 3) for index in range(COUNT)], "user_level": STARS}
    for header in headers.split():
        columns, fields = read_fields(
            {**({} if field_name == "text" else {"text": TEXTS}), **other_columns, header: values}
        )
        assert columns.fields.get(field_name) == [header]
        assert list(fields[field_name]) == values


DECOY_COLUMNS = {
    "reviewedIn": [f"Reviewed in India on {index + 1} January 2026" for index in range(COUNT)],
    "review_translated": [f"{text}, which is a great pity indeed" for text in TEXTS],
    "seller_comment": [f"{text} is what we heard, and we will send a new one" for text in TEXTS],
    "掌柜留言": REPLIES,
    "review_author": NAMES,
    "description": [f"{name} with a concealed element, a filter and a base" * 3 for name in PRODUCT_NAMES],
    "购买时间": OTHER_DATES,
    "scraped_at": CRAWL_TIMES,
    "reply_time": OTHER_DATES,
    "review_count": STARS[::-1],
    "avg_rating": ["4.3"] * COUNT,
    "userStar": ["6", "2", "11"] * 4,
    "sentiment_score": STARS[::-1],
    "order_item_id": [str(7000 + index) for index in range(COUNT)],
    "product_category": ["Kitchen"] * COUNT,
}


@pytest.mark.parametrize("seed", range(20))
def test_decoy_columns_do_not_change_the_mapping(read_fields, seed):
    rng = random.Random(seed)
    expected_fields = {
        "text": [rng.choice(["review", "reviewDescription", "评价详情", "content"])],
        "rating": [rng.choice(["rating", "comment_star", "满意度"])],
        "review_date": [rng.choice(["date", "publishTime", "发表日期"])],
    }
    items = [
        (headers[0], values) for headers, values in zip(expected_fields.values(), (TEXTS, STARS, DATES), strict=True)
    ]
    items += rng.sample(list(DECOY_COLUMNS.items()), 8)
    rng.shuffle(items)
    assert read_fields(dict(items))[0].fields == expected_fields


@pytest.mark.parametrize("header", ["掌柜留言", "商家回复", "seller_comment", "owner_response", "备注", "message"])
def test_seller_reply_is_never_the_text(read_fields, header):
    with pytest.raises(UnreadableFileError, match="no column that could be the review text"):
        read_fields({"rating": STARS, header: REPLIES})


@pytest.mark.parametrize(
    ("content", "field_name", "expected_header"),
    [
        ({"reviews": ["1,204"] * COUNT, "opinion": TEXTS}, "text", "opinion"),
        ({"review": TITLES, "comment": TEXTS}, "text", "comment"),
        ({"review": TITLES, "comment": TEXTS}, "title", "review"),
        ({"reviews": TITLES, "comments": [f"works well {index}x" for index in range(COUNT)]}, "text", "comments"),
        ({"text": TEXTS, "id": ["100012345"] * 6 + ["100067890"] * 6}, "product_id", "id"),
        ({"text": TEXTS, "rating": ["1"] * COUNT, "rating_star": STARS}, "rating", "rating_star"),
        ({"comment": REPLIES, "短评": CHINESE_TEXTS}, "text", "短评"),
        ({"text": TEXTS, "rating": ["4.3"] * COUNT, "review_stars": STARS}, "rating", "review_stars"),
        ({"text": TEXTS, "timestamp": CRAWL_TIMES, "date": DATES}, "review_date", "date"),
        ({"text": TEXTS, "time": ["10:30"] * COUNT, "published": DATES}, "review_date", "published"),
        ({"text": TEXTS, "追评": ["是"] * COUNT, "追评内容": CHINESE_TEXTS}, "follow_up", "追评内容"),
        ({"text": TEXTS, "sku": ["颜色:黑;尺码:L"] * COUNT}, "variant", "sku"),
        ({"text": TEXTS, "product_name": PRODUCT_NAMES, "productAsin": ASINS}, "product_id", "productAsin"),
    ],
)
def test_values_override_a_known_header(read_fields, content, field_name, expected_header):
    assert read_fields(content)[0].fields[field_name] == [expected_header]


def test_legacy_columns_hold_the_mapping_by_exact_headers(read_fields):
    _, fields = read_fields({"review": TITLES, "comment": TEXTS, "发表时间": DATES, "rating": STARS}, "B0TESTAAA1.csv")
    assert fields.filter(like="legacy_").iloc[0].to_dict() == {
        "legacy_text": TITLES[0],
        "legacy_title": "",
        "legacy_product_id": "",
        "legacy_review_date": "",
    }
    _, fields = read_fields({"text": TEXTS, "date": DATES, "product_name": PRODUCT_NAMES, "nick": NAMES})
    assert fields.filter(like="legacy_").columns.empty
    assert list(fields.product_id) == list(fields.product_name) == PRODUCT_NAMES


def test_aspect_ratings_are_not_the_rating(read_fields):
    content = {"text": TEXTS, "value_rating": STARS, "taste_score": STARS, "noise_score": STARS}
    assert "rating" not in read_fields(content)[0].fields
    assert read_fields(content | {"overall_rating": STARS})[0].fields["rating"] == ["overall_rating"]


def test_repeated_author_name_is_not_a_product(read_fields):
    columns, _ = read_fields({"text": TEXTS, "name": ["Amazon Customer"] * COUNT, "phone": ["+1 415 555 0123"] * COUNT})
    assert (list(columns.fields), columns.dropped) == (["text"], ["name", "phone"])


def test_pros_and_cons_are_joined_without_placeholders(read_fields):
    _, fields = read_fields({"Positive_Review": TEXTS[:2], "Negative_Review": [TEXTS[2], "No Negative"]})
    assert list(fields.text) == [f"{TEXTS[0]}\n{TEXTS[2]}", TEXTS[1]]


@pytest.mark.parametrize(
    ("header", "values", "expected_option"),
    [
        ("购买时间", DATES, "--column review_date=购买时间"),
        ("Order Date", DATES, "--column 'review_date=Order Date'"),
        ("userStar", ["6", "2", "11"] * 4, "--column rating=userStar"),
        ("rate", ["1"] * COUNT, "--column rating=rate"),
        ("label", STARS, "--column rating=label"),
        ("product_details", PRODUCT_NAMES, "--column product_id=product_details"),
    ],
)
def test_unused_column_that_resembles_a_field_gets_a_note(read_fields, header, values, expected_option):
    columns, _ = read_fields({"text": TEXTS, header: values})
    assert list(columns.fields) == ["text"]
    assert [note for note in columns.notes if expected_option in note]
    field_name = expected_option.split(" ", 1)[1].strip("'").split("=")[0]
    assert read_fields({"text": TEXTS, header: values}, columns={field_name: header})[0].notes == []
    assert read_fields({"text": TEXTS, header: values}, columns={field_name: ""})[0].notes == []


def test_edit_time_without_another_date_gets_a_note(read_fields):
    (note,) = read_fields({"text": TEXTS, "updated_at": DATES})[0].notes
    assert note.endswith("--column review_date=updated_at")


def test_copy_of_the_used_date_gets_no_note(read_fields):
    assert read_fields({"text": TEXTS, "date": DATES, "day_posted_at": [day[:10] for day in DATES]})[0].notes == []


@pytest.mark.parametrize(
    "first_row",
    [
        "Mira,stars 5,tasty",
        "Mira,5,tasty",
        'user,4,"good, really good"',
        "张三,5,好评",
        "M***a,3,内容",
        "Mira,2026-03-01,review",
    ],
)
def test_first_row_that_looks_like_data_is_rejected(read_fields, first_row):
    values = DATES if "2026" in first_row else [f"stars {stars}" if "stars" in first_row else stars for stars in STARS]
    content = "\n".join([first_row, *map(",".join, zip(NAMES, values, TEXTS, strict=True))])
    with pytest.raises(UnreadableFileError, match="no header") as error:
        read_fields(content)
    assert "--column text=#3" in str(error.value)
    assert first_row.split(",")[0] not in str(error.value)
    columns, fields = read_fields(content, columns={"text": "#3"})
    assert (len(fields), columns.extra) == (COUNT + 1, [])


@pytest.mark.parametrize("header", ["0,1,2", "Nimi,Tähdet,Arvostelu", "Name,Stars,What did you think of the kettle?"])
def test_unknown_header_above_a_numeric_column_is_accepted(read_fields, header):
    _, fields = read_fields("\n".join([header, *map(",".join, zip(NAMES, STARS, TEXTS, strict=True))]))
    assert (list(fields.text), list(fields.rating)) == (TEXTS, STARS)


def test_header_without_exact_names_is_found_below_a_title(read_fields):
    _, fields = read_fields("Shop export,March\n" + encode_csv({"短评": CHINESE_TEXTS, "发表时间": DATES}))
    assert list(fields.review_date) == DATES


@pytest.mark.parametrize(
    ("last_rows", "expected_texts"),
    [
        ("合计,12,", []),
        (",,\nTotal,,12 reviews\nAverage,3.75,\n,,", []),
        (",,共 12 条评论", []),
        ("Total: 12", []),
        (",3,Average", ["Average"]),
        (",1,Total waste of money", ["Total waste of money"]),
        (",1,Total\n,5,fine", ["Total", "fine"]),
    ],
)
def test_total_row_under_the_table_is_skipped(read_fields, last_rows, expected_texts):
    _, fields = read_fields(encode_csv({"user": NAMES, "rating": STARS, "text": TEXTS}) + last_rows)
    assert list(fields.text) == TEXTS + expected_texts


@pytest.mark.parametrize(
    "follow_up",
    [
        {"afterUserComment": {"id": 7, "created": DATES[5], "hAfterUserComment": {"content": "漏水了"}}},
        {"afterUserComment": {"created": DATES[5], "content": "漏水了", "hAfterUserComment": {"content": "漏水了"}}},
        {"appendedFeed": {"appendedFeedback": "漏水了", "createTime": DATES[5], "reply": REPLIES[0]}},
        {"append": {"reply": {"content": REPLIES[0]}, "content": "漏水了", "date": DATES[5]}},
        {"appendList": [{"content": "漏水了", "dayAfterConfirm": 3, "createTime": DATES[5]}]},
    ],
)
@pytest.mark.parametrize("earlier_count", [2, 1100])
def test_nested_follow_up_is_found_in_any_record(read_fields, follow_up, earlier_count):
    records = [{"content": CHINESE_TEXTS[0], "append": None}] * earlier_count + [{"content": "很好用"} | follow_up]
    _, fields = read_fields("\n".join(map(json.dumps, records)), "dump.jsonl")
    assert list(fields.iloc[-1][["text", "follow_up", "follow_up_date"]]) == ["很好用", "漏水了", DATES[5]]


@pytest.mark.parametrize(
    ("url", "expected_id"),
    [
        ("https://item.jd.com/100012345.html#comment", "100012345"),
        ("https://detail.tmall.com/item.htm?spm=a1.2&id=590012345678&skuId=1", "590012345678"),
        ("https://mobile.yangkeduo.com/goods.html?goods_id=4455667", "4455667"),
        ("https://www.amazon.in/Steel-Kettle/product-reviews/B0TESTAAA1/ref=x?pageNumber=2", "B0TESTAAA1"),
        ("https://www.flipkart.com/kettle/p/itm0a1b2c?pid=EKTFA1&page=3", "EKTFA1"),
        ("https://shopee.sg/Steel-Kettle-i.123.456789", "456789"),
        ("https://www.daraz.pk/products/kettle-i1234-s567.html", "1234"),
        ("https://www.aliexpress.com/item/1005001234.html", "1005001234"),
        ("https://shop.example/products/steel-kettle?variant=3", "steel-kettle"),
        ("https://www.amazon.com/gp/customer-reviews/R1TEST", ""),
        ("https://www.amazon.com/gp/profile/amzn1.account.TEST", ""),
    ],
)
def test_product_id_is_parsed_from_page_url(read_fields, url, expected_id):
    assert parse_url_product(url) == expected_id
    assert list(read_fields({"text": TEXTS[:1], "页面网址": [url]})[1].product_id) == [expected_id]


@pytest.mark.parametrize(
    ("file_name", "expected_id", "expected_name"),
    [
        ("reviews_B0TESTAAA1.csv.gz", "B0TESTAAA1", "B0TESTAAA1"),
        ("comments_100012345678_20260101_103255.csv", "100012345678", "100012345678"),
        ("京东5089253好评.xlsx", "5089253", "5089253"),
        ("Steel kettle 2026-03-01.csv", "", "Steel kettle"),
        ("kettle_20260301120000.json", "", "kettle"),
        ("kettle-1773400000.json", "", "kettle"),
        ("kettle_01032026.csv", "", "kettle"),
        ("top_1000000.csv", "", "top_1000000"),
        ("export-4815162.csv", "", "export-4815162"),
        ("part-00000-12345678-9abc-4def-8123-123456789012.snappy.parquet", "", "part-00000"),
    ],
)
def test_product_is_parsed_from_file_name(file_name, expected_id, expected_name):
    assert parse_file_name_product(file_name, SourceConfig()) == expected_id
    assert parse_file_name_product(file_name, SourceConfig(product_from_file_name=True)) == expected_name


def test_product_precedence_is_column_then_url_then_file_name(read_fields):
    content = {
        "text": TEXTS[:1],
        "item_title": [""],
        "url": ["https://item.jd.com/7000001.html"],
        "asin": ["B0TESTBBB2"],
    }
    for expected_id in ("B0TESTBBB2", "7000001", "B0TESTAAA1"):
        assert list(read_fields(content, "B0TESTAAA1.csv")[1].product_id) == [expected_id]
        content = dict(list(content.items())[:-1])
    assert list(read_fields({"text": TEXTS[:1]}, "B0TESTAAA1.csv", columns={"product_id": ""})[1].product_id) == [""]


def test_product_name_is_the_id_without_an_id_column(read_fields):
    _, fields = read_fields({"text": TEXTS, "商品标题": PRODUCT_NAMES})
    assert list(fields.product_id) == list(fields.product_name) == PRODUCT_NAMES
    assert set(fields.legacy_product_id) == {""}


def test_equal_files_of_two_products_are_different_dumps(tmp_path):
    files = [tmp_path / name for name in ("B0TESTAAA1.csv", "B0TESTBBB2.csv", "B0TESTBBB2 copy.csv")]
    for file in files:
        file.write_text("text\ngood\n")
    dumps = [describe_dump(Location.parse(file), "shop", SourceConfig(), None) for file in files]
    assert dumps[0].key != dumps[1].key == dumps[2].key
    assert dumps[0].origin != dumps[1].origin == dumps[2].origin


def test_extra_keeps_only_harmless_or_named_columns(read_fields):
    harmless_cells = {"helpful_votes": "3", "verified": "true", "brand": "Norda", "country": "DE", "zzq": "7"}
    personal_cells = {"ship_to": "Jo Doe, 12 Elm St", "下单人": "张三丰", "plz": "10115", "age": "34", "note": "Jo"}
    personal_cells |= {"order_id": "8812", "reply_name": "Jo", "place": "Pune", "number": "5550123", "x": "52.5200"}
    content = {header: [cell] for header, cell in {"text": TEXTS[0], **harmless_cells, **personal_cells}.items()}
    assert json.loads(read_fields(content)[1].extra[0]) == harmless_cells
    _, fields = read_fields(content, keep_columns=("Ship To",), drop_columns=("brand", "zzq", "country", "verified"))
    assert json.loads(fields.extra[0]) == {"helpful_votes": "3", "ship_to": "Jo Doe, 12 Elm St"}


def test_unknown_numeric_column_drops_later_free_text(read_fields):
    _, fields = read_fields("text,zzq\n" + "good,1\n" * 1100 + "bad,Jo Doe\n")
    assert list(fields.extra[-2:]) == ['{"zzq": "1"}', ""]


def test_preview_prints_the_reason_for_each_column(tmp_path, capsys):
    content = {"content": TEXTS, "comment_star": STARS, "when": DATES, "ship_to": NAMES}
    (tmp_path / "B0TESTAAA1.csv").write_text(encode_csv(content))
    assert main(["preview", str(tmp_path / "B0TESTAAA1.csv"), "--column", "review_date=when"]) == 0
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert lines >= {
        "text content (a known header)",
        "rating comment_star (the header says 'comment star', and the values are numbers from 1 to 5)",
        "review_date when (--column or absa.toml names it)",
        "product_id B0TESTAAA1 (no column gives the product, but the file name does)",
        "dropped ship_to (could be personal data; keep_columns keeps a column)",
    }


def test_run_stores_inferred_fields_and_names_unused_columns(local_fixture):
    header = ("短评", "满意度", "购买时间", "下单人")
    rows = [("物流很快", 5, "2026-03-13", "张三丰")]
    summary = local_fixture.run_pipeline(
        *(local_fixture.write_dump(f"{asin}.csv", rows, header) for asin in set(ASINS))
    )
    stored_rows = local_fixture.read_rows("reviews")
    assert {(row["product_id"], row["rating"], row["review_date"]) for row in stored_rows} == {
        (asin, 5, None) for asin in ASINS
    }
    assert "张三丰" not in repr(stored_rows)
    assert sum("--column review_date=购买时间" in note for note in summary.notes) == 2
