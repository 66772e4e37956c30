"""Tests of label export, label import and the label store."""

import json
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import pytest

from absa_jobs.cli.main import main
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.labels.readers import read_label_file
from absa_jobs.labels.store import LabelStore, assign_split, resolve_current_labels
from absa_jobs.storage.hashing import hash_normalized_text
from absa_jobs.storage.location import Location
from absa_jobs.warehouse import erasure

TEXT = "👍🏻物流很快"
EXPECTED_OPINIONS = [{"aspect": [2, 4], "opinion": [4, 6], "polarity": "positive", "category": None}]


def build_span(span_id, start, end, text, label):
    return {"id": span_id, "type": "labels", "value": {"start": start, "end": end, "text": text, "labels": [label]}}


def build_relation(from_id, to_id, *labels):
    return {"type": "relation", "from_id": from_id, "to_id": to_id, "direction": "right", "labels": list(labels)}


def build_task(*results, text=TEXT, **annotation_fields):
    return {"data": {"text": text}, "annotations": [{"result": list(results), **annotation_fields}]}


ASPECT = build_span("a", 2, 4, "物流", "aspect")
OPINION = build_span("o", 4, 6, "很快", "positive")
VALID_TASK = build_task(ASPECT, OPINION, build_relation("a", "o"))


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def read_labels(tmp_path):
    """Return a function that writes `content` to a file and parses it with `read_label_file`."""

    def parse_content(content, **options):
        file = tmp_path / "labels"
        file.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return read_label_file(Location.parse(file), **options)

    return parse_content


def build_doccano_record(offset_shift):
    entities = [{"id": 1, "label": "Aspect", "start_offset": 2 + offset_shift, "end_offset": 4 + offset_shift}]
    entities += [{"id": 2, "label": "POS", "start_offset": 4 + offset_shift, "end_offset": 6 + offset_shift}]
    return {"text": TEXT, "entities": entities, "relations": [{"from_id": 1, "to_id": 2, "type": "about"}]}


