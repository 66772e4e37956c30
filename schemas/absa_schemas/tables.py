"""The warehouse's tables. Spark schemas and the column reference derive from these."""

import pyarrow as pa

FORMAT_VERSION = 2
UNDATED = "undated"


def _define_column(name: str, data_type: pa.DataType, description: str) -> pa.Field:
    return pa.field(name, data_type, metadata={"doc": description})


_STRING = pa.string()
_TIMESTAMP = pa.timestamp("us")
_REVIEW_KEY = _define_column("review_key", _STRING, "Identifies a review across dumps")
_ASPECT_ID = _define_column("aspect_id", _STRING, "Identifies an aspect mention")
_PRODUCT_ID = _define_column("product_id", _STRING, "As in the dump")
_REVIEW_DATE = _define_column("review_date", pa.date32(), "The local date on which the review was written")
_MODEL_VERSION = _define_column("model_version", _STRING, "The model that scored the review")
_POLARITY = _define_column("polarity", _STRING, "`negative`, `neutral` or `positive`")
_SPAN_COLUMNS = [
    _define_column("char_start", pa.int32(), "Where `term` starts in `reviews.text`, in code points from 0"),
    _define_column("char_end", pa.int32(), "Where it ends, exclusive"),
]
_CATEGORY_COLUMNS = [
    _define_column("category", _STRING, "From the taxonomy by the aspect's term, else from the model"),
    _define_column("category_group", _STRING, "The taxonomy's upper level, such as `product` or `delivery`"),
    _define_column("model_category", _STRING, "The model's own category for the aspect"),
]
_LINEAGE_COLUMNS = [
    _define_column("source_file", _STRING, "The dump's file name"),
    _define_column(
        "record_number", pa.int64(), "Position among the dump's records, from 1; headers and blank rows do not count"
    ),
    _define_column("dump_date", pa.date32(), "From `--dump-date` or the file's name, else the newest date in the file"),
    _define_column("dump_id", _STRING, "A hash of the dump's bytes"),
]

CLEANED_SCHEMA = pa.schema(
    [
        _REVIEW_KEY,
        _define_column("review_id", _STRING, "The dump's own id, where it is a real one"),
        _define_column("parent_key", _STRING, "For a follow-up, the first review's key"),
        _PRODUCT_ID,
        _define_column("variant", _STRING, "Colour, size or style"),
        _define_column("rating", pa.float32(), "Stars, from 1 to 5; null for a follow-up"),
        _REVIEW_DATE,
        _define_column("updated_at", _TIMESTAMP, "The dump's own update time, local"),
        _define_column("text", _STRING, "Cleaned and masked; a title that says something of its own is the first line"),
        _define_column("text_hash", _STRING, "Equal for equal texts"),
        _define_column(
            "flags",
            pa.list_(_STRING),
            "Any of `copy_paste`, `sponsored`, `masked`, `garbled`, `estimated_date`, "
            "`bad_rating`, `bad_date`, `bad_id`",
        ),
        _define_column(
            "extra",
            _STRING,
            "The dump's other columns that are evidently harmless or in `keep_columns`, as a JSON object",
        ),
        *_LINEAGE_COLUMNS,
    ]
)
"""The columns of `reviews` that come from the dump."""

PREDICTED_SCHEMA = pa.schema(
    [
        _define_column("language", _STRING, "ISO 639 code; `zxx` for a text without words"),
        _define_column("status", _STRING, "`scored`, `placeholder`, `no_words` or `unsupported_language`"),
        _define_column("polarity", _STRING, "Of the whole review; null unless scored"),
        _MODEL_VERSION,
    ]
)
"""The columns of `reviews` that come from the model."""

