"""Tests that each review is stored once, with its latest values, whatever changes between dumps."""

import json
import os
import random
from datetime import date

import pytest

from absa_jobs.warehouse import erasure
from tests.fixtures import HEADER, assert_tables_are_consistent

LONG_TEXT = "电池用了三天就充不进电了，客服也不理人"
PLACEHOLDER = "此用户未填写评价内容"
ROWS = [("R1", "P1", 1, "2026-10-01", LONG_TEXT), ("R2", "P1", 5, "2026-11-20", "物流很快")]
MIDNIGHT_IN_SHANGHAI = 1793467805000
"""01:30:05 on 1 November 2026 in Shanghai, which is 31 October in UTC."""


@pytest.fixture
def fixture(in_process_fixture):
    return in_process_fixture


def read_columns(fixture, *names):
    """Return the values of `names` in each review, after asserting that the tables are consistent."""
    tables = fixture.read_tables()
    assert_tables_are_consistent(tables)
    return sorted((tuple(row[name] for name in names) for row in tables["reviews"]), key=repr)


def write_records(fixture, name, *records):
    (fixture.root / name).write_bytes("\n".join(map(json.dumps, records)).encode())
    return fixture.root / name


def write_without(fixture, name, rows, *dropped_columns, header=HEADER):
    indices = [index for index, column in enumerate(header) if column not in dropped_columns]
    return fixture.write_dump(name, [[row[i] for i in indices] for row in rows], [header[i] for i in indices])


def test_old_export_that_was_copied_later_loses(fixture):
    fixture.run_pipeline(fixture.write_dump("new.csv", ROWS))
    old_dump = fixture.write_dump("old.csv", [("R1", "P1", 5, "2026-10-01", "质量很好")])
    os.utime(old_dump.uri, (2e9, 2e9))
    assert fixture.run_pipeline(old_dump).counts["unchanged"] == 1
    assert read_columns(fixture, "text", "dump_date") == [(row[4], date(2026, 11, 20)) for row in reversed(ROWS)]


@pytest.mark.parametrize("is_corrected_first", [False, True])
def test_later_modified_dump_of_one_date_wins_whole(fixture, is_corrected_first):
    rows = [(f"R{index}", "P", 5, "2026-10-01", f"第{index}次买，质量很好") for index in range(10)]
    dumps = [
        fixture.write_dump("cut.csv", [(*row[:4], row[4][:4]) for row in rows]),
        fixture.write_dump("ok.csv", rows),
    ]
    os.utime(dumps[0].uri, (1.7e9, 1.7e9))
    summaries = [fixture.run_pipeline(dump) for dump in (dumps[::-1] if is_corrected_first else dumps)]
    assert fixture.read_texts() == [row[4] for row in rows]
    assert "differ in 10 reviews. ok.csv wins, because it was modified later" in summaries[1].notes[-1]


def test_time_zone_is_inferred_once_and_a_change_doubles_nothing(fixture):
    def write_dump(name, text):
        edited = {"review_id": "R7", "text": text, "timestamp": MIDNIGHT_IN_SHANGHAI}
        return write_records(fixture, name, edited, {"text": "好评", "timestamp": MIDNIGHT_IN_SHANGHAI + 60_000})

    assert (
        "time zone of default is Asia/Shanghai" in fixture.run_pipeline(write_dump("2026-12-01.jsonl", "好")).notes[-1]
    )
    assert fixture.run_pipeline(write_dump("2026-12-02.jsonl", "👍👍")).notes == []
    assert read_columns(fixture, "text", "month") == [("好评", "2026-11"), ("👍👍", "2026-11")]
    fixture.run_pipeline(write_dump("2026-12-03.jsonl", "Great"), sources={"default": {"timezone": "America/New_York"}})
    assert read_columns(fixture, "text", "month") == [("Great", "2026-10"), ("好评", "2026-10")]


