"""cuFFT plans, kept for reuse."""

import threading
from functools import lru_cache
from typing import Any

from gonogo.gpu.device import cp

KEPT = 16
FORWARD, INVERSE = -1, 1
_TYPES = {"FF": "C2C", "fF": "R2C", "Ff": "C2R", "DD": "Z2Z", "dD": "D2Z", "Dd": "Z2D"}


def new_plan(lengths: tuple[int, ...], batch: int, types: str) -> Any:
    """A plan over the last axes of C-ordered arrays. `types` is the input's type character, then the output's."""
    cufft = cp.cuda.cufft
    kind = getattr(cufft, f"CUFFT_{_TYPES[types]}")
    if len(lengths) == 1:
        return cufft.Plan1d(lengths[0], kind, batch)
    return cufft.PlanNd(lengths, None, 1, 0, None, 1, 0, kind, batch, "C", -1, None)


@lru_cache(maxsize=KEPT)
def _kept_plan(lengths: tuple[int, ...], batch: int, types: str, owner: tuple[int, int, int]) -> Any:
    return new_plan(lengths, batch, types)


def plan(lengths: tuple[int, ...], batch: int, types: str) -> Any:
    """A kept plan. Its work area serves one transform at a time, so no two threads or streams share one."""
    owner = threading.get_ident(), cp.cuda.runtime.getDevice(), cp.cuda.get_current_stream().ptr
    return _kept_plan(lengths, batch, types, owner)


def clear_plans() -> None:
    """Drops the kept plans, and returns their work areas to CuPy's pool."""
    _kept_plan.cache_clear()
