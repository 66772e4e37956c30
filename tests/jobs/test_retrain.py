"""Tests of retraining, the promotion checks and the model registry."""

import json
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from absa_jobs.cli.main import main
from absa_jobs.config import RetrainConfig
from absa_jobs.pipeline.inbox import import_labels
from absa_jobs.retraining import promotion_checks
from absa_jobs.retraining.augmentation import augment_rows
from absa_jobs.retraining.replay import select_dissimilar_reviews
from absa_jobs.retraining.workflow import retrain_models
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.warehouse.model_registry import ModelRegistry
from absa_models.spec import BUNDLED_DIRECTORY
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, Opinion, parse_example
from system_tests.reviews import generate_restaurant_labels, generate_texts


@pytest.fixture
def retraining_setup(local_fixture, monkeypatch):
    """Load reviews for replay. Return the config, a function that writes to the label inbox, and the registry."""
    monkeypatch.setenv("HOME", str(local_fixture.temporary_directory))
    texts = generate_texts(240, 0, max_clauses=4)
    review_rows = [(f"R{index}", "P", "", "2026-10-01", text) for index, text in enumerate(texts)]
    local_fixture.run_pipeline(local_fixture.write_dump("d.csv", review_rows))
    settings = {
        "label_inbox": str(local_fixture.root / "labels"),
        "airflow": {"settle_seconds": 0},
        "retrain": {"epochs": 3},
    }
    config = local_fixture.build_config(**settings)

    def write_label_file(name, rows):
        content = "".join(json.dumps(row) + "\n" for row in rows)
        (local_fixture.root / f"labels/{name}.jsonl").write_bytes(content.encode())

    return config, write_label_file, ModelRegistry(local_fixture.warehouse.models_directory)


def test_retrain_promotes_model_and_next_run_uses_it(local_fixture, retraining_setup, monkeypatch):
    config, write_label_file, registry = retraining_setup
    rows = generate_restaurant_labels(300, 0)
    write_label_file("few", rows[:3])
    import_labels(config)
    assert retrain_models(config).versions == []
    for index in range(3):
        write_label_file(index, rows[100 * index : 100 * index + 100])
    assert sum(batch.changed_count for batch in import_labels(config)) == 297
    write_label_file("copy", rows[:100])
    assert import_labels(config) == []
    assert len((local_fixture.root / "labels").list_files()) == 5

    # The first run ends between registering and promoting.
    with monkeypatch.context() as patch:
        patch.setattr(ModelRegistry, "promote_version", lambda *_, **__: sys.exit(137))
        with pytest.raises(SystemExit):
            retrain_models(config)
    result = retrain_models(config)
    promoted_names = [version.name for version in result.promoted]
    assert promoted_names == [registry.read_serving_version().name] == ["v1"], result.format_summary()
    metrics = registry.read_serving_version().metrics
    assert metrics["f1"] > metrics["serving_f1"] + 0.2
    assert metrics["rehearsed_rows"] > 50
    assert "Test reviews" in registry.get_comparison_file("v1").read_bytes().decode()
    assert "0 new labelled reviews" in retrain_models(config).format_summary()

    local_fixture.run_pipeline(local_fixture.write_dump("next.csv", [("N", "P", 5, "2026-11-01", "物流很快")]))
    (review,) = (row for row in local_fixture.read_rows("reviews") if row["review_id"] == "N")
    model_version = review["model_version"]
    (directory,) = registry.read_serving_version().folders
    assert json.loads((registry.root / f"{directory}/model.json").read_bytes())["version"] == model_version
    opinions = [row for row in local_fixture.read_rows("opinions") if row["review_key"] == review["review_key"]]
    assert [(row["term"], row["model_version"]) for row in opinions] == [("很快", model_version)]


def test_retrain_rejects_model_trained_on_flipped_labels(retraining_setup):
    config, write_label_file, registry = retraining_setup
    config = config.model_copy(update={"retrain": RetrainConfig(epochs=3, min_test_rows=1)})
    # The test split is flipped too, so the comparison with the serving model has to detect this.
    write_label_file("flipped", generate_restaurant_labels(40, 0, flipped=True))
    import_labels(config)
    (version,) = retrain_models(config).versions
    refused_checks = {reason.partition(":")[0] for reason in version.refusals}
    assert "Same side as the serving model, on the labelled texts" in refused_checks
    assert "Agreement with low star ratings, on other reviews: 0 samples; needs 20 or more" in version.skipped_checks
    assert "skipped: too few samples" in registry.get_comparison_file("v1").read_bytes().decode()
    assert registry.read_serving_version().name == "bundled"


def build_examples(*polarities):
    """Return one example for each of `polarities`. None gives an example without opinions."""
    return [
        LabelledExample("很好用", (Opinion(None, (0, 2), polarity),) if polarity else ()) for polarity in polarities
    ]


def list_failed_checks(checks):
    return [check.name for check in checks if not check.passed]


def test_label_checks_require_significant_gain_without_regression():
    gold = build_examples(*["positive"] * 90, *["negative"] * 10)
    languages = ["zh"] * 80 + ["en"] * 20
    config = RetrainConfig()

    def run_label_checks(serving, candidate, gold=gold, languages=languages):
        """Return the names of the failed checks."""
        predictions = promotion_checks.PairedPredictions(serving, candidate)
        checks, _ = promotion_checks.check_against_labels(gold, languages, predictions, config)
        return list_failed_checks(checks)

    low_recall = build_examples(*[None] * 50) + gold[50:]
    assert run_label_checks(low_recall, gold) == []
    assert run_label_checks(gold[10:], low_recall[:90], gold=low_recall[:90], languages=["zh"] * 90) == [
        "Labelled complaints"
    ]
    assert run_label_checks(build_examples(None) + gold[1:], gold) == ["Triplet F1"]
    assert run_label_checks(low_recall, gold[:99] + build_examples(None)) == ["Complaints found", "Triplet F1 in en"]


