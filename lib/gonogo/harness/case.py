"""What a study hands to the harness."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gonogo.gpu.device import cp
from gonogo.gpu.transfer import to_host
from gonogo.harness.placement import CPU, CUPY, NUMPY, Library, Placement, Step, connect

SetUp = Callable[..., Step | Sequence[Step]]
"""Does an implementation's set-up, which is timed apart, and returns its step or its chain of steps."""

Given = Callable[[], tuple]
"""Makes the set-up's arguments: what the workload takes as done beforehand. No clock covers it."""


class Skip(Exception):
    """The case cannot be measured here, for the reason given."""


@dataclass(frozen=True)
class Trial:
    """Inputs, and how far a result for them is from right."""

    inputs: tuple[np.ndarray, ...]
    error: Callable[[Any], float]
    tolerance: float


def as_numpy(result: Any, library: Library) -> np.ndarray:
    return result if isinstance(result, np.ndarray) else to_host(cp.asarray(result))


@dataclass(frozen=True, eq=False)
class Workload:
    """One computation at one size. Its cases share its two trials, which are made only when needed."""

    name: str
    dtype: str
    params: Mapping[str, int | str]
    trials: Callable[[], Sequence[Trial]]
    flops: int
    bytes: int
    footprint: int = 0  # the memory touched, where `bytes` counts some of it more than once
    copies: float = 14  # of that memory on the host at the peak: two inputs, their references, and a case's own
    steps: int = 1  # how many round trips the `host` placement makes
    read: Callable[[Any, Library], Any] = as_numpy  # from a case's result to what a trial judges
    by_events: bool = False  # the time is that between GPU events, over batches of launches
    batches: int | None = None  # a fixed number of those batches
    rebuild_every: int | None = None  # the verdict is charged one set-up for this many calls
    upstream: Mapping[str, str] = field(default_factory=dict)  # by placement

    @property
    def host_bytes(self) -> int:
        return int(self.copies * (self.footprint or self.bytes))

    @property
    def pairs(self) -> list[str]:
        return [f"{name}={value}" for name, value in self.params.items()]

    def case(
        self, impl: str, placement: Placement, set_up: SetUp, library: Library = CUPY, given: Given = tuple
    ) -> "Case":
        own = NUMPY if placement is CPU else library

        def build(*arguments: Any) -> Step:
            steps = set_up(*arguments)
            return connect(steps if isinstance(steps, Sequence) else [steps], placement, own)

        return Case(self, impl, placement, build, own, given)

    def on_cpu(self, impl: str, set_up: SetUp, given: Given = tuple) -> Iterator["Case"]:
        """The implementation on one thread, and on all."""
        yield self.case(f"{impl}_serial", CPU, set_up, given=given)
        yield self.case(impl, CPU, set_up, given=given)


@dataclass(frozen=True)
class Case:
    workload: Workload
    impl: str
    placement: Placement
    build: Callable[..., Step]  # returns the call that is timed, copies included
    library: Library = CUPY
    given: Given = tuple

    @property
    def needs_gpu(self) -> bool:
        return self.placement is not CPU

    @property
    def threaded(self) -> bool:
        return self.placement is CPU and not self.impl.endswith("_serial")

    @property
    def name(self) -> str:
        work = self.workload
        return "/".join([work.name, self.impl, self.placement.name, work.dtype, *work.pairs])

    def describe(self) -> dict[str, Any]:
        work = self.workload
        return {
            "case": self.name,
            "workload": work.name,
            "impl": self.impl,
            "placement": self.placement.name,
            "dtype": work.dtype,
            "params": " ".join(work.pairs),
            "upstream": work.upstream.get(self.placement.name, ""),
            "flops": work.flops,
            "bytes": work.bytes,
        }


@dataclass(frozen=True)
class Exhibit:
    """Data other than a case's time that a page draws, such as a timeline. `make` returns it as JSON."""

    name: str
    make: Callable[[], Any]
    workload: str = ""  # a filter keeps the exhibit if it keeps a case of this
    needs_gpu: bool = True

    def describe(self) -> dict[str, Any]:
        return {"exhibit": self.name}


@dataclass(frozen=True)
class Plan:
    """Everything that one study measures with one set of parameters."""

    study: str
    module: str  # whose source, with all that it imports, the figures depend on
    parameters: Mapping[str, Any]
    files: Mapping[str, str]  # the hash of each input file, by parameter
    jobs: Sequence[Case | Exhibit]
