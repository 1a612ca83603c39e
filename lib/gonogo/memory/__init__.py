"""Memory-bound kernels."""
