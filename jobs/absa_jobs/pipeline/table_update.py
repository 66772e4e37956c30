"""The data processing of one commit attempt: find unscored texts, score them, merge, and validate the output."""

from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from absa_jobs.ingestion.validation import run_suite, store_results
from absa_jobs.merge.change_sources import group_partitions
from absa_jobs.merge.merger import Merger, MergeResult
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.scoring.shards import score_texts
from absa_jobs.spark.session import SparkRunner
from absa_jobs.storage.location import Location


class OutputValidationError(Exception):
    """The merged tables failed the output suite, or lost count of a row. This is a bug, so nothing is committed."""


class TableUpdate:
    """The Spark jobs of one commit attempt.

    Predictions that a killed run or a conflicting attempt left in `merger.predictions_directory` are reused.
    """

    def __init__(self, spark_runner: SparkRunner, merger: Merger) -> None:
        self._spark_runner = spark_runner
        self._merger = merger
        row_counts = merger.change_source.count_rows(merger.warehouse, merger.base)
        self._partition_groups = group_partitions(row_counts, spark_runner.parallelism)

    def write_unscored_texts(self, output_directory: Location) -> int:
        """Write the texts that have no prediction to `output_directory`, and return their character count."""
        write_task = partial(self._merger.write_unscored_texts, output_directory=output_directory)
        return sum(self._spark_runner.map_tasks("Comparing", write_task, self._partition_groups))

    def score_new_texts(self, inference_config: InferenceConfig, unscored_directory: Location) -> int:
        """Write the unscored texts to `unscored_directory`, score them, and return their count."""
        character_count = self.write_unscored_texts(unscored_directory)
        predictions_directory = self._merger.predictions_directory
        return score_texts(
            self._spark_runner, inference_config, unscored_directory, character_count, predictions_directory
        )

    def merge_partitions(self, checks_directory: Location) -> MergeResult:
        """Write new files for the changed partitions, and validate them against the output suite."""
        merge_result = MergeResult()
        for group_result in self._spark_runner.map_tasks("Merging", self._merger.merge_group, self._partition_groups):
            merge_result.add_result(group_result)
        if merge_result.violations:
            validation_task = partial(validate_output, checks_directory=checks_directory)
            failures = self._spark_runner.map_tasks("Checking", validation_task, [merge_result.violations])[0]
            if failures:
                raise OutputValidationError(
                    f"nothing was committed, because these expectations failed: {' '.join(failures)} "
                    f"See {checks_directory}."
                )
        return merge_result


def validate_output(violations: Sequence[Mapping[str, int]], checks_directory: Location) -> list[str]:
    """Run the output suite on per-partition `violations` counts. Return the failed expectations' descriptions."""
    from absa_schemas.suites import OUTPUT_VIOLATIONS

    frame = pd.DataFrame([{name: counts.get(name, 0) for name in OUTPUT_VIOLATIONS} for counts in violations])
    failed_expectations, suite_result = run_suite(frame, "build_output_suite")
    store_results([suite_result], "output", checks_directory / "output")
    return [expectation.description for expectation in failed_expectations]
