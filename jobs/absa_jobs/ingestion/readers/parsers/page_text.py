"""A parser for the plain text of Amazon's review pages, as a browser copies it."""

import re
from collections.abc import Iterable, Iterator

from absa_jobs.ingestion.readers.records import MAX_CELL_CHARACTERS, Record
from absa_jobs.text.boilerplate import AMAZON_DATE_LINE

_STARS = r"[1-5]\.0 out of 5 stars"
_HEADING = re.compile(
    rf"^(?P<rating>{_STARS})[ \t]*(?:\r?\n)?(?P<title>.*?)\r?\n(?P<date>{AMAZON_DATE_LINE})[ \t]*\r?$", re.MULTILINE
)
_FOOTER_LINE = re.compile(
    r"(?:One person|[\d,]+ people) found this helpful|Helpful|(?:(?:\d+ )?[cC]omments? )?Report(?: abuse)?"
    r"|(?:(?:Customer|review) image)+"
)
_PURCHASE_LINE = re.compile(r"(?P<variant>[\w ]{1,30}: .{1,200}?)?Verified Purchase")
_MAX_PREAMBLE_CHARACTERS = 4000
_HEADING_LINES = 3
_MAX_BODY_LINES = 5000


def is_page_text(sample: str) -> bool:
    """Return whether `sample` starts like a copied page: a review's heading, and no table or quoted field above it."""
    heading = _HEADING.search(sample, 0, _MAX_PREAMBLE_CHARACTERS)
    return heading is not None and not re.search(r'(?:^|[,;|\t])"', sample[: heading.start()], re.MULTILINE)


def parse_page_text(lines: Iterable[str]) -> Iterator[Record]:
    """Yield one record for each heading in `lines`. The author's name, which precedes a heading, is dropped."""
    cells: dict[str, str] = {}
    body_lines: list[str] = []
    for line in map(str.strip, lines):
        body_lines.append(line)
        if line.startswith("Reviewed in") and (heading := _HEADING.search("\n".join(body_lines[-_HEADING_LINES:]))):
            if cells:
                yield _build_record(cells, body_lines[: -heading[0].count("\n") - 2])
            cells, body_lines = heading.groupdict(), []
        elif len(body_lines) > _MAX_BODY_LINES + _HEADING_LINES:
            del body_lines[_MAX_BODY_LINES]
    yield _build_record(cells, body_lines) if cells else None


def _build_record(cells: dict[str, str], lines: list[str]) -> dict[str, str]:
    """Return `cells` with the variant and the text in `lines`, which end at the first label of the review's footer."""
    purchase = _PURCHASE_LINE.fullmatch(lines[0]) if lines else None
    end = next((index for index, line in enumerate(lines) if _FOOTER_LINE.fullmatch(line)), len(lines))
    text = "\n".join(lines[bool(purchase) : end]).strip()[:MAX_CELL_CHARACTERS]
    return cells | {"variant": (purchase and purchase["variant"]) or "", "text": text}
