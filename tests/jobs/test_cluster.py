"""Tests with executors in separate processes, and GPUs reported by a fake discovery script."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from absa_jobs.config import Config
from absa_jobs.spark.java import get_class_archive_path
from absa_jobs.spark.settings import validate_spark_settings
from absa_models.spec import BUNDLED_DIRECTORY
from absa_schemas.errors import AbsaError

DRIVER_SCRIPT = """
import json, shutil, sys
from dataclasses import replace
from pathlib import Path
from absa_jobs.config import Config
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.spark.session import SparkRunner, unwrap_executor_errors
from absa_jobs.storage.location import Location
from absa_jobs.scoring.udf import build_prediction_column
from absa_schemas.errors import AbsaError

directory = Path(sys.argv[1])
settings = {
    "spark.worker.resource.gpu.amount": 2,
    "spark.worker.resource.gpu.discoveryScript": str(directory / "gpus.sh"),
    "spark.executor.resource.gpu.amount": 2,
    "spark.task.resource.gpu.amount": 0.5,
}
config = Config(master="local-cluster[1,4,1024]", spark=settings, model=str(directory / "model"))
spark_runner = SparkRunner(config, directory / "spark.log", Location.parse(directory))
inference_config = InferenceConfig.from_config(config).distribute_models(spark_runner.session)
shutil.rmtree(directory / "model")

class CpuInferenceConfig(InferenceConfig):
    def load_model(self, threads=0):
        from pyspark import TaskContext
        (directory / f"task-{TaskContext.get().partitionId()}").write_text(self.device)
        return InferenceConfig(self.model_paths, "cpu", self.versions).load_model(threads)

texts = spark_runner.session.range(0, 4, 1, 4).selectExpr("'物流很快' text")
cpu_config = CpuInferenceConfig(**vars(inference_config))
rows = texts.select(build_prediction_column(texts.text, cpu_config).alias("prediction")).collect()
try:
    with unwrap_executor_errors("the log"):
        texts.limit(1).select(build_prediction_column(texts.text, inference_config)).collect()
except AbsaError as error:
    print(json.dumps({"versions": [row.prediction.model_version for row in rows], "error": str(error)}))
"""


def test_tasks_use_assigned_gpus_and_distributed_model(tmp_path):
    (tmp_path / "gpus.sh").write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["93", "95"]}'\n""")
    (tmp_path / "gpus.sh").chmod(0o755)
    spec_file = shutil.copytree(BUNDLED_DIRECTORY / "zh", tmp_path / "model") / "model.json"
    spec_file.write_text(json.dumps(json.loads(spec_file.read_bytes()) | {"version": "distributed"}))
    result = json.loads(subprocess.check_output([sys.executable, "-c", DRIVER_SCRIPT, tmp_path], timeout=300))
    assert result["versions"] == ["distributed"] * 4
    assert sorted(file.read_text() for file in tmp_path.glob("task-*")) == ["cuda:93"] * 2 + ["cuda:95"] * 2
    assert "device cuda:9" in result["error"]
    assert "GPUs are usable here" in result["error"]


def test_validate_spark_settings_rejects_gpu_request_on_local_master():
    settings = {"spark.task.resource.gpu.amount": 1}
    with pytest.raises(AbsaError, match="wait indefinitely"):
        validate_spark_settings(Config(master="local[2]", spark=settings))
    validate_spark_settings(Config(master="spark://127.0.0.1:7077", spark=settings))


def test_jvm_maps_class_archive(spark):
    archive_path = get_class_archive_path()
    if not archive_path.exists() and not os.environ.get("CI"):
        pytest.skip(f"{archive_path} does not exist. Run `make setup` to create it.")
    memory_maps = Path(f"/proc/{spark.sparkContext._gateway.proc.pid}/maps").read_text()
    assert str(archive_path.resolve()) in memory_maps
