"""The rules that recognize personal data in a text.

Order numbers, model numbers and prices have the same digits as telephone and card numbers. So a number is masked if
the preceding words name it as personal, or if it is valid in a numbering plan or by its check digit and the preceding
words do not name it as something else. `phonenumbers` and `stdnum` are imported for the first candidate.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

_CONTEXT_LENGTH = 48
_MAX_VALIDATIONS = 50
"""The number of matches that a rule validates in one excerpt. It masks any further match, which bounds the time."""
_ASCII_BY_VARIANT = str.maketrans(
    "０１２３４５６７８９＋（）－．＠：＃‐‑‒–—\xa0\u202f\u3000", "0123456789+()-.@:#-----   "
)


def _compile_label(english_words: str, chinese_words: str) -> re.Pattern[str]:
    """Return a pattern for the words that introduce a number, such as "call me on ", up to the end of the search."""
    filler = (
        r"(?:me|us|him|her|them|my|at|on|is|was|to|via|back|number|num|no|nr|id|code)\b|号码?|號碼?|[是为為我]|方式"
    )
    return re.compile(rf"(?:(?<![a-z])(?:{english_words})|{chinese_words})(?:[\s.:#=(-]|{filler}){{0,12}}\Z", re.I)


_PHONE_LABEL = _compile_label(
    r"call(?:ed|ing)?|dial|tel|(?:tele|cell)?phone|ph|mob(?:ile)?|cell|fax|whats ?app|wa|contact|sms|(?:text|reach) me"
    r"|my number|hotline|helpline|telefon|teléfono|téléphone",
    "电话|電話|手机号|手機號|座机|联系|聯[繫絡]|致电|拨打|撥打|热线",
)
_CARD_LABEL = _compile_label(
    r"card|visa|mastercard|amex|(?:bank )?account|acct|a/c", "卡号|卡號|银行卡|銀行卡|信用卡|[账帐][号户]|帳[號戶]"
)
_ID_LABEL = _compile_label(
    r"ssn|ss(?= ?#)|social security|social insurance|national (?:insurance|id)|itin|tax id|passport(?= (?:n|#|is)|:)"
    r"|aadhaa?r(?: card)?|(?:driver.?s?|driving) licen[cs]e|id card|cpf|cnic|nric|hkid|qq|wechat",
    "身份[证證]|身分證|护照|護照|驾驶证|社保卡?|微信|扣扣|邮箱",
)
_NON_PERSONAL_LABEL = _compile_label(
    r"order|invoice|receipt|tracking|shipment|awb|serial|s/?n|imei|model|part|p/n|item|product|article|sku|asin|isbn"
    r"(?:-1[03])?|upc|ean|barcode|lot|batch|ref|reference|case(?= ?(?:n|#|id))|ticket|rma|version|firmware|build|rs",
    "订单|訂單|单号|單號|[编編型货貨批串]号|[編型貨批]號|序列号|(?:条形?|编|追溯|防伪)码|版本",
)

_START = r"(?<![A-Za-z\d$€£¥￥₹#=_+])(?<![A-Za-z\d]-)(?<![A-Za-z]/)(?<!\d[.,])"
_END = r"(?![A-Za-z\d_%元块円])(?![-.,]\d)"
_NON_PERSONAL_NUMBER = re.compile(
    r"(?:(?:19|20)\d\d([-.])[01]?\d\1[0-3]?\d|[0-3]?\d([-.])[0-3]?\d\2(?:19|20)\d\d)(?!\d).*"  # date
    r"|\d+00 ?- ?\d+00|(?:19|20)\d\d ?- ?(?:19|20)\d\d|\d+\.\d\d?"  # price range, year range, price
)
_TRUNK_PREFIX_REGIONS = ("GB", "CN", "IN", "AU", "TW", "JP", "KR", "DE", "FR", "NL", "ID", "MY", "PH", "PK", "NG", "ZA")
"""The regions whose national numbers, which start with 0, are recognized without a label."""
_CARD_NUMBER = re.compile(r"(?:4\d|5[0-8]|2[2-7]|35|6\d)\d{14}|3[47]\d{13}|3[068]\d{12}|62\d{15,17}")
"""The prefixes and lengths of the major card networks."""


@dataclass(frozen=True)
class PiiRule:
    """A pattern for one kind of personal data, with the conditions that a match must also meet."""

    placeholder: str
    pattern: re.Pattern[str]
    is_valid: Callable[[str], bool] = bool
    label: re.Pattern[str] | None = None
    """The words that must precede a match. If None, a match must not follow a `_NON_PERSONAL_LABEL`."""

    def find_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each valid match in `text`, which `fold_variants` has normalized."""
        offset = validation_count = 0
        while match := self.pattern.search(text, offset):
            start = match.start()
            label = (self.label or _NON_PERSONAL_LABEL).search(text, max(start - _CONTEXT_LENGTH, 0), start)
            end = None
            if bool(label) == bool(self.label):
                validation_count += 1
                end = self._find_valid_end(match) if validation_count <= _MAX_VALIDATIONS else match.end()
            if end:
                yield start, end
            offset = end or start + 1

    def _find_valid_end(self, match: re.Match[str]) -> int | None:
        """Return the end of the longest valid prefix of `match`, which may extend into an unrelated number."""
        candidate = match[0]
        while candidate and self.pattern.fullmatch(candidate):
            if self.is_valid(candidate):
                return match.start() + len(candidate)
            candidate = candidate.rpartition(" ")[0]
        return None


