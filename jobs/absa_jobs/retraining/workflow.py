"""`absa retrain`: fine-tunes each serving extractor that has new labels, and promotes candidates that pass checks."""

import logging
import shutil
from dataclasses import dataclass, field

import absa_models
from absa_jobs.analysis.connection import open_connection
from absa_jobs.config import Config
from absa_jobs.labels.export import sample_reviews
from absa_jobs.labels.store import LabelBatch, LabelRow, LabelStore, assign_split, get_labels, resolve_current_labels
from absa_jobs.retraining import comparison_page, promotion_checks
from absa_jobs.retraining.augmentation import augment_rows
from absa_jobs.retraining.candidate import fine_tune_model
from absa_jobs.retraining.replay import build_replay_rows, select_dissimilar_reviews
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.storage.hashing import hash_values
from absa_jobs.storage.local_cache import get_cache_directory
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.model_registry import ModelRegistry, ModelVersion
from absa_models.inference.model_resolution import StoredModel
from absa_models.text.language import detect_languages
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, parse_example

log = logging.getLogger(__name__)
_REPLAY_WARNING_THRESHOLD = 200
_MAX_HOLDOUT_SIZE = 1000
"""The maximum number of warehouse reviews that are excluded from training and used for the promotion checks."""


@dataclass
class RetrainResult:
    notes: list[str] = field(default_factory=list)
    versions: list[ModelVersion] = field(default_factory=list)
    has_refusal: bool = False
    """Whether a promotion check failed, before or after training."""

    @property
    def promoted(self) -> list[ModelVersion]:
        return [version for version in self.versions if not version.refusals]

    def format_summary(self) -> str:
        return "\n".join(self.notes)


def retrain_models(config: Config, force: bool = False) -> RetrainResult:
    """Retrain each serving extractor that has `retrain.min_new_labels` new labels, or regardless of that if `force`."""
    if config.model:
        raise AbsaError(
            f"`model` is set to {config.model}, so a promoted model would not serve. Remove it from absa.toml. "
            "If it is a directory, run `absa models add` and `absa models promote` first."
        )
    warehouse = Warehouse.open(config.warehouse)
    registry = ModelRegistry(warehouse.models_directory)
    batches = LabelStore(warehouse).read_batches()
    result = RetrainResult()
    _finish_interrupted_promotions(registry, batches, result)
    promoted_names = registry.list_promoted_names()
    # A candidate that passed but never served did not use up its labels.
    concluded_versions = [
        version for version in registry.list_versions() if version.refusals or version.name in promoted_names
    ]
    finished_languages = {language for version in result.versions for language in version.config["languages"]}
    rows = resolve_current_labels(batches)
    language_by_id = dict(zip(rows, detect_languages([row["text"] for row in rows.values()]), strict=True))
    extractors = {
        language: model_set.extractor
        for language, model_set in InferenceConfig.from_config(config).resolve_model_sets().items()
    }
    if unsupported_count := sum(language not in extractors for language in language_by_id.values()):
        result.notes.append(f"{unsupported_count} labelled reviews are in a language that no model supports")
    for base_model in {extractor.directory: extractor for extractor in extractors.values()}.values():
        languages = [language for language, extractor in extractors.items() if extractor == base_model]
        trained_label_versions = [
            version.labels
            for version in concluded_versions
            if set(languages) & set(version.config.get("languages", ()))
        ]
        model_rows = [
            row | {"language": language_by_id[row_id]}
            for row_id, row in rows.items()
            if language_by_id[row_id] in languages
        ]
        previous_rows = resolve_current_labels(batches[: max(trained_label_versions, default=0)])
        changed_count = _count_changed_labels(previous_rows, rows, languages)
        min_new_labels = config.retrain.min_new_labels
        prefix = "+".join(languages)
        if not {"train", "dev"} <= {assign_split(row["id"]) for row in model_rows if row["opinions"]}:
            if model_rows:
                result.notes.append(f"{prefix}: {len(model_rows)} labelled reviews are too few to train on")
        elif changed_count < min_new_labels and not (force and finished_languages.isdisjoint(languages)):
            result.notes.append(
                f"{prefix}: {changed_count} new labelled reviews; retrain.min_new_labels is {min_new_labels}"
            )
        else:
            retrainer = _ExtractorRetrainer(config, warehouse, base_model, languages, model_rows)
            retrainer.train_and_promote_candidate(set(rows), len(batches), result)
    if not result.notes:
        result.notes.append("There are no labels. Add them with `absa labels import`.")
    return result


