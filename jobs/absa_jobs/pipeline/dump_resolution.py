"""The source, settings and date of an input file, from the options, absa.toml and what the warehouse remembers."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

import pyarrow.compute as pc

from absa_jobs.config import Config, SourceConfig, override_settings, validate_source_name
from absa_jobs.ingestion.readers.dumps import (
    DEFAULT_SOURCE,
    Dump,
    compute_dump_key,
    describe_dump,
    parse_file_name_date,
    resolve_source,
)
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.pipeline.summary import RunSummary
from absa_jobs.storage.hashing import hash_values
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit

type DumpEntry = dict[str, Any]
"""A value of `Commit.dumps`."""


@dataclass(frozen=True)
class ReaderOptions:
    """The source settings that are given on the command line."""

    settings: dict[str, Any] = field(default_factory=dict)
    reset: bool = False
    """Whether to discard what is remembered for each file."""


def is_format_1_entry(entry: DumpEntry) -> bool:
    """Return whether release 0.1.0 wrote `entry`, which then does not record how the file was read."""
    return "settings" not in entry


def find_readings(dump: Dump, entries: Mapping[str, DumpEntry]) -> dict[str, DumpEntry]:
    """Return the `entries` that record a reading of the same records as `dump`, under any source and settings."""
    origin = dump.origin
    format_1_origin = _get_format_1_origin(dump.id, dump.settings.sheet)

    def is_reading(entry: DumpEntry) -> bool:
        if is_format_1_entry(entry):
            return bool(entry["origin"] == format_1_origin)
        is_same_file = entry["id"] == dump.id and entry["path"] == dump.file.uri
        return bool(
            entry["origin"] == origin or (is_same_file and entry["settings"].get("sheet") == dump.settings.sheet)
        )

    return {key: entry for key, entry in entries.items() if is_reading(entry)}


def add_format_1_dates(warehouse: Warehouse, commit: Commit, undated_sources: Collection[str] = ()) -> Commit:
    """Return `commit` with a `version_date` in each format-1 entry whose file has no date in its name.

    Release 0.1.0 dated such a dump by its modification time, which would outrank every dump that is dated by its
    reviews. The next commit stores the result, so the reviews are read only once.

    A dump without stored dates ranks last, because that release may have missed them. In `undated_sources`, whose
    files are known to have none, it keeps its modification date.
    """
    undated_entries = {
        key: entry
        for key, entry in commit.dumps.items()
        if is_format_1_entry(entry) and "version_date" not in entry and not parse_file_name_date(entry["file"])
    }
    newest_dates: dict[str, date] = {}
    for source in {entry["source"] for entry in undated_entries.values()}:
        for partition in commit.list_partitions(source=source):
            if file := warehouse.get_data_file(commit, "reviews", partition):
                is_plausible = pc.field("review_date") <= pc.field("dump_date")
                rows = file.read_table(columns=["dump_id", "review_date"], filters=is_plausible)
                for row in rows.group_by("dump_id").aggregate([("review_date", "max")]).to_pylist():
                    newest_dates[row["dump_id"]] = max(
                        row["review_date_max"], newest_dates.get(row["dump_id"], date.min)
                    )
    dated_entries = {
        key: entry | {"version_date": str(newest_dates.get(entry["origin"], date.min))}
        for key, entry in undated_entries.items()
    }
    entries = commit.dumps | dated_entries
    for key, entry in entries.items():
        if entry["source"] in undated_sources and entry.get("version_date") == str(date.min):
            entries[key] = entry | {"version_date": entry["date"]}
    return replace(commit, dumps=entries)


def _get_format_1_origin(content_hash: str, sheet: str | None) -> str:
    return hash_values(content_hash, sheet) if sheet else content_hash


class DumpResolver:
    """Describes files as dumps. `absa run` and the DAG's inbox both use it, so they agree on what is published."""

    def __init__(
        self,
        config: Config,
        warehouse: Warehouse,
        source: str | None = None,
        dump_date: date | None = None,
        options: ReaderOptions | None = None,
        inputs: Sequence[str] = (),
    ) -> None:
        """`inputs` are the paths that the user gave. A file that is not one of them was found in a directory."""
        self._input_uris = {Location.parse(path).uri for path in inputs}
        self.warehouse = warehouse
        self.head = warehouse.read_head()
        self._config = config
        self._dump_date = dump_date
        self._reset = bool(options and options.reset)
        self._options = dict(options.settings if options else {})
        override_settings(SourceConfig(), self._options)
        if source:
            validate_source_name(source)
            self._options["source"] = source
        self._entry_keys: dict[str, list[str]] = {}
        self._directory_sources: dict[str, str] = {}
        for key, entry in self.head.dumps.items():
            if directory := entry.get("options", {}).get("source_directory"):
                self._directory_sources[directory] = entry["source"]
            self._entry_keys.setdefault(entry.get("id", entry["origin"]), []).append(key)

    def resolve_dump(self, file: Location, hash_function: Callable[[Location], str] | None = None) -> Dump:
        """Return the dump of `file`. A published file keeps its source, options and date unless others are given."""
        options = self._get_file_options(file)
        source = self._rename(options.get("source") or resolve_source(file, self._config))
        settings = self._build_settings(source, options, {})
        dump = replace(describe_dump(file, source, settings, self._dump_date, hash_function), options=options)
        hashes = dict.fromkeys([dump.id, _get_format_1_origin(dump.id, settings.sheet)])
        keys = [key for content_hash in hashes for key in reversed(self._entry_keys.get(content_hash, ()))]
        keys.sort(
            key=lambda key: (self.head.dumps[key].get("path") != file.uri, self.head.dumps[key]["source"] != source)
        )
        for key in keys:
            remembered_dump = self._apply_entry(dump, key)
            if find_readings(remembered_dump, {key: self.head.dumps[key]}):
                return remembered_dump
        return dump

    def _get_file_options(self, file: Location) -> dict[str, Any]:
        """Return the options for `file`. A source that was once given for its whole directory still applies."""
        directory = file.uri.removesuffix(file.name)
        is_in_directory = file.uri not in self._input_uris
        if "source" in self._options:
            return self._options | {"source_directory": directory if is_in_directory else None}
        source = self._directory_sources.get(directory)
        if source and is_in_directory and not self._reset and resolve_source(file, self._config) == DEFAULT_SOURCE:
            return self._options | {"source": source, "source_directory": directory}
        return self._options

    def iter_inherited_dumps(self, dump: Dump) -> Iterator[Dump]:
        """Yield a new `dump` with each `--column` choice that its source's earlier dumps were given, latest first."""
        if self._reset or "columns" in dump.options or dump.id in self._entry_keys:
            return
        choices = []
        for entry in reversed(self.head.dumps.values()):
            columns = entry.get("options", {}).get("columns", {})
            # Only a header can show that the new file has the same column. A position cannot.
            has_headers = any(columns.values()) and not any(header.startswith("#") for header in columns.values())
            if entry["source"] == dump.source and has_headers and columns not in choices:
                choices.append(columns)
                settings = override_settings(dump.settings, {"columns": columns})
                yield replace(dump, settings=settings, options=dump.options | {"columns": columns})

    def _apply_entry(self, dump: Dump, key: str) -> Dump:
        """Return `dump` with what the entry `key` remembers, where the given options do not override it."""
        entry = self.head.dumps[key]
        is_format_1 = is_format_1_entry(entry)
        dump = replace(dump, is_format_1=is_format_1 or entry["format_1"])
        if self._reset:
            return dump
        source = entry["source"] if self._keeps_source(dump, entry) else dump.source
        options = self._recover_options(dump, key, source) if is_format_1 else entry["options"]
        columns = options.get("columns", {}) | self._options.get("columns", {})
        options = (
            options
            | (dump.options if "source" in self._options else self._options)
            | ({"columns": columns} if columns else {})
        )
        settings = self._build_settings(source, options, entry.get("settings", {}))
        dump = replace(dump, source=source, settings=settings, options=options)
        entry_date = date.fromisoformat(entry["date"])
        has_explicit_date = entry.get("has_explicit_date", False)
        if not dump.has_explicit_date or (has_explicit_date and entry_date > dump.date):
            dump = replace(dump, date=entry_date, has_explicit_date=has_explicit_date)
        return replace(dump, modified_time=entry.get("modified_time", dump.modified_time))

    def _keeps_source(self, dump: Dump, entry: DumpEntry) -> bool:
        """Return whether `dump` stays in the source of `entry`. If not, its reviews move to `dump.source`."""
        if "source" in self._options:
            return False
        if resolve_source(dump.file, self._config) == DEFAULT_SOURCE or "source" in entry.get("options", {}):
            return True
        # Two copies of one file that match different patterns must not take the reviews from each other in turn.
        entry_source = resolve_source(Location(entry.get("path", dump.file.uri)), self._config)
        return entry_source != DEFAULT_SOURCE and self._rename(entry_source) == entry["source"]

    def _build_settings(
        self, source: str, options: dict[str, Any], remembered_settings: dict[str, Any]
    ) -> SourceConfig:
        """Return the settings of `source` in absa.toml, else `remembered_settings`, overridden by `options`."""
        settings = self._find_configured_settings(source) or SourceConfig.model_validate(remembered_settings)
        return override_settings(
            settings, {name: value for name, value in options.items() if name in SourceConfig.model_fields}
        )

    def _find_configured_settings(self, source: str) -> SourceConfig | None:
        former_names = (name for name, new_name in self.head.renamed_sources.items() if new_name == source)
        return next(filter(None, map(self._config.sources.get, (source, *former_names))), None)

    def _recover_options(self, dump: Dump, key: str, source: str) -> dict[str, Any]:
        """Return the settings with which release 0.1.0 read the entry `key`, except those that absa.toml now sets."""
        configured_settings = self._find_configured_settings(source) or SourceConfig()
        source_names = self.head.list_source_names(self.head.dumps[key]["source"])
        for settings in (SourceConfig(), configured_settings, dump.settings):
            if any(compute_dump_key(dump.id, name, settings) == key for name in source_names):
                return {}
        sources = self._format_1_sources.get(key, {})
        recorded_settings = next((sources[name] for name in source_names if name in sources), None)
        if recorded_settings is None:
            if dump.settings.model_dump(exclude={"files"}, exclude_defaults=True):
                return {}
            raise UnreadableFileError(
                "was published with options that the warehouse did not record. Give them again, or use --reset-options."
            )
        options = SourceConfig.model_validate(recorded_settings).model_dump(mode="json", exclude_defaults=True)
        configured_names = configured_settings.model_dump(exclude_defaults=True)
        return {name: value for name, value in options.items() if name != "files" and name not in configured_names}

    @cached_property
    def _format_1_sources(self) -> dict[str, dict[str, Any]]:
        """The `sources` settings in the stored summary of each run, by the keys of the dumps that it read."""
        summaries = filter(None, map(RunSummary.read, (self.warehouse.root / "runs").list_directories()))
        return {key: summary.config["sources"] for summary in summaries for key in summary.dumps}

    def _rename(self, source: str) -> str:
        return self.head.renamed_sources.get(source, source)
