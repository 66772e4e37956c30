"""A DuckDB connection to the tables of one commit, on disk or S3."""

import glob
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from absa_jobs.warehouse.catalog import Warehouse
from absa_jobs.warehouse.checksums import find_content_errors
from absa_jobs.warehouse.commits import Commit
from absa_schemas.errors import AbsaError
from absa_schemas.tables import TABLES, get_partition_columns

_DECODING_ERROR = re.compile("parquet|arrow|thrift|zstd", re.IGNORECASE)


def connect_duckdb(
    warehouse: Warehouse, commit: Commit | None = None, *, use_arrow: bool = False
) -> duckdb.DuckDBPyConnection:
    """Return a connection with the tables as of `commit` (default: the head) and the predefined views.

    With `use_arrow`, Arrow reads the tables, so that DuckDB itself needs no access to the warehouse.
    """
    commit = commit or warehouse.read_intact_head()
    if not commit.number:
        raise AbsaError("commit 0 is the empty warehouse, which has no tables to query.")
    # The default spill directory is in the working directory, which can be in the warehouse.
    spill_directory = Path(tempfile.gettempdir(), f"absa-duckdb-{uuid.uuid4().hex}")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": str(spill_directory)})
    # DuckDB would parse any directory name with an = in the warehouse root as a Hive partition.
    use_arrow = use_arrow or warehouse.root.is_s3 or bool(re.search(r"[=\\]", warehouse.root.path))
    for table in TABLES:
        files = [
            (warehouse.root / commit.files[f"{table}/{partition}"]).path for partition in commit.list_partitions(table)
        ]
        # A commit in format 1 has no file of a table that was added later.
        if use_arrow or not files:
            connection.register(table, _open_arrow_dataset(warehouse, table, files))
        else:
            path_literals = ", ".join("'{}'".format(glob.escape(file).replace("'", "''")) for file in files)
            scan = f"read_parquet([{path_literals}], hive_partitioning=1, hive_types_autocast=0)"
            connection.execute(f"create view {table} as from {scan}")
    connection.execute(Path(__file__).with_name("views.sql").read_text(encoding="utf-8"))
    return connection


@contextmanager
def open_connection(warehouse: Warehouse, commit: Commit | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection to `commit` (default: the head), within `translate_duckdb_errors`."""
    commit = commit or warehouse.read_intact_head()
    with translate_duckdb_errors(warehouse, commit), connect_duckdb(warehouse, commit) as connection:
        yield connection


@contextmanager
def translate_duckdb_errors(warehouse: Warehouse, commit: Commit) -> Iterator[None]:
    """Re-raise a DuckDB error as an AbsaError, or as DamagedFileError if a damaged data file of `commit` caused it."""
    try:
        yield
    except duckdb.Error as error:
        if not isinstance(error, duckdb.ProgrammingError | duckdb.DataError) or _DECODING_ERROR.search(str(error)):
            checksums = warehouse.read_checksums(commit.number)
            if file_errors := find_content_errors(warehouse.list_data_files(commit), checksums):
                raise file_errors[0] from None
        raise AbsaError(str(error)) from None


def _open_arrow_dataset(warehouse: Warehouse, table: str, files: list[str]) -> object:
    """Return `files` as an Arrow dataset. DuckDB's S3 support is an extension that it would have to download."""
    import pyarrow.dataset as ds

    partition_schema = pa.schema((name, pa.string()) for name in get_partition_columns(table))
    return ds.dataset(
        files,
        pa.unify_schemas([TABLES[table], partition_schema]),
        filesystem=warehouse.root.filesystem,
        partitioning=ds.partitioning(partition_schema, flavor="hive"),
        partition_base_dir=warehouse.data_directory.path,
    )
