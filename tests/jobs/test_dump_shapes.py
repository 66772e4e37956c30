"""Tests of the shapes that scrapers save: nested and keyed reviews, JSONP, Python literals, XML and embedded values."""

import bz2
import gzip
import io
import json
import lzma
from compression import zstd
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from absa_jobs.config import SourceConfig
from absa_jobs.ingestion.readers.formats import open_dump
from absa_jobs.ingestion.readers.parsers.json_records import decode_python_literal, parse_json_document
from absa_jobs.ingestion.readers.records import MalformedRecord, UnreadableFileError
from absa_jobs.storage.location import Location

TEXTS = ['The lid leaks & it\'s "loud" too', "电池很耐用，物流也快", "The handle came off in a week"]
REVIEWS = [{"text": text, "rating": rating} for text, rating in zip(TEXTS, (2, 5, 1), strict=True)]
EXPECTED_RECORDS = [{"text": review["text"], "rating": str(review["rating"])} for review in REVIEWS]
FRAME = pd.DataFrame(REVIEWS)
PAGES = [{"code": 0, "comments": REVIEWS[:2]}, {"code": 0, "comments": REVIEWS[2:]}, {"code": 0, "comments": []}]
XML_REVIEWS = "".join(
    f"<review><text>{text}</text><rating>{rating}</rating></review>\n" for text, rating in FRAME.values
)


def encode_parquet(rows):
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


@pytest.fixture
def read_records(tmp_path):
    """Return a function that writes `content`, or its JSON, to a dump file and returns its data records."""

    def read_content(content, **settings):
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        (tmp_path / "dump").write_bytes(content.encode() if isinstance(content, str) else content)
        with open_dump(Location.parse(tmp_path / "dump"), SourceConfig(**settings)) as reader:
            return [record for record in list(reader.records)[reader.has_header :] if record is not None]

    return read_content


