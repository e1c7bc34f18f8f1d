"""Typed expressions: operators, casts and functions."""
