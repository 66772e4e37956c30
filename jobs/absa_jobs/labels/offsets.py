"""Conversion of span offsets from the units in which labelling tools count to code points."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import accumulate

import regex

from absa_schemas.labels import Span

_GRAPHEME = regex.compile(r"\X")
_SPACED_WORD_PAIR = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]{2}")
_CLAUSE_SEPARATORS = frozenset(",.;:!?，。；：！？、\r\n")
_MAX_CONTRADICTION_RATIO = 0.1
"""The ratio of records that may contradict the unit of their file, because annotators select imprecisely."""


class OffsetUnit(Enum):
    """What an offset counts. In the `_LF` units, CRLF counts as one character, as it does in `GRAPHEMES`."""

    CODE_POINTS = auto()
    UTF16 = auto()
    CODE_POINTS_LF = auto()
    UTF16_LF = auto()
    GRAPHEMES = auto()


UTF16_UNITS = frozenset({OffsetUnit.UTF16, OffsetUnit.UTF16_LF})

type SpansByUnit = dict[OffsetUnit, tuple[Span, ...]]
"""The spans of one text in code points, under each assumption about the unit of their raw offsets."""


def encode_utf16_offset(text: str, offset: int) -> int:
    """Convert `offset` from code points to UTF-16 code units."""
    return len(text[:offset].encode("utf-16-le", "surrogatepass")) // 2


def _map_offsets(text: str, unit: OffsetUnit) -> dict[int, int]:
    """Return the code point offset of each valid offset of `text` in `unit`."""
    if unit is OffsetUnit.GRAPHEMES:
        characters = _GRAPHEME.findall(text)
    elif unit in (OffsetUnit.CODE_POINTS_LF, OffsetUnit.UTF16_LF):
        characters = regex.findall(r"(?s)\r\n|.", text)
    else:
        characters = list(text)
    widths = (2 if unit in UTF16_UNITS and character > "\uffff" else 1 for character in characters)
    return dict(zip(accumulate(widths, initial=0), accumulate(map(len, characters), initial=0), strict=True))


def decode_spans(text: str, raw_spans: Sequence[Span]) -> SpansByUnit:
    """Return `raw_spans` in code points, for each unit in which all of them are valid.

    Raise ValueError if there is no such unit.
    """
    for start, end in raw_spans:
        if not all(isinstance(offset, int | float) for offset in (start, end)):
            raise ValueError(f"the offsets {[start, end]} are not numbers")
        if not 0 <= start < end:
            raise ValueError(f"the span {[start, end]} is empty or has a negative offset")
    spans_by_unit = {}
    for unit in OffsetUnit:
        offsets = _map_offsets(text, unit)
        if all(start in offsets and end in offsets for start, end in raw_spans):
            spans_by_unit[unit] = tuple((offsets[start], offsets[end]) for start, end in raw_spans)
    if not spans_by_unit:
        raise ValueError(f"the span {list(max(raw_spans, key=max))} is outside the text, or an offset splits an emoji")
    return spans_by_unit


def select_plausible_units(text: str, spans_by_unit: SpansByUnit) -> SpansByUnit:
    """Return the entries of `spans_by_unit` whose spans an annotator could have intended, or all if there is none.

    Such a span splits no word or grapheme, and neither starts nor ends with a clause separator.
    """
    grapheme_boundaries = set(_map_offsets(text, OffsetUnit.GRAPHEMES).values())

    def is_boundary(offset: int) -> bool:
        return offset in grapheme_boundaries and not _SPACED_WORD_PAIR.fullmatch(text[max(offset - 1, 0) : offset + 1])

    def is_plausible(start: int, end: int) -> bool:
        term = text[start:end].strip(" ")
        return is_boundary(start) and is_boundary(end) and bool(term) and not {term[0], term[-1]} & _CLAUSE_SEPARATORS

    plausible = {unit: spans for unit, spans in spans_by_unit.items() if all(is_plausible(*span) for span in spans)}
    return plausible or spans_by_unit


def infer_file_units(units_by_record: Iterable[Iterable[OffsetUnit]]) -> frozenset[OffsetUnit]:
    """Return the units that fit nearly all records that exclude some unit, or every unit if the records disagree."""
    informative_units = [units for units in map(set, units_by_record) if len(units) < len(OffsetUnit)]
    record_counts = Counter(unit for units in informative_units for unit in units)
    min_record_count = (1 - _MAX_CONTRADICTION_RATIO) * len(informative_units)
    return frozenset([unit for unit in OffsetUnit if record_counts[unit] >= min_record_count] or OffsetUnit)