SHAPES = {
    "jsonp lines": "".join(f"jsonp{index}({json.dumps(page)});\n" for index, page in enumerate(PAGES)),
    "jsonp without line breaks": "".join(f" mtop.cb({json.dumps(page)})" for page in PAGES),
    "indented jsonp": "".join(f"/**/ cb({json.dumps(page, indent=2)});\r\n" for page in PAGES),
    "jsonp without a callback": "".join(f"\r\n({json.dumps(page)})\r\n" for page in PAGES),
    "jsonp with try": "".join(f"try{{cb({json.dumps(page)});}}catch(e){{}}\n" for page in PAGES),
    "key without braces": "".join(f'\r\n"rateDetail":{json.dumps(page)}' for page in PAGES),
    "review per line in an object": '{"reviews": [\n' + ",\n".join(map(json.dumps, REVIEWS)) + "\n]}",
    "envelope with labels": {"@context": "https://schema.org", "buttonText": "More", "data": {"list": REVIEWS}},
    "included comments": {"Results": REVIEWS, "Includes": {"Comments": {"7": {"CommentText": "Thank you"}}}},
    "comment line": f"// exported today\n{json.dumps(REVIEWS, indent=1)}",
    "code fence": f"```json\n{json.dumps(REVIEWS)}\n```",
    "sections": {"floors": [{"data": {"tags": [{"name": "质量很好很不错"}]}}, {"data": REVIEWS}]},
    "assignment": f"var reviews = {json.dumps(REVIEWS)};",
    "array of pages": PAGES,
    "array of arrays of reviews": [REVIEWS[:2], REVIEWS[2:]],
    "pages by number": {f"page_{index}": page for index, page in enumerate(PAGES)},
    "objects without line breaks": "".join(map(json.dumps, REVIEWS)) + "\n",
    "python lines": "".join(f"{review}\n" for review in REVIEWS),
    "python list": str(REVIEWS),
    "python pages": "\n".join(map(str, PAGES)),
    "python lists": f"{REVIEWS[:2]}\n{REVIEWS[2:]}\n",
    "python tuples": str([("text", "rating"), *map(tuple, FRAME.values)]),
    "pandas columns": FRAME.to_json(),
    "pandas split": FRAME.to_json(orient="split"),
    "pandas table": FRAME.to_json(orient="table", index=False),
    "list per column": FRAME.to_dict("list"),
    "rows with a header": [list(FRAME), *FRAME.values.tolist()],
    "row per line": "".join(f"{json.dumps(row)}\n" for row in [list(FRAME), *FRAME.values.tolist()]),
    "highlights and questions": {
        "questions": [{"text": "Does it come in red?"}],
        "top_reviews": REVIEWS[:1],
        "hotCommentTagStatistics": [{"content": "物流很快"}],
        "reviews": REVIEWS,
    },
    "xml": f'<?xml version="1.0"?>\n<!-- export -->\n<reviews xmlns="urn:shop">{XML_REVIEWS}</reviews>',
    "xml without a root": XML_REVIEWS,
    "xml in an envelope": f"<response><status>ok</status><data><reviews>{XML_REVIEWS}</reviews></data></response>",
    "xml attributes": "<rows>\n"
    + "".join(f'<row rating="{rating}"><![CDATA[{text}]]></row>' for text, rating in FRAME.values)
    + "</rows>",
    "xml database export": "<resultset>\n"
    + "".join(
        f'<row><field name="text">{text}</field><field name="rating">{rating}</field></row>'
        for text, rating in FRAME.values
    )
    + "</resultset>",
    "xml spreadsheet": '<?xml version="1.0"?><Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet"><Table>'
    + "".join(
        f"<Row><Cell><Data>{text}</Data></Cell><Cell><Data>{rating}</Data></Cell></Row>"
        for text, rating in [list(FRAME), *FRAME.values]
    )
    + "</Table></Workbook>",
    "html table": FRAME.to_html(index=False),
    "labelled lines": "".join(f"text: {text}\nrating：{rating}\n{'-' * 20}\n" for text, rating in FRAME.values),
    "hive text": "".join(f"{text}\x01{rating}\n" for text, rating in [list(FRAME), *FRAME.values]),
    "compressed parquet": gzip.compress(encode_parquet(REVIEWS)),
    **{codec.__name__: codec.compress(FRAME.to_csv(index=False).encode()) for codec in (gzip, bz2, lzma, zstd)},
}


@pytest.mark.parametrize("name", SHAPES)
def test_all_shapes_produce_identical_records(read_records, name):
    assert read_records(SHAPES[name]) == EXPECTED_RECORDS


PRODUCTS = [
    {"title": "No Sales Yet", "description": "A mug that nobody has bought so far", "rating": 0},
    {"title": "Steel Kettle", "description": "It boils a litre of water", "rating": 4.5, "reviews": REVIEWS[:2]},
    {"title": "Empty Jar", "description": "It holds a litre of jam", "rating": 0, "reviews": []},
    {"title": "Tea Pot", "description": "It pours without a drip", "rating": 1, "reviews": REVIEWS[2:]},
]
XML_LINES = XML_REVIEWS.splitlines()
PRODUCT_SHAPES = {
    "array": PRODUCTS,
    "lines": "".join(f"{json.dumps(product)}\n" for product in PRODUCTS),
    "under a key": {"products": PRODUCTS},
    "under a category": [{"name": "Kitchen", "items": PRODUCTS}],
    "keyed by name": {"Steel Kettle": REVIEWS[:2], "Empty Jar": [], "Tea Pot": REVIEWS[2:]},
    "sibling object": [{"product": {"title": item["title"]}, "reviews": item.get("reviews", [])} for item in PRODUCTS],
    "product with a text": [item | {"content": "The seller's own words"} for item in PRODUCTS[1:]],
    "parallel lists": [
        {"title": "Steel Kettle", **FRAME[:2].to_dict("list")},
        {"title": "Tea Pot", "comments": REVIEWS[2:]},
    ],
    "parquet": encode_parquet(PRODUCTS[1:]),
    "csv cells": pd.DataFrame(PRODUCTS[1:]).to_csv(index=False),
    "xml": f'<shop>\n<product title="Steel Kettle">{XML_LINES[0]}{XML_LINES[1]}</product>'
    f'<product title="Empty Jar"/><product title="Tea Pot">{XML_LINES[2]}</product></shop>',
}


