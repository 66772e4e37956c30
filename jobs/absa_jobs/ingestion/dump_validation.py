"""Dump-level validation. A dump that fails is rejected without affecting the other dumps of the run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import pandas as pd

from absa_jobs.config import GateConfig
from absa_jobs.ingestion.readers.dumps import Dump
from absa_jobs.ingestion.staging import IngestResult
from absa_jobs.ingestion.validation import run_suite, store_results
from absa_jobs.storage.location import Location

_MIN_BASELINE_DATES = 7
_MAX_BASELINE_DATES = 14
_MIN_RATIO_DENOMINATOR = 10
"""A lower bound on the row count in ratios, so that one invalid row does not reject a very small file."""


@dataclass
class DumpValidationResult:
    """The messages of a dump's failed expectations. Any error rejects the dump."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def validate_dumps(
    dumps: list[tuple[Dump, IngestResult]],
    history: Sequence[dict[str, Any]],
    config: GateConfig,
    data_docs_directory: Location,
) -> list[DumpValidationResult]:
    """Run the dump suite on each of `dumps`, and write the results and Data Docs pages to `data_docs_directory`.

    `history` has one entry per published dump.
    """
    daily_row_counts = _count_daily_rows(dumps, history)
    validation_results = []
    for dump, ingest_result in dumps:
        record_count = ingest_result.row_count - ingest_result.skipped
        denominator = max(record_count, _MIN_RATIO_DENOMINATOR)
        failure_counts = ingest_result.failed_expectations
        metrics = {
            "rejected_share": (ingest_result.quarantined - failure_counts["no_text"]) / denominator,
            "garbled_share": failure_counts["garbled"] / denominator,
            "empty_share": ingest_result.quarantined / max(record_count, 1),
            "id_conflicts": _count_id_conflicts(dump, ingest_result, dumps, history),
            "volume_ratio": _compute_volume_ratio(dump, daily_row_counts),
        }
        failures, suite_result = run_suite(
            pd.DataFrame([metrics], dtype=float), "build_dump_suite", **config.model_dump()
        )
        validation_result = DumpValidationResult()
        for failure in failures:
            message = f"{failure.name} is {metrics[failure.name]:.2f}. {failure.description}"
            if failure.action == "stop":
                validation_result.errors.append(message)
            else:
                validation_result.warnings.append(message)
        store_results([suite_result], dump.key, data_docs_directory / f"{dump.key}-dump")
        if ingest_result.results:
            store_results(ingest_result.results, dump.key, data_docs_directory / f"{dump.key}-rows")
        validation_results.append(validation_result)
    return validation_results


def _count_daily_rows(
    dumps: list[tuple[Dump, IngestResult]], history: Sequence[dict[str, Any]]
) -> Counter[tuple[str, str]]:
    """Return the row count per (source, dump date). A dump in `dumps` replaces its own entry in `history`."""
    row_counts: Counter[tuple[str, str]] = Counter()
    replaced_origins = {(dump.source, dump.origin) for dump, _ in dumps}
    for entry in history:
        if (entry["source"], entry["origin"]) not in replaced_origins:
            row_counts[entry["source"], entry["date"]] += entry["read"]
    for dump, ingest_result in dumps:
        row_counts[dump.source, str(dump.date)] += ingest_result.row_count
    return row_counts


def _compute_volume_ratio(dump: Dump, daily_row_counts: Counter[tuple[str, str]]) -> float | None:
    """Return the row count on `dump.date` divided by the source's recent median, or None without a baseline."""
    earlier_counts = [
        row_count
        for (source, dump_date), row_count in sorted(daily_row_counts.items())
        if source == dump.source and dump_date < str(dump.date)
    ]
    if len(earlier_counts) < _MIN_BASELINE_DATES:
        return None
    baseline = median(earlier_counts[-_MAX_BASELINE_DATES:])
    return daily_row_counts[dump.source, str(dump.date)] / baseline if baseline else None


def _count_id_conflicts(
    dump: Dump, ingest_result: IngestResult, dumps: list[tuple[Dump, IngestResult]], history: Sequence[dict[str, Any]]
) -> int:
    """Count the dumps whose id range overlaps that of `dump` but whose `has_stable_ids` differs.

    The reviews that two such dumps have in common get different keys, so they would be counted twice.
    """
    if not ingest_result.id_range or "review_id" in dump.settings.columns:
        return 0
    id_ranges = {entry["origin"]: entry["numbering"] for entry in history if entry["source"] == dump.source}
    id_ranges |= {other.origin: result.id_range for other, result in dumps if other.source == dump.source}
    min_id, max_id, has_stable_ids = ingest_result.id_range
    return sum(
        other_min_id <= max_id and min_id <= other_max_id and other_has_stable_ids != has_stable_ids
        for other_min_id, other_max_id, other_has_stable_ids in filter(None, id_ranges.values())
    )
