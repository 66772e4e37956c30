"""## Import label files

Imports each file in `label_inbox` whose content is new, without moving or deleting it. New labels update the asset
`absa_labels`, which triggers `absa_retrain`.

### On call

A failed `account` task names each rejected file and the reason. It is reported only once: correct the file and
upload it again. The `take_in` log gives the reason for each rejected record.
`absa labels list` lists the imported batches.

A doccano document that equals the model's prediction needs the label `reviewed`. If the export has only approved
documents, import it with `absa labels import --doccano-approved`, then trigger `absa_retrain`.
"""

from typing import Any

from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from absa_jobs.airflow.settings import build_asset, build_dag_options, fail_without_retry, load_dag_config

SCHEDULE = load_dag_config().airflow.labels_schedule if load_dag_config().label_inbox else None

with DAG("absa_labels", schedule=SCHEDULE or None, max_active_runs=1, doc_md=__doc__, **build_dag_options()) as dag:

    @task(task_id="take_in", multiple_outputs=True)
    def import_label_files(**context: Any) -> dict[str, object]:
        """Import the new label files. Return whether any label changed, and one error per rejected file."""
        from absa_jobs.pipeline.inbox import import_labels

        with fail_without_retry():
            batches = import_labels(load_dag_config())
        # A failed attempt may have stored labels without emitting the asset event.
        is_retry = context["ti"].try_number > 1
        if not batches and not is_retry:
            raise AirflowSkipException("No new label file.")
        errors = [batch.format_summary() for batch in batches if batch.refusal]
        return {"any_new": is_retry or any(batch.changed_count for batch in batches), "refusals": errors}

    @task(task_id="announce", outlets=[build_asset("labels")])
    def emit_labels_event(has_new_labels: bool) -> None:
        if not has_new_labels:
            raise AirflowSkipException("No new labels.")

    @task(task_id="account", retries=0)
    def check_import_errors(errors: list[str]) -> None:
        if errors:
            raise AirflowFailException("\n".join(errors))

    import_result: Any = import_label_files()
    emit_labels_event(import_result["any_new"])
    check_import_errors(import_result["refusals"])
