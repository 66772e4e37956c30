"""Evaluation of ASF-GTS as in its paper, with the mask of the gold pairs. The score measures label leakage."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from absa_models.backends.devices import resolve_device
from absa_models.evaluation.metrics import compute_metrics
from absa_models.inference.decoding import ReviewArrays, decode_opinions
from absa_models.inference.extractor import aggregate_review_polarity, concatenate_outputs
from absa_models.networks.research.asf_gts import AsfGts
from absa_models.networks.weights import load_network
from absa_models.spec import ModelSpec
from absa_models.text.token_features import load_tokenizer
from absa_models.text.windows import make_windows
from absa_models.training.datasets import ExtractionDataset
from absa_models.training.soft_labels import build_soft_examples
from absa_schemas.errors import AbsaError
from absa_schemas.labels import read_labels


def compute_oracle_metrics(model_directory: Path, labels_path: Path, device: str = "auto") -> dict[str, float]:
    """Return the model's metrics on `labels_path` when it is given the gold mask.

    Every decoded pair counts, because the stored threshold was selected with predicted masks.
    """
    spec = ModelSpec.read(model_directory)
    network = load_network(model_directory)
    device = resolve_device(device)
    if not isinstance(network, AsfGts):
        raise AbsaError(f"{model_directory} is a {spec.arch} model. Only asf-gts has an oracle.")
    network.to(device)
    gold = read_labels(labels_path)
    tokenizer = load_tokenizer(model_directory)
    dataset = ExtractionDataset(gold, tokenizer, spec)
    batch_outputs = []
    for batch_indices in dataset.plan_batches(1024, (0,)):
        with torch.inference_mode():
            tensors: dict[str, Any] = dict(network.forward_with_gold_mask(dataset.build_batch(batch_indices, device)))
        batch_outputs.append((batch_indices, {name: tensor.cpu().numpy() for name, tensor in tensors.items()}))
    outputs = concatenate_outputs(batch_outputs, len(dataset.lengths))
    texts = [example.text for example in gold]
    tokens = tokenizer(texts)
    opinions = decode_opinions(outputs, make_windows(texts, tokens, spec.window), tokens, threshold=0.0)
    reviews = ReviewArrays(aggregate_review_polarity(len(texts), opinions), np.zeros(len(texts)))
    return compute_metrics(gold, build_soft_examples(spec, texts, opinions, reviews))
