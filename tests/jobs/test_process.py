"""Tests of the `absa` process: its environment, its standard streams, its signals and its JVM."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from absa_jobs.config import Config
from absa_jobs.spark.environment import configure_spark_environment
from absa_jobs.spark.session import unwrap_executor_errors
from absa_jobs.spark.settings import JAVA_OPTIONS_KEY, build_spark_settings
from absa_schemas.errors import AbsaError
from absa_schemas.telemetry import TELEMETRY_OPT_OUTS

ABSA_EXECUTABLE = Path(sys.executable).with_name("absa")
UNKNOWN_USER_COMMAND = ["unshare", "--user", "--map-user=54321", "--map-group=54321"]
SPARK_JOB = """
import time
from pathlib import Path
from absa_jobs.config import Config
from absa_jobs.spark.session import SparkRunner, unwrap_executor_errors

def block_task(path):
    Path(path).touch()
    time.sleep(300)

def run_command(options):
    runner = SparkRunner(Config(master="local[1]"), Path("spark.log"))
    try:
        with unwrap_executor_errors(runner.log_name):
            runner.map_tasks("Blocking", block_task, ["ready"])
    finally:
        runner.close()
"""
FAKE_JAVA_JOB = SPARK_JOB + "import sys; sys.prefix = str(Path.cwd())\n"
"""`find_java` prefers java/bin/java under `sys.prefix`."""
MAIN_CALL = """
import signal, sys
from absa_jobs.cli import dump_commands, main
signal.signal(signal.SIGINT, signal.SIG_DFL)  # A test run in the background inherits SIG_IGN.
dump_commands.rescore_reviews = run_command
sys.exit(main.main(["rescore"]))
"""


@contextmanager
def start_command(source, directory, **popen_options):
    """Run the function `run_command` in `source` as a subcommand. On exit, kill the processes that it left."""
    (directory / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(directory / "tmp"), "SPARK_LOCAL_DIRS": str(directory / "tmp")}
    command = [sys.executable, "-c", source + MAIN_CALL]
    options = {"cwd": directory, "env": environment, "stderr": subprocess.PIPE, "text": True} | popen_options
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            for member in list_session_processes(process):
                member.kill()


def list_session_processes(leader):
    """Return the live processes in the session of `leader`, which include its orphaned descendants."""
    members = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                members.append(process)
    return members


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def write_fake_java(directory, version, body):
    java = directory / "java/bin/java"
    java.parent.mkdir(parents=True)
    java.write_text(f'#!/bin/sh\n[ "$1" = -version ] && echo \'openjdk version "{version}"\' >&2 && exit\n{body}\n')
    java.chmod(0o755)


def read_last_message(process):
    """Wait for `process`, and return the one line that it printed after the Spark start message."""
    start_message, *messages = process.communicate(timeout=60)[1].splitlines()
    assert start_message.startswith("Starting Spark")
    assert len(messages) == 1, "\n".join(messages)
    return messages[0]


@pytest.fixture
def broken_pipe():
    """The write descriptor of a pipe that has no reader."""
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    yield write_descriptor
    os.close(write_descriptor)


def test_run_publishes_and_reports_rejected_file_in_misconfigured_environment(tmp_path, broken_pipe):
    (tmp_path / "good.csv").write_text("text\n物流很快\n", encoding="utf-8")
    (tmp_path / "bad.csv").write_text("price\n1\n")
    (tmp_path / "random.py").write_text("raise SystemExit('random.py was imported')")
    (tmp_path / "home").mkdir()
    environment = {
        name: value for name, value in os.environ.items() if name not in TELEMETRY_OPT_OUTS and "XDG_" not in name
    }
    environment.pop("PYTHONSAFEPATH", None)
    environment |= {
        "HOME": str(tmp_path / "home"),
        "JAVA_TOOL_OPTIONS": "-XX:+UseG1GC",
        "SPARK_HOME": str(tmp_path / "removed"),
        "SPARK_CONNECT_MODE_ENABLED": "1",
        "PYSPARK_SUBMIT_ARGS": "--jars removed.jar",
        "PYSPARK_PYTHON": str(tmp_path / "removed/python"),
    }
    command = [ABSA_EXECUTABLE, "run", "good.csv", "bad.csv", "--warehouse", "w"]
    # Some containers forbid user namespaces. The other settings are still tested there.
    if shutil.which("unshare") and not subprocess.run([*UNKNOWN_USER_COMMAND, "true"], capture_output=True).returncode:
        command = UNKNOWN_USER_COMMAND + command
    process = subprocess.run(
        command, cwd=tmp_path, env=environment, stdout=broken_pipe, stderr=subprocess.PIPE, text=True
    )
    (error_line,) = [line for line in process.stderr.splitlines() if line.startswith("error:")]
    assert "bad.csv" in error_line
    assert process.returncode == 1
    assert list(tmp_path.glob("w/tables/opinions/**/*.parquet", recurse_symlinks=True))
    assert "Ignoring SPARK_HOME" in process.stderr
    assert "FutureWarning" not in process.stderr + next(tmp_path.glob("w/runs/*/spark.log")).read_text()
    assert not [path for path in (tmp_path / "home").rglob("*") if "microsoft" in path.name.lower()]


def test_spark_home_of_installed_version_is_used(monkeypatch):
    import pyspark

    monkeypatch.setattr(os, "environ", os.environ | {"SPARK_HOME": pyspark.__path__[0]})
    configure_spark_environment()
    assert os.environ["SPARK_HOME"] == pyspark.__path__[0]


@pytest.mark.parametrize("variable", ["JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "SPARK_SUBMIT_OPTS"])
def test_garbage_collector_in_environment_replaces_default(monkeypatch, variable):
    monkeypatch.setenv(variable, "-Xss2m -XX:+UseZGC")
    assert "SerialGC" not in build_spark_settings(Config())[JAVA_OPTIONS_KEY]


@pytest.mark.parametrize(
    ("version", "body", "expected_message"),
    [
        ("1.8.0_402", "exit 1", "is Java 8, and Spark needs Java 17"),
        (
            "17.0.1",
            "echo 'Picked up JAVA_TOOL_OPTIONS: -XX:+X' >&2; echo \"Unrecognized VM option 'X'\" >&2; exit 1",
            "local[1]: Unrecognized VM option 'X'.",
        ),
    ],
)
def test_startup_failure_names_cause(tmp_path, version, body, expected_message):
    write_fake_java(tmp_path, version, body)
    with start_command(FAKE_JAVA_JOB, tmp_path) as process:
        assert expected_message in read_last_message(process)
        assert process.returncode == 1


def test_startup_failure_names_virtual_memory_limit(tmp_path):
    def limit_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2_000_000 * 1024,) * 2)

    with start_command(SPARK_JOB, tmp_path, preexec_fn=limit_memory) as process:
        message = read_last_message(process)
    assert "ulimit -v 2000000" in message
    assert "Java 17" not in message


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_startup_leaves_no_process(tmp_path, signal_number):
    write_fake_java(tmp_path, "17.0.1", "touch ready; sleep 300")
    with start_command(FAKE_JAVA_JOB, tmp_path) as process:
        wait_until((tmp_path / "ready").exists)
        process.send_signal(signal_number)
        assert read_last_message(process).startswith("Interrupted.")
        assert process.returncode == 128 + signal_number
        wait_until(lambda: not list_session_processes(process), timeout_seconds=2)


def test_interrupt_during_job_leaves_no_process_or_temporary_file(tmp_path):
    with start_command(SPARK_JOB, tmp_path) as process:
        wait_until((tmp_path / "ready").exists)
        os.killpg(process.pid, signal.SIGINT)
        assert read_last_message(process).startswith("Interrupted.")
        assert process.returncode == 130
        wait_until(lambda: not list_session_processes(process), timeout_seconds=2)
    assert list((tmp_path / "tmp").iterdir()) == []


def test_killed_jvm_is_reported_in_one_line(tmp_path):
    with start_command(SPARK_JOB, tmp_path) as process:
        wait_until((tmp_path / "ready").exists)
        (jvm,) = psutil.Process(process.pid).children()
        jvm.kill()
        assert read_last_message(process).startswith("error: Spark's JVM was killed by SIGKILL")
        assert process.returncode == 1
        wait_until(lambda: not list_session_processes(process), timeout_seconds=10)


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        ("raise MemoryError", "ran out of memory"),
        ("import os; os.kill(os.getpid(), 9)", "worker crashed or was killed"),
        ("raise OSError(28, 'No space left on device')", "no space left on the device"),
    ],
)
def test_worker_failure_is_reported_in_one_line(spark, statement, expected_message):
    with pytest.raises(AbsaError, match=expected_message) as error_info, unwrap_executor_errors("the log"):
        spark.sparkContext.parallelize([statement], 1).map(lambda source: exec(source)).collect()
    assert "\n" not in str(error_info.value)


PRINTING_COMMAND = """
import sys
def run_command(options):
    print("x" * 100_000, flush=True)
    print("completed", file=sys.stderr)
    return 3
