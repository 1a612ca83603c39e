"""Runs a parallel Numba function on Numba's threads where that is safe, and otherwise on the caller's alone.

Numba ends a process that uses GNU OpenMP threads after inheriting them through `fork`, and one that enters its
workqueue layer from two threads at once.
"""

import multiprocessing
import os
import threading
from typing import Any

import numba

_workqueue = threading.Lock()


def _layer() -> str:
    """Numba's threading layer, or "" until its threads have started."""
    try:
        return numba.threading_layer()
    except ValueError:
        return ""


def _note_fork() -> None:
    global _threads_are_inherited
    _threads_are_inherited = bool(_layer())


_threads_are_inherited = False
os.register_at_fork(after_in_child=_note_fork)
if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) == "fork":
    _note_fork()  # the fork came before this import


def in_parallel(function: Any, *arguments: Any) -> None:
    """`function` is a `prange` loop over compiled tasks. Its `py_func` runs the same tasks one after another."""
    if _threads_are_inherited:
        function.py_func(*arguments)
    elif _layer() in ("omp", "tbb"):
        function(*arguments)
    elif _workqueue.acquire(blocking=False):
        try:
            function(*arguments)
        finally:
            _workqueue.release()
    else:
        function.py_func(*arguments)
