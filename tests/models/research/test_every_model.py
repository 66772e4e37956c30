"""The suite that every research model and baseline passes."""

import dataclasses

import numpy as np
import pytest
import torch

from absa_models import load
from absa_models.backends.torch_backend import TorchBackend
from absa_models.evaluation.evaluator import evaluate_model
from absa_models.inference.model import load_components
from absa_models.inference.model_resolution import read_stored_model
from absa_models.networks.architectures import build_network
from absa_models.networks.weights import load_network
from absa_models.spec import CHECKPOINT_FILE, ModelSpec, Role
from absa_models.text.classifier_inputs import build_labelled_inputs
from absa_models.text.token_features import load_tokenizer
from absa_models.training.checkpoint import load_best_weights
from absa_models.training.datasets import ExtractionDataset, PolarityDataset
from absa_models.training.initialization import initialize_model
from absa_schemas.errors import AbsaError
from absa_schemas.labels import parse_example

ABLATIONS = [
    *(("asf-gts", setting) for setting in ("labels=pairs", "n_hops=0", "train_on_gold_mask=true")),
    *(("dfaoa-bert", f"extractors={value}") for value in ("local", "global")),
    *(
        ("dfaoa-bert", f"{setting}=false")
        for setting in ("self_attention", "dynamic_weighting", "attention_over_attention")
    ),
    ("dfaoa-bert", "shared_encoder=true"),
    ("dfaoa-bert", "aspect_in_context=false"),
    *(
        ("chinesebert-bidaf", setting)
        for setting in ("fusion=false", "complex_order=false", "compression=1", "n_layers=0")
    ),
    *(("chinesebert-bidaf", f"flow={value}") for value in ("to-aspect", "to-review")),
    *(("sentic-lstm", setting) for setting in ("concepts=", "global_attention=false", "location_attention=false")),
    *(("albert-bifasru", setting) for setting in ("attention=exact", "attention=none", "attention_pooling=false")),
]


@pytest.fixture
def examples(records):
    return [parse_example(record) for record in records]


def create_input_builder(model_directory, examples):
    """Return a function from row indices and a padding multiple to the network's inputs, and the row count."""
    spec = ModelSpec.read(model_directory)
    if spec.role == Role.EXTRACTOR:
        spec = dataclasses.replace(spec, role=Role.REVIEW)
    classifier_inputs, _ = build_labelled_inputs(examples, load_tokenizer(model_directory), spec)
    return classifier_inputs.build_arrays, len(classifier_inputs.example_indices)


def test_model_overfits_tiny_dataset(arch, get_trained_model, data_directory):
    scores = evaluate_model(get_trained_model(arch), data_directory / "labels.jsonl", "cpu")
    assert scores["f1" if arch == "asf-gts" else "accuracy"] == 1


def test_save_and_load_preserve_outputs(arch, get_trained_model, examples):
    stored_model = read_stored_model(get_trained_model(arch))
    original_network = build_network(stored_model.spec).eval()
    original_network.load_state_dict(load_best_weights(stored_model.directory / CHECKPOINT_FILE))
    build_inputs, row_count = create_input_builder(stored_model.directory, examples)
    batch = build_inputs(np.arange(row_count))
    expected_outputs = TorchBackend(original_network, "cpu")(*batch)
    # Only a model with an ONNX graph is quantized to int8.
    tolerance = 0.1 if stored_model.spec.has_graph else 0
    for backend in (
        load_components(stored_model, "cpu", 1)[2],
        TorchBackend(load_network(stored_model.directory), "cpu"),
    ):
        outputs = backend(*batch)
        assert outputs.keys() == expected_outputs.keys()
        for name, expected in expected_outputs.items():
            np.testing.assert_allclose(outputs[name], expected, atol=tolerance)
    assert {path.suffix for path in stored_model.directory.iterdir()} <= {".json", ".safetensors", ".onnx"}
    assert str(stored_model.directory.parent) not in (stored_model.directory / "model.json").read_text(encoding="utf-8")


