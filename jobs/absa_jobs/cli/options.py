"""Options and parser helpers shared by several subcommands."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absa_schemas.errors import AbsaError

if TYPE_CHECKING:
    from absa_jobs.config import Config
    from absa_jobs.warehouse.catalog import Warehouse

_CONFIG_OPTION_HELP = {
    "warehouse": "a directory or s3:// prefix",
    "model": (
        "a model directory (local or s3://), a version such as v2, or 'bundled' "
        "(default: the promoted version, else bundled)"
    ),
    "aspect_model": "a model directory that reclassifies the polarity of each extracted aspect",
    "review_model": "a model directory that classifies the polarity of each review",
    "device": "auto, cpu, cuda or cuda:N (default: auto)",
    "master": "the Spark master URL (default: local[*])",
}
_READER_SETTINGS = ("encoding", "date_order", "sheet", "timezone", "rating_scale", "product_from_file_name")

MODEL_OPTIONS = ("model", "aspect_model", "review_model", "device")


def add_command(
    subparsers: Any, name: str, handler: Callable[[Any], int | None], *config_options: str
) -> argparse.ArgumentParser:
    """Add the subcommand `name` and return its parser. The docstring of `handler` is its help text.

    Each of `config_options` becomes an option that overrides the absa.toml key of the same name.
    """
    parser: argparse.ArgumentParser = subparsers.add_parser(name, help=handler.__doc__, description=handler.__doc__)
    parser.set_defaults(command=handler)
    for option in config_options:
        parser.add_argument(f"--{option.replace('_', '-')}", help=_CONFIG_OPTION_HELP[option])
    parser.add_argument(
        "--config", type=Path, help="the config file (default: $ABSA_CONFIG, else ./absa.toml if it exists)"
    )
    return parser


def add_group(subparsers: Any, name: str, description: str) -> Any:
    """Add the command group `name` and return its subparsers."""
    parser = subparsers.add_parser(name, help=description, description=description)
    return parser.add_subparsers(required=True, metavar="COMMAND")


def resolve_config(options: argparse.Namespace) -> Config:
    """Load the config file and apply the overrides in `options`."""
    from absa_jobs.config import load_config

    overrides = {name: getattr(options, name, None) for name in _CONFIG_OPTION_HELP}
    return load_config(options.config, **overrides)


def add_reader_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that control how dump files are parsed."""
    parser.add_argument("--source", help="the shop or platform (default: from absa.toml, else 'default')")
    parser.add_argument("--column", type=parse_assignment, action="append", default=[], metavar="FIELD=HEADER")
    parser.add_argument("--encoding", help="default: detected")
    parser.add_argument("--date-order", choices=["dmy", "mdy", "ymd"], help="for ambiguous dates such as 8/2/2024")
    parser.add_argument("--sheet", help="the worksheet to read, if a workbook has several")
    parser.add_argument("--timezone", help="for Unix times and times in UTC (default: inferred once for the source)")
    parser.add_argument("--rating-scale", type=float, help="the highest possible rating (default: inferred)")
    parser.add_argument(
        "--product-from-file-name", action="store_true", default=None, help="use each file's name as its product"
    )


def get_reader_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Return the source settings that the reader options in `options` override."""
    settings = {name: getattr(options, name) for name in _READER_SETTINGS} | {"columns": dict(options.column)}
    return {name: value for name, value in settings.items() if value or value == 0}


def resolve_reader_config(options: argparse.Namespace) -> Config:
    """Return the config with the reader options applied to every source, for a command that has no commit to read."""
    from absa_jobs.config import SourceConfig, override_settings
    from absa_jobs.ingestion.readers.dumps import DEFAULT_SOURCE

    config = resolve_config(options)
    source = options.source or DEFAULT_SOURCE
    sources = config.sources | {source: config.sources.get(source, SourceConfig())}
    overrides = get_reader_settings(options)
    return config.model_copy(
        update={"sources": {name: override_settings(settings, overrides) for name, settings in sources.items()}}
    )


def open_warehouse(options: argparse.Namespace) -> Warehouse:
    from absa_jobs.warehouse.catalog import Warehouse

    return Warehouse.open(resolve_config(options).warehouse, must_exist=True)


def open_nonempty_warehouse(options: argparse.Namespace, *, allow_damage: bool = False) -> Warehouse:
    """Return the warehouse. Raise AbsaError unless it has a commit, or labels or models, which can precede one."""
    from absa_jobs.warehouse.catalog import Warehouse

    warehouse = Warehouse.open(resolve_config(options).warehouse, allow_damage=allow_damage)
    if any(directory.list_files() for directory in (warehouse.labels_directory, warehouse.models_directory)):
        return warehouse
    return Warehouse.open(str(warehouse.root), must_exist=True, allow_damage=allow_damage)


def require_positive(option_name: str, value: int) -> None:
    if value < 1:
        raise AbsaError(f"{option_name} must be at least 1, not {value}.")


def parse_assignment(text: str) -> tuple[str, str]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value


def print_error(message: str) -> None:
    print("error: " + message.replace("\n", "\n       "), file=sys.stderr)
