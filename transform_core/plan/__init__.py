"""The logical plan: relations, the binders that make them, and the passes over them."""
