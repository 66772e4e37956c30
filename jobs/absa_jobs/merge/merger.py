"""The merge stage, which runs on executors and writes the new data files of a group of partitions."""

import json
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.change_sources import ChangeSource, PartitionGroup
from absa_jobs.merge.deduplication import PartitionChanges, count_outcomes
from absa_jobs.merge.prediction_store import read_predictions, write_unscored_file
from absa_jobs.merge.table_rows import build_table_rows, count_complaints, count_violations
from absa_jobs.storage.hashing import build_bucket_filter, hash_values
from absa_jobs.storage.location import Location
from absa_jobs.text.normalization import is_placeholder
from absa_jobs.topics.taxonomy import parse_taxonomy
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.rewrite import FileRewriter, rewrite_file
from absa_models.text.language import detect_languages
from absa_schemas.predictions import PREDICTION, Status
from absa_schemas.tables import QUARANTINE, REVIEW_TABLES

_MAX_COMPLAINT_ENTRIES = 2000


@dataclass
class MergeResult:
    """The data files and statistics of a merge."""

    files: dict[tuple[str, str], Location] = field(default_factory=dict)
    """The new data files by table and partition."""
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Row counts by dump id and outcome."""
    tie_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    removed_paths: list[str] = field(default_factory=list)
    """The keys of `Commit.files` to remove, because no row remains."""
    violations: list[Counter[str]] = field(default_factory=list)
    complaints: Counter[tuple[str, str]] = field(default_factory=Counter)
    statuses: Counter[str] = field(default_factory=Counter)
    failed_rows: list[tuple[str, pa.Table]] = field(default_factory=list)
    """Quarantine rows, by source, for the few texts on which the model raised an exception."""

    def add_result(self, other: MergeResult) -> None:
        for field_name, other_value in vars(other).items():
            value = getattr(self, field_name)
            if isinstance(value, list):
                value.extend(other_value)
            else:
                value.update(other_value)

    def add_complaints(self, counts: Counter[tuple[str, str]]) -> None:
        """Add `counts`. Category totals remain exact; only the most frequent phrases are retained, as examples."""
        self.complaints.update(counts)
        totals = {(category, phrase): count for (category, phrase), count in self.complaints.items() if not phrase}
        self.complaints = Counter(dict(self.complaints.most_common(_MAX_COMPLAINT_ENTRIES)) | totals)


@dataclass(frozen=True)
class Merger:
    """Applies `change_source` to the commit `base`, one partition group at a time."""

    warehouse: Warehouse
    base: Commit
    change_source: ChangeSource
    predictions_directory: Location

    def write_unscored_texts(self, group: PartitionGroup, output_directory: Location) -> int:
        """Write the texts of `group` that have no prediction to `output_directory`. Return their character count."""
        character_count = 0
        for bucket_index in range(group.bucket_count):
            bucket_labels = _build_bucket_labels(group, bucket_index)
            scored_rows = read_predictions(self.predictions_directory, bucket_labels, with_predictions=False)
            unscored_tables = []
            for partition, changes in self._iter_bucket_changes(group, bucket_index):
                label = f"{partition}/{bucket_index}"
                rows = changes.rows_to_score.select(["text_hash", "text"])
                scored_hashes = scored_rows.filter(pc.field("label") == label)["text_hash"]
                is_scored = pc.is_in(rows["text_hash"], scored_hashes)
                rows = rows.filter(pc.invert(pc.or_(is_scored, _compute_placeholder_mask(rows))))
                unscored_tables.append(rows.append_column("label", pa.repeat(label, len(rows))))
            character_count += write_unscored_file(
                unscored_tables, output_directory / f"{hash_values(*bucket_labels)}.parquet"
            )
        return character_count

    def merge_group(self, group: PartitionGroup) -> MergeResult:
        """Write the new data files of the partitions in `group`."""
        result = MergeResult()
        for partition, buckets in groupby(self._iter_scored_changes(group), itemgetter(0)):
            with ExitStack() as exit_stack:
                writer = _PartitionWriter(self.warehouse, self.base, partition, result, exit_stack)
                for _, changes, scored_rows in buckets:
                    writer.apply_changes(changes, scored_rows)
                writer.copy_old_rows()
            writer.record_violations()
        return result

    def _iter_scored_changes(self, group: PartitionGroup) -> Iterator[tuple[str, PartitionChanges, pa.Table]]:
        """Yield the partition, its changes and the scored rows for each bucket and partition of `group`."""
        for bucket_index in range(group.bucket_count):
            scored_rows = read_predictions(self.predictions_directory, _build_bucket_labels(group, bucket_index))
            for partition, changes in self._iter_bucket_changes(group, bucket_index):
                yield partition, changes, scored_rows

    def _iter_bucket_changes(self, group: PartitionGroup, bucket_index: int) -> Iterator[tuple[str, PartitionChanges]]:
        key_filter = build_bucket_filter("review_key", bucket_index, group.bucket_count)
        return self.change_source.iter_changes(self.warehouse, self.base, group.partitions, key_filter)


def _build_bucket_labels(group: PartitionGroup, bucket_index: int) -> list[str]:
    """Return the `label` values of one bucket's predictions, which let a task read only the rows that it needs."""
    return [f"{partition}/{bucket_index}" for partition in group.partitions]