REVIEWS = pa.schema([*CLEANED_SCHEMA, *PREDICTED_SCHEMA])
ASPECTS = pa.schema(
    [
        _ASPECT_ID,
        _REVIEW_KEY,
        _define_column("term", _STRING, "Null, like the offsets, for an implicit aspect"),
        *_SPAN_COLUMNS,
        *_CATEGORY_COLUMNS,
        _define_column("term_is_mapped", pa.bool_(), "Whether the taxonomy has a term that matches"),
        _PRODUCT_ID,
        _REVIEW_DATE,
        _MODEL_VERSION,
    ]
)
OPINIONS = pa.schema(
    [
        _define_column("opinion_id", _STRING, "Identifies an aspect-opinion pair"),
        _ASPECT_ID,
        _REVIEW_KEY,
        _define_column("term", _STRING, "Null, like the offsets, where an aspect is judged with no opinion word"),
        *_SPAN_COLUMNS,
        _POLARITY,
        _define_column(
            "confidence", pa.float32(), "The estimated chance that both spans and the polarity are exactly right"
        ),
        _define_column("aspect_term", _STRING, "The aspect's `term`"),
        _define_column("aspect_start", pa.int32(), "Its `char_start`"),
        _define_column("aspect_end", pa.int32(), "Its `char_end`"),
        *_CATEGORY_COLUMNS,
        _PRODUCT_ID,
        _REVIEW_DATE,
        _MODEL_VERSION,
    ]
)
POLARITIES = pa.schema(
    [
        _ASPECT_ID,
        _REVIEW_KEY,
        _POLARITY,
        *(
            _define_column(f"p_{name}", pa.float32(), "Mean over the aspect's opinions, weighted by confidence")
            for name in ("negative", "neutral", "positive")
        ),
        _PRODUCT_ID,
        _REVIEW_DATE,
        _MODEL_VERSION,
    ]
)
QUARANTINE = pa.schema(
    [
        _define_column("quarantine_id", _STRING, "Identifies the rejected record"),
        _define_column("review_key", _STRING, "The key that it would have had"),
        _define_column("reasons", pa.list_(_STRING), "Any of `malformed`, `no_text`, `text_too_long`, `model_failed`"),
        _define_column("detail", _STRING, "What was wrong, where there is more to say"),
        _define_column("raw_record", _STRING, "The record as a JSON object, masked and without personal columns"),
        *_LINEAGE_COLUMNS,
    ]
)
PRODUCTS = pa.schema(
    [
        _PRODUCT_ID,
        _define_column("product_name", _STRING, "From a catalogue, else from the latest dump that names the product"),
        _define_column("source_file", _STRING, "The name of that catalogue or dump"),
        _define_column("name_version", _STRING, "The precedence of that file; the greatest value wins"),
    ]
)

OPTIONAL_COLUMNS = ("review_id", "product_id", "variant", "rating", "review_date", "updated_at", "extra")
"""The columns of `reviews` that keep their stored value if a later dump has none."""
REVIEW_ALIASES = pa.schema(
    [
        _REVIEW_KEY,
        _define_column("aliases", pa.list_(_STRING), "Hashes that identify the review, including each of its keys"),
        _define_column("layouts", pa.int64(), "One bit for each combination of identifying columns that it came with"),
        _define_column("text_fingerprint", _STRING, "A hash of the masked text without case and punctuation"),
        _define_column("other_text_fingerprints", pa.list_(_STRING), "Those of its other versions, for `absa forget`"),
        _define_column("is_generic_text", pa.bool_(), "Whether the text is so short that many buyers may write it"),
        _define_column("minute_of_day", pa.int32(), "When the review was written, in minutes after local midnight"),
        _define_column("key_version", _STRING, "The earliest version of the review, which gives it its key"),
        *(
            _define_column(f"{name}_version", _STRING, f"The version that `reviews.{name}` comes from")
            for name in ("text", *OPTIONAL_COLUMNS)
        ),
    ]
)

PREDICTION_TABLES = {"aspects": ASPECTS, "opinions": OPINIONS, "polarities": POLARITIES}
REVIEW_TABLES = {"reviews": REVIEWS, **PREDICTION_TABLES, "review_aliases": REVIEW_ALIASES}
TABLES = REVIEW_TABLES | {"quarantine": QUARANTINE, "products": PRODUCTS}
ROW_DESCRIPTIONS = {
    "reviews": "review, also one with no opinion. A follow-up is its own row",
    "aspects": "aspect mention",
    "opinions": "aspect-opinion pair",
    "polarities": "aspect",
    "review_aliases": "review, for [matching](review-identity.md) it with later dumps. Its columns may change",
    "quarantine": "rejected record",
    "products": "product that has a name",
}


def get_partition_columns(table: str) -> tuple[str, ...]:
    """Return the partition columns of `table`. Their values are stored in the path, not in the Parquet files."""
    return ("source", "month") if table in REVIEW_TABLES else ("source",)


QUARANTINE_ID_FIELD = "_quarantine_id"
"""A record with this field replaces the quarantine row with that `quarantine_id`."""
