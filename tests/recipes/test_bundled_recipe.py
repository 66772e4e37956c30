import gzip
import json

from absa_schemas.labels import Opinion, parse_example
from recipes.files import read_synthetic_rows, read_training_rows
from recipes.span_style import restyle_opinions


def test_restyle_opinions_takes_spans_from_predictions_and_attributes_from_labels():
    labels = (
        Opinion((0, 2), (2, 6), "negative", "price", "overpriced", False),
        Opinion(None, (7, 10), "neutral", "overall"),
        Opinion(None, (11, 20), "negative", "quality"),
    )
    predictions = (
        Opinion(None, (2, 4), "positive"),
        Opinion(None, (7, 9), "positive"),
        Opinion(None, (11, 13), "negative"),
        Opinion(None, (21, 23), "positive"),
    )
    assert restyle_opinions(labels, predictions) == [
        Opinion(None, (2, 4), "negative", "price", "overpriced", False),
        Opinion(None, (7, 9), "positive", "overall"),
        labels[2],
    ]


def test_read_training_rows_excludes_held_out_texts_in_any_spelling(tmp_path):
    files = {
        "rich/kinds/a": ["Too small!"],
        "triplets/b/test": ["太贵了"],
        "unlabelled/c": ["too small", "太贵了。", "fine"],
    }
    for name, texts in files.items():
        path = tmp_path / f"{name}.jsonl.gz"
        path.parent.mkdir(parents=True)
        path.write_bytes(gzip.compress("\n".join(json.dumps({"text": text}) for text in texts).encode()))
    assert read_training_rows(tmp_path, "unlabelled/c") == [{"text": "fine"}]


def test_synthetic_rows_have_safety_issues_and_near_misses():
    for language in ("zh", "en"):
        examples = map(parse_example, read_synthetic_rows(language))
        assert {opinion.is_safety_issue for example in examples for opinion in example.opinions} == {True, False}
