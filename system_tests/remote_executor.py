"""`with_opinions(model=DIRECTORY)` through Spark Connect, on an executor that docker/executor-entrypoint.sh starts.

The executor gets the variables of a Kubernetes pod and has no writable home directory. Everything is on loopback.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from absa_jobs.airflow.setup import stop_process_group
from absa_jobs.spark.environment import configure_spark_environment
from absa_models.spec import BUNDLED_DIRECTORY, SPEC_FILE
from system_tests.services import find_free_port, log_progress

_ENTRYPOINT = Path(__file__).parents[1] / "docker/executor-entrypoint.sh"
_CLIENT_SCRIPT = """
import shutil, sys
from pyspark.sql import SparkSession
from absa_jobs import with_opinions

texts = SparkSession.builder.remote(sys.argv[1]).getOrCreate().range(0, 1, 1, 1).selectExpr("'物流很快' text")
scored = with_opinions(with_opinions(texts, model=sys.argv[2]), model=sys.argv[2], output="repeated")
shutil.rmtree(sys.argv[2])
(row,) = scored.collect()
assert row.absa == row.repeated and row.absa.model_version == "uploaded" and row.absa.opinions, row
"""


def start_driver(connect_port: int) -> SparkSession:
    """Return a session with a Spark Connect server, on a cluster that has no worker of its own."""
    configure_spark_environment()
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    settings: dict[str, Any] = {
        "spark.master": "local-cluster[0,1,1024]",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": connect_port,
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def build_pod_environment(session: SparkSession) -> dict[str, str]:
    """Return the environment of an executor pod of `session`."""
    jvm: Any = session.sparkContext._jvm
    jvm_options = jvm.org.apache.spark.launcher.JavaModuleOptions.defaultModuleOptions().split()
    return {
        **os.environ,
        **{f"SPARK_JAVA_OPT_{index}": option for index, option in enumerate(jvm_options)},
        "HOME": "/dev/null/home",
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "SPARK_APPLICATION_ID": session.sparkContext.applicationId,
        "SPARK_DRIVER_URL": f"spark://CoarseGrainedScheduler@127.0.0.1:{session.conf.get('spark.driver.port')}",
        "SPARK_EXECUTOR_CORES": "1",
        "SPARK_EXECUTOR_ID": "1",
        "SPARK_EXECUTOR_MEMORY": "1024m",
        "SPARK_EXECUTOR_POD_IP": "127.0.0.1",
        "SPARK_EXECUTOR_POD_NAME": "absa-exec-1",
        "SPARK_RESOURCE_PROFILE_ID": "0",
    }


def main() -> None:
    with ExitStack() as stack:
        work_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        spec_file = shutil.copytree(BUNDLED_DIRECTORY / "zh", work_directory / "model") / SPEC_FILE
        spec_file.write_text(json.dumps(json.loads(spec_file.read_bytes()) | {"version": "uploaded"}))
        connect_port = find_free_port()
        session = stack.enter_context(start_driver(connect_port))
        executor = subprocess.Popen(
            [_ENTRYPOINT, "executor"], env=build_pod_environment(session), cwd=work_directory, start_new_session=True
        )
        stack.callback(stop_process_group, executor)
        client_arguments = [f"sc://127.0.0.1:{connect_port}", str(spec_file.parent)]
        subprocess.run([sys.executable, "-c", _CLIENT_SCRIPT, *client_arguments], check=True, timeout=120)
    log_progress("The executor scored with the uploaded model.")


if __name__ == "__main__":
    main()
