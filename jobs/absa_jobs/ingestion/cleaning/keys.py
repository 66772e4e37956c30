"""The keys and aliases of cleaned rows. docs/review-identity.md states the rules for users."""

import re
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

from absa_jobs.ingestion.cleaning.profiling import TIME_OF_DAY
from absa_jobs.storage.hashing import hash_values
from absa_jobs.warehouse.aliases import (
    Layout,
    compute_text_fingerprint,
    hash_alias,
    hash_id_and_text,
    is_generic_text,
)

_MAX_REPEATABLE_TEXT_LENGTH = 12
_TIME_WITH_SECONDS = re.compile(r"\d:\d\d:\d\d|^(\d{9,10}|\d{13,})(\.\d+)?$")


@dataclass(slots=True)
class ReviewIdentity:
    """The values that the key of a review is computed from. Changing the formulas requires an alias for old keys."""

    review_id: str
    """Empty unless the dump's ids identify reviews."""
    product_id: str
    author: str
    review_time: datetime | None
    text: str
    occurrence_index: int
    daily_occurrence_index: int

    @property
    def review_date(self) -> date | None:
        return self.review_time.date() if self.review_time else None

    def compute_key(self, source: str) -> str:
        """Return a hash based on `review_id`, or on the review's content if `review_id` is empty."""
        if self.review_id:
            return hash_values(source, "id", self.review_id, self.product_id, self.review_date)
        return hash_values(source, "text", *self.get_context(), self.text)

    def compute_follow_up_key(self, source: str, follow_up_date: date | None, text: str) -> str:
        return hash_values(self.compute_key(source), "follow-up", follow_up_date, "" if self.review_id else text)

    def get_context(self) -> tuple[str, str, datetime | None, int]:
        """Return the product, author, minute and occurrence index, which distinguish equal texts without an id."""
        if self.author:
            occurrence_index = 0
        elif self.review_time is None:
            occurrence_index = self.occurrence_index
        elif self.review_time.time() == time() and len(self.text) <= _MAX_REPEATABLE_TEXT_LENGTH:
            # Many buyers write 好评 on one date. A longer text that repeats on one date is a page saved twice.
            occurrence_index = self.daily_occurrence_index
        else:
            occurrence_index = 0
        # Truncate to the minute, because Excel drops the seconds when it saves a file.
        minute = self.review_time and self.review_time.replace(second=0, microsecond=0)
        return self.product_id, self.author, minute, occurrence_index


def build_review_aliases(
    identity: ReviewIdentity, record: Any, masked_text: str, unmasked_text: str, dump_layout: int
) -> dict[str, Any]:
    """Return the alias columns of the review in `record`, without its key. No alias depends on the source's name.

    `masked_text` is masked whatever the source's settings are, so that changing them changes no alias.
    """
    fingerprint = compute_text_fingerprint(masked_text)
    is_generic = is_generic_text(masked_text)
    review_time = identity.review_time
    # A time cell is the same in every time zone.
    time_cell = record.review_date if review_time and TIME_OF_DAY.search(record.review_date) else ""
    aliases = []
    unstored_aliases: list[str] = []
    if identity.review_id:
        aliases.append(hash_alias("id", identity.review_id, identity.product_id, identity.review_date))
    else:
        product_id, author, minute, occurrence_index = identity.get_context()
        # An alias of the raw cells survives better cleaning. A hash of personal data could be inverted by enumeration,
        # so such an alias is not stored: it only finds a review that was stored before that data was recognized.
        raw_text = f"{record.title}\n{record.text}" if record.title else record.text
        for text in dict.fromkeys((masked_text, unmasked_text, raw_text)):
            has_pii = masked_text != unmasked_text and text != masked_text
            (unstored_aliases if has_pii else aliases).extend(
                hash_alias("text", product_id, author, time_value, occurrence_index, text)
                for time_value in ((minute, time_cell) if time_cell else (minute,))
            )

    if record.review_id and review_time and _has_seconds(review_time, time_cell) and not record.is_id_ambiguous:
        # Row numbers shift between dumps, so among the reviews of one second a number may pass to another review.
        tie_values = (record.min_tied_id, record.max_tied_id, identity.author)
        id_values = (record.review_id, identity.product_id, *(tie_values if record.max_tied_id else ()))
        aliases.append(hash_alias("id and time", *id_values, review_time))
        aliases.append(hash_alias("id and time cell", *id_values, time_cell))
    elif identity.review_id and time_cell:
        aliases.append(hash_alias("id and time cell", record.review_id, identity.product_id, time_cell))
    # A row number needs both a date and a distinctive text to identify a review. A real id needs either.
    evidence_count = bool(identity.review_id) + bool(review_time) + (not is_generic)
    if record.review_id and evidence_count >= 2 and not record.is_id_reused:
        if identity.review_id:
            aliases.append(hash_id_and_text(record.review_id, identity.review_date, fingerprint))
        else:
            # In another dump, the row number may belong to another buyer's equal text of the same date.
            aliases.append(
                hash_alias("row number and text", record.review_id, *identity.get_context()[1:], fingerprint)
            )

    # An empty cell counts as a missing column only where the id or the text is specific to one review.
    layout = int(dump_layout)
    if identity.review_id and not identity.product_id:
        layout &= ~Layout.PRODUCT_ID.value
    if review_time:
        layout |= Layout.REVIEW_DATE.value
    elif identity.review_id or not (is_generic or record.is_copy_paste):
        layout &= ~(Layout.REVIEW_DATE.value | Layout.MINUTE_OF_DAY.value)
    return {
        "aliases": aliases,
        "unstored_aliases": unstored_aliases,
        "layouts": 1 << layout,
        "text_fingerprint": fingerprint,
        "is_generic_text": is_generic,
        "minute_of_day": review_time.hour * 60 + review_time.minute if review_time and time_cell else None,
    }


def build_follow_up_aliases(
    review_columns: dict[str, Any], has_id: bool, follow_up_date: date | None, masked_text: str
) -> dict[str, Any]:
    """Return the alias columns of a follow-up, from the `review_columns` that `build_review_aliases` returned."""
    fingerprint = compute_text_fingerprint(masked_text)
    columns: dict[str, Any] = review_columns | {
        "text_fingerprint": fingerprint,
        "is_generic_text": is_generic_text(masked_text),
    }
    for name in ("aliases", "unstored_aliases"):
        columns[name] = [hash_alias(alias, "follow-up", fingerprint) for alias in review_columns[name]]
    if has_id:
        columns["aliases"].append(hash_alias(review_columns["aliases"][0], "follow-up date", follow_up_date))
    return columns


def _has_seconds(review_time: datetime, time_cell: str) -> bool:
    """Return whether `time_cell` has seconds. Midnight, in any time zone, stands for a date without a time."""
    return bool(_TIME_WITH_SECONDS.search(time_cell) and (review_time.second or review_time.minute % 30))
