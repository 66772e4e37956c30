"""Write the demo's dumps: sixteen weeks of synthetic reviews of a fictional shop, on three platforms.

The data contains these patterns: packaging improves on 1 March, the blue phone's battery is poor, deliveries on JD
slow down in the last week, and some reviews are duplicated or are the platform's default text.
"""

import csv
import json
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

START_DATE = date(2026, 1, 5)
DAY_COUNT = 112
NEW_PACKAGING_DATE = date(2026, 3, 1)
# For each topic: the positive and the negative phrases in Chinese, then in English.
PHRASES = {
    "delivery": (
        "物流很快|发货很快|快递很给力|送货速度很快",
        "物流太慢了|快递太慢|发货很慢|送貨太慢了",
        "Shipping was fast|Quick delivery",
        "The shipping was slow|Delivery was terrible",
    ),
    "packaging": (
        "包装很好|包装很严实|包装精美",
        "包装太简陋|包装很差|盒子都压坏了",
        "The packaging is nice",
        "The packaging was poor|The box was damaged",
    ),
    "price": (
        "价格实惠|性价比很高|很划算",
        "太贵了|有点贵|性价比不高",
        "Great price|Good value",
        "The price is too high",
    ),
    "service": (
        "客服态度很好|客服很耐心",
        "客服态度很差|售后很差",
        "Helpful customer service",
        "Terrible customer service",
    ),
    "battery": (
        "电池很耐用|续航很好|充电很快",
        "电池不耐用|续航太差|充电太慢",
        "The battery life is excellent",
        "The battery life is poor|The battery is weak",
    ),
    "screen": ("屏幕很清晰|螢幕很漂亮", "屏幕不清晰|屏幕太暗", "The screen is bright", "The screen is too dim"),
    "sound": ("音质很好|音质不错", "音质很差|声音太小", "The sound is great|Clear sound", "The sound is tinny"),
    "looks": ("外观漂亮|颜色好看|挂绳很好看", "外观一般|颜色不好看", "The design is beautiful", "The hinge is flimsy"),
    "smell": ("香味很好闻|气味清新", "气味刺鼻|香味太浓了", "The scent is lovely", "The smell is awful"),
    "effect": ("保湿效果很好|很滋润|补水效果不错", "保湿效果不好|太油了", "It works well", "It is too greasy"),
}
NEUTRAL_PHRASES = (
    "给家里人买的|今天刚收到|用了几天来评价|第二次购买",
    "I bought it as a present|I have had it for a week",
)
# For each product: its topics and its variants.
PRODUCTS = {
    "phone-x1": ("battery screen sound looks", "black white blue"),
    "phone-z5": ("battery screen sound looks", "black silver"),
    "earbuds-e2": ("battery sound looks", "black white"),
    "speaker-s7": ("sound looks battery", "grey red"),
    "cream-c3": ("smell effect", "30ml 50ml"),
}
COMMON_TOPIC_PROBABILITIES = {"delivery": 0.5, "packaging": 0.3, "price": 0.3, "service": 0.2}
COMPLAINT_PROBABILITIES = {("phone-z5", "screen"): 0.4, ("earbuds-e2", "sound"): 0.35, ("cream-c3", "smell"): 0.3}
DUPLICATE_TEXT = "质量非常好，与卖家描述的完全一致，非常满意，真的很喜欢，完全超出期望值"


@dataclass
class Review:
    """One review. The fields are in the order of the CSV columns."""

    review_id: int
    product: str
    variant: str
    review_date: date
    rating: int
    text: str
    follow_up: str


def _get_complaint_probability(source: str, product: str, variant: str, topic: str, review_date: date) -> float:
    if topic == "delivery" and source == "jd" and (review_date - START_DATE).days >= DAY_COUNT - 7:
        return 0.7
    if topic == "packaging":
        return 0.4 if review_date < NEW_PACKAGING_DATE else 0.06
    if topic == "battery" and variant == "blue":
        return 0.75
    return COMPLAINT_PROBABILITIES.get((product, topic), 0.12)


def _sample_phrase(rng: random.Random, topic: str, is_english: bool, is_complaint: bool) -> str:
    return rng.choice(PHRASES[topic][2 * is_english + is_complaint].split("|"))


def generate_reviews(source: str, review_count: int) -> Iterator[Review]:
    """Yield `review_count` reviews of the platform `source`, which is also the random seed."""
    rng = random.Random(source)
    is_english = source == "amazon"
    for review_id in range(80_000_000, 80_000_000 + review_count):
        (product,) = rng.choices(list(PRODUCTS), [5, 3, 3, 2, 3])
        product_topics, variants = (names.split() for names in PRODUCTS[product])
        variant = rng.choice(variants)
        review_date = START_DATE + timedelta(rng.randrange(DAY_COUNT))
        topics = rng.sample(product_topics, rng.randint(1, 2))
        topics += [topic for topic, probability in COMMON_TOPIC_PROBABILITIES.items() if rng.random() < probability]
        complaint_flags = [
            rng.random() < _get_complaint_probability(source, product, variant, topic, review_date) for topic in topics
        ]
        clauses = [
            _sample_phrase(rng, topic, is_english, is_complaint)
            for topic, is_complaint in zip(topics, complaint_flags, strict=True)
        ]
        neutral_phrase = rng.choice(NEUTRAL_PHRASES[is_english].split("|"))
        if rng.random() < 0.3:
            clauses.insert(0, neutral_phrase)
        text = ". ".join(clauses) + "." if is_english else "，".join(clauses)
        rating = max(1, 5 - round(4 * sum(complaint_flags) / len(complaint_flags) * rng.uniform(0.3, 1.2)))
        if not is_english and rng.random() < 0.05:
            text = rng.choice([DUPLICATE_TEXT, "此用户未填写评价内容", "此用户未填写评价内容", "👍👍👍", ""])
            rating = 5
        follow_up_phrase = _sample_phrase(rng, product_topics[0], is_english=False, is_complaint=rng.random() < 0.6)
        has_follow_up = rng.random() < 0.04 and (review_date - START_DATE).days < DAY_COUNT - 14
        follow_up = f"用了两周，{follow_up_phrase}" if has_follow_up else ""
        yield Review(review_id, product, variant, review_date, rating, text, follow_up)


def write_dumps(output_directory: Path, scale: float = 1) -> None:
    """Write one dump for each platform. `scale` multiplies the review counts."""
    output_directory.mkdir(parents=True, exist_ok=True)
    end_date = START_DATE + timedelta(DAY_COUNT - 1)
    for source, review_count, encoding in (("jd", 5000, "utf-8-sig"), ("tmall", 2000, "gb18030")):
        with (output_directory / f"synthetic-{source}-{end_date}.csv").open("w", encoding=encoding, newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["评论ID", "商品ID", "规格", "评论时间", "评分", "评论内容", "追评", "追评时间"])
            for review in generate_reviews(source, int(review_count * scale)):
                follow_up_date = review.review_date + timedelta(14) if review.follow_up else ""
                writer.writerow([*vars(review).values(), follow_up_date])
    with (output_directory / f"synthetic-amazon-{end_date}.jsonl").open("w", encoding="utf-8") as file:
        for review in generate_reviews("amazon", int(500 * scale)):
            record = {
                "review_id": f"A{review.review_id}",
                "asin": review.product,
                "style": review.variant,
                "review_date": str(review.review_date),
                "overall": review.rating,
                "reviewText": review.text,
            }
            file.write(json.dumps(record) + "\n")


if __name__ == "__main__":
    write_dumps(Path(sys.argv[1]))
