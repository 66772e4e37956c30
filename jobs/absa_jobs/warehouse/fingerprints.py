"""Fingerprints: the hashed attributes by which a review is recognized when its key differs or is unknown."""

import json
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from itertools import accumulate, groupby, product
from typing import Any

from absa_jobs.storage.hashing import hash_values
from absa_jobs.text.normalization import clean_text, prepend_title
from absa_jobs.text.pii import mask_pii
from absa_jobs.warehouse.aliases import compute_text_fingerprint

MIN_DISTINCTIVE_BYTES = 24
"""The UTF-8 length of the words of a text, below which many buyers write the same: 24 letters or 8 Han characters."""
_ANCHOR_BYTES = 12
_PREFIX_BYTES = 36
_MAX_SEGMENTS = 8
_MAX_STORED_HASHES = 16
_MAX_CELL_LENGTH = 128
_MIN_GLOBAL_ID_LENGTH = 10

_WORD = re.compile(r"[^\W_]+")
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4})+|\\[nrt"/\\]')
_JSON_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)(?:"(\s*:)?|$)')
_SEPARATORS = ",\t;|"
_CELL_BOUNDARY = re.compile(r"""[,\t;|"\n{}\[\]]|(?<=["']):""")
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)[-/.年](\d\d?)[-/.月](\d\d?)(?!\d)")
# A number of up to three digits is more likely a rating or a vote count than an id.
_IDENTIFIER = re.compile(r"(?!\d{1,3}$)(?=.*\d)[A-Za-z0-9_-]{2,}")


@dataclass(frozen=True)
class Fingerprint:
    """The attributes of one version of a review. Those of an erased review are stored as `Commit.tombstones`."""

    keys: Sequence[str]
    """The review key, followed by the `quarantine_id` if the record was rejected."""
    source: str = ""
    """Empty if unknown, as for the staged rows of a killed run."""
    dump_id: str = ""
    record_number: int = 0
    is_follow_up: bool = False
    is_malformed: bool = False
    review_id: str = ""
    """A hash, or empty if the review has no id. The same holds for `product_id`."""
    has_global_id: bool = False
    """Whether the id is so long that another shop is unlikely to use it too."""
    product_id: str = ""
    review_date: str = ""
    text_hashes: Sequence[str] = ()
    """The `text_hash` values that the text has under different reader settings."""
    is_unique: bool = False
    """Whether no other stored review has the text. For a short text, this refers to one product and date."""
    label_ids: Sequence[str] = ()
    segments: Sequence[str] = ()
    """The `describe_segment` values of the whole text and of its longest lines."""
    identifiers: Sequence[str] = ()
    """For a malformed record, the hashes of the cells that may be its review id or product id."""

    @property
    def has_long_text(self) -> bool:
        return bool(self.segments) and get_segment_length(self.segments[0]) >= MIN_DISTINCTIVE_BYTES

    @property
    def is_distinctive(self) -> bool:
        """Whether the text alone is evidence of this review."""
        return self.is_unique and self.has_long_text

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}


def hash_identifier(value: str | None) -> str:
    return hash_values("identifier", value)[:16] if value else ""


def normalize_words(text: str) -> list[bytes]:
    """Return the words of `text` without differences in case, character width and masking."""
    normalized_text = unicodedata.normalize("NFKC", mask_pii(text)).casefold()
    return [word.encode() for word in _WORD.findall(normalized_text)]


def describe_segment(content: bytes) -> str:
    """Return the length and hash of `content`, and checksums of two prefixes that are too short to reveal them."""
    return f"{len(content)}:{_compute_anchor(content)}:{_compute_prefix_checksum(content)}:{hash_values(content)[:16]}"


def get_segment_anchor(segment: str) -> str:
    return segment.split(":")[1]


def get_segment_length(segment: str) -> int:
    return int(segment.partition(":")[0])


def _compute_anchor(content: bytes) -> str:
    return f"{zlib.crc32(content[:_ANCHOR_BYTES]) & 0xFFFF:x}"


def _compute_prefix_checksum(content: bytes) -> str:
    return f"{zlib.crc32(content[:_PREFIX_BYTES]):x}"


