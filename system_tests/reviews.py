"""Synthetic reviews and labels, for system tests and unit tests."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

_CLAUSES = (
    "物流很快 屏幕很清晰 电池不耐用 太贵了 客服态度很差 包装很严实 音质不错 做工粗糙 手感很好 发货太慢 "
    "价格实惠 信号不好 外观漂亮 给家里老人买的 今天收到货 运行很流畅 拍照模糊 尺寸正好 味道很大 还会再买"
)
_DISHES = "烤鸭 牛肉面 小笼包 酸菜鱼 麻婆豆腐 虾饺 红烧肉 蛋挞 凉皮 羊肉串"
_OPINION_TERMS = {"positive": "很好吃 很香 特别新鲜 很入味", "negative": "很难吃 太咸了 不新鲜 太油腻"}
_OPPOSITE_POLARITY = {"positive": "negative", "negative": "positive"}


def generate_texts(text_count: int, seed: int, max_clauses: int = 16) -> Iterator[str]:
    """Return `text_count` Chinese product reviews, each of 3 to `max_clauses` random clauses."""
    rng = random.Random(seed)
    clauses = _CLAUSES.split()
    return ("，".join(rng.sample(clauses, rng.randint(3, max_clauses))) + "。" for _ in range(text_count))


def generate_restaurant_labels(row_count: int, seed: int, flipped: bool = False) -> list[dict[str, Any]]:
    """Return `row_count` distinct labelled restaurant reviews, a domain outside the bundled model's training data.

    `flipped` inverts every polarity label.
    """
    opinion_terms = [(term, polarity) for polarity, terms in _OPINION_TERMS.items() for term in terms.split()]
    clauses = list(itertools.product(_DISHES.split(), opinion_terms))
    rows = []
    for clause_pair in random.Random(seed).sample(list(itertools.permutations(clauses, 2)), row_count):
        text = ""
        opinions = []
        for dish, (term, polarity) in clause_pair:
            aspect_span = [len(text) + 2, len(text) + 2 + len(dish)]
            text += f"点的{dish}{term}，"
            label = _OPPOSITE_POLARITY[polarity] if flipped else polarity
            opinions.append({"aspect": aspect_span, "opinion": [aspect_span[1], len(text) - 1], "polarity": label})
        rows.append({"text": text, "opinions": opinions})
    return rows
