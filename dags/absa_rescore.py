"""## Rescore stored reviews with the current model

Rescores every stored review that another model scored, and replaces their predictions in one commit.
Trigger it after changing the model. It can run concurrently with `absa_nightly`.

### On call

Until `commit` succeeds, analysts see the old predictions. Clear a failed task to resume: completed shards are reused.
`absa rollback` undoes the commit.
"""

from typing import Any

from airflow.sdk import DAG, Param, task

from absa_jobs.airflow.settings import build_dag_options, fail_without_retry, load_dag_config
from absa_jobs.airflow.tasks import add_stage_tasks

MODEL_PARAMETER = Param(None, type=["null", "string"], description="A model to use instead of the serving model")

with DAG(
    "absa_rescore",
    schedule=None,
    params={"model": MODEL_PARAMETER},
    max_active_runs=1,
    doc_md=__doc__,
    **build_dag_options(),
) as dag:

    @task(task_id="plan")
    def create_rescore_plan(**context: Any) -> str:
        """Pin the run's models, and return the run id."""
        from absa_jobs.pipeline.stage_runner import plan_rescore

        with fail_without_retry():
            config = load_dag_config()
            model = context["params"]["model"] or config.model
            return plan_rescore(config.model_copy(update={"model": model}))

    add_stage_tasks(create_rescore_plan())
