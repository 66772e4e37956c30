"""SQL over one commit: the DuckDB connection, its predefined views, and result formatting."""
