"""Extraction of review records from the nested values of JSON, XML, Python literals and Parquet."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from absa_jobs.ingestion.readers.header_words import is_column_name
from absa_jobs.ingestion.readers.limits import limit_columns
from absa_jobs.ingestion.readers.parsers.nested_keys import (
    CONTAINER_KEY,
    DATE_KEY,
    ID_VALUE,
    PERSON_KEY,
    RATING_KEY,
    REVIEW_LIST_KEY,
    NestedReview,
    Node,
    has_key,
    has_prose,
    is_known_text_key,
    is_other_key,
    is_prose,
    is_review_list_key,
    is_text_key,
    normalize_key,
)
from absa_jobs.ingestion.readers.parsers.nested_products import add_product_cells, merge_review_lists
from absa_jobs.ingestion.readers.records import (
    MAX_NESTING_DEPTH,
    NESTING_PROBLEM,
    MalformedRecord,
    NestingError,
    Record,
    UnreadableFileError,
    flatten_record,
    format_cell,
    replace_surrogates,
)

_LOOKAHEAD_VALUES = 20
_SAMPLE_ITEMS = 50
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?(?:[ T][\d:.+Z-]+)?")
_NESTED_TYPES = frozenset((list, dict))


def extract_records(values: Iterable[Any], columns: Mapping[str, str]) -> Iterator[Record]:
    """Yield the records in `values`, each of which is a review, a container of reviews, None or a `MalformedRecord`."""
    return limit_columns(_ReviewExtractor(columns).iter_records(values))


class _ReviewExtractor:
    """A search for the reviews in nested values, which gives each review the product of the objects around it."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        self._configured_names = {normalize_key(header) for header in columns.values() if header}
        self._text_header = columns.get("text", "")
        self._text_name = normalize_key(self._text_header.rpartition(".")[2]) if self._text_header else None
        self._parent_keys: set[Any] = set()
        self._reviews_by_node_id: dict[int, list[NestedReview] | None] = {}

    def iter_records(self, values: Iterable[Any]) -> Iterator[Record]:
        # A product without reviews is recognized by the keys of the other products, which may come after it.
        values = iter(values)
        first_values = []
        for value in islice(values, _LOOKAHEAD_VALUES):
            first_values.append(value)
            if isinstance(value, dict) and (self._has_text(value) or self._extract_value(value) is not None):
                break
        for value in chain(first_values, values):
            records = None if type(value) is dict and _is_flat(value) else self._extract_value(value)
            if records is None:
                yield None if self._parent_keys and self._is_empty_parent(value) else _flatten_review(value, {})
            else:
                yield from records

    def _extract_value(self, value: Any) -> Iterable[Record] | None:
        """Return the records in the top-level `value`, or None if it is one object that contains no reviews."""
        try:
            if type(value) is dict:
                reviews = self._find_reviews(value, "", 0)
                if reviews is None:
                    return None
                self._parent_keys.update(islice(value, _SAMPLE_ITEMS))
            elif isinstance(value, list):
                reviews = self._find_list_reviews(value, "", 0)
            else:
                return [value if value is None or isinstance(value, MalformedRecord) else _flatten_review(value, {})]
        except NestingError:
            return [MalformedRecord(NESTING_PROBLEM, "")]
        finally:
            self._reviews_by_node_id.clear()
        return (_flatten_review(review, cells) for review, cells in reviews) if reviews else [None]

    def _is_empty_parent(self, node: Node) -> bool:
        return not self._has_text(node) and len(self._parent_keys.intersection(node)) * 2 > len(node)

    def _is_text_key(self, key: Any) -> bool:
        return is_text_key(key) if self._text_name is None else normalize_key(key) == self._text_name

    def _has_text(self, node: Node) -> bool:
        """Return whether `node` has a text, or the key of an empty one. A label such as `buttonText` is no text."""
        if self._text_name is not None:
            return any(type(child) is str and self._is_text_key(key) for key, child in node.items())
        for key in filter(is_known_text_key, node):
            if type(node[key]) is str or (node[key] is None and not is_review_list_key(key)):
                return True
        return any(is_prose(node[key]) for key in filter(is_text_key, node))

    def _is_review(self, node: Any) -> bool:
        """Return whether `node` has a text, directly or in a wrapper such as {"node": {...}} or {"label": ...}."""
        return isinstance(node, dict) and (
            self._has_text_string(node)
            or any(
                isinstance(child, dict)
                and not is_other_key(key)
                and (self._has_text_string(child) or (self._is_text_key(key) and has_prose(child)))
                for key, child in node.items()
            )
        )

    def _has_text_string(self, node: Node) -> bool:
        return any(type(child) is str and self._is_text_key(key) for key, child in node.items())

    def _find_reviews(self, node: Node, key: Any, depth: int) -> list[NestedReview] | None:
        """Return the cached result of `_search_object`. Uncached, each level of lists would double the work."""
        if _is_flat(node):
            return None
        if id(node) not in self._reviews_by_node_id:
            self._reviews_by_node_id[id(node)] = self._search_object(node, key, depth)
        return self._reviews_by_node_id[id(node)]

    def _search_object(self, node: Node, key: Any, depth: int) -> list[NestedReview] | None:
        """Return the reviews under `node`, the value of `key`, or None if it is not a container of reviews."""
        children = {name: child for name, child in node.items() if type(child) in _NESTED_TYPES}
        if not children:
            return None if self._has_text(node) else []
        if depth > MAX_NESTING_DEPTH:
            raise NestingError
        if self._has_text(node):
            # A review's own lists are replies or tags, but a product with a description still has `reviews`.
            lists = ((name, child) for name, child in children.items() if type(child) is list)
            children = {name: items for name, items in lists if self._is_own_review_list(node, name, items)}
            if not children:
                return None
        elif (rows := self._transpose_columns(node, key)) is not None:
            return rows
        is_product_map = _is_product_map(node)
        if is_product_map and (not depth or REVIEW_LIST_KEY.search(normalize_key(key))):
            _check_positional_rows(node)
        reviews_by_key = {}
        for name, child in children.items():
            if is_other_key(name) and not (is_product_map and _may_be_product_key(name, child)):
                continue
            if type(child) is dict:
                child_reviews = self._find_reviews(child, name, depth + 1)
            elif self._is_review_list(child, name, node, depth + 1):
                child_reviews = self._find_list_reviews(child, name, depth + 1)
            else:
                continue
            if child_reviews is not None:
                reviews_by_key[name] = child_reviews
        if not reviews_by_key:
            return self._find_keyed_reviews(node)
        return add_product_cells(merge_review_lists(reviews_by_key, key), node, key, self._configured_names)

    def _is_own_review_list(self, node: Node, key: Any, items: list[Any]) -> bool:
        """Return whether `items`, the value of `key`, are the reviews of `node`, although `node` has a text."""
        if not items:
            return bool(key == "reviews")
        if type(items[0]) is not dict or is_other_key(key) or not any(map(self._is_review, items)):
            return False
        is_rated_list = has_key(items[0], RATING_KEY) and not has_key(node, RATING_KEY)
        return is_rated_list or normalize_key(key).endswith(("reviews", "reviewlist", "ratelist"))

    def _is_review_list(self, items: list[Any], key: Any, parent: Node, depth: int) -> bool:
        """Return whether `items`, the value of `key` in `parent`, are reviews or contain reviews."""
        name = normalize_key(key)
        is_named_list = REVIEW_LIST_KEY.search(name) is not None
        is_container = is_named_list or CONTAINER_KEY.fullmatch(name) or ID_VALUE.fullmatch(str(key))
        if not items:
            is_empty_page = is_named_list and not has_prose(parent) and not _is_review_with_replies(parent, name)
            return is_empty_page or name.endswith(("reviews", "reviewlist")) or _is_product_map(parent)
        objects = [item for item in items if isinstance(item, dict)]
        if not objects:
            if isinstance(items[0], list):
                pages = (page for page in items if isinstance(page, list))
                return bool(is_container) and any(map(self._is_review, chain.from_iterable(pages)))
            return _is_product_map(parent) and _is_text_list(items, key, parent)
        if _is_review_with_replies(parent, name):
            # Under an author's own text, rated objects are the items of the order.
            is_authored = has_key(parent, PERSON_KEY) and self._has_text_string(parent)
            if is_authored or not any(has_key(item, RATING_KEY) for item in objects):
                return False
        if any(map(self._is_review, objects)):
            return True
        # The text's key is unknown, so the name of the list and the values decide.
        may_have_reviews = is_named_list or ((is_container or _is_product_map(parent)) and not has_prose(parent))
        if may_have_reviews and any(map(has_prose, objects[:_SAMPLE_ITEMS])):
            return True
        return any(self._find_reviews(item, key, depth + 1) is not None for item in objects)

    def _find_list_reviews(self, items: list[Any], key: Any, depth: int) -> list[NestedReview]:
        """Return the reviews in `items`, which are reviews, texts, products or pages."""
        if depth > MAX_NESTING_DEPTH:
            raise NestingError
        reviews: list[NestedReview] = []
        leaf_objects = []
        has_parents = False
        for item in items:
            if isinstance(item, list):
                reviews += self._find_list_reviews(item, key, depth + 1)
            elif isinstance(item, str):
                reviews.append(({self._text_header or "text": item}, {}))
            elif not isinstance(item, dict):
                reviews += [] if item is None else [(item, {})]
            elif (nested_reviews := self._find_reviews(item, key, depth + 1)) is not None:
                reviews += nested_reviews
                has_parents = True
            else:
                leaf_objects.append(item)
                reviews.append((item, {}))
        if not has_parents or is_review_list_key(key):
            return reviews
        empty_parent_ids = {id(item) for item in leaf_objects if not self._is_review(item)}
        return [pair for pair in reviews if id(pair[0]) not in empty_parent_ids]

    def _find_keyed_reviews(self, node: Node) -> list[NestedReview] | None:
        """Return the reviews of an object that maps ids or row numbers to reviews, or None for any other object."""
        if not all(isinstance(child, dict) and re.search(r"\d", str(name)) for name, child in node.items()):
            return None
        if not any(map(self._is_review, node.values())):
            return None
        return [(child, {"key": format_cell(name)}) for name, child in node.items()]

    def _transpose_columns(self, node: Node, key: Any) -> list[NestedReview] | None:
        """Return the rows of an object that has one list or index per column, as pandas and some scrapers write."""
        if isinstance(node.get("columns"), list) and isinstance(node.get("data"), list):
            headers = list(map(format_cell, node["columns"]))
            if all(isinstance(row, list) for row in node["data"]):
                return [(dict(zip(headers, row, strict=False)), {}) for row in node["data"]]
        columns = {name: column for name, child in node.items() if (column := _parse_column(child))}
        text_names = [
            name
            for name, column in columns.items()
            if (self._is_text_key(name) or (is_review_list_key(name) and not is_other_key(name)))
            and any(isinstance(cell, str) and not cell.isdigit() for cell in column.values())
        ]
        if not text_names and len(columns) == len(node) and has_key(columns, RATING_KEY):
            text_names = [name for name, column in columns.items() if has_prose(column)]
        if not text_names:
            return None
        text_name = max(text_names, key=lambda name: len(columns[name]))
        row_labels = columns[text_name].keys()
        aligned_columns = {name: column for name, column in columns.items() if column.keys() == row_labels}
        other_fields = {name: child for name, child in node.items() if name not in aligned_columns}
        has_own_metadata = any(has_key(other_fields, pattern) for pattern in (RATING_KEY, DATE_KEY, PERSON_KEY))
        is_one_review = len(row_labels) == 1 or (has_own_metadata and not has_key(aligned_columns, RATING_KEY))
        if is_one_review and not is_review_list_key(text_name):
            # Scrapy stores the paragraphs of one text as a list, and each other field as a list of one value.
            texts = {name: "\n".join(map(format_cell, column.values())) for name, column in columns.items()}
            return [(node | texts, {})]
        rows = ({name: column[label] for name, column in aligned_columns.items()} for label in row_labels)
        return add_product_cells([(row, {}) for row in rows], other_fields, key, self._configured_names)


