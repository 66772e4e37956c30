"""The Markdown reference and the DDL of the tables, generated from their Arrow schemas."""

import pyarrow as pa

from absa_schemas.tables import ROW_DESCRIPTIONS, TABLES, get_partition_columns

_SQL_TYPES = {
    pa.string(): "string",
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.float32(): "float",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
    pa.list_(pa.string()): "array<string>",
}


def render_markdown() -> str:
    """Return the column reference of all tables, which is the content of docs/tables.md."""
    lines = ["# Tables", "", "`absa schema` prints this page. [The warehouse](warehouse.md) says where the files are."]
    for table, schema in TABLES.items():
        partitions = " and ".join(f"`{name}`" for name in get_partition_columns(table))
        lines += ["", f"## `{table}`", "", f"One row per {ROW_DESCRIPTIONS[table]}. Partitioned by {partitions}.", ""]
        lines += ["| Column | Type | |", "|---|---|---|"]
        for column in schema:
            description = column.metadata[b"doc"].decode()
            lines.append(f"| `{column.name}` | `{_SQL_TYPES[column.type]}` | {description} |")
    return "\n".join(lines) + "\n"


def render_ddl(engine: str, root: str) -> str:
    """Return the SQL that creates the tables under `root` and loads their partitions.

    `engine` is "athena" or "spark".
    """
    sql_types = dict(_SQL_TYPES)
    if engine == "spark":
        sql_types[pa.timestamp("us")] = "timestamp_ntz"
    statements = []
    for table, schema in TABLES.items():
        columns = ",\n  ".join(f"`{column.name}` {sql_types[column.type]}" for column in schema)
        partition_columns = ", ".join(f"`{name}` string" for name in get_partition_columns(table))
        partition_clause = f"PARTITIONED BY ({partition_columns})"
        if engine == "athena":
            table_type = "EXTERNAL TABLE"
            clauses = [partition_clause, "STORED AS PARQUET"]
        else:
            table_type = "TABLE"
            clauses = ["USING PARQUET", partition_clause]
        location = f"{root}/tables/{table}/".replace("\\", "\\\\").replace("'", "\\'")
        create_clause = f"CREATE {table_type} IF NOT EXISTS {table} (\n  {columns}\n)"
        statements.append("\n".join([create_clause, *clauses, f"LOCATION '{location}'"]))
        statements.append(f"MSCK REPAIR TABLE {table}")
    return "".join(f"{statement};\n\n" for statement in statements)
