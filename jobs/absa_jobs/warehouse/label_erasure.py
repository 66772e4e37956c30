"""The removal of erased reviews from the label store, from label imports and from the model comparison pages."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.storage.hashing import hash_values
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.fingerprints import compute_label_ids

_COMPARISON_ROW = re.compile(rb'^<tr id="([0-9a-f]{20})[0-9a-f]*">.*\n?', re.MULTILINE)


def read_label_rows(warehouse: Warehouse) -> Iterator[dict[str, Any]]:
    """Yield the rows of every label batch, withdrawn batches included."""
    for _, lines in _iter_batch_lines(warehouse):
        yield from map(json.loads, lines[1:])


def drop_erased_labels[Row: Mapping[str, Any]](warehouse: Warehouse, rows: Sequence[Row]) -> list[Row]:
    """Return the `rows` that do not label an erased review. Each has a `text`, and may have a `review_key`."""
    is_erased = _match_labels(warehouse, warehouse.read_head(), rows)
    return [row for row, is_row_erased in zip(rows, is_erased, strict=True) if not is_row_erased]


def add_review_keys(warehouse: Warehouse, rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return `rows`, where one without a `review_key` gets that of the only stored review with its text, if any.

    Erasure then finds the label even after that version of the review has been rolled back and has expired.
    """
    text_hashes = [None if row.get("review_key") else hash_values(row["text"]) for row in rows]
    reviews = _read_review_hashes(warehouse, warehouse.read_head(), list(filter(None, text_hashes)))
    text_counts = Counter(text_hash for _, text_hash in reviews)
    keys = {text_hash: key for key, text_hash in reviews if text_counts[text_hash] == 1}
    return [
        row | {"review_key": keys[text_hash]} if text_hash in keys else row
        for row, text_hash in zip(rows, text_hashes, strict=True)
    ]


def erase_labels(warehouse: Warehouse) -> int:
    """Delete every erased review from the label batches and the comparison pages. Return the deleted label count."""
    label_count = 0
    while True:
        head = warehouse.read_head()
        for number, (header, *lines) in _iter_batch_lines(warehouse):
            is_erased = _match_labels(warehouse, head, [json.loads(line) for line in lines])
            if any(is_erased):
                retained_lines = [
                    line for line, is_row_erased in zip(lines, is_erased, strict=True) if not is_row_erased
                ]
                warehouse.label_log.replace_entry(number, b"".join([header, *retained_lines]))
                label_count += sum(is_erased)
        _erase_comparison_rows(warehouse, _collect_label_ids(head))
        # A concurrent erasure may have rewritten a file between this pass's read and its write.
        if warehouse.read_head().forgotten == head.forgotten:
            return label_count


def _iter_batch_lines(warehouse: Warehouse) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the number and the lines of each batch. The first line is its header."""
    for number in warehouse.label_log.list_numbers():
        yield number, warehouse.label_log.read_entry(number, bytes).splitlines(keepends=True)


def _collect_label_ids(commit: Commit) -> set[str]:
    return {label_id for tombstone in commit.tombstones for label_id in tombstone.get("label_ids", ())}


def _match_labels(warehouse: Warehouse, head: Commit, rows: Sequence[Mapping[str, Any]]) -> list[bool]:
    """Return whether each of `rows` has an erased key, or an erased text that no review in `head` accounts for."""
    if not head.forgotten:
        return [False] * len(rows)
    # In format 1, `forgotten` also holds the text hashes of erased reviews.
    forgotten = set(head.forgotten)
    label_ids = _collect_label_ids(head)
    text_matches = {
        row_index: (row.get("review_key"), hash_values(row["text"]))
        for row_index, row in enumerate(rows)
        if hash_values(row["text"]) in forgotten or not label_ids.isdisjoint(compute_label_ids(row["text"]))
    }
    stored_hashes = set(chain(*_read_review_hashes(warehouse, head, [*chain(*text_matches.values())])))
    return [
        row.get("review_key") in forgotten
        or (row_index in text_matches and stored_hashes.isdisjoint(text_matches[row_index]))
        for row_index, row in enumerate(rows)
    ]


def _read_review_hashes(warehouse: Warehouse, head: Commit, hashes: Sequence[str | None]) -> list[tuple[str, str]]:
    """Return the key and the text hash of each review in `head` that has one of them among `hashes`."""
    values = pa.array(hashes, pa.string())
    condition = pc.field("review_key").isin(values) | pc.field("text_hash").isin(values)
    reviews: list[tuple[str, str]] = []
    for partition in head.list_partitions() if hashes else ():
        if file := warehouse.get_data_file(head, "reviews", partition):
            rows = file.read_table(columns=["review_key", "text_hash"], filters=condition)
            reviews += zip(rows["review_key"].to_pylist(), rows["text_hash"].to_pylist(), strict=True)
    return reviews


def _erase_comparison_rows(warehouse: Warehouse, label_ids: set[str]) -> None:
    for file in (warehouse.models_directory / "comparisons").list_files():
        page = file.read_bytes()
        retained_page = _COMPARISON_ROW.sub(lambda row: b"" if row[1].decode() in label_ids else row[0], page)
        if retained_page != page:
            file.write_bytes(retained_page)
