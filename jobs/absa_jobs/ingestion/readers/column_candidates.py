"""Ranking of the columns that could hold a field, by their header's words and their values together."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

from absa_jobs.ingestion.cleaning.ratings import is_rating
from absa_jobs.ingestion.readers.column_values import ColumnSample
from absa_jobs.ingestion.readers.header_vocabulary import Concept
from absa_jobs.ingestion.readers.header_words import get_concepts, match_header, split_header
from absa_jobs.ingestion.readers.headers import normalize_header
from absa_jobs.ingestion.readers.known_columns import is_repetitive
from absa_jobs.ingestion.readers.products import ASIN, parse_url_path, parse_url_product

_MIN_UNNAMED_RATING_COUNT = 3
_MIN_UNNAMED_VALUE_COUNT = 10
"""The number of values that can justify a field without the header's support."""
_MIN_PRODUCT_NAME_BYTES = 24
"""Longer than most personal names. In UTF-8, this is also eight Han characters."""
_MIN_LISTING_TITLE_BYTES = 60
"""Longer than the label of a variant."""


@dataclass(frozen=True)
class Candidate:
    """A column that could hold a field."""

    header: str
    score: float
    """Below 1 if the header does not name the field."""
    value_description: str

    @property
    def reason(self) -> str:
        """The evidence for this column, as `absa preview` prints it."""
        if self.score < 1:
            return self.value_description
        return f"the header says '{' '.join(split_header(self.header))}', and {self.value_description}"


def rank_candidates(field_name: str, samples: Mapping[str, ColumnSample]) -> list[Candidate]:
    """Return the columns in `samples` whose header and values both fit `field_name`, best first."""
    candidates = []
    for header, sample in samples.items():
        score = match_header(header).get(field_name)
        if score is None:
            continue
        if not sample.values:
            # A follow-up column is often empty in the first records. Any column with values takes precedence.
            if score >= 1 and not get_concepts(header) & (Concept.UNKNOWN | Concept.DERIVED):
                candidates.append(Candidate(header, 1 + score / 100, "the first records leave it empty"))
        elif description := _VALUE_TESTS[field_name](header, sample, score):
            is_average = field_name == "rating" and sample.has_averages
            is_crawl_time = field_name == "review_date" and sample.is_single_day
            penalty = 0.6 * score if is_average or is_crawl_time else 0
            candidates.append(Candidate(header, max(score - penalty, min(score, 1.1)), description))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _test_text(header: str, sample: ColumnSample, score: float) -> str | None:
    if not sample.has_words or sample.has_seller_phrases:
        return None
    if sample.is_prose:
        return "the values are prose that differs from row to row"
    # A description that repeats is the product's. Two or three labels are a classification.
    is_review = Concept.REVIEW in get_concepts(header) and sample.distinct_count > min(len(sample.values) / 10, 3)
    return "the values are short texts" if score >= 1 and (sample.is_varied or is_review) else None


def _test_follow_up(header: str, sample: ColumnSample, score: float) -> str | None:
    # Most cells may be placeholders such as 无, so the distinct values are tested.
    distinct_sample = ColumnSample(list(dict.fromkeys(sample.values)))
    is_text = distinct_sample.has_words or distinct_sample.is_prose or set(sample.values) <= {"无", "空"}
    return "the values are texts" if score >= 1 and is_text and not sample.has_seller_phrases else None


def _test_title(header: str, sample: ColumnSample, score: float) -> str | None:
    is_product_title = Concept.REVIEW not in get_concepts(header) and has_product_titles(sample)
    # `map_exact_headers` has excluded such a column.
    is_product_title |= normalize_header(header) == "title" and is_repetitive(sample.values)
    return "the values are texts" if sample.has_words and not is_product_title else None


def _test_rating(header: str, sample: ColumnSample, score: float) -> str | None:
    if not sample.has_ratings:
        # The cells of unrated reviews can hold a phrase such as "No rating".
        is_sparse = score > 1.25 and not sample.numbers and sample.compute_ratio(is_rating) >= 0.25
        return "some of the values are ratings" if is_sparse else None
    if len(sample.numbers) < len(sample.values) / 2:
        return f"the values are ratings such as {sample.values[0][:30]!r}"
    concepts = get_concepts(header)
    is_five_star_scale = sample.has_whole_stars and max(sample.numbers) == 5 and fmean(sample.numbers) >= 3
    if score < 1:
        # Page numbers ascend.
        is_valid = is_five_star_scale and len(sample.values) >= _MIN_UNNAMED_RATING_COUNT
        is_valid = is_valid and sample.numbers != sorted(sample.numbers)
    elif Concept.PERSON in concepts and Concept.REVIEW not in concepts and split_header(header)[-1] in ("star", "星级"):
        # Taobao's userStar is the buyer's rank, from 0 to 20.
        is_valid = is_five_star_scale
    elif max(sample.numbers) <= 1:
        # Taobao's rate is 1 for a good review and -1 for a bad one.
        is_valid = Concept.RATING in concepts and "rate" not in split_header(header)
    elif Concept.RATING not in concepts:
        # A column named "reviews" can be a count.
        is_valid = sample.has_whole_stars or set(sample.numbers) <= {20, 40, 60, 80, 100}
    else:
        is_valid = True
    return f"the values are numbers from {min(sample.numbers):g} to {max(sample.numbers):g}" if is_valid else None


