"""Token features that are computed from the text: word boundaries, pinyin and concepts.

Features are packed into the bits above the token's vocabulary id, so windowing, batching and the backends
need no special handling for them.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from absa_models.arrays import Array
from absa_models.text.language import HAN
from absa_models.text.tokenization import Tokenizer, Tokens, load_base_tokenizer
from absa_schemas.errors import AbsaError

# A packed id is `vocabulary_id + CONTINUATION_FLAG * (0 or 1) + FEATURE_MULTIPLIER * feature_id`.
CONTINUATION_FLAG = 2**20
FEATURE_MULTIPLIER = 2**21
PINYIN_LETTER_COUNT = 32
MAX_SYLLABLE_LENGTH = 8
_SPACE_BESIDE_HAN = re.compile(f"(?<=[{HAN}]) | (?=[{HAN}])")


class FeatureTokenizer:
    """A tokenizer that packs a feature into the ids of `base_tokenizer`. `table` is its JSON-serializable state."""

    FILE: ClassVar[str]

    def __init__(self, base_tokenizer: Tokenizer, table: Any = None) -> None:
        self._base_tokenizer = base_tokenizer
        self._table = table
        self.cls_token_id = base_tokenizer.cls_token_id
        self.sep_token_id = base_tokenizer.sep_token_id
        self.pad_token_id = base_tokenizer.pad_token_id

    def __call__(self, texts: Sequence[str]) -> Tokens:
        tokens = self._base_tokenizer(texts)
        return replace(tokens, ids=tokens.ids.astype(np.int64) + self._compute_features(texts, tokens))

    def _compute_features(self, texts: Sequence[str], tokens: Tokens) -> Array:
        """Return the value to add to each id in `tokens`."""
        raise NotImplementedError

    def save(self, directory: Path) -> None:
        self._base_tokenizer.save(directory)
        (directory / self.FILE).write_text(json.dumps(self._table, ensure_ascii=False), encoding="utf-8")


class WordBoundaryTokenizer(FeatureTokenizer):
    """A tokenizer that sets `CONTINUATION_FLAG` on every subword of a word except the first."""

    FILE = "words.json"

    def _compute_features(self, texts: Sequence[str], tokens: Tokens) -> Array:
        is_continuation: Array = np.diff(tokens.starts + tokens.compute_character_offsets(texts), prepend=-1) == 0
        return is_continuation * CONTINUATION_FLAG


class PinyinTokenizer(FeatureTokenizer):
    """A tokenizer whose feature is the pinyin of each character in context.

    A syllable is encoded as eight base-32 digits, with its first letter as the least significant digit.
    `table["letters"]` maps a letter to its id. `table["syllables"]` maps a syllable to its letter ids, and takes
    precedence.
    """

    FILE = "pinyin.json"

    def _compute_features(self, texts: Sequence[str], tokens: Tokens) -> Array:
        try:
            from pypinyin import Style, lazy_pinyin
        except ImportError:
            raise AbsaError(
                "this model requires pypinyin. In a clone of the project, run: pip install '.[torch]'"
            ) from None

        # One syllable for each character. It is empty for a character that has no pinyin.
        syllables: list[str] = []
        for text in texts:
            syllables += lazy_pinyin(text, Style.TONE3, errors=lambda characters: [""] * len(characters))
        syllable_ids = {syllable: self._encode_syllable(syllable) for syllable in set(syllables)}
        feature_ids = np.array([syllable_ids[syllable] for syllable in syllables], dtype=np.int64)
        features: Array = np.where(
            tokens.ends - tokens.starts == 1,
            feature_ids[tokens.starts + tokens.compute_character_offsets(texts)] * FEATURE_MULTIPLIER,
            0,
        )
        return features

    def _encode_syllable(self, syllable: str) -> int:
        """Return the feature id of `syllable`, or 0 if it has an unknown letter."""
        letter_ids = self._table["syllables"].get(syllable)
        if not letter_ids:
            letter_ids = [self._table["letters"].get(letter) for letter in syllable]
        if None in letter_ids:
            return 0
        digits = letter_ids[:MAX_SYLLABLE_LENGTH]
        return sum(digit * PINYIN_LETTER_COUNT**exponent for exponent, digit in enumerate(digits))


class ConceptTokenizer(FeatureTokenizer):
    """A tokenizer whose feature is the concept that covers each token, by leftmost-longest matching.

    `table` lists the concepts. Their ids start at 1, and 0 means no concept.
    """

    FILE = "concepts.json"

    def __init__(self, base_tokenizer: Tokenizer, table: list[str]) -> None:
        super().__init__(base_tokenizer, table)
        self._concept_ids = {_normalize_concept(name): concept_id for concept_id, name in enumerate(table, 1)}
        self._prefixes = {name[:length] for name in self._concept_ids for length in range(len(name) + 1)}

    def _compute_features(self, texts: Sequence[str], tokens: Tokens) -> Array:
        feature_ids = np.zeros(len(tokens.ids), dtype=np.int64)
        starts, ends = tokens.starts.tolist(), tokens.ends.tolist()
        text_offsets = tokens.text_offsets.tolist()
        for text, first_index, stop_index in zip(texts, text_offsets[:-1], text_offsets[1:], strict=True):
            while first_index < stop_index:
                next_index = first_index + 1
                for last_index in range(first_index, stop_index):
                    phrase = _normalize_concept(text[starts[first_index] : ends[last_index]])
                    if phrase not in self._prefixes:
                        break
                    if phrase in self._concept_ids:
                        next_index = last_index + 1
                        feature_ids[first_index:next_index] = self._concept_ids[phrase]
                first_index = next_index
        return feature_ids * FEATURE_MULTIPLIER


def _normalize_concept(concept: str) -> str:
    """Return `concept` in lower case, with single spaces between words and none beside a Han character.

    Concept tables join words with underscores, even in Chinese, whose texts have no word separator.
    The result is stripped, so a normalized prefix of a text is a prefix of the normalized text.
    """
    return _SPACE_BESIDE_HAN.sub("", " ".join(concept.lower().replace("_", " ").split()))


def load_tokenizer(directory: Path) -> Tokenizer:
    """Load the tokenizer in the model `directory`, with the token features that its network requires."""
    tokenizer = load_base_tokenizer(directory)
    for tokenizer_class in (PinyinTokenizer, ConceptTokenizer, WordBoundaryTokenizer):
        path = directory / tokenizer_class.FILE
        if path.exists():
            tokenizer = tokenizer_class(tokenizer, json.loads(path.read_text(encoding="utf-8")))
    return tokenizer