def _finish_interrupted_promotions(registry: ModelRegistry, batches: list[LabelBatch], result: RetrainResult) -> None:
    """Promote a candidate that passed its checks but never served, because its run was killed after registering it.

    Its checks no longer apply if another version serves than its parent, or if a batch it trained on is withdrawn.
    """
    promoted_names = registry.list_promoted_names()
    for version in reversed(registry.list_versions()):
        # A version from `absa models add` has no config, and has passed no check.
        if version.refusals or not version.config or version.name in promoted_names:
            continue
        has_withdrawn_labels = any(
            batch.withdraws and batch.withdraws <= version.labels for batch in batches[version.labels :]
        )
        if version.parent == registry.read_serving_version().name and not has_withdrawn_labels:
            registry.promote_version(version.name, expected_serving_version=version.parent)
            result.versions.append(version)
            result.notes.append(
                f"{version.name} replaces {version.parent}: it passed the promotion checks in an interrupted run"
            )
            result.notes += [f"  SKIPPED {check}" for check in version.skipped_checks]


def _format_checks(checks: list[promotion_checks.PromotionCheck]) -> list[str]:
    return [f"  {check.status:7} {check}" for check in checks]


def _count_changed_labels(
    previous_rows: dict[str, LabelRow], current_rows: dict[str, LabelRow], languages: list[str]
) -> int:
    """Return the number of texts in `languages` whose labels were added, changed or withdrawn.

    Withdrawn labels count because they may have caused the rejection of the previous candidate.
    """
    changed_texts = [
        row["text"]
        for row_id, row in (previous_rows | current_rows).items()
        if get_labels(previous_rows.get(row_id)) != get_labels(current_rows.get(row_id))
    ]
    return sum(language in languages for language in detect_languages(changed_texts))


def _predict_examples(model: absa_models.Model, rows: list[LabelRow]) -> list[LabelledExample]:
    return [parse_example(prediction) for prediction in model.predict(row["text"] for row in rows)]


