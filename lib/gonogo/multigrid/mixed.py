"""A preconditioner for a batch whose members are stretched differently, and so need levels of their own."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from gonogo.gpu.device import Array
from gonogo.gpu.graph import GraphNode
from gonogo.multigrid.hierarchy import Coarsening

Runs = tuple[tuple[Coarsening, int], ...]
"""A coarsening, and how many members in a row have it."""


class MixedCycle:
    """One device's cycles, one after another, each on its own members. It serves conjugate gradients alone."""

    def __init__(self, runs: Runs, new_cycle: Callable[[Coarsening, int], Any]) -> None:
        self.coarsening, self._cells = runs[0][0], math.prod(runs[0][0].grid)
        ends = accumulate(count for _, count in runs)
        self._parts = [(new_cycle(*run), slice(end - run[1], end)) for run, end in zip(runs, ends, strict=True)]

    def update(self, operators: Sequence[Array]) -> None:
        for cycle, members in self._parts:
            cycle.update(operators[members])

    # The CPU's:

    @property
    def threads(self) -> int:
        return self._parts[0][0].threads

    @property
    def split(self) -> bool:
        return self._parts[0][0].split

    def __call__(self, b: Array, x: Array) -> None:
        for cycle, members in self._parts:
            cycle(b.reshape(-1, self._cells)[members], x.reshape(-1, self._cells)[members])

    # The GPU's:

    @property
    def version(self) -> int:
        return sum(cycle.version for cycle, _ in self._parts)

    def finish_update(self) -> None:
        for cycle, _ in self._parts:
            cycle.finish_update()

    def steps(self, b: int, x: int) -> Iterator[GraphNode]:
        for cycle, members in self._parts:
            offset = 4 * self._cells * members.start
            yield from cycle.steps(b + offset, x + offset)
