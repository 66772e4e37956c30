"""System test of `absa_retrain` on the real scheduler.

Correct labels must produce a model that the next nightly run uses. A model trained on flipped labels must be rejected.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from absa_jobs.airflow.setup import run_services
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.model_registry import ModelRegistry
from benchmarks.corpus import write_dump
from benchmarks.measure import ABSA_EXECUTABLE
from system_tests.reviews import generate_restaurant_labels, generate_texts
from system_tests.scheduler import AirflowClient
from system_tests.services import find_free_port, log_progress, wait_until

_CONFIG = """
warehouse = "warehouse"
inbox = "inbox"
label_inbox = "labels"
airflow = { schedule = "", labels_schedule = "* * * * *", settle_seconds = 1, retries = 0 }
retrain.epochs = 3
"""


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    work_directory = Path(tempfile.mkdtemp(prefix="absa-system-test-"))
    airflow_home = work_directory / "airflow"
    log_progress(f"Logs are in {work_directory}")
    os.environ["ABSA_CONFIG"] = str(work_directory / "absa.toml")
    (work_directory / "absa.toml").write_text(_CONFIG)
    for name in ("inbox", "labels"):
        (work_directory / name).mkdir()
    history_path = write_dump(work_directory / "history.csv", generate_texts(400, 0, max_clauses=4), "old")
    subprocess.run([ABSA_EXECUTABLE, "run", history_path], check=True, capture_output=True)
    registry = ModelRegistry(Location.parse(work_directory / "warehouse/models"))

    with run_services(airflow_home, find_free_port()):
        client = AirflowClient(airflow_home)
        client.wait_for_dags(len(list(airflow_home.glob("dags/*.py"))))

        def submit_labels(file_name: str, row_count: int, seed: int, flipped: bool) -> None:
            """Write a label file to the label inbox, and wait for the retraining run that it triggers."""
            previous_run_ids = set(client.get_run_states("absa_retrain"))

            def get_new_run_ids() -> set[str]:
                return set(client.get_run_states("absa_retrain")) - previous_run_ids

            lines = (json.dumps(row) + "\n" for row in generate_restaurant_labels(row_count, seed, flipped))
            (work_directory / "labels" / file_name).write_text("".join(lines))
            log_progress(f"Wrote {file_name} to the label inbox")
            (run_id,) = wait_until("absa_retrain to start", get_new_run_ids, poll_seconds=3)
            state = client.wait_for_run("absa_retrain", run_id)
            log_progress(f"absa_retrain ended in state {state}: {client.describe_tasks('absa_retrain', run_id)}")

        submit_labels("good.jsonl", row_count=300, seed=0, flipped=False)
        promoted_version = registry.read_serving_version()
        if promoted_version.name != "v1":
            sys.exit(f"FAILED: expected serving version v1 after good.jsonl, got {promoted_version.name}.")
        write_dump(work_directory / "inbox/nightly.csv", generate_texts(50, 1), "new")
        submit_labels("flipped.jsonl", row_count=600, seed=1, flipped=True)
        log_progress(f"v2 was rejected: {registry.read_version('v2').refusals}")
        run_id = client.trigger_dag("absa_nightly")
        state = client.wait_for_run("absa_nightly", run_id)
        log_progress(f"absa_nightly ended in state {state}: {client.describe_tasks('absa_nightly', run_id)}")
        asset_events = [event["name"] for event in client.send_request("/api/v2/assets/events")["asset_events"]]

    reviews = pq.read_table(work_directory / "warehouse/tables/reviews", filters=[("source_file", "=", "nightly.csv")])
    model_versions = set(reviews["model_version"].to_pylist())
    expected_versions = set(registry.read_extractor_versions(promoted_version).values())
    if model_versions != expected_versions:
        sys.exit(f"FAILED: expected absa_nightly to use the models {expected_versions}, got {model_versions}.")
    serving_name = registry.read_serving_version().name
    model_event_count = asset_events.count("absa_models")
    label_file_count = len(list(work_directory.glob("labels/*")))
    if serving_name != "v1" or model_event_count != 1 or label_file_count != 2:
        sys.exit(
            "FAILED: expected serving version v1, 1 absa_models event and 2 label files, "
            f"got {serving_name}, {model_event_count} and {label_file_count}."
        )
    log_progress("Passed")
    shutil.rmtree(work_directory)


if __name__ == "__main__":
    main()