def fold_variants(text: str) -> str:
    """Return `text`, with the same length, with full-width digits and punctuation replaced by ASCII."""
    return text if text.isascii() else text.translate(_ASCII_BY_VARIANT)


def _extract_digits(number: str) -> str:
    return re.sub(r"\D", "", number)


def _is_card_number(number: str) -> bool:
    digits = _extract_digits(number)
    if not _CARD_NUMBER.fullmatch(digits):
        return False
    from stdnum import luhn

    return luhn.is_valid(digits)


def _is_iban(number: str) -> bool:
    from stdnum import iban

    return iban.is_valid(number, check_country=False)


def _is_phone_number(number: str, region: str | None = None, is_mobile_required: bool = False) -> bool:
    import phonenumbers

    try:
        parsed_number = phonenumbers.parse(number, region)
    except phonenumbers.NumberParseException:
        return False
    if is_mobile_required:
        return phonenumbers.number_type(parsed_number) == phonenumbers.PhoneNumberType.MOBILE
    return phonenumbers.is_valid_number(parsed_number)


def _is_national_phone_number(number: str) -> bool:
    """Return whether `number`, which starts with a trunk prefix, is valid in one of `_TRUNK_PREFIX_REGIONS`."""
    digit_count = len(_extract_digits(number))
    if not 10 <= digit_count <= 13 or _NON_PERSONAL_NUMBER.fullmatch(number):
        return False
    if not number.isdigit():
        return any(_is_phone_number(number, region) for region in _TRUNK_PREFIX_REGIONS)
    # Ten digits can be an ISBN, and most longer numbers are a valid fixed line in some region.
    return digit_count > 10 and any(
        _is_phone_number(number, region, is_mobile_required=region not in ("GB", "CN"))
        for region in _TRUNK_PREFIX_REGIONS
    )


def _is_labelled_phone_number(number: str) -> bool:
    return 7 <= len(_extract_digits(number)) <= 15 and not _NON_PERSONAL_NUMBER.fullmatch(number)


def _compile_number(pattern: str) -> re.Pattern[str]:
    return re.compile(f"{_START}(?:{pattern}){_END}")


