"""A bench in a child process, which is replaced when a case kills it or corrupts its CUDA context."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any

from gonogo.harness.bench import Bench, without_folders
from gonogo.harness.case import Job, Plan
from gonogo.results.record import Entry

_PR_SET_PDEATHSIG = 1


class _ProcessEnded(RuntimeError):
    pass


class Worker:
    """Has `Bench`'s methods. The process starts on first use, and serves one plan after another until `close`."""

    def __init__(self) -> None:
        self._process: subprocess.Popen | None = None
        self._opened: Plan | None = None

    def open(self, plan: Plan) -> None:
        self._plan = plan

    def ceilings(self) -> dict[str, float]:
        return self._ask("ceilings")

    def run(self, job: Job) -> Entry:
        if self._opened is not self._plan:
            self._ask("open", self._plan.rebuild)
            self._opened = self._plan
        try:
            return self._ask("run", job.name)
        except _ProcessEnded:
            return {"status": "failed", "reason": "the process ended during this case"}

    def check_device(self, culprit: str) -> None:
        try:
            if self._process:
                self._ask("check_device", culprit)
        except RuntimeError:
            self.close()

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._pipe.close()
        self._process = self._opened = None

    def _start(self) -> None:
        """Through `subprocess`, because `multiprocessing` refuses children to a daemon, which a Dask worker is."""
        self._pipe, child_end = Pipe()
        # Idle BLAS threads then spin for 2²⁴ cycles, not 2²⁸: enough to span two samples, and less to wait out.
        environment = {"OPENBLAS_THREAD_TIMEOUT": "24", **os.environ}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        with child_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({child_end.fileno()})"],
                env=environment,
                pass_fds=[child_end.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )

    def _ask(self, method: str, *arguments: Any) -> Any:
        if not self._process:
            self._start()
        try:
            self._pipe.send((method, arguments))
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            self.close()
            raise _ProcessEnded("The measuring process died") from None
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve(descriptor: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # or it would hold the GPU after its parent is killed
    pipe, bench = Connection(descriptor), Bench()
    os.set_inheritable(descriptor, False)
    jobs: dict[str, Job] = {}
    with suppress(EOFError):
        while True:
            method, arguments = pipe.recv()
            try:
                if method == "open":
                    arguments = [plan := arguments[0]()]
                    jobs = {job.name: job for job in plan.jobs}
                elif method == "run":
                    arguments = [jobs[arguments[0]]]
                answer = getattr(bench, method)(*arguments)
            except Exception as error:  # not every library's errors can be pickled
                answer = RuntimeError(f"{type(error).__name__}: {without_folders(error)}")
            pipe.send(answer)
