"""Asks the NVIDIA driver which CUDA it supports.

The Makefile runs this file before anything is installed, so it uses the standard library alone.
"""

import ctypes

_NOT_INITIALIZED = 3
REQUIREMENTS = {
    "cuda12": {
        "cupy": "cupy-cuda12x[ctk]>=14,<15",
        "cuda": "cuda-bindings>=12.9.2,<13",
        "nvmath": "nvmath-python>=1,<2",
    },
    "cuda13": {"cupy": "cupy-cuda13x[ctk]>=14,<15", "cuda": "cuda-bindings>=13,<14", "nvmath": "nvmath-python>=1,<2"},
}
"""Each extra's pip requirements, by module name. Messages quote these, since pip takes them from any folder."""


def cuda_version() -> int:
    """The newest CUDA that the driver supports, as 13000 for 13.0, or 0 with no driver."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def started() -> bool:
    """Whether this process has initialized CUDA, after which it cannot change the GPUs that it sees."""
    if not cuda_version():
        return False
    return ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _NOT_INITIALIZED


def fitting_extra(version: int) -> str:
    """The package extra whose wheels run on this driver, or "" if none does."""
    return "cuda13" if version >= 13000 else "cuda12" if version >= 12000 else ""


if __name__ == "__main__":
    print(fitting_extra(cuda_version()))
