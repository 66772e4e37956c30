"""Tests of the dump readers: file formats, encodings, column mapping and row keys."""

import csv
import gzip
import io
import json
from datetime import date, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st

from absa_jobs.config import SourceConfig
from absa_jobs.ingestion.cleaning.dates import DateOrderDetector
from absa_jobs.ingestion.cleaning.fields import extract_fields
from absa_jobs.ingestion.cleaning.profiling import DumpProfiler
from absa_jobs.ingestion.cleaning.rows import RowCleaner
from absa_jobs.ingestion.cleaning.timezones import infer_timezone
from absa_jobs.ingestion.readers.dumps import describe_dump, read_dump
from absa_jobs.ingestion.readers.parsers.delimited import parse_delimited_rows
from absa_jobs.ingestion.readers.parsers.json_records import parse_json_document
from absa_jobs.ingestion.readers.records import MAX_RECORD_CHARACTERS, UnreadableFileError
from absa_jobs.storage.location import Location

HEADER = ["Review ID", "Product ID", "Rating", "Review Date", "Review Content"]
DATES = [date(2026, 10, 3), date(2026, 10, 25), date(2026, 11, 1)]
TEXTS = ['很好用, 服務也好; "真的"不錯', "第一行\n第二行：太貴了，許多功能不好用", "物流很快|包裝完整，下次還會再買"]


def build_table(format_date=str, header=HEADER):
    """Return `header` and three review rows, with each date passed through `format_date`."""
    rows = [[f"R{index}", "007", index + 1, format_date(day), TEXTS[index]] for index, day in enumerate(DATES)]
    return [header, *rows]


def build_records(format_date=str):
    return [dict(zip(HEADER, row, strict=True)) for row in build_table(format_date)[1:]]


def encode_delimited(rows, encoding="utf-8", **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue().encode(encoding)


def encode_xlsx(*sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def encode_xls():
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Reviews")
    for row_index, row in enumerate(build_table(lambda day: day)):
        for column_index, value in enumerate(row):
            style = xlwt.easyxf(num_format_str="d/m/yy" if column_index == 3 else "General")
            sheet.write(row_index, column_index, value, style)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def encode_parquet():
    buffer = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(build_records(lambda day: day)), buffer)
    return buffer.getvalue()


@pytest.fixture
def read_rows(tmp_path):
    """Return a function that writes `content` to a dump file and returns its cleaned rows."""

    def read_content(content, **settings):
        (tmp_path / "dump").write_bytes(content.encode() if isinstance(content, str) else content)
        config = SourceConfig(**settings)
        with read_dump(Location.parse(tmp_path / "dump"), config) as (_, columns, records):
            fields = extract_fields([record for record in records if record is not None], columns)
        profiler = DumpProfiler()
        profiler.add_chunk(fields)
        profile = profiler.build_profile(columns)
        order_detector = DateOrderDetector()
        order_detector.add_chunk(fields)
        date_order = config.date_order or order_detector.infer_order()
        config = config.model_copy(update={"timezone": config.timezone or infer_timezone(fields.text)})
        cleaner = RowCleaner("shop", config, date_order, profile.has_stable_ids, profile.rating_scale)
        profiled_fields = profile.to_table().to_pandas().join(fields)
        return [row for record in profiled_fields.itertuples() for row in cleaner.build_rows(record)]

    return read_content


DUMP_VARIANTS = {
    **{f"separator {separator!r}": encode_delimited(build_table(), delimiter=separator) for separator in ";\t|"},
    **{encoding: encode_delimited(build_table(), encoding) for encoding in ("utf-8-sig", "utf-16", "gb18030", "big5")},
    "excel unicode text": encode_delimited(build_table(), "utf-16", delimiter="\t"),
    "cr line endings": encode_delimited(build_table(), lineterminator="\r", quoting=csv.QUOTE_ALL),
    "upper case": encode_delimited(build_table(header=[f" {name.upper()} " for name in HEADER])),
    "chinese header": encode_delimited(build_table(header=["评论ID", "商品ID", "评分", "评论时间", "评论内容"])),
    "title and empty rows": encode_delimited([["Reviews"], [], *build_table()[:2], [], [""] * 5, *build_table()[2:]]),
    "padded title": encode_delimited([["Reviews", "", "", "", ""], *build_table()], delimiter=";"),
    "sep line": b"sep=;\r\n" + encode_delimited(build_table(), delimiter=";"),
    "repeated header": encode_delimited(build_table()[:2], "utf-8-sig")
    + encode_delimited([HEADER, *build_table()[2:]], "utf-8-sig"),
    "trailing separator on rows": encode_delimited([HEADER, *([*row, ""] for row in build_table()[1:])]),
    "trailing separator on header": encode_delimited([[*HEADER, ""], *build_table()[1:]]),
    **{
        f"dates {date_format}": encode_delimited(
            build_table(lambda day, date_format=date_format: day.strftime(date_format))
        )
        for date_format in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%Y/%m/%d 08:00",
            "%Y年%m月%d日",
            "%d-%b-%y",
            "%B %d, %Y",
            "%Y%m%d",
            "%Y%m%d1230",
            "Posted on %d/%m/%Y",
        )
    },
    "excel serial dates": encode_delimited(build_table(lambda day: (day - date(1899, 12, 30)).days)),
    "gzip": gzip.compress(encode_delimited(build_table())),
    "json lines": "\n\n".join(map(json.dumps, build_records())),
    "json array": json.dumps(build_records(), indent=2, ensure_ascii=False).encode("gb18030"),
    "json page": json.dumps({"code": 0, "data": {"comments": build_records()}}, indent=1),
    "json product page": json.dumps(
        {
            "score": 0,
            "Product ID": "007",
            "comments": [{key: value for key, value in record.items() if value != "007"} for record in build_records()],
        }
    ),
    "xlsx": encode_xlsx(
        [["About"]], [["Report"], [], *build_table(lambda day: datetime(day.year, day.month, day.day))]
    ),
    "xls": encode_xls(),
    "parquet": encode_parquet(),
}


