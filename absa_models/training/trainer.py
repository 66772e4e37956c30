"""The training loop: seeded and resumable, with early stopping on the dev score."""

import dataclasses
import hashlib
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from absa_models.backends.batching import Backend
from absa_models.backends.devices import resolve_device
from absa_models.backends.torch_backend import TorchBackend
from absa_models.inference.extractor import Extractor
from absa_models.inference.polarity_classifier import PolarityClassifier
from absa_models.networks.architectures import get_architecture
from absa_models.networks.base import Network
from absa_models.networks.encoders import ConvEncoder, Encoder
from absa_models.spec import CHECKPOINT_FILE, SPEC_FILE, ModelSpec, Role, finalize_model
from absa_models.text.tokenization import Tokenizer
from absa_models.training.calibration import calibrate_on_dev
from absa_models.training.checkpoint import restore_checkpoint, write_checkpoint
from absa_models.training.config import TrainConfig
from absa_models.training.datasets import ExtractionDataset, PolarityDataset, TrainingDataset
from absa_models.training.initialization import freeze_layers, initialize_model, resolve_start_directory
from absa_models.training.splits import load_splits
from absa_models.training.topics import prune_topics
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample

log = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 180


def train_model(config: TrainConfig) -> ModelSpec:
    """Train a model, or resume the same run, and write the selected epoch to the directory `config.save`."""
    role = get_architecture(config.arch).role
    require_no_model(config.save)
    train_rows, dev_rows = load_splits(config, role)
    torch.manual_seed(config.seed)
    spec, tokenizer, network = initialize_model(config, train_rows)
    dataset_class = ExtractionDataset if role == Role.EXTRACTOR else PolarityDataset
    dataset = dataset_class(train_rows, tokenizer, spec)
    spec = replace(spec, training={"rows": len(train_rows)})
    spec = fit_network(config, spec, tokenizer, network, dataset, dev_rows)
    inherited_topics = (
        ModelSpec.read(resolve_start_directory(config, spec.languages)).topics if config.start_from else []
    )
    spec = prune_topics(network, spec, train_rows, inherited_topics)
    return export_model(config, spec, tokenizer, network, dev_rows)


def require_no_model(directory: Path) -> None:
    """Raise AbsaError if `directory` contains a model."""
    if (directory / SPEC_FILE).exists():
        raise AbsaError(f"{directory} already holds a model. Choose another --save, or delete the directory.")


def fit_network(
    config: TrainConfig,
    spec: ModelSpec,
    tokenizer: Tokenizer,
    network: Network,
    dataset: TrainingDataset,
    dev_rows: list[LabelledExample],
) -> ModelSpec:
    """Train `network`, load the weights of the selected epoch, and return `spec` with the epochs' dev scores.

    A resumed run must have the same `spec.training`.
    """
    device = resolve_device(config.device)
    freeze_layers(network, config.frozen_layers)
    backend = TorchBackend(network, device, in_training=True)
    if config.complaint_share:
        spec = replace(spec, complaint_share=config.complaint_share)
    predictor = _build_predictor(spec, tokenizer, backend)
    log.info(
        "Training %s on %s: %d rows (%d tokens), and %d dev rows",
        spec.arch,
        device,
        spec.training["rows"],
        dataset.lengths.sum(),
        len(dev_rows),
    )
    config.save.mkdir(parents=True, exist_ok=True)
    epoch_scores = _run_epochs(config, network, backend, dataset, predictor, dev_rows, device)
    metadata = {"dev_rows": len(dev_rows), "seed": config.seed, "dev_scores": epoch_scores}
    return replace(spec, training=spec.training | metadata)


def export_model(
    config: TrainConfig, spec: ModelSpec, tokenizer: Tokenizer, network: Network, dev_rows: Sequence[LabelledExample]
) -> ModelSpec:
    """Write the model to `config.save`, calibrated on `dev_rows` as it will be served, and return its spec."""
    from absa_models.backends.onnx_backend import OnnxBackend
    from absa_models.training.export import write_network_files

    spec = replace(spec, has_graph=network.exportable and config.export_graph)
    write_network_files(config.save, tokenizer, network.cpu(), spec.has_graph)
    backend: Backend
    if spec.has_graph:
        backend = OnnxBackend(config.save, threads=0)
    else:
        backend = TorchBackend(network, resolve_device(config.device))
    predictor = _build_predictor(spec, tokenizer, backend)
    dev_score, spec = calibrate_on_dev(predictor, dev_rows, keep_complaint_share=bool(config.complaint_share))
    spec = finalize_model(config.save, replace(spec, training=spec.training | {"dev_score": dev_score}))
    if not config.keep_checkpoint:
        (config.save / CHECKPOINT_FILE).unlink()
    return spec


def _build_predictor(spec: ModelSpec, tokenizer: Tokenizer, backend: Backend) -> Extractor | PolarityClassifier:
    predictor_class = Extractor if spec.role == Role.EXTRACTOR else PolarityClassifier
    return predictor_class(spec, tokenizer, backend)


