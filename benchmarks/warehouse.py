"""How `absa run` scales with the dump size and the warehouse size. It takes about 15 minutes on two cores.

By default every review is dated in one month. That is the worst case: one partition contains all rows, and each run
rewrites it.
"""

import argparse
from pathlib import Path

from benchmarks.corpus import generate_spliced_texts, load_real_texts, write_dump
from benchmarks.measure import ABSA_EXECUTABLE, ResourceUsage, measure_command

# A dump's name is also its review id prefix and the seed of its metadata.
_ROW_COUNT_BY_DUMP = {"night": 50_000, "small": 100_000, "large": 1_000_000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("output_directory", type=Path, help="a new directory; the large warehouse stays in its large/")
    parser.add_argument("--months", type=int, default=1, choices=range(1, 13), help="months that the review dates span")
    options = parser.parse_args()
    texts = load_real_texts(options.data_directory, "zh")
    output_directory = options.output_directory
    output_directory.mkdir(parents=True)
    for seed, (name, row_count) in enumerate(_ROW_COUNT_BY_DUMP.items()):
        dump_texts = generate_spliced_texts(texts, row_count, seed)
        write_dump(output_directory / f"{name}.csv", dump_texts, name, options.months)

    def measure_run(title: str, dump_name: str, warehouse_name: str) -> ResourceUsage:
        dump_path = output_directory / f"{dump_name}.csv"
        usage = measure_command(ABSA_EXECUTABLE, "run", dump_path, "--warehouse", output_directory / warehouse_name)
        print(f"{title}: {usage}", flush=True)
        return usage

    small_dump = measure_run("100,000 into an empty warehouse", "small", "small")
    large_dump = measure_run("1,000,000 into an empty warehouse", "large", "large")
    measure_run("The same 1,000,000 again", "large", "large")
    empty_warehouse = measure_run("50,000 into an empty warehouse", "night", "night")
    full_warehouse = measure_run("50,000 into a warehouse of 1,000,000", "night", "large")
    print(f"Ten times the dump takes {large_dump.peak_gigabytes / small_dump.peak_gigabytes:.2f} times the memory")
    print(f"A run into a full warehouse takes {full_warehouse.seconds / empty_warehouse.seconds:.2f} times as long")


if __name__ == "__main__":
    main()
