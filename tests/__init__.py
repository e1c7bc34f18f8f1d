"""A package, so that helpers are imported as `tests.support` and `tests/batch` is never taken for `batch`."""
