"""DAG options, assets and notifications derived from absa.toml."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import pendulum
from airflow.sdk import Asset, Context
from airflow.sdk.exceptions import AirflowFailException

from absa_jobs.config import Config, load_config
from absa_schemas.errors import AbsaError


def get_config_path() -> Path:
    """Return $ABSA_CONFIG, else $AIRFLOW_HOME/absa.toml, as an absolute path."""
    airflow_home = Path(os.environ.get("AIRFLOW_HOME", "~/airflow"))
    return Path(os.environ.get("ABSA_CONFIG") or airflow_home / "absa.toml").expanduser().absolute()


def load_dag_config() -> Config:
    config = load_config(get_config_path())
    if not config.warehouse:
        raise AbsaError(f"{get_config_path()} must set `warehouse`.")
    return config


def build_dag_options() -> dict[str, Any]:
    """Return the keyword arguments common to every `DAG`."""
    airflow_config = load_dag_config().airflow
    return {
        "start_date": pendulum.datetime(2020, 1, 1, tz=airflow_config.timezone),
        "catchup": False,
        "tags": ["absa"],
        "default_args": {
            "retries": airflow_config.retries,
            "retry_delay": timedelta(minutes=airflow_config.retry_minutes),
            "execution_timeout": timedelta(hours=airflow_config.timeout_hours),
            "on_failure_callback": _send_failure_notification,
        },
    }


def build_asset(path: str) -> Asset:
    """Return the asset for a `path` in the warehouse. The asset for `tables/reviews` is named `absa_reviews`."""
    location = f"{str(load_dag_config().warehouse).rstrip('/')}/{path}"
    # The location is not the URI: Airflow deactivates an asset whose URI changes, as after a migration to S3.
    return Asset(f"absa_{Path(path).name}", extra={"location": location})


def send_notification(context: Mapping[str, Any], message: str) -> None:
    """Send `message` through the configured notifier, if any. Its templates receive it as `absa_message`."""
    airflow_config = load_dag_config().airflow
    if airflow_config.notifier:
        notifier = resolve_name(airflow_config.notifier)(**airflow_config.notifier_arguments)
        notifier({**context, "absa_message": message})


def _send_failure_notification(context: Context) -> None:
    task_instance = context["ti"]
    task_name = f"{task_instance.dag_id}.{task_instance.task_id}"
    send_notification(context, f"{task_name} failed in {task_instance.run_id}: {context.get('exception')}")


@contextmanager
def fail_without_retry() -> Iterator[None]:
    """Convert an AbsaError, which only the user can correct, to a task failure that Airflow does not retry."""
    try:
        yield
    except AbsaError as error:
        raise AirflowFailException(str(error)) from None
