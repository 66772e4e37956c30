"""Input discovery, before Spark starts: detects unreadable files and dumps that are already published."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from absa_jobs.ingestion.cleaning.timezones import infer_timezone
from absa_jobs.ingestion.readers.dumps import Dump, read_dump
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.pipeline.dump_resolution import DumpResolver, find_readings, is_format_1_entry
from absa_jobs.pipeline.summary import RunSummary
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.commits import Commit

_SAMPLE_TEXTS = 500
"""The number of texts, from each dump and each stored partition, from which a time zone is inferred."""
_SAMPLE_PARTITIONS = 12
_SAMPLE_CHARACTERS = 200


def discover_dumps(files: Sequence[Location], resolver: DumpResolver, summary: RunSummary) -> list[Dump]:
    """Return a dump for each readable file. Append an error to `summary` for each other file."""
    dumps = []
    texts_by_source: dict[str, list[str]] = {}
    summary.counts["read"] = 0
    for file in files:
        try:
            dump = resolver.resolve_dump(file)
            if not is_published(dump, resolver.head):
                dump, texts = _open_dump(dump, resolver, summary)
                if not dump.settings.timezone and dump.source not in resolver.head.timezones:
                    texts_by_source.setdefault(dump.source, []).extend(texts)
            dumps.append(dump)
        except UnreadableFileError as error:
            summary.errors.append(f"{file.name} {error}")
        except PermissionError:
            summary.errors.append(f"{file.name} cannot be opened: permission denied.")
    timezones = {
        source: infer_timezone([*texts, *_sample_stored_texts(resolver, source)])
        for source, texts in texts_by_source.items()
    }
    return [replace(dump, timezone=timezones.get(dump.source)) for dump in dumps]


def _open_dump(dump: Dump, resolver: DumpResolver, summary: RunSummary) -> tuple[Dump, list[str]]:
    """Return `dump`, with its source's earlier `--column` choice if it has those columns, and its first texts."""
    for inherited_dump in resolver.iter_inherited_dumps(dump):
        with suppress(UnreadableFileError):
            texts = _sample_dump_texts(inherited_dump, summary)
            options = " ".join(
                f"--column {name}={header}" for name, header in inherited_dump.options["columns"].items()
            )
            summary.notes.append(f"{dump.file.name}: read like an earlier dump of {dump.source}, with {options}")
            return inherited_dump, texts
    return dump, _sample_dump_texts(dump, summary)


def _sample_dump_texts(dump: Dump, summary: RunSummary) -> list[str]:
    with read_dump(dump.file, dump.settings) as (_, columns, records):
        parsed_records = (record for record in islice(records, _SAMPLE_TEXTS) if isinstance(record, dict))
        headers = columns.fields.get("text", ())
        texts = [record.get(header, "")[:_SAMPLE_CHARACTERS] for record in parsed_records for header in headers]
        summary.notes += [f"{dump.file.name}: {note}" for note in columns.notes]
    return texts


def _sample_stored_texts(resolver: DumpResolver, source: str) -> list[str]:
    texts = []
    for partition in resolver.head.list_partitions(source=source)[-_SAMPLE_PARTITIONS:]:
        if file := resolver.warehouse.get_data_file(resolver.head, "reviews", partition):
            for rows in islice(file.read_batches(_SAMPLE_TEXTS), 1):
                texts += rows["text"].to_pylist()
    return texts


def is_published(dump: Dump, head: Commit) -> bool:
    """Return whether `head` contains `dump`, under any file name.

    Identical content with a later explicit date is not published: it is a new observation of the same reviews.
    Neither is a dump that release 0.1.0 published, because it may have been misread.
    """
    entry = head.dumps.get(dump.key)
    if entry is None or is_format_1_entry(entry):
        return False
    return not dump.has_explicit_date or str(dump.date) <= entry["date"]


def filter_pending_dumps(dumps: Sequence[Dump], head: Commit, summary: RunSummary) -> list[Dump]:
    """Return the distinct `dumps` that are not in `head`. Count the stored rows of the others as unchanged."""
    pending_by_origin: dict[str, Dump] = {}
    for dump in sorted(dumps, key=lambda dump: (dump.has_explicit_date, dump.date), reverse=True):
        if is_published(dump, head):
            dump_entry = head.dumps[dump.key]
            excluded_counts = {name: dump_entry[name] for name in ("duplicate", "skipped", "quarantined")}
            unchanged_count = dump_entry["read"] - sum(excluded_counts.values())
            summary.counts.update(excluded_counts, read=dump_entry["read"], unchanged=unchanged_count)
            summary.notes.append(f"{dump.file.name}: published before, as {dump_entry['file']}")
        elif (original := pending_by_origin.setdefault(dump.origin, dump)) is not dump:
            summary.notes.append(f"{dump.file.name}: a copy of {original.file.name}, so not read")
    return list(pending_by_origin.values())


def apply_commit_state(dumps: Sequence[Dump], base: Commit) -> list[Dump]:
    """Return `dumps` with the source names and time zones of `base`, which may be later than their discovery."""
    entries = base.dumps.values()
    format_1_sources = {entry["source"] for entry in entries if is_format_1_entry(entry)}
    may_have_format_1_tombstones = base.forgotten and any(entry.get("format_1", True) for entry in entries)
    updated_dumps = []
    for dump in dumps:
        source = base.renamed_sources.get(dump.source, dump.source)
        source_names: set[str] = set()
        if format_1_sources or may_have_format_1_tombstones:
            sources = {source, *(entry["source"] for entry in find_readings(dump, base.dumps).values())}
            if may_have_format_1_tombstones or sources & format_1_sources:
                source_names.update(*map(base.list_source_names, sources))
        timezone = dump.settings.timezone or base.timezones.get(source) or dump.timezone
        updated_dumps.append(
            replace(dump, source=source, timezone=timezone, format_1_sources=tuple(sorted(source_names)))
        )
    return updated_dumps
