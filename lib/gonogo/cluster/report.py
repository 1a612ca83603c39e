"""`gonogo report --scheduler`: a run from each worker, and then the fleet's comparison."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gonogo.cluster.client import run_everywhere
from gonogo.report import changes, nodes
from gonogo.request import Request
from gonogo.results import fleet, folders, summaries
from gonogo.results.comparison import TOLERANCE


def report(
    address: str, out: Path, request: Request, settings: Sequence[str], arguments: Sequence[str], patience_s: float
) -> tuple[str, str]:
    """As `nodes.report`. `arguments` are those for each worker's command, but for the settings."""
    inputs, files, sent = {name for plan in request.plans for name in plan.files}, {}, []
    for setting in settings:
        name, _, value = setting.partition("=")
        if (name := name.strip()) in inputs:
            path = folders.user_path(value)
            files[value := f"inputs/{name}/{path.name}"] = path.read_bytes()
        sent.append(f"--set={name}={value}")

    with folders.exclusive(out):
        page = changes.page_path(out / "index.html")
        workers = run_everywhere(address, out, [*arguments, *sent], files, patience_s, partial(print, file=sys.stderr))
        # A worker that has left since an earlier attempt still has its run here, whole or not.
        names = {worker.folder: worker.name for worker in workers}
        held = sorted({path.parent for path in out.glob("*/*.jsonl")})
        judged = []
        if held:
            runs, chosen = summaries.read(list(map(str, held)), None)
            runs = [replace(run, name=names.get(folder, folder.name)) for run, folder in zip(runs, held, strict=True)]
            judged = fleet.judge(runs, chosen, TOLERANCE, None)
        problems = {worker.name: worker.problem for worker in workers if worker.problem}
        pages = {names.get(folder, folder.name): f"{folder.name}/index.html" for folder in held}
        pages = {name: link for name, link in pages.items() if (out / link).exists()}
        return nodes.conclude(nodes.Fleet(judged, TOLERANCE, problems, pages), page)
