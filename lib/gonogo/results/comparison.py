"""Runs against a first one: case by case, and machine by machine."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gonogo.results import drift, google, rounds, selection
from gonogo.results.record import Entry, Record
from gonogo.results.run import Run

TOLERANCE = 0.05
BAD = ("slower", "broken", "gone")
OUTCOMES = (*BAD, "faster", "new", "mended")
HARDWARE = ("gpu", "cpu", "cores", "pcie_generation", "pcie_width", "driver")
# By how many times a ceiling must differ from the other runs' to stand out. The CPU's are far less steady.
CEILING_FACTORS = {
    **{"upload_gbs": 1.15, "download_gbs": 1.15, "gpu_memory_gbs": 1.1, "gpu_float64_gflops": 1.15},
    **{"gpu_float32_gflops": 1.15, "launch_us": 1.5, "cpu_memory_gbs": 1.5, "cpu_float64_gflops": 2.0},
}


@dataclass(frozen=True)
class Comparison:
    old: Run
    new: Run
    cases: pd.DataFrame  # a row for each case, with its `outcome`: one of OUTCOMES, "same", or "untimed" in both runs
    drift: pd.DataFrame
    notes: list[str]

    @property
    def compared(self) -> pd.DataFrame:
        return self.cases[self.cases.ratio.notna()]

    @property
    def failure(self) -> str:
        """Why the new run does not pass, or "" if it does."""
        counts = self.cases.outcome.value_counts()
        if self.compared.empty:
            return "the runs share no case that has a time in both"
        return ", ".join(f"{counts[outcome]} {outcome}" for outcome in BAD if outcome in counts)


def percent(name: str, text: str) -> float:
    """A fraction, from 5 or 5%."""
    try:
        value = float(text.strip().removesuffix("%"))
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} takes a percentage such as 5 or 5%, not {text!r}")
    if 0 < value < 1 and "%" not in text:
        raise ValueError(f"{name} {text} is ambiguous: write {100 * value:g}% or {value:g}%")
    return value / 100


def compare(
    old: Run,
    news: Sequence[Run],
    tolerance: float = TOLERANCE,
    only: str | None = None,
    host_drift: float | None = None,
) -> list[Comparison]:
    pattern = selection.pattern(only)
    if only and not any(pattern.search(name) for run in (old, *news) for name in run.timings.case):
        raise ValueError(f"No case of these runs matches the filter {only!r}")
    return [_compare_pair(old, new, tolerance, pattern, host_drift, drift.FALSE_ALARMS / len(news)) for new in news]


def is_imported(run: Run) -> bool:
    return all(record.imported for record in run.records.values())


def case_table(run: Run, by_upstream: bool) -> pd.DataFrame:
    """A run's cases, by the names under which the other run knows them."""
    timings = run.timings
    names = google.outside_names(timings) if by_upstream else timings.case
    kinds = pd.Series(drift.kinds(timings), timings.index, dtype=object)
    entries = [run.records[row.study].cases[row.case] for row in timings[["study", "case"]].itertuples()]
    side = timings[["case", "study", "status", "reason", "median_us", "rounds", "side", "primary", "threads"]].assign(
        kind=kinds,
        series=timings.workload + "/" + timings.impl + "/" + timings.placement,
        **drift.noise(entries, timings.study + kinds),
    )
    return side.set_index(names.mask(names.duplicated(keep=False), timings.study + ": " + names).rename("name"))


def followed(cases: pd.DataFrame) -> pd.Series:
    """Which cases are a user's own code or gonogo's, and so are judged even from one process."""
    return (cases.threads == "unlimited") | (cases.primary.eq(True) & (cases.side == "gpu"))


def paired(old: pd.DataFrame, new: pd.DataFrame, described: pd.DataFrame, same_machine: bool) -> pd.DataFrame:
    """The cases that have a time in both runs. Their noise is combined by Welch's rule.

    A case is judged `alone` unless it is another library's and rests on one process, in which it can be several times
    off: because it was too far behind to get rounds, or because the machines differ. Its series still counts.
    """
    timed = (old.status == "ok") & (new.status == "ok")
    old, new = old[timed], new[timed]
    variances = [side.noise.astype(float).fillna(0) ** 2 for side in (old, new)]
    variance = variances[0] + variances[1]
    freedom = variance**2 / (variances[0] ** 2 / old.freedom + variances[1] ** 2 / new.freedom)
    repeated, cases = (old.rounds >= rounds.FEWEST) & (new.rounds >= rounds.FEWEST), described[timed]
    primary, has_rounds = cases.primary.astype(bool), repeated.groupby(cases.study).transform("any")
    return cases[["study", "kind", "series"]].assign(
        repeated=repeated,
        alone=repeated | followed(cases) | (~has_rounds & (primary | same_machine)),
        change=np.log(new.median_us / old.median_us),
        noise=np.sqrt(variance),
        freedom=freedom.astype(float).fillna(1),
    )


def outcomes(old: pd.DataFrame, new: pd.DataFrame, judged: pd.DataFrame) -> pd.DataFrame:
    """What became of each case. The three tables have one index."""
    was_ok, is_ok, changed = old.status == "ok", new.status == "ok", judged.evidence.fillna("") != ""
    tests = {
        "gone": was_ok & new.status.isna(),
        "broken": (was_ok & ~is_ok) | (new.status.isin(["wrong", "failed"]) & (new.status != old.status)),
        "new": old.status.isna(),
        "mended": ~was_ok & is_ok,
        "untimed": ~was_ok,
        "slower": changed & (judged.change > 0),
        "faster": changed,
    }
    return pd.DataFrame(
        {
            "outcome": np.select([test.to_numpy(bool) for test in tests.values()], list(tests), "same"),
            "old_us": old.median_us,
            "new_us": new.median_us,
            "ratio": np.exp(judged.change),
            "limit": np.exp(judged.limit.astype(float)),
            "evidence": judged.evidence,
            "noise_known": old.noise.notna() & new.noise.notna(),
            "study": judged.study,
            "kind": judged.kind,
            "status": new.status,
            "reason": new.reason,
        }
    )


