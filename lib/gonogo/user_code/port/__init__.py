"""A plain port with no edit: a copy of a user's call, run with CuPy or a tracer in NumPy's place."""
