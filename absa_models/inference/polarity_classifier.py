"""The inference engine for an aspect-polarity or review-polarity model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from absa_models.arrays import Array
from absa_models.backends.batching import Backend, run_batches
from absa_models.inference.decoding import OpinionArrays
from absa_models.spec import ModelSpec
from absa_models.text.classifier_inputs import ClassifierInputs, build_aspect_inputs, build_review_inputs
from absa_models.text.tokenization import Tokenizer


@dataclass(frozen=True)
class PolarityClassifier:
    """A loaded aspect-polarity or review-polarity model."""

    spec: ModelSpec
    tokenizer: Tokenizer
    backend: Backend

    def classify_reviews(self, texts: Sequence[str]) -> Array:
        """Return the polarity of each of `texts` as an index into POLARITIES."""
        inputs = build_review_inputs(texts, self.tokenizer, self.spec.window)
        polarities: Array = self.predict_probabilities(inputs).argmax(axis=1)
        return polarities

    def classify_aspects(self, texts: Sequence[str], opinions: OpinionArrays) -> OpinionArrays:
        """Return `opinions` with new polarities. All opinions on one aspect get the same polarity."""
        spans = np.where(opinions.aspect >= 0, opinions.aspect, opinions.opinion)
        # Each row of `aspects` is (text index, start, end).
        aspects, aspect_indices = np.unique(np.column_stack([opinions.text, spans]), axis=0, return_inverse=True)
        unique_text_indices, text_indices = np.unique(aspects[:, 0], return_inverse=True)
        texts_with_opinions = [texts[index] for index in unique_text_indices]
        aspect_names = [""] * len(text_indices)
        inputs = build_aspect_inputs(
            texts_with_opinions, text_indices, aspects[:, 1:], aspect_names, self.tokenizer, self.spec.window
        )
        return replace(opinions, polarity=self.predict_probabilities(inputs)[aspect_indices.ravel()])

    def predict_probabilities(self, inputs: ClassifierInputs) -> Array:
        """Return (examples, 3): the softmax of each example's mean logits, with windows weighted by length."""
        logits = np.zeros((len(inputs.example_indices), 3))
        batches = inputs.iter_batches(self.backend.batch_tokens, self.backend.pad_to_multiple_of)
        for row_indices, outputs in run_batches(self.backend, batches):
            logits[row_indices] = outputs["logits"]
        window_lengths = inputs.lengths[:, 0]
        example_lengths = np.bincount(inputs.example_indices, window_lengths, inputs.example_count)
        weights = window_lengths / example_lengths[inputs.example_indices]
        mean_logits = np.zeros((inputs.example_count, 3))
        np.add.at(mean_logits, inputs.example_indices, logits * weights[:, None])
        # A text with no tokens is classified as neutral.
        mean_logits[example_lengths == 0, 1] = 1.0
        exponentials = np.exp(mean_logits - mean_logits.max(axis=1, keepdims=True))
        probabilities: Array = exponentials / exponentials.sum(axis=1, keepdims=True)
        return probabilities
