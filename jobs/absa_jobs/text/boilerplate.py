"""Removal of the web page's own words, which scrapers copy together with a review.

A phrase that a buyer could also write is removed only at the start or the end of a text, in the page's capitalization.
"""

import re

_SPONSORSHIP_NOTICE = re.compile(
    r"(?P<space>\s)?(?:\[\s*(?:(?:this )?review (?:was )?collected as part of a promotion"
    r"|[il] received this product (?:for free |free )?in exchange for [^\[\]]{0,30}review"
    r"|(?:free )?(?:sample|product) (?:was )?provided for review|incentivi[sz]ed review|sweepstakes entry received"
    r"|cet avis a été recueilli dans le cadre d.une (?:offre|promotion)[^\[\]]{0,40}"
    r"|diese bewertung wurde (?:im rahmen|als teil|nach erhalt) [^\[\]]{0,140}"
    r"|esta (?:reseña|opinión) se (?:recopiló|obtuvo|recibió) como parte de una promoción)[.\s]*\]"
    r"|\(this review was collected as part of a promotion\.?\)|this review was collected as part of a promotion\.?"
    r"|vine (?:customer )?review of free product(?:\s*\(\s*what.s this\?\s*\))?)(?(space)\s*)",
    re.IGNORECASE,
)
_DISCLOSURE = re.compile(
    r"(?<!not )(?<!never )(?<!n't )(?<!not been )\b(?:received|recieved|got|given|sent|provided|gifted)\b"
    r"(?:(?!offer|ask)[^.!?\n]){0,100}\bin (?:exchange|return) for [^.!?\n]{0,40}\b(?:review|opinion|feedback)",
    re.IGNORECASE,
)
"""A buyer's own statement that the review is sponsored. It sets the flag and stays in the text."""
_SPONSORSHIP_MARKERS = ("[", "promotion", "Vine ", " in exchange for", " in return for")

