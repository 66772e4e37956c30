"""Tests of the SQL views, cookbook queries, taxonomy and report."""

import contextlib
import math
import os
import random
import re
import runpy
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from playwright.sync_api import sync_playwright

import absa_jobs.analysis
from absa_jobs.analysis.connection import connect_duckdb
from absa_jobs.cli.main import main
from absa_jobs.config import load_config
from absa_jobs.dashboard.report import write_report
from absa_jobs.storage.location import Location
from absa_jobs.topics.recategorization import apply_taxonomy
from absa_jobs.topics.taxonomy import parse_taxonomy
from absa_jobs.warehouse import maintenance
from absa_jobs.warehouse.commits import read_default_taxonomy
from absa_schemas import reference
from absa_schemas.errors import AbsaError
from absa_schemas.tables import TABLES
from tests.fixtures import WarehouseFixture

REPOSITORY_ROOT = Path(__file__).parents[2]
SCRIPT_INJECTION_TEXT = (
    "😀质量很差，这是我上个星期给家里人买的<svg onload=document.title=1></script><script>document.title=1</script>"
)


@pytest.fixture(scope="module")
def demo_fixture(spark, tmp_path_factory):
    """A warehouse with the demo's synthetic dumps and one review that contains HTML."""
    directory = tmp_path_factory.mktemp("demo")
    runpy.run_path(str(REPOSITORY_ROOT / "examples/shop.py"))["write_dumps"](directory / "dumps", 0.5)
    warehouse_fixture = WarehouseFixture(Location.parse(directory), directory)
    warehouse_fixture.write_dump("dumps/odd.csv", [("X", '<a href="x">1</a>', 1, "", SCRIPT_INJECTION_TEXT)])
    sources = load_config(REPOSITORY_ROOT / "examples/absa.toml").sources
    assert warehouse_fixture.run_pipeline(directory / "dumps", sources=sources).errors == []
    return warehouse_fixture


def fetch_rows(warehouse_fixture, sql):
    with connect_duckdb(warehouse_fixture.warehouse) as connection:
        return connection.execute(sql).fetchall()


def test_cookbook_queries_find_injected_trends(demo_fixture):
    queries = re.findall(
        r"```sql\n(.*?)```", (REPOSITORY_ROOT / "docs/cookbook.md").read_text(encoding="utf-8"), re.DOTALL
    )
    results = dict(enumerate((fetch_rows(demo_fixture, sql) for sql in queries), 1))
    assert len(results) == 13
    assert all(results.values())
    assert len(results[1]) == 5
    assert max(results[2], key=lambda row: row[1] if row[0] else 0)[0].isoformat() == "2026-04-20"
    assert results[3][0][:3] == ("jd", "(all)", "logistics")
    row_before, row_after = results[4]
    assert row_after[4] < row_before[3]
    assert results[5][0][0] == "blue"
    assert all(re.search("电池|续航|充电|battery", evidence) for _, _, evidence in results[7])
    assert {"product", "delivery", "seller"} <= {group for group, _ in results[10]}
    assert "挂绳" in {term for term, *_ in results[12]}


def test_weekly_rates_count_reviews_and_evidence_is_clause(warehouse_fixture):
    texts = ["😀今天到的，快递太慢，送貨很慢", "The shipping was slow. I like blue.", "屏幕很清晰", "默认好评"]
    rows = [(f"R{index}", "", 3, "2026-10-01", text) for index, text in enumerate(texts)]
    warehouse_fixture.run_pipeline(warehouse_fixture.write_dump("d.csv", rows))
    evidence_rows = fetch_rows(warehouse_fixture, "select evidence from triplets where category = 'logistics'")
    assert sorted(evidence for (evidence,) in evidence_rows) == ["The shipping was slow", "快递太慢", "送貨很慢"]
    rates_query = "select week::varchar, reviews, complaints, praise from weekly_rates where category = "
    assert fetch_rows(warehouse_fixture, rates_query + "'logistics'") == [("2026-09-28", 3, 2, 0)]
    assert fetch_rows(warehouse_fixture, rates_query + "'screen'") == [("2026-09-28", 3, 0, 1)]


def test_connect_duckdb_handles_special_characters_in_path(local_fixture):
    local_fixture.run_pipeline(local_fixture.write_dump("d.csv", [("R", "P", 3, "", "很好用")]))
    for name in ("it's [a] *", "source=x"):
        copied_fixture = WarehouseFixture(local_fixture.root / name, local_fixture.temporary_directory)
        shutil.copytree(local_fixture.warehouse.root.uri, copied_fixture.warehouse.root.uri, symlinks=True)
        assert fetch_rows(copied_fixture, "select source, month, text from reviews") == [
            ("default", "undated", "很好用")
        ]


