"""Compatibility tests for stored formats. Never regenerate an archive: add one for each new format version.

format-1.tar.gz contains two synthetic dumps, and their warehouse with one batch of labels and a tiny promoted model.
"""

import json
import tarfile
from pathlib import Path

import pytest

from absa_jobs.cli.main import main
from absa_models.backends.torch_backend import TorchBackend
from absa_models.inference.extractor import Extractor
from absa_models.inference.model import load_components
from absa_models.inference.model_resolution import read_stored_model
from absa_models.networks.weights import load_network
from absa_models.spec import WEIGHTS_FILE, ModelSpec
from absa_schemas.errors import AbsaError


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Extract the archive and return a function that runs a command on its warehouse and returns stdout."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        assert main([*arguments, "--warehouse", "w"]) == 0
        return capsys.readouterr().out

    return run_command


def count_table_rows(run_cli):
    columns = ", ".join(f"(select count(*) from {name}) as {name}" for name in ("reviews", "triplets", "quarantine"))
    return json.loads(run_cli("query", f"select {columns}", "--format", "json"))


def test_format_1_tables_labels_and_model_are_readable(run_cli):
    assert count_table_rows(run_cli) == [{"reviews": 22, "triplets": 47, "quarantine": 1}]
    assert "2026-11-29" in run_cli("status")
    assert "11 labelled reviews: 10 train, 0 dev, 1 test" in run_cli("labels", "list")
    opinions = json.loads(run_cli("predict", "物流客服很好，拉链太差了，"))["opinions"]
    assert [(opinion["category"], opinion["polarity"]) for opinion in opinions] == [
        ("logistics", "positive"),
        ("service", "positive"),
        ("zip", "negative"),
    ]


def test_format_1_warehouse_supports_run_rescore_and_rollback(run_cli, spark):
    for dump in Path("dumps").iterdir():
        dump.write_bytes(dump.read_bytes() + b"\n")
    assert "0 new + 0 edited + 22 unchanged" in run_cli("run", "dumps")
    run_cli("rescore")
    run_cli("rollback", "--to", "1")
    assert count_table_rows(run_cli) == [{"reviews": 22, "triplets": 47, "quarantine": 1}]


def test_format_1_model_is_verified_by_its_version(run_cli):
    (directory,) = Path("w/models/weights").iterdir()
    assert ModelSpec.read(directory).version == "span-pair-zh-e1a2c92ed9"
    weights = (directory / WEIGHTS_FILE).read_bytes()
    (directory / WEIGHTS_FILE).write_bytes(weights[:-100] + bytes(100))
    with pytest.raises(AbsaError, match="damaged"):
        ModelSpec.read(directory)


def test_format_1_model_gives_the_same_opinions_in_torch(run_cli):
    (directory,) = Path("w/models/weights").iterdir()
    spec, tokenizer, onnx_backend = load_components(read_stored_model(directory), "cpu")
    texts = ["物流客服很好，拉链太差了，"]
    expected, _ = Extractor(spec, tokenizer, onnx_backend).extract_opinions(texts)
    actual, _ = Extractor(spec, tokenizer, TorchBackend(load_network(directory), "cpu")).extract_opinions(texts)
    assert actual.to_labels() == expected.to_labels()
    assert actual.category.tolist() == expected.category.tolist()
    assert actual.score == pytest.approx(expected.score, abs=0.05)