"""


@pytest.mark.parametrize(
    ("redirection", "expected_status", "expected_stderr"),
    [
        ("", 3, "completed\n"),
        ("2>&1", 3, ""),
        ("<&- >&-", 3, "completed\n"),
        (">&- 2>&-", 3, ""),
        (">/dev/full", 1, "error: the output cannot be written: No space left on device\n"),
    ],
)
def test_exit_status_with_unusable_output(broken_pipe, redirection, expected_status, expected_stderr):
    command = ["sh", "-c", f'exec "$@" {redirection}', "-", sys.executable, "-c", PRINTING_COMMAND + MAIN_CALL]
    process = subprocess.run(command, stdout=broken_pipe, stderr=subprocess.PIPE, text=True)
    assert (process.returncode, process.stderr) == (expected_status, expected_stderr)


def test_predict_stops_silently_on_broken_pipe(broken_pipe):
    process = subprocess.run([ABSA_EXECUTABLE, "predict", "物流很快"], stdout=broken_pipe, stderr=subprocess.PIPE)
    assert (process.returncode, process.stderr) == (0, b"")


@pytest.mark.parametrize("package", ["absa_jobs", "absa_models", "absa_schemas"])
def test_import_overrides_telemetry_variables(package):
    script = f"""
import os
from huggingface_hub import constants
assert not constants.HF_HUB_DISABLE_TELEMETRY
import {package}
print(constants.HF_HUB_DISABLE_TELEMETRY, os.environ["ORT_DISABLE_TELEMETRY"], os.environ["GX_ANALYTICS_ENABLED"])
"""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name and "TRACK" not in name}
    environment |= {"ORT_DISABLE_TELEMETRY": "0", "GX_ANALYTICS_ENABLED": "true"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).split() == [b"True", b"1", b"false"]
