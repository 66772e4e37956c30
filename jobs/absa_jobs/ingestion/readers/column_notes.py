"""Notes on the unused columns that look like a rating, a date, a product or a follow-up."""

import shlex
from collections.abc import Callable, Collection, Iterator, Mapping

from absa_jobs.ingestion.readers.column_values import ColumnSample
from absa_jobs.ingestion.readers.header_vocabulary import Concept
from absa_jobs.ingestion.readers.header_words import get_concepts, match_header, split_header
from absa_jobs.ingestion.readers.known_columns import FieldHeaders

_MAX_LISTED_HEADERS = 5
_OTHER_AUTHOR = Concept.REPLY | Concept.STAFF | Concept.MEDIA | Concept.PERSONAL_DATA
_NOT_A_PRODUCT = Concept.PERSON | Concept.REVIEW | Concept.COUNT | Concept.DATE | Concept.RATING | Concept.FLAG
_ENTITY = Concept.PRODUCT | Concept.VENUE | Concept.SKU | Concept.MODEL


def format_column_option(field_name: str, header: str) -> str:
    """Return the option that maps `header` to `field_name`, quoted for a shell if necessary."""
    assignment = f"{field_name}={header}"
    return f"--column {assignment if header.replace('.', '_').isidentifier() else shlex.quote(assignment)}"


def describe_unused_columns(
    fields: FieldHeaders,
    samples: Mapping[str, ColumnSample],
    unused_headers: Collection[str],
    configured_headers: Mapping[str, str],
) -> Iterator[str]:
    """Yield one note for each field that some of `unused_headers` resemble, unless it is in `configured_headers`."""
    for field_name, (description, resembles_field) in _RESEMBLANCE_TESTS.items():
        if field_name in configured_headers:
            continue
        used_headers = fields.get(field_name) or (fields.get("product_name") if field_name == "product_id" else None)
        used_sample = samples.get(used_headers[0]) if used_headers else None
        # A model such as 手机型号 is a variant in some dumps and the product in others.
        model_headers = [header for header in fields.get("variant", ()) if Concept.MODEL in get_concepts(header)]
        headers = [
            header
            for header in [*unused_headers, *(model_headers if field_name == "product_id" else ())]
            if header in samples
            and set(samples[header].values) - {"[]", "{}"}
            and (not get_concepts(header) & _OTHER_AUTHOR or (field_name == "review_date" and _is_dateline(header)))
            and resembles_field(header, samples[header], bool(used_headers))
            and not (used_sample and _is_copy(field_name, samples[header], used_sample))
        ][:_MAX_LISTED_HEADERS]
        if headers:
            verb = "looks like {} but is" if len(headers) == 1 else "look like {} but are"
            alternative = f", because {used_headers[0]} is" if used_headers else ""
            yield (
                f"{', '.join(headers)} {verb.format(description)} not used{alternative}. "
                f"To use {headers[0]}, pass {format_column_option(field_name, headers[0])}"
            )


def _is_dateline(header: str) -> bool:
    """Return whether `header` can hold a review's date despite a personal word, as "Location and Date" can."""
    has_location = not {"location", "place", "city", "region", "age"}.isdisjoint(split_header(header))
    return has_location and bool(get_concepts(header) & (Concept.DATE | Concept.REVIEW))


def _is_copy(field_name: str, sample: ColumnSample, used_sample: ColumnSample) -> bool:
    """Return whether `sample` repeats `used_sample`, such as the same dates in another format."""
    return sample == used_sample or (
        field_name == "review_date" and bool(sample.days) and sample.days == used_sample.days
    )


def _resembles_rating(header: str, sample: ColumnSample, is_mapped: bool) -> bool:
    concepts = get_concepts(header)
    if is_mapped:
        return match_header(header).get("rating", 0) > 1.25 and sample.has_ratings
    if concepts & (Concept.ID | Concept.PAGE | Concept.DATE):
        return False
    if Concept.COUNT in concepts:
        return Concept.RATING in concepts and sample.has_ratings and set(sample.numbers) <= set(range(11))
    is_named = Concept.RATING in concepts and Concept.CATEGORY not in concepts
    if is_named and (sample.has_ratings or match_header(header).get("rating", 0) > 1.25):
        return True
    return sample.has_whole_stars and max(sample.numbers) > 2


def _resembles_date(header: str, sample: ColumnSample, is_mapped: bool) -> bool:
    is_named = bool(get_concepts(header) & (Concept.DATE | Concept.CREATED))
    if is_mapped:
        return is_named and sample.has_dates
    has_dates = sample.has_full_dates or (sample.has_dates if is_named else sample.has_date_phrases)
    return has_dates or match_header(header).get("review_date", 0) >= 1


def _resembles_product(header: str, sample: ColumnSample, is_mapped: bool) -> bool:
    scores = match_header(header)
    if is_mapped:
        return scores.get("product_id", 0) >= 2
    concepts = get_concepts(header)
    if concepts & _NOT_A_PRODUCT:
        return False
    is_repeated = sample.distinct_count * 2 <= len(sample.values)
    is_identifying = concepts & (Concept.NAME | Concept.TITLE | Concept.URL | Concept.ID)
    is_unnamed_label = concepts in (Concept.NONE, Concept.UNKNOWN) and sample.has_runs and sample.has_words
    is_named = concepts & _ENTITY and (sample.has_words or is_identifying)
    return bool(is_named or (is_identifying and is_repeated) or is_unnamed_label)


def _resembles_follow_up(header: str, sample: ColumnSample, is_mapped: bool) -> bool:
    return not is_mapped and Concept.FOLLOW_UP in get_concepts(header) and sample.is_prose


def _resembles_text(header: str, sample: ColumnSample, is_mapped: bool) -> bool:
    concepts = get_concepts(header)
    is_copy = concepts & (Concept.TRANSLATED | Concept.DERIVED)
    score = match_header(header).get("text")
    is_text = sample.is_prose or ((score or 0) >= 2 and sample.has_words and sample.mean_word_count >= 2)
    return score is not None and not is_copy and is_text and sample.is_varied and not sample.has_seller_phrases


_RESEMBLANCE_TESTS: dict[str, tuple[str, Callable[[str, ColumnSample, bool], bool]]] = {
    "text": ("review text", _resembles_text),
    "rating": ("a star rating", _resembles_rating),
    "review_date": ("a date", _resembles_date),
    "product_id": ("a product", _resembles_product),
    "follow_up": ("a follow-up", _resembles_follow_up),
}