OPINION_WITHOUT_POLARITY = build_span("o", 4, 6, "很快", "Opinion")
EQUIVALENT_CONTENTS = {
    "code points": [VALID_TASK],
    "utf-16": [
        build_task(
            build_span("a", 4, 6, "物流", "aspect"), build_span("o", 6, 8, "很快", "positive"), build_relation("a", "o")
        )
    ],
    "reversed relation": [build_task(ASPECT, OPINION, build_relation("o", "a"))],
    "polarity on the relation": [build_task(ASPECT, OPINION_WITHOUT_POLARITY, build_relation("a", "o", "positive"))],
    "polarity as a choice": [
        build_task(
            {"id": "o", "type": "choices", "value": {"choices": ["Positive"]}},
            ASPECT,
            OPINION_WITHOUT_POLARITY,
            build_relation("a", "o"),
        )
    ],
    "a later cancelled annotation": [
        VALID_TASK | {"annotations": [*VALID_TASK["annotations"], {"was_cancelled": True}]}
    ],
    "doccano in code points": format_json_lines(build_doccano_record(0)),
    "doccano": format_json_lines(build_doccano_record(2)),
    "native format with BOM and CRLF": "\ufeff"
    + format_json_lines({"text": TEXT, "opinions": EXPECTED_OPINIONS}).replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("name", EQUIVALENT_CONTENTS)
def test_equivalent_label_encodings_give_same_spans(read_labels, name):
    label_file = read_labels(EQUIVALENT_CONTENTS[name])
    assert [(row["text"], row["opinions"]) for row in label_file.rows] == [(TEXT, EXPECTED_OPINIONS)]


def test_read_label_file_reads_doccano_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("all.jsonl", format_json_lines(build_doccano_record(2)))
    assert read_label_file(Location.parse(tmp_path / "export.zip")).rows[0]["opinions"] == EXPECTED_OPINIONS


def test_triplet_format_uses_word_indices(read_labels):
    label_file = read_labels(
        "The  hot dogs are top notch####[([1, 2], [4, 5], 'POS'), ([-1], [1], 'NEU')]\nx####[([3], [0], 'POS')]\n"
    )
    opinions = label_file.rows[0]["opinions"]
    assert [(opinion["aspect"], opinion["opinion"], opinion["polarity"]) for opinion in opinions] == [
        (None, [5, 8], "neutral"),
        ([5, 13], [18, 27], "positive"),
    ]
    assert label_file.rejected == [(2, "the words [3] are not in the sentence")]


def test_read_label_file_accepts_ignores_or_rejects_each_record(read_labels):
    invalid_tasks = {
        "references an unknown span": build_task(ASPECT, OPINION, build_relation("a", "gone")),
        "does not match its `text` field": build_task(build_span("o", 1, 3, "很快", "positive")),
        "linked to no opinion": build_task(ASPECT),
        "not aspect, opinion or a polarity": build_task(build_span("o", 4, 6, "很快", "PERSON")),
        "does not join": build_task(OPINION, build_span("p", 2, 4, "物流", "negative"), build_relation("o", "p")),
        "data.text": VALID_TASK | {"data": {}},
    }
    ignored_tasks = [
        build_task(OPINION, was_cancelled=True),
        {"data": {"text": TEXT}, "predictions": VALID_TASK["annotations"]},
    ]
    neutral_task = build_task({"type": "choices", "value": {"choices": ["neutral"]}}, text="还没用")
    label_file = read_labels([*invalid_tasks.values(), *ignored_tasks, VALID_TASK, neutral_task])
    assert ([row["opinions"] for row in label_file.rows], label_file.ignored) == ([EXPECTED_OPINIONS, []], 2)
    assert [number for number, _ in label_file.rejected] == [1, 2, 3, 4, 5, 6]
    assert all(
        expected_message in reason
        for expected_message, (_, reason) in zip(invalid_tasks, label_file.rejected, strict=True)
    )


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ([{"text": TEXT, "span": [ASPECT["value"]], "annotation_id": 1, "annotator": 1}], "JSON-MIN"),
        ([build_task(), build_task(text="很好")], "no labelled opinion"),
        (format_json_lines({"text": TEXT, "entities": [], "relations": []}), "no labelled opinion"),
        (format_json_lines({"text": TEXT, "opinions": []}), "no labelled opinion"),
        (format_json_lines({"text": TEXT, "label": [[2, 4, "aspect"]]}), "no relations"),
        (json.dumps([VALID_TASK])[:-9], "truncated"),
        (
            format_json_lines({"text": TEXT, "opinions": EXPECTED_OPINIONS, "model_version": "m"}),
            "a model's prediction",
        ),
        (format_json_lines(build_doccano_record(2) | {"review_key": "k"}), "unreviewed predictions"),
        ("id,text\n1,good\n", "no usable record"),
    ],
)
def test_read_label_file_rejects_unusable_file(read_labels, content, expected_message):
    with pytest.raises(UnreadableFileError, match=expected_message):
        read_labels(content)


def test_read_label_file_reads_real_label_studio_export():
    """Read a file that Label Studio exported from `absa labels export` output, with the predictions accepted."""
    label_file = read_label_file(Location.parse(Path(__file__).with_name("label-studio-export.json")))
    terms = {
        (
            opinion["aspect"] and row["text"][slice(*opinion["aspect"])],
            row["text"][slice(*opinion["opinion"])],
            opinion["polarity"],
            opinion["category"],
        )
        for row in label_file.rows
        if "😀" in row["text"]
        for opinion in row["opinions"]
    }
    assert (label_file.rejected, label_file.ignored) == ([], 1)
    assert terms >= {("物流", "很快", "positive", "logistics"), (None, "太贵了", "negative", "price")}


def build_label_row(text, polarity="positive"):
    return {"text": text, "opinions": [{"aspect": None, "opinion": [0, 2], "polarity": polarity}]}