@pytest.mark.parametrize("name", PRODUCT_SHAPES)
def test_nested_reviews_get_their_product_and_not_its_rating(read_records, name):
    records = read_records(PRODUCT_SHAPES[name])
    assert [{key: cell for key, cell in record.items() if "." not in key} for record in records] == EXPECTED_RECORDS
    names = [record.get("product.title") or record["product.name"] for record in records]
    assert names == ["Steel Kettle", "Steel Kettle", "Tea Pot"]


@pytest.mark.parametrize(
    ("content", "expected_record"),
    [
        ({"B0KETTLE01": [{"text": "a"}]}, {"product.id": "B0KETTLE01", "text": "a"}),
        ({"100012": {"comments": ["好"]}}, {"product.id": "100012", "comments": "好"}),
        ({"positive": [{"text": "a"}], "negative": []}, {"group": "positive", "text": "a"}),
        ({"R1": {"text": "a"}}, {"key": "R1", "text": "a"}),
        ({"users": [{"name": "Ada Byron", "reviews": [{"text": "a"}]}]}, {"text": "a"}),
        ({"asin": "B01", "reviews": [{"valoracion": TEXTS[0]}]}, {"asin": "B01", "valoracion": TEXTS[0]}),
        ({"edges": [{"node": {"body": "a"}}]}, {"node.body": "a"}),
        ({"feed": {"entry": [{"content": {"label": TEXTS[0]}}]}}, {"content.label": TEXTS[0]}),
        ([{"text": ["a", "b"], "stars": ["5"]}], {"text": "a\nb", "stars": "5"}),
        ([{"text": "a", "comments": [{"text": "Thanks"}]}], {"text": "a", "comments": ""}),
        ([{"rating": 5, "comments": [{"text": "Thanks"}]}], {"rating": "5", "comments": ""}),
        ([{"remark": TEXTS[0], "name": "Al", "comments": []}], {"remark": TEXTS[0], "name": "Al", "comments": ""}),
        ({"Videogame": [{"text": "a"}], "Arrows": []}, {"product.name": "Videogame", "text": "a"}),
        ("review,stars\n\"['电池很耐用', 'b']\",\"['5']\"\n", {"review": "电池很耐用\nb", "stars": "5"}),
        ([{"remark": [TEXTS[0]], "stars": ["5"]}], {"remark": TEXTS[0], "stars": "5"}),
        ("<review><text>a</text><skus><sku>K1</sku></skus></review>", {"text": "a", "skus": "K1"}),
        (["很好用"], {"text": "很好用"}),
        (
            [{"text": "a", "variations": [{"name": "Size", "value": "L"}], "product_items": [{"name": "Mug"}]}],
            {"text": "a", "variations": "L", "product_items.name": "Mug"},
        ),
        (
            {
                "comments": [
                    {"content": "好", "appendList": [{"content": "漏水", "day": 3}, {"content": "退了", "day": 9}]}
                ]
            },
            {"content": "好", "appendList.content": "漏水\n退了", "appendList.day": "3"},
        ),
        (
            "rateContent,appendComment\n好,\"{'content': '漏水', 'days': 3}\"\n",
            {"rateContent": "好", "appendComment.content": "漏水", "appendComment.days": "3"},
        ),
        (
            "{'text': u'a', 'at': datetime.datetime(2026, 1, 2, 3, 4), 'votes': nan}\n",
            {"text": "a", "at": "2026-01-02T03:04:00", "votes": ""},
        ),
        (
            "<?xml version='1.0'?><r><text lang='en'>I <3 it&nbsp;a<br/>lot</text></r>",
            {"text": "I <3 it\xa0a\nlot", "text.lang": "en"},
        ),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_single_review_keeps_its_fields(read_records, content, expected_record):
    assert read_records(content) == [expected_record]


@pytest.mark.parametrize(
    "first_line",
    ["[追评]很好", "(good) value", "<3 it", '"Best" ever', "外形外观：好看", "[1] fast", "ORC figure", "{笑}"],
)
def test_text_that_resembles_another_format_is_delimited(read_records, first_line):
    assert read_records(f"{first_line}\n运行速度：快\n", columns={"text": "#1"})[0] == {"#1": first_line}


@pytest.mark.parametrize(
    "options", [{}, {"store_schema": False}, {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}]
)
def test_parquet_column_types_are_formatted_in_every_row_group(read_records, options):
    columns = {
        "text": pa.array(["a"] * 3, pa.large_string()),
        "category": pa.array(["b"] * 3).dictionary_encode(),
        "view": pa.array(["c"] * 3, pa.string_view()),
        "price": pa.array([Decimal("1.50")] * 3),
        "raw": pa.array([b"d"] * 3),
        "empty": pa.nulls(3),
        "tags": pa.array([["e"]] * 3, pa.large_list(pa.string())),
        "style": pa.array([{"Size": "L"}] * 3, pa.map_(pa.string(), pa.string())),
    }
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer, row_group_size=2, **options)
    expected_cells = ["a", "b", "c", "1.50", "d", "", '["e"]', "L"]
    assert [list(record.values()) for record in read_records(buffer.getvalue())] == [expected_cells] * 3


def test_python_line_with_a_call_is_malformed_and_not_executed(read_records, tmp_path):
    records = read_records(f"{{'text': 'a'}}\n{{'text': open('{tmp_path}/created', 'w')}}\n{{'text': 'b'}}\n")
    assert [type(record) for record in records] == [dict, MalformedRecord, dict]
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (SHAPES["xml"][:-30], "truncated or is not valid XML"),
        ('<!DOCTYPE r [<!ENTITY a "b">]><r><text>&a;</text></r>', "entities"),
        ("<!DOCTYPE html><html><body>Please sign in</body></html>", "web page"),
        (SHAPES["html table"][:-30], "truncated"),
        (SHAPES["indented jsonp"][:-30], "truncated"),
        (SHAPES["python list"][:-30], "truncated"),
        *((SHAPES[codec.__name__][:-9], "truncated or corrupt") for codec in (gzip, bz2, lzma, zstd)),
        (bytes(257) + b"ustar\0" + bytes(300), "tar archive"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_incomplete_or_unsupported_file_raises_error_with_cause(read_records, content, expected_message):
    with pytest.raises(UnreadableFileError, match=expected_message):
        read_records(content)


@given(st.lists(st.text("ab好[]{}(),'\"\\\n", max_size=6), max_size=5), st.integers(1, 20))
def test_python_literals_are_independent_of_block_size(texts, block_size):
    records = [{"text": text} for text in texts]
    source = str(records)
    blocks = [source[offset : offset + block_size] for offset in range(0, len(source), block_size)]
    assert list(parse_json_document(iter(blocks), {}, decode_python_literal)) == records


KEYS = st.sampled_from(["text", "reviews", "comments", "data", "columns", "rating", "title", "0", "B01", "append", ""])
VALUES = st.recursive(
    st.sampled_from([None, 5, "", "\ud83d", TEXTS[0]]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children, max_size=4),
    max_leaves=12,
)


@given(st.dictionaries(KEYS, VALUES))
def test_any_json_object_gives_records_of_encodable_strings(value):
    for record in parse_json_document(iter([json.dumps(value)]), {}):
        cells = record if isinstance(record, dict) else {}
        assert "\ud83d" not in "".join([*cells, *cells.values()])
