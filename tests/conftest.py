"""Test configuration: an offline environment with dummy AWS credentials, and deterministic Hypothesis runs."""

import os

os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    HF_HUB_OFFLINE="1",
    OMP_NUM_THREADS="1",
    SPARK_LOCAL_IP="127.0.0.1",
)
os.environ.pop("ABSA_CONFIG", None)
os.environ.pop("AWS_PROFILE", None)
os.environ.pop("AWS_ENDPOINT_URL_S3", None)
os.environ.pop("SPARK_CONF_DIR", None)
os.environ.pop("HADOOP_CONF_DIR", None)
os.environ.pop("YARN_CONF_DIR", None)

from hypothesis import settings

import absa_schemas  # noqa: F401  Disables telemetry before a test module imports a dependency.

pytest_plugins = ["tests.fixtures"]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    # pytest resets the warning filters for each test, including the one that SparkRunner adds.
    config.addinivalue_line("filterwarnings", "ignore:PySpark does not yet fully support pandas:FutureWarning")