@dataclass(frozen=True)
class UnparsedContent:
    """The text of a quarantined record, in which a review's fields may be at any offset."""

    text: str

    @cached_property
    def _cells(self) -> list[str]:
        cells = (cell.strip(" '") for cell in _CELL_BOUNDARY.split(self.text))
        return [cell for cell in dict.fromkeys(cells) if 0 < len(cell) <= _MAX_CELL_LENGTH]

    @cached_property
    def cell_hashes(self) -> set[str]:
        return set(map(hash_identifier, self._cells))

    @cached_property
    def identifiers(self) -> list[str]:
        """The cells that may be a review id or a product id."""
        return [cell for cell in self._cells if _is_identifier(cell)]

    @cached_property
    def identifier_hashes(self) -> set[str]:
        return set(map(hash_identifier, self.identifiers))

    @cached_property
    def dates(self) -> list[str]:
        return list(_find_dates(self.text))

    @cached_property
    def _words(self) -> list[bytes]:
        return normalize_words(clean_text(self.text))

    @cached_property
    def normalized_bytes(self) -> bytes:
        return b"".join(self._words)

    @cached_property
    def _word_offsets(self) -> set[int]:
        return set(accumulate(map(len, self._words), initial=0))

    @cached_property
    def offsets_by_anchor(self) -> dict[str, list[int]]:
        """The word offsets in `normalized_bytes`, by the anchor of a segment that starts there."""
        offsets_by_anchor: dict[str, list[int]] = {}
        for offset in self._word_offsets:
            anchor = _compute_anchor(self.normalized_bytes[offset : offset + _ANCHOR_BYTES])
            offsets_by_anchor.setdefault(anchor, []).append(offset)
        return offsets_by_anchor

    def contains_segment(self, segment: str, accept_short_prefix: bool = False) -> bool:
        """Return whether `segment` occurs here, either whole or cut off by the end of the record.

        A cut-off segment needs `_PREFIX_BYTES` matching bytes, or `_ANCHOR_BYTES` if `accept_short_prefix`.
        """
        _, anchor, prefix_checksum, _ = segment.split(":")
        length = get_segment_length(segment)
        offsets = self._word_offsets if length < _ANCHOR_BYTES else self.offsets_by_anchor.get(anchor, ())
        for offset in offsets:
            content = self.normalized_bytes[offset : offset + length]
            if len(content) == length:
                is_delimited = length >= MIN_DISTINCTIVE_BYTES or offset + length in self._word_offsets
                is_match = is_delimited and describe_segment(content) == segment
            elif len(content) >= _PREFIX_BYTES:
                is_match = _compute_prefix_checksum(content) == prefix_checksum
            else:
                is_match = accept_short_prefix and len(content) >= _ANCHOR_BYTES
            if is_match:
                return True
        return False


@dataclass(frozen=True, eq=False)
class StoredRecord:
    """A row of `reviews`, `quarantine` or the label store, or an incoming row of the same shape."""

    fingerprint: Fingerprint
    fields: Mapping[str, Any] = field(default_factory=dict)
    """Its unhashed `review_id`, `product_id` and `text`, and its `parent_key` and `source_file`, where known."""
    content: UnparsedContent | None = None
    """Set for a quarantined record."""

    @property
    def text(self) -> str:
        return self.fields.get("text") or ""

    @classmethod
    def from_review(cls, row: Mapping[str, Any], source: str) -> StoredRecord:
        """Return the record of `row`, which has the columns of `CLEANED_SCHEMA`."""
        return cls(_build_fingerprint(row, source, [row["review_key"]]), row)

    @classmethod
    def from_quarantine(cls, row: Mapping[str, Any], source: str) -> StoredRecord:
        """Return the record of `row`, which has the columns of `QUARANTINE`."""
        cells = {name: str(value) for name, value in json.loads(row["raw_record"]).items() if value is not None}
        keys = [row["review_key"], row["quarantine_id"]]
        if "malformed" in row["reasons"]:
            raw = cells.get("raw", "")
            content = UnparsedContent(_decode_json_escapes(raw))
            fingerprint = Fingerprint(
                keys,
                source,
                row["dump_id"],
                row["record_number"],
                is_malformed=True,
                review_date=next(iter(content.dates), ""),
                text_hashes=[hash_values(text) for text in _list_possible_texts(raw)],
                segments=[describe_segment(content.normalized_bytes)],
                identifiers=[hash_identifier(cell) for cell in content.identifiers[:_MAX_STORED_HASHES]],
            )
            return cls(fingerprint, {**row, "text": raw}, content)
        fields = {
            **row,
            "review_id": cells.get("review_id"),
            "product_id": cells.get("product_id"),
            "review_date": next(_find_dates(cells.get("review_date", "")), None),
            "text": prepend_title(clean_text(cells.get("title", "")), clean_text(cells.get("text", ""))),
        }
        # Quarantine has no `parent_key`, but it stores a follow-up with a text and without these cells.
        is_follow_up = bool(fields["text"]) and not cells.keys() & {"review_id", "rating", "title"}
        fingerprint = _build_fingerprint(fields, source, keys, is_follow_up)
        return cls(fingerprint, fields, UnparsedContent("\n".join(cells.values())))

    @classmethod
    def from_label(cls, row: Mapping[str, Any]) -> StoredRecord:
        return cls(Fingerprint([row["review_key"]], label_ids=compute_label_ids(row["text"])), {"text": row["text"]})


