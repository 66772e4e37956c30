"""`absa run` and `absa rescore`: all stages in sequence, in one Spark session."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import partial

from absa_jobs.config import Config
from absa_jobs.ingestion.dump_validation import validate_dumps
from absa_jobs.ingestion.readers.dumps import Dump
from absa_jobs.ingestion.readers.file_discovery import find_dump_files
from absa_jobs.ingestion.staging import ingest_dumps
from absa_jobs.pipeline.context import RunContext
from absa_jobs.pipeline.discovery import apply_commit_state, discover_dumps, filter_pending_dumps
from absa_jobs.pipeline.dump_commit import AcceptedDumps, try_commit_dumps
from absa_jobs.pipeline.dump_resolution import DumpResolver, ReaderOptions
from absa_jobs.pipeline.rescoring import commit_rescore, rescore_comparison_window
from absa_jobs.pipeline.summary import RunSummary
from absa_jobs.spark.settings import validate_spark_settings
from absa_jobs.storage.hashing import hash_values
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_schemas.errors import AbsaError


def run_pipeline(
    inputs: Sequence[str],
    config: Config,
    source: str | None = None,
    dump_date: date | None = None,
    reader_options: ReaderOptions | None = None,
) -> RunSummary:
    """Publish the dumps in `inputs` in one commit. Rejected files are listed in the summary's `errors`."""
    context = RunContext.create(config, Warehouse.open(config.warehouse))
    resolver = DumpResolver(config, context.warehouse, source, dump_date, reader_options, inputs)
    files = find_dump_files(inputs, context.warehouse.root, context.summary.notes)
    dumps = discover_dumps(files, resolver, context.summary)
    if not dumps:
        raise AbsaError("\n".join(context.summary.errors))
    pending_dumps = filter_pending_dumps(dumps, resolver.head, context.summary)
    if pending_dumps:
        validate_spark_settings(config)
    with context.finalize_run():
        commit_dumps(context, pending_dumps)
    return context.summary


def rescore_warehouse(config: Config) -> RunSummary:
    """Score, in one commit, every stored review that the configured models did not score."""
    context = RunContext.create(config, Warehouse.open(config.warehouse, must_exist=True))
    validate_spark_settings(config)
    with context.finalize_run():
        commit_rescore(context, get_work_directory(context, None))
    return context.summary


def get_work_directory(context: RunContext, dumps: Sequence[Dump] | None) -> Location:
    """Return the directory for the intermediate files of `dumps`, or of a rescore if `dumps` is None.

    Its name is a hash of the inputs, so that a rerun resumes the work of a killed run.
    """
    if dumps is None:
        input_hash = hash_values(*context.inference_config.versions)
    else:
        input_hash = hash_values(*sorted((dump.key, dump.date, dump.file.name) for dump in dumps))
    return context.warehouse.work_directory / input_hash


def commit_dumps(context: RunContext, dumps: list[Dump]) -> None:
    """Ingest, validate, score and commit `dumps`, retrying after a concurrent commit."""
    work_directory = get_work_directory(context, dumps)
    model_versions = dict(context.inference_config.versions)
    is_window_rescored = False
    while dumps and context.summary.commit is None:
        with context.attempt_commit() as base:
            dumps = filter_pending_dumps(dumps, base, context.summary)
            # A retry reuses the staged files, unless `absa forget` has deleted the work directories.
            accepted_dumps = ingest_and_validate(context, base, dumps, work_directory)
            dumps = [dump for dump, _ in accepted_dumps]
            if not accepted_dumps:
                break
            is_window_current = base.model_versions == model_versions
            # Rescoring only once keeps two concurrent runs with different models from undoing each other for ever.
            if not is_window_current and not is_window_rescored:
                rescored_commit = rescore_comparison_window(context, base, work_directory)
                is_window_rescored = bool(rescored_commit and rescored_commit is not base)
                if rescored_commit is not base:
                    continue
                is_window_current = True
            try_commit_dumps(context, base, accepted_dumps, work_directory, model_versions if is_window_current else {})
    work_directory.delete_directory()


def ingest_and_validate(
    context: RunContext, base: Commit, dumps: list[Dump], work_directory: Location
) -> AcceptedDumps:
    """Ingest `dumps` and return those that pass validation. Add errors and warnings to the run summary."""
    if not dumps:
        return []
    summary = context.summary
    dumps = apply_commit_state(dumps, base)
    ingested_dumps = []
    for dump, result in zip(dumps, ingest_dumps(context.spark_runner, dumps, work_directory), strict=True):
        # Copying a file changes its modification time, so the dates in it are better evidence of its age.
        has_inferred_date = result.newest_dates and not dump.has_explicit_date
        dump_date = date.fromisoformat(max(result.newest_dates)) if has_inferred_date else dump.date
        ingested_dumps.append((replace(dump, date=dump_date), result))
    readable_dumps = [(dump, result) for dump, result in ingested_dumps if not result.rejection_reason]
    checks_directory = context.run_directory / "checks"
    history = list(base.dumps.values())
    validation_task = partial(
        validate_dumps, history=history, config=context.config.gate, data_docs_directory=checks_directory
    )
    validation_results = context.spark_runner.map_tasks("Gating", validation_task, [readable_dumps])[0]
    summary.errors += [
        f"{dump.file.name} {result.rejection_reason}" for dump, result in ingested_dumps if result.rejection_reason
    ]
    summary.reasons = Counter()
    accepted_dumps = []
    for (dump, ingest_result), validation_result in zip(readable_dumps, validation_results, strict=True):
        summary.dumps[dump.key] = dump.file.name
        notes = (f"{dump.file.name}: {note}" for note in ingest_result.notes + validation_result.warnings)
        summary.notes += [note for note in notes if note not in summary.notes]
        if validation_result.errors:
            results_page = f"{checks_directory}/{dump.key}-rows.html"
            summary.errors.append(f"{dump.file.name} was stopped: {validation_result.errors[0]}\nSee {results_page}.")
        else:
            accepted_dumps.append((dump, ingest_result))
            summary.reasons.update(ingest_result.failed_expectations)
    return accepted_dumps
