import pytest

from absa_schemas.errors import AbsaError
from absa_schemas.labels import NO_TOPIC, LabelledExample, Opinion, format_example, parse_example, read_labels


def test_read_labels_distinguishes_unlabelled_from_empty_opinions(tmp_path):
    labels_path = tmp_path / "labels.jsonl"
    opinion = '{"aspect": null, "opinion": [1, 2], "polarity": "Positive"}'
    lines = ['\ufeff{"text": "a"}', "", '{"text": "b", "opinions": []}', f'{{"text": "😀好", "opinions": [{opinion}]}}']
    labels_path.write_text("\r\n".join(lines), encoding="utf-8")
    assert read_labels(labels_path) == [
        LabelledExample("a"),
        LabelledExample("b", ()),
        LabelledExample("😀好", (Opinion(None, (1, 2), "positive"),)),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nonsense", "not one JSON object"),
        ('{"text": 5}', '"text" string'),
        ('{"text": "a", "polarity": "great"}', "must be one of"),
        ('{"text": "a", "opinions": "none"}', "list of objects"),
        ('{"text": "a", "opinions": [{"polarity": "neutral"}]}', "needs an aspect"),
        ('{"text": "a", "opinions": [{"aspect": [1, 1], "polarity": "neutral"}]}', "span"),
    ],
)
def test_read_labels_reports_line_number_of_invalid_record(tmp_path, line, message):
    (tmp_path / "labels.jsonl").write_text('{"text": "fine"}\n' + line)
    with pytest.raises(AbsaError, match=f"line 2.*{message}"):
        read_labels(tmp_path / "labels.jsonl")


@pytest.mark.parametrize(
    ("attributes", "expected_topic", "expected_flag"),
    [
        ({}, None, None),
        ({"topic": None, "is_safety_issue": False}, NO_TOPIC, False),
        ({"topic": "leaks", "is_safety_issue": True}, "leaks", True),
    ],
)
def test_topic_and_safety_flag_survive_a_round_trip(attributes, expected_topic, expected_flag):
    opinion = {"aspect": None, "opinion": [0, 2], "polarity": "negative", "category": None} | attributes
    record = {"text": "漏水", "opinions": [opinion], "polarity": None}
    example = parse_example(record)
    assert (example.opinions[0].topic, example.opinions[0].is_safety_issue) == (expected_topic, expected_flag)
    assert format_example(example) == record


@pytest.mark.parametrize("attributes", [{"topic": 3}, {"is_safety_issue": "no"}])
def test_parse_example_rejects_a_topic_or_safety_flag_of_the_wrong_type(attributes):
    with pytest.raises(ValueError, match=next(iter(attributes))):
        parse_example({"text": "漏水", "opinions": [{"opinion": [0, 2], "polarity": "negative"} | attributes]})
