"""The model registry: immutable model versions, and a promotion log that records the serving version."""

import json
import logging
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from absa_jobs.config import is_version_name
from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.storage.hashing import hash_file, hash_values
from absa_jobs.storage.location import Location
from absa_jobs.storage.numbered_log import NumberedLog
from absa_jobs.warehouse.commits import format_current_time
from absa_models.inference.model_resolution import read_stored_model
from absa_models.spec import SPEC_FILE
from absa_schemas.errors import AbsaError, require_format

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
BUNDLED_VERSION = "bundled"


@dataclass(frozen=True)
class ModelVersion:
    name: str
    folders: list[str]
    """Extractor directories, relative to the registry.

    Each language uses the last extractor that supports it, else the bundled one.
    """
    parent: str = BUNDLED_VERSION
    time: str = field(default_factory=format_current_time)
    labels: int = 0
    """The version of the label store that it was trained on."""
    fingerprint: str = ""
    """The hash of its training rows."""
    config: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, Any] = field(default_factory=dict)
    refusals: list[str] = field(default_factory=list)
    """The reasons why the promotion checks rejected it."""
    skipped_checks: list[str] = field(default_factory=list)
    """The promotion checks that had too few samples for a result."""


def parse_version(content: bytes) -> ModelVersion:
    """Parse the `content` of an entry of the version log."""
    fields = json.loads(content)
    require_format(fields.pop("format_version"), FORMAT_VERSION, f"model version {fields['name']}")
    return ModelVersion(**fields)


def parse_promotion(content: bytes) -> list[str]:
    """Return the rollback stack in the `content` of an entry of the promotion log."""
    return list(json.loads(content)["stack"])


@dataclass(frozen=True)
class ModelRegistry:
    root: Location

    @property
    def version_log(self) -> NumberedLog:
        return NumberedLog(self.root / "versions", prefix="v", digit_count=1)

    @property
    def promotion_log(self) -> NumberedLog:
        return NumberedLog(self.root / "serving")

    def list_version_names(self) -> list[str]:
        """Return the name of every version that was registered, including any whose file is lost."""
        # In format 1 a version has no replica, so a promotion may be the only evidence of a lost last version.
        promoted_numbers = (int(name[1:]) for name in self.list_promoted_names() - {BUNDLED_VERSION})
        latest_number = max([self.version_log.get_latest_number(), *promoted_numbers])
        return [f"v{number}" for number in range(1, latest_number + 1)]

    def list_versions(self) -> list[ModelVersion]:
        """Return the readable versions. No version depends on the file of another, so a damaged one is only logged."""
        versions = []
        for name in self.list_version_names():
            try:
                versions.append(self.read_version(name))
            except DamagedFileError as error:
                log.warning("Model version %s is skipped: %s", name, error)
        return versions

    def read_version(self, name: str) -> ModelVersion:
        if name == BUNDLED_VERSION:
            return ModelVersion(BUNDLED_VERSION, [], time="")
        is_stored = is_version_name(name) and self.version_log.get_file(int(name[1:])).is_file()
        if not is_stored and name not in self.list_version_names():
            raise AbsaError(f"there is no model {name} in {self.root}. `absa models list` shows them.")
        return self.version_log.read_entry(int(name[1:]), parse_version)

    def read_extractor_versions(self, version: ModelVersion) -> dict[str, str]:
        """Return the `ModelSpec.version` of the extractor of each language in `version.folders`."""
        versions: dict[str, str] = {}
        for relative_path in version.folders:
            file = self.root / f"{relative_path}/{SPEC_FILE}"
            try:
                spec = json.loads(file.read_bytes())
                versions |= dict.fromkeys(spec["languages"], spec["version"])
            except FileNotFoundError, ValueError, KeyError:
                raise DamagedFileError(file, "is missing or invalid") from None
        return versions

    def store_model(self, model_directory: Path) -> str:
        """Copy `model_directory` into the registry under its content hash. Return its `ModelVersion.folders` entry."""
        files = read_stored_model(model_directory).list_files()
        # The declared version is not a unique key, because a manually edited copy has the version of its original.
        file_hashes = [(file.name, hash_file(Location.parse(file))) for file in files]
        relative_path = f"weights/{hash_values(*file_hashes)}"
        for file in files:
            with (self.root / f"{relative_path}/{file.name}").atomic_write() as temporary_path:
                shutil.copyfile(file, temporary_path)
        return relative_path

    def add_version(self, **fields: Any) -> ModelVersion:
        """Store and return a `ModelVersion` with `fields` and the next free version number."""
        while True:
            number = len(self.list_version_names()) + 1
            version = ModelVersion(f"v{number}", **fields)
            content = json.dumps({"format_version": FORMAT_VERSION, **asdict(version)}, ensure_ascii=False, indent=1)
            if self.version_log.create_entry(number, content):
                return version

    def get_comparison_file(self, name: str) -> Location:
        return self.root / f"comparisons/{name}.html"

    def read_promotion_state(self) -> tuple[int, list[str]]:
        """Return the latest promotion log number and the rollback stack, whose last entry is the serving version."""
        entry_number = self.promotion_log.get_latest_number()
        if not entry_number:
            return entry_number, [BUNDLED_VERSION]
        return entry_number, self.promotion_log.read_entry(entry_number, parse_promotion)

    def list_promoted_names(self) -> set[str]:
        """Return the names of the versions that have ever served, according to the readable promotions."""
        names = {BUNDLED_VERSION}
        for entry_number in self.promotion_log.list_numbers():
            with suppress(DamagedFileError):
                names.update(self.promotion_log.read_entry(entry_number, parse_promotion))
        return names

    def read_serving_version(self) -> ModelVersion:
        _, stack = self.read_promotion_state()
        return self.read_version(stack[-1])

    def promote_version(self, name: str, expected_serving_version: str | None = None) -> None:
        """Make `name` the serving version. Raise AbsaError if `expected_serving_version` is set and differs."""
        self.read_extractor_versions(self.read_version(name))
        entry_number, stack = self.read_promotion_state()
        if expected_serving_version not in (None, stack[-1]):
            raise AbsaError(
                f"{name} was compared with {expected_serving_version}, but {stack[-1]} serves. Retrain with --force."
            )
        if name != stack[-1]:
            self._write_promotion_entry(entry_number + 1, [*stack, name])

    def roll_back_promotion(self) -> str:
        """Undo the last promotion, and return the name of the new serving version."""
        entry_number, stack = self.read_promotion_state()
        if len(stack) == 1:
            raise AbsaError(f"the serving version is {BUNDLED_VERSION}, so there is no promotion to roll back.")
        self.read_extractor_versions(self.read_version(stack[-2]))
        self._write_promotion_entry(entry_number + 1, stack[:-1])
        return stack[-2]

    def _write_promotion_entry(self, entry_number: int, stack: list[str]) -> None:
        content = json.dumps({"time": format_current_time(), "stack": stack})
        if not self.promotion_log.create_entry(entry_number, content):
            raise AbsaError("another model was promoted concurrently. Check `absa models list`, then retry.")
