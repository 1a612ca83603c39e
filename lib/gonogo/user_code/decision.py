"""Sweeps a user's functions over their sizes, into a run that shows itself and can be saved."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from datetime import UTC, datetime
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gonogo.gpu.device import why_no_gpu
from gonogo.harness import ceilings, machine, room
from gonogo.harness.progress import progress
from gonogo.harness.sweep import plain, probe_device, trim_pools
from gonogo.report import own_code
from gonogo.report.render import render
from gonogo.results import folders, record, terms
from gonogo.results.record import Entry, Record
from gonogo.results.run import Run
from gonogo.studies import parameters
from gonogo.user_code import timing, values
from gonogo.user_code.timing import Function, Reference

Inputs = Callable[[int, np.random.Generator], Any]
_CPU = ("as_written", "cpu")
_GPU = [("port", "host"), ("cupy", "host"), ("port", "resident")]  # `cupy` is the port with CuPy's own copies


class Decision(Run):
    """A run that shows its verdict and plot in JupyterLab, and its verdict as text elsewhere."""

    def save(self, folder: str | PathLike[str]) -> Path:
        """Writes the samples, the tables and the pages, and returns the front page's path.

        It replaces an earlier decision of the same name in that folder, and leaves the folder's other studies.
        """
        folder = Path(folder).expanduser()
        ((study, own),) = self.records.items()
        with folders.exclusive(folder):
            path = folder / f"{study}.jsonl"
            if path.exists() and record.read(path).header["machine"]["gpu"] and not own.header["machine"]["gpu"]:
                raise ValueError(f"{path} was measured with a GPU, and this was not. Choose another folder")
            record.write(path, own)
        render(folder, folder)
        return folder / "index.html"

    def _repr_html_(self) -> str:
        return own_code.section(self)

    def __repr__(self) -> str:
        return "\n".join([*own_code.conclusion(self), *own_code.caveats(self)])


def decide(
    *,
    cpu: Function,
    inputs: Inputs,
    sizes: Iterable[int],
    gpu: Function | None = None,
    tolerance: float | None = None,
    threshold: float | None = None,
    share: float | None = None,
    baseline_ms: float | Mapping[int, float] | None = None,
    flops: Callable[[int], float] | None = None,
    scratch: bool = False,
    name: str | None = None,
    seed: int = 0,
) -> Decision:
    """Checks `gpu` against `cpu`, and times both at each size. With no `gpu`, gives the best case of any port.

    `inputs(n, rng)` returns the arguments at size n. `cpu` gets its arrays as NumPy's, and `gpu` as CuPy's. What `cpu`
    returns is the result, and so is any input that it changes, unless `scratch` says that those are workspace.
    `tolerance` is the largest difference allowed in an array, over its largest value: half the digits unless given.
    `share` is this work's part of your program's time, and `baseline_ms` your present code's time at the largest size,
    or by size. `flops(n)` lets the verdict tell whether arithmetic bounds the GPU.
    """
    for label, function in {"cpu": cpu, "inputs": inputs, "gpu": gpu, "flops": flops}.items():
        if not callable(function) and (function is not None or label in ("cpu", "inputs")):
            raise ValueError(f"{label} must be a function, not {type(function).__name__}: pass it without calling it")
    sizes = parameters.wholes(1)("sizes", list(sizes) if isinstance(sizes, Iterator | Set) else sizes)
    given = terms.checked(threshold=threshold, share=share, baseline_ms=baseline_ms)
    if tolerance is not None:
        tolerance = 0.0 if tolerance == 0 else parameters.between(0, 1)("tolerance", tolerance)
    seed = parameters.whole(0)("seed", seed)
    name = re.sub(r"[^\w-]", "_", str(name or getattr(cpu, "__name__", "")).replace("<lambda>", ""))[:60] or "function"

    header: Entry = {
        "study": f"your_{name}",
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": machine.describe(),
        "versions": machine.versions(),
        "ceilings": {} if why_no_gpu() else _local_ceilings(machine.describe()["id"]),
        "function": name,
    }
    sweep = _Sweep(name, cpu, gpu, tolerance, flops)
    with progress(name, len(sizes)) as bar:
        for n in sizes:
            sweep.measure(n, partial(_reference, cpu, inputs, scratch, seed, n))
            bar.update()

    settings = {"parameters": {"sizes": sizes, "seed": seed, "tolerance": tolerance, "scratch": bool(scratch)}}
    exhibits = {"sweep": settings | given | {"finished": True}, "ceilings": _best_gpu(header)}
    lines = {key: record.exhibit_line(key, data) for key, data in exhibits.items()}
    return Decision(None, {header["study"]: Record(header, sweep.cases, lines)})


@cache
def _local_ceilings(machine_id: str) -> dict[str, float]:
    """Measured once for each GPU."""
    return ceilings.measure()


def _best_gpu(header: Entry) -> Entry | None:
    """The GPU whose ceilings give the bound: this machine's, or else the recorded one."""
    if not header["machine"]["gpu"]:
        if not (path := folders.RECORDED / "machine.jsonl").exists():
            return None
        header = record.read(path).header
    return {key: header[key] for key in ("date", "machine", "ceilings")}


