"""Upgrading a warehouse that release 0.1.0 filled from files that it misread. Never regenerate the archive.

format-1-misread.tar.gz has synthetic dumps, their absa.toml and their warehouse. That release missed the dates in
dates.csv and ids.csv and the products in links.csv, masked too little of masking.csv, and chose a time zone for each
text of zones.jsonl. option.csv was run with --column and links.csv with --source. Three reviews and one malformed
record were then forgotten.
"""

import os
import tarfile
from collections import Counter
from datetime import date
from pathlib import Path

import pytest

from absa_jobs.cli.main import main
from tests.fixtures import assert_tables_are_consistent

REVIEW_COUNTS = {"dates": 5, "default": 2, "ids": 4, "links": 4, "masking": 3, "products": 4, "zones": 4}
ERASED_WORDS = ("麒麟", "凤凰", "griffin", "龙纹")


@pytest.fixture
def fixture(in_process_fixture, tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1-misread.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "w").rename(tmp_path / "warehouse")
    return in_process_fixture


def run_command(*arguments):
    assert main([*arguments, "--warehouse", "warehouse"]) == 0


def count_reviews(fixture):
    return Counter(row["source"] for row in fixture.read_rows("reviews"))


def assert_reviews_are_corrected(fixture):
    reviews = fixture.read_rows("reviews")
    assert all(row["review_date"] for row in reviews if row["source"] != "default")
    assert all(row["product_id"] for row in reviews if row["source"] == "links")
    assert {row["review_date"] for row in reviews if row["source"] == "zones"} <= {
        date(2026, 11, 1),
        date(2026, 12, 20),
    }
    assert {"The lid cracked in a day. Call me on [phone]", "The sound is great."} <= set(fixture.read_texts())
    assert {row["text"] for row in reviews if row["source"] == "default"} == {"电池不耐用", "屏幕很清晰"}
    assert_tables_are_consistent(fixture.read_tables())


def test_rerun_of_misread_dumps_corrects_each_review_once(fixture, capsys):
    assert count_reviews(fixture) == REVIEW_COUNTS
    run_command("run", "dumps")
    assert " 0 new " in capsys.readouterr().out
    assert count_reviews(fixture) == REVIEW_COUNTS
    assert_reviews_are_corrected(fixture)
    assert not any(word in str(fixture.read_tables()) for word in ERASED_WORDS)
    assert {row["product_name"] for row in fixture.read_rows("products")} == {"保温杯", "雨伞"}
    run_command("run", "dumps")
    assert "The tables are unchanged." in capsys.readouterr().out


def test_later_overlapping_dumps_correct_each_review_once(fixture):
    stored_keys = {row["review_key"] for row in fixture.read_rows("reviews")}
    Path("later").mkdir()
    new_lines = {
        "dates": "好评,2026-12-20 08:00:01,5",
        "links": "好评,2026-12-20,https://item.jd.com/100008348542.html",
        "masking": "The cable is flimsy.,2026-12-20,B02",
        "zones": '{"text": "Nice", "timestamp": 1797742805000}',
        "ids": "A1009,2026-12-20 10:00:01,包装很好,",
    }
    for name, new_line in new_lines.items():
        (file,) = Path("dumps").glob(f"{name}.*")
        lines = [line for line in file.read_text(encoding="utf-8").splitlines() if "龙纹" not in line]
        lines.insert(int(file.suffix == ".csv"), new_line)
        Path("later", file.name).write_text("\n".join(lines), encoding="utf-8")
    run_command("run", "later/links.csv", "--source", "links")
    run_command("run", "later")
    expected_counts = Counter(REVIEW_COUNTS) + Counter(new_lines.keys())
    assert count_reviews(fixture) == expected_counts
    assert stored_keys <= {row["review_key"] for row in fixture.read_rows("reviews")}
    assert_reviews_are_corrected(fixture)

    run_command("run", "dumps")
    assert count_reviews(fixture) == expected_counts
    assert_reviews_are_corrected(fixture)
    assert not any(word in str(fixture.read_tables()) for word in ERASED_WORDS)


def test_modification_time_of_a_format_1_dump_does_not_outrank_a_later_edit(fixture):
    rows = [("Z4", "物流很快", 1793467985000), ("Z5", "太贵了", 1793767985000)]
    fixture.write_dump("zones-edited.csv", rows, ("review_id", "text", "timestamp"))
    run_command("run", "zones-edited.csv")
    assert [row["text"] for row in fixture.read_rows("reviews") if row["review_id"] == "Z4"] == ["物流很快"]


@pytest.mark.parametrize(
    ("name", "header", "row", "expected_text"),
    [
        ("zones-old.csv", ("review_id", "text", "timestamp"), ("Z4", "还没收到", 1793467985000), "物流很慢"),
        ("undated-old.csv", ("review_id", "text"), ("R1", "还没收到"), "电池不耐用"),
    ],
)
def test_format_1_dump_outranks_an_equally_dated_or_undated_older_file(fixture, name, header, row, expected_text):
    os.utime(fixture.write_dump(name, [row], header).uri, (1.7e9, 1.7e9))
    run_command("run", name)
    texts = [review["text"] for review in fixture.read_rows("reviews") if review["review_id"] == row[0]]
    assert texts == [expected_text]


def test_placeholder_of_another_buyer_is_not_merged_with_a_format_1_review(fixture, monkeypatch):
    # The archive has no placeholder, so one of its longer texts is treated as one.
    text = "The lid cracked in a day. Call me on [phone]"
    monkeypatch.setattr("absa_jobs.warehouse.aliases.is_placeholder", text.__eq__)
    fixture.write_dump("masking-2.csv", [(text, "2026-11-03", "B01", "Ann")], ("text", "date", "product_id", "author"))
    run_command("run", "masking-2.csv")
    assert count_reviews(fixture)["masking"] == REVIEW_COUNTS["masking"] + 1


def test_renamed_format_1_source_keeps_its_reviews_and_tombstones(fixture, capsys):
    run_command("query", "select count(*) from products")
    run_command("sources", "rename", "dates", "jd")
    run_command("run", "dumps/dates.csv")
    assert "0 new + 5 edited + 0 unchanged + 0 duplicate + 1 skipped" in capsys.readouterr().out
    assert (count_reviews(fixture)["jd"], count_reviews(fixture)["dates"]) == (5, 0)
    run_command("rollback", "--to", "4")
    assert count_reviews(fixture) == REVIEW_COUNTS
