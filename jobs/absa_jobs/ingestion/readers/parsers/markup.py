"""Parsers for XML documents and HTML tables."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from html.parser import HTMLParser
from typing import IO, Any
from xml.etree import ElementTree

from absa_jobs.ingestion.readers.limits import build_column_count_error
from absa_jobs.ingestion.readers.parsers.nested_keys import is_review_list_key
from absa_jobs.ingestion.readers.parsers.nested_reviews import extract_records
from absa_jobs.ingestion.readers.records import (
    MAX_COLUMNS,
    MAX_NESTING_DEPTH,
    NESTING_PROBLEM,
    Record,
    UnreadableFileError,
    format_cell,
)
from absa_jobs.ingestion.readers.tabular import parse_tabular_records

MAX_MARKUP_CHARACTERS = 32 * 2**20
_MAX_MARKUP_TAGS = 1_500_000
_MAX_TABLE_CELLS = 4 * _MAX_MARKUP_TAGS
_DECLARATION = re.compile(r"<\?xml\s[^<>]*\?>|\ufeff")
_DOCTYPE = re.compile(r"\A\s*<!DOCTYPE[^>[]*(?:\[[^]]*\]\s*)?>")
_CDATA_OR_INVALID = re.compile(
    r"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)(?:\w{1,31};)?|<(?![\w/!?])|<(?=\d)",
    re.DOTALL,
)
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f]")
_INLINE_TAGS = frozenset(("br", "p", "b", "i", "u", "em", "strong", "span", "div", "font"))
_SPREADSHEET_NAMESPACE = "{urn:schemas-microsoft-com:office:spreadsheet}"

SparseRow = dict[int, str]
"""The cells of a table row by column index."""


def _read_document(text_stream: IO[str]) -> str:
    document = text_stream.read(MAX_MARKUP_CHARACTERS + 1)
    if len(document) > MAX_MARKUP_CHARACTERS or document.count("<") > _MAX_MARKUP_TAGS:
        raise UnreadableFileError(
            f"exceeds the limit of {MAX_MARKUP_CHARACTERS:,} characters or {_MAX_MARKUP_TAGS:,} tags for XML and HTML. "
            "Split it, or save it as JSON Lines."
        )
    return document


def parse_xml(text_stream: IO[str], columns: Mapping[str, str]) -> Iterator[Record]:
    """Yield the records of an XML document, or of a sequence of elements that has no root."""
    document = _read_document(text_stream)
    if "<!ENTITY" in document:
        raise UnreadableFileError("declares XML entities, which are not expanded. Export it without a DTD.")
    document = _DOCTYPE.sub("", _DECLARATION.sub("", document))
    # Scrapers that concatenate strings leave "&" and "<3" unescaped.
    document = _CDATA_OR_INVALID.sub(lambda match: match[1] or html.escape(html.unescape(match[0])), document)
    try:
        root = ElementTree.fromstring(f"<root>{_CONTROL_CHARACTER.sub('', document)}</root>")
    except ElementTree.ParseError as error:
        raise UnreadableFileError(f"is truncated or is not valid XML ({error}). Export it again.") from None
    if tables := list(root.iter(f"{_SPREADSHEET_NAMESPACE}Table")):
        yield from _parse_tables([list(map(_parse_spreadsheet_row, _get_rows(table))) for table in tables], columns)
        return
    converter = _ElementConverter(root)
    yield from extract_records((converter.convert(element, 0) for element in root), columns)


class _ElementConverter:
    """A converter of elements to the values that JSON would have: attributes and children become keys."""

    def __init__(self, root: ElementTree.Element) -> None:
        # A tag that repeats in one parent is a list in every parent, so that all reviews get the same headers.
        self._list_tags = {
            (parent.tag, name)
            for parent in root.iter()
            if len(parent) > 1 and parent is not root
            for name, count in Counter(map(_get_element_name, parent)).items()
            if count > 1
        }

    def convert(self, element: ElementTree.Element, depth: int) -> Any:
        if depth > MAX_NESTING_DEPTH:
            raise UnreadableFileError(f"is {NESTING_PROBLEM}.")
        attributes = {_strip_namespace(name): value for name, value in element.attrib.items()}
        if _is_leaf(element):
            text = ("\n".join(element.itertext()) if len(element) else element.text or "").strip()
            return attributes | {"text": text} if text else attributes or ""
        tag = _strip_namespace(element.tag)
        node: dict[str, Any] = attributes
        for child in element:
            name = _get_element_name(child)
            value = self.convert(child, depth + 1)
            is_item = (element.tag, name) in self._list_tags or tag == f"{name}s"
            if is_item:
                if not isinstance(node.get(name), list):
                    node[name] = []
                node[name].append(value)
            elif isinstance(value, dict) and _is_leaf(child) and "text" in value:
                # The attributes of a field, such as its language, do not rename it.
                node[name] = value.pop("text")
                node |= {f"{name}.{key}": cell for key, cell in value.items() if cell != name}
            else:
                node[name] = value
        if len(node) == 1 and isinstance(items := next(iter(node.values())), list):
            is_single_field = len(element) == 1 and _is_leaf(element[0]) and not element[0].attrib
            return "".join(element.itertext()).strip() if is_single_field and not is_review_list_key(tag) else items
        # Repeated <review> elements beside a product's fields are its `reviews`.
        return {
            f"{name}s" if name == "review" and isinstance(value, list) else name: value for name, value in node.items()
        }


def _is_leaf(element: ElementTree.Element) -> bool:
    return all(child.tag in _INLINE_TAGS for child in element)


def _strip_namespace(name: str) -> str:
    return name.rpartition("}")[2]


def _get_element_name(element: ElementTree.Element) -> str:
    """Return the tag of `element`, or the column name of a database export's <field name="...">."""
    tag = _strip_namespace(element.tag)
    return element.get("name", tag) if tag in ("field", "column") else tag


