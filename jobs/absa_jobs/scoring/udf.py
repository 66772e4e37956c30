"""The model as an iterator pandas UDF."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

    from absa_jobs.scoring.inference_config import InferenceConfig


def with_opinions(
    df: DataFrame,
    text: str = "text",
    *,
    output: str = "absa",
    model: str | Path | None = None,
    aspect_model: str | Path | None = None,
    review_model: str | Path | None = None,
    device: str = "auto",
) -> DataFrame:
    """Add the column `output`: struct<language, status, model_version, polarity, opinions: array<struct>>."""
    from absa_jobs.config import Config
    from absa_jobs.scoring.inference_config import InferenceConfig

    model_options = {"model": model, "aspect_model": aspect_model, "review_model": review_model, "device": device}
    inference_config = InferenceConfig.from_config(
        Config.model_validate({key: str(value) for key, value in model_options.items() if value})
    )
    prediction = build_prediction_column(df[text].cast("string"), inference_config.distribute_models(df.sparkSession))
    return df.withColumn(output, prediction)


def build_prediction_column(text: Column, inference_config: InferenceConfig) -> Column:
    """Return a `PREDICTION` struct column that applies the models of `inference_config` to `text`."""
    import pandas as pd
    from pyspark import TaskContext
    from pyspark.sql.pandas.functions import pandas_udf
    from pyspark.sql.pandas.types import from_arrow_type

    from absa_jobs.scoring.isolation import predict_with_isolation
    from absa_jobs.spark.environment import ignore_pandas_warning
    from absa_schemas.predictions import PREDICTION

    def predict_batches(batches: Iterator[pd.Series]) -> Iterator[pd.DataFrame]:
        task_context = TaskContext.get()
        gpu = task_context.resources().get("gpu") if task_context else None
        # Spark runs one task per core, so each task uses one thread.
        model = inference_config.assign_gpu(gpu.addresses if gpu else ()).load_model(threads=1)
        for texts in batches:
            predictions = predict_with_isolation(model, texts.tolist())
            yield pd.DataFrame(
                {field.name: pd.arrays.ArrowExtensionArray(predictions.field(field.name)) for field in PREDICTION}
            )

    with warnings.catch_warnings():
        ignore_pandas_warning()
        udf = pandas_udf(predict_batches, from_arrow_type(PREDICTION))  # type: ignore[call-overload]
        # Spark would otherwise inline the UDF call into a later filter or explode, and score each text twice.
        column: Column = udf.asNondeterministic()(text)
    return column