RULES = (
    PiiRule(
        "[email]",
        re.compile(
            r"(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{1,64}"
            r"(?:(?:@| ?[(\[]at[)\]] ?)[A-Za-z0-9-]{1,63}(?:(?:\.| ?[(\[]dot[)\]] ?)[A-Za-z]{2,63}){1,3}"
            r"|(?: @ ?|@ )(?:gmail|hotmail|outlook|yahoo|icloud|qq|163|126)\.com)"
        ),
        # The label of a number does not apply to an address.
        label=re.compile(""),
    ),
    PiiRule("[account]", _compile_number(r"[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?"), _is_iban),
    PiiRule(
        "[card]",
        _compile_number(r"\d{14,19}|\d{4}([ .-])(?:\d{4}\1\d{4}\1\d{4}(?:\1\d{1,3})?|\d{6}\1\d{4,5})"),
        _is_card_number,
    ),
    PiiRule(
        "[id]",
        _compile_number(
            r"\d{3}-\d\d-\d{4}|(?<!\d )\d{3} \d\d \d{4}(?! \d)"  # US social security or taxpayer number
            r"|[A-CEGHJ-PR-TW-Z]{2} \d\d \d\d \d\d [A-D]"  # UK national insurance number
            r"|\d{3}\.\d{3}\.\d{3}-\d\d|\d{5}-\d{7}-\d"  # Brazilian CPF, Pakistani CNIC
            r"|[A-Z]{1,2}\d{6}\([\dA]\)"  # Hong Kong identity card
            r"|\d{6}[ -](?:19|20)\d\d ?[01]\d[0-3]\d[ -]\d{3}[\dXx]"  # Chinese identity number in groups
        ),
    ),
    PiiRule(
        "[id]",
        re.compile(r"(?<![A-Za-z\d])[A-Za-z_]{0,12}\d(?:[ -]?\d){5,17}[A-Za-z]?(?![A-Za-z\d])|(?<=[Qq]{2})\d{6,11}"),
        lambda number: not _NON_PERSONAL_NUMBER.fullmatch(number),
        _ID_LABEL,
    ),
    PiiRule(
        "[phone]",
        re.compile(
            rf"(?<![\d+])(?:\(\+(?=\d{{1,3}}\))|\+ ?|{_START}00)[1-9]\d{{0,2}}(?:[ ().-]{{0,3}}\d){{6,14}}{_END}"
        ),
        lambda number: _is_phone_number(re.sub("^00", "+", number)),
    ),
    PiiRule(
        "[phone]",
        _compile_number(r"(?:1[ .-]?)?(?:\([2-9]\d\d\)|[2-9]\d\d)(?: - |[ ./-])?\d{3}(?: - |[ .-])?\d{4}"),
        lambda number: _is_phone_number(number, "US"),
    ),
    PiiRule("[phone]", _compile_number(r"[6-9]\d{4}[ -]?\d{5}"), lambda number: _is_phone_number(number, "IN", True)),
    PiiRule(
        "[phone]",
        _compile_number(r"1[3-9]\d{1,3}[ .-]\d{3,4}[ .-]\d{3,5}"),
        lambda number: _is_phone_number(number, "CN", True),
    ),
    PiiRule(
        "[phone]",
        _compile_number(r"(?:44|62|91|92|852|886) ?\d{8,11}"),
        lambda number: _is_phone_number(f"+{number}", is_mobile_required=True),
    ),
    PiiRule(
        "[phone]",
        _compile_number(
            r"(?:\(0[1-9]\d{0,3}\) ?|0[1-9]\d{0,3}[ /-]?)\d{3,9}(?:[ -]\d{3,4}){0,2}|0[1-9]([ .-])\d\d(?:\1\d\d){3}"
        ),
        _is_national_phone_number,
    ),
    PiiRule(
        "[card]",
        re.compile(rf"(?<!\d)\d{{4}}(?:[ -]?\d){{6,15}}{_END}"),
        lambda number: not _NON_PERSONAL_NUMBER.fullmatch(number),
        _CARD_LABEL,
    ),
    PiiRule(
        "[phone]",
        re.compile(rf"(?<![\d+(])(?:\+|\((?=\d{{1,5}}\)))?\d{{1,15}}(?:(?:\) ?|[ .-])\d{{2,10}}){{0,4}}{_END}"),
        _is_labelled_phone_number,
        _PHONE_LABEL,
    ),
)
