"""The commit log. Commit N lists every current file, and is created only by a writer that read commit N - 1."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any


def read_default_taxonomy() -> str:
    return Path(__file__).with_name("default_taxonomy.toml").read_text(encoding="utf-8")


def format_current_time() -> str:
    """Return the current UTC time in ISO 8601 format."""
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Commit:
    """A snapshot of the warehouse. Commit 0 is the empty state, and is not stored."""

    number: int = 0
    time: str = ""
    operation: str = ""
    summary: dict[str, Any] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """The single data file of each `<table>/<partition>`, relative to the warehouse root."""
    dumps: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The dumps loaded into the tables, by `Dump.key`."""
    forgotten: list[str] = field(default_factory=list)
    """Tombstones: the review keys and aliases, and the text hashes of format 1, that must never be loaded again."""
    tombstones: list[dict[str, Any]] = field(default_factory=list)
    """The hashed attributes of each erased review."""
    taxonomy: str = field(default_factory=read_default_taxonomy)
    """The taxonomy of all stored categories, as TOML."""
    timezones: dict[str, str] = field(default_factory=dict)
    """The time zone of each source."""
    renamed_sources: dict[str, str] = field(default_factory=dict)
    """The current name of each renamed source, by its former name."""
    earlier_sources: dict[str, list[str]] = field(default_factory=dict)
    """For each source, the other sources under which some of its dumps were stored."""
    model_versions: dict[str, str] = field(default_factory=dict)
    """The model version, by language, that scored every review of the comparison window."""

    def get_restorable_fields(self) -> dict[str, Any]:
        """Return the fields that a rollback to this commit restores."""
        excluded_names = ("number", "time", "operation", "summary", "forgotten", "tombstones")
        return {name: value for name, value in vars(self).items() if name not in excluded_names}

    def list_source_names(self, source: str) -> list[str]:
        """Return `source` and every other name under which its reviews were stored."""
        return [source, *self.earlier_sources.get(source, ())]

    def list_partitions(self, table: str = "reviews", source: str | None = None) -> list[str]:
        prefix = f"{table}/" if source is None else f"{table}/source={source}/"
        return sorted(name.partition("/")[2] for name in self.files if f"{name}/".startswith(prefix))

    def list_sources(self) -> list[str]:
        return sorted({partition.split("/")[0].removeprefix("source=") for partition in self.list_partitions()})