def _flatten_review(review: Any, parent_cells: dict[str, str]) -> Record:
    if not isinstance(review, dict):
        return MalformedRecord("not a JSON object", ascii(format_cell(review)))
    try:
        cells = flatten_record(review)
    except NestingError:
        return MalformedRecord(NESTING_PROBLEM, "")
    return replace_surrogates(parent_cells | cells if parent_cells else cells) or None


def _is_flat(node: Node) -> bool:
    """Return whether `node` has only scalars, and is not a product whose `reviews` are null."""
    return _NESTED_TYPES.isdisjoint(map(type, node.values())) and node.get("reviews", "") is not None


def _is_product_map(node: Node) -> bool:
    """Return whether `node` has only lists or only objects, under keys that are data rather than field names."""
    value_types = set(map(type, islice(node.values(), _SAMPLE_ITEMS)))
    return value_types in ({list}, {dict}) and not any(map(_is_structural_key, islice(node, _SAMPLE_ITEMS)))


def _is_text_list(items: list[Any], key: Any, product_map: Node) -> bool:
    """Return whether `items`, the value of `key` in `product_map`, are texts. Short ones need a sibling with prose."""
    has_short_texts = type(items[0]) is str and (ID_VALUE.fullmatch(str(key)) or not is_column_name(str(key)))
    lists = [items, *(islice(product_map.values(), _SAMPLE_ITEMS) if has_short_texts else ())]
    return any(is_prose(item) for texts in lists for item in islice(texts, _SAMPLE_ITEMS))


