"""The studies. Each is a module with `PARAMETERS`, which reads its settings, and `jobs`, which lists its cases."""

import hashlib
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from gonogo.gpu.choice import choose_device
from gonogo.gpu.device import why_no_gpu
from gonogo.harness.case import Plan
from gonogo.studies.parameters import unknown

STUDIES = ("solvers", "chaining", "fft", "memory", "vcycle")


def module(study: str) -> ModuleType:
    if study not in (*STUDIES, "machine"):
        raise unknown("study", study, STUDIES)
    return import_module(f"gonogo.studies.{study}")


def plan(study: str, quick: bool | None = None, device: int | None = None, **given: Any) -> Plan:
    """A study's cases. A parameter that is None takes its default, and `quick` that of having no GPU."""
    choose_device(device)
    source = module(study)
    values = {}
    for name, value in given.items():
        if name not in source.PARAMETERS:
            raise unknown(f"parameter of the {study} study", name, source.PARAMETERS)
        if value is not None:
            values[name] = source.PARAMETERS[name](name, value)
    quick = bool(why_no_gpu()) if quick is None else quick
    jobs = list(source.jobs(quick, **values))
    files = {name: value for name, value in values.items() if isinstance(value, Path)}
    stored = {"quick": quick} | values | {name: path.name for name, path in files.items()}
    hashes = {name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for name, path in files.items()}
    return Plan(study, source.__name__, stored, hashes, jobs)
