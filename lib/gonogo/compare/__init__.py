"""Runs held against each other: a pair, a fleet, one machine's history, and Google Benchmark's files."""
