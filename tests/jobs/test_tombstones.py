"""Tests of which incoming rows and malformed records count as a version of an erased review."""

import json
from datetime import date

import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from absa_jobs.storage.hashing import hash_values
from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.fingerprints import StoredRecord
from absa_jobs.warehouse.tombstones import TombstoneIndex
from absa_schemas.tables import CLEANED_SCHEMA, QUARANTINE

TEXT = "包装很差，独角兽的角也断了,客服一直不回消息"
ERASED = {"review_id": "R9", "product_id": "P1", "review_date": date(2026, 10, 1), "text": TEXT}
NO_ID = {"review_id": None}
SHORT = NO_ID | {"text": "包装很差"}
GLOBAL_ID = {"review_id": "R2XK91LQ07ZD"}
NEXT_DAY = {"review_date": date(2026, 10, 2)}
EDITED = {"text": "后来换了一个新的"}


def build_review(key, **changes):
    row = ERASED | {"review_key": key, "dump_id": f"dump of {key}", "record_number": 3, "flags": []} | changes
    return row | {"text_hash": hash_values(row["text"])}


def build_malformed(raw, dump_id="later"):
    return {
        "quarantine_id": dump_id,
        "review_key": "shared in format 1",
        "reasons": ["malformed"],
        "raw_record": json.dumps({"raw": raw, "text": ""}),
        "dump_id": dump_id,
        "record_number": 3,
    }


def build_index(record):
    """Return the index of a commit in which `record` is erased, after a JSON round trip."""
    return TombstoneIndex(Commit(tombstones=json.loads(json.dumps([record.fingerprint.to_dict()]))))


def erase_review(**changes):
    return build_index(StoredRecord.from_review(build_review("erased", **changes), "jd"))


def match_reviews(index, source, *rows):
    return index.match_reviews(pa.Table.from_pylist(list(rows), CLEANED_SCHEMA), source).tolist()


def match_malformed(index, raw, source="jd"):
    return index.match_quarantine(pa.Table.from_pylist([build_malformed(raw)], QUARANTINE), source).item()


@pytest.mark.parametrize(
    ("erased", "incoming", "source", "expected"),
    [
        pytest.param({}, {}, "other", True, id="other source name"),
        pytest.param({}, NEXT_DAY, "jd", True, id="other time zone"),
        pytest.param({}, {"review_date": date(2026, 1, 10)}, "jd", True, id="other date order"),
        pytest.param({}, {"product_id": "P7"}, "jd", True, id="renumbered product"),
        pytest.param({}, NO_ID, "jd", True, id="export without ids"),
        pytest.param({"text": f"太失望了\n{TEXT}"}, NO_ID, "jd", True, id="export without titles"),
        pytest.param({}, EDITED | {"review_date": None}, "jd", True, id="edit without a date"),
        pytest.param(GLOBAL_ID, GLOBAL_ID | EDITED, "other", True, id="edit with a global id"),
        pytest.param(NO_ID, NO_ID, "other", True, id="no id, other source name"),
        pytest.param(SHORT, SHORT, "other", True, id="short text of the same product and date"),
        pytest.param({}, NO_ID | EDITED | {"dump_id": "dump of erased"}, "other", True, id="other text column"),
        pytest.param({}, {"review_id": "R10"}, "jd", False, id="same text, other id"),
        pytest.param({}, EDITED | {"product_id": "P2"}, "jd", False, id="same id, other product"),
        pytest.param({}, EDITED, "other", False, id="same id, other shop"),
        pytest.param({}, EDITED | NEXT_DAY, "jd", False, id="ids that restart"),
        pytest.param(NO_ID, NO_ID, "jd", False, id="same text, other author"),
        pytest.param(NO_ID, NO_ID | NEXT_DAY, "other", False, id="same text, other date"),
        pytest.param(NO_ID, NO_ID | {"product_id": "P2"}, "other", False, id="same text, other product"),
        pytest.param(SHORT, SHORT | {"review_date": None}, "other", False, id="short text alone"),
        pytest.param({"flags": ["copy_paste"]}, NO_ID, "other", False, id="copy-paste text"),
        pytest.param({"parent_key": "parent"}, {"dump_id": "dump of erased"}, "jd", False, id="parent of follow-up"),
    ],
)
def test_row_with_another_key_matches_only_the_same_review(erased, incoming, source, expected):
    assert match_reviews(erase_review(**erased), source, build_review("incoming", **incoming)) == [expected]


