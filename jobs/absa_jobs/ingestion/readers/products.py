"""Extraction of a product id from a page URL or a file name."""

import re
from functools import lru_cache

from absa_jobs.config import SourceConfig

ASIN = re.compile(r"(?<![A-Za-z\d])B0[A-Z\d]{8}(?![A-Za-z\d])")
"""An Amazon product id."""
_URL_PATTERNS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"[?&](?:asin|pid|(?:item|product|goods)_?id)=([\w-]+)",
        r"(?:taobao|tmall|jinritemai|play\.google)\.[^?]*\?(?:[^#]*&)?id=([\w.]+)",
        r"/(?:dp|gp/product|gp/aw/d|product-reviews)/([A-Z\d]{10})\b",  # Amazon
        r"/(?:p|product-reviews)/(itm\w+)",  # Flipkart
        r"(?:-i\.\d+\.|/product/\d+/)(\d+)",  # Shopee
        r"-i(\d+)(?:-s\d+)?\.html",  # Lazada, Daraz
        r"-(?-i:(P\d{5,}))\b",  # Sephora
        r"-p-?(\d{5,})\b",  # Trendyol, Tiki
        r"(?:jd\.(?:com|hk)|suning\.com/\d+|product\.dangdang\.com)/(?:product/)?(\d+)\.html",
        r"bestbuy\.com/site/reviews/[^/?#]+/(\d+)",
        r"/(?:item|itm|ip|listing|offer|product|goods|app|subject)/(?:[^/?#]+/)?(?:id)?(\d{4,})\b",
        r"/(?:A-(?=\d{6})|(?=\d{6,}\.p\b))(\d+)",  # Target, Best Buy
        r"trustpilot\.com/review/([^/?#]+)",
        r"/products?/([^/?#]+)",  # Shopify, WooCommerce
    )
]
_URL_PATH = re.compile(r"(?://|^)(?:www\.)?([^/?#:]+/[^?#]*[^/?#])")
_EXTENSIONS = re.compile(r"(?:\.[A-Za-z][A-Za-z\d]{1,6}|\.7z){1,3}$")
_MONTH, _DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_TIMESTAMP = re.compile(
    r"(?<!\d)(?:"
    rf"20\d\d(?:{_MONTH}{_DAY}|[-_.年]\d\d?[-_.月]\d\d?日?)(?:[T_ -]?\d\d(?:[-_.:]?\d\d){{0,2}}(?:\d{{3}})?)?"
    rf"|(?:{_MONTH}{_DAY}|{_DAY}{_MONTH})20\d\d(?:[_ -]?\d{{4}}(?:\d\d)?)?"
    rf"|[12]\d{_MONTH}{_DAY}[0-2]\d(?:[0-5]\d){{1,2}}"
    r"|1[3-9]\d{8}(?:\d{3}|\d{6})?(?:\.\d+)?"
    r")(?!\d)"
)
"""A date with an optional time, or a Unix time."""
_UUID = re.compile(r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
_NUMERIC_ID = re.compile(r"(?:(?<![A-Za-z\d])|(?<=jd)|(?<=id)|(?<=sku))[1-9]\d{6,18}(?![A-Za-z\d])", re.IGNORECASE)
_NOT_A_PRODUCT_ID = re.compile(r"\d+0000|1[3-9]\d{9}")
"""A row count or a mobile number."""
_EXPORT_ID_PREFIX = re.compile(
    r"(?:export|batch|job|task|run|part|dump|report|order|shop|store|导出|批次)[\W_]*$", re.I
)


@lru_cache(4096)
def parse_url_product(url: str) -> str:
    """Return the product id in `url`, or "" if it matches no shop's URL format."""
    return next((match[1] for pattern in _URL_PATTERNS if (match := pattern.search(url[:2000]))), "")


def parse_url_path(url: str) -> str:
    """Return the host and path of `url`, which identify a product page of an unknown shop."""
    return match[1] if (match := _URL_PATH.search(url[:2000])) else ""


def parse_file_name_product(file_name: str, settings: SourceConfig) -> str:
    """Return the only product id in `file_name`, or "" if it has none or several.

    With `settings.product_from_file_name`, a name without an id is returned without its extensions and dates.
    """
    stem = _TIMESTAMP.sub(" ", _UUID.sub(" ", _EXTENSIONS.sub("", file_name)))
    product_ids: set[str] = set(ASIN.findall(stem)) or {
        match[0]
        for match in _NUMERIC_ID.finditer(stem)
        if not _NOT_A_PRODUCT_ID.fullmatch(match[0]) and not _EXPORT_ID_PREFIX.search(stem[: match.start()])
    }
    if len(product_ids) == 1:
        return product_ids.pop()
    if not settings.product_from_file_name:
        return ""
    return " ".join(stem.split()).strip(" _-.") or _EXTENSIONS.sub("", file_name)
