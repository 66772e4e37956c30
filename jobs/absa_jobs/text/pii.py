"""Masking of personally identifiable information (PII) in text."""

import ipaddress
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate

from absa_jobs.text.pii_rules import RULES, fold_variants

type PiiSpan = tuple[int, int, str]
"""The start and end of personal data, in code points, and its placeholder."""

_SIX_DIGITS = re.compile(r"\d(?:\W{0,3}\d){5}")
_MAX_PASSES = 30
"""A bound on the time for a constructed text. Each kind of personal data in an excerpt takes one pass."""
_EMAIL_MARKERS = ("@", "＠", "(at)", "[at]")
_CANDIDATE = re.compile(
    r"(?=[\d@＠(\[])(?:(?P<date>(?:19|20)\d\d-[01]\d-[0-3]\d(?:[ T]\d\d:\d\d(?::\d\d)?)?(?!\d))"
    r"|\d(?:\W{0,3}\d){5,}|[@＠]|[(\[]at[)\]])"
)
_EXCERPT_MARGIN = 100
"""The number of characters around a candidate that suffices for its label and for the rest of an email address."""
# Review keys of release 0.1.0 hash the text that these patterns masked, so they must never change.
_RELEASE_0_1_REPLACEMENTS = [
    (
        re.compile(r"(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{1,64}@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*\.[A-Za-z]{2,}"),
        "[email]",
    ),
    (re.compile(r"(?<!\d)\d{6}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx](?!\d)"), "[id]"),
    (
        re.compile(
            r"(?<!\d)(?:"
            r"(?:\+?86[ -]?)?[1１][3-9３-９]\d[ -]?\d{4}[ -]?\d{4}"  # mainland mobile
            r"|0\d{2,3}-\d{7,8}|09\d\d-?\d{3}-?\d{3}"  # mainland landline, Taiwanese mobile
            r"|(?:\+?1[ .-])?(?:\(\d{3}\) ?|\d{3}[.-])\d{3}[.-]\d{4}"  # North American
            r"|\+\d{1,3}(?:[ -]?\d){8,11}"  # international
            r")(?!\d)"
        ),
        "[phone]",
    ),
]


def is_ip_address(value: str) -> bool:
    """Return whether all of `value` is an IP address. Within a text, the same digits may be a version number."""
    try:
        return bool(ipaddress.ip_address(value))
    except ValueError:
        return False


def mask_pii(text: str) -> str:
    """Replace the email addresses and the phone, card, account and identity numbers in `text` with placeholders.

    The result is the same for `text`, for the result itself, and for `text` as release 0.1.0 masked it.
    """
    return _replace_spans(text, find_pii(text))


def mask_release_0_1_pii(text: str) -> str:
    """Return `text` as release 0.1.0 masked it."""
    if "@" in text or _SIX_DIGITS.search(text):
        for pattern, placeholder in _RELEASE_0_1_REPLACEMENTS:
            text = pattern.sub(placeholder, text)
    return text


def find_pii(text: str) -> list[PiiSpan]:
    """Return the sorted, non-overlapping spans that `mask_pii` replaces in `text`."""
    if not (_SIX_DIGITS.search(text) or any(marker in text for marker in _EMAIL_MARKERS)):
        return []
    masker = _Masker(text)
    release_0_1_finders = [partial(_find_pattern, *replacement) for replacement in _RELEASE_0_1_REPLACEMENTS]
    # A placeholder changes the context of its neighbours, so masking repeats until it reaches a fixed point.
    for _ in range(_MAX_PASSES):
        if not masker.apply_finders(release_0_1_finders) and not masker.apply_finders([_find_rule_matches]):
            break
    return masker.spans


class _Masker:
    """A text that is masked in several passes, with the masked spans in the offsets of the original."""

    def __init__(self, text: str) -> None:
        self._original_text = self._masked_text = text
        self.spans: list[PiiSpan] = []

    def apply_finders(self, finders: Iterable[Callable[[str], list[PiiSpan]]]) -> bool:
        """Mask the spans that each of `finders` returns in turn. Return whether there were any."""
        span_count = len(self.spans)
        for find_spans in finders:
            if new_spans := find_spans(self._masked_text):
                self._add_spans(new_spans)
        return len(self.spans) > span_count

    def _add_spans(self, new_spans: list[PiiSpan]) -> None:
        # shifts[i] is the number of characters that the first i spans removed.
        shifts = [0, *accumulate(end - start - len(placeholder) for start, end, placeholder in self.spans)]
        masked_ends = [end - shift for (_, end, _), shift in zip(self.spans, shifts[1:], strict=True)]
        for start, end, placeholder in new_spans:
            shift = shifts[bisect_right(masked_ends, start)]
            self.spans.append((start + shift, end + shift, placeholder))
        self.spans.sort()
        self._masked_text = _replace_spans(self._original_text, self.spans)


def _find_pattern(pattern: re.Pattern[str], placeholder: str, text: str) -> list[PiiSpan]:
    return [(*match.span(), placeholder) for match in pattern.finditer(text)]


def _find_rule_matches(text: str) -> list[PiiSpan]:
    """Return the matches of the first rule that has any in each excerpt. The other rules apply in the next pass."""
    spans: list[PiiSpan] = []
    for offset, excerpt_end in _find_excerpts(text):
        excerpt = fold_variants(text[offset:excerpt_end])
        for rule in RULES:
            if matches := list(rule.find_spans(excerpt)):
                spans += [(offset + start, offset + end, rule.placeholder) for start, end in matches]
                break
    return spans


def _find_excerpts(text: str) -> list[list[int]]:
    """Return the start and end of each range of `text` around long numbers and at signs."""
    ranges: list[list[int]] = []
    for match in _CANDIDATE.finditer(text):
        if match["date"]:
            continue
        start, end = max(match.start() - _EXCERPT_MARGIN, 0), match.end() + _EXCERPT_MARGIN
        if ranges and start <= ranges[-1][1]:
            ranges[-1][1] = end
        else:
            ranges.append([start, end])
    return ranges


def _replace_spans(text: str, spans: list[PiiSpan]) -> str:
    parts: list[str] = []
    offset = 0
    for start, end, placeholder in spans:
        parts += text[offset:start], placeholder
        offset = end
    return "".join([*parts, text[offset:]]) if parts else text
