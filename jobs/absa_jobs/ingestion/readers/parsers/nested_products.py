"""The product of nested reviews, from the fields of the object around them or from the key of their list."""

import re
from collections.abc import Set
from typing import Any

from absa_jobs.ingestion.readers.header_vocabulary import Concept
from absa_jobs.ingestion.readers.header_words import get_concepts
from absa_jobs.ingestion.readers.headers import HEADERS_BY_FIELD
from absa_jobs.ingestion.readers.parsers.nested_keys import (
    CONTAINER_KEY,
    ID_VALUE,
    PERSON_KEY,
    RATING_KEY,
    REVIEW_LIST_KEY,
    NestedReview,
    Node,
    has_key,
    is_text_key,
    normalize_key,
)
from absa_jobs.ingestion.readers.records import format_cell

_GROUP_KEY = re.compile(
    r"pos(?:itive)?|neg(?:ative)?|neutral|critical|good|bad|all|new|old|top|recent|train(?:ing)?|dev|test|val(?:id)?"
    r"|[好中差]评|\d{1,4}|(?:\d|one|two|three|four|five)(?:stars?|星)|[a-z]{2}|20\d\d[01]\d(?:[0-3]\d)?"
)
_PRODUCT_KEY = re.compile(
    r"(?:product|item|goods|sku|商品|产品)(?:id|asin|name|title|url|link|编号|名称|标题|链接)"
    r"|(?:app|book|movie|game|course|hotel|restaurant|business)(?:name|title)"
)
_GENERIC_PRODUCT_KEYS = frozenset(("id", "name", "title", "url", "link", "brand", "category", "名称", "标题", "品牌"))
_MAX_CONTEXT_CHARACTERS = 1000
_SAMPLE_REVIEWS = 50


def add_product_cells(
    reviews: list[NestedReview], parent: Node, key: Any, configured_names: Set[str]
) -> list[NestedReview]:
    """Return `reviews` with the product fields of `parent`, the value of `key` that contains them.

    `configured_names` are the normalized headers that the source's settings map, which are kept whatever they mean.
    """
    id_names = HEADERS_BY_FIELD["product_id"]

    def is_product_field(field: Any, value: Any, has_generic_keys: bool) -> bool:
        name = normalize_key(field)
        return not isinstance(value, dict | list) and bool(
            name in id_names
            or _PRODUCT_KEY.fullmatch(name)
            or (has_generic_keys and name in _GENERIC_PRODUCT_KEYS)
            or not configured_names.isdisjoint((name, f"product{name}"))
        )

    is_product = not _GENERIC_PRODUCT_KEYS.isdisjoint(map(normalize_key, parent)) and _is_product(parent, key, reviews)
    fields: dict[str, Any] = {}
    for field, value in parent.items():
        name = normalize_key(field)
        if isinstance(value, dict) and re.match(r"product|item|goods|商品|meta", name):
            # The product is a sibling of the reviews, as in {"product": {"id": ...}, "reviews": [...]}.
            has_generic_keys = not re.search(r"meta|comment|review", name)
            fields |= {
                f"product.{item[0]}": item[1] for item in value.items() if is_product_field(*item, has_generic_keys)
            }
        elif is_product_field(field, value, is_product):
            fields[str(field) if name in id_names or name in configured_names else f"product.{field}"] = value
    cells = {header: format_cell(value)[:_MAX_CONTEXT_CHARACTERS] for header, value in fields.items()}
    return _merge_cells(reviews, cells) if cells else reviews


def _merge_cells(reviews: list[NestedReview], outer_cells: dict[str, str]) -> list[NestedReview]:
    """Add `outer_cells` to `reviews`. Around a product, `id`, `name` and `title` are those of a category or a shop."""
    specific_cells = {
        header: cell
        for header, cell in outer_cells.items()
        if header not in ("product.id", "product.name", "product.title", "product.url", "product.link")
    }
    return [
        (review, (specific_cells if own_cells.keys() - {"group", "key"} else outer_cells) | own_cells)
        for review, own_cells in reviews
    ]


