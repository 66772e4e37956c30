"""The resolution of the keys and review ids that `absa forget` is given. Each must name exactly one review."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from absa_jobs.warehouse.commits import Commit
from absa_jobs.warehouse.erasure_search import ErasureSearch
from absa_jobs.warehouse.fingerprints import Fingerprint, StoredRecord, hash_identifier
from absa_jobs.warehouse.tombstones import TombstoneIndex

_MAX_LISTED_REVIEWS = 10


@dataclass(frozen=True)
class ErasureRequest:
    keys: Sequence[str] = ()
    """Values of `review_key` or `quarantine_id`."""
    review_ids: Sequence[str] = ()
    source: str | None = None
    product_id: str | None = None

    def is_in_scope(self, fingerprint: Fingerprint) -> bool:
        """Return whether `fingerprint` has the requested source and product, as far as those are set."""
        has_source = self.source in (None, fingerprint.source)
        product_hashes = (fingerprint.product_id, *fingerprint.identifiers)
        return has_source and (self.product_id is None or hash_identifier(self.product_id) in product_hashes)


@dataclass
class ResolvedRequest:
    records: list[StoredRecord] = field(default_factory=list)
    already_erased: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One message for each key or id that names no review, or several."""


def resolve_request(request: ErasureRequest, search: ErasureSearch) -> ResolvedRequest:
    """Return the records that `request` names."""
    tombstones = TombstoneIndex(search.head)
    records = [*search.find_reviews(review_key=request.keys, review_id=request.review_ids), *search.quarantined_records]
    known_keys = tombstones.keys | {key for record in search.head_files for key in record.fingerprint.keys}
    current_keys = search.find_current_keys([key for key in request.keys if key not in known_keys])
    if current_keys:
        records += search.find_reviews(review_key=current_keys.values())
    records_by_name = defaultdict[str, list[StoredRecord]](list)
    for record in records:
        for name in _list_names(record.fingerprint) if request.is_in_scope(record.fingerprint) else ():
            records_by_name[name].append(record)
    tombstones_by_name = defaultdict[str, list[Fingerprint]](list)
    for fingerprint in filter(request.is_in_scope, tombstones.fingerprints):
        for name in _list_names(fingerprint):
            tombstones_by_name[name].append(fingerprint)

    resolved = ResolvedRequest()

    def resolve_name(description: str, matches: list[StoredRecord], was_erased: bool, is_unique: bool) -> None:
        reviews = [] if is_unique else _select_distinct_reviews(matches, search.head, tombstones)
        if len(reviews) + was_erased > 1:
            resolved.errors.append(_format_ambiguity(description, reviews, was_erased))
        elif matches:
            resolved.records += matches
        elif was_erased:
            resolved.already_erased.append(description)
        else:
            resolved.errors.append(_format_not_found(description, request))

    for key in dict.fromkeys(request.keys):
        matches = records_by_name[key] + records_by_name[current_keys.get(key, "")]
        if not (matches or request.source or request.product_id):
            matches = search.find_labels(key)
        was_erased = key in tombstones.keys or key in tombstones_by_name
        # In format 1, the Nth malformed record of every dump has the same key.
        is_unique = not any(record.fingerprint.is_malformed for record in matches)
        resolve_name(f"the key {key}", matches, key in tombstones_by_name if matches else was_erased, is_unique)
    for review_id in dict.fromkeys(request.review_ids):
        name = hash_identifier(review_id)
        matches = records_by_name[name]
        erased = [fingerprint for fingerprint in tombstones_by_name[name] if not fingerprint.is_follow_up]
        # A cell of a malformed record may be another kind of id, so it counts only if no parsed record has the id.
        matches = [record for record in matches if not record.fingerprint.is_malformed] or matches
        resolve_name(f"the review id {review_id}", matches, bool(erased), is_unique=False)
    return resolved


def describe_record(record: StoredRecord) -> str:
    """Return one line that identifies `record` without its text, since terminals and schedulers keep logs."""
    fingerprint = record.fingerprint
    attributes = {
        "source": fingerprint.source,
        "id": record.fields.get("review_id"),
        "product": record.fields.get("product_id"),
        "date": fingerprint.review_date,
    }
    if record.content:
        kind = "quarantined record"
        attributes["quarantine_id"] = fingerprint.keys[1]
        attributes["record"] = f"{fingerprint.record_number} of {record.fields['source_file']}"
    elif fingerprint.dump_id:
        kind = "follow-up" if fingerprint.is_follow_up else "review"
    else:
        kind = "labelled review"
    details = [f"{name} {value}" for name, value in attributes.items() if value]
    return f"{fingerprint.keys[0]}  {', '.join([kind, *details])}"


def _list_names(fingerprint: Fingerprint) -> set[str]:
    """Return the keys and the hashed ids by which a request can name `fingerprint`."""
    return {*fingerprint.keys, fingerprint.review_id, *fingerprint.identifiers} - {""}


def _select_distinct_reviews(
    records: Sequence[StoredRecord], head: Commit, tombstones: TombstoneIndex
) -> list[StoredRecord]:
    """Return one of `records` for each review that they are versions of, unless it is in `tombstones`."""
    reviews: list[StoredRecord] = []
    remaining = sorted(records, key=lambda record: record.fingerprint.is_follow_up)
    remaining = [record for record in remaining if not tombstones.match_record(record)]
    while remaining and len(reviews) <= _MAX_LISTED_REVIEWS:
        index = TombstoneIndex.create_empty(head)
        versions = remaining[:1]
        reviews += versions
        while versions:
            for version in versions:
                index.add_fingerprint(version.fingerprint)
            remaining = [record for record in remaining if record not in versions]
            versions = [record for record in remaining if index.match_record(record)]
    return reviews


def _format_ambiguity(description: str, reviews: Sequence[StoredRecord], was_erased: bool) -> str:
    lines = [f"  {describe_record(record)}" for record in reviews[:_MAX_LISTED_REVIEWS]]
    if len(reviews) > _MAX_LISTED_REVIEWS:
        lines.append("  and more")
    if was_erased:
        lines.append("  and one that is already erased")
    remedy = "Pass its key or its quarantine_id, or select it with --source or --product-id:"
    return "\n".join([f"several reviews have {description}, so none was erased. {remedy}", *lines])


def _format_not_found(description: str, request: ErasureRequest) -> str:
    scope = "".join(
        f" of the {name} {value}"
        for name, value in (("product", request.product_id), ("source", request.source))
        if value
    )
    return f"no stored review{scope} has {description}. Find its review_key with `absa query`."
