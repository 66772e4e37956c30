"""Export and import of doccano's JSON Lines format with relations.

doccano's spans have no attributes, so a category, a topic or a safety flag is an extra span over its opinion. It
returns unknown keys of a record unchanged, but does not export whether a record was approved.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from absa_jobs.labels.offsets import (
    UTF16_UNITS,
    OffsetUnit,
    SpansByUnit,
    decode_spans,
    encode_utf16_offset,
    select_plausible_units,
)
from absa_jobs.labels.span_annotations import (
    ASPECT,
    LABEL_COLORS,
    NO_TOPIC_LABEL,
    SAFETY_LABELS,
    PreAnnotatedReview,
    SpanAnnotation,
    build_annotation,
    convert_annotations_to_opinions,
    convert_opinions_to_annotations,
    parse_polarity,
    parse_safety_label,
    parse_topic_label,
)
from absa_jobs.storage.hashing import hash_values
from absa_schemas.labels import LabelledExample, Span

REVIEWED_LABEL = "reviewed"
"""The label with which an annotator accepts a record without changing it."""
_OPINION_RELATION = "has opinion"
_ATTRIBUTE_RELATION = "applies to"
_ATTRIBUTE_COLOR = "#6b5b95"
_PREDICTION_KEY = "absa_prediction"

type Record = dict[str, Any]


def build_export_files(
    reviews: Sequence[PreAnnotatedReview], categories: Sequence[str], topics: Sequence[str], in_utf16: bool
) -> dict[str, str]:
    """Return the contents by file name: the pre-annotated `reviews` and the label types."""
    attribute_labels = [
        REVIEWED_LABEL,
        *SAFETY_LABELS.values(),
        *(f"category: {category}" for category in categories),
        *(f"topic: {topic}" for topic in dict.fromkeys([NO_TOPIC_LABEL, *topics])),
    ]
    records = [_build_record(review, in_utf16) for review in reviews]
    relation_colors = dict.fromkeys([_OPINION_RELATION, _ATTRIBUTE_RELATION], LABEL_COLORS["neutral"])
    return {
        "examples.jsonl": "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records),
        "span-labels.json": _format_label_types(LABEL_COLORS | dict.fromkeys(attribute_labels, _ATTRIBUTE_COLOR)),
        "relation-labels.json": _format_label_types(relation_colors),
    }


def _format_label_types(colors: dict[str, str]) -> str:
    return json.dumps(
        [{"text": label, "background_color": color, "text_color": "#ffffff"} for label, color in colors.items()]
    )


def _build_record(review: PreAnnotatedReview, in_utf16: bool) -> Record:
    text = review.example.text
    annotations, index_pairs = convert_opinions_to_annotations(review.example.opinions or ())
    entities: list[Record] = []
    relations: list[Record] = []

    def add_entity(span: Span, label: str) -> None:
        start, end = (encode_utf16_offset(text, offset) if in_utf16 else offset for offset in span)
        entities.append({"id": len(entities), "label": label, "start_offset": start, "end_offset": end})

    def add_relation(from_id: int, to_id: int, relation_type: str) -> None:
        relations.append({"id": len(relations), "from_id": from_id, "to_id": to_id, "type": relation_type})

    for annotation in annotations:
        add_entity(annotation.span, annotation.polarity or ASPECT)
    for aspect_index, opinion_index in index_pairs:
        add_relation(aspect_index, opinion_index, _OPINION_RELATION)
    # A project that does not allow overlapping spans drops the attribute spans on import, which is not an edit.
    hashes = [_hash_annotations(entities, relations)]
    has_safety_flags = review.example.is_safety_issue is not None or any(
        "is_safety_issue" in annotation.attributes for annotation in annotations
    )
    for index, annotation in enumerate(annotations):
        is_shared_span = sum(other.span == annotation.span and not other.is_aspect for other in annotations) > 1
        for label in _format_attribute_labels(annotation):
            add_entity(annotation.span, label)
            if is_shared_span:
                add_relation(len(entities) - 1, index, _ATTRIBUTE_RELATION)
    prediction = {
        "hashes": [*hashes, _hash_annotations(entities, relations)],
        "in_utf16": in_utf16,
        "spans": sorted({_get_raw_span(entity) for entity in entities}),
        "has_safety_flags": has_safety_flags,
    }
    metadata = {"review_key": review.review_key, _PREDICTION_KEY: prediction}
    return {"text": text, **metadata, "entities": entities, "relations": relations}


def _format_attribute_labels(annotation: SpanAnnotation) -> list[str]:
    """Return the labels of the attributes of `annotation`. A false safety flag is implied by `has_safety_flags`."""
    attributes = annotation.attributes
    labels = [f"{name}: {attributes[name] or NO_TOPIC_LABEL}" for name in ("category", "topic") if name in attributes]
    return [*labels, SAFETY_LABELS[True]] if attributes.get("is_safety_issue") else labels


def _parse_attribute_label(label: str) -> tuple[str, object] | None:
    """Return the name and value of the attribute that `label` sets, or None if it sets none."""
    if (flag := parse_safety_label(label)) is not None:
        return "is_safety_issue", flag
    name, _, value = (part.strip() for part in label.partition(":"))
    if value and name.lower() == "topic":
        return "topic", parse_topic_label(value)
    return ("category", value) if value and name.lower() == "category" else None


def _get_raw_span(entity: Record) -> Span:
    return entity["start_offset"], entity["end_offset"]


def _hash_annotations(entities: Sequence[Record], relations: Sequence[Record]) -> str:
    """Return a hash that is independent of ids and order, which doccano changes."""
    spans = {entity["id"]: f"{entity['label']} {_get_raw_span(entity)}" for entity in entities}
    links = {f"{spans.get(relation['from_id'])} {spans.get(relation['to_id'])}" for relation in relations}
    return hash_values(*sorted(set(spans.values())), *sorted(links))


def is_unreviewed(record: Record, is_approved: bool) -> bool:
    """Return whether `record` has pre-annotations from `absa labels export` that nobody is known to have reviewed.

    `is_approved` declares that doccano exported only approved records.
    """
    if not record.get("review_key"):
        return False
    if "id" not in record:
        raise ValueError("it contains unreviewed predictions from `absa labels export`; export it from doccano")
    entities = record["entities"]
    if is_approved or not entities or any(map(_is_review_marker, entities)):
        return False
    prediction = record.get(_PREDICTION_KEY)
    return not prediction or _hash_annotations(entities, record.get("relations") or ()) in prediction["hashes"]


def _is_review_marker(entity: Record) -> bool:
    return bool(entity["label"].strip().lower() == REVIEWED_LABEL)


def decode_record_spans(record: Record) -> SpansByUnit:
    """Return the spans of the entities of `record` in code points, for each offset unit that fits the record."""
    text = record["text"]
    entities = [entity for entity in record["entities"] if not _is_review_marker(entity)]
    raw_spans = [_get_raw_span(entity) for entity in entities]
    spans_by_unit = decode_spans(text, raw_spans)
    if prediction := record.get(_PREDICTION_KEY):
        # A pre-annotated span that the annotator kept is in the unit of the export.
        export_spans = spans_by_unit.get(OffsetUnit.UTF16 if prediction["in_utf16"] else OffsetUnit.CODE_POINTS)
        kept_indices = [index for index, span in enumerate(raw_spans) if list(span) in prediction["spans"]]
        if export_spans:
            spans_by_unit = {
                unit: spans
                for unit, spans in spans_by_unit.items()
                if all(spans[index] == export_spans[index] for index in kept_indices)
            }
    return select_plausible_units(text, spans_by_unit)


def get_declared_units(doccano_offsets: str) -> frozenset[OffsetUnit] | None:
    """Return the units that the setting `doccano_offsets` allows, or None if they must be detected."""
    return {"utf-16": UTF16_UNITS, "code-points": frozenset(OffsetUnit) - UTF16_UNITS}.get(doccano_offsets)


def parse_record(record: Record, units: frozenset[OffsetUnit]) -> LabelledExample | None:
    """Return the labels of `record`, whose offsets are in one of `units`, or None if it has no spans.

    A record without spans is indistinguishable from one that no annotator has opened.
    """
    if not record["entities"]:
        return None
    text = record["text"]
    candidates = {spans for unit, spans in decode_record_spans(record).items() if unit in units}
    if not candidates:
        raise ValueError("its offsets do not fit the unit of the other records, or that of --doccano-offsets")
    if len(candidates) > 1:
        if "\r\n" in text:
            raise ValueError("it is ambiguous whether its offsets count CRLF as one character; label it with LF only")
        raise ValueError("the unit of its offsets after an emoji is ambiguous; pass --doccano-offsets")

    annotations = {}
    attribute_spans = {}
    entities = [entity for entity in record["entities"] if not _is_review_marker(entity)]
    for entity, span in zip(entities, candidates.pop(), strict=True):
        if attribute := _parse_attribute_label(entity["label"]):
            attribute_spans[entity["id"]] = span, attribute
        else:
            annotations[entity["id"]] = build_annotation(text, span, entity["label"])

    relations = []
    linked_targets: dict[object, list[SpanAnnotation]] = {}
    for relation in record.get("relations") or ():
        from_id, to_id = relation["from_id"], relation["to_id"]
        attribute_id, target_id = (from_id, to_id) if from_id in attribute_spans else (to_id, from_id)
        if attribute_id in attribute_spans and target_id in annotations:
            linked_targets.setdefault(attribute_id, []).append(annotations[target_id])
        else:
            relations.append((from_id, to_id, parse_polarity(relation.get("type") or "")))
    for entity_id, (span, attribute) in attribute_spans.items():
        for target in linked_targets.get(entity_id) or _find_attribute_targets(span, list(annotations.values())):
            target.set_attribute(*attribute)

    opinions = convert_annotations_to_opinions(annotations, relations)
    if (record.get(_PREDICTION_KEY) or {}).get("has_safety_flags"):
        opinions = tuple(replace(opinion, is_safety_issue=bool(opinion.is_safety_issue)) for opinion in opinions)
    return LabelledExample(text, opinions)


def _find_attribute_targets(span: Span, annotations: list[SpanAnnotation]) -> list[SpanAnnotation]:
    """Return the annotations to which the attribute at `span` applies. Opinions take precedence over aspects."""
    overlapping = [other for other in annotations if other.span[0] < span[1] and span[0] < other.span[1]]
    targets = [other for other in overlapping if not other.is_aspect] or overlapping
    targets = [other for other in targets if other.span == span] or targets
    if len({other.span for other in targets}) != 1:
        raise ValueError(f"the category, topic or safety span {list(span)} must overlap exactly one opinion")
    return targets
