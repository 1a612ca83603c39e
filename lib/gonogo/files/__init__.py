"""Readers of a user's files. Each gives arrays, or a ValueError that names the file and the cause."""
