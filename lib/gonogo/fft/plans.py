"""A least-recently-used cache of cuFFT plans."""

import itertools
import threading
import weakref
from functools import partial
from typing import NamedTuple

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

        handle = cufft.create()
        weakref.finalize(self, cufft.destroy, handle).atexit = False  # at exit CUDA may be gone
        cufft.set_auto_allocation(handle, 0)
        kind, (lengths, batch, _, interleaved) = _TYPES[shape.types], shape
        # inembed, istride, idist, onembed, ostride, odist
        data_layout = (lengths, batch, 1, lengths, 1, lengths[0]) if interleaved else (0, 1, 0, 0, 1, 0)
        self.nbytes = cufft.make_plan_many64(handle, len(lengths), lengths, *data_layout, cufft.Type[kind], batch)
        if self.nbytes:
            self._work = cp.cuda.alloc(self.nbytes)
            cufft.set_work_area(handle, self._work.ptr)
        cufft.set_stream(handle, self._stream.ptr)
        self.run = partial(getattr(cufft, f"exec_{kind.lower()}"), handle)
        self.used = 0


_cache: dict[tuple, Plan] = {}
_lock = threading.Lock()
_clock = itertools.count(1)


def plan(shape: Shape, device: int) -> Plan:
    """A cached plan. Its work area serves one transform at a time, so no two threads or streams share one."""
    key = shape, threading.get_ident(), device, cp.cuda.get_current_stream().ptr
    if (found := _cache.get(key)) is None:
        found = Plan(shape)
        with _lock:
            spare_bytes = MOST_BYTES - found.nbytes
            while _cache and (
                len(_cache) >= MOST_PLANS or sum(other.nbytes for other in _cache.values()) > spare_bytes
            ):
                del _cache[min(_cache, key=lambda other: _cache[other].used)]
            _cache[key] = found
    found.used = next(_clock)
    return found


def clear_plans() -> None:
    """Drops the cached plans, and returns their work areas to CuPy's pool."""
    with _lock:
        _cache.clear()
