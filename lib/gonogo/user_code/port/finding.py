"""What a trial found, as a verdict and in words."""

import math
import statistics
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from gonogo.harness.bench import without_folders
from gonogo.report import text
from gonogo.results import rounds
from gonogo.results.verdicts import verdict

if TYPE_CHECKING:
    from gonogo.user_code.port.trace import Trace

FAR = 2  # a speed-up this many times above or below the threshold needs no second round
_LARGE_GAIN = 10
_KINDS_OF_WORK = {
    "matrix products": ("product float32", "product float64"),
    "dense factorizations": ("cholesky", "lu", "inverse", "qr", "eigh", "svd", "substitution", "stack of matrices"),
    "FFTs": ("fft", "fftn", "convolution"),
    "sparse products": ("sparse product", "sparse iteration"),
    "sorting": ("sort",),
    "drawing random numbers": ("random",),
}
_SOLVERS = {
    "cholesky": "gonogo.Cholesky factors and solves faster than CuPy",
    "substitution": "gonogo.Cholesky and gonogo.LU solve faster than CuPy",
    "lu": "gonogo.LU factors and solves faster than CuPy",
    "sparse iteration": "if this is a Poisson problem on a grid, gonogo.multigrid needs far fewer iterations",
    "sparse product": "if this solves a Poisson problem on a grid, gonogo.multigrid needs far fewer iterations",
}


@dataclass(frozen=True)
class Finding:
    basis: str  # measured, predicted or unknown
    why_untried: str = ""
    speedups: tuple[float, ...] = ()  # one for each round, transfers included
    resident: float = math.nan  # the speed-up without them
    cpu_s: float = math.inf  # of the whole call
    gpu_s: float = math.nan  # likewise, transfers included
    again_s: float = math.inf  # likewise, traced on the CPU
    iterations: int | None = None  # of a loop that was tried on only its first
    scale: float = 1  # the whole loop's time over theirs
    timed_whole: bool = False  # whether the port was then timed on all of that loop
    trace: "Trace | None" = None
    traced_part: float = 1  # of the call's time
    reads: frozenset[int] = frozenset()
    has_arrays: bool = True
    random: bool = False
    any_sign: bool = False
    cut_off: bool = False
    one_sample: bool = False
    unchecked: str = ""
    differs: str = ""
    disturbed: tuple[str, str] = ("", "")  # why the CPU was not free, and the GPU
    busy_cores: float = 1
    compile_s: float = 0

    @classmethod
    def untried(cls, why: str) -> "Finding":
        return cls("unknown", without_folders(why))

    @property
    def speedup(self) -> float:
        """A port that is wrong has none, unless it is slower too."""
        median = statistics.median(self.speedups) if self.speedups else math.nan
        return math.nan if self.differs and median > 1 else median

    @property
    def interval(self) -> tuple[float, float]:
        if len(self.speedups) > 1:
            return rounds.interval(self.speedups)
        exact = self.basis == "predicted" or self.cut_off or not self.has_arrays
        return (self.speedup, self.speedup) if exact else (self.speedup / FAR, self.speedup * FAR)

    @property
    def is_certain(self) -> bool:
        return self.basis == "measured" and not (self.unchecked or self.differs)

    def wants_rounds(self, threshold: float) -> bool:
        if self.basis != "measured" or self.cut_off or not self.has_arrays or self.differs:
            return False
        return threshold / FAR <= self.speedups[0] <= threshold * FAR and len(self.speedups) < rounds.FEWEST

    def doubt(self, threshold: float, cores: int) -> str:
        """The disturbance that could have turned a measured verdict, or ""."""
        on_cpu, on_gpu = self.disturbed
        if self.speedup > threshold:
            return on_cpu if self.speedup < FAR * cores * threshold else ""
        return on_gpu if self.has_arrays else ""

    def explanation(self, threshold: float) -> tuple[str, str]:
        """What bounds the port, and what would help."""
        if self.why_untried:
            return f"not tried: {self.why_untried}", ""
        if self.differs and math.isnan(self.speedup):
            return f"the port’s result differs: {self.differs}", "Check a port by hand with gonogo.decide and check=."
        if not self.has_arrays:
            return "plain Python, waiting or another library’s work, with no array operation to move", _COMPILE
        if self.resident > max(2 * self.speedup, 1) and (self.speedup < FAR * threshold or not self.trace):
            advice = "Keep the arrays on the GPU between calls, by moving the caller too."
            return f"bound by transfers: with its arrays on the GPU it would gain {text.ratio(self.resident)}", advice
        if not self.trace:
            return "its operations could not be traced", ""
        bound, advice = _bound(self.trace, self.scale / self.traced_part, self.speedup < _LARGE_GAIN)
        return bound, advice if self.speedup < FAR * threshold or advice.startswith(_BEYOND) else ""

    def reason(self, threshold: float, *others: str) -> str:
        """One sentence."""
        sentence = "; ".join([self.explanation(threshold)[0], *self._remarks(), *others])
        return f"{sentence[0].upper()}{sentence[1:]}."

    def _remarks(self) -> list[str]:
        """How it was tried, where that is less than in full."""
        facts = {
            f"{'checked' if self.timed_whole else 'tried'} on its first {self.iterations} iterations": self.iterations,
            "cut off for being slow, so its result is unchecked": self.cut_off,
            f"predicted from its first {text.percent(self.traced_part)}": self.basis == "predicted"
            and self.traced_part < 1,
            "the program’s own time is its one CPU sample": self.one_sample or self.timed_whole,
            f"could not check {self.unchecked}": self.unchecked,
            f"its result differs too: {self.differs}": self.differs and self.speedup <= 1,
        }
        return [fact for fact, holds in facts.items() if holds]


