"""Tests of quote handling in CSV and TSV files."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from absa_jobs.ingestion.readers.parsers.delimited import parse_delimited_rows
from absa_jobs.ingestion.readers.records import UnreadableFileError


def parse_text(text, separator=","):
    return list(parse_delimited_rows(io.StringIO(text, newline=""), separator))


def format_rows(rows, separator=",", **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("column_indices", [(0, 1, 2), (0, 2, 1), (2, 0), (0, 2), (2,)])
def test_file_cut_anywhere_inside_a_quote_is_rejected(separator, column_indices):
    text = 'The lid leaks, and\nthe "steel" rusts; badly\n\nAvoid it'
    rows = [["id", "stars", "text"], ["R1", "5", "good, cheap; fast\tand quiet"], ["R2", "1", text]]
    content = format_rows([[row[index] for index in column_indices] for row in rows], separator)
    opening_offset, closing_offset = content.index('"The'), content.rindex('"')
    for length in range(opening_offset + 1, closing_offset + 1):
        if content[opening_offset:length].count('"') % 2:
            with pytest.raises(UnreadableFileError, match="truncated"):
                parse_text(content[:length], separator)


@pytest.mark.parametrize("ending", ["", "\n", "\nand then it"])
def test_file_cut_inside_its_only_quote_is_rejected(ending):
    with pytest.raises(UnreadableFileError, match="truncated"):
        parse_text(f'id,text\n1,fine\n2,"The lid leaks{ending}')


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("row_gap", [0, 1, 300])
@pytest.mark.parametrize(
    "headers", [("id", "text"), ("name", "text"), ("text", "stars"), ("id", "text", "stars"), ("day", "name", "text")]
)
def test_stray_quotes_do_not_join_rows(separator, row_gap, headers):
    texts = ["fine", '"Best ever', *["okay"] * row_gap, 'the screen is 15"', "good", '"never closed', "fine", "okay"]
    records = [
        {"id": str(index), "text": text, "stars": "4", "day": "2026-01-02 10:00", "name": "Al"}
        for index, text in enumerate(texts)
    ]
    rows = [list(headers), *([record[name] for name in headers] for record in records)]
    assert parse_text("".join(f"{separator.join(row)}\n" for row in rows), separator) == rows


def test_stray_quote_leaves_other_quoted_fields_intact():
    assert parse_text('id,title,text\nR1,"Cheap, good","Best ever\nR2,Big,it is 15"\n')[1:] == [
        ["R1", "Cheap, good", '"Best ever'],
        ["R2", "Big", 'it is 15"'],
    ]


def test_stray_quotes_do_not_join_fields_of_a_tsv():
    assert parse_text('id\ttitle\ttext\nR1\t"Best\tit is 15"\n', "\t")[1] == ["R1", '"Best', 'it is 15"']


@pytest.mark.parametrize(
    "rows",
    [
        [["id", "text"], ["1", "好"], ["2", "优点\n1,外观好\n2,速度快"]],
        [["label", "text"], ["1", "好,很好"], ["1", "好"], ["1", "优点\n1,外观好\n2,速度快"]],
        [["id", "text"], ["R1", "good\nbut slow, and loud"]],
        [["text", "stars"], ["good, cheap\nbut slow", "4"]],
    ],
)
def test_multiline_text_with_separators_stays_one_record(rows):
    assert parse_text(format_rows(rows)) == rows


def test_backslash_escaped_quotes_of_spark_are_unescaped():
    content = 'id,text\n1,"a \\"steel\\" lid, sadly"\n2,"it is 15\\", and\nheavy"\n3,"C:\\"\n'
    assert [row[1] for row in parse_text(content)[1:]] == ['a "steel" lid, sadly', 'it is 15", and\nheavy', "C:\\"]


@given(
    st.lists(st.text('ab好 ,;"\n\\\t', max_size=12), min_size=1, max_size=6),
    st.sampled_from(",;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(0, 2),
)
def test_csv_writer_output_with_numeric_columns_round_trips(texts, separator, quoting, text_index):
    rows = [["id", "stars"], *([str(index), "5"] for index in range(len(texts)))]
    for row, text in zip(rows, ["text", *texts], strict=True):
        row.insert(text_index, text)
    assert parse_text(format_rows(rows, separator, quoting=quoting), separator) == rows
