"""The quarantine table: one file for each source."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.rewrite import rewrite_file
from absa_jobs.warehouse.tombstones import TombstoneIndex
from absa_schemas.tables import QUARANTINE, QUARANTINE_ID_FIELD


@dataclass(frozen=True)
class QuarantineUpdate:
    """The changes of one run to the quarantine partition of one source."""

    partition: str
    dump_ids: list[str]
    corrected_ids: list[str]
    files: list[Location]
    failed_rows: list[pa.Table]

    def write_partition(self, warehouse: Warehouse, base: Commit) -> tuple[Location, Counter[str]]:
        """Write the partition's new file, without the stored rows of `dump_ids` and `corrected_ids`.

        Return it, and the number of rows of each dump id that were skipped because they hold an erased review.
        """
        tombstones = TombstoneIndex(base)
        erased_counts: Counter[str] = Counter()
        old_file = warehouse.get_data_file(base, "quarantine", self.partition)
        new_file = warehouse.allocate_data_file(base, "quarantine", self.partition)
        with rewrite_file(old_file, new_file, QUARANTINE) as rewriter:
            rewriter.drop_rows("dump_id", self.dump_ids)
            rewriter.drop_rows("quarantine_id", self.corrected_ids)
            for file in self.files:
                rows = file.read_table()
                is_erased = tombstones.match_quarantine(rows, self.partition.removeprefix("source="))
                erased_counts.update(rows["dump_id"].filter(is_erased).to_pylist())
                rewriter.add_rows(rows.filter(~is_erased))
            for table in self.failed_rows:
                rewriter.add_rows(table)
        return new_file, erased_counts


def export_quarantine(warehouse: Warehouse, source: str) -> Iterator[str]:
    """Yield the quarantined records of `source` as JSON Lines, which `absa run` accepts once they are corrected."""
    if file := warehouse.get_data_file(warehouse.read_head(), "quarantine", f"source={source}"):
        for batch in file.read_table(columns=["quarantine_id", "raw_record"]).to_batches(1000):
            for row in batch.to_pylist():
                record = {QUARANTINE_ID_FIELD: row["quarantine_id"]} | json.loads(row["raw_record"])
                yield json.dumps(record, ensure_ascii=False)
