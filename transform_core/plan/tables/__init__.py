"""What a query can do over tables, and not over streams: group, rank, sort and compare whole sets of rows."""
