"""Distillation of any trained extractor into a small `span-pair` student, using unlabelled reviews."""

import hashlib
import logging
import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from absa_models.backends.devices import resolve_device
from absa_models.inference.extractor import Extractor
from absa_models.inference.model import load_components
from absa_models.inference.model_resolution import StoredModel, read_stored_model
from absa_models.networks.span_pair import SpanPair
from absa_models.networks.weights import load_topic_vectors
from absa_models.spec import BUNDLED_DIRECTORY, ModelSpec, Role
from absa_models.text.language import detect_languages
from absa_models.training.config import TrainConfig
from absa_models.training.distillation_dataset import DistillationDataset
from absa_models.training.initialization import freeze_layers, initialize_model
from absa_models.training.soft_labels import build_soft_examples
from absa_models.training.splits import read_labelled_rows, require_dev_labels, select_holdout, sort_by_hash
from absa_models.training.teacher import PROJECTED_HIDDEN_SIZE, Teacher
from absa_models.training.topics import copy_topic_vectors, prune_topics
from absa_models.training.trainer import export_model, fit_network, require_no_model
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, resolve_safety_flag

log = logging.getLogger(__name__)

STUDENT_ARCHITECTURE = "span-pair"
_MULTILINGUAL_STUDENT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MIN_REVIEW_COUNT = 20
_TEACHER_CACHE_DIRECTORY = "teacher-parts"


def distill_model(teacher: str | Path, reviews: Iterable[str], config: TrainConfig) -> ModelSpec:
    """Train a student of `teacher`, or resume the same run, and write it to `config.save`.

    `config.train` may add labelled rows. If `config.dev` is empty, epoch selection and calibration use the
    teacher's predictions on held-out `reviews`.
    """
    require_no_model(config.save)
    if config.arch != STUDENT_ARCHITECTURE:
        raise AbsaError(f"the student architecture must be {STUDENT_ARCHITECTURE}, not {config.arch}.")
    teacher_model = read_stored_model(teacher)
    teacher_spec = teacher_model.spec
    device = resolve_device(config.device)
    if teacher_spec.role != Role.EXTRACTOR or not teacher_spec.judges_opinions:
        raise AbsaError(f"{teacher} does not extract triplets. Set --teacher to a triplet extractor.")
    labelled_rows = read_labelled_rows(config.train)
    dev_rows = read_labelled_rows(config.dev)
    dev_texts = {row.text for row in dev_rows}
    texts = _filter_by_language([text for text in reviews if text not in dev_texts], teacher_model)
    if config.dev:
        require_dev_labels(dev_rows, Role.EXTRACTOR)
    else:
        dev_texts = select_holdout(texts)
        dev_rows = _pseudo_label_dev_texts(sorted(dev_texts), teacher_model, device)
        texts = [text for text in texts if text not in dev_texts]
        labelled_rows = [row for row in labelled_rows if row.text not in dev_texts]

    config = _resolve_student_config(config, teacher_spec.languages)
    _validate_student_config(config, texts)

    cache_key = hashlib.sha256(ascii([teacher_spec.version, texts]).encode()).hexdigest()[:16]
    cache_directory = config.save / _TEACHER_CACHE_DIRECTORY
    teacher_outputs = Teacher(teacher_model, device).compute_outputs(texts, cache_directory / cache_key)
    # A gold review polarity overrides the teacher's prediction.
    gold_polarities = {row.text: row.polarity for row in labelled_rows if row.opinions is None}
    rows = [replace(row, polarity=gold_polarities.get(row.text, row.polarity)) for row in teacher_outputs.rows]
    teacher_texts = set(texts)
    rows += [row for row in labelled_rows if row.opinions is not None or row.text not in teacher_texts]

    torch.manual_seed(config.seed)
    spec, tokenizer, network = initialize_model(config, rows, keep_categories=False)
    training_metadata = {"rows": len(rows), "teacher": teacher_spec.version, "cache_key": cache_key}
    spec = replace(spec, training=training_metadata, judges_reviews=any(row.polarity for row in rows))
    if not any(map(resolve_safety_flag, rows)):
        spec = replace(spec, safety_threshold=None)
    if teacher_spec.topics and isinstance(network, SpanPair) and network.settings.opinion_width:
        spec = copy_topic_vectors(network, spec, load_topic_vectors(teacher_model.directory), teacher_spec)
    network.hidden_state_projection = torch.nn.Linear(network.encoder.hidden_size, PROJECTED_HIDDEN_SIZE)
    spec = fit_network(
        config,
        spec,
        tokenizer,
        network,
        DistillationDataset(rows, tokenizer, spec, teacher_outputs, network.hidden_state_projection),
        dev_rows,
    )
    del network.hidden_state_projection
    spec = prune_topics(network, spec, rows, teacher_spec.topics)
    spec = export_model(config, spec, tokenizer, network, dev_rows)
    if not config.keep_checkpoint:
        shutil.rmtree(cache_directory)
    return spec


def _filter_by_language(reviews: list[str], teacher: StoredModel) -> list[str]:
    """Return the distinct `reviews` in a language that `teacher` supports."""
    distinct_texts = sort_by_hash(reviews)
    languages = teacher.spec.languages
    texts = [
        text
        for text, language in zip(distinct_texts, detect_languages(distinct_texts), strict=True)
        if language in languages
    ]
    log.info("%d of %d distinct reviews are in the teacher's language", len(texts), len(distinct_texts))
    if len(texts) < _MIN_REVIEW_COUNT:
        raise AbsaError(
            f"{len(texts)} distinct reviews are in the teacher's language ({', '.join(languages)}). "
            f"Provide at least {_MIN_REVIEW_COUNT}; an accurate student requires thousands."
        )
    return texts


def _pseudo_label_dev_texts(texts: list[str], teacher: StoredModel, device: str) -> list[LabelledExample]:
    """Return `texts` labelled with the predictions of `teacher`, which must include at least one opinion."""
    predictions, reviews = Extractor(*load_components(teacher, device)).extract_opinions(texts)
    rows = build_soft_examples(teacher.spec, texts, predictions, reviews)
    if not any(row.opinions for row in rows):
        raise AbsaError(
            f"the teacher predicts no opinion in the {len(texts)} held-out reviews. Provide more reviews, or set --dev."
        )
    return rows


def _resolve_student_config(config: TrainConfig, languages: list[str]) -> TrainConfig:
    """Return `config` with a default student, unless it sets `encoder` or `start_from`.

    The default is the bundled model for `languages`, if there is one: it is small and already trained on reviews.
    """
    if config.encoder or config.start_from:
        return config
    if config.layers or config.settings:
        raise AbsaError("--layers and --set configure a new student, so they require --encoder.")
    if (BUNDLED_DIRECTORY / "+".join(languages)).is_dir():
        return replace(config, start_from=str(BUNDLED_DIRECTORY / languages[0]))
    return replace(config, encoder=_MULTILINGUAL_STUDENT_ENCODER, layers=4)


def _validate_student_config(config: TrainConfig, texts: list[str]) -> None:
    """Build and discard a student, so that invalid options fail before teacher inference, which can take hours."""
    _, _, network = initialize_model(config, [LabelledExample(text) for text in texts[:_MIN_REVIEW_COUNT]])
    freeze_layers(network, config.frozen_layers)
