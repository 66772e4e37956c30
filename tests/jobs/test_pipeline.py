"""Tests of the pipeline from dumps to tables: validation, quarantine and scoring."""

import gzip
import json
from datetime import date

import pandas as pd
import pytest

import absa_models
from absa_jobs import with_opinions
from absa_jobs.config import GateConfig, SourceConfig
from absa_jobs.ingestion.dump_validation import validate_dumps
from absa_jobs.ingestion.readers.dumps import Dump
from absa_jobs.ingestion.readers.file_discovery import find_files
from absa_jobs.ingestion.staging import IngestResult
from absa_jobs.ingestion.validation import ExpectationCrashedError, run_suite
from absa_jobs.pipeline.table_update import validate_output
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.scoring.isolation import predict_with_isolation
from absa_jobs.warehouse import erasure
from absa_schemas.errors import AbsaError
from absa_schemas.tables import TABLES

VALID_ROWS = [(f"R{index}", "P1", 5, "2026-10-01", f"第{index}次买，质量很好") for index in range(20)]


def test_tables_match_model_predictions_with_exact_offsets(local_fixture):
    texts = ["😀😀屏幕很清晰，但是电池不耐用", "太贵了", "The sound is great but the cable is flimsy.", "太贵了"]
    dump_rows = [(f"R{index}", "P", 3, "2026-10-01", text) for index, text in enumerate(texts)]
    summary = local_fixture.run_pipeline(local_fixture.write_dump("d.csv", dump_rows))
    tables = local_fixture.read_tables()
    reviews = {row["review_key"]: row for row in tables["reviews"]}
    aspects = {row["aspect_id"]: row for row in tables["aspects"]}
    for row in tables["aspects"] + tables["opinions"]:
        text = reviews[row["review_key"]]["text"]
        assert row["term"] == (None if row["char_start"] is None else text[row["char_start"] : row["char_end"]])
    stored = [
        (
            reviews[opinion["review_key"]]["text"],
            aspects[opinion["aspect_id"]]["char_start"],
            opinion["char_start"],
            opinion["polarity"],
        )
        for opinion in tables["opinions"]
    ]
    predicted = [
        (
            row["text"],
            opinion["aspect"] and opinion["aspect"][0],
            opinion["opinion"] and opinion["opinion"][0],
            opinion["polarity"],
        )
        for row in absa_models.load().predict(texts)
        for opinion in row["opinions"]
    ]
    assert sorted(stored, key=repr) == sorted(predicted, key=repr)
    assert sorted(row["aspect_id"] for row in tables["polarities"]) == sorted(aspects)
    assert all(list(rows[0]) == [*TABLES[name].names, "source", "month"] for name, rows in tables.items() if rows)
    assert summary.scored_texts == 3
    assert {"category": "price", "reviews": 2, "examples": ["太贵了"]} in summary.complaints


def test_invalid_rows_are_quarantined_or_flagged_and_pii_is_removed(local_fixture):
    header = ("review_id", "product_id", "rating", "review_date", "text", "reviewer_name", "ip", "seller_reply")
    rows = [(*row, "张三", "10.1.2.3", "") for row in VALID_ROWS] + [
        ("A", "P", 0, "2026-10-01", "电话13800000000联系", "张三", "", "感谢好评，联系 a@example.com"),
        ("B", "P", "abc", "soon", "很好用", "张三", "", ""),
        ("C", "P", 5, "2026-10-01", "13800000000" + "好" * 2_000_000, "张三", "", ""),
        ("D", "P", 5, "2026-10-01", "好", "用", "张三", "", "多了一列"),
        ("E", "P", 5, "2026-10-01", "此用户未填写评价内容", "张三", "", ""),
        header,
    ]
    summary = local_fixture.run_pipeline(local_fixture.write_dump("d.csv", rows, header))
    reviews = {row["review_id"]: row for row in local_fixture.read_rows("reviews")}
    assert [reviews["A"][name] for name in ("text", "rating", "flags")] == [
        "电话[phone]联系",
        None,
        ["masked", "bad_rating"],
    ]
    assert json.loads(reviews["A"]["extra"]) == {"seller_reply": "感谢好评，联系 [email]"}
    assert (reviews["B"]["review_date"], reviews["B"]["month"], reviews["B"]["status"]) == (None, "undated", "scored")
    assert sorted(reviews["B"]["flags"]) == ["bad_date", "bad_rating"]
    assert (reviews["E"]["status"], reviews["E"]["polarity"]) == ("placeholder", None)
    rejected = sorted((row["record_number"], row["reasons"]) for row in local_fixture.read_rows("quarantine"))
    assert rejected == [(23, ["text_too_long"]), (24, ["malformed"])]
    assert not any(pii in str(local_fixture.read_tables()) for pii in ("张三", "10.1.2.3", "13800000000"))
    assert summary.counts["skipped"] == 1

    checks_directory = local_fixture.warehouse.root / f"runs/{summary.id}/checks"
    (key,) = summary.dumps
    results = json.loads((checks_directory / f"{key}-rows.json").read_bytes())["results"]
    failure_counts = {
        result["expectation_config"]["meta"]["name"]: result["result"]["unexpected_count"] for result in results
    }
    assert failure_counts == {
        "malformed": 1,
        "no_text": 0,
        "text_too_long": 1,
        "garbled": 0,
        "bad_rating": 2,
        "bad_date": 1,
    }
    assert b"A rating is 1 to 5 stars." in (checks_directory / f"{key}-rows.html").read_bytes()
    assert (checks_directory / "output.html").is_file()


