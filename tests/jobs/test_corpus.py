"""Tests of the unlabelled corpus for distillation."""

from absa_jobs.cli.main import main
from absa_jobs.retraining.corpus import load_review_texts
from absa_models.spec import BUNDLED_DIRECTORY

SPANISH_TEXT = "Muy buenos auriculares, llegaron antes de lo esperado."


def test_load_review_texts_matches_between_dumps_and_warehouse(local_fixture):
    texts = ["物流很快", SPANISH_TEXT, "此用户未填写评价内容"]
    rows = [(f"r{index}x", "p", 5, "2026-11-02", text) for index, text in enumerate(texts)]
    local_fixture.run_pipeline(local_fixture.write_dump("reviews.csv", rows), source="jd")
    # The input directory also contains the warehouse.
    for inputs in ([], [str(local_fixture.root)]):
        assert load_review_texts(local_fixture.build_config(), inputs, ["es"], 10) == [SPANISH_TEXT]
        assert load_review_texts(local_fixture.build_config(), inputs, ["zh"], 10, "jd") == ["物流很快"]
    assert load_review_texts(local_fixture.build_config(), [], ["zh"], 10, "tmall") == []


def test_distill_accepts_reader_options(tmp_path, capsys):
    dump = tmp_path / "reviews.csv"
    dump.write_text("甲,乙\n物流很快,屏幕很亮\n太贵了,屏幕很亮\n", encoding="utf-8")
    command = ["distill", str(dump), "--teacher", str(BUNDLED_DIRECTORY / "zh"), "--save", str(tmp_path / "student")]
    assert main([*command, "--column", "text=甲"]) == 1
    assert "2 distinct reviews are in the teacher's language" in capsys.readouterr().err
