"""What a user asked `gonogo report` for: checked in full first, then carried out a notebook at a time."""

import os
import sys
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from gonogo import studies
from gonogo.harness import progress, resume, sweep
from gonogo.harness.case import Plan
from gonogo.report import notebooks, pages, render
from gonogo.results import folders, terms
from gonogo.results.record import Record
from gonogo.results.run import Run, load, save_tables
from gonogo.studies.parameters import unknown

_FLAGS = {"device": "--device", "quick": "--quick or --full", "fresh": "--fresh", "only": "--filter", "run": "--out"}


class Request:
    def __init__(self, names: Sequence[str], settings: Sequence[str], quick: bool | None, only: str | None) -> None:
        given = _pairs(settings)
        self._shared: dict[str, Any] = {"quick": quick, "only": only}
        self._shared |= terms.checked(**{name: given.pop(name, None) for name in terms.READERS})
        _check_names(names, given)
        self.left_out = {} if names else _refusals(given)
        self._own: dict[str, dict[str, Any]] = {
            name: {key: value for key, value in given.items() if key in studies.module(name).PARAMETERS}
            for name in known_studies(names)
            if name not in self.left_out
        }
        plans = (studies.plan(name, quick, **own) for name, own in self._own.items())
        self.plans = [plan for plan in plans if sweep.select(plan, only)]
        if not self.plans:
            raise ValueError(f"No case matches the filter {only!r}. `gonogo cases` lists their names.")

    def carry_out(self, folder: Path, fresh: bool) -> Run:
        """Runs each notebook into `folder`, writes its page, and returns the cases that were asked for."""
        plans = [studies.plan("machine", self._shared["quick"]), *self.plans]
        with folders.exclusive(folder), _environment():
            for plan in reversed(plans):
                resume.destination(folder, resume.header(plan), fresh)
            linked = {plan.study for plan in plans} | {path.stem for path in folder.glob("*.jsonl")}
            with notebooks.Kernel() as kernel:
                for plan in plans:
                    self._study(kernel, plan, folder, fresh, linked)
                run = load(folder)
                render.front(kernel, run, folder)
        return Run(folder, {plan.study: self._asked(plan, run.records[plan.study]) for plan in plans})

    def _asked(self, plan: Plan, record: Record) -> Record:
        """A resumed folder may hold other cases, on which this request neither passes nor fails."""
        names = {job.name for job in sweep.select(plan, self._shared["only"])}
        return replace(record, cases={name: entry for name, entry in record.cases.items() if name in names})

    def _study(self, kernel: notebooks.Kernel, plan: Plan, folder: Path, fresh: bool, linked: set[str]) -> None:
        start, stem = time.perf_counter(), notebooks.NOTEBOOKS[plan.study]
        own = {"quick": self._shared["quick"]} if plan.study == "machine" else self._shared | self._own[plan.study]
        files = resume.paths(folder, plan.study)
        parameters = own | {"run": str(folder.absolute()), "fresh": fresh}
        notebook = kernel.execute_to_the_end(notebooks.FOLDER / f"{stem}.ipynb", parameters, files)
        (folder / "index.html").unlink(missing_ok=True)  # if the run stops here, an earlier one's must not speak for it
        pages.write(notebook, folder / f"{stem}.html", linked)
        save_tables(run := load(folder), folder)
        counts = Counter(entry["status"] for entry in run.records[plan.study].cases.values())
        outcome = ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) or "described"
        print(f"{plan.study:9} {outcome} ({time.perf_counter() - start:.0f} s)", file=sys.stderr)


def known_studies(names: Sequence[str]) -> list[str]:
    """These studies in their usual order, or all if none is named."""
    for name in names:
        if name not in studies.STUDIES:
            raise unknown("study", name, studies.STUDIES)
    return [name for name in studies.STUDIES if name in names or not names]


def terms_of(settings: Sequence[str]) -> dict[str, Any]:
    """What `--set` can change without measuring."""
    given = _pairs(settings)
    for name in given.keys() - terms.READERS.keys():
        raise unknown("parameter of render", name, terms.READERS)
    return terms.checked(**given)


def _pairs(settings: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not (equals and value):
            raise ValueError(f"--set takes NAME=VALUE, not {setting!r}")
        pairs[name.strip()] = value
    return pairs


def _check_names(names: Sequence[str], given: Mapping[str, str]) -> None:
    known = dict.fromkeys(parameter for name in known_studies(names) for parameter in studies.module(name).PARAMETERS)
    for parameter in given:
        if parameter in _FLAGS:
            raise ValueError(f"{parameter} is set with {_FLAGS[parameter]}, not with --set")
        if parameter not in known:
            raise unknown(f"parameter of {' or '.join(names) or 'any study'}", parameter, [*known, *terms.READERS])


def _refusals(given: Mapping[str, str]) -> dict[str, str]:
    """With no study named, those run that take every setting. This says why each of the others does not."""
    refusals, errors = {}, []
    for name in studies.STUDIES:
        readers = studies.module(name).PARAMETERS
        if foreign := [parameter for parameter in given if parameter not in readers]:
            refusals[name] = f"no parameter {foreign[0]}"
            continue
        for parameter, value in given.items():
            try:
                readers[parameter](parameter, value)
            except ValueError as error:
                refusals[name] = f"{parameter} cannot be {value}"
                errors.append(error)
    if len(refusals) == len(studies.STUDIES):
        raise errors[0] if errors else ValueError(f"No study takes all of {', '.join(given)}: name the studies to run")
    return refusals


@contextmanager
def _environment() -> Iterator[None]:
    """What the notebooks' process inherits."""
    before = dict(os.environ)
    os.environ[sweep.ATTEMPT] = uuid.uuid4().hex[:8]
    os.environ[progress.TERMINAL] = os.ttyname(sys.stderr.fileno()) if sys.stderr.isatty() else ""
    # Idle BLAS threads then spin for 2²⁴ cycles, not 2²⁸: enough to span two samples, and less to wait out.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "24")
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
