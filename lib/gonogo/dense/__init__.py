"""Dense Cholesky and LU solvers."""