@dataclass
class _PartitionWriter:
    """Writes a new file for each changed table of one partition. The files are complete when `exit_stack` closes."""

    warehouse: Warehouse
    base: Commit
    partition: str
    result: MergeResult
    exit_stack: ExitStack
    _rewriters: dict[str, FileRewriter] = field(default_factory=dict)
    _violations: Counter[str] = field(default_factory=Counter)
    _review_count_delta: int = 0

    def apply_changes(self, changes: PartitionChanges, scored_rows: pa.Table) -> None:
        """Apply `changes` with the predictions in `scored_rows`, and quarantine the rows whose prediction failed."""
        source_partition = self.partition.split("/")[0]
        rows = changes.rows_to_score
        outcome_counts = changes.counts
        statuses = pc.struct_field(scored_rows["prediction"], "status")
        failed_hashes = scored_rows.filter(pc.equal(statuses, Status.FAILED.value))["text_hash"]
        failed_rows = rows.filter(pc.is_in(rows["text_hash"], failed_hashes))

        def drop_failed_rows(table: pa.Table) -> pa.Table:
            return table.filter(pc.invert(pc.is_in(table["review_key"], failed_rows["review_key"])))

        if len(failed_rows):
            self.result.failed_rows.append((source_partition, _build_quarantine_rows(failed_rows)))
            outcome_counts.update((dump_id, "quarantined") for dump_id in failed_rows["outcome_dump_id"].to_pylist())
            rows = drop_failed_rows(rows)
        outcome_counts.update(count_outcomes(rows))
        self.result.counts.update(outcome_counts)
        self.result.tie_counts.update(changes.tie_counts)
        inserted_keys = drop_failed_rows(pa.table({"review_key": changes.inserted_keys}))
        self._review_count_delta += len(inserted_keys) - len(changes.removed_keys)

        if len(changes.removed_keys):
            for table in REVIEW_TABLES:
                self._get_rewriter(table).drop_rows("review_key", changes.removed_keys)
        for table, table_rows in changes.updated_rows.items():
            if len(table_rows := drop_failed_rows(table_rows)):
                self._replace_rows(table, table_rows["review_key"], table_rows)
        if not len(rows):
            return
        tables = build_table_rows(rows, _align_predictions(rows, scored_rows), parse_taxonomy(self.base.taxonomy))
        for table, table_rows in tables.items():
            self._replace_rows(table, rows["review_key"], table_rows)
        self._violations.update(count_violations(tables))
        self.result.statuses.update(tables["reviews"]["status"].to_pylist())
        self.result.add_complaints(count_complaints(tables))

    def _replace_rows(self, table: str, keys: pa.ChunkedArray, rows: pa.Table) -> None:
        """Replace the stored rows of `table` that have one of the review `keys` with `rows`."""
        rewriter = self._get_rewriter(table)
        rewriter.drop_rows("review_key", keys.combine_chunks())
        rewriter.add_rows(rows)

    def copy_old_rows(self) -> None:
        """Copy the tables in parallel threads: Arrow releases the GIL, and a large partition is often the only task."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(FileRewriter.copy_old_rows, self._rewriters.values()))

    def record_violations(self) -> None:
        """Check the keys and row count of the completed reviews file, and append the violation counts to `result`."""
        if not self._rewriters:
            return
        old_file = self.warehouse.get_data_file(self.base, "reviews", self.partition)
        keys = self.result.files["reviews", self.partition].read_table(columns=["review_key"])["review_key"]
        old_row_count = old_file.count_rows() if old_file else 0
        self._violations["repeated_keys"] += len(keys) - pc.count_distinct(keys).as_py()
        self._violations["miscounted_reviews"] = abs(old_row_count + self._review_count_delta - len(keys))
        self.result.violations.append(self._violations)
        if not len(keys):
            self.result.removed_paths += [f"{table}/{self.partition}" for table in REVIEW_TABLES]

    def _get_rewriter(self, table: str) -> FileRewriter:
        """Return the rewriter of `table`, and open it on first use."""
        if table not in self._rewriters:
            old_file = self.warehouse.get_data_file(self.base, table, self.partition)
            new_file = self.warehouse.allocate_data_file(self.base, table, self.partition)
            self.result.files[table, self.partition] = new_file
            rewriter = self.exit_stack.enter_context(rewrite_file(old_file, new_file, REVIEW_TABLES[table]))
            self._rewriters[table] = rewriter
        return self._rewriters[table]


def _compute_placeholder_mask(rows: pa.Table) -> pa.Array:
    return pa.array([is_placeholder(text) for text in rows["text"].to_pylist()], pa.bool_())


def _align_predictions(rows: pa.Table, scored_rows: pa.Table) -> pa.StructArray:
    """Return the prediction for each of `rows`. Only placeholder texts may be absent from `scored_rows`."""
    prediction_indices = pc.index_in(rows["text_hash"], scored_rows["text_hash"])
    predictions = scored_rows["prediction"].take(prediction_indices).combine_chunks()
    is_unscored = prediction_indices.is_null().combine_chunks()
    unscored_texts = rows["text"].filter(is_unscored).to_pylist()
    if not unscored_texts:
        return predictions
    if not all(map(is_placeholder, unscored_texts)):
        raise RuntimeError("a text that is not a placeholder has no prediction")
    placeholder_predictions = [
        {"language": language, "status": Status.PLACEHOLDER, "opinions": []}
        for language in detect_languages(unscored_texts)
    ]
    scored_first = pa.concat_arrays(
        [predictions.filter(pc.invert(is_unscored)), pa.array(placeholder_predictions, PREDICTION)]
    )
    inverse_permutation = pc.sort_indices(pc.sort_indices(is_unscored))
    return scored_first.take(inverse_permutation)


def _build_quarantine_rows(failed_rows: pa.Table) -> pa.Table:
    raw_columns = ("review_id", "product_id", "variant", "rating", "review_date", "text")
    quarantine_rows = []
    for row in failed_rows.to_pylist():
        quarantine_fields = {
            "quarantine_id": hash_values(row["dump_id"], row["record_number"], row["review_key"]),
            "reasons": ["model_failed"],
            "detail": "the model threw on this text; Spark's log has the traceback",
            "raw_record": json.dumps({name: row[name] for name in raw_columns}, ensure_ascii=False, default=str),
        }
        quarantine_rows.append(row | quarantine_fields)
    return pa.Table.from_pylist(quarantine_rows, QUARANTINE)
