"""Tries one copied call: traces it, and with a GPU also runs its plain port, checks that and times both."""

import io
import math
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

from gonogo.gpu.device import cp, on_gpu
from gonogo.harness import clocks, limits, threads
from gonogo.harness.case import Case, Implementation, Workload
from gonogo.harness.inputs import Inputs
from gonogo.harness.measure import measure
from gonogo.harness.placement import CPU, RESIDENT
from gonogo.report import text
from gonogo.results import rounds
from gonogo.user_code.port import sources
from gonogo.user_code.port.finding import FAR, Finding
from gonogo.user_code.port.model import Model
from gonogo.user_code.port.outcome import Results, Watch, written_buffers
from gonogo.user_code.port.replay import Replay, Stored
from gonogo.user_code.port.trace import NOT_AN_ARRAY, Trace, Traced, Tracer
from gonogo.user_code.port.twins import Host, Untried

LONG_S = 1.0  # a call this long is not timed again on the CPU
_FEW_CALLS_S = 0.05  # and one this long gets the harness's fewest samples
_LONG_LOOP_S, _FIRST_ITERATIONS_S, _FIRST_SHARE = 0.2, 0.05, 0.03
_TRACE_S, _TRACE_SHARE = 2.0, 1.5
_CUT_OFF_S, _CUT_OFF_MARGIN = 0.4, 1.6  # a port is cut off once it has taken this many times what a GO allows
_NOISE = 1.25  # one run that was cut off cannot show a smaller gain
_COMPILING_S = 0.03  # so long a gap between ticks may be a kernel's compilation, and does not count towards that
_ON_CPU, _ON_GPU = Implementation("as_written", "cpu", "unlimited"), Implementation("cupy", "gpu", "unlimited")


@dataclass(frozen=True)
class Request:
    folder: Path  # the snapshot's
    seconds: float  # what the call took in the program
    threshold: float
    is_loop: bool = False
    unused: frozenset[str] | None = None  # for a block of statements: the names that it binds and nothing else reads
    typical_s: Callable[[float], float] | None = None  # of the program's calls like this one, given its warm time
    busy_cores: float = 1
    earlier: Finding | None = None  # in a later round


class _Stop(BaseException):
    pass


@dataclass
class Ticks:
    """Counts a run's ticks and their time, and stops it at a limit of either."""

    most: float = math.inf
    limit_s: float = math.inf
    longest_gap_s: float = math.inf
    count: int = 0
    seconds: float = 0
    _last: float = field(default_factory=perf_counter)
    _own_s: float = 0

    def start(self) -> None:
        self._own_s, self._last = _tick_s(), perf_counter()

    def __call__(self) -> bool:
        now = perf_counter()
        if (gap := now - self._last) < self.longest_gap_s:
            self.seconds += gap - self._own_s
        self._last = now
        self.count += 1
        if self.count >= self.most or self.seconds > self.limit_s:
            raise _Stop
        return True


@cache
def _tick_s() -> float:
    def hundred(ticks: Ticks) -> None:
        for _ in range(100):
            ticks()

    return min(clocks.wall_us(partial(hundred, Ticks())) for _ in range(20)) / 1e8


class _Run(NamedTuple):
    results: Results | None  # None if it was stopped
    seconds: float


