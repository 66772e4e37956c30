"""Tests of the DAGs' tasks against Airflow's limits and optional providers, without a database or a JVM."""

import os
import subprocess
import sys

SCRIPT = """
import sys
from unittest.mock import patch
from absa_jobs.airflow import application, operators, tasks

with patch.object(tasks, "_open_runner") as open_runner:
    open_runner().list_sources.return_value = sources = [f"shop-{index:04}" for index in range(2500)]
    open_runner().count_shards.return_value = 5000
    prepare_arguments = tasks.list_sources.function("run")
    score_arguments = tasks.list_shards.function("run")
assert score_arguments == [["run", "score", str(index), "1024"] for index in range(1024)]
assert len(prepare_arguments) == 1024
with patch.object(application, "StageRunner") as runner_class, patch.object(application, "load_config"):
    for arguments in prepare_arguments:
        application.main("local", *arguments)
assert sorted(call.args for call in runner_class().ingest_source.call_args_list) == [(source,) for source in sources]

sys.modules["airflow.providers.cncf.kubernetes.kube_client"] = None
with patch.object(operators, "resolve_master", return_value="k8s://https://127.0.0.1:1"):
    try:
        operators.SparkStageOperator(task_id="commit", application_args=["run", "commit"]).execute({})
    except Exception as error:
        print(repr(error))
"""


def test_tasks_respect_max_map_length_and_name_missing_kubernetes_provider(tmp_path):
    (tmp_path / "absa.toml").write_text('warehouse = "warehouse"')
    environment = os.environ | {"AIRFLOW_HOME": str(tmp_path)}
    stdout = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, text=True)
    assert "AirflowFailException" in stdout
    assert "apache-spark[cncf-kubernetes]" in stdout