def test_invalid_dumps_are_rejected_and_valid_dumps_are_published(warehouse_fixture):
    warehouse_fixture.write_dump("in/jd-good.csv", VALID_ROWS)
    warehouse_fixture.write_dump("in/shifted.csv", [(*row, "x") for row in VALID_ROWS[:10]] + VALID_ROWS[10:])
    warehouse_fixture.write_dump(
        "in/garbled.csv", [(*row[:4], row[4].encode().decode("latin-1")) for row in VALID_ROWS]
    )
    warehouse_fixture.write_dump("in/dates.csv", [("R", "P", 5, "8/2/2024", "好")])
    lines = "".join(json.dumps({"text": f"review number {index}"}) + "\n" for index in range(100_000))
    (warehouse_fixture.root / "in/cut.jsonl.gz").write_bytes(gzip.compress(lines.encode())[:-100])
    (warehouse_fixture.root / "in/notes.md").write_bytes(b"not a dump")

    summary = warehouse_fixture.run_pipeline(
        warehouse_fixture.root / "in", sources={"jd": SourceConfig(files=("jd-*",))}
    )
    expected_messages = {
        "cut.jsonl.gz": "truncated",
        "dates.csv": "--date-order",
        "garbled.csv": "garbled_share is 1.00",
        "shifted.csv": "rejected_share is 0.50",
    }
    for error, (name, expected_message) in zip(sorted(summary.errors), expected_messages.items(), strict=True):
        assert error.startswith(name)
        assert expected_message in error
    assert [row["source"] for row in warehouse_fixture.read_rows("reviews")] == ["jd"] * 20
    assert warehouse_fixture.read_rows("quarantine") == []
    assert find_files([f"{warehouse_fixture.root}/in/*d.csv"]) == [
        warehouse_fixture.root / f"in/{stem}.csv" for stem in ("garbled", "jd-good", "shifted")
    ]


def test_run_without_valid_dumps_commits_nothing(local_fixture):
    summary = local_fixture.run_pipeline(
        local_fixture.write_dump("dates.csv", [("R", "P", 5, "8/2/2024", "好")]),
        local_fixture.write_dump("empty.csv", [("R", "P", 5, "", "")]),
    )
    assert (len(summary.errors), summary.commit) == (2, None)


def test_header_only_dump_gives_empty_tables(local_fixture):
    assert local_fixture.run_pipeline(local_fixture.write_dump("quiet.csv", [])).errors == []
    assert local_fixture.read_tables() == {table: [] for table in TABLES}


def test_restarting_ids_do_not_overwrite_or_deduplicate_reviews(local_fixture):
    local_fixture.run_pipeline(
        local_fixture.write_dump("a.csv", [(1, "好评"), (2, "好评"), (3, "太贵了")], ("id", "content"))
    )
    local_fixture.run_pipeline(local_fixture.write_dump("b.csv", [(1, "很好用"), (2, "物流很慢")], ("id", "content")))
    assert local_fixture.read_texts() == sorted(["好评", "好评", "太贵了", "很好用", "物流很慢"])


def test_updated_at_takes_precedence_over_dump_date(local_fixture):
    header = ("review_id", "text", "updated_at")
    local_fixture.run_pipeline(local_fixture.write_dump("2026-12-01.csv", [("R1", "新的", "2026-11-30 10:00")], header))
    local_fixture.run_pipeline(local_fixture.write_dump("2026-12-02.csv", [("R1", "旧的", "2026-11-01 10:00")], header))
    assert local_fixture.read_texts() == ["新的"]


@pytest.mark.parametrize(("history_days", "expects_warning"), [(6, False), (7, True)])
def test_validate_dumps_warns_of_volume_after_seven_days(local_fixture, history_days, expects_warning):
    history = [
        {"source": "jd", "date": f"2026-12-0{index + 1}", "read": 1000, "origin": "old"}
        for index in range(history_days)
    ]
    dump = Dump(local_fixture.root / "d.csv", "jd", SourceConfig(), "id", date(2026, 12, 9), True)
    ingest_result = IngestResult()
    ingest_result.months["2026-12"] = 30
    (result,) = validate_dumps([(dump, ingest_result)], history, GateConfig(), local_fixture.root)
    assert (result.errors, bool(result.warnings)) == ([], expects_warning)


