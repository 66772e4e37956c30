"""Inference of a source's time zone, which gives Unix times and times in UTC their local date."""

import re
from collections.abc import Iterable

from absa_models.text.language import HAN

_HAN = re.compile(f"[{HAN}]")
_LETTER = re.compile(r"[^\W\d_]")


def infer_timezone(texts: Iterable[str]) -> str | None:
    """Return the time zone for the script of most `texts`, or None if none of them has a letter."""
    is_chinese = [bool(_HAN.search(text)) for text in texts if _LETTER.search(text)]
    if not is_chinese:
        return None
    return "Asia/Shanghai" if 2 * sum(is_chinese) >= len(is_chinese) else "UTC"