def _is_product(parent: Node, key: Any, reviews: list[NestedReview]) -> bool:
    """Return whether `parent` is the product of `reviews`, rather than their author or a shop with several products."""
    own_ids = {
        format_cell(value)
        for review, _ in reviews[:_SAMPLE_REVIEWS]
        if isinstance(review, dict)
        for field, value in review.items()
        if normalize_key(field) in ("productid", "asin", "itemid")
    }
    has_product_key = any(normalize_key(field) in (*HEADERS_BY_FIELD["product_id"], "title") for field in parent)
    is_person = PERSON_KEY.fullmatch(normalize_key(key)) or (has_key(parent, PERSON_KEY) and not has_product_key)
    return not is_person and len(own_ids) <= 1


def merge_review_lists(reviews_by_key: dict[Any, list[NestedReview]], parent_key: Any) -> list[NestedReview]:
    """Concatenate the lists of one object. A key that is neither a container's nor a group's name is a product."""
    named_keys = [key for key in reviews_by_key if REVIEW_LIST_KEY.search(normalize_key(key)) and " " not in str(key)]
    if any(reviews_by_key[key] for key in named_keys):
        return _concatenate_distinct_lists([reviews_by_key[key] for key in named_keys])
    container_keys = [key for key in reviews_by_key if _is_container_key(key)]
    if any(_has_ratings(reviews_by_key[key]) for key in container_keys):
        # Beside rated reviews, texts without ratings are comments or answers.
        reviews_by_key = {
            key: reviews for key, reviews in reviews_by_key.items() if key in container_keys or _has_ratings(reviews)
        }
    is_product_map = len(reviews_by_key) > 1 or normalize_key(parent_key) in ("products", "reviews")
    is_person_map = PERSON_KEY.fullmatch(normalize_key(parent_key))
    merged_reviews = []
    for key, reviews in reviews_by_key.items():
        cells = {} if is_person_map else _describe_key(key, is_product_map)
        merged_reviews += [(review, cells | own_cells) for review, own_cells in reviews]
    return merged_reviews


def _is_container_key(key: Any) -> bool:
    name = normalize_key(key)
    return bool(CONTAINER_KEY.fullmatch(name) and " " not in str(key)) or name.startswith("page")


def _has_ratings(reviews: list[NestedReview]) -> bool:
    return any(isinstance(review, dict) and has_key(review, RATING_KEY) for review, _ in reviews[:_SAMPLE_REVIEWS])


def _describe_key(key: Any, is_product_map: bool) -> dict[str, str]:
    """Return the cell that `key`, the name of a list of reviews, gives each of them."""
    name, label = normalize_key(key), format_cell(key)[:_MAX_CONTEXT_CHARACTERS]
    if label.startswith(("http://", "https://")):
        return {"product.url": label}
    if _is_container_key(key):
        return {}
    if _GROUP_KEY.fullmatch(name):
        return {"group": label}
    if ID_VALUE.fullmatch(label):
        return {"product.id": label}
    is_name = is_product_map or " " in label or not label.isascii() or _is_capitalized_name(label)
    return {"product.name": label} if is_name and not REVIEW_LIST_KEY.search(name) else {}


def _is_capitalized_name(label: str) -> bool:
    """Return whether `label` is a name such as `Steel_Kettle`, whose spaces were replaced, and not an API's key."""
    is_unknown = Concept.UNKNOWN in get_concepts(label)
    return re.fullmatch(r"[A-Z]\w*[_-][\w-]+", label) is not None and not label.isupper() and is_unknown


def _concatenate_distinct_lists(review_lists: list[list[NestedReview]]) -> list[NestedReview]:
    """Concatenate `review_lists`, without the repetitions in a selection such as `top_reviews`."""
    reviews, *shorter_lists = sorted(review_lists, key=len, reverse=True)
    seen_texts = {_get_longest_text(review) for review, _ in reviews} if shorter_lists else set()
    reviews = list(reviews)
    for shorter_list in shorter_lists:
        texts = [_get_longest_text(review) for review, _ in shorter_list]
        new_reviews = [
            pair for pair, text in zip(shorter_list, texts, strict=True) if not text or text not in seen_texts
        ]
        reviews += new_reviews if len(new_reviews) * 2 <= len(shorter_list) else shorter_list
        seen_texts.update(texts)
    return reviews


def _get_longest_text(review: Any) -> str:
    fields = review.items() if isinstance(review, dict) else ()
    return max((value for key, value in fields if isinstance(value, str) and is_text_key(key)), key=len, default="")
