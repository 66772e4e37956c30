"""Tests of the command-line interface."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from absa_jobs.cli.main import main

ABSA_EXECUTABLE = Path(sys.executable).with_name("absa")
EXAMPLE_DUMPS = Path(__file__).parents[2] / "examples/dumps"
PHONES_DUMP = str(next(EXAMPLE_DUMPS.glob("*.csv")))


def test_run_works_from_any_directory_and_writes_spark_log_to_file(tmp_path):
    process = subprocess.run(
        [ABSA_EXECUTABLE, "run", EXAMPLE_DUMPS, "--warehouse", "w"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "24 rows read = 22 new + 0 edited + 0 unchanged + 1 duplicate + 0 skipped + 1 quarantined" in process.stdout
    assert "Top complaints" in process.stdout
    assert "WARN" not in process.stderr + process.stdout
    assert "WARN" in next(tmp_path.glob("w/runs/*/spark.log")).read_text()
    assert [path.name for path in tmp_path.iterdir()] == ["w"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.csv"], "missing.csv is not a file"),
        ([PHONES_DUMP, "missing.csv"], "missing.csv is not a file"),
        ([PHONES_DUMP, "--column", "text=正文"], "has no column '正文'"),
        ([PHONES_DUMP, "--column", "words=评论内容"], "no field 'words'"),
        ([PHONES_DUMP, "--model", "nowhere"], "there is no model at"),
        ([PHONES_DUMP, "--encoding", "klingon"], "'klingon' is unknown"),
        ([PHONES_DUMP, "--source", "../up"], "starts with a letter"),
        ([PHONES_DUMP, "--device", "cuda:99"], "GPUs are usable"),
        ([PHONES_DUMP, "--config", "absent.toml"], "absent.toml cannot be read"),
    ],
)
def test_run_reports_invalid_argument_before_starting_spark(tmp_path, monkeypatch, capsys, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("absa_jobs.spark.session.SparkRunner.session", property(lambda _: pytest.fail("Spark started")))
    assert main(["run", *arguments, "--warehouse", "w"]) == 1
    stderr = capsys.readouterr().err
    assert stderr.count("error:") == 1
    assert expected_message in stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command", ["labels list", "labels withdraw 1", "models list", "models show", "models promote bundled", "verify"]
)
def test_command_rejects_missing_warehouse(tmp_path, capsys, command):
    assert main([*command.split(), "--warehouse", str(tmp_path / "mistyped")]) == 1
    assert "there is no warehouse at" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", ["taxonomy unmapped --count", "clean --keep"])
def test_command_rejects_negative_count(capsys, command):
    assert main([*command.split(), "-1"]) == 1
    assert f"{command.split()[-1]} must be at least 1, not -1" in capsys.readouterr().err


def test_config_loads_from_working_directory_and_reports_unknown_key(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("absa.toml").write_text(
        '[sources.jd]\nfiles = ["*phones*"]\ncolumns = { variant = "追评" }\n', encoding="utf-8"
    )
    assert main(["preview", PHONES_DUMP]) == 0
    stdout = " ".join(capsys.readouterr().out.split())
    assert all(
        fragment in stdout for fragment in ("source jd", "text 评论内容", "variant 追评", "2026-10-03 屏幕很清晰")
    )
    Path("absa.toml").write_text("[gate]\nmax_rejected = 0.5\n")
    assert main(["preview", PHONES_DUMP]) == 1
    assert "gate.max_rejected: there is no such setting" in capsys.readouterr().err


def test_predict_preserves_order_and_ids_without_heavy_imports(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"id": 7, "text": "The sound is great."}\n\n{"id": 8, "text": ""}\n')
    script = "import sys; from absa_jobs.cli.main import main; main(sys.argv[1:]); "
    script += "assert not {'torch', 'pyspark', 'great_expectations'} & set(sys.modules)"
    command = [sys.executable, "-c", script, "predict", "物流很快", "--input", tmp_path / "in.jsonl"]
    rows = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    assert [(row.get("id"), row["language"], len(row["opinions"])) for row in rows] == [
        (None, "zh", 1),
        (7, "en", 1),
        (8, "zxx", 0),
    ]


def test_evaluate_scores_labels_and_reports_invalid_line(tmp_path, capsys):
    opinions = [{"aspect": [0, 2], "opinion": [2, 4], "polarity": polarity} for polarity in ("positive", "negative")]
    file = tmp_path / "labels.jsonl"
    file.write_text("".join(json.dumps({"text": "物流很快", "opinions": [opinion]}) + "\n" for opinion in opinions))
    assert main(["evaluate", str(file), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["f1"] == 0.5
    file.write_text(json.dumps({"text": "快", "opinions": opinions}))
    assert main(["evaluate", str(file)]) == 1
    assert "line 1: span [0, 2]" in capsys.readouterr().err


def test_query_formats_preserve_text_and_escape_formulas(local_fixture, capsys):
    local_fixture.run_pipeline(local_fixture.write_dump("d.csv", [('=HYPERLINK("x") 很差',)], ["text"]))
    query = ["query", "--warehouse", str(local_fixture.warehouse.root), "select text, -1 as n from reviews", "--format"]
    outputs = {}
    for output_format in ("csv", "json", "table"):
        assert main([*query, output_format]) == 0
        outputs[output_format] = capsys.readouterr().out
    assert outputs["csv"] == '\ufefftext,n\r\n"\'=HYPERLINK(""x"") 很差",-1\r\n'
    assert json.loads(outputs["json"]) == [{"text": '=HYPERLINK("x") 很差', "n": -1}]
    assert outputs["table"].splitlines()[2].endswith("很差  -1")
    assert main([*query[:3], "select nothing"]) == 1