def simulate_reviews(seed, rate_increase=0.0):
    """Return a DuckDB connection with five weeks of reviews of 100 products in three categories.

    Complaint rates are constant, except that the logistics rate of product "0" has `rate_increase` added in the last
    week.
    """
    rng = random.Random(seed)
    reviews = []
    opinions = []
    for product in map(str, range(100)):
        base_rates = {category: rng.uniform(0.02, 0.3) for category in ("logistics", "price", "size")}
        for index in range(rng.randint(120, 300)):
            age_days = index % 35
            review = {"review_key": f"{product} {index}", "product_id": product, "age": age_days}
            reviews.append(review)
            for category, rate in base_rates.items():
                if (product, category) == ("0", "logistics") and age_days < 7:
                    rate += rate_increase
                if rng.random() < rate:
                    opinions.append(review | {"category": category})
    connection = duckdb.connect()
    for name, schema in TABLES.items():
        connection.register(name, schema.empty_table().append_column("source", pa.array([], pa.string())))
    connection.execute(Path(absa_jobs.analysis.__file__).with_name("views.sql").read_text(encoding="utf-8"))
    projection = "*, 's' source, date '2026-12-31' - age::int review_date, review_date dump_date"
    projection += ", 'scored' status, 'negative' polarity, 'zh' as language, 'm1' model_version"
    for name, rows in (("reviews", reviews), ("opinions", opinions)):
        connection.register(name, duckdb.from_arrow(pa.Table.from_pylist(rows)).project(projection).to_arrow_table())
    return connection


def test_got_worse_flags_injected_increase_with_few_false_alerts():
    alerts = simulate_reviews(0, 0.6).execute("select product_id, category from got_worse").fetchall()
    assert alerts == [("0", "logistics")]
    counts_query = "select count(*), count(*) filter (q_value <= 0.05) from rate_changes()"
    trial_counts = [simulate_reviews(seed).execute(counts_query).fetchone() for seed in range(20)]
    assert min(tested_count for tested_count, _ in trial_counts) > 250
    assert sum(alert_count > 0 for _, alert_count in trial_counts) <= 0.05 * len(trial_counts)


def test_statistics_macros_match_definitions():
    exact_p_value = sum(math.comb(30, k) * math.comb(100, 19 - k) for k in range(9, 20)) / math.comb(130, 19)
    cursor = simulate_reviews(0).execute("select chance_of_rise(9, 30, 10, 100), wilson(9, 30, -1), wilson(9, 30, 1)")
    assert cursor.fetchone() == pytest.approx((exact_p_value, 0.1666, 0.4788), rel=1e-3)


@pytest.mark.parametrize(
    ("term", "category"),
    [
        ("快递", "logistics"),
        ("物流速度", "logistics"),
        ("送貨", "logistics"),
        ("Shipping", "logistics"),
        ("ｓｈｉｐｐｉｎｇ", "logistics"),
        ("deliveries", "logistics"),
        ("快递员态度", "logistics"),
        ("快递包装", "packaging"),
        ("boxes", "packaging"),
        ("sound quality", "sound"),
        ("手机wifi", "connectivity"),
        ("电池质量", "battery"),
        ("product color", "appearance"),
        ("送货服务", "logistics"),
        ("质量", "quality"),
        ("lenses", "camera"),
        ("sport", None),
        ("keyring", None),
        ("挂绳", None),
    ],
)
def test_default_taxonomy_maps_term_to_category(term, category):
    assert parse_taxonomy(read_default_taxonomy()).match_term(term) == category


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "is empty"),
        ("[a", "not valid TOML"),
        ('[a]\nen = "A"', "has no category"),
        ("[a.B]", "ids of a to z"),
        ('[a.b]\nterm = ["x"]', "has term, which"),
        ('[a.b]\nterms = "x"', "must be a list"),
        ("[a.b]\n[c.b]", "in both a and c"),
        ('[a.b]\nterms = ["送货"]\n[a.c]\nterms = ["送貨"]', "in both b and c"),
    ],
)
def test_parse_taxonomy_rejects_invalid_taxonomy(text, expected_message):
    with pytest.raises(AbsaError, match=expected_message):
        parse_taxonomy(text).match_term("x")


