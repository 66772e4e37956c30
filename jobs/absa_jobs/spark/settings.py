"""Spark settings for local and cluster masters."""

import os
import re
import tempfile
from typing import Any

from absa_jobs.config import Config
from absa_jobs.spark.environment import JVM_OPTION_VARIABLES, has_passwd_entry
from absa_jobs.spark.java import find_java, get_class_archive_path
from absa_schemas.errors import AbsaError

JAVA_OPTIONS_KEY = "spark.driver.extraJavaOptions"
_IVY_DIRECTORY_KEY = "spark.jars.ivy"
_COLLECTOR_OPTIONS = "-XX:+UseSerialGC -Xmn64m"
FAST_STARTUP_JVM_OPTIONS = f"-XX:TieredStopAtLevel=1 -XX:-UsePerfData {_COLLECTOR_OPTIONS}"
"""In local mode the JVM only forwards batches, so it is tuned for fast startup and low memory use."""
_BASE_SETTINGS: dict[str, Any] = {
    "spark.app.name": "absa",
    "spark.log.level": "WARN",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "20000",
    "spark.executorEnv.PYTHONSAFEPATH": "1",
}
_LOCAL_SETTINGS = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.python.daemon.module": "absa_jobs.spark.worker_daemon",
    # Several workers are idle at any time. With Arrow's default allocator, each would retain its peak memory.
    "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
}


def is_local_master(master: str) -> bool:
    """Return whether `master` runs tasks in the driver's JVM. This is False for `local-cluster`."""
    return re.fullmatch(r"local(\[.*\])?", master) is not None


def validate_spark_settings(config: Config) -> None:
    """Raise AbsaError if Java is missing, or if `config.spark` requests GPU resources from a local master."""
    find_java()
    gpu_keys = [key for key in config.spark if ".resource.gpu." in key]
    if is_local_master(config.master) and gpu_keys:
        raise AbsaError(
            f"{gpu_keys[0]} makes Spark wait indefinitely under the master {config.master}. "
            "Remove it from [spark], and set device = 'cuda'."
        )


def build_spark_settings(config: Config) -> dict[str, Any]:
    """Return the default settings for `config.master`, overridden by `config.spark`."""
    validate_spark_settings(config)
    settings = dict(_BASE_SETTINGS)
    if not has_passwd_entry():
        # Java's home directory is then "?", and spark-submit rejects a relative Ivy directory even if it is unused.
        settings[_IVY_DIRECTORY_KEY] = f"{tempfile.gettempdir()}/absa-ivy-{os.getuid()}"
    if config.master.startswith("local"):
        settings |= _LOCAL_SETTINGS | {JAVA_OPTIONS_KEY: _build_local_jvm_options(config)}
    return settings | config.spark


def _build_local_jvm_options(config: Config) -> str:
    """Return the fast startup options, without a garbage collector if the user selects one: Java rejects two."""
    user_options = [os.environ.get(variable, "") for variable in JVM_OPTION_VARIABLES]
    user_options.append(str(config.spark.get("spark.driver.defaultJavaOptions", "")))
    jvm_options = FAST_STARTUP_JVM_OPTIONS
    if re.search(r"-XX:\+Use\w+GC\b", " ".join(user_options)):
        jvm_options = jvm_options.replace(_COLLECTOR_OPTIONS, "")
    archive_path = get_class_archive_path()
    if archive_path.exists():
        jvm_options += f' "-XX:SharedArchiveFile={archive_path}"'
    return jvm_options


def build_launch_settings(config: Config) -> dict[str, Any]:
    """Return the settings that spark-submit needs before the JVM starts.

    The other settings may contain credentials, so they are excluded from its command line.
    """
    settings = build_spark_settings(config)
    return {key: value for key, value in settings.items() if key.startswith(("spark.driver.", _IVY_DIRECTORY_KEY))}
