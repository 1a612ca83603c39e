"""The parts that every page has: its opening, and the account of what was and was not measured."""

from collections import Counter
from collections.abc import Iterator
from html import escape

import pandas as pd

from gonogo.report import reasons, tables, words
from gonogo.report.notebooks import NOTEBOOKS, RECORDED_LINK
from gonogo.report.tables import Html
from gonogo.results.folders import RECORDED
from gonogo.results.record import Record
from gonogo.results.run import Run, load
from gonogo.results.verdicts import DRIFT

NO_PAIR = "There is no verdict: no workload has a correct case on both the CPU and the GPU."


def warnings(record: Record) -> Iterator[str]:
    if not record.sweep.get("finished"):
        yield f"The {record.study} study did not finish. Run it again with the same --out to resume."
    if faults := record.faults:
        first = faults[0].get("case") or faults[0]["exhibit"]
        yield f"{len(faults)} wrong or failed, and so without a time, such as {first}."
    if record.damage:
        yield record.damage
    if unfit := [
        name for name, entry in record.cases.items() if entry.get("reason", "").startswith("not enough memory")
    ]:
        yield f"{len(unfit)} skipped for lack of memory, such as {unfit[0]}."
    notes = Counter(note for entry in record.cases.values() for note in entry.get("notes", []) if note != "fits in L2")
    for note, count in notes.items():
        yield f"In {count} of {len(record.cases)} cases, {note}."


def provenance(record: Record) -> Html:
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


def key(verdicts: pd.DataFrame) -> Html:
    threshold = " or ".join(map(words.digits, verdicts.threshold.unique()))
    meanings = "; ".join(f"<b>{name}</b>: {words.PLACEMENTS[name]}" for name in words.in_order(verdicts.placement))
    if verdicts.params.str.contains("rebuild_every=").any():
        meanings += ". With <b>rebuild_every</b>, each side is also charged one set-up for that many calls"
    plain = "“Plain” is what a plain port gets, without gonogo’s code. " * verdicts.plain_speedup.notna().any().item()
    return Html(
        f"<p><small>A speed-up is the fastest correct CPU time over the fastest correct GPU time. GO means that "
        f"its whole 95% interval is above {threshold}, NO-GO that it is below, and UNCLEAR neither. The interval "
        f"covers noise within this run only. A <b>close call</b> would turn if the speed-up drifted by {DRIFT:g} "
        f"times, as it can between runs, so repeat it. {plain}{meanings}.</small></p>"
    )


def no_verdict(record: Record) -> Html:
    if reason := record.header["machine"].get("no_gpu"):
        return tables.warning(f"This machine gets no verdict, because {reason}. Only its CPU was measured.")
    return tables.warning(NO_PAIR)


def recorded_run() -> Run | None:
    return load(RECORDED) if any(RECORDED.glob("*.jsonl")) else None


def _recorded(study: str) -> Iterator[str]:
    """Another machine's verdicts, for a reader whose own has none."""
    if (run := recorded_run()) and not (own := run.verdicts[run.verdicts.study == study]).empty:
        link = f'<a href="{RECORDED_LINK}{NOTEBOOKS[study]}.html">The recorded {study} page</a>'
        yield f"<h3>Recorded on another machine: {study}</h3>"
        yield f"<p>{escape(words.label(run.records[study].header))}. {link} has the reasons and the plots.</p>"
        yield from (tables.say(reasons.sentence(reasons.headline(own))), tables.verdict_grid(own), key(own))


def verdicts(run: Run) -> Html:
    """A study's opening: its verdicts with their reasons, or why it has none."""
    (record,) = run.records.values()
    terms = run.terms(record.study)
    circumstances = [provenance(record), *map(tables.warning, warnings(record))]
    if run.verdicts.empty:
        if terms.keys() - {"threshold"}:
            circumstances.append(tables.say("With no verdict of this machine’s, your share and baseline are not used."))
        recorded = _recorded(record.study) if not record.header["machine"]["gpu"] else []
        return tables.join([no_verdict(record), *circumstances, *recorded])
    series = reasons.headline(run.verdicts)
    detail = tables.table(run.verdicts.drop(columns=["study", "dtype", "threshold"]))
    return tables.join(
        [
            f"<p><b>{escape(reasons.sentence(series, terms.get('share')))}</b></p>",
            *circumstances,
            reasons.baseline(series, terms),
            reasons.table(run.verdicts, terms.get("share")),
            "<p><small>The bound is the longest of four times, by the measured ceilings: one launch, the copies over "
            "the link, the bytes through memory, and the arithmetic. Its figure is that time’s part of the call. Near "
            "no ceiling, the time goes to steps that wait for each other or for the host, or to work that is not "
            "counted.</small></p>",
            "<h3>Size by size</h3>",
            tables.verdict_grid(run.verdicts),
            key(run.verdicts),
            tables.folded("Every verdict with its interval, its two implementations and the CPU cores", detail),
        ]
    )


def checks(run: Run) -> Html:
    """How many cases passed their checks, and why the others have no time."""
    timings = run.timings[run.timings.study.map(lambda study: not run.records[study].imported).astype(bool)]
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
    causes = rest.groupby(["status", "reason"]).case.agg(cases="count", example="first")
    failed = [entry for record in run.records.values() for entry in record.faults if "exhibit" in entry]
    return tables.join(
        [
            tables.say(*sentences),
            *([] if rest.empty else [tables.table(causes)]),
            *(tables.warning(f"The {entry['exhibit']} exhibit failed: {entry['reason']}") for entry in failed),
        ]
    )
