"""Selection of the column of each field, where the exact headers give none or the values contradict them."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from absa_jobs.config import SourceConfig
from absa_jobs.ingestion.readers.column_candidates import (
    Candidate,
    find_model_names,
    find_product_urls,
    has_product_titles,
    has_star_phrases,
    rank_candidates,
)
from absa_jobs.ingestion.readers.column_notes import format_column_option
from absa_jobs.ingestion.readers.column_values import ColumnSample
from absa_jobs.ingestion.readers.embedded_fields import EXTRACTORS_BY_FIELD
from absa_jobs.ingestion.readers.header_vocabulary import Concept
from absa_jobs.ingestion.readers.header_words import get_concepts, match_header
from absa_jobs.ingestion.readers.headers import normalize_header
from absa_jobs.ingestion.readers.known_columns import FieldHeaders, get_mapped_headers
from absa_jobs.ingestion.readers.products import ASIN
from absa_jobs.ingestion.readers.records import UnreadableFileError

_MAX_TITLE_WORDS = 6
_MAX_EMBEDDED_VALUES = 50
_OTHER_SUBJECT = Concept.SHOP | Concept.PRODUCT | Concept.REPLY | Concept.FOLLOW_UP | Concept.DERIVED | Concept.COUNT
_OTHER_SUBJECT |= Concept.ATTRIBUTE | Concept.OTHER_EVENT
"""Header words that attribute a rating or a date to something other than the review."""
_MIN_REVIEWS_PER_ID = 5
_MIN_COUNT_VALUES = 3
"""This many numbers, and no words, show that a column such as "reviews" holds counts."""
_TEXT_LENGTH_RATIO = 2
"""A column with this many times the words of another is the review's body, and the other its title."""


