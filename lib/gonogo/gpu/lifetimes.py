"""Keeps objects alive until the GPU work that uses their memory is done.

A memory pool orders the reuse of a block only on the stream that allocated it. Work on another stream, or in a graph,
would find its memory given away. Nothing runs in the background: `release` is called by later calls, and by full
garbage collections, which CuPy runs before it gives up on an allocation.
"""

import atexit
import ctypes
import gc
import os
import threading
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gonogo.gpu.device import Array, cp
from gonogo.gpu.launch import checked

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
_SEMAPHORE_BYTES = 64  # room for a sem_t, outside Python's heap since CUDA may post to it after Python has ended

_BATCH, _SMALL_BYTES = 8, 2**20  # calls on arrays this small are released several at a time, which costs less
_PER_THREAD = 2  # the one handle of every thread's own default stream

queued: defaultdict[tuple, deque[tuple[Any, list]]] = defaultdict(deque)  # by stream: events, and what each holds
_spare_events: defaultdict[int, list] = defaultdict(list)  # by device
_captured: dict[int, tuple[ctypes.c_void_p, list]] = {}  # by capture: a semaphore, and what its graph holds
_lock, _process = threading.Lock(), os.getpid()


def hold_until_done(stream: Any, array: Array, objects: list) -> None:
    """Until the work that is on `stream` now, for this input, has run."""
    device = array.data.device_id
    try:
        done = _spare_events[device].pop()
    except IndexError:
        done = cp.cuda.Event(disable_timing=True)
    key = device, stream.ptr, stream.ptr == _PER_THREAD and threading.get_ident()
    with _lock:
        done.record(stream)
        (waiting := queued[key]).append((done, objects))
    if len(waiting) % _BATCH == 0 or array.nbytes > _SMALL_BYTES:
        release()


def held_by_graph(stream: Any) -> list:
    """A list whose objects live as long as the graph that `stream` is capturing, its copies, and their launches."""
    from cuda.bindings import driver

    _, number, graph, *_ = checked(driver.cuStreamGetCaptureInfo(stream.ptr))
    if int(number) not in _captured:
        release(graphs=True)
        # CUDA calls a user object's destructor on its own thread, which must not wait for the GIL.
        semaphore, post = ctypes.c_void_p(_libc.malloc(_SEMAPHORE_BYTES)), ctypes.cast(_libc.sem_post, ctypes.c_void_p)
        _libc.sem_init(semaphore, 0, 0)
        flags = int(driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        (owner,) = checked(driver.cuUserObjectCreate(semaphore.value, driver.CUhostFn(post.value), 1, flags))
        _captured[int(number)] = semaphore, []
        move = int(driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        checked(driver.cuGraphRetainUserObject(graph, owner, 1, move))
    return _captured[int(number)][1]


@contextmanager
def beside_captures() -> Iterator[None]:
    """Lets this thread allocate and query events during a strict capture, such as PyTorch's, on any thread."""
    from cuda.bindings import driver

    relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    (before,) = checked(driver.cuThreadExchangeStreamCaptureMode(relaxed))
    try:
        yield
    finally:
        driver.cuThreadExchangeStreamCaptureMode(before)


def release(graphs: bool = False) -> None:
    """Lets go of what finished work held, and with `graphs` of what destroyed graphs held."""
    finished = []  # dropped after the lock, since a finalizer may take long
    if (queued or graphs) and _lock.acquire(blocking=False):  # a garbage collection can start in here
        try:
            with beside_captures():
                for key, waiting in list(queued.items()):
                    # A stream's work ends in order, so the finished calls come first.
                    for _ in range(bisect_left(waiting, True, key=lambda call: not call[0].done)):
                        finished.append(call := waiting.popleft())
                        _spare_events[key[0]].append(call[0])
                    if not waiting:
                        del queued[key]
            for number, (semaphore, _) in list(_captured.items()) if graphs else ():
                if not _libc.sem_trywait(semaphore):
                    finished.append(_captured.pop(number))
                    _libc.free(semaphore)
        finally:
            _lock.release()


def _on_collection(phase: str, details: dict[str, int]) -> None:
    if (queued or _captured) and details["generation"] == 2 and os.getpid() == _process:  # a forked child has no CUDA
        release(graphs=True)


gc.callbacks.append(_on_collection)
atexit.register(gc.callbacks.remove, _on_collection)  # at exit CUDA may be gone
