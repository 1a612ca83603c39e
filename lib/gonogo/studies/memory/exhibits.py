"""What the memory page shows beside its cases: the rate against size, and the clock against nvbench's."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gonogo.gpu.device import cp
from gonogo.harness import clocks
from gonogo.harness.case import Skip
from gonogo.memory import passes
from gonogo.memory.passes import differences
from gonogo.studies.memory import nvbench

_MIB_PER_LAUNCH = 512  # moved at every size, so that the launch is a small and equal part of each time
_CLOCK_MIB = 512  # many times any L2 cache
_TIMEOUT_S = 60


def levels(sizes_mib: Sequence[int], seed: int) -> dict[str, list]:
    """The rate of a pass from one array to another, read plus write, at each size."""
    pattern, words = passes.filled(max(sizes_mib), seed)
    spare, rates = cp.empty_like(words), {}
    for mib in sorted(sizes_mib, reverse=True):  # each size is the start of the last, so the arrays are made once
        part, trips = slice(mib * pattern.size), max(_MIB_PER_LAUNCH // (2 * mib), 1)
        batch = partial(clocks.event_us, partial(passes.shuttle, words[part], spare[part], trips), clocks.BATCH)
        batch()
        samples = clocks.sample(batch)
        moves = 2 * trips * clocks.BATCH * (1 + len(samples))
        pattern = pattern * np.uint32(pow(passes.FACTOR, moves, 2**32))
        if wrong := differences(words[part], cp.asarray(pattern)):
            raise ArithmeticError(f"{wrong} words are wrong after the passes over {mib} MiB")
        rates[mib] = round(4 * trips * mib * 2**20 / statistics.median(samples) / 1e3, 1)
    return {"mib": sorted(rates), "gbs": [rates[mib] for mib in sorted(rates)]}


def clock_check() -> dict[str, Any]:
    """nvbench is optional and not ours, so if it fails the exhibit is skipped, and the run does not fail."""
    try:
        version = metadata.version("cuda-bench")
    except metadata.PackageNotFoundError:
        raise Skip("cuda-bench is not installed: run pip install 'cuda-bench>=0.3'") from None
    with TemporaryDirectory() as folder:
        path = Path(folder, "clocks.json")
        command = [sys.executable, "-m", nvbench.__name__, str(cp.cuda.runtime.getDevice()), str(_CLOCK_MIB), str(path)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        try:
            ended = subprocess.run(
                command, env=environment, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise Skip(f"cuda-bench {version} did not finish in {_TIMEOUT_S} s") from None
        if not path.exists():
            last = ended.stderr.strip().rpartition("\n")[2] or "no message"
            message = " ".join(word.rpartition("/")[2] for word in last.split())  # a folder's name may be a person's
            raise Skip(f"cuda-bench {version} ended with status {ended.returncode}: {message[:300]}")
        found = json.loads(path.read_text(encoding="utf-8"))
    if wrong := found.pop("wrong_words"):
        raise ArithmeticError(f"{wrong} words are wrong after the copies")
    return found
