"""The front page: a sentence and a small plot for each study, then the machine, the warnings and the links."""

from html import escape

import pandas as pd

from gonogo.report import plots, reasons, sections, tables, words
from gonogo.report.notebooks import NOTEBOOKS, RECORDED_LINK, has_plain_page
from gonogo.report.tables import Html
from gonogo.results.run import Run


def _link(study: str, recorded: bool = False) -> str:
    if recorded:
        return f"{RECORDED_LINK}{NOTEBOOKS[study]}.html"
    return f"{NOTEBOOKS[study]}.ipynb" if study in NOTEBOOKS else f"{study}.html"


def _studies(run: Run) -> list[str]:
    return [*(name for name in NOTEBOOKS if name in run.records), *filter(has_plain_page, run.records)]


def _context(verdicts: pd.DataFrame, series: pd.DataFrame) -> str:
    """One workload must not flatter its study, nor our kernels a plain port."""
    name, line = next(iter(reasons.ends(series).items()))
    top = line.iloc[-1]
    said = f"At {reasons.at(top)}, {reasons.where(name)}, the speed-up is {words.ratio(top.speedup)}"
    said += f", and a plain port’s {words.ratio(top.plain_speedup)}." if top.plain_speedup > 0 else "."
    said += " The result stays on the GPU." * (name == "upload")
    rows = words.by_size(verdicts)
    others = [next(iter(reasons.ends(own).values())) for key, own in rows.groupby("series") if key != top.series]
    if others:
        count = sum(own.verdict.iloc[-1] == "GO" for own in others)
        said += f" Other workloads that are GO from the host at their largest size: {count} of {len(others)}."
    return said


def _card(study: Run, recorded: bool) -> str:
    (name,) = study.records
    series = reasons.headline(study.verdicts)
    said = reasons.sentence(series, study.terms(name).get("share"))
    return (
        f'<section><h3><a href="{escape(_link(name, recorded))}">{escape(name)}</a></h3><p><b>{escape(said)}</b></p>'
        f"{plots.glance(study, series, said).html()}<p><small>{escape(_context(study.verdicts, series))}</small></p>"
        "</section>"
    )


def _cards(run: Run, studies: list[str], recorded: bool = False) -> str:
    cards = [_card(own, recorded) for own in map(run.study, studies) if not own.verdicts.empty]
    layout = "display:grid;grid-template-columns:repeat(auto-fill,minmax(min(19rem,100%),1fr));gap:0 2rem"
    return f'<div style="{layout}">{"".join(cards)}</div>'


def answers(run: Run) -> Html:
    """Each study's verdict; or with no GPU, that there is none, and the recorded run's."""
    studies = _studies(run)
    blind = [name for name in studies if name in NOTEBOOKS and not run.records[name].header["machine"]["gpu"]]
    parts: list[str] = [sections.no_verdict(run.records[name]) for name in blind[:1]]
    parts.append(_cards(run, studies))
    judged = [] if run.verdicts.empty else [run.verdicts]
    if blind and (recorded := sections.recorded_run()):
        names = [name for name in blind if name in recorded.records]
        labels = dict.fromkeys(words.label(recorded.records[name].header) for name in names)
        parts += ["<h2>Recorded on another machine</h2>", tables.say(*labels), _cards(recorded, names, recorded=True)]
        judged = judged or [recorded.verdicts]
    for verdicts in judged:
        thresholds = " or ".join(map(words.digits, verdicts.threshold.unique()))
        parts.append(
            tables.say(
                f"GO means that the GPU is at least {thresholds} times as fast as the best CPU code that was timed,",
                "beyond the noise. A close call is near enough to that line for another run to turn it.",
            )
        )
    return tables.join(parts)


def machine(run: Run) -> Html:
    headers = [record.header for record in run.records.values() if not record.imported]
    return tables.join(tables.say(label + ".") for label in dict.fromkeys(map(words.label, headers)))


def warnings(run: Run) -> Html:
    parts: list[str] = list(map(tables.warning, run.unreadable))
    for name in _studies(run):
        record = run.records[name]
        parts += [tables.warning(f"{name}: {text}") for text in sections.warnings(record)]
        unjudged = name != "machine" and name in NOTEBOOKS and not (run.verdicts.study == name).any()
        if unjudged and record.header["machine"]["gpu"]:
            parts.append(tables.warning(f"{name}: {sections.NO_PAIR}"))
    return tables.join(parts) or tables.say("None.")


def links(run: Run) -> Html:
    """Each study's page, with all its workloads in short."""
    parts = []
    for name in _studies(run):
        record, verdicts = run.records[name], run.verdicts[run.verdicts.study == name]
        if name != "machine":
            parts += [f'<h3><a href="{escape(_link(name))}">{escape(name)}</a></h3>', sections.provenance(record)]
        if not verdicts.empty:
            rows = [
                [tables.cell(series), *map(_short, ([*reasons.ends(own).values()] * 2)[:2])]
                for series, own in words.by_size(verdicts).groupby("series", sort=False)
            ]
            parts.append(tables.stacked(["workload", "most transfers", "fewest transfers"], rows))
    return tables.join([*parts, *([] if run.verdicts.empty else [sections.key(run.verdicts)])])


def _short(line: pd.DataFrame) -> str:
    top = line.iloc[-1]
    detail = f"{top.placement}: {words.ratio(top.speedup)} at {reasons.at(top)}"
    detail += f", plain port {words.ratio(top.plain_speedup)}" if top.plain_speedup > 0 else ""
    return tables.verdict_cell(reasons.overall(line), reasons.claim(line), detail)
