"""Tests of what the warehouse remembers of each dump, of moving and renaming sources, and of product names."""

from collections import Counter
from pathlib import Path

import pytest

from absa_jobs.cli.main import main
from absa_jobs.pipeline.stage_runner import plan_run
from tests.fixtures import HEADER, assert_tables_are_consistent

ROWS = [(f"R{index}", "P1", 5, f"2026-1{index % 2}-01", f"第{index}次买，质量很好") for index in range(12)]
AMBIGUOUS_HEADER = ("review_id", "content", "正文2")


@pytest.fixture
def fixture(in_process_fixture):
    return in_process_fixture


@pytest.fixture
def run_cli(fixture, capsys):
    """Return a function that runs a command on the warehouse of `fixture`, and returns stdout and stderr."""

    def run_command(*arguments, expected_status=0):
        status = main([*arguments, "--warehouse", "warehouse"])
        output = "".join(capsys.readouterr())
        assert status == expected_status, output
        return output

    return run_command


def count_sources(fixture, table="reviews"):
    tables = fixture.read_tables()
    assert_tables_are_consistent(tables)
    return Counter(row["source"] for row in tables[table])


def test_source_named_later_moves_reviews_and_is_remembered(fixture, run_cli):
    fixture.write_dump("2026-12-01.csv", [*ROWS[:8], ("X", "P1", 5, "", "")])
    fixture.write_dump("2026-12-02.csv", ROWS[4:])
    run_cli("run", "2026-12-01.csv", "2026-12-02.csv")
    assert "0 new + 0 edited + 8 unchanged" in run_cli("run", "2026-12-01.csv", "--source", "jd")
    assert (count_sources(fixture), count_sources(fixture, "quarantine")) == ({"jd": 8, "default": 4}, {"jd": 1})
    run_cli("run", "2026-12-02.csv", "--source", "jd")
    assert "tables are unchanged" in run_cli("run", "2026-12-01.csv", "2026-12-02.csv")
    assert count_sources(fixture) == {"jd": 12}


def test_pattern_added_later_moves_reviews_once(fixture):
    files = [fixture.write_dump(f"{name}/d.csv", ROWS) for name in ("jd", "tmall")]
    fixture.run_pipeline(files[0])
    sources = {name: {"files": [f"{name}/*"]} for name in ("jd", "tmall")}
    assert [fixture.run_pipeline(file, sources=sources).commit for file in files] == [2, None]
    assert count_sources(fixture) == {"jd": 12}


def test_rename_merges_sources_keeps_keys_and_can_be_rolled_back(fixture, run_cli):
    fixture.write_dump("2026-12-01.csv", [*ROWS[:8], ("X", "P1", 5, "", "")])
    fixture.write_dump("2026-12-02.csv", ROWS[4:])
    run_cli("run", "2026-12-01.csv")
    old_keys = {row["review_key"] for row in fixture.read_rows("reviews")}
    run_cli("run", "2026-12-02.csv", "--source", "jd")
    run_cli("forget", "--review-id", "R0")
    tables_before_rename = fixture.read_tables()
    assert "moved 7 reviews to jd" in run_cli("sources", "rename", "default", "jd")
    assert (count_sources(fixture), count_sources(fixture, "quarantine")) == ({"jd": 11}, {"jd": 1})
    assert len(old_keys & {row["review_key"] for row in fixture.read_rows("reviews")}) == 7
    assert "tables are unchanged" in run_cli("run", "2026-12-01.csv")
    fixture.write_dump("2026-12-03.csv", ROWS)
    assert "0 new + 0 edited + 11 unchanged + 0 duplicate + 1 skipped" in run_cli("run", "2026-12-03.csv")
    assert "there is no source default" in run_cli("sources", "rename", "default", "tmall", expected_status=1)
    assert "invalid source name" in run_cli("sources", "rename", "jd", "1", expected_status=1)
    run_cli("rollback", "--to", "3")
    assert fixture.read_tables() == tables_before_rename
    assert fixture.warehouse.read_head().renamed_sources == {}


def test_options_are_remembered_by_runs_and_by_the_inbox_until_reset(fixture, run_cli):
    fixture.write_dump("in/a.csv", [("R1", "自营旗舰店的商品", "电池不耐用")], AMBIGUOUS_HEADER)
    run_cli("run", "in", "--column", "text=正文2", "--source", "jd", "--dump-date", "2026-12-01")
    assert "tables are unchanged" in run_cli("run", "in")
    assert plan_run(fixture.build_config(inbox=str(fixture.root / "in"), airflow={"settle_seconds": 0})) is None

    fixture.write_dump("in/b.csv", [("R2", "第三方店铺的商品", "屏幕很清晰")], AMBIGUOUS_HEADER)
    assert "with --column text=正文2" in run_cli("run", "in")
    assert count_sources(fixture) == {"jd": 2}
    assert fixture.read_texts() == ["屏幕很清晰", "电池不耐用"]
    run_cli("run", "in/b.csv", "--source", "jd", "--reset-options")
    assert fixture.read_texts() == ["电池不耐用", "第三方店铺的商品"]


def test_settings_are_remembered_by_a_run_without_the_config(fixture):
    dump = fixture.write_dump("a.csv", [("R1", "自营旗舰店的商品", "电池不耐用")], AMBIGUOUS_HEADER)
    fixture.run_pipeline(dump, sources={"jd": {"files": ["*.csv"], "columns": {"text": "正文2"}}})
    assert fixture.run_pipeline(dump).commit is None


def test_products_have_the_latest_name_unless_a_catalogue_names_them(fixture, run_cli):
    def read_names():
        return {row["product_id"]: row["product_name"] for row in fixture.read_rows("products")}

    header = (*HEADER, "product_name")
    fixture.write_dump("2026-12-02.csv", [(*ROWS[0], "保温杯 Pro")], header)
    fixture.write_dump("2026-12-01.csv", [(*ROWS[0], "保温杯"), ("R9", "P2", *ROWS[1][2:], "雨伞")], header)
    run_cli("run", "2026-12-02.csv")
    run_cli("run", "2026-12-01.csv")
    assert read_names() == {"P1": "保温杯 Pro", "P2": "雨伞"}
    fixture.write_dump("catalog.csv", [("P2", "折叠伞", 9), ("P3", "水壶", 8)], ("货号", "商品名称", "价格"))
    assert "2 products of default" in run_cli("products", "import", "catalog.csv")
    fixture.write_dump("2026-12-03.csv", [("R9", "P2", *ROWS[1][2:], "伞")], header)
    run_cli("run", "2026-12-03.csv")
    assert read_names() == {"P1": "保温杯 Pro", "P2": "折叠伞", "P3": "水壶"}
    fixture.write_dump("prices.csv", [("P2", 9)], ("货号", "价格"))
    assert "--column product_name=HEADER" in run_cli("products", "import", "prices.csv", expected_status=1)


def test_settings_name_the_product_and_merge_variant_spellings(fixture, run_cli):
    Path("absa.toml").write_text('[sources.default]\nvariant_aliases = { "红" = "红色" }', encoding="utf-8")
    for name in ("kettle.csv", "toaster.csv"):
        fixture.write_dump(name, [("好评", "红"), ("太贵了", "蓝色 13800000000")], ("text", "variant"))
    run_cli("run", "kettle.csv")
    run_cli("run", "kettle.csv", "toaster.csv", "--product-from-file-name")
    assert sorted((row["product_id"], row["variant"]) for row in fixture.read_rows("reviews")) == [
        (product, variant) for product in ("kettle", "toaster") for variant in ("红色", "蓝色 [phone]")
    ]
