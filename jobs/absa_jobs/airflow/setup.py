"""The implementation of `absa airflow install` and `absa airflow start`."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from absa_schemas.errors import AbsaError

_DEFAULT_CONFIG = """\
warehouse = "warehouse"
inbox = "inbox"
label_inbox = "label-inbox"

[airflow]
schedule = "0 2 * * *"
timezone = "UTC"
"""
# Without --skip-serve-logs, the scheduler and the triggerer serve logs on every network interface.
_SERVICE_ARGUMENTS: dict[str, list[str]] = {
    "api-server": [],
    "dag-processor": [],
    "scheduler": ["--skip-serve-logs"],
    "triggerer": ["--skip-serve-logs"],
}
_TERMINATE_TIMEOUT_SECONDS = 10
# -P keeps the working directory off sys.path.
_AIRFLOW_COMMAND = (sys.executable, "-P", "-m", "airflow")


def run_airflow(*arguments: str) -> str:
    """Run the Airflow CLI with `arguments` and return its stdout. Raise AbsaError if it fails."""
    result = subprocess.run([*_AIRFLOW_COMMAND, *arguments], capture_output=True, text=True, check=False)
    if result.returncode:
        output_lines = (result.stderr or result.stdout).strip().splitlines()
        last_line = output_lines[-1] if output_lines else ""
        raise AbsaError(f"`airflow {' '.join(arguments[:2])}` failed: {last_line}")
    return result.stdout


def run_airflow_json(*arguments: str) -> Any:
    """Run the Airflow CLI with `--output json` and return the parsed result."""
    # Airflow's log lines precede the JSON line on stdout.
    return json.loads(run_airflow(*arguments, "--output", "json").strip().splitlines()[-1])


def install_dags() -> list[str]:
    """Copy the DAGs into this environment's Airflow, and create the config file, pool and connection if missing.

    Return one message per change.
    """
    from airflow.sdk.configuration import conf

    from absa_jobs.airflow.settings import get_config_path, load_dag_config

    messages = []
    dags_directory = Path(conf.get("core", "dags_folder")).expanduser()
    config_path = get_config_path()
    if not config_path.exists():
        (config_path.parent / "inbox").mkdir(parents=True, exist_ok=True)
        (config_path.parent / "label-inbox").mkdir(exist_ok=True)
        config_path.write_text(_DEFAULT_CONFIG, encoding="utf-8")
        messages.append(f"Wrote {config_path}")
    config = load_dag_config()
    pool = config.airflow.pool
    if pool not in {row["pool"] for row in run_airflow_json("pools", "list")}:
        run_airflow("pools", "set", pool, "1", "Scoring and training jobs that may run at once")
        messages.append(f"Added the pool {pool}, with one slot")
    connection_id = config.airflow.connection
    try:
        run_airflow("connections", "get", connection_id)
    except AbsaError:
        run_airflow("connections", "add", connection_id, "--conn-type", "spark", "--conn-host", config.master)
        messages.append(f"Added the connection {connection_id}, to {config.master}")
    dags_directory.mkdir(parents=True, exist_ok=True)
    for file in metadata.files("absa-pipeline") or ():
        if file.match("share/absa/dags/*.py"):
            installed_path = shutil.copy(str(file.locate()), dags_directory)
            messages.append(f"Wrote {installed_path}")
    return messages


@contextmanager
def run_services(home: Path, port: int) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Start Airflow in `home`, on loopback, with the DAGs installed. Yield its processes, and stop them on exit."""
    if not find_spec("airflow"):
        raise ModuleNotFoundError(name="airflow")
    if is_port_open(port):
        raise AbsaError(f"port {port} is in use. Choose another with --port.")
    (home / "logs").mkdir(parents=True, exist_ok=True)
    password_file = get_password_file(home)
    os.environ |= {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{port}",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "AIRFLOW__CORE__PARALLELISM": "4",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(password_file),
    }
    if not password_file.exists():
        password_file.touch(0o600)
        password_file.write_text(json.dumps({"admin": secrets.token_urlsafe(12)}))
    run_airflow("db", "migrate")
    install_dags()
    with ExitStack() as stack:
        processes = []
        for service, arguments in _SERVICE_ARGUMENTS.items():
            log_file = stack.enter_context((home / f"logs/{service}.log").open("ab"))
            command = [*_AIRFLOW_COMMAND, service, *arguments]
            process = subprocess.Popen(command, stdout=log_file, stderr=log_file, start_new_session=True)
            processes.append(process)
            stack.callback(stop_process_group, process)
        while not is_port_open(port):
            require_services_running(processes, home)
            time.sleep(0.5)
        yield processes


def get_password_file(home: Path) -> Path:
    return home / "passwords.json"


def require_services_running(processes: list[subprocess.Popen[bytes]], home: Path) -> None:
    """Raise AbsaError if any of the `processes` from `run_services` has exited."""
    for service, process in zip(_SERVICE_ARGUMENTS, processes, strict=True):
        if process.poll() is not None:
            raise AbsaError(
                f"Airflow's {service} exited with status {process.returncode}. See {home}/logs/{service}.log."
            )


def stop_process_group(process: subprocess.Popen[bytes]) -> None:
    """Terminate `process`, wait for it up to a timeout, then kill the rest of its process group."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_TERMINATE_TIMEOUT_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def is_port_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
