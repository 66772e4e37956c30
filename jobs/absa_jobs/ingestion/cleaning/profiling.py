"""Per-file statistics: whether the ids identify reviews, the rating scale, and which texts are duplicated."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from absa_jobs.ingestion.cleaning.ratings import RatingScaleDetector
from absa_jobs.ingestion.readers.columns import ColumnMapping
from absa_jobs.warehouse.aliases import Layout
from absa_models.arrays import Array

ROUNDED_ID = re.compile(r"\d([.,]\d+)?[Ee]\+?\d\d")
"""An id that a spreadsheet rounded to scientific notation."""
TIME_OF_DAY = re.compile(r"\d:\d\d|\d{9}")
"""Matches within a date cell that has a time, in hours and minutes or as a Unix timestamp."""
_SECONDS = r"\d:\d\d:(?:[1-5]\d|0[1-9])|\d{7}(?:[1-9]\d|0[1-9])(?:\d{3})?$"
_MIN_SECONDS_RATIO = 0.8
_COMPLETE_DATE = r"\d{4}|\d\d?[-/. ]\w+[-/. ]\d\d"
_MIN_COPY_PASTE_LENGTH = 25
_MIN_COPY_PASTE_REVIEWS = 3
_IDENTITY_FIELDS = ("review_id", "product_id", "author", "review_date")


@dataclass(frozen=True)
class DumpProfile:
    """The statistics of one dump. Each array has one element per record."""

    has_stable_ids: bool
    occurrence_index: Array
    """The number of earlier records with the same text, title and product."""
    daily_occurrence_index: Array
    """The number of earlier records with the same text, title, product and date."""
    format_1_occurrence_index: Array
    format_1_daily_occurrence_index: Array
    """The same two numbers, for the columns that release 0.1.0 read."""
    is_copy_paste: Array
    is_id_reused: Array
    """Whether another product has the record's id, as if it were the id of an order."""
    is_id_ambiguous: Array
    """Whether another text has the record's id, product and creation time."""
    min_tied_id: Array
    max_tied_id: Array
    """The range of the row numbers with the record's product and creation time, or 0 unless there are several."""
    layout: Layout
    has_seconds: bool
    """Whether the creation times are precise enough to identify a review together with any id."""
    rating_scale: float
    id_range: tuple[int, int] | None
    """The minimum and maximum review id, if all ids are small integers."""

    def to_table(self) -> pa.Table:
        """Return the per-record columns that `RowCleaner.build_rows` needs in addition to the extracted fields."""
        columns = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return pa.table({"record_number": np.arange(1, len(self.is_copy_paste) + 1), **columns})


