"""CSV and TSV parsing. A stray quote affects only its own field, and a file that ends inside a quote is rejected."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice

from absa_jobs.ingestion.readers.limits import build_column_count_error
from absa_jobs.ingestion.readers.records import (
    MAX_CELL_CHARACTERS,
    MAX_COLUMNS,
    MAX_RECORD_CHARACTERS,
    UnreadableFileError,
    build_record_length_error,
)

SEPARATORS = ",\t;|\x01"
"""The last one is Hive's default."""

_SAMPLE_LINES = 200
_MAX_SAMPLE_CHARACTERS = 2**20
_MAX_REPARSED_LINES = 2_000_000
_match_typed_cell = re.compile(
    r'"?(?=\D*\d)(?:[\dA-Za-z_.:/+\-年月日]{1,40})(?: [\d:.+]{4,20}(?: ?[AP]M)?)?"?'
).fullmatch
"""Matches a number, a date or an id, which a line of prose does not consist of."""


def parse_delimited_rows(lines: Iterable[str], separator: str, is_sample: bool = False) -> Iterator[list[str]]:
    """Yield the rows in `lines`. Quotes that violate the CSV quoting rules are treated as literal text.

    If `is_sample` is true, `lines` are the start of a file, and may end inside a quoted field.
    """
    return _DelimitedParser(lines, separator, is_sample).iter_rows()


