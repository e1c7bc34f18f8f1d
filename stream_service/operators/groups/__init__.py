"""The operators that take rows by group: aggregates, top-N and windows."""
