"""ChineseBERT's input layer: loaded from the authors' layout, or added to a plain BERT."""

import json
import string

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional as F
from transformers import BertModel

from absa_models.text.token_features import CONTINUATION_FLAG, FEATURE_MULTIPLIER, load_tokenizer
from absa_models.training import glyphs
from absa_models.training.pretrained import load_pretrained_encoder
from absa_schemas.errors import AbsaError

# Not the default order, so that a loader which ignores the checkpoint's map fails.
LETTER_IDS = {letter: index for index, letter in enumerate("0" + string.ascii_lowercase + "12345")}
HIDDEN_SIZE = 32


@pytest.fixture
def checkpoint(data_directory, tmp_path):
    """The directory and weights of a checkpoint in the authors' layout, with fusion under `bert.embeddings.`."""
    encoder_directory = data_directory / "encoder"
    vocabulary = json.loads((encoder_directory / "tokenizer.json").read_bytes())["model"]["vocab"]
    shapes = {
        "pinyin_embeddings.embedding.weight": (32, 128),
        "pinyin_embeddings.conv.weight": (HIDDEN_SIZE, 128, 2),
        "pinyin_embeddings.conv.bias": (HIDDEN_SIZE,),
        "glyph_embeddings.embedding.weight": (len(vocabulary), 1728),
        "glyph_map.weight": (HIDDEN_SIZE, 1728),
        "glyph_map.bias": (HIDDEN_SIZE,),
        "map_fc.weight": (HIDDEN_SIZE, 3 * HIDDEN_SIZE),
        "map_fc.bias": (HIDDEN_SIZE,),
    }
    weights = {f"bert.{name}": tensor for name, tensor in load_file(encoder_directory / "model.safetensors").items()}
    weights |= {f"bert.embeddings.{name}": 0.1 * torch.randn(shape) for name, shape in shapes.items()}
    weights |= {"bert.embeddings.position_ids": torch.arange(512)[None], "cls.predictions.bias": torch.zeros(3)}
    save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_bytes((encoder_directory / "config.json").read_bytes())
    (tmp_path / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)) + "\n", encoding="utf-8")
    (tmp_path / "config").mkdir()
    (tmp_path / "config/pinyin_map.json").write_text(json.dumps({"char2idx": LETTER_IDS}))
    (tmp_path / "config/pinyin2tensor.json").write_text(json.dumps({"zou3": encode_syllable("zzz3")}))
    return tmp_path, weights


def encode_syllable(syllable):
    return [LETTER_IDS[letter] for letter in syllable.ljust(8, "0")]