@dataclass
class ColumnInference:
    """The state of one dump's column selection. Each `select_*` method updates `fields`, `reasons` and `notes`."""

    settings: SourceConfig
    samples: dict[str, ColumnSample] = field(default_factory=dict)
    fields: FieldHeaders = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    """The evidence for each field that neither the settings nor an exact header gave."""
    notes: list[str] = field(default_factory=list)
    has_product_urls: bool = False
    """Whether the `product_id` column holds page URLs, from which the id must be parsed."""
    embedded_fields: set[str] = field(default_factory=set)
    """The fields whose values must be extracted from longer cells, such as the text."""

    def get_unused_samples(self) -> dict[str, ColumnSample]:
        """Return the columns that are neither mapped nor in `settings.drop_columns`."""
        mapped_headers = get_mapped_headers(self.fields)
        dropped_headers = set(map(normalize_header, self.settings.drop_columns))
        return {
            header: sample
            for header, sample in self.samples.items()
            if header not in mapped_headers and not (dropped_headers and normalize_header(header) in dropped_headers)
        }

    def select_text(self) -> None:
        """Select the text column, or raise `UnreadableFileError` if no column or several could hold it."""
        if "text" in self.settings.columns and "text" in self.fields:
            return
        candidates = self._rank_unused("text")
        if any(sample.values for sample in self.samples.values()):
            candidates = [candidate for candidate in candidates if self.samples[candidate.header].values]
        if "text" in self.fields:
            self._correct_text(candidates)
            return
        if not candidates:
            raise UnreadableFileError(
                f"has no column that could be the review text, among {format_headers(self.samples)}.\n"
                "Name it with --column text=HEADER, or under sources.NAME.columns in absa.toml."
            )
        best_candidate = self._select_longest(candidates)
        parts = [match.header for match in candidates if Concept.PROS_OR_CONS in get_concepts(match.header)]
        if best_candidate.header in parts:
            self._assign("text", best_candidate)
            self.fields["text"] = parts
            return
        tied_headers = [
            candidate.header
            for candidate in candidates
            if candidate.score == best_candidate.score and not self._is_body(best_candidate.header, candidate.header)
        ]
        if len(tied_headers) > 1:
            raise UnreadableFileError(
                f"has {len(tied_headers)} columns that could be the review text: {format_headers(tied_headers)}.\n"
                f"Name it with {format_column_option('text', tied_headers[0])}, "
                "or under sources.NAME.columns in absa.toml."
            )
        self._assign("text", best_candidate)

    def _select_longest(self, candidates: list[Candidate]) -> Candidate:
        """Return the first of `candidates`, unless it is as short as a title next to another that names the text."""
        best_candidate = candidates[0]
        for candidate in candidates[1:]:
            is_comparable = candidate.score >= min(best_candidate.score, 1.75)
            is_short = self.samples[best_candidate.header].mean_word_count <= _MAX_TITLE_WORDS
            if (
                is_comparable
                and (is_short or candidate.score == best_candidate.score)
                and self._is_body(candidate.header, best_candidate.header)
            ):
                best_candidate = candidate
        return best_candidate

    def _is_body(self, header: str, other_header: str) -> bool:
        sample, other_sample = self.samples[header], self.samples[other_header]
        # A product's description is long too, but repeats.
        if header == other_header or sample.distinct_count < 0.8 * other_sample.distinct_count:
            return False
        if sample.is_prose and sample.mean_word_count >= _TEXT_LENGTH_RATIO * other_sample.mean_word_count:
            return True
        # Flipkart's titles are a few stock phrases, and its bodies can be nearly as short.
        has_stock_titles = (
            other_sample.mean_word_count <= 3 and sample.distinct_count >= 2 * other_sample.distinct_count
        )
        is_longer = sample.mean_word_count > other_sample.mean_word_count
        return has_stock_titles and is_longer and match_header(header).get("text", 0) >= 2

    def _correct_text(self, candidates: list[Candidate]) -> None:
        """Replace the text column of an exact header if it holds counts, ratings, replies or titles."""
        header = self.fields["text"][0]
        sample = self.samples[header]
        for other_header, other_sample in self.get_unused_samples().items():
            if other_header.startswith(f"{header}#") and other_sample.values:
                raise UnreadableFileError(
                    f"has two columns named {header}. Choose with --column text={header} or text={other_header}."
                )
        if not candidates or not self.samples[candidates[0].header].values:
            if len(sample.numbers) == len(sample.values) >= _MIN_COUNT_VALUES and len(self.samples) > 1:
                raise UnreadableFileError(
                    f"has only numbers in {header}, and no other column that could be the review text, among "
                    f"{format_headers(self.samples)}.\nIf it has reviews, name their column with --column text=HEADER."
                )
            return
        best_sample = self.samples[candidates[0].header]
        is_label = len(sample.values) > 3 and sample.distinct_count <= 5 and max(map(len, sample.values)) <= 3
        has_no_reviews = is_label or not sample.has_words or sample.has_seller_phrases
        # A "content" column that repeats describes the product.
        is_description = not sample.is_varied and Concept.REVIEW not in get_concepts(header) and best_sample.is_prose
        if (has_no_reviews and (sample.values or candidates[0].score >= 2)) or (
            is_description and candidates[0].score > 2
        ):
            del self.fields["text"]
            self.select_text()
            return
        known_candidate = Candidate(header, 2.25, "")
        best_candidate = self._select_longest([known_candidate, *candidates])
        if best_candidate is not known_candidate:
            self._assign("text", best_candidate)

    def select_title(self) -> None:
        sample = self._get_known_sample("title")
        if sample and normalize_header(self.fields["title"][0]) == "title" and self._has_product_titles(sample):
            del self.fields["title"]
        if not self._select_best("title") and self._is_open("title"):
            # Scrapers of Flipkart name the title "review" and the body "comment" or "description".
            for candidate in self._rank_unused("text"):
                sample = self.samples[candidate.header]
                is_title = sample.values and sample.mean_word_count <= _MAX_TITLE_WORDS and sample.distinct_count > 2
                if "text" in self.reasons and is_title and get_concepts(candidate.header) == Concept.REVIEW:
                    self._assign("title", candidate)
                    return

    def _has_product_titles(self, sample: ColumnSample) -> bool:
        # In a file that repeats one review, the review's title repeats too.
        return self.samples[self.fields["text"][0]].is_varied and has_product_titles(sample)

    def select_rating(self) -> None:
        if sample := self._get_known_sample("rating"):
            candidates = [
                candidate
                for candidate in self._rank_unused("rating")
                if candidate.score > 1.25 and not self.samples[candidate.header].has_averages
            ]
            if not candidates:
                return
            # Shopee's rating is 1 for a good review, next to the stars in rating_star.
            is_polarity = set(sample.numbers) == {1} and max(self.samples[candidates[0].header].numbers, default=0) > 1
            if is_polarity or not sample.has_ratings or sample.has_averages:
                self._assign("rating", candidates[0])
        self._select_best("rating")
        # Amazon's title element starts with the stars, and some scrapers keep only those.
        title_sample = self.samples.get(self.fields["title"][0]) if "title" in self.fields else None
        if self._is_open("rating") and title_sample and has_star_phrases(title_sample):
            self._assign("rating", Candidate(self.fields["title"][0], 0, "the titles are ratings"))

    def select_date(self) -> None:
        if sample := self._get_known_sample("review_date"):
            is_generic = Concept.REVIEW not in get_concepts(self.fields["review_date"][0])
            is_crawl_time = is_generic and sample.is_single_day
            if is_crawl_time or not sample.days:
                candidates = [
                    candidate
                    for candidate in self._rank_unused("review_date")
                    if (other_sample := self.samples[candidate.header]).days
                    and not (is_crawl_time and (other_sample.is_single_day or candidate.score < 1.5))
                    and (candidate.score >= 1 or not sample.has_dates)
                ]
                if candidates:
                    self._assign("review_date", candidates[0])
        self._select_best("review_date")
        if self._is_open("review_date") and self._get_known_sample("updated_at"):
            # The date is part of a review's key, so an edit must not change it.
            header = self.fields["updated_at"][0]
            self.notes.append(
                f"{header} is the time of an edit, so the reviews have no date. "
                f"To use it, pass {format_column_option('review_date', header)}"
            )

    def select_embedded_fields(self) -> None:
        """Select a column whose values contain the page's label for a rating or a date that has no column."""
        headers = [self.fields[name][0] for name in ("title", "text") if name in self.fields]
        headers += [header for header in self.get_unused_samples() if not get_concepts(header) & _OTHER_SUBJECT]
        for name, extract_value in EXTRACTORS_BY_FIELD.items():
            for header in headers:
                # Of taste_score and noise_score, neither is the review's rating.
                if name == "rating" and Concept.RATING | Concept.UNKNOWN in get_concepts(header):
                    continue
                is_empty = (sample := self._get_known_sample(name)) is not None and not sample.values
                values = self.samples[header].values[:_MAX_EMBEDDED_VALUES]
                if (self._is_open(name) or is_empty) and 2 * sum(map(bool, map(extract_value, values))) > len(values):
                    self.fields[name] = [header]
                    self.reasons[name] = "the page's label for it is inside the values"
                    self.embedded_fields.add(name)

    def select_follow_up(self) -> None:
        """Select the follow-up's text and date. Further columns are alternatives, because JSON records differ."""
        sample = self._get_known_sample("follow_up")
        if sample and sample.values and not rank_candidates("follow_up", {self.fields["follow_up"][0]: sample}):
            # A 追评 column can be a flag or a count.
            del self.fields["follow_up"]
        for name in ("follow_up", "follow_up_date"):
            self._select_best(name)
            if name in self.fields and name not in self.settings.columns:
                self.fields[name] += [
                    candidate.header
                    for candidate in self._rank_unused(name)
                    if candidate.score >= 2.5 and self.samples[candidate.header].values
                ]

    def select_product(self) -> None:
        """Select the product's id and name. Without either, select a column of page URLs."""
        if self.settings.columns.get("product_id") == "":
            return
        if sample := self._get_known_sample("product_id"):
            self._correct_product(self.fields["product_id"][0], sample)
        if not self.settings.product_from_file_name:
            self._select_best("product_id")
        elif "product_id" not in self.fields:
            return
        self._select_best("product_name")
        if "product_id" in self.settings.columns or self.has_product_column():
            return
        if candidate := find_product_urls(self.get_unused_samples()):
            self._assign("product_id", candidate)
            self.has_product_urls = True
        elif self._is_open("product_id"):
            self._select_shared_id()
        is_unknown = self._is_open("product_id") and self._is_open("product_name")
        if is_unknown and (candidate := find_model_names(self.get_unused_samples())):
            self._assign("product_name", candidate)

    def has_product_column(self) -> bool:
        """Return whether a column gives the product. A name that only its values identify yields to any id."""
        empty_headers = {header for header, sample in self.samples.items() if not sample.values}
        name_headers = set(self.fields.get("product_name", ())) - empty_headers
        is_named = self.settings.columns.get("product_name") or any(
            match_header(header).get("product_name") for header in name_headers
        )
        has_ids = self.settings.columns.get("product_id") or set(self.fields.get("product_id", ())) - empty_headers
        return bool(has_ids or is_named)

    def _correct_product(self, header: str, sample: ColumnSample) -> None:
        """Reassign the product column of an exact header if it holds names, URLs or variants."""
        concepts = get_concepts(header)
        if Concept.ID in concepts or not sample.values:
            return
        if concepts == Concept.SKU:
            if sample.compute_ratio(lambda value: ":" in value or "：" in value) > 0.5:
                del self.fields["product_id"]
                if self._is_open("variant"):
                    self._assign("variant", Candidate(header, 1, "the values are option lists"))
        elif sample.has_words and self._is_open("product_name"):
            if rank_candidates("product_id", {header: sample}):
                return
            self._assign("product_name", Candidate(header, 1, "the values are names"))
            ids = [candidate for candidate in self._rank_unused("product_id") if self.samples[candidate.header].values]
            if ids:
                self._assign("product_id", ids[0])

    def _select_shared_id(self) -> None:
        """Select a column named `id` if it holds Amazon product ids, or one id for each run of different reviews."""
        sample = self._get_known_sample("review_id")
        text_sample = self.samples.get(self.fields["text"][0])
        if not sample or not text_sample or normalize_header(self.fields["review_id"][0]) != "id":
            return
        is_shared = sample.is_grouped and text_sample.distinct_count >= _MIN_REVIEWS_PER_ID * sample.distinct_count
        if (is_shared and "updated_at" not in self.fields) or sample.compute_ratio(ASIN.fullmatch) >= 0.8:
            self._assign("product_id", Candidate(self.fields["review_id"][0], 0, "the values identify products"))

    def select_variant(self) -> None:
        if self._is_open("variant") and (candidates := self._rank_unused("variant")):
            self._assign("variant", candidates[0])
            self.fields["variant"] = [candidate.header for candidate in candidates]

    def _select_best(self, name: str) -> bool:
        """Assign the best candidate if `name` is open, unless it ties with another and its header is not conclusive."""
        candidates = self._rank_unused(name) if self._is_open(name) else []
        if not candidates:
            return False
        # Of taste_score and noise_score, neither is the review's rating.
        is_aspect_rating = name == "rating" and Concept.UNKNOWN in get_concepts(candidates[0].header)
        is_tied = len(candidates) > 1 and candidates[1].score == candidates[0].score
        if is_tied and (is_aspect_rating or candidates[0].score == 0):
            return False
        self._assign(name, candidates[0])
        return True

    def _assign(self, name: str, candidate: Candidate) -> None:
        self.fields[name] = [candidate.header]
        self.reasons[name] = candidate.reason
        if candidate.score < 1:
            self.notes.append(
                f"no header names the {name.replace('_', ' ')}; using {candidate.header}, where {candidate.reason}. "
                f"To use another column, pass --column {name}=HEADER"
            )

    def _rank_unused(self, name: str) -> list[Candidate]:
        return rank_candidates(name, self.get_unused_samples())

    def _is_open(self, name: str) -> bool:
        return name not in self.fields and name not in self.settings.columns

    def _get_known_sample(self, name: str) -> ColumnSample | None:
        """Return the sample of the column that an exact header gave to `name`, if it is among `samples`."""
        is_known = name in self.fields and name not in self.settings.columns and name not in self.reasons
        return self.samples.get(self.fields[name][0]) if is_known else None


def format_headers(headers: Iterable[str]) -> str:
    """Return a truncated, comma-separated list of `headers` for an error message."""
    return ", ".join(header[:30] for header in list(headers)[:40])
