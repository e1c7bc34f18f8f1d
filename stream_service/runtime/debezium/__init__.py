"""Debezium's changes that mean something only beside earlier ones: values that are left out, and truncates."""
