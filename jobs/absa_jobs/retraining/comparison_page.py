"""The HTML page that compares a candidate with the serving model."""

from collections.abc import Sequence
from html import escape

from absa_jobs.labels.store import LabelRow
from absa_jobs.retraining.promotion_checks import PairedPredictions, PromotionCheck
from absa_models.evaluation.metrics import get_triplet
from absa_schemas.labels import LabelledExample, parse_example

_MAX_TABLE_ROWS = 100
_STYLE = (
    "body{font:15px/1.5 system-ui,sans-serif;margin:2em auto;max-width:72em;padding:0 1em}"
    "table{border-collapse:collapse;width:100%}td,th{border-top:1px solid #ddd;padding:.4em;text-align:left;"
    "vertical-align:top}.negative{color:#b3261e}.positive{color:#1b6e3c}.neutral{color:#666}"
)
_STATUS_CELLS = {
    "ok": '<td class="positive">passed',
    "FAILED": '<td class="negative"><b>failed</b>',
    "SKIPPED": '<td class="neutral"><b>skipped: too few samples</b>',
}
_POLARITY_SYMBOLS = {"negative": "−", "neutral": "○", "positive": "+"}


def render_checks(title: str, checks: Sequence[PromotionCheck]) -> str:
    lines = [f"<h2>{escape(title)}</h2><table><tr><th>Check<th>Found<th>Needed<th>"]
    for check in checks:
        status = _STATUS_CELLS[check.status]
        lines.append(f"<tr><td>{escape(check.name)}<td>{escape(check.observed)}<td>{escape(check.required)}{status}")
    return "\n".join([*lines, "</table>"])


def render_changes(title: str, rows: Sequence[LabelRow], predictions: PairedPredictions) -> str:
    """Return a table of the `rows` for which the two models' `predictions` differ.

    Each review is one line that contains its text id, so that `absa forget` can remove it.
    """
    has_labels = any("opinions" in row for row in rows)
    lines = []
    for row, serving, candidate in zip(rows, predictions.serving, predictions.candidate, strict=True):
        serving_cell = _render_cell(serving)
        candidate_cell = _render_cell(candidate)
        if serving_cell != candidate_cell:
            gold_cell = _render_cell(parse_example(row)) if has_labels else ""
            line = f'<tr id="{row["id"]}"><td>{escape(row["text"])}{serving_cell}{candidate_cell}{gold_cell}'
            lines.append(line.replace("\n", " ").replace("\r", " "))
    heading = f"<h3>{escape(title)}: {len(lines)} of {len(rows)} changed</h3>"
    table_header = "<table><tr><th>Review<th>Serving<th>Candidate"
    if has_labels:
        table_header += "<th>Labels"
    return "\n".join([heading, table_header, *lines[:_MAX_TABLE_ROWS], "</table>"])


def _render_cell(example: LabelledExample) -> str:
    triplets = dict.fromkeys(get_triplet(example.text, opinion) for opinion in example.opinions or ())
    return "<td>" + "".join(
        f'<div class="{polarity}">{_POLARITY_SYMBOLS[polarity]} {escape(" · ".join(filter(None, terms)))}</div>'
        for *terms, polarity in triplets
    )


def render_page(title: str, sections: Sequence[str]) -> str:
    head = f'<!doctype html><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    return "\n".join([head, f"<h1>{escape(title)}</h1>", *sections, ""])
