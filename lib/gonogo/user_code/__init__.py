"""`decide`: the verdict, or the best case, for a user's own function."""
