"""Accuracy of the bundled models on the test splits and hard slices: as served, and in float32 from a checkpoint."""

import argparse
import json
import tempfile
from pathlib import Path

from opencc import OpenCC

from absa_models.backends.torch_backend import TorchBackend
from absa_models.evaluation.evaluator import evaluate_model
from absa_models.evaluation.metrics import compute_metrics
from absa_models.inference.extractor import Extractor
from absa_models.inference.model_resolution import resolve_model_sets
from absa_models.networks.weights import load_network
from absa_models.spec import CHECKPOINT_FILE
from absa_models.text.tokenization import load_base_tokenizer
from absa_models.training.checkpoint import load_best_weights
from absa_models.training.soft_labels import build_soft_examples
from absa_schemas.labels import read_labels, read_records

LANGUAGE_BY_DATASET = {
    "triplets/zh-cosmetics": "zh",
    "triplets/zh-laptop": "zh",
    "triplets/zh-mixed": "zh",
    "reviews/zh-shopping": "zh",
    "triplets/en-amazon": "en",
    "triplets/en-amazon-unseen": "en",
}


def compute_float32_metrics(language: str, checkpoint_path: Path, labels_path: Path) -> dict[str, float]:
    """Return the F1 and accuracy of the bundled model with the unquantized weights in `checkpoint_path`."""
    model = resolve_model_sets()[language].extractor
    gold = read_labels(labels_path)
    network = load_network(model.directory)
    weights = load_best_weights(checkpoint_path)
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    extractor = Extractor(model.spec, load_base_tokenizer(model.directory), TorchBackend(network, "cpu"))
    texts = [example.text for example in gold]
    metrics = compute_metrics(gold, build_soft_examples(model.spec, texts, *extractor.extract_opinions(texts)))
    return {f"float32 {name}": metrics[name] for name in ("f1", "accuracy") if name in metrics}


def convert_to_traditional_script(input_path: Path, output_path: Path) -> Path:
    """Convert a label file and return `output_path`. Rows whose length changes are skipped: their spans would shift."""
    converter = OpenCC("s2t")
    rows = []
    for _, row in read_records(input_path):
        text = converter.convert(row["text"])
        if len(text) == len(row["text"]):
            rows.append(row | {"text": text})
    output_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return output_path


def print_metrics(title: str, metrics: dict[str, float]) -> None:
    percentages = (f"{name} {100 * value:.1f}" for name, value in metrics.items() if name != "rows")
    print(f"{title}, {metrics['rows']} rows: {', '.join(percentages)}")


def report_accuracy(title: str, labels_path: Path, extra_metrics: dict[str, float]) -> None:
    """Evaluate the bundled models on `labels_path`, and print the overall and per-slice metrics."""
    metrics = evaluate_model(None, labels_path, "cpu")
    slices = metrics.pop("slices", {})
    print_metrics(title, metrics | extra_metrics)
    for name, slice_metrics in slices.items():
        print_metrics(f"    {name}", slice_metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--build", type=Path, default=Path("build/bundled"), help="output directory of recipes.bundled")
    options = parser.parse_args()
    for dataset, language in LANGUAGE_BY_DATASET.items():
        labels_path = options.data_directory / dataset / "test.jsonl.gz"
        checkpoint_path = options.build / language / CHECKPOINT_FILE
        float32_metrics = {}
        if checkpoint_path.exists():
            float32_metrics = compute_float32_metrics(language, checkpoint_path, labels_path)
        report_accuracy(dataset, labels_path, float32_metrics)
    with tempfile.TemporaryDirectory() as temporary_directory:
        traditional_path = convert_to_traditional_script(
            options.data_directory / "triplets/zh-cosmetics/test.jsonl.gz",
            Path(temporary_directory, "traditional.jsonl"),
        )
        report_accuracy("zh-cosmetics, traditional script", traditional_path, {})
    report_accuracy("Hard slices", Path(__file__).with_name("kinds") / "test.jsonl", {})


if __name__ == "__main__":
    main()
