"""The parts that every page has: its opening, and the account of what was and was not measured."""

from collections import Counter
from collections.abc import Callable, Iterator
from html import escape

import pandas as pd

from gonogo.report import tables, words
from gonogo.report.notebooks import NOTEBOOKS, RECORDED_LINK
from gonogo.report.tables import Html
from gonogo.results.folders import RECORDED
from gonogo.results.record import Record
from gonogo.results.run import Run, load


def _warnings(record: Record) -> Iterator[Html]:
    if not record.sweep.get("finished"):
        yield tables.warning(f"The {record.study} study did not finish. Run it again with the same --out to resume.")
    if faults := record.faults:
        first = faults[0].get("case") or faults[0]["exhibit"]
        yield tables.warning(f"{len(faults)} wrong or failed, and so without a time, such as {first}.")
    if record.damaged_lines:
        yield tables.warning(f"Line {record.damaged_lines[0]} of {record.study}.jsonl is damaged and was passed over.")
    notes = Counter(note for entry in record.cases.values() for note in entry.get("notes", []) if note != "fits in L2")
    for note, count in notes.items():
        yield tables.warning(f"In {count} of {len(record.cases)} cases, {note}.")


def _provenance(record: Record) -> Html:
    settings = {**record.sweep.get("parameters", {}), "filter": record.sweep.get("filter")}
    given = [
        name if value is True else f"{name}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in settings.items()
        if value is not None and value is not False
    ]
    types = "/".join(dict.fromkeys(entry["dtype"] for entry in record.cases.values()))
    return Html(
        f"<p><small>{escape('. '.join(filter(None, [words.label(record.header), types, *given])))}.</small></p>"
    )


def _key(verdicts: pd.DataFrame) -> Html:
    threshold = words.digits(verdicts.threshold.iloc[0])
    meanings = "; ".join(f"<b>{name}</b>: {words.PLACEMENTS[name]}" for name in words.in_order(verdicts.placement))
    if verdicts.params.str.contains("rebuild_every=").any():
        meanings += ". With <b>rebuild_every</b>, each side is also charged one set-up for that many calls"
    return Html(
        f"<p><small>A speed-up is the fastest correct CPU time over the fastest correct GPU time. GO means that "
        f"its whole 95% interval is above {threshold}, NO-GO that it is below, and UNCLEAR neither. The interval "
        f"covers noise within this run only, so repeat a close call. “Plain” is "
        f"what a plain port gets, without gonogo’s kernels. {meanings}.</small></p>"
    )


def _no_verdict(record: Record) -> Html:
    if reason := record.header["machine"].get("no_gpu"):
        return tables.warning(f"This machine gets no verdict, because {reason}. Only its CPU was measured.")
    return tables.warning("There is no verdict: no workload has a correct case on both the CPU and the GPU.")


def _recorded(studies: list[str], show: Callable[[pd.DataFrame], Html]) -> Iterator[str]:
    """Another machine's verdicts, for a reader whose own has none."""
    if not any(RECORDED.glob("*.jsonl")):
        return
    run = load(RECORDED)
    for study in studies:
        if not (verdicts := run.verdicts[run.verdicts.study == study]).empty:
            link = f'<a href="{RECORDED_LINK}{NOTEBOOKS[study]}.html">The recorded {study} page</a>'
            yield f"<h3>Recorded on another machine: {study}</h3>"
            yield f"<p>{escape(words.label(run.records[study].header))}. {link} has the plots.</p>"
            yield show(verdicts)
    yield _key(run.verdicts[run.verdicts.study.isin(studies)])


def verdicts(run: Run) -> Html:
    """A study's opening: its verdicts, or why it has none."""
    (record,) = run.records.values()
    if run.verdicts.empty:
        recorded = _recorded([record.study], tables.verdict_grid) if not record.header["machine"]["gpu"] else []
        return tables.join([_no_verdict(record), _provenance(record), *_warnings(record), *recorded])
    detail = tables.table(run.verdicts.drop(columns=["study", "dtype", "threshold"]))
    return tables.join(
        [
            _provenance(record),
            *_warnings(record),
            tables.verdict_grid(run.verdicts),
            _key(run.verdicts),
            tables.folded("Every verdict with its interval, its two implementations and the CPU cores", detail),
        ]
    )


def summary(run: Run) -> Html:
    """The front page's opening: each study's verdicts in short."""
    records = [run.records[study] for study in NOTEBOOKS if study in run.records and study != "machine"]
    without_gpu = [record for record in records if not record.header["machine"]["gpu"]]
    parts: list[str] = [_no_verdict(record) for record in without_gpu[:1]]
    if without_gpu:
        parts += [*_recorded([record.study for record in without_gpu], tables.crossovers), "<h2>This run</h2>"]
    for record in records:
        own = run.verdicts[run.verdicts.study == record.study]
        parts += [f'<h3><a href="{NOTEBOOKS[record.study]}.ipynb">{record.study}</a></h3>', _provenance(record)]
        parts += _warnings(record)
        if not own.empty:
            parts.append(tables.crossovers(own))
        elif record not in without_gpu:
            parts.append(_no_verdict(record))
    return tables.join([*parts, *([] if run.verdicts.empty else [_key(run.verdicts)])])


def checks(run: Run) -> Html:
    """How many cases passed their checks, and why the others have no time."""
    timings = run.timings
    ok, rest = timings[timings.status == "ok"], timings[timings.status != "ok"]
    tried = (timings.status != "skipped").sum()
    sentences = [
        f"{len(ok)} of {tried} measured cases gave the right result, both before timing and on a new input after."
    ]
    if (rounded := ok[ok.tolerance > 0]).size:
        sentences.append(f"The largest error was {(rounded.error / rounded.tolerance).max():.0%} of what is allowed.")
    if cached := ok.notes.str.contains("fits in L2").sum():
        sentences.append(
            f"In {cached} the data fits in the GPU’s L2 cache, so data that arrives cold would take longer."
        )
    reasons = rest.groupby(["status", "reason"]).case.agg(cases="count", example="first")
    failed = [entry for record in run.records.values() for entry in record.faults if "exhibit" in entry]
    return tables.join(
        [
            tables.say(*sentences),
            *([] if rest.empty else [tables.table(reasons)]),
            *(tables.warning(f"The {entry['exhibit']} exhibit failed: {entry['reason']}") for entry in failed),
        ]
    )