def _test_date(header: str, sample: ColumnSample, score: float) -> str | None:
    has_dates = sample.has_dates if score else sample.has_full_dates and not sample.is_single_day
    if not has_dates and get_concepts(header) & ~Concept.UNKNOWN == Concept.REVIEW:
        has_dates = sample.has_date_phrases
    return "the values are dates" if has_dates else None


def _test_product_id(header: str, sample: ColumnSample, score: float) -> str | None:
    if sample.compute_ratio(ASIN.fullmatch) >= 0.8:
        return "the values are Amazon product ids"
    if score < 1 or sample.has_urls:
        return None
    is_id = sample.compute_ratio(lambda value: value.isascii() and " " not in value) > 0.5
    # Without a word for "id", a value without digits is a name.
    has_digits = sample.compute_ratio(lambda value: any(map(str.isdigit, value))) > 0.5
    return "the values are ids" if is_id and (has_digits or Concept.ID in get_concepts(header)) else None


def _test_product_name(header: str, sample: ColumnSample, score: float) -> str | None:
    if not sample.has_words:
        return None
    if score >= 1:
        # A column named "company" can be the author's employer.
        is_unique_venue = get_concepts(header) == Concept.VENUE and 2 * sample.distinct_count > len(sample.values)
        return None if is_unique_venue else "the values are names"
    concepts = get_concepts(header)
    has_model_numbers = sample.compute_ratio(lambda value: " " in value and any(map(str.isdigit, value))) > 0.5
    if Concept.TITLE in concepts:
        is_product = has_product_titles(sample)
    elif concepts & (Concept.NAME | Concept.MODEL):
        # A column named "name" usually holds the author's.
        is_repeated = sample.has_runs or is_repetitive(sample.values)
        has_listing_titles = has_model_numbers and sample.mean_word_count >= 4
        is_product = ((_has_long_names(sample) or has_model_numbers) and is_repeated) or (
            has_listing_titles and sample.distinct_count < len(sample.values)
        )
    else:
        has_names = has_model_numbers and sample.mean_word_count >= 3 and not sample.has_seller_phrases
        is_product = has_names and sample.is_grouped and len(sample.values) >= _MIN_UNNAMED_VALUE_COUNT
    return "the values are names that repeat from row to row" if is_product else None


def find_product_urls(samples: Mapping[str, ColumnSample]) -> Candidate | None:
    """Return the column in `samples` that holds the URLs of product pages, or None."""
    fallback_candidate = None
    for header, sample in samples.items():
        concepts = get_concepts(header)
        if concepts & (Concept.MEDIA | Concept.PERSON) or not sample.has_urls:
            continue
        if Concept.PRODUCT | Concept.URL in concepts or sample.compute_ratio(parse_url_product) > 0.5:
            return Candidate(header, 1, "the values are URLs of product pages")
        # In an unknown shop, a product's path has an id and repeats. A review's permalink does not repeat.
        is_page = Concept.URL in concepts and not concepts & ~(Concept.URL | Concept.PAGE)
        has_ids = sample.compute_ratio(lambda url: re.search(r"/.*\d{5}", parse_url_path(url))) > 0.5
        if is_page and has_ids and 2 * len(set(map(parse_url_path, sample.values))) <= len(sample.values):
            fallback_candidate = fallback_candidate or Candidate(header, 0, "the values are URLs that repeat")
    return fallback_candidate


def find_model_names(samples: Mapping[str, ColumnSample]) -> Candidate | None:
    """Return a column such as 产品型号 in `samples` if it holds listing titles and not variants, or None."""
    for header, sample in samples.items():
        is_model = Concept.MODEL in get_concepts(header) and "variant" in match_header(header)
        if is_model and sample.compute_ratio(_is_listing_title) > 0.5:
            return Candidate(header, 0, "the values are as long as product titles")
    return None


def _is_listing_title(value: str) -> bool:
    # An option list such as 颜色:红;尺码:M is long too.
    return len(value.encode()) >= _MIN_LISTING_TITLE_BYTES and not re.search("[:：]", value)


def has_star_phrases(sample: ColumnSample) -> bool:
    """Return whether the values are ratings with a number and a unit. "Excellent" can be a title."""
    return not sample.numbers and sample.compute_ratio(lambda value: re.search(r"\d", value) and is_rating(value)) > 0.6


def has_product_titles(sample: ColumnSample) -> bool:
    """Return whether the titles in `sample` are those of products. Flipkart's "Must buy!" repeats, but is short."""
    if sample.mean_word_count < 2 or sample.compute_ratio(lambda value: "star" in value.lower().split()[-1]) > 0.5:
        return False
    if _has_long_names(sample):
        return sample.has_runs or is_repetitive(sample.values)
    return sample.is_grouped and len(sample.values) >= 10


def _has_long_names(sample: ColumnSample) -> bool:
    return sample.compute_ratio(lambda value: len(value.encode()) >= _MIN_PRODUCT_NAME_BYTES) > 0.5


def _test_variant(header: str, sample: ColumnSample, score: float) -> str | None:
    is_label = sample.mean_word_count < 30 and not sample.has_urls
    return "the values are short labels" if is_label else None


_VALUE_TESTS: dict[str, Callable[[str, ColumnSample, float], str | None]] = {
    "text": _test_text,
    "title": _test_title,
    "rating": _test_rating,
    "review_date": _test_date,
    "follow_up": _test_follow_up,
    "follow_up_date": _test_date,
    "product_id": _test_product_id,
    "product_name": _test_product_name,
    "variant": _test_variant,
}
"""Each function describes the values of a column if they fit the field, given the header's score. Otherwise None."""
