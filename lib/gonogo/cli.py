"""The command line. Each command imports what it needs, so that --help and a usage error come at once."""

import csv
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NoReturn

import typer

app = typer.Typer(
    help="Should this work run on the GPU?",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Studies = Annotated[
    list[str] | None,
    typer.Argument(metavar="[STUDY]...", help="solvers, chaining, fft, memory or vcycle; all if none is named."),
]


class Requirement(StrEnum):
    gpu = "gpu"
    go = "go"


def _stop(message: object, status: int) -> NoReturn:
    print(f"gonogo: {message}", file=sys.stderr)
    sys.exit(status)


@app.command()
def report(
    studies: Studies = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run's folder. An existing run resumes.")] = None,
    quick: Annotated[bool, typer.Option("--quick", help="A few small sizes: the default with no GPU.")] = False,
    full: Annotated[bool, typer.Option("--full", help="All the sizes: the default with a GPU.")] = False,
    only: Annotated[
        str | None, typer.Option("--filter", metavar="REGEX", help="Only cases with such a name, and their CPU rivals.")
    ] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A parameter, such as sizes=64,256.")
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Measure the studies again, and replace them.")] = False,
    require: Annotated[
        list[Requirement] | None, typer.Option(help="Exit 1 without a GPU, or unless every verdict is GO.")
    ] = None,
) -> None:
    """Measure the studies, and write their tables and pages."""
    from gonogo.gpu.device import why_no_gpu
    from gonogo.request import Request
    from gonogo.results.folders import new_folder

    if quick and full:
        raise ValueError("Choose --quick or --full, not both")
    request = Request(studies or [], settings or [], quick if quick or full else None, only)
    if reason := why_no_gpu():
        if Requirement.gpu in (require or []):
            _stop(f"A GPU is required, but {reason}.", 1)
        print(f"Measuring the CPU only, because {reason}.", file=sys.stderr)

    folder = out or new_folder()
    try:
        run = request.carry_out(folder, fresh)
    except KeyboardInterrupt:
        _stop(f"Interrupted. The finished cases are kept: resume with --out {folder}", 130)
    print(folder / "index.html")

    if faults := [entry for record in run.records.values() for entry in record.faults]:
        first = f"{faults[0].get('case') or faults[0]['exhibit']}: {faults[0]['reason']}"
        _stop(f"{len(faults)} wrong or failed, such as {first}", 1)
    if Requirement.go in (require or []):
        verdicts = run.verdicts.verdict
        if verdicts.empty or (verdicts != "GO").any():
            _stop(f"GO is required, but {(verdicts == 'GO').sum()} of {len(verdicts)} verdicts are GO.", 1)


@app.command()
def render(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write, if not into the run.")] = None,
) -> None:
    """Write a run's tables and pages again. Nothing is measured."""
    from gonogo.report.render import render

    render(folder, out or folder)
    print((out or folder) / "index.html")


@app.command()
def cases(studies: Studies = None) -> None:
    """Print every case as CSV. No GPU is needed."""
    from gonogo.harness.case import Case
    from gonogo.request import known_studies
    from gonogo.results.timings import NAMES
    from gonogo.studies import plan

    names = known_studies(studies or [])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # end quietly under `| head`
    writer = csv.DictWriter(sys.stdout, NAMES, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for name in names:
        jobs = plan(name, quick=False).jobs
        writer.writerows(job.describe() | {"study": name} for job in jobs if isinstance(job, Case))


def main() -> None:
    try:
        app(prog_name="gonogo")
    except ValueError as error:
        _stop(error, 2)
    except (RuntimeError, OSError) as error:
        _stop(error, 1)
