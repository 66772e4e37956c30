"""Tests that no query or output path writes into a warehouse, and that views never compare different models."""

import contextlib
import json
import random
import tarfile
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

import absa_jobs.analysis
from absa_jobs.analysis.query import log_uncompared_sources
from absa_jobs.cli.main import main
from absa_schemas.tables import TABLES

COMMIT_FILE = "w/commits/00000001.json"
WRITING_STATEMENTS = [
    "copy reviews to 'w' (format parquet, partition_by (month), overwrite)",
    "copy reviews to '.' (format parquet, partition_by (month), overwrite)",
    "copy reviews to 'w/tables/reviews/new.parquet'",
    f"select 1; copy reviews to '{COMMIT_FILE}' (use_tmp_file false)",
    f"with written as (copy reviews to '{COMMIT_FILE}') select 1",
    f"from query('with written as (co' || 'py reviews to ''{COMMIT_FILE}'') select 1')",
    f"explain analyze copy reviews to '{COMMIT_FILE}'",
    f"prepare written as copy reviews to '{COMMIT_FILE}'; execute written",
    "copy reviews to ('w' || '/new.csv')",
    "copy reviews to 'file://{directory}/w/new.csv'",
    "copy reviews to 'out/../w/new.csv'",
    "copy reviews to 'out/link/new.csv'",
    "copy (select 'new.csv') to 'out/link/../new.csv'",
    "copy (select 'out/new.csv') to 'out/link/../new.csv'",
    "copy (select 'new.csv') to ('w/tables' || '/../../new.csv')",
    "copy reviews to 'out' (format csv, per_thread_output, overwrite)",
    "copy reviews to 'empty' (format csv, per_thread_output, filename_pattern '../w/new')",
    "export database 'w/exported'",
    "attach 'w/new.duckdb' as other; create table other.numbers as select 1",
    f"set log_query_path = '{COMMIT_FILE}'; select 1",
    f"pragma enable_profiling; pragma profiling_output = '{COMMIT_FILE}'; select 1",
    "from enable_logging(storage = 'file', storage_path = 'w/log.csv')",
    "set enable_external_access = true; copy reviews to 'w/new.csv'",
    "set secret_directory = 'w'; create persistent secret (type http)",
]


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Extract the format-1 warehouse to ./w, and return a function that returns a command's exit status and output."""
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    for name in ("out", "empty"):
        Path(name).mkdir()
    Path("out/link").symlink_to("../w/commits")

    def run_command(*arguments):
        return main([*arguments, "--warehouse", "w"]), "".join(capsys.readouterr())

    return run_command


def read_warehouse_files():
    return {path: path.is_file() and path.read_bytes() for path in Path("w").glob("**/*")}


@pytest.mark.parametrize("sql", WRITING_STATEMENTS)
def test_query_cannot_write_into_warehouse(run_cli, sql, tmp_path):
    original_files = read_warehouse_files()
    exit_status, output = run_cli("query", sql.replace("{directory}", str(tmp_path)))
    assert read_warehouse_files() == original_files
    assert (exit_status, output[:7]) == (1, "error: ")


def test_query_reads_and_writes_files_outside_warehouse(run_cli):
    def fetch_count(sql):
        exit_status, output = run_cli("query", sql, "--format", "json")
        assert exit_status == 0, output
        (count,) = json.loads(output)[0].values()
        return count

    assert fetch_count("copy reviews to 'reviews.csv'") == 22
    assert fetch_count(f"copy reviews to '../{Path.cwd().name}/reviews.csv'") == 22
    assert fetch_count("copy triplets to 'export.parquet'") == 47
    assert fetch_count("copy (from reviews semi join 'reviews.csv' using (review_key)) to 'export.parquet'") == 22
    assert fetch_count("copy reviews to 'months' (format parquet, partition_by (month), overwrite)") == 22
    assert fetch_count("set threads = 1; create table t as from 'months/*/*.parquet'; select count(*) from t") == 22
    assert fetch_count("select count(*) from read_parquet('w/tables/reviews/**/*.parquet')") == 22
    assert fetch_count("select count(*) from (pivot reviews on month using count(*) group by source)") == 1


@pytest.mark.parametrize("path", [COMMIT_FILE, "w/tables/reviews/report.html", "out/link/report.html"])
def test_report_rejects_output_in_warehouse(run_cli, path):
    original_files = read_warehouse_files()
    exit_status, output = run_cli("report", "--output", path)
    assert (exit_status, "is in the warehouse" in output) == (1, True)
    assert read_warehouse_files() == original_files


def connect_simulated_shop(get_model):
    """Return a connection with five weeks of reviews in two languages, and more complaints in the last week.

    `get_model` returns the model of a review from its index and its age in days.
    """
    rng = random.Random(0)
    rows = []
    for index in range(3500):
        age_days, language = index % 35, rng.choice(["zh", "en"])
        has_complaint = rng.random() < (0.3 if age_days < 7 else 0.1)
        model_version = f"{language}-{get_model(index, age_days)}"
        rows.append((str(index), age_days, language, model_version, "negative" if has_complaint else "positive"))
    names = ["review_key", "age", "language", "model_version", "polarity"]
    projection = "*, 's' source, 'P' product_id, date '2026-12-31' - age::int review_date, review_date dump_date"
    table = duckdb.from_arrow(pa.table(list(zip(*rows, strict=True)), names=names))
    table = table.project(f"{projection}, 'scored' status, 'price' category").to_arrow_table()
    connection = duckdb.connect()
    for name, schema in TABLES.items():
        connection.register(name, schema.empty_table().append_column("source", pa.array([], pa.string())))
    connection.execute(Path(absa_jobs.analysis.__file__).with_name("views.sql").read_text(encoding="utf-8"))
    for name in ("reviews", "opinions"):
        connection.register(name, table)
    return connection


@pytest.mark.parametrize(
    ("get_model", "expected_review_count"),
    [
        (lambda index, age_days: "old", 3500),
        (lambda index, age_days: "old" if index == 10 else "new", 3499),
        (lambda index, age_days: "new" if age_days < 7 else "old", None),
        (lambda index, age_days: "new" if age_days < 20 else "old", None),
    ],
    ids=["one model", "one review not rescored", "model changed this week", "model changed earlier"],
)
def test_got_worse_compares_only_reviews_of_one_model(get_model, expected_review_count, caplog):
    with contextlib.closing(connect_simulated_shop(get_model)) as connection:
        alerts = connection.execute("select reviews + reviews_before from got_worse").fetchall()
        uncompared_products = connection.execute("select product_id from not_compared").fetchall()
        log_uncompared_sources(connection)
    if expected_review_count:
        assert (alerts, uncompared_products, caplog.text) == ([(expected_review_count,)] * 2, [], "")
    else:
        assert (alerts, uncompared_products) == ([], [(None,), ("P",)])
        assert "(en-new, en-old, zh-new, zh-old). Run `absa rescore`" in caplog.text
