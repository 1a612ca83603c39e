"""Runs a notebook through papermill, and again if a case takes its process down."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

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


class NotebookError(RuntimeError):
    """A notebook stopped before its end."""


class _ProcessDied(NotebookError):
    pass


class _DeviceLost(NotebookError):
    """The sweep has recorded the case that caused it."""


def execute(path: Path, parameters: Mapping[str, Any]) -> Any:
    """The notebook with its outputs. It runs in this interpreter's environment, whatever kernels are installed."""
    import papermill
    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_client.manager import AsyncKernelManager
    from nbclient.exceptions import DeadKernelError

    class Manager(AsyncKernelManager):
        def __init__(self, **options: Any) -> None:
            own_kernel = KernelSpecManager(kernel_dirs=[])
            super().__init__(**options, kernel_spec_manager=own_kernel, transport="ipc", ip=f"{sockets}/kernel")

    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as sockets:
        try:
            return papermill.execute_notebook(
                str(path).replace("{", "{{").replace("}", "}}"),  # papermill formats the path
                None,
                dict(parameters),
                kernel_name="python3",
                progress_bar=False,
                kernel_manager_class=Manager,
                shutdown_kernel="immediate",
            )
        except DeadKernelError:
            raise _ProcessDied(f"The process that ran {path.name} died") from None
        except papermill.PapermillExecutionError as error:
            message = f"{path.name} stopped in cell {error.cell_index}: {error.ename}: {error.evalue}"
            raise (_DeviceLost if error.ename == "DeviceFault" else NotebookError)(message) from None


def execute_to_the_end(path: Path, parameters: Mapping[str, Any], records: tuple[Path, ...]) -> Any:
    """As `execute`, for a notebook that appends to one of `records`. A case that ends it is recorded as failed."""
    while True:
        before = {file: _stamp(file) for file in records}
        try:
            return execute(path, parameters)
        except _DeviceLost:
            pass
        except _ProcessDied:
            written = next((file for file in records if _stamp(file) not in (before[file], None)), None)
            if not written or not (started := record.read(written).unfinished):
                raise  # it died outside any case, and would do so again
            record.append(written, record.ending(started, status="failed", reason="the process ended during this case"))
        parameters = {**parameters, "fresh": False}


def _stamp(file: Path) -> tuple[int, int] | None:
    return (file.stat().st_size, file.stat().st_mtime_ns) if file.exists() else None
