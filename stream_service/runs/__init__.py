"""Batch runs: starting them, their schedules and history, and vacuum."""
