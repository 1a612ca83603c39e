"""Fourier transforms on the GPU, as `numpy.fft` defines them.

NumPy in gives NumPy out. CuPy in gives CuPy out, and does not wait for the GPU. The module is also a backend for
`scipy.fft.set_backend`.
"""

from gonogo.fft.backend import dispatch as __ua_function__  # noqa: F401
from gonogo.fft.plans import clear_plans
from gonogo.fft.transforms import fft, fft2, ifft, ifft2, irfft, rfft

__all__ = ["clear_plans", "fft", "fft2", "ifft", "ifft2", "irfft", "rfft"]
__ua_domain__ = "numpy.scipy.fft"
