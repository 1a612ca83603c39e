"""A least-recently-used cache of cuFFT plans."""

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any, ClassVar, NamedTuple

from gonogo.gpu.calls import is_capturing, keep, thread
from gonogo.gpu.device import cp
from gonogo.gpu.lifetimes import beside_captures

MOST_PLANS, MOST_BYTES = 16, 2**30
FORWARD, INVERSE = -1, 1
_TYPES = {"FF": "C2C", "fF": "R2C", "Ff": "C2R", "DD": "Z2Z", "dD": "D2Z", "Dd": "Z2D"}


class Shape(NamedTuple):
    """Transforms over the last axes of C-ordered arrays."""

    lengths: tuple[int, ...]
    batch: int
    types: str  # `dtype.char` of the input, then of the output
    interleaved: bool = False  # whether the input has the batch as its last axis instead


@cache
def _cufft() -> Any:
    return import_module("nvmath.bindings.cufft")


@cache
def _kind(types: str) -> tuple[int, Callable[..., None]]:
    """cuFFT's type of transform, and the function that runs it."""
    return _cufft().Type[_TYPES[types]], getattr(_cufft(), f"exec_{_TYPES[types].lower()}")


def _blocking_capture() -> bool:
    """Whether a blocking stream is being captured. Nothing can use the default stream meanwhile."""
    from cuda.bindings import driver

    status, _ = driver.cuStreamIsCapturing(driver.CU_STREAM_LEGACY)
    return bool(status)


class Plan:
    """A plan on the current stream. `run` takes the source and target addresses, and for C2C or Z2Z a direction."""

    dropped: ClassVar[list[int]] = []  # the handles of plans that are gone, which are yet to be destroyed
    _handle: int | None = None

    def __init__(self, shape: Shape) -> None:
        self._stream = cp.cuda.get_current_stream()  # held, so that no later stream gets its address
        cufft, (lengths, batch, types, interleaved) = _cufft(), shape
        kind, execute = _kind(types)
        _destroy_dropped()
        self._handle = handle = cufft.create()
        cufft.set_auto_allocation(handle, 0)
        # inembed, istride, idist, onembed, ostride, odist
        data_layout = (lengths, batch, 1, lengths, 1, lengths[0]) if interleaved else (0, 1, 0, 0, 1, 0)
        self.nbytes = cufft.make_plan_many64(handle, len(lengths), lengths, *data_layout, kind, batch)
        # cuFFT uploads its tables on the default stream. A non-blocking stream could run ahead, and read garbage.
        self._uploaded = None if self._stream.ptr and _blocking_capture() else cp.cuda.Stream.null.record()
        if self._stream.ptr:
            self._await_tables()
        self._work = cp.cuda.alloc(self.nbytes) if self.nbytes else None
        if self.nbytes or self._stream.ptr:
            self._use(self._stream, self._work)
        self.run = partial(execute, handle)
        self.used = 0

    def __del__(self) -> None:
        if self._handle is not None:
            self.dropped.append(self._handle)

    def run_captured(self, *arguments: int) -> None:
        """On the capturing stream, and in a work area that the graph holds, since it may run beside later calls."""
        self._await_tables()
        try:
            self._use(cp.cuda.get_current_stream(), cp.cuda.alloc(self.nbytes))
            self.run(*arguments)
        finally:
            self._use(self._stream, self._work)

    def _await_tables(self) -> None:
        if self._uploaded is not None:
            with beside_captures():
                self._uploaded.synchronize()

    def _use(self, stream: Any, work: Any) -> None:
        _cufft().set_stream(self._handle, stream.ptr)
        if self.nbytes:
            _cufft().set_work_area(self._handle, work.ptr)


_cache: dict[tuple, Plan] = {}
_lock = threading.Lock()
_clock = itertools.count(1)


def run(shape: Shape, device: int, *arguments: int) -> None:
    """Runs a cached plan. Its work area serves one transform at a time, so no two threads or streams share one."""
    key = shape, threading.get_ident(), device, cp.cuda.get_current_stream().ptr
    if (plan := _cache.get(key)) is None and thread.capturing:  # another stream's will do
        plan = next((other for found, other in _cache.copy().items() if found[:3] == key[:3]), None)
    if plan is None:
        plan = _new_plan(shape)
        with _lock:
            spare_bytes = MOST_BYTES - plan.nbytes
            while _cache and (
                len(_cache) >= MOST_PLANS or sum(other.nbytes for other in _cache.values()) > spare_bytes
            ):
                del _cache[min(_cache, key=lambda other: _cache[other].used)]
            _cache[key] = plan
    plan.used = next(_clock)
    if thread.held is None:
        plan.run(*arguments)
    else:
        (keep(plan).run_captured if thread.capturing else keep(plan).run)(*arguments)


def _new_plan(shape: Shape) -> Plan:
    """cuFFT allocates its tables outside CuPy's pool, so it cannot use the memory that is cached there."""
    cufft = _cufft()
    for _ in range(2):
        try:
            return Plan(shape)
        except cufft.cuFFTError as error:
            if thread.capturing:
                raise ValueError("cuFFT cannot plan this transform during a capture: run it once before") from error
            if error.status not in (cufft.Result.ALLOC_FAILED, cufft.Result.INTERNAL_ERROR):  # both can mean no memory
                raise
            cause = str(error)
        except MemoryError as error:
            cause = str(error)
        clear_plans()
        cp.get_default_memory_pool().free_all_blocks()
    raise MemoryError(f"The GPU has too little free memory to plan a transform of lengths {shape.lengths}: {cause}")


def clear_plans() -> None:
    """Drops the cached plans, and returns their work areas to CuPy's pool."""
    with _lock:
        _cache.clear()
    _destroy_dropped()


def _destroy_dropped() -> None:
    """Destroying a plan waits for the GPU, which would spoil a capture. So no finalizer does it."""
    with suppress(IndexError):
        while Plan.dropped and not is_capturing():
            _cufft().destroy(Plan.dropped.pop())
