"""## Retrain the model on new labels

Starts when `absa_labels` has imported new labels. It fine-tunes the serving model, and promotes the candidate only if
it passes the promotion checks. The next `absa_nightly` run that publishes a file uses it, and rescores each source's
last 35 days. `absa_rescore` applies it to the older reviews.

### On call

A skipped `announce` task is not an error: there were too few new labels or test rows, or the candidate failed the
promotion checks. The serving model is unchanged. The `train` log gives the reason, and the path of a candidate's
comparison page. If `train` fails, clear it: it resumes from its checkpoint. `absa models rollback` undoes a promotion.
"""

import logging
from typing import Any

from airflow.sdk import DAG, Param, task
from airflow.sdk.exceptions import AirflowSkipException

from absa_jobs.airflow.settings import (
    build_asset,
    build_dag_options,
    fail_without_retry,
    load_dag_config,
    send_notification,
)

FORCE_PARAMETER = Param(False, type="boolean", description="Ignore the minimum count of new labels")

with DAG(
    "absa_retrain",
    schedule=[build_asset("labels")],
    params={"force": FORCE_PARAMETER},
    max_active_runs=1,
    doc_md=__doc__,
    **build_dag_options(),
) as dag:

    @task(task_id="train", pool=load_dag_config().airflow.pool)
    def train_candidates(**context: Any) -> list[str]:
        """Retrain the serving models, and return the names of the promoted versions."""
        from absa_jobs.retraining.workflow import retrain_models

        with fail_without_retry():
            result = retrain_models(load_dag_config(), context["params"]["force"])
        logging.getLogger(__name__).info("%s", result.format_summary())
        if not result.versions:
            raise AirflowSkipException(result.format_summary())
        send_notification(context, result.format_summary())
        return [version.name for version in result.promoted]

    @task(task_id="announce", outlets=[build_asset("models")])
    def emit_models_event(promoted_versions: Any, **context: Any) -> None:
        if not promoted_versions:
            raise AirflowSkipException("The candidate failed the promotion checks.")
        context["outlet_events"][build_asset("models")].extra = {"version": promoted_versions[-1]}

    emit_models_event(train_candidates())
