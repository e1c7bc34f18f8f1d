"""A join of two streams."""
