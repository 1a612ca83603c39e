"""A run's tables and pages, from its saved samples."""

from pathlib import Path

from gonogo.report import notebooks, pages, plots
from gonogo.report.figure import Plot
from gonogo.results import folders
from gonogo.results.record import write_whole
from gonogo.results.run import Run, load, save_tables


def render(folder: Path, out: Path) -> None:
    run = load(folder)
    with folders.exclusive(out), notebooks.Kernel() as kernel:
        for study, stem in notebooks.NOTEBOOKS.items():
            if study in run.records or study == "machine":
                _page(kernel, stem, run, out / f"{stem}.html")
        front(kernel, run, out)


def front(kernel: notebooks.Kernel, run: Run, out: Path) -> None:
    """What covers all the studies: the two tables, the front page, and its plot as a picture to pass on."""
    save_tables(run, out)
    _page(kernel, "summary", run, out / "index.html")
    if isinstance(overview := plots.speedups(run, plots.headlines(run.verdicts)), Plot):
        write_whole(out / "speedups.png", overview.image("png"))


def _page(kernel: notebooks.Kernel, stem: str, run: Run, path: Path) -> None:
    parameters = {"run": str(run.folder.absolute())} | ({} if stem == "summary" else {"measure": False})
    pages.write(kernel.execute(notebooks.FOLDER / f"{stem}.ipynb", parameters), path, run.records)
