"""Language detection. Languages are ISO 639 codes."""

import json
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from absa_models.arrays import Array, encode_code_points
from absa_models.spec import BUNDLED_DIRECTORY
from absa_models.text.language_words import ENGLISH_WORDS, WORDS_BY_LANGUAGE, WORDS_BY_ROMANIZED_LANGUAGE

NO_LANGUAGE = "zxx"
"""ISO 639's code for a text without words, such as 666 or 👍."""

_HAN_BLOCKS = ((0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF))
HAN = "".join(f"{chr(first)}-{chr(last)}" for first, last in _HAN_BLOCKS)
"""The ranges of Chinese characters, for use in a regular expression's character class."""

_SCRIPT_COUNT = 5
_HAN, _KANA, _LATIN, _OTHER = range(1, _SCRIPT_COUNT)
_MAX_SAMPLE_LENGTH = 1000
_WORD = re.compile(r"(?<!\w)[^\W\d_]{2,}(?!\w)")
_ENGLISH_WORDS = frozenset(ENGLISH_WORDS.split())
_WORDS_BY_LANGUAGE = {language: frozenset(words.split()) for language, words in WORDS_BY_LANGUAGE.items()}
_FOREIGN_WORDS = frozenset[str]().union(*_WORDS_BY_LANGUAGE.values())
_ENGLISH_CODES = ("en", "pcm", "la", NO_LANGUAGE)
"""py3langid takes misspelt English for Nigerian Pidgin, and product names for Latin."""
_MIN_NGRAM_WORDS = 8
"""The number of words from which character n-grams separate related languages better than the word lists do."""
_MIN_LOG_LIKELIHOOD_MARGIN = 10.0
"""The margin by which another language must exceed English. A smaller margin is unreliable for short reviews."""


def detect_languages(texts: Sequence[str]) -> Array:
    """Return the language code of each of `texts`.

    Chinese is detected by its script, even among English words. Other languages are detected by their frequent
    words and by character n-grams.
    """
    code_points, text_offsets = encode_code_points(texts)
    scripts = _build_script_table()[code_points]
    text_indices = np.repeat(np.arange(len(texts)), np.diff(text_offsets))
    # The counted unit is a word for alphabetic scripts, and a character for Han and kana.
    is_unit_start = (scripts != np.roll(scripts, 1)) | (text_indices != np.roll(text_indices, 1)) | (scripts <= _KANA)
    is_unit_start[:1] = True
    bin_indices = text_indices[is_unit_start] * _SCRIPT_COUNT + scripts[is_unit_start]
    counts = np.bincount(bin_indices, minlength=_SCRIPT_COUNT * len(texts)).reshape(-1, _SCRIPT_COUNT)
    han_counts, kana_counts, latin_counts, other_counts = counts[:, 1:].T

    languages = np.full(len(texts), NO_LANGUAGE, dtype=object)
    # Emoticons such as (ノへ￣、) contain kana, so a few kana do not imply Japanese.
    has_few_kana = (kana_counts < 3) | (han_counts > 2 * kana_counts)
    is_chinese = (han_counts > 0) & (2 * han_counts >= latin_counts + other_counts) & has_few_kana
    languages[is_chinese] = "zh"
    has_letters = han_counts + kana_counts + latin_counts + other_counts > 0
    is_mostly_latin = latin_counts > (han_counts + kana_counts) / 2 + other_counts
    for index in np.flatnonzero(~is_chinese & has_letters).tolist():
        sample = texts[index][:_MAX_SAMPLE_LENGTH]
        languages[index] = _identify_latin_language(sample) if is_mostly_latin[index] else _rank_languages(sample)[0][0]
    return languages


