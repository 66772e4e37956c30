"""Tests that `opinion_id` and `aspect_id` are unique, and always name the same content."""

import random

import pyarrow as pa

from absa_jobs.merge.table_rows import build_table_rows, count_violations
from absa_jobs.topics.taxonomy import parse_taxonomy
from absa_jobs.warehouse.commits import read_default_taxonomy
from absa_schemas.predictions import PREDICTION
from absa_schemas.tables import CLEANED_SCHEMA

TAXONOMY = parse_taxonomy(read_default_taxonomy())


def build_tables(clauses_by_key):
    """Return the tables of reviews whose texts consist of (aspect, opinion, polarity) clauses. "" is no span."""
    reviews, predictions = [], []
    for review_key, clauses in clauses_by_key.items():
        text, opinions = "", []
        for aspect, opinion, polarity in clauses:
            fields = {"polarity": polarity, "category": "price", "confidence": 0.9}
            fields |= {f"p_{name}": float(name == polarity) for name in ("negative", "neutral", "positive")}
            for span_type, term in (("aspect", aspect), ("opinion", opinion)):
                if term:
                    fields |= {f"{span_type}_start": len(text), f"{span_type}_end": len(text) + len(term)}
                    text += term
            opinions.append(fields)
        reviews.append({"review_key": review_key, "text": text})
        predictions.append({"status": "scored", "opinions": opinions})
    return build_table_rows(pa.Table.from_pylist(reviews, CLEANED_SCHEMA), pa.array(predictions, PREDICTION), TAXONOMY)


def test_ids_survive_edit_that_adds_earlier_opinion():
    clause = ("物流", "很快", "positive")
    (original,) = build_tables({"k": [clause]})["opinions"].select(["opinion_id", "aspect_id"]).to_pylist()
    edited_rows = build_tables({"j": [], "k": [("包装", "很差", "negative"), clause]})["opinions"]
    assert edited_rows.select(["opinion_id", "aspect_id"]).to_pylist()[1] == original
    assert original == {"opinion_id": "k-of7090782", "aspect_id": "k-a353b1aa6"}


def test_ids_are_unique_and_never_name_other_content():
    rng = random.Random(0)
    terms = [(aspect, opinion) for aspect in ("屏幕", "好", "") for opinion in ("好", "屏幕", "") if aspect or opinion]
    contents = {}
    for _ in range(30):
        clauses_by_key = {
            str(key): [(*rng.choice(terms), rng.choice(["negative", "positive"])) for _ in range(rng.randrange(7))]
            for key in range(rng.randint(1, 8))
        }
        tables = build_tables(clauses_by_key)
        assert count_violations(tables).total() == 0
        for row in tables["opinions"].to_pylist():
            opinion = (row["review_key"], row["aspect_term"], row["term"], row["polarity"])
            aspect = (row["review_key"], row["aspect_term"], row["aspect_term"] or row["term"])
            assert contents.setdefault(row["opinion_id"], opinion) == opinion
            assert contents.setdefault(row["aspect_id"], aspect) == aspect
    assert any(row_id.endswith("-2") for row_id in contents)
    assert len(build_tables({"k": []})["opinions"]) == 0
