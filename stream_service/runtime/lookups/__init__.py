"""Keeps the indexes of lookups up with the tables and the streams that they are of."""
