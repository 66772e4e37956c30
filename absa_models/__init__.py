"""The models, the trainer and the inference engine. This package requires neither Spark nor Java."""

import absa_schemas  # noqa: F401  Disables telemetry before any dependency is imported.
from absa_models.inference.model import Model, load

__all__ = ["Model", "load"]
