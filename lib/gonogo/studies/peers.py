"""The GPU implementations that are installed, how each moves its arrays, and our cases' names in Eigen's suite."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from gonogo.gpu.device import Array, cp
from gonogo.gpu.phases import phase
from gonogo.gpu.transfer import order_of
from gonogo.harness.case import Implementation, Skip
from gonogo.harness.placement import GONOGO, Library


class _Vendor(Library):
    """The runtime's plain copies."""

    @phase("upload")
    def upload(self, x: np.ndarray) -> Array:
        copy = cp.empty(x.shape, x.dtype, order_of(x))
        copy.data.copy_from_host_async(x.ctypes.data, x.nbytes)
        return copy


class _Torch(Library):
    torch: Any = None

    def load(self) -> None:
        self.torch = import_module("torch")
        if not self.torch.cuda.is_available():
            raise Skip("this PyTorch cannot use the GPU")

    @phase("upload")
    def upload(self, x: np.ndarray) -> Array:
        return self.torch.from_numpy(x).to("cuda", non_blocking=True)

    @phase("download")
    def download(self, y: Array, out: np.ndarray | None = None) -> np.ndarray:
        if out is None:
            return y.cpu().numpy()
        self.torch.from_numpy(out).copy_(y)
        return out

    @phase("download")
    def start_download(self, y: Array) -> Callable[[], np.ndarray]:
        out = y.to("cpu", non_blocking=True)
        done = self.torch.cuda.Event()
        done.record()
        return lambda: done.synchronize() or out.numpy()


TORCH = _Torch()
OURS = Implementation("gonogo", "gpu", primary=True, library=GONOGO)
_CUPY = Implementation("cupy", "gpu", plain=True)
VENDOR = Implementation("vendor", "gpu", library=_Vendor())
ON_GPU = [OURS, _CUPY, VENDOR, *([Implementation("torch", "gpu", library=TORCH)] if find_spec("torch") else [])]


def eigen(params: Mapping[str, int | str], benchmarks: Mapping[str, str], **axes: Collection[int]) -> dict[str, str]:
    """The names by placement. `axes` are the parameters that Eigen runs, and any others have no name."""
    if params.keys() != axes.keys() or any(params[name] not in values for name, values in axes.items()):
        return {}
    return {placement: "/".join([f"BM_{name}", *map(str, params.values())]) for placement, name in benchmarks.items()}
