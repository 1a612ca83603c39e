"""Measures cases and keeps their samples. It knows no study."""
