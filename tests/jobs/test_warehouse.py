"""Tests of the warehouse's guarantees, on disk and on S3."""

import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from absa_jobs.analysis.connection import connect_duckdb
from absa_jobs.merge import quarantine
from absa_jobs.monitoring.status import format_status, get_status
from absa_jobs.pipeline import context, stages
from absa_jobs.pipeline.summary import OUTCOMES
from absa_jobs.storage.location import Location
from absa_jobs.warehouse import erasure, maintenance, publishing
from absa_jobs.warehouse.catalog import Warehouse
from absa_models.spec import BUNDLED_DIRECTORY
from absa_schemas.errors import AbsaError
from absa_schemas.tables import TABLES
from tests.fixtures import HEADER

MONDAY_ROWS = [
    ("R1", "P1", 5, "2026-10-01", "物流很快，屏幕很清晰"),
    ("R2", "P1", 1, "2026-10-02", "电池不耐用，太贵了"),
    ("R3", "P2", 4, "2026-11-03", "The sound is great."),
    ("R4", "P2", 4, "2026-11-04", ""),
]
TUESDAY_ROWS = [
    MONDAY_ROWS[0],
    ("R2", "P1", 3, "2026-10-02", "666"),
    ("R5", "P2", 2, "2026-12-01", "客服态度很差"),
    ("R5", "P2", 2, "2026-12-01", "客服态度很差"),
    (),
]
TEXTS_AFTER_MONDAY = sorted(row[4] for row in MONDAY_ROWS[:3])
TEXTS_AFTER_TUESDAY = sorted([MONDAY_ROWS[0][4], MONDAY_ROWS[2][4], "666", "客服态度很差"])


def write_daily_dumps(warehouse_fixture):
    monday_dump = warehouse_fixture.write_dump("a-2026-12-07.csv", MONDAY_ROWS)
    tuesday_dump = warehouse_fixture.write_dump("b-2026-12-08.csv", TUESDAY_ROWS)
    return monday_dump, tuesday_dump


def count_outcomes(summary):
    """Return the non-zero outcome counts of `summary`, after asserting that they sum to the rows read."""
    assert summary.counts["read"] == sum(summary.counts[name] for name in OUTCOMES)
    return {name: summary.counts[name] for name in OUTCOMES if summary.counts[name]}


def test_run_counts_every_row_and_scores_only_changes(warehouse_fixture):
    monday_dump, tuesday_dump = write_daily_dumps(warehouse_fixture)
    assert count_outcomes(warehouse_fixture.run_pipeline(monday_dump)) == {"new": 3, "quarantined": 1}
    edited_key = next(row["review_key"] for row in warehouse_fixture.read_rows("reviews") if row["review_id"] == "R2")
    assert edited_key in {row["review_key"] for row in warehouse_fixture.read_rows("aspects")}

    summary = warehouse_fixture.run_pipeline(tuesday_dump)
    assert count_outcomes(summary) == {"new": 1, "edited": 1, "unchanged": 1, "duplicate": 1, "skipped": 1}
    assert summary.scored_texts == 2
    assert warehouse_fixture.read_texts() == TEXTS_AFTER_TUESDAY
    for table in ("aspects", "opinions", "polarities"):
        keys = {row["review_key"] for row in warehouse_fixture.read_rows(table)}
        assert edited_key not in keys
        assert len(keys) == 3
    stored_summary = json.loads((warehouse_fixture.warehouse.root / f"runs/{summary.id}/run.json").read_bytes())
    assert stored_summary["counts"]["read"] == 5

    original_tables = warehouse_fixture.read_tables()
    repeated_summary = warehouse_fixture.run_pipeline(warehouse_fixture.write_dump("renamed.csv", MONDAY_ROWS))
    assert (repeated_summary.commit, repeated_summary.scored_texts) == (None, 0)
    assert count_outcomes(repeated_summary) == {"unchanged": 3, "quarantined": 1}
    assert warehouse_fixture.read_tables() == original_tables
    status = get_status(warehouse_fixture.warehouse)
    assert status["sources"] == [
        {
            "source": "default",
            "reviews": 4,
            "quarantined": 1,
            "newest_review": "2026-12-01",
            "newest_dump": "2026-12-08",
        }
    ]
    assert summary.id in format_status(status)


