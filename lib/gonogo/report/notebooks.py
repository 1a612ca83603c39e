"""Runs notebooks through papermill, and again if a case takes their process down."""

import logging
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from gonogo.results import record
from gonogo.results.folders import PROJECT

FOLDER = PROJECT / "notebooks"
NOTEBOOKS = {
    "machine": "00_machine",
    "solvers": "01_solvers",
    "chaining": "02_chaining",
    "fft": "03_fft",
    "memory": "04_memory",
    "vcycle": "05_vcycle",
}
RECORDED_LINK = "../results/h100/"  # as seen from a notebook; a page gets a copy beside itself

# The kernel is killed with its parent (PR_SET_PDEATHSIG), or it would write on in a folder that is no longer held.
# As in ipykernel's own launcher, the user's folder comes off the path, so that a random.py there does no harm.
_LAUNCH = (
    "import sys; sys.path[:] = filter(None, sys.path); import ctypes; ctypes.CDLL(None).prctl(1, 9);"
    "from ipykernel.kernelapp import launch_new_instance; launch_new_instance()"
)


def has_plain_page(study: str) -> bool:
    """Whether this is the record of `decide` or of `import`, whose pages come from no notebook."""
    return study.startswith(("your_", "imported_"))


class NotebookError(RuntimeError):
    """A notebook stopped before its end."""


class _ProcessDied(NotebookError):
    pass


class _DeviceLost(NotebookError):
    """The sweep has recorded the case that caused it."""


class Kernel:
    """A process of this interpreter, whatever kernels are installed, that runs one notebook after another.

    Sharing it spares each notebook some ten seconds of imports and CUDA start-up.
    """

    def __enter__(self) -> Self:
        self._sockets = tempfile.TemporaryDirectory()
        self._manager: Any = None
        return self

    def __exit__(self, *error: object) -> None:
        self._stop()
        self._sockets.cleanup()

    def _stop(self) -> None:
        from jupyter_core.utils import run_sync

        if self._manager and self._manager.has_kernel:
            run_sync(self._manager.shutdown_kernel)(now=True)
        self._manager = None

    def execute(self, path: Path, parameters: Mapping[str, Any]) -> Any:
        """The notebook with its outputs."""
        import papermill
        from nbclient.exceptions import DeadKernelError

        logging.getLogger("papermill").setLevel(logging.CRITICAL)
        self._manager = self._manager or _manager(self._sockets.name)
        source = str(path).replace("{", "{{").replace("}", "}}")  # papermill formats the path
        try:
            return papermill.execute_notebook(
                source, None, dict(parameters), kernel_name="python3", progress_bar=False, km=self._manager
            )
        except DeadKernelError:
            self._stop()
            raise _ProcessDied(f"The process that ran {path.name} died") from None
        except papermill.PapermillExecutionError as error:
            self._stop()
            if error.ename == "OSError":  # a full disk, say, which is no fault of the notebook's
                raise OSError(error.evalue) from None
            message = f"{path.name} stopped in cell {error.cell_index}: {error.ename}: {error.evalue}"
            raise (_DeviceLost if error.ename == "DeviceFault" else NotebookError)(message) from None

    def execute_to_the_end(self, path: Path, parameters: Mapping[str, Any], records: tuple[Path, ...]) -> Any:
        """As `execute`, for a notebook that appends to one of `records`. A case that ends it is marked failed."""
        while True:
            before = {file: _stamp(file) for file in records}
            try:
                return self.execute(path, parameters)
            except _DeviceLost:
                pass
            except _ProcessDied:
                written = next((file for file in records if _stamp(file) not in (before[file], None)), None)
                if not written or not (started := record.read(written).unfinished):
                    raise  # it died outside any case, and would do so again
                reason = "the process ended during this case"
                record.append(written, record.ending(started, status="failed", reason=reason))
            parameters = {**parameters, "fresh": False}


def _manager(sockets: str) -> Any:
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager

    manager = AsyncKernelManager(
        kernel_name="python3",
        kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        transport="ipc",
        ip=f"{sockets}/kernel",
    )
    spec: Any = manager.kernel_spec
    spec.argv = [sys.executable, "-c", _LAUNCH, "-f", "{connection_file}", "--HistoryManager.enabled=False"]
    return manager


def _stamp(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_size, file.stat().st_mtime_ns) if file.exists() else None
