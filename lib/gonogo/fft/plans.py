"""A least-recently-used cache of cuFFT plans."""

import itertools
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from gonogo.gpu.calls import is_capturing, keep, thread
from gonogo.gpu.device import cp

MOST_PLANS, MOST_BYTES = 16, 2**30
FORWARD, INVERSE = -1, 1
_TYPES = {"FF": "C2C", "fF": "R2C", "Ff": "C2R", "DD": "Z2Z", "dD": "D2Z", "Dd": "Z2D"}


class Shape(NamedTuple):
    """Transforms over the last axes of C-ordered arrays."""

    lengths: tuple[int, ...]
    batch: int
    types: str  # `dtype.char` of the input, then of the output
    interleaved: bool = False  # whether the input has the batch as its last axis instead


class Plan:
    """A plan on the current stream. `run` takes the source and target addresses, and for C2C or Z2Z a direction."""

    def __init__(self, shape: Shape) -> None:
        self._stream = cp.cuda.get_current_stream()  # held, so that no later stream gets its address
        from nvmath.bindings import cufft

        _destroy_dropped()
        handle = cufft.create()
        weakref.finalize(self, _dropped.append, partial(cufft.destroy, handle))
        cufft.set_auto_allocation(handle, 0)
        kind, (lengths, batch, _, interleaved) = _TYPES[shape.types], shape
        # inembed, istride, idist, onembed, ostride, odist
        data_layout = (lengths, batch, 1, lengths, 1, lengths[0]) if interleaved else (0, 1, 0, 0, 1, 0)
        self.nbytes = cufft.make_plan_many64(handle, len(lengths), lengths, *data_layout, cufft.Type[kind], batch)
        self._handle, self._work = handle, cp.cuda.alloc(self.nbytes)
        self._use(self._stream, self._work)
        self.run = partial(getattr(cufft, f"exec_{kind.lower()}"), handle)
        self.used = 0

    def run_captured(self, *arguments: int) -> None:
        """On the capturing stream, and in a work area that the graph holds, since it may run beside later calls."""
        try:
            self._use(cp.cuda.get_current_stream(), cp.cuda.alloc(self.nbytes))
            self.run(*arguments)
        finally:
            self._use(self._stream, self._work)

    def _use(self, stream: Any, work: Any) -> None:
        from nvmath.bindings import cufft

        cufft.set_stream(self._handle, stream.ptr)
        if self.nbytes:
            cufft.set_work_area(self._handle, work.ptr)


_cache: dict[tuple, Plan] = {}
_dropped: list[Callable[[], None]] = []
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
    from nvmath.bindings import cufft

    no_memory = cufft.Result.ALLOC_FAILED, cufft.Result.INTERNAL_ERROR  # it reports a lack of memory in both ways
    for _ in range(2):
        try:
            return Plan(shape)
        except cufft.cuFFTError as error:
            if thread.capturing:
                raise ValueError("cuFFT cannot plan this transform during a capture: run it once before") from error
            if error.status not in no_memory:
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
        while _dropped and not is_capturing():
            _dropped.pop()()
