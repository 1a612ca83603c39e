"""Checks and times a user's function at one size. Unlike a study's, it may change its inputs."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gonogo.harness import clocks, threads
from gonogo.results.record import Entry
from gonogo.user_code import values
from gonogo.user_code.values import Named

Function = Callable[..., Any]


class Wrong(Exception):
    """Its message says where the result differs."""


@dataclass(frozen=True)
class Reference:
    """Arguments, which no function is ever given, and what the CPU function makes of a copy."""

    arguments: tuple
    expected: Named  # the results, and the inputs that it updates
    changed: set[str]  # all the inputs that it writes to
    read_bytes: int
    written_bytes: int
    call_us: float


def reference(cpu: Function, arguments: tuple, scratch: bool) -> Reference:
    own = values.mapped(values.own_copy, arguments)
    returned, call_us = clocks.timed(lambda: cpu(*own))
    before, after = values.arrays(arguments), values.arrays(own)
    if list(map(np.shape, before.values())) != list(map(np.shape, after.values())):
        raise TypeError("it adds, removes or reshapes arrays among its arguments")
    altered = {name: values.altered(array, before[name]) for name, array in after.items()}
    changed = {name for name, count in altered.items() if count}

    # An input that is changed and returned is checked once, as the result: the GPU may return a new array instead.
    outputs = [value for _, value in values.leaves(returned, "result") if isinstance(value, np.ndarray)]
    views = {name: [out for out in outputs if np.may_share_memory(out, array)] for name, array in after.items()}
    whole = {name for name, array in after.items() if any(out.size == array.size for out in views[name])}
    updated = {name: after[name] for name in after if name in changed - whole and not scratch}

    # What any port must move. An input that is written to may be only a buffer for the output, and so need no upload.
    results = values.results(returned)
    reused = {id(out): out.nbytes for own in views.values() for out in own}
    written = sum(array.nbytes for array in results.values()) - sum(reused.values())
    written += sum(altered[name] * after[name].itemsize for name in whole | updated.keys())
    read = sum(array.nbytes for name, array in before.items() if name not in changed)
    return Reference(arguments, results | updated, changed, read, written, call_us)


class Bench:
    """One function at one placement. Inputs that it changes are put back between calls, off the clock."""

    def __init__(self, function: Function, placement: str, tolerance: float | None, plain: bool = False) -> None:
        """`plain` makes the copies on the clock CuPy's own, in place of gonogo's."""
        self._upload, self._download = partial(values.upload, plain=plain), partial(values.download, plain=plain)
        self._function, self._placement, self._tolerance = function, placement, tolerance
        self._arguments: tuple = ()
        self._arrays: dict[str, Any] = {}
        self._updated: list[str] = []  # the arrays whose new values are a result
        self._notes: set[str] = set()
        self._pristine: dict[str, Any] = {}  # of the arrays that a call changes
        self._checks: list[tuple[float, float]] = []
        self._cpu_s = self._wall_s = 0.0

    def outcome(self, first: Reference, second: Reference) -> Entry:
        threads.settle()
        cold_us = self._checked(first, "")
        self._checked(first, " on its second call")
        clocks.warm_up(self._sample)
        self._cpu_s = self._wall_s = 0.0
        samples = clocks.sample(self._sample)
        figures = self._cpu_figures() if self._placement == "cpu" else self._gpu_figures(first)
        self._checked(second, " on a new input after timing")

        cold_us = max(cold_us, first.call_us) if self._placement == "cpu" else cold_us
        error, tolerance = max(self._checks, key=lambda check: check[0] / (check[1] or 1))
        return figures | {
            "status": "ok",
            "error": error,
            "tolerance": tolerance,
            "samples_us": [round(us, 3) for us in samples],
            "setup_us": round(max(cold_us - statistics.median(samples), 0), 3),
        }

    def _call(self) -> Any:
        """What the clock covers."""
        if self._placement == "cpu":
            return self._function(*self._arguments)
        if self._placement == "resident":
            returned = self._function(*self._arguments)
            clocks.wait()
            return returned
        on_gpu = values.mapped(self._upload, self._arguments)
        returned = self._function(*on_gpu)
        clocks.wait()  # the copies below would not wait for a stream of the function's own
        if self._updated:
            arrays = values.arrays(on_gpu)
            for name in self._updated:
                self._download(arrays[name], out=self._arrays[name])
        return values.mapped(self._download, returned)

    def _restore(self, sources: dict[str, Any]) -> None:
        for name, source in sources.items():
            self._arrays[name][...] = source
        if self._placement != "cpu":
            clocks.wait()

    def _sample(self) -> float:
        self._restore(self._pristine)
        wall, cpu = time.perf_counter(), time.process_time()
        elapsed_us = clocks.wall_us(self._call)
        self._cpu_s += time.process_time() - cpu
        self._wall_s += time.perf_counter() - wall
        return elapsed_us

    def _checked(self, trial: Reference, when: str) -> float:
        """Makes the call that is timed, and judges its result. Returns its time."""
        inputs, sources = values.arrays(trial.arguments), self._stage(trial)
        returned, elapsed_us = clocks.timed(self._call)

        after = values.mapped(values.download, self._arrays)
        self._pristine |= {name: sources[name] for name in inputs if values.altered(after[name], inputs[name])}
        found = values.results(returned)
        if (names := {name for name in trial.expected if name not in after}) - found.keys():
            raise Wrong(f"it returns {_listed(found)}{when}, and cpu returned {_listed(names)}.")
        for name, expected in trial.expected.items():
            self._compare(name, (found | after)[name], expected, inputs, when)
        return elapsed_us

    def _stage(self, trial: Reference) -> dict[str, Any]:
        """Takes the trial's arguments, and returns copies of its arrays from which they can be put back.

        New values go to the old addresses where they fit, which a function that remembers its input would not notice.
        """
        stage = values.upload if self._placement == "resident" else values.own_copy
        sources = values.mapped(stage, values.arrays(trial.arguments))
        if _layout(sources) != _layout(self._arrays):
            self._arrays = values.mapped(stage, values.arrays(trial.arguments))
        staged = iter(self._arrays.values())
        self._arguments = values.mapped(lambda part: next(staged) if values.is_array(part) else part, trial.arguments)
        self._updated = [name for name in self._arrays if name in trial.expected]
        self._restore(sources)
        return sources

    def _compare(self, name: str, found: np.ndarray, expected: np.ndarray, inputs: Named, when: str) -> None:
        if found.shape != expected.shape:
            raise Wrong(f"{name} has shape {found.shape}{when}, and cpu's has {expected.shape}.")
        limit = values.default_tolerance(expected, inputs)
        limit = limit if self._tolerance is None or not limit else self._tolerance
        errors = values.errors(found, expected)
        if (error := float(errors.max(initial=0))) > limit:
            message = values.where_it_differs(name, found, expected, errors, limit)
            if name in inputs:
                message += (
                    " cpu changes this input, so it counts as a result. If it is only workspace, pass scratch=True."
                )
            raise Wrong(f"{when.strip()}, {message}" if when else message)
        self._checks.append((error, limit))
        if expected.dtype.kind in "fc" and _epsilon(found) > _epsilon(expected) and expected.ndim:
            self._notes.add(f"the GPU function works in {found.dtype}, and the CPU one in {expected.dtype}")

    def _cpu_figures(self) -> Entry:
        deadline = time.perf_counter() + 4 * clocks.BUDGET_S  # the system counts other threads' time in coarse ticks
        while self._wall_s < clocks.BUDGET_S and time.perf_counter() < deadline:
            self._sample()
        return {"busy_cores": round(min(self._cpu_s / self._wall_s, threads.cores()), 2)}

    def _gpu_figures(self, first: Reference) -> Entry:
        self._restore(self._pristine)
        figures: Entry = {"gpu_us": round(clocks.event_us(self._call), 3)}
        if self._placement == "host":
            figures["upload_bytes"] = sum(array.nbytes for array in self._arrays.values())
            figures["download_bytes"] = sum(array.nbytes for array in first.expected.values())
        if self._pristine.keys() - first.changed:
            self._notes.add(
                "the GPU function overwrites an input that the CPU one keeps, and is not charged for a copy"
            )
        return figures | {"notes": sorted(self._notes)}


def _layout(arrays: dict[str, Any]) -> list[tuple]:
    return [(name, array.shape, array.dtype) for name, array in arrays.items()]


def _epsilon(array: np.ndarray) -> float:
    return float(np.finfo(array.dtype).eps) if array.dtype.kind in "fc" else -math.inf


def _listed(names: Any) -> str:
    return ", ".join(sorted(names)) or "nothing"
