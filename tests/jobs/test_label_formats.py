"""Tests of the export formats of doccano and Label Studio, as these tools write them."""

import gzip
import json
import re
import tempfile
import zipfile
from pathlib import Path

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.labels import doccano, label_studio
from absa_jobs.labels.readers import read_label_file
from absa_jobs.labels.span_annotations import PreAnnotatedReview
from absa_jobs.storage.location import Location
from absa_schemas.labels import NO_TOPIC, POLARITIES, LabelledExample, Opinion, parse_example

LENGTH_FUNCTIONS = {
    "code points": len,
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "code points, CRLF as one": lambda text: len(text.replace("\r\n", "\n")),
    "utf-16, CRLF as one": lambda text: len(text.replace("\r\n", "\n").encode("utf-16-le")) // 2,
    "graphemes": lambda text: len(regex.findall(r"\X", text)),
}
PREDICTIONS = [
    LabelledExample("😀物流很快啊啊啊", (Opinion((1, 3), (3, 5), "positive", "logistics", "fast delivery", False),)),
    LabelledExample("It caught fire", (Opinion(None, (3, 14), "negative", "quality", "overheats", True),)),
    LabelledExample("Bought it in May", ()),
]


def read_content(content, **options):
    """Parse `content`: bytes, a string, a list of JSON Lines records, or a dict of ZIP members."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "labels")
        if isinstance(content, dict):
            with zipfile.ZipFile(path, "w") as archive:
                for name, member in content.items():
                    archive.writestr(name, encode_content(member))
        else:
            path.write_bytes(encode_content(content))
        return read_label_file(Location.parse(path), **options)


def encode_content(content):
    if isinstance(content, list):
        content = "".join(json.dumps(record) + "\n" for record in content)
    return content.encode() if isinstance(content, str) else content


def list_terms(label_file):
    return [row["text"][slice(*opinion["opinion"])] for row in label_file.rows for opinion in row["opinions"] or ()]


def build_entity(entity_id, start, end, label):
    return {"id": entity_id, "label": label, "start_offset": start, "end_offset": end}


def build_doccano_record(text, term, unit="utf-16", label="negative"):
    start = text.index(term)
    offsets = map(LENGTH_FUNCTIONS[unit], (text[:start], text[: start + len(term)]))
    return {"id": 1, "text": text, "entities": [build_entity(1, *offsets, label)], "relations": []}


def build_task(text, start, end, term, **annotation_fields):
    value = {"start": start, "end": end, "text": term, "labels": ["negative"]}
    annotation = {"result": [{"id": "a", "type": "labels", "value": value}], **annotation_fields}
    return {"data": {"text": text}, "annotations": [annotation]}


def export_through_doccano(examples):
    """Return the records that doccano exports after importing `examples`: with new ids, in another order."""
    reviews = [PreAnnotatedReview(f"key{index}", "m", example) for index, example in enumerate(examples)]
    lines = doccano.build_export_files(reviews, [], [], True)["examples.jsonl"].split("\n")[:-1]
    records = [json.loads(line) | {"id": index + 1, "Comments": []} for index, line in enumerate(lines)]
    for record in records:
        record["entities"] = [entity | {"id": entity["id"] + 70} for entity in reversed(record["entities"])]
        for relation in record["relations"]:
            relation |= {"from_id": relation["from_id"] + 70, "to_id": relation["to_id"] + 70}
    return records


def test_doccano_export_without_review_is_refused():
    records = export_through_doccano(PREDICTIONS)
    without_overlaps = [
        record | {"entities": [entity for entity in record["entities"] if entity["label"] in (*POLARITIES, "aspect")]}
        for record in records
    ]
    from_first_release = [
        {key: value for key, value in record.items() if key != "absa_prediction"} for record in records
    ]
    empty_records = [record | {"entities": [], "relations": []} for record in records]
    for content in (records, without_overlaps, from_first_release, {"admin.jsonl": records, "li.jsonl": empty_records}):
        with pytest.raises(UnreadableFileError, match=r"unreviewed predictions \(2 records\)"):
            read_content(content)


def test_doccano_imports_only_edited_marked_or_approved_records():
    records = export_through_doccano(PREDICTIONS)
    assert list(map(parse_example, read_content(records, doccano_approved=True).rows)) == PREDICTIONS[:2]

    records[1]["entities"][-1]["label"] = "neutral"
    label_file = read_content(records)
    assert (list_terms(label_file), label_file.unreviewed, label_file.ignored) == (["caught fire"], 1, 2)

    for record in records:
        record["entities"].append(build_entity(1, 0, 2, "reviewed"))
    first_example, _, last_example = map(parse_example, read_content(records).rows)
    assert (first_example, last_example) == (PREDICTIONS[0], PREDICTIONS[2])


def test_doccano_archive_takes_majority_of_annotators():
    def build_member(*labels):
        texts = ("too loud", "too slow", "too big")
        return [build_doccano_record(text, text, label=label) for text, label in zip(texts, labels, strict=False)]

    members = {
        "export/ann.jsonl": build_member("neutral", "neutral", "negative"),
        "export/bo.jsonl": build_member("negative", "negative"),
        "export/cy.jsonl": build_member("negative"),
        "export/admin.jsonl": "",
        "__MACOSX/export/._ann.jsonl": b"\x00\x05\xff",
    }
    label_file = read_content(members)
    polarities = {row["text"]: row["opinions"][0]["polarity"] for row in label_file.rows}
    assert polarities == {"too loud": "negative", "too big": "negative"}
    assert "differ among export/ann.jsonl, export/bo.jsonl" in label_file.rejected[0][1]


@pytest.mark.parametrize("unit", LENGTH_FUNCTIONS)
def test_doccano_offset_unit_is_detected_from_file(unit):
    texts_and_terms = [
        ("Title\r\n\r\nThe battery died quickly, sadly", "died quickly"),
        ("👍🏻 but the zipper broke today", "broke"),
        ("❤️ but it leaks badly now", "leaks"),
        # This record alone fits every unit.
        ("好😀\r\n但是物流太慢了真的不行", "太慢"),
    ]
    label_file = read_content([build_doccano_record(text, term, unit) for text, term in texts_and_terms])
    assert list_terms(label_file) == [term for _, term in texts_and_terms]


def test_ambiguous_doccano_offsets_are_rejected_unless_declared():
    record = build_doccano_record("好😀但是物流太慢了真的不行", "太慢", "code points")
    with pytest.raises(UnreadableFileError, match="ambiguous; pass --doccano-offsets"):
        read_content([record])
    assert list_terms(read_content([record], doccano_offsets="code-points")) == ["太慢"]
    with pytest.raises(UnreadableFileError, match="CRLF"):
        read_content([build_doccano_record("好\r\n但是物流太慢了不行", "太慢")], doccano_offsets="utf-16")
    with pytest.raises(UnreadableFileError, match="do not fit"):
        read_content([build_doccano_record("😀 it broke today", "broke", "code points")], doccano_offsets="utf-16")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.text(["好", "，", "😀", "𠮷", "\n"], max_size=6).map(lambda text: text.replace("\n", "\r\n")),
    st.sampled_from([("太慢", "物流太慢了。还行"), ("too slow", " is too slow, sadly"), ("太慢", "太慢")]),
    st.sampled_from(list(LENGTH_FUNCTIONS)),
)
def test_doccano_span_is_correct_or_rejected(prefix, term_and_suffix, unit):
    term, suffix = term_and_suffix
    plain_record = build_doccano_record("bad", "bad")
    label_file = read_content([plain_record, build_doccano_record(prefix + suffix, term, unit)])
    assert (list_terms(label_file), len(label_file.rejected)) in [(["bad", term], 0), (["bad"], 1)]


def test_doccano_attribute_span_applies_to_overlapping_opinion():
    record = build_doccano_record("the cable melted today", "melted today")
    record["entities"] += [build_entity(2, 10, 16, "Safety issue"), build_entity(3, 9, 22, "topic: overheats")]
    (opinion,) = parse_example(read_content([record]).rows[0]).opinions
    assert opinion == Opinion(None, (10, 22), "negative", None, "overheats", True)
    for entity, expected_message in [
        (build_entity(4, 0, 3, "category: price"), "must overlap exactly one opinion"),
        (build_entity(4, 10, 16, "topic: leaks"), "more than one value for topic"),
    ]:
        with pytest.raises(UnreadableFileError, match=expected_message):
            read_content([record | {"entities": [*record["entities"], entity]}])


@st.composite
def generate_examples(draw):
    words = draw(st.lists(st.text("a好😀𠮷", min_size=1, max_size=3), min_size=4, max_size=4))
    text = " ".join(words)
    spans = [word.span() for word in re.finditer(r"\S+", text)]
    opinions = st.builds(
        Opinion,
        st.sampled_from([None, *spans[:2]]),
        st.sampled_from(spans[2:]),
        st.sampled_from(POLARITIES),
        st.sampled_from([None, "price", "neg"]),
        st.sampled_from([None, NO_TOPIC, "won't latch", "漏水: 底部"]),
        st.booleans(),
    )
    return LabelledExample(text, tuple(draw(st.lists(opinions, min_size=1, max_size=4, unique=True))))


@settings(derandomize=True, deadline=None)
@given(generate_examples())
def test_opinions_round_trip_through_each_tool(example):
    files = label_studio.build_export_files([PreAnnotatedReview("key", "m", example)], [])
    tasks = [task | {"annotations": task["predictions"]} for task in json.loads(files["tasks.json"])]
    for records in (tasks, export_through_doccano([example])):
        (row,) = read_content(records, doccano_approved=True).rows
        assert set(parse_example(row).opinions) == set(example.opinions)


def test_label_studio_review_safety_flag_follows_its_opinions():
    examples = [
        LabelledExample("It caught fire", (Opinion(None, (3, 14), "negative", is_safety_issue=flag),), None, False)
        for flag in (False, True)
    ]
    files = label_studio.build_export_files([PreAnnotatedReview("key", "m", example) for example in examples], [])
    tasks = [task | {"annotations": task["predictions"]} for task in json.loads(files["tasks.json"])]
    assert [row["is_safety_issue"] for row in read_content(tasks).rows] == [False, True]


def test_label_studio_tasks_without_human_labels_are_ignored():
    unlabelled_annotations = [
        {"result": []},
        {"result": [{"id": "n", "type": "textarea", "from_name": "note", "value": {"text": ["later"]}}]},
        build_task("bad", 0, 3, "bad", parent_prediction=4, lead_time=None)["annotations"][0],
        build_task("bad", 0, 3, "bad", last_action="rejected")["annotations"][0],
    ]
    tasks = [{"data": {"text": "bad"}, "annotations": [annotation]} for annotation in unlabelled_annotations]
    label_file = read_content(
        json.dumps([*tasks, build_task("broken", 0, 6, "broken", parent_prediction=5, lead_time=2)])
    )
    assert ([row["text"] for row in label_file.rows], label_file.ignored) == (["broken"], 4)


@pytest.mark.parametrize("unit", LENGTH_FUNCTIONS)
@pytest.mark.parametrize(
    ("term", "saved_term"),
    [
        ("battery  life", "battery life"),
        ("battery\xa0life", "battery life"),
        ("battery\tlife", "battery life"),
        ("battery\r\nlife", "battery\\nlife"),
    ],
)
def test_label_studio_span_matches_despite_whitespace(term, saved_term, unit):
    prefix = "👍🏻\r\npoor "
    start, end = map(LENGTH_FUNCTIONS[unit], (prefix, prefix + term))
    assert list_terms(read_content([build_task(f"{prefix}{term} indeed", start, end, saved_term)])) == [term]


def test_label_studio_per_annotation_files_are_read():
    def build_annotation(end, updated_at):
        task = build_task("too slow", 0, end, "too slow"[:end], updated_at=updated_at)
        return json.dumps(task["annotations"][0] | {"task": {"id": 3, "data": task["data"]}}, indent=2)

    assert list_terms(read_content(build_annotation(8, "2026-10-02"))) == ["too slow"]
    members = {"10": build_annotation(8, "2026-10-02"), "9": build_annotation(3, "2026-10-01")}
    assert list_terms(read_content(members)) == ["too slow"]


@pytest.mark.parametrize("separator", ["", "\n", "\r\n"])
@pytest.mark.parametrize("is_array", [False, True])
def test_concatenated_files_with_byte_order_marks_are_read(separator, is_array):
    tasks = [build_task(text, 0, 3, text) for text in ("bad", "meh")]
    content = separator.join("\ufeff" + json.dumps([task] if is_array else task) for task in tasks)
    assert list_terms(read_content(content)) == list_terms(read_content(gzip.compress(content.encode())))
    assert list_terms(read_content(content)) == ["bad", "meh"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ('"annotation_id","annotator","id","span","text"\n1,1,1,"[{""start"": 0}]","bad"\n', "Label Studio's CSV"),
        ("\ufefftext\tid\tannotator\tannotation_id\nbad\t1\t1\t1\n", "Label Studio's CSV or TSV"),
        ([{"text": "bad", "label": [{"start": 0, "end": 3}], "annotator": 1}], "JSON-MIN"),
        (json.dumps([{"id": 1, "task": 4, "result": []}]), "without its task's text"),
        ([{"text": "bad", "entities": [[0, 3, "negative"]], "cats": []}], "no relations"),
        ([build_task("bad", "0", "3", "bad")], "are not numbers"),
        ("-DOCSTART- -X- O\nbad -X- _ B-negative\n", "neither a JSON object nor"),
        ([{"text": "bad", "opinions": [{"opinion": [0, 3], "polarity": "negative", "topic": "\ud83d"}]}], "surrogate"),
        ('{"text":' * 200_000, "nested too deeply"),
        (b"PK\x03\x04 cut", "corrupt archive"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_unusable_export_is_refused_with_its_cause(content, expected_message):
    with pytest.raises(UnreadableFileError, match=expected_message):
        read_content(content)
