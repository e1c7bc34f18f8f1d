"""Getting rows in: publishing to streams, loading tables, and importing definitions."""
