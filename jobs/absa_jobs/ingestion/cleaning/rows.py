"""Conversion of records into cleaned, keyed review rows. A follow-up becomes a separate row."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from functools import lru_cache
from typing import Any

from absa_jobs.config import REVIEW_FIELDS, SourceConfig
from absa_jobs.ingestion.cleaning.dates import parse_time
from absa_jobs.ingestion.cleaning.fields import serialize_extra
from absa_jobs.ingestion.cleaning.format_1_keys import Format1Keys, compute_format_1_keys
from absa_jobs.ingestion.cleaning.incomplete_dates import estimate_date
from absa_jobs.ingestion.cleaning.keys import ReviewIdentity, build_follow_up_aliases, build_review_aliases
from absa_jobs.ingestion.cleaning.profiling import ROUNDED_ID
from absa_jobs.ingestion.cleaning.ratings import parse_rating
from absa_jobs.storage.hashing import hash_values
from absa_jobs.text.normalization import build_follow_up_text, build_review_text
from absa_jobs.text.pii import mask_pii

_parse_time_cached = lru_cache(2**16)(parse_time)
_estimate_date_cached = lru_cache(2**12)(estimate_date)


@dataclass(frozen=True)
class RowCleaner:
    """A converter from the records of one dump to review rows."""

    source: str
    settings: SourceConfig
    """With the source's time zone, whether it is configured or inferred."""
    date_order: str | None
    has_stable_ids: bool
    rating_scale: float
    layout: int = 0
    """The `Layout` flags of the dump's columns."""
    dump_id: str = ""
    export_date: date | None = None
    """The dump's explicit date."""
    newest_date: date | None = None
    """The newest complete date of the records. Incomplete dates are estimated from it or from `export_date`."""
    format_1_sources: tuple[str, ...] = ()
    """The source names under which release 0.1.0 may have stored or erased these reviews."""
    is_format_1_dump: bool = False

    def build_rows(self, record: Any) -> Iterator[dict[str, Any]]:
        """Yield the review row of `record`, then its follow-up row if it has one.

        `record` has the columns of `extract_fields` and of `DumpProfile.to_table`.
        """
        unmasked_text, is_sponsored = build_review_text(record.title, record.text)
        masked_text = mask_pii(unmasked_text)
        text = masked_text if self.settings.mask_personal_data else unmasked_text
        review_time = self._parse_time(record.review_date)
        review_id = record.review_id if self.has_stable_ids and not ROUNDED_ID.fullmatch(record.review_id) else ""
        product_id = "" if ROUNDED_ID.fullmatch(record.product_id) else record.product_id
        occurrence_indices = record.occurrence_index, record.daily_occurrence_index
        identity = ReviewIdentity(review_id, record.product_id, record.author, review_time, text, *occurrence_indices)
        alias_columns = build_review_aliases(identity, record, masked_text, unmasked_text, self.layout)
        format_1_keys = Format1Keys()
        if self.format_1_sources:
            format_1_keys = compute_format_1_keys(record, self.format_1_sources, self._timezone, self._parse_time)
        review_key = identity.compute_key(self.source)
        unmasked_follow_up = record.follow_up and build_follow_up_text(record.follow_up)
        if not (text or review_id or record.author or review_time or unmasked_follow_up):
            # A malformed or empty record has only its position, which means nothing in another dump.
            review_key = hash_values(self.source, "record", self.dump_id, record.record_number)
            alias_columns |= {"aliases": [], "unstored_aliases": []}
            format_1_keys = format_1_keys if self.is_format_1_dump else Format1Keys()

        variant = self._mask_text(self.settings.variant_aliases.get(record.variant, record.variant))
        row: dict[str, Any] = {
            "review_key": review_key,
            "review_id": review_id or None,
            "parent_key": None,
            "product_id": product_id or None,
            "variant": variant or None,
            "rating": parse_rating(record.rating, self.rating_scale),
            "updated_at": self._parse_time(record.updated_at),
            "extra": self._mask_extra(record.extra),
            "record_number": record.record_number,
            "problem": record.problem or None,
            "format_1_keys": format_1_keys.review_keys,
            "format_1_month": format_1_keys.review_time and f"{format_1_keys.review_time:%Y-%m}",
        }
        id_flags = [] if (review_id, product_id) == (record.review_id, record.product_id) else ["bad_id"]
        flags = id_flags + ["copy_paste"] * bool(record.is_copy_paste) + ["sponsored"] * is_sponsored
        flags += ["masked"] * (text != unmasked_text)
        review_row = row | self._build_content_columns(text, record.review_date, None, flags)
        yield review_row | alias_columns | {"aliases": [review_key, *alias_columns["aliases"]]}
        if not unmasked_follow_up:
            return

        masked_text = mask_pii(unmasked_follow_up)
        text = masked_text if self.settings.mask_personal_data else unmasked_follow_up
        flags = id_flags + ["masked"] * (text != unmasked_follow_up)
        flags += ["estimated_date"] * (not record.follow_up_date and "estimated_date" in review_row["flags"])
        row |= self._build_content_columns(text, record.follow_up_date, review_row["review_date"], flags)
        follow_up_time = self._parse_time(record.follow_up_date or record.review_date)
        follow_up_date = follow_up_time.date() if follow_up_time else None
        follow_up_key = identity.compute_follow_up_key(self.source, follow_up_date, text)
        row |= build_follow_up_aliases(alias_columns, bool(review_id), follow_up_date, masked_text)
        row["aliases"].append(follow_up_key)
        yield row | {
            "review_key": follow_up_key,
            "parent_key": review_key,
            "rating": None,
            "format_1_keys": format_1_keys.follow_up_keys,
        }

    def find_newest_date(self, cells: Iterable[str], max_date: date) -> date | None:
        """Return the newest complete date in `cells` that is not after `max_date`, or None."""
        dates = (timestamp.date() for cell in set(cells) if (timestamp := self._parse_time(cell)))
        return max((day for day in dates if day <= max_date), default=None)

    def serialize_raw_record(self, record: Any, is_follow_up: bool) -> str:
        """Return the JSON that quarantine stores: the fields needed to ingest a corrected row of `record` again."""
        cells = {name: getattr(record, name) for name in ("raw", *REVIEW_FIELDS) if name != "author"}
        follow_up_text = cells.pop("follow_up")
        follow_up_date = cells.pop("follow_up_date") or record.review_date
        if is_follow_up:
            cells |= {"text": follow_up_text, "review_date": follow_up_date, "title": "", "rating": "", "review_id": ""}
        cells |= {name: self._mask_text(cells[name]) for name in ("raw", "text", "title", "variant")}
        extra_cells = json.loads(self._mask_extra(record.extra) or "{}")
        non_empty_cells = {name: value for name, value in cells.items() if value}
        return json.dumps(extra_cells | non_empty_cells | {"text": cells["text"]}, ensure_ascii=False)

    @property
    def _timezone(self) -> str:
        return self.settings.timezone or "UTC"

    def _parse_time(self, value: str, timezone: str | None = None) -> datetime | None:
        return _parse_time_cached(value, self.date_order, timezone or self._timezone) if value else None

    def _build_content_columns(
        self, text: str, date_cell: str, parent_date: date | None, flags: list[str]
    ) -> dict[str, Any]:
        """Return a row's text, date and flag columns. A follow-up without a `date_cell` inherits `parent_date`."""
        timestamp = self._parse_time(date_cell)
        review_date = timestamp.date() if timestamp else parent_date
        if date_cell and not timestamp:
            review_date = _estimate_date_cached(
                date_cell,
                self.date_order,
                export_date=self.export_date,
                newest_date=self.newest_date,
                parent_date=parent_date,
            )
            flags = flags + ["estimated_date"] * bool(review_date)
        # Year 0 encodes a date that is present but unparsable, so that the row suite flags it.
        fallback_year = 0 if date_cell else None
        return {
            "text": text,
            "text_hash": hash_values(text),
            "review_date": review_date,
            "is_date_inferred": bool(review_date and not timestamp),
            "year": review_date.year if review_date else fallback_year,
            "flags": flags,
        }

    def _mask_text(self, text: str) -> str:
        return mask_pii(text) if self.settings.mask_personal_data else text

    def _mask_extra(self, extra_json: str) -> str | None:
        """Return `extra_json` with PII masked in each value, or None if it is empty."""
        if extra_json and self._mask_text(extra_json) != extra_json:
            return serialize_extra({name: self._mask_text(value) for name, value in json.loads(extra_json).items()})
        return extra_json or None
