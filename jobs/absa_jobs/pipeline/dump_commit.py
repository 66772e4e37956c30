"""One attempt to commit validated dumps: match, score, merge, account for every row, and record how each was read."""

from collections import Counter
from functools import partial
from typing import Any

from absa_jobs.ingestion.readers.dumps import Dump
from absa_jobs.ingestion.staging import IngestResult
from absa_jobs.merge.matching import Matcher, MatchResult
from absa_jobs.merge.merger import MergeResult
from absa_jobs.merge.observations import StagedDump
from absa_jobs.merge.products import write_dump_products
from absa_jobs.merge.quarantine import QuarantineUpdate
from absa_jobs.pipeline.context import RunContext
from absa_jobs.pipeline.dump_resolution import DumpEntry, add_format_1_dates, find_readings, is_format_1_entry
from absa_jobs.pipeline.summary import OUTCOMES
from absa_jobs.pipeline.table_update import OutputValidationError
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit

AcceptedDumps = list[tuple[Dump, IngestResult]]


def build_matcher(warehouse: Warehouse, base: Commit, dumps: AcceptedDumps, work_directory: Location) -> Matcher:
    """Return the matcher of the rows of `dumps` that are staged in `work_directory`."""
    staged_dumps = []
    for dump, result in dumps:
        replaced_entries = _find_replaced_entries(dump, base).values()
        staged_dump = StagedDump(
            source=dump.source,
            id=dump.origin,
            date=dump.date,
            modified_time=dump.modified_time,
            has_update_times=result.update_time_count > 0,
            row_files=tuple(work_directory / name for name in result.row_files),
            quarantine_files=tuple(work_directory / name for name in result.quarantine_files),
            product_files=tuple(work_directory / name for name in result.product_files),
            replaced_dumps=tuple(sorted({(entry["source"], entry["origin"]) for entry in replaced_entries})),
        )
        staged_dumps.append(staged_dump)
    dated_sources = {dump.source for dump, result in dumps if result.newest_dates}
    undated_sources = {dump.source for dump, result in dumps if result.months} - dated_sources
    return Matcher(warehouse, add_format_1_dates(warehouse, base, undated_sources), staged_dumps)


def try_commit_dumps(
    context: RunContext, base: Commit, dumps: AcceptedDumps, work_directory: Location, model_versions: dict[str, str]
) -> None:
    """Merge `dumps` with `base` and commit. `summary.commit` stays None if another run committed first."""
    matcher = build_matcher(context.warehouse, base, dumps, work_directory)
    base = matcher.base
    change_source, match_result = context.match_rows(matcher, work_directory)
    merge_result = context.score_and_merge(base, change_source, work_directory)
    quarantine_updates = _build_quarantine_updates(dumps, matcher, match_result, merge_result)
    erased_counts = write_quarantine(context, base, quarantine_updates, merge_result)
    product_sources = {dump.source for dump in matcher.dumps if dump.product_files}
    product_sources.update(source for dump in matcher.dumps for source, _ in dump.replaced_dumps)
    product_task = partial(write_dump_products, warehouse=context.warehouse, base=base, dumps=matcher.dumps)
    for files in context.spark_runner.map_tasks("Naming products", product_task, sorted(product_sources)):
        merge_result.files |= files

    total_counts: Counter[str] = Counter()
    entries = dict(base.dumps)
    for dump, ingest_result in dumps:
        counts = Counter({outcome: merge_result.counts[dump.origin, outcome] for outcome in OUTCOMES})
        erased_count = erased_counts[dump.origin] + match_result.erased_counts[dump.origin, "quarantine"]
        counts["quarantined"] += ingest_result.quarantined - erased_count
        counts["skipped"] += ingest_result.skipped + erased_count + match_result.erased_counts[dump.origin, "reviews"]
        if counts.total() != ingest_result.row_count:
            raise OutputValidationError(
                f"nothing was committed, because {dump.file.name} has {ingest_result.row_count} rows, "
                f"but its outcome counts sum to {counts.total()}."
            )
        total_counts.update(counts, read=ingest_result.row_count)
        for key in (dump.key, *_find_replaced_entries(dump, base)):
            entries.pop(key, None)
        entries[dump.key] = _build_entry(dump, ingest_result, counts)

    source_fields, notes = _update_sources(base, dumps)
    context.commit_changes(
        base, "run", merge_result, total_counts, dumps=entries, model_versions=model_versions, **source_fields
    )
    if context.summary.commit:
        context.summary.notes += notes + _format_ties(merge_result.tie_counts, entries)


