"""Extraction of the mapped columns of parsed records, as one string column per review field."""

import json
import re
from collections.abc import Sequence
from itertools import chain

import pandas as pd

from absa_jobs.config import REVIEW_FIELDS
from absa_jobs.ingestion.readers.column_values import NULL_VALUES, is_url
from absa_jobs.ingestion.readers.columns import ColumnMapping
from absa_jobs.ingestion.readers.embedded_fields import EXTRACTORS_BY_FIELD, remove_rating_digit
from absa_jobs.ingestion.readers.extra_columns import is_harmless_value
from absa_jobs.ingestion.readers.products import parse_url_path, parse_url_product
from absa_jobs.ingestion.readers.records import MalformedRecord
from absa_jobs.storage.hashing import hash_values
from absa_jobs.text.pii import is_ip_address
from absa_schemas.tables import QUARANTINE_ID_FIELD

_KEY_FIELDS = ("text", "title", "review_id", "product_id", "review_date", "author", "follow_up", "follow_up_date")
_match_ip_prefix = re.compile(r"[\da-fA-F]*[.:]").match
_FORMATTED_NUMBER = re.compile(r"(\d+)\.0|\d{1,3}(?:(?:[,\s]\d{3})+|(?:\.\d{3}){2,})")


def extract_fields(records: Sequence[dict[str, str] | MalformedRecord], columns: ColumnMapping) -> pd.DataFrame:
    """Return one string column per field. The author is hashed for the review key.

    A key field that `columns.known_fields` maps differently also gets the column `legacy_FIELD` from that mapping.
    """
    record_cells = [record if isinstance(record, dict) else {} for record in records]
    columns.add_headers(dict.fromkeys(chain.from_iterable(record_cells)), record_cells)
    table = {name: _extract_field(record_cells, name, columns.fields.get(name, [])) for name in REVIEW_FIELDS}
    has_name_column = columns.fields.get("product_name") not in (None, columns.fields.get("product_id"))
    has_derived_ids = bool(columns.file_product_id) or has_name_column
    if columns.has_product_urls:
        table["product_id"] = [
            (parse_url_product(url) or parse_url_path(url)) if is_url(url) else "" for url in table["product_id"]
        ]
    if has_derived_ids:
        table["product_id"] = [
            product_id or columns.file_product_id or product_name
            for product_id, product_name in zip(table["product_id"], table["product_name"], strict=True)
        ]
    for name in columns.embedded_fields:
        table[name] = list(map(EXTRACTORS_BY_FIELD[name], table[name]))
    if columns.has_rating_digits:
        table["text"] = list(map(remove_rating_digit, table["text"], table["rating"], strict=True))
    is_derived = {"product_id": has_derived_ids, "text": columns.has_rating_digits}
    for name in _KEY_FIELDS:
        known_headers = columns.known_fields.get(name, [])
        if known_headers != columns.fields.get(name, []) or is_derived.get(name):
            table[f"legacy_{name}"] = _extract_field(record_cells, name, known_headers)
    table["extra"] = _extract_extra(record_cells, columns)
    table["corrected_id"] = [cells.get(QUARANTINE_ID_FIELD, "").strip() for cells in record_cells]
    table["problem"] = [record.problem if isinstance(record, MalformedRecord) else "" for record in records]
    # Personal data cannot be located in a malformed record, so its raw text is dropped if any column could hold some.
    keep_raw = not columns.dropped and "author" not in columns.fields
    table["raw"] = [record.raw if isinstance(record, MalformedRecord) and keep_raw else "" for record in records]
    return pd.DataFrame(table, dtype=object)


def _extract_field(record_cells: Sequence[dict[str, str]], field_name: str, headers: list[str]) -> list[str]:
    """Return each record's first non-empty value under `headers`, or all of them for a variant or a text."""
    if not headers:
        return [""] * len(record_cells)
    header_values = [[cells.get(header, "").strip() for cells in record_cells] for header in headers]
    values: list[str]
    if len(headers) == 1:
        values = header_values[0]
    elif field_name == "variant":
        values = [" ".join(filter(None, row_values)) for row_values in zip(*header_values, strict=True)]
    elif field_name == "text":
        values = ["\n".join(filter(_has_content, row_values)) for row_values in zip(*header_values, strict=True)]
    else:
        values = [next(filter(None, row_values), "") for row_values in zip(*header_values, strict=True)]
    if field_name not in ("text", "title"):
        values = ["" if value.lower() in NULL_VALUES else value for value in values]
    if field_name in ("review_id", "product_id", "author"):
        values = [normalize_id(value) for value in values]
    return [author and hash_values(author) for author in values] if field_name == "author" else values


def _has_content(text_part: str) -> bool:
    """Return whether the pros or the cons of a review say anything."""
    return text_part.lower() not in NULL_VALUES and text_part not in ("No Positive", "No Negative")


def _extract_extra(record_cells: Sequence[dict[str, str]], columns: ColumnMapping) -> list[str]:
    """Return the JSON of each record's `extra` columns."""
    if not columns.extra:
        return [""] * len(record_cells)
    names_by_header = {header: header.lower() for header in columns.extra}
    numeric_headers = columns.numeric_extra
    return [
        serialize_extra(
            {
                names_by_header[header]: cell.strip()
                for header, cell in cells.items()
                if header in names_by_header and (header not in numeric_headers or is_harmless_value(cell.strip()))
            }
        )
        for cells in record_cells
    ]


def normalize_id(value: str) -> str:
    """Remove the ".0" that pandas appends to a numeric id, or the digit separators that a spreadsheet inserts."""
    match = _FORMATTED_NUMBER.fullmatch(value)
    return re.sub(r"\D", "", match[1] or match[0]) if match else value


def serialize_extra(cells: dict[str, str]) -> str:
    """Return `cells` as JSON without empty values and IP addresses, or "" if no cell remains."""
    retained_cells = {
        name: value for name, value in cells.items() if value and not (_match_ip_prefix(value) and is_ip_address(value))
    }
    return json.dumps(retained_cells, ensure_ascii=False, sort_keys=True) if retained_cells else ""
