"""Mapping of columns by their exact header.

Stored review keys were computed from this mapping, so it must not change. `column_inference` corrects and extends it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from absa_jobs.ingestion.readers.column_values import ColumnSample
from absa_jobs.ingestion.readers.extra_columns import is_personal_header
from absa_jobs.ingestion.readers.headers import HEADERS_BY_FIELD, normalize_header
from absa_jobs.text.normalization import prepend_title

FieldHeaders = dict[str, list[str]]
"""The headers of each field."""
_NON_REVIEW_HEADER = re.compile(
    r"repl(y|ies)|response|answer|回复|回覆|解释|product|item|商品|产品|title|标题|url|link|desc"
)
_REVIEW_SUFFIX = re.compile(r"((review|comment|text|feedback)s?|评价|评论|評價|評論|内容)$")


def map_known_headers(fields: FieldHeaders, headers: Collection[str], configured_headers: Mapping[str, str]) -> None:
    """Add to `fields` those of `headers` that are in `configured_headers` or in `HEADERS_BY_FIELD`."""
    headers_by_alias: dict[str, list[str]] = defaultdict(list)
    for header in headers:
        headers_by_alias[normalize_header(header)].append(header)
    for name, configured_header in configured_headers.items():
        if configured_header and name not in fields:
            is_exact = configured_header in headers
            matches = [configured_header] if is_exact else headers_by_alias[normalize_header(configured_header)]
            fields |= {name: matches[:1]} if matches else {}
    for name, aliases in HEADERS_BY_FIELD.items():
        if name in configured_headers:
            continue
        mapped_headers = get_mapped_headers(fields)
        matches = [header for alias in aliases for header in headers_by_alias[alias] if header not in mapped_headers]
        if name == "variant":
            matches += [header for header in headers if header.lower().startswith("style.")]
            fields |= {name: fields.get(name, []) + matches} if matches else {}
        elif matches:
            # A field may be an object in some records and a scalar in others.
            primary_header, *other_headers = fields.get(name, []) + matches
            nested_headers = [
                header
                for header in other_headers
                if header.startswith(f"{primary_header}.") or primary_header.startswith(f"{header}.")
            ]
            fields[name] = [primary_header, *nested_headers]


def map_exact_headers(samples: Mapping[str, ColumnSample], configured_headers: Mapping[str, str]) -> FieldHeaders:
    """Return the mapping of `map_known_headers`, without a `title` column whose values repeat as product names do."""
    fields: FieldHeaders = {}
    map_known_headers(fields, samples, configured_headers)
    if "title" in fields and "title" not in configured_headers:
        header = fields["title"][0]
        if normalize_header(header) == "title" and is_repetitive(samples[header].values):
            del fields["title"]
    return fields


def find_format_1_text(fields: FieldHeaders, samples: Mapping[str, ColumnSample]) -> list[str]:
    """Return the headers that format 1 took for the text: those in `fields`, else the only prose column, else []."""
    if any(samples[header].has_words for header in fields.get("text", ())):
        return fields["text"]
    mapped_headers = get_mapped_headers(fields)
    headers = [
        header
        for header, sample in samples.items()
        if header not in mapped_headers
        and not _NON_REVIEW_HEADER.search(header.lower())
        and (_REVIEW_SUFFIX.search(header.lower()) or not is_personal_header(header))
        and sample.mean_word_count >= 5
        and sample.is_varied
        and not sample.has_urls
    ]
    return headers if len(headers) == 1 else fields.get("text", [])


def is_repetitive(values: Sequence[str]) -> bool:
    """Return whether at most a fifth of the titles in `values` are distinct, ignoring those like "Five Stars"."""
    if len(set(values)) > len(values) / 5 + 10:
        return False
    titles = [value for value in values if prepend_title(value, "")]
    return len(titles) >= max(10, len(values) / 2) and len(set(titles)) <= len(titles) / 5


def get_mapped_headers(fields: FieldHeaders) -> set[str]:
    return {header for headers in fields.values() for header in headers}
