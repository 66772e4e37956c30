"""`absa products import`: product names from a catalogue file, in any format that a dump can have."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from absa_jobs.config import SourceConfig, validate_source_name
from absa_jobs.ingestion.cleaning.fields import normalize_id
from absa_jobs.ingestion.readers.dumps import DEFAULT_SOURCE
from absa_jobs.ingestion.readers.formats import open_dump
from absa_jobs.ingestion.readers.records import MalformedRecord, UnreadableFileError
from absa_jobs.merge.products import CATALOG_VERSION_PREFIX, write_products
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.publishing import publish_tables
from absa_schemas.errors import AbsaError
from absa_schemas.tables import PRODUCTS

_PRODUCT = "(product|item|goods|商品|产品|產品|宝贝)"
_HEADER_PATTERNS = {
    "product_id": (f"{_PRODUCT}(id|code|no|编号|編號|编码)", "(parent)?asin|sku(id)?|货号", "id|编号"),
    "product_name": (f"{_PRODUCT}(name|title|名称?|名稱|标题|標題)", "name|title|名称|名稱|标题|品名", _PRODUCT),
}
"""The headers of each field, without case and separators, in descending order of precedence."""


def import_catalog(
    warehouse: Warehouse, file: Location, source: str | None, columns: Mapping[str, str]
) -> tuple[str, int]:
    """Commit the names in `file`, which override those from dumps. Return the source and the number of products."""
    if unknown_fields := columns.keys() - _HEADER_PATTERNS.keys():
        raise AbsaError(f"a catalogue has no field {min(unknown_fields)}. Choose from {', '.join(_HEADER_PATTERNS)}.")
    if not file.is_file():
        raise AbsaError(f"there is no file {file}.")
    try:
        names = _read_names(file, columns)
    except UnreadableFileError as error:
        raise AbsaError(f"{file.name} {error}") from None
    commit = None
    while commit is None:
        head = warehouse.read_intact_head()
        target_source = _select_source(head, source)
        constants = ([value] * len(names) for value in (file.name, f"{CATALOG_VERSION_PREFIX}{head.number + 1:08}"))
        rows = pa.table([list(names), list(names.values()), *constants], schema=PRODUCTS)
        files = head.files | warehouse.build_file_entries(write_products(warehouse, head, target_source, [rows]))
        commit = warehouse.create_commit(head, "products", {"products": len(names)}, files=files)
    publish_tables(warehouse)
    return target_source, len(names)


def _select_source(head: Commit, source: str | None) -> str:
    sources = sorted({entry["source"] for entry in head.dumps.values()}) or [DEFAULT_SOURCE]
    if source:
        validate_source_name(source)
        return head.renamed_sources.get(source, source)
    if len(sources) > 1:
        raise AbsaError(f"the warehouse has several sources: {', '.join(sources)}. Select one with --source.")
    return str(sources[0])


def _read_names(file: Location, columns: Mapping[str, str]) -> dict[str, str]:
    """Return the product names in `file` by id. Of two names for one id, the later one is kept."""
    with open_dump(file, SourceConfig()) as reader:
        records = [record for record in reader.records if record is not None][int(reader.has_header) :]
    parsed_records = []
    for record_number, record in enumerate(records, 1):
        if isinstance(record, MalformedRecord):
            raise UnreadableFileError(f"has a malformed record, number {record_number}: {record.problem}")
        parsed_records.append(record)
    headers = list(dict.fromkeys(header for record in parsed_records for header in record))
    id_header, name_header = (_find_header(name, headers, columns.get(name)) for name in _HEADER_PATTERNS)
    pairs = ((record.get(id_header, "").strip(), record.get(name_header, "").strip()) for record in parsed_records)
    if not (names := {normalize_id(product_id): name for product_id, name in pairs if product_id and name}):
        raise UnreadableFileError(f"has no record with both a {id_header} and a {name_header}.")
    return names


def _find_header(field_name: str, headers: Sequence[str], configured_header: str | None) -> str:
    if configured_header is None:
        for pattern in _HEADER_PATTERNS[field_name]:
            for header in headers:
                if re.fullmatch(pattern, re.sub(r"[\W_]", "", header).casefold()):
                    return header
    elif configured_header in headers:
        return configured_header
    raise UnreadableFileError(
        f"has no column for {field_name}, among {', '.join(headers[:40])}. Name it with --column {field_name}=HEADER."
    )
