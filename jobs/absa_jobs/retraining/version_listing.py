"""The rows of `absa models list`."""

import logging
from typing import Any

from absa_jobs.config import MODEL_KEYS, Config
from absa_jobs.scoring.inference_config import fetch_model
from absa_jobs.storage.errors import DamagedFileError
from absa_jobs.warehouse.model_registry import BUNDLED_VERSION, ModelRegistry
from absa_models.inference.model_resolution import read_stored_model, resolve_extractors

log = logging.getLogger(__name__)
VERSION_COLUMNS = ["version", "state", "made", "model_version", "parent", "parent's F1", "F1"]


def list_version_rows(registry: ModelRegistry, config: Config) -> list[list[Any]]:
    """Return the `VERSION_COLUMNS` of each version. `model_version` has one value for each distinct set of models."""
    _, stack = registry.read_promotion_state()
    serving_name = config.model or stack[-1]
    bundled_versions = {language: stored.spec.version for language, stored in resolve_extractors(None).items()}
    classifier_paths = filter(None, (getattr(config, key) for key in MODEL_KEYS[1:]))
    classifier_specs = [read_stored_model(str(fetch_model(path))).spec for path in classifier_paths]
    rows: list[list[Any]] = []
    for name in (BUNDLED_VERSION, *registry.list_version_names()):
        try:
            version = registry.read_version(name)
            extractor_versions = bundled_versions | registry.read_extractor_versions(version)
        except DamagedFileError as error:
            log.warning("%s", error)
            rows.append([name, "serving, damaged" if name == serving_name else "damaged", "", "", "", None, None])
            continue
        # This is `ModelSet.version`, whose resolution would download the weights of every version on S3.
        model_versions = {
            ",".join([extractor_version, *(spec.version for spec in classifier_specs if language in spec.languages)])
            for language, extractor_version in extractor_versions.items()
        }
        check_state = "refused" if version.refusals else ""
        state = "serving" if name == serving_name else check_state
        parent = version.parent if version.folders else ""
        f1_scores = [version.metrics.get(metric) for metric in ("serving_f1", "f1")]
        rows.append([name, state, version.time, " ".join(sorted(model_versions)), parent, *f1_scores])
    return rows
