"""A sweep's progress bar, drawn where its user is looking."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from tqdm import tqdm

TERMINAL = "GONOGO_TERMINAL"
"""Set by `gonogo report` to its terminal, or to "" if it has none: papermill swallows a notebook's output."""


class _CellOutput(io.StringIO):
    """One line under a notebook cell that is redrawn, where plain text would pile up in the saved file."""

    def __init__(self) -> None:
        from IPython.display import display

        super().__init__()
        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> int:
        if line := text.strip("\r\n"):
            self._handle.update({"text/plain": line.rstrip()}, raw=True)
        return len(text)


@contextmanager
def progress(name: str, total: int) -> Iterator[tqdm]:
    with ExitStack() as stack:
        file: Any = None
        if TERMINAL in os.environ:
            with suppress(OSError):
                file = stack.enter_context(Path(os.environ[TERMINAL]).open("w", encoding="utf-8"))
        elif "ipykernel" in sys.modules and import_module("IPython").get_ipython():
            file = _CellOutput()
        elif sys.stderr.isatty():
            file = sys.stderr
        tqdm.monitor_interval = 0  # no thread that could wake in mid-sample
        yield stack.enter_context(
            tqdm(
                desc=name, total=total, unit="case", file=file, disable=not file, leave=False, ncols=79, miniters=1,
                mininterval=0.5, ascii=False,
            )
        )  # fmt: skip
