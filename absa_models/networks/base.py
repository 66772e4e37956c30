"""The interface between the trainer and an architecture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NotRequired, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from absa_models.networks.encoders import Encoder
from absa_models.spec import Role
from absa_schemas.errors import AbsaError

UNLABELLED = -100


@dataclass(frozen=True)
class ExtractionBatch:
    """A batch of training windows for an extractor. An unknown class is `UNLABELLED`.

    Per window:
        ids, mask: (batch, n).
        labelled: (batch,), whether the window's opinions are labelled.
        review: (batch,), the review polarity.
        review_safety: (batch,), the probability that the window reports a safety issue.

    Per labelled opinion:
        window: (m,), the batch row.
        aspect, opinion: (m, 2), the first and last token position, or 0 for no span.
        polarity: (m,).
        soft_label: (m, 3), the probability that the opinion exists with each polarity. A gold label is one-hot.
        category_probabilities: (m, categories), zero if the category is unlabelled.
        topic: (m,), an index into the verdict classes followed by `ModelSpec.topics`.
        embedding: (m, TOPIC_EMBEDDING_SIZE), a teacher's topic embedding, or zero.
        safety: (m,), the probability that the opinion is a safety issue.
    """

    ids: Tensor
    mask: Tensor
    labelled: Tensor
    review: Tensor
    review_safety: Tensor
    window: Tensor
    aspect: Tensor
    opinion: Tensor
    polarity: Tensor
    soft_label: Tensor
    category_probabilities: Tensor
    topic: Tensor
    embedding: Tensor
    safety: Tensor


@dataclass(frozen=True)
class PolarityBatch:
    """A classifier's training batch. inputs: the tensors in `classifier_inputs.INPUT_NAMES`. polarity: (batch,)."""

    inputs: Sequence[Tensor]
    polarity: Tensor


class ExtractorOutputs(TypedDict):
    """An extractor's outputs for one batch. The keys are the output names of stored ONNX graphs."""

    window: Tensor
    """(pairs,), the batch row of each candidate aspect-opinion pair."""
    positions: Tensor
    """(pairs, 4), the first and last token of the aspect and of the opinion, 0 for no span."""
    score: Tensor
    """(pairs,)."""
    polarity: Tensor
    """(pairs, 3), probabilities."""
    category: Tensor
    """(pairs,), indices into `ModelSpec.categories`."""
    review: Tensor
    """(batch, 3), review polarity logits."""
    topic: NotRequired[Tensor]
    """(pairs,), indices into `ModelSpec.topics`, or -1 for a verdict that gives no reason."""
    embedding: NotRequired[Tensor]
    """(pairs, TOPIC_EMBEDDING_SIZE), unit vectors that are close for opinions of one topic."""
    safety: NotRequired[Tensor]
    """(pairs,), the probability of a safety issue."""
    review_safety: NotRequired[Tensor]
    """(batch,), the probability that the window reports a safety issue."""
    category_probabilities: NotRequired[Tensor]
    """(pairs, categories). Only a teacher returns it."""


class ClassifierOutputs(TypedDict):
    """A polarity classifier's outputs for one batch."""

    logits: Tensor
    """(batch, 3)."""


class Network(nn.Module):
    """The base class of all architectures.

    An extractor's `forward(ids, mask)` returns `ExtractorOutputs`, and its `compute_loss` takes an `ExtractionBatch`.
    """

    Settings: ClassVar[type]
    """A frozen dataclass with a default for each field."""
    format_1_settings: ClassVar[dict[str, Any]] = {}
    """The values of the settings that a format-1 `model.json` lacks."""
    role: ClassVar[Role] = Role.EXTRACTOR
    exportable: ClassVar[bool] = True
    """Whether `forward` can be traced to ONNX. A loop over time steps cannot."""
    learns_categories: ClassVar[bool] = False
    learns_reviews: ClassVar[bool] = False
    head_learning_rate: ClassVar[float] = 1e-3
    """The learning rate of all parameters outside the encoder."""
    uses_radam: ClassVar[bool] = False

    def __init__(self, encoder: Encoder, settings: Any, category_count: int) -> None:
        super().__init__()
        self.encoder = encoder

    def compute_loss(self, batch: Any) -> Tensor:
        raise NotImplementedError


class Classifier(Network):
    """A polarity classifier. `forward` takes `classifier_inputs.INPUT_NAMES` and returns `ClassifierOutputs`."""

    def compute_loss(self, batch: PolarityBatch) -> Tensor:
        logits = self(*batch.inputs)["logits"]
        return F.cross_entropy(logits.float(), batch.polarity)


def validate_settings(settings: Any, **allowed_values: Sequence[object]) -> None:
    """Raise AbsaError if a field of `settings` is invalid.

    A field in `allowed_values` must have one of those values. Any other int must be at least 1, and any other
    float must be in [0, 1).
    """
    for name, value in vars(settings).items():
        if name in allowed_values:
            choices = allowed_values[name]
            is_valid = value in choices
            if isinstance(choices, range):
                requirement = f"{choices[0]} to {choices[-1]}"
            else:
                requirement = " or ".join(map(str, choices))
        elif type(value) is int:
            is_valid = value >= 1
            requirement = "1 or more"
        else:
            is_valid = type(value) is not float or 0 <= value < 1
            requirement = "at least 0 and below 1"
        if not is_valid:
            raise AbsaError(f"setting {name} must be {requirement}, not {value!r}.")


def compute_word_mask(mask: Tensor) -> Tensor:
    """Return `mask` with the CLS and SEP token of each window set to false."""
    return F.pad(mask[:, 2:].float(), (1, 1)) > 0


def find_nonzero_indices(mask: Tensor) -> tuple[Tensor, ...]:
    """Return the indices where `mask` is true, as one tensor per dimension."""
    indices = mask.nonzero()
    # The exporter requires an upper bound that fits in 64 bits.
    torch._check(indices.shape[0] < 2**31)
    return indices.unbind(1)