@pytest.mark.parametrize("seed", range(2))
def test_tables_are_independent_of_dump_order_and_repetition(local_fixture, seed):
    rng = random.Random(seed)
    texts = ["质量很好", "太贵了", "物流很慢", "Great sound", "默认好评", ""]

    def generate_row():
        index = rng.randrange(8)
        return (
            rng.choice([f"R{index}"] * 4 + [""]),
            f"P{index % 2}",
            rng.randint(1, 5),
            f"2026-0{index % 3 + 1}-15",
            rng.choice(texts),
        )

    dumps = []
    for dump_index in range(3):
        name = f"{dump_index}-2026-12-0{rng.randint(1, 3)}.csv"
        rows = [(*generate_row(), "") for _ in range(10)]
        dumps.append(local_fixture.write_dump(name, rows, (*HEADER, "updated_at")))
    local_fixture.run_pipeline(*dumps)
    other_fixture = local_fixture.create_nested_fixture()
    shuffled_dumps = dumps + rng.choices(dumps, k=2)
    rng.shuffle(shuffled_dumps)
    for dump in shuffled_dumps:
        count_outcomes(other_fixture.run_pipeline(dump))
    assert len(local_fixture.read_rows("reviews")) > 5
    assert other_fixture.read_tables() == local_fixture.read_tables()


class SimulatedCrash(BaseException):
    """A process kill. As a BaseException, it bypasses the pipeline's `except Exception` handlers."""


def inject_crash(monkeypatch, target, name, call_number=1):
    """Patch the function `name` of `target` to raise SimulatedCrash on call `call_number`, counted from 1."""
    original_function = getattr(target, name)
    call_count = 0

    def call_or_crash(*args, **kwargs):
        nonlocal call_count
        call_count += 1
        if call_count == call_number:
            raise SimulatedCrash
        return original_function(*args, **kwargs)

    monkeypatch.setattr(target, name, call_or_crash)


@pytest.mark.parametrize("step", ["commit", "publish", "mid-publish", "end of publish", "clean-up"])
def test_interrupted_commit_neither_loses_nor_duplicates_rows(warehouse_fixture, monkeypatch, step):
    monday_dump, tuesday_dump = write_daily_dumps(warehouse_fixture)
    warehouse_fixture.run_pipeline(monday_dump)
    monday_tables = warehouse_fixture.read_tables()
    is_s3 = warehouse_fixture.root.is_s3
    with monkeypatch.context() as patch:
        crash_points = {
            "commit": (Location, "create_exclusive"),
            "publish": (context, "publish_tables", 2),
            "mid-publish": (publishing, "send_conditional_request", 5) if is_s3 else (os, "link", 5),
            "end of publish": (publishing, "send_conditional_request", 9) if is_s3 else (Path, "symlink_to"),
            "clean-up": (context, "expire_commits"),
        }
        inject_crash(patch, *crash_points[step])
        with pytest.raises(SimulatedCrash):
            warehouse_fixture.run_pipeline(tuesday_dump)

    with connect_duckdb(warehouse_fixture.warehouse) as connection:
        committed_texts = [text for (text,) in connection.execute("select text from reviews order by 1").fetchall()]
    assert committed_texts == (TEXTS_AFTER_MONDAY if step == "commit" else TEXTS_AFTER_TUESDAY)
    tables_after_crash = warehouse_fixture.read_tables()
    assert len({row["review_key"] for row in tables_after_crash["reviews"]}) == len(tables_after_crash["reviews"]) >= 3

    assert warehouse_fixture.run_pipeline(tuesday_dump).scored_texts == 0
    assert warehouse_fixture.read_texts() == TEXTS_AFTER_TUESDAY
    with connect_duckdb(warehouse_fixture.warehouse) as connection:
        for table, rows in warehouse_fixture.read_tables().items():
            assert connection.execute(f"select count(*) from {table}").fetchone() == (len(rows),)
    assert is_s3 or tables_after_crash in (monday_tables, warehouse_fixture.read_tables())


def test_commit_conflict_retries_merge_and_reuses_predictions(warehouse_fixture, monkeypatch):
    monday_dump, tuesday_dump = write_daily_dumps(warehouse_fixture)
    create_commit = Warehouse.create_commit

    def commit_after_competing_run(*args, **kwargs):
        monkeypatch.setattr(Warehouse, "create_commit", create_commit)
        warehouse_fixture.run_pipeline(monday_dump)
        return create_commit(*args, **kwargs)

    monkeypatch.setattr(Warehouse, "create_commit", commit_after_competing_run)
    summary = warehouse_fixture.run_pipeline(tuesday_dump)
    assert (summary.commit, summary.scored_texts, count_outcomes(summary)["edited"]) == (2, 3, 1)
    assert warehouse_fixture.read_texts() == TEXTS_AFTER_TUESDAY