class Trial:
    """`port` is the library to measure with, or None to predict. `deadline` is on `perf_counter`'s clock."""

    def __init__(self, request: Request, model: Model, port: Host | None, deadline: float = math.inf) -> None:
        self._request, self._model, self._port, self._deadline = request, model, port, deadline
        self._stored = Stored(request.folder)
        self._iterations = request.earlier.iterations if request.earlier else None
        self._cpu_s, self._first_s = request.seconds, 0.0  # the latter is the port's, with its compiling
        self._loaded: Replay | None = None
        self._written: set[int] | None = None
        self._expected: Results | None = None
        self._varying: set[str] = set()  # the results that the CPU itself does not repeat

    def finding(self, whole: bool = True) -> Finding | None:
        """Unless `whole`, a port that keeps up gives None, and is neither checked nor timed."""
        try:
            limits.require_memory(3 * sum(buffer.nbytes for buffer in self._stored.buffers))
            return self._find(whole)
        except Untried as untried:
            return Finding.untried(str(untried))
        except (Exception, SystemExit) as error:
            return Finding.untried(_failure(error))
        finally:
            if self._loaded:
                self._loaded.release()

    def _find(self, whole: bool) -> Finding | None:
        request = self._request
        if request.is_loop and request.seconds > _LONG_LOOP_S:
            self._shorten_loop()
        found = request.earlier or self._traced()
        if self._port is None or not found.has_arrays:
            return found if whole or self._port is None else None
        if not request.earlier and (slower := self._race()) is not None:
            return replace(
                found, basis="measured", speedups=(slower if slower > _NOISE else min(slower, 1),), cut_off=True
            )
        return self._measured(found) if whole else None

    def _load(self, library: Host, ticks: Ticks | None = None, more: Callable[[], Any] | None = None) -> Replay:
        """A new copy, in place of the last one."""
        if self._loaded:
            self._loaded.release()
        if self._iterations is not None and more is None:
            more = partial(next, iter(range(self._iterations, -1, -1)))
        self._loaded = Replay(self._stored, library, ticks, more)
        return self._loaded

    def _run(self, replay: Replay, ticks: Ticks | None = None) -> _Run:
        watch, printed = Watch(replay, self._request.unused), io.StringIO()
        replay.library.wait()
        if ticks:
            ticks.start()
        if isinstance(replay.library, Tracer):
            replay.library.start()
        start = perf_counter()
        try:
            with redirect_stdout(printed), redirect_stderr(io.StringIO()):
                returned = replay()
        except _Stop:
            return _Run(None, perf_counter() - start)
        finally:
            replay.library.wait()
        seconds = perf_counter() - start
        if self._written is None and replay.library is not self._port:
            self._written = written_buffers(replay, self._stored.buffers)
        return _Run(watch.results(returned, printed.getvalue(), self._written or ()), seconds)

    def _shorten_loop(self) -> None:
        """Its first iterations stand for it from here on."""
        enough_s, starts = max(_FIRST_ITERATIONS_S, _FIRST_SHARE * self._request.seconds), []

        def more() -> bool:
            starts.append(perf_counter())
            if self._iterations is None and len(starts) > 2 and starts[-1] - starts[0] > enough_s:
                self._iterations = len(starts) - 1
            return self._iterations is None or len(starts) <= self._iterations

        self._expected, seconds = self._run(self._load(Host(), None, more))
        self._cpu_s = seconds if self._iterations else min(seconds, self._cpu_s)

    def _reference(self) -> Results:
        if self._expected is None:
            self._expected, seconds = self._run(self._load(Host()))
            self._cpu_s = min(seconds, self._cpu_s)
        assert self._expected
        return self._expected

    def _cpu_s_until(self, count: int) -> float:
        ticks = Ticks(most=count)
        self._run(self._load(Host(), ticks), ticks)
        return max(ticks.seconds, 1e-9)

    def _traced(self) -> Finding:
        tracer = Tracer(self._model)
        half_left_s = (self._deadline - perf_counter()) / 2  # a trace that is stopped needs as long again on the CPU
        ticks = Ticks(limit_s=_TRACE_S if self._port else max(_TRACE_S, min(_TRACE_SHARE * self._cpu_s, half_left_s)))
        everything = frozenset(range(len(self._stored.buffers)))
        try:
            results, seconds = self._run(self._load(tracer, ticks), ticks)
        except (Exception, Untried):
            if self._port is None:
                raise
            return Finding("measured", iterations=self._iterations, reads=everything)  # the port itself will tell
        trace, self._expected = tracer.trace, self._expected or results
        part = 1.0 if results else min(self._cpu_s_until(ticks.count) / self._cpu_s, 1)
        found = Finding(
            "measured" if self._port else "predicted",
            again_s=seconds if results and not self._iterations else math.inf,
            iterations=self._iterations,
            reads=frozenset(trace.reads) if results else everything,
            has_arrays=bool(trace.sizes) or not results,
            random="random" in trace.busy_us,
            any_sign=trace.has_vectors,
            busy_cores=self._request.busy_cores,
            trace=_scaled(trace, ticks.count * _tick_s(), self._cpu_s * part),
            traced_part=part,
            scale=self._request.seconds / self._cpu_s if self._iterations else 1,
        )
        if not found.has_arrays:
            return replace(found, speedups=(1.0,), resident=1.0)
        return found if self._port else self._predicted(found, results or Results())

    def _predicted(self, found: Finding, results: Results) -> Finding:
        assert found.trace
        if sum(found.trace.unmodelled_us.values()) > found.trace.total_us / 2:
            name = found.trace.unmodelled_us.most_common(1)[0][0].replace("ndarray.", "a sparse matrix’s ")
            raise Untried(f"the model has no figure for {name}, so only a GPU can tell")
        sizes = ([x.nbytes for x in results.arrays(appended)] for appended in (False, True))
        once_us, appended_us = (self._model.copy_us(each, "download") for each in sizes)
        once_us += self._model.copy_us((self._stored.buffers[k].nbytes for k in found.reads), "upload")
        gpu_s = found.trace.total_us / found.traced_part / 1e6
        return self._concluded(self._timed_on_cpu(found), gpu_s, once_us / 1e6, appended_us / 1e6)

    def _race(self) -> float | None:
        """The speed-up of a port that is cut off, over as much as it did. The first tries may be loading kernels."""
        assert self._port
        limit_s, reached = max(_CUT_OFF_S, _CUT_OFF_MARGIN * self._cpu_s / self._request.threshold), 0
        while True:
            ticks = Ticks(limit_s=limit_s, longest_gap_s=_COMPILING_S)
            results, seconds = self._run(self._load(self._port, ticks), ticks)
            self._first_s = max(self._first_s, seconds)
            if results:
                return None
            if ticks.count < 1.3 * reached or limit_s > 10 * _CUT_OFF_S:
                return min(self._cpu_s_until(ticks.count), self._cpu_s) / ticks.seconds
            reached = ticks.count

    def _measured(self, found: Finding) -> Finding:
        assert self._port
        expected, doubts = self._reference(), {}
        found = self._timed_on_cpu(found)

        def check(results: Results) -> None:
            doubts.update(results.differences(expected, found.any_sign))
            self._downloads = results.arrays(appended=False), results.arrays(appended=True)

        threads.wait_until_idle()
        warm = self._run(self._load(self._port))
        assert warm.results
        check(warm.results)
        gpu_s = warm.seconds
        del warm
        if gpu_s < LONG_S or perf_counter() + 5 * gpu_s < self._deadline:
            gpu_s = self._through_harness(self._port, check, gpu_s)[0]
        if doubts.keys() - self._varying and not found.random and self._cpu_s > LONG_S:
            self._note_varying(self._run(self._load(Host())).results or Results())

        varying = sorted(doubts.keys() if found.random else doubts.keys() & self._varying)
        unchecked = [*([f"{text.listed(varying)}, as results are random or vary"] if varying else [])]
        unchecked += ["the signs of its vectors"] if found.any_sign else []
        unchecked += [] if expected.values else ["anything, as it leaves no result"]
        differs = next((text for name, text in doubts.items() if name not in varying), "")
        found = replace(found, unchecked=" or ".join(unchecked), differs=differs or found.differs)
        found = replace(found, compile_s=found.compile_s + max(self._first_s - gpu_s, 0))
        uploads = [self._stored.buffers[number].copy() for number in found.reads]
        once, appended = ([x for x in arrays if on_gpu(x)] for arrays in self._downloads)
        transfers = copies_s(uploads, once), copies_s([], appended)
        gains_much = self._cpu_s > FAR * self._request.threshold * gpu_s
        if self._iterations and gains_much and found.scale * gpu_s < LONG_S and not appended:  # they might not fit
            gpu_s, found = self._whole_loop_s() / found.scale, replace(found, timed_whole=True)
        return self._concluded(found, gpu_s, *transfers)

    def _whole_loop_s(self) -> float:
        """A fast port does the first iterations so soon that starting and waiting take much of the time.

        Scaling that time would count them many times over. A loop that is stopped gives a lower bound.
        """
        assert self._port

        def run(port: Host) -> float:
            replay = self._load(port, None, lambda: perf_counter() < end)
            end = perf_counter() + 2 * LONG_S
            return self._run(replay).seconds

        return min(run(self._port) for _ in range(2))

    def _note_varying(self, results: Results) -> None:
        if self._port:
            self._varying |= results.differences(self._reference()).keys()

    def _timed_on_cpu(self, found: Finding) -> Finding:
        """The CPU gets the least of its times: here, in the program, and of the program's calls like this one."""
        if self._cpu_s <= LONG_S:
            seconds, busy_cores = self._through_harness(Host(), self._note_varying, self._cpu_s)
            self._cpu_s, found = min(seconds, self._cpu_s), replace(found, busy_cores=busy_cores)
        if self._iterations:
            return replace(found, scale=max(self._request.seconds / self._cpu_s, 1), one_sample=self._cpu_s > LONG_S)
        if typical_s := self._request.typical_s:
            self._cpu_s = min(self._cpu_s, typical_s(self._cpu_s))
        return replace(found, one_sample=self._cpu_s > LONG_S)

    def _concluded(self, found: Finding, gpu_s: float, once_s: float, appended_s: float) -> Finding:
        cpu_s, port_s = found.scale * self._cpu_s, found.scale * (gpu_s + appended_s) + once_s
        speedups = (*(found.speedups if self._request.earlier else ()), cpu_s / port_s)
        return replace(found, speedups=speedups, resident=self._cpu_s / gpu_s, cpu_s=cpu_s, gpu_s=port_s)

    def _through_harness(self, library: Host, check: Callable[[Results], None], about_s: float) -> tuple[float, float]:
        """The median time, and the cores that it kept busy."""
        copies = partial(_Copies, partial(self._load, library), self._request.unused, self._written or set())
        work = Workload("region", "", {}, tuple, 0, 0, inputs=copies)
        sides = (_ON_GPU, RESIDENT) if library is self._port else (_ON_CPU, CPU)
        trial = _Checked(check)
        outcome = measure(Case(work, *sides, lambda: _Copies.call), [trial, trial], best_us=_best_us(about_s))
        return rounds.of(outcome)[0]["median_us"] / 1e6, outcome.get("busy_cores", 1)