@pytest.mark.parametrize("name", DUMP_VARIANTS)
def test_all_file_formats_produce_identical_rows(read_rows, name):
    expected_rows = read_rows(encode_delimited(build_table()))
    assert [(row["text"], row["review_date"], row["product_id"]) for row in expected_rows] == [
        (text, day, "007") for text, day in zip(TEXTS, DATES, strict=True)
    ]
    # A date with a time of day has more aliases.
    ignored_columns = dict.fromkeys(("aliases", "minute_of_day"))
    rows = read_rows(DUMP_VARIANTS[name])
    assert [row | ignored_columns for row in rows] == [row | ignored_columns for row in expected_rows]


@pytest.mark.parametrize(
    ("content", "settings", "expected_message"),
    [
        ("", {}, "is empty"),
        (
            "id,正文2,备注\n1,这个手机非常好用啊,送货的师傅态度很好\n",
            {},
            "2 columns that could be the review text: 正文2, 备注",
        ),
        ("id,price\n1,2\n", {}, "no column that could be"),
        ("text,text\ngood,bad\n", {}, "two columns named text"),
        ("text\ngood\n", {"columns": {"text": "body"}}, "no column 'body'"),
        ("很好用\n这个手机非常好用啊\n", {}, "--column text=#1"),
        ("text,date\ngood,8/2/2024\n", {}, "8/2/2024, where day or month"),
        ("text,date\na,8/2/2024\nb,13/2/2024\nc,2/13/2024\n", {}, "day first and the month first"),
        ("text,date\na,26/11/03\nb,26/11/25\n", {}, "year could come first"),
        ("text,date\na,Posted on 08/02/2024\n", {}, "day or month"),
        (("text\n" + "It doesn’t work\n" * 9).encode() + b"cut \xe2\x80\n", {}, "not valid utf-8"),
        (encode_parquet()[:4] + bytes(200) + encode_parquet()[204:], {}, "corrupt"),
        ('[{"text": "good"}, {"text": "ba', {}, "truncated"),
        ('[{"text": "good"}', {}, "truncated"),
        (gzip.compress(encode_delimited(build_table()))[:-9], {}, "gzip"),
        ("text\n很好".encode("gbk"), {"encoding": "utf-8"}, "--encoding"),
        (encode_xlsx(build_table(), build_table()), {}, "several sheets"),
        (encode_xlsx(build_table())[:300], {}, "corrupt"),
        (encode_parquet()[:100], {}, "corrupt"),
        ("text\n" + "x" * (MAX_RECORD_CHARACTERS + 1), {}, "limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unreadable_file_raises_error_with_cause(read_rows, content, settings, expected_message):
    with pytest.raises(UnreadableFileError, match=expected_message):
        read_rows(content, **settings)


def test_encoding_detection_decodes_mojibake_as_utf8(read_rows):
    garbled = "质量很好，物流很快".encode().decode("latin-1")
    assert read_rows(f"id,text\nA,{garbled}\n")[0]["text"] == garbled


def test_review_key_deduplicates_long_texts_but_not_short_texts_on_same_date(read_rows):
    duplicated_text = "这一条只是被爬虫重复抓取了几次而已"
    rows = read_rows("评论内容,日期\n" + f"好评,2026-11-11\n{duplicated_text},2026-11-11\n" * 40)
    assert len({row["review_key"] for row in rows}) == 41
    assert {row["review_key"] for row in read_rows("评论内容,日期\n好评,2026-11-10\n好评,2026-11-11\n")[1:]} == {
        rows[0]["review_key"]
    }


def test_row_with_extra_empty_field_is_malformed(read_rows):
    rows = read_rows("text,colour,reply\ngood, but it died,red,\nfine,red,\nok,red,thanks\n")
    assert [bool(row["problem"]) for row in rows] == [True, False, False]


def test_column_inference_uses_cell_values(read_rows):
    header = "title,user_review,user_rating,posted_by,origin,,referenceId,size\n"
    row = read_rows(
        header + "".join(f"Soft Towel,fell apart {index},1,Al,192.0.2.7,Bo,1.00012E+11,L\n" for index in range(20))
    )[0]
    assert [row[name] for name in ("text", "rating", "product_id", "flags")] == ["fell apart 0", 1, None, ["bad_id"]]
    assert row["extra"] is None


def test_quarantine_export_ignores_source_columns_and_encoding(read_rows):
    assert (
        read_rows('{"_quarantine_id": "x", "text": "很好"}\n', columns={"text": "正文"}, encoding="big5")[0]["text"]
        == "很好"
    )


@pytest.mark.parametrize("formatted_id", ["80410021.0", "80,410,021", "80.410.021", "80\u202f410\u202f021"])
def test_id_normalization_removes_number_formatting(read_rows, formatted_id):
    assert read_rows(f"id;sku;text\n{formatted_id};{formatted_id};好\n") == read_rows(
        "id;sku;text\n80410021;80410021;好\n"
    )


def test_json_lines_are_detected_after_title_line(read_rows):
    assert [row["text"] for row in read_rows('# export\n{"text": "a"}\n{"text": "b"}\n')] == ["", "a", "b"]


def test_ten_point_ratings_are_rescaled_to_five_stars(read_rows):
    assert [row["rating"] for row in read_rows("text,rating\na,10\nb,8\nc,10\nd,4\n")] == [5, 4, 5, 2]


def test_unbalanced_quotes_do_not_merge_rows(read_rows):
    texts = ['"Best ever', "fine", 'a 15 inch one, 15"', '"Great" value', 'says ""hi""']
    content = "id\ttext\n" + "".join(f"R{index}\t{text}\n" for index, text in enumerate(texts))
    assert [row["text"] for row in read_rows(content)] == texts
    assert [row["text"] for row in read_rows('id,text\nA,"never closed\nB,fine\nC,"quoted, well"\n')] == [
        '"never closed',
        "fine",
        "quoted, well",
    ]


def test_columns_are_mapped_by_inference_position_or_name(read_rows):
    review_text = "这个手机非常好用啊"
    assert read_rows(f"id,感想,卖家回复\nA,{review_text},感谢您的支持欢迎再来\n")[0]["text"] == review_text
    assert read_rows(f"{review_text},5\n", columns={"text": "#1", "rating": "#2"})[0]["rating"] == 5
    assert read_rows(f"a,b\n{review_text},{review_text}呀\n", columns={"text": "B"})[0]["text"] == f"{review_text}呀"
    assert read_rows("text,date\ngood,8/2/2024\n", date_order="dmy")[0]["review_date"] == date(2024, 2, 8)


def test_follow_up_field_first_seen_after_sample_produces_separate_row(read_rows):
    records = [
        {"id": f"R{index}", "rateContent": "好", "rateDate": "2026-10-01", "appendComment": ""} for index in range(1200)
    ]
    last_record = {
        "id": "X",
        "rateContent": "默认好评",
        "rateDate": "2026-10-01",
        "displayUserNick": "张三",
        "reply": "谢谢",
    }
    last_record["appendComment"] = {"content": "用了一周就漏水", "commentTime": "2026-11-02 00:30:00"}
    *_, review, follow_up = read_rows("\n".join(map(json.dumps, [*records, last_record])))
    assert (follow_up["text"], follow_up["review_date"]) == ("用了一周就漏水", date(2026, 11, 2))
    assert (follow_up["parent_key"], json.loads(follow_up["extra"])) == (review["review_key"], {"reply": "谢谢"})


@pytest.mark.parametrize(
    ("ids", "are_stable"),
    [
        (["20293808054", "20291334868", "20291334869"], True),
        (["1", "2", "3"], False),
        (["1.03531E+12"] * 3, False),
        (["1234567890123450000", "1234567890123460000", "1234567890123470000"], False),
        (["B0052G14E8"] * 3, False),
    ],
)
def test_review_id_is_set_only_for_stable_ids(read_rows, ids, are_stable):
    rows = read_rows(encode_delimited([["id", "text"], *zip(ids, TEXTS, strict=True)]))
    assert [row["review_id"] for row in rows] == (ids if are_stable else [None] * 3)
    assert len({row["review_key"] for row in rows}) == 3


def test_copy_paste_flag_excludes_duplicate_records(read_rows):
    pasted_text = "质量非常好，与卖家描述的完全一致，非常满意，真的很喜欢，完全超出期望值"
    duplicated_text = "这一条只是被爬虫重复抓取了三次而已，并不是有人在复制粘贴好评"
    rows = read_rows(
        encode_delimited(
            [
                ["id", "product_id", "text"],
                *([f"R{index}", index, pasted_text] for index in range(40)),
                *[["X", 1, duplicated_text]] * 3,
            ]
        )
    )
    assert [row["flags"] for row in rows] == [["copy_paste"]] * 40 + [[]] * 3


def test_invalid_json_line_does_not_affect_other_lines(read_rows):
    rows = read_rows('{"text": "a\\ud83d"}\n{"text": oops}\n7\n{"text": "b"}\n')
    assert [(row["text"], bool(row["problem"])) for row in rows] == [
        ("a\ufffd", False),
        ("", True),
        ("", True),
        ("b", False),
    ]


@pytest.mark.parametrize(
    ("file_name", "expected_day"),
    [("jd_20261201.csv", 1), ("2026-11-01_2026-12-02.csv", 2), ("2026年12月3日.csv", 3), ("100020261204.csv", 0)],
)
def test_describe_dump_parses_date_from_file_name(tmp_path, file_name, expected_day):
    (tmp_path / file_name).touch()
    dump = describe_dump(Location.parse(tmp_path / file_name), "shop", SourceConfig(), None)
    if expected_day:
        assert dump.date == date(2026, 12, expected_day)
    else:
        assert not dump.has_explicit_date


CELL_STRATEGY = st.text('ab好 ,;"\n', max_size=8)


@given(st.lists(st.lists(CELL_STRATEGY, min_size=3, max_size=3), max_size=6), st.sampled_from(",;\t"))
def test_parse_delimited_rows_round_trips_csv_writer_output(rows, separator):
    text = encode_delimited(rows, delimiter=separator).decode()
    assert list(parse_delimited_rows(io.StringIO(text, newline=""), separator)) == rows


@given(st.lists(st.text('ab好[]{},"\\', max_size=6), max_size=5), st.integers(1, 20))
def test_parse_json_document_is_independent_of_block_size(texts, block_size):
    records = [{"text": text} for text in texts]
    text = json.dumps(records, indent=1)
    blocks = [text[offset : offset + block_size] for offset in range(0, len(text), block_size)]
    assert list(parse_json_document(iter(blocks), {})) == records
