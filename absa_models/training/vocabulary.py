"""The conv encoder's character vocabulary and initial character embeddings."""

import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

import torch
from opencc import OpenCC
from torch import Tensor

from absa_models.text.tokenization import CharacterTokenizer, Tokenizer
from absa_models.training.pretrained import project_embeddings


def build_character_tokenizer(texts: Iterable[str]) -> CharacterTokenizer:
    """Return a tokenizer with an id for each character that occurs at least twice in `texts`.

    The case, width and traditional variants of a character share its id.
    """
    counts = Counter("".join(texts))
    characters = [
        character
        for character in map(chr, range(sys.maxunicode + 1))
        if character.isspace() or unicodedata.category(character)[0] != "C"
    ]
    normalized_forms = [_normalize_character(character) for character in characters]
    simplified_forms = OpenCC("t2s").convert("\n".join(normalized_forms)).split("\n")
    variants_by_form: dict[str, str] = defaultdict(str)
    for character, normalized, simplified in zip(characters, normalized_forms, simplified_forms, strict=True):
        canonical = simplified if len(simplified) == 1 else normalized
        variants_by_form[canonical] += character
    vocabulary = []
    for canonical, variants in variants_by_form.items():
        if canonical in variants and (canonical == " " or sum(counts[variant] for variant in variants) >= 2):
            vocabulary.append(canonical + variants.replace(canonical, ""))
    return CharacterTokenizer(vocabulary)


def _normalize_character(character: str) -> str:
    """Return a space for whitespace, else the lowercase NFKC form if that is one character, else `character`."""
    if character.isspace():
        return " "
    normalized = unicodedata.normalize("NFKC", character).lower()
    return normalized if len(normalized) == 1 else character


def initialize_character_embeddings(
    embeddings: Tensor, tokenizer: CharacterTokenizer, source_embeddings: Tensor, source_tokenizer: Tokenizer
) -> None:
    """Fill `embeddings` with the principal components of the `source_embeddings` of the same characters."""
    tokens = source_tokenizer([variants[0] for variants in tokenizer.alphabet])
    is_single_token = torch.from_numpy(tokens.text_offsets[1:] - tokens.text_offsets[:-1] == 1)
    vectors = source_embeddings[torch.from_numpy(tokens.ids[tokens.text_offsets[:-1][is_single_token]])]
    projected = project_embeddings(vectors, embeddings.shape[1]) * embeddings.std()
    embeddings[tokenizer.SPECIAL_TOKEN_COUNT :][is_single_token, : projected.shape[1]] = projected
