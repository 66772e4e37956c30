"""Tests of a run's commit: what stops it, what is retried, and the rescoring that a new model causes."""

import json
import shutil
from collections import Counter

import pytest

from absa_jobs.merge import merger
from absa_jobs.pipeline import dump_commit
from absa_jobs.pipeline.stage_runner import StageRunner, plan_run
from absa_jobs.pipeline.table_update import OutputValidationError
from absa_models.spec import BUNDLED_DIRECTORY

ROWS = [("R1", "P", 5, "2026-10-01", "物流很快"), ("R2", "P", 1, "2026-11-20", "电池不耐用")]
LATER_ROWS = [("R3", "P", 5, "2026-11-21", "屏幕很清晰")]


def test_failed_output_suite_commits_nothing(in_process_fixture, monkeypatch):
    fixture = in_process_fixture
    fixture.run_pipeline(fixture.write_dump("a.csv", ROWS))
    original_tables = fixture.read_tables()
    build_table_rows = merger.build_table_rows

    def build_rows_without_aspects(*arguments):
        tables = build_table_rows(*arguments)
        return tables | {"aspects": tables["aspects"].slice(0, 0)}

    with monkeypatch.context() as patch:
        patch.setattr(merger, "build_table_rows", build_rows_without_aspects)
        with pytest.raises(OutputValidationError, match="Each opinion references an aspect"):
            fixture.run_pipeline(fixture.write_dump("b.csv", LATER_ROWS))
    assert (fixture.warehouse.read_head().number, fixture.read_tables()) == (1, original_tables)
    assert fixture.run_pipeline(fixture.root / "b.csv").counts["new"] == 1


def test_unaccounted_rows_commit_nothing(in_process_fixture, monkeypatch):
    monkeypatch.setattr(merger, "count_outcomes", lambda _: Counter())
    with pytest.raises(OutputValidationError, match="has 2 rows, but its outcome counts sum to 0"):
        in_process_fixture.run_pipeline(in_process_fixture.write_dump("a.csv", ROWS))
    assert in_process_fixture.warehouse.read_head().number == 0


@pytest.mark.parametrize("error_type", [FileNotFoundError, OutputValidationError])
def test_error_after_a_concurrent_commit_is_logged_or_raised(in_process_fixture, monkeypatch, caplog, error_type):
    fixture = in_process_fixture
    write_quarantine = dump_commit.write_quarantine

    def raise_after_competing_run(*_):
        monkeypatch.setattr(dump_commit, "write_quarantine", write_quarantine)
        fixture.run_pipeline(fixture.write_dump("b.csv", LATER_ROWS))
        raise error_type("the cause")

    monkeypatch.setattr(dump_commit, "write_quarantine", raise_after_competing_run)
    if error_type is OutputValidationError:
        with pytest.raises(OutputValidationError):
            fixture.run_pipeline(fixture.write_dump("a.csv", ROWS))
    else:
        assert fixture.run_pipeline(fixture.write_dump("a.csv", ROWS)).commit == 2
        assert "FileNotFoundError: the cause" in caplog.text


@pytest.mark.parametrize("is_scheduled", [False, True])
def test_first_run_with_another_model_rescores_the_comparison_window(in_process_fixture, is_scheduled):
    fixture = in_process_fixture
    fixture.run_pipeline(fixture.write_dump("a.csv", ROWS))
    spec_file = shutil.copytree(BUNDLED_DIRECTORY / "zh", fixture.temporary_directory / "model") / "model.json"
    spec_file.write_text(json.dumps(json.loads(spec_file.read_bytes()) | {"version": "other"}))
    dump = fixture.write_dump("b.csv", LATER_ROWS)
    if is_scheduled:
        config = fixture.build_config(model=str(spec_file.parent))
        runner = StageRunner(config, plan_run(config, [str(dump)]))
        runner.ingest_source("default")
        runner.score_shard(0, 1)
        runner.commit_run()
        summary = runner.read_summary()
    else:
        summary = fixture.run_pipeline(dump, model=str(spec_file.parent))
    assert (summary.commit, summary.scored_texts) == (3, 2)
    assert "rescored 1 reviews of the last 35 days" in summary.notes[-1]
    assert {row["review_id"] for row in fixture.read_rows("reviews") if row["model_version"] == "other"} == {"R2", "R3"}
