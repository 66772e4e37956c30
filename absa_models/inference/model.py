"""The `Model` API. Each distinct text is scored once, by the models for its language."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from absa_models.arrays import Array, compute_offsets
from absa_models.backends.batching import Backend
from absa_models.backends.devices import resolve_device
from absa_models.inference.decoding import OpinionArrays, ReviewArrays
from absa_models.inference.extractor import Extractor, aggregate_review_polarity
from absa_models.inference.model_resolution import ExtractorPaths, ModelSet, StoredModel, resolve_model_sets
from absa_models.inference.polarity_classifier import PolarityClassifier
from absa_models.spec import ModelSpec
from absa_models.text.language import NO_LANGUAGE, detect_languages
from absa_models.text.token_features import load_tokenizer
from absa_models.text.tokenization import Tokenizer
from absa_schemas.errors import AbsaError
from absa_schemas.labels import POLARITIES
from absa_schemas.predictions import OPINION, PREDICTION, Status

ModelComponents = tuple[ModelSpec, Tokenizer, Backend]
"""The constructor arguments of an `Extractor` or a `PolarityClassifier`."""
_CHARACTERS_PER_CHUNK = 250_000
"""Limits memory use, regardless of the input size."""


class Model:
    """The models for all languages. Each network is loaded lazily, for the first text in its language."""

    def __init__(self, model_sets: dict[str, ModelSet], device: str, threads: int) -> None:
        self._model_sets = model_sets
        self._device = resolve_device(device)
        self._threads = threads
        self._component_cache: dict[Path, ModelComponents] = {}

    def predict(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Return one record in the label format for each of `texts`, in order."""
        if isinstance(texts, str):
            raise TypeError("predict takes a list of texts: use predict([text]).")
        texts = list(texts)
        predictions = self.predict_arrow(texts).to_pylist()
        topic_languages = {language for language, models in self._model_sets.items() if models.extractor.spec.topics}
        return [
            _build_record(text, prediction, has_topics=prediction["language"] in topic_languages)
            for text, prediction in zip(texts, predictions, strict=True)
        ]

    def predict_arrow(self, texts: Iterable[str | None]) -> pa.StructArray:
        """Return one `PREDICTION` for each of `texts`, in order. A non-string value is treated as an empty text."""
        index_by_text: dict[str, int] = {}
        inverse_indices = [
            index_by_text.setdefault(text if isinstance(text, str) else "", len(index_by_text)) for text in texts
        ]
        unique_texts = np.array(list(index_by_text), dtype=object)
        chunk_ids = np.cumsum([len(text) + 1 for text in unique_texts]) // _CHARACTERS_PER_CHUNK
        prediction_arrays = [pa.array([], PREDICTION)]
        index_arrays = [np.zeros(0, int)]
        for chunk_indices in np.split(np.arange(len(unique_texts)), np.flatnonzero(np.diff(chunk_ids)) + 1):
            languages = detect_languages(unique_texts[chunk_indices].tolist())
            for language in set(languages):
                text_indices = chunk_indices[languages == language]
                index_arrays.append(text_indices)
                prediction_arrays.append(self._predict_texts(unique_texts[text_indices].tolist(), language))
        prediction_indices = np.argsort(np.concatenate(index_arrays))
        return pa.concat_arrays(prediction_arrays).take(prediction_indices[inverse_indices])

    def _predict_texts(self, texts: list[str], language: str) -> pa.StructArray:
        """Return one `PREDICTION` for each of `texts`, which are all in `language`."""
        if language not in self._model_sets:
            status = Status.NO_WORDS if language == NO_LANGUAGE else Status.UNSUPPORTED_LANGUAGE
            empty_prediction = pa.scalar({"language": language, "status": status, "opinions": []}, PREDICTION)
            return pa.repeat(empty_prediction, len(texts))
        model_set = self._model_sets[language]
        opinions, reviews = Extractor(*self._get_components(model_set.extractor)).extract_opinions(texts)
        if model_set.aspect:
            opinions = PolarityClassifier(*self._get_components(model_set.aspect)).classify_aspects(texts, opinions)
            if not model_set.extractor.spec.judges_reviews:
                reviews = replace(reviews, polarity=aggregate_review_polarity(len(texts), opinions))
        if model_set.review:
            classifier = PolarityClassifier(*self._get_components(model_set.review))
            reviews = replace(reviews, polarity=classifier.classify_reviews(texts))
        return _build_predictions(model_set, opinions, reviews, language)

    def _get_components(self, stored_model: StoredModel) -> ModelComponents:
        """Return the components of `stored_model`, loading them on first use."""
        if stored_model.directory not in self._component_cache:
            self._component_cache[stored_model.directory] = load_components(stored_model, self._device, self._threads)
        return self._component_cache[stored_model.directory]


