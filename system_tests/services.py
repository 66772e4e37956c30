"""The servers of docker/compose.yaml as native processes on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from absa_jobs.airflow.setup import is_port_open, stop_process_group
from absa_jobs.spark.java import configure_java_environment
from absa_jobs.storage.location import Location
from absa_jobs.storage.s3_client import get_s3_client

_START_TIME = time.monotonic()


def log_progress(message: str) -> None:
    print(f"{time.monotonic() - _START_TIME:4.0f} s  {message}", flush=True)


def wait_until[T](
    description: str, condition: Callable[[], T | None], timeout_seconds: float = 900, poll_seconds: float = 0.5
) -> T:
    """Poll `condition` and return its first truthy result. Exit the process after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            sys.exit(f"Timed out after {timeout_seconds} s waiting for {description}.")
        time.sleep(poll_seconds)
    return result


def find_free_port() -> int:
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return int(probe_socket.getsockname()[1])


class ServiceLauncher:
    """A launcher of servers that log to `work_directory` and are stopped when `stack` closes."""

    def __init__(self, stack: ExitStack, work_directory: Path) -> None:
        self._stack = stack
        self._work_directory = work_directory

    def _start_process(self, name: str, *command: object, port: int, **popen_options: Any) -> subprocess.Popen[bytes]:
        """Start `command` and wait until it listens on `port`."""
        log_file = self._stack.enter_context((self._work_directory / f"{name}.log").open("wb"))
        process = subprocess.Popen(
            list(map(str, command)), stdout=log_file, stderr=log_file, start_new_session=True, **popen_options
        )
        self._stack.callback(stop_process_group, process)
        wait_until(f"{name}; see {log_file.name}", lambda: is_port_open(port), timeout_seconds=120)
        return process

    def start_seaweedfs(self) -> Location:
        """Start an S3 server, set the AWS environment variables to use it, and return a new bucket."""
        executable = shutil.which("weed")
        if not executable:
            sys.exit("SeaweedFS's `weed` is not on the PATH. Install seaweedfs from conda-forge.")
        data_directory = self._work_directory / "s3"
        port = find_free_port()
        data_directory.mkdir()
        port_options = []
        for component in ("master", "volume", "filer"):
            port_options += [f"-{component}.port={find_free_port()}", f"-{component}.port.grpc={find_free_port()}"]
        for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
            os.environ.pop(name, None)
        os.environ |= {
            "AWS_ACCESS_KEY_ID": "system-test",
            "AWS_SECRET_ACCESS_KEY": "system-test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        }
        command = [executable, "server", f"-dir={data_directory}", "-volume.max=30"]
        options = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.volumeSizeLimitMB=512"]
        s3_options = ["-s3", "-s3.port.iceberg=0", f"-s3.port={port}", f"-s3.port.grpc={find_free_port()}"]
        self._start_process("seaweedfs", *command, *options, *port_options, *s3_options, port=port)
        get_s3_client().create_bucket(Bucket="absa")
        return Location("s3://absa")

    def start_postgres(self) -> str:
        """Start PostgreSQL and return its SQLAlchemy URL."""
        search_directories = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
        initdb = shutil.which("initdb", path=os.pathsep.join(search_directories))
        if not initdb:
            sys.exit("`initdb` is not on the PATH or under /usr/lib/postgresql. Install PostgreSQL's server.")
        data_directory = self._stack.enter_context(tempfile.TemporaryDirectory())
        port = find_free_port()
        # PostgreSQL cannot run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(data_directory, user)
        subprocess.run(
            [initdb, "-A", "trust", "-U", "airflow", data_directory], user=user, check=True, capture_output=True
        )
        command = [Path(initdb).with_name("postgres"), "-D", data_directory, "-h", "127.0.0.1", "-p", port, "-k", ""]
        self._start_process("postgres", *command, port=port, user=user)
        return f"postgresql+psycopg2://airflow@127.0.0.1:{port}/postgres"

    def start_spark(self, worker_count: int) -> tuple[str, list[subprocess.Popen[bytes]]]:
        """Start a standalone cluster of single-core workers. Return the master URL and the worker processes."""
        configure_java_environment()
        os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
        environment = os.environ | {"SPARK_MASTER_OPTS": "-Dspark.master.rest.enabled=false"}

        def start_daemon(name: str, class_name: str, port: int, *arguments: object) -> subprocess.Popen[bytes]:
            command = [Path(sys.executable).with_name("spark-class"), f"org.apache.spark.deploy.{class_name}"]
            address_options = ["--host", "127.0.0.1", "--port", port, "--webui-port", find_free_port()]
            return self._start_process(name, *command, *address_options, *arguments, port=port, env=environment)

        master_port = find_free_port()
        start_daemon("master", "master.Master", master_port)
        master_url = f"spark://127.0.0.1:{master_port}"
        workers = []
        for index in range(worker_count):
            name = f"worker-{index}"
            worker_options = ["-c", 1, "-m", "2g", "-d", self._work_directory / name]
            workers.append(start_daemon(name, "worker.Worker", find_free_port(), *worker_options, master_url))
        return master_url, workers
