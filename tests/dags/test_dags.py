"""Tests of the DAGs in a real Airflow with spark-submit. system_tests/ covers the real scheduler and a cluster."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from absa_models.spec import BUNDLED_DIRECTORY
from absa_schemas.tables import TABLES
from tests.fixtures import WarehouseFixture

ABSA_EXECUTABLE = Path(sys.executable).with_name("absa")
DAGS_DIRECTORY = Path(__file__).parents[2] / "dags"
NOTIFIER_SOURCE = """
from airflow.sdk import BaseNotifier

class FileNotifier(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, path, text):
        super().__init__()
        self.path, self.text = path, text

    def notify(self, context):
        with open(self.path, "a") as file:
            print(self.text, file=file)
"""
CONFIG_TEMPLATE = """
warehouse = "{root}/warehouse"
inbox = "{root}/in"
label_inbox = "{root}/in/labels"
sources.jd.files = ["jd-*"]

[airflow]
schedule = "30 3 * * *"
timezone = "Asia/Shanghai"
retries = 0
settle_seconds = 3600
shard_characters = 20
notifier = "file_notifier.FileNotifier"
notifier_arguments = {{ path = "{root}/notifications.txt", text = "{{{{ absa_message }}}}" }}
"""
ROWS = [("R1", "P", 5, "2026-10-01", "物流很快，屏幕很清晰"), ("R2", "P", 1, "2026-11-02", "电池不耐用，太贵了")]


class AirflowFixture:
    """An Airflow installation whose AIRFLOW_HOME is `home`."""

    def __init__(self, home):
        self.home = home
        (home / "file_notifier.py").write_text(NOTIFIER_SOURCE)
        self.environment = os.environ | {"AIRFLOW_HOME": str(home), "PYTHONPATH": str(home)}
        self.environment["AIRFLOW__CORE__LOAD_EXAMPLES"] = "false"

    def run_command(self, *command, **environment):
        process = subprocess.run(command, env=self.environment | environment, capture_output=True, text=True)
        assert process.returncode == 0, (process.stdout + process.stderr)[-6000:]
        return process.stdout

    def write_config(self, warehouse_fixture):
        """Create an inbox and write an absa.toml that points the DAGs at `warehouse_fixture`."""
        (warehouse_fixture.temporary_directory / "in").mkdir()
        (self.home / "absa.toml").write_text(CONFIG_TEMPLATE.format(root=warehouse_fixture.root))

    def run_dag(self, dag_id, *conf, **environment):
        """Run `dag_id` and return its state, task states and asset events."""
        script = Path(__file__).with_name("run_dag.py")
        output_path = self.home / "run.json"
        self.run_command(sys.executable, script, output_path, dag_id, *map(json.dumps, conf), **environment)
        return json.loads(output_path.read_text())


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    airflow = AirflowFixture(tmp_path_factory.mktemp("airflow"))
    airflow.run_command(sys.executable, "-m", "airflow", "db", "migrate")
    airflow.run_command(ABSA_EXECUTABLE, "airflow", "install")
    installed_names = {file.name for file in (airflow.home / "dags").iterdir()}
    assert installed_names == {file.name for file in DAGS_DIRECTORY.glob("*.py")}
    shutil.copytree(DAGS_DIRECTORY, airflow.home / "dags", dirs_exist_ok=True)
    return airflow


def write_settled_dump(warehouse_fixture, name, rows):
    """Write a dump to the inbox with a modification time older than `settle_seconds`."""
    file = warehouse_fixture.write_dump(f"in/{name}", rows)
    os.utime(file.uri, (0, 0))
    return file


def test_nightly_dag_matches_absa_run_and_skips_ingested_dumps(airflow, local_fixture):
    airflow.write_config(local_fixture)
    valid_dumps = [
        write_settled_dump(local_fixture, "jd-2026-12-01.csv", ROWS),
        write_settled_dump(local_fixture, "2026-12-01.csv", [("A", "P", 4, "", "Great sound")]),
    ]
    invalid_dump = write_settled_dump(local_fixture, "jd-bad.csv", [("R", "P", 5, "8/2/2024", "好")])
    local_fixture.write_dump("in/uploading.csv", [("U", "P", 5, "2026-10-01", "还在上传")])

    first_run = airflow.run_dag("absa_nightly")
    assert first_run["tasks"]["prepare"] == first_run["tasks"]["score"] == ["success"] * 2
    assert (first_run["state"], first_run["tasks"]["account"]) == ("failed", ["failed"])
    assert first_run["events"] == sorted(f"absa_{table}" for table in TABLES if table != "review_aliases")
    notifications = (local_fixture.temporary_directory / "notifications.txt").read_text()
    assert "jd-bad.csv has dates such as 8/2/2024" in notifications
    assert local_fixture.warehouse.report_file.is_file()
    direct_fixture = WarehouseFixture(local_fixture.root / "direct", local_fixture.temporary_directory)
    direct_fixture.run_pipeline(*valid_dumps, sources={"jd": {"files": ["jd-*"]}})
    assert local_fixture.read_tables() == direct_fixture.read_tables()
    assert len(local_fixture.read_rows("opinions")) >= 4

    invalid_dump.delete()
    write_settled_dump(local_fixture, "jd-copy.csv", ROWS)
    second_run = airflow.run_dag("absa_nightly")
    assert (second_run["state"], second_run["tasks"]["plan"], second_run["events"]) == ("success", ["skipped"], [])
    assert local_fixture.warehouse.read_head().number == 1


def test_rescore_dag_uses_model_parameter(airflow, local_fixture):
    airflow.write_config(local_fixture)
    local_fixture.run_pipeline(local_fixture.write_dump("d.csv", ROWS))
    spec_file = shutil.copytree(BUNDLED_DIRECTORY / "zh", local_fixture.temporary_directory / "model") / "model.json"
    spec_file.write_text(json.dumps(json.loads(spec_file.read_bytes()) | {"version": "next"}))
    assert airflow.run_dag("absa_rescore", {"model": str(spec_file.parent)})["state"] == "success"
    assert [row["model_version"] for row in local_fixture.read_rows("reviews")] == ["next"] * 2


def test_spark_connection_without_master_fails_instead_of_using_yarn(airflow, local_fixture):
    airflow.write_config(local_fixture)
    run_conf = {
        "inputs": [str(local_fixture.write_dump("elsewhere.csv", ROWS))],
        "source": "old",
        "dump_date": "2026-01-31",
    }
    run = airflow.run_dag("absa_nightly", run_conf, AIRFLOW_CONN_ABSA_SPARK='{"conn_type": "spark"}')
    assert (run["state"], run["tasks"]["prepare"], run["events"]) == ("failed", ["failed"], [])
    assert "names no Spark master" in (local_fixture.temporary_directory / "notifications.txt").read_text()
    plan_file = next(local_fixture.temporary_directory.glob("warehouse/runs/*/plan.json"))
    (dump,) = json.loads(plan_file.read_bytes())["dumps"]
    assert (dump["source"], dump["date"]) == ("old", "2026-01-31")


def test_dag_files_follow_config_without_heavy_imports(airflow, local_fixture):
    airflow.write_config(local_fixture)
    script = """