def load_components(stored_model: StoredModel, device: str = "auto", threads: int = 0) -> ModelComponents:
    """Return the spec, tokenizer and backend of `stored_model`."""
    try:
        tokenizer = load_tokenizer(stored_model.directory)
    except Exception as error:  # The tokenizers library raises plain Exception.
        raise AbsaError(f"the tokenizer in {stored_model.directory} is damaged; copy it again. ({error})") from error
    backend = _load_backend(stored_model, resolve_device(device), threads)
    return stored_model.spec, tokenizer, backend


def _load_backend(stored_model: StoredModel, device: str, threads: int) -> Backend:
    if device == "cpu" and stored_model.spec.has_graph:
        from absa_models.backends.onnx_backend import OnnxBackend

        return OnnxBackend(stored_model.directory, threads)
    try:
        from absa_models.backends.torch_backend import TorchBackend
        from absa_models.networks.weights import load_network

        return TorchBackend(load_network(stored_model.directory), device, threads)
    except ModuleNotFoundError as error:
        raise AbsaError(
            f"{stored_model.spec.arch} needs {error.name} on device {device}. "
            "In a clone of the project, run: pip install '.[torch]'"
        ) from None


def load(
    model: ExtractorPaths = None,
    *,
    aspect_model: str | Path | None = None,
    review_model: str | Path | None = None,
    device: str = "auto",
    threads: int = 0,
) -> Model:
    """Load `model`: an extractor directory, a sequence of them, or None for the bundled models.

    For the languages that they were trained on, `aspect_model` reclassifies the polarity of each extracted aspect,
    and `review_model` that of the whole review. `threads=0` uses every core.
    """
    return Model(resolve_model_sets(model, aspect_model=aspect_model, review_model=review_model), device, threads)


def _build_predictions(
    model_set: ModelSet, opinions: OpinionArrays, reviews: ReviewArrays, language: str
) -> pa.StructArray:
    """Return one `PREDICTION` with the status `SCORED` for each text of `reviews`."""
    text_count = len(reviews.polarity)
    polarities = pa.array(POLARITIES)
    spec = model_set.extractor.spec
    categories = pa.array([*spec.categories, None], pa.string())
    topics = pa.array([None, *spec.topics], pa.string())
    opinion_structs = pa.StructArray.from_arrays(
        [
            *_build_span_columns(opinions.aspect),
            *_build_span_columns(opinions.opinion),
            polarities.take(opinions.polarity.argmax(axis=1)),
            categories.take(opinions.category),
            *(column.astype(np.float32) for column in (opinions.score, *opinions.polarity.T)),
            topics.take(opinions.topic + 1),
            _build_safety_column(opinions.safety, spec.safety_threshold),
        ],
        type=OPINION,
    )
    list_offsets = compute_offsets(np.bincount(opinions.text, minlength=text_count))
    opinion_lists = pa.ListArray.from_arrays(list_offsets, opinion_structs)
    constant_columns = [pa.repeat(str(value), text_count) for value in (language, Status.SCORED, model_set.version)]
    safety_flags = _build_safety_column(reviews.safety, spec.safety_threshold)
    return pa.StructArray.from_arrays(
        [*constant_columns, polarities.take(reviews.polarity), opinion_lists, safety_flags], type=PREDICTION
    )


def _build_safety_column(probabilities: Array, threshold: float | None) -> pa.Array:
    """Return whether each of `probabilities` reaches `threshold`, or nulls if `threshold` is None."""
    if threshold is None:
        return pa.nulls(len(probabilities), pa.bool_())
    return pa.array(probabilities >= threshold, pa.bool_())


def _build_span_columns(spans: Array) -> list[pa.Array]:
    """Return the start and end columns of `spans`, with null for -1."""
    return [pa.array(column.astype(np.int32), mask=column < 0) for column in spans.T]


def _build_record(text: str, prediction: dict[str, Any], has_topics: bool) -> dict[str, Any]:
    """Return the `prediction` for `text` in the label format, without the keys that the model has no output for."""
    has_safety_flags = prediction["is_safety_issue"] is not None
    opinions = []
    for opinion in prediction["opinions"]:
        opinion_record = {
            "aspect": _get_span(opinion, "aspect"),
            "opinion": _get_span(opinion, "opinion"),
            "polarity": opinion["polarity"],
            "category": opinion["category"],
            "confidence": round(opinion["confidence"], 4),
        }
        if has_topics:
            opinion_record["topic"] = opinion["topic"]
        if has_safety_flags:
            opinion_record["is_safety_issue"] = opinion["is_safety_issue"]
        opinions.append(opinion_record)
    record = {"text": text, **prediction, "opinions": opinions}
    if not has_safety_flags:
        del record["is_safety_issue"]
    return record


def _get_span(opinion: dict[str, Any], prefix: str) -> list[int] | None:
    start = opinion[f"{prefix}_start"]
    return None if start is None else [start, opinion[f"{prefix}_end"]]
