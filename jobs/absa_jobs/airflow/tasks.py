"""The tasks that follow `plan`, shared by the nightly DAG and the rescore DAG."""

import logging
from typing import TYPE_CHECKING, Any

from airflow.sdk import TriggerRule, task
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from absa_jobs.airflow.operators import SparkStageOperator
from absa_jobs.airflow.settings import build_asset, fail_without_retry, load_dag_config, send_notification

if TYPE_CHECKING:
    from absa_jobs.pipeline.stage_runner import StageRunner

log = logging.getLogger(__name__)
TABLES = ("reviews", "aspects", "opinions", "polarities", "quarantine", "products")


def _open_runner(pipeline_run_id: str) -> StageRunner:
    from absa_jobs.pipeline.stage_runner import StageRunner

    return StageRunner(load_dag_config(), pipeline_run_id)


def _get_max_map_length() -> int:
    """Return the number of mapped task instances above which Airflow fails the task that lists them."""
    return int(conf.getint("core", "max_map_length", fallback=1024))


# The tasks take `pipeline_run_id` because Airflow reserves `run_id` as a context key.
@task(task_id="list_sources")
def list_sources(pipeline_run_id: str) -> list[list[str]]:
    """Return the `application_args` of one `prepare` task per source. Beyond `max_map_length`, sources share tasks."""
    sources = _open_runner(pipeline_run_id).list_sources()
    task_count = min(len(sources), _get_max_map_length())
    return [[pipeline_run_id, "prepare", *sources[task_index::task_count]] for task_index in range(task_count)]


@task(task_id="list_shards")
def list_shards(pipeline_run_id: str) -> list[list[str]]:
    """Return the `application_args` of one `score` task per shard. Beyond `max_map_length`, shards get larger."""
    shard_count = min(_open_runner(pipeline_run_id).count_shards(), _get_max_map_length())
    return [[pipeline_run_id, "score", str(shard_index), str(shard_count)] for shard_index in range(shard_count)]


@task(task_id="check_tables")
def check_tables(pipeline_run_id: str) -> None:
    """Verify the published tables. Skip if the run made no commit, so that no asset event fires."""
    runner = _open_runner(pipeline_run_id)
    summary = runner.read_summary()
    if not summary or summary.commit is None:
        raise AirflowSkipException("The tables are unchanged.")
    with fail_without_retry():
        runner.verify_tables()


@task(task_id="report")
def generate_report(**context: Any) -> None:
    """Write the warehouse's report, and send a notification of complaint rate increases if configured."""
    from absa_jobs.dashboard.report import write_report
    from absa_jobs.warehouse.catalog import Warehouse

    config = load_dag_config()
    warehouse = Warehouse.open(config.warehouse)
    alert = write_report(warehouse, warehouse.report_file, config.report_language)
    log.info("Wrote the report to %s", warehouse.report_file)
    if alert and config.airflow.notify_of_rises:
        send_notification(context, f"{alert}\n{warehouse.report_file}")


@task(task_id="account")
def check_run_errors(pipeline_run_id: str) -> None:
    """Log the run summary, and fail if any file was rejected. The other files are already published."""
    summary = _open_runner(pipeline_run_id).read_summary()
    assert summary
    log.info("%s", "\n".join([summary.format_summary(), *summary.notes]))
    if summary.errors:
        raise AirflowFailException("\n".join(summary.errors))


def add_stage_tasks(pipeline_run_id: Any) -> None:
    """Add the stage tasks to the current DAG. `pipeline_run_id` is the output of its `plan` task."""
    prepare_task = SparkStageOperator.partial(task_id="prepare", map_index_template="{{ task.application_args[-1] }}")
    score_task = SparkStageOperator.partial(task_id="score", pool=load_dag_config().airflow.pool)
    shard_arguments = list_shards(pipeline_run_id)
    # With no unscored texts there are no shards and `score` is skipped, but `commit` must still run.
    commit_task = SparkStageOperator(
        task_id="commit",
        application_args=[pipeline_run_id, "commit"],
        trigger_rule=TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS,
    )
    table_assets = [build_asset(f"tables/{name}") for name in TABLES]
    check_tables_task = check_tables.override(outlets=table_assets)(pipeline_run_id)
    prepare_task.expand(application_args=list_sources(pipeline_run_id)) >> shard_arguments
    score_task.expand(application_args=shard_arguments) >> commit_task
    commit_task >> [check_tables_task, check_run_errors(pipeline_run_id)]
    check_tables_task >> generate_report()
