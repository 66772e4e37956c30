"""Train and score the research models: `python -m recipes.research DATA [RUN...]`. Run it again to resume.

DATA contains triplets/, aspects/, reviews/ and concepts/, as docs/research-models.md describes. Each run's
model is written to build/research/<run>/model, and all metrics to build/research/results.json.
"""

import argparse
import json
import logging
import platform
import random
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from absa_models.backends.devices import resolve_device
from absa_models.evaluation.evaluator import evaluate_classifier, evaluate_model
from absa_models.evaluation.metrics import compute_polarity_metrics
from absa_models.inference.extractor import Extractor
from absa_models.inference.model import load_components
from absa_models.inference.model_resolution import StoredModel, read_stored_model
from absa_models.inference.polarity_classifier import PolarityClassifier
from absa_models.spec import SPEC_FILE, Role
from absa_models.training.config import TrainConfig
from absa_models.training.glyphs import FONT_INSTALL_HINT, find_fonts
from absa_models.training.trainer import train_model
from absa_schemas.errors import AbsaError
from absa_schemas.labels import POLARITIES, LabelledExample, read_labels, read_records
from recipes.oracle import compute_oracle_metrics

log = logging.getLogger("absa_models.recipes")

BUILD_DIRECTORY = Path("build/research")
ROBERTA = "FacebookAI/roberta-base"
ALBERT = "albert/albert-base-v2"
ZH_BERT = "google-bert/bert-base-chinese"
ZH_TABLE = f"table:{ZH_BERT}"


