"""Review text normalization: HTML entities, formatting tags, generated titles and placeholders."""

import html
import re
from html.entities import html5

from absa_jobs.text.boilerplate import remove_boilerplate

_ENTITY = re.compile(r"&(?:amp;)*(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|[A-Za-z][A-Za-z0-9]{1,30};)")
_ATTRIBUTES = r"""(?:\s+[\w-]+=(?:"[^"<>]*"|'[^'<>]*'|[^\s<>]+))*\s*/?"""
_BREAK_TAG = re.compile(rf"</?(?:br|p|div|li|ul|ol){_ATTRIBUTES}>", re.IGNORECASE)
_STYLE_TAG = re.compile(rf"</?(?:b|i|u|em|strong|span|font|a|img){_ATTRIBUTES}>", re.IGNORECASE)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufeff]|_x000D_")
_RATING_TITLE = re.compile(r"(one|two|three|four|five|[1-5]) stars?\W*", re.IGNORECASE)

_NULL_WORDS = r"n/a|#n/a|null|nan|none|undefined|\\n|空|[暂暫]?[无無]"
_PLACEHOLDER = re.compile(
    r"[\W_]*(?:"
    r"(?:\d+天内)?(?:(?:此|该|該)?(?:用户|用戶|买家|買家)|您|评价方|評價方)?"
    r"(?:暂时?|暫時?)?(?:还|還)?(?:未|没有|沒有|没|沒)(?:及时|及時)?(?:填写|填寫|做出|作出|进行|主动|留下|发表)"
    r"(?:任何)?(?:文字)?(?:评价|評價|评论|評論)?(?:内容|內容)?"
    r"|(?:系统|系統)?(?:默认|默認|自动|自動)(?:给予|为)?(?:好评|好評|评价|評價|评论)"
    r"|(?:此|该|該)用[户戶][觉覺]得商品(?:非常好|很好|还不错|不错|一般|较差|很差|非常差)"
    r"(?:[，,]\s*给出了?(?:[1-5一二三四五]星(?:好评|评价)?|好评))?"
    r"|[暂暫]?[无無](?:文字)?(?:评价|評價|评论|評論|内容|內容|标题)(?:内容|內容)?"
    r"|no (?:written )?(?:comments?|reviews?|text|content|body|title|heading|headline|feedback|description)"
    r"(?: (?:text|body|content|title|heading|headline))?(?: (?:was )?(?:provided|available|found|given|left))?"
    r"|(?:review|comment|text|title)(?: text)? not (?:available|found|provided)|rating only"
    r"|(?:the |this )?(?:user|buyer|customer|reviewer) (?:did not|didn['’]t) (?:write|leave) (?:a|any) "
    r"(?:review|comment|feedback)s?(?:,? and has left just a rating)?"
    r"|(?:the|this) (?:user|buyer|customer|reviewer) (?:only left|left only|left just) a rating"
    r"|there are no comments available for this review|this review has no (?:text|content)"
    r"|tidak ada (?:ulasan|komentar)|sin comentarios?|sem comentários?|kein kommentar|aucun commentaire"
    rf"|{_NULL_WORDS}"
    r")[\W_]*",
    re.IGNORECASE,
)
_MAX_PLACEHOLDER_LENGTH = 80
_ABSENT_FOLLOW_UP = re.compile(
    rf"[\s\[\](){{}}（）'\"./—-]*(?:{_NULL_WORDS}|na|0|false|否|没有|no follow.?up"
    r"|(?:此?用户|该用户|买家)?[暂暫]?(?:[无無未]|没有|沒有)(?:填写|进行)?(?:追[评評]|追加(?:评论|评价)?)(?:内容)?)?"
    r"[\s\[\](){}（）'\"。.]*",
    re.IGNORECASE,
)


def build_review_text(title: str, body: str) -> tuple[str, bool]:
    """Return the unmasked text of a review from its raw cells, and whether the review is sponsored.

    A body that has only the page's own words is kept, so that the review is stored as a placeholder with its rating.
    """
    body = clean_text(body)
    text, is_sponsored = remove_boilerplate(body)
    if title:
        title, is_title_sponsored = remove_boilerplate(clean_text(title))
        text = prepend_title(title, text)
        is_sponsored |= is_title_sponsored
    return text or body, is_sponsored


def build_follow_up_text(cell: str) -> str:
    """Return the unmasked text of a follow-up from its raw `cell`, or "" if the cell states that there is none."""
    text, _ = remove_boilerplate(clean_text(cell))
    is_absent = len(text) <= _MAX_PLACEHOLDER_LENGTH and (_ABSENT_FOLLOW_UP.fullmatch(text) or is_placeholder(text))
    return "" if is_absent else text


def clean_text(text: str) -> str:
    """Decode HTML entities, remove formatting tags and control characters, and normalize line breaks."""
    if "&" in text:
        text = _ENTITY.sub(_decode_entity, text)
    if "<" in text:
        text = _STYLE_TAG.sub("", _BREAK_TAG.sub("\n", text))
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL_CHARACTER.sub("", text).strip()


def _decode_entity(entity: re.Match[str]) -> str:
    # html.unescape alone would also decode "&notes;" as "¬es;".
    return html.unescape(f"&{entity[1]}") if entity[1][0] == "#" else html5.get(entity[1], entity[0])


def prepend_title(title: str, body: str) -> str:
    """Return `title` and `body` on separate lines, omitting a generated title or a placeholder body.

    Platforms fill an empty title with the rating or with an excerpt of the body.
    """
    if not title or _RATING_TITLE.fullmatch(title) or (body and is_placeholder(title)):
        return body
    if not body or is_placeholder(body):
        return title
    normalized_title = " ".join(title.strip(" .…!！。").casefold().split())
    normalized_body = " ".join(body.casefold().split())
    has_ellipsis = title.startswith(("...", "…")) or title.endswith(("...", "…"))
    is_excerpt = normalized_body.startswith(normalized_title) or (has_ellipsis and normalized_title in normalized_body)
    return body if is_excerpt else f"{title}\n{body}"


def is_placeholder(text: str) -> bool:
    """Return whether `text` has only the words that a platform or a scraper inserts for an empty review."""
    if len(text) <= _MAX_PLACEHOLDER_LENGTH and _PLACEHOLDER.match(text) and not _PLACEHOLDER.sub("", text):
        return True
    return bool(text) and not remove_boilerplate(text)[0]
