"""A run as separate processes, for a scheduler: plan, prepare each source, score each shard, commit, verify.

The processes share only the run id. The intermediate stages write to the work directory from which a killed run
resumes, so the commit stage runs the same code as `absa run` and completes any missing work.
"""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from pydantic import TypeAdapter

from absa_jobs.config import Config
from absa_jobs.ingestion.readers.dumps import Dump
from absa_jobs.ingestion.readers.file_discovery import find_dump_files
from absa_jobs.merge.change_sources import ChangeSource, RescoreChangeSource
from absa_jobs.pipeline import stages
from absa_jobs.pipeline.context import RunContext, get_unscored_directory
from absa_jobs.pipeline.discovery import discover_dumps, filter_pending_dumps, is_published
from absa_jobs.pipeline.dump_commit import build_matcher
from absa_jobs.pipeline.dump_resolution import DumpResolver
from absa_jobs.pipeline.inbox import list_pending_files
from absa_jobs.pipeline.rescoring import build_window_source, commit_rescore
from absa_jobs.pipeline.summary import RunSummary
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.scoring.shards import score_texts
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.publishing import find_stale_files, publish_tables
from absa_schemas.errors import AbsaError


@dataclass(frozen=True)
class RunPlan:
    """The models and inputs that are pinned when a run starts. The field names are the keys of plan.json."""

    serving: InferenceConfig
    summary: RunSummary
    time: float
    """The start time, as a Unix timestamp."""
    head: int
    """The number of the head commit at the start time."""
    dumps: list[Dump] | None
    """None for a rescore."""


_PLAN_ADAPTER = TypeAdapter(RunPlan)
_PLAN_FILE_NAME = "plan.json"


def plan_run(
    config: Config, inputs: Sequence[str] = (), source: str | None = None, dump_date: date | None = None
) -> str | None:
    """Plan a run on `inputs` (default: the inbox). Return the run id, or None if no dump is pending."""
    context = RunContext.create(config, Warehouse.open(config.warehouse))
    if not inputs and (source or dump_date):
        raise AbsaError("`source` or `dump_date` would apply to the whole inbox. List the files in `inputs` too.")
    publish_tables(context.warehouse)
    if inputs:
        files = find_dump_files(inputs, context.warehouse.root, context.summary.notes)
    else:
        files = list_pending_files(config, context.warehouse, context.summary.notes)
    readable_dumps = discover_dumps(
        files, DumpResolver(config, context.warehouse, source, dump_date, inputs=inputs), context.summary
    )
    if pending_dumps := filter_pending_dumps(readable_dumps, context.warehouse.read_head(), context.summary):
        return _write_plan(context, pending_dumps)
    if context.summary.errors:
        context.summary.write(context.run_directory)
        raise AbsaError("\n".join(context.summary.errors))
    return None


def plan_rescore(config: Config) -> str:
    """Plan a rescore of the stored reviews, and return the run id."""
    return _write_plan(RunContext.create(config, Warehouse.open(config.warehouse, must_exist=True)), None)


def _write_plan(context: RunContext, dumps: list[Dump] | None) -> str:
    """Write plan.json to the run directory, and return the run id."""
    plan = RunPlan(context.inference_config, context.summary, time.time(), context.warehouse.read_head().number, dumps)
    (context.run_directory / _PLAN_FILE_NAME).write_bytes(_PLAN_ADAPTER.dump_json(plan))
    return context.summary.id


