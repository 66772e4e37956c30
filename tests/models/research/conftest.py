"""A tiny encoder, a tiny data set, and each architecture trained on it once."""

import itertools
import json
from functools import cache

import pytest
import torch
from PIL import ImageFont
from transformers import BertConfig, BertModel, BertTokenizer

from absa_models.training.config import TrainConfig
from absa_models.training.trainer import train_model

ASPECTS = ("屏幕", "电池", "wifi")
POLARITY_BY_OPINION = {"很好": "positive", "太差": "negative"}
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "wi", "##fi", "a", "b", *"屏幕电池很好太差，。银行走质量"]
SETTINGS_BY_ARCHITECTURE = {
    "asf-gts": {},
    "dfaoa-bert": {"hidden_width": "16", "n_heads": "2"},
    "chinesebert-bidaf": {"n_layers": "1", "hidden_width": "32", "n_heads": "2"},
    "sentic-lstm": {"hidden_width": "16"},
    "bert-spc": {},
    "albert-bifasru": {"n_layers": "2", "hidden_width": "8", "attention_width": "16", "n_heads": "2"},
    "pooled": {},
}


def build_record(*clauses):
    """Return a labelled review with one clause for each (aspect, opinion) in `clauses`."""
    text = ""
    opinions = []
    for aspect, opinion in clauses:
        aspect_start = len(text)
        opinion_start = aspect_start + len(aspect)
        text += f"{aspect}{opinion}，"
        opinions.append(
            {
                "aspect": [aspect_start, opinion_start],
                "opinion": [opinion_start, len(text) - 1],
                "polarity": POLARITY_BY_OPINION[opinion],
            }
        )
    return {"text": text, "opinions": opinions, "polarity": opinions[-1]["polarity"]}


@pytest.fixture(autouse=True)
def random_seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def records():
    """Labelled reviews. Two have aspects of opposite polarity, so a model that ignores the aspect cannot fit them."""
    single_clause_records = [build_record(clause) for clause in itertools.product(ASPECTS, POLARITY_BY_OPINION)]
    return [
        *single_clause_records,
        build_record(("屏幕", "很好"), ("电池", "太差")),
        build_record(("屏幕", "太差"), ("wifi", "很好")),
    ]


@pytest.fixture(scope="session")
def data_directory(tmp_path_factory, records):
    """A directory with labels.jsonl, concepts.tsv, font.ttf and a randomly initialised encoder/."""
    directory = tmp_path_factory.mktemp("research")
    (directory / "labels.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (directory / "concepts.tsv").write_text("很好\t0.9\t0.1\n太差\t-0.9\t0.2\n", encoding="utf-8")
    (directory / "font.ttf").write_bytes(ImageFont.load_default(24).font_bytes)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(VOCABULARY),
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=64,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        initializer_range=0.1,
    )
    BertModel(config).save_pretrained(directory / "encoder")
    BertTokenizer({token: token_id for token_id, token in enumerate(VOCABULARY)}).save_pretrained(directory / "encoder")
    return directory


@pytest.fixture(scope="session")
def build_config(data_directory):
    """A function that returns the `TrainConfig` of an architecture on the tiny data set."""

    def build_train_config(arch, settings=None, **options):
        resource_settings = {
            "sentic-lstm": {"concepts": str(data_directory / "concepts.tsv")},
            "chinesebert-bidaf": {"fonts": str(data_directory / "font.ttf")},
        }
        defaults = {
            "train": (data_directory / "labels.jsonl",) * 8,
            "dev": (data_directory / "labels.jsonl",),
            "save": data_directory / arch,
            "encoder": ("table:" if arch == "sentic-lstm" else "") + str(data_directory / "encoder"),
            "epochs": 20,
            "patience": 20,
            "batch_tokens": 64,
            "window": 16,
            "device": "cpu",
            "settings": SETTINGS_BY_ARCHITECTURE[arch]
            | {"head_dropout": "0"}
            | resource_settings.get(arch, {})
            | (settings or {}),
        }
        return TrainConfig(arch, **defaults | options)

    return build_train_config


@pytest.fixture(scope="session")
def get_trained_model(build_config):
    """A function that trains an architecture once and returns its model directory."""

    @cache
    def train_architecture(arch):
        config = build_config(arch, keep_checkpoint=True)
        train_model(config)
        return config.save

    return train_architecture


@pytest.fixture(params=SETTINGS_BY_ARCHITECTURE)
def arch(request):
    return request.param
