"""A stand-in for `offload.device.Gpu`. It has memory of its own, on which NumPy does the work."""

import weakref
from importlib import import_module
from operator import attrgetter

import numpy as np

from gonogo.offload.allocation import Exported, address_of, bytes_at

GARBAGE = 0xA5


class Memory:
    def __init__(self, owner, ptr):
        self.owner, self.ptr = owner, ptr


class StandIn:
    refusals = ()

    def __init__(self, capacity=np.inf):
        self.free_bytes = capacity

    def close(self):
        pass

    def is_ours(self):
        return True

    def allocate(self, nbytes):
        if nbytes > self.free_bytes:
            raise MemoryError
        owner = np.full(nbytes, GARBAGE, np.uint8)
        self.free_bytes -= nbytes
        weakref.finalize(owner, self._free, nbytes)
        return Memory(owner, address_of(owner))

    def _free(self, nbytes):
        self.free_bytes += nbytes

    def upload(self, content):
        memory = self.allocate(content.nbytes)
        memory.owner[:] = content
        return memory

    def download(self, memory, address, nbytes):
        bytes_at(address, nbytes)[:] = bytes_at(memory.ptr, nbytes)

    def fetch(self, memory, offset, like):
        return self.view(memory, offset, like).copy()

    def view(self, memory, offset, like):
        exported = Exported(memory.ptr + offset, like.shape, like.strides, like.dtype)
        exported.memory = memory
        return np.asarray(exported)

    def memory_of(self, array, others):
        return Memory(array, address_of(array)) if isinstance(array, np.ndarray) and array.base is None else None

    def routine(self, name):
        package, _, rest = name.partition(".")
        return quietly(attrgetter(rest)(import_module(package)))

    def random(self, seed):
        return np.random.RandomState(seed)

    def elementwise(self, ufunc, shape, out, operands):
        def launch(target, *values):
            inputs = [
                array_at(value, shape, each).astype(each.loop) if each.stored else np.full(1, value, each.loop)
                for each, value in zip(operands, values, strict=True)
            ]
            result = ufunc(*inputs)
            array_at(target, shape, out)[...] = result if shape else result.item()

        return quietly(launch)

    def reduction(self, ufunc, source, shape, kept_axes):
        def launch(target, values):
            result = np.asarray(Exported(target, shape[:kept_axes], None, source.loop))
            result[...] = ufunc.reduce(
                array_at(values, shape, source), tuple(range(kept_axes, len(shape))), source.loop
            )

        return quietly(launch)


def array_at(address, shape, operand):
    return np.asarray(Exported(address, shape, operand.strides, operand.stored))


def quietly(function):
    """A GPU reports no floating-point faults."""
    return np.errstate(all="ignore")(function)
