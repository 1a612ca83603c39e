"""Kernels whose speed the memory system sets."""
