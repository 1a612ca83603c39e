"""Where a case's data is, and so which copies are timed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gonogo.gpu import transfer
from gonogo.gpu.device import Array, cp
from gonogo.gpu.phases import phase
from gonogo.gpu.pinned import empty_pinned
from gonogo.harness import threads

Step = Callable[..., Any]
Memory = Literal["host", "pinned", "gpu"]


@dataclass(frozen=True)
class Placement:
    name: str
    source: Memory
    target: Memory
    every_step: bool = False  # whether the data returns to the host between steps


CPU = Placement("cpu", "host", "host")
HOST = Placement("host", "host", "host", every_step=True)
HOST_ONCE = Placement("host_once", "host", "host")
PINNED = Placement("pinned", "pinned", "pinned", every_step=True)
UPLOAD = Placement("upload", "host", "gpu")
UPLOAD_INPLACE = Placement("upload_inplace", "host", "gpu")
DOWNLOAD = Placement("download", "gpu", "host")
OVERLAPPED = Placement("overlapped", "gpu", "host")
RESIDENT = Placement("resident", "gpu", "gpu")


class Library:
    """What an implementation loads, and how its arrays cross PCIe. This is CuPy's way, which others change in part."""

    takes_host_arrays = False
    compiles = True  # so that a first set-up takes longer than the rest
    remedy = ""  # of a tuned CPU library that may be missing: the command that installs it

    def load(self) -> None:
        """Imports what the implementation needs, before any clock starts."""

    @phase("upload")
    def upload(self, x: np.ndarray) -> Array:
        return cp.asarray(x)

    @phase("download")
    def download(self, y: Array, out: np.ndarray | None = None) -> np.ndarray:
        return y.get(order="A", out=out)

    @phase("download")
    def start_download(self, y: Array) -> Callable[[], np.ndarray]:
        """Starts a copy to the host, and returns the function that collects it."""
        out = y.get(out=empty_pinned(y.shape, y.dtype, transfer.order_of(y)), blocking=False)
        done = cp.cuda.Event(disable_timing=True)
        done.record()
        return lambda: done.synchronize() or out


class Gonogo(Library):
    takes_host_arrays = True

    def upload(self, x: np.ndarray) -> Array:
        return transfer.upload(x)

    def download(self, y: Array, out: np.ndarray | None = None) -> np.ndarray:
        return transfer.download(y).result() if out is None else super().download(y, out)

    def start_download(self, y: Array) -> Callable[[], np.ndarray]:
        return transfer.download(y).result


class _NumPy(Library):
    def upload(self, x: np.ndarray) -> np.ndarray:
        return x


CUPY, GONOGO, NUMPY = Library(), Gonogo(), _NumPy()


def connect(steps: Sequence[Step], placement: Placement, library: Library) -> Step:
    """The call that is timed: each step's result feeds the next, with the placement's copies around them."""
    if placement.every_step:
        return _compose([_round_trip(step, placement, library) for step in steps])
    if placement is CPU or (placement is UPLOAD and library.takes_host_arrays):
        return _compose(steps)
    if placement is OVERLAPPED:
        return _double_buffered(_compose([*steps, library.start_download]))
    before = [library.upload] if placement.source != "gpu" else []
    after = [library.download] if placement.target != "gpu" else []
    return _compose([*before, *steps, *after])


def pinned_copy(x: np.ndarray) -> np.ndarray:
    return threads.copy(x, empty_pinned(x.shape, x.dtype, transfer.order_of(x)))


def _compose(steps: Sequence[Step]) -> Step:
    if len(steps) == 1:
        return steps[0]

    first, *others = steps

    def call(*inputs: Array) -> Array:
        x = first(*inputs)
        for step in others:
            x = step(x)
        return x

    return call


def _round_trip(step: Step, placement: Placement, library: Library) -> Step:
    def through_gpu(*inputs: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        return library.download(step(*map(library.upload, inputs)), out)

    trip = step if library.takes_host_arrays else through_gpu
    if placement.target == "host":
        return trip
    buffer = None

    def into_buffer(x: np.ndarray) -> np.ndarray:
        nonlocal buffer
        if buffer is None:  # the first call, which is set-up, shows what the buffer must look like
            buffer = pinned_copy(trip(x))
        return trip(x, out=buffer)

    return into_buffer


def _double_buffered(start: Step) -> Step:
    """Issues this call's work, then collects the last call's result."""
    collect: Callable[[], np.ndarray | None] = lambda: None  # noqa: E731

    def call(x: Array) -> np.ndarray | None:
        nonlocal collect
        earlier, collect = collect, start(x)
        return earlier()

    return call
