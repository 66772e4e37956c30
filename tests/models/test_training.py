import json
import random
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import BertConfig, BertModel, BertTokenizer

import absa_models
from absa_jobs.cli.main import main
from absa_models.networks.span_pair import SpanPair
from absa_models.networks.weights import load_network
from absa_models.spec import BUNDLED_DIRECTORY, CHECKPOINT_FILE, ModelSpec
from absa_models.training import trainer
from absa_models.training.checkpoint import load_best_weights
from absa_models.training.config import TrainConfig
from absa_models.training.export import _quantize_network
from absa_models.training.initialization import initialize_model
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, read_labels

ASPECTS = {"物流": "logistics", "客服": "service", "拉链": "zip"}
OPINIONS = {"很好": "positive", "太差了": "negative", "一般": "neutral"}
TOPICS = {"很好": None, "太差了": "poor quality", "一般": "mediocre"}
TINY_SETTINGS = {
    "character_width": "32",
    "bigram_width": "16",
    "n_bigrams": "512",
    "layers": "1,2,a,1",
    "pair_width": "32",
    "opinion_width": "32",
}


def generate_labelled_row(rng):
    """Return a labelled row whose clauses each have one opinion and zero, one or two adjacent aspects."""
    text = ""
    opinions = []
    for opinion_term in rng.sample(list(OPINIONS), rng.randint(1, 2)):
        aspects = rng.sample(list(ASPECTS), rng.randint(0, 2))
        opinion_start = len(text) + 2 * len(aspects)
        common_fields = {
            "opinion": [opinion_start, opinion_start + len(opinion_term)],
            "polarity": OPINIONS[opinion_term],
            "topic": TOPICS[opinion_term],
            "is_safety_issue": opinion_term == "太差了",
        }
        for index, aspect in enumerate(aspects):
            aspect_start = len(text) + 2 * index
            opinions.append(common_fields | {"aspect": [aspect_start, aspect_start + 2], "category": ASPECTS[aspect]})
        if not aspects:
            opinions.append(common_fields | {"aspect": None, "category": "overall"})
        text += "".join(aspects) + opinion_term + "，"
    return {"text": text, "opinions": opinions, "polarity": opinions[-1]["polarity"]}


@pytest.fixture
def labels_path(tmp_path):
    rng = random.Random(0)
    path = tmp_path / "labels.jsonl"
    path.write_text("".join(json.dumps(generate_labelled_row(rng)) + "\n" for _ in range(400)))
    return path


@pytest.fixture
def encoder_directory(tmp_path):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", *sorted(set("".join([*ASPECTS, *OPINIONS, "，"])))]
    torch.manual_seed(0)
    dimensions = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 96}
    BertModel(BertConfig(vocab_size=len(tokens), **dimensions)).save_pretrained(tmp_path / "bert")
    vocabulary = {token: index for index, token in enumerate(tokens)}
    BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(tmp_path / "bert")
    return tmp_path / "bert"


