"""The JSON codec: record bytes to Arrow columns and back, a batch at a time."""
