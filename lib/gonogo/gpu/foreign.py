"""PyTorch's and JAX's GPU arrays, which become CuPy's and back through DLPack. gonogo needs neither library."""

import sys
from functools import cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from gonogo.gpu.device import Array, cp, on_gpu


class _Torch:
    name = "torch"

    def stream(self, tensor: Any) -> Any:
        return _external_stream(sys.modules["torch"].cuda.current_stream(tensor.device).cuda_stream)

    def to_cupy(self, tensor: Any, writes: bool = False) -> Array:
        if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError("The tensor requires gradients, which gonogo does not compute: pass tensor.detach()")
        if writes and (tensor.is_conj() or tensor.is_neg()):
            raise ValueError("out is a lazily conjugated or negated view, which cannot be written")
        return cp.from_dlpack(tensor.detach().resolve_conj().resolve_neg())

    def from_cupy(self, array: Array) -> Any:
        return sys.modules["torch"].from_dlpack(array)


class _Jax:
    name = "jax"

    def stream(self, array: Any) -> Any:
        """JAX's own stream is private. DLPack orders the current one after it, and it after the current one."""
        return cp.cuda.Stream.null

    def to_cupy(self, array: Any, writes: bool = False) -> Array:
        if writes:
            raise ValueError("A JAX array cannot be changed, so it cannot be out")
        return cp.from_dlpack(array)

    def from_cupy(self, array: Array) -> Any:
        jax = sys.modules["jax"]
        array = array if array.flags.c_contiguous else array.copy()  # JAX's functions take no other order
        if jax.config.jax_enable_x64 or array.dtype.char not in "dD":
            return jax.dlpack.from_dlpack(array)
        with jax.enable_x64(True):  # or JAX would round the result to single precision
            return jax.dlpack.from_dlpack(array)


TORCH, JAX = _Torch(), _Jax()


@cache
def _external_stream(pointer: int) -> Any:
    """PyTorch never destroys a stream."""
    handle = SimpleNamespace(__cuda_stream__=lambda: (0, pointer))
    return cp.cuda.Stream.from_external(handle) if pointer else cp.cuda.Stream.null


def library_of(value: object) -> _Torch | _Jax | None:
    """None for anything else, these libraries' arrays on the host included."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if torch and isinstance(value, torch.Tensor):
        return TORCH if value.is_cuda else None
    if jax and isinstance(value, jax.core.Tracer):
        raise ValueError("gonogo cannot be traced: call it outside jax.jit, jax.grad and jax.vmap")
    if jax and isinstance(value, jax.Array) and [device.platform for device in value.devices()] == ["gpu"]:
        return JAX
    return None


def kind_of(value: object) -> str:
    """The name of the library whose arrays a call on this value returns."""
    return "cupy" if on_gpu(value) else library.name if (library := library_of(value)) else "numpy"


def sample_of(kind: str) -> Any:
    """An array of that library, for a call that has no input of its own."""
    if kind == "numpy":
        return np.empty(1)
    import_module(kind)  # for a solver that another process pickled
    sample = cp.empty(1, np.float32)
    return sample if kind == "cupy" else (TORCH if kind == TORCH.name else JAX).from_cupy(sample)


def as_cupy(value: Any, writes: bool = False) -> Any:
    """A CuPy view of such an array. Anything else comes back as it is."""
    return library.to_cupy(value, writes) if (library := library_of(value)) else value
