"""The operators that wait for event time: windows that close, rows in order of time, and sessions."""
