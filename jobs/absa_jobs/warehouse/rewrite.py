"""Copy-on-write updates of a partition file: the new rows are written first, then the retained rows are streamed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from absa_jobs.storage.location import Location

ROW_GROUP_SIZE = 2**17
_HIGH_CARDINALITY_COLUMNS = frozenset(
    ("review_key", "aspect_id", "opinion_id", "review_id", "text", "text_hash", "raw_record")
)


class FileRewriter:
    """Writes added rows to a new file, followed by the rows of `old_file` that were not dropped."""

    def __init__(self, writer: pq.ParquetWriter, old_file: Location | None) -> None:
        self._writer = writer
        self._old_file = old_file
        self._dropped_values = defaultdict[str, list[pa.Array]](list)

    def add_rows(self, rows: pa.Table) -> None:
        if len(rows):
            self._writer.write_table(rows.cast(self._writer.schema), ROW_GROUP_SIZE)

    def drop_rows(self, column: str, values: Sequence[str] | pa.Array) -> None:
        """Exclude the rows of the old file whose `column` is one of `values`."""
        if len(values):
            self._dropped_values[column].append(pa.array(values, pa.string()))

    def copy_old_rows(self) -> None:
        """Copy the retained rows of the old file. Later calls have no effect."""
        old_file = self._old_file
        if old_file is None:
            return
        self._old_file = None
        dropped_values = {column: pa.concat_arrays(arrays) for column, arrays in self._dropped_values.items()}
        for rows in old_file.read_batches(ROW_GROUP_SIZE):
            for column, values in dropped_values.items():
                rows = rows.filter(pc.invert(pc.is_in(rows[column], values)))
            self.add_rows(rows)


@contextmanager
def rewrite_file(old_file: Location | None, new_file: Location, schema: pa.Schema) -> Iterator[FileRewriter]:
    """Yield a rewriter of `old_file`. `new_file` is written atomically when the `with` block succeeds."""
    # Dictionary encoding of a column with unique values takes time and saves no space.
    dictionary_columns = [
        column.name
        for column in schema
        if column.name not in _HIGH_CARDINALITY_COLUMNS and not pa.types.is_floating(column.type)
    ]
    with (
        new_file.atomic_write() as temporary_path,
        pq.ParquetWriter(
            temporary_path, schema, compression="zstd", use_dictionary=dictionary_columns, write_page_checksum=True
        ) as writer,
    ):
        rewriter = FileRewriter(writer, old_file)
        yield rewriter
        rewriter.copy_old_rows()
