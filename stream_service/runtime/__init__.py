"""Runs plans: in shards on Kafka, and in memory for previews and tests."""