@pytest.mark.parametrize(("time", "review_count"), [("10:15:07", 2), ("00:00:00", 3)])
def test_id_from_1_identifies_a_review_only_with_a_precise_time(fixture, time, review_count):
    for name, text in (("2026-12-01.csv", "质量很好"), ("2026-12-02.csv", "用了一周就坏了")):
        rows = [(1, "P", 5, f"2026-10-01 {time}", text), (2, "P", 5, f"2026-10-02 {time}", "太贵了")]
        fixture.run_pipeline(fixture.write_dump(name, rows))
    assert len(read_columns(fixture, "text")) == review_count
    assert "用了一周就坏了" in fixture.read_texts()


@pytest.mark.parametrize(
    ("time", "text"),
    [("10:15:07", "第{}次买，质量很好"), ("10:15:07", LONG_TEXT), ("10:{:02}:07", LONG_TEXT), ("", PLACEHOLDER)],
)
def test_shifted_row_numbers_merge_no_reviews(fixture, time, text):
    """Each export lists the newest review first, so a row number passes to a review with an equal time or text."""
    rows = [(f"buyer{index}", f"2026-10-01 {time.format(index)}", text.format(index)) for index in range(4)]
    for row_count in (3, 4):
        numbered_rows = [(number, *row) for number, row in enumerate(rows[-row_count:], 1)]
        header = ("review_id", "author", "review_date", "text")
        fixture.run_pipeline(fixture.write_dump(f"2026-12-0{row_count}.csv", numbered_rows, header))
    assert fixture.read_texts() == sorted(row[2] for row in rows)


def test_id_from_1_identifies_an_edit_among_reviews_of_one_second(fixture):
    for name, text in (("2026-12-01.csv", "质量很好"), ("2026-12-02.csv", "用了一周就坏了")):
        rows = [(1, "P", 5, "2026-10-01 10:15:07", text), (2, "P", 5, "2026-10-01 10:15:07", "太贵了")]
        fixture.run_pipeline(fixture.write_dump(name, rows))
    assert fixture.read_texts() == ["太贵了", "用了一周就坏了"]


def test_row_number_links_a_distinctive_text_to_another_product_but_not_a_placeholder(fixture):
    for name, product in (("2026-12-01.csv", "P1"), ("2026-12-02.csv", "P2")):
        rows = [(1, product, 5, "2026-10-01", PLACEHOLDER), (2, product, 1, "2026-10-01", LONG_TEXT)]
        fixture.run_pipeline(fixture.write_dump(name, rows))
    assert read_columns(fixture, "product_id", "text") == [("P1", PLACEHOLDER), ("P2", PLACEHOLDER), ("P2", LONG_TEXT)]


def test_changed_rating_or_product_is_an_edit_that_scores_nothing(fixture):
    fixture.run_pipeline(fixture.write_dump("2026-12-01.csv", ROWS))
    changed_rows = [("R1", "NEW", *ROWS[0][2:]), ("R2", "P1", 3, *ROWS[1][3:])]
    summary = fixture.run_pipeline(fixture.write_dump("2026-12-02.csv", changed_rows))
    assert (summary.counts["edited"], summary.scored_texts) == (2, 0)
    assert read_columns(fixture, "review_id", "product_id", "rating") == [row[:3] for row in changed_rows]


def test_equal_texts_of_different_reviews_stay_apart(fixture):
    rows = [(review_id, product, 5, "2026-10-01", "好评") for review_id, product in ("AP", "AQ", "BP")]
    fixture.run_pipeline(fixture.write_dump("2026-12-01.csv", rows))
    fixture.run_pipeline(fixture.write_dump("2026-12-02.csv", [("C", *rows[0][1:])]))
    assert len(read_columns(fixture, "text")) == 4


def test_masking_setting_doubles_nothing(fixture):
    rows = [("Call me on 4155550123", "2026-10-01")]
    settings = {"default": {"mask_personal_data": False}}
    fixture.run_pipeline(fixture.write_dump("2026-12-01.csv", rows, ("text", "date")), sources=settings)
    fixture.run_pipeline(fixture.write_dump("2026-12-02.csv", rows, ("review_text", "date")))
    assert fixture.read_texts() == ["Call me on [phone]"]


