"""A bench in a child process, which is replaced when a case kills it or corrupts its CUDA context."""

import ctypes
import gc
import hashlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numba.core.registry import cpu_target

from gonogo.gpu.device import why_no_gpu
from gonogo.harness import environment
from gonogo.harness.bench import Bench, without_folders
from gonogo.harness.case import Case, Job, SweepPlan
from gonogo.harness.placement import Library
from gonogo.results.record import Entry

_SHARED_FOLDER = "GONOGO_SHARED_FOLDER"
_MOST_SHARED_BYTES = 2**27
_ENDED = {"status": "failed", "reason": "the process ended during this case"}
_PR_SET_PDEATHSIG = 1
_LONGEST_REHEARSAL_S = 120
# Imports leave little garbage, and searching for it would take a fifth of their time.
_PROGRAM = f"import gc; gc.disable(); from {__name__} import serve; serve({{}})"


class _ProcessEnded(RuntimeError):
    pass


class Worker:
    """Has `Bench`'s methods. The process starts on first use, and serves one plan after another until `close`.

    For code that is timed `as_written`, it has this process's environment unchanged. `variables` are added to it.
    """

    def __init__(self, as_written: bool = False, variables: Mapping[str, str] | None = None) -> None:
        self._as_written, self._variables = as_written, variables or {}
        self._process: subprocess.Popen | None = None
        self._opened: SweepPlan | None = None

    def open(self, plan: SweepPlan) -> None:
        self._plan = plan

    @staticmethod
    def preload(workers: Sequence["Worker"], module: str, libraries: Collection[Library]) -> None:
        """Starts the processes together, and waits until all have done their imports. None touches the GPU yet."""
        for worker in workers:
            worker._send("preload", module, [type(library) for library in libraries])
        for worker in workers:
            worker._await_answer()

    @staticmethod
    def rehearse(workers: Sequence["Worker"], tasks: Sequence[tuple[SweepPlan, Sequence[Job]]]) -> Iterator[None]:
        """Gives each task to the next worker that is free, and yields as each ends, in whatever way."""
        free, waiting, busy = list(workers), list(tasks), dict[Any, Worker]()
        while waiting or busy:
            while free and waiting:
                worker, (plan, jobs) = free.pop(), waiting.pop(0)
                worker._send("rehearse", plan.rebuild, [job.name for job in jobs])
                busy[worker._pipe] = worker
            if not (ended := wait(busy, _LONGEST_REHEARSAL_S)):
                return
            for pipe in ended:
                free.append(worker := busy.pop(pipe))
                worker._await_answer()
                yield

    def ceilings(self) -> Entry:
        return self._ask("ceilings")

    def run(self, group: Sequence[Job], again: bool = False) -> list[Entry]:
        return self._outcomes("run", [job.name for job in group], again) or [_ENDED] * len(group)

    def energy(self, case: Case) -> Entry:
        return self._outcomes("energy", case.name) or _ENDED

    def _outcomes(self, method: str, *arguments: Any) -> Any:
        """None if the process ends meanwhile."""
        if self._opened is not self._plan:
            self._ask("open", self._plan.rebuild)
            self._opened = self._plan
        try:
            return self._ask(method, *arguments)
        except _ProcessEnded:
            return None

    def check_device(self, culprit: str) -> None:
        try:
            if self._process:
                self._ask("check_device", culprit)
        except RuntimeError:
            self.close()

    def close(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):  # or its children's orderly exits would slow the next process's cases
                os.killpg(self._process.pid, signal.SIGTERM)
            self._process.kill()
            self._process.wait()
            self._pipe.close()
        self._process = self._opened = None

    def _start(self) -> None:
        """Through `subprocess`, because `multiprocessing` refuses children to a daemon, which a Dask worker is."""
        self._pipe, child_end = Pipe()
        inherited = os.environ if self._as_written else environment.for_rivals()
        # Idle BLAS threads then spin for 2²⁴ cycles, not 2²⁸: enough to span two samples, and less to wait out.
        variables = {"OPENBLAS_THREAD_TIMEOUT": "24", **inherited, **self._variables, _SHARED_FOLDER: _shared_folder()}
        variables |= environment.held_gpus() | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        with child_end, environment.on_cpus(environment.cpus()):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM.format(child_end.fileno())],
                env=variables,
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )

    def _send(self, method: str, *arguments: Any) -> None:
        if not self._process:
            self._start()
        with suppress(ConnectionError):  # the wait for the answer finds that out too
            self._pipe.send((method, arguments))

    def _await_answer(self) -> None:
        try:
            self._pipe.recv()
        except (EOFError, ConnectionError):  # the case that needs what killed it will get the blame
            self.close()

    def _ask(self, method: str, *arguments: Any) -> Any:
        self._send(method, *arguments)
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise _ProcessEnded("The measuring process died") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


@cache
def _own_folder() -> TemporaryDirectory:
    return TemporaryDirectory(prefix="gonogo-")


def _shared_folder() -> str:
    return os.environ.get(_SHARED_FOLDER) or _own_folder().name


def shared_file(*key: object) -> Path:
    """For what a process and its workers share. It lasts as long as that process."""
    return Path(_shared_folder(), hashlib.sha256(repr(key).encode()).hexdigest())


def cached_file(topic: str, *key: object) -> Path:
    """For what later runs can use too. Where the user's cache folder cannot be written, it is only a shared file."""
    shared = shared_file(topic, *key)
    with suppress(OSError, RuntimeError):  # or there is no home folder
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gonogo", topic)
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder / shared.name
    return shared


def shared_array(make: Callable[[], np.ndarray], *key: object) -> np.ndarray:
    """For a reference that takes longer than a round's timings. The first process to need it saves it for the rest."""
    saved = shared_file(*key)
    with suppress(OSError, ValueError, EOFError):  # not saved yet, or only in part
        return np.load(saved)
    if (array := make()).nbytes <= _MOST_SHARED_BYTES:
        with suppress(OSError), saved.open("wb") as file:  # a full disk only costs time
            np.save(file, array)
    return array


def _preload(module: str, libraries: list[type[Library]]) -> None:
    import_module(module)
    why_no_gpu()
    cpu_target.target_context.refresh()  # which Numba's first compiled call would do
    for library in libraries:
        with suppress(Exception):  # its cases will say why
            library().load()


def _rehearse(rebuild: Callable[[], SweepPlan], names: Sequence[str]) -> None:
    bench, jobs = Bench(), {job.name: job for job in rebuild().jobs}
    for name in names:
        with suppress(Exception):  # as above
            bench.rehearse(jobs[name])


def serve(descriptor: int) -> None:
    end_with_parent()
    pipe, bench = Connection(descriptor), Bench()
    os.set_inheritable(descriptor, False)
    jobs: dict[str, Job] = {}
    functions: dict[str, Callable] = {"preload": _preload, "rehearse": _rehearse}
    with suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            method, arguments = pipe.recv()
            if method != "preload" and not gc.isenabled():
                gc.freeze()
                gc.enable()
            try:
                if method == "open":
                    arguments = [plan := arguments[0]()]
                    jobs, bench = {job.name: job for job in plan.jobs}, Bench()
                elif method == "run":
                    arguments = [[jobs[name] for name in arguments[0]], arguments[1]]
                elif method == "energy":
                    arguments = [jobs[arguments[0]]]
                answer = (functions.get(method) or getattr(bench, method))(*arguments)
            except Exception as error:  # not every library's errors can be pickled
                answer = RuntimeError(f"{type(error).__name__}: {without_folders(error)}")
            pipe.send(answer)


def end_with_parent() -> None:
    """Or this process would hold the GPU after its parent is killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
