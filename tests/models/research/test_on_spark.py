"""Each research model as part of the Spark job."""

import absa_models
from absa_models.spec import ModelSpec

OPTION_BY_ROLE = {"extractor": "model", "aspect-polarity": "aspect_model", "review-polarity": "review_model"}


def test_spark_job_matches_direct_predictions(get_trained_model, arch, local_fixture):
    spec = ModelSpec.read(get_trained_model(arch))
    texts = ["屏幕很好，", "电池太差，"]
    model_options = {OPTION_BY_ROLE[spec.role]: str(get_trained_model(arch))}
    local_fixture.run_pipeline(
        local_fixture.write_dump("d.csv", [(text,) for text in texts], ["text"]), **model_options
    )
    direct_predictions = absa_models.load(**model_options).predict(texts)
    stored_reviews = {row["text"]: row for row in local_fixture.read_rows("reviews")}
    for row in direct_predictions:
        assert spec.version in stored_reviews[row["text"]]["model_version"]
        assert stored_reviews[row["text"]]["polarity"] == row["polarity"]
    assert sorted((row["term"], row["polarity"]) for row in local_fixture.read_rows("opinions")) == [
        ("太差", "negative"),
        ("很好", "positive"),
    ]
