"""What a Dask worker does for a report. Each function returns at once, since it runs on the worker's event loop.

The report itself is the ordinary command, in a child process and a temporary folder.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import gonogo
from gonogo.gpu.choice import offered
from gonogo.harness.parent import end_with_parent

Stamps = dict[str, tuple[int, int]]
"""Each file's size and time of change, by its path in the run."""

SUFFIXES = (".jsonl", ".new", ".csv", ".html", ".png")
# Dask's nanny sets these. They would hold the CPU's rivals to one thread and slow their allocations: a false GO.
_DASKS_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_")


class Description(NamedTuple):
    version: str
    host: str  # alike in containers that share a kernel
    gpus: list[str]  # those that the worker may use


class State(NamedTuple):
    status: int | None  # the exit status, once the report has ended
    message: str  # its last line
    stamps: Stamps
    changed: dict[str, bytes]


def version() -> str:
    """With a hash of the source, since two checkouts of one version may differ."""
    digest, package = hashlib.sha256(), Path(gonogo.__file__).parent
    for path in sorted(package.rglob("*")):
        if path.suffix in (".py", ".cu", ".cuh"):
            digest.update(path.read_bytes())
    return f"{gonogo.__version__} ({digest.hexdigest()[:8]})"


def describe() -> Description:
    return Description(version(), Path("/proc/sys/kernel/random/boot_id").read_text(), offered())


def environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _DASKS_VARIABLES}
    return kept | {"PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path)}  # noqa: PTH100


_jobs: dict[str, tuple[TemporaryDirectory, subprocess.Popen]] = {}  # by worker, as several may share a process


def start(worker: str, arguments: Sequence[str], files: Mapping[str, bytes]) -> None:
    """Runs `gonogo report` among `files`, into the folder run/. It ends any report that a lost client left running."""
    stop(worker)
    folder = TemporaryDirectory(prefix="gonogo-")
    for name, content in files.items():
        (path := Path(folder.name, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", "report", "--out=run", *arguments]
    with Path(folder.name, "log").open("wb") as log:
        process = subprocess.Popen(
            command, cwd=folder.name, env=environment(), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log
        )
    _jobs[worker] = folder, process


def serve() -> None:
    from gonogo.cli import main

    end_with_parent()
    main()


def poll(worker: str, known: Stamps) -> State:
    folder, process = _jobs[worker]
    status, run, stamps, changed = process.poll(), Path(folder.name, "run"), {}, {}
    for path in run.rglob("[!.]*"):
        if path.suffix in SUFFIXES:
            try:
                name, found = str(path.relative_to(run)), path.stat()
                if known.get(name) != (stamp := (found.st_size, found.st_mtime_ns)):
                    changed[name] = path.read_bytes()
                stamps[name] = stamp
            except FileNotFoundError:  # it has just been renamed
                continue
    lines = Path(folder.name, "log").read_text(errors="replace").splitlines() if status else []
    return State(status, lines[-1].removeprefix("gonogo: ") if lines else "", stamps, changed)


def stop(worker: str) -> None:
    if job := _jobs.pop(worker, None):
        job[1].kill()
        job[0].cleanup()
