"""Benchmark dumps built from real review texts. The model card describes the layout of DATA."""

import csv
import random
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from absa_schemas.labels import read_records

_FILES_BY_LANGUAGE = {
    "zh": ("unlabelled/zh.jsonl.gz", "reviews/zh-shopping/train.jsonl.gz"),
    "en": ("unlabelled/en.jsonl.gz",),
}
_CLAUSE_PATTERN = re.compile(r"[^，。！,.!]+[，。！,.!]*")


def load_real_texts(data_directory: Path, language: str) -> list[str]:
    """Return the distinct review texts of `language`, shuffled with a fixed seed."""
    distinct_texts: set[str] = set()
    for name in _FILES_BY_LANGUAGE[language]:
        distinct_texts.update(row["text"] for _, row in read_records(data_directory / name))
    texts = sorted(distinct_texts)
    random.Random(1).shuffle(texts)
    return texts


def generate_spliced_texts(texts: list[str], text_count: int, seed: int) -> Iterator[str]:
    """Yield `text_count` mostly distinct texts, each the first clauses of one review and the last of another."""
    rng = random.Random(seed)
    clause_lists = [clauses for clauses in map(_CLAUSE_PATTERN.findall, texts) if len(clauses) > 1]
    for _ in range(text_count):
        first, second = rng.sample(clause_lists, 2)
        yield "".join(first[: len(first) // 2] + second[len(second) // 2 :])


def write_dump(path: Path, texts: Iterable[str], id_prefix: str = "R", month_count: int = 3) -> Path:
    """Write `texts` as a CSV dump over 200 products and the last `month_count` months of 2026. Return `path`.

    `id_prefix` is also the random seed.
    """
    rng = random.Random(id_prefix)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["review_id", "product_id", "color", "rating", "review_date", "text"])
        for index, text in enumerate(texts):
            review_date = f"2026-{12 - rng.randrange(month_count):02}-{rng.randint(1, 28):02}"
            color = rng.choice(["black", "white", "blue"])
            product_id = f"P{rng.randrange(200)}"
            rating = rng.randint(1, 5)
            writer.writerow([f"{id_prefix}{index}", product_id, color, rating, review_date, text])
    return path
