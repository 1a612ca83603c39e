"""Records GPU work once and replays it with one submission."""

from collections.abc import Callable

from gonogo.gpu.device import cp


class Graph:
    """The launches that `enqueue` makes on the current stream. It must not allocate or wait."""

    def __init__(self, enqueue: Callable[[], None]) -> None:
        self._enqueue = enqueue
        with cp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            try:
                enqueue()
            finally:
                self._graph = stream.end_capture()

    def launch(self) -> None:
        stream = cp.cuda.get_current_stream()
        if stream.is_capturing():  # a graph cannot be launched into the caller's own capture
            self._enqueue()
        else:
            self._graph.launch(stream)
