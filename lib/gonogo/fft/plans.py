"""cuFFT plans, kept for reuse."""

import itertools
import threading
import weakref
from functools import partial

from gonogo.gpu.device import cp

MOST_PLANS, MOST_BYTES = 16, 2**30
FORWARD, INVERSE = -1, 1
_TYPES = {"FF": "C2C", "fF": "R2C", "Ff": "C2R", "DD": "Z2Z", "dD": "D2Z", "Dd": "Z2D"}


class Plan:
    """Over the last axes of C-ordered arrays, on the current stream. `types` is the input's character and the output's.

    `run(source, target)` takes addresses, and between complex types a direction too.
    """

    def __init__(self, lengths: tuple[int, ...], batch: int, types: str) -> None:
        self._stream = cp.cuda.get_current_stream()  # held, so that no later stream gets its address
        from nvmath.bindings import cufft

        handle = cufft.create()
        weakref.finalize(self, cufft.destroy, handle).atexit = False  # at exit CUDA may be gone
        cufft.set_auto_allocation(handle, 0)
        kind = _TYPES[types]
        self.nbytes = cufft.make_plan_many64(handle, len(lengths), lengths, 0, 1, 0, 0, 1, 0, cufft.Type[kind], batch)
        if self.nbytes:
            self._work = cp.cuda.alloc(self.nbytes)
            cufft.set_work_area(handle, self._work.ptr)
        cufft.set_stream(handle, self._stream.ptr)
        self.run = partial(getattr(cufft, f"exec_{kind.lower()}"), handle)
        self.device, self.used = cp.cuda.runtime.getDevice(), 0


_kept: dict[tuple, Plan] = {}
_lock = threading.Lock()
_clock = itertools.count(1)


def plan(shape: tuple[tuple[int, ...], int, str]) -> Plan:
    """A kept plan. Its work area serves one transform at a time, so no two threads or streams share one."""
    cuda = cp.cuda
    key = shape, threading.get_ident(), cuda.runtime.getDevice(), cuda.get_current_stream().ptr
    if (found := _kept.get(key)) is None:
        found = Plan(*shape)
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
