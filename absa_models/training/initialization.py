"""Construction of the initial spec, tokenizer and network of a training run."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from absa_models.networks.architectures import build_network, get_architecture
from absa_models.networks.base import Network
from absa_models.networks.encoders import (
    CONV,
    TABLE,
    ConvEncoder,
    ConvSettings,
    Encoder,
    PretrainedEncoder,
    TableEncoder,
)
from absa_models.networks.research.asf_gts import AsfGtsSettings
from absa_models.networks.research.chinesebert_bidaf import BidafSettings
from absa_models.networks.research.fusion import FusionEncoder
from absa_models.networks.research.sentic_lstm import SenticSettings
from absa_models.networks.span_pair import SpanPair
from absa_models.networks.weights import load_network
from absa_models.spec import BUNDLED_DIRECTORY, ModelSpec
from absa_models.text.language import NO_LANGUAGE, detect_languages
from absa_models.text.token_features import WordBoundaryTokenizer, load_tokenizer
from absa_models.text.tokenization import SubwordTokenizer, Tokenizer
from absa_models.training.concepts import add_concepts
from absa_models.training.config import TrainConfig, apply_settings
from absa_models.training.glyphs import add_fusion_layer, find_fonts
from absa_models.training.pretrained import load_pretrained_encoder, project_embeddings
from absa_models.training.topics import initialize_topic_vectors, list_topics
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, resolve_safety_flag

log = logging.getLogger(__name__)

SUBWORD_CONV = "subword-conv"
_INITIAL_SAFETY_THRESHOLD = 0.3
DEFAULT_ENCODERS: dict[tuple[str, ...], str] = {
    ("zh",): "google-bert/bert-base-chinese",
    ("en",): "FacebookAI/roberta-base",
}
MULTILINGUAL_ENCODER = "FacebookAI/xlm-roberta-base"
_MAX_SPAN_LENGTH = 24
_DEFAULT_WINDOW_LENGTH = 126


def initialize_model(
    config: TrainConfig, rows: Sequence[LabelledExample], keep_categories: bool = True
) -> tuple[ModelSpec, Tokenizer, Network]:
    """Return the spec, tokenizer and network to train on `rows`.

    If `keep_categories` is false, a `config.start_from` model drops the categories that do not occur in `rows`.
    """
    languages = _detect_training_languages(rows)
    architecture = get_architecture(config.arch)
    opinions = [opinion for row in rows for opinion in row.opinions or ()]
    categories: list[str] = []
    if architecture.learns_categories:
        categories = sorted({opinion.category for opinion in opinions if opinion.category})
    classifies_reviews = architecture.learns_reviews and any(row.polarity for row in rows)
    if config.start_from:
        spec, tokenizer, network = _load_for_fine_tuning(config, rows, languages, categories, classifies_reviews)
        if not keep_categories and isinstance(network, SpanPair):
            network.select_categories([spec.categories.index(name) for name in categories])
            spec = dataclasses.replace(spec, categories=categories)
        return spec, tokenizer, network

    default_settings = architecture.Settings()
    default_encoder = DEFAULT_ENCODERS.get(tuple(languages), MULTILINGUAL_ENCODER)
    encoder_name = config.encoder
    if not encoder_name:
        encoder_name = f"{TABLE}:{default_encoder}" if isinstance(default_settings, SenticSettings) else default_encoder
    encoder_type, _, embedding_source = encoder_name.partition(":")
    if encoder_type in (CONV, SUBWORD_CONV):
        settings, conv_settings = apply_settings(config.settings, default_settings, ConvSettings())
        if encoder_type == CONV:
            encoder, tokenizer = _build_conv_encoder(rows, conv_settings, embedding_source)
        else:
            encoder, tokenizer = _build_subword_conv_encoder(conv_settings, embedding_source or default_encoder)
    else:
        (settings,) = apply_settings(config.settings, default_settings)
        if encoder_type == TABLE:
            encoder, tokenizer = _build_table_encoder(embedding_source or default_encoder)
        else:
            encoder, tokenizer = load_pretrained_encoder(encoder_name)
    if config.layers:
        _truncate_layers(encoder, config.layers)
    if isinstance(settings, AsfGtsSettings):
        if not any(opinion.aspect and opinion.opinion for opinion in opinions):
            raise AbsaError(
                f"{config.arch} requires labels with both an aspect span and an opinion span, "
                "but the training data has none. Use --arch span-pair."
            )
        tokenizer = WordBoundaryTokenizer(tokenizer)
    encoder, tokenizer, settings = _add_external_features(encoder, tokenizer, settings, languages)
    spec = ModelSpec(
        config.arch,
        encoder.get_config(),
        dataclasses.asdict(settings),
        languages,
        categories,
        config.window or _DEFAULT_WINDOW_LENGTH,
        classifies_reviews,
        role=architecture.role.value,
        judges_opinions=not (isinstance(settings, AsfGtsSettings) and settings.labels == "pairs"),
    )
    spec = _add_topics_and_safety(spec, rows)
    network = build_network(spec, encoder)
    if isinstance(network, SpanPair) and spec.topics and network.settings.topic_encoder:
        initialize_topic_vectors(network, spec.topics, network.settings.topic_encoder)
    return spec, tokenizer, network


def _add_topics_and_safety(spec: ModelSpec, rows: Sequence[LabelledExample]) -> ModelSpec:
    """Return `spec` with the new topics of `rows`, and with a safety threshold if `rows` has a safety issue."""
    known_topics = set(spec.topics)
    new_topics = [name for name in list_topics(rows) if name not in known_topics]
    has_safety_issues = any(map(resolve_safety_flag, rows))
    if not spec.settings.get("opinion_width"):
        if new_topics or has_safety_issues:
            log.warning(
                "This %s model has no head for topics and safety issues, so those labels are unused.", spec.arch
            )
        return spec
    if has_safety_issues and spec.safety_threshold is None:
        spec = dataclasses.replace(spec, safety_threshold=_INITIAL_SAFETY_THRESHOLD)
    return dataclasses.replace(spec, topics=spec.topics + new_topics)


def _detect_training_languages(rows: Sequence[LabelledExample]) -> list[str]:
    """Return the sorted languages that each make up at least 5% of a sample of `rows`."""
    stride = len(rows) // 5000 + 1
    counts = Counter(detect_languages([row.text for row in rows[::stride]]).tolist())
    del counts[NO_LANGUAGE]
    languages = sorted(language for language, count in counts.items() if count >= 0.05 * counts.total())
    if not languages:
        raise AbsaError("the training texts have no words.")
    return languages


def _truncate_layers(encoder: Encoder, layer_count: int) -> None:
    """Keep only the lowest `layer_count` layers of `encoder`."""
    if not isinstance(encoder, PretrainedEncoder) or not hasattr(getattr(encoder.model, "encoder", None), "layer"):
        raise AbsaError("--layers requires an encoder with BERT's layer structure. Omit it, or change --encoder.")
    del encoder.model.encoder.layer[layer_count:]
    encoder.model.config.num_hidden_layers = len(encoder.model.encoder.layer)


def freeze_layers(network: Network, layer_count: int) -> None:
    """Freeze the embeddings and the lowest `layer_count` layers of each pretrained encoder, unless it is 0."""
    if not layer_count:
        return
    models = [child.model for child in network.modules() if isinstance(child, PretrainedEncoder)]
    if not models:
        raise AbsaError("--frozen-layers requires a pretrained Transformer as the encoder.")
    for model in models:
        for name, module in model.named_modules():
            # ALBERT's layers share one set of weights, which has the index 0.
            layer_match = re.search(r"\.(\d+)\.", name)
            if name.startswith("embeddings.") or (layer_match and int(layer_match[1]) < layer_count):
                module.requires_grad_(False)
                if isinstance(module, nn.Dropout):
                    module.p = 0.0


def _add_external_features(
    encoder: Encoder, tokenizer: Tokenizer, settings: Any, languages: list[str]
) -> tuple[Encoder, Tokenizer, Any]:
    """Copy concepts or glyphs into `encoder`. The returned settings have file names in place of the paths read."""
    if isinstance(settings, SenticSettings) and settings.concepts:
        if isinstance(encoder, FusionEncoder):
            raise AbsaError("concepts cannot be added to ChineseBERT. Choose another --encoder.")
        path = Path(settings.concepts).expanduser()
        encoder, tokenizer = add_concepts(encoder, tokenizer, path, settings.n_related)
        return encoder, tokenizer, dataclasses.replace(settings, concepts=path.name)
    if isinstance(settings, BidafSettings):
        is_standard_encoder = type(encoder) is PretrainedEncoder
        if settings.fusion and "zh" in languages and is_standard_encoder and isinstance(tokenizer, SubwordTokenizer):
            fonts = find_fonts(settings.fonts)
            encoder, tokenizer = add_fusion_layer(encoder, tokenizer, fonts)
            return encoder, tokenizer, dataclasses.replace(settings, fonts=",".join(font.name for font in fonts))
        settings = dataclasses.replace(settings, fusion=isinstance(encoder, FusionEncoder), fonts="")
    return encoder, tokenizer, settings


def _build_table_encoder(embedding_source: str) -> tuple[Encoder, Tokenizer]:
    """Return an encoder with the mean-centred token embeddings of the pretrained model `embedding_source`."""
    source_encoder, tokenizer = load_pretrained_encoder(embedding_source)
    if isinstance(source_encoder, FusionEncoder):
        raise AbsaError(
            f"{embedding_source} is a ChineseBERT model, whose token embeddings cannot be used alone. "
            "Use --encoder table:NAME with a standard encoder."
        )
    embeddings = source_encoder.model.get_input_embeddings().weight.data
    encoder = TableEncoder(*embeddings.shape)
    encoder.vectors.weight.data.copy_(embeddings - embeddings.mean(0))
    return encoder, tokenizer


def _build_conv_encoder(
    rows: Sequence[LabelledExample], settings: ConvSettings, embedding_source: str
) -> tuple[Encoder, Tokenizer]:
    """Return a conv encoder for the characters of `rows`, initialized from `embedding_source` if it is not empty."""
    from absa_models.training.vocabulary import build_character_tokenizer, initialize_character_embeddings

    tokenizer = build_character_tokenizer(row.text for row in rows)
    encoder = ConvEncoder(len(tokenizer), settings)
    if embedding_source:
        source_encoder, source_tokenizer = load_pretrained_encoder(embedding_source)
        source_embeddings = source_encoder.model.get_input_embeddings().weight.data
        initialize_character_embeddings(encoder.characters.weight.data, tokenizer, source_embeddings, source_tokenizer)
    return encoder, tokenizer


def _build_subword_conv_encoder(settings: ConvSettings, embedding_source: str) -> tuple[Encoder, Tokenizer]:
    """Return a conv encoder over the tokens of the pretrained `embedding_source`, initialized from its embeddings."""
    source_encoder, tokenizer = load_pretrained_encoder(embedding_source)
    if isinstance(source_encoder, FusionEncoder):
        raise AbsaError(f"{embedding_source} is a ChineseBERT model. Use --encoder conv:{embedding_source}.")
    source_embeddings = source_encoder.model.get_input_embeddings().weight.data
    encoder = ConvEncoder(len(source_embeddings), settings)
    embeddings = encoder.characters.weight.data
    projected = project_embeddings(source_embeddings, embeddings.shape[1]) * embeddings.std()
    embeddings[:, : projected.shape[1]] = projected
    return encoder, tokenizer


def resolve_start_directory(config: TrainConfig, languages: list[str]) -> Path:
    """Return the model directory that `config.start_from` names for data in `languages`."""
    if config.start_from != "bundled":
        return Path(str(config.start_from))
    directory = BUNDLED_DIRECTORY / "+".join(languages)
    if not directory.is_dir():
        raise AbsaError(
            f"--start-from bundled requires data in either zh or en, but the data is in {', '.join(languages)}."
        )
    return directory


def _load_for_fine_tuning(
    config: TrainConfig,
    rows: Sequence[LabelledExample],
    languages: list[str],
    categories: list[str],
    classifies_reviews: bool,
) -> tuple[ModelSpec, Tokenizer, Network]:
    """Return the `config.start_from` model, resized for new `categories` and for longer spans in `rows`."""
    directory = resolve_start_directory(config, languages)
    base_spec = ModelSpec.read(directory)
    if base_spec.arch != config.arch:
        raise AbsaError(f"{config.start_from} is a {base_spec.arch} model. Use --arch {base_spec.arch}.")
    if config.settings:
        raise AbsaError(f"--start-from {config.start_from} determines the settings. Omit --set.")
    tokenizer = load_tokenizer(directory)
    settings = dict(base_spec.settings)
    if "longest_span" in settings:
        span_length = min(_compute_max_span_length(rows, tokenizer), _MAX_SPAN_LENGTH)
        settings["longest_span"] = max(settings["longest_span"], span_length)
    spec = ModelSpec(
        base_spec.arch,
        base_spec.encoder,
        settings,
        sorted({*base_spec.languages, *languages}),
        base_spec.categories + [name for name in categories if name not in base_spec.categories],
        config.window or base_spec.window,
        base_spec.judges_reviews or classifies_reviews,
        complaint_share=base_spec.complaint_share,
        role=base_spec.role,
        judges_opinions=base_spec.judges_opinions,
        topics=base_spec.topics,
        safety_threshold=base_spec.safety_threshold,
    )
    spec = _add_topics_and_safety(spec, rows)
    network = build_network(spec)
    state_dict = network.state_dict()
    for name, weight in load_network(directory).state_dict().items():
        state_dict[name][: len(weight)] = weight
    return spec, tokenizer, network


def _compute_max_span_length(rows: Sequence[LabelledExample], tokenizer: Tokenizer) -> int:
    """Return the token count of the longest aspect or opinion span in `rows`, or 0 if there is none."""
    terms: set[str] = set()
    for row in rows:
        for opinion in row.opinions or ():
            terms.update(row.text[slice(*span)] for span in (opinion.aspect, opinion.opinion) if span)
    return int(np.diff(tokenizer(list(terms)).text_offsets).max(initial=0))
