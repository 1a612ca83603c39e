"""GPU support for the numerics: device discovery, kernel compilation, CUDA graphs and host transfers."""
