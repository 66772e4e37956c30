"""The report's data, aggregated in DuckDB to a size that does not grow with the warehouse."""

import re
from datetime import date
from itertools import pairwise
from typing import Any

import duckdb

from absa_jobs.topics.taxonomy import parse_taxonomy
from absa_jobs.warehouse.commits import Commit

MAX_PRODUCTS = 300
MAX_CELLS = 120_000
MAX_QUOTES = 5000
MAX_RATE_INCREASES = 2000
_MAX_HISTORY_DAYS_BY_UNIT = {"week": 2 * 365, "month": 10 * 365, "year": 200 * 365}
_EXCERPT_CONTEXT_LENGTH = 70
"""Characters on each side of the opinion in a quote."""


def query_report_data(connection: duckdb.DuckDBPyConnection, commit: Commit, language: str | None) -> dict[str, Any]:
    """Return the data that report.js reads.

    Rows refer to products, periods and categories by index. The period index -1 means undated.
    """

    def fetch_rows(sql: str) -> list[Any]:
        return connection.execute(sql).fetchall()

    ((newest_date, fifth_percentile_date, majority_language),) = fetch_rows(
        "select newest_day(), quantile_disc(review_date, 0.05), mode(language) from reviews"
    )
    language = language or ("zh" if majority_language == "zh" else "en")
    newest_date = newest_date or date.today()
    # A few very old or mistyped dates must not extend the time axis. They count as undated.
    history_days = (newest_date - fifth_percentile_date).days if fifth_percentile_date else 0
    unit = next(unit for unit, max_days in _MAX_HISTORY_DAYS_BY_UNIT.items() if history_days <= max_days)
    _create_aggregate_tables(connection, unit, newest_date)

    products = fetch_rows("select source, product_id from listed_products order by product")
    periods = fetch_rows(
        f"select unnest(generate_series(min(period), max(period), interval 1 {unit}))::date from totals"
    )
    category_rows = fetch_rows("select category from polarity_counts group by 1 order by sum(review_count) desc, 1")
    categories = [category for (category,) in category_rows]
    period_indices = {day: index for index, (day,) in enumerate(periods)} | {None: -1}
    category_indices = {category: index for index, category in enumerate(categories)}
    display_names = parse_taxonomy(commit.taxonomy).names

    def join_product_index(table: str) -> str:
        """Return a subquery that adds `product` to `table`. Unlisted products share the index `len(products)`."""
        condition = "t.source = p.source and t.product_id is not distinct from p.product_id"
        product_index = f"coalesce(product, {len(products)})"
        return f"(select t.*, {product_index} product from {table} t left join listed_products p on {condition})"

    totals = fetch_rows(
        f"select product, period, sum(review_count)::int from {join_product_index('totals')} group by all"
    )
    cells = fetch_rows(f"""
        select product, period, category,
               sum(if(polarity = 'negative', review_count, 0))::int,
               sum(if(polarity = 'positive', review_count, 0))::int
        from {join_product_index("polarity_counts")} group by all
    """)
    # Each (product, category, polarity) gets its latest quote before any gets its second.
    quote_rows = fetch_rows(f"""
        with quote_ids as materialized (
            select product, period, top_opinion_id opinion_id from {join_product_index("polarity_counts")}
            order by row_number() over (partition by product, category, polarity order by period desc, top_opinion_id)
                * if(polarity = 'negative', 1, 2), review_count desc, top_opinion_id
            limit {MAX_QUOTES}
        ), quoted_opinions as materialized (
            select product, period, o.* from quote_ids join opinions o using (opinion_id)
        )
        select product, period, category, q.polarity, q.review_date::varchar, rating, text_hash[:8], text,
               aspect_start, aspect_end, char_start, char_end
        from quoted_opinions q join reviews using (review_key) order by q.review_date desc, opinion_id
    """)
    quotes = []
    for product, period, category, polarity, review_date, rating, text_hash, text, *offsets in quote_rows:
        excerpt = _build_excerpt(text, aspect_span=offsets[:2], opinion_span=offsets[2:])
        indices = (product, period_indices[period], category_indices[category])
        quotes.append((*indices, polarity, review_date, rating, excerpt, text_hash))
    return {
        "language": language,
        "commit": {"number": commit.number, "time": commit.time},
        "unit": unit,
        "periods": [str(day) for (day,) in periods],
        "products": products,
        "categories": [display_names.get(category, {}).get(language, category) for category in categories],
        "totals": [(product, period_indices[period], review_count) for product, period, review_count in totals],
        "cells": [
            (product, period_indices[period], category_indices[category], negative_count, positive_count)
            for product, period, category, negative_count, positive_count in cells
        ],
        "quotes": quotes,
        **_query_rate_increases(connection, category_indices),
        "quality": _query_data_quality(connection),
    }