def test_concurrent_runs_commit_all_rows(warehouse_fixture):
    monday_dump, tuesday_dump = write_daily_dumps(warehouse_fixture)
    with ThreadPoolExecutor() as pool:
        summaries = list(pool.map(warehouse_fixture.run_pipeline, [monday_dump, tuesday_dump, tuesday_dump]))
    assert [summary.errors for summary in summaries] == [[], [], []]
    assert warehouse_fixture.warehouse.read_head().number == 2
    assert warehouse_fixture.read_texts() == TEXTS_AFTER_TUESDAY


def test_rollback_restores_tables_until_commits_expire(warehouse_fixture):
    monday_dump, tuesday_dump = write_daily_dumps(warehouse_fixture)
    warehouse_fixture.run_pipeline(monday_dump)
    monday_tables = warehouse_fixture.read_tables()
    warehouse_fixture.run_pipeline(tuesday_dump)
    maintenance.roll_back_commit(warehouse_fixture.warehouse)
    assert warehouse_fixture.read_tables() == monday_tables
    maintenance.roll_back_commit(warehouse_fixture.warehouse)
    assert warehouse_fixture.read_tables() == {table: [] for table in TABLES}
    maintenance.roll_back_commit(warehouse_fixture.warehouse, 1)
    assert count_outcomes(warehouse_fixture.run_pipeline(tuesday_dump))["edited"] == 1

    assert maintenance.expire_commits(warehouse_fixture.warehouse, retained_commit_count=1) > 0
    data_files = warehouse_fixture.warehouse.data_directory.list_files()
    assert len(data_files) == len(warehouse_fixture.warehouse.read_head().files)
    with pytest.raises(AbsaError, match="cleaned up"):
        maintenance.roll_back_commit(warehouse_fixture.warehouse)
    assert warehouse_fixture.read_texts() == TEXTS_AFTER_TUESDAY


def test_erased_review_is_removed_from_files_and_not_reingested(warehouse_fixture):
    header = (*HEADER, "追评")
    erased_row = ("R9", "P1", 1, "2026-10-01", "包装很差，独角兽", "独角兽坏了")
    first_rows = [erased_row, (*MONDAY_ROWS[0], "")]
    second_rows = [(*erased_row[:4], "独角兽" * 7000, ""), (*MONDAY_ROWS[1], "")]
    warehouse_fixture.run_pipeline(warehouse_fixture.write_dump("a-2026-12-01.csv", first_rows, header))
    warehouse_fixture.run_pipeline(warehouse_fixture.write_dump("b-2026-12-02.csv", second_rows, header))
    assert not erasure.erase_reviews(warehouse_fixture.warehouse, [], ["R9"]).errors

    for file in warehouse_fixture.warehouse.root.list_files():
        content = file.read_bytes()
        if content.startswith(b"PAR1"):
            content = str(pq.read_table(pa.BufferReader(content)).to_pylist()).encode()
        assert "独角兽".encode() not in content, file
    with pytest.raises(AbsaError, match="forgotten"):
        maintenance.roll_back_commit(warehouse_fixture.warehouse)
    assert "no stored review" in erasure.erase_reviews(warehouse_fixture.warehouse, ["unknown"]).errors[0]
    later_dump = warehouse_fixture.write_dump("c-2026-12-03.csv", [erased_row], header)
    assert count_outcomes(warehouse_fixture.run_pipeline(later_dump)) == {"skipped": 2}
    assert warehouse_fixture.read_texts() == sorted([MONDAY_ROWS[0][4], MONDAY_ROWS[1][4]])


def test_rescore_replaces_predictions_of_one_language_in_one_commit(warehouse_fixture, monkeypatch):
    monkeypatch.setenv("HOME", str(warehouse_fixture.temporary_directory))
    warehouse_fixture.run_pipeline(write_daily_dumps(warehouse_fixture)[0])
    model_directory = warehouse_fixture.root / "model"
    for file in (BUNDLED_DIRECTORY / "zh").iterdir():
        (model_directory / file.name).write_bytes(file.read_bytes())
    spec = json.loads((model_directory / "model.json").read_bytes()) | {"version": "silent", "threshold": 10}
    (model_directory / "model.json").write_bytes(json.dumps(spec).encode())

    summary = stages.rescore_warehouse(warehouse_fixture.build_config(model=str(model_directory)))
    assert (summary.commit, summary.counts["rescored"]) == (2, 2)
    assert warehouse_fixture.read_texts() == TEXTS_AFTER_MONDAY
    reviews = warehouse_fixture.read_rows("reviews")
    assert {row["language"] for row in reviews if row["model_version"] == "silent"} == {"zh"}
    assert {row["term"] for row in warehouse_fixture.read_rows("opinions")} == {"great"}
    assert stages.rescore_warehouse(warehouse_fixture.build_config(model=str(model_directory))).commit is None


