"""Tests of the files that inputs expand to: directories, globs, zip archives and the output of Spark."""

import bz2
import os
import zipfile
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import TypeAdapter

from absa_jobs.config import Config, SourceConfig
from absa_jobs.ingestion.readers.dumps import Dump, describe_dump, read_dump, resolve_source
from absa_jobs.ingestion.readers.file_discovery import find_dump_files
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.pipeline.inbox import list_pending_files
from absa_jobs.warehouse.catalog import Warehouse
from absa_schemas.errors import AbsaError

CSV_CONTENT = b"text\ngood\n"


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def write_archive(path, contents):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)


def read_records(file):
    with read_dump(file, SourceConfig()) as (*_, records):
        return list(records)


def test_directory_yields_every_dump_and_names_the_skipped_files(tmp_path):
    silent_names = ["_SUCCESS", ".a.csv.crc", "~$a.xlsx", ".git/a.json", "_committed_1"]
    noted_names = ["photo.png", "_temporary/0/part-00000.csv", "delta/_delta_log/0.json", "delta/part-00000.parquet"]
    write_files(tmp_path, dict.fromkeys(["_part.csv", "part-00000", *silent_names, *noted_names], CSV_CONTENT))
    write_files(tmp_path, {"b.csv.bz2": bz2.compress(CSV_CONTENT), "part-00001.csv": b""})
    write_archive(tmp_path / "c.zip", {"d/e.csv": CSV_CONTENT, "__MACOSX/d/._e.csv": b"", "README.txt": b"About"})
    notes = []
    files = find_dump_files([str(tmp_path)], notes=notes)
    assert [file.name for file in files] == ["_part.csv", "b.csv.bz2", "c.zip/d/e.csv", "part-00000"]
    assert [read_records(file) for file in files] == [[{"text": "good"}]] * 4
    assert [note.split(": ")[1] for note in notes] == [
        f"skipped {name}" for name in ("_temporary", "delta", "photo.png", "README.txt")
    ]


@pytest.mark.parametrize("pattern", ["*.csv", "./**/*.csv", "../shop[1]/?.csv", "~/*.csv", "*"])
def test_glob_characters_in_existing_directories_are_literal(tmp_path, monkeypatch, pattern):
    write_files(tmp_path, dict.fromkeys(["shop[1]/a.csv", "shop1/b.csv", "shop[1]/_temporary/c.csv"], CSV_CONTENT))
    monkeypatch.chdir(tmp_path / "shop[1]")
    monkeypatch.setenv("HOME", str(tmp_path / "shop[1]"))
    assert [file.uri for file in find_dump_files([pattern])] == [f"{tmp_path}/shop[1]/a.csv"]


def test_input_without_dumps_raises_error_that_names_skipped_files(tmp_path):
    write_files(tmp_path, {"reviews.dat": CSV_CONTENT})
    with pytest.raises(AbsaError, match=r"skipped reviews\.dat"):
        find_dump_files([str(tmp_path)])


def test_files_with_non_utf8_names_are_read_also_from_a_stored_plan(tmp_path):
    gbk_name, latin_name = os.fsdecode("评论.csv".encode("gbk")), os.fsdecode(b"caf\xe9.zip")
    write_files(tmp_path, {gbk_name: CSV_CONTENT})
    write_archive(tmp_path / latin_name, {"abcd.csv": CSV_CONTENT})
    archive_content = (tmp_path / latin_name).read_bytes()
    (tmp_path / latin_name).write_bytes(archive_content.replace(b"abcd", "追评".encode("gbk")))
    files = find_dump_files([str(tmp_path)])
    assert [file.name for file in files] == ["caf\\xe9.zip/追评.csv", "评论.csv"]
    assert find_dump_files([f"{tmp_path}/*.zip", str(tmp_path / gbk_name)]) == files
    adapter = TypeAdapter(list[Dump])
    dumps = [describe_dump(file, "shop", SourceConfig(), None) for file in files]
    restored_dumps = adapter.validate_json(adapter.dump_json(dumps))
    assert [read_records(dump.file) for dump in restored_dumps] == [[{"text": "good"}]] * 2


