"""The label files that the bundled recipe reads and writes."""

import hashlib
import json
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from absa_schemas.labels import read_records

Row = dict[str, Any]
BUILD_DIRECTORY = Path("build/bundled")
_HELD_OUT_PATTERNS = ("rich/kinds/*.jsonl.gz", "rich/*/dev.jsonl.gz", "[rt]*/*/dev.jsonl.gz", "[rt]*/*/test.jsonl.gz")
"""The files under DATA that only measure: all of `rich/kinds`, and the dev and test splits of reviews and triplets."""


def read_rows(stem: Path) -> list[Row]:
    """Return the records of `<stem>.jsonl.gz`."""
    return [row for _, row in read_records(stem.with_suffix(".jsonl.gz"))]


def read_training_rows(data_directory: Path, name: str) -> list[Row]:
    """Return the records of the file `name` under `data_directory`, without any text that a held-out file has."""
    held_out_texts = _read_held_out_texts(data_directory)
    return [row for row in read_rows(data_directory / name) if _normalize_text(row["text"]) not in held_out_texts]


@cache
def _read_held_out_texts(data_directory: Path) -> frozenset[str]:
    paths = {path for pattern in _HELD_OUT_PATTERNS for path in data_directory.glob(pattern)}
    return frozenset(_normalize_text(row["text"]) for path in paths for _, row in read_records(path))


def _normalize_text(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def read_synthetic_rows(name: str) -> list[Row]:
    """Return synthetic, model-labelled reviews, which cover review types that the public data lacks."""
    return [row for _, row in read_records(Path(__file__).with_name("synthetic") / f"{name}.jsonl")]


def join_stored_labels(name: str, rows: Iterable[Row]) -> list[Row]:
    """Return those of `rows` that `labels/<name>.jsonl` has opinions for. That file holds hashes in place of texts."""
    lines = (Path(__file__).with_name("labels") / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    opinions_by_hash = {record["text_hash"]: record["opinions"] for record in map(json.loads, lines)}
    labelled_rows = []
    for row in rows:
        text_hash = hashlib.sha256(row["text"].encode()).hexdigest()[:16]
        if text_hash in opinions_by_hash:
            labelled_rows.append({"text": row["text"], "opinions": opinions_by_hash.pop(text_hash)})
    return labelled_rows


def write_rows(name: str, rows: Iterable[Row]) -> Path:
    """Write `rows` to `<name>.jsonl` in `BUILD_DIRECTORY` and return its path."""
    path = BUILD_DIRECTORY / f"{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path
