"""Conversion between opinions and the span annotations and relations of labelling tools.

A span's label is `aspect` or its opinion's polarity. An opinion span without a relation has an implicit aspect.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from absa_schemas.labels import NO_TOPIC, POLARITIES, LabelledExample, Opinion, Span

ASPECT = "aspect"
LABEL_COLORS = {ASPECT: "#2a6fbb", "negative": "#c8372d", "neutral": "#8a8a8a", "positive": "#2e8b57"}
SAFETY_LABELS = {True: "safety issue", False: "no safety issue"}
NO_TOPIC_LABEL = "none"
_ATTRIBUTE_NAMES = ("category", "topic", "is_safety_issue")
_POLARITY_BY_ALIAS = {alias: polarity for polarity in POLARITIES for alias in (polarity, polarity[:3])}
_POLARITY_BY_ALIAS |= {"负面": "negative", "中性": "neutral", "正面": "positive"}


@dataclass(frozen=True)
class PreAnnotatedReview:
    """A warehouse review with the serving model's prediction, for export to a labelling tool."""

    review_key: str
    model_version: str
    example: LabelledExample


@dataclass
class SpanAnnotation:
    span: Span
    is_aspect: bool
    polarity: str | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    """The labelled values among the `Opinion` fields `category`, `topic` and `is_safety_issue`."""

    def set_attribute(self, name: str, value: object) -> None:
        """Set the attribute `name`. Raise ValueError if it already has another value."""
        if self.attributes.setdefault(name, value) != value:
            raise ValueError(f"the span {list(self.span)} has more than one value for {name}")


def parse_polarity(name: str) -> str | None:
    """Return the polarity for which `name` is an alias, or None."""
    return _POLARITY_BY_ALIAS.get(name.strip().lower())


def parse_safety_label(name: str) -> bool | None:
    """Return the flag for which `name` is the label in `SAFETY_LABELS`, or None."""
    return next((flag for flag, label in SAFETY_LABELS.items() if label == name.strip().lower()), None)


def parse_topic_label(name: str) -> str:
    """Return the topic `name`, or `NO_TOPIC` for `NO_TOPIC_LABEL`."""
    return NO_TOPIC if name.strip().lower() == NO_TOPIC_LABEL else name.strip()


def build_annotation(text: str, span: Span, label: str) -> SpanAnnotation:
    """Return the annotation of `span` in `text`. Raise ValueError for an unknown `label` or a blank `span`."""
    normalized_label = label.strip().lower()
    span_text = text[span[0] : span[1]]
    if normalized_label not in (ASPECT, "opinion") and not parse_polarity(normalized_label):
        raise ValueError(f"the label {label!r} is not aspect, opinion or a polarity")
    if not span_text.strip():
        raise ValueError(f"the span {list(span)} contains only whitespace")
    # Trim whitespace, which a double click often includes in the selection.
    start = span[0] + len(span_text) - len(span_text.lstrip())
    end = start + len(span_text.strip())
    return SpanAnnotation((start, end), normalized_label == ASPECT, parse_polarity(normalized_label))


def convert_annotations_to_opinions(
    annotations: Mapping[Any, SpanAnnotation], relations: Iterable[tuple[Hashable, Hashable, str | None]]
) -> tuple[Opinion, ...]:
    """Return the opinions that `annotations` describe.

    Each of `relations` has two keys of `annotations`, in either order, and an optional polarity.
    """
    triplets: list[tuple[SpanAnnotation | None, SpanAnnotation | None, str | None]] = []
    linked_ids = set()
    for from_id, to_id, polarity in relations:
        if from_id not in annotations or to_id not in annotations:
            raise ValueError(f"the relation from {from_id!r} to {to_id!r} references an unknown span")
        source, target = annotations[from_id], annotations[to_id]
        if source.is_aspect == target.is_aspect:
            raise ValueError(f"the relation from {from_id!r} to {to_id!r} does not join an aspect and an opinion")
        triplets.append((source, target, polarity) if source.is_aspect else (target, source, polarity))
        linked_ids |= {from_id, to_id}
    for annotation_id, annotation in annotations.items():
        if annotation_id not in linked_ids:
            triplets.append((annotation, None, None) if annotation.is_aspect else (None, annotation, None))
    return tuple(_build_opinion(*triplet) for triplet in triplets)


def _build_opinion(aspect: SpanAnnotation | None, opinion: SpanAnnotation | None, polarity: str | None) -> Opinion:
    polarity = polarity or next((span.polarity for span in (opinion, aspect) if span and span.polarity), None)
    if not polarity:
        raise ValueError("an opinion has no polarity" if opinion else "an aspect is linked to no opinion")
    attributes = (aspect.attributes if aspect else {}) | (opinion.attributes if opinion else {})
    return Opinion(aspect.span if aspect else None, opinion.span if opinion else None, polarity, **attributes)


def convert_opinions_to_annotations(opinions: Iterable[Opinion]) -> tuple[list[SpanAnnotation], list[tuple[int, int]]]:
    """Return the distinct annotations of `opinions`, and the relations as (aspect index, opinion index) pairs."""
    annotations: list[SpanAnnotation] = []
    index_pairs = []

    def add_annotation(annotation: SpanAnnotation) -> int:
        if annotation not in annotations:
            annotations.append(annotation)
        return annotations.index(annotation)

    implicit_annotations = []
    for opinion in opinions:
        if not opinion.opinion:
            continue
        attributes = {name: value for name in _ATTRIBUTE_NAMES if (value := getattr(opinion, name)) is not None}
        annotation = SpanAnnotation(opinion.opinion, False, opinion.polarity, attributes)
        if opinion.aspect:
            opinion_index = add_annotation(annotation)
            index_pairs.append((add_annotation(SpanAnnotation(opinion.aspect, True)), opinion_index))
        else:
            # Only an annotation without a relation has an implicit aspect, so it is never shared.
            implicit_annotations.append(annotation)
    return annotations + implicit_annotations, index_pairs