def test_archive_member_has_its_own_id_and_date_and_the_source_of_its_archive(tmp_path):
    write_files(tmp_path, {"a.csv": CSV_CONTENT})
    write_archive(tmp_path / "jd-20260105.zip", {"a.csv": CSV_CONTENT, "b-20260103.json": b'[{"body": "bad"}]'})
    files = find_dump_files([str(tmp_path)])
    plain_dump, *member_dumps = [describe_dump(file, "shop", SourceConfig(), None) for file in files]
    assert [(dump.key == plain_dump.key, dump.date.day) for dump in member_dumps] == [(True, 5), (False, 3)]
    config = Config(sources={"jd": SourceConfig(files=("jd-*.zip",))})
    assert [resolve_source(file, config) for file in files] == ["default", "jd", "jd"]


@pytest.mark.parametrize(
    ("member_name", "damage_content", "expected_message"),
    [
        ("a.csv", lambda content: content[:-30], "truncated or corrupt"),
        ("a.csv", lambda content: content.replace(b"good", b"gold"), "Bad CRC"),
        ("a.png", lambda content: content, r"contains a\.png"),
    ],
)
def test_unusable_archive_raises_error_with_cause(tmp_path, member_name, damage_content, expected_message):
    path = tmp_path / "dumps.zip"
    write_archive(path, {member_name: CSV_CONTENT})
    path.write_bytes(damage_content(path.read_bytes()))
    (file,) = find_dump_files([str(path)])
    with pytest.raises(UnreadableFileError, match=expected_message):
        read_records(file)


def test_partition_values_are_columns_and_distinguish_equal_files(tmp_path):
    directories = ["shop=a/product_id=P%2F1", "shop=a/product_id=P2", "shop=a/product_id=__HIVE_DEFAULT_PARTITION__"]
    write_files(tmp_path / "run=1/out", {f"{name}/part-00000.csv": CSV_CONTENT for name in directories})
    files = find_dump_files([str(tmp_path)])
    assert [read_records(file) for file in files] == [
        [{"text": "good", "shop": "a", "product_id": product_id}] for product_id in ("P/1", "P2", "")
    ]
    dumps = [describe_dump(file, "shop", SourceConfig(), None) for file in files]
    assert len({dump.key for dump in dumps}) == len({dump.origin for dump in dumps}) == 3


def test_int96_timestamps_are_utc_instants(tmp_path):
    instant = datetime(2026, 3, 1, 20, tzinfo=UTC)
    row = {"text": "好", "date": instant, "append": {"date": instant}, "appendList": [{"date": instant}]}
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "a.parquet", **options)
    (record,) = read_records(*find_dump_files([str(tmp_path)]))
    assert [record[name] for name in ("date", "append.date", "appendList.date")] == [instant.isoformat()] * 3


def test_inbox_lists_archive_members_and_names_skipped_files(tmp_path):
    write_files(tmp_path / "inbox", {"notes.doc": b"a"})
    write_archive(tmp_path / "inbox/a.zip", {"a.csv": CSV_CONTENT})
    config = Config(warehouse=str(tmp_path / "w"), inbox=str(tmp_path / "inbox"), airflow={"settle_seconds": 0})
    notes = []
    assert [file.name for file in list_pending_files(config, Warehouse.open(config.warehouse), notes)] == [
        "a.zip/a.csv"
    ]
    assert "skipped notes.doc" in notes[0]


@pytest.mark.parametrize("pattern", ["out", "o?t/*", "out/**/*.*"])
def test_archives_and_partitions_are_read_from_s3(bucket, tmp_path, pattern):
    root = bucket / f"discovery-{tmp_path.name}"
    write_archive(tmp_path / "a.zip", {"a.csv": CSV_CONTENT})
    (root / "out/a.zip").write_bytes((tmp_path / "a.zip").read_bytes())
    for name in ("product_id=P1/part-00000.csv", "_temporary/0/part-00000.csv", "_SUCCESS"):
        (root / f"out/{name}").write_bytes(CSV_CONTENT)
    records = [read_records(file) for file in find_dump_files([f"{root}/{pattern}"])]
    assert records == [[{"text": "good"}], [{"text": "good", "product_id": "P1"}]]
