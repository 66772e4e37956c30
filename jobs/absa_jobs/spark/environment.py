"""The environment variables and the user account with which Spark's launcher scripts run."""

import logging
import os
import pwd
import warnings
from importlib.metadata import version
from pathlib import Path

from absa_jobs.spark.java import configure_java_environment

log = logging.getLogger(__name__)
JVM_OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "SPARK_SUBMIT_OPTS")
_IGNORED_VARIABLES = (
    "PYSPARK_SUBMIT_ARGS",
    "SPARK_REMOTE",
    "SPARK_API_MODE",
    "SPARK_CONNECT_MODE",
    "SPARK_CONNECT_MODE_ENABLED",
)
"""These would replace the configured master, or select Spark Connect, which has no RDD API."""


def configure_spark_environment() -> None:
    """Update `os.environ` so that Spark starts the right Java and jars, and Python imports no working directory."""
    configure_java_environment()
    for variable in _IGNORED_VARIABLES:
        # spark-submit itself sets SPARK_CONNECT_MODE=0.
        if os.environ.pop(variable, "") not in ("", "0"):
            log.warning("Ignoring %s. Spark's settings belong under [spark] in absa.toml.", variable)
    spark_home = os.environ.pop("SPARK_HOME", "")
    minor_version = ".".join(version("pyspark").split(".")[:2])
    if spark_home and any(Path(spark_home, "jars").glob(f"spark-core_*-{minor_version}.*.jar")):
        os.environ["SPARK_HOME"] = spark_home
    elif spark_home:
        log.warning("Ignoring SPARK_HOME=%s, which is not an installation of Spark %s.", spark_home, minor_version)
    # Workers start with `python -m`, which would otherwise put the working directory first on sys.path.
    os.environ["PYTHONSAFEPATH"] = "1"


def has_passwd_entry() -> bool:
    """Return whether the user id has a name and a home directory. In a container it often has neither."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return False
    return True


def ignore_pandas_warning() -> None:
    """Hide pyspark's warning about pandas 3. There a null string is NaN, which the model treats as an empty text."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
