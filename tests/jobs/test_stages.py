"""Tests of the pipeline stages, called separately as a scheduler calls them."""

import json
import os
import shutil

import pytest

from absa_jobs.pipeline import context
from absa_jobs.pipeline.stage_runner import StageRunner, plan_run
from absa_models.spec import BUNDLED_DIRECTORY
from absa_schemas.errors import AbsaError

ROWS = [(f"R{index}", "P", 5, "2026-10-01", f"第{index}次买，质量很好") for index in range(12)]


def build_inbox_config(warehouse_fixture, **settings):
    return warehouse_fixture.build_config(
        inbox=str(warehouse_fixture.root / "in"), airflow={"settle_seconds": 0, "shard_characters": 70}, **settings
    )


def ingest_and_score(config, run_id):
    """Run the ingestion and scoring stages, each with a new StageRunner. Return the shard count."""
    for source in StageRunner(config, run_id).list_sources():
        StageRunner(config, run_id).ingest_source(source)
    shard_count = StageRunner(config, run_id).count_shards()
    for shard_index in range(shard_count):
        StageRunner(config, run_id).score_shard(shard_index, shard_count)
    return shard_count


def test_shards_score_each_text_once_and_commit_scores_none(warehouse_fixture, monkeypatch):
    warehouse_fixture.write_dump("in/a.csv", ROWS)
    config = build_inbox_config(warehouse_fixture)
    run_id = plan_run(config)
    assert ingest_and_score(config, run_id) == 2
    monkeypatch.setattr("absa_jobs.scoring.shards.build_prediction_column", None)
    StageRunner(config, run_id).commit_run()
    StageRunner(config, run_id).verify_tables()
    summary = StageRunner(config, run_id).read_summary()
    assert (summary.commit, summary.scored_texts, summary.counts["read"], summary.counts["new"]) == (1, 12, 12, 12)
    assert plan_run(config) is None

    (warehouse_fixture.warehouse.root / "tables/reviews/mine.parquet").write_bytes(b"")
    with pytest.raises(AbsaError, match=r"mine\.parquet"):
        StageRunner(config, run_id).verify_tables()


def test_concurrent_backfill_and_nightly_runs_count_each_review_once(local_fixture):
    local_fixture.write_dump("in/a.csv", ROWS[:8])
    config = build_inbox_config(local_fixture)
    nightly_run_id = plan_run(config)
    duplicate_run_id = plan_run(config)
    backfill_run_id = plan_run(config, [str(local_fixture.write_dump("old.csv", ROWS[4:]))])
    ingest_and_score(config, nightly_run_id)
    StageRunner(config, duplicate_run_id).ingest_source("default")
    StageRunner(config, backfill_run_id).commit_run()
    StageRunner(config, nightly_run_id).commit_run()
    StageRunner(config, duplicate_run_id).score_shard(0, 1)
    StageRunner(config, duplicate_run_id).commit_run()
    run_ids = (backfill_run_id, nightly_run_id, duplicate_run_id)
    assert [StageRunner(config, run_id).read_summary().counts["new"] for run_id in run_ids] == [8, 4, 0]
    assert local_fixture.read_texts() == sorted(row[4] for row in ROWS)


def test_retried_commit_stage_reports_original_commit(local_fixture, monkeypatch):
    local_fixture.write_dump("in/a.csv", ROWS)
    config = build_inbox_config(local_fixture)
    run_id = plan_run(config)
    with monkeypatch.context() as patch:
        patch.setattr(context, "expire_commits", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            StageRunner(config, run_id).commit_run()
    StageRunner(config, run_id).commit_run()
    summary = StageRunner(config, run_id).read_summary()
    assert (summary.commit, summary.counts["read"], summary.counts["new"], summary.errors) == (1, 12, 12, [])


def test_plan_run_pins_model_version(local_fixture):
    local_fixture.write_dump("in/a.csv", ROWS)
    spec_file = shutil.copytree(BUNDLED_DIRECTORY / "zh", local_fixture.temporary_directory / "model") / "model.json"
    spec_file.write_text(json.dumps(json.loads(spec_file.read_bytes()) | {"version": "planned"}))
    run_id = plan_run(build_inbox_config(local_fixture, model=str(spec_file.parent)))
    StageRunner(build_inbox_config(local_fixture), run_id).commit_run()
    assert {row["model_version"] for row in local_fixture.read_rows("reviews")} == {"planned"}


def test_replaced_inbox_file_is_pending_again(local_fixture):
    file = local_fixture.write_dump("in/a.csv", ROWS[:1])
    config = build_inbox_config(local_fixture)
    StageRunner(config, plan_run(config)).commit_run()
    assert plan_run(config) is None
    local_fixture.write_dump("in/a.csv", ROWS[1:2])
    os.utime(file.uri, (0, 0))
    assert plan_run(config) is not None


def test_plan_run_reports_invalid_inputs(local_fixture):
    with pytest.raises(AbsaError, match="not a directory"):
        plan_run(build_inbox_config(local_fixture))
    local_fixture.write_dump("in/a.csv", [(1, 2)], ("id", "price"))
    with pytest.raises(AbsaError, match=r"a\.csv has no column"):
        plan_run(build_inbox_config(local_fixture))
    with pytest.raises(AbsaError, match="whole inbox"):
        plan_run(build_inbox_config(local_fixture), source="jd")
