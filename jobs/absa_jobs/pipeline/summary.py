"""The summary of a run, printed when it ends and stored as `runs/<id>/run.json`."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from absa_jobs.storage.location import Location

_SUMMARY_FILE_NAME = "run.json"
_MAX_COMPLAINT_CATEGORIES = 5
_MAX_COMPLAINT_EXAMPLES = 3
OUTCOMES = ("new", "edited", "unchanged", "duplicate", "skipped", "quarantined")


@dataclass
class RunSummary:
    """The config, counts and errors of one run. The field names are the keys of run.json."""

    id: str
    config: dict[str, Any]
    models: dict[str, str]
    commit: int | None = None
    """None if the tables did not change."""
    counts: Counter[str] = field(default_factory=Counter)
    """Row counts for `read` and each of `OUTCOMES`; for a rescore, `rescored`."""
    scored_texts: int = 0
    statuses: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)
    """Row counts by failed expectation."""
    complaints: list[dict[str, Any]] = field(default_factory=list)
    dumps: dict[str, str] = field(default_factory=dict)
    """File names by the key that their validation results are stored under."""
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One message for each input that was not published."""
    seconds: float = 0.0

    def set_complaints(self, counts: Counter[tuple[str, str]]) -> None:
        """Store the categories with the most complaints, each with its most frequent phrases.

        `counts` is keyed by (category, phrase). An empty phrase holds the category's total.
        """
        ranked_counts = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
        category_totals = [(category, count) for (category, phrase), count in ranked_counts if not phrase]
        self.complaints = []
        for category, review_count in category_totals[:_MAX_COMPLAINT_CATEGORIES]:
            phrases = [phrase for (name, phrase), _ in ranked_counts if name == category and phrase]
            self.complaints.append(
                {"category": category, "reviews": review_count, "examples": phrases[:_MAX_COMPLAINT_EXAMPLES]}
            )

    def format_counts(self) -> str:
        if "read" not in self.counts:
            return f"{self.counts['rescored']:,} reviews rescored"
        outcome_counts = " + ".join(f"{self.counts[outcome]:,} {outcome}" for outcome in OUTCOMES)
        return f"{self.counts['read']:,} rows read = {outcome_counts}"

    def format_summary(self) -> str:
        lines = [self.format_counts()]
        for title, counts in (("Status", self.statuses), ("Checks", self.reasons)):
            if counts:
                lines.append(f"{title}: " + ", ".join(f"{count:,} {name}" for name, count in counts.most_common()))
        if self.complaints:
            lines.append("\nTop complaints, in reviews:")
            for complaint in self.complaints:
                examples = " | ".join(complaint["examples"])
                lines.append(f"  {complaint['category']:<14}{complaint['reviews']:>7,}   {examples}")
        return "\n".join(lines)

    def write(self, run_directory: Location) -> None:
        """Write run.json to `run_directory`, without the complaint examples."""
        # Review text is stored only in the tables, where `absa forget` can erase it.
        content = vars(self) | {"complaints": [dict(complaint, examples=[]) for complaint in self.complaints]}
        (run_directory / _SUMMARY_FILE_NAME).write_bytes(json.dumps(content, ensure_ascii=False, indent=1).encode())

    @classmethod
    def read(cls, run_directory: Location) -> RunSummary | None:
        """Return the summary in `run_directory`, or None if the run is still in progress or was killed."""
        file = run_directory / _SUMMARY_FILE_NAME
        return TypeAdapter(cls).validate_json(file.read_bytes()) if file.is_file() else None
