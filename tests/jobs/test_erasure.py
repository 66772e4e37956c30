"""Tests of `absa forget`, on copies of one warehouse that holds a review in every kind of file."""

import itertools
import json
import os
import shutil
import tarfile
import tempfile
import uuid
from pathlib import Path

import pyarrow as pa
import pytest

from absa_jobs.cli.main import main
from absa_jobs.storage.hashing import hash_normalized_text
from absa_jobs.storage.local_cache import get_cache_directory, get_upload_directory
from absa_jobs.storage.location import Location
from absa_jobs.storage.s3_client import get_s3_client
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.maintenance import roll_back_commit
from absa_jobs.warehouse.publishing import publish_tables
from tests.fixtures import HEADER, WarehouseFixture
from tests.jobs.stored_bytes import find_text

MARKER = "独角兽"
FIRST_TEXT = "独角兽包装很差，盒子都压扁了"
EDITED_TEXT = "改一下评价，独角兽的角也断了"
FOLLOW_UP_TEXT = "独角兽又坏了"
SHARED_TEXT = "质量很好，物流也很快，客服态度非常好，下次还会再来"
ROLLED_BACK_TEXT = "麒麟的颜色不好看，而且太贵了"
FOLLOW_UP_HEADER = (*HEADER, "追评")
OTHER_ROWS = [
    ("R2", "P1", 5, "2026-10-01", SHARED_TEXT, ""),
    ("R3", "P1", 5, "2026-10-01", SHARED_TEXT, ""),
    ("R4", "P1", 4, "2026-10-02", "屏幕很清晰", "电池不耐用"),
    ("R4", "P2", 2, "2026-10-02", "拉链很卡", ""),
    *((f"R{index}", "P3", 5, "2026-11-01", f"第{index}次买了，做工很好", "") for index in range(10, 22)),
]
ERASED_ROW = ("R1", "P1", 1, "2026-10-01", FIRST_TEXT, FOLLOW_UP_TEXT)
EDITED_ROW = (*ERASED_ROW[:4], EDITED_TEXT, FOLLOW_UP_TEXT)


def build_malformed_row(review_id, text):
    return (review_id, "P1", 1, "2026-10-01", text, "", "多", "多")


def import_labels(fixture, *texts, review_key=None):
    rows = ({"text": text, "opinions": [{"aspect": [0, 2], "polarity": "negative"}]} for text in texts)
    path = fixture.temporary_directory / f"{uuid.uuid4().hex}.jsonl"
    path.write_text("".join(json.dumps(row | {"review_key": review_key}) + "\n" for row in rows))
    assert main(["labels", "import", str(path), "--warehouse", str(fixture.warehouse.root)]) == 0


def get_key(fixture, text):
    return next(row["review_key"] for row in fixture.read_rows("reviews") if row["text"] == text)


@pytest.fixture(scope="module")
def template(spark, tmp_path_factory):
    """A warehouse with an edited and labelled review, two malformed records and a rolled-back commit."""
    directory = tmp_path_factory.mktemp("erasure")
    fixture = WarehouseFixture(Location.parse(directory), directory)
    dumps = {
        "a-2026-12-01.csv": [ERASED_ROW, *OTHER_ROWS, build_malformed_row("R50", "凤凰的一行坏了")],
        "b-2026-12-02.csv": [EDITED_ROW, *OTHER_ROWS, build_malformed_row("R60", "青龙的一行坏了")],
        "c-2026-12-03.csv": [("R7", "P1", 1, "2026-09-01", ROLLED_BACK_TEXT, "")],
    }
    for name, rows in dumps.items():
        assert not fixture.run_pipeline(fixture.write_dump(name, rows, FOLLOW_UP_HEADER)).errors
    roll_back_commit(fixture.warehouse)
    import_labels(fixture, FIRST_TEXT, SHARED_TEXT)
    import_labels(fixture, "独角兽最早的评价", review_key=get_key(fixture, EDITED_TEXT))
    root = fixture.warehouse.root
    page_rows = (f'<tr id="{hash_normalized_text(text)}"><td>{text}\n' for text in (EDITED_TEXT, "拉链很卡"))
    for name, content in {
        "models/comparisons/v1.html": "<table>\n" + "".join(page_rows),
        "report.html": EDITED_TEXT,
        "report.html.0a.partial": EDITED_TEXT,
        "labels/00000003.jsonl.0a.partial": FIRST_TEXT,
        "store/work/killed/raw-1/0.parquet.0a.partial": FIRST_TEXT,
        "runs/failed/run.json": json.dumps({"id": "failed", "errors": [f"cannot read {FIRST_TEXT!r}", "other"]}),
        "runs/failed/spark.log": f"first line\nValueError: {EDITED_TEXT!a}\nlast line\n",
    }.items():
        (root / name).write_bytes(content.encode())
    return fixture


