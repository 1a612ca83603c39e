"""CUDA graphs: captures GPU work once, and replays it with one launch."""

from collections.abc import Callable
from typing import Any

from gonogo.gpu.device import cp

_MAX_GRAPHS, _MAX_SEEN = 64, 1024


def capture(enqueue: Callable[..., None], *arguments: Any) -> Any:
    """The graph of the launches that `enqueue` makes on the current stream. It must not allocate or synchronize."""
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            enqueue(*arguments)
        finally:
            graph = stream.end_capture()
    return graph


class Replays:
    """A cache of CUDA graphs for one sequence of launches, keyed by the addresses of its arrays.

    A graph's addresses are fixed. But a memory pool reuses addresses, so a caller's loop sees the same few again.
    Work is launched directly the first time that its addresses are seen, and captured the second time.
    """

    def __init__(self) -> None:
        self._graphs: dict[tuple, Any] = {}
        self._seen: set[tuple] = set()

    def run(self, enqueue: Callable[..., None], *addresses: int) -> None:
        stream = cp.cuda.get_current_stream()
        if stream.is_capturing():  # a graph cannot be launched into the caller's own capture
            return enqueue(*addresses)
        if (graph := self._graphs.get(addresses)) is None:
            if addresses not in self._seen or len(self._graphs) == _MAX_GRAPHS:
                if len(self._seen) == _MAX_SEEN:
                    self._seen.clear()
                self._seen.add(addresses)
                return enqueue(*addresses)
            graph = self._graphs[addresses] = capture(enqueue, *addresses)
        return graph.launch(stream)
