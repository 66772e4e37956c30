"""The allow-list of unmapped columns that are stored in `reviews.extra`."""

import re

from absa_jobs.ingestion.readers.header_vocabulary import Concept
from absa_jobs.ingestion.readers.header_words import get_concepts, split_header

_PERSONAL = Concept.PERSON | Concept.PERSONAL_DATA
_ENTITY = Concept.PRODUCT | Concept.VENUE | Concept.SKU | Concept.MODEL | Concept.VARIANT | Concept.CATEGORY
_REQUIRED_CONTEXT = {
    Concept.NAME: _ENTITY | Concept.SHOP,
    Concept.ID: _ENTITY | Concept.SHOP | Concept.REVIEW | Concept.ATTRIBUTE,
    Concept.URL: _ENTITY | Concept.SHOP | Concept.PAGE,
    Concept.TEXT: _ENTITY | Concept.SHOP | Concept.REVIEW | Concept.REPLY | Concept.TRANSLATED | Concept.STAFF,
    Concept.OTHER_EVENT: Concept.DATE | Concept.FLAG,
    Concept.STAFF: Concept.REPLY | Concept.TEXT,
    Concept.CREATED: Concept.DATE | Concept.ATTRIBUTE,
    Concept.MEDIA: Concept.PRODUCT,
    Concept.VENUE: Concept.ID | Concept.TITLE | Concept.ATTRIBUTE | Concept.RATING | Concept.CATEGORY,
}
"""Concepts that are harmless only next to one of these others: a product's name is, and a name alone is not."""
_AMBIGUOUS_WORDS = frozenset(("number", "num", "no", "serial", "position", "note", "notes", "key", "code"))
"""Words that alone say nothing about the content: a "number" can be a phone's, and a "note" an address."""
_HARMLESS_VALUE = re.compile(r"-?\d{1,3}(?:\.\d{1,2})?%?|-?0\.\d+|true|false|yes|no|[yn是否]", re.IGNORECASE)


def is_personal_header(header: str) -> bool:
    """Return whether `header` names a person's attribute. A user's rating describes the product, not the user."""
    concepts = get_concepts(header)
    return bool(concepts & _PERSONAL) and concepts != Concept.PERSON | Concept.RATING


def is_harmless_header(header: str) -> bool:
    """Return whether all words of `header` are known, and name something other than a person's data."""
    concepts = get_concepts(header)
    if not concepts or concepts & (_PERSONAL | Concept.UNKNOWN):
        return False
    if _AMBIGUOUS_WORDS.intersection(split_header(header)) and not concepts & (_ENTITY | Concept.REVIEW):
        return False
    return all(concepts & context for concept, context in _REQUIRED_CONTEXT.items() if concept in concepts)


def is_harmless_value(value: str) -> bool:
    """Return whether `value` is a flag, or a number too short to be a postcode, a coordinate or an id."""
    return _HARMLESS_VALUE.fullmatch(value) is not None
