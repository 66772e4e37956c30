"""The unlabelled corpus for distillation: review texts, cleaned in the same way as by `absa run`."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from itertools import islice

from absa_jobs.analysis.connection import open_connection
from absa_jobs.config import Config, SourceConfig
from absa_jobs.ingestion.cleaning.fields import extract_fields
from absa_jobs.ingestion.readers.dumps import read_dump, resolve_source
from absa_jobs.ingestion.readers.file_discovery import find_dump_files
from absa_jobs.ingestion.readers.records import UnreadableFileError
from absa_jobs.storage.hashing import hash_values
from absa_jobs.storage.location import Location
from absa_jobs.text.normalization import build_review_text, is_placeholder
from absa_jobs.text.pii import mask_pii
from absa_jobs.warehouse.catalog import Warehouse
from absa_models.text.language import detect_languages
from absa_schemas.errors import AbsaError

_MAX_TEXT_LENGTH = 2000
_CHUNK_SIZE = 100_000
_WAREHOUSE_TEXTS_SQL = f"""
select distinct text from reviews where status in ('scored', 'unsupported_language')
  and length(text) <= {_MAX_TEXT_LENGTH} and ($source is null or source = $source)
  and list_contains($languages, language) order by hash(text) limit $max_count
"""


def load_review_texts(
    config: Config, inputs: Sequence[str], languages: list[str], max_count: int, source: str | None = None
) -> list[str]:
    """Return up to `max_count` distinct texts from the dumps in `inputs`, or from the warehouse if there are none.

    The sample is deterministic for the same reviews.
    """
    if not inputs:
        if not config.warehouse:
            raise AbsaError("no reviews to train on. Pass dump files or --warehouse.")
        parameters = {"languages": languages, "max_count": max_count, "source": source}
        with open_connection(Warehouse.open(config.warehouse, must_exist=True)) as connection:
            rows = connection.execute(_WAREHOUSE_TEXTS_SQL, parameters).fetchall()
        return [mask_pii(text) for (text,) in rows]
    sampled_texts: list[str] = []
    for file in find_dump_files(inputs, Location.parse(config.warehouse) if config.warehouse else None):
        source_config = config.sources.get(source or resolve_source(file, config), SourceConfig())
        for texts in _read_text_chunks(file, source_config):
            matching_texts = (
                text for text, language in zip(texts, detect_languages(texts), strict=True) if language in languages
            )
            sampled_texts = nsmallest(max_count, {*sampled_texts, *matching_texts}, key=hash_values)
    return sampled_texts


def _read_text_chunks(file: Location, source_config: SourceConfig) -> Iterator[list[str]]:
    """Yield the cleaned and masked review and follow-up texts of `file`, `_CHUNK_SIZE` records at a time."""
    try:
        with read_dump(file, source_config) as (_, columns, records):
            while chunk := list(islice(filter(None, records), _CHUNK_SIZE)):
                fields = extract_fields(chunk, columns)
                texts = [text for text, _ in map(build_review_text, fields.title, fields.text, strict=True)]
                texts += [build_review_text("", follow_up)[0] for follow_up in fields.follow_up]
                yield [
                    mask_pii(text) for text in texts if 0 < len(text) <= _MAX_TEXT_LENGTH and not is_placeholder(text)
                ]
    except UnreadableFileError as error:
        raise AbsaError(f"{file.name} {error}") from None
