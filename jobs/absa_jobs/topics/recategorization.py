"""Recategorization of the stored aspects with a new taxonomy, in one commit and without inference."""

import logging

import pyarrow as pa

from absa_jobs.topics.taxonomy import Taxonomy, parse_taxonomy
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.publishing import publish_tables
from absa_jobs.warehouse.rewrite import ROW_GROUP_SIZE, rewrite_file
from absa_schemas.tables import TABLES

log = logging.getLogger(__name__)
_TERM_COLUMNS = {"aspects": "term", "opinions": "aspect_term"}


def apply_taxonomy(warehouse: Warehouse, text: str) -> Commit | None:
    """Recategorize all aspects with the TOML taxonomy `text`. Return the commit, or None if it is already applied."""
    taxonomy = parse_taxonomy(text)
    log.info("The taxonomy has %d categories and %d terms", len(taxonomy.groups), len(taxonomy.term_index))
    commit = None
    model_categories: set[str] = set()
    while commit is None and (head := warehouse.read_head()).taxonomy != text:
        files = {}
        for table, term_column in _TERM_COLUMNS.items():
            for partition in head.list_partitions(table):
                old_file = warehouse.get_data_file(head, table, partition)
                new_file = warehouse.allocate_data_file(head, table, partition)
                assert old_file
                with rewrite_file(None, new_file, TABLES[table]) as rewriter:
                    for rows in old_file.read_batches(ROW_GROUP_SIZE):
                        rewriter.add_rows(_recategorize_rows(rows, term_column, taxonomy))
                        model_categories.update(rows["model_category"].unique().drop_null().to_pylist())
                files[table, partition] = new_file
        commit = warehouse.create_commit(
            head, "taxonomy", {}, files=head.files | warehouse.build_file_entries(files), taxonomy=text
        )
    publish_tables(warehouse)
    if unmapped_categories := sorted(model_categories - taxonomy.groups.keys() - taxonomy.model_category_map.keys()):
        log.warning(
            "The model categories %s are not in the taxonomy, and are stored unchanged where no term matches. "
            "Add them to the `model` list of a category.",
            ", ".join(unmapped_categories),
        )
    return commit


def _recategorize_rows(rows: pa.Table, term_column: str, taxonomy: Taxonomy) -> pa.Table:
    category_columns = taxonomy.build_category_columns(rows[term_column], rows["model_category"])
    return pa.table({name: category_columns.get(name, rows[name]) for name in rows.column_names})
