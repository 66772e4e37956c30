"""Conversion of category labels such as DISPLAY#QUALITY to natural-language encoder input."""

import re

from absa_models.text.language import HAN

_HAN_PATTERN = re.compile(f"[{HAN}]")

# The entities and attributes of SemEval 2016's phone and camera datasets, then the bundled models' categories.
_CHINESE_NAMES = {
    "battery": "电池", "camera": "相机", "connectivity": "连接", "cpu": "处理器", "design_features": "设计",
    "display": "屏幕", "focus": "对焦", "general": "整体", "hard_disc": "存储", "hardware": "硬件",
    "keyboard": "按键", "lens": "镜头", "memory": "内存", "miscellaneous": "其他", "multimedia_devices": "多媒体",
    "operation_performance": "性能", "os": "系统", "phone": "手机", "photo": "照片", "portability": "便携性",
    "ports": "接口", "power_supply": "电源", "price": "价格", "quality": "质量", "software": "软件",
    "support": "售后", "usability": "易用性", "warranty": "保修",
    "appearance": "外观", "authenticity": "真伪", "effect": "功效", "experience": "使用体验", "freshness": "新鲜度",
    "ingredients": "成分", "logistics": "物流", "other": "其他", "overall": "整体", "packaging": "包装",
    "service": "服务", "size": "尺寸", "smell": "气味",
}  # fmt: skip


def verbalize_category(category: str | None, text: str) -> str:
    """Return `category` as words. None is "overall", the whole product.

    If `text` contains Han characters, the labels in `_CHINESE_NAMES` are translated.
    """
    components = (category or "overall").lower().split("#")
    if _HAN_PATTERN.search(text):
        components = [_CHINESE_NAMES.get(component, component) for component in components]
    return " ".join(components).replace("_", " ")