class _DelimitedParser:
    """The `csv` module's parser, with recovery from stray quotes that is based on the layout of the first rows."""

    def __init__(self, lines: Iterable[str], separator: str, is_sample: bool) -> None:
        csv.field_size_limit(MAX_RECORD_CHARACTERS + 1)
        self._separator = separator
        self._is_sample = is_sample
        self._lines = dropwhile(str.isspace, lines) if not is_sample else iter(lines)
        self._pending_lines = deque[str]()
        self._record_lines: list[str] = []
        self._first_line = ""
        self._record_length = 0
        self._reparsed_line_count = 0
        self._is_exhausted = False
        escaped_separator = re.escape(separator)
        self._field_pattern = re.compile(
            rf'"((?:[^"]++|"")*+)"(?:{escaped_separator}|\Z)|([^{escaped_separator}]*+)(?:{escaped_separator}|\Z)'
        )
        self._inspect_sample()

    def _inspect_sample(self) -> None:
        """Determine the field count of a row, and whether a CSV writer quoted the fields."""
        character_count = 0
        for line in islice(self._lines, _SAMPLE_LINES):
            self._pending_lines.append(line)
            character_count += len(line)
            if character_count > _MAX_SAMPLE_CHARACTERS:
                break
        # A non-strict reader accepts any quotes, and a line that has none is never misread.
        sample_lines = [line[:_MAX_SAMPLE_CHARACTERS] for line in self._pending_lines]
        self._sample_rows = [row for row in csv.reader(sample_lines, delimiter=self._separator) if any(row)]
        width_counts = Counter(map(len, self._sample_rows))
        self._width = max(width_counts, key=width_counts.__getitem__, default=1)
        if width_counts[self._width] == 1:
            self._width = max(map(len, self._sample_rows[:2]))
        self._has_quoted_fields = any(
            line.count('"') % 2 == 0 and self._split_line(line) != line.rstrip("\r\n").split(self._separator)
            for line in sample_lines
            if '"' in line and len(line) < MAX_CELL_CHARACTERS
        )

    def iter_rows(self) -> Iterator[list[str]]:
        separator, pending_lines, lines = self._separator, self._pending_lines, self._lines
        reader = self._create_reader()
        row_count = 0
        while (line := pending_lines.popleft() if pending_lines else next(lines, None)) is not None:
            row_count += 1
            has_quote = '"' in line
            if not has_quote and len(line) < MAX_COLUMNS:
                # A short line is within every limit.
                yield line.rstrip("\r\n").split(separator)
                continue
            self._record_length = len(line)
            if has_quote:
                self._record_lines = []
                self._first_line = line
                try:
                    row = next(reader)
                except csv.Error:
                    row = self._recover_row(None)
                    reader = self._create_reader()
                else:
                    if len(row) != self._width or len(self._record_lines) > 1:
                        row = self._recover_row(row)
                        reader = self._create_reader() if self._is_exhausted else reader
            else:
                row = line.rstrip("\r\n").split(separator, MAX_COLUMNS)
            if self._record_length > MAX_CELL_CHARACTERS or len(row) > MAX_COLUMNS:
                row = self._limit_row(row, is_header=row_count <= 2)
            yield row

    def _create_reader(self) -> Iterator[list[str]]:
        self._is_exhausted = False
        return csv.reader(iter(self._read_record_line, None), delimiter=self._separator, strict=True)

    def _read_record_line(self) -> str | None:
        """Return the next line of the current record and append it to `_record_lines`, or None at the end."""
        if not self._record_lines:
            self._record_lines.append(self._first_line)
            return self._first_line
        line = self._pending_lines.popleft() if self._pending_lines else next(self._lines, None)
        if line is None:
            self._is_exhausted = True
            return None
        self._record_lines.append(line)
        self._record_length += len(line)
        if self._record_length > MAX_RECORD_CHARACTERS:
            raise csv.Error
        return line

    def _recover_row(self, row: list[str] | None) -> list[str]:
        """Return the row that starts at the current record. `row` is its standard parse, or None if that failed."""
        record_lines = self._record_lines
        is_cut_off, is_too_long = self._is_exhausted, self._record_length > MAX_RECORD_CHARACTERS
        is_misshapen = row is None or len(row) != self._width
        if is_misshapen and any('\\"' in line for line in record_lines):
            if escaped_row := self._parse_backslash_escapes():
                return escaped_row
            record_lines = self._record_lines
        if row is not None:
            if len(record_lines) > 1 and self._are_separate_rows(record_lines, row):
                return self._split_first_line()
            # In a TSV that has no quoting, one field may open a quote and a later field may close it.
            literal_row = record_lines[0].rstrip("\r\n").split("\t")
            return literal_row if is_misshapen and self._separator == "\t" and len(literal_row) == self._width else row
        if (is_cut_off or is_too_long) and not self._is_sample and not self._has_stray_opening_quote(record_lines):
            if is_too_long:
                raise build_record_length_error()
            raise UnreadableFileError(
                f"is truncated: it ends inside a quoted field, which opens {len(record_lines)} line(s) from the end. "
                "Download it again, or close the quote."
            )
        return self._split_first_line()

    def _parse_backslash_escapes(self) -> list[str] | None:
        """Return the current record as Spark writes it, with \\" for a quote, or None if it does not fit the header."""
        standard_lines, standard_length = self._record_lines, self._record_length
        self._push_back_lines()
        self._record_lines = []
        lines = iter(self._read_record_line, None)
        with suppress(csv.Error):
            row = next(
                csv.reader((line.replace('\\"', '""') for line in lines), delimiter=self._separator, strict=True)
            )
            if len(row) == self._width:
                return row
        self._push_back_lines()
        self._record_lines = [standard_lines[0], *(self._pending_lines.popleft() for _ in standard_lines[1:])]
        self._record_length = standard_length
        return None

    def _push_back_lines(self) -> None:
        """Return all but the first line of the current record to the input."""
        self._reparsed_line_count += len(self._record_lines) - 1
        if self._reparsed_line_count > _MAX_REPARSED_LINES:
            raise UnreadableFileError("has too many unbalanced quotes to find its rows. Export it with a CSV writer.")
        self._pending_lines.extendleft(reversed(self._record_lines[1:]))
        self._record_length = len(self._first_line)

    def _split_first_line(self) -> list[str]:
        self._push_back_lines()
        return self._split_line(self._first_line)

    def _split_line(self, line: str) -> list[str]:
        """Return the fields of `line`. Well-formed quoted fields are unquoted, unless only a plain split fits."""
        line = line.rstrip("\r\n")
        literal_row = line.split(self._separator, MAX_COLUMNS)
        if '"' not in line:
            return literal_row
        row = []
        for match in islice(self._field_pattern.finditer(line), MAX_COLUMNS + 1):
            row.append(match[2] if match[1] is None else match[1].replace('""', '"'))
            if not match[0].endswith(self._separator):
                break
        is_literal = len(row) < len(literal_row) == self._width and self._separator == "\t"
        return literal_row if is_literal else row

    def _get_complete_rows(self, lines: list[str]) -> list[list[str]]:
        """Return the rows among the first `lines` that have the file's field count, or none unless most of them do."""
        rows = [self._split_line(line) for line in lines[:_SAMPLE_LINES] if line.strip()]
        complete_rows = [row for row in rows if len(row) == self._width]
        return complete_rows if len(complete_rows) * 2 > len(rows) else []

    def _are_separate_rows(self, lines: list[str], row: list[str]) -> bool:
        """Return whether `lines` are rows that two stray quotes joined into `row`, rather than one multiline record."""
        separator = self._separator
        if self._width == 1 or min(lines[0].count(separator), lines[-1].count(separator)) < self._width - 1:
            return False
        rows = self._get_complete_rows(lines)
        if len(rows) < 2:
            return False
        if separator == "\t" and all(line.count("\t") == self._width - 1 for line in lines if line.strip()):
            return True
        typed_columns = _find_typed_columns(rows)
        if len(typed_columns) != 1:
            return bool(typed_columns) or (not self._has_quoted_fields and self._has_category_column(rows))
        # One numeric column also describes a numbered list in a text, such as "pros:\n1,fast\n2,cheap".
        column_index = typed_columns[0]
        cells = [fields[column_index] for fields in rows]
        if self._width > 2 or not all(cell.isdigit() and len(cell) < 3 for cell in cells):
            return True
        other_cells = [
            fields[column_index] for fields in self._sample_rows if len(fields) == self._width and fields != row
        ]
        is_id_column = len(set(other_cells)) == len(other_cells)
        repeats_id = is_id_column and len({*cells, *other_cells}) < len(cells) + len(other_cells)
        return not self._has_quoted_fields and (column_index > 0 or not repeats_id)

    def _has_category_column(self, rows: list[list[str]]) -> bool:
        """Return whether `rows` have, in one column, only labels that recur in that column of the file's first rows."""
        sample_columns = zip(*(row for row in self._sample_rows if len(row) == self._width), strict=True)
        return any(
            all(len(cell.strip()) > 1 and sample_cells.count(cell) > 1 for cell in cells)
            for cells, sample_cells in zip(zip(*rows, strict=True), sample_columns, strict=False)
        )

    def _has_stray_opening_quote(self, lines: list[str]) -> bool:
        """Return whether `lines`, in which a quote is never closed, are complete rows rather than a truncated one."""
        rows = self._get_complete_rows(lines)
        if not rows or len(self._split_line(lines[0])) != self._width:
            return False
        is_tsv = self._separator == "\t" and self._width > 1
        if len(rows) > 1 and (is_tsv or _find_typed_columns(rows)):
            return True
        if self._has_quoted_fields:
            return False
        # A transfer is rarely cut at the end of a line, and only TSV is commonly written without quoting.
        ends_with_newline = lines[-1].endswith(("\n", "\r"))
        return len(rows) > 5 or (ends_with_newline and (len(rows) > 1 or is_tsv))

    def _limit_row(self, row: list[str], is_header: bool) -> list[str]:
        """Return `row` with at most `MAX_COLUMNS` fields, each of at most `MAX_CELL_CHARACTERS`."""
        if len(row) > MAX_COLUMNS:
            overflow = self._separator.join(row[MAX_COLUMNS - 1 :])
            # Excel can write thousands of empty columns.
            overflow = overflow if overflow.strip(self._separator) else ""
            if overflow and not self._is_sample and self._width > 1 and (is_header or self._width > MAX_COLUMNS):
                raise build_column_count_error()
            row = list(chain(row[: MAX_COLUMNS - 1], [overflow]))
        return [cell[:MAX_CELL_CHARACTERS] for cell in row]


def _find_typed_columns(rows: list[list[str]]) -> list[int]:
    """Return the indices of the columns in which every one of `rows` has a number, a date or an id."""
    columns = zip(*rows, strict=True)
    return [index for index, cells in enumerate(columns) if all(_match_typed_cell(cell.strip()) for cell in cells)]
