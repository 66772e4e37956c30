"""Names that users' programs and stored files depend on. Several derive from Python identifiers.

public_names.json lists them by kind. A name may be added to the product, but none may disappear.
"""

import argparse
import dataclasses
import inspect
import json
from datetime import date
from pathlib import Path

import pytest

import absa_jobs
import absa_models
from absa_jobs.analysis.connection import connect_duckdb
from absa_jobs.cli.main import build_parser
from absa_jobs.config import Config, SourceConfig
from absa_jobs.ingestion.readers.dumps import Dump
from absa_jobs.labels.store import LabelBatch
from absa_jobs.pipeline.summary import RunSummary
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.model_registry import ModelVersion
from absa_models.networks.architectures import ARCHITECTURES, build_encoder
from absa_models.networks.encoders import ConvEncoder, ConvSettings
from absa_models.networks.research.fusion import FusionEncoder
from absa_models.networks.research.sentic_lstm import ConceptEncoder
from absa_models.spec import ModelSpec
from absa_models.training.config import TrainConfig
from absa_schemas.predictions import OPINION, PREDICTION
from absa_schemas.tables import TABLES

RELEASED_NAMES_FILE = Path(__file__).with_name("public_names.json")
TINY_BERT = {"model_type": "bert", "vocab_size": 8, "hidden_size": 48, "num_hidden_layers": 1, "intermediate_size": 8}


def list_cli_names(parser, command="absa"):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from list_cli_names(subparser, f"{command} {name}")
        elif not isinstance(action, argparse._HelpAction):
            yield from (f"{command} {option}" for option in action.option_strings)


def list_config_keys():
    def flatten_keys(table, prefix=""):
        for key, value in table.items():
            yield prefix + key
            if isinstance(value, dict):
                yield from flatten_keys(value, f"{prefix}{key}.")

    return flatten_keys(Config(sources={"shop": SourceConfig()}).model_dump())


def list_python_parameters():
    functions = [absa_models.load, absa_models.Model.predict, absa_models.Model.predict_arrow, absa_jobs.with_opinions]
    for function in [*functions, TrainConfig]:
        code = getattr(function, "__code__", None) or function.__init__.__code__
        yield from (f"{function.__name__}({name})" for name in inspect.getargs(code).args)


def list_stored_keys():
    files = {
        "model.json": ModelSpec,
        "commit": Commit,
        "batch": LabelBatch,
        "version": ModelVersion,
        "run.json": RunSummary,
    }
    files |= {f"--set {name}": network.Settings for name, network in ARCHITECTURES.items()}
    files["--set conv"] = ConvSettings
    return [f"{name}: {field.name}" for name, stored in files.items() for field in dataclasses.fields(stored)]


def list_tensor_names():
    modules = {
        name: network(build_encoder(TINY_BERT), network.Settings(), 2) for name, network in ARCHITECTURES.items()
    }
    modules["conv"] = ConvEncoder(8, ConvSettings(n_bigrams=8))
    modules["concepts"] = ConceptEncoder(build_encoder({"model_type": "table", "n_tokens": 8, "width": 8}), 2, 2)
    modules["fusion"] = FusionEncoder(build_encoder(TINY_BERT).model)
    # The names under `model` belong to transformers.
    names = {
        f"{name}: {tensor.split('model.')[0]}" for name, module in modules.items() for tensor in module.state_dict()
    }
    return sorted(names)


def list_columns(directory):
    warehouse = Warehouse(Location.parse(directory))
    warehouse.create_commit(Commit(), "run", {})
    with connect_duckdb(warehouse) as connection:
        columns = connection.execute("select table_name, column_name from information_schema.columns").fetchall()
        macros = connection.execute("select function_name, parameters from duckdb_functions() where not internal")
        names = [f"{macro}({parameter})" for macro, parameters in macros.fetchall() for parameter in parameters or [""]]
    names += [f"{table}.{column}" for table, column in columns]
    names += [f"{table}.{field.name}: {field.type}" for table, schema in TABLES.items() for field in schema]
    return names + [f"prediction.{field.name}" for field in (*PREDICTION, *OPINION)]


NAME_LISTERS = {
    "cli": lambda directory: list_cli_names(build_parser()),
    "config": lambda directory: list_config_keys(),
    "python": lambda directory: list_python_parameters(),
    "stored_keys": lambda directory: list_stored_keys(),
    "tensors": lambda directory: list_tensor_names(),
    "columns": list_columns,
}


@pytest.mark.parametrize("kind", NAME_LISTERS)
def test_released_names_still_exist(kind, tmp_path):
    released_names = json.loads(RELEASED_NAMES_FILE.read_text(encoding="utf-8"))[kind]
    assert set(released_names) - set(NAME_LISTERS[kind](tmp_path)) == set()


def test_dump_key_is_stable():
    settings = SourceConfig(
        columns={"text": "body"},
        encoding="gbk",
        sheet="reviews",
        date_order="dmy",
        timezone="UTC",
        rating_scale=10,
        mask_personal_data=False,
        keep_columns=("a",),
        drop_columns=("b",),
    )
    assert Dump(Location("/dump.csv"), "shop", settings, "0123", date(2026, 1, 1), True).key == "75e94bc49bd98d38743d"
