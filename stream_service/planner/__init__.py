"""From a logical plan to operators and exchanges."""
