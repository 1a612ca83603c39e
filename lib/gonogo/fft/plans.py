"""cuFFT plans, kept for reuse."""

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
    types: str  # the input's character, then the output's
    interleaved: bool = False  # whether the input has the batch as its last axis instead


class Plan:
    """On the current stream. `run(source, target)` takes addresses, and between complex types a direction too."""

    def __init__(self, shape: Shape) -> None:
        self._stream = cp.cuda.get_current_stream()  # held, so that no later stream gets its address
        from nvmath.bindings import cufft

        handle = cufft.create()
        weakref.finalize(self, cufft.destroy, handle).atexit = False  # at exit CUDA may be gone
        cufft.set_auto_allocation(handle, 0)
        kind, (lengths, batch, _, interleaved) = _TYPES[shape.types], shape
        places = (lengths, batch, 1, lengths, 1, lengths[0]) if interleaved else (0, 1, 0, 0, 1, 0)
        self.nbytes = cufft.make_plan_many64(handle, len(lengths), lengths, *places, cufft.Type[kind], batch)
        if self.nbytes:
            self._work = cp.cuda.alloc(self.nbytes)
            cufft.set_work_area(handle, self._work.ptr)
        cufft.set_stream(handle, self._stream.ptr)
        self.run = partial(getattr(cufft, f"exec_{kind.lower()}"), handle)
        self.used = 0


_kept: dict[tuple, Plan] = {}
_lock = threading.Lock()
_clock = itertools.count(1)


def plan(shape: Shape, device: int) -> Plan:
    """A kept plan. Its work area serves one transform at a time, so no two threads or streams share one."""
    key = shape, threading.get_ident(), device, cp.cuda.get_current_stream().ptr
    if (found := _kept.get(key)) is None:
        found = Plan(shape)
        with _lock:
            room = MOST_BYTES - found.nbytes
            while _kept and (len(_kept) >= MOST_PLANS or sum(other.nbytes for other in _kept.values()) > room):
                del _kept[min(_kept, key=lambda other: _kept[other].used)]
            _kept[key] = found
    found.used = next(_clock)
    return found


def clear_plans() -> None:
    """Drops the kept plans, and returns their work areas to CuPy's pool."""
    with _lock:
        _kept.clear()
