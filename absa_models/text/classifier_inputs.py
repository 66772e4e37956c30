"""The inputs of a polarity model: windows of a review, each paired with an aspect for an aspect-polarity model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from absa_models.arrays import Array, compute_offsets, concatenate_ranges
from absa_models.spec import ModelSpec, Role
from absa_models.text.category_names import verbalize_category
from absa_models.text.tokenization import Tokenizer, Tokens
from absa_models.text.windows import batch_by_length, compute_padded_lengths, make_windows, pad_windows
from absa_schemas.labels import POLARITIES, LabelledExample

INPUT_NAMES = ("ids", "mask", "aspect_ids", "aspect_mask", "position")
"""The inputs of an aspect-polarity network, in order. The other roles take the first two.

ids, mask: (batch, n). aspect_ids, aspect_mask: (batch, m), also enclosed in CLS and SEP tokens.
position: (batch, 2), the indices in `ids` of the aspect's first and last token, or 0 if it has no span.
"""
MAX_ASPECT_TOKENS = 16
_MAX_CONTEXT_TOKENS = 512 - 3 - MAX_ASPECT_TOKENS
"""The context, the aspect and three special tokens must fit in BERT's 512 positions."""


@dataclass(frozen=True)
class ClassifierInputs:
    """Tokenized examples with one row for each window. An example that covers a whole long text has several rows.

    example_indices: (rows,). starts, lengths: (rows, 1), the window's range in the flat `ids`, or (rows, 2) with
    the aspect's range in the second column.
    """

    tokenizer: Tokenizer
    ids: Array
    example_count: int
    example_indices: Array
    starts: Array
    lengths: Array
    position: Array | None = None

    def iter_batches(self, batch_tokens: int, pad_to_multiple_of: int) -> Iterator[tuple[Array, list[Array]]]:
        """Yield the row indices and network inputs of each batch. A row's padding depends only on its own lengths."""
        padded_aspect_lengths = compute_padded_lengths(self.lengths[:, 1:], pad_to_multiple_of).sum(axis=1)
        for padded_aspect_length in np.unique(padded_aspect_lengths):
            group_indices = np.flatnonzero(padded_aspect_lengths == padded_aspect_length)
            for batch_indices, _ in batch_by_length(self.lengths[group_indices, 0], batch_tokens, pad_to_multiple_of):
                row_indices = group_indices[batch_indices]
                yield row_indices, self.build_arrays(row_indices, pad_to_multiple_of)

    def build_arrays(self, row_indices: Array, pad_to_multiple_of: int = 1) -> list[Array]:
        """Return the padded network inputs for `row_indices`, in the order of `INPUT_NAMES`."""
        arrays: list[Array] = []
        for starts, lengths in zip(self.starts[row_indices].T, self.lengths[row_indices].T, strict=True):
            padded_length = compute_padded_lengths(lengths, pad_to_multiple_of).max()
            arrays += pad_windows(self.tokenizer, self.ids, starts, lengths, padded_length)
        if self.position is not None:
            arrays.append(self.position[row_indices])
        return arrays


def build_review_inputs(texts: Sequence[str], tokenizer: Tokenizer, window: int) -> ClassifierInputs:
    """Return inputs with one example for each of `texts`."""
    tokens = tokenizer(texts)
    windows = make_windows(texts, tokens, window)
    return ClassifierInputs(
        tokenizer, tokens.ids, len(texts), windows.text_indices, windows.start[:, None], windows.lengths[:, None]
    )


