"""The CLI entry point: argument parsing, and conversion of exceptions to error messages and exit statuses."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from absa_jobs.cli import (
    airflow_commands,
    analysis_commands,
    dump_commands,
    erasure_commands,
    label_commands,
    model_commands,
    training_commands,
    warehouse_commands,
)
from absa_jobs.cli.options import print_error
from absa_jobs.cli.process import OutputClosedError, guard_output_streams, interrupt_on_signals, open_closed_streams
from absa_schemas.errors import AbsaError

_COMMAND_MODULES = (
    dump_commands,
    analysis_commands,
    warehouse_commands,
    erasure_commands,
    model_commands,
    training_commands,
    label_commands,
    airflow_commands,
)
_STREAMING_COMMANDS = ("predict", "query", "changes")
"""These only print, so they stop when stdout is closed. Other commands complete, and return their exit status."""
_EXTRA_BY_MODULE = dict.fromkeys(("torch", "transformers", "onnx", "onnxscript", "safetensors", "PIL"), "torch")
_EXTRA_BY_MODULE |= dict.fromkeys(("airflow", "pendulum"), "airflow")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="absa", description="Aspect-based sentiment analysis of review dumps.")
    subparsers = parser.add_subparsers(dest="command_name", required=True, metavar="COMMAND")
    for module in _COMMAND_MODULES:
        module.register_commands(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand in `arguments` (default: `sys.argv`) and return its exit status."""
    open_closed_streams()
    with guard_output_streams(stop_on_broken_pipe=False):
        options = build_parser().parse_args(arguments)
    with guard_output_streams(options.command_name in _STREAMING_COMMANDS), interrupt_on_signals() as received_signals:
        logging.basicConfig(format="%(message)s")
        for package in ("absa_jobs", "absa_models"):
            logging.getLogger(package).setLevel(logging.INFO)
        try:
            exit_status = int(options.command(options) or 0)
            sys.stdout.flush()
            return exit_status
        except OutputClosedError:
            return 0
        except (Exception, KeyboardInterrupt) as error:
            # Libraries such as DuckDB replace the KeyboardInterrupt with an exception of their own.
            if received_signals or isinstance(error, KeyboardInterrupt):
                print("Interrupted. Run the same command to resume.", file=sys.stderr)
                return 128 + (received_signals[0] if received_signals else signal.SIGINT)
            if (message := _describe_user_error(error)) is None:
                raise
            print_error(message)
            return 1


def _describe_user_error(error: Exception) -> str | None:
    """Return the message for an `error` that the user can correct, or None for a bug."""
    if isinstance(error, AbsaError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Add memory, or raise the limit of the container or of `ulimit -v`."
    if isinstance(error, ModuleNotFoundError) and error.name in _EXTRA_BY_MODULE:
        extra = _EXTRA_BY_MODULE[error.name]
        return f'this command requires {error.name}. In a clone of the project, run: pip install ".[{extra}]"'
    return None
