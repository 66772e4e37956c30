"""The operator that submits one pipeline stage as a Spark job."""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import Connection, Context
from airflow.sdk.exceptions import AirflowException

from absa_jobs.airflow.settings import fail_without_retry, get_config_path, load_dag_config
from absa_schemas.errors import AbsaError


class SparkStageOperator(SparkSubmitOperator):
    """A spark-submit task whose `application_args` are a run id, a stage name and the stage's arguments."""

    def __init__(self, **options: Any) -> None:
        application = str(Path(__file__).with_name("application.py"))
        options |= {
            "application": application,
            "conn_id": load_dag_config().airflow.connection,
            "deploy_mode": "client",
        }
        super().__init__(**options)

    def execute(self, context: Context) -> None:
        from absa_jobs.spark.environment import configure_spark_environment
        from absa_jobs.spark.settings import build_launch_settings

        assert self.application_args
        with fail_without_retry():
            config = load_dag_config()
            config = config.model_copy(update={"master": resolve_master(config.airflow.connection)})
            require_kubernetes_provider(config.master)
            self.conf = build_launch_settings(config)
            configure_spark_environment()
        # A scheduler started by absolute path does not have its virtual environment on PATH.
        os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"
        os.environ |= {"ABSA_CONFIG": str(get_config_path()), "PYSPARK_DRIVER_PYTHON": sys.executable}
        self.application_args = [config.master, *self.application_args]
        # run.json is shared by all tasks and attempts of a run. In client mode the driver runs on this machine.
        with tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="absa-error-") as error_file:
            os.environ["ABSA_ERROR_FILE"] = error_file.name
            try:
                super().execute(context)
            except AirflowException:
                if message := error_file.read():
                    raise AirflowException(message) from None
                raise


def require_kubernetes_provider(master: str) -> None:
    """Raise AbsaError if SparkSubmitHook needs Airflow's Kubernetes provider for `master`, and it is missing."""
    # The hook applies this test, so it also matches a standalone master with k8s in its host name.
    if "k8s" not in master:
        return
    try:
        import_module("airflow.providers.cncf.kubernetes.kube_client")
    except ImportError:
        raise AbsaError(
            f"the master {master} requires Airflow's Kubernetes provider. On each Airflow worker, run: "
            'pip install "apache-airflow-providers-apache-spark[cncf-kubernetes]"'
        ) from None


def resolve_master(connection_id: str) -> str:
    """Return the Spark master URL of the connection `connection_id`.

    Raise AbsaError if it is missing, unreadable or has no host, where SparkSubmitOperator would default to YARN.
    """
    try:
        connection = Connection.get(connection_id)
    except AirflowException, ValueError:
        connection = None
    if not connection or not connection.host:
        raise AbsaError(
            f"the connection {connection_id} is missing or names no Spark master. Run `absa airflow install`, or add "
            'it as {"conn_type": "spark", "host": "local[*]"}, with your master as the host.'
        )
    if not connection.port:
        return str(connection.host)
    scheme = "" if "://" in connection.host else f"{connection.conn_type}://"
    return f"{scheme}{connection.host}:{connection.port}"