def unjudged(cases: pd.DataFrame) -> Iterator[str]:
    """Of a table of `outcomes`."""
    if len(slow := cases[(cases.outcome == "same") & np.isinf(cases.limit) & (cases.ratio > 2)]):
        worst = slow.ratio.idxmax()
        yield f"Over twice as slow, but in one process each and so not judged: {len(slow)}, such as {worst}."


def _compare_pair(
    old_run: Run, new_run: Run, tolerance: float, pattern: re.Pattern, host_drift: float | None, false_alarms: float
) -> Comparison:
    by_upstream = is_imported(old_run) != is_imported(new_run)
    old, new = case_table(old_run, by_upstream), case_table(new_run, by_upstream)
    names = old.index.intersection(new.index, sort=False) if by_upstream else old.index.union(new.index, sort=False)
    unmatched = len(old) + len(new) - 2 * len(names)
    old, new = old.reindex(names), new.reindex(names)
    aliases = zip(names, old.case.fillna(new.case), new.case.fillna(old.case), strict=True)
    chosen = np.array([any(map(pattern.search, known_as)) for known_as in aliases], bool)

    # Drift is measured on every case, so that a filter which keeps the changed ones does not hide their change.
    same = header_of(old_run)["machine"].get("id") == header_of(new_run)["machine"].get("id")
    pairs = paired(old, new, new if is_imported(old_run) and by_upstream else old, same)
    measured = drift.measure(pairs, drift.host_allowance(host_drift, same))
    judged = drift.judge(pairs[pairs.index.isin(names[chosen])], measured, tolerance, false_alarms).reindex(names)

    cases = outcomes(old, new, judged)[chosen]

    notes = list(dict.fromkeys(_differences(old_run, new_run)))
    if by_upstream:
        notes.append(
            f"One run is imported, so cases are matched by their upstream names, and {unmatched} with no match are "
            "left out. The two programs may differ in type and in what the clock covers."
        )
    if single := (cases.ratio.notna() & ~cases.noise_known).sum():
        notes.append(f"In {single} of the cases a single sample leaves the noise unknown: a change may be chance.")
    notes += unjudged(cases)
    measured = measured[measured.study.isin(cases.study) & measured.kind.isin(cases.kind)]
    return Comparison(old_run, new_run, cases.rename_axis("case").reset_index(), measured, notes)


def header_of(run: Run) -> Entry:
    """The header of a study which gonogo measured, if the run has one."""
    return min(run.records.values(), key=lambda record: (record.imported, not record.cases)).header


def _differences(old: Run, new: Run) -> Iterator[str]:
    shared = [(old.records[study].header, new.records[study].header) for study in old.records if study in new.records]
    for before, after in shared or [(header_of(old), header_of(new))]:
        machines = before["machine"], after["machine"]
        hardware, identities = _changes(*machines, HARDWARE), [machine.get("id") for machine in machines]
        if "imported" in before.keys() ^ after.keys():
            yield "An imported file does not say enough to tell whether the machines differ."
        elif hardware or identities[0] != identities[1]:
            yield f"The machines differ: {hardware or 'another host or GPU, of the same description'}."
        elif not identities[0]:
            yield "The files name no host, so the machines may differ."
        versions = before.get("versions", {}), after.get("versions", {})
        if all(versions) and (software := _changes(*versions, list(versions[0] | versions[1]))):
            yield f"The versions differ: {software}."
        if all(versions) and before.get("files") != after.get("files"):
            yield f"The input files of the {before['study']} study differ."
    for run in (old, new):
        for study, record in run.records.items():
            if record.is_incomplete:
                yield f"The {study} study of {run.folder.name if run.folder else 'a run'} is unfinished or damaged."


def _changes(before: Entry, after: Entry, keys: Sequence[str]) -> str:
    changed = [key for key in keys if before.get(key) != after.get(key)]
    return "; ".join(f"{key} {before.get(key) or 'none'}, then {after.get(key) or 'none'}" for key in changed)


def machines(comparisons: Sequence[Comparison]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each run, with its hardware, ceilings and times over the first run's; and which of those stand out.

    With three runs or more a figure is compared with the median, so that a faulty first run stands out too.
    """
    rows = []
    for run, cases in [(comparisons[0].old, None), *((each.new, each.compared) for each in comparisons)]:
        header = header_of(run)
        row = {key: header["machine"].get(key) for key in HARDWARE}
        row |= {key: Record(header).ceilings.get(key) for key in CEILING_FACTORS}
        rows.append(row | ({} if cases is None else cases.groupby("kind").ratio.median().to_dict()))
    table = pd.DataFrame(rows).dropna(axis=1, how="all")
    kinds = [kind for kind in drift.KINDS if kind in table]
    table.loc[0, kinds] = 1.0
    table = table[[name for name in (*HARDWARE, *CEILING_FACTORS, *kinds) if name in table]]

    factors = CEILING_FACTORS | {
        kind: 1 + (drift.MACHINES_DRIFT if drift.KINDS[kind].on_host else 0.1) for kind in kinds
    }
    outliers = {}
    for name, values in table.items():
        known = values.dropna()
        if name in factors:
            usual = known.median() if len(known) > 2 else known.iloc[0]
            outliers[name] = np.log(values.astype(float) / usual).abs() > math.log(factors[name])
        else:
            outliers[name] = values.notna() & (values != max(known, key=list(known).count))
    return table, pd.DataFrame(outliers, index=table.index)
