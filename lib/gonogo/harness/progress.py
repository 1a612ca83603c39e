"""A sweep's progress: to the caller's function, or else as a bar where the user is looking."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from tqdm import tqdm

Progress = Callable[[str, int, int], object]
"""Gets the study's name, the jobs done and the jobs in all. Each later round counts anew, as "fft, round 2"."""


class _CellOutput(io.StringIO):
    """One line under a notebook cell that is redrawn, where plain text would pile up in the saved file."""

    def __init__(self) -> None:
        super().__init__()
        self._handle = sys.modules["IPython"].display.display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> int:
        if line := text.strip("\r\n"):
            self._handle.update({"text/plain": line.rstrip()}, raw=True)
        return len(text)


@contextmanager
def reporting(name: str, total: int, progress: Progress | None = None) -> Iterator[Callable[[], object]]:
    """Gives the function to call after each job."""
    if progress:
        done = count(1)
        progress(name, 0, total)
        yield lambda: progress(name, next(done), total)
        return
    file: Any = sys.stderr if sys.stderr.isatty() else None
    if "ipykernel" in sys.modules and sys.modules["IPython"].get_ipython():
        file = _CellOutput()
    tqdm.monitor_interval = 0  # no thread that could wake in mid-sample
    look: Any = {"unit": "case", "leave": False, "ncols": 79, "nrows": 24, "ascii": False}  # a pty may have no size
    with tqdm(desc=name, total=total, file=file, disable=not file, miniters=1, mininterval=0.5, **look) as bar:
        yield bar.update
