"""The spark-submit entry point: `application.py MASTER RUN_ID STAGE [ARGUMENT...]`.

$ABSA_CONFIG names the config file. If the stage fails, its error message is written to $ABSA_ERROR_FILE.
"""

import logging
import os
import sys
from pathlib import Path

from absa_jobs.config import load_config
from absa_jobs.pipeline.stage_runner import StageRunner
from absa_schemas.errors import AbsaError


def main(master: str, run_id: str, stage: str, *arguments: str) -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("absa_jobs").setLevel(logging.INFO)
    try:
        runner = StageRunner(load_config(master=master), run_id)
        match stage:
            case "prepare":
                for source in arguments:
                    runner.ingest_source(source)
            case "score":
                runner.score_shard(*map(int, arguments))
            case "commit":
                runner.commit_run()
            case _:
                raise AbsaError(f"unknown stage {stage!r}. Expected prepare, score or commit.")
    except AbsaError as error:
        _write_error_file(str(error))
        sys.exit(f"error: {error}")
    except Exception as error:
        _write_error_file(f"{type(error).__name__}; see the task's log.")
        raise


def _write_error_file(message: str) -> None:
    if error_file := os.environ.get("ABSA_ERROR_FILE"):
        Path(error_file).write_text(message, encoding="utf-8", errors="backslashreplace")


if __name__ == "__main__":
    main(*sys.argv[1:])
