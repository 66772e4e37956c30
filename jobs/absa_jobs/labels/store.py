"""The label store: one numbered batch for each import.

Version N consists of batches 1 to N. The latest labels of a text take precedence.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.labels.masking import mask_row
from absa_jobs.labels.readers import UNREVIEWED_REMEDY, LabelFile, read_label_file
from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.hashing import hash_file, hash_normalized_text
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import format_current_time
from absa_jobs.warehouse.label_erasure import add_review_keys, drop_erased_labels, erase_labels
from absa_jobs.warehouse.model_registry import ModelRegistry
from absa_schemas.errors import AbsaError, require_format

FORMAT_VERSION = 2
_REVIEW_LABEL_KEYS = ("polarity", "is_safety_issue")
LabelRow = dict[str, Any]
"""A row in the label format, with the `id` of its text."""


def assign_split(row_id: str) -> str:
    """Return the split of `row_id`. It depends only on the text, so a test row never becomes a training row."""
    return ("test", "test", "dev", *["train"] * 7)[int(row_id, 16) % 10]


@dataclass
class LabelBatch:
    number: int
    file: str = ""
    file_id: str = ""
    doccano_in_utf16: bool | None = None
    """The declared unit of doccano's offsets, or None if it was detected."""
    doccano_approved: bool = False
    time: str = field(default_factory=format_current_time)
    unchanged: int = 0
    ignored: int = 0
    unreviewed: int = 0
    rejected: list[tuple[int, str]] = field(default_factory=list)
    refusal: str | None = None
    withdraws: int | None = None
    rows: list[LabelRow] = field(default_factory=list)
    """Includes the unchanged rows, which must remain if an earlier batch is withdrawn."""

    @property
    def changed_count(self) -> int:
        return max(len(self.rows) - self.unchanged, 0)

    def format_summary(self) -> str:
        if self.withdraws:
            return f"withdraws batch {self.withdraws}"
        if self.refusal:
            return f"{self.file} {self.refusal}"
        counts = f"{self.unchanged} unchanged, {self.ignored} not labelled, {len(self.rejected)} rejected"
        return f"{self.file}: {self.changed_count} new or changed, {counts}"

    def format_notes(self) -> list[str]:
        """Return one line for each rejected record, and one for the unreviewed records."""
        notes = [f"{self.file}, record {record_number}: {reason}" for record_number, reason in self.rejected]
        if self.unreviewed:
            notes.append(
                f"{self.file}: {self.unreviewed} records have only the model's unreviewed predictions, "
                f"and are not imported. {UNREVIEWED_REMEDY}"
            )
        return notes


def parse_batch(content: bytes) -> LabelBatch:
    """Parse the `content` of a batch file."""
    header, *rows = map(json.loads, content.splitlines())
    require_format(header.pop("format_version"), FORMAT_VERSION, f"label batch {header['number']}")
    # Format 1 is unmasked. Masking on read also keeps the id of a text equal across releases that mask more.
    return LabelBatch(**header, rows=[_build_stored_row(row) for row in rows])


def _serialize_batch(batch: LabelBatch) -> str:
    """Return the content of the file of `batch`.

    The reason for a rejection may quote a review, and `absa forget` rewrites only rows, so it is not stored.
    """
    header: dict[str, Any] = {"format_version": FORMAT_VERSION, **asdict(batch)}
    header["rejected"] = [(record_number, "") for record_number, _ in batch.rejected]
    header["refusal"] = batch.refusal and batch.refusal.partition(" Record ")[0]
    rows = header.pop("rows")
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in [header, *rows])


def _build_stored_row(row: dict[str, Any]) -> LabelRow:
    masked_row = mask_row(row)
    return masked_row | {"id": hash_normalized_text(masked_row["text"])}


def resolve_current_labels(batches: list[LabelBatch]) -> dict[str, LabelRow]:
    """Return the latest row for each text id in `batches`, skipping withdrawn batches."""
    withdrawn_numbers = {batch.withdraws for batch in batches}
    rows: dict[str, LabelRow] = {}
    for batch in batches:
        if batch.number not in withdrawn_numbers:
            for row in batch.rows:
                rows[row["id"]] = _merge_rows(rows.get(row["id"]), row)
    return rows


def _merge_rows(stored_row: LabelRow | None, new_row: LabelRow) -> LabelRow:
    """Return `new_row`, or `stored_row` with the new review-level labels if `new_row` has no span labels."""
    if stored_row and new_row["opinions"] is None:
        return stored_row | {key: new_row[key] for key in _REVIEW_LABEL_KEYS if new_row.get(key) is not None}
    return new_row


def get_labels(row: LabelRow | None) -> object:
    """Return the fields of `row` that are compared to detect a change, or None if `row` is None."""
    return row and (row["text"], row["opinions"], *map(row.get, _REVIEW_LABEL_KEYS))


