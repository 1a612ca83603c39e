"""Decides which file a sweep may write, so that no record mixes figures that do not belong together."""

import ast
import hashlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gonogo.harness import machine
from gonogo.harness.case import SweepPlan
from gonogo.results import folders, record
from gonogo.results.record import Entry, Record

_LIB = Path(__file__).resolve().parents[2]


def header(plan: SweepPlan) -> Entry:
    """A new record's first line, without the ceilings."""
    return {
        "study": plan.study,
        **plan.declared,
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": machine.describe(),
        "versions": machine.versions(),
        "parameters": dict(plan.parameters),
        "source": source_hash(plan.module, "gonogo.harness.sweep"),
        "files": dict(plan.files),
    }


def paths(folder: Path, study: str) -> tuple[Path, Path]:
    """A study's record, and the file that replaces it once it is complete."""
    return folder / f"{study}.jsonl", folder / f"{study}.jsonl.new"


def destination(folder: Path, new: Entry, fresh: bool) -> tuple[Path, Record | None]:
    """The file to write, and what it holds already if the sweep resumes it."""
    final, pending = paths(folder, new["study"])
    if not final.exists():
        return final, None
    old = record.read(final)
    if fresh:
        if not new["machine"]["gpu"] and _gpu_cases(old):
            raise ValueError(f"{final} holds GPU figures, and {new['machine']['no_gpu']}. Choose another folder")
        return pending, None
    if pending.exists() and not _differences((replacement := record.read(pending)).header, new):
        return pending, replacement
    if differences := _differences(old.header, new):
        raise ValueError(
            f"Cannot resume {final}, which differs in {' and '.join(differences)}. "
            "Measure it again with --fresh (fresh=True in a notebook), or choose another folder"
        )
    return final, old


def interrupted_run(plan: SweepPlan, only: str | None) -> Path | None:
    """The folder of the study's latest sweep under results/, if that is this same sweep and it did not finish."""
    for path in folders.newest_records(plan.study)[:1]:
        with suppress(ValueError), folders.exclusive(path.parent):  # it may be unreadable, or still running
            old, new = record.read(path), header(plan)
            same_settings = (old.sweep.get("parameters"), old.sweep.get("filter")) == (new["parameters"], only)
            if same_settings and not old.sweep.get("finished") and not _differences(old.header, new):
                return path.parent
    return None


def replace(folder: Path, study: str) -> None:
    """Puts a complete new record in the old one's place."""
    final, pending = paths(folder, study)
    skipped = {name for name, entry in record.read(pending).cases.items() if entry["status"] == "skipped"}
    if lost := sorted(skipped & _gpu_cases(record.read(final))):
        raise ValueError(f"{final} is kept, as the new run skipped {lost[0]}, which it holds. See {pending}")
    pending.replace(final)


def _gpu_cases(old: Record) -> set[str]:
    return {name for name, entry in old.cases.items() if entry["status"] == "ok" and entry["side"] == "gpu"}


def _differences(old: Entry, new: Entry) -> list[str]:
    same = {
        "the machine": old["machine"].get("id") == new["machine"]["id"],
        "the number of cores": old["machine"]["cores"] == new["machine"]["cores"],
        "the versions": old.get("versions") == new["versions"],
        "the source code": old.get("source") == new["source"],
        "the input file": old.get("files") == new["files"],
    }
    return [name for name, holds in same.items() if not holds]


def source_hash(*modules: str) -> str:
    """Covers these modules, all of gonogo that they import, and the kernel files that those name."""
    files: set[Path] = set()
    pending = list(modules)
    while pending:
        path = _LIB.joinpath(*pending.pop().split("."))
        path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if path in files or not path.is_file():
            continue
        files.add(path)
        text = path.read_text(encoding="utf-8")
        files.update(cu for cu in path.parent.glob("*.cu*") if cu.stem == path.stem or cu.name in text)
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("gonogo"):
                pending += [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
    digest = hashlib.sha256()
    for path in sorted(files):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
