"""Detection of a first row that is a review and not a header."""

import re
from collections.abc import Mapping

from absa_jobs.ingestion.cleaning.ratings import is_rating
from absa_jobs.ingestion.readers.column_candidates import rank_candidates
from absa_jobs.ingestion.readers.column_values import ColumnSample, is_number_or_flag, is_url
from absa_jobs.ingestion.readers.header_words import is_column_name
from absa_jobs.ingestion.readers.headers import KNOWN_HEADERS, normalize_header
from absa_jobs.ingestion.readers.records import UnreadableFileError

_POSITION_SUFFIX = re.compile(r"#\d+$")
_SENTENCE_PUNCTUATION = re.compile(r"[，。！!]|[,.] |\.$")


def check_header_row(samples: Mapping[str, ColumnSample]) -> None:
    """Raise `UnreadableFileError` if the headers of `samples` resemble the values below them more than column names."""
    cells = {header: _POSITION_SUFFIX.sub("", header) for header in samples}
    named_cells = list(filter(None, cells.values()))
    if named_cells == [str(index) for index in range(len(named_cells))] and named_cells:
        # pandas numbers the columns of a frame that has no names.
        return
    name_count = sum(map(_is_column_name, cells.values()))
    if name_count * 2 > len(cells):
        return
    value_count = sum(_is_value(cell, samples[header]) for header, cell in cells.items() if cell)
    # Headers in an unknown language are evident only from a word above a column of numbers or dates.
    has_typed_column = any(
        cell and not samples[header].has_words and samples[header].values for header, cell in cells.items()
    )
    has_header = value_count < name_count or (not value_count and has_typed_column)
    if not has_header:
        raise UnreadableFileError(
            "seems to have no header, because its first row looks like a review.\n"
            f"If so, give the columns' positions, as in {_suggest_positions(samples)}. "
            "If not, use --column text=HEADER."
        )


def _is_column_name(cell: str) -> bool:
    # A rating such as "stars 5" also consists of header words.
    return normalize_header(cell) in KNOWN_HEADERS or (is_column_name(cell) and not is_rating(cell))


def _is_value(cell: str, sample: ColumnSample) -> bool:
    """Return whether `cell` has the type of the values in `sample`."""
    if _is_column_name(cell):
        return False
    cell_sample = ColumnSample([cell])
    if cell in sample.values or "**" in cell or is_url(cell) or cell_sample.has_full_dates:
        return True
    if is_number_or_flag(cell) or cell_sample.has_ratings:
        return not sample.has_words
    # A survey's header is a question.
    is_sentence = cell_sample.mean_word_count >= 8 or _SENTENCE_PUNCTUATION.search(cell) is not None
    return is_sentence and sample.mean_word_count >= 2 and not cell.endswith(("?", "？"))


def _suggest_positions(samples: Mapping[str, ColumnSample]) -> str:
    """Return `--column` options for the text, and for the rating and date if their values are evident."""
    # The first row is a sample too, and the only one if an unquoted separator gives it more fields than the others.
    numbered_samples = {
        f"#{position}": ColumnSample([_POSITION_SUFFIX.sub("", header), *sample.values])
        for position, (header, sample) in enumerate(samples.items(), 1)
    }
    text_headers = [candidate.header for candidate in rank_candidates("text", numbered_samples)]
    text_header = max(text_headers or numbered_samples, key=lambda header: numbered_samples[header].mean_word_count)
    options = [f"--column text={text_header}"]
    del numbered_samples[text_header]
    options += [f"--column rating={match.header}" for match in rank_candidates("rating", numbered_samples)[:1]]
    date_headers = [header for header, sample in numbered_samples.items() if sample.has_full_dates]
    date_headers.sort(key=lambda header: numbered_samples[header].is_single_day)
    options += [f"--column review_date={header}" for header in date_headers[:1]]
    return " ".join(options)
