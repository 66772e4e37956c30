"""The driver's JVM process. pyspark has no public API to redirect its output, to inspect it or to end it."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from absa_jobs.spark.environment import has_passwd_entry

_TERMINATE_TIMEOUT_SECONDS = 5


def launch_jvm(settings: Mapping[str, Any], log_file: Path) -> None:
    """Start the JVM with `settings`, unless it is running. It and its Python workers write to `log_file`."""
    from pyspark import SparkConf, SparkContext
    from pyspark.java_gateway import launch_gateway

    if SparkContext._gateway:
        return
    spark_conf = SparkConf().setAll([(key, str(value)) for key, value in settings.items()])
    if is_submitted():
        gateway = launch_gateway()  # type: ignore[no-untyped-call]
    else:
        earlier_children = set(psutil.Process().children())
        try:
            with log_file.open("ab") as log_stream:
                gateway = launch_gateway(spark_conf, {"stdout": log_stream, "stderr": log_stream})  # type: ignore[no-untyped-call]
        except BaseException:
            # The JVM exits when its stdin is closed, but only if it has completed the handshake with pyspark.
            for child in set(psutil.Process().children()) - earlier_children:
                _terminate_process_tree(child.pid)
            raise
    SparkContext._ensure_initialized(gateway=gateway)
    if not has_passwd_entry():
        # Hadoop's default login fails without a user name.
        user_class = gateway.jvm.org.apache.hadoop.security.UserGroupInformation
        user_class.setLoginUser(user_class.createRemoteUser(os.environ.get("HADOOP_USER_NAME") or str(os.getuid())))


def is_submitted() -> bool:
    """Return whether spark-submit started this process. The JVM is then its parent, and is already running."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def get_jvm_process() -> subprocess.Popen[bytes] | None:
    """Return the JVM that this process started, if any."""
    from pyspark import SparkContext

    return getattr(SparkContext._gateway, "proc", None)


def wait_for_jvm_exit(timeout_seconds: float) -> int | None:
    """Return the return code of this process's JVM, or None if there is none or it runs beyond `timeout_seconds`."""
    with suppress(subprocess.TimeoutExpired):
        if process := get_jvm_process():
            return process.wait(timeout_seconds)
    return None


def terminate_jvm() -> None:
    """End this process's JVM and its workers without a call to it, and reset pyspark so that it can start another."""
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    if not (process := get_jvm_process()):
        return
    if process.poll() is None:
        _terminate_process_tree(process.pid)
    SparkContext._gateway = SparkContext._jvm = SparkContext._active_spark_context = None
    SparkSession._instantiatedSession = SparkSession._activeSession = None


def _terminate_process_tree(pid: int) -> None:
    """Send SIGTERM to the child `pid`, so that Spark deletes its temporary files. Then kill it and its descendants."""
    processes = []
    try:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            root = psutil.Process(pid)
            processes.append(root)
            # A suspended process cannot start a child after the listing.
            root.suspend()
            processes += root.children(recursive=True)
            root.terminate()
            root.resume()
            root.wait(_TERMINATE_TIMEOUT_SECONDS)
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
