"""The inference engine for an extractor: tokenization, windowing, batching, execution and decoding."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from absa_models.arrays import Array
from absa_models.backends.batching import Backend, OutputBatch, run_batches
from absa_models.inference.decoding import OpinionArrays, ReviewArrays, decode_opinions
from absa_models.spec import ModelSpec
from absa_models.text.tokenization import Tokenizer, Tokens
from absa_models.text.windows import Windows, batch_by_length, make_windows, pad_windows


@dataclass(frozen=True)
class Extractor:
    """A loaded opinion extraction model."""

    spec: ModelSpec
    tokenizer: Tokenizer
    backend: Backend

    def extract_opinions(self, texts: Sequence[str]) -> tuple[OpinionArrays, ReviewArrays]:
        """Return the opinions in `texts`, whose `score` is the confidence, and each text's own outputs."""
        tokens = self.tokenizer(texts)
        windows = make_windows(texts, tokens, self.spec.window)
        return self.decode_outputs(tokens, windows, self.run_network(tokens, windows))

    def run_network(self, tokens: Tokens, windows: Windows) -> list[OutputBatch]:
        """Batch `windows` by length and return the network outputs of each batch."""
        lengths = windows.lengths
        batch_plan = batch_by_length(lengths, self.backend.batch_tokens, self.backend.pad_to_multiple_of)
        batches = (
            (indices, pad_windows(self.tokenizer, tokens.ids, windows.start[indices], lengths[indices], padded_length))
            for indices, padded_length in batch_plan
        )
        return run_batches(self.backend, batches)

    def decode_outputs(
        self, tokens: Tokens, windows: Windows, batches: Iterable[OutputBatch], keep_overlapping: bool = False
    ) -> tuple[OpinionArrays, ReviewArrays]:
        """Decode `batches` into opinions with calibrated scores, and each text's own outputs."""
        outputs = concatenate_outputs(batches, len(windows.text_indices))
        text_count = len(tokens.text_offsets) - 1
        opinions = decode_opinions(
            outputs, windows, tokens, self.spec.threshold, self.spec.complaint_share, keep_overlapping
        )
        opinions = replace(opinions, score=apply_calibration(opinions.score, *self.spec.calibration))

        if self.spec.judges_reviews:
            weighted_logits = outputs["review"] * windows.lengths[:, None]
            polarities = _select_polarities(text_count, windows.text_indices, weighted_logits)
        else:
            polarities = aggregate_review_polarity(text_count, opinions)
        safety_probabilities = np.zeros(text_count)
        np.maximum.at(safety_probabilities, windows.text_indices, outputs["review_safety"])
        np.maximum.at(safety_probabilities, opinions.text, opinions.safety)
        return opinions, ReviewArrays(polarities, safety_probabilities)


def concatenate_outputs(batches: Iterable[OutputBatch], window_count: int) -> dict[str, Array]:
    """Join the `ExtractorOutputs` of all `batches`. In the result, `window` and `review` refer to all windows."""
    # The empty first elements give each required output its shape and dtype when there is no batch.
    pair_outputs: dict[str, list[Array]] = {
        "window": [np.zeros(0, int)],
        "positions": [np.zeros((0, 4), int)],
        "score": [np.zeros(0)],
        "polarity": [np.zeros((0, 3))],
        "category": [np.zeros(0, int)],
    }
    window_outputs = {"review": np.zeros((window_count, 3)), "review_safety": np.zeros(window_count)}
    for window_indices, outputs in batches:
        for name, array in outputs.items():
            if name in window_outputs:
                window_outputs[name][window_indices] = array
            else:
                pair_outputs.setdefault(name, []).append(window_indices[array] if name == "window" else array)
    return {name: np.concatenate(arrays) for name, arrays in pair_outputs.items()} | window_outputs


def aggregate_review_polarity(text_count: int, opinions: OpinionArrays) -> Array:
    """Return each text's index into POLARITIES, from the score-weighted polarities of its `opinions`."""
    return _select_polarities(text_count, opinions.text, opinions.polarity * opinions.score[:, None])


def _select_polarities(text_count: int, text_indices: Array, class_scores: Array) -> Array:
    """Return the argmax of each text's summed `class_scores`, (rows, 3), or neutral if the sums are all zero."""
    total_scores = np.zeros((text_count, 3))
    np.add.at(total_scores, text_indices, class_scores)
    return np.where(total_scores.any(axis=1), total_scores.argmax(axis=1), 1)


def compute_logit(score: Array) -> Array:
    score = np.clip(score, 1e-6, 1 - 1e-6)
    logit: Array = np.log(score / (1 - score))
    return logit


def apply_calibration(score: Array, slope: float, intercept: float) -> Array:
    """Return the confidence for each `score`, by Platt scaling."""
    confidence: Array = 1 / (1 + np.exp(-(slope * compute_logit(score) + intercept)))
    return confidence
