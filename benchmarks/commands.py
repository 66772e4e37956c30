"""End-to-end time of the commands that no other benchmark covers, on a small and a large input."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import duckdb

from absa_models.spec import BUNDLED_DIRECTORY, SPEC_FILE
from absa_schemas.labels import read_records
from benchmarks.corpus import load_real_texts, write_dump
from benchmarks.measure import ABSA_EXECUTABLE, measure_command


def time_commands(data_directory: Path, texts: list[str], work_directory: Path) -> dict[str, float]:
    """Return the wall time in seconds by command. The label file has a tenth as many rows as there are `texts`."""
    dump_path = write_dump(work_directory / "reviews.csv", texts)
    warehouse_directory = work_directory / "warehouse"
    warehouse_option = ["--warehouse", warehouse_directory]
    labels = [row for _, row in read_records(data_directory / "triplets/zh-cosmetics/train.jsonl.gz")]
    for name, rows in (("texts", [{"text": text} for text in texts]), ("labels", labels[: len(texts) // 10])):
        (work_directory / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    spec_path = shutil.copytree(BUNDLED_DIRECTORY / "zh", work_directory / "other") / SPEC_FILE
    spec_path.write_text(json.dumps(json.loads(spec_path.read_bytes()) | {"version": "other"}))

    seconds_by_command = {"run": measure_command(ABSA_EXECUTABLE, "run", dump_path, *warehouse_option).seconds}
    reviews = duckdb.read_parquet(f"{warehouse_directory}/tables/reviews/**/*.parquet")
    review_key = reviews.min("review_key").fetchall()[0][0]
    arguments_by_command: dict[str, list[object]] = {
        "preview": [dump_path],
        "predict": ["--input", work_directory / "texts.jsonl"],
        "evaluate": [work_directory / "labels.jsonl"],
        "status": warehouse_option,
        "query": ["select category, count(*) from triplets group by 1", *warehouse_option],
        "report": ["--output", work_directory / "report.html", *warehouse_option],
        "quarantine": warehouse_option,
        "labels export": ["--output", work_directory / "export", *warehouse_option],
        "labels import": [work_directory / "labels.jsonl", *warehouse_option],
        "labels list": warehouse_option,
        "models add": [spec_path.parent, *warehouse_option],
        "rescore": ["--model", "v1", *warehouse_option],
        "rollback": warehouse_option,
        "clean": warehouse_option,
        "forget": [review_key, *warehouse_option],
    }
    for command, arguments in arguments_by_command.items():
        seconds_by_command[command] = measure_command(ABSA_EXECUTABLE, *command.split(), *arguments).seconds
    return seconds_by_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    data_directory = parser.parse_args().data_directory
    texts = load_real_texts(data_directory, "zh")
    for review_count in (1000, 100_000):
        with tempfile.TemporaryDirectory() as temporary_directory:
            seconds_by_command = time_commands(data_directory, texts[:review_count], Path(temporary_directory))
        timings = ", ".join(f"{command} {seconds:.1f} s" for command, seconds in seconds_by_command.items())
        print(f"{review_count:,} reviews: {timings}", flush=True)


if __name__ == "__main__":
    main()
