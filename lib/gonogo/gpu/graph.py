"""Records GPU work once and replays it with one submission."""

from collections.abc import Callable
from typing import Any

from gonogo.gpu.device import cp

_MOST_GRAPHS, _MOST_SEEN = 64, 1024


def capture(enqueue: Callable[..., None], *arguments: Any) -> Any:
    """The graph of the launches that `enqueue` makes on the current stream. It must not allocate or wait."""
    with cp.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            enqueue(*arguments)
        finally:
            graph = stream.end_capture()
    return graph


class Replays:
    """Graphs of one piece of work, by the addresses that it runs on.

    A graph's addresses are fixed, and a caller's arrays are not. But a loop comes back to the same few,
    since memory pools hand them out again, so work is launched directly the first time and recorded the second.
    """

    def __init__(self) -> None:
        self._graphs: dict[tuple, Any] = {}
        self._seen: set[tuple] = set()

    def run(self, enqueue: Callable[..., None], *addresses: int) -> None:
        stream = cp.cuda.get_current_stream()
        if stream.is_capturing():  # a graph cannot be launched into the caller's own capture
            return enqueue(*addresses)
        if (graph := self._graphs.get(addresses)) is None:
            if addresses not in self._seen or len(self._graphs) == _MOST_GRAPHS:
                if len(self._seen) == _MOST_SEEN:
                    self._seen.clear()
                self._seen.add(addresses)
                return enqueue(*addresses)
            graph = self._graphs[addresses] = capture(enqueue, *addresses)
        return graph.launch(stream)