def verdict_of(low: float, high: float, threshold: float, is_certain: bool) -> str:
    """Only a port that was measured and checked gets a bare GO or NO-GO."""
    found = verdict(low, high, threshold)
    return found if is_certain or found == "UNCLEAR" else f"LIKELY {found}"


_BEYOND = "Beyond a plain port"
_COMPILE = "Write it as NumPy operations on whole arrays, or compile it with Numba."


def _bound(trace: "Trace", scale: float, gains_little: bool) -> tuple[str, str]:
    count, busy_us = trace.sizes.total(), trace.busy_us.total()
    ordered = sorted(trace.sizes.items())
    running = accumulate(number for _, number in ordered)
    size = next((size for (size, _), seen in zip(ordered, running, strict=True) if 2 * seen >= count), 0)
    about = f"{scale * count:,.0f}" if scale * count < 100 else f"{float(f'{scale * count:.2g}'):,.0f}"
    work = f"{about} operation{'s' if about != '1' else ''} on {size:,} value{'s' if size != 1 else ''} each"
    work = work if scale == 1 else f"roughly {work}"  # the rest of the call is counted by its time
    waits, host_us = trace.waits.total(), trace.issue_us + trace.stalled_us
    if gains_little and trace.python_us > max(host_us, busy_us):
        return "most of a port’s time is plain Python or another library’s, which stays on the CPU", _COMPILE
    if trace.unmodelled_us.total() > max(host_us, busy_us):
        return f"most of a port’s time is in {trace.unmodelled_us.most_common(1)[0][0]}", ""
    if host_us > busy_us and (gains_little or not busy_us):
        if waits > 3 and 40 * waits > count:
            advice = "Fetch a value only every few iterations, and batch many problems into one array."
            line = trace.waits.most_common(1)[0][0]
            return f"Python waits for a value in every iteration (line {line}), among {work}: launch-bound", advice
        return f"{work}: launch-bound", "Batch many cases into one array, or compile it for the CPU with Numba."
    kind = trace.busy_us.most_common(1)[0][0]
    what = next((words for words, kinds in _KINDS_OF_WORK.items() if kind in kinds), "passes over memory")
    advice = next((words for kind, words in _SOLVERS.items() if trace.busy_us[kind] > busy_us / 5), "")
    return f"{work}, mostly {what}", f"{_BEYOND}: {advice}." if advice else ""
