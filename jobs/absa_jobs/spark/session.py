"""A lazily started Spark session that logs to a file."""

import logging
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from absa_jobs.config import Config
from absa_jobs.spark.environment import configure_spark_environment, ignore_pandas_warning
from absa_jobs.spark.failures import describe_job_failure, describe_startup_failure
from absa_jobs.spark.jvm import get_jvm_process, is_submitted, launch_jvm, terminate_jvm, wait_for_jvm_exit
from absa_jobs.spark.settings import build_spark_settings, is_local_master
from absa_jobs.storage.location import Location
from absa_schemas.errors import AbsaError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)
_PROGRESS_LOG_INTERVAL_SECONDS = 30


class SparkRunner:
    """Runs Python functions on executors. Only task descriptions and counts pass through the driver."""

    def __init__(self, config: Config, log_file: Path, shared: Location | None = None) -> None:
        """Create a runner without starting Spark. The executors must have access to the directory `shared`."""
        self._config = config
        self._log_file = log_file
        self._shared_directory = shared
        self._owned_session: SparkSession | None = None
        # Under spark-submit the JVM is already running, and logs to the submitting process.
        self.log_name = "the task's log" if is_submitted() else str(log_file)

    @cached_property
    def session(self) -> SparkSession:
        from pyspark.errors import PySparkException
        from pyspark.sql import SparkSession

        ignore_pandas_warning()
        with suppress(PySparkException):
            return SparkSession.active()
        self._owned_session = self._start_session()
        if self._shared_directory and not is_local_master(self._config.master):
            self._verify_executors(self._owned_session, self._shared_directory / f"{uuid.uuid4().hex}.probe")
        return self._owned_session

    def _start_session(self) -> SparkSession:
        """Return a new session. If it fails or is interrupted, no JVM is left running."""
        from pyspark.sql import SparkSession

        master = self._config.master
        settings = build_spark_settings(self._config) | {"spark.master": master}
        if not is_submitted():
            configure_spark_environment()
            self._log_file.parent.mkdir(parents=True, exist_ok=True)
        if master.startswith("local"):
            os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
        elif python_executable := settings.get("spark.pyspark.python"):
            os.environ["PYSPARK_PYTHON"] = python_executable
        _silence_py4j_logs()
        interrupt_handler = signal.getsignal(signal.SIGINT)
        log.info("Starting Spark; its log is %s", self.log_name)
        try:
            launch_jvm(settings, self._log_file)
            return SparkSession.builder.config(map=settings).getOrCreate()
        except Exception as error:
            launcher_output = self._log_file.read_text("utf-8", "replace") if self._log_file.exists() else ""
            cause = describe_startup_failure(error, launcher_output)
            raise AbsaError(f"Spark did not start on {master}: {cause} See {self.log_name}.") from None
        finally:
            # pyspark installs a SIGINT handler that calls the JVM over the connection that the signal interrupted.
            if signal.getsignal(signal.SIGINT) is not interrupt_handler:
                signal.signal(signal.SIGINT, interrupt_handler)
            if not SparkSession._instantiatedSession:
                terminate_jvm()

    def _verify_executors(self, session: SparkSession, probe_file: Location) -> None:
        """Raise AbsaError unless executors start within `executor_wait_seconds` and can access `probe_file`.

        Spark has no timeout for executors, and without shared storage they would silently write to their local disks.
        """
        context = session.sparkContext
        timeout_seconds = self._config.executor_wait_seconds
        timer = threading.Timer(timeout_seconds, context.cancelAllJobs)
        start_time = time.monotonic()
        probe_file.write_bytes(b"")
        timer.start()
        try:
            probe_results = context.parallelize([probe_file] * 8, 8).map(Location.is_file).collect()
        except Exception as error:
            if "ModuleNotFoundError" in str(error):
                raise AbsaError(
                    "the executors' Python lacks this package. Install it there, and set spark.pyspark.python to it."
                ) from None
            if time.monotonic() - start_time < timeout_seconds:
                raise
            raise AbsaError(
                f"{self._config.master} gave no executor within {timeout_seconds:g} s (executor_wait_seconds). "
                "Check that a worker has the cores, memory and GPUs that [spark] requests."
            ) from None
        finally:
            timer.cancel()
            probe_file.delete()
        if not all(probe_results):
            raise AbsaError(
                f"the executors cannot see {self._shared_directory}. Put the warehouse on S3, or on a shared disk."
            )

    @property
    def parallelism(self) -> int:
        return int(self.session.sparkContext.defaultParallelism)

    def map_tasks[Task, Result](
        self, title: str, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Apply `function` to each of `tasks` on the executors, and return the results in order."""
        if not tasks:
            return []
        task_rdd = self.session.sparkContext.parallelize(tasks, min(len(tasks), 16 * self.parallelism))
        with self.track_progress(title):
            return task_rdd.map(function).collect()

    @contextmanager
    def track_progress(self, title: str) -> Iterator[None]:
        """Report the active Spark job's progress: as a progress bar on a terminal, else as periodic log lines."""
        from py4j.protocol import Py4JError

        tracker = self.session.sparkContext.statusTracker()
        stop_event = threading.Event()
        # tqdm's default lock is a multiprocessing lock, which starts a resource tracker process.
        tqdm.set_lock(threading.RLock())

        def poll_progress() -> None:
            # If the JVM exits, the thread that waits for the job reports it.
            with (
                suppress(Py4JError, ConnectionError),
                tqdm(desc=title, unit="task", leave=False, disable=None) as progress_bar,
            ):
                last_log_time = time.monotonic()
                while not stop_event.wait(0.5):
                    stage_ids = tracker.getActiveStageIds()
                    stage = tracker.getStageInfo(stage_ids[0]) if stage_ids else None
                    if not stage:
                        continue
                    progress_bar.total = stage.numTasks
                    progress_bar.n = stage.numCompletedTasks
                    progress_bar.refresh()
                    if progress_bar.disable and time.monotonic() - last_log_time > _PROGRESS_LOG_INTERVAL_SECONDS:
                        log.info("%s: %d of %d tasks", title, stage.numCompletedTasks, stage.numTasks)
                        last_log_time = time.monotonic()

        polling_thread = threading.Thread(target=poll_progress, daemon=True)
        start_time = time.monotonic()
        polling_thread.start()
        try:
            yield
        finally:
            stop_event.set()
            polling_thread.join()
        log.info("%s: done in %.1f s", title, time.monotonic() - start_time)

    def close(self) -> None:
        """Stop the session if this runner created it. During a KeyboardInterrupt, also end the JVM and its workers."""
        session, self._owned_session = self._owned_session, None
        if not session:
            return
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        if (is_interrupted and get_jvm_process()) or wait_for_jvm_exit(0) is not None:
            terminate_jvm()
            return
        try:
            session.stop()
        except KeyboardInterrupt:
            terminate_jvm()
            raise


def _silence_py4j_logs() -> None:
    """Drop the tracebacks that py4j logs, partly to the root logger, for exceptions that it also raises."""
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    logging.getLogger().addFilter(_is_outside_py4j)


def _is_outside_py4j(record: logging.LogRecord) -> bool:
    return Path(record.pathname).parent.name != "py4j"


@contextmanager
def unwrap_executor_errors(log_name: str) -> Iterator[None]:
    """Raise AbsaError for an executor's AbsaError, a JVM or worker that ended, and exhausted memory or disk space."""
    try:
        yield
    except AbsaError:
        raise
    except Exception as error:
        if cause := describe_job_failure(error):
            raise AbsaError(f"{cause} See {log_name}.") from None
        raise
