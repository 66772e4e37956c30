"""Export and import of Label Studio's JSON format."""

import json
import re
from collections.abc import Sequence
from typing import Any
from xml.sax.saxutils import quoteattr

from absa_jobs.labels.offsets import decode_spans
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
from absa_schemas.labels import POLARITIES, LabelledExample, Opinion, Span

_CONFIG_TEMPLATE = """<View>
  <Style>.htx-text {{ white-space: pre-wrap; }}</Style>
  <Labels name="span" toName="text">
{labels}  </Labels>
  <Text name="text" value="$text"/>
  <Choices name="category" toName="text" perRegion="true" showInline="true">
{categories}  </Choices>
  <TextArea name="topic" toName="text" perRegion="true" editable="true" maxSubmissions="1"
            placeholder="The topic, such as leaks, or {no_topic} for a verdict without a reason"/>
  <Choices name="safety" toName="text" perRegion="true" showInline="true">
{safety}  </Choices>
  <Header value="The whole review"/>
  <Choices name="review" toName="text" showInline="true">
{polarities}  </Choices>
  <Choices name="review_safety" toName="text" showInline="true">
{safety}  </Choices>
</View>
"""
_WHITESPACE = re.compile(r"\s|\\[nr]")
"""The editor collapses whitespace in the `text` field of a span, and escapes its line breaks."""


def build_export_files(reviews: Sequence[PreAnnotatedReview], categories: Sequence[str]) -> dict[str, str]:
    """Return the contents by file name: the tasks, with `reviews` as predictions, and the labelling config."""
    config_xml = _CONFIG_TEMPLATE.format(
        labels="".join(f'    <Label value="{name}" background="{color}"/>\n' for name, color in LABEL_COLORS.items()),
        categories=_format_choices(categories),
        no_topic=NO_TOPIC_LABEL,
        safety=_format_choices(list(SAFETY_LABELS.values())),
        polarities=_format_choices(POLARITIES),
    )
    tasks = [_build_task(review) for review in reviews]
    return {"tasks.json": json.dumps(tasks, ensure_ascii=False, indent=1), "config.xml": config_xml}


def _format_choices(names: Sequence[str]) -> str:
    return "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in names)


def _build_result(control_name: str, result_type: str, value: dict[str, Any], **extra_fields: str) -> dict[str, Any]:
    return {**extra_fields, "from_name": control_name, "to_name": "text", "type": result_type, "value": value}


def _build_task(review: PreAnnotatedReview) -> dict[str, Any]:
    example = review.example
    annotations, index_pairs = convert_opinions_to_annotations(example.opinions or ())
    results = [_build_result("review", "choices", {"choices": [example.polarity]})] if example.polarity else []
    if example.is_safety_issue is not None:
        results.append(_build_result("review_safety", "choices", {"choices": [SAFETY_LABELS[example.is_safety_issue]]}))
    for index, annotation in enumerate(annotations):
        results += _build_region_results(example.text, annotation, f"s{index}")
    results += [
        {"type": "relation", "from_id": f"s{aspect_index}", "to_id": f"s{opinion_index}", "direction": "right"}
        for aspect_index, opinion_index in index_pairs
    ]
    return {
        "data": {"text": example.text, "review_key": review.review_key},
        "predictions": [{"model_version": review.model_version, "result": results}],
    }


def _build_region_results(text: str, annotation: SpanAnnotation, region_id: str) -> list[dict[str, Any]]:
    """Return one result for the label of `annotation`, and one for each of its attributes."""
    start, end = annotation.span
    region = {"start": start, "end": end, "text": text[start:end]}
    attributes = annotation.attributes
    controls = [("span", "labels", {"labels": [annotation.polarity or ASPECT]})]
    if "category" in attributes:
        controls.append(("category", "choices", {"choices": [attributes["category"]]}))
    if "topic" in attributes:
        controls.append(("topic", "textarea", {"text": [attributes["topic"] or NO_TOPIC_LABEL]}))
    if "is_safety_issue" in attributes:
        controls.append(("safety", "choices", {"choices": [SAFETY_LABELS[attributes["is_safety_issue"]]]}))
    return [_build_result(name, result_type, region | value, id=region_id) for name, result_type, value in controls]


def is_annotation(record: dict[str, Any]) -> bool:
    """Return whether `record` is a single annotation, as Label Studio writes to a target storage."""
    return "result" in record and "task" in record


def add_annotation(tasks: dict[str, dict[str, Any]], annotation: dict[str, Any]) -> dict[str, Any] | None:
    """Append `annotation` to its task in `tasks`, which is keyed by task data. Return the task if it is new."""
    if not isinstance(annotation["task"], dict):
        raise ValueError("it is a Label Studio annotation without its task's text; export the project as JSON")
    task_data = annotation["task"]["data"]
    task = tasks.setdefault(json.dumps(task_data, sort_keys=True), {"data": task_data, "annotations": []})
    task["annotations"].append(annotation)
    return task if len(task["annotations"]) == 1 else None


