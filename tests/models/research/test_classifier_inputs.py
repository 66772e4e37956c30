"""The inputs of a polarity classifier: the aspect, its window and its concepts."""

import gzip

import numpy as np
import pytest
import torch

from absa_models.evaluation.metrics import compute_polarity_metrics
from absa_models.networks.encoders import TableEncoder
from absa_models.text.category_names import verbalize_category
from absa_models.text.classifier_inputs import MAX_ASPECT_TOKENS, build_aspect_inputs
from absa_models.text.token_features import FEATURE_MULTIPLIER, ConceptTokenizer
from absa_models.text.tokenization import CharacterTokenizer
from absa_models.training.concepts import add_concepts
from absa_schemas.errors import AbsaError

CHARACTERS = "屏幕电池很好太差。质量 "
TOKENIZER = CharacterTokenizer(CHARACTERS)


def decode_ids(ids):
    offset = TOKENIZER.SPECIAL_TOKEN_COUNT
    return "".join(CHARACTERS[token_id - offset] for token_id in ids if token_id >= offset)


def decode_aspect_inputs(texts, text_indices, spans, names):
    """Return each input's example index, window text, aspect text, and the window's text at `position`."""
    inputs = build_aspect_inputs(texts, np.array(text_indices), np.array(spans), names, TOKENIZER, window=8)
    ids, _, aspect_ids, _, position = inputs.build_arrays(np.arange(len(inputs.example_indices)))
    rows = zip(inputs.example_indices, ids, aspect_ids, position, strict=True)
    return [
        (example_index, decode_ids(window), decode_ids(aspect), decode_ids(window[first_index : last_index + 1]))
        for example_index, window, aspect, (first_index, last_index) in rows
    ]


def test_aspect_offsets_select_the_owning_window():
    texts = ["电池", "屏幕很好。屏幕太差。"]
    assert decode_aspect_inputs(texts, [1, 1], [[5, 7], [0, 2]], ["", ""]) == [
        (0, "屏幕太差。", "屏幕", "屏幕"),
        (1, "屏幕很好。", "屏幕", "屏幕"),
    ]


def test_category_is_paired_with_every_window():
    assert decode_aspect_inputs(["电池", "屏幕很好。屏幕太差。"], [1, 0], [[-1, -1], [0, 2]], ["质量", ""]) == [
        (0, "屏幕很好。", "质量", ""),
        (0, "屏幕太差。", "质量", ""),
        (1, "电池", "电池", "电池"),
    ]


def test_aspect_is_truncated_to_max_tokens():
    assert decode_aspect_inputs(["好" * 40], [0], [[2, 40]], [""]) == [
        (0, "好" * 8, "好" * MAX_ASPECT_TOKENS, "好" * 6)
    ]


def test_verbalize_category_uses_the_text_language():
    assert verbalize_category("DISPLAY#QUALITY", "很清晰") == "屏幕 质量"
    assert verbalize_category("LAPTOP#DESIGN_FEATURES", "Sleek") == "laptop design features"
    assert verbalize_category(None, "很好") == "整体"


def test_macro_f1_weights_classes_equally():
    scores = compute_polarity_metrics(np.array([2, 2, 2, 0]), np.array([2, 2, 2, 2]))
    assert scores == pytest.approx({"rows": 4, "accuracy": 0.75, "macro_f1": (6 / 7 + 0) / 2})


def test_concept_vector_averages_longest_match_and_related_concepts(tmp_path):
    table = "concept\tx\tmood\ty\tsem1\tsem2\n好\t1\t#\t0\t?\t?\n很_好\t3\t#\t2\t好\t差\n差\t-1\t#\t4\t?\t?\n"
    path = tmp_path / "concepts.tsv.gz"
    path.write_bytes(gzip.compress(table.encode()))
    encoder, tokenizer = add_concepts(TableEncoder(len(TOKENIZER), 4), TOKENIZER, path, 1)
    vectors = encoder.embed_concepts(torch.from_numpy(tokenizer(["屏很好差很", "好"]).ids))
    assert vectors.tolist() == [[0, 0], [2, 1], [2, 1], [-1, 4], [0, 0], [1, 0]]


@pytest.mark.parametrize(
    ("text", "expected_concepts"),
    [
        ("Notable", ["notable"]),
        ("not able", ["not"]),
        ("no table", []),
        ("not bad", ["not_bad"]),
        ("not_ \tbad", ["not_bad"]),
        ("notbad", ["not"]),
        ("not bad at all", ["not bad_at_all"]),
        ("not bad at", ["not_bad"]),
        ("很好", ["很_好"]),
        ("很 好", ["很_好"]),
        ("T恤", ["t_恤"]),
        ("T 恤", ["t_恤"]),
        ("卡拉 OK", ["卡拉ok"]),
    ],
)
def test_concept_matching_ignores_separators_only_next_to_han_characters(text, expected_concepts):
    table = ["notable", "not", "not_bad", "not bad_at_all", "很_好", "t_恤", "卡拉ok"]
    concept_ids = ConceptTokenizer(TOKENIZER, table)([text]).ids // FEATURE_MULTIPLIER
    assert [table[concept_id - 1] for concept_id in np.unique(concept_ids) if concept_id] == expected_concepts


@pytest.mark.parametrize("content", [b"", b"good\nbad\n", b"good\t1\nbad\t1\t2\n", b"a\t1\nb\tnan\n", b"\xff\t1\n"])
def test_add_concepts_rejects_malformed_table(tmp_path, content):
    path = tmp_path / "concepts.tsv"
    path.write_bytes(content)
    with pytest.raises(AbsaError, match="tab-separated"):
        add_concepts(TableEncoder(len(TOKENIZER), 4), TOKENIZER, path, 0)