def _check_positional_rows(node: Node) -> None:
    """Raise `UnreadableFileError` if each list in `node` has a text and a date, and so is one review's fields."""
    lists = [child[:_SAMPLE_ITEMS] for child in islice(node.values(), _SAMPLE_ITEMS) if type(child) is list]
    dated_lists = [items for items in lists if any(type(item) is str and _ISO_DATE.fullmatch(item) for item in items)]
    if 2 * len(dated_lists) > len(lists) and any(map(is_prose, chain.from_iterable(dated_lists))):
        raise UnreadableFileError(
            "has each review as a list of values without field names. Export it with a key for each value."
        )


@lru_cache(4096)
def _is_structural_key(key: Any) -> bool:
    name = normalize_key(key)
    is_container = CONTAINER_KEY.fullmatch(name) and str(key)[:1].islower()
    return " " not in str(key) and bool(is_container or is_text_key(key) or REVIEW_LIST_KEY.search(name))


def _may_be_product_key(key: Any, value: Any) -> bool:
    """Return whether `key`, which contains a word such as "photo" or "tags", may be a product's name instead."""
    if not re.fullmatch(r"[a-z]\w*|\w{2}", str(key)):
        return True
    return type(value) is list and any(type(item) is dict and has_key(item, RATING_KEY) for item in value)


def _is_review_with_replies(node: Node, list_name: str) -> bool:
    """Return whether `node` is a review whose text is missing or has an unknown key, so that its list has replies."""
    if "review" in list_name or not has_key(node, RATING_KEY):
        return False
    is_product = not {"name", "productname", "price", "maxpage"}.isdisjoint(map(normalize_key, node))
    return not is_product or has_key(node, PERSON_KEY) or has_key(node, DATE_KEY)


def _parse_column(value: Any) -> Node | None:
    """Return the cells by row label if `value` is a list of scalars or an object with row numbers as keys."""
    if isinstance(value, list) and not any(isinstance(item, dict | list) for item in value):
        return dict(enumerate(value))
    if isinstance(value, dict) and all(str(label).isdigit() for label in value):
        return None if all(isinstance(cell, dict | list) for cell in value.values()) else value
    return None