def build_aspect_inputs(
    texts: Sequence[str],
    text_indices: Array,
    spans: Array,
    aspect_names: Sequence[str],
    tokenizer: Tokenizer,
    window: int,
) -> ClassifierInputs:
    """Return inputs with one example for each aspect.

    text_indices: (aspects,), indices into `texts`. spans: (aspects, 2), in code points.
    An aspect with a span is paired with the window that owns the span. An aspect whose span is (-1, -1) is
    represented by its entry in `aspect_names`, and is paired with every window of its text.
    """
    # The distinct names are tokenized as additional texts.
    index_by_name = {name: index for index, name in enumerate(dict.fromkeys(aspect_names), len(texts))}
    texts_and_names = [*texts, *index_by_name]
    tokens = tokenizer(texts_and_names)
    windows = make_windows(texts_and_names, tokens, min(window, _MAX_CONTEXT_TOKENS))
    aspect_starts, aspect_stops = _find_token_ranges(texts_and_names, tokens, text_indices, spans)
    has_span = aspect_starts < aspect_stops
    name_indices = np.array([index_by_name[name] for name in aspect_names], dtype=np.int64)
    aspect_starts = np.where(has_span, aspect_starts, tokens.text_offsets[name_indices])
    aspect_stops = np.where(has_span, aspect_stops, tokens.text_offsets[name_indices + 1])

    first_windows = windows.text_indices.searchsorted(text_indices)
    stop_windows = windows.text_indices.searchsorted(text_indices, "right")
    owner_windows = windows.owned_start.searchsorted(aspect_starts, "right") - 1
    window_counts = np.where(has_span, 1, stop_windows - first_windows)
    window_indices = concatenate_ranges(np.where(has_span, owner_windows, first_windows), window_counts)
    example_indices = np.repeat(np.arange(len(text_indices)), window_counts)

    aspect_starts, aspect_stops = aspect_starts[example_indices], aspect_stops[example_indices]
    aspect_lengths = np.minimum(aspect_stops - aspect_starts, MAX_ASPECT_TOKENS)
    window_starts = windows.start[window_indices]
    clipped_stops = np.minimum(aspect_stops, windows.stop[window_indices])
    position = np.stack([aspect_starts + 1, clipped_stops], axis=1) - window_starts[:, None]
    return ClassifierInputs(
        tokenizer,
        tokens.ids,
        len(text_indices),
        example_indices,
        np.stack([window_starts, aspect_starts], axis=1),
        np.stack([windows.lengths[window_indices], aspect_lengths], axis=1),
        position * has_span[example_indices, None],
    )


def _find_token_ranges(texts: Sequence[str], tokens: Tokens, text_indices: Array, spans: Array) -> tuple[Array, Array]:
    """Return the flat start and stop indices of the tokens that overlap each span. The range is empty if none does."""
    text_character_offsets = compute_offsets([len(text) for text in texts])
    token_character_offsets = tokens.compute_character_offsets(texts)
    flat_spans = np.maximum(spans, 0) + text_character_offsets[text_indices, None]
    starts = (tokens.ends + token_character_offsets).searchsorted(flat_spans[:, 0], "right")
    stops = (tokens.starts + token_character_offsets).searchsorted(flat_spans[:, 1])
    return starts, stops


def build_labelled_inputs(
    examples: Sequence[LabelledExample], tokenizer: Tokenizer, spec: ModelSpec
) -> tuple[ClassifierInputs, Array]:
    """Return the inputs that `examples` have labels for in `spec.role`, and the labels as indices into POLARITIES."""
    if spec.role == Role.REVIEW:
        polarities = [example.polarity for example in examples if example.polarity]
        inputs = build_review_inputs([example.text for example in examples if example.polarity], tokenizer, spec.window)
    else:
        polarities = []
        text_indices = []
        spans = []
        aspect_names = []
        for text_index, example in enumerate(examples):
            for opinion in example.opinions or ():
                polarities.append(opinion.polarity)
                text_indices.append(text_index)
                # An implicit aspect is represented by its opinion span.
                spans.append(opinion.aspect or opinion.opinion or (-1, -1))
                aspect_names.append(verbalize_category(opinion.category, example.text))
        inputs = build_aspect_inputs(
            [example.text for example in examples],
            np.array(text_indices, dtype=np.int64),
            np.array(spans, dtype=np.int64).reshape(-1, 2),
            aspect_names,
            tokenizer,
            spec.window,
        )
    return inputs, np.array([POLARITIES.index(polarity) for polarity in polarities], dtype=np.int64)
