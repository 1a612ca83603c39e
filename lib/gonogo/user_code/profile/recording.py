"""What a profiled run leaves: the tree of its regions' times, and the copies of their calls."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_COLD_S = 30e-6  # what a call may lose to cold caches each time that it is loaded from its copy


def duration_bin(seconds: float) -> int:
    """Calls in one bin differ in time by less than a factor of two."""
    return math.frexp(seconds)[1]


@dataclass(eq=False)
class Sample:
    """A call that was copied. It stands for the region's calls that took from half as long to four times as long."""

    folder: Path
    size: int
    copy_s: float
    seconds: float = 0
    processor_s: float = 0
    working_folder: Path | None = None  # the program's as the call began, and so are these
    command_line: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)

    def covers(self, which: int, warm_s: float = math.inf) -> bool:
        """Copying cools the caches, so a short call is quicker when it is timed again: `warm_s`."""
        least_s = max(min(self.seconds, warm_s) - _COLD_S, 1e-9)
        return duration_bin(least_s) - 1 <= which <= duration_bin(self.seconds) + 2

    def covered(self, by_bin: Mapping[int, float], warm_s: float = math.inf) -> float:
        return sum(value for which, value in by_bin.items() if self.covers(which, warm_s))

    def typical_s(self, seconds: Mapping[int, float], counts: Mapping[int, int], warm_s: float) -> float:
        """The mean of the calls that it covers."""
        return self.covered(seconds, warm_s) / self.covered(counts, warm_s)


@dataclass(eq=False)
class Site:
    """A region that ran."""

    kind: str
    name: str
    file: str
    line: int
    text: list[str]
    calls: int
    seconds: float
    bins: Mapping[int, float]  # its calls' time, and their number, by `duration_bin`
    counts: Mapping[int, int]
    samples: list[Sample]
    why_untried: str
    reads_files: bool
    unused: frozenset[str] | None  # as a trial's `Request` has it
    within: "Site | None" = None

    @property
    def sample(self) -> Sample:
        """The one that stands for most of its time."""
        return max(reversed(self.samples), key=lambda sample: sample.covered(self.bins))


class Node:
    """A region's time under one chain of callers. The root's `key` is None."""

    def __init__(self, key: Any = None, parent: "Node | None" = None) -> None:
        self.key, self.parent, self.seconds = key, parent, 0.0
        self.children: dict[Any, Node] = {}

    def add(self, key: Any) -> "Node":
        return self.children.setdefault(key, Node(key, self))

    def relabelled(self, keys: Mapping[Any, Any]) -> "Node":
        """A tree with the keys replaced. A node whose key has no new one leaves its time and children to its parent."""

        def adopt(parent: Node, old: Node) -> None:
            for key, child in old.children.items():
                if key in keys:
                    parent.add(keys[key]).seconds += child.seconds
                adopt(parent.add(keys[key]) if key in keys else parent, child)

        root = Node()
        root.seconds = self.seconds
        adopt(root, self)
        return root

    def cover_children(self) -> None:
        """The probes' cost is an estimate. Where too much was taken off, a node still holds its children's time."""
        for child in self.children.values():
            child.cover_children()
        self.seconds = max(self.seconds, sum(child.seconds for child in self.children.values()))

    def __iter__(self) -> Iterator["Node"]:
        yield self
        for child in self.children.values():
            yield from child

    @property
    def own_s(self) -> float:
        return max(self.seconds - sum(child.seconds for child in self.children.values()), 0)


@dataclass
class Recording:
    root: Node  # its keys are `Site`s
    imports_s: float
    wall_s: float  # with the imports and the profiler's own work
    busy_cores: float
    home: Path  # the script's folder
    path: list[str]  # `sys.path` at the end
