"""A reader for Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import IO

from python_calamine import CalamineError, CalamineWorkbook

from absa_jobs.config import SourceConfig
from absa_jobs.ingestion.readers.limits import build_column_count_error, check_expansion
from absa_jobs.ingestion.readers.records import (
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    MAX_WORKBOOK_BYTES,
    Record,
    UnreadableFileError,
    format_cell,
)
from absa_jobs.ingestion.readers.streams import DECOMPRESSION_ERRORS
from absa_jobs.ingestion.readers.tabular import SAMPLE_ROWS, parse_tabular_records, score_header

_MAX_SHEET_CELLS = 32_000_000
_MAX_UNCHECKED_BYTES = 2**30
_DISTANT_REFERENCE = re.compile(rb' r="(?:[A-Z]{2}|[A-Z]\d{8})')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]{0,200}?r="([A-Z]{1,9})(\d{1,12})"[^<>]{0,200}(?<!/)>')
_SHARED_STRING_CELL = re.compile(rb't="s"[^<>]{0,200}>\s*<(?:\w+:)?v>(\d{1,9})<')


def parse_workbook(stream: IO[bytes], settings: SourceConfig) -> Iterator[Record]:
    """Yield the header and the records of the sheet that `settings` names, or of the only one with reviews."""
    content = stream.read(MAX_WORKBOOK_BYTES + 1)
    if len(content) > MAX_WORKBOOK_BYTES:
        raise UnreadableFileError(f"exceeds the workbook size limit of {MAX_WORKBOOK_BYTES >> 20} MB. Save it as CSV.")
    try:
        if content.startswith(b"PK"):
            _check_sheet_sizes(content)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        yield from parse_tabular_records(_read_rows(workbook, _select_sheet(workbook, settings)), settings.columns)
    except (CalamineError, *DECOMPRESSION_ERRORS) as error:
        raise UnreadableFileError(f"is corrupt, or is not a workbook ({error}).") from None


def _check_sheet_sizes(content: bytes) -> None:
    """Raise `UnreadableFileError` if a sheet of the .xlsx file `content` would not fit in memory.

    Calamine allocates every cell between the outermost filled ones and copies a shared string into each of its cells.
    A failed allocation aborts the process.
    """
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_expansion(len(content), sum(entry.file_size for entry in archive.infolist()))
        names = archive.namelist()
        shared_strings = b"".join(archive.read(name) for name in names if name.lower().endswith("sharedstrings.xml"))
        string_lengths = list(map(len, shared_strings.split(b"si>")[1::2]))
        for name in filter(re.compile(r"xl/worksheets/[^/]*\.xml").fullmatch, names):
            sheet = archive.read(name)
            if _DISTANT_REFERENCE.search(sheet):
                _check_sheet_area(sheet)
            if max(string_lengths, default=0) * sheet.count(b't="s"') > _MAX_UNCHECKED_BYTES:
                use_counts = Counter(map(int, _SHARED_STRING_CELL.findall(sheet)))
                copied_bytes = sum(length * use_counts[index] for index, length in enumerate(string_lengths))
                check_expansion(len(content), copied_bytes)


def _check_sheet_area(sheet: bytes) -> None:
    last_column, last_row = b"A", 1
    for match in _FILLED_CELL.finditer(sheet):
        if len(match[1]) > 1:
            last_column = max(last_column, match[1], key=lambda letters: (len(letters), letters))
        last_row = max(last_row, int(match[2]))
    column_count = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(last_column)))
    if max(column_count, 26) * last_row > _MAX_SHEET_CELLS:
        raise UnreadableFileError(
            f"has a sheet that extends to {last_column.decode()}{last_row}, which exceeds the limit of "
            f"{_MAX_SHEET_CELLS:,} cells. Delete the outlying cells, or save it as CSV."
        )


def _read_rows(workbook: CalamineWorkbook, sheet_name: str) -> Iterator[list[str]]:
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
    if sheet.width > MAX_COLUMNS:
        raise build_column_count_error()
    rows = (
        [value[:MAX_CELL_CHARACTERS] if type(value) is str else format_cell(value) for value in row]
        for row in (sheet.iter_rows() if sheet.height else ())
    )
    return dropwhile(lambda row: not any(row), rows)


def _select_sheet(workbook: CalamineWorkbook, settings: SourceConfig) -> str:
    sheet_names = [name for name in workbook.sheet_names if settings.sheet in (None, name)]
    if not sheet_names:
        raise UnreadableFileError(
            f"has no sheet {settings.sheet!r}. Its sheets are: {', '.join(workbook.sheet_names)}."
        )
    if len(sheet_names) > 1:
        samples = {name: list(islice(_read_rows(workbook, name), SAMPLE_ROWS)) for name in sheet_names}
        non_empty_sheets = [name for name, sample in samples.items() if sample]
        sheets_with_header = [name for name in non_empty_sheets if score_header(samples[name], settings.columns)[0]]
        sheet_names = sheets_with_header or non_empty_sheets or sheet_names[:1]
    if len(sheet_names) > 1:
        raise UnreadableFileError(
            f"has several sheets that could contain reviews: {', '.join(sheet_names)}. Select one with --sheet."
        )
    return sheet_names[0]
