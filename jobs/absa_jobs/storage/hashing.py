"""Content hashes. Keys are hashes, so equal key ranges divide any table into buckets of similar size."""

import hashlib
import re
import unicodedata

import pyarrow.compute as pc

from absa_jobs.storage.location import Location


def hash_values(*values: object) -> str:
    """Return a 24-digit hexadecimal digest of the string forms of `values`."""
    return hashlib.blake2b("\x1f".join(map(str, values)).encode(), digest_size=12).hexdigest()


def hash_file(file: Location) -> str:
    """Return the first 20 hexadecimal digits of the SHA-256 digest of `file`."""
    hasher = hashlib.sha256()
    with file.open() as stream:
        while block := stream.read(8 * 2**20):
            hasher.update(block)
    return hasher.hexdigest()[:20]


def hash_normalized_text(text: str) -> str:
    """Return a digest of `text` that ignores case, character width, whitespace and punctuation."""
    return hash_values(re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold()) or text)


def build_bucket_filter(column: str, bucket_index: int, bucket_count: int) -> pc.Expression:
    """Return a filter for the rows whose digest in `column` is in bucket `bucket_index` of `bucket_count`."""
    lower_bound = _compute_bucket_start(bucket_index, bucket_count)
    upper_bound = _compute_bucket_start(bucket_index + 1, bucket_count)
    return (pc.field(column) >= lower_bound) & (pc.field(column) < upper_bound)


def _compute_bucket_start(bucket_index: int, bucket_count: int) -> str:
    """Return the lowest digest prefix of a bucket. After the last bucket it is "g", which sorts after every digest."""
    return f"{bucket_index * 16**6 // bucket_count:06x}" if bucket_index < bucket_count else "g"