def _reference(cpu: Function, inputs: Inputs, scratch: bool, seed: int, n: int, trial: int) -> Reference:
    try:
        made = inputs(n, np.random.default_rng((seed, n, trial)))
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"inputs(n, rng) raised {type(error).__name__} at n = {n}: {error}") from error
    arguments = made if isinstance(made, tuple) else tuple(made) if isinstance(made, list) else (made,)
    values.check_arguments(arguments)
    try:
        found = timing.reference(cpu, values.mapped(values.own_copy, arguments), scratch)
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"cpu cannot be measured at n = {n}: {type(error).__name__}: {error}") from error
    if not any(np.isfinite(array).any() for array in found.expected.values()):
        what = "gives only NaN, infinity or empty arrays" if found.expected else "returns nothing and updates no input"
        raise ValueError(f"cpu {what} at n = {n}, so there is no result to check")
    return found


class _Sweep:
    def __init__(
        self, name: str, cpu: Function, gpu: Function | None, tolerance: float | None, flops: Function | None
    ) -> None:
        self._name, self._tolerance, self._flops = name, tolerance, flops
        self._functions = {_CPU: cpu} | (dict.fromkeys(_GPU, gpu) if gpu else {})
        self._gpu_stopped = why_no_gpu()
        self._setup_us = {"cpu": 0.0, "gpu": 0.0}
        self.cases: dict[str, Entry] = {}

    def measure(self, n: int, reference: Callable[[int], Reference]) -> None:
        trim_pools()
        try:
            first, second = reference(0), reference(1)
        except MemoryError as error:
            self._add(n, *_CPU, {"dtype": "", "status": "skipped", "reason": f"not enough memory: {plain(error)}"})
            return
        arrays = values.arrays(first.arguments).values()
        work = {
            "dtype": max(arrays, key=lambda array: (array.dtype.kind in "fc", array.nbytes)).dtype.name,
            "flops": round(terms.positive("flops(n)", self._flops(n))) if self._flops else 0,
            "bytes": first.read_bytes + first.written_bytes,
            "read_bytes": first.read_bytes,
            "written_bytes": first.written_bytes,
        }
        for impl, placement in self._functions:
            outcome = self._outcome(n, impl, placement, first, second)
            if outcome["status"] == "ok":
                # Compiling is paid by whichever size comes first, and a program at any later size would pay it too.
                side = "cpu" if placement == "cpu" else "gpu"
                outcome["setup_us"] = self._setup_us[side] = max(self._setup_us[side], outcome["setup_us"])
                if side == "gpu":
                    outcome["notes"] += _circumstances(first, second)
            self._add(n, impl, placement, work | outcome)

    def _outcome(self, n: int, impl: str, placement: str, first: Reference, second: Reference) -> Entry:
        if placement != "cpu" and self._gpu_stopped:
            return {"status": "skipped", "reason": self._gpu_stopped}
        try:
            bench = timing.Bench(self._functions[impl, placement], placement, self._tolerance, plain=impl == "cupy")
            return bench.outcome(first, second)
        except timing.Wrong as wrong:
            if placement == "cpu":
                raise ValueError(
                    f"cpu does not repeat its own result at n = {n}, so nothing can be checked against it. "
                    f"Draw random numbers in inputs, and keep no state between calls. In a later call, {wrong}"
                ) from None
            self._withhold(f"gpu is wrong at n = {n}")
            return {"status": "wrong", "reason": str(wrong)}
        except Exception as error:
            if room.ran_out(error):
                return {"status": "skipped", "reason": f"not enough memory: {plain(error)}"}
            if placement == "cpu":
                raise ValueError(f"cpu cannot be called again at n = {n}: {type(error).__name__}: {error}") from error
            probe_device(f"gpu at n = {n}")
            return {"status": "failed", "reason": f"{type(error).__name__}: {plain(error)}"}

    def _withhold(self, reason: str) -> None:
        """A function that is wrong anywhere gets no time anywhere: mending it may well slow it down."""
        self._gpu_stopped = reason
        for name, entry in self.cases.items():
            if entry["placement"] != "cpu" and entry["status"] == "ok":
                kept = {key: value for key, value in entry.items() if not key.endswith("_us")}
                self.cases[name] = kept | {"status": "skipped", "reason": reason}

    def _add(self, n: int, impl: str, placement: str, entry: Entry) -> None:
        names = {"workload": self._name, "impl": impl, "placement": placement, "dtype": entry["dtype"]}
        case = "/".join([*names.values(), f"n={n}"])
        self.cases[case] = record.ending({"case": case, **names, "params": f"n={n}", "upstream": ""}, **entry)


def _circumstances(first: Reference, second: Reference) -> list[str]:
    notes = ["fits in L2"] * (first.read_bytes + first.written_bytes <= machine.describe()["l2_bytes"])
    if all(np.array_equal(array, second.expected.get(name, ())) for name, array in first.expected.items()):
        notes.append("both inputs gave the same result, so a stale answer would pass: draw the inputs from rng")
    return notes + machine.disturbances()
