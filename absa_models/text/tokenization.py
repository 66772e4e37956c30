"""Tokenizers with exact character offsets. Case, width and script normalization affects only the ids."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Protocol

import numpy as np
import tokenizers

from absa_models.arrays import Array, compute_offsets, encode_code_points

_SURROGATE = re.compile("[\ud800-\udfff]")
_WORD_CHARACTER = re.compile(r"[\u0300-\u036f\u0900-\u0dff]|[^\W\u0e00-\u0eff\u3040-\u9fff\U00020000-\U0003ffff]")
"""A letter, digit or mark of a script that puts spaces between words."""


@dataclass(frozen=True)
class Tokens:
    """The concatenated tokens of several texts. Those of text `i` are at `text_offsets[i]:text_offsets[i + 1]`.

    `starts` and `ends` are character offsets in the token's text. Each subword has the offsets of
    its whole word, so that no term ends inside a word.
    """

    ids: Array
    starts: Array
    ends: Array
    text_offsets: Array

    def compute_character_offsets(self, texts: Sequence[str]) -> Array:
        """Return, for each token, the character offset of its text in the concatenation of `texts`."""
        return np.repeat(compute_offsets([len(text) for text in texts])[:-1], np.diff(self.text_offsets))


class Tokenizer(Protocol):
    """The interface of all tokenizers."""

    cls_token_id: int
    """The first id of each window. It also represents the implicit aspect."""
    sep_token_id: int
    pad_token_id: int

    def __call__(self, texts: Sequence[str]) -> Tokens: ...

    def save(self, directory: Path) -> None: ...


class CharacterTokenizer:
    """A tokenizer with one token for each character, implemented as a single array lookup.

    Each entry of `alphabet` lists the characters that share an id, such as "aAａＡ" or "机機".
    """

    FILE = "alphabet.json"
    pad_token_id, unk_token_id, cls_token_id, sep_token_id = range(4)
    SPECIAL_TOKEN_COUNT = 4

    def __init__(self, alphabet: Sequence[str]) -> None:
        self.alphabet = list(alphabet)
        code_points, entry_offsets = encode_code_points(self.alphabet)
        self._id_table = np.full(sys.maxunicode + 1, self.unk_token_id, dtype=np.int32)
        entry_indices = np.repeat(np.arange(len(self.alphabet)), np.diff(entry_offsets))
        self._id_table[code_points] = self.SPECIAL_TOKEN_COUNT + entry_indices
        self._space_id = self._id_table[ord(" ")]

    def __len__(self) -> int:
        return self.SPECIAL_TOKEN_COUNT + len(self.alphabet)

    def __call__(self, texts: Sequence[str]) -> Tokens:
        code_points, text_offsets = encode_code_points(texts)
        ids = self._id_table[code_points]
        starts = np.arange(len(ids)) - np.repeat(text_offsets[:-1], np.diff(text_offsets))
        # Consecutive whitespace is one token, because it separates clauses regardless of its length.
        is_space = ids == self._space_id
        kept_indices = np.flatnonzero(~(is_space & (np.roll(is_space, 1) | (starts == 0))))
        starts = starts[kept_indices]
        return Tokens(ids[kept_indices], starts, starts + 1, np.searchsorted(kept_indices, text_offsets))

    def save(self, directory: Path) -> None:
        (directory / self.FILE).write_text(json.dumps(self.alphabet, ensure_ascii=False), encoding="utf-8")


class SubwordTokenizer:
    """A wrapper for the tokenizer of a pretrained encoder."""

    FILE = "tokenizer.json"

    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        # A literal "[SEP]" in a review is tokenized as ordinary text.
        tokenizer.encode_special_tokens = True
        self.cls_token_id, self.sep_token_id = tokenizer.encode("").ids
        self.pad_token_id = self.sep_token_id

    def __call__(self, texts: Sequence[str]) -> Tokens:
        encodings = self._tokenizer.encode_batch(
            [_SURROGATE.sub("\ufffd", text) for text in texts], add_special_tokens=False
        )
        text_offsets = compute_offsets([len(encoding) for encoding in encodings])
        ids = np.fromiter(chain.from_iterable(encoding.ids for encoding in encodings), np.int32)
        word_ids = np.fromiter(chain.from_iterable(encoding.word_ids for encoding in encodings), np.int32)
        spans = chain.from_iterable(encoding.offsets for encoding in encodings)
        offsets = np.fromiter(chain.from_iterable(spans), np.int64)
        is_word_start = np.ones(len(ids) + 1, dtype=bool)
        is_word_start[1:-1] = word_ids[1:] != word_ids[:-1]
        is_word_start[text_offsets] = True
        subwords = Tokens(ids, offsets[0::2], offsets[1::2], text_offsets)

        # SentencePiece splits words only at spaces, so its "word" may contain a comma or a whole Chinese sentence.
        # A subword therefore continues a word only if both characters at the boundary are word characters.
        continuation_indices = np.flatnonzero(
            ~is_word_start[:-1] & (subwords.starts >= np.roll(subwords.ends, 1)) & (subwords.starts > 0)
        )
        boundaries = (subwords.starts + subwords.compute_character_offsets(texts))[continuation_indices]
        adjacent_code_points = encode_code_points(texts)[0].take([boundaries - 1, boundaries], mode="clip")
        unique_code_points, inverse_indices = np.unique(adjacent_code_points, return_inverse=True)
        is_word_character = np.array(
            [_WORD_CHARACTER.match(chr(code_point)) is not None for code_point in unique_code_points], dtype=bool
        )
        is_word_start[continuation_indices] = ~is_word_character[inverse_indices].reshape(2, -1).all(axis=0)

        word_offsets = np.flatnonzero(is_word_start)
        word_indices = np.cumsum(is_word_start[:-1]) - 1
        word_starts = subwords.starts[word_offsets[word_indices]]
        word_ends = subwords.ends[word_offsets[word_indices + 1] - 1]
        return Tokens(ids, word_starts, word_ends, text_offsets)

    def get_vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def save(self, directory: Path) -> None:
        self._tokenizer.save(str(directory / self.FILE), pretty=False)


def load_base_tokenizer(directory: Path) -> Tokenizer:
    """Load the tokenizer in the model `directory`, without token features."""
    alphabet_path = directory / CharacterTokenizer.FILE
    if alphabet_path.exists():
        return CharacterTokenizer(json.loads(alphabet_path.read_text(encoding="utf-8")))
    return SubwordTokenizer(tokenizers.Tokenizer.from_file(str(directory / SubwordTokenizer.FILE)))
