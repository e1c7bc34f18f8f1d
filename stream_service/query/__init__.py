"""Looking at things: queries, previews, problem records, status and lineage."""
