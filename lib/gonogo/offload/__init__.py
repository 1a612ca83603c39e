"""`gonogo run`: a user's NumPy operations on the GPU, one at a time. docs/development.md shows how the parts fit.

A program may set NumPy's environment variables before it imports NumPy. So `session`, `sites`, `rewriting`, `loading`,
`program` and `summary` use the standard library alone, and the rest loads once the program has imported NumPy.
"""