def _create_aggregate_tables(connection: duckdb.DuckDBPyConnection, unit: str, newest_date: date) -> None:
    """Create the tables `totals`, `polarity_counts` and `listed_products`, by `unit` up to `newest_date`."""
    in_range = f"day between date '{newest_date}' - {_MAX_HISTORY_DAYS_BY_UNIT[unit]} and date '{newest_date}'"
    connection.execute(f"create macro period_of(day) as if({in_range}, date_trunc('{unit}', day)::date, null)")
    # A review counts once per category and polarity. The most confident opinion of each group is its quote.
    connection.execute("""
        create table totals as
        select source, product_id, period_of(review_date) period, count(*) review_count
        from reviews where status = 'scored' group by all;
        create table polarity_counts as
        select source, product_id, period_of(review_date) period, category, polarity,
               count(distinct review_key) review_count, arg_max(opinion_id, confidence) top_opinion_id
        from opinions where polarity != 'neutral' group by all;
    """)
    connection.execute(f"""
        create table listed_products as
        select source, product_id, row_number() over by_review_count - 1 product from (
            select source, product_id, sum(review_count) review_count from totals group by all
        ) t left join (
            select source, product_id, count(*) cell_count from polarity_counts group by all
        ) c using (source, product_id)
        window by_review_count as (order by review_count desc, source, product_id)
        qualify product < {MAX_PRODUCTS} and sum(coalesce(cell_count, 0)) over by_review_count <= {MAX_CELLS}
    """)


def _build_excerpt(text: str, aspect_span: list[Any], opinion_span: list[Any]) -> list[str]:
    """Return the segments of `text` around the opinion, each prefixed with its type: a(spect), o(pinion) or t(ext)."""
    spans = [(start, end, tag) for (start, end), tag in ((opinion_span, "o"), (aspect_span, "a")) if start is not None]
    anchor_start, anchor_end, _ = spans[0]
    excerpt_start = max(anchor_start - _EXCERPT_CONTEXT_LENGTH, 0)
    excerpt_end = min(anchor_end + _EXCERPT_CONTEXT_LENGTH, len(text))
    # Do not truncate inside an English word.
    if excerpt_start > 0:
        excerpt_start += len(re.findall("^[A-Za-z']* ?", text[excerpt_start:anchor_start])[0])
    if excerpt_end < len(text):
        excerpt_end -= len(re.findall(" ?[A-Za-z']*$", text[anchor_end:excerpt_end])[0])
    boundaries = {excerpt_start, excerpt_end}
    for start, end, _ in spans:
        boundaries.update(min(max(offset, excerpt_start), excerpt_end) for offset in (start, end))

    segments = ["t…"] if excerpt_start > 0 else []
    for segment_start, segment_end in pairwise(sorted(boundaries)):
        segment_tag = next((tag for start, end, tag in spans if start <= segment_start < end), "t")
        segments.append(segment_tag + text[segment_start:segment_end])
    if excerpt_end < len(text):
        segments.append("t…")
    return segments


def _query_rate_increases(connection: duckdb.DuckDBPyConnection, category_indices: dict[str, int]) -> dict[str, Any]:
    """Return the significant complaint rate increases, their count, and the products that were and were not tested."""
    cursor = connection.execute("select * from got_worse")
    column_names = [column[0] for column in cursor.description]
    increases = [dict(zip(column_names, row, strict=True)) for row in cursor.fetchall()]
    for increase in increases:
        increase["category"] = category_indices[increase["category"]]
        increase["until"] = date.isoformat(increase["until"])
    tested_products = connection.execute("""
        select distinct product
        from rate_changes() r left join listed_products p on r.source = p.source and r.product_id = p.product_id
    """).fetchall()
    uncompared_products = connection.execute("""
        select distinct n.source, product
        from not_compared n left join listed_products p on n.source = p.source and n.product_id = p.product_id
        order by all
    """).fetchall()
    return {
        "not_compared": uncompared_products,
        "rises": increases[:MAX_RATE_INCREASES],
        "n_rises": len(increases),
        "tested": [product for (product,) in tested_products],
    }


def _query_data_quality(connection: duckdb.DuckDBPyConnection) -> dict[str, list[Any]]:
    """Return the most frequent statuses, flags, quarantine reasons, sources and model versions, with row counts."""
    queries = {
        "statuses": "select status, count(*) from reviews group by 1",
        "flags": "select flag, count(*) from (select unnest(flags) flag from reviews) group by 1",
        "reasons": "select reason, count(*) from (select unnest(reasons) reason from quarantine) group by 1",
        "sources": "select source, count(*), max(review_date)::varchar from reviews group by 1",
        "models": "select model_version, count(*) from reviews where model_version is not null group by 1",
    }
    return {name: connection.execute(f"{sql} order by 2 desc, 1 limit 30").fetchall() for name, sql in queries.items()}
