"""Plots, tables and pages. Nothing here needs a GPU."""
