-- The views of `absa query`. docs/analysis.md describes them.

create macro week_of(day) as date_trunc('week', day)::date;

-- A review_date after its dump_date is invalid, and would shift every window that ends at the newest review.
create view newest_reviews as
select source, coalesce(max(review_date) filter (review_date <= dump_date + 1), max(review_date)) as newest
from reviews group by 1;

create macro newest_day() as (select max(newest) from newest_reviews);

-- The clause or clauses of `text` that contain the zero-based character range [first, stop).
create macro clause(text, first, stop) as trim(
    regexp_extract(text[greatest(first - 59, 1):first], '[^,.!?;，。！？；、…~～\n]*$')
    || text[first + 1:stop]
    || regexp_extract(text[stop + 1:stop + 60], '^[^,.!?;，。！？；、…~～\n]*')
);

create view triplets as
select
    o.opinion_id, o.review_key, o.source, o.product_id, o.review_date, week_of(o.review_date) as week,
    o.category_group, o.category, o.aspect_term as aspect, o.term as opinion, o.polarity, o.confidence,
    clause(r.text, least(o.aspect_start, o.char_start), greatest(o.aspect_end, o.char_end)) as evidence,
    r.variant, r.rating, r.language, r.flags, r.parent_key, r.text
from opinions o
join reviews r using (review_key);

-- A review counts once per category and polarity. Each (product, week) has a row for every category.
create view weekly_rates as
with totals as (
    select source, product_id, week_of(review_date) as week, count(*) as reviews,
        list_sort(list(distinct model_version)) as model_versions
    from reviews where status = 'scored' group by all
), polarity_counts as (
    select
        source, product_id, week_of(review_date) as week, category,
        count(distinct review_key) filter (polarity = 'negative') as complaints,
        count(distinct review_key) filter (polarity = 'positive') as praise
    from opinions group by all
)
select
    t.source, t.product_id, t.week, c.category_group, c.category, t.reviews,
    coalesce(s.complaints, 0) as complaints, coalesce(s.praise, 0) as praise,
    coalesce(s.complaints, 0) / t.reviews as complaint_rate, coalesce(s.praise, 0) / t.reviews as praise_rate,
    t.model_versions
from totals t
cross join (select distinct category_group, category from aspects) c
left join polarity_counts s on s.source = t.source and s.category = c.category
    and s.product_id is not distinct from t.product_id and s.week is not distinct from t.week;

create view unmapped_terms as
select lower(term) as term, count(distinct review_key) as reviews, mode(category) as category
from aspects where term is not null and not term_is_mapped
group by 1 order by reviews desc, term;

-- A bound of the 95% Wilson interval for k successes in n trials: side is -1 (lower) or 1 (upper).
create macro wilson(k, n, side) as
    least(greatest((k + 1.9208 + side * 1.96 * sqrt(k * (1 - k / n) + 0.9604)) / (n + 3.8416), 0), 1);

create macro log_choose(n, k) as lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1);

-- Fisher's exact test, one-sided: the probability that k or more of all complaints fall in the n recent reviews.
create macro chance_of_rise(k, n, k_before, n_before) as least(list_sum([
    exp(log_choose(n, i) + log_choose(n_before, k + k_before - i) - log_choose(n + n_before, k + k_before))
    for i in range(k, least(n, k + k_before) + 1)
]), 1);

-- The scored reviews of the `days` up to `last_day`, which are `recent`, and of the preceding `days_before`.
-- `has_main_model` is true for the model that scored most of a source's reviews in one language.
create macro period_reviews(last_day, days, days_before) as table
with period_ends as (
    select source, coalesce(last_day::date, newest) as until from newest_reviews
), scored_reviews as (
    select source, product_id, review_key, language, model_version, until, review_date > until - days as recent
    from reviews join period_ends using (source)
    where status = 'scored' and review_date > until - days - days_before and review_date <= until
), main_models as (
    select source, language, arg_max(model_version, (review_count, model_version)) as main_model
    from (select source, language, model_version, count(*) as review_count from scored_reviews group by all)
    group by all
)
select r.*, r.model_version is not distinct from main_model as has_main_model
from scored_reviews r join main_models m on r.source = m.source and r.language is not distinct from m.language;

-- Review counts of both periods, per product and per source. Models differ in what they count as a complaint, so only
-- the main model's reviews count. If that omits over 1% of either period, the rest may not represent it.
create macro period_totals(last_day, days, days_before) as table
select
    source, until, grouping(product_id) = 1 as all_products, product_id,
    count(*) filter (recent and has_main_model) as reviews,
    count(*) filter (not recent and has_main_model) as reviews_before,
    count(*) filter (recent) as all_reviews, count(*) filter (not recent) as all_reviews_before,
    reviews >= 0.99 * all_reviews and reviews_before >= 0.99 * all_reviews_before as is_comparable,
    list_sort(list(distinct model_version)) as model_versions
from period_reviews(last_day, days, days_before)
group by grouping sets ((source, until), (source, until, product_id));

-- The products and sources that `rate_changes` omits, because different models scored their periods.
create macro uncompared_periods(last_day := null, days := 7, days_before := 28, min_reviews := 20) as table
select source, product_id, until, all_reviews as reviews, all_reviews_before as reviews_before, model_versions
from period_totals(last_day, days, days_before)
where not is_comparable and least(all_reviews, all_reviews_before) >= min_reviews
    and (all_products or product_id is not null);

create view not_compared as
select * from uncompared_periods() order by source, product_id nulls first;

-- Complaint rates in the `days` up to `last_day` and in the preceding `days_before`, per product and per source.
create macro rate_changes(last_day := null, days := 7, days_before := 28, min_reviews := 20) as table
with totals as (
    select * from period_totals(last_day, days, days_before) where is_comparable
), negative_reviews as (
    select distinct r.source, r.product_id, category, review_key, recent
    from opinions o join period_reviews(last_day, days, days_before) r using (source, review_key)
    where polarity = 'negative' and has_main_model
), complaint_counts as (
    select
        source, category, grouping(product_id) = 1 as all_products, product_id,
        count(*) filter (recent) as complaints, count(*) filter (not recent) as complaints_before
    from negative_reviews
    group by grouping sets ((source, category), (source, category, product_id))
), test_results as (
    select
        t.source, t.product_id, s.category, t.until,
        complaints, reviews, complaints / reviews as rate,
        wilson(complaints, reviews, -1) as rate_low, wilson(complaints, reviews, 1) as rate_high,
        complaints_before, reviews_before, complaints_before / reviews_before as rate_before,
        wilson(complaints_before, reviews_before, -1) as rate_before_low,
        wilson(complaints_before, reviews_before, 1) as rate_before_high,
        chance_of_rise(complaints, reviews, complaints_before, reviews_before) as p_value
    from totals t
    join complaint_counts s on s.source = t.source and s.all_products = t.all_products
        and (t.all_products or s.product_id = t.product_id)
    -- These filters are independent of how complaints are split between the periods, so the test stays valid.
    where least(reviews, reviews_before) >= min_reviews and complaints + complaints_before >= 3
), ranked as (
    select *, p_value * count(*) over () / row_number() over (order by p_value) as q_value from test_results
)
-- The Benjamini-Hochberg adjustment.
select * replace (least(min(q_value) over (order by p_value desc), 1) as q_value) from ranked;

create view got_worse as
select * from rate_changes() where q_value <= 0.05 and rate > rate_before
order by q_value, source, product_id nulls first, category;
