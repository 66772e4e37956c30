"""A client for the REST API of a running Airflow."""

import json
import os
import urllib.request
from pathlib import Path
from typing import Any

from absa_jobs.airflow.setup import get_password_file
from system_tests.services import wait_until


class AirflowClient:
    """A client that is logged in as the admin user of the Airflow in `airflow_home`."""

    def __init__(self, airflow_home: Path) -> None:
        self._token = ""
        password = json.loads(get_password_file(airflow_home).read_text())["admin"]
        self._token = self.send_request("/auth/token", {"username": "admin", "password": password})["access_token"]

    def send_request(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """POST `body` to `path`, or GET `path` if `body` is None. Return the decoded JSON response."""
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._token}"}
        content = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(os.environ["AIRFLOW__API__BASE_URL"] + path, content, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    def wait_for_dags(self, expected_count: int) -> list[dict[str, Any]]:
        """Wait until `expected_count` DAGs are parsed, and return them."""

        def get_parsed_dags() -> list[dict[str, Any]] | None:
            dags: list[dict[str, Any]] = self.send_request("/api/v2/dags")["dags"]
            return dags if len(dags) == expected_count else None

        return wait_until("the DAGs to be parsed", get_parsed_dags, poll_seconds=2)

    def trigger_dag(self, dag_id: str) -> str:
        """Start a run of `dag_id` with no logical date, and return its run id."""
        return str(self.send_request(f"/api/v2/dags/{dag_id}/dagRuns", {"logical_date": None})["dag_run_id"])

    def get_run_states(self, dag_id: str) -> dict[str, str]:
        """Return the state of each run of `dag_id`, by run id."""
        runs = self.send_request(f"/api/v2/dags/{dag_id}/dagRuns")["dag_runs"]
        return {run["dag_run_id"]: run["state"] for run in runs}

    def wait_for_run(self, dag_id: str, run_id: str) -> str:
        """Wait until the run ends, and return its final state."""

        def get_final_state() -> str | None:
            state = self.get_run_states(dag_id)[run_id]
            return state if state in ("success", "failed") else None

        return wait_until(f"{dag_id} to end", get_final_state, timeout_seconds=1800, poll_seconds=3)

    def describe_tasks(self, dag_id: str, run_id: str) -> str:
        """Return one line with the state and duration of each task of the run."""
        tasks = self.send_request(f"/api/v2/dags/{dag_id}/dagRuns/{run_id}/taskInstances")["task_instances"]
        return ", ".join(f"{task['task_id']} {task['state']} in {task['duration'] or 0:.0f} s" for task in tasks)
