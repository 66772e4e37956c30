"""The table `products`: one file for each source, with the latest name of each product."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.grouping import encode_values, select_first
from absa_jobs.merge.observations import StagedDump, is_from_dumps, set_columns
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_schemas.tables import PRODUCTS

CATALOG_VERSION_PREFIX = "catalog "
"""Sorts after the version of any dump, which starts with a digit."""


def read_products(warehouse: Warehouse, commit: Commit, source: str) -> pa.Table:
    file = warehouse.get_data_file(commit, "products", f"source={source}")
    return file.read_table().cast(PRODUCTS) if file else PRODUCTS.empty_table()


def write_products(
    warehouse: Warehouse, base: Commit, source: str, tables: Sequence[pa.Table], replaced_dump_ids: Sequence[str] = ()
) -> dict[tuple[str, str], Location]:
    """Merge the rows of `tables` into the products of `source`. Return the new file, unless nothing has changed."""
    stored_rows = read_products(warehouse, base, source)
    retained_rows = stored_rows.filter(pc.invert(is_from_dumps(stored_rows["name_version"], replaced_dump_ids)))
    rows = pa.concat_tables([retained_rows, *(table.cast(PRODUCTS) for table in tables)])
    sort_keys = [("name_version", "descending"), ("product_name", "ascending")]
    rows = rows.take(select_first(encode_values(rows["product_id"]), rows, sort_keys)).sort_by("product_id")
    if rows.equals(stored_rows):
        return {}
    file = warehouse.allocate_data_file(base, "products", f"source={source}")
    file.write_table(rows)
    return {("products", f"source={source}"): file}


def write_dump_products(
    source: str, warehouse: Warehouse, base: Commit, dumps: Sequence[StagedDump]
) -> dict[tuple[str, str], Location]:
    """Add the names in those of `dumps` that belong to `source`, and remove the names of replaced readings."""
    tables = []
    for dump in dumps:
        for file in dump.product_files if dump.source == source else ():
            rows = file.read_table()
            tables.append(set_columns(rows, name_version=pa.repeat(dump.version, len(rows))))
    replaced_dump_ids = [dump_id for dump in dumps for _, dump_id in dump.replaced_dumps]
    return write_products(warehouse, base, source, tables, replaced_dump_ids)