import runpy, sys
dags = {dag.dag_id: dag for dag in (runpy.run_path(file)["dag"] for file in sys.argv[1:])}
assert not {"torch", "pyspark", "great_expectations", "onnxruntime"} & set(sys.modules)
assert all("On call" in dag.doc_md and all(task.execution_timeout for task in dag.tasks) for dag in dags.values())
nightly = dags["absa_nightly"]
print(nightly.schedule, nightly.timezone.name, nightly.get_task("score").pool)
"""
    stdout = airflow.run_command(sys.executable, "-c", script, *DAGS_DIRECTORY.glob("*.py"))
    assert stdout.splitlines()[-1] == "30 3 * * * Asia/Shanghai absa_gpu"


def test_dag_ids_task_ids_and_parameters_match_release(airflow):
    script = (
        "import json, runpy, sys; dags = [runpy.run_path(path)['dag'] for path in sys.argv[1:]];"
        "print(json.dumps({dag.dag_id: [*dag.task_ids, *dag.params] for dag in dags}))"
    )
    names = json.loads(airflow.run_command(sys.executable, "-c", script, *DAGS_DIRECTORY.glob("*.py")).splitlines()[-1])
    stage_task_ids = {
        "plan",
        "list_sources",
        "prepare",
        "list_shards",
        "score",
        "commit",
        "check_tables",
        "report",
        "account",
    }
    assert set(names["absa_nightly"]) >= stage_task_ids | {"inputs", "source", "dump_date"}
    assert set(names["absa_rescore"]) >= stage_task_ids | {"model"}
    assert set(names["absa_labels"]) >= {"take_in", "announce", "account"}
    assert set(names["absa_retrain"]) >= {"train", "announce", "force"}


def test_spark_task_reports_only_its_own_error(airflow, local_fixture):
    airflow.write_config(local_fixture)
    # This replacement for spark-submit runs the application without a JVM, unless the stage is `killed`.
    spark_submit = local_fixture.temporary_directory / "spark-submit"
    spark_submit.write_text(
        '#!/bin/sh\nuntil [ "${1##*/}" = application.py ]; do shift; done\n'
        '[ "$4" = killed ] && exit 137\nexec "$PYSPARK_DRIVER_PYTHON" "$@"\n'
    )
    spark_submit.chmod(0o755)
    script = """
import sys
from absa_jobs.airflow.operators import SparkStageOperator
from absa_jobs.airflow.settings import load_dag_config
from absa_jobs.pipeline.stage_runner import plan_run
from absa_jobs.pipeline.summary import RunSummary
from absa_jobs.warehouse.catalog import Warehouse

config = load_dag_config()
run_id = plan_run(config, sys.argv[1:])
RunSummary(run_id, {}, {}, errors=["another task"]).write(Warehouse.open(config.warehouse).get_run_directory(run_id))
for stage in ("misspelled", "killed"):
    try:
        SparkStageOperator(task_id=stage, application_args=[run_id, stage]).execute({})
    except Exception as error:
        print("task error:", repr(error))
"""
    stdout = airflow.run_command(
        sys.executable,
        "-c",
        script,
        str(local_fixture.write_dump("d.csv", ROWS)),
        PATH=f"{spark_submit.parent}{os.pathsep}{os.environ['PATH']}",
        AIRFLOW_CONN_ABSA_SPARK='{"conn_type": "spark", "host": "local[1]"}',
    )
    stage_error, killed_error = [line for line in stdout.splitlines() if line.startswith("task error:")]
    assert "unknown stage 'misspelled'" in stage_error
    assert "Error code is: 137" in killed_error
