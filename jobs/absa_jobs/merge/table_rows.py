"""Conversion of reviews and their nested predictions to the rows of the four review tables."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from absa_jobs.merge.content_ids import build_ids, combine_hashes, hash_strings
from absa_jobs.topics.taxonomy import Taxonomy
from absa_schemas import labels
from absa_schemas.tables import ASPECTS, CLEANED_SCHEMA, OPINIONS, POLARITIES, PREDICTED_SCHEMA, REVIEWS


def build_table_rows(cleaned_rows: pa.Table, predictions: pa.StructArray, taxonomy: Taxonomy) -> dict[str, pa.Table]:
    """Return the rows of each review table, by table name. `predictions` has one entry for each of `cleaned_rows`."""
    prediction_columns = [predictions.field(name) for name in PREDICTED_SCHEMA.names]
    reviews = pa.table([*cleaned_rows.select(CLEANED_SCHEMA.names).columns, *prediction_columns], schema=REVIEWS)
    texts = reviews["text"].to_pylist()
    opinions = predictions.field("opinions").flatten()
    review_indices = pc.list_parent_indices(predictions.field("opinions")).to_numpy()
    parent_rows = reviews.select(["review_key", "product_id", "review_date", "model_version"]).take(review_indices)
    common_columns = dict(zip(parent_rows.column_names, parent_rows.columns, strict=True))

    def build_span_columns(span_type: str) -> dict[str, pa.Array]:
        starts = opinions.field(f"{span_type}_start")
        ends = opinions.field(f"{span_type}_end")
        spans = zip(review_indices.tolist(), starts.to_pylist(), ends.to_pylist(), strict=True)
        terms = [None if start is None else texts[review_index][start:end] for review_index, start, end in spans]
        return {"term": pa.array(terms, pa.string()), "char_start": starts, "char_end": ends}

    aspect_columns = build_span_columns("aspect")
    opinion_columns = build_span_columns("opinion")

    # Opinions with the same aspect span share one aspect. Each implicit aspect is a separate mention.
    review_offsets = np.searchsorted(review_indices, review_indices)
    indices_in_review = np.arange(len(opinions)) - review_offsets
    aspect_starts = opinions.field("aspect_start").fill_null(-1).to_numpy()
    keys_in_review = np.where(aspect_starts < 0, 2**31 + indices_in_review, aspect_starts)
    mention_keys = (review_indices.astype(np.int64) << 32) | keys_in_review
    _, first_opinion_indices, aspect_indices = np.unique(mention_keys, return_index=True, return_inverse=True)

    aspect_hashes = hash_strings(aspect_columns["term"])
    pair_hashes = combine_hashes(aspect_hashes, hash_strings(opinion_columns["term"]))
    review_keys = reviews["review_key"].combine_chunks()
    # An implicit aspect has no term, so its opinion's term identifies it.
    mention_hashes = np.where(aspect_starts < 0, pair_hashes, aspect_hashes)
    opinion_starts = opinion_columns["char_start"].fill_null(-1).to_numpy()
    positions = (aspect_starts.astype(np.int64) << 32) + opinion_starts
    aspect_ids = build_ids(
        review_keys, "a", *(values[first_opinion_indices] for values in (review_indices, mention_hashes, positions))
    )
    common_columns["aspect_id"] = aspect_ids.take(aspect_indices)
    opinion_hashes = combine_hashes(pair_hashes, hash_strings(opinions.field("polarity")))

    # An aspect's polarity distribution is the confidence-weighted mean of the distributions of its opinions.
    confidences = opinions.field("confidence").to_numpy()
    aspect_count = len(first_opinion_indices)
    weighted_sums = np.stack(
        [
            np.bincount(aspect_indices, opinions.field(f"p_{polarity}").to_numpy() * confidences, aspect_count)
            for polarity in labels.POLARITIES
        ]
    )
    probabilities = (weighted_sums / weighted_sums.sum(axis=0)).astype(np.float32)[:, aspect_indices]
    polarity_columns = {
        f"p_{polarity}": column for polarity, column in zip(labels.POLARITIES, probabilities, strict=True)
    }
    polarity_columns["polarity"] = pa.array(labels.POLARITIES).take(probabilities.argmax(axis=0))

    model_categories = opinions.field("category").take(first_opinion_indices[aspect_indices])
    common_columns |= taxonomy.build_category_columns(aspect_columns["term"], model_categories)
    common_columns["model_category"] = model_categories
    opinion_columns |= {
        "opinion_id": build_ids(review_keys, "o", review_indices, opinion_hashes, positions),
        "polarity": opinions.field("polarity"),
        "confidence": confidences,
        "aspect_term": aspect_columns["term"],
        "aspect_start": aspect_columns["char_start"],
        "aspect_end": aspect_columns["char_end"],
    }
    return {
        "reviews": reviews,
        "aspects": pa.table(common_columns | aspect_columns, ASPECTS).take(first_opinion_indices),
        "opinions": pa.table(common_columns | opinion_columns, OPINIONS),
        "polarities": pa.table(common_columns | polarity_columns, POLARITIES).take(first_opinion_indices),
    }


def count_violations(tables: dict[str, pa.Table]) -> Counter[str]:
    """Return the violation counts of newly built `tables`. The output suite requires each count to be zero."""
    reviews, aspects, opinions, polarities = (tables[name] for name in ("reviews", "aspects", "opinions", "polarities"))

    def count_matches(mask: pa.Array) -> int:
        return int(pc.sum(mask).as_py() or 0)

    def count_orphans(child: pa.Table, parent: pa.Table, key: str) -> int:
        return len(child) - count_matches(pc.is_in(child[key], parent[key]))

    violations: Counter[str] = Counter()
    violations["orphans"] = (
        count_orphans(aspects, reviews, "review_key")
        + count_orphans(opinions, aspects, "aspect_id")
        + count_orphans(aspects, polarities, "aspect_id")
        + abs(len(aspects) - len(polarities))
    )
    for table, key in ((aspects, "aspect_id"), (opinions, "opinion_id")):
        violations["repeated_keys"] += len(table) - len(pc.unique(table[key]))
        span_lengths = pc.subtract(table["char_end"], table["char_start"])
        violations["missed_offsets"] += count_matches(pc.not_equal(span_lengths, pc.utf8_length(table["term"])))
    probability_sums = sum(polarities[f"p_{polarity}"].to_numpy() for polarity in labels.POLARITIES)
    violations["bad_probabilities"] = int((~np.isclose(probability_sums, 1, atol=1e-3)).sum())
    return violations


def count_complaints(tables: dict[str, pa.Table]) -> Counter[tuple[str, str]]:
    """Count the reviews with a negative opinion by (category, phrase). The phrase "" holds the category's total."""
    negative_opinions = tables["opinions"].filter(pc.field("polarity") == "negative")
    columns = negative_opinions.select(["review_key", "category", "aspect_term", "term"]).columns
    mentions = set()
    for review_key, category, *terms in zip(*(column.to_pylist() for column in columns), strict=True):
        words = " ".join(filter(None, terms)).lower().split()
        mentions.add((review_key, category, ""))
        mentions.add((review_key, category, " ".join(words)))
    return Counter((category, phrase) for _, category, phrase in mentions)
