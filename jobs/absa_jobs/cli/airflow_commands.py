"""Subcommands that install the DAGs and start Airflow."""

import argparse
import json
import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from absa_jobs.cli.options import add_command, add_group


def register_commands(subparsers: Any) -> None:
    group = add_group(subparsers, "airflow", "Install the DAGs in an existing Airflow, or start a local instance.")
    add_command(group, "install", install_dags)
    parser = add_command(group, "start", start_airflow)
    parser.add_argument("--home", type=Path, default=Path("airflow-home"), help="default: ./airflow-home")
    parser.add_argument("--port", type=int, default=8080)


def _export_config_path(options: argparse.Namespace) -> None:
    """Set $ABSA_CONFIG from `--config`, for this process and its children."""
    if options.config:
        os.environ["ABSA_CONFIG"] = str(options.config.absolute())


def install_dags(options: argparse.Namespace) -> None:
    """Copy the DAGs into this environment's Airflow, and add their pool and Spark connection."""
    from absa_jobs.airflow import setup

    _export_config_path(options)
    print(*setup.install_dags(), sep="\n")
    if options.config:
        print(f"Set ABSA_CONFIG={os.environ['ABSA_CONFIG']} for every Airflow service.")


def start_airflow(options: argparse.Namespace) -> None:
    """Run a local Airflow instance with the DAGs, on loopback, until Ctrl-C."""
    from absa_jobs.airflow import setup

    _export_config_path(options)
    home = options.home.absolute()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Airflow", flush=True)
    with suppress(KeyboardInterrupt), setup.run_services(home, options.port) as processes:
        from absa_jobs.airflow.settings import load_dag_config

        password = json.loads(setup.get_password_file(home).read_text())["admin"]
        print(f"Open http://127.0.0.1:{options.port} and log in as admin, with the password {password}")
        config = load_dag_config()
        print(f"Dumps go into {config.inbox}; tables appear in {config.warehouse}/tables", flush=True)
        while True:
            setup.require_services_running(processes, home)
            time.sleep(1)
