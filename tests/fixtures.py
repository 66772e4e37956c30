"""Fixtures for a real Spark session, an S3 server on loopback, and a warehouse on local disk or S3."""

import csv
import logging
import os
import uuid
from functools import cache

import boto3
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from moto.server import ThreadedMotoServer

from absa_jobs.config import Config
from absa_jobs.merge.prediction_store import SCORED_SCHEMA, list_parquet_files
from absa_jobs.pipeline import stages
from absa_jobs.spark.session import SparkRunner
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_schemas.tables import TABLES

HEADER = ("review_id", "product_id", "rating", "review_date", "text")


@pytest.fixture(scope="session")
def bucket():
    """An S3 bucket on a moto server, or on the loopback endpoint in ABSA_TEST_S3."""
    server = None
    endpoint = os.environ.get("ABSA_TEST_S3")
    if not endpoint:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    os.environ["AWS_ENDPOINT_URL"] = endpoint
    bucket_name = f"absa-{uuid.uuid4().hex[:8]}"
    boto3.client("s3").create_bucket(Bucket=bucket_name)
    yield Location(f"s3://{bucket_name}")
    if server:
        server.stop()


@pytest.fixture(scope="session")
def spark(bucket, tmp_path_factory):
    """A local Spark session. It starts after `bucket` so that its workers inherit AWS_ENDPOINT_URL."""
    spark_runner = SparkRunner(Config(master="local[2]"), tmp_path_factory.mktemp("spark") / "spark.log")
    yield spark_runner.session
    spark_runner.close()


class WarehouseFixture:
    """A warehouse under `root`, with helpers that write dumps, run the pipeline and read the published tables.

    `root` is a local or S3 Location. `temporary_directory` is always a local Path.
    """

    def __init__(self, root, temporary_directory):
        self.root = root
        self.temporary_directory = temporary_directory
        self.warehouse = Warehouse(root / "warehouse")

    def create_nested_fixture(self):
        """Return a fixture with an empty warehouse in a new subdirectory of `root`."""
        return WarehouseFixture(self.root / uuid.uuid4().hex[:6], self.temporary_directory)

    def write_dump(self, name, rows, header=HEADER):
        """Write `header` and `rows` to the CSV file `name` under `root`, and return its Location."""
        location = self.root / name
        with location.atomic_write() as temporary_path, temporary_path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        return location

    def build_config(self, **settings):
        return Config(warehouse=str(self.warehouse.root), **settings)

    def run_pipeline(self, *files, source=None, **settings):
        """Run the pipeline on `files` with the config `settings`, and return the RunSummary."""
        return stages.run_pipeline([str(file) for file in files], self.build_config(**settings), source)

    def read_rows(self, table):
        """Return the published rows of `table` as dicts, in a deterministic order."""
        directory = self.warehouse.root / "tables" / table
        dataset = ds.dataset(directory.path, filesystem=directory.filesystem, partitioning="hive")
        return sorted(dataset.to_table().to_pylist(), key=repr)

    def read_texts(self):
        """Return the sorted texts of the published reviews."""
        return sorted(row["text"] for row in self.read_rows("reviews"))

    def read_tables(self):
        """Return the published rows of every table, by table name."""
        return {table: self.read_rows(table) for table in TABLES}


def assert_tables_are_consistent(tables):
    """Assert that keys are unique, and that each row of `tables` agrees with the review that it references."""
    reviews = {row["review_key"]: row for row in tables["reviews"]}
    assert len(reviews) == len(tables["reviews"])
    assert len({row["opinion_id"] for row in tables["opinions"]}) == len(tables["opinions"])
    assert len(tables["aspects"]) == len(tables["polarities"]) == len({row["aspect_id"] for row in tables["opinions"]})
    assert all(row["parent_key"] in reviews for row in reviews.values() if row["parent_key"])
    for row in tables["aspects"] + tables["opinions"] + tables["polarities"] + tables["review_aliases"]:
        review = reviews[row["review_key"]]
        assert all(row[name] == review[name] for name in row.keys() & {"source", "month", "product_id", "review_date"})
        assert not row.get("term") or row["term"] == review["text"][row["char_start"] : row["char_end"]]


@pytest.fixture
def local_fixture(spark, tmp_path):
    """A warehouse on local disk."""
    return WarehouseFixture(Location.parse(tmp_path), tmp_path)


def score_in_process(spark_runner, inference_config, unscored_directory, character_count, output_directory, *_):
    """A replacement for `score_texts` that calls the model directly."""
    tables = [file.read_table() for file in list_parquet_files(unscored_directory)]
    if not character_count:
        return 0
    rows = pa.concat_tables(tables)
    predictions = load_model_once(inference_config).predict_arrow(rows["text"].to_pylist())
    scored_rows = pa.table([rows["text_hash"], rows["label"], predictions], schema=SCORED_SCHEMA)
    (output_directory / f"{uuid.uuid4().hex}.parquet").write_table(scored_rows)
    return len(rows["text_hash"].unique())


@cache
def load_model_once(inference_config):
    return inference_config.load_model()


@pytest.fixture
def in_process_fixture(tmp_path, monkeypatch):
    """A warehouse on local disk whose tasks run in this process and render no Data Docs, for tests with many runs."""
    monkeypatch.setattr(SparkRunner, "map_tasks", lambda _, title, function, tasks: list(map(function, tasks)))
    monkeypatch.setattr(SparkRunner, "parallelism", 2)
    for module in ("pipeline.table_update", "pipeline.stage_runner"):
        monkeypatch.setattr(f"absa_jobs.{module}.score_texts", score_in_process)
    for module in ("pipeline.table_update", "ingestion.dump_validation"):
        monkeypatch.setattr(f"absa_jobs.{module}.store_results", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return WarehouseFixture(Location.parse(tmp_path), tmp_path)


@pytest.fixture(params=["local", "s3"])
def warehouse_fixture(request, local_fixture, bucket, tmp_path):
    """A warehouse on each storage backend."""
    if request.param == "local":
        return local_fixture
    return WarehouseFixture(bucket / uuid.uuid4().hex, tmp_path)
