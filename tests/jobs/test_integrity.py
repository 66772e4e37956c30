"""Tests of damage detection, `absa verify` and a full disk, on disk and on S3. Only one test needs Spark."""

import errno
import json
import os
import random
import re
import tarfile
import uuid
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from absa_jobs.cli.main import main
from absa_jobs.storage import location
from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.publishing import map_published_files, publish_tables
from absa_jobs.warehouse.rewrite import rewrite_file
from absa_schemas.errors import AbsaError
from absa_schemas.tables import TABLES

FORMAT_1_ARCHIVE = Path(__file__).parents[1] / "released/format-1.tar.gz"
PARTITION = "source=default/month=2026-11"
PUBLISHED_REVIEWS = f"tables/reviews/{PARTITION}/data.parquet"
REVIEW_COUNT = 22


@dataclass
class CliFixture:
    """A warehouse, and helpers that run commands on it."""

    warehouse: Warehouse
    capsys: pytest.CaptureFixture

    def run_command(self, *arguments):
        """Return the exit status, and stdout followed by stderr."""
        exit_status = main([*map(str, arguments), "--warehouse", str(self.warehouse.root)])
        return exit_status, "".join(self.capsys.readouterr())

    def verify(self, *options):
        """Return the outcome of each finding, by its path relative to the warehouse."""
        exit_status, output = self.run_command("verify", "--json", *options)
        outcomes = {
            Location(row["file"]).relative_to(self.warehouse.root): row["outcome"] for row in json.loads(output)
        }
        assert exit_status == (0 if set(outcomes.values()) <= {"repaired", "discarded"} else 1)
        return outcomes

    def count_reviews(self):
        exit_status, output = self.run_command("query", "select count(text) n from reviews", "--format", "json")
        assert exit_status == 0, output
        return json.loads(output)[0]["n"]

    def commit_rewrite(self, tables=("reviews",), partition=PARTITION):
        """Commit and publish new files with the same rows for `partition` of `tables`, as a run would."""
        head = self.warehouse.read_head()
        files = {(table, partition): self.warehouse.allocate_data_file(head, table, partition) for table in tables}
        for (table, _), file in files.items():
            with rewrite_file(self.warehouse.get_data_file(head, table, partition), file, TABLES[table]):
                pass
        self.warehouse.create_commit(head, "run", {}, files=head.files | self.warehouse.build_file_entries(files))
        publish_tables(self.warehouse)

    def get_data_path(self, table="reviews"):
        return self.warehouse.read_head().files[f"{table}/{PARTITION}"]

    def read_files(self):
        return {file: file.read_bytes() for file in self.warehouse.root.list_files()}

    def damage_file(self, path, kind):
        """Delete, truncate or modify the file at `path`. On a disk, its hard links change too."""
        file = self.warehouse.root / path
        content = file.read_bytes()
        if kind == "delete":
            return file.delete()
        index = len(content) // 2
        content = content[:index] + (b"" if kind == "truncate" else bytes([content[index] ^ 1]) + content[index + 1 :])
        if file.is_s3:
            return file.write_bytes(content)
        Path(file.uri).chmod(0o644)
        return Path(file.uri).write_bytes(content)