@pytest.fixture(autouse=True)
def isolate_local_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def copy_warehouse(template, directory):
    shutil.copytree(template.warehouse.root.uri, directory / "warehouse", symlinks=True)
    return WarehouseFixture(Location.parse(directory), directory)


@pytest.fixture
def fixture(template, tmp_path):
    return copy_warehouse(template, tmp_path)


def run_forget(fixture, *arguments):
    return main(["forget", *arguments, "--warehouse", str(fixture.warehouse.root)])


def assert_only_marked_review_is_erased(fixture, template):
    assert find_text(fixture.warehouse.root, MARKER) == []
    erased_keys = {get_key(template, text) for text in (EDITED_TEXT, FOLLOW_UP_TEXT)}
    for table, rows in template.read_tables().items():
        assert fixture.read_rows(table) == [row for row in rows if row.get("review_key") not in erased_keys]
    assert find_text(fixture.warehouse.labels_directory, SHARED_TEXT)
    assert find_text(fixture.warehouse.models_directory, "拉链很卡")


def test_forget_erases_every_copy_and_prints_what_was_erased(fixture, template, capsys):
    cache_file = Location.parse(get_cache_directory(fixture.warehouse.root)) / "retraining/train.jsonl"
    cache_file.write_bytes(FIRST_TEXT.encode())
    assert run_forget(fixture, "--review-id", "R1") == 0
    assert capsys.readouterr().out.splitlines() == [
        f"Erased {get_key(template, text)}  {kind}, source default, id R1, product P1, date 2026-10-01"
        for text, kind in ((EDITED_TEXT, "review"), (FOLLOW_UP_TEXT, "follow-up"))
    ] + ["Erased 2 labels."]
    assert_only_marked_review_is_erased(fixture, template)
    assert not cache_file.is_file()
    run_directory = fixture.warehouse.get_run_directory("failed")
    assert json.loads((run_directory / "run.json").read_bytes())["errors"] == ["[erased]", "other"]
    assert (run_directory / "spark.log").read_bytes() == b"first line\n[erased]\nlast line\n"

    head_number = fixture.warehouse.read_head().number
    assert run_forget(fixture, "--review-id", "R1", get_key(template, EDITED_TEXT)) == 0
    assert capsys.readouterr().out.count("Already erased") == 2
    assert fixture.warehouse.read_head().number == head_number


def test_forget_erases_old_object_versions_and_local_files_of_s3_warehouse(template, bucket, tmp_path):
    bucket_name = f"{bucket.name}-versioned"
    get_s3_client().create_bucket(Bucket=bucket_name)
    get_s3_client().put_bucket_versioning(Bucket=bucket_name, VersioningConfiguration={"Status": "Enabled"})
    fixture = WarehouseFixture(Location(f"s3://{bucket_name}"), tmp_path)
    root = fixture.warehouse.root
    for file in template.warehouse.root.list_files():
        name = file.relative_to(template.warehouse.root)
        # An upload to S3 has no temporary object.
        if not name.startswith(("tables/", "store/trees/")) and not name.endswith(".partial"):
            (root / name).write_bytes(file.read_bytes())
    publish_tables(fixture.warehouse)
    for path in (get_upload_directory() / root.path / "store/0.partial", tmp_path / "absa-failed/spark.log"):
        Location.parse(path).write_bytes(FIRST_TEXT.encode())
    assert run_forget(fixture, "--review-id", "R1") == 0
    assert_only_marked_review_is_erased(fixture, template)
    assert find_text(Location.parse(tmp_path), MARKER) == []


def test_erased_review_does_not_return_and_other_buyers_are_loaded(fixture):
    assert run_forget(fixture, "--review-id", "R1", "--review-id", "R2") == 0
    rows = [
        (*ERASED_ROW[:5], MARKER * 7000),
        build_malformed_row("R1", EDITED_TEXT),
        ("R8", "P1", 5, "2026-10-01", SHARED_TEXT, ""),
        *(("S" + row[0], *row[1:]) for row in OTHER_ROWS[4:]),
    ]
    summary = fixture.run_pipeline(fixture.write_dump("d.csv", rows, FOLLOW_UP_HEADER), source="jd")
    assert (summary.counts["skipped"], summary.counts["quarantined"], summary.counts["new"]) == (3, 0, 13)
    import_labels(fixture, FIRST_TEXT + "！", EDITED_TEXT, FOLLOW_UP_TEXT, "独角兽最早的评价", SHARED_TEXT)
    assert find_text(fixture.warehouse.root, MARKER) == []
    assert {row["review_id"] for row in fixture.read_rows("reviews") if row["text"] == SHARED_TEXT} == {"R3", "R8"}
    assert len(find_text(fixture.warehouse.labels_directory, SHARED_TEXT)) == 2