class DumpProfiler:
    """An accumulator of dump statistics. It stores only a few 64-bit hashes per record, so it scales to large files."""

    def __init__(self) -> None:
        self._chunk_hashes: list[pd.DataFrame] = []
        # None once an id is not a small integer.
        self._id_range: tuple[int, int] | None = (2**63, 0)
        # The number of id digits after the 15th. None once one of them is not zero.
        self._zeroed_digit_count: int | None = 0
        self._rating_scale_detector = RatingScaleDetector()
        self._layout = Layout(0)
        self._seconds_count = 0

    def add_chunk(self, chunk: pd.DataFrame) -> None:
        """Update the statistics with `chunk`, which has one string column per field."""

        def hash_columns(*names: str) -> Array:
            return np.asarray(pd.util.hash_pandas_object(chunk[list(names)], index=False))

        def hash_format_1_columns(*names: str) -> Array:
            return hash_columns(*(f"legacy_{name}" if f"legacy_{name}" in chunk else name for name in names))

        is_small_integer = chunk.review_id.str.fullmatch(r"[0-9]{1,9}")
        self._chunk_hashes.append(
            pd.DataFrame(
                {
                    "text": hash_columns("text"),
                    "review": hash_columns("text", "title", "product_id"),
                    "date": hash_columns("review_date"),
                    "format_1_review": hash_format_1_columns("text", "title", "product_id"),
                    "format_1_date": hash_format_1_columns("review_date"),
                    "product": hash_columns("product_id"),
                    "integer_id": chunk.review_id.where(is_small_integer, "0").astype("int64"),
                    "bare_id": hash_columns("review_id"),
                    "id": hash_columns("review_id", "product_id"),
                    "identity": hash_columns(*_IDENTITY_FIELDS),
                    "has_id": (chunk.review_id != "") & ~chunk.review_id.str.fullmatch(ROUNDED_ID),
                    "is_anonymous": (chunk.review_id == "") & (chunk.author == "") & (chunk.review_date == ""),
                    "is_long": chunk.text.str.len() >= _MIN_COPY_PASTE_LENGTH,
                }
            )
        )
        ids = chunk.review_id[chunk.review_id != ""]
        if self._id_range and len(ids):
            if is_small_integer.sum() == len(ids):
                integer_ids = ids.astype("int64")
                min_id, max_id = self._id_range
                self._id_range = (min(min_id, integer_ids.min()), max(max_id, integer_ids.max()))
            else:
                self._id_range = None
        self._rating_scale_detector.add_values(chunk.rating)
        dates = chunk.review_date.astype("string[pyarrow]")
        self._seconds_count += int(dates.str.contains(_SECONDS).sum())
        for column, has_value in (
            (Layout.PRODUCT_ID, chunk.product_id != ""),
            (Layout.REVIEW_DATE, dates.str.contains(_COMPLETE_DATE)),
            (Layout.MINUTE_OF_DAY, dates.str.contains(TIME_OF_DAY.pattern)),
            (Layout.AUTHOR, chunk.author != ""),
        ):
            if has_value.any():
                self._layout |= column
        # Excel keeps 15 significant digits and replaces the rest with zeros.
        trailing_digits = "".join(ids[ids.str.fullmatch(r"[0-9]{16,}")].str[15:])
        if trailing_digits.strip("0"):
            self._zeroed_digit_count = None
        elif self._zeroed_digit_count is not None:
            self._zeroed_digit_count += len(trailing_digits)

    def build_profile(self, columns: ColumnMapping) -> DumpProfile:
        """Return the statistics of all chunks. Raise `UnreadableFileError` if the rating scale is ambiguous."""
        records = pd.concat(self._chunk_hashes, ignore_index=True)
        records_with_id = records[records.has_id]
        id_range = self._id_range
        is_id_column_configured = "review_id" in columns.settings.columns
        ids_are_row_numbers = id_range is not None and (id_range[0] <= 1 or id_range[1] <= 2 * len(records))
        ids_are_rounded = (self._zeroed_digit_count or 0) >= 3
        # An id that many distinct texts share identifies a product or a buyer.
        ids_are_shared = (
            "updated_at" not in columns.fields
            and len(records_with_id.drop_duplicates(["id", "text"])) > 1.25 * records_with_id.id.nunique()
        )
        ids_look_unique = not (ids_are_row_numbers or ids_are_shared)
        has_stable_ids = not ids_are_rounded and (is_id_column_configured or ids_look_unique)
        text_counts = records.groupby(["id", "date"]).text.transform("nunique").to_numpy()
        tied_ids = records.groupby(["product", "date"]).integer_id
        min_tied_id, max_tied_id = (tied_ids.transform(name).to_numpy() for name in ("min", "max"))
        is_tied = (min_tied_id < max_tied_id) & (not has_stable_ids)
        rating_headers = columns.fields.get("rating", ())

        long_records = records[records.is_long]
        is_distinct_review = long_records.is_anonymous | ~long_records.duplicated(["text", "identity"])
        review_counts = long_records[is_distinct_review].text.value_counts()
        return DumpProfile(
            has_stable_ids=has_stable_ids,
            occurrence_index=records.groupby("review").cumcount().to_numpy(),
            daily_occurrence_index=records.groupby(["review", "date"]).cumcount().to_numpy(),
            format_1_occurrence_index=records.groupby("format_1_review").cumcount().to_numpy(),
            format_1_daily_occurrence_index=records.groupby(["format_1_review", "format_1_date"]).cumcount().to_numpy(),
            is_id_reused=records.groupby("bare_id").id.transform("nunique").to_numpy() > 1,
            is_id_ambiguous=(text_counts > 1) & ("updated_at" not in columns.fields),
            min_tied_id=min_tied_id * is_tied,
            max_tied_id=max_tied_id * is_tied,
            layout=self._layout | (Layout.REVIEW_ID if has_stable_ids and len(records_with_id) else 0),
            has_seconds=self._seconds_count >= _MIN_SECONDS_RATIO * len(records),
            rating_scale=columns.settings.rating_scale or self._rating_scale_detector.infer_scale(rating_headers),
            id_range=(int(id_range[0]), int(id_range[1])) if id_range and len(records_with_id) else None,
            is_copy_paste=records.text.isin(review_counts.index[review_counts >= _MIN_COPY_PASTE_REVIEWS]).to_numpy(),
        )