def _best_us(about_s: float) -> float:
    """The harness spends little on a case that is far behind the best."""
    return 0 if about_s > _FEW_CALLS_S else math.inf


def copies_s(uploads: list[Any], downloads: list[Any]) -> float:
    """As a plain port makes them."""
    if not (uploads or downloads):
        return 0
    call = clocks.waited(lambda: ([cp.asarray(x) for x in uploads], [x.get() for x in downloads]))
    first_us = min(clocks.wall_us(call), clocks.wall_us(call))
    return (first_us if first_us > 1e6 * _FEW_CALLS_S else clocks.typical_us(call)) / 1e6


class _Checked(NamedTuple):
    """The harness's trial. What differs is judged afterwards, since some results cannot be the same."""

    note: Callable[[Results], None]

    def check(self, results: Results, when: str) -> tuple[float, float]:
        self.note(results)
        return 0, 0


class _Copies(Inputs):
    """A new copy of the call for each time that the harness makes it."""

    def __init__(
        self, load: Callable[[], Replay], unused: frozenset[str] | None, written: set[int], case: Case
    ) -> None:
        super().__init__(case)
        self._new, self._unused, self._written, self.arguments = load, unused, written, (self,)
        self._replay: Replay | None = None
        self._spent = True

    def load(self, trial: Any) -> None:
        self.restore()

    def restore(self) -> None:
        if self._spent:
            vars(self).pop("_watch", None)
            self._replay, self._printed, self._spent = self._new(), io.StringIO(), False
            self._watch = Watch(self._replay, self._unused)
            self._replay.library.wait()

    def call(self) -> Any:
        assert self._replay
        self._spent, stdout, sys.stdout = True, sys.stdout, self._printed
        try:
            return self._replay()
        finally:
            sys.stdout = stdout

    def read(self, result: Any) -> Results:
        return self._watch.results(result, self._printed.getvalue(), self._written)

    def gpu_figures(self) -> dict[str, Any]:
        return {}


