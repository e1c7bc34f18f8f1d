"""Operators take and give batches of changes. They know nothing of Kafka or JSON."""
