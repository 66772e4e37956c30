"""`model.json`: the specification of a stored model. It can be read without torch."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

from absa_schemas.errors import AbsaError, require_format
from absa_schemas.labels import LabelledExample

FORMAT_VERSION = 2
TOPIC_EMBEDDING_SIZE = 64
SPEC_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
GRAPH_FILE = "model.onnx"
CHECKPOINT_FILE = "checkpoint.safetensors"
_MODEL_FILES = (
    WEIGHTS_FILE,
    GRAPH_FILE,
    "alphabet.json",
    "tokenizer.json",
    "concepts.json",
    "pinyin.json",
    "words.json",
)
_FORMAT_2_FIELDS = ("topics", "safety_threshold", "file_hashes")
BUNDLED_DIRECTORY = Path(__file__).with_name("bundled")
"""Contains one model directory for each language."""


class Role(StrEnum):
    """The task that a model performs."""

    EXTRACTOR = "extractor"
    ASPECT = "aspect-polarity"
    REVIEW = "review-polarity"

    @property
    def label_description(self) -> str:
        """The labels that this role is trained on, as a phrase for error messages."""
        return "labelled review polarities" if self is Role.REVIEW else "labelled opinions"

    def has_labels(self, example: LabelledExample) -> bool:
        """Return whether `example` has the labels that this role is trained on."""
        return bool(example.polarity if self is Role.REVIEW else example.opinions)


@dataclass(frozen=True)
class ModelSpec:
    """The content of `model.json`. The field names are stored keys, and `compute_version` hashes them."""

    arch: str
    encoder: dict[str, Any]
    """The configuration from which the encoder is built without a download."""
    settings: dict[str, Any]
    """The architecture-specific settings."""
    languages: list[str]
    categories: list[str]
    window: int
    """The maximum number of tokens in a window."""
    judges_reviews: bool
    """Whether the model was trained on review polarity. If False, review polarity is aggregated from the opinions."""
    threshold: float = 0.0
    """The minimum score of a reported opinion, selected on the dev split."""
    complaint_share: float = 1.0
    """The factor by which `threshold` is multiplied for a negative opinion."""
    calibration: list[float] = field(default_factory=lambda: [1.0, 0.0])
    """The Platt scaling slope and intercept, which map the logit of a score to the logit of its confidence."""
    version: str = ""
    training: dict[str, Any] = field(default_factory=dict)
    """The training configuration and dev metrics. Informational only."""
    role: str = Role.EXTRACTOR.value
    judges_opinions: bool = True
    """False for a pair extractor, which predicts neutral for every opinion."""
    has_graph: bool = True
    """Whether the directory has an ONNX graph. If False, the model runs in torch on every device."""
    topics: list[str] = field(default_factory=list)
    """The topic names that the model can assign to an opinion."""
    safety_threshold: float | None = None
    """The minimum probability of a reported safety issue. None if the model was not trained on safety labels."""
    file_hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 digest of each other file of the model, by file name. Empty in format 1."""

    @property
    def sums_overlaps(self) -> bool:
        """Whether a score is the probability of an opinion at about its span, rather than of the exact triplet."""
        return bool(self.settings.get("sum_overlaps"))

    def write(self, directory: Path) -> None:
        """Write `model.json` to `directory`."""
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        serialized = json.dumps(content, ensure_ascii=False, indent=2) + "\n"
        (directory / SPEC_FILE).write_text(serialized, encoding="utf-8")

    @classmethod
    def read(cls, directory: Path) -> "ModelSpec":
        """Read `model.json` from `directory`. Raise AbsaError if it is invalid, or a file is missing or damaged."""
        try:
            content = json.loads((directory / SPEC_FILE).read_text(encoding="utf-8"))
            format_version = content.pop("format_version")
            require_format(format_version, FORMAT_VERSION, f"the model in {directory}")
            spec = cls(**content)
            Role(spec.role)
        except (FileNotFoundError, NotADirectoryError):
            raise AbsaError(
                f"there is no model at {directory}. Pass a directory written by `absa train --save`."
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise AbsaError(f"{directory / SPEC_FILE} is not a valid model specification ({error!r}).") from None
        required_files = (WEIGHTS_FILE, GRAPH_FILE) if spec.has_graph else (WEIGHTS_FILE,)
        for file_name in (*required_files, *spec.file_hashes):
            if not (directory / file_name).is_file():
                raise AbsaError(f"the model in {directory} is missing {file_name}. Copy the whole directory.")
        for file_name, expected_hash in spec.file_hashes.items():
            if _hash_file(directory / file_name).hexdigest() != expected_hash:
                raise AbsaError(
                    f"the model in {directory} is damaged: {file_name} does not match its hash in {SPEC_FILE}. "
                    "Copy the whole directory again."
                )
        if format_version == 1 and spec.version not in _list_format_1_versions(spec, directory):
            raise AbsaError(
                f"the model in {directory} is damaged: {WEIGHTS_FILE} and {SPEC_FILE} do not hash to its version "
                f"{spec.version}. Copy the whole directory again."
            )
        return spec


def finalize_model(directory: Path, spec: ModelSpec) -> ModelSpec:
    """Write `spec` with the hashes of the model files in `directory` and the resulting version, and return it."""
    file_hashes = {
        name: _hash_file(directory / name).hexdigest() for name in _MODEL_FILES if (directory / name).is_file()
    }
    spec = dataclasses.replace(spec, file_hashes=file_hashes)
    spec = dataclasses.replace(spec, version=compute_version(spec, directory))
    spec.write(directory)
    return spec


def compute_version(spec: ModelSpec, directory: Path) -> str:
    """Return the model version: a hash of the weights in `directory` and the `spec` fields that affect predictions."""
    values = vars(spec) | {"version": "", "training": {}}
    if not spec.file_hashes:
        values = {name: value for name, value in values.items() if name not in _FORMAT_2_FIELDS}
    digest = _hash_file(directory / WEIGHTS_FILE)
    digest.update(f"ModelSpec({', '.join(f'{name}={value!r}' for name, value in values.items())})".encode())
    return f"{spec.arch}-{'+'.join(spec.languages)}-{digest.hexdigest()[:10]}"


def _list_format_1_versions(spec: ModelSpec, directory: Path) -> list[str]:
    """Return the versions that a format-1 model can have, which hashed two types that JSON does not preserve."""
    encoder = json.loads(json.dumps(spec.encoder), object_hook=_restore_integer_keys)
    thresholds = (spec.threshold, np.float64(spec.threshold))
    return [
        compute_version(dataclasses.replace(spec, encoder=encoder, threshold=threshold), directory)
        for threshold in thresholds
    ]


def _restore_integer_keys(mapping: dict[str, Any]) -> dict[Any, Any]:
    """Return `mapping` with integer keys if it is an encoder's `id2label`."""
    if all(key.isdecimal() for key in mapping):
        return {int(key): value for key, value in mapping.items()}
    return mapping


def _hash_file(path: Path) -> "hashlib._Hash":
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256")