def _run_epochs(
    config: TrainConfig,
    network: Network,
    backend: TorchBackend,
    dataset: TrainingDataset,
    predictor: Extractor | PolarityClassifier,
    dev_rows: list[LabelledExample],
    device: str,
) -> list[float]:
    """Train `network` and return each epoch's dev score. Load the best epoch, or the last with `config.keep_last`."""
    batch_tokens = config.batch_tokens or int(np.clip(dataset.lengths.sum() // 400, 192, 2048))
    steps_per_epoch = len(dataset.plan_batches(batch_tokens, (config.seed,)))
    total_steps = steps_per_epoch * config.epochs
    optimizer = _build_optimizer(config, network)
    peak_learning_rates = [group["lr"] for group in optimizer.param_groups]
    checkpoint_path = config.save / CHECKPOINT_FILE
    fingerprint = _compute_fingerprint(config, predictor.spec)
    state, best_weights = restore_checkpoint(checkpoint_path, fingerprint, network, optimizer)
    if state.step:
        log.info("Resuming at step %d of %d", state.step, total_steps)

    last_checkpoint_time = time.monotonic()
    while len(state.scores) < config.epochs and state.epochs_since_best < config.patience:
        epoch = len(state.scores)
        batches = dataset.plan_batches(batch_tokens, (config.seed, epoch))
        remaining_batches = batches[state.step - epoch * steps_per_epoch :]
        network.train()
        progress_bar = tqdm(
            remaining_batches,
            desc=f"Epoch {epoch + 1}",
            total=steps_per_epoch,
            leave=False,
            initial=steps_per_epoch - len(remaining_batches),
            disable=None,
        )
        for batch_indices in progress_bar:
            # Dropout depends only on the seed and the step, so a resumed run equals an uninterrupted one.
            torch.manual_seed(config.seed * 1_000_003 + state.step)
            schedule_factor = _compute_schedule_factor(state.step, total_steps)
            for group, peak_learning_rate in zip(optimizer.param_groups, peak_learning_rates, strict=True):
                group["lr"] = peak_learning_rate * schedule_factor
            with backend.autocast():
                loss = dataset.compute_loss(network, batch_indices, device)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimizer.step()
            state.step += 1
            if time.monotonic() - last_checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                write_checkpoint(checkpoint_path, state, network, optimizer, best_weights)
                last_checkpoint_time = time.monotonic()
                log.info("Step %d of %d, loss %.4f", state.step, total_steps, loss.item())
        network.eval()
        dev_score, _ = calibrate_on_dev(predictor, dev_rows, keep_complaint_share=bool(config.complaint_share))
        state.scores.append(round(dev_score, 5))
        if config.keep_last or state.epochs_since_best == 0:
            best_weights = {name: weight.to("cpu", copy=True) for name, weight in network.state_dict().items()}
        write_checkpoint(checkpoint_path, state, network, optimizer, best_weights)
        log.info("Epoch %d of %d: dev score %.4f", epoch + 1, config.epochs, state.scores[-1])
    network.load_state_dict(best_weights)
    network.eval()
    return state.scores


def _compute_schedule_factor(step: int, total_steps: int) -> float:
    """Return the learning rate multiplier: linear warmup over the first 5% of steps, linear decay over the last 80%."""
    warmup_factor = (step + 1) / (0.05 * total_steps)
    decay_factor = (total_steps - step) / (0.8 * total_steps)
    return min(warmup_factor, 1.0, decay_factor)


def _build_optimizer(config: TrainConfig, network: Network) -> torch.optim.Optimizer:
    # A pretrained encoder has a low learning rate, which decreases with its hidden size. New layers have a high one.
    default_rate = 2e-3 if isinstance(network.encoder, ConvEncoder) else 4e-5 * (768 / network.encoder.hidden_size) ** 2
    encoder_rate = config.learning_rate or min(default_rate, 2e-3) / (2 if config.start_from else 1)
    head_rate = max(encoder_rate, network.head_learning_rate)
    encoder_prefixes = tuple(f"{name}." for name, child in network.named_children() if isinstance(child, Encoder))
    grouped_parameters: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        learning_rate = encoder_rate if name.startswith(encoder_prefixes) else head_rate
        weight_decay = 0.05 if parameter.ndim > 1 else 0.0
        grouped_parameters.setdefault((learning_rate, weight_decay), []).append(parameter)
    parameter_groups = [
        {"params": parameters, "lr": learning_rate, "weight_decay": weight_decay}
        for (learning_rate, weight_decay), parameters in grouped_parameters.items()
    ]
    if network.uses_radam:
        return torch.optim.RAdam(parameter_groups, betas=(0.9, 0.99), decoupled_weight_decay=True)
    return torch.optim.AdamW(parameter_groups, betas=(0.9, 0.99), fused=True)


def _compute_fingerprint(config: TrainConfig, spec: ModelSpec) -> str:
    """Return a hash of the data and options that must be unchanged for a run to resume."""
    options = dataclasses.asdict(config) | spec.training | {"network": (spec.encoder, spec.settings)}
    options["window"] = spec.window
    if concepts_path := config.settings.get("concepts"):
        options["concepts"] = hashlib.sha256(Path(concepts_path).expanduser().read_bytes()).hexdigest()
    for name, paths in (("train", config.train), ("dev", config.dev)):
        options[name] = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
    for name in ("save", "device", "patience", "complaint_share", "keep_last", "keep_checkpoint", "export_graph"):
        del options[name]
    return hashlib.sha256(repr(options).encode()).hexdigest()
