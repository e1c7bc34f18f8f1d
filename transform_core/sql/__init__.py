"""A plan as DuckDB's SQL, and the session that runs it."""
