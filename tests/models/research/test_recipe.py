"""The queue of research runs."""

import dataclasses
import gzip
import json

import pytest

from absa_models.networks.architectures import get_architecture
from absa_models.training.config import apply_settings
from recipes import research


def test_runs_have_valid_settings_and_unique_names():
    assert len({run.name for run in research.RUNS}) == len(research.RUNS)
    for run in research.RUNS:
        (settings,) = apply_settings(run.settings, get_architecture(run.arch).Settings())
        assert {name: str(getattr(settings, name)).lower() for name in run.settings} == run.settings


def test_queue_records_results_continues_after_failure_and_resumes(data_directory, records, tmp_path, monkeypatch):
    (tmp_path / "tiny").mkdir()
    for split, split_records in (("train", records[:6]), ("test", records[4:])):
        lines = "".join(json.dumps(record) + "\n" for record in split_records)
        (tmp_path / f"tiny/{split}.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    valid_run = research.Run(
        "good",
        "albert-bifasru",
        "tiny",
        str(data_directory / "encoder"),
        epochs=1,
        settings={"n_layers": "1"},
        max_rows=4,
    )
    runs = [dataclasses.replace(valid_run, name="bad", data="absent"), valid_run]
    build_directory = tmp_path / "build"

    assert research.execute_runs(runs, tmp_path, build_directory) == ["bad"]
    results = json.loads((build_directory / "results.json").read_text())
    assert list(results) == ["good"]
    assert results["good"]["test"]["rows"] == 4 and results["good"]["test_unseen"]["rows"] >= 2
    assert results["good"]["training"]["rows"] == 3 and results["good"]["reviews_per_second"] > 0

    monkeypatch.setattr(research, "train_model", lambda config: pytest.fail("a finished run was trained again"))
    assert research.execute_runs([valid_run], tmp_path, build_directory) == []
    assert json.loads((build_directory / "results.json").read_text()) == results
