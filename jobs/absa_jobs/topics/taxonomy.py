"""The user-defined taxonomy, which maps an English or Chinese aspect term to a category id and its group."""

import re
import tomllib
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

import pyarrow as pa

from absa_schemas.errors import AbsaError

OTHER_CATEGORY = "other"
_LANGUAGES = ("en", "zh")
_TERM_KEYS = ("terms", "vague_terms")
_LIST_KEYS = (*_TERM_KEYS, "model")
_MAX_TERM_LENGTH = 40


@cache
def _get_simplified_converter() -> Any:
    """Return a converter from Traditional to Simplified Chinese."""
    import opencc

    return opencc.OpenCC("t2s")


def _normalize_term(term: str) -> str:
    normalized = " ".join(unicodedata.normalize("NFKC", term).casefold().split())
    return normalized if normalized.isascii() else str(_get_simplified_converter().convert(normalized))


def _iter_substrings(term: str) -> Iterator[str]:
    """Yield the substrings of `term` that split no Latin word, longest first and then rightmost first."""
    boundaries = [
        offset for offset in range(len(term) + 1) if not re.fullmatch("[a-z]{2}", term[max(offset - 1, 0) : offset + 1])
    ]
    spans = [(start, end) for start in boundaries for end in boundaries if 0 < end - start <= _MAX_TERM_LENGTH]
    return (term[start:end] for start, end in sorted(spans, key=lambda span: (span[0] - span[1], -span[0])))


@dataclass(frozen=True)
class Taxonomy:
    groups: dict[str, str]
    """The group of each category."""
    names: dict[str, dict[str, str]]
    """The display names of each category, by language."""
    terms: list[tuple[str, bool, str]]
    """The (term, is_vague, category) entries."""
    model_category_map: dict[str, str]
    """The taxonomy category of each model category."""

    @cached_property
    def term_index(self) -> dict[str, tuple[bool, str]]:
        """The (is_vague, category) of each normalized term. Raises AbsaError if a term is in two categories."""
        index: dict[str, tuple[bool, str]] = {}
        for term, is_vague, category in self.terms:
            _, first_category = index.setdefault(_normalize_term(term), (is_vague, category))
            if first_category != category:
                raise AbsaError(
                    f"the taxonomy has the term {term!r} in both {first_category} and {category}. Remove one."
                )
        return index

    @cached_property
    def _term_index_with_plurals(self) -> dict[str, tuple[bool, str]]:
        plural_index = {}
        for term, entry in self.term_index.items():
            if term.isascii():
                for plural in (f"{term}s", f"{term}es", re.sub("y$", "ies", term)):
                    plural_index[plural] = entry
        return plural_index | self.term_index

    def match_term(self, term: str) -> str | None:
        """Return the category of the longest taxonomy term in `term`, or None. Vague terms have the lowest priority."""
        matches = filter(None, map(self._term_index_with_plurals.get, _iter_substrings(_normalize_term(term))))
        _, category = min(matches, key=lambda entry: entry[0], default=(True, None))
        return category

    def build_category_columns(self, terms: Any, model_categories: Any) -> dict[str, pa.Array]:
        """Return the category columns for the Arrow arrays `terms` (aspect terms) and `model_categories`."""
        import pyarrow.compute as pc

        term_categories = _map_distinct_values(terms, lambda term: term and self.match_term(term))
        fallback_categories = _map_distinct_values(
            model_categories, lambda name: self.model_category_map.get(name, name) or OTHER_CATEGORY
        )
        categories = pc.coalesce(term_categories, fallback_categories)
        default_group = self.groups.get(OTHER_CATEGORY, OTHER_CATEGORY)
        groups = _map_distinct_values(categories, lambda name: self.groups.get(name) or default_group)
        return {"category": categories, "category_group": groups, "term_is_mapped": term_categories.is_valid()}


def _map_distinct_values(values: Any, function: Any) -> pa.Array:
    """Map the Arrow array `values` to strings, with one `function` call per distinct value. Empty results are null."""
    import pyarrow.compute as pc

    distinct_values = pc.unique(values)
    results = pa.array([function(value) or None for value in distinct_values.to_pylist()], pa.string())
    return results.take(pc.index_in(values, distinct_values))


@lru_cache(2)
def parse_taxonomy(text: str) -> Taxonomy:
    """Parse the TOML document `text`. Raise AbsaError if it is not a valid taxonomy."""
    try:
        content = tomllib.loads(text)
    except ValueError as error:
        raise AbsaError(f"the taxonomy is not valid TOML: {error}") from None
    taxonomy = Taxonomy({}, {}, [], {})
    for group, group_table in content.items():
        categories = {}
        if isinstance(group_table, dict):
            categories = {key: value for key, value in group_table.items() if key not in _LANGUAGES}
        if not categories:
            raise AbsaError(f"the taxonomy group {group} has no category. Add one as [{group}.NAME].")
        for category, entry in categories.items():
            _validate_category(group, category, entry)
            first_group = taxonomy.groups.setdefault(category, group)
            if first_group != group:
                raise AbsaError(f"the taxonomy has {category} in both {first_group} and {group}. Remove one.")
            taxonomy.names[category] = {language: str(entry.get(language, category)) for language in _LANGUAGES}
            for key in _TERM_KEYS:
                taxonomy.terms.extend((term, key == "vague_terms", category) for term in entry.get(key, ()))
            taxonomy.model_category_map.update(dict.fromkeys(entry.get("model", ()), category))
    if not taxonomy.groups:
        raise AbsaError("the taxonomy is empty. `absa taxonomy show` prints one to start from.")
    return taxonomy


def _validate_category(group: str, category: str, entry: Any) -> None:
    entry_name = f"the taxonomy's {group}.{category}"
    if not isinstance(entry, dict) or not re.fullmatch(r"[a-z0-9_]+ [a-z0-9_]+", f"{group} {category}"):
        raise AbsaError(f"{entry_name} must be a table [group.category], with ids of a to z, digits and underscores.")
    if unknown_keys := entry.keys() - {*_LIST_KEYS, *_LANGUAGES}:
        raise AbsaError(
            f"{entry_name} has {min(unknown_keys)}, which is not a valid key. Use terms, vague_terms, model, en or zh."
        )
    for key in _LIST_KEYS:
        values = entry.get(key, [])
        if not isinstance(values, list) or not all(map(_is_valid_term, values)):
            raise AbsaError(f"{entry_name}.{key} must be a list of strings of 1 to {_MAX_TERM_LENGTH} characters.")


def _is_valid_term(value: Any) -> bool:
    return isinstance(value, str) and 0 < len(value.strip()) <= _MAX_TERM_LENGTH
