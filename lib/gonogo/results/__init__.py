"""Stored runs and their verdicts. Nothing here needs a GPU."""
