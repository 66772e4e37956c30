"""Segmentation of a column header into words, and the fields that those words can denote."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache

from absa_jobs.ingestion.readers.header_vocabulary import WORDS_BY_CONCEPT, Concept

PARENT_PREFIX = "product."
"""The prefix of the fields of a JSON or XML object that contains a list of reviews."""
_MAX_HEADER_LENGTH = 120
_MAX_COMPOUND_LENGTH = 40
_UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_LATIN_ACCENTS = re.compile(r"(?<=[a-z])[\u0300-\u036f]+")
_IDENTIFIER = re.compile(r"(?=.*(?:[a-z][_.][a-z]{2}|[a-z][A-Z][a-z]))[\w.]+")
_WRAPPER_KEY = re.compile(
    r"^(?:(?:_source|node|attributes|fields|properties|result)\.)+|\.(?:label|\$\w+)$|\((?:num\w*|int\w*)\)"
)
"""The parts of a JSON path that an API's envelope adds, and a type annotation."""
_GENERIC_FOLLOW_UP_WORDS = frozenset(("add", "additional", "after", "again"))
_TOKEN = re.compile(rf"[{_UNSPACED_SCRIPTS}]+|[^\W\d_{_UNSPACED_SCRIPTS}]+")


def _index_vocabulary() -> dict[str, Concept]:
    concepts_by_word: dict[str, Concept] = {}
    for concept, words in WORDS_BY_CONCEPT.items():
        for word in words.split():
            concepts_by_word[word] = concepts_by_word.get(word, Concept.NONE) | concept
    return concepts_by_word


_CONCEPTS_BY_WORD = _index_vocabulary()