def test_run_suite_raises_when_expectation_crashes():
    with pytest.raises(ExpectationCrashedError):
        run_suite(pd.DataFrame({"text": ["好"]}), "build_row_suite")


def test_validate_output_reports_failed_expectation(local_fixture):
    assert validate_output([{}, {"orphans": 0}], local_fixture.root) == []
    assert validate_output([{}, {"repeated_keys": 2}], local_fixture.root) == ["Each review_key is unique."]


class FailingModel:
    """A model that raises for any batch with a text that contains "poison"."""

    def predict_arrow(self, texts):
        if any("poison" in text for text in texts):
            raise ValueError("poison")
        return absa_models.load().predict_arrow(texts)


def test_predict_with_isolation_raises_when_most_texts_fail():
    with pytest.raises(AbsaError, match="most texts"):
        predict_with_isolation(FailingModel(), ["poison"] * 6 + ["好"] * 4)


def test_model_error_quarantines_only_failing_text(local_fixture, monkeypatch):
    class FailingInferenceConfig(InferenceConfig):
        def load_model(self, threads=0):
            model = absa_models.load(threads=threads)
            predict_arrow = model.predict_arrow

            def predict_or_raise(texts):
                if "有毒" in texts:
                    raise ZeroDivisionError
                return predict_arrow(texts)

            model.predict_arrow = predict_or_raise
            return model

    monkeypatch.setattr("absa_jobs.pipeline.context.InferenceConfig", FailingInferenceConfig)
    summary = local_fixture.run_pipeline(
        local_fixture.write_dump("d.csv", [*VALID_ROWS, ("X", "P", 5, "2026-10-01", "有毒")])
    )
    assert (summary.counts["new"], summary.counts["quarantined"]) == (20, 1)
    ((reasons, raw_record),) = [
        (row["reasons"], json.loads(row["raw_record"])) for row in local_fixture.read_rows("quarantine")
    ]
    assert (reasons, raw_record["text"]) == (["model_failed"], "有毒")


def test_with_opinions_adds_nested_column_and_scores_once(spark):
    reviews = spark.createDataFrame([(1, "物流很快"), (2, None), (3, "The sound is great.")], "id int, body string")
    scored = with_opinions(reviews, "body")
    rows = {row.id: row.absa for row in scored.collect()}
    assert [rows[row_id].status for row_id in (1, 2, 3)] == ["scored", "no_words", "scored"]
    assert rows[1].opinions[0][:5] == (0, 2, 2, 4, "positive")
    exploded = scored.where("absa.status = 'scored'").selectExpr("explode(absa.opinions)")
    assert exploded._jdf.queryExecution().executedPlan().toString().count("ArrowEvalPython") == 1


def test_changed_source_config_replaces_rows_of_same_dump(local_fixture):
    header = ("review_id", "货号", "content", "body", "日期")
    erased_text = "这条评论足够长，所以换了主键也不会再回来了呀"
    rows = [("R1", "A", "质量很好", "太贵了", "2026-01-02"), ("R2", "A", erased_text, erased_text, "2026-01-02")]
    dump = local_fixture.write_dump("d.csv", rows, header)
    other_dump = local_fixture.write_dump("other.csv", VALID_ROWS[:1])
    local_fixture.run_pipeline(dump, other_dump)
    erasure.erase_reviews(local_fixture.warehouse, [], ["R2"])
    original_tables = local_fixture.read_tables()
    for columns in ({"text": "body"}, {"text": "body", "product_id": "货号", "review_date": ""}):
        local_fixture.run_pipeline(dump, sources={"default": {"columns": columns}})
        assert local_fixture.read_texts() == sorted([VALID_ROWS[0][4], "太贵了"])
        assert {row["review_key"] for row in local_fixture.read_rows("opinions")} == {
            row["review_key"] for row in local_fixture.read_rows("reviews")
        }
    local_fixture.run_pipeline(dump, sources={"default": {}})
    assert local_fixture.read_tables() == original_tables


def test_inconsistent_id_detection_requires_explicit_column(local_fixture):
    def write_id_range(start, stop):
        rows = [(review_id, "P", 5, "2026-01-02", f"第{review_id}次买") for review_id in range(start, stop)]
        return local_fixture.write_dump(f"{start}.csv", rows)

    # Ids that start at 1 are detected as row numbers, and the others as review ids.
    full_dump = write_id_range(1, 41)
    incremental_dump = write_id_range(36, 46)
    local_fixture.run_pipeline(full_dump)
    assert "--column review_id=HEADER" in local_fixture.run_pipeline(incremental_dump).errors[0]
    sources = {"default": {"columns": {"review_id": "review_id"}}}
    assert local_fixture.run_pipeline(full_dump, incremental_dump, sources=sources).errors == []
    assert len(local_fixture.read_texts()) == 45