def _get_rows(table: ElementTree.Element) -> list[ElementTree.Element]:
    return table.findall(f"{_SPREADSHEET_NAMESPACE}Row")


def _parse_spreadsheet_row(row_element: ElementTree.Element) -> SparseRow:
    """Return the cells of a row in Excel's XML format, where `Index` is the position of a cell after empty ones."""
    row: SparseRow = {}
    column_index = -1
    for cell in row_element.findall(f"{_SPREADSHEET_NAMESPACE}Cell"):
        position = cell.get(f"{_SPREADSHEET_NAMESPACE}Index", "")
        column_index = int(position[:9]) - 1 if position.isdecimal() else column_index + 1
        data = cell.find(f"{_SPREADSHEET_NAMESPACE}Data")
        row[column_index] = "" if data is None else format_cell("".join(data.itertext()))
    return row


def parse_html_table(text_stream: IO[str], columns: Mapping[str, str]) -> Iterator[Record]:
    """Yield the records of an HTML table, which many shop tools export under the extension .xls."""
    document = _read_document(text_stream)
    parser = _TableParser()
    parser.feed(document)
    if parser.is_table_open:
        raise UnreadableFileError("is truncated: it ends inside an HTML table. Download it again.")
    yield from _parse_tables(parser.tables, columns)


def _parse_tables(tables: list[list[SparseRow]], columns: Mapping[str, str]) -> Iterator[Record]:
    """Yield the data records of the only table in `tables` that has more than one row."""
    tables = [rows for rows in tables if len(rows) > 1]
    if len(tables) != 1:
        raise UnreadableFileError(
            f"is a web page or an XML spreadsheet with {len(tables)} tables, not one. Export the reviews as CSV."
        )
    width = max(max(row, default=0) for row in tables[0]) + 1
    if width > MAX_COLUMNS:
        raise build_column_count_error()
    if width * len(tables[0]) > _MAX_TABLE_CELLS:
        raise UnreadableFileError(f"has a table that exceeds the limit of {_MAX_TABLE_CELLS:,} cells. Save it as CSV.")
    records = parse_tabular_records(([row.get(index, "") for index in range(width)] for row in tables[0]), columns)
    next(records)
    yield from records


class _TableParser(HTMLParser):
    """A collector of the cell texts of each table."""

    def __init__(self) -> None:
        super().__init__()
        self.tables: list[list[SparseRow]] = []
        self.is_table_open = False
        self._cell_parts: list[str] | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("table", "tr", "td", "th"):
            self._close_cell()
        if tag == "table":
            self.tables.append([])
            self.is_table_open = True
        elif tag == "tr" and self.tables:
            self.tables[-1].append({})
        elif tag in ("td", "th") and self.tables and self.tables[-1]:
            self._cell_parts = []
        elif tag in ("br", "p"):
            self.handle_data("\n")

    def handle_endtag(self, tag: str) -> None:
        if tag in ("table", "tr", "td", "th"):
            self._close_cell()
            self.is_table_open &= tag != "table"

    def handle_data(self, data: str) -> None:
        if self._cell_parts is not None:
            self._cell_parts.append(data)

    def _close_cell(self) -> None:
        if self._cell_parts is not None:
            row = self.tables[-1][-1]
            row[len(row)] = format_cell("".join(self._cell_parts).strip())
        self._cell_parts = None
