"""Tests of the masking of personal data in texts. All numbers are synthetic."""

import random
import time

import pytest

from absa_jobs.text.pii import find_pii, mask_pii, mask_release_0_1_pii

UNLABELLED_VALUES = {
    "[phone]": "4155550123|415 555 0123|(415)5550123|1 415 555 0123|14155550123|07911 123456|07911123456|020 7946 0958"
    "|+44 (0)7911 123456|0044 7911 123456|447911123456|98765 43210|9876543210|0412 345 678|06 12 34 56 78"
    "|+33.6.12.34.56.78|0151 23456789|0812-3456-7890|090-1234-5678|138.0000.0000|1380 0000 000|010 62345678"
    "|（010）62345678|４１５５５５０１２３|415–555–0123",
    "[card]": "4111 1111 1111 1111|4111111111111111|5555-5555-5555-4444|3782 822463 10005|6205500000000000004",
    "[id]": "078-05-1120|AB 12 34 56 C|123.456.789-09|A123456(7)|110101 19900101 001X",
    "[account]": "GB82 WEST 1234 5698 7654 32|DE89370400440532013000",
    "[email]": "jo＠example.com|jo(at)example(dot)com|jo [at] example.com|jo @ gmail.com",
}
NON_PERSONAL_TEXTS = [
    "order 4155550123",
    "Order #112-1234567-1234567",
    "订单号：4111111111111111",
    "tracking number is 9400111899223197428490",
    "model no. 9876543210",
    "part 123-45-6789",
    "ISBN 0451524934 or 0451524934 or 978-0-451-52493-5",
    "UPC 036000291452",
    "IMEI 356938035643809",
    "B07911123456",
    "https://example.com/p/4155550123",
    "$4155550123 or 1,299,000.00 or 9876543210元",
    "best phone 10000-15000",
    "called on 2024-01-05 10:30 and 01.02.2024 10 times",
    "sizes 32 34 36 38 40",
    "4111 1111 1111 1112",
    "version 10.0.19041.1234",
    "WD My Passport 1000000 MB",
    "6666666666666 2333333333",
    "good @ this price.Thanks",
]


@pytest.mark.parametrize("placeholder", UNLABELLED_VALUES)
@pytest.mark.parametrize("template", ["It broke, {} thanks", "坏了{}谢谢", "{} 5 stars.", "({})"])
def test_mask_pii_masks_valid_numbers_without_label(placeholder, template):
    values = UNLABELLED_VALUES[placeholder].split("|")
    masked_texts = {value: mask_pii(template.format(value)) for value in values}
    assert masked_texts == dict.fromkeys(values, template.format(placeholder))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("call me on 555 0123.", "call me on [phone]."),
        ("WhatsApp: 9123 4567", "WhatsApp: [phone]"),
        ("tel0412345678", "tel[phone]"),
        ("电话是62345678", "电话是[phone]"),
        ("my card number is 1234 5678 9012 3456", "my card number is [card]"),
        ("card 4111 1111 1111 1111 12/29", "card [card] 12/29"),
        ("SSN 078051120", "SSN [id]"),
        ("mine is 078 05 1120", "mine is [id]"),
        ("(+44) 7911 123456", "[phone]"),
        ("passport no. E12345678", "passport no. [id]"),
        ("加QQ123456789或微信 ab123456", "加QQ[id]或微信 [id]"),
        ("4155550123/4155550124", "[phone]/[phone]"),
        ("13800000000 1234567", "[phone] 1234567"),
    ],
)
def test_mask_pii_uses_context(text, expected):
    assert mask_pii(text) == expected


@pytest.mark.parametrize("text", NON_PERSONAL_TEXTS)
def test_mask_pii_keeps_other_numbers(text):
    assert mask_pii(text) == text


def test_find_pii_returns_offsets_in_original_text():
    text = "👍4155550123，a@example.com，078-05-1120，13800000000"
    assert [(text[start:end], placeholder) for start, end, placeholder in find_pii(text)] == [
        ("4155550123", "[phone]"),
        ("a@example.com", "[email]"),
        ("078-05-1120", "[id]"),
        ("13800000000", "[phone]"),
    ]


def test_mask_pii_is_idempotent_and_absorbs_release_0_1_masking():
    rng = random.Random(0)
    values = "|".join(UNLABELLED_VALUES.values()).split("|")
    parts = [*values, "13800000000", "+8613800000000", "a@b.cc", "call ", "card", "order ", "qq", *" -+/.1@好" * 5]
    for _ in range(800):
        text = "".join(rng.choices(parts, k=rng.randint(1, 7)))
        masked_text = mask_pii(text)
        assert mask_pii(masked_text) == masked_text == mask_pii(mask_release_0_1_pii(text)), text


@pytest.mark.parametrize("unit", ["1", "1 ", "12-", "4155550123/", "call ", "a@", "+1", "020 "])
def test_mask_pii_is_fast_on_repetitive_text(unit):
    start_time = time.process_time()
    mask_pii("123456 " + unit * (20_000 // len(unit)))
    assert time.process_time() - start_time < 2
