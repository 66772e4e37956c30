"""End-to-end time of each cookbook query and of the report, on the large warehouse from benchmarks.warehouse."""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks.measure import ABSA_EXECUTABLE, measure_command

COOKBOOK_PATH = Path(__file__).parents[1] / "docs/cookbook.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warehouse")
    warehouse_option = ["--warehouse", parser.parse_args().warehouse]
    cookbook = COOKBOOK_PATH.read_text(encoding="utf-8").replace("phone-x1", "P1").replace("phone-z5", "P2")
    for query_number, sql in enumerate(re.findall(r"```sql\n(.*?)```", cookbook, re.DOTALL), 1):
        usage = measure_command(ABSA_EXECUTABLE, "query", sql, *warehouse_option)
        print(f"Query {query_number}: {usage}", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        report_path = Path(temporary_directory, "report.html")
        usage = measure_command(ABSA_EXECUTABLE, "report", "--output", report_path, *warehouse_option)
        print(f"Report: {usage}, {report_path.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
