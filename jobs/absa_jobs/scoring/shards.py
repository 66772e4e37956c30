"""The scoring stage. Each shard writes its predictions separately, so a retry reuses the completed shards."""

import math
import uuid
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.prediction_store import SCORED_SCHEMA, list_parquet_files
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.scoring.udf import build_prediction_column
from absa_jobs.spark.session import SparkRunner
from absa_jobs.storage.hashing import build_bucket_filter
from absa_jobs.storage.location import Location

_MAX_SHARD_CHARACTERS = 600_000
_MIN_SHARD_CHARACTERS = 5_000


def score_texts(
    spark_runner: SparkRunner,
    inference_config: InferenceConfig,
    unscored_directory: Location,
    character_count: int,
    output_directory: Location,
    bucket: tuple[int, int] = (0, 1),
) -> int:
    """Score each distinct text in `unscored_directory` once, into `output_directory`. Return the number scored.

    `character_count` is the total length of the texts. `bucket` is (bucket_index, bucket_count): only the texts in
    that hash bucket are scored.
    """
    bucket_index, bucket_count = bucket
    bucket_characters = math.ceil(character_count / bucket_count)
    if not bucket_characters or not (unscored_files := list_parquet_files(unscored_directory)):
        return 0
    from pyspark.sql.functions import col

    shards_per_core = math.ceil(bucket_characters / (_MAX_SHARD_CHARACTERS * spark_runner.parallelism))
    max_shard_count = math.ceil(bucket_characters / _MIN_SHARD_CHARACTERS)
    shard_count = min(shards_per_core * spark_runner.parallelism, max_shard_count)
    first_shard_index = bucket_index * shard_count
    shard_indices = spark_runner.session.range(first_shard_index, first_shard_index + shard_count, 1, shard_count)
    texts = shard_indices.mapInArrow(
        partial(_read_shard, unscored_files=unscored_files, shard_count=bucket_count * shard_count),
        "text_hash string, text string, labels array<string>",
    )
    prediction = build_prediction_column(col("text"), inference_config.distribute_models(spark_runner.session))
    scored_texts = texts.select("text_hash", "labels", prediction.alias("prediction"))
    with spark_runner.track_progress("Scoring"):
        text_counts = scored_texts.mapInArrow(partial(_write_shard, output_directory=output_directory), "texts long")
        return sum(row.texts for row in text_counts.collect())


def _read_shard(
    index_batches: Iterator[pa.RecordBatch], unscored_files: list[Location], shard_count: int
) -> Iterator[pa.RecordBatch]:
    """Yield the distinct texts, each with its labels, of the shards whose indices are in `index_batches`."""
    for index_batch in index_batches:
        for shard_index in index_batch["id"].to_pylist():
            shard_filter = build_bucket_filter("text_hash", shard_index, shard_count)
            rows = pa.concat_tables(file.read_table(filters=shard_filter) for file in unscored_files)
            distinct_texts = rows.group_by(["text_hash", "text"]).aggregate([("label", "distinct")])
            yield from distinct_texts.rename_columns({"label_distinct": "labels"}).combine_chunks().to_batches()


def _write_shard(batches: Iterator[pa.RecordBatch], output_directory: Location) -> Iterator[pa.RecordBatch]:
    """Write one row per text and label to a new file in `output_directory`. Yield the number of texts."""
    if batch_list := list(batches):
        texts = pa.Table.from_batches(batch_list)
        rows = texts.take(pc.list_parent_indices(texts["labels"]))
        columns = [rows["text_hash"], pc.list_flatten(texts["labels"]), rows["prediction"]]
        table = pa.table(columns, schema=SCORED_SCHEMA)
        (output_directory / f"{uuid.uuid4().hex}.parquet").write_table(table.sort_by("label"), row_group_size=2048)
        yield pa.record_batch({"texts": [len(texts)]})