@pytest.fixture
def local_cli(tmp_path, capsys):
    """The released format-1 warehouse, with one commit, one label batch and one promoted model."""
    with tarfile.open(FORMAT_1_ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return CliFixture(Warehouse(Location.parse(tmp_path / "w")), capsys)


@pytest.fixture(params=["local", "s3"])
def cli(request, local_cli):
    if request.param == "local":
        return local_cli
    warehouse = Warehouse(request.getfixturevalue("bucket") / uuid.uuid4().hex)
    for directory in ("commits", "labels", "models", "store/data"):
        for file in (local_cli.warehouse.root / directory).list_files():
            (warehouse.root / file.relative_to(local_cli.warehouse.root)).create_exclusive(file.read_bytes())
    publish_tables(warehouse)
    return CliFixture(warehouse, local_cli.capsys)


def test_verify_accepts_format_1_and_writes_nothing(cli):
    original_files = cli.read_files()
    assert cli.run_command("verify") == (0, "The warehouse is intact.\n")
    assert cli.read_files() == original_files


@pytest.mark.parametrize("kind", ["delete", "truncate", "modify"])
def test_damaged_head_commit_stops_commands_until_repaired(local_cli, kind, tmp_path):
    local_cli.commit_rewrite()
    original_files = local_cli.read_files()
    local_cli.damage_file("commits/00000002.json", kind)
    for command in (["run", tmp_path / "dumps"], ["status"], ["query", "from reviews"], ["rollback"], ["clean"]):
        exit_status, output = local_cli.run_command(*command)
        assert (exit_status, output.count("\n")) == (1, 1)
        assert "commits/00000002.json" in output
    assert local_cli.verify() == {"commits/00000002.json": "repairable"}
    assert local_cli.verify("--repair") == {"commits/00000002.json": "repaired"}
    assert local_cli.read_files().items() >= original_files.items()


def test_head_commit_without_replica_is_rebuilt_from_published_tables(cli):
    cli.commit_rewrite()
    original_files = cli.warehouse.read_head().files
    for path in ("commits/00000002.json", "replicas/commits/00000002.json"):
        cli.damage_file(path, "delete")
    with pytest.raises(DamagedFileError, match=r"00000002\.json is missing"):
        cli.commit_rewrite()
    assert cli.verify("--repair") == {"commits/00000002.json": "unrepairable"}
    assert cli.verify("--accept-loss")["commits/00000002.json"] == "discarded"
    assert cli.warehouse.read_head().files.keys() == original_files.keys()
    assert (cli.verify(), cli.count_reviews()) == ({}, REVIEW_COUNT)


def test_unpublished_commit_is_published_by_repair(local_cli):
    local_cli.warehouse.create_commit(local_cli.warehouse.read_head(), "run", {})
    assert local_cli.run_command("status")[0] == 0
    assert local_cli.verify("--repair") == {"tables": "repaired"}


def test_repair_deletes_damaged_intermediate_files(local_cli):
    paths = ["store/inbox.json", "store/work/a/result.json", "store/work/b/rows.parquet"]
    for path in paths:
        (local_cli.warehouse.root / path).write_bytes(b"{")
    assert local_cli.verify("--repair") == dict.fromkeys(paths, "repaired")
    assert local_cli.warehouse.work_directory.list_files() == []


@pytest.mark.parametrize(("cli", "is_format_1"), [("local", True), ("local", False), ("s3", True)], indirect=["cli"])
def test_deleted_data_file_is_named_and_restored_from_tables(cli, is_format_1, tmp_path):
    if not is_format_1:
        cli.commit_rewrite()
    path = cli.get_data_path()
    cli.damage_file(path, "delete")
    for command in (["status"], ["query", "from reviews"], ["report", "--output", tmp_path / "r.html"], ["clean"]):
        exit_status, output = cli.run_command(*command)
        assert exit_status == 1
        assert f"{path} is missing" in output
    with pytest.raises(DamagedFileError, match=path):
        cli.commit_rewrite(["opinions"])
    assert cli.verify("--repair") == {path: "repaired"}
    assert cli.count_reviews() == REVIEW_COUNT


def test_deleted_published_file_is_reported_and_restored(cli):
    cli.damage_file(PUBLISHED_REVIEWS, "delete")
    exit_status, output = cli.run_command("status")
    assert (exit_status, PUBLISHED_REVIEWS in output) == (1, True)
    assert cli.verify("--repair") == {PUBLISHED_REVIEWS: "repaired"}
    assert cli.run_command("status")[0] == 0


@pytest.mark.parametrize(
    ("cli", "kind"), [("local", "truncate"), ("local", "modify"), ("s3", "modify")], indirect=["cli"]
)
def test_data_file_with_damaged_content_is_never_built_on(cli, kind):
    cli.commit_rewrite()
    path = cli.get_data_path()
    cli.damage_file(path, kind)
    with pytest.raises(DamagedFileError, match=path):
        cli.commit_rewrite()
    if cli.warehouse.root.is_s3:
        assert cli.verify("--repair") == {path: "repaired"}
        assert cli.count_reviews() == REVIEW_COUNT
    else:
        assert cli.verify("--repair") == {path: "unrepairable", PUBLISHED_REVIEWS: "unrepairable"}
        assert cli.run_command("rollback")[0] == 0
        assert cli.count_reviews() == REVIEW_COUNT


def test_label_export_names_undecodable_data_file(local_cli, tmp_path):
    local_cli.commit_rewrite()
    path = local_cli.get_data_path()
    file = Path((local_cli.warehouse.root / path).uri)
    file.chmod(0o644)
    file.write_bytes(bytes(file.stat().st_size))
    exit_status, output = local_cli.run_command("labels", "export", "--output", tmp_path / "export")
    assert (exit_status, output.count("\n")) == (1, 1)
    assert path in output


def test_accepted_loss_drops_partition_and_allows_reloading(local_fixture, capsys):
    rows = [("R1", "P", 5, "2026-10-01", "物流很快"), ("R2", "P", 1, "2026-11-02", "电池不耐用")]
    dump = local_fixture.write_dump("2026-12-01.csv", rows)
    local_fixture.run_pipeline(dump)
    original_tables = local_fixture.read_tables()
    cli = CliFixture(local_fixture.warehouse, capsys)
    assert cli.verify() == {}
    path = cli.get_data_path("opinions")
    cli.damage_file(path, "modify")
    with pytest.raises(AbsaError, match=path):
        local_fixture.run_pipeline(local_fixture.write_dump("2026-12-02.csv", [("R3", "P", 1, "2026-11-03", "太贵了")]))
    assert cli.verify("--accept-loss") == {path: "discarded"}
    assert (cli.verify(), local_fixture.read_texts()) == ({}, ["物流很快"])
    local_fixture.run_pipeline(dump)
    assert local_fixture.read_tables() == original_tables


def test_damaged_file_of_earlier_commit_blocks_only_rollback(local_cli):
    path = local_cli.get_data_path()
    local_cli.commit_rewrite(["reviews", "opinions"])
    local_cli.damage_file(path, "truncate")
    exit_status, output = local_cli.run_command("rollback")
    assert (exit_status, path in output) == (1, True)
    assert local_cli.verify("--accept-loss") == {path: "discarded"}
    assert (local_cli.verify(), local_cli.count_reviews()) == ({}, REVIEW_COUNT)


def test_foreign_and_overwritten_files_in_tables_are_found(cli):
    (cli.warehouse.root / "tables/reviews/mine.parquet").write_bytes(b"mine")
    (cli.warehouse.root / PUBLISHED_REVIEWS).write_table(pa.table({"text": ["other"]}))
    outcomes = cli.verify("--repair")
    assert outcomes[PUBLISHED_REVIEWS] == "repaired"
    assert outcomes["tables/reviews/mine.parquet"] == "unrepairable"
    assert (cli.warehouse.root / "tables/reviews/mine.parquet").is_file()


@pytest.mark.parametrize("path", ["labels/00000001.jsonl", "models/versions/v1.json", "models/serving/00000001.json"])
def test_log_entry_is_restored_from_replica_or_discarded(local_cli, path):
    assert local_cli.verify("--repair") == {}
    for kind in ("delete", "truncate", "modify"):
        local_cli.damage_file(path, kind)
        assert local_cli.verify("--repair") == {path: "repaired"}
    file = local_cli.warehouse.root / path
    local_cli.damage_file(path, "delete")
    (file.parent.parent / f"replicas/{file.parent.name}/{file.name}").write_bytes(b"damaged")
    assert local_cli.verify() == {path: "unrepairable"}
    assert local_cli.verify("--accept-loss") == {path: "discarded"}
    assert local_cli.verify() == {}


def test_modified_weights_are_found_and_retired(local_cli):
    (directory,) = (local_cli.warehouse.models_directory / "weights").list_directories()
    path = directory.relative_to(local_cli.warehouse.root)
    local_cli.damage_file(f"{path}/model.onnx", "modify")
    assert local_cli.verify("--repair") == {path: "unrepairable"}
    assert local_cli.verify("--accept-loss") == {path: "discarded"}
    assert local_cli.run_command("predict", "物流很快")[0] == 0


@pytest.mark.parametrize("seed", range(5))
def test_repair_restores_every_byte_after_random_damage(local_cli, seed):
    rng = random.Random(seed)
    local_cli.commit_rewrite()
    local_cli.commit_rewrite(["aspects"])
    assert local_cli.verify("--repair") == {}
    original_files = local_cli.read_files()
    root = local_cli.warehouse.root
    file_pairs = sorted(map_published_files(local_cli.warehouse, local_cli.warehouse.read_head()).items())
    for file in rng.sample([*(root / "commits").list_files(), *(root / "labels").list_files()], 2):
        local_cli.damage_file(file.relative_to(root), rng.choice(["delete", "truncate", "modify"]))
    for file_pair in rng.sample(file_pairs, 4):
        rng.choice(file_pair).delete()
    assert set(local_cli.verify("--repair").values()) == {"repaired"}
    assert local_cli.read_files() == original_files


def test_published_files_are_read_only(local_cli):
    local_cli.commit_rewrite()
    modes = {Path(file.uri).stat().st_mode & 0o222 for file in local_cli.warehouse.tables_directory.list_files()}
    assert modes == {0}


def test_status_counts_no_error_for_run_in_progress(local_cli):
    (local_cli.warehouse.get_run_directory("20990101T000000-abcdef") / "spark.log").write_bytes(b"")
    exit_status, output = local_cli.run_command("status", "--json")
    runs = json.loads(output)["runs"]
    assert (exit_status, [(run["state"], run["errors"]) for run in runs]) == (0, [("unfinished", []), ("ok", [])])


def test_full_disk_gives_one_line_and_leaves_warehouse_intact(local_cli, monkeypatch, tmp_path):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "taxonomy.toml").write_text(local_cli.warehouse.read_head().taxonomy + "\n", encoding="utf-8")
    with monkeypatch.context() as patch:
        patch.setattr(pq.ParquetWriter, "write_table", raise_disk_full)
        exit_status, output = local_cli.run_command("taxonomy", "apply", tmp_path / "taxonomy.toml")
    (error_line,) = (line for line in output.splitlines() if not line.startswith("The taxonomy"))
    assert (exit_status, error_line.startswith("error: no space left")) == (1, True)
    assert local_cli.verify() == {}


def test_delete_directory_raises_if_file_remains(tmp_path, monkeypatch):
    def deny_deletion(path, **_):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    (tmp_path / "work").mkdir()
    (tmp_path / "work/rows.parquet").touch()
    Location.parse(tmp_path / "absent").delete_directory()
    with monkeypatch.context() as patch:
        patch.setattr(location.os, "unlink", deny_deletion)
        with pytest.raises(PermissionError, match=re.escape(str(tmp_path / "work"))):
            Location.parse(tmp_path / "work").delete_directory()