def test_corrected_record_leaves_quarantine(warehouse_fixture):
    warehouse_fixture.run_pipeline(write_daily_dumps(warehouse_fixture)[0])
    (record,) = map(json.loads, quarantine.export_quarantine(warehouse_fixture.warehouse, "default"))
    (warehouse_fixture.root / "corrected.jsonl").write_bytes(json.dumps(record | {"text": "很好用"}).encode())
    assert count_outcomes(warehouse_fixture.run_pipeline(warehouse_fixture.root / "corrected.jsonl")) == {"new": 1}
    assert warehouse_fixture.read_rows("quarantine") == []
    (corrected,) = (row for row in warehouse_fixture.read_rows("reviews") if row["text"] == "很好用")
    assert (corrected["review_id"], corrected["rating"]) == ("R4", 4)
    assert (str(corrected["review_date"]), corrected["extra"]) == ("2026-11-04", None)


def test_duckdb_pandas_and_spark_read_same_rows(local_fixture, spark):
    named_dump = local_fixture.write_dump(
        "named.csv", [("加热很快", "K1", "水壶")], ["text", "product_id", "product_name"]
    )
    local_fixture.run_pipeline(*write_daily_dumps(local_fixture), named_dump, source="京东")
    local_fixture.run_pipeline(local_fixture.write_dump("undated.csv", [("质量很好",)], ["text"]))
    for table in TABLES:
        directory = f"{local_fixture.warehouse.root}/tables/{table}"
        query = f"select source from read_parquet('{directory}/**/*.parquet', hive_partitioning=true)"
        sources_by_reader = [
            sorted(source for (source,) in duckdb.sql(query).fetchall()),
            sorted(pd.read_parquet(directory).source.astype(str)),
            sorted(row.source for row in spark.read.parquet(directory).collect()),
        ]
        assert sources_by_reader == [sorted(row["source"] for row in local_fixture.read_rows(table))] * 3
        assert "京东" in sources_by_reader[0]


def test_warehouse_copy_with_dereferenced_symlink_accepts_runs(local_fixture):
    monday_dump, tuesday_dump = write_daily_dumps(local_fixture)
    local_fixture.run_pipeline(monday_dump)
    copied_fixture = local_fixture.create_nested_fixture()
    shutil.copytree(local_fixture.warehouse.root.uri, copied_fixture.warehouse.root.uri)
    copied_fixture.run_pipeline(tuesday_dump)
    assert (copied_fixture.read_texts(), local_fixture.read_texts()) == (TEXTS_AFTER_TUESDAY, TEXTS_AFTER_MONDAY)


def test_run_rejects_unmanaged_tables_and_newer_format(local_fixture):
    (local_fixture.warehouse.root / "tables/mine.txt").write_bytes(b"mine")
    with pytest.raises(AbsaError, match="the warehouse has no commit"):
        local_fixture.run_pipeline(write_daily_dumps(local_fixture)[0])
    (local_fixture.warehouse.root / "commits/00000001.json").write_bytes(b'{"format_version": 99}')
    with pytest.raises(AbsaError, match="format 99"):
        local_fixture.run_pipeline(write_daily_dumps(local_fixture)[0])


def test_bucketed_partition_gives_same_tables(local_fixture, monkeypatch):
    rows = [(f"R{index}", "P", 5, "2026-10-01", f"第{index % 7}次买，质量很好") for index in range(30)]
    edited_rows = [(*row[:4], "太贵了") for row in rows[:10]] + rows[10:20]
    dumps = local_fixture.write_dump("2026-12-01.csv", rows), local_fixture.write_dump("2026-12-02.csv", edited_rows)
    local_fixture.run_pipeline(*dumps)
    monkeypatch.setattr("absa_jobs.merge.change_sources.MAX_ROWS_PER_BUCKET", 8)
    other_fixture = local_fixture.create_nested_fixture()
    assert other_fixture.run_pipeline(dumps[0]).scored_texts == 7
    assert count_outcomes(other_fixture.run_pipeline(dumps[1])) == {"edited": 10, "unchanged": 10}
    assert other_fixture.read_tables() == local_fixture.read_tables()