def test_apply_taxonomy_updates_stored_rows_and_later_runs(warehouse_fixture, monkeypatch, capsys):
    warehouse_fixture.run_pipeline(
        warehouse_fixture.write_dump("a.csv", [("R1", "P", 3, "2026-10-01", "屏幕很清晰，太贵了")])
    )
    original_tables = warehouse_fixture.read_tables()
    with monkeypatch.context() as patch:
        patch.setattr("absa_models.load", None)
        apply_taxonomy(warehouse_fixture.warehouse, '[mine.panel]\nterms = ["屏幕"]\n[mine.money]\nmodel = ["price"]')
    maintenance.roll_back_commit(warehouse_fixture.warehouse)
    assert warehouse_fixture.read_tables() == original_tables
    maintenance.roll_back_commit(warehouse_fixture.warehouse, 2)
    warehouse_fixture.run_pipeline(warehouse_fixture.write_dump("b.csv", [("R2", "P", 3, "2026-11-01", "屏幕太暗")]))
    for table in ("aspects", "opinions"):
        categories = sorted((row["category_group"], row["category"]) for row in warehouse_fixture.read_rows(table))
        assert categories == [("mine", "money"), ("mine", "panel"), ("mine", "panel")]
    first_commit_query = [
        "query",
        "select max(category) from aspects",
        "--commit",
        "1",
        "--warehouse",
        str(warehouse_fixture.warehouse.root),
    ]
    assert main(first_commit_query) == 0
    assert capsys.readouterr().out.split()[-1] == "screen"


def test_column_reference_and_ddl_match_schemas(demo_fixture, spark):
    assert (REPOSITORY_ROOT / "docs/tables.md").read_text(encoding="utf-8") == reference.render_markdown()
    athena_ddl = reference.render_ddl("athena", "s3://b/w")
    assert athena_ddl.count("STORED AS PARQUET\nLOCATION 's3://b/w/tables/") == len(TABLES)
    for statement in reference.render_ddl("spark", str(demo_fixture.warehouse.root)).split(";")[:-1]:
        spark.sql(statement)
    for table in ("reviews", "opinions"):
        assert len(spark.table(table).toArrow()) == fetch_rows(demo_fixture, f"select count(*) from {table}")[0][0]


@contextlib.contextmanager
def open_in_browser(file):
    """Yield a page that shows `file` in offline Chromium. A network request or console error fails the test."""
    chromium_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium_path:
        if os.environ.get("CI"):
            pytest.fail("Chromium is not on the PATH.")
        pytest.skip("Chromium is not on the PATH.")
    errors = []

    def record_console_error(message):
        if message.type == "error":
            errors.append(message.text)

    def record_network_request(request):
        if not request.url.startswith(("file:", "data:", "blob:")):
            errors.append(request.url)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium_path).new_page(offline=True)
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", record_network_request)
        page.goto(Path(file.uri).as_uri())
        yield page
    assert errors == []


def test_report_renders_filters_and_escapes_review_text(demo_fixture):
    file = demo_fixture.root / "report.html"
    assert "jd All products, Shipping" in write_report(demo_fixture.warehouse, file, "en")

    def format_review_count(condition):
        ((review_count,),) = fetch_rows(
            demo_fixture, f"select count(*) from reviews where status = 'scored' and {condition}"
        )
        return f"{review_count:,} scored reviews"

    with open_in_browser(file) as page:
        assert page.inner_text("#counted") == format_review_count("true")
        assert "Shipping" in page.inner_text("#worse")
        assert all(page.locator(f"#{name} .main-svg").count() for name in ("complaints", "praise", "heat", "trend"))

        page.select_option("#product", label="jd · phone-x1")
        page.select_option("#from", label="2026-04-20")
        product_filter = "source = 'jd' and product_id = 'phone-x1' and review_date >= '2026-04-20'"
        assert page.inner_text("#counted") == format_review_count(product_filter)
        complaint_filter = "category = 'logistics' and polarity = 'negative'"
        ((complaint_count,),) = fetch_rows(
            demo_fixture,
            f"select count(distinct review_key) from opinions where {product_filter} and {complaint_filter}",
        )
        assert page.locator("#complaints .bartext").first.text_content().endswith(f"({complaint_count})")

        page.select_option("#from", index=0)
        page.select_option("#product", label='default · <a href="x">1</a>')
        assert (page.inner_text("#negative u"), page.inner_text("#negative mark >> nth=0")) == ("质量", "很差")
        assert "</script>" in page.inner_text("#negative")
        assert (page.title(), page.locator("main a").count()) == ("What buyers said", 0)


def test_report_renders_empty_warehouse_in_chinese(local_fixture):
    local_fixture.run_pipeline(local_fixture.write_dump("d.csv", []))
    assert write_report(local_fixture.warehouse, local_fixture.root / "report.html", "zh") == ""
    with open_in_browser(local_fixture.root / "report.html") as page:
        assert (page.inner_text("#counted"), page.inner_text("#heat")) == ("已分析评论 0 条", "暂无数据。")
