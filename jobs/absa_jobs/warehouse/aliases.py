"""Aliases: hashes that identify a review. Rows of one source that share an alias are versions of one review."""

from collections.abc import Sequence
from datetime import date
from enum import IntFlag

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.storage.hashing import hash_normalized_text, hash_values
from absa_jobs.text.normalization import is_placeholder
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit

_ALIAS_LENGTH = 20
"""Shorter than a review key, which is also an alias and, unlike the others, depends on the source's name."""
_MAX_GENERIC_TEXT_BYTES = 24


class Layout(IntFlag):
    """The identifying columns that a row was read with. The column `layouts` has the bit `1 << layout` of each one."""

    REVIEW_ID = 1
    PRODUCT_ID = 2
    REVIEW_DATE = 4
    MINUTE_OF_DAY = 8
    AUTHOR = 16
    FORMAT_1 = 32
    """The row was stored in format 1, which has no aliases, no time and no author."""


def hash_alias(*values: object) -> str:
    return hash_values(*values)[:_ALIAS_LENGTH]


def compute_text_fingerprint(masked_text: str) -> str:
    return hash_normalized_text(masked_text)[:_ALIAS_LENGTH]


def is_generic_text(text: str) -> bool:
    """Return whether `text` is a placeholder, or so short that many buyers may have written it."""
    is_short = len(text) <= _MAX_GENERIC_TEXT_BYTES and len(text.encode()) <= _MAX_GENERIC_TEXT_BYTES
    return is_short or is_placeholder(text)


def hash_id_and_text(review_id: str, review_date: date | None, text_fingerprint: str) -> str:
    """Return the alias that still identifies a review after its product id has changed."""
    return hash_alias("id and text", review_id, review_date, text_fingerprint)


def list_aliases(warehouse: Warehouse, commit: Commit, partition: str, review_keys: Sequence[str]) -> list[str]:
    """Return the entries of `Commit.forgotten` that keep the stored `review_keys` from being loaded again."""
    aliases = set(review_keys)
    if file := warehouse.get_data_file(commit, "review_aliases", partition):
        has_key = pc.field("review_key").isin(pa.array(review_keys, pa.string()))
        aliases.update(pc.list_flatten(file.read_table(columns=["aliases"], filters=has_key)[0]).to_pylist())
    source = partition.split("/")[0].removeprefix("source=")
    return sorted(f"{source}:{alias}" if len(alias) == _ALIAS_LENGTH else alias for alias in aliases)


def list_erased_aliases(commit: Commit, source_names: Sequence[str]) -> list[str]:
    """Return the aliases in `commit.forgotten` that apply to a source with `source_names`."""
    entries = (entry.rpartition(":") for entry in commit.forgotten)
    return [alias for source, _, alias in entries if not source or source in source_names]
