"""Intermediate files of a run: the texts to score, and their predictions."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.storage.location import Location
from absa_schemas.predictions import PREDICTION

_UNSCORED_SCHEMA = pa.schema([("text_hash", pa.string()), ("text", pa.string()), ("label", pa.string())])
SCORED_SCHEMA = pa.schema([("text_hash", pa.string()), ("label", pa.string()), ("prediction", PREDICTION)])


def write_unscored_file(tables: Sequence[pa.Table], file: Location) -> int:
    """Write `tables` sorted by text hash, so that a shard reads only its range. Return the total character count."""
    projected_tables = [table.select(_UNSCORED_SCHEMA.names).cast(_UNSCORED_SCHEMA) for table in tables]
    rows = pa.concat_tables([_UNSCORED_SCHEMA.empty_table(), *projected_tables])
    file.write_table(rows.sort_by("text_hash"), row_group_size=2048)
    return int(pc.sum(pc.utf8_length(rows["text"])).as_py() or 0)


def read_predictions(directory: Location, labels: Sequence[str], with_predictions: bool = True) -> pa.Table:
    """Return the scored rows with one of `labels`. The `prediction` column is read only if `with_predictions`."""
    schema = SCORED_SCHEMA if with_predictions else SCORED_SCHEMA.remove(SCORED_SCHEMA.get_field_index("prediction"))
    has_label = pc.field("label").isin(labels)
    tables = [
        file.read_table(columns=schema.names, filters=has_label).cast(schema) for file in list_parquet_files(directory)
    ]
    return pa.concat_tables([schema.empty_table(), *tables])


def list_parquet_files(directory: Location) -> list[Location]:
    return [file for file in directory.list_files() if file.name.endswith(".parquet")]
