"""The front page: the overall answer, a card for each study, then the machine, the warnings and the links."""

from html import escape

import pandas as pd

from gonogo.report import charts, markup, overall, reasons, sections, text, verdict_tables
from gonogo.report.links import pages, to_page
from gonogo.report.markup import Html
from gonogo.report.picker import picker
from gonogo.results.headline import headline
from gonogo.results.run import Run
from gonogo.results.verdicts import DRIFT


def _studies(run: Run) -> list[str]:
    return [name for name in pages(run) if name in run.records]


def _heading(run: Run, study: str, recorded: bool = False) -> str:
    return f'<h3><a href="{to_page(run, study, recorded)}">{escape(study)}</a></h3>'


def _context(verdicts: pd.DataFrame, series: pd.DataFrame) -> str:
    """One workload must not flatter its study, nor a weak rival the GPU."""
    placement, line = next(iter(reasons.ends(series).items()))
    top = line.iloc[-1]
    context = f"At {text.size_of(top)} the CPU’s best is {top.cpu_impl}"
    context += f", at {text.percent(top.cpu_share)} of its ceiling." if top.cpu_share > 0 else "."
    context += " Its result stays on the GPU." if placement == "upload" else ""
    others = [
        next(iter(reasons.ends(rows).values())) for name, rows in verdicts.groupby("series") if name != top.series
    ]
    if others:
        count = sum(other.verdict.iloc[-1] == "GO" for other in others)
        context += f" Other workloads that are GO from the host at their largest size: {count} of {len(others)}."
    return context


def _cards(run: Run, studies: list[str], recorded: bool = False) -> str:
    cards = []
    judged = [study for study in map(run.study, studies) if not study.verdicts.empty]
    for study in judged:
        name = study.record.study
        series = headline(study)
        verdict = reasons.sentence(series, study.terms(name).get("share"))
        cards.append(
            f"<section>{_heading(run, name, recorded)}<p><b>{escape(verdict)}</b></p>"
            f"{verdict_tables.side_by_side(series)}{charts.glance(study, series, verdict).html()}"
            f"<p><small>{escape(_context(study.verdicts, series))}</small></p>"
            f'<div style="font-size:smaller">{sections.energy(study)}</div></section>'
        )
    layout = "display:grid;grid-template-columns:repeat(auto-fill,minmax(min(19rem,100%),1fr));gap:0 2rem"
    return f'{_opening(judged)}<div style="{layout}">{"".join(cards)}</div>'


def _opening(judged: list[Run]) -> str:
    if not judged:
        return ""
    points = "".join(f"<li><b>{word}.</b> {escape(sentence)}</li>" for word, sentence in overall.deciding(judged))
    choices = picker(pd.concat([study.verdicts for study in judged], ignore_index=True))
    return f"<p><b>{escape(overall.answer(judged))}</b></p><ul>{points}</ul>{choices}"


def answers(run: Run) -> Html:
    """Each study's verdict. With no GPU it says that there is none, and gives the recorded run's."""
    records = [run.records[name] for name in _studies(run)]
    cpu_only = [record for record in records if record.notebook and not record.header["machine"]["gpu"]]
    parts = [*map(sections.no_verdict, cpu_only[:1]), _cards(run, _studies(run))]
    thresholds = list(run.verdicts.threshold)
    if cpu_only and (recorded := sections.recorded_for(run)):
        names = [record.study for record in cpu_only if record.study in recorded.records]
        labels = dict.fromkeys(f"{text.machine_and_date(recorded.records[name].header)}." for name in names)
        parts += ["<h2>Recorded on another machine</h2>", *sections.other_problem(run, recorded), markup.say(*labels)]
        parts += [_cards(recorded, names, recorded=True)]
        thresholds += list(recorded.verdicts.threshold[recorded.verdicts.study.isin(names)])
    if thresholds:
        times = " or ".join(map(text.number, dict.fromkeys(thresholds)))
        meaning = f"GO means that the GPU is at least {times} times as fast as the best CPU code that was timed,"
        parts.append(
            markup.say(
                meaning,
                "beyond the noise. A close call is so near that line that a second machine could turn it.",
                "A plain port is what a user would write first, in CuPy. It is timed less often,",
                f"so it pays only if it is {DRIFT:g} times over that line.",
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
