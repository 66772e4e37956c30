"""Conversion of sheet or CSV rows into records: header detection and field count validation."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice

from absa_jobs.ingestion.readers.header_words import is_column_name
from absa_jobs.ingestion.readers.headers import KNOWN_HEADERS, normalize_header
from absa_jobs.ingestion.readers.records import MalformedRecord, Record, UnreadableFileError

SAMPLE_ROWS = 60
_TOTAL_LABEL = r"(?:grand |sub)?totals?|sum|gesamt|summe|jumlah|toplam|итого|[合总總共小][计計]|汇总|總數|总数|共"
_AVERAGE_LABEL = r"average|avg|mean|平均[分值]?|均值"
_SUMMARY_CELL = re.compile(
    rf"(?:(?:(?P<total>{_TOTAL_LABEL})|{_AVERAGE_LABEL}|count|number|of|reviews?|rows?|records?|ratings?|stars?"
    r"|评[论价分]|记录|数据|[条條行个数分])|[\d\s.,:：%/()（）=-])*+",
    re.IGNORECASE,
)
_match_summary_label = re.compile(rf"{_TOTAL_LABEL}|{_AVERAGE_LABEL}", re.IGNORECASE).match


def score_header(rows: Sequence[list[str]], columns: Mapping[str, str]) -> tuple[int, float, int]:
    """Detect the header among `rows`.

    Return its number of known names, the ratio of rows that have the modal width (0 if that is 1), and its index.
    """
    if not any(map(any, rows)):
        return 0, 0, 0
    known_headers = KNOWN_HEADERS | {normalize_header(header) for header in columns.values() if header}
    width, width_ratio = _compute_modal_width(rows)
    match_counts = [
        len(known_headers.intersection(normalize_header(cell) for cell in row if len(cell) < 80)) for row in rows
    ]
    if not any(match_counts):
        match_counts = [_count_column_names(row) for row in rows]
    # The rows above the first one that is more than half populated are titles.
    table_start = next((index for index, row in enumerate(rows) if sum(map(bool, row)) * 2 > width), 0)

    if (
        len(rows[0]) == width == 2
        and not rows[0][0]
        and rows[0][1]
        and all(row[0].isdigit() for row in rows[1:3] if row)
    ):
        # pandas writes this header for a frame of one column, above the index.
        table_start = 0

    def rank_row(index: int) -> tuple[int, bool, int]:
        # A single known name below `table_start` is review text, not a header.
        is_candidate = index <= table_start or match_counts[index] > 1
        return match_counts[index] if is_candidate else 0, index == table_start, -index

    header_index = max(range(len(rows)), key=rank_row)
    if width == 1 and not match_counts[header_index]:
        header_index = next((index for index, count in enumerate(match_counts[:4]) if count), header_index)
    elif (
        header_index < table_start
        and match_counts[header_index] == 1
        and width_ratio > 0.9
        and len(rows[header_index]) != width
    ):
        header_index = table_start
    return match_counts[header_index], width_ratio if width > 1 else 0.0, header_index


def _count_column_names(row: list[str]) -> int:
    """Return the number of distinct cells in `row` that consist of header words, or 0 if they are a minority."""
    cells = {cell for cell in row if cell}
    name_count = sum(len(cell) < 80 and is_column_name(cell) for cell in cells)
    return name_count if 2 * name_count > len(cells) > 1 else 0


def _compute_modal_width(rows: Sequence[list[str]]) -> tuple[int, float]:
    """Return the most frequent field count among the non-empty `rows`, and the ratio of them that have it."""
    width_counts = Counter(len(row) for row in rows if any(row))
    modal_width = max(width_counts, key=lambda width: (width_counts[width], width))
    return modal_width, width_counts[modal_width] / width_counts.total()


def parse_tabular_records(
    rows: Iterable[list[str]], columns: Mapping[str, str], separator: str = ","
) -> Iterator[Record]:
    """Yield the header as a record of empty cells, then one record per row.

    A positional name (`#N`) in `columns` means that `rows` has no header row.
    """
    rows = iter(rows)
    sample = list(islice(rows, SAMPLE_ROWS))
    if not any(map(any, sample)):
        raise UnreadableFileError("is empty.")
    header_row: list[str] = []
    if any(header[:1] == "#" and header[1:].isdigit() for header in columns.values()):
        headers = _deduplicate_headers([""] * _compute_modal_width(sample)[0])
    else:
        header_index = score_header(sample, columns)[2]
        header_row = _strip_cells(sample[header_index])
        sample = sample[header_index + 1 :]
        headers = _deduplicate_headers(header_row)
    yield dict.fromkeys(headers, "")
    width = len(headers)
    # Trailing separators in the header row are optional in the data rows.
    min_width = max((position for position, name in enumerate(header_row, 1) if name), default=width)
    # An extra empty field indicates a shifted row, unless it is the modal layout of this file's rows.
    max_width = max(width, _compute_modal_width(sample)[0]) if any(map(any, sample)) else width
    for row in _blank_total_rows(chain(sample, rows), width):
        first_cell = row[0].strip() if row else ""
        is_blank = not first_cell and not "".join(row).strip()
        is_repeated_header = header_row[:1] == [first_cell] and header_row == _strip_cells(row)
        if is_blank or is_repeated_header:
            yield None
        elif width == 1 and len(row) > 1:
            # In a single-column file, a separator is punctuation in the text.
            yield {headers[0]: separator.join(row)}
        elif not min_width <= len(row) <= max_width or "".join(row[width:]).strip():
            yield MalformedRecord(f"{len(row)} fields where the header has {width}", separator.join(row))
        else:
            yield dict(zip(headers, row, strict=False))


def _blank_total_rows(rows: Iterable[list[str]], width: int) -> Iterator[list[str]]:
    """Yield `rows`, with an empty row in place of each total or average that follows the last review."""
    pending_rows: list[list[str]] = []
    blank_count = 0
    for row in rows:
        first_cell = (row[0] or next(filter(None, row), "")).lstrip() if row else ""
        if _match_summary_label(first_cell) and len(pending_rows) < SAMPLE_ROWS and _is_total_row(row, width):
            pending_rows += [[]] * blank_count + [row]
            blank_count = 0
        elif not pending_rows:
            yield row
        elif not first_cell and blank_count < 2**20:
            blank_count += 1
        else:
            yield from [*pending_rows, *[[]] * blank_count, row]
            pending_rows = []
            blank_count = 0
    yield from [[]] * (len(pending_rows) + blank_count)


def _is_total_row(row: list[str], width: int) -> bool:
    """Return whether `row` has only a label such as "Total" and numbers. "Average" with whole stars is a review."""
    text = " ".join(row)
    match = _SUMMARY_CELL.fullmatch(text) if len(text) < 200 else None
    if match is None:
        return False
    has_number = re.search(r"\d", text) is not None
    return (has_number or width > 1) if match["total"] else re.search(r"\d[.,]\d*[1-9]", text) is not None


def _strip_cells(row: list[str]) -> list[str]:
    return [value.strip() for value in row]


def _deduplicate_headers(header_row: list[str]) -> list[str]:
    """Return `header_row` with `#N`, the 1-based position, appended to each empty or repeated name."""
    headers: list[str] = []
    for position, name in enumerate(header_row, 1):
        headers.append(name if name and name not in headers else f"{name}#{position}")
    return headers
