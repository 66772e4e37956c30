"""System test of `absa_nightly` on the real scheduler, PostgreSQL, S3 and a Spark cluster that loses a worker.

It passes if the tables on S3 equal those of a local `absa run`. It requires SeaweedFS's `weed` and PostgreSQL's server.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from absa_jobs.airflow.setup import run_services
from absa_jobs.storage.location import Location
from absa_models.spec import BUNDLED_DIRECTORY
from absa_schemas.tables import TABLES
from benchmarks.corpus import write_dump
from benchmarks.measure import ABSA_EXECUTABLE
from system_tests.reviews import generate_texts
from system_tests.scheduler import AirflowClient
from system_tests.services import ServiceLauncher, find_free_port, log_progress, wait_until

_CONFIG_TEMPLATE = """
warehouse = "s3://absa/warehouse"
inbox = "s3://absa/inbox"
model = "model"
master = "{master}"
airflow = {{ schedule = "", retries = 0 }}
spark = {{ "spark.driver.host" = "127.0.0.1" }}
sources = {{ north.files = ["north-*"], south.files = ["south-*"] }}
"""


def read_sorted_table(warehouse: Location, table_name: str) -> pa.Table:
    """Return the published table `table_name`, sorted by its first column."""
    table_directory = warehouse / f"tables/{table_name}"
    table = ds.dataset(table_directory.path, filesystem=table_directory.filesystem, partitioning="hive").to_table()
    return table.sort_by(table.column_names[0])


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    work_directory = Path(tempfile.mkdtemp(prefix="absa-system-test-"))
    airflow_home = work_directory / "airflow"
    log_progress(f"Logs are in {work_directory}")
    with ExitStack() as stack:
        launcher = ServiceLauncher(stack, work_directory)
        bucket = launcher.start_seaweedfs()
        master_url, workers = launcher.start_spark(2)
        os.environ |= {
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": launcher.start_postgres(),
            "ABSA_CONFIG": str(work_directory / "absa.toml"),
        }
        (work_directory / "absa.toml").write_text(_CONFIG_TEMPLATE.format(master=master_url))
        # The model is on the driver's disk, so Spark has to distribute it to the executors.
        shutil.copytree(BUNDLED_DIRECTORY / "zh", work_directory / "model")
        for seed, source in enumerate(("north", "south")):
            dump_path = write_dump(work_directory / f"{source}-2026-12-31.csv", generate_texts(25_000, seed), source)
            (bucket / f"inbox/{dump_path.name}").write_bytes(dump_path.read_bytes())

        stack.enter_context(run_services(airflow_home, find_free_port()))
        client = AirflowClient(airflow_home)
        for dag in client.wait_for_dags(len(list(airflow_home.glob("dags/*.py")))):
            log_progress(f"{dag['dag_id']} was parsed in {dag['last_parse_duration']:.2f} s")
        run_id = client.trigger_dag("absa_nightly")

        def has_scored_shard() -> bool:
            if client.get_run_states("absa_nightly")[run_id] == "failed":
                sys.exit(client.describe_tasks("absa_nightly", run_id))
            return any("/scored-" in file.uri for file in (bucket / "warehouse/store/work").list_files())

        wait_until("the first scored shard", has_scored_shard, poll_seconds=2)
        os.killpg(workers[0].pid, signal.SIGKILL)
        log_progress("Killed a worker during scoring")
        state = client.wait_for_run("absa_nightly", run_id)
        log_progress(f"The run ended in state {state}: {client.describe_tasks('absa_nightly', run_id)}")
        score_logs = "".join(path.read_text() for path in (airflow_home / "logs").glob("*/*/task_id=score/*/*.log"))
        if state != "success" or "Lost executor" not in score_logs:
            sys.exit(f"FAILED: expected 'Lost executor' in the score task's logs and state success; got state {state}.")

        local_warehouse = work_directory / "local"
        local_options = ["--warehouse", str(local_warehouse), "--master", "local[*]"]
        subprocess.run(
            [ABSA_EXECUTABLE, "run", *work_directory.glob("*.csv"), *local_options], check=True, capture_output=True
        )
        for table_name in TABLES:
            actual = read_sorted_table(bucket / "warehouse", table_name)
            expected = read_sorted_table(Location.parse(local_warehouse), table_name)
            log_progress(f"{table_name}: {len(actual):,} rows")
            if not actual.equals(expected):
                sys.exit(f"FAILED: table {table_name} on S3 differs from the one in {local_warehouse}.")
    log_progress("Passed")
    shutil.rmtree(work_directory)


if __name__ == "__main__":
    main()