def _is_submitted(submission: dict[str, Any]) -> bool:
    """Return whether a person submitted the annotation `submission`, and no reviewer rejected it."""
    # The action "Create Annotations From Predictions" copies a prediction without opening the editor.
    is_copied_prediction = submission.get("parent_prediction") and submission.get("lead_time", 0) is None
    return not (submission.get("was_cancelled") or is_copied_prediction or submission.get("last_action") == "rejected")


def parse_task(task: dict[str, Any]) -> LabelledExample | None:
    """Return the latest non-empty submitted annotation of `task`, or None. Predictions and drafts are ignored."""
    submissions = [
        submission for submission in task.get("annotations") or () if _is_submitted(submission) and submission["result"]
    ]
    if not submissions:
        return None
    text = task["data"].get("text")
    if not isinstance(text, str):
        raise ValueError('its task has no string in data.text; the labelling config must use value="$text"')
    results = max(reversed(submissions), key=lambda submission: submission.get("updated_at") or "")["result"]
    annotations = _parse_annotations(text, [result for result in results if result["type"] == "labels"])

    relations = []
    review_polarity = is_safety_issue = None
    for result in results:
        if result["type"] == "relation":
            relation_polarity = next(filter(None, map(parse_polarity, result.get("labels") or ())), None)
            relations.append((result["from_id"], result["to_id"], relation_polarity))
        elif result.get("id") in annotations:
            _apply_region_result(annotations[result["id"]], result)
        elif result["type"] == "choices" and "start" not in result["value"]:
            for choice in result["value"]["choices"]:
                review_polarity = parse_polarity(choice) or review_polarity
                if (flag := parse_safety_label(choice)) is not None:
                    is_safety_issue = flag

    opinions: tuple[Opinion, ...] | None = convert_annotations_to_opinions(annotations, relations)
    if is_safety_issue is False and any(opinion.is_safety_issue for opinion in opinions or ()):
        is_safety_issue = True
    # Only a neutral review can be without opinions. For any other, no spans means that its spans are unlabelled.
    if not opinions and review_polarity != "neutral":
        opinions = None
    return LabelledExample(text, opinions, review_polarity, is_safety_issue)


def _apply_region_result(annotation: SpanAnnotation, result: dict[str, Any]) -> None:
    """Set the polarity or attribute of `annotation` that the per-region `result` contains."""
    control_name = result.get("from_name")
    if result["type"] == "textarea" and control_name == "topic":
        topics = result["value"]["text"]
        for topic in filter(str.strip, [topics] if isinstance(topics, str) else topics):
            annotation.set_attribute("topic", parse_topic_label(topic))
    elif result["type"] == "choices":
        for choice in result["value"]["choices"]:
            if control_name == "topic":
                annotation.set_attribute("topic", parse_topic_label(choice))
            elif (flag := parse_safety_label(choice)) is not None:
                annotation.set_attribute("is_safety_issue", flag)
            elif control_name != "category" and (polarity := parse_polarity(choice)):
                annotation.polarity = polarity
            else:
                annotation.set_attribute("category", choice)


def _parse_annotations(text: str, results: list[dict[str, Any]]) -> dict[str, SpanAnnotation]:
    """Return the annotation of each of the `labels` results, by region id."""
    regions = [result["value"] for result in results]
    annotations = {}
    for result, span in zip(results, _resolve_spans(text, regions), strict=True):
        labels = result["value"]["labels"]
        if len(labels) != 1 or result["id"] in annotations:
            raise ValueError(f"the span {list(span)} must have exactly one label")
        annotations[result["id"]] = build_annotation(text, span, labels[0])
    return annotations


def _resolve_spans(text: str, regions: list[dict[str, Any]]) -> list[Span]:
    """Return the span of each of `regions` in code points.

    The offset unit depends on the version of Label Studio, so the `text` field of each region determines it.
    """
    spans = []
    for region in regions:
        raw_span = region["start"], region["end"]
        candidates = [span for (span,) in decode_spans(text, [raw_span]).values()]
        if isinstance(region.get("text"), str):
            exact_matches = [span for span in candidates if text[slice(*span)] == region["text"]]
            term = _WHITESPACE.sub("", region["text"])
            candidates = exact_matches or [
                span for span in candidates if _WHITESPACE.sub("", text[slice(*span)]) == term
            ]
            if not candidates:
                raise ValueError(f"the span {list(raw_span)} does not match its `text` field")
        elif len(set(candidates)) > 1:
            raise ValueError(f"the span {list(raw_span)} follows an emoji or CRLF, and has no `text` field to check")
        spans.append(candidates[0])
    return spans
