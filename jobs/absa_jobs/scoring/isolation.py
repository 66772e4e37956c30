"""Inference that separates a text on which the model fails from a failure of the model, the memory or the device."""

import logging
from collections.abc import Sequence

import pyarrow as pa

import absa_models
from absa_schemas.errors import AbsaError
from absa_schemas.predictions import PREDICTION, Status

log = logging.getLogger(__name__)
_DATA_ERRORS = (ValueError, LookupError, ArithmeticError, TypeError, AssertionError, RecursionError)
"""The exceptions that a text can cause. Devices raise RuntimeError, and the host MemoryError or OSError."""
_CONTROL_TEXTS = ("物流很快，屏幕很清晰", "The battery is great and the screen is clear.")


def predict_with_isolation(model: absa_models.Model, texts: Sequence[str | None]) -> pa.StructArray:
    """Return predictions for `texts`, with the status `failed` for each text that itself makes `model` fail.

    Such a text raises one of `_DATA_ERRORS` alone, and again after `model` has scored the control texts. Any other
    failure, or one on most of `texts`, raises AbsaError, so that the task fails and no review is quarantined.
    """
    failed_count = 0

    def predict_or_bisect(batch: Sequence[str | None]) -> pa.StructArray:
        nonlocal failed_count
        try:
            return model.predict_arrow(batch)
        except _DATA_ERRORS:
            pass
        if len(batch) > 1:
            midpoint = len(batch) // 2
            return pa.concat_arrays([predict_or_bisect(batch[:midpoint]), predict_or_bisect(batch[midpoint:])])
        model.predict_arrow(_CONTROL_TEXTS)
        try:
            return model.predict_arrow(batch)
        except _DATA_ERRORS as error:
            log.exception("The model failed on a text")
            failed_count += 1
            if failed_count > max(len(texts) / 2, 1):
                raise AbsaError(f"the model fails on most texts: {error!r}") from error
            return pa.array([{"status": Status.FAILED, "opinions": []}], PREDICTION)

    try:
        return predict_or_bisect(texts)
    except AbsaError, MemoryError:
        raise
    except Exception as error:
        raise AbsaError(f"the model or its device failed: {error!r}. Run the same command to resume.") from error
