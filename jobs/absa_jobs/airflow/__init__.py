"""Shared DAG components and Airflow setup. Requires the `airflow` extra."""