_MEDIA_ERROR = (
    r"The media could not be loaded|(?:Das Medium konnte|Die Medien konnten) nicht geladen werden"
    r"|Impossible de charger le (?:contenu multimédia|média)|Le média n.a pas pu être chargé"
    r"|No se (?:ha podido|pudo) cargar el contenido(?: multimedia)?|Impossibile caricare il contenuto multimediale"
    r"|Não foi possível carregar a mídia|メディアを読み込めませんでした|无法加载媒体|無法載入媒體"
)
_FOLLOW_UP_LABEL = r"(?:(?:用户|购买|確認|确认)?(?:收货后)?(?:\d+天后?|当天))?(?:追评|追評|追加(?:评论|评价)?)"
STAR_PHRASE = (
    r"(?:[1-5][.,]0\s(?:out of|von|sur|de|su|van)\s5\s(?:stars|Sternen|étoiles|estrell?as|stelle|sterren)"
    r"|[1-5]\.0 颗星，最多 5 颗星|5つ星のうち[1-5]\.0|Rated [1-5] out of 5 stars(?=\n))(?! *[-.,!:;)]| [a-z])"
)
AMAZON_DATE_LINE = r"Reviewed in [\w ]{2,40}\W{0,4}on [\w ,]{5,14} \d{4}"
FLIPKART_FOOTER = r"READ MORE(?s:.{0,100})Certified Buyer(?s:.{0,150})"
"""The author's name and town, the date and the vote counts."""
_PREFIX = re.compile(
    r"(?:(?:"
    rf"(?:{_MEDIA_ERROR})(?:[.。]|(?=\n)|$)"
    r"|Video Player is loading\.(?s:.{0,1500})(?:End of dialog window|This is a modal window)\."
    r"|(?:Brief|Full) content visible, double tap to read (?:full|brief) content\.?"
    rf"|{STAR_PHRASE}|{AMAZON_DATE_LINE}(?= *\n|Verified)"
    r"|Verified (?:Purchase|Buyer)(?= *\n)|✅ Trip Verified \||Not Verified \|"
    r"|This review may contain spoilers\.(?: I can handle the truth\.)?"
    r"|\(Translated by Google\)(?s:.*)\(Original\)"
    rf"|[\[【]{_FOLLOW_UP_LABEL}[\]】][:：]?|(?:\d+天后|当天)追评[:：]?|(?:初次评价|评价内容|评论内容)[:：]"
    r")\s*)+"
)
_LINK_LABELS = (
    *("Read more", "Read less", "READ MORE", "Read full review", "Translate review to English", "Report abuse"),
    *("收起评价", "展开评价", "收起评论", "展开评论", "展开全文", "收起全文", "展开全部", "查看全文"),
    *("続きを読む", "Mehr lesen", "Leer más", "Lire la suite", "Leggi di più", "Baca Selengkapnya"),
)
"""Labels of links that follow a review, with or without a separator."""
_AMBIGUOUS_LINK_LABELS = (
    *("Read More", "read more", "More", "more", "See more", "See More", "See less", "Show more", "Show less"),
    *("See original", "Show original", "Helpful", "Report", "Weiterlesen", "Selengkapnya"),
    *("展开", "收起", "更多", "全文", "阅读更多", "举报"),
)
"""Labels that are removed only after an ellipsis, a line break or in parentheses."""
_SUFFIX_ENDINGS = (*_LINK_LABELS, *_AMBIGUOUS_LINK_LABELS, "found this helpful", "(展开)", "追评]")
_SUFFIX = re.compile(
    r"(?:(?:"
    rf"(?!(?<=[A-Z] )READ)(?:{'|'.join(_LINK_LABELS)})"
    r"|(?:(?<=\n)|(?<=…)|(?<=… )|(?<=\.\.\.)|(?<=\.\.\. ))"
    rf"(?:{'|'.join(label for label in _AMBIGUOUS_LINK_LABELS if label not in ('Helpful', 'Report', 'more'))})"
    r"|(?<=[，。！？\s])收起|(?<=…)more|(?<=[.!?])(?:Read|Show|See) [mM]ore|\(展开\)|\[追评\]"
    r"|(?:One person|[\d,]+ people) found this helpful(?:\s*Helpful)?(?:[\s|]*Report)?|(?<=\n)Helpful[\s|]*Report"
    r")\s*)+\Z"
)
_MAX_SUFFIX_LENGTH = 200
_FOOTER = re.compile(
    r"(?:Date of experience:\s*(?:\w+ \d\d?,|\d\d? \w+) \d{4}"
    r"|Read more about review stating .{0,150}"
    rf"|{FLIPKART_FOOTER}|Helpful\d*Verified Purchase ?·.{{0,20}}"
    r"|Was this (?:review )?helpful(?: to you)?\?[\s\d()|]*Yes[\s\d()|]*No[\s\d()|]*(?:Report)?)\Z"
)
"""The footers of Trustpilot, Bazaarvoice and Flipkart, which have no fixed ending."""
_FOOTER_MARKERS = ("Date of experience:", "Read more about review", "Was this ", "Certified Buyer", "Verified Purchase")
_MARKUP = re.compile(r"\[\[VIDEOID:\w+\]\] ?|\[\[ASIN:\w+ ?([^\[\]]*)\]\]")
"""Amazon's markup for an embedded video, and for a link whose label is part of the sentence."""


def remove_boilerplate(text: str) -> tuple[str, bool]:
    """Return `text` without the page's own words, and whether it has a notice that the review is sponsored."""
    is_sponsored = False
    if any(marker in text for marker in _SPONSORSHIP_MARKERS):
        text, notice_count = _SPONSORSHIP_NOTICE.subn(r"\g<space>", text)
        is_sponsored = notice_count > 0 or _DISCLOSURE.search(text) is not None
        text = _MARKUP.sub(r"\1", text).strip()
    if prefix := _PREFIX.match(text):
        text = text[prefix.end() :]
    if not text.endswith((".", "!", "。", "！")) and any(marker in text for marker in _FOOTER_MARKERS):
        text = _FOOTER.sub("", text).rstrip()
    if text.endswith(_SUFFIX_ENDINGS) and (suffix := _SUFFIX.search(text, max(len(text) - _MAX_SUFFIX_LENGTH, 0))):
        text = text[: suffix.start()].rstrip()
    return text, is_sponsored
