"""The pipeline's stages and the `absa` command."""

import absa_schemas  # noqa: F401  Disables telemetry before any dependency is imported.
from absa_jobs.scoring.udf import with_opinions

__all__ = ["with_opinions"]
