"""The front page: the overall answer, a card for each study, then the machine, the warnings and the links."""

from collections.abc import Iterator, Sequence
from html import escape

import pandas as pd

from gonogo.report import charts, markup, sections, text, verdict_tables, wording
from gonogo.report.links import pages, to_page
from gonogo.report.markup import Html
from gonogo.report.picker import picker
from gonogo.results.run import Run, headline
from gonogo.results.verdicts import DRIFT

_OPENINGS = {
    "from the host": "pays, even if the data comes from the host, for",
    "GO": "pays only with fewer transfers, as when the data stays on the GPU, for",
    "NO-GO": "does not pay, at the largest size measured, for",
    "UNCLEAR": "may or may not pay for",
}


def _listing(items: Sequence[str]) -> str:
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def _in_a_sentence(title: str) -> str:
    return title if title[1:2].isupper() else title[0].lower() + title[1:]


def _work(line: pd.DataFrame) -> str:
    """Its title, and the size from which it pays."""
    title = _in_a_sentence(line.title.iloc[0])
    first = wording.first_lasting(line, line.verdict == "GO")
    return title if first is None or set(line.verdict) == {"GO"} else f"{title} (from {text.size_of(first)})"


def _answer(studies: Sequence[Run]) -> str:
    """For each study's headline. Every study has verdicts."""
    works: dict[str, list[str]] = {kind: [] for kind in _OPENINGS}
    for study in studies:
        most, *others = wording.ends(headline(study)).values()
        if most.verdict.iloc[-1] == "GO" and most.placement.iloc[0] in wording.FROM_THE_HOST:
            works["from the host"].append(_work(most))
        else:
            fewest = (most, *others)[-1]
            works[fewest.verdict.iloc[-1]].append(_work(fewest))
    claims = [f"{_OPENINGS[kind]} {_listing(names)}." for kind, names in works.items() if names]
    return f"With tuned code, the GPU that was timed {' It '.join(claims)}"


def _deciding(studies: Sequence[Run]) -> Iterator[tuple[str, str]]:
    """What decides it, over all the studies' workloads: a word, and a sentence."""
    ends = [list(wording.ends(rows).values()) for study in studies for _, rows in study.verdicts.groupby("series")]
    most, fewest, smallest = (
        pd.DataFrame([lines[end].iloc[size] for lines in ends]) for end, size in ((0, -1), (-1, -1), (-1, 0))
    )
    at_best, with_transfers, when_small = ((rows.verdict == "GO").sum() for rows in (fewest, most, smallest))
    if len(ends) > 1:
        count = f"{at_best} of the {len(ends)} workloads timed are GO at their largest size"
        yield "Size", f"With the fewest transfers, {count}, and {when_small} at their smallest."
        yield "Transfers", f"With the most transfers, {with_transfers} are GO at their largest size."
        lost = fewest[fewest.verdict == "NO-GO"]
        subjects = (f"{text.subject(row)} at {text.size_of(row)}" for _, row in lost.iterrows())
        if losing := list(dict.fromkeys(map(_in_a_sentence, subjects))):
            yield (
                "Exceptions",
                f"Even at the largest size and with the fewest transfers, it does not pay for {_listing(losing)}.",
            )
    if len(ported := most[(most.verdict == "GO") & (most.plain_speedup > 0)]):
        paying = sum(wording.plain_answer(row) == wording.PAYS for _, row in ported.iterrows())
        yield "Code", f"With the most transfers, a plain port pays for {paying} of the {len(ported)} that are GO."
    yield "Price", _prices(most, fewest)


def _prices(most: pd.DataFrame, fewest: pd.DataFrame) -> str:
    if (most.gpu_cost_per_million + most.cpu_cost_per_million).notna().all():
        cheaper = [(rows.gpu_cost_per_million < rows.cpu_cost_per_million).sum() for rows in (fewest, most)]
        return (
            f"At your prices and the largest sizes, the GPU is the cheaper machine for {cheaper[0]} of {len(most)} "
            f"with the fewest transfers, and for {cheaper[1]} with the most."
        )
    ratios = [text.number(rows.break_even_price_ratio.median()) for rows in (fewest, most)]
    return (
        f"For the median workload at its largest size, the GPU machine breaks even at {ratios[0]} times the CPU "
        f"machine’s price with the fewest transfers, and at {ratios[1]} times with the most."
    )


def _studies(run: Run) -> list[str]:
    return [name for name in pages(run) if name in run.records]


def _heading(run: Run, study: str, recorded: bool = False) -> str:
    return f'<h3><a href="{to_page(run, study, recorded)}">{escape(study)}</a></h3>'


def _context(verdicts: pd.DataFrame, series: pd.DataFrame) -> str:
    """One workload must not flatter its study, nor a weak rival the GPU."""
    placement, line = next(iter(wording.ends(series).items()))
    top = line.iloc[-1]
    context = f"At {text.size_of(top)} the CPU’s best is {top.cpu_impl}"
    context += f", at {text.percent(top.cpu_share)} of its ceiling." if top.cpu_share > 0 else "."
    context += " Its result stays on the GPU." if placement == "upload" else ""
    others = [
        next(iter(wording.ends(rows).values())) for name, rows in verdicts.groupby("series") if name != top.series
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
        verdict = wording.sentence(series, study.verdict_settings(name).get("share"))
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
    points = "".join(f"<li><b>{word}.</b> {escape(sentence)}</li>" for word, sentence in _deciding(judged))
    choices = picker(pd.concat([study.verdicts for study in judged], ignore_index=True))
    return f"<p><b>{escape(_answer(judged))}</b></p><ul>{points}</ul>{choices}"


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
            boxes = list(map(_short, wording.ends(verdicts).values()))
            rows.append({"workload": series, "most transfers": boxes[0], "fewest transfers": boxes[-1]})
        parts += [markup.rows(rows, "stacked")] if rows else []
    return markup.join([*parts, *([] if run.verdicts.empty else [sections.key(run.verdicts)])])


def _short(line: pd.DataFrame) -> Html:
    top = line.iloc[-1]
    detail = f"{top.placement}: {text.ratio(top.speedup)} at {text.size_of(top)}"
    detail += f", plain port {text.ratio(top.plain_speedup)}" if top.plain_speedup > 0 else ""
    return markup.verdict_box(wording.overall(line), wording.claim(line), detail, "; ".join(wording.marks(top)))
