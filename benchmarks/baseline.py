"""The baseline: BERT-base's encoder with transformers, in float32, in batches of 32 in input order.

`python -m benchmarks.baseline ENCODER DUMP OUTPUT` runs it inside Spark's `predict_batch_udf`, from CSV to Parquet.
"""

import os
import sys
from collections.abc import Callable, Iterable

import numpy as np

from absa_models.arrays import Array

BATCH_SIZE = 32


def load_encoder(encoder_directory: str) -> Callable[[Iterable[str]], Array]:
    """Return a function that encodes one batch. It returns one float per text, so only the encoder is timed."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(encoder_directory)
    model = AutoModel.from_pretrained(encoder_directory)

    def encode_batch(texts: Iterable[str]) -> Array:
        inputs = tokenizer(list(texts), padding=True, truncation=True, max_length=256, return_tensors="pt")
        with torch.inference_mode():
            return np.asarray(model(**inputs).last_hidden_state[:, 0, 0])

    return encode_batch


def main(encoder_directory: str, dump_path: str, output_path: str) -> None:
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql import SparkSession
    from pyspark.sql.types import FloatType

    from absa_jobs.spark.java import configure_java_environment

    configure_java_environment()
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false").getOrCreate()
    encode_udf = predict_batch_udf(
        lambda: load_encoder(encoder_directory), return_type=FloatType(), batch_size=BATCH_SIZE
    )
    reviews = spark.read.csv(dump_path, header=True, multiLine=True, escape='"').where("text is not null")
    reviews = reviews.repartition(spark.sparkContext.defaultParallelism)
    reviews.withColumn("state", encode_udf("text")).write.parquet(output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