def test_new_follow_up_matches_with_its_review():
    follow_up = build_review("follow-up", parent_key="incoming", **EDITED, **NEXT_DAY)
    other_follow_up = follow_up | {"review_key": "other", "parent_key": "other parent", "review_id": "R10"}
    rows = (follow_up, build_review("incoming"), other_follow_up)
    assert match_reviews(erase_review(), "other", *rows) == [True, True, False]


@pytest.mark.parametrize(
    ("erased", "raw", "expected"),
    [
        ({}, f"R9,P1,1,2026-10-01,{TEXT},多", True),
        ({}, f"R9\t{TEXT.replace('，', '&#65292;<br>')}\t多", True),
        ({}, "R9,P1,1,2026/10/1,从没见过的,修改", True),
        ({}, json.dumps({"review_id": "R9", "text": TEXT})[:-1], True),
        ({}, json.dumps({"review_id": "R9", "text": TEXT[:7]})[:-2], True),
        ({}, f"{{'review_id': 'R9', 'text': '{TEXT[:7]}", True),
        ({}, TEXT, True),
        ({"text": f"{TEXT}\n第二行也写了很多很多的字"}, '第二行也写了很多很多的字",多', True),
        ({"text": f"{TEXT}，电话[phone]"}, f"{TEXT}，电话13800138000,多", True),
        (NO_ID, f"P1,1,2026-10-01,{TEXT},多", True),
        (NO_ID, json.dumps({"text": TEXT[:16]})[:-2], True),
        (SHORT, "P1,1,2026-10-01,包装很差,多", True),
        ({}, f"R10,P1,1,2026-10-01,{TEXT},多", False),
        ({}, "R9,P2,1,2026-10-01,另一个商品的评论,多", False),
        ({}, "R9,P1,1,2026-10-02,另一天的评论,多", False),
        ({}, "R90,P1,1,2026-10-01,另一条评论,多", False),
        ({"review_id": "5"}, "R10,P1,5,2026-10-01,另一条评论,多", False),
        (NO_ID, f"P2,1,2026-10-01,{TEXT},多", False),
        (NO_ID, f"P1,1,2026-10-02,{TEXT},多", False),
        (NO_ID, f"P1,1,2026-10-01,{TEXT[:16]}但是后面写的完全不一样,多", False),
        (SHORT, "P1,1,2026-10-01,包装很差劲,多", False),
        ({}, "", False),
    ],
)
def test_malformed_record_matches_only_the_same_review(erased, raw, expected):
    assert match_malformed(erase_review(**erased), raw) is expected


def test_erased_malformed_record_matches_its_copy_and_its_correction():
    raw = f"R9,P1,1,2026-10-01,{TEXT}"
    index = build_index(StoredRecord.from_quarantine(build_malformed(raw, "first"), "jd"))
    assert match_malformed(index, raw, "other")
    assert not match_malformed(index, raw.replace("R9", "R10"))
    rows = [build_review("key", **changes) for changes in ({}, NO_ID, EDITED, {"review_id": "R10"})]
    assert [match_reviews(index, "jd", row) for row in rows] == [[True], [True], [True], [False]]


@given(st.text(), st.text())
def test_arbitrary_text_matches_with_its_id_and_never_with_another(text, suffix):
    assume("R9" not in text + suffix)
    index = erase_review(text=text)
    assert match_malformed(index, f"R9,P1,2026-10-01,{text},{suffix}")
    assert not match_malformed(index, f"R10,P1,2026-10-01,{text},{suffix}")
