"""Tests that a file which is small on disk but huge or deep in memory gets its result or a refusal."""

import gzip
import io
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from absa_jobs.config import SourceConfig
from absa_jobs.ingestion.readers.dumps import read_dump
from absa_jobs.ingestion.readers.records import MAX_CELL_CHARACTERS, MalformedRecord, UnreadableFileError
from absa_jobs.storage.location import Location

LONG_TEXT = "a" * 3_000_000


def encode_shared_parquet(wrap_array=lambda array: array):
    """Return a Parquet file of 4,096 rows that share `LONG_TEXT`."""
    array = pa.DictionaryArray.from_arrays(pa.array([0] * 4096), pa.array([LONG_TEXT]))
    buffer = io.BytesIO()
    options = {"dictionary_pagesize_limit": 2**30, "store_schema": False, "write_statistics": False}
    pq.write_table(pa.table({"text": wrap_array(array)}), buffer, compression="zstd", **options)
    return buffer.getvalue()


def encode_workbook(cells):
    workbook = openpyxl.Workbook()
    for reference, value in cells.items():
        workbook.active[reference] = value
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def encode_shared_workbook():
    """Return a workbook of 1,000 cells that share `LONG_TEXT`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{LONG_TEXT}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", '<row><c t="s"><v>0</v></c></row>' * 1000)
    return buffer.getvalue()


def read_records(directory, content):
    (directory / "dump").write_bytes(content.encode() if isinstance(content, str) else content)
    with read_dump(Location.parse(directory / "dump"), SourceConfig()) as (*_, records):
        return [record for record in records if record is not None]


def nest_objects(depth):
    return '{"text": "a", "x": ' + '{"x": ' * depth + "1" + "}" * (depth + 1)


OVERSIZED_FILES = {
    "shared parquet text": (encode_shared_parquet, "expands"),
    "shared nested parquet text": (
        lambda: encode_shared_parquet(lambda array: pa.StructArray.from_arrays([array], ["body"])),
        "expands",
    ),
    "long gzip rows": (lambda: gzip.compress(b"text\n") + gzip.compress(b"a" * 15_000_000 + b"\n") * 700, "expands"),
    "blank gzip lines": (lambda: gzip.compress(b"\n" * 10**7) * 400, "expands"),
    "blank gzip rows": (lambda: gzip.compress(b"text\ngood\n") + gzip.compress(b"\n" * 10**7) * 400, "expands"),
    "new key per row": (lambda: "".join(f'{{"text": "a", "k{index}": 1}}\n' for index in range(10**5)), "1,000 col"),
    "new keys after the sample": (
        lambda: '{"text": "a"}\n' * 2000 + "".join(f'{{"text": "a", "k{index}": 1}}\n' for index in range(2000)),
        "1,000 col",
    ),
    "wide csv": (lambda: (",".join(["text", *map(str, range(10**5))]) + "\n") * 3, "1,000 col"),
    "wide quoted csv": (lambda: (";".join(f'"c{index}"' for index in range(10**5)) + "\n") * 3, "1,000 col"),
    "wide json": (lambda: json.dumps([dict.fromkeys(map(str, range(10**5)), "a")]), "1,000 col"),
    "sparse workbook": (lambda: encode_workbook({"A1": "text", "XFD1048576": 1}), "XFD1048576"),
    "shared workbook text": (encode_shared_workbook, "expands"),
    "chained quotes": (lambda: "id,text\n" + 'a","b\n' * 10**5 + '"x', "quote"),
    "deep json": (lambda: nest_objects(988), "nested deeper"),
    "deep json arrays": (lambda: "[" * 988 + "]" * 988, "nested deeper"),
    "deeper json": (lambda: nest_objects(200_000), "nested deeper"),
    "deep python literal": (lambda: nest_objects(988).replace('"', "'"), "nested"),
    "deep xml": (lambda: "<a>" * 5000 + "</a>" * 5000, "nested deeper"),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_oversized_file_raises_error_with_limit(tmp_path, name):
    build_content, expected_message = OVERSIZED_FILES[name]
    with pytest.raises(UnreadableFileError, match=expected_message):
        read_records(tmp_path, build_content())


@pytest.mark.parametrize("depth", [40, 988, 200_000])
def test_deeply_nested_json_line_is_malformed(tmp_path, depth):
    lines = ['{"text": "a"}', nest_objects(depth), "[" * depth + "]" * depth, '{"x": ' * depth + "1" + "}" * depth]
    first_record, *other_records = read_records(tmp_path, "\n".join(lines))
    assert first_record == {"text": "a"}
    assert [isinstance(record, MalformedRecord) and "nested deeper" in record.problem for record in other_records] == [
        True
    ] * 3


@pytest.mark.parametrize("template", ["text\n{}\n", 'text\n"{}"\n', '{{"text": "{}"}}\n', "<r><text>{}</text></r>"])
def test_long_cell_is_truncated(tmp_path, template):
    assert read_records(tmp_path, template.format(LONG_TEXT)) == [{"text": LONG_TEXT[:MAX_CELL_CHARACTERS]}]


def test_nested_parquet_file_without_rows_has_no_records(tmp_path):
    buffer = io.BytesIO()
    pq.write_table(pa.table({"reviews": pa.array([], pa.list_(pa.string()))}), buffer)
    assert read_records(tmp_path, buffer.getvalue()) == []


def test_empty_columns_and_leading_blank_lines_do_not_count(tmp_path):
    content = "\n" * 100 + "".join(f"{cell}{',' * 16383}\n" for cell in ("text", "good"))
    assert [record["text"] for record in read_records(tmp_path, content)] == ["good"]
