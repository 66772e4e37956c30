"""Tests of small samples in the promotion checks, interrupted promotions, and lost model versions."""

import json

import pytest

import absa_models
from absa_jobs.cli.main import main
from absa_jobs.config import RetrainConfig
from absa_jobs.retraining import promotion_checks, workflow
from absa_jobs.storage.location import Location
from absa_jobs.warehouse.model_registry import ModelRegistry
from absa_models.spec import BUNDLED_DIRECTORY
from absa_schemas.labels import LabelledExample, Opinion
from system_tests.reviews import generate_restaurant_labels


@pytest.fixture
def registry(tmp_path):
    return ModelRegistry(Location.parse(tmp_path / "w/models"))


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that returns the exit status and output of a command. The warehouse has 60 labelled reviews."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workflow, "fine_tune_model", lambda *_: pytest.fail("training started"))

    def run_command(*arguments):
        exit_status = main([*arguments, "--warehouse", "w"])
        return exit_status, " ".join("".join(capsys.readouterr()).split())

    rows = generate_restaurant_labels(60, 0)
    (tmp_path / "labels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    run_command("labels", "import", "labels.jsonl")
    return run_command


def register_candidate(registry, **fields):
    """Register a version as `absa retrain` does before it promotes."""
    return registry.add_version(folders=[], labels=1, config={"languages": ["zh"]}, **fields)


def test_retrain_refuses_before_training_with_too_few_test_rows(run_cli, registry):
    for options in ([], ["--force"]):
        exit_status, output = run_cli("retrain", *options)
        assert exit_status == 3
        assert "refused before training" in output
        assert "needs 40 or more" in output
    assert registry.list_versions() == []


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_retrain_finishes_interrupted_promotion_once(run_cli, registry, options):
    register_candidate(registry)
    exit_status, output = run_cli("retrain", *options)
    assert (exit_status, registry.read_serving_version().name) == (0, "v1")
    assert "v1 replaces bundled" in output
    run_cli("models", "rollback")
    assert run_cli("retrain")[0] == 0
    assert registry.read_serving_version().name == "bundled"


def test_retrain_does_not_promote_refused_added_or_outdated_version(run_cli, registry):
    register_candidate(registry, refusals=["Triplet F1"])
    registry.add_version(folders=[])
    register_candidate(registry, parent="v2")
    run_cli("retrain")
    register_candidate(registry)
    run_cli("labels", "withdraw", "1")
    run_cli("retrain")
    assert registry.list_promoted_names() == {"bundled"}


def test_labels_of_outdated_candidate_count_as_new(run_cli, registry):
    register_candidate(registry, parent="v9")
    assert "refused before training" in run_cli("retrain")[1]


def test_models_list_shows_model_version_of_predictions(run_cli):
    assert run_cli("models", "add", str(BUNDLED_DIRECTORY / "zh"))[0] == 0
    model_versions = sorted(row["model_version"] for row in absa_models.load().predict(["物流很快", "It works well"]))
    assert run_cli("models", "list")[1].count(" ".join(model_versions)) == 2


@pytest.mark.parametrize("lost_number", [1, 2])
def test_number_of_lost_model_version_is_not_reused(run_cli, registry, lost_number):
    for _ in range(2):
        registry.promote_version(registry.add_version(folders=[]).name)
    registry.version_log.get_file(lost_number).delete()
    registry.version_log.get_replica_file(lost_number).delete()
    assert registry.add_version(folders=[]).name == "v3"
    assert "damaged" in run_cli("models", "list")[1]
    exit_status, output = run_cli("models", "promote", f"v{lost_number}")
    assert (exit_status, f"v{lost_number}.json is missing" in output) == (1, True)
    assert run_cli("models", "promote", "v3")[0] == 0


def build_examples(*polarities):
    return [LabelledExample("很好用", (Opinion(None, (0, 2), polarity),)) for polarity in polarities]


@pytest.mark.parametrize(
    ("sample_count", "flipped_count", "expected_status"),
    [(0, 0, "SKIPPED"), (19, 0, "SKIPPED"), (19, 3, "SKIPPED"), (5, 5, "FAILED"), (20, 3, "FAILED"), (20, 2, "ok")],
)
def test_agreement_check_is_reported_for_any_sample_size(sample_count, flipped_count, expected_status):
    predictions = promotion_checks.PairedPredictions(
        build_examples(*["negative"] * sample_count),
        build_examples(*["positive"] * flipped_count, *["negative"] * (sample_count - flipped_count)),
    )
    checks = promotion_checks.check_against_serving("holdout", predictions, RetrainConfig(), True)
    assert len(checks) == 3
    assert checks[0].status == expected_status


def test_rating_class_with_too_few_samples_is_reported():
    examples = build_examples(*["positive"] * 30, *["negative"] * 4)
    predictions = promotion_checks.PairedPredictions(examples, examples)
    checks = promotion_checks.check_against_ratings("holdout", [5] * 30 + [1] * 4, predictions, RetrainConfig())
    assert [(check.name, check.status) for check in checks] == [
        ("Agreement with star ratings, holdout", "ok"),
        ("Agreement with low star ratings, holdout", "SKIPPED"),
    ]
