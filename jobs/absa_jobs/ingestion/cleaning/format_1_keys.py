"""The keys that release 0.1.0 gave a record. Reviews and tombstones in format 1 have no other alias.

A change to `clean_text` must keep its present rules here.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import product
from typing import Any

from absa_jobs.ingestion.cleaning.keys import ReviewIdentity
from absa_jobs.storage.hashing import hash_values
from absa_jobs.text.normalization import clean_text, is_placeholder
from absa_jobs.text.pii import mask_release_0_1_pii

_RATING_TITLE = re.compile(r"(one|two|three|four|five|[1-5]) stars?\W*", re.IGNORECASE)
_TIMEZONES = ("Asia/Shanghai", "UTC")
"""Release 0.1.0 chose one of these by the script of each text."""


@dataclass(slots=True)
class Format1Keys:
    """Every key, and text hash, that the review and the follow-up of one record may have in format 1."""

    review_keys: list[str] = field(default_factory=list)
    follow_up_keys: list[str] = field(default_factory=list)
    review_time: datetime | None = None
    """The time that release 0.1.0 read, which determines the partition of the stored review."""


def compute_format_1_keys(
    record: Any, sources: Sequence[str], timezone: str, parse_time: Callable[[str, str], datetime | None]
) -> Format1Keys:
    """Return the keys of `record` under each of `sources`. `parse_time` takes a cell and a time zone.

    The settings of the earlier run are unknown, as is whether it used the ids and could parse the date, so the keys
    of every combination are returned.
    """

    def get_cell(name: str) -> str:
        return str(getattr(record, f"legacy_{name}", getattr(record, name)))

    def list_times(name: str) -> list[datetime | None]:
        cell = get_cell(name)
        zones = (timezone, *_TIMEZONES) if cell else ()
        return list(dict.fromkeys([*(parse_time(cell, zone) for zone in zones), None]))

    texts = _add_masked_texts(_list_titled_texts(clean_text(get_cell("title")), clean_text(get_cell("text"))))
    follow_up_texts = _add_masked_texts([clean_text(get_cell("follow_up"))]) if get_cell("follow_up") else []
    review_times = list_times("review_date")
    keys = Format1Keys(list(map(hash_values, texts)), list(map(hash_values, follow_up_texts)), review_times[0])
    ids_and_texts = [("", text) for text in texts] + [(get_cell("review_id"), "")] * bool(get_cell("review_id"))
    occurrence_indices = record.format_1_occurrence_index, record.format_1_daily_occurrence_index
    for source, (review_id, text), review_time in product(sources, ids_and_texts, review_times):
        identity = ReviewIdentity(
            review_id, get_cell("product_id"), get_cell("author"), review_time, text, *occurrence_indices
        )
        keys.review_keys.append(identity.compute_key(source))
        for follow_up_text in follow_up_texts:
            keys.follow_up_keys += [
                identity.compute_follow_up_key(source, follow_up_time and follow_up_time.date(), follow_up_text)
                for follow_up_time in (list_times("follow_up_date") if get_cell("follow_up_date") else [review_time])
            ]
    return keys


def _list_titled_texts(title: str, body: str) -> list[str]:
    """Return the texts that `title` and `body` may have given: both, or one if the other was generated or empty."""
    if not title or _RATING_TITLE.fullmatch(title):
        return [body]
    if not body:
        return [title]
    return [f"{title}\n{body}", body, *([title] if is_placeholder(body) else [])]


def _add_masked_texts(texts: list[str]) -> list[str]:
    return list(dict.fromkeys([*map(mask_release_0_1_pii, texts), *texts]))