def test_reviews_without_ids_that_differ_only_by_author_are_erased_separately(local_fixture):
    header = ("author", "product_id", "review_date", "text")
    rows = [(author, "P1", "2026-10-01 10:00:00", SHARED_TEXT) for author in ("ann", "bob", "cy")]
    local_fixture.run_pipeline(local_fixture.write_dump("a-2026-12-01.csv", rows[:2], header))
    assert run_forget(local_fixture, get_key(local_fixture, SHARED_TEXT)) == 0
    counts = local_fixture.run_pipeline(local_fixture.write_dump("b-2026-12-02.csv", rows[::-1], header)).counts
    assert (counts["new"], counts["unchanged"], counts["skipped"]) == (1, 1, 1)


def test_labels_without_keys_are_erased_after_their_versions_have_expired(fixture):
    roll_back_commit(fixture.warehouse, 3)
    import_labels(fixture, ROLLED_BACK_TEXT)
    rolled_back_key = get_key(fixture, ROLLED_BACK_TEXT)
    roll_back_commit(fixture.warehouse, 2)
    assert main(["clean", "--keep", "1", "--warehouse", str(fixture.warehouse.root)]) == 0
    assert run_forget(fixture, rolled_back_key, "--review-id", "R1") == 0
    import_labels(fixture, FIRST_TEXT, ROLLED_BACK_TEXT)
    assert find_text(fixture.warehouse.labels_directory, MARKER, "麒麟") == []


def test_unknown_id_fails_and_the_others_are_erased(fixture, template, capsys):
    assert run_forget(fixture, "--review-id", "R1", "--review-id", "R1O", "f" * 24) == 1
    output = capsys.readouterr()
    assert "id R1," in output.out
    assert "has the review id R1O." in output.err
    assert f"has the key {'f' * 24}." in output.err
    assert_only_marked_review_is_erased(fixture, template)


@pytest.mark.parametrize("arguments", [["--review-id", "R4"], ["--review-id", "R1", "--source", "jd"], [""]])
def test_ambiguous_or_unknown_request_changes_nothing(fixture, arguments):
    files = fixture.warehouse.root.list_files()
    assert run_forget(fixture, *arguments) == 1
    assert fixture.warehouse.root.list_files() == files


def test_id_of_two_products_needs_a_selection(fixture, template, capsys):
    assert run_forget(fixture, "--review-id", "R4") == 1
    error = capsys.readouterr().err
    assert get_key(fixture, "屏幕很清晰") in error
    assert get_key(fixture, "拉链很卡") in error
    assert run_forget(fixture, "--review-id", "R4", "--product-id", "P1") == 0
    assert run_forget(fixture, "--review-id", "R4") == 1
    assert set(template.read_texts()) - set(fixture.read_texts()) == {"屏幕很清晰", "电池不耐用"}


def test_forget_of_a_follow_up_keeps_its_review(fixture, template):
    assert run_forget(fixture, get_key(fixture, FOLLOW_UP_TEXT)) == 0
    assert set(template.read_texts()) - set(fixture.read_texts()) == {FOLLOW_UP_TEXT}


def test_forget_finds_a_review_that_was_rolled_back(fixture, template, capsys):
    assert run_forget(fixture, "--review-id", "R7") == 0
    assert "not in the current tables" in capsys.readouterr().out
    assert main(["rollback", "--to", "3", "--warehouse", str(fixture.warehouse.root)]) == 1
    assert find_text(fixture.warehouse.root, "麒麟") == []
    assert fixture.read_tables() == template.read_tables()


@pytest.mark.parametrize("column", ["review_key", "quarantine_id", None])
def test_forget_erases_one_malformed_record(fixture, column):
    (row,) = (row for row in fixture.read_rows("quarantine") if "凤凰" in row["raw_record"])
    arguments = [row[column]] if column else ["--review-id", "R50"]
    assert run_forget(fixture, *arguments) == 0
    assert run_forget(fixture, *arguments) == 0
    assert find_text(fixture.warehouse.root, "凤凰") == []
    assert ["青龙" in row["raw_record"] for row in fixture.read_rows("quarantine")] == [True]