def _scaled(trace: Trace, ticks_s: float, cpu_s: float) -> Trace:
    """Without the ticks' own time. Python also cannot take longer than the whole call did."""
    python_us = min(max(trace.python_us - 1e6 * ticks_s, 0), 1e6 * cpu_s)
    excess_us = trace.python_us - python_us
    gpu_us = max(trace.gpu_us - excess_us, trace.busy_us.total())
    return replace(trace, python_us=python_us, host_us=trace.host_us - excess_us, gpu_us=gpu_us)


def _failure(error: BaseException) -> str:
    if isinstance(error, Exception) and limits.is_out_of_memory(error):
        return f"its copies do not fit in memory ({error})"
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    users = [k for k, frame in enumerate(frames) if sources.is_users(frame.f_code.co_filename)]
    line = f"line {frames[users[-1]].f_lineno}" if users else "loading its copy"
    if users and (NOT_AN_ARRAY in str(error) or Traced.__name__ in str(error)):
        callee = str(frames[min(users[-1] + 1, len(frames) - 1)].f_globals.get("__name__")).partition(".")[0]
        known = callee not in ("gonogo", "cupy", "__main__")
        return f"{line} hands an array to {callee if known else 'code'}, which has no GPU twin"
    return f"with another library in NumPy’s place, {line} raised {type(error).__name__}: {str(error)[:200]}"