@dataclass(frozen=True)
class _ExtractorRetrainer:
    """The retraining of `base_model`, which serves `languages`, on the labelled `rows`."""

    config: Config
    warehouse: Warehouse
    base_model: StoredModel
    languages: list[str]
    rows: list[LabelRow]

    def train_and_promote_candidate(self, labelled_ids: set[str], labels_version: int, result: RetrainResult) -> None:
        """Train and register a candidate, promote it if every check passes, and append the outcome to `result`."""
        registry = ModelRegistry(self.warehouse.models_directory)
        retrain_config = self.config.retrain
        parent = registry.read_serving_version()
        model_sets = InferenceConfig.from_config(self.config).resolve_model_sets()
        if model_sets[self.languages[0]].extractor != self.base_model:
            raise AbsaError("another model was promoted concurrently. Run `absa retrain` again.")
        train_rows = self._select_split("train")
        dev_rows = self._select_split("dev")
        test_rows = [row for row in self._select_split("test") if row["opinions"] is not None]
        language_names = "+".join(self.languages)
        size_check = promotion_checks.check_test_row_count(len(test_rows), retrain_config)
        if not size_check.passed:
            result.has_refusal = True
            result.notes += [
                f"{language_names}: retraining was refused before training, and {parent.name} still serves",
                *_format_checks([size_check]),
                "  A fifth of the labelled reviews are test rows. Import more labels, or lower retrain.min_test_rows.",
            ]
            return
        serving_model = absa_models.load(self.base_model.directory, device=self.config.device)
        reviews = self._sample_unlabelled_reviews(labelled_ids, train_rows, dev_rows)
        holdout_reviews = reviews[: min(_MAX_HOLDOUT_SIZE, len(reviews) // 3)]
        replay_rows = build_replay_rows(
            serving_model, reviews[len(holdout_reviews) :], retrain_config.rehearsed_reviews
        )
        log.info(
            "Fine-tuning %s on %d labelled and %d replayed reviews",
            self.base_model.spec.version,
            len(train_rows),
            len(replay_rows),
        )
        candidate_directory = fine_tune_model(
            self.base_model,
            augment_rows(train_rows) + replay_rows,
            dev_rows,
            retrain_config,
            self.config.device,
            get_cache_directory(self.warehouse.root),
        )

        candidate_model = absa_models.load(candidate_directory, device=self.config.device)
        checks, metrics, sections = self._compare_models(serving_model, candidate_model, test_rows, holdout_reviews)
        version = registry.add_version(
            folders=[*parent.folders, registry.store_model(candidate_directory)],
            parent=parent.name,
            labels=labels_version,
            fingerprint=hash_values(train_rows, dev_rows, replay_rows),
            config=retrain_config.model_dump() | {"languages": self.languages},
            metrics=metrics | {"train_rows": len(train_rows), "rehearsed_rows": len(replay_rows)},
            refusals=[str(check) for check in checks if not check.passed],
            skipped_checks=[str(check) for check in checks if check.is_skipped],
        )
        status = f"was refused, and {parent.name} still serves" if version.refusals else f"replaces {parent.name}"
        title = f"{version.name} ({language_names}) {status}"
        comparison_file = registry.get_comparison_file(version.name)
        comparison_file.write_bytes(comparison_page.render_page(title, sections).encode())
        shutil.rmtree(candidate_directory.parent)
        # The promotion comes last, because it is the only step that a later run can complete.
        if version.refusals:
            result.has_refusal = True
        else:
            registry.promote_version(version.name, expected_serving_version=parent.name)

        result.versions.append(version)
        result.notes += [title, *_format_checks(checks)]
        if len(replay_rows) < _REPLAY_WARNING_THRESHOLD:
            result.notes.append(
                f"  Only {len(replay_rows)} reviews were replayed: the warehouse has few unlike the labelled ones."
            )
        result.notes.append(f"  The changed predictions are in {comparison_file}")

    def _select_split(self, split: str) -> list[LabelRow]:
        return [row for row in self.rows if assign_split(row["id"]) == split]

    def _sample_unlabelled_reviews(
        self, labelled_ids: set[str], train_rows: list[LabelRow], dev_rows: list[LabelRow]
    ) -> list[LabelRow]:
        """Return reviews for replay and holdout. Excluding `labelled_ids` keeps the test split out of training."""
        count_per_language = (_MAX_HOLDOUT_SIZE + 5 * self.config.retrain.rehearsed_reviews) // len(self.languages)
        reviews = []
        for language in self.languages:
            reviews += sample_reviews(self.warehouse, count_per_language, labelled_ids, language=language)
        return select_dissimilar_reviews(sorted(reviews, key=lambda row: row["id"]), train_rows, dev_rows)

    def _compare_models(
        self,
        serving_model: absa_models.Model,
        candidate_model: absa_models.Model,
        test_rows: list[LabelRow],
        holdout_reviews: list[LabelRow],
    ) -> tuple[list[promotion_checks.PromotionCheck], dict[str, float], list[str]]:
        """Return the promotion checks, the test metrics and the HTML sections of the comparison page."""

        def predict_pairs(rows: list[LabelRow]) -> promotion_checks.PairedPredictions:
            return promotion_checks.PairedPredictions(
                _predict_examples(serving_model, rows), _predict_examples(candidate_model, rows)
            )

        retrain_config = self.config.retrain
        labelled_rows = self.rows[:_MAX_HOLDOUT_SIZE]
        test_predictions = predict_pairs(test_rows)
        labelled_predictions = predict_pairs(labelled_rows)
        holdout_predictions = predict_pairs(holdout_reviews)
        gold = [parse_example(row) for row in test_rows]
        test_languages = [row["language"] for row in test_rows]
        checks, metrics = promotion_checks.check_against_labels(gold, test_languages, test_predictions, retrain_config)
        checks += promotion_checks.check_language_coverage(self.languages, test_languages)
        is_holdout_small = len(holdout_reviews) < promotion_checks.MIN_SAMPLE_SIZE
        for dataset_name, ratings, predictions, require_retention in (
            ("on the labelled texts", self._read_ratings(labelled_rows), labelled_predictions, is_holdout_small),
            ("on other reviews", [row["rating"] for row in holdout_reviews], holdout_predictions, True),
        ):
            checks += promotion_checks.check_against_serving(
                dataset_name, predictions, retrain_config, require_retention
            )
            checks += promotion_checks.check_against_ratings(dataset_name, ratings, predictions, retrain_config)
        sections = [
            comparison_page.render_checks("Promotion checks", checks),
            comparison_page.render_changes("Test reviews", test_rows, test_predictions),
            comparison_page.render_changes("Other reviews", holdout_reviews, holdout_predictions),
        ]
        return checks, metrics, sections

    def _read_ratings(self, rows: list[LabelRow]) -> list[float | None]:
        """Return the mean warehouse rating of the text of each of `rows`, or None where it has none."""
        if not self.warehouse.read_head().number:
            return [None] * len(rows)
        with open_connection(self.warehouse) as connection:
            query = "select text, avg(rating) from reviews where text in (select unnest($1)) group by 1"
            rating_by_text = dict(connection.execute(query, [[row["text"] for row in rows]]).fetchall())
        return [rating_by_text.get(row["text"]) for row in rows]