@pytest.mark.parametrize("torch_format", [False, True])
def test_loaded_checkpoint_matches_reference_equations(checkpoint, data_directory, torch_format):
    checkpoint_directory, weights = checkpoint
    if torch_format:
        (checkpoint_directory / "model.safetensors").unlink()
        torch.save(weights, checkpoint_directory / "pytorch_model.bin")
    encoder, tokenizer = load_pretrained_encoder(str(checkpoint_directory))
    ids = torch.from_numpy(tokenizer(["银行，WiFi 行走"]).ids)
    # 行 has two pronunciations, and the checkpoint overrides the letter ids of 走.
    syllables = ["yin2", "hang2", "", "", "", "xing2", "zzz3"]

    embeddings = {name.removeprefix("bert.embeddings."): tensor for name, tensor in weights.items()}
    inputs = []
    for position, (token, syllable) in enumerate(zip(ids % CONTINUATION_FLAG, syllables, strict=True)):
        letters = embeddings["pinyin_embeddings.embedding.weight"][encode_syllable(syllable)]
        kernel = embeddings["pinyin_embeddings.conv.weight"]
        steps = [kernel[..., 0] @ letters[index] + kernel[..., 1] @ letters[index + 1] for index in range(7)]
        pinyin = torch.stack(steps).amax(0) + embeddings["pinyin_embeddings.conv.bias"]
        glyph = (
            embeddings["glyph_map.weight"] @ embeddings["glyph_embeddings.embedding.weight"][token]
            + embeddings["glyph_map.bias"]
        )
        features = torch.cat([embeddings["word_embeddings.weight"][token], pinyin, glyph])
        fused_embedding = embeddings["map_fc.weight"] @ features + embeddings["map_fc.bias"]
        inputs.append(
            fused_embedding
            + embeddings["position_embeddings.weight"][position]
            + embeddings["token_type_embeddings.weight"][0]
        )
    normalised = F.layer_norm(
        torch.stack(inputs), (HIDDEN_SIZE,), embeddings["LayerNorm.weight"], embeddings["LayerNorm.bias"], 1e-12
    )
    expected = BertModel.from_pretrained(data_directory / "encoder").encoder(normalised[None]).last_hidden_state
    actual = encoder.eval()(ids[None], torch.ones(1, 7, dtype=torch.bool))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("modify_weights", "expected_message"),
    [
        (
            lambda weights: weights.update({"bert.embeddings.radicals.weight": torch.zeros(2)}),
            "unused: model.embeddings.radicals",
        ),
        (lambda weights: weights.pop("bert.embeddings.map_fc.bias"), "lacks fuse.bias"),
        (lambda weights: weights.update({"bert.embeddings.map_fc.bias": torch.zeros(2)}), "shapes"),
    ],
)
def test_loader_rejects_mismatched_checkpoint(checkpoint, modify_weights, expected_message):
    checkpoint_directory, weights = checkpoint
    modify_weights(weights)
    save_file(weights, checkpoint_directory / "model.safetensors")
    with pytest.raises(AbsaError, match=expected_message):
        load_pretrained_encoder(str(checkpoint_directory))


def test_loader_rejects_checkpoint_without_pinyin_map(checkpoint):
    checkpoint_directory, _ = checkpoint
    (checkpoint_directory / "config/pinyin_map.json").unlink()
    with pytest.raises(AbsaError, match="glyph_map"):
        load_pretrained_encoder(str(checkpoint_directory))


def test_add_fusion_layer_preserves_encoder_output_and_renders_glyphs(data_directory, tmp_path):
    plain_encoder, tokenizer = load_pretrained_encoder(str(data_directory / "encoder"))
    fusion_encoder, pinyin_tokenizer = glyphs.add_fusion_layer(plain_encoder, tokenizer, [data_directory / "font.ttf"])
    pinyin_tokenizer.save(tmp_path)
    texts = ["", "a b 屏幕\ud800㐂😀很好"]
    plain_ids = torch.from_numpy(tokenizer(texts).ids).long()[None]
    ids = torch.from_numpy(load_tokenizer(tmp_path)(texts).ids).long()[None]
    assert (ids[0, [0, 1, 2, -1]] >= FEATURE_MULTIPLIER).tolist() == [False, False, True, True]
    mask = torch.ones_like(ids, dtype=torch.bool)
    torch.testing.assert_close(fusion_encoder.eval()(ids, mask), plain_encoder(plain_ids, mask))
    glyphs_a, glyphs_b = fusion_encoder.glyphs(plain_ids[0, :2]).unflatten(1, (3, -1))
    assert (glyphs_a[0] - glyphs_b[0]).abs().sum() > 10
    assert not glyphs_a[1:].any()


def test_add_fusion_layer_warns_and_continues_without_fonts(data_directory, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(glyphs, "FONT_DIRECTORIES", [tmp_path])
    fusion_encoder, _ = glyphs.add_fusion_layer(
        *load_pretrained_encoder(str(data_directory / "encoder")), glyphs.find_fonts("")
    )
    assert "fonts-noto-cjk" in caplog.text and not fusion_encoder.glyphs.weight.any()
    (tmp_path / "NotoSansCJK-Regular.ttc").touch()
    assert glyphs.find_fonts("") == [tmp_path / "NotoSansCJK-Regular.ttc"]