def _identify_latin_language(text: str) -> str:
    """Return the language of `text`, which is English unless there is evidence for another."""
    words = _split_words(text)
    english_count = sum(map(_ENGLISH_WORDS.__contains__, words))
    foreign_words = _FOREIGN_WORDS.intersection(words)
    if not english_count:
        # Buyers repeat the last letter for emphasis, as in "mantappp".
        foreign_words |= _FOREIGN_WORDS.intersection(
            word.rstrip(word[-1]) + word[-1] for word in words if len(word) > 4
        )
    if foreign_words:
        counts = Counter({language: len(foreign_words & known) for language, known in _WORDS_BY_LANGUAGE.items()})
        language, foreign_count = counts.most_common(1)[0]
        if _is_foreign(words, foreign_words, foreign_count, english_count):
            if language in WORDS_BY_ROMANIZED_LANGUAGE or len(words) < _MIN_NGRAM_WORDS:
                return language
            return next(code for code, _ in _rank_languages(text) if code not in _ENGLISH_CODES)
    # py3langid takes a second to load, and common words identify most English texts without it.
    if english_count > len(words) // 8:
        return "en"
    known_words = set(filter(_is_english_word, words))
    unknown_count = len(set(words) - known_words)
    is_mostly_known = len(words) < _MIN_NGRAM_WORDS and len(known_words) > unknown_count
    if is_mostly_known or unknown_count < (2 if text.isascii() else 1):
        return "en"
    ranking = _rank_languages(text)
    language, log_likelihood = ranking[0]
    # Next to an English word, unknown words are usually brand names. Short words occur in every language.
    min_margin = _MIN_LOG_LIKELIHOOD_MARGIN * (2 if any(len(word) > 3 for word in known_words) else 1)
    return "en" if language in _ENGLISH_CODES or log_likelihood - dict(ranking)["en"] < min_margin else language


def _is_foreign(words: list[str], foreign_words: frozenset[str], foreign_count: int, english_count: int) -> bool:
    """Return whether `foreign_count` distinct frequent words of one language outweigh the English `words`."""
    if foreign_count <= english_count:
        return False
    # A single word that English texts also have, such as "del" or "lama", is usually part of a name.
    if foreign_count == 1:
        return len(words) <= 3 and not any(len(word) < 4 or word in _load_vocabulary() for word in foreign_words)
    return 5 * foreign_count >= min(len(words), 40)


def _split_words(text: str) -> list[str]:
    """Return the words of `text` that have two or more letters, in lower case and without diacritics."""
    text = text.lower().replace("'", "")
    if not text.isascii():
        text = re.sub("[\u0300-\u036f’]", "", unicodedata.normalize("NFKD", text)).replace("ı", "i").replace("đ", "d")
    return _WORD.findall(text)


def _is_english_word(word: str) -> bool:
    """Return whether `word` is in the English vocabulary, possibly inflected or with a repeated letter."""
    forms = (word, re.sub(r"(.)\1{2,}", r"\1", word), re.sub(r"(?:s|ed|ing|ly|y)$", "", word))
    return not _load_vocabulary().isdisjoint(forms)


@cache
def _load_vocabulary() -> frozenset[str]:
    """Return the tokens of the bundled English model, which include about 20,000 whole words."""
    return frozenset(json.loads((BUNDLED_DIRECTORY / "en" / "tokenizer.json").read_bytes())["model"]["vocab"])


def _rank_languages(text: str) -> list[tuple[str, float]]:
    """Return each language with its log likelihood for the character n-grams of `text`, the most likely first."""
    import py3langid

    ranking: list[tuple[str, float]] = py3langid.rank(text)
    return ranking


@cache
def _build_script_table() -> Array:
    """Return an array that maps the code point of a letter to its script id, and any other code point to 0."""
    table = np.zeros(sys.maxunicode + 1, dtype=np.uint8)
    for code_point in (*range(0x2000), *range(0xFF21, 0xFF5B)):
        if unicodedata.category(chr(code_point)) in ("Ll", "Lu", "Lo"):
            table[code_point] = _LATIN if "LATIN" in unicodedata.name(chr(code_point), "") else _OTHER
    table[0xAC00:0xD7A4] = _OTHER
    table[0x3041:0x30FB] = _KANA
    for first, last in _HAN_BLOCKS:
        table[first : last + 1] = _HAN
    return table
