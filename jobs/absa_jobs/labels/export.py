"""`absa labels export`: samples reviews for labelling, pre-annotated by the serving model."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from absa_jobs.analysis.connection import open_connection
from absa_jobs.config import Config
from absa_jobs.labels import doccano, label_studio
from absa_jobs.labels.span_annotations import PreAnnotatedReview
from absa_jobs.labels.store import LabelStore, resolve_current_labels
from absa_jobs.scoring.inference_config import InferenceConfig
from absa_jobs.storage.hashing import hash_normalized_text
from absa_jobs.storage.location import Location
from absa_jobs.text.pii import mask_pii
from absa_jobs.topics.taxonomy import Taxonomy, parse_taxonomy
from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.output_paths import require_outside_warehouse
from absa_schemas.errors import AbsaError
from absa_schemas.labels import LabelledExample, parse_example

MAX_EXPORT_TEXT_LENGTH = 500
_ELIGIBLE_REVIEWS_SQL = f"""
select min(review_key) review_key, text, min(rating) rating from reviews
where status = 'scored' and length(text) <= {MAX_EXPORT_TEXT_LENGTH} and not list_contains(flags, 'garbled')
  and language = coalesce($language, language) and source = coalesce($source, source)
group by text
"""
_RANDOM_SAMPLE_SQL = f"select * from ({_ELIGIBLE_REVIEWS_SQL}) order by review_key"
# Unlike the minimum, the mean confidence does not favour long reviews. A text of more than 15 characters without an
# opinion is a likely false negative.
_UNCERTAINTY_SAMPLE_SQL = f"""
select r.* from ({_ELIGIBLE_REVIEWS_SQL}) r
left join (select review_key, avg(confidence) mean_confidence from opinions group by 1) using (review_key)
order by coalesce(mean_confidence, if(length(text) > 15, 0.4, 1)), review_key
"""


def sample_reviews(
    warehouse: Warehouse,
    count: int,
    excluded_ids: set[str],
    *,
    uncertain: bool = False,
    language: str | None = None,
    source: str | None = None,
) -> list[dict[str, Any]]:
    """Return up to `count` reviews whose text id is not in `excluded_ids`, and add their ids to that set.

    If `uncertain`, the lowest confidence comes first. Otherwise the order is by key, a hash and therefore random.
    """
    rows: list[dict[str, Any]] = []
    if not warehouse.read_head().number:
        return rows
    query = _UNCERTAINTY_SAMPLE_SQL if uncertain else _RANDOM_SAMPLE_SQL
    with open_connection(warehouse) as connection:
        cursor = connection.execute(query, {"language": language, "source": source})
        while len(rows) < count and (row := cursor.fetchone()):
            review_key, text, rating = row
            masked_text = mask_pii(text)
            text_id = hash_normalized_text(masked_text)
            if text_id not in excluded_ids:
                excluded_ids.add(text_id)
                rows.append({"id": text_id, "review_key": review_key, "text": masked_text, "rating": rating})
    return rows


def export_reviews(
    config: Config, output_directory: Location, tool: str, count: int, *, language: str | None, source: str | None
) -> list[Location]:
    """Write up to `count` unlabelled reviews in the format of `tool`, and return the output files.

    Half have the lowest confidence. The other half are random, which limits the sampling bias of the test split.
    """
    warehouse = Warehouse.open(config.warehouse, must_exist=True)
    inference_config = InferenceConfig.from_config(config)
    require_outside_warehouse(output_directory)
    if output_directory.list_files() or output_directory.is_file():
        raise AbsaError(f"{output_directory} is not empty. Pass a new directory to --output.")
    labelled_rows = resolve_current_labels(LabelStore(warehouse).read_batches())
    excluded_ids = set(labelled_rows)
    rows = sample_reviews(warehouse, count // 2, excluded_ids, uncertain=True, language=language, source=source)
    rows += sample_reviews(warehouse, count - len(rows), excluded_ids, language=language, source=source)
    if not rows:
        raise AbsaError(
            "the warehouse has no scored, unlabelled review that matches "
            f"--language ({language or 'any'}) and --source ({source or 'any'})."
        )
    rows.sort(key=lambda row: row["id"])
    predictions = inference_config.load_model().predict(row["text"] for row in rows)
    taxonomy = parse_taxonomy(warehouse.read_head().taxonomy)
    reviews = [
        PreAnnotatedReview(
            row["review_key"], prediction["model_version"], _apply_taxonomy(parse_example(prediction), taxonomy)
        )
        for row, prediction in zip(rows, predictions, strict=True)
    ]
    opinions = [opinion for review in reviews for opinion in review.example.opinions or ()]
    # A model category that the taxonomy does not map is stored unchanged, so it must be a choice too.
    categories = sorted({*taxonomy.groups, *(opinion.category for opinion in opinions if opinion.category)})
    if tool == "doccano":
        topics = {opinion.topic for opinion in opinions}
        topics |= {opinion.get("topic") for row in labelled_rows.values() for opinion in row["opinions"] or ()}
        in_utf16 = config.retrain.doccano_offsets != "code-points"
        file_contents = doccano.build_export_files(reviews, categories, sorted(filter(None, topics)), in_utf16)
    else:
        file_contents = label_studio.build_export_files(reviews, categories)
    for file_name, content in file_contents.items():
        (output_directory / file_name).write_bytes(content.encode())
    return [output_directory / file_name for file_name in file_contents]


def _apply_taxonomy(example: LabelledExample, taxonomy: Taxonomy) -> LabelledExample:
    """Return `example` with each model category replaced by the category that `taxonomy` assigns in the tables."""
    opinions = example.opinions or ()
    terms = pa.array([opinion.aspect and example.text[slice(*opinion.aspect)] for opinion in opinions], pa.string())
    model_categories = pa.array([opinion.category for opinion in opinions], pa.string())
    categories = taxonomy.build_category_columns(terms, model_categories)["category"].to_pylist()
    categorized_opinions = (
        replace(opinion, category=category) for opinion, category in zip(opinions, categories, strict=True)
    )
    return replace(example, opinions=tuple(categorized_opinions))
