"""What the keys and strings of nested values suggest: a review's text, a list of reviews, or a product."""

import re
from functools import lru_cache
from typing import Any

from absa_jobs.ingestion.readers.headers import HEADERS_BY_FIELD, normalize_header
from absa_jobs.ingestion.readers.records import FOLLOW_UP_KEY
from absa_models.text.language import HAN

Node = dict[Any, Any]
NestedReview = tuple[Any, dict[str, str]]
"""A review's value, and the cells that the objects around it contribute."""

# These patterns match normalized keys, which are lower case and have no separators.
_REVIEW_WORD = (
    r"(?:(?<!p)|(?<=top)|(?<=app)|(?<=shop))review|comment|feedback|opinion|evaluation|testimonial|评论|评价|評論|評價"
)
"""The lookbehinds exclude "preview"."""
_TEXT_KEY = re.compile(rf".*(?:{_REVIEW_WORD}|(?<!con)text|content|body|内容|內容|正文|review(?:description|message))")
_PLURAL_REVIEW_KEY = re.compile(rf".*(?:(?:{_REVIEW_WORD})(?:s|list|texts|列表)|评论|评价|評論|評價)")
_OTHER_KEY = re.compile(
    r"repl(?:y|ies)|answer|question|^qa|faq|summary|tags?$|tag(?:list|stat)|keyword|aspect|image|photo|picture|video"
    r"|media|feature|^specs?$|specification|attribute|breadcrumb|histogram|filter|errors?$|回复|问答|标签|图片"
)
REVIEW_LIST_KEY = re.compile(rf"{_REVIEW_WORD}|ratelist|^ratings$|evaview")
CONTAINER_KEY = re.compile(
    r".*(?:data|list|items?|results?|records?|rows?|entry|entries|edges|nodes?|hits|docs?|values?|models?|modules?"
    r"|pages?\d*|products?|goods|payload|response|body|contents?|root|feed|details?|info|graph|export|sentences?)|"
)
PERSON_KEY = re.compile(r"(?:user|author|reviewer|customer|buyer|member|profile)(?:s|id|name|list)?|nickname|email")
RATING_KEY = re.compile(r".*(?:rating|score|stars?|评分|星级)")
DATE_KEY = re.compile(r"(?:review|comment|creation|created?|posted)?(?:date|time|at)|(?:评论|评价)?(?:时间|日期)")
ID_VALUE = re.compile(r"(?=.*\d)[\w-]{2,40}", re.ASCII)
_PROSE = re.compile(rf"(?:[^\W\d_]{{1,30}}[,.!]? ){{3}}|[{HAN}]{{5}}")


@lru_cache(4096)
def normalize_key(key: Any) -> str:
    return normalize_header(str(key)[:100])


def has_key(node: Node, pattern: re.Pattern[str]) -> bool:
    """Return whether `pattern` matches one of the normalized keys of `node` in full."""
    return any(pattern.fullmatch(normalize_key(key)) for key in node)


def is_review_list_key(key: Any) -> bool:
    """Return whether `key` names several reviews, as `reviews` and `comment_list` do."""
    return _PLURAL_REVIEW_KEY.fullmatch(normalize_key(key)) is not None


@lru_cache(4096)
def is_other_key(key: Any) -> bool:
    """Return whether `key` names texts that are not reviews, such as replies, questions, tags or follow-ups."""
    name = normalize_key(key)
    return bool(_OTHER_KEY.search(name) or FOLLOW_UP_KEY.search(name))


@lru_cache(4096)
def is_known_text_key(key: Any) -> bool:
    return normalize_key(key) in HEADERS_BY_FIELD["text"]


@lru_cache(4096)
def is_text_key(key: Any) -> bool:
    """Return whether `key` could name a review's text. Column inference decides between several such keys."""
    name = normalize_key(key)
    is_excluded = is_other_key(key) or ("product" in name and "review" not in name)
    return is_known_text_key(key) or bool(_TEXT_KEY.fullmatch(name) and not is_excluded)


def is_prose(value: Any) -> bool:
    """Return whether `value` is a string with several consecutive words."""
    return isinstance(value, str) and _PROSE.search(value[:300]) is not None


def has_prose(node: Node) -> bool:
    return any(map(is_prose, node.values()))
