"""Asks the NVIDIA driver which CUDA it supports.

The Makefile runs this file before anything is installed, so it uses the standard library alone.
"""

import ctypes


def cuda_version() -> int:
    """The newest CUDA that the driver supports, as 13000 for 13.0, or 0 with no driver."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def fitting_extra(version: int) -> str:
    """The package extra whose wheels run on this driver, or "" if none does."""
    return "cuda13" if version >= 13000 else "cuda12" if version >= 12000 else ""


if __name__ == "__main__":
    print(fitting_extra(cuda_version()))
