"""Training examples whose labels are a model's probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from absa_models.arrays import Array
from absa_models.inference.decoding import OpinionArrays, ReviewArrays
from absa_models.spec import ModelSpec
from absa_schemas.labels import POLARITIES, LabelledExample, Opinion, resolve_safety_flag

_MAX_SOFT_CATEGORIES = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class SoftOpinion(Opinion):
    """An opinion that a teacher predicted."""

    soft_label: Sequence[float]
    """The probability that the opinion exists with each polarity."""
    category_probabilities: Mapping[str, float] | None = field(default=None, hash=False)
    safety_probability: float | None = None
    embedding: Array | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class SoftExample(LabelledExample):
    """A text with a teacher's predictions."""

    safety_probability: float | None = None


def get_soft_label(opinion: Opinion) -> Sequence[float]:
    """Return the probability of `opinion` for each polarity, which is one-hot for a hard label."""
    if isinstance(opinion, SoftOpinion):
        return opinion.soft_label
    return [polarity == opinion.polarity for polarity in POLARITIES]


def get_confidence(opinion: Opinion) -> float:
    """Return the probability that `opinion` exists with any polarity."""
    return sum(get_soft_label(opinion))


def get_category_probabilities(opinion: Opinion) -> Mapping[str, float]:
    if isinstance(opinion, SoftOpinion) and opinion.category_probabilities:
        return opinion.category_probabilities
    return {opinion.category: 1.0} if opinion.category else {}


def get_safety_probability(labelled: Opinion | LabelledExample) -> float | None:
    """Return the probability that an opinion or a review reports a safety issue, or None if that is unlabelled."""
    if isinstance(labelled, SoftOpinion | SoftExample) and labelled.safety_probability is not None:
        return labelled.safety_probability
    flag = labelled.is_safety_issue if isinstance(labelled, Opinion) else resolve_safety_flag(labelled)
    return None if flag is None else float(flag)


def build_soft_examples(
    spec: ModelSpec, texts: Sequence[str], predictions: OpinionArrays, reviews: ReviewArrays
) -> list[LabelledExample]:
    """Return `texts` as training rows, with soft labels from the `predictions` of the extractor of `spec`."""
    opinions_by_text: list[list[SoftOpinion]] = [[] for _ in texts]
    categories = [*spec.categories, None]
    soft_labels = (predictions.polarity * predictions.score[:, None]).tolist()
    category_probabilities = _list_category_probabilities(spec, predictions)
    safety_threshold = spec.safety_threshold
    safety_probabilities = predictions.safety.tolist()
    for index, (text_index, label) in enumerate(zip(predictions.text.tolist(), predictions.to_labels(), strict=True)):
        opinion = SoftOpinion(
            label.aspect,
            label.opinion,
            label.polarity,
            categories[predictions.category[index]],
            soft_label=soft_labels[index],
            category_probabilities=category_probabilities[index],
            safety_probability=None if safety_threshold is None else safety_probabilities[index],
            embedding=predictions.embedding[index] if spec.topics else None,
        )
        opinions_by_text[text_index].append(opinion)
    return [
        SoftExample(
            text,
            tuple(opinions),
            POLARITIES[polarity] if spec.judges_reviews else None,
            None if safety_threshold is None else safety >= safety_threshold,
            None if safety_threshold is None else safety,
        )
        for text, opinions, polarity, safety in zip(
            texts, opinions_by_text, reviews.polarity, reviews.safety.tolist(), strict=True
        )
    ]


def _list_category_probabilities(spec: ModelSpec, predictions: OpinionArrays) -> list[dict[str, float]]:
    """Return the most probable categories of each opinion. They are empty if the network gave no probabilities."""
    probabilities = predictions.category_probabilities[:, : len(spec.categories)]
    top_ids = np.argsort(-probabilities, axis=1)[:, :_MAX_SOFT_CATEGORIES]
    top_names = np.array(spec.categories, dtype=object)[top_ids].tolist()
    top_probabilities = np.take_along_axis(probabilities, top_ids, axis=1).tolist()
    return [dict(zip(names, values, strict=True)) for names, values in zip(top_names, top_probabilities, strict=True)]
