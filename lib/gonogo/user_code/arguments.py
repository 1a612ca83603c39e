"""A user's arguments, and what the CPU function makes of them. Unlike a study's case, it may change them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gonogo.harness import clocks
from gonogo.harness.case import Case, Wrong
from gonogo.harness.inputs import Inputs
from gonogo.user_code import values
from gonogo.user_code.values import Named

Function = Callable[..., Any]


@dataclass(frozen=True)
class Reference:
    """The harness's trial for a user's function: inputs, of which functions get only copies, and the right results."""

    inputs: tuple
    expected: Named  # the results, and the inputs that the CPU function updates
    changed: set[str]  # all the inputs that it writes to
    read_bytes: int
    written_bytes: int
    call_us: float
    tolerance: float | None

    def check(self, found: Named, when: str) -> tuple[float, float]:
        """Each array is checked on its own scale. Returns the error that comes nearest to its tolerance, with that."""
        inputs, at = values.arrays(self.inputs), f" {when}" if when else ""
        if self.expected.keys() - found.keys():
            got, wanted = (", ".join(sorted(named.keys() - inputs)) or "nothing" for named in (found, self.expected))
            raise Wrong(f"it returns {got}{at}, and cpu returned {wanted}.")
        checks = []
        for name, expected in self.expected.items():
            if found[name].shape != expected.shape:
                raise Wrong(f"{name} has shape {found[name].shape}{at}, and cpu's has {expected.shape}.")
            limit = values.default_tolerance(expected, inputs)
            limit = limit if self.tolerance is None or not limit else self.tolerance
            errors = values.errors(found[name], expected)
            if (error := float(errors.max(initial=0))) > limit:
                message = values.where_it_differs(name, found[name], expected, errors, limit)
                if name in inputs:
                    message += " cpu changes this input, so it counts as a result."
                    message += " If it is only workspace, pass scratch=True."
                raise Wrong(f"{when}, {message}" if when else message)
            checks.append((error, limit))
        return max(checks, key=lambda check: check[0] / (check[1] or 1))


def reference(cpu: Function, arguments: tuple, scratch: bool, tolerance: float | None = None) -> Reference:
    copies = values.mapped(values.host_copy, arguments)
    returned, call_us = clocks.timed(lambda: cpu(*copies))
    before, after = values.arrays(arguments), values.arrays(copies)
    if list(map(np.shape, before.values())) != list(map(np.shape, after.values())):
        raise TypeError("it adds, removes or reshapes arrays among its arguments")
    altered = {name: values.altered(array, before[name]) for name, array in after.items()}
    changed = {name for name, count in altered.items() if count}

    # An input that is changed and returned is checked once, as the result: the GPU may return a new array instead.
    outputs = [value for _, value in values.leaves(returned, "result") if isinstance(value, np.ndarray)]
    views = {name: [out for out in outputs if np.may_share_memory(out, array)] for name, array in after.items()}
    returned_whole = {name for name, array in after.items() if any(out.size == array.size for out in views[name])}
    updated = {name: after[name] for name in after if name in changed - returned_whole and not scratch}

    # What any port must move. An input that is written to may be only a buffer for the output, and so need no upload.
    results = values.results(returned)
    reused = {id(out): out.nbytes for outs in views.values() for out in outs}
    written = sum(array.nbytes for array in results.values()) - sum(reused.values())
    written += sum(altered[name] * after[name].itemsize for name in returned_whole | updated.keys())
    read = sum(array.nbytes for name, array in before.items() if name not in changed)
    return Reference(arguments, results | updated, changed, read, written, call_us, tolerance)


class Arguments(Inputs):
    """Any nest of arrays and numbers. The arrays that a call changes are put back before the next, untimed."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self._arrays: dict[str, Any] = {}
        self._changed: set[str] = set()
        self._notes: set[str] = set()

    def load(self, trial: Reference) -> None:
        """New values go to the old addresses where they fit, which exposes a function that caches by address."""
        copy = values.upload if self.case.placement.source == "gpu" else values.host_copy
        self._trial, self._originals = trial, values.mapped(copy, values.arrays(trial.inputs))
        if _layout(self._originals) != _layout(self._arrays):
            self._arrays = values.mapped(copy, values.arrays(trial.inputs))
        arrays = iter(self._arrays.values())
        self.arguments = values.mapped(lambda part: next(arrays) if values.is_array(part) else part, trial.inputs)
        self._put_back(set(self._arrays))

    def restore(self) -> None:
        self._put_back(self._changed & self._arrays.keys())

    def read(self, result: Any) -> Named:
        before, after = values.arrays(self._trial.inputs), values.mapped(values.download, self._arrays)
        self._changed |= {name for name in before if values.altered(after[name], before[name])}
        found = values.results(result) | after
        for name, expected in self._trial.expected.items():
            if name in found and expected.ndim and _epsilon(found[name]) > _epsilon(expected) > 0:
                self._notes.add(f"the GPU function works in {found[name].dtype}, and the CPU one in {expected.dtype}")
        return found

    def gpu_figures(self) -> dict[str, Any]:
        if self._changed - self._trial.changed:
            self._notes.add(
                "the GPU function overwrites an input that the CPU one keeps, and is not charged for a copy"
            )
        figures: dict[str, Any] = {"notes": sorted(self._notes)}
        if self.case.placement.source == "host":
            figures["upload_bytes"] = sum(array.nbytes for array in self._arrays.values())
            figures["download_bytes"] = sum(array.nbytes for array in self._trial.expected.values())
        return figures

    def _put_back(self, names: set[str]) -> None:
        for name in names:
            self._arrays[name][...] = self._originals[name]
        if self.case.needs_gpu:
            clocks.wait()


def _layout(arrays: dict[str, Any]) -> list[tuple]:
    return [(name, array.shape, array.dtype) for name, array in arrays.items()]


def _epsilon(array: np.ndarray) -> float:
    return float(np.finfo(array.dtype).eps) if array.dtype.kind in "fc" else -math.inf