@pytest.mark.parametrize("encoder_type", ["conv", "bert"])
def test_train_command_fits_labels_and_exports_int8_model(
    tmp_path, labels_path, encoder_directory, capsys, encoder_type
):
    options = [f"--set={name}={value}" for name, value in TINY_SETTINGS.items()]
    encoder = ["conv", *options] if encoder_type == "conv" else [str(encoder_directory)]
    output_directory = str(tmp_path / "model")
    command = ["train", "--arch", "span-pair", "--train", str(labels_path), "--save", output_directory]
    command += ["--epochs", "25", "--patience", "25"]
    assert main([*command, "--encoder", *encoder]) == 0
    assert main(["evaluate", "--model", output_directory, str(labels_path), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert min(scores["f1"], scores["category_accuracy"]) > 0.95
    assert min(scores[name] for name in ("complaint_topic_accuracy", "safety_recall", "safety_precision")) > 0.95
    assert scores["accuracy"] > 0.8
    assert not (tmp_path / "model" / CHECKPOINT_FILE).exists()
    assert b"site-packages" not in (tmp_path / "model/model.onnx").read_bytes()

    chinese_row, english_row = absa_models.load(output_directory).predict(["物流客服很好，", "The sound is great."])
    assert [opinion["aspect"] for opinion in chinese_row["opinions"]] == [[0, 2], [2, 4]]
    assert {(opinion["topic"], opinion["is_safety_issue"]) for opinion in chinese_row["opinions"]} == {(None, False)}
    assert chinese_row["is_safety_issue"] is False
    assert english_row["model_version"] == ModelSpec.read(BUNDLED_DIRECTORY / "en").version
    assert main([*command, "--encoder", *encoder]) == 1
    assert "already holds a model" in capsys.readouterr().err


@pytest.fixture
def config(tmp_path, labels_path):
    return TrainConfig(
        "span-pair",
        (labels_path,),
        tmp_path / "a",
        encoder="conv",
        epochs=2,
        settings=TINY_SETTINGS,
        keep_checkpoint=True,
        export_graph=False,
    )


def test_resumed_run_equals_uninterrupted_run(tmp_path, config, monkeypatch):
    trainer.train_model(config)
    interrupted_config = replace(config, save=tmp_path / "b")
    original_compute_loss = SpanPair.compute_loss
    step_count = 0

    def compute_loss_or_interrupt(*arguments):
        nonlocal step_count
        step_count += 1
        if step_count == 25:
            raise KeyboardInterrupt
        return original_compute_loss(*arguments)

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(SpanPair, "compute_loss", compute_loss_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        trainer.train_model(interrupted_config)
    with pytest.raises(AbsaError, match="other data or options"):
        trainer.train_model(replace(interrupted_config, seed=1))
    trainer.train_model(interrupted_config)
    expected_checkpoint = load_file(config.save / CHECKPOINT_FILE)
    resumed_checkpoint = load_file(interrupted_config.save / CHECKPOINT_FILE)
    assert step_count == expected_checkpoint["optimizer/0/step"] + 1
    torch.testing.assert_close(resumed_checkpoint, expected_checkpoint, rtol=1e-4, atol=1e-5)


def test_keep_last_selects_last_epoch_over_best_epoch(config):
    spec = trainer.train_model(replace(config, epochs=200, patience=1, keep_last=True))
    assert spec.training["dev_score"] == pytest.approx(spec.training["dev_scores"][-1], abs=1e-4)
    path = config.save / CHECKPOINT_FILE
    assert torch.equal(load_best_weights(path)["pair.weight"], load_file(path)["network/pair.weight"])


def test_training_stops_when_dev_score_stops_improving(config):
    spec = trainer.train_model(replace(config, epochs=200, patience=1))
    scores = spec.training["dev_scores"]
    assert len(scores) < 200
    assert spec.training["dev_score"] == pytest.approx(max(scores), abs=1e-4)


def test_fine_tuning_keeps_bundled_weights_and_adds_categories(config, labels_path):
    spec, _, network = initialize_model(
        replace(config, encoder=None, start_from="bundled", settings={}), read_labels(labels_path)
    )
    assert spec.categories == [*ModelSpec.read(BUNDLED_DIRECTORY / "zh").categories, "zip"]
    bundled_weight = load_file(BUNDLED_DIRECTORY / "zh/model.safetensors")["pair.weight"]
    assert torch.equal(network.pair.weight[:-1], bundled_weight)


@pytest.mark.parametrize(
    ("window", "expected_window"), [(None, ModelSpec.read(BUNDLED_DIRECTORY / "en").window), (64, 64)]
)
def test_fine_tuning_keeps_window_unless_overridden(tmp_path, window, expected_window):
    config = TrainConfig("span-pair", (), tmp_path, start_from="bundled", window=window)
    assert initialize_model(config, [LabelledExample("The sound is great.")])[0].window == expected_window


def test_tokenizer_lowercases_latin_capitals_for_lowercase_vocabulary(config, labels_path, encoder_directory):
    _, tokenizer, _ = initialize_model(
        replace(config, encoder=str(encoder_directory), settings={}), read_labels(labels_path)
    )
    assert tokenizer(["A", "Ａ", "a"]).ids.tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"arch": "magic"}, "Choose from: span-pair"),
        ({"settings": {"depth": "3"}}, "no setting 'depth'"),
        ({"settings": {"dropout": "some"}}, "takes a value like"),
        ({"encoder": "/nonexistent", "settings": {}}, "cannot be loaded"),
    ],
)
def test_train_model_rejects_invalid_config_and_writes_nothing(config, overrides, message):
    with pytest.raises(AbsaError, match=message):
        trainer.train_model(replace(config, **overrides))
    assert not config.save.exists()


def test_int8_export_rescales_outlier_channel_and_load_restores_it(tmp_path, config, labels_path, encoder_directory):
    spec, tokenizer, network = initialize_model(
        replace(config, encoder=str(encoder_directory), settings={}), read_labels(labels_path)
    )
    network.encoder.model.embeddings.LayerNorm.bias.data[7] = 200
    quantized_weights = _quantize_network(network, tokenizer).state_dict()
    name = "encoder.model.encoder.layer.0.attention.self.query.weight"
    assert (quantized_weights[f"{name}_columns"] < 0.1).nonzero().tolist() == [[7]]
    save_file({key: tensor.contiguous() for key, tensor in quantized_weights.items()}, tmp_path / "model.safetensors")
    replace(spec, has_graph=False).write(tmp_path)
    torch.testing.assert_close(load_network(tmp_path).state_dict()[name], network.state_dict()[name], atol=0.02, rtol=0)


def test_frozen_layers_keep_pretrained_weights_and_layers_option_truncates_encoder(config, encoder_directory):
    config = replace(config, encoder=str(encoder_directory), settings={}, epochs=1)
    trainer.train_model(replace(config, frozen_layers=1))
    trained_weights = load_best_weights(config.save / CHECKPOINT_FILE)
    pretrained_weights = load_file(encoder_directory / "model.safetensors")
    names = [name for name in pretrained_weights if not name.startswith("pooler")]
    changed_names = {
        name for name in names if not torch.equal(trained_weights[f"encoder.model.{name}"], pretrained_weights[name])
    }
    assert changed_names == {name for name in names if ".layer.1." in name}
    spec, _, network = initialize_model(replace(config, layers=1), read_labels(config.train[0]))
    assert spec.encoder["num_hidden_layers"] == len(network.encoder.model.encoder.layer) == 1