@dataclass(frozen=True)
class Run:
    """One experiment: an architecture, a data set (`data`, a directory under DATA) and hyperparameters."""

    name: str
    arch: str
    data: str
    encoder: str
    epochs: int
    min_score: float | None = None
    """The minimum acceptable test score, stored as `floor` in the results."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """`concepts` is a path under DATA."""
    max_rows: int | None = None
    """Train on a seeded random sample of this size, and select the epoch on a tenth as many dev rows."""
    window: int = 126
    batch_tokens: int = 320
    frozen_layers: int = 6
    learning_rate: float | None = None


_RESTAURANTS = "triplets/afoe-14res"
_SENTENCES = "triplets/aste-v2-14res"
_LAPTOP = "aspects/semeval14-laptop"
_TERMS = "aspects/zh-terms-phone"
_PHONE = "aspects/semeval16-zh-phone"
_CAMERA = "aspects/semeval16-zh-camera"
_HOTELS = "reviews/chnsenticorp"

_CONCEPTS = {"concepts": "concepts/babelsenticnet-zh.tsv.gz"}
_PLAIN_LSTM = {"global_attention": "false", "location_attention": "false"}
_GOLD_MASK = {"train_on_gold_mask": "true", "mask_floor": "0.0"}
_SUBSET: dict[str, Any] = {"max_rows": 2000, "window": 254, "batch_tokens": 576, "learning_rate": 8e-5}
_TERM_POLARITY: dict[str, Any] = {"batch_tokens": 448, "learning_rate": 8e-5}
_GRID: dict[str, Any] = {"batch_tokens": 256, "learning_rate": 6e-5, "frozen_layers": 3}
_EXTRACTION: dict[str, Any] = _GRID | {"frozen_layers": 1, "settings": {"opinion_width": "0", "sum_overlaps": "false"}}

# In order: the runs that have a `min_score`, their baselines, and span-pair on the standard benchmarks.
RUNS = (
    Run("sentic-lstm", "sentic-lstm", _TERMS, ZH_TABLE, 12, 0.86, _CONCEPTS, frozen_layers=0),
    Run("sentic-lstm-no-concepts", "sentic-lstm", _TERMS, ZH_TABLE, 12, 0.86, frozen_layers=0),
    Run("bidaf-phone", "chinesebert-bidaf", _PHONE, ZH_BERT, 3, 0.80),
    Run("bidaf-camera", "chinesebert-bidaf", _CAMERA, ZH_BERT, 2, 0.76),
    Run("asf-gts", "asf-gts", _RESTAURANTS, ROBERTA, 8, 0.68, **_GRID),
    Run("dfaoa-bert", "dfaoa-bert", _LAPTOP, ROBERTA, 2, 0.78, **_TERM_POLARITY),
    Run("bifasru", "albert-bifasru", _HOTELS, ZH_BERT, 1, 0.90, **_SUBSET),
    Run("bifasru-albert", "albert-bifasru", _SENTENCES, ALBERT, 2, max_rows=600, batch_tokens=192, frozen_layers=0),
    Run("lstm", "sentic-lstm", _TERMS, ZH_TABLE, 12, settings=_PLAIN_LSTM, frozen_layers=0),
    Run(
        "sentic-lstm-hotel",
        "sentic-lstm",
        "reviews/hotel-6000",
        ZH_TABLE,
        3,
        settings=_CONCEPTS,
        batch_tokens=2048,
        frozen_layers=0,
    ),
    Run("gts", "asf-gts", _RESTAURANTS, ROBERTA, 8, settings={"mask": "none"}, **_GRID),
    Run("spc-phone", "bert-spc", _PHONE, ZH_BERT, 3),
    Run("spc-camera", "bert-spc", _CAMERA, ZH_BERT, 2),
    Run("spc-laptop", "bert-spc", _LAPTOP, ROBERTA, 2, **_TERM_POLARITY),
    Run("pooled", "pooled", _HOTELS, ZH_BERT, 1, **_SUBSET),
    *(
        Run(f"span-pair-{name}", "span-pair", f"triplets/aste-v2-{name}", ROBERTA, epochs, **_EXTRACTION)
        for name, epochs in (("14res", 10), ("14lap", 12), ("15res", 14), ("16res", 12))
    ),
    Run("asf-gts-oracle", "asf-gts", _RESTAURANTS, ROBERTA, 8, settings=_GOLD_MASK, **_GRID),
)


def execute_runs(runs: Sequence[Run], data_directory: Path, build_directory: Path) -> list[str]:
    """Execute the `runs` that have no result yet. Return the names of those that failed."""
    results_path = build_directory / "results.json"
    failed_names = []
    for run in runs:
        if run.name in _read_results(results_path):
            continue
        log.info("Run %s", run.name)
        try:
            result = _execute_run(run, data_directory, build_directory / run.name)
        except AbsaError as error:
            log.error("Run %s failed: %s", run.name, error)
            failed_names.append(run.name)
            continue
        temporary_path = results_path.with_suffix(".partial")
        temporary_path.write_text(json.dumps(_read_results(results_path) | {run.name: result}, indent=2) + "\n")
        temporary_path.replace(results_path)
        log.info("Run %s: %s", run.name, result["test"])
    return failed_names


def _read_results(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text())) if path.exists() else {}


def _execute_run(run: Run, data_directory: Path, run_directory: Path) -> dict[str, Any]:
    """Train the model of `run` if it is missing, evaluate it, and return its entry for results.json."""
    split_paths = _write_splits(run, data_directory, run_directory)
    model_directory = run_directory / "model"
    if not (model_directory / SPEC_FILE).exists():
        if run.arch == "chinesebert-bidaf" and not find_fonts(run.settings.get("fonts", "")):
            raise AbsaError(f"no font was found for the glyph features of {run.arch}. {FONT_INSTALL_HINT}")
        settings = dict(run.settings)
        if "concepts" in settings:
            settings["concepts"] = str(data_directory / settings["concepts"])
        config = TrainConfig(
            run.arch,
            (split_paths["train"],),
            model_directory,
            dev=(split_paths["dev"],) if "dev" in split_paths else (),
            encoder=run.encoder,
            epochs=run.epochs,
            # The learning rate decays to zero at the last epoch, so the last epochs often score best.
            patience=run.epochs,
            batch_tokens=run.batch_tokens,
            frozen_layers=run.frozen_layers,
            learning_rate=run.learning_rate,
            window=run.window,
            settings=settings,
        )
        train_model(config)
    model = read_stored_model(model_directory)
    result: dict[str, Any] = {"arch": run.arch, "data": run.data, "encoder": run.encoder, "epochs": run.epochs}
    result |= {"settings": model.spec.settings, "training": model.spec.training}
    if model.spec.role == Role.REVIEW:
        result |= _evaluate_review_classifier(model, split_paths)
    else:
        result["test"] = evaluate_model(model_directory, split_paths["test"])
    if model.spec.settings.get("mask", "none") != "none":
        result["test_with_gold_mask"] = compute_oracle_metrics(model_directory, split_paths["test"])
    if run.min_score:
        test_score = result["test"]["f1" if model.spec.role == Role.EXTRACTOR else "accuracy"]
        result |= {"floor": run.min_score, "reaches_floor": test_score >= run.min_score}
    return result | _measure_throughput(model, split_paths["test"])


def _write_splits(run: Run, data_directory: Path, run_directory: Path) -> dict[str, Path]:
    """Write the train, test and optional dev files of `run`. Return their paths by split name."""

    def read_split(split: str) -> list[dict[str, Any]]:
        return [_add_missing_labels(row) for _, row in read_records(data_directory / run.data / f"{split}.jsonl.gz")]

    rows_by_split = {"train": read_split("train"), "test": read_split("test")}
    if (data_directory / run.data / "dev.jsonl.gz").exists():
        rows_by_split["dev"] = read_split("dev")
    if run.max_rows:
        for split, max_rows in (("train", run.max_rows), ("dev", run.max_rows // 10)):
            if len(rows_by_split.get(split, ())) > max_rows:
                rows_by_split[split] = random.Random(0).sample(rows_by_split[split], max_rows)
    run_directory.mkdir(parents=True, exist_ok=True)
    split_paths = {split: run_directory / f"{split}.jsonl" for split in rows_by_split}
    for split, rows in rows_by_split.items():
        split_paths[split].write_text("".join(json.dumps(row) + "\n" for row in rows))
    return split_paths


def _add_missing_labels(row: dict[str, Any]) -> dict[str, Any]:
    """Return `row` with both opinions and a review polarity, so that every model role can train on it.

    A review polarity becomes an opinion on one constant aspect. A sentence takes the polarity of its opinions if they
    all have the same one.
    """
    if "opinions" not in row:
        return row | {"opinions": [{"category": "overall", "polarity": row["polarity"]}]}
    polarities = {opinion["polarity"] for opinion in row["opinions"]}
    return {"polarity": polarities.pop() if len(polarities) == 1 else None} | row


def _evaluate_review_classifier(model: StoredModel, split_paths: dict[str, Path]) -> dict[str, Any]:
    """Return the metrics on the test split, and on its texts that are not in train. Published splits overlap a lot."""
    examples = [example for example in read_labels(split_paths["test"]) if example.polarity]
    train_texts = {example.text for example in read_labels(split_paths["train"])}
    predictions = PolarityClassifier(*load_components(model)).classify_reviews([example.text for example in examples])
    gold = np.array([POLARITIES.index(str(example.polarity)) for example in examples])
    indices_by_subset = {
        "test": np.arange(len(examples)),
        "test_unseen": np.flatnonzero([example.text not in train_texts for example in examples]),
    }
    return {
        subset: compute_polarity_metrics(gold[indices], predictions[indices])
        for subset, indices in indices_by_subset.items()
        if len(indices)
    }


def _measure_throughput(model: StoredModel, labels_path: Path) -> dict[str, Any]:
    """Return the throughput of `model` alone, from text to polarities or opinions, after loading and warm-up."""
    device = resolve_device("auto")
    original_thread_count = torch.get_num_threads()
    spec, tokenizer, backend = load_components(model, device, threads=1)
    examples = [example for example in read_labels(labels_path) if Role(model.spec.role).has_labels(example)][:50]

    def run_inference(batch: list[LabelledExample]) -> None:
        if model.spec.role == Role.EXTRACTOR:
            Extractor(spec, tokenizer, backend).extract_opinions([example.text for example in batch])
        else:
            evaluate_classifier(PolarityClassifier(spec, tokenizer, backend), batch)

    run_inference(examples[:5])
    start_time = time.perf_counter()
    run_inference(examples)
    elapsed_seconds = time.perf_counter() - start_time
    torch.set_num_threads(original_thread_count)
    return {
        "reviews_per_second": round(len(examples) / elapsed_seconds, 1),
        "backend": type(backend).__name__,
        "machine": f"{device}, one {platform.machine()} core",
    }


def main() -> None:
    runs_by_name = {run.name: run for run in RUNS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"default: all of {', '.join(runs_by_name)}")
    options = parser.parse_args()
    for name in options.runs:
        if name not in runs_by_name:
            parser.error(f"unknown run {name}. Choose from: {', '.join(runs_by_name)}.")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("absa_models").setLevel(logging.INFO)
    runs = [runs_by_name[name] for name in options.runs or runs_by_name]
    if failed_names := execute_runs(runs, options.data_directory, BUILD_DIRECTORY):
        sys.exit(f"Failed runs: {', '.join(failed_names)}.")


if __name__ == "__main__":
    main()
