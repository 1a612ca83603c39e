"""The solver on the CPU, compiled by Numba."""
