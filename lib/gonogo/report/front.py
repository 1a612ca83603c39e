"""The front page: a sentence and a small plot for each study, then the machine, the warnings and the links."""

from html import escape

import pandas as pd

from gonogo.report import charts, markup, reasons, sections, text
from gonogo.report.links import pages, to_page
from gonogo.report.markup import Html
from gonogo.results.run import Run


def _studies(run: Run) -> list[str]:
    return [name for name in pages(run) if name in run.records]


def _heading(run: Run, study: str, recorded: bool = False) -> str:
    return f'<h3><a href="{to_page(run, study, recorded)}">{escape(study)}</a></h3>'


def _context(verdicts: pd.DataFrame, series: pd.DataFrame) -> str:
    """One workload must not flatter its study, and our kernels must not be taken for a plain port."""
    placement, line = next(iter(reasons.ends(series).items()))
    top = line.iloc[-1]
    context = f"At {text.size_of(top)}, {reasons.condition(placement)}, the speed-up is {text.ratio(top.speedup)}"
    context += f", and a plain port’s {text.ratio(top.plain_speedup)}." if top.plain_speedup > 0 else "."
    context += (
        f" The CPU’s best is {top.cpu_impl}, at {text.percent(top.cpu_share)} of its ceiling."
        if top.cpu_share > 0
        else ""
    )
    context += " The result stays on the GPU." if placement == "upload" else ""
    others = [
        next(iter(reasons.ends(rows).values())) for name, rows in verdicts.groupby("series") if name != top.series
    ]
    if others:
        count = sum(other.verdict.iloc[-1] == "GO" for other in others)
        context += f" Other workloads that are GO from the host at their largest size: {count} of {len(others)}."
    return context


def _cards(run: Run, studies: list[str], recorded: bool = False) -> str:
    cards = []
    for name in studies:
        if not (study := run.study(name)).verdicts.empty:
            series = reasons.headline(study)
            verdict = reasons.sentence(series, study.terms(name).get("share"))
            cards.append(
                f"<section>{_heading(run, name, recorded)}<p><b>{escape(verdict)}</b></p>"
                f"{charts.glance(study, series, verdict).html()}"
                f"<p><small>{escape(_context(study.verdicts, series))}</small></p></section>"
            )
    layout = "display:grid;grid-template-columns:repeat(auto-fill,minmax(min(19rem,100%),1fr));gap:0 2rem"
    return f'<div style="{layout}">{"".join(cards)}</div>'


def answers(run: Run) -> Html:
    """Each study's verdict. With no GPU it says that there is none, and gives the recorded run's."""
    records = [run.records[name] for name in _studies(run)]
    cpu_only = [record for record in records if record.notebook and not record.header["machine"]["gpu"]]
    parts = [*map(sections.no_verdict, cpu_only[:1]), _cards(run, _studies(run))]
    thresholds = list(run.verdicts.threshold)
    if cpu_only and (recorded := sections.recorded_for(run)):
        names = [record.study for record in cpu_only if record.study in recorded.records]
        labels = dict.fromkeys(text.machine_and_date(recorded.records[name].header) for name in names)
        parts += ["<h2>Recorded on another machine</h2>", markup.say(*labels), _cards(recorded, names, recorded=True)]
        thresholds += list(recorded.verdicts.threshold[recorded.verdicts.study.isin(names)])
    if thresholds:
        times = " or ".join(map(text.number, dict.fromkeys(thresholds)))
        meaning = f"GO means that the GPU is at least {times} times as fast as the best CPU code that was timed,"
        parts.append(
            markup.say(
                meaning, "beyond the noise. A close call is so near that line that a second machine could turn it."
            )
        )
    return markup.join(parts)


def machine(run: Run) -> Html:
    """The machines and dates, and links to the pages that describe them."""
    labels = dict.fromkeys(
        text.machine_and_date(record.header) for record in run.records.values() if not record.imported
    )
    about = [name for name in pages(run) if name not in run.records or not run.records[name].cases]
    anchors = [f'<p><a href="{to_page(run, name)}">The {escape(name)} page</a></p>' for name in about]
    return markup.join([*(markup.say(f"{label}.") for label in labels), *anchors])


def warnings(run: Run) -> Html:
    """Whatever is unfinished, wrong, damaged or disturbed in any study."""
    messages = list(run.unreadable)
    for name in _studies(run):
        record = run.records[name]
        messages += [
            f"{name}: {message}"
            for message in (*sections.warnings(record), *sections.caveats(run.study(name).verdicts))
        ]
        if record.notebook and record.cases and record.header["machine"]["gpu"] and name not in set(run.verdicts.study):
            messages.append(f"{name}: {sections.NO_PAIR}")
    return markup.join(map(markup.warning, messages)) or markup.say("None.")


def links(run: Run) -> Html:
    """A link to each study's page, with all its workloads in short."""
    parts = []
    for name in _studies(run):
        if run.records[name].cases:
            parts += [_heading(run, name), sections.provenance(run.records[name])]
        rows = []
        for series, verdicts in run.verdicts[run.verdicts.study == name].groupby("series", sort=False):
            boxes = list(map(_short, reasons.ends(verdicts).values()))
            rows.append({"workload": series, "most transfers": boxes[0], "fewest transfers": boxes[-1]})
        parts += [markup.rows(rows, "stacked")] if rows else []
    return markup.join([*parts, *([] if run.verdicts.empty else [sections.key(run.verdicts)])])


def _short(line: pd.DataFrame) -> Html:
    top = line.iloc[-1]
    detail = f"{top.placement}: {text.ratio(top.speedup)} at {text.size_of(top)}"
    detail += f", plain port {text.ratio(top.plain_speedup)}" if top.plain_speedup > 0 else ""
    return markup.verdict_box(reasons.overall(line), reasons.claim(line), detail, "; ".join(reasons.marks(top)))
