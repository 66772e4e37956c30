"""The state that the stages of one run share, and the run's commit protocol."""

import logging
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from absa_jobs.config import Config
from absa_jobs.merge.change_sources import ChangeSource, DumpChangeSource
from absa_jobs.merge.matching import Matcher, MatchResult
from absa_jobs.merge.merger import Merger, MergeResult
from absa_jobs.pipeline.summary import RunSummary
from absa_jobs.pipeline.table_update import OutputValidationError, TableUpdate
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.spark.session import SparkRunner, unwrap_executor_errors
from absa_jobs.spark.settings import is_local_master
from absa_jobs.storage.hashing import hash_values
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.maintenance import expire_commits
from absa_jobs.warehouse.publishing import publish_tables
from absa_models.backends.devices import resolve_device
from absa_schemas.errors import AbsaError

log = logging.getLogger(__name__)

_MAX_SUPPRESSED_ERRORS = 5


@dataclass(frozen=True)
class RunContext:
    """The config, warehouse, models, summary and Spark session of one run."""

    config: Config
    warehouse: Warehouse
    inference_config: InferenceConfig
    summary: RunSummary
    _suppressed_errors: list[str] = field(default_factory=list)

    @classmethod
    def create(cls, config: Config, warehouse: Warehouse) -> RunContext:
        """Validate the warehouse, the models and the device, and return a context with a new run id. Write no files."""
        warehouse.read_intact_head()
        inference_config = InferenceConfig.from_config(config)
        if is_local_master(config.master) and config.device != "auto":
            resolve_device(config.device)
        run_id = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
        # Spark settings and notifier arguments often contain credentials.
        redacted_config = config.model_dump(mode="json", exclude={"airflow"}) | {"spark": sorted(config.spark)}
        summary = RunSummary(run_id, redacted_config, dict(inference_config.versions))
        return cls(config, warehouse, inference_config, summary)

    @property
    def run_directory(self) -> Location:
        return self.warehouse.get_run_directory(self.summary.id)

    @cached_property
    def spark_runner(self) -> SparkRunner:
        if self.run_directory.is_s3:
            log_directory = Path(tempfile.gettempdir(), f"absa-{self.summary.id}")
        else:
            log_directory = Path(self.run_directory.uri)
        return SparkRunner(self.config, log_directory / "spark.log", self.run_directory)

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Wrap Spark work: store any exception in the run summary, re-raise it, and close the Spark runner."""
        try:
            with unwrap_executor_errors(self.spark_runner.log_name):
                yield
        except Exception as error:
            if isinstance(error, AbsaError):
                self.summary.errors.append(str(error))
            else:
                self.summary.errors.append(f"{type(error).__name__}; see {self.spark_runner.log_name}.")
            # A full disk must not hide the first error.
            with suppress(AbsaError, OSError):
                self.summary.write(self.run_directory)
            raise
        finally:
            self.spark_runner.close()

    @contextmanager
    def finalize_run(self) -> Iterator[None]:
        """Wrap the last stage.

        On entry, publish the head commit, which a killed run may have left unpublished. On exit, expire old commits
        and store the summary.
        """
        start_time = time.monotonic()
        with self.record_failure():
            publish_tables(self.warehouse)
            yield
            expire_commits(self.warehouse, self.config.keep_commits)
        self.summary.seconds = round(self.summary.seconds + time.monotonic() - start_time, 1)
        self.summary.write(self.run_directory)

    def get_predictions_directory(self, work_directory: Location) -> Location:
        """Return the subdirectory of `work_directory` for the predictions of this run's model versions."""
        return work_directory / f"scored-{hash_values(self.inference_config.versions)}"

    def create_update(self, base: Commit, change_source: ChangeSource, work_directory: Location) -> TableUpdate:
        merger = Merger(self.warehouse, base, change_source, self.get_predictions_directory(work_directory))
        return TableUpdate(self.spark_runner, merger)

    @contextmanager
    def attempt_commit(self) -> Iterator[Commit]:
        """Wrap one optimistic commit attempt, and yield its base: the current head.

        A concurrent commit deletes files that this attempt may need. If the head has advanced and this run has not
        committed, an exception is therefore logged and suppressed, so that the caller retries. Invalid output is a bug
        whatever other runs do, and is always raised.
        """
        base = self.warehouse.read_head()
        try:
            yield base
        except OutputValidationError:
            raise
        except Exception as error:
            can_retry = not self.summary.commit and len(self._suppressed_errors) < _MAX_SUPPRESSED_ERRORS
            if not can_retry or self.warehouse.read_head().number == base.number:
                raise
            # A message may quote a review, so the summary gets only the type.
            self._suppressed_errors.append(type(error).__name__)
            self.summary.notes.append(f"an attempt raised {type(error).__name__} after another run committed")
            last_line = str(error).strip().rpartition("\n")[2]
            log.warning("Another run committed first; retrying after %s: %s", type(error).__name__, last_line)

    def score_and_merge(self, base: Commit, change_source: ChangeSource, work_directory: Location) -> MergeResult:
        """Score the unscored texts of `change_source`, and merge its rows with `base` into uncommitted files."""
        update = self.create_update(base, change_source, work_directory)
        unscored_directory = get_unscored_directory(work_directory, uuid.uuid4().hex)
        self.summary.scored_texts += update.score_new_texts(self.inference_config, unscored_directory)
        return update.merge_partitions(self.run_directory / "checks")

    def create_commit(
        self, base: Commit, operation: str, merge_result: MergeResult, summary: dict[str, Any], **commit_fields: Any
    ) -> Commit | None:
        """Commit the files of `merge_result`. Return None if another run committed after `base`."""
        files = base.files | self.warehouse.build_file_entries(merge_result.files)
        for path in merge_result.removed_paths:
            files.pop(path, None)
        commit = self.warehouse.create_commit(base, operation, summary, files=files, **commit_fields)
        if commit is None:
            log.info("Another run committed first; retrying the merge")
        return commit

    def match_rows(self, matcher: Matcher, work_directory: Location) -> tuple[DumpChangeSource, MatchResult]:
        """Run `matcher` on an executor. Return the changes that it found, and its result."""
        matches_directory = work_directory / f"matches/{uuid.uuid4().hex}"
        (match_result,) = self.spark_runner.map_tasks("Matching", matcher.match_rows, [matches_directory])
        return DumpChangeSource(matcher, matches_directory, match_result.row_counts), match_result

    def commit_changes(
        self, base: Commit, operation: str, merge_result: MergeResult, counts: Counter[str], **commit_fields: Any
    ) -> None:
        """Commit and publish `merge_result`, and set `summary.commit`, unless another run committed after `base`."""
        commit = self.create_commit(base, operation, merge_result, {"run": self.summary.id, **counts}, **commit_fields)
        if commit is None:
            return
        self.summary.commit = commit.number
        self.summary.counts.update(counts)
        self.summary.statuses = merge_result.statuses
        self.summary.set_complaints(merge_result.complaints)
        publish_tables(self.warehouse)


def get_unscored_directory(work_directory: Location, attempt_id: str) -> Location:
    """Return the subdirectory of `work_directory` for the texts that the attempt `attempt_id` must score."""
    return work_directory / f"wanted/{attempt_id}"