def test_better_masking_doubles_nothing(fixture, monkeypatch):
    rows = [("Call me on 4155550123", "2026-10-01")]
    with monkeypatch.context() as patch:
        patch.setattr("absa_jobs.ingestion.cleaning.rows.mask_pii", str)
        fixture.run_pipeline(fixture.write_dump("2026-12-01.csv", rows, ("text", "date")))
    fixture.run_pipeline(fixture.write_dump("2026-12-02.csv", rows, ("review_text", "date")))
    assert fixture.read_texts() == ["Call me on [phone]"]


def test_stored_follow_up_follows_its_review_to_another_key(fixture):
    header = (*HEADER, "follow_up", "follow_up_date")
    fixture.run_pipeline(fixture.write_dump("2027-01-02.csv", [(*ROWS[0], "又坏了", "2026-12-24")], header))
    fixture.run_pipeline(fixture.write_dump("2026-12-01.csv", [("R1", "OLD", *ROWS[0][2:])]))
    assert read_columns(fixture, "text", "product_id") == [("又坏了", "P1"), (LONG_TEXT, "P1")]


def test_erased_review_stays_erased_under_other_aliases(fixture):
    rows = [(1, "P", 5, "2026-10-01 10:15:07", "好"), (2, "P", 5, "2026-10-02 11:00:09", "太贵了")]
    fixture.run_pipeline(fixture.write_dump("2026-12-01.csv", rows))
    erasure.erase_reviews(
        fixture.warehouse, [row["review_key"] for row in fixture.read_rows("reviews") if row["text"] == "好"]
    )
    summary = fixture.run_pipeline(fixture.write_dump("2026-12-02.csv", [(*rows[0][:4], "改成差评"), rows[1]]))
    assert (summary.counts["skipped"], fixture.read_texts()) == (1, ["太贵了"])


def test_malformed_and_empty_records_of_two_dumps_have_distinct_keys(fixture):
    rows = [(f"第{index}次买", 5) for index in range(12)]
    names = ("a.csv", "b.csv")
    fixture.run_pipeline(
        *(fixture.write_dump(name, [*rows, (name, 5, "多"), ("", 4)], ("text", "rating")) for name in names)
    )
    assert len({row["review_key"] for row in fixture.read_rows("quarantine")}) == 4


@pytest.mark.parametrize("seed", range(3))
def test_tables_are_independent_of_order_when_dumps_lack_columns(fixture, seed):
    """Each dump shows some of the same reviews, with changing ratings and products, and lacks some columns."""
    rng = random.Random(seed)
    header = (*HEADER, "variant", "follow_up")
    missing_columns = [(), ("rating", "variant"), (rng.choice(["product_id", "review_date", "review_id"]), "follow_up")]
    rng.shuffle(missing_columns)
    expected_ratings = {}
    dumps = []
    for day, dropped_columns in enumerate(missing_columns, 1):
        rows = []
        for index in rng.sample(range(12), 9):
            text = f"第{index}次买了，物流很快，屏幕很清晰"
            rating = rng.randint(1, 5)
            expected_ratings[text] = expected_ratings.get(text) if "rating" in dropped_columns else rating
            review_date = f"2026-0{index % 3 + 1}-15 10:{index:02}:07"
            follow_up = f"第{index}天就坏了" if index % 4 == 0 else ""
            rows.append((f"R{index}", f"P{index % 2}", rating, review_date, text, rng.choice("SML"), follow_up))
        dumps.append(write_without(fixture, f"2026-12-0{day}.csv", rows, *dropped_columns, header=header))
    fixture.run_pipeline(*dumps)
    reviews = read_columns(fixture, "text", "rating", "parent_key")
    assert sorted(row[:2] for row in reviews if not row[2]) == sorted(expected_ratings.items())

    other_fixture = fixture.create_nested_fixture()
    for dump in rng.sample(dumps, len(dumps)):
        other_fixture.run_pipeline(dump)
    assert other_fixture.read_tables() == fixture.read_tables()