def test_label_store_deduplicates_imports_and_withdraws_batch(warehouse_fixture):
    store = LabelStore(warehouse_fixture.warehouse)

    def import_rows(name, *rows):
        """Import `rows` as the file `name` and return the changed and unchanged row counts."""
        (warehouse_fixture.root / name).write_bytes(format_json_lines(*rows).encode())
        batch = store.import_file(warehouse_fixture.root / name)
        return batch.changed_count, batch.unchanged

    def read_polarities():
        current_rows = resolve_current_labels(store.read_batches()).values()
        return {row["text"]: row["opinions"][0]["polarity"] for row in current_rows}

    assert import_rows("1.jsonl", build_label_row("很好"), build_label_row("一般")) == (2, 0)
    cumulative_rows = [build_label_row("很好"), build_label_row("一般", "neutral"), build_label_row("不错")]
    assert import_rows("2.jsonl", *cumulative_rows) == (2, 1)
    assert import_rows("old.jsonl", build_label_row("很好"), build_label_row("一般")) == (0, 2)
    assert read_polarities() == {"很好": "positive", "一般": "neutral", "不错": "positive"}
    assert import_rows("overall.jsonl", {"text": "很好！", "polarity": "positive"}, build_label_row("不错")) == (1, 1)
    store.withdraw_batch(1)
    assert read_polarities() == {"很好": "positive", "一般": "neutral", "不错": "positive"}
    assert store.filter_new_files([warehouse_fixture.root / "2.jsonl"]) == []


def test_assign_split_uses_normalized_text_and_expected_ratios():
    assert hash_normalized_text("ＯＫ， 很好！") == hash_normalized_text("ok,很好") != hash_normalized_text("ok,很差")
    splits = [assign_split(hash_normalized_text(f"review {index}")) for index in range(2000)]
    assert [round(splits.count(split) / 200) for split in ("train", "dev", "test")] == [7, 1, 2]


def test_export_masks_and_deduplicates_reviews_and_erasure_removes_labels(local_fixture):
    texts = ["质量很好", "质量很好！", "太贵了，打13800000000", "独角兽物流很慢", "包装很差", "默认好评"]
    rows = [(f"R{index}", "P", 5, "2026-10-01", text) for index, text in enumerate(texts)]
    local_fixture.run_pipeline(
        local_fixture.write_dump("d.csv", rows), sources={"default": {"mask_personal_data": False}}
    )
    warehouse_option = ["--warehouse", str(local_fixture.warehouse.root)]
    store = LabelStore(local_fixture.warehouse)
    directory = local_fixture.temporary_directory
    (directory / "first.jsonl").write_text(format_json_lines(build_label_row("包装很差")))
    assert main(["labels", "import", str(directory / "first.jsonl"), *warehouse_option]) == 0

    assert main(["labels", "export", "--output", str(directory / "out"), *warehouse_option]) == 0
    tasks = json.loads((directory / "out/tasks.json").read_bytes())
    assert sorted(task["data"]["text"].rstrip("！") for task in tasks) == [
        "太贵了，打[phone]",
        "独角兽物流很慢",
        "质量很好",
    ]
    assert "price" in {choice.get("value") for choice in ElementTree.parse(directory / "out/config.xml").iter("Choice")}
    assert main(["labels", "import", str(directory / "out/tasks.json"), *warehouse_option]) == 1

    for name in ("done.json", "again.json"):
        annotated_tasks = [task | {"annotations": task["predictions"], "file": name} for task in tasks]
        (directory / name).write_text(json.dumps(annotated_tasks))
    assert len(store.import_file(local_fixture.root / "done.json").rows) == 3
    erasure.erase_reviews(local_fixture.warehouse, [], ["R3", "R4"])
    store.import_file(local_fixture.root / "again.json")
    assert sorted({row["text"][:2] for batch in store.read_batches() for row in batch.rows}) == ["太贵", "质量"]
