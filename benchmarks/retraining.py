"""The effect of `absa retrain` with 500 labelled restaurant reviews on F1, in that domain and in the original ones."""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

from absa_schemas.labels import read_records
from benchmarks.corpus import load_real_texts, write_dump
from benchmarks.measure import ABSA_EXECUTABLE, measure_command


def evaluate_f1(labels_path: Path, model: str, warehouse_option: list[str]) -> float:
    """Return the F1 of `model` on `labels_path` as a percentage."""
    command = [ABSA_EXECUTABLE, "evaluate", str(labels_path), "--json", "--model", model, *warehouse_option]
    return float(100 * json.loads(subprocess.check_output(command))["f1"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument(
        "--part", dest="split", choices=["dev", "test"], default="test", help="split to evaluate; use dev for tuning"
    )
    options = parser.parse_args()
    restaurant_rows = [row for _, row in read_records(options.data_directory / "triplets/zh-restaurant/train.jsonl.gz")]
    random.Random(0).shuffle(restaurant_rows)
    with tempfile.TemporaryDirectory() as temporary_directory:
        warehouse_option = ["--warehouse", f"{temporary_directory}/warehouse"]
        labels_path = Path(temporary_directory, "labels.jsonl")
        labels_path.write_text("".join(json.dumps(row) + "\n" for row in restaurant_rows[:500]))
        # The warehouse has product reviews plus a new domain, restaurants. The reviews have no ratings.
        texts = load_real_texts(options.data_directory, "zh")[:12_000] + [row["text"] for row in restaurant_rows[:4000]]
        dump_path = write_dump(Path(temporary_directory, "reviews.csv"), texts)
        measure_command(ABSA_EXECUTABLE, "run", dump_path, "--column", "rating=", *warehouse_option)
        measure_command(ABSA_EXECUTABLE, "labels", "import", labels_path, *warehouse_option)
        start_time = time.monotonic()
        subprocess.run([ABSA_EXECUTABLE, "retrain", *warehouse_option], check=False)
        print(f"absa retrain took {time.monotonic() - start_time:.0f} s")
        for dataset in ("zh-restaurant", "zh-cosmetics", "zh-laptop"):
            split_path = options.data_directory / f"triplets/{dataset}/{options.split}.jsonl.gz"
            bundled_f1 = evaluate_f1(split_path, "bundled", warehouse_option)
            retrained_f1 = evaluate_f1(split_path, "v1", warehouse_option)
            print(f"{dataset} {options.split}: F1 {bundled_f1:.1f} to {retrained_f1:.1f}", flush=True)


if __name__ == "__main__":
    main()