def test_outputs_are_independent_of_batching_and_padding(arch, get_trained_model, examples):
    stored_model = read_stored_model(get_trained_model(arch))
    build_inputs, row_count = create_input_builder(stored_model.directory, examples)
    for backend in (
        load_components(stored_model, "cpu", 1)[2],
        TorchBackend(load_network(stored_model.directory), "cpu"),
    ):
        batch_outputs = backend(*build_inputs(np.arange(row_count), 16))
        row_outputs = [backend(*build_inputs(np.array([row]))) for row in range(row_count)]
        # An extractor's `window` output is the row index within the batch.
        for name in batch_outputs.keys() - {"window"}:
            np.testing.assert_allclose(
                np.concatenate([outputs[name] for outputs in row_outputs]), batch_outputs[name], atol=2e-3
            )


def test_predict_returns_gold_labels_and_handles_edge_cases(arch, get_trained_model, records):
    model_directory = get_trained_model(arch)
    role = ModelSpec.read(model_directory).role
    model_options = {
        Role.EXTRACTOR: {},
        Role.ASPECT: {"aspect_model": model_directory},
        Role.REVIEW: {"review_model": model_directory},
    }[role]
    edge_case_texts = ["好", "屏幕很好，" * 30, "屏幕" * 40 + "太差", "电池\ud800太差\x00 😀", "", "666"]
    model = load(get_trained_model("asf-gts"), **model_options, device="cpu", threads=1)
    predictions = model.predict([record["text"] for record in records] + edge_case_texts)
    for record, prediction in zip(records, predictions, strict=False):
        assert parse_example(prediction).opinions == parse_example(record).opinions
        assert ModelSpec.read(model_directory).version in prediction["model_version"].split(",")
        assert role != Role.REVIEW or prediction["polarity"] == record["polarity"]
    assert [prediction["status"] for prediction in predictions[len(records) :]] == ["scored"] * 4 + ["no_words"] * 2
    assert [model.predict([text])[0] for text in edge_case_texts] == predictions[len(records) :]


def test_start_from_restores_role_tokenizer_and_weights(arch, get_trained_model, build_config, examples):
    config = dataclasses.replace(build_config(arch), encoder=None, settings={}, start_from=str(get_trained_model(arch)))
    spec, tokenizer, network = initialize_model(config, examples)
    assert spec.role == ModelSpec.read(get_trained_model(arch)).role
    assert type(tokenizer) is type(load_tokenizer(get_trained_model(arch)))
    torch.testing.assert_close(network.state_dict(), load_network(get_trained_model(arch)).state_dict())


@pytest.mark.parametrize(("name", "setting"), ABLATIONS)
def test_ablation_changes_loss_and_has_no_unused_parameters(name, setting, build_config, examples):
    def compute_initial_loss(settings):
        torch.manual_seed(0)
        spec, tokenizer, network = initialize_model(build_config(name, settings), examples)
        # Without noise, zero-initialized weights disable some layers, and the tagger predicts no terms.
        for weight in network.parameters():
            weight.data += 0.3 * torch.randn_like(weight)
        dataset_class = ExtractionDataset if name == "asf-gts" else PolarityDataset
        dataset = dataset_class(examples, tokenizer, spec)
        return network, network.compute_loss(dataset.build_batch(np.arange(len(dataset.lengths)), "cpu"))

    network, ablated_loss = compute_initial_loss(dict([setting.split("=")]))
    ablated_loss.backward()
    assert ablated_loss.isfinite() and ablated_loss != compute_initial_loss({})[1]
    unused_parameters = [
        key for key, weight in network.named_parameters() if weight.requires_grad and weight.grad is None
    ]
    assert unused_parameters == (
        ["tagger.carry", "tagger.evidence.weight", "tagger.evidence.bias"] if "hops" in setting else []
    )


@pytest.mark.parametrize(
    ("name", "setting", "expected_message"),
    [
        ("asf-gts", "mask=gold", "must be span or cdm or none"),
        ("asf-gts", "n_hops=-1", "must be 0 to 8"),
        ("dfaoa-bert", "n_heads=5", "Set n_heads"),
        ("albert-bifasru", "n_layers=0", "1 or more"),
        ("pooled", "head_dropout=1", "below 1"),
        ("sentic-lstm", "concepts=absent.tsv", "tab-separated"),
        ("chinesebert-bidaf", "fonts=absent.ttf", "Install Noto CJK"),
    ],
)
def test_invalid_setting_raises_actionable_error(name, setting, expected_message, build_config, examples):
    with pytest.raises(AbsaError, match=expected_message):
        initialize_model(build_config(name, dict([setting.split("=")])), examples)