def compute_label_ids(text: str) -> list[str]:
    """Return the prefixes of the ids under which labels and comparison pages hold `text`, masked or not."""
    return sorted({compute_text_fingerprint(text), compute_text_fingerprint(mask_pii(text))})


def _build_fingerprint(row: Mapping[str, Any], source: str, keys: list[str], is_follow_up: bool = False) -> Fingerprint:
    text = row["text"]
    lines = [content for line in text.split("\n") if (content := b"".join(normalize_words(line)))]
    texts = {text, mask_pii(text)} - {""}
    # A reading without the title column omits the first line.
    if sum(map(len, lines[1:])) >= MIN_DISTINCTIVE_BYTES:
        texts.add(text.partition("\n")[2])
    segments = [b"".join(lines), *sorted(lines, key=len, reverse=True)[:_MAX_SEGMENTS]] if lines else []
    return Fingerprint(
        keys,
        source,
        row["dump_id"],
        row["record_number"],
        is_follow_up=is_follow_up or bool(row.get("parent_key")),
        review_id=hash_identifier(row["review_id"]),
        has_global_id=len(row["review_id"] or "") >= _MIN_GLOBAL_ID_LENGTH,
        product_id=hash_identifier(row["product_id"]),
        review_date=str(row["review_date"] or ""),
        text_hashes=sorted(map(hash_values, texts)),
        is_unique=bool(text) and "copy_paste" not in row.get("flags", ()),
        label_ids=sorted({label_id for variant in texts for label_id in compute_label_ids(variant)}),
        segments=list(dict.fromkeys(map(describe_segment, segments))),
    )


def _is_identifier(cell: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(cell)) and not _DATE.match(cell)


def _find_dates(text: str) -> Iterator[str]:
    """Yield the year-first dates in `text`, in ISO format."""
    for groups in _DATE.findall(text):
        with suppress(ValueError):
            yield date(*map(int, groups)).isoformat()


def _decode_json_escapes(text: str) -> str:
    decoded_text = _JSON_ESCAPES.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
    # A record that is cut off inside an emoji has an unpaired surrogate.
    return decoded_text.encode(errors="replace").decode()


def _list_possible_texts(raw: str) -> list[str]:
    """Return the substrings of the malformed record `raw` that may be its review text, longest first."""
    if raw.lstrip().startswith(("{", "[")):
        texts = [_decode_json_escapes(value) for value, colon in _JSON_STRING.findall(raw) if not colon]
    else:
        separator = max(_SEPARATORS, key=raw.count)
        texts = []
        # An unquoted separator splits a text into adjacent cells, and other columns may adjoin those.
        for is_text, group in groupby(raw.split(separator), _is_text_cell):
            cells = list(group)
            for start, end_offset in product(range(3), repeat=2) if is_text else ():
                texts.append(separator.join(cells[start : max(len(cells) - end_offset, 0)]))
    cleaned_texts = {mask_pii(clean_text(text)) for text in texts if _is_text_cell(text)}
    return sorted(cleaned_texts, key=lambda text: (-len(text), text))[:_MAX_STORED_HASHES]


def _is_text_cell(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not _is_identifier(cell.strip()) and not _DATE.match(cell.strip())
