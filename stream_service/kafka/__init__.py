"""The wire: topics, fetches, transactions, and the local broker."""
