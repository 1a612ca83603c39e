"""Solves with a factor's two triangles, so that no two streams or graphs use one workspace at once."""

import numpy as np

from gonogo.dense import cusolver, paths
from gonogo.gpu.calls import thread
from gonogo.gpu.device import Array, cp

_LEFT = 0
_WORKSPACE_BYTES = 2**17  # cuBLAS needs 16 KiB


def substitute(factor: Array, swaps: Array | None, x: Array, trans: int) -> None:
    """As getrs, or with no `swaps` as potrs. x is in Fortran order, and holds b at first."""
    routines = cusolver.routines(factor.dtype)
    if thread.capturing:
        return _in_own_workspace(routines, factor, swaps, x, trans)
    with routines.open().turns:
        if swaps is None:
            routines.potrs(factor, x)
        else:
            routines.getrs(factor, swaps, x, trans)


def _in_own_workspace(routines: cusolver.Routines, factor: Array, swaps: Array | None, x: Array, trans: int) -> None:
    """A graph may run at any time, so it cannot take turns. cuBLAS, unlike cuSOLVER, can be given a workspace."""
    from nvmath.bindings import cublas

    handle, prefix, n = routines.open().cublas, cusolver.PREFIXES[factor.dtype], len(factor)
    workspace, one = cp.cuda.alloc(_WORKSPACE_BYTES), np.ones(1, factor.dtype)  # the graph holds what is allocated
    cublas.set_stream(handle, cp.cuda.get_current_stream().ptr)
    cublas.set_workspace(handle, workspace.ptr, _WORKSPACE_BYTES)
    trsv, trsm = getattr(cublas, f"{prefix}trsv"), getattr(cublas, f"{prefix}trsm")

    program = paths.program(paths.INVERSE, trans, swaps is not None)  # its triangles, in the order of a solve
    if program.pivot_before:
        routines.laswp(x, swaps, 1)
    for step in program.steps:
        lower, how, unit = step.triangle
        modes = int(not lower), how, int(unit)
        if x.size == n:
            trsv(handle, *modes, n, factor.data.ptr, n, x.data.ptr, 1)
        else:
            trsm(handle, _LEFT, *modes, n, x.size // n, one.ctypes.data, factor.data.ptr, n, x.data.ptr, n)
    if program.pivot_after:
        routines.laswp(x, swaps, -1)
