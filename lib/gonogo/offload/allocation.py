"""An array's memory, which has a copy on either side and knows which is current. Its views share that state."""

import ctypes
import os
import weakref
from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np

from gonogo.offload import placement
from gonogo.offload.session import lock, session

_DATA_OFFSET = object.__basicsize__  # of the data pointer in NumPy's C struct, which is part of its ABI
_pointer_at = ctypes.c_size_t.from_address
_live: set[weakref.ref] = set()


def address_of(array: np.ndarray) -> int:
    """As `array.ctypes.data`, in a quarter of the time."""
    return _pointer_at(id(array) + _DATA_OFFSET).value


class Exported:
    """Memory that `np.asarray` makes an array of. That array and its views keep this object alive."""

    def __init__(self, address: int, shape: tuple, strides: tuple | None, dtype: Any, writeable: bool = True) -> None:
        layout = {"shape": shape, "strides": strides, "typestr": np.dtype(dtype).str}
        self.__array_interface__ = layout | {"data": (address, not writeable), "version": 3}


def bytes_at(address: int, count: int) -> np.ndarray:
    return np.asarray(Exported(address, (count,), None, np.uint8))


class Allocation:
    """The two copies have the same layout, byte for byte. The host's costs no memory until it is written.

    A new array of constants is on neither side, and has `fills` instead: each is a view, and the value that it gets.
    """

    is_cleared = False  # whether the first fill is zeros, and the host's copy has them already
    loans = 0  # how many arrays of other code use the host's copy
    indexed: weakref.WeakValueDictionary | None = None  # proxies that have lent it to themselves, to index quickly
    spares: deque | None = None  # where the host's copy goes in the end, if nothing has written to it or changed it
    facts: dict | None = None  # what is known of the GPU's values, until they change
    credit_ns, rent_ns, entries = 0.0, 0.0, placement.NO_LINES  # `placement` keeps these

    def __init__(self, host: np.ndarray, on_host: bool, memory: Any = None, fills: list | None = None) -> None:
        self.host, self.start, self.nbytes = host, address_of(host), host.nbytes
        self.on_host, self.fills = on_host, fills
        self.memory = memory  # on the GPU, or None unless that copy is current
        _live.add(weakref.ref(self, _live.discard))

    def __del__(self) -> None:
        if self.spares is not None:
            self.spares.append(self.host)

    @property
    def is_only_on_gpu(self) -> bool:
        return self.memory is not None and not self.on_host

    def refresh(self) -> None:
        """Writes the current values to the host's copy."""
        self.spares = None
        if self.fills is not None:
            for view, value in self.fills[self.is_cleared :]:
                view[...] = value
            self.on_host, self.fills = True, None
        elif not self.on_host:
            session.device.download(self.memory, self.start, self.nbytes)

    def to_host(self) -> None:
        if not self.on_host:
            self.refresh()
            if not self.on_host:
                session.downloaded_bytes += self.nbytes
                placement.settle(self, self.nbytes)
            self.on_host = True

    def come_home(self) -> None:
        """For code that may write to the host's copy."""
        self.to_host()
        self.memory = self.facts = None

    def read(self, view: np.ndarray) -> None:
        """Makes one view's values current on the host. A small part of a large array comes by itself."""
        if self.on_host or not view.size:
            return
        if self.memory is None or 8 * view.nbytes > self.nbytes or not placement.may_rent(self):
            return self.to_host()
        try:
            values = session.device.fetch(self.memory, address_of(view) - self.start, view)
        except MemoryError:
            return self.to_host()
        self.spares = None
        np.asarray(Exported(address_of(view), view.shape, view.strides, view.dtype))[...] = values
        session.downloaded_bytes += view.nbytes
        placement.settle(self, view.nbytes)


@lru_cache(16)
def spares_for(shape: tuple, dtype: np.dtype, strides: tuple | None) -> deque:
    """Host arrays that were never used. Freeing a large one and making the next takes longer than a launch."""
    return deque(maxlen=6)


def live() -> list[Allocation]:
    return [each for reference in list(_live) if (each := reference()) is not None]


def _before_fork() -> None:
    """A child cannot use CUDA."""
    lock.acquire()
    for allocation in live():
        allocation.to_host()


def _in_child() -> None:
    session.thread = 0
    _inherited.extend((each.memory, each.facts) for each in live())  # freeing them would call CUDA
    lock.release()


_inherited: list = []
os.register_at_fork(before=_before_fork, after_in_parent=lock.release, after_in_child=_in_child)