class StageRunner:
    """The stages of a planned run. Each stage is idempotent."""

    def __init__(self, config: Config, run_id: str) -> None:
        warehouse = Warehouse.open(config.warehouse)
        self._plan = _PLAN_ADAPTER.validate_json((warehouse.get_run_directory(run_id) / _PLAN_FILE_NAME).read_bytes())
        self._context = RunContext(config, warehouse, self._plan.serving, self._plan.summary)
        self._work_directory = stages.get_work_directory(self._context, self._plan.dumps)
        self._unscored_directory = get_unscored_directory(self._work_directory, run_id)

    def list_sources(self) -> list[str]:
        """Return the sources of the planned dumps, or every stored source for a rescore."""
        if self._plan.dumps is None:
            return self._context.warehouse.read_head().list_sources()
        return sorted({dump.source for dump in self._plan.dumps})

    def ingest_source(self, source: str) -> None:
        """Ingest and validate the dumps of `source`, and write its unscored texts."""
        context = self._context
        head = context.warehouse.read_head()
        with context.record_failure():
            change_sources: list[ChangeSource] = []
            if self._plan.dumps is None:
                change_sources.append(RescoreChangeSource(context.inference_config.versions, source))
            else:
                dumps = [dump for dump in self._plan.dumps if dump.source == source and not is_published(dump, head)]
                if accepted_dumps := stages.ingest_and_validate(context, head, dumps, self._work_directory):
                    matcher = build_matcher(context.warehouse, head, accepted_dumps, self._work_directory)
                    change_sources.append(context.match_rows(matcher, self._work_directory)[0])
                    if head.model_versions != dict(context.inference_config.versions):
                        change_sources.append(build_window_source(context, head, source))
            character_count = 0
            for index, change_source in enumerate(change_sources):
                update = context.create_update(head, change_source, self._work_directory)
                character_count += update.write_unscored_texts(self._unscored_directory / str(index))
            self._write_counter("characters", source, character_count)

    def count_shards(self) -> int:
        return math.ceil(self._sum_counter("characters") / self._context.config.airflow.shard_characters)

    def score_shard(self, shard_index: int, shard_count: int) -> None:
        context = self._context
        character_count = self._sum_counter("characters")
        with context.record_failure():
            text_count = score_texts(
                context.spark_runner,
                context.inference_config,
                self._unscored_directory,
                character_count,
                context.get_predictions_directory(self._work_directory),
                (shard_index, shard_count),
            )
            self._write_counter("texts", shard_index, text_count)

    def commit_run(self) -> None:
        """Complete any missing work, then commit, publish and store the run summary."""
        context = self._context
        context.summary.scored_texts = self._sum_counter("texts")
        context.summary.seconds = time.time() - self._plan.time
        head_number = context.warehouse.read_head().number
        with context.finalize_run():
            # An earlier attempt of this stage may have been killed after it committed.
            if commit := self._find_run_commit(head_number):
                self._restore_summary(commit)
                self._work_directory.delete_directory()
            elif self._plan.dumps is None:
                commit_rescore(context, self._work_directory)
            else:
                stages.commit_dumps(context, self._plan.dumps)

    def read_summary(self) -> RunSummary | None:
        """Return the summary stored by the commit stage or by the last stage that failed, if any."""
        return RunSummary.read(self._context.run_directory)

    def verify_tables(self) -> None:
        """Publish the head commit, and raise AbsaError if the files under tables/ still differ from it."""
        publish_tables(self._context.warehouse)
        if stale_files := find_stale_files(self._context.warehouse):
            raise AbsaError(f"{stale_files[0]} does not match the latest commit. Only absa may write under tables/.")

    def _find_run_commit(self, head_number: int) -> Commit | None:
        """Return this run's commit, if it is among those made after planning, up to `head_number`."""
        for number in range(self._plan.head + 1, head_number + 1):
            commit = self._context.warehouse.read_commit(number)
            if commit.summary.get("run") == self._context.summary.id:
                return commit
        return None

    def _restore_summary(self, commit: Commit) -> None:
        """Copy the counts of `commit` to the run summary, and add an error for each planned dump that it lacks."""
        summary = self._context.summary
        summary.commit = commit.number
        summary.counts.update({name: count for name, count in commit.summary.items() if name != "run"})
        summary.errors += [
            f"{dump.file.name} was not published. Its checks are in {self._context.run_directory}/checks."
            for dump in self._plan.dumps or ()
            if not is_published(dump, commit)
        ]

    def _get_counter_directory(self, counter_name: str) -> Location:
        return self._context.run_directory / f"stages/{counter_name}"

    def _write_counter(self, counter_name: str, task_key: str | int, count: int) -> None:
        """Store one task's `count`. A retry with the same `task_key` overwrites it."""
        (self._get_counter_directory(counter_name) / f"{task_key}.json").write_bytes(json.dumps(count).encode())

    def _sum_counter(self, counter_name: str) -> int:
        files = self._get_counter_directory(counter_name).list_files()
        return sum(json.loads(file.read_bytes()) for file in files if file.name.endswith(".json"))
