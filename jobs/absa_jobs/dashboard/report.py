"""Rendering of the report's template, style, scripts and data as one HTML file."""

import json
import re
import tomllib
from html import escape
from pathlib import Path
from typing import Any

from absa_jobs.analysis.connection import open_connection
from absa_jobs.analysis.query import log_uncompared_sources
from absa_jobs.dashboard.report_data import query_report_data
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse

_MAX_ALERT_LINES = 10


def _read_resource(file_name: str) -> str:
    return Path(__file__).with_name(file_name).read_text(encoding="utf-8")


def write_report(warehouse: Warehouse, output_file: Location, language: str | None = None) -> str:
    """Write the report to `output_file`. Return an alert that lists the complaint rate increases, or "" if none."""
    from plotly.offline import get_plotlyjs

    head = warehouse.read_intact_head()
    with open_connection(warehouse, head) as connection:
        log_uncompared_sources(connection)
        report_data = query_report_data(connection, head, language)
    translations = tomllib.loads(_read_resource("words.toml"))
    ui_strings = {key: by_language[report_data["language"]] for key, by_language in translations.items()}
    data_json = json.dumps(report_data | {"words": ui_strings}, ensure_ascii=False, separators=(",", ":"))
    substitutions = {key: escape(text) for key, text in ui_strings.items()} | {
        "language": report_data["language"],
        # Escaping "<" prevents review text from closing the script element.
        "data": data_json.replace("<", "\\u003c"),
        "style": _read_resource("report.css"),
        "script": _read_resource("report.js"),
        "plotly": get_plotlyjs(),
    }
    html = re.sub(r"\{\{(\w+)\}\}", lambda match: substitutions[match[1]], _read_resource("report.html"))
    output_file.write_bytes(html.encode())
    return _format_alert(report_data, ui_strings)


def _format_alert(report_data: dict[str, Any], ui_strings: dict[str, str]) -> str:
    if not report_data["rises"]:
        return ""
    lines = [f"{ui_strings['worse']} ({report_data['n_rises']}):"]
    for increase in report_data["rises"][:_MAX_ALERT_LINES]:
        product = increase["product_id"] or ui_strings["all_products"]
        category = report_data["categories"][increase["category"]]
        lines.append(
            f"{increase['source']} {product}, {category}: {increase['rate_before']:.1%} → {increase['rate']:.1%}"
        )
    return "\n".join(lines)
