"""Tests of masking and of lost files in the label store, and of the taxonomy in exports."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from absa_jobs.cli.main import main
from absa_jobs.labels.masking import mask_row
from absa_jobs.labels.store import LabelStore, resolve_current_labels
from absa_jobs.storage.location import Location
from absa_jobs.text.pii import mask_pii
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.model_registry import ModelRegistry


@pytest.fixture
def store(tmp_path):
    return LabelStore(Warehouse(Location.parse(tmp_path / "warehouse")))


@pytest.fixture
def run_labels(store, tmp_path, capsys):
    """Return a function that runs `absa labels` and returns its exit status and output. A dict is a file to import."""

    def run_command(command, *arguments):
        if command == "import":
            path = tmp_path / "labels.jsonl"
            path.write_text("".join(json.dumps(row) + "\n" for row in arguments))
            arguments = [str(path)]
        exit_status = main(["labels", command, *arguments, "--warehouse", str(store.warehouse.root)])
        return exit_status, "".join(capsys.readouterr())

    return run_command


def build_row(text, aspect, opinion, **attributes):
    spans = [term and [text.index(term), text.index(term) + len(term)] for term in (aspect, opinion)]
    return {"text": text, "opinions": [{"aspect": spans[0], "opinion": spans[1], "polarity": "negative", **attributes}]}


def read_current_rows(store):
    return list(resolve_current_labels(store.read_batches()).values())


def test_import_masks_text_and_stores_no_personal_data(store, run_labels):
    attributes = {"category": "service", "topic": "service does not answer", "is_safety_issue": False}
    row = build_row("我是13800000000，邮箱li@example.com，客服不理人", "客服", "不理人", **attributes)
    invalid_row = {"text": "好", "opinions": [{"aspect": "13800000000", "polarity": "positive"}]}
    assert run_labels("import", row, invalid_row)[0] == 0
    assert run_labels("import", invalid_row)[0] == 1
    (stored_row,) = read_current_rows(store)
    expected_row = build_row("我是[phone]，邮箱[email]，客服不理人", "客服", "不理人", **attributes)
    assert {key: stored_row[key] for key in expected_row} == expected_row
    stored_bytes = b"".join(file.read_bytes() for file in store.warehouse.root.list_files())
    assert b"13800000000" not in stored_bytes
    assert b"li@example.com" not in stored_bytes


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["好", "😀", "13800000000", "li@example.com"]), min_size=1, max_size=6), st.data())
def test_masked_span_covers_masked_words(words, data):
    first_index = data.draw(st.integers(0, len(words) - 1))
    last_index = data.draw(st.integers(first_index, len(words) - 1))
    start = sum(len(word) + 1 for word in words[:first_index])
    term = "，".join(words[first_index : last_index + 1])
    # A span that starts or ends inside personal data covers its whole placeholder.
    span = [start + len(words[first_index]) // 3, start + len(term) - len(words[last_index]) // 3]
    row = mask_row({"text": "，".join(words), "opinions": [{"aspect": None, "opinion": span}]})
    assert row["text"] == mask_pii("，".join(words))
    assert row["text"][slice(*row["opinions"][0]["opinion"])] == mask_pii(term)


def test_unmasked_format_1_row_is_same_text_as_its_masked_import(store, run_labels):
    row = build_row("打13800000000没人接", None, "没人接", category=None) | {"polarity": None}
    lines = [{"format_version": 1, "number": 1}, row | {"id": "0a", "review_key": None}]
    store.warehouse.label_log.get_file(1).write_bytes("".join(json.dumps(line) + "\n" for line in lines).encode())
    assert "0 new or changed, 1 unchanged" in run_labels("import", row)[1]
    assert [row["text"] for row in read_current_rows(store)] == ["打[phone]没人接"]


def test_review_level_label_keeps_stored_opinions(store, run_labels):
    row = build_row("It caught fire", None, "caught fire") | {"polarity": "negative"}
    run_labels("import", row)
    run_labels("import", {"text": row["text"], "is_safety_issue": True}, build_row("bad", None, "bad"))
    stored_row, _ = read_current_rows(store)
    assert (len(stored_row["opinions"]), stored_row["polarity"], stored_row["is_safety_issue"]) == (1, "negative", True)


@pytest.mark.parametrize("lost_number", [1, 3])
def test_lost_batch_is_reported_and_can_be_withdrawn(store, run_labels, lost_number):
    texts = ["bad", "slow", "loud"]
    for text in texts:
        run_labels("import", build_row(text, None, text))
    ModelRegistry(store.warehouse.models_directory).add_version(folders=[], labels=3)
    log = store.warehouse.label_log
    log.get_file(lost_number).delete()
    exit_status, output = run_labels("withdraw", str(lost_number))
    assert (exit_status, "absa verify --repair" in output) == (1, True)

    log.get_replica_file(lost_number).delete()
    new_row = build_row("cheap", None, "cheap")
    for command in (["list"], ["import", new_row]):
        exit_status, output = run_labels(*command)
        assert (exit_status, f"{log.get_file(lost_number)} is missing" in output) == (1, True)
    assert [run_labels("withdraw", str(lost_number))[0], run_labels("import", new_row)[0]] == [0, 0]
    del texts[lost_number - 1]
    assert [row["text"] for row in read_current_rows(store)] == [*texts, "cheap"]


def test_export_follows_warehouse_taxonomy(local_fixture):
    directory = local_fixture.temporary_directory
    warehouse_option = ["--warehouse", str(local_fixture.warehouse.root)]
    local_fixture.run_pipeline(local_fixture.write_dump("d.csv", [("R", "P", 1, "2026-10-01", "物流很慢，包装很差")]))
    (directory / "taxonomy.toml").write_text(
        '[shop.courier]\nterms = ["物流"]\n[shop.box]\nmodel = ["packaging"]\n[shop.unused]\nterms = ["x"]\n'
    )
    assert main(["taxonomy", "apply", str(directory / "taxonomy.toml"), *warehouse_option]) == 0
    for tool in ("label-studio", "doccano"):
        assert main(["labels", "export", "--tool", tool, "--output", str(directory / tool), *warehouse_option]) == 0

    choices = ElementTree.parse(directory / "label-studio/config.xml").find("Choices[@name='category']")
    assert [choice.get("value") for choice in choices] == ["box", "courier", "unused"]
    assert "category: unused" in (directory / "doccano/span-labels.json").read_text()
    record = json.loads((directory / "doccano/examples.jsonl").read_bytes()) | {"id": 1}
    (directory / "all.jsonl").write_text(json.dumps(record))
    import_command = ["labels", "import", str(directory / "all.jsonl"), *warehouse_option]
    assert [main(import_command), main([*import_command, "--doccano-approved"])] == [1, 0]
    (row,) = read_current_rows(LabelStore(local_fixture.warehouse))
    assert [opinion["category"] for opinion in row["opinions"]] == ["courier", "box"]
