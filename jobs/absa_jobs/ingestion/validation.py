"""Validation of pandas DataFrames with Great Expectations suites, and storage of the results."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from absa_jobs.storage.location import Location

_CONTENT_SECURITY_POLICY = (
    """<meta http-equiv="Content-Security-Policy" """
    """content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">"""
)
"""Keeps a Data Docs page from loading its template's logo and scripts from third parties."""

SuiteResult = dict[str, Any]
"""A suite's validation result as JSON, with counts but no cell values."""


class ExpectationCrashedError(Exception):
    """An expectation could not be evaluated. The validity of the data is then unknown, so the run fails."""


@dataclass(frozen=True)
class FailedExpectation:
    """An expectation's metadata and the indices of the rows that failed it."""

    name: str
    action: str
    description: str
    row_indices: list[int]


@cache
def _get_batch_definition() -> Any:
    """Return this process's DataFrame batch definition. The first call initializes Great Expectations."""
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("absa").add_dataframe_asset("batch")
    return asset.add_batch_definition_whole_dataframe("batch")


def run_suite(frame: pd.DataFrame, builder_name: str, **options: Any) -> tuple[list[FailedExpectation], SuiteResult]:
    """Validate `frame` against the suite that `absa_schemas.suites.<builder_name>(**options)` returns."""
    batch_definition = _get_batch_definition()
    from absa_schemas import suites

    batch = batch_definition.get_batch({"dataframe": frame.reset_index(drop=True)})
    with warnings.catch_warnings(action="ignore"):
        validation_result = batch.validate(
            getattr(suites, builder_name)(**options),
            result_format={"result_format": "COMPLETE", "partial_unexpected_count": 0},
        )
    failures = []
    for expectation_result in validation_result.results:
        config = expectation_result.expectation_config
        details = expectation_result.result
        row_indices = details.get("unexpected_index_list") or []
        # Both an exception and a missing column are reported as a failure with an empty result.
        if "unexpected_count" not in details or len(row_indices) != details["unexpected_count"]:
            raise ExpectationCrashedError(
                f"expectation {config.meta['name']} could not be evaluated: {expectation_result.exception_info}"
            )
        if row_indices:
            failure = FailedExpectation(
                config.meta["name"], config.meta["action"], config.description, list(map(int, row_indices))
            )
            failures.append(failure)
        expectation_result.result = {"element_count": len(frame), "unexpected_count": len(row_indices)}
    suite_result: SuiteResult = validation_result.to_json_dict()
    suite_result["meta"] = {"great_expectations_version": validation_result.meta["great_expectations_version"]}
    return failures, suite_result


def store_results(results: Sequence[SuiteResult], title: str, path_stem: Location) -> None:
    """Sum one suite's per-batch `results`. Write them to `path_stem`.json, and as Data Docs to `path_stem`.html."""
    _get_batch_definition()
    from great_expectations.core import ExpectationSuiteValidationResult, ExpectationValidationResult, RunIdentifier
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
    from great_expectations.render.renderer import ValidationResultsPageRenderer
    from great_expectations.render.view import DefaultJinjaPageView

    results_by_expectation: dict[str, list[SuiteResult]] = {}
    for suite_result in results:
        for expectation_result in suite_result["results"]:
            name = expectation_result["expectation_config"]["meta"]["name"]
            results_by_expectation.setdefault(name, []).append(expectation_result)

    totals = []
    for batch_results in results_by_expectation.values():
        row_count = sum(batch_result["result"]["element_count"] for batch_result in batch_results)
        failed_count = sum(batch_result["result"]["unexpected_count"] for batch_result in batch_results)
        counts = {
            "element_count": row_count,
            "unexpected_count": failed_count,
            "unexpected_percent": 100 * failed_count / max(row_count, 1),
        }
        config = ExpectationConfiguration(**batch_results[0]["expectation_config"])
        totals.append(ExpectationValidationResult(success=not failed_count, expectation_config=config, result=counts))
    passed_count = sum(total.success for total in totals)
    combined_result = ExpectationSuiteValidationResult(
        success=passed_count == len(totals),
        results=totals,
        suite_name=results[0]["suite_name"],
        statistics={
            "evaluated_expectations": len(totals),
            "successful_expectations": passed_count,
            "unsuccessful_expectations": len(totals) - passed_count,
            "success_percent": 100 * passed_count / len(totals),
        },
        meta=results[0]["meta"] | {"run_id": RunIdentifier(run_name=title), "batch_kwargs": {"data_asset_name": title}},
    )
    with warnings.catch_warnings(action="ignore"):
        page_html = DefaultJinjaPageView().render(ValidationResultsPageRenderer().render(combined_result))
    page_html = page_html.replace("<head>", f"<head>{_CONTENT_SECURITY_POLICY}", 1)
    result_json = json.dumps(combined_result.to_json_dict(), ensure_ascii=False, indent=1)
    Location(f"{path_stem}.json").write_bytes(result_json.encode())
    Location(f"{path_stem}.html").write_bytes(page_html.encode())
