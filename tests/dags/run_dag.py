"""A script that runs a DAG with no logical date, as a manual trigger does: `run_dag.py OUTPUT DAG_ID [CONF]`."""

import json
import runpy
import sys
from pathlib import Path

from airflow.models.asset import AssetEvent
from airflow.sdk.configuration import conf
from airflow.utils.session import create_session

output_path, dag_id, *run_conf_json = sys.argv[1:]
dag = runpy.run_path(str(Path(conf.get("core", "dags_folder"), f"{dag_id}.py")))["dag"]
run = dag.test(logical_date=None, run_conf=json.loads(run_conf_json[0]) if run_conf_json else None)
assert run.logical_date is None
with create_session() as session:
    events = [event.name for event in session.query(AssetEvent).filter_by(source_run_id=run.run_id)]
    task_states = {}
    for instance in run.get_task_instances(session=session):
        task_states.setdefault(instance.task_id, []).append(instance.state)
Path(output_path).write_text(json.dumps({"state": run.state, "tasks": task_states, "events": sorted(events)}))
