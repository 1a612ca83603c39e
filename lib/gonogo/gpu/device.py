"""Checks that a GPU can be used, and imports CuPy on first use."""

import shlex
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias

from gonogo.gpu import driver

Array: TypeAlias = Any
"""A NumPy or CuPy array."""

_INSUFFICIENT_DRIVER = 35


@cache
def why_no_gpu() -> str:
    """Why no GPU can be used, or "" if one can. It creates no CUDA context."""
    version = driver.cuda_version()
    if not version:
        return "no NVIDIA GPU was found: no driver is installed"
    too_old = f"the NVIDIA driver is too old: it supports CUDA {version // 1000}.{version % 1000 // 10}"
    if version < driver.OLDEST_CUDA:
        return f"{too_old}, and 12 or later is needed"
    for module, name in (("cupy", "CuPy"), ("nvmath", "nvmath-python")):
        if not find_spec(module):
            return f"{name} is not installed: run pip install {shlex.join(lacking(driver.fitting_extra(version)))}"
    try:
        import_module("cupy").cuda.runtime.getDeviceCount()
    except ImportError:
        return "CuPy is installed but does not load: run gonogo doctor"
    except RuntimeError as error:
        if getattr(error, "status", None) == _INSUFFICIENT_DRIVER:
            return f"{too_old}, and this CuPy was built for a later one: run gonogo doctor"
        return f"no NVIDIA GPU was found: {error}"
    return ""


def lacking(extra: str) -> list[str]:
    """An extra's pip requirements, without CuPy if one is installed (by conda, say): two CuPys would conflict."""
    return [spec for module, spec in driver.REQUIREMENTS[extra].items() if module != "cupy" or not find_spec(module)]


class _CuPy:
    """CuPy, imported on first use. Without a GPU that use raises an error that says why."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if reason := why_no_gpu():
            raise RuntimeError(f"This needs a GPU, but {reason}.")
        value = getattr(import_module("cupy"), name)
        setattr(self, name, value)
        return value


cp: Any = _CuPy()


def on_gpu(array: object) -> bool:
    """Whether this is a CuPy array."""
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def array_module(array: object) -> Any:
    """CuPy for its arrays, and otherwise NumPy."""
    return cp if on_gpu(array) else import_module("numpy")


def generation() -> int:
    """The current GPU's compute capability, as 90 for 9.0."""
    return int(cp.cuda.Device().compute_capability)
