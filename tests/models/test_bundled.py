"""Tests of the bundled weights through the serving path. benchmarks/ measures their accuracy."""

import json
import random
import shutil

import pytest
import torch

import absa_models
from absa_models.backends.torch_backend import TorchBackend
from absa_models.inference.extractor import Extractor
from absa_models.networks.weights import load_network
from absa_models.spec import BUNDLED_DIRECTORY, ModelSpec
from absa_models.text.tokenization import load_base_tokenizer
from absa_schemas.errors import AbsaError

CLAUSES = {
    "zh": ["物流很快，", "屏幕很清晰。", "太贵了！", "客服态度很差 ", "今天收到货", "😀", "５Ｇ信号差，", "\r\n"],
    "en": ["The sound is great. ", "Too expensive! ", "the cable is flimsy, ", "I got it today. ", "😀 "],
}


@pytest.fixture(scope="module")
def model():
    return absa_models.load(device="cpu")


def generate_reviews(language, review_count):
    rng = random.Random(0)
    return ["".join(rng.choices(CLAUSES[language], k=rng.choice([1, 2, 2, 3, 3, 60]))) for _ in range(review_count)]


def get_triplets(row):
    def get_span_text(span):
        return span and row["text"][span[0] : span[1]]

    return [
        (get_span_text(opinion["aspect"]), get_span_text(opinion["opinion"]), opinion["polarity"])
        for opinion in row["opinions"]
    ]


def test_predict_extracts_explicit_and_implicit_aspects_in_both_languages(model):
    chinese, english = model.predict(["😀\r\n\r\n  物流很快，太贵了", "😀 The sound is great."])
    assert get_triplets(chinese) == [("物流", "很快", "positive"), (None, "太贵了", "negative")]
    assert [opinion["category"] for opinion in chinese["opinions"]] == ["logistics", "price"]
    assert (get_triplets(english), english["polarity"]) == ([("sound", "great", "positive")], "positive")
    assert chinese["model_version"] != english["model_version"]


def test_predict_finds_final_opinion_for_any_window_boundary(model):
    for row in model.predict(["今天收到货" * repeat_count + "电池不耐用" for repeat_count in range(190, 215)]):
        assert get_triplets(row) == [("电池", "不耐用", "negative")]


def test_predict_reports_opinion_in_window_overlap_once(model):
    texts = ["今天收到货" * 20 + "啊" * offset + "质量很差" + "今天收到货" * 100 for offset in range(30)]
    assert [get_triplets(row).count(("质量", "很差", "negative")) for row in model.predict(texts)] == [1] * 30


def test_predict_is_independent_of_batch_composition(model):
    texts = generate_reviews("zh", 150) + generate_reviews("en", 20)
    batched_rows = model.predict(texts)
    for text, row in zip(texts, batched_rows, strict=True):
        (single_row,) = model.predict([text])
        assert (get_triplets(single_row), single_row["polarity"]) == (get_triplets(row), row["polarity"])


def test_predict_returns_status_for_unscorable_texts(model):
    rows = model.predict(["", "👍", "Muy buenos auriculares, llegaron antes de lo esperado."])
    assert [row["status"] for row in rows] == ["no_words", "no_words", "unsupported_language"]
    assert all(row["opinions"] == [] and row["polarity"] is None for row in rows)
    assert model.predict([]) == []


@pytest.mark.parametrize("language", CLAUSES)
def test_torch_backend_matches_served_predictions(model, language):
    model_directory = BUNDLED_DIRECTORY / language
    texts = CLAUSES[language][:3]
    backend = TorchBackend(load_network(model_directory), "cpu")
    extractor = Extractor(ModelSpec.read(model_directory), load_base_tokenizer(model_directory), backend)
    opinions, _ = extractor.extract_opinions(texts)
    served_opinions = [opinion for row in model.predict(texts) for opinion in row["opinions"]]
    assert opinions.opinion.tolist() == [opinion["opinion"] for opinion in served_opinions]
    assert opinions.score.tolist() == pytest.approx([opinion["confidence"] for opinion in served_opinions], abs=0.05)


def test_bundle_is_small_and_contains_no_pickle():
    files = [file for file in BUNDLED_DIRECTORY.rglob("*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 34e6
    assert {file.suffix for file in files} == {".json", ".md", ".onnx", ".safetensors"}


def test_load_rejects_corrupt_weights_and_newer_format(tmp_path):
    model_directory = shutil.copytree(BUNDLED_DIRECTORY / "zh", tmp_path / "model")
    (model_directory / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(AbsaError, match="damaged"):
        absa_models.load(model_directory, device="cpu").predict(["很好"])
    (model_directory / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(AbsaError, match="format 99"):
        absa_models.load(model_directory)


@pytest.mark.parametrize("language", CLAUSES)
def test_load_rejects_a_zeroed_tail_in_any_model_file(tmp_path, language):
    model_directory = shutil.copytree(BUNDLED_DIRECTORY / language, tmp_path / "model")
    for path in sorted(set(model_directory.iterdir()) - {model_directory / "model.json"}):
        content = path.read_bytes()
        path.write_bytes(content[:-50] + bytes(50))
        with pytest.raises(AbsaError, match=f"damaged: {path.name}"):
            absa_models.load(model_directory)
        path.write_bytes(content)


def test_out_of_memory_halves_batch_and_preserves_predictions():
    model_directory = BUNDLED_DIRECTORY / "zh"
    texts = generate_reviews("zh", 200)
    batch_token_counts = []
    network = load_network(model_directory)

    def extract_with_token_limit(max_tokens):
        def enforce_token_limit(_, inputs):
            batch_token_counts.append(inputs[0].numel())
            if batch_token_counts[-1] > max_tokens:
                raise torch.OutOfMemoryError

        with network.register_forward_pre_hook(enforce_token_limit):
            backend = TorchBackend(network, "cpu")
            extractor = Extractor(ModelSpec.read(model_directory), load_base_tokenizer(model_directory), backend)
            opinions, reviews = extractor.extract_opinions(texts)
        return opinions.text.tolist(), opinions.opinion.tolist(), reviews.polarity.tolist()

    assert extract_with_token_limit(200) == extract_with_token_limit(10**6)
    assert max(batch_token_counts) > 800
    with pytest.raises(AbsaError, match="does not fit"):
        extract_with_token_limit(20)
