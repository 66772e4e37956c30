"""Loading of a user-supplied concept table into an encoder."""

import gzip
import math
import zlib
from pathlib import Path

import torch

from absa_models.networks.encoders import Encoder
from absa_models.networks.research.sentic_lstm import ConceptEncoder
from absa_models.text.token_features import ConceptTokenizer
from absa_models.text.tokenization import Tokenizer
from absa_schemas.errors import AbsaError

_FORMAT_HINT = "Set concepts to a UTF-8 file of tab-separated lines: a concept, then the components of its vector."


def add_concepts(encoder: Encoder, tokenizer: Tokenizer, path: Path, related_count: int) -> tuple[Encoder, Tokenizer]:
    """Return `encoder` and `tokenizer` extended with the concept table at `path`.

    A word is embedded as the mean vector of its concept and the first `related_count` concepts listed in the same row.
    """
    rows = _read_concept_table(path)
    numeric_columns = [column for column in range(1, len(rows[0])) if all(_is_number(row[column]) for row in rows)]
    if not numeric_columns:
        raise AbsaError(f"{path} has no numeric column. {_FORMAT_HINT}")
    vectors = {row[0]: [float(row[column]) for column in numeric_columns] for row in rows}
    mean_vectors = {}
    for concept, *cells in rows:
        related_concepts = [
            cell for column, cell in enumerate(cells, 1) if column not in numeric_columns and cell in vectors
        ]
        concept_vectors = [vectors[name] for name in (concept, *related_concepts[:related_count])]
        mean_vectors[concept] = [sum(values) / len(concept_vectors) for values in zip(*concept_vectors, strict=True)]
    concept_encoder = ConceptEncoder(encoder, len(mean_vectors), len(numeric_columns))
    concept_encoder.table[1:] = torch.tensor(list(mean_vectors.values()))
    return concept_encoder, ConceptTokenizer(tokenizer, list(mean_vectors))


def _read_concept_table(path: Path) -> list[list[str]]:
    """Return the rows of the optionally gzipped TSV file at `path`, without its header."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
        rows = [line.rstrip("\r").split("\t") for line in content.decode("utf-8-sig").split("\n") if line.strip()]
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise AbsaError(f"the concept table {path} cannot be read ({error}). {_FORMAT_HINT}") from None
    has_header = bool(rows) and not any(map(_is_number, rows[0][1:]))
    if has_header:
        rows = rows[1:]
    if len({len(row) for row in rows}) != 1:
        raise AbsaError(f"{path} is empty, or its rows have different column counts. {_FORMAT_HINT}")
    return rows


def _is_number(cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return False
