import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from absa_models.inference.decoding import decode_opinions
from absa_models.spec import BUNDLED_DIRECTORY
from absa_models.text.language import detect_languages
from absa_models.text.tokenization import SubwordTokenizer, load_base_tokenizer
from absa_models.text.windows import batch_by_length, make_windows

TOKENIZERS = {language: load_base_tokenizer(BUNDLED_DIRECTORY / language) for language in ("zh", "en")}
TEXTS = st.lists(st.text("好不错ab 。，\n😀５\ud83d", max_size=120), max_size=5)


@pytest.mark.parametrize("language", TOKENIZERS)
@given(texts=TEXTS, window_size=st.integers(16, 40))
def test_make_windows_assigns_each_token_to_exactly_one_window(language, texts, window_size):
    tokens = TOKENIZERS[language](texts)
    windows = make_windows(texts, tokens, window_size)
    owned_indices = []
    for start, stop in zip(windows.owned_start, windows.owned_stop, strict=True):
        owned_indices.extend(range(start, stop))
    assert owned_indices == list(range(len(tokens.ids)))
    assert (windows.lengths <= window_size).all()
    assert (tokens.text_offsets[windows.text_indices] <= windows.start).all()
    assert (windows.start <= windows.owned_start).all()
    assert (windows.owned_stop <= windows.stop).all()
    assert (windows.stop <= tokens.text_offsets[windows.text_indices + 1]).all()


@given(st.lists(st.integers(1, 60), max_size=200), st.sampled_from([1, 16]))
def test_batch_by_length_includes_each_window_once_with_minimal_padding(lengths, padding_multiple):
    lengths = np.array(lengths, dtype=int)
    batches = list(batch_by_length(lengths, 100, padding_multiple))
    assert sorted(index for batch_indices, _ in batches for index in batch_indices) == list(range(len(lengths)))
    for batch_indices, padded_length in batches:
        assert all(0 <= padded_length - 2 - length < padding_multiple for length in lengths[batch_indices])
        assert (len(batch_indices) - 1) * padded_length <= 100


def test_tokenizer_normalizes_script_width_and_case_but_keeps_offsets():
    variant_tokens = TOKENIZERS["zh"](["５Ｇ信號 \r\n差"])
    canonical_tokens = TOKENIZERS["zh"](["5g信号 差"])
    assert variant_tokens.ids.tolist() == canonical_tokens.ids.tolist()
    assert variant_tokens.starts.tolist() == [0, 1, 2, 3, 4, 7]


def test_subwords_have_word_offsets_and_special_tokens_are_plain_text():
    tokenizer = TOKENIZERS["en"]
    tokens = tokenizer(["😀 unscented [SEP]"])
    assert list(zip(tokens.starts, tokens.ends, strict=True)).count((2, 11)) > 1
    assert tokenizer.sep_token_id not in tokens.ids


def test_decode_opinions_suppresses_lower_scoring_overlapping_candidates():
    texts = ["做工和手感都很好"]
    tokens = TOKENIZERS["zh"](texts)
    candidates = {
        (1, 2, 7, 8): 0.9,
        (4, 5, 7, 8): 0.8,  # same opinion span, different aspect
        (0, 0, 7, 8): 0.7,  # implicit, though the opinion has an aspect
        (1, 2, 6, 8): 0.6,  # overlaps the opinion
        (4, 5, 0, 0): 0.6,  # no opinion, though the aspect has one
        (3, 3, 7, 8): 0.2,
    }
    outputs = {
        "window": np.zeros(6, int),
        "positions": np.array(list(candidates)),
        "score": np.array(list(candidates.values())),
        "polarity": np.ones((6, 3)) / 3,
        "category": np.zeros(6, int),
    }
    opinions = decode_opinions(outputs, make_windows(texts, tokens, 20), tokens, 0.5)
    assert (opinions.aspect.tolist(), opinions.opinion.tolist()) == ([[0, 2], [3, 5]], [[6, 8], [6, 8]])


def test_detect_languages_returns_expected_codes():
    expected = {
        "iPhone 15 Pro Max 很不错": "zh",
        "好(ノへ￣、)": "zh",
        "I love this 茶 and would buy it again": "en",
        "Sturdy": "en",
        "La batería dura poco y la pantalla es mala": "es",
        "とても良い商品でした": "ja",
        "Очень хороший товар, спасибо": "ru",
        "👍👍👍": "zxx",
        "666": "zxx",
        "": "zxx",
    }
    assert dict(zip(expected, detect_languages(list(expected)), strict=True)) == expected


def test_sentencepiece_word_ends_at_punctuation_and_between_han_tokens():
    pieces = ["<s>", "</s>", "▁", "屏幕", "很好", "，", "▁gre", "at", ",", "▁ok"]
    base_tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    pre_tokenizers = tokenizers.pre_tokenizers
    base_tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    base_tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0), trim_offsets=False)
    text = "屏幕很好， great, ok"
    tokens = SubwordTokenizer(base_tokenizer)(["", text])
    words = [text[start:end] for start, end in zip(tokens.starts, tokens.ends, strict=True)]
    assert words == ["屏幕", "屏幕", "很好", "，", "great", "great", ",", "ok"]