def write_quarantine(
    context: RunContext, base: Commit, updates: list[QuarantineUpdate], merge_result: MergeResult
) -> Counter[str]:
    """Add the files of `updates` to `merge_result`. Return the number of erased rows that were skipped, by dump id."""
    task = partial(QuarantineUpdate.write_partition, warehouse=context.warehouse, base=base)
    erased_counts: Counter[str] = Counter()
    for update, (file, counts) in zip(
        updates, context.spark_runner.map_tasks("Quarantining", task, updates), strict=True
    ):
        merge_result.files["quarantine", update.partition] = file
        erased_counts.update(counts)
    return erased_counts


def _find_replaced_entries(dump: Dump, base: Commit) -> dict[str, DumpEntry]:
    """Return the entries of the earlier readings of `dump`: under another source, settings or release."""
    readings = find_readings(dump, base.dumps)
    return {key: entry for key, entry in readings.items() if key != dump.key or is_format_1_entry(entry)}


def _build_quarantine_updates(
    dumps: AcceptedDumps, matcher: Matcher, match_result: MatchResult, merge_result: MergeResult
) -> list[QuarantineUpdate]:
    """Return one update per source, with the rows that ingestion rejected or on which inference failed."""
    sources = {dump.source for dump in matcher.dumps}
    sources.update(source for dump in matcher.dumps for source, _ in dump.replaced_dumps)
    return [
        QuarantineUpdate(
            f"source={source}",
            dump_ids=[dump.origin for dump, _ in dumps] + matcher.replaced_dump_ids,
            corrected_ids=[quarantine_id for _, result in dumps for quarantine_id in result.corrected_ids],
            files=match_result.quarantine_files.get(source, []),
            failed_rows=[table for partition, table in merge_result.failed_rows if partition == f"source={source}"],
        )
        for source in sorted(sources)
    ]


def _build_entry(dump: Dump, ingest_result: IngestResult, counts: Counter[str]) -> DumpEntry:
    return {
        "file": dump.file.name,
        "source": dump.source,
        "date": str(dump.date),
        "read": ingest_result.row_count,
        "origin": dump.origin,
        "numbering": ingest_result.id_range,
        **counts,
        "id": dump.id,
        "content_id": dump.content_id,
        "path": dump.file.uri,
        "has_explicit_date": dump.has_explicit_date,
        "modified_time": dump.modified_time,
        "settings": dump.settings.model_dump(mode="json", exclude={"files"}, exclude_defaults=True),
        "options": dump.options,
        "format_1": dump.is_format_1,
    }


def _update_sources(base: Commit, dumps: AcceptedDumps) -> tuple[dict[str, Any], list[str]]:
    """Return the commit's `timezones` and `earlier_sources` after `dumps`, and a note on each change."""
    timezones = dict(base.timezones)
    earlier_sources = dict(base.earlier_sources)
    notes = []
    for dump, _ in dumps:
        if dump.timezone and not dump.settings.timezone and dump.source not in timezones:
            notes.append(
                f"the time zone of {dump.source} is {dump.timezone}, inferred from its texts. "
                f"To change it, set sources.{dump.source}.timezone in absa.toml."
            )
        if dump.timezone and (dump.settings.timezone or dump.source not in timezones):
            timezones[dump.source] = dump.timezone
        for old_source in {entry["source"] for entry in _find_replaced_entries(dump, base).values()} - {dump.source}:
            names = {*earlier_sources.get(dump.source, ()), *base.list_source_names(old_source)}
            earlier_sources[dump.source] = sorted(names - {dump.source})
            notes.append(
                f"{dump.file.name}: its reviews moved from {old_source} to {dump.source}. "
                f"To move all of {old_source}, run `absa sources rename {old_source} {dump.source}`."
            )
    return {"timezones": timezones, "earlier_sources": earlier_sources}, notes


def _format_ties(tie_counts: Counter[tuple[str, str]], entries: dict[str, DumpEntry]) -> list[str]:
    """Return a note for each pair of dumps between which the modification time decided."""
    entries_by_origin = {entry["origin"]: entry for entry in entries.values()}
    notes = []
    for dump_ids, review_count in sorted(tie_counts.items()):
        winner, loser = map(entries_by_origin.get, dump_ids)
        if winner and loser:
            notes.append(
                f"{winner['file']} and {loser['file']} both date from {winner['date']} and differ in {review_count:,} "
                f"reviews. {winner['file']} wins, because it was modified later. "
                f"To prefer {loser['file']}, run it with a later --dump-date."
            )
    return notes