@lru_cache(4096)
def split_header(header: str) -> tuple[str, ...]:
    """Return the lower-case words of `header`: `publishTime`, `publishtime` and 发表时间 each have two."""
    text = unicodedata.normalize("NFKC", _WRAPPER_KEY.sub("", header[:_MAX_HEADER_LENGTH]))
    text = _CASE_BOUNDARY.sub(" ", text).lower()
    text = unicodedata.normalize("NFC", _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", text)))
    words: list[str] = []
    for token in _TOKEN.findall(text.replace("đ", "d").replace("ı", "i")):
        if words and words[-1] + token in _CONCEPTS_BY_WORD:
            words[-1] += token
        elif re.match(f"[{_UNSPACED_SCRIPTS}]", token):
            words += _split_unspaced_token(token)
        else:
            words += _split_compound(token) or [token]
    return tuple(words)


def _split_unspaced_token(token: str) -> Iterator[str]:
    """Yield the longest known word at each offset of `token`, or one character where there is none."""
    while token:
        length = next(
            (length for length in range(min(len(token), 12), 1, -1) if token[:length] in _CONCEPTS_BY_WORD), 1
        )
        yield token[:length]
        token = token[length:]


@lru_cache(4096)
def _split_compound(token: str) -> tuple[str, ...]:
    """Return the known words that form `token`, or () if they do not cover it."""
    if _look_up_word(token) != Concept.UNKNOWN:
        return (token,)
    if len(token) <= _MAX_COMPOUND_LENGTH:
        # Two-letter words would split unrelated words, such as "nation" or "latin".
        for length in range(len(token) - 2, 2, -1):
            prefix, suffix = token[:length], token[length:]
            is_valid_suffix = len(suffix) > 2 or suffix in ("id", "at", "by")
            is_known_prefix = prefix in _CONCEPTS_BY_WORD or (length > 4 and _look_up_word(prefix) != Concept.UNKNOWN)
            if is_valid_suffix and is_known_prefix and (suffix_words := _split_compound(suffix)):
                return (prefix, *suffix_words)
    return ()


def _look_up_word(word: str) -> Concept:
    return _CONCEPTS_BY_WORD.get(word) or _CONCEPTS_BY_WORD.get(word.removesuffix("s"), Concept.UNKNOWN)


@lru_cache(4096)
def get_concepts(header: str) -> Concept:
    """Return the union of the concepts of the words of `header`, without `FILLER`."""
    concepts = Concept.NONE
    for word in split_header(header):
        concepts |= _look_up_word(word)
    generic_words = _GENERIC_FOLLOW_UP_WORDS.intersection(split_header(header))
    # An add_time is the review's own, whereas an after_time is the follow-up's.
    is_follow_up_time = concepts & ~Concept.FILLER == Concept.FOLLOW_UP | Concept.DATE and "add" not in generic_words
    if generic_words and not concepts & (Concept.REVIEW | Concept.TEXT) and not is_follow_up_time:
        concepts = concepts & ~Concept.FOLLOW_UP | Concept.UNKNOWN
    if "value" in split_header(header)[:-1]:
        # A value_rating judges the price, whereas a ratingValue is the rating.
        concepts |= Concept.ATTRIBUTE
    return concepts & ~Concept.FILLER


def is_column_name(cell: str) -> bool:
    """Return whether `cell` consists of header words, or is an identifier such as `flipkart_review` that has one."""
    concepts = get_concepts(cell)
    has_known_word = bool(concepts & ~Concept.UNKNOWN) and not re.search(r"[<>{}!！，。]", cell)
    return has_known_word and (Concept.UNKNOWN not in concepts or _IDENTIFIER.fullmatch(cell) is not None)


_NEVER_A_FIELD = Concept.REPLY | Concept.MEDIA | Concept.URL | Concept.PERSONAL_DATA
_DEVICE_HEADERS = ("mobile", "phone")
"""Headers of telephone numbers, but of product names in a dump of phone reviews."""
_SELLER = Concept.SHOP | Concept.STAFF
_ENTITY = Concept.PRODUCT | Concept.VENUE | Concept.SKU
_METADATA = Concept.COUNT | Concept.ID | Concept.NAME | Concept.CATEGORY | Concept.PAGE | Concept.VARIANT


@lru_cache(4096)
def match_header(header: str) -> dict[str, float]:
    """Return a score for each field that the words of `header` do not exclude.

    A score of 1 or more means that the words name the field. Below 1, the column's values must justify it.
    """
    concepts = get_concepts(header)
    wrapper_key, _, own_key = header.rpartition(".")
    # In commentInfo.productId, the first word names only the enclosing object.
    product_concepts = get_concepts(own_key) if get_concepts(wrapper_key) == Concept.REVIEW else concepts
    scores = {
        "product_id": _score_product_id(product_concepts),
        "product_name": _score_product_name(product_concepts),
        "variant": _score_variant(product_concepts, split_header(header)),
    }
    if not header.startswith(PARENT_PREFIX):
        text_field, date_field = ("text", "review_date")
        if Concept.FOLLOW_UP in concepts:
            text_field, date_field = ("follow_up", "follow_up_date")
            # JD's afterUserComment is not a user's attribute, and 追评 needs no second word for "review".
            concepts &= ~Concept.PERSON
            if _GENERIC_FOLLOW_UP_WORDS.isdisjoint(split_header(header)):
                concepts |= Concept.REVIEW
        else:
            scores |= {"title": _score_title(concepts), "rating": _score_rating(concepts)}
        scores |= {text_field: _score_text(concepts), date_field: _score_date(concepts)}
    if concepts & _NEVER_A_FIELD:
        return {"product_name": 0} if header.lower() in _DEVICE_HEADERS else {}
    if Concept.PERSON in _look_up_word((split_header(header) or ("",))[-1]):
        # 评论人 and review_author are people. The values of "rating by customer" decide.
        return {"rating": 1.25} if concepts == Concept.RATING | Concept.PERSON else {}
    penalty = 0.25 * (Concept.UNKNOWN in concepts)
    return {name: max(score - penalty, 0) for name, score in scores.items() if score is not None}


def _score_text(concepts: Concept) -> float | None:
    is_review = Concept.REVIEW in concepts
    if concepts & (_METADATA | _SELLER | Concept.TITLE | Concept.DATE | Concept.LEVEL):
        return None
    if concepts == Concept.RATING | Concept.TEXT:
        # Only the values distinguish a review from a label such as "5 stars".
        return 1
    if not is_review and concepts & (_ENTITY | Concept.OTHER_EVENT | Concept.FLAG | Concept.RATING | Concept.MODEL):
        return None
    if Concept.PROS_OR_CONS in concepts:
        return 1.5
    if not concepts & (Concept.REVIEW | Concept.TEXT):
        return None if concepts & (Concept.PERSON | Concept.DERIVED | Concept.FOLLOW_UP) else 0
    if Concept.TRANSLATED in concepts:
        return 0
    if concepts & (Concept.DERIVED | Concept.ATTRIBUTE):
        return 1.25
    return 2.5 + (Concept.TEXT in concepts) / 2 if is_review else 2


def _score_title(concepts: Concept) -> float | None:
    is_review = Concept.REVIEW in concepts
    excluded_concepts = _METADATA | _SELLER | Concept.TRANSLATED | Concept.DERIVED | Concept.DATE
    if not is_review:
        excluded_concepts |= _ENTITY | Concept.PERSON | Concept.UNKNOWN | Concept.RATING
    return 1 + is_review if Concept.TITLE in concepts and not concepts & excluded_concepts else None


def _score_rating(concepts: Concept) -> float | None:
    if concepts & ~Concept.REVIEW == Concept.RATING | Concept.COUNT:
        # Only the values distinguish num_stars from num_ratings.
        return 0
    if concepts & (_METADATA | _SELLER | Concept.DATE | Concept.DERIVED | Concept.FLAG):
        return None
    if concepts & (Concept.ATTRIBUTE | Concept.OTHER_EVENT | Concept.PROS_OR_CONS):
        return None
    is_review = Concept.REVIEW in concepts
    if Concept.RATING not in concepts:
        return 1.25 if is_review else None if concepts & ~Concept.UNKNOWN else 0
    if Concept.LEVEL in concepts and Concept.PERSON in concepts:
        return None
    # A product's rating is often its average.
    return 1.5 if concepts & _ENTITY and not is_review else 2 + is_review / 2


def _score_date(concepts: Concept) -> float | None:
    is_review = Concept.REVIEW in concepts
    if concepts & (_METADATA | _SELLER | Concept.OTHER_EVENT | Concept.DERIVED):
        return None
    if not is_review and concepts & (_ENTITY | Concept.FLAG):
        return None
    if not concepts & (Concept.DATE | Concept.CREATED | Concept.UPDATED | Concept.VISITED):
        return None if concepts & (Concept.PERSON | Concept.FOLLOW_UP) and not is_review else 0
    if concepts & (Concept.UPDATED | Concept.VISITED) or (Concept.PERSON in concepts and not is_review):
        return 0.5
    return 1.25 + is_review + (Concept.CREATED in concepts) / 2 + (Concept.DATE in concepts) / 4


_NOT_A_PRODUCT = (
    Concept.REVIEW
    | Concept.PERSON
    | Concept.CATEGORY
    | Concept.ATTRIBUTE
    | Concept.COUNT
    | Concept.DATE
    | Concept.RATING
    | Concept.VARIANT
    | Concept.FLAG
    | Concept.TEXT
    | Concept.DERIVED
    | _SELLER
)


def _score_product_id(concepts: Concept) -> float | None:
    if concepts & (_NOT_A_PRODUCT | Concept.NAME | Concept.TITLE | Concept.OTHER_EVENT):
        return None
    if concepts & _ENTITY and Concept.ID in concepts:
        return 3 if Concept.PRODUCT in concepts else 2
    return 1 if concepts & _ENTITY and not concepts & ~_ENTITY else 0


def _score_product_name(concepts: Concept) -> float | None:
    if concepts & (_NOT_A_PRODUCT | Concept.ID):
        return None
    if concepts & (Concept.NAME | Concept.TITLE):
        return 3 if Concept.PRODUCT in concepts else 2 if concepts & _ENTITY else 0
    if concepts & ~Concept.OTHER_EVENT in (Concept.PRODUCT, Concept.VENUE):
        return 1
    return 0 if concepts in (Concept.MODEL, Concept.UNKNOWN) else None


def _score_variant(concepts: Concept, words: tuple[str, ...]) -> float | None:
    is_variant = concepts & (Concept.VARIANT | Concept.MODEL) or (Concept.SKU in concepts and len(words) > 1)
    allowed_concepts = _ENTITY | Concept.VARIANT | Concept.MODEL | Concept.NAME | Concept.TEXT | Concept.OTHER_EVENT
    return 1 if is_variant and not concepts & ~allowed_concepts else None
