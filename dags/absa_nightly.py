"""## Publish review dumps as tables

Publishes, in one commit, every file in the inbox whose content is not in the warehouse yet.
After a model change, a separate commit first rescores each source's last 35 days.
The logical date is ignored, so a missed run needs no backfill: the next run processes every pending file.

### On call

| Failed task | Cause | Action |
|---|---|---|
| `plan` | A setting is invalid, or no pending file can be read | Follow the error message, then clear the task |
| Any | The message names a missing or damaged warehouse file | Run `absa verify --repair`, then clear the task |
| `prepare`, `score`, `commit` | Spark or storage failed. Analysts still see the last commit | Clear the task. Completed work is reused |
| `check_tables` | Another process wrote under `tables/` | Run `absa verify`, apply its remedy, then clear the task |
| `report` | The tables are published, but report.html is stale | Clear the task |
| `account` | Some files were rejected. **The others are published** | Run `absa preview FILE`. Correct the file or remove it from the inbox; otherwise every run fails on it |

`absa status` lists runs, counts and freshness. To undo a run, remove its files from the inbox and run
`absa rollback`. If `score` stays scheduled, its pool is full or missing. `absa airflow install` adds a missing pool.

### Manual runs

Trigger with no parameters to process the inbox now. To backfill from another location, list files, directories or
globs in `inputs`; `source` and `dump_date` then apply to all of them.
"""

from datetime import date
from typing import Any

from airflow.sdk import DAG, Param, task
from airflow.sdk.exceptions import AirflowSkipException

from absa_jobs.airflow.settings import build_dag_options, fail_without_retry, load_dag_config
from absa_jobs.airflow.tasks import add_stage_tasks

PARAMETERS = {
    "inputs": Param([], type=["null", "array"], description="Files, directories or globs to read instead of the inbox"),
    "source": Param(None, type=["null", "string"], description="The source of all inputs"),
    "dump_date": Param(None, type=["null", "string"], format="date", description="The date of all inputs"),
}

with DAG(
    "absa_nightly",
    schedule=load_dag_config().airflow.schedule or None,
    params=PARAMETERS,
    max_active_runs=2,
    doc_md=__doc__,
    **build_dag_options(),
) as dag:

    @task(task_id="plan")
    def create_run_plan(**context: Any) -> str:
        """Pin the run's input files and models, and return the run id."""
        from absa_jobs.pipeline.stage_runner import plan_run

        parameters = context["params"]
        dump_date = date.fromisoformat(parameters["dump_date"]) if parameters["dump_date"] else None
        with fail_without_retry():
            pipeline_run_id = plan_run(load_dag_config(), parameters["inputs"] or (), parameters["source"], dump_date)
        if pipeline_run_id is None:
            raise AirflowSkipException("No pending files.")
        return pipeline_run_id

    add_stage_tasks(create_run_plan())
