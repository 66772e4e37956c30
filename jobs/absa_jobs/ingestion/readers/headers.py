"""The column names that dumps use for each field."""

import re
import unicodedata
from functools import lru_cache

_ALIASES_BY_FIELD = {
    "text": "text review_text review_body review_content rate_content comment_data comment_text comment_content "
    "user_review customer_review "
    "verified_reviews 评论内容 评价内容 評論內容 評價內容 初评 初评内容 首次评价 content contents body review comment "
    "reviews.text reviews comments 评论 评价 評論 評價 内容 內容 正文 买家评论 用户评论 用户评价",
    "title": "review_title review_headline headline summary title reviews.title 评论标题 评价标题",
    "review_id": "review_id comment_id rate_id 评论id 评价id 评论编号 评价编号 id",
    "product_id": "product_id asin reference_id item_id sku_id goods_id auction_num_id product_handle 商品id 产品id "
    "商品编号 宝贝id sku parent_asin product product_name 商品名称 商品",
    "variant": "variant variation auction_sku sku_info product_color product_size style color colour size "
    "规格 商品规格 商品属性 颜色 尺码 款式",
    "rating": "rating star_rating overall review_score comment_score review_rating user_rating "
    "reviews.rating score stars star "
    "评分 評分 星级 打分 评价星级 评论星级",
    "review_date": "review_date review_creation_date creation_time unix_review_time rate_date comment_date "
    "comment_time created_at create_time 初评时间 评论时间 评价时间 评论日期 评价日期 評論時間 创建时间 "
    "发布时间 timestamp review_time reviews.date date datetime time 日期 时间 時間",
    "updated_at": "updated_at update_time modified_at last_modified edited_at 更新时间 修改时间",
    "author": "reviewer_id user_id customer_id author_id buyer_id 用户id 会员id author reviewer_name reviewer "
    "user_name display_user_nick user_nick nickname profile_name user 用户昵称 用户名 昵称 买家 会员 用户",
    "follow_up": "follow_up after_user_comment.content append_comment.content append_comment "
    "追评 追评内容 追加评论 追加评价 追評",
    "follow_up_date": "follow_up_date after_user_comment.created after_user_comment.creation_time "
    "append_comment.comment_time 追评时间 追评日期 追加时间 追評時間",
}


@lru_cache(4096)
def normalize_header(header: str) -> str:
    """Return `header` in a form that is equal for `Review ID`, `review_id` and `reviewId`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header).lower())


HEADERS_BY_FIELD = {
    field: [normalize_header(name) for name in names.split()] for field, names in _ALIASES_BY_FIELD.items()
}
"""The normalized headers of each field, in descending order of priority."""
KNOWN_HEADERS = frozenset(name for names in HEADERS_BY_FIELD.values() for name in names)
