"""What every public GPU call goes through, so that threads, streams, captures and foreign arrays are handled once.

The rule: whatever queued or captured work uses lives until that work is done. On the default stream that costs
nothing, since every blocking stream is ordered after it. So calls there run bare, unless a non-blocking stream that
gonogo has worked on still exists.
"""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gonogo.gpu import foreign, lifetimes
from gonogo.gpu.device import Array, cp, on_gpu, why_no_gpu


class _Thread(threading.local):
    native: tuple[type, ...] = ()  # the types of array that can run bare: none, until the thread has a CUDA context
    held: list | None = None  # what the present call's work uses, unless it runs bare
    capturing = False


thread = _Thread()
_non_blocking: dict[int, weakref.ref] = {}  # streams, by id


def call(work: Callable[..., Any], array: Array, out: Array | None, *others: Any) -> Any:
    """Returns work(array, out, *others), as the kind of array that came in. A method's object is kept alive too."""
    if type(array) in thread.native and not (cp.cuda.get_current_stream().ptr or _non_blocking or lifetimes.queued):
        return work(array, out, *others)
    if why_no_gpu():
        return work(array, out, *others)  # which checks its arguments first, and then says so
    if not thread.native:
        cp.cuda.runtime.setDevice(cp.cuda.runtime.getDevice())  # cuFFT and the driver API need the thread's context
        thread.native = np.ndarray, cp.ndarray
    if (library := foreign.library_of(array)) is None:
        return _holding(work, array, out, others)

    current, stream = cp.cuda.get_current_stream(), library.stream(array)
    if current.ptr not in (0, stream.ptr) and current.is_capturing():
        raise ValueError("The array's library does not work on the stream that is being captured: pass a CuPy array")
    if out is not None and foreign.library_of(out) is not library:
        raise ValueError(f"out must be the same kind of GPU array as the input, not {type(out).__name__}")
    with stream:
        target = foreign.as_cupy(out, writes=True)
        result = _holding(work, library.to_cupy(array), target, others, always=True)

        def restored(value: Any) -> Any:
            return value if not on_gpu(value) else out if value is target else library.from_cupy(value)

        return type(result)(*map(restored, result)) if isinstance(result, tuple) else restored(result)


def _holding(work: Callable[..., Any], array: Array, out: Array | None, others: tuple, always: bool = False) -> Any:
    stream = cp.cuda.get_current_stream()
    outer, held = (thread.held, thread.capturing), [work, array, out]
    thread.held, thread.capturing = held, bool(stream.ptr) and stream.is_capturing()
    try:
        if thread.capturing:
            return _captured(partial(work, array, out, *others), array, stream)
        if not stream.ptr:
            lifetimes.release()
        elif id(stream) not in _non_blocking:
            home_stream()
        result = work(array, out, *others)
        if on_gpu(array) and (stream.ptr or _non_blocking or always):  # a call on NumPy arrays has waited
            lifetimes.hold_until_done(stream, array, held)
        return result
    finally:
        thread.held, thread.capturing = outer


def _captured(work: Callable[[], Any], array: Array, stream: Any) -> Any:
    """The graph also holds all that the call allocates: its result, and every temporary."""
    if not on_gpu(array):
        refuse_capture("A call on NumPy arrays")
    lifetimes.held_by_graph(stream).append(thread.held)
    allocate = cp.cuda.get_allocator()
    with lifetimes.beside_captures(), cp.cuda.using_allocator(lambda size: keep(allocate(size))):
        return work()


def home_stream() -> Any:
    """The current stream. An object that allocates on it holds it, so that no call runs bare on that memory."""
    stream = cp.cuda.get_current_stream()  # to ask for its flags would spoil a capture
    if stream.ptr and id(stream) not in _non_blocking and not stream.is_capturing() and stream.is_non_blocking:
        _non_blocking[id(stream)] = weakref.ref(stream, partial(_non_blocking.pop, id(stream)))
    return stream


def keep(value: Any) -> Any:
    """For what a call's work uses beside its arguments, such as a cached plan. Returns it."""
    if thread.held is not None:
        thread.held.append(value)
    return value


def is_capturing() -> bool:
    stream = cp.cuda.get_current_stream()
    return bool(stream.ptr) and stream.is_capturing()


def refuse_capture(what: str) -> None:
    """For a call that is about to wait for the GPU. The capture stays valid."""
    if is_capturing():
        raise ValueError(
            f"{what} waits for the GPU, so it cannot be captured in a CUDA graph: do it before the capture"
        )


class Turns:
    """Work arrays serve one call at a time, whichever threads and streams the calls come from. A context manager."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._done: Any = None  # an event after the last call, unless that was on the default stream
        self._event, self._used = cp.cuda.Event(disable_timing=True), False

    def __enter__(self) -> None:
        stream = cp.cuda.get_current_stream()
        self._lock.acquire()
        if (self._done or (stream.ptr and self._used)) and not thread.capturing:
            try:
                stream.wait_event(self._done or cp.cuda.Stream.null.record())
            except BaseException:
                self._lock.release()
                raise
        self._stream = stream

    def __exit__(self, *_: object) -> None:
        try:
            if not thread.capturing:
                self._used = True
                self._done = self._stream.record(self._event) if self._stream.ptr else None
        finally:
            self._stream = None
            self._lock.release()
