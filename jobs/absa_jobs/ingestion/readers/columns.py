"""Mapping of a dump's columns to review fields."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from absa_jobs.config import SourceConfig
from absa_jobs.ingestion.readers.column_inference import ColumnInference, format_headers
from absa_jobs.ingestion.readers.column_notes import describe_unused_columns
from absa_jobs.ingestion.readers.column_values import ColumnSample, sample_columns
from absa_jobs.ingestion.readers.embedded_fields import remove_rating_digit
from absa_jobs.ingestion.readers.extra_columns import is_harmless_header, is_harmless_value, is_personal_header
from absa_jobs.ingestion.readers.header_row import check_header_row
from absa_jobs.ingestion.readers.header_vocabulary import Concept
from absa_jobs.ingestion.readers.header_words import get_concepts
from absa_jobs.ingestion.readers.headers import normalize_header
from absa_jobs.ingestion.readers.known_columns import (
    FieldHeaders,
    find_format_1_text,
    get_mapped_headers,
    map_exact_headers,
    map_known_headers,
)
from absa_jobs.ingestion.readers.products import parse_file_name_product
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_schemas.tables import QUARANTINE_ID_FIELD

_MIN_RATING_DIGIT_COUNT = 3


@dataclass
class ColumnMapping:
    """The assignment of each header to a review field, to `extra`, or to the `dropped` columns."""

    settings: SourceConfig
    fields: FieldHeaders = field(default_factory=dict)
    """The headers of each field. A variant or a text joins their values, and other fields take the first one."""
    known_fields: FieldHeaders = field(default_factory=dict)
    """The mapping by exact headers alone, from which the keys of format 1 were computed."""
    reasons: dict[str, str] = field(default_factory=dict)
    """The evidence for each field that neither the settings nor an exact header gave."""
    has_product_urls: bool = False
    """Whether the `product_id` column holds page URLs, from which the id must be parsed."""
    embedded_fields: set[str] = field(default_factory=set)
    """The fields whose values must be extracted from longer cells, such as the text."""
    has_rating_digits: bool = False
    """Whether some texts start with a copy of their rating."""
    file_product_id: str = ""
    """The product of all records, if only the file name gives it."""
    extra: list[str] = field(default_factory=list)
    numeric_extra: set[str] = field(default_factory=set)
    """The headers in `extra` that say nothing about their content. Only their harmless values are stored."""
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _seen_headers: set[str] = field(default_factory=set)

    def add_headers(self, headers: Collection[str], records: Sequence[dict[str, str]]) -> None:
        """Assign the `headers` that are new, by their values in `records`. Any JSON record can introduce new ones."""
        new_headers = [header for header in headers if header not in self._seen_headers]
        if not new_headers:
            return
        for fields in (self.known_fields, self.fields):
            map_known_headers(fields, new_headers, self.settings.columns)
        samples = sample_columns(records, new_headers)
        inference = ColumnInference(self.settings, samples, self.fields, self.reasons, self.notes)
        if QUARANTINE_ID_FIELD not in self._seen_headers:
            _select_optional_fields(inference)
        self.assign_unused_columns(inference)

    def assign_unused_columns(self, inference: ColumnInference) -> None:
        """Add each unmapped column of `inference` to `extra` or `dropped`, and note those that resemble a field."""
        self._seen_headers.update(inference.samples)
        self.has_product_urls |= inference.has_product_urls
        unused_samples = inference.get_unused_samples()
        if QUARANTINE_ID_FIELD not in self._seen_headers:
            self.notes += describe_unused_columns(self.fields, inference.samples, unused_samples, self.settings.columns)
        mapped_headers = get_mapped_headers(self.fields) | {QUARANTINE_ID_FIELD}
        kept_headers = set(map(normalize_header, self.settings.keep_columns))
        for header, sample in inference.samples.items():
            if header in mapped_headers:
                continue
            if normalize_header(header) in kept_headers or (header in unused_samples and is_harmless_header(header)):
                self.extra.append(header)
            elif header in unused_samples and _has_harmless_values(header, sample):
                self.extra.append(header)
                self.numeric_extra.add(header)
            else:
                self.dropped.append(header)

    def get_reason(self, field_name: str) -> str:
        """Return why `field_name` has its column."""
        if field_name in self.settings.columns:
            return "--column or absa.toml names it"
        return self.reasons.get(field_name, "a known header")


def infer_columns(
    headers: Sequence[str],
    sample: Sequence[dict[str, str]],
    settings: SourceConfig,
    file_name: str = "",
    partition_headers: Collection[str] = (),
) -> ColumnMapping:
    """Map `headers` to fields by `settings`, then by exact headers, then by their words and the values in `sample`.

    `partition_headers` are those of `headers` that come from the file's path. Raise `UnreadableFileError` if `headers`
    are a review, or if they do not determine the text column.
    """
    samples = sample_columns(sample, headers)
    file_samples = {header: samples[header] for header in samples if header not in partition_headers}
    columns = ColumnMapping(settings, known_fields=map_exact_headers(file_samples, settings.columns))
    columns.fields = copy.deepcopy(columns.known_fields)
    # A partition's date is often the export's, so it is only a fallback for the file's own dates.
    date_partitions = [header for header in partition_headers if Concept.DATE in get_concepts(header)]
    map_known_headers(
        columns.fields, [name for name in partition_headers if name not in date_partitions], settings.columns
    )
    _check_configured_headers(samples, settings)
    if not any(settings.columns.values()):
        check_header_row(file_samples)
    inferable_samples = {header: samples[header] for header in samples if header not in date_partitions}
    inference = ColumnInference(settings, inferable_samples, columns.fields, columns.reasons, columns.notes)
    if QUARANTINE_ID_FIELD in samples and "text" in columns.fields:
        # A quarantine export has the standard field names. Its other columns come from `extra`.
        columns.fields |= {"product_name": ["product_name"]} if "product_name" in samples else {}
    else:
        inference.select_text()
        if "text" in columns.reasons:
            columns.known_fields["text"] = (
                find_format_1_text(columns.known_fields, file_samples) or columns.fields["text"]
            )
        inference.select_title()
        _select_optional_fields(inference)
        inference.select_embedded_fields()
        columns.embedded_fields = inference.embedded_fields
        columns.has_rating_digits = _has_rating_digits(columns, sample)
        if not inference.has_product_column():
            _select_file_name_product(columns, file_name)
    map_known_headers(columns.fields, date_partitions, settings.columns)
    inference.samples = samples
    columns.assign_unused_columns(inference)
    return columns


def _check_configured_headers(headers: Collection[str], settings: SourceConfig) -> None:
    normalized_headers = set(map(normalize_header, headers))
    for name, configured_header in settings.columns.items():
        if configured_header and normalize_header(configured_header) not in normalized_headers:
            raise UnreadableFileError(
                f"has no column {configured_header!r}, which --column names for {name}. "
                f"Its columns are: {format_headers(headers)}."
            )


def _select_optional_fields(inference: ColumnInference) -> None:
    inference.select_rating()
    inference.select_date()
    inference.select_follow_up()
    inference.select_product()
    inference.select_variant()


def _has_rating_digits(columns: ColumnMapping, sample: Sequence[dict[str, str]]) -> bool:
    """Return whether the ratings are inside the texts of `sample`, or several texts start with their rating."""
    if "rating" not in columns.fields:
        return False
    text_header, rating_header = columns.fields["text"][0], columns.fields["rating"][0]
    pairs = ((record.get(text_header, ""), record.get(rating_header, "")) for record in sample)
    digit_count = sum(remove_rating_digit(text, rating) != text for text, rating in pairs)
    return text_header == rating_header or digit_count >= _MIN_RATING_DIGIT_COUNT


def _select_file_name_product(columns: ColumnMapping, file_name: str) -> None:
    """Set `columns.file_product_id` from `file_name`, unless the settings say that there is no product."""
    settings = columns.settings
    if settings.columns.get("product_id") == "" and not settings.product_from_file_name:
        return
    columns.file_product_id = parse_file_name_product(file_name, settings)
    if columns.file_product_id and not settings.product_from_file_name:
        columns.notes.append(
            f"no column gives the product; using {columns.file_product_id} from the file name. "
            "If that is not a product id, pass --column product_id="
        )


def _has_harmless_values(header: str, sample: ColumnSample) -> bool:
    """Return whether `header` is named, is not a person's attribute, and has only flags and small numbers."""
    is_named = not header.startswith("#") and not is_personal_header(header)
    return is_named and bool(sample.values) and all(map(is_harmless_value, set(sample.values)))