def test_malformed_records_that_share_a_format_1_key_are_selected_by_quarantine_id(fixture, capsys):
    warehouse, partition = fixture.warehouse, "source=default"
    head = warehouse.read_head()
    rows = warehouse.get_data_file(head, "quarantine", partition).read_table()
    file = warehouse.allocate_data_file(head, "quarantine", partition)
    file.write_table(rows.set_column(1, rows.field("review_key"), pa.array(["a" * 24] * 2)))
    warehouse.create_commit(
        head, "run", {}, files=head.files | warehouse.build_file_entries({("quarantine", partition): file})
    )
    first_id, second_id = rows["quarantine_id"].to_pylist()
    assert run_forget(fixture, "a" * 24) == 1
    assert first_id in capsys.readouterr().err
    assert run_forget(fixture, first_id) == 0
    assert run_forget(fixture, "a" * 24) == 1
    assert [row["quarantine_id"] for row in fixture.read_rows("quarantine")] == [second_id]


def test_repeated_forget_completes_one_that_was_interrupted_at_any_step(template, tmp_path, monkeypatch):
    """Interrupt the command at evenly spaced points in its sequence of file renames, links and deletions."""

    def interrupt_after(function, weight):
        def call_function(*arguments, **options):
            nonlocal remaining_weight
            remaining_weight -= weight
            if remaining_weight < 0:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return call_function

    for total_weight in itertools.count(0, 25):
        fixture = copy_warehouse(template, tmp_path / str(total_weight))
        remaining_weight = total_weight
        with monkeypatch.context() as patch:
            for name, weight in (("replace", 3), ("link", 1), ("unlink", 1)):
                patch.setattr(os, name, interrupt_after(getattr(os, name), weight))
            status = run_forget(fixture, "--review-id", "R1")
        if status == 0:
            break
        assert run_forget(fixture, "--review-id", "R1") == 0
        assert find_text(fixture.warehouse.root, MARKER) == []
        assert len(fixture.read_texts()) == len(template.read_texts()) - 2
    assert total_weight > 50


@pytest.mark.parametrize(
    ("name", "reported_path"),
    [("0.parquet.0a.partial", "store/work"), ("data.parquet", "store/trees"), ("report.html", "report.html")],
)
def test_failed_deletion_is_reported_and_completed_by_a_repeat(
    fixture, template, monkeypatch, capsys, name, reported_path
):
    def unlink_unless_protected(path, unlink=os.unlink, **options):
        if Path(path).name == name:
            raise PermissionError(13, "Permission denied", str(path))
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink_unless_protected)
        assert run_forget(fixture, "--review-id", "R1") == 1
    error = capsys.readouterr().err
    assert "incomplete" in error
    assert reported_path in error
    assert EDITED_TEXT not in fixture.read_texts()
    assert run_forget(fixture, "--review-id", "R1") == 0
    assert_only_marked_review_is_erased(fixture, template)


def test_forget_that_loses_a_commit_race_erases_from_the_new_head(fixture, monkeypatch):
    def commit_after_rollback(*arguments, **fields):
        patch.undo()
        roll_back_commit(fixture.warehouse, 3)
        return Warehouse.create_commit(*arguments, **fields)

    with monkeypatch.context() as patch:
        patch.setattr(Warehouse, "create_commit", commit_after_rollback)
        assert run_forget(fixture, "--review-id", "R1") == 0
    assert find_text(fixture.warehouse.root, MARKER) == []
    assert ROLLED_BACK_TEXT in fixture.read_texts()


def test_forget_erases_a_review_of_a_format_1_warehouse_permanently(spark, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "w").rename(tmp_path / "warehouse")
    fixture = WarehouseFixture(Location.parse(tmp_path), tmp_path)
    import_labels(fixture, *(original_texts := fixture.read_texts()))
    rows = [row for row in fixture.read_rows("reviews") if not row["parent_key"] and len(row["text"]) > 20]
    erased_rows = list({row["source_file"]: row for row in rows}.values())
    keys = [row["review_key"] for row in erased_rows]
    erased_texts = [
        row["text"] for row in fixture.read_rows("reviews") if {row["review_key"], row["parent_key"]} & set(keys)
    ]
    assert run_forget(fixture, *keys) == 0
    for dump in (tmp_path / "dumps").iterdir():
        dump.write_bytes(dump.read_bytes() + b"\n")
    assert not fixture.run_pipeline(tmp_path / "dumps").errors
    assert fixture.read_texts() == [text for text in original_texts if text not in erased_texts]
    assert find_text(fixture.warehouse.root, *erased_texts) == []
