"""A run's tables and pages, from its saved samples."""

from html import escape
from pathlib import Path
from typing import Any

from gonogo.report import frame, imported, notebooks, own_code, pages, plots
from gonogo.report.figure import Plot
from gonogo.results import folders
from gonogo.results.record import write_whole
from gonogo.results.run import Run, load, save_tables


def render(folder: Path, out: Path, **terms: Any) -> None:
    """`terms` are those of `load`."""
    run = load(folder, **terms)
    with folders.exclusive(out):
        if all(map(notebooks.has_plain_page, run.records)):
            save_tables(run, out)
            _plain_page(run, list(run.records), out / "index.html", pages.navigation([], out))
            return
        with notebooks.Kernel() as kernel:
            for study, stem in notebooks.NOTEBOOKS.items():
                if study in run.records or study == "machine":
                    own = {"measure": False} | ({} if study == "machine" else terms)
                    _page(kernel, stem, run, out / f"{stem}.html", own)
            front(kernel, run, out, **terms)


def front(kernel: notebooks.Kernel, run: Run, out: Path, **terms: Any) -> None:
    """The tables, the front page, a plot to pass on, and the pages that have no notebook."""
    save_tables(run, out)
    for study in filter(notebooks.has_plain_page, run.records):
        _plain_page(run, [study], out / f"{study}.html", pages.navigation(run.records, out))
    _page(kernel, "summary", run, out / "index.html", terms)
    if isinstance(overview := plots.speedups(run, plots.headlines(run.verdicts)), Plot):
        write_whole(out / "speedups.png", overview.image("png"))


def _page(kernel: notebooks.Kernel, stem: str, run: Run, path: Path, parameters: dict[str, Any]) -> None:
    parameters = parameters | {"run": str(Path(run.folder or "").absolute())}
    pages.write(kernel.execute(notebooks.FOLDER / f"{stem}.ipynb", parameters), path, run.records)


def _plain_page(run: Run, studies: list[str], path: Path, links: dict[str, str]) -> None:
    titles, parts = [], []
    for study in studies:
        header = run.records[study].header
        if run.records[study].imported:
            titles.append(f"Timings imported from {header['imported']}")
            body = imported.section(run, study)
        else:
            titles.append(f"Should “{header['function']}” run on the GPU?")
            body = own_code.section(run.study(study))
        parts += [f"<h1>{escape(titles[-1])}</h1>", body]
    frame.write(path, titles[0], links, "\n".join(parts))
