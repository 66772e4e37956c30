"""The rules that decide whether a record is a version of an erased review. docs/erasure.md lists them for users."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.fingerprints import (
    MIN_DISTINCTIVE_BYTES,
    Fingerprint,
    StoredRecord,
    UnparsedContent,
    get_segment_anchor,
    get_segment_length,
    hash_identifier,
)

_MAX_IDENTIFIERS_PER_REVIEW = 4
"""A malformed record with more identifiers may be a whole page of reviews."""


class TombstoneIndex:
    """The tombstones of `commit`, indexed by the attributes that a matching record must share."""

    def __init__(self, commit: Commit) -> None:
        self._commit = commit
        self.keys = set(commit.forgotten)
        self.fingerprints: list[Fingerprint] = []
        self._by_record = defaultdict[tuple[str, int], list[Fingerprint]](list)
        self._by_identifier = defaultdict[str, list[Fingerprint]](list)
        self._by_text_hash = defaultdict[str, list[Fingerprint]](list)
        self._by_anchor = defaultdict[str, list[Fingerprint]](list)
        self._by_product = defaultdict[str, list[Fingerprint]](list)
        self._short_text_hashes: set[str] = set()
        for tombstone in commit.tombstones:
            self.add_fingerprint(Fingerprint(**tombstone))

    @classmethod
    def create_empty(cls, commit: Commit) -> TombstoneIndex:
        """Return an index without tombstones that knows the former source names of `commit`."""
        return cls(replace(commit, forgotten=[], tombstones=[]))

    def add_fingerprint(self, fingerprint: Fingerprint) -> None:
        self.fingerprints.append(fingerprint)
        # In format 1, the Nth malformed record of every dump has the same key.
        if not fingerprint.is_malformed:
            self.keys.add(fingerprint.keys[0])
        self._by_record[fingerprint.dump_id, fingerprint.record_number].append(fingerprint)
        for identifier in filter(None, (fingerprint.review_id, *fingerprint.identifiers)):
            self._by_identifier[identifier].append(fingerprint)
        if fingerprint.is_unique and not fingerprint.has_long_text and fingerprint.product_id:
            self._by_product[fingerprint.product_id].append(fingerprint)
            self._short_text_hashes.update(fingerprint.text_hashes)
        if fingerprint.is_distinctive or fingerprint.is_malformed:
            for text_hash in fingerprint.text_hashes:
                self._by_text_hash[text_hash].append(fingerprint)
            for segment in fingerprint.segments:
                self._by_anchor[get_segment_anchor(segment)].append(fingerprint)

    def match_record(self, record: StoredRecord) -> bool:
        """Return whether `record` is a version or a follow-up of an erased review."""
        fingerprint = record.fingerprint
        if not fingerprint.is_malformed and self.keys & {fingerprint.keys[0], record.fields.get("parent_key")}:
            return True
        source_names = self._commit.list_source_names(fingerprint.source)
        return any(
            is_same_review(
                replace(erased, source=fingerprint.source) if erased.source in source_names else erased, record
            )
            for erased in self._iter_candidates(record)
        )

    def match_reviews(self, rows: pa.Table, source: str) -> np.ndarray:
        """Return a mask of the `rows` of `source` that are erased. `rows` has the columns of `CLEANED_SCHEMA`."""
        if not self.keys and not self.fingerprints:
            return np.zeros(len(rows), dtype=bool)
        is_candidate = _compute_membership_mask(rows["text_hash"], self._by_text_hash)
        has_short_text = _compute_membership_mask(rows["text_hash"], self._short_text_hashes)
        is_candidate |= has_short_text & _compute_hash_mask(rows["product_id"], self._by_product)
        is_candidate |= _compute_hash_mask(rows["review_id"], self._by_identifier)
        for dump_id in pc.unique(rows["dump_id"]).to_pylist():
            record_numbers = [number for erased_dump_id, number in self._by_record if erased_dump_id == dump_id]
            has_record_number = np.isin(rows["record_number"].to_numpy(), record_numbers)
            is_candidate |= has_record_number & _compute_membership_mask(rows["dump_id"], [dump_id])
        records = (StoredRecord.from_review(row, source) for row in rows.filter(is_candidate).to_pylist())
        erased_keys = self.keys | {record.fingerprint.keys[0] for record in records if self.match_record(record)}
        is_erased = _compute_membership_mask(rows["review_key"], erased_keys)
        return np.asarray(is_erased | _compute_membership_mask(rows["parent_key"], erased_keys))

    def match_quarantine(self, rows: pa.Table, source: str) -> np.ndarray:
        """Return a mask of the `rows` of `source` that are erased. `rows` has the columns of `QUARANTINE`."""
        if not self.keys and not self.fingerprints:
            return np.zeros(len(rows), dtype=bool)
        records = (StoredRecord.from_quarantine(row, source) for row in rows.to_pylist())
        return np.fromiter(map(self.match_record, records), dtype=bool, count=len(rows))

    def _iter_candidates(self, record: StoredRecord) -> Iterator[Fingerprint]:
        fingerprint = record.fingerprint
        yield from self._by_record.get((fingerprint.dump_id, fingerprint.record_number), ())
        for identifier in record.content.cell_hashes if record.content else [fingerprint.review_id]:
            yield from self._by_identifier.get(identifier, ())
        for identifier in record.content.cell_hashes if record.content else [fingerprint.product_id]:
            yield from self._by_product.get(identifier, ())
        for text_hash in fingerprint.text_hashes:
            yield from self._by_text_hash.get(text_hash, ())
        if record.content and self._by_anchor:
            for anchor in record.content.offsets_by_anchor:
                yield from self._by_anchor.get(anchor, ())


def _compute_membership_mask(column: pa.ChunkedArray, values: Iterable[str]) -> np.ndarray:
    return np.array(pc.is_in(column, pa.array(list(values), pa.string())), dtype=bool)


def _compute_hash_mask(column: pa.ChunkedArray, hashes: Collection[str]) -> np.ndarray:
    """Return whether the `hash_identifier` of each value of `column` is in `hashes`."""
    values = pc.unique(column).to_pylist() if hashes else []
    return _compute_membership_mask(column, (value for value in values if hash_identifier(value) in hashes))


def is_same_review(erased: Fingerprint, record: StoredRecord) -> bool:
    """Return whether `record` is a version of the review `erased`, or a follow-up in the same dump record."""
    other = record.fingerprint
    if erased.is_follow_up and not other.is_follow_up and not other.is_malformed:
        return False
    if erased.dump_id and (erased.dump_id, erased.record_number) == (other.dump_id, other.record_number):
        return True
    if record.content and other.is_malformed:
        if erased.is_malformed:
            return _is_same_malformed_record(erased, record.content, other)
        return _is_in_unparsed_record(erased, record.content, other)
    if erased.is_malformed:
        return _is_correction(erased, other)
    if erased.keys[0] == other.keys[0] or _is_same_parsed_review(erased, other):
        return True
    # A text that is quarantined as too long may contain the erased one.
    return record.content is not None and _is_in_unparsed_record(erased, record.content, other)


def _is_same_parsed_review(erased: Fingerprint, other: Fingerprint) -> bool:
    has_same_text = not set(erased.text_hashes).isdisjoint(other.text_hashes)
    has_same_product = erased.product_id == other.product_id
    has_same_date = erased.review_date == other.review_date
    has_both_dates = bool(erased.review_date and other.review_date)
    has_conflict = (bool(erased.product_id and other.product_id) and not has_same_product) or (
        has_both_dates and other.review_date not in _list_date_readings(erased.review_date)
    )
    if not (erased.review_id and other.review_id):
        # With equal attributes the keys would be equal, unless the author or the time of day differs.
        has_same_attributes = erased.review_id == other.review_id and has_same_product and has_same_date
        is_other_buyer = has_same_attributes and _has_same_source(erased, other)
        is_corroborated = bool(erased.product_id) and has_same_product and has_both_dates and has_same_date
        is_specific = erased.is_distinctive or (erased.is_unique and is_corroborated)
        return has_same_text and is_specific and not has_conflict and not is_other_buyer
    if erased.review_id != other.review_id:
        return False
    if has_same_text:
        return not has_conflict or (erased.is_distinctive and _are_dates_close(erased.review_date, other.review_date))
    # The text was edited. Short ids recur across shops, and on other dates where each dump restarts them.
    if not has_same_product or erased.is_follow_up != other.is_follow_up:
        return False
    if has_same_date:
        return erased.has_global_id and has_both_dates
    return not has_both_dates and erased.source == other.source


def _is_in_unparsed_record(erased: Fingerprint, content: UnparsedContent, other: Fingerprint) -> bool:
    has_product = not erased.product_id or erased.product_id in content.cell_hashes
    has_date = not (erased.review_date and content.dates) or erased.review_date in content.dates
    long_segments = [segment for segment in erased.segments if get_segment_length(segment) >= MIN_DISTINCTIVE_BYTES]
    if erased.review_id in content.cell_hashes:
        segments = erased.segments if has_product and has_date else long_segments
        if any(content.contains_segment(segment, accept_short_prefix=True) for segment in segments):
            return True
        is_id_specific = erased.has_global_id or erased.source == other.source
        is_edit = erased.review_id in content.identifier_hashes and is_id_specific and has_product and has_date
        return is_edit and not erased.is_follow_up
    other_identifiers = content.identifier_hashes - {erased.product_id}
    if other_identifiers and (erased.review_id or not has_product):
        return False
    if erased.is_unique and erased.product_id and has_product and erased.review_date in content.dates:
        return any(map(content.contains_segment, [*erased.segments[:1], *long_segments]))
    # A record may lack the date of its follow-up.
    is_possible = erased.is_distinctive and (has_date or erased.is_follow_up)
    return is_possible and any(map(content.contains_segment, long_segments))


def _is_same_malformed_record(erased: Fingerprint, content: UnparsedContent, other: Fingerprint) -> bool:
    is_specific = erased.identifiers or len(content.normalized_bytes) >= MIN_DISTINCTIVE_BYTES
    return bool(is_specific) and list(erased.segments) == list(other.segments)


def _is_correction(malformed: Fingerprint, other: Fingerprint) -> bool:
    """Return whether `other` is a well-formed version of the record `malformed`."""
    has_same_text = not set(malformed.text_hashes).isdisjoint(other.text_hashes)
    has_product = not other.product_id or other.product_id in malformed.identifiers
    has_date = not (malformed.review_date and other.review_date) or malformed.review_date == other.review_date
    if other.review_id in malformed.identifiers:
        is_single_review = bool(malformed.text_hashes) and len(malformed.identifiers) <= _MAX_IDENTIFIERS_PER_REVIEW
        is_id_specific = other.has_global_id or malformed.source == other.source
        return has_same_text or (is_single_review and is_id_specific and has_product and has_date)
    has_other_identifiers = bool(set(malformed.identifiers) - {other.product_id})
    has_conflict = not has_date or (has_other_identifiers and bool(other.review_id or not has_product))
    return has_same_text and other.is_distinctive and not has_conflict


def _has_same_source(erased: Fingerprint, other: Fingerprint) -> bool:
    return erased.source == other.source or not (erased.source and other.source)


def _list_date_readings(iso_date: str) -> tuple[str, str]:
    """Return `iso_date`, and the same date with its day and month exchanged."""
    year, month, day = iso_date.split("-")
    return iso_date, f"{year}-{day}-{month}"


def _are_dates_close(first: str, second: str) -> bool:
    """Return whether two ISO dates may be readings of one timestamp, in any time zone and date order."""
    if not (first and second) or second in _list_date_readings(first):
        return True
    return abs((date.fromisoformat(first) - date.fromisoformat(second)).days) <= 1
