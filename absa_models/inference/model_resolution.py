"""Resolution of the stored models that serve each language. This module loads no network."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from absa_models.spec import BUNDLED_DIRECTORY, CHECKPOINT_FILE, ModelSpec, Role
from absa_schemas.errors import AbsaError

ExtractorPaths = str | Path | Sequence[str | Path] | None
_OPTION_BY_ROLE = {Role.EXTRACTOR: "model", Role.ASPECT: "aspect_model", Role.REVIEW: "review_model"}


@dataclass(frozen=True)
class StoredModel:
    """A model directory and its spec."""

    directory: Path
    spec: ModelSpec

    def list_files(self) -> list[Path]:
        """Return the files that inference requires, which exclude the training checkpoint."""
        return sorted(file for file in self.directory.iterdir() if file.is_file() and file.name != CHECKPOINT_FILE)


@dataclass(frozen=True)
class ModelSet:
    """The models that serve one language."""

    extractor: StoredModel
    aspect: StoredModel | None = None
    review: StoredModel | None = None

    @property
    def version(self) -> str:
        """The `model_version` of its predictions."""
        return ",".join(stored.spec.version for stored in (self.extractor, self.aspect, self.review) if stored)


def read_stored_model(directory: str | Path, role: Role | None = None) -> StoredModel:
    """Return the model in `directory`. Raise AbsaError if it is incomplete, or if `role` is set and does not match."""
    path = Path(directory).expanduser().absolute()
    spec = ModelSpec.read(path)
    if role and spec.role != role:
        raise AbsaError(
            f"{directory} was given as {_OPTION_BY_ROLE[role]}, but {spec.arch} has the role {spec.role}, not {role}. "
            f"Give it as {_OPTION_BY_ROLE[Role(spec.role)]}."
        )
    return StoredModel(path, spec)


def is_bundled(model: str | Path | None) -> bool:
    return model is None or str(model) == "bundled"


def resolve_extractors(model: ExtractorPaths) -> dict[str, StoredModel]:
    """Return the extractor for each language: the last one in `model` that was trained on it, else the bundled one."""
    paths = [model] if model is None or isinstance(model, str | Path) else model
    directories = [
        BUNDLED_DIRECTORY / "zh",
        BUNDLED_DIRECTORY / "en",
        *(path for path in paths if not is_bundled(path)),
    ]
    extractors = {}
    for directory in directories:
        extractor = read_stored_model(str(directory), Role.EXTRACTOR)
        for language in extractor.spec.languages:
            extractors[language] = extractor
    return extractors


def resolve_model_sets(
    model: ExtractorPaths = None, *, aspect_model: str | Path | None = None, review_model: str | Path | None = None
) -> dict[str, ModelSet]:
    """Return the models for each language.

    Raise AbsaError if a model is missing, has the wrong role, or has no language in common with an extractor.
    """
    extractors = resolve_extractors(model)

    def resolve_classifier(directory: str | Path | None, role: Role) -> dict[str, StoredModel]:
        if directory is None:
            return {}
        classifier = read_stored_model(directory, role)
        if extractors.keys().isdisjoint(classifier.spec.languages):
            raise AbsaError(
                f"{directory} supports {', '.join(classifier.spec.languages)}, which no chosen extractor does. "
                f"Add an extractor for that language, or omit {_OPTION_BY_ROLE[role]}."
            )
        return dict.fromkeys(classifier.spec.languages, classifier)

    aspect_classifiers = resolve_classifier(aspect_model, Role.ASPECT)
    review_classifiers = resolve_classifier(review_model, Role.REVIEW)
    return {
        language: ModelSet(extractor, aspect_classifiers.get(language), review_classifiers.get(language))
        for language, extractor in extractors.items()
    }