def _count_changed_texts(rows: list[LabelRow], stored_rows: dict[str, LabelRow]) -> int:
    changed_ids = set()
    for row in rows:
        stored_row = stored_rows.get(row["id"])
        if get_labels(stored_row) != get_labels(_merge_rows(stored_row, row)):
            changed_ids.add(row["id"])
    return len(changed_ids)


def _is_imported(batch: LabelBatch, batches: list[LabelBatch]) -> bool:
    """Return whether an accepted, unwithdrawn member of `batches` has the file and the declared options of `batch`."""
    withdrawn_numbers = {stored_batch.withdraws for stored_batch in batches}
    return any(
        stored_batch.file_id == batch.file_id
        and batch.doccano_in_utf16 in (None, stored_batch.doccano_in_utf16)
        and not (batch.doccano_approved and stored_batch.unreviewed)
        for stored_batch in batches
        if stored_batch.number not in withdrawn_numbers and not stored_batch.refusal
    )


@dataclass(frozen=True)
class LabelStore:
    warehouse: Warehouse

    def read_batches(self) -> list[LabelBatch]:
        """Return every batch. Raise AbsaError if one is missing or damaged, since later batches depend on it."""
        return [self._read_batch(number) for number in range(1, self.get_latest_number() + 1)]

    def get_latest_number(self) -> int:
        """Return the number of the last batch, even if its file is lost."""
        # In format 1 a batch has no replica, so a model version may be the only evidence of a lost last batch.
        versions = ModelRegistry(self.warehouse.models_directory).list_versions()
        return max([self.warehouse.label_log.get_latest_number(), *(version.labels for version in versions)])

    def _read_batch(self, number: int) -> LabelBatch:
        try:
            return self.warehouse.label_log.read_entry(number, parse_batch)
        except DamagedFileError as error:
            raise AbsaError(
                f"{error} If it cannot be restored, `absa labels withdraw {number}` continues without it."
            ) from None

    def import_file(
        self, file: Location, doccano_offsets: str = "auto", *, doccano_approved: bool = False
    ) -> LabelBatch:
        """Append the masked labels of `file` as a batch, unless it is already imported, and return the batch.

        A rejected file is recorded too, so that the label inbox reports it only once.
        """
        rejection_reason = None
        try:
            label_file = read_label_file(file, doccano_offsets, doccano_approved=doccano_approved)
        except UnreadableFileError as error:
            label_file = LabelFile()
            rejection_reason = str(error)
        tombstones = self.warehouse.read_head().forgotten
        rows = [_build_stored_row(row) for row in drop_erased_labels(self.warehouse, label_file.rows)]
        rows = add_review_keys(self.warehouse, rows)
        while True:
            batches = self.read_batches()
            batch = LabelBatch(
                len(batches) + 1,
                file.name,
                hash_file(file),
                doccano_in_utf16={"utf-16": True, "code-points": False}.get(doccano_offsets),
                doccano_approved=doccano_approved,
                ignored=label_file.ignored + len(label_file.rows) - len(rows),
                unreviewed=label_file.unreviewed,
                rejected=label_file.rejected,
                refusal=rejection_reason,
            )
            # Importing an old export again must not revert later corrections.
            is_duplicate = _is_imported(batch, batches)
            batch.rows = [] if is_duplicate else rows
            batch.unchanged = len(rows) - _count_changed_texts(batch.rows, resolve_current_labels(batches))
            if is_duplicate or self._append_batch(batch):
                break
        if self.warehouse.read_head().forgotten != tombstones:
            # A concurrent `absa forget` committed after the rows were filtered.
            erase_labels(self.warehouse)
        return batch

    def withdraw_batch(self, number: int) -> None:
        """Stop using batch `number`. If its file is lost and has no replica, replace it with an empty batch."""
        log = self.warehouse.label_log
        is_stored = 1 <= number <= self.get_latest_number()
        try:
            has_labels = is_stored and bool(log.read_entry(number, parse_batch).rows)
        except DamagedFileError:
            if log.read_replica(number) is not None:
                raise
            placeholder = LabelBatch(number, log.get_file(number).name, refusal="was lost")
            log.replace_entry(number, _serialize_batch(placeholder).encode())
            has_labels = True
        if not has_labels:
            raise AbsaError(f"there is no batch {number} with labels. Run `absa labels list` to see the batches.")
        while not self._append_batch(LabelBatch(self.get_latest_number() + 1, withdraws=number)):
            pass

    def filter_new_files(
        self, files: Iterable[Location], hash_function: Callable[[Location], str] = hash_file
    ) -> list[Location]:
        """Return the `files` whose content has never been imported, in order of modification time."""
        imported_ids = {batch.file_id for batch in self.read_batches()}
        new_files = (file for file in files if hash_function(file) not in imported_ids)
        return sorted(new_files, key=lambda file: file.stat()[1])

    def _append_batch(self, batch: LabelBatch) -> bool:
        """Write `batch`. Return False if a batch with its number already exists."""
        return self.warehouse.label_log.create_entry(batch.number, _serialize_batch(batch))
