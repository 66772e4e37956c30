"""Rescoring of stored reviews: all of them for `absa rescore`, or the comparison window when the model changes."""

from collections import Counter
from datetime import timedelta

from absa_jobs.merge.change_sources import RescoreChangeSource
from absa_jobs.merge.merger import MergeResult
from absa_jobs.pipeline.context import RunContext
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.commits import Commit

_COMPARISON_DAYS = 35
"""The two periods that the view `got_worse` compares."""


def commit_rescore(context: RunContext, work_directory: Location) -> None:
    """Rescore the reviews that other models scored and commit them, retrying after a concurrent commit."""
    versions = context.inference_config.versions
    while context.summary.commit is None:
        with context.attempt_commit() as base:
            merge_result = context.score_and_merge(base, RescoreChangeSource(versions), work_directory)
            if not (rescored_count := _count_rescored_reviews(context, merge_result)):
                break
            counts = Counter(rescored=rescored_count)
            context.commit_changes(base, "rescore", merge_result, counts, model_versions=dict(versions))
    work_directory.delete_directory()


def build_window_source(context: RunContext, base: Commit, source: str | None = None) -> RescoreChangeSource:
    """Return the change source of the reviews in the comparison window of `source`, or of every source."""
    first_dates = {}
    if base.number:
        from absa_jobs.analysis.connection import open_connection

        with open_connection(context.warehouse, base) as connection:
            newest_dates = connection.execute("select source, newest from newest_reviews").fetchall()
        first_dates = {name: newest - timedelta(_COMPARISON_DAYS - 1) for name, newest in newest_dates if newest}
    return RescoreChangeSource(context.inference_config.versions, source, first_dates)


def rescore_comparison_window(context: RunContext, base: Commit, work_directory: Location) -> Commit | None:
    """Rescore the recent reviews that another model scored, so that no trend compares the rows of two models.

    Return the new commit, `base` if there are no such reviews, or None if another run committed first.
    """
    merge_result = context.score_and_merge(base, build_window_source(context, base), work_directory)
    if not (rescored_count := _count_rescored_reviews(context, merge_result)):
        return base
    model_versions = dict(context.inference_config.versions)
    commit = context.create_commit(
        base, "rescore", merge_result, {"rescored": rescored_count}, model_versions=model_versions
    )
    if commit:
        context.summary.notes.append(
            f"the model has changed, so commit {commit.number} rescored {rescored_count:,} reviews of the last "
            f"{_COMPARISON_DAYS} days. `absa rescore` does the older ones."
        )
    return commit


def _count_rescored_reviews(context: RunContext, merge_result: MergeResult) -> int:
    """Return the number of rescored reviews, and add a note on those for which inference failed."""
    if failed_count := sum(len(table) for _, table in merge_result.failed_rows):
        context.summary.notes.append(f"inference failed on {failed_count} reviews, which keep their old predictions")
    return sum(count for (_, outcome), count in merge_result.counts.items() if outcome == "rescored")
