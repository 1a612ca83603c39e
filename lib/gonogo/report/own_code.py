"""What `decide` shows: the verdict on a user's own function, or the best case of any port."""

from collections.abc import Iterator
from html import escape

import pandas as pd

from gonogo.report import plots, reasons, sections, tables, words
from gonogo.report.tables import Html
from gonogo.results.record import Record
from gonogo.results.run import Run
from gonogo.results.terms import whole_gain
from gonogo.results.verdicts import verdict

_ASSUMES = (
    "A bound is the CPU’s time over the longest of: one launch; one pass over the inputs and results at the memory’s "
    "rate, less what the cache holds; and from the host, the longer copy at the link’s pinned rate. It takes "
    "arithmetic as free and every input as needed, so a real port is slower, often by far."
)


def _record(run: Run) -> Record:
    (record,) = run.records.values()
    return record


def _shows_bound(run: Run) -> bool:
    """A wrong port must not have a speed-up beside it, even a best case."""
    return run.verdicts.empty and not _record(run).faults and not run.bounds.empty


def conclusion(run: Run) -> Iterator[str]:
    record = _record(run)
    share = run.terms(record.study).get("share")
    if not run.verdicts.empty:
        yield reasons.sentence(words.by_size(run.verdicts), share)
    for fault in record.faults[:1]:
        opening = "No speed-up: the GPU function is wrong" if fault["status"] == "wrong" else "The GPU function failed"
        yield f"{opening} at {fault['params'].replace('=', ' = ')} ({fault['placement']}): {fault['reason']}"
    if _shows_bound(run):
        lines = reasons.ends(words.by_size(run.bounds))
        said = "; ".join(f"{reasons.where(name)}, {_best_case(line, share)}" for name, line in lines.items())
        yield f"{record.header['function']}, a bound and not a measured port: {said}."
    elif run.verdicts.empty and not record.faults:
        yield f"{record.header['function']} has no verdict and no bound."


def _best_case(line: pd.DataFrame, share: float | None) -> str:
    top = line.loc[line.high.idxmax()]
    most = f"at best {words.ratio(top.high)}, at {reasons.at(top)}"
    most += f", and {words.ratio(whole_gain(top.high, share))} for the whole program" if share else ""
    if len(out := line[line.verdict == "NO-GO"]) == len(line):
        close = ", a close call" if line.close.any() else ""
        return f"NO-GO, as no port can reach {words.ratio(top.threshold)} at the sizes measured ({most}{close})"
    ruled_out = (
        "" if out.empty else f"NO-GO at {', '.join(reasons.at(row) for _, row in out.iterrows())}, and elsewhere "
    )
    return f"{ruled_out}a port is not ruled out ({most})"


def caveats(run: Run) -> Iterator[str]:
    record, timings = _record(run), run.timings
    machine = record.header["machine"]
    if _shows_bound(run):
        source = record.exhibit("ceilings")
        gpu = f"{source['machine']['gpu']}, {source['date'][:10]}"
        yield (
            f"The bound is from this machine’s ceilings ({gpu})."
            if machine["gpu"]
            else f"No GPU code was run, because {machine['no_gpu']}. The bound sets this machine’s CPU against the "
            f"ceilings recorded on another machine ({gpu})."
        )
    if not (cpu := timings[(timings.placement == "cpu") & (timings.status == "ok")]).empty:
        top, cores = cpu.iloc[-1], machine["cores"]
        said = f"The rival is your CPU function as written, which kept {top.busy_cores:.1f} of {cores} cores busy"
        yield f"{said} at {words.size_phrase(int(top.params.removeprefix('n=')), 'n')}."
        if top.busy_cores < 0.8:
            yield "It spent part of its time waiting, perhaps for other work on this machine, which flatters the GPU."
        spare = cores / max(top.busy_cores, 1)
        wins = run.verdicts[(run.verdicts.params == top.params) & (run.verdicts.verdict == "GO")]
        lost = [row.placement for row in wins.itertuples() if verdict(row.low / spare, row.high, row.threshold) != "GO"]
        if spare > 1.5:
            risk = f", which would end the GO there ({', '.join(lost)})" if lost else ""
            yield f"On all cores it might run up to {words.digits(spare)} times as fast{risk}."
    if machine["gpu"] and not any(entry["status"] == "wrong" for entry in record.faults):
        skipped = timings[timings.status == "skipped"]
    else:
        skipped = timings[(timings.status == "skipped") & (timings.placement == "cpu")]
    yield from (f"{row.case} was skipped: {row.reason}." for row in skipped.itertuples())
    if run.verdicts.size:
        yield "From the host, the copies are gonogo’s or CuPy’s own, whichever is faster; “plain” is CuPy’s."
        yield from sections.warnings(record)


def _bounds_table(bounds: pd.DataFrame) -> Html:
    rows = [
        [
            tables.cell(f"{reasons.at(row)}, {row.placement}"),
            tables.verdict_cell(
                row.verdict,
                "NO-GO" + " (a close call)" * row.close if row.verdict == "NO-GO" else "not ruled out",
                "",
            ),
            *map(tables.cell, (words.duration(row.cpu_us), words.duration(row.least_us), row.bound_by)),
            tables.cell(f"{words.ratio(row.speedup)} (with noise, {words.ratio(row.high)})"),
        ]
        for _, row in words.by_size(bounds).sort_values(["placement", "size"]).iterrows()
    ]
    head = ["size, placement", "by the bound", "CPU", "GPU at best", "bound by", "speed-up at best"]
    return tables.join([tables.grid(head, rows), f"<p><small>{_ASSUMES}</small></p>"])


def section(run: Run) -> Html:
    record = _record(run)
    terms = run.terms(record.study)
    parts = [f"<p><b>{escape(said)}</b></p>" for said in conclusion(run)]
    parts.append(tables.say(*caveats(run)))
    if _shows_bound(run):
        bounds = words.by_size(run.bounds)
        title = f"The best speed-up that any port of {record.header['function']} could reach on {bounds.gpu.iloc[0]}"
        parts += [plots.glance(run, bounds, title).html(), _bounds_table(run.bounds)]
        parts.append(reasons.baseline(bounds.assign(cpu_median_us=bounds.cpu_us), terms, "least_us", "GPU at best"))
    elif not run.verdicts.empty:
        series = words.by_size(run.verdicts)
        parts += [
            plots.glance(run, series, reasons.sentence(series)).html(),
            reasons.table(run.verdicts, terms.get("share")),
            reasons.baseline(series, terms),
            tables.verdict_grid(run.verdicts),
            sections.key(run.verdicts),
            tables.folded("The best case of any port: a bound", _bounds_table(run.bounds)),
        ]
    shown = ["case", "status", "median_us", "low_us", "high_us", "setup_us", "error", "tolerance", "busy_cores"]
    parts += [tables.folded("Every case", tables.table(run.timings[shown])), sections.provenance(record)]
    return tables.join(parts)
