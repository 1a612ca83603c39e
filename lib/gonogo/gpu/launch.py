"""A kernel launch that is prepared once, and that may start before the kernel ahead of it has ended."""

from typing import Any

import numpy as np

from gonogo.gpu.device import Array, cp, on_gpu


def address(array: Array) -> int:
    """Of a CuPy array, or of a pinned NumPy one, which kernels reach at its host address."""
    return array.data.ptr if on_gpu(array) else array.ctypes.data


def overlaps() -> bool:
    """Whether this GPU has programmatic dependent launch. Without it kernels simply run in turn."""
    return int(cp.cuda.Device().compute_capability) >= 90


class Launch:
    """A kernel, its grid and its first arguments. A call gives the rest, which are 64-bit words.

    The kernel must call `await_earlier_kernels` (launch.cuh) before it reads what they write, and before
    it writes anything. A launch serves one thread at a time, and does not keep its arrays alive.
    """

    _MOST_WORDS = 4

    def __init__(self, kernel: Any, grid: tuple[int, ...], block: tuple[int, ...], *first: Any) -> None:
        from cuda.bindings import driver

        self._driver, self._kernel = driver, kernel
        self._function = driver.CUfunction(kernel.kernel.ptr)
        self._first = [np.array(value) for value in first]
        self._words = np.zeros(self._MOST_WORDS, np.uint64)
        places = [value.ctypes.data for value in self._first]
        self._places = np.array(places + [self._words.ctypes.data + 8 * k for k in range(self._MOST_WORDS)], np.uint64)
        self._arguments = self._places.ctypes.data

        self._config = config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = (*grid, 1, 1)[:3]
        config.blockDimX, config.blockDimY, config.blockDimZ = (*block, 1, 1)[:3]
        if overlaps():
            early = driver.CUlaunchAttribute()
            early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [early], 1

    def __call__(self, *words: int) -> None:
        for k, word in enumerate(words):
            self._words[k] = word
        self._config.hStream = cp.cuda.get_current_stream().ptr
        (status,) = self._driver.cuLaunchKernelEx(self._config, self._function, self._arguments, 0)
        if status == self._driver.CUresult.CUDA_ERROR_INVALID_CONTEXT:  # a thread that has not used CUDA yet
            cp.cuda.runtime.free(0)
            (status,) = self._driver.cuLaunchKernelEx(self._config, self._function, self._arguments, 0)
        if status:
            raise RuntimeError(f"A kernel launch failed: {status!r}")
