"""A reader for Parquet files."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from absa_jobs.ingestion.readers.limits import build_column_count_error, check_expansion
from absa_jobs.ingestion.readers.parsers.nested_reviews import extract_records
from absa_jobs.ingestion.readers.records import MAX_COLUMNS, Record, UnreadableFileError, format_cell

_BATCH_ROWS = 4096
_MAX_BATCH_BYTES = 512 * 2**20
_MAX_BATCH_CELLS = 2**20


def parse_parquet(stream: IO[bytes], stored_bytes: int, columns: Mapping[str, str]) -> Iterator[Record]:
    """Yield a header record and then the records of a Parquet file that takes `stored_bytes` on disk."""
    try:
        metadata = pq.read_metadata(stream)
        if metadata.num_columns > MAX_COLUMNS:
            raise build_column_count_error()
        leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
        row_groups = [
            [metadata.row_group(group_index).column(index) for index in range(len(leaves))]
            for group_index in range(metadata.num_row_groups)
        ]
        chunks = list(chain.from_iterable(row_groups))
        decoded_bytes = sum(chunk.total_uncompressed_size + chunk.num_values for chunk in chunks)
        check_expansion(stored_bytes, decoded_bytes, metadata.num_rows)
        # Rows that share a long value are small only while they stay dictionary-encoded.
        delta_paths = {chunk.path_in_schema for chunk in chunks if "DELTA_BYTE_ARRAY" in chunk.encodings}
        shared_paths = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page} - delta_paths
        dictionary_paths = [
            leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and leaf.path in shared_paths
        ]
        options = {"metadata": metadata, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
        schema = pq.ParquetFile(stream, **options).schema_arrow
        file = pq.ParquetFile(stream, read_dictionary=dictionary_paths, **options)
        batches = (
            batch
            for group_index, group_chunks in enumerate(row_groups)
            for batch in file.iter_batches(_get_batch_size(group_chunks, delta_paths), [group_index], use_threads=False)
        )
        # Spark and Hive write UTC instants as INT96, which has no time zone annotation.
        utc_paths = {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}
        schema = pa.schema([field.with_type(_get_decoded_type(field.type, field.name, utc_paths)) for field in schema])
        yield from _convert_batches(batches, schema, stored_bytes, columns)
    except (OSError, pa.ArrowException) as error:
        raise UnreadableFileError(f"is a corrupt Parquet file, or could not be fetched ({error}).") from None


def _get_batch_size(chunks: list[Any], delta_paths: set[str]) -> int:
    """Return the rows per batch. Each prefix-encoded value can be as long as its whole column chunk."""
    max_row_bytes = sum(chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in delta_paths)
    batch_size = min(_BATCH_ROWS, _MAX_BATCH_BYTES // max(max_row_bytes, 1), _MAX_BATCH_CELLS // max(len(chunks), 1))
    return max(batch_size, 1)


def _convert_batches(
    batches: Iterator[pa.RecordBatch], schema: pa.Schema, stored_bytes: int, columns: Mapping[str, str]
) -> Iterator[Record]:
    """Yield the header and the records of `batches`. Their dictionaries are decoded by a cast to `schema`."""
    is_nested = any(pa.types.is_nested(field.type) for field in schema)
    # The headers of nested values are known only from the records.
    yield {} if is_nested else dict.fromkeys(schema.names, "")
    headers = schema.names
    decoded_bytes = 0
    for batch in batches:
        decoded_bytes += sum(map(_measure_decoded_bytes, batch.columns))
        check_expansion(stored_bytes, decoded_bytes)
        cell_columns = [_convert_array(array) for array in batch.cast(schema).columns]
        rows = (dict(zip(headers, cells, strict=True)) for cells in zip(*cell_columns, strict=True))
        yield from extract_records(rows, columns) if is_nested else rows


def _get_decoded_type(data_type: pa.DataType, path: str, utc_paths: set[str]) -> pa.DataType:
    """Return `data_type`, the type of the column `path`, with UTC on the timestamps of `utc_paths`."""
    if pa.types.is_string_view(data_type) or pa.types.is_binary_view(data_type):
        # Arrow cannot cast a dictionary to a view type.
        return pa.large_string() if pa.types.is_string_view(data_type) else pa.large_binary()
    if (
        pa.types.is_timestamp(data_type)
        and not data_type.tz
        and any(name == path or name.startswith(f"{path}.") for name in utc_paths)
    ):
        return pa.timestamp(data_type.unit, "UTC")
    if pa.types.is_struct(data_type):
        return pa.struct(
            [field.with_type(_get_decoded_type(field.type, f"{path}.{field.name}", utc_paths)) for field in data_type]
        )
    if pa.types.is_map(data_type):
        return pa.map_(pa.large_string(), _get_decoded_type(data_type.item_type, f"{path}.key_value.value", utc_paths))
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        element_path = f"{path}.list.{data_type.value_field.name}"
        return pa.large_list(
            data_type.value_field.with_type(_get_decoded_type(data_type.value_type, element_path, utc_paths))
        )
    return data_type


def _measure_decoded_bytes(array: pa.Array) -> int:
    """Return the size of `array` once its dictionaries are decoded."""
    if pa.types.is_dictionary(array.type) and not pa.types.is_primitive(array.type.value_type):
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_measure_decoded_bytes, array.flatten()))
    if pa.types.is_nested(array.type) and hasattr(array, "values"):
        return _measure_decoded_bytes(array.values)
    return int(array.nbytes)


def _convert_array(array: pa.Array) -> list[Any]:
    """Return the cells of `array` as strings, or as Python values if they are nested."""
    if pa.types.is_nested(array.type):
        return list(array.to_pylist(maps_as_pydicts="lossy"))
    try:
        return list(map(format_cell, array.to_pylist()))
    except OverflowError, ValueError:
        # A timestamp outside Python's range is left for date parsing to flag.
        return list(map(format_cell, array.cast(pa.string()).to_pylist()))
