"""What CuPy's operations cost on one GPU: the figures that the machine study measures, and times from those."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gonogo.gpu.device import cp, why_no_gpu
from gonogo.harness import clocks
from gonogo.results import folders, record
from gonogo.results.record import Entry
from gonogo.user_code.port.operations import KINDS

OPERATIONS, TWINS = "operations", "twins"  # the machine study's exhibits
_BURST, _SLOW_US = 10, 5000
_SHORTEST_KERNEL_US = 1.5


def measure(names: Iterable[str]) -> Entry:
    """For each kind: the host's time to issue it, whether it waits for the GPU, and its waited time against work."""
    busy = cp.ones((3072, 3072))
    figures = {}
    for name in names:
        kind, points = KINDS[name], list[list[float]]()
        for size in reversed(kind.sizes):
            call = partial(kind.call, *(operands := kind.make(size)))
            work = kind.work(operands, call())
            clocks.wait()
            if (us := clocks.wall_us(clocks.waited(call))) < _SLOW_US:
                us = clocks.typical_us(clocks.waited(call))
            points.insert(0, [float(work), float(f"{us:.4g}")])
        busy @ busy
        (queued := cp.cuda.Event(disable_timing=True)).record()
        call()
        figures[name] = {"waits": bool(queued.done), "issue_us": _issue_us(call), "points": points}
    return figures


def _issue_us(call: clocks.Call) -> float:
    def burst() -> float:
        clocks.wait()
        start = time.perf_counter()
        for _ in range(_BURST):
            call()
        return 1e6 * (time.perf_counter() - start) / _BURST

    return float(f"{np.median([burst() for _ in range(7)]):.3g}")


@dataclass(frozen=True)
class Cost:
    waits: bool
    issue_us: float
    work: np.ndarray
    busy_us: np.ndarray  # the GPU's time at each `work`, beyond that of the smallest

    def gpu_us(self, work: float) -> float:
        if work <= self.work[0] or len(self.work) == 1:
            return 0 if len(self.work) == 1 else _SHORTEST_KERNEL_US
        if work >= self.work[-1]:
            return self.busy_us[-1] * work / self.work[-1]
        return _SHORTEST_KERNEL_US + float(np.interp(work, self.work, self.busy_us))


@dataclass(frozen=True)
class Model:
    """`borrowed` counts the kinds that the run lacks. Theirs are the recorded run's figures, scaled by the ceilings."""

    gpu: str
    date: str
    ceilings: dict[str, float]
    costs: dict[str, Cost]
    twins: frozenset[str]
    borrowed: int

    def copy_us(self, sizes: Iterable[int], direction: str) -> float:
        """Of CuPy's plain copies from pageable memory ("upload"), or into new arrays ("download")."""
        rate = self.ceilings["upload_pageable_gbs" if direction == "upload" else "download_fresh_gbs"]
        return sum(self.costs["wait"].issue_us + size / rate / 1e3 for size in sizes)


def load(folder: Path | None = None) -> Model:
    """From a stored run, which is the recorded one unless named."""
    recorded = record.read(folders.RECORDED / "machine.jsonl")
    paths = [] if folder is None else sorted(folder.glob("*.jsonl"), key=lambda path: path.stem != "machine")
    if folder is not None and not paths:
        raise ValueError(f"{folder} holds no run: name the folder that gonogo report wrote")
    named = record.read(paths[0]) if paths else recorded
    if "gpu_memory_gbs" not in named.ceilings:
        why = why_no_gpu() if folder is None else named.header.get("disturbed", {}).get("gpu", "it had none")
        raise ValueError(f"The run in {folder} has no figures of a GPU: {why}")
    own, costs = named.exhibit(OPERATIONS) or {}, {}
    for name, kind in KINDS.items():
        source = named if name in own else recorded
        figures = source.exhibit(OPERATIONS)[name]
        work, us = np.array(figures["points"]).T
        slower = source.ceilings[kind.ceiling] / named.ceilings[kind.ceiling]
        issue_us = figures["issue_us"] * named.ceilings["launch_us"] / source.ceilings["launch_us"]
        costs[name] = Cost(figures["waits"], issue_us, work, slower * np.maximum(us - us[0], 0))
    listed = named.exhibit(TWINS) or recorded.exhibit(TWINS)
    twins = frozenset(f"{module}.{name}" for module, names in listed.items() for name in names.split())
    gpu, date = named.header["machine"]["gpu"], named.header["date"][:10]
    return Model(gpu, date, recorded.ceilings | named.ceilings, costs, twins, len(KINDS.keys() - own))
