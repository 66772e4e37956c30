"""Tests of language detection for Latin-script texts. The reviews are synthetic."""

import subprocess
import sys

import pytest

from absa_models.text.language import detect_languages
from absa_models.text.language_words import ENGLISH_WORDS, WORDS_BY_LANGUAGE

TEXTS_BY_LANGUAGE = {
    "id": ["kirim telat, packing rusak", "good seller, barang sesuai", "Mantappp", "bagus", "produk ori, respon cepat"],
    "ur": ["bohat acha product hai, very good", "zabardast quality shukriya"],
    "hi": ["battery jaldi khatam hoti hai", "Nice phone but camera bilkul bekar hai", "bakwas product"],
    "bn": ["product ta onek valo"],
    "tl": ["ang ganda, good quality po"],
    "es": ["muy bueno", "Excelente", "La batería dura poco y la pantalla es mala"],
    "pt": ["ótimo, chegou rápido"],
    "fr": ["très bon produit", "Le but est atteint, mais la livraison a pris trop de temps"],
    "de": ["sehr gut", "leider kaputt"],
    "tr": ["çok güzel ürün"],
    "fi": ["Akku kestää huonosti ja näyttö meni rikki"],
    "en": [
        *("ok", "Lesser quality", "Unique concept", "Amazing, amazing, amazing!", "Soooooo yummy!", "Gogi berries"),
        *("gud prodct", "awsm qlty", "nyc", "batery drains fastly", "Inaccurate description", "Café table wobbles"),
        *("Dalai Lama poster", "Del Monte peaches", "Die cast body", "Dan loves it", "I LOVE IT", "x"),
        "Good phone and the camera is very nice, full paisa vasool",
        "The dulce de leche is muy bueno, and it was not too sweet",
    ],
}


@pytest.mark.parametrize("expected", TEXTS_BY_LANGUAGE)
def test_detect_languages_identifies_short_latin_texts(expected):
    texts = TEXTS_BY_LANGUAGE[expected]
    assert dict(zip(texts, detect_languages(texts), strict=True)) == dict.fromkeys(texts, expected)


def test_word_lists_are_folded_and_disjoint_from_english():
    foreign_words = " ".join(WORDS_BY_LANGUAGE.values())
    assert foreign_words.isascii()
    assert foreign_words.islower()
    assert set(foreign_words.split()).isdisjoint(ENGLISH_WORDS.split())


def test_english_text_does_not_import_py3langid():
    program = (
        "import sys; from absa_models.text.language import detect_languages\n"
        "assert set(detect_languages(['The lid leaks', 'Sturdy', 'Fast delivery'])) == {'en'}\n"
        "assert 'py3langid' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