def test_rating_and_serving_checks_detect_polarity_changes():
    serving = build_examples(*["positive", "negative"] * 30)
    ratings = [5, 1] * 30
    config = RetrainConfig()
    unchanged = promotion_checks.PairedPredictions(serving, serving)
    flipped = promotion_checks.PairedPredictions(serving, build_examples(*["negative", "positive"] * 30))
    no_negatives = promotion_checks.PairedPredictions(serving, build_examples(*["positive", "neutral"] * 30))

    checks = promotion_checks.check_against_ratings("holdout", ratings, flipped, config)
    assert list_failed_checks(checks) == ["Agreement with star ratings, holdout"]
    checks = promotion_checks.check_against_ratings("holdout", ratings, unchanged, config)
    assert list_failed_checks(checks) == []
    checks = promotion_checks.check_against_serving("holdout", flipped, config, False)
    assert list_failed_checks(checks) == ["Same side as the serving model, holdout"]
    checks = promotion_checks.check_against_serving("holdout", no_negatives, config, True)
    assert list_failed_checks(checks) == ["The serving model's negative opinions still found, holdout"]


def test_model_versions_are_added_promoted_and_rolled_back(warehouse_fixture, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(warehouse_fixture.temporary_directory))
    warehouse_option = ["--warehouse", str(warehouse_fixture.warehouse.root)]
    registry = ModelRegistry(warehouse_fixture.warehouse.models_directory)

    def resolve_versions(**settings):
        return dict(InferenceConfig.from_config(warehouse_fixture.build_config(**settings)).versions)

    bundled_versions = resolve_versions()
    for name, languages in (("first", ["zh"]), ("second", ["ja"])):
        spec_file = (
            shutil.copytree(BUNDLED_DIRECTORY / "zh", warehouse_fixture.temporary_directory / name) / "model.json"
        )
        spec_file.write_text(json.dumps(json.loads(spec_file.read_bytes()) | {"version": name, "languages": languages}))
        assert main(["models", "add", str(spec_file.parent), *warehouse_option]) == 0
        assert name not in resolve_versions().values()
        assert main(["models", "promote", registry.list_versions()[-1].name, *warehouse_option]) == 0
    assert resolve_versions() == bundled_versions | {"zh": "first", "ja": "second"}
    assert resolve_versions(model="v1") == bundled_versions | {"zh": "first"}
    assert resolve_versions(model="bundled") == bundled_versions
    with pytest.raises(AbsaError, match="v2 serves"):
        registry.promote_version("v1", expected_serving_version="bundled")

    capsys.readouterr()
    commands = (["rollback"], ["list"], ["show"])
    assert [main(["models", *command, *warehouse_option]) for command in commands] == [0, 0, 0]
    stdout = " ".join(capsys.readouterr().out.split())
    assert "v1 serving" in stdout
    assert '"name": "v1"' in stdout
    commands = (["rollback"], ["rollback"], ["promote", "v9"])
    assert [main(["models", *command, *warehouse_option]) for command in commands] == [0, 1, 1]
    assert resolve_versions() == bundled_versions


def test_store_model_keeps_original_when_directory_is_edited(local_fixture):
    registry = ModelRegistry(local_fixture.warehouse.models_directory)
    directory = shutil.copytree(BUNDLED_DIRECTORY / "zh", local_fixture.temporary_directory / "model")
    original_spec = (directory / "model.json").read_bytes()
    stored_path = registry.store_model(directory)
    assert registry.store_model(directory) == stored_path
    (directory / "model.json").write_text(json.dumps(json.loads(original_spec) | {"threshold": 0.9}))
    assert registry.store_model(directory) != stored_path
    assert (registry.root / f"{stored_path}/model.json").read_bytes() == original_spec


@given(st.lists(st.lists(st.integers(0, 8), min_size=4, max_size=4, unique=True), min_size=1, max_size=3))
def test_augment_rows_keeps_spans_inside_text(offset_groups):
    opinions = [
        {"aspect": sorted(offsets[:2]), "opinion": sorted(offsets[2:]), "polarity": "neutral", "category": None}
        for offsets in offset_groups
    ]
    rows = augment_rows(
        [{"text": "abcdefgh", "opinions": opinions}, *map(add_categories, generate_restaurant_labels(1, 0))]
    )
    assert [len(parse_example(row).opinions) for row in rows] == [len(opinions), 2] * 4


def add_categories(row):
    return row | {"opinions": [opinion | {"category": "dish"} for opinion in row["opinions"]]}


def test_augment_rows_swaps_aspects_and_keeps_opinions():
    rows = augment_rows([add_categories(row) for row in generate_restaurant_labels(20, 0)])
    opinion_terms = [[row["text"][slice(*opinion["opinion"])] for opinion in row["opinions"]] for row in rows]
    assert opinion_terms == opinion_terms[:20] * 4
    assert len({row["text"] for row in rows}) > 60


def test_select_dissimilar_reviews_excludes_labelled_domain():
    dish_rows = generate_restaurant_labels(300, 0)
    product_rows = [{"text": text} for text in generate_texts(200, 0)]
    selected_reviews = select_dissimilar_reviews(product_rows + dish_rows[200:], dish_rows[:150], dish_rows[150:200])
    assert selected_reviews[:200] == product_rows
    assert len(selected_reviews) < 230
