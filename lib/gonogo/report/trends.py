"""One machine's history, as text and as a page. Its plots are plain SVG, since there is one for every case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

import numpy as np
import pandas as pd

from gonogo.report import changes, frame, markup, text
from gonogo.report.markup import Html
from gonogo.results import history, summaries
from gonogo.results.comparison import BAD
from gonogo.results.history import Trend
from gonogo.results.run import save_csv
from gonogo.results.summaries import Summary

_WIDTH, _HEIGHT, _MARGIN = 300, 56, 5
_LEAST_RANGE = 1.3  # of a plot's times, so that noise looks small
_MOST_OPEN = 40
_ORDER = (*BAD, "faster", "new", "same", "untimed")


def report(
    names: Sequence[str], tolerance: float, only: str | None, host_drift: float | None, out: Path | None
) -> tuple[str, str]:
    """The text, and why the last run fails or "". With `out` it also writes the page."""
    runs, chosen = summaries.read(names, only)
    trends = history.trends(runs, chosen, tolerance, host_drift)
    trends.sort(key=lambda trend: (_ORDER.index(trend.outcome), not trend.steps))
    lines = [_summary(runs, trends), *_remarks(runs)]
    for trend in trends:
        if finding := " ".join(_findings(trend, runs)):
            lines.append(f"  {trend.outcome:7} {trend.case}  {finding}")
    if out:
        write_page(runs, trends, out := changes.page_path(out))
        lines.append(str(out))
    failure = _counts(trends, BAD)
    if len(runs) > 1 and not any(len(trend.times_us) > 1 and len(runs) - 1 in trend.times_us for trend in trends):
        failure = "it shares no case that has a time with an earlier run"
    return "\n".join(lines), failure and f"{runs[-1].name}: {failure}"


def _counts(trends: Sequence[Trend], outcomes: Sequence[str]) -> str:
    counts = Counter(trend.outcome for trend in trends)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in outcomes if counts[outcome])


def _commit(run: Summary) -> str:
    return run.header.get("commit", "")[:10] + (" with changes" if run.header.get("uncommitted_changes") else "")


def _named(run: Summary) -> str:
    return f"{run.name} (commit {_commit(run)})" if _commit(run) else run.name


def _summary(runs: Sequence[Summary], trends: Sequence[Trend]) -> str:
    if len(runs) == 1:
        return f"{_named(runs[0])} is the only run, so it has no level to be held against."
    found = _counts(trends, _ORDER[:-2]) or "no change"
    return f"{_named(runs[-1])} against the level before it, in a history of {len(runs)} runs: {found}."


def _remarks(runs: Sequence[Summary]) -> Iterator[str]:
    identities = [run.header["machine"].get("id") for run in runs]
    if moved := [runs[k].name for k in range(1, len(runs)) if identities[k] != identities[k - 1]]:
        times = "once" if len(moved) == 1 else f"{len(moved)} times"
        yield f"The machine changes {times}, last at {moved[-1]}. A step there may be the machine’s."
    yield from (f"In {run.name}, {why}" for run in runs for why in run.incomplete)


def _findings(trend: Trend, runs: Sequence[Summary]) -> Iterator[str]:
    if trend.outcome == "broken":
        yield f"{trend.reason.rstrip('.')}."
    elif trend.outcome in ("gone", "new"):
        yield f"{'It took' if trend.outcome == 'gone' else 'It takes'} {text.duration(trend.times_us.iloc[-1])}."
    elif trend.outcome in ("slower", "faster"):
        last_us, start = trend.times_us.iloc[-1], runs[trend.level_run].name
        level = f"its level of {text.duration(trend.level_us)} from {start}"
        yield f"{text.duration(last_us)} is {text.ratio(last_us / trend.level_us)} {level}."
        if not any(step.run > trend.level_run for step in trend.steps):
            yield "It crept there, with no step."
    yield from (f"A step to {text.ratio(step.ratio)} began at {_named(runs[step.run])}." for step in trend.steps[-3:])


def _plot(trend: Trend, count: int) -> Html:
    """Time on a log axis against the runs. The level is dashed, and a vertical line marks each step."""
    if trend.times_us.empty:
        return Html("")
    logs = np.log(trend.times_us.to_numpy(float))
    middle, span = (logs.max() + logs.min()) / 2, max(np.ptp(logs), np.log(_LEAST_RANGE))

    def x(run: float) -> str:
        return f"{_MARGIN + (_WIDTH - 2 * _MARGIN) * run / max(count - 1, 1):.1f}"

    def y(log: float) -> str:
        return f"{_HEIGHT / 2 - (_HEIGHT - 2 * _MARGIN) * (log - middle) / span:.1f}"

    shapes = [f'<path d="M{x(step.run)} 0V{_HEIGHT}" stroke="#E69F00" stroke-width="2"/>' for step in trend.steps]
    if trend.level_us > 0:
        level = f"M{x(trend.level_run)} {y(np.log(trend.level_us))}H{_WIDTH}"
        shapes.append(f'<path d="{level}" stroke="#777" stroke-dasharray="4 3"/>')
    points = " ".join(f"{x(run)},{y(log)}" for run, log in zip(trend.times_us.index, logs, strict=True))
    shapes.append(f'<polyline points="{points}" fill="none" stroke="#0072B2" stroke-width="1.5"/>')
    shapes.append(f'<circle cx="{x(trend.times_us.index[-1])}" cy="{y(logs[-1])}" r="3" fill="#0072B2"/>')
    reach = f"{text.duration(trend.times_us.min())} to {text.duration(trend.times_us.max())}"
    svg = f'<svg role="img" aria-label="{reach}" width="{_WIDTH}" height="{_HEIGHT}" style="display:block">'
    return Html(f"{svg}{''.join(shapes)}</svg><small>{reach}</small>")


def _table(trends: Sequence[Trend], runs: Sequence[Summary]) -> Html:
    def finding(trend: Trend) -> Html:
        found = list(_findings(trend, runs))
        if trend.outcome in BAD:
            return markup.verdict_box("NO-GO", trend.outcome, *found)
        limit = [f"It would be called at {text.ratio(trend.limit)} its level."] if trend.limit > 0 else []
        if trend.outcome == "same" and not limit:
            return Html("<small>Not judged: it has one run, or was timed in one process.</small>")
        return Html(f"<b>{trend.outcome}</b><br><small>{escape(' '.join([*found, *limit]))}</small>")

    rows = (
        {
            "case": Html(escape(each.case).replace("/", "/<wbr>")),
            "time": _plot(each, len(runs)),
            "last run": finding(each),
        }
        for each in trends
    )
    return markup.rows(rows, "stacked")


def write_page(runs: Sequence[Summary], trends: Sequence[Trend], path: Path) -> None:
    opening = markup.warning if _counts(trends, BAD) else markup.say
    parts: list[str] = [opening(_summary(runs, trends)), *map(markup.warning, _remarks(runs))]
    parts += [
        "<h2>Cases</h2>",
        markup.say("Each plot runs from the first run to the last. The level is dashed, and steps are orange."),
    ]
    parts.append(_table(trends[:_MOST_OPEN], runs))
    if rest := trends[_MOST_OPEN:]:
        parts.append(markup.folded(f"The other {len(rest)} cases", _table(rest, runs)))
    listing = [{"run": Html(escape(run.name)), "date": run.header["date"], "commit": _commit(run)} for run in runs]
    parts += ["<h2>Runs</h2>", markup.folded(f"All {len(runs)}", markup.rows(listing, "stacked"))]

    rows = [
        (runs[k].name, _commit(runs[k]), trend.case, us, steps.get(k))
        for trend in trends
        for steps in [dict(trend.steps)]
        for k, us in trend.times_us.items()
    ]
    csv = changes.table_path(path)
    save_csv(pd.DataFrame(rows, columns=["run", "commit", "case", "median_us", "step"]), csv)
    title = "Has anything become slower?"
    frame.write(path, title, {"history": path.name, csv.name: csv.name}, markup.join([f"<h1>{title}</h1>", *parts]))
