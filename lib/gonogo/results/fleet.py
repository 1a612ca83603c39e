"""Runs of machines that should be alike, each held against the median of the others."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gonogo.results import drift
from gonogo.results.comparison import CEILING_FACTORS, HARDWARE, outcomes, paired
from gonogo.results.record import Record
from gonogo.results.summaries import Summary

FEWEST_RUNS = 3  # of two runs that differ, either could be the sick one


@dataclass(frozen=True)
class Node:
    run: Summary
    cases: pd.DataFrame  # as a `Comparison`'s, with the others' median as the old time
    low_ceilings: dict[str, tuple[float, float]]  # its own, and the others' median
    other_hardware: dict[str, tuple[object, object]]  # its own, and that of most of the others

    @property
    def link_faults(self) -> Iterator[str]:
        link = self.run.header.get("pcie_link", {})
        if link.get("width", math.inf) < link.get("max_width", 0):
            yield f"its PCIe link is x{link['width']} under load, and the card has x{link['max_width']}"
        elif (widths := self.other_hardware.get("pcie_width")) and all(widths) and widths[0] < widths[1]:  # type: ignore[operator]
            yield "its PCIe link is x{}, and the others’ x{}".format(*widths)
        if link.get("generation", math.inf) < link.get("max_generation", 0):
            yield f"its PCIe link is generation {link['generation']} under load, of the card’s {link['max_generation']}"


def judge(runs: Sequence[Summary], chosen: pd.Index, tolerance: float, host_drift: float | None) -> list[Node]:
    """The result does not depend on the order of the runs."""
    every = pd.concat([run.cases for run in sorted(runs, key=lambda run: run.name)])
    described = every[~every.index.duplicated()]
    timed = [run.cases[run.cases.status == "ok"].reindex(described.index) for run in runs]
    figures = {
        name: pd.DataFrame(np.column_stack([table[name].to_numpy(float) for table in timed]), described.index)
        for name in ("median_us", "noise", "freedom", "rounds")
    }
    nodes, allowed = [], drift.host_allowance(host_drift, same_machine=False)
    for k, run in enumerate(runs):
        others = [other for other in runs if other is not run] if len(runs) >= FEWEST_RUNS else []
        new = run.cases.reindex(described.index)
        old = _median_of({name: table.drop(columns=k) for name, table in figures.items()} if others else {}, new)
        pairs = paired(old, new, described, same_machine=False)
        measured = drift.measure(pairs, allowed)
        judged = drift.judge(pairs[pairs.index.isin(chosen)], measured, tolerance, drift.FALSE_ALARMS / len(runs))
        # Two healthy hosts differ by this much in single cases too, not only in all at once.
        on_host = judged.kind.isin([name for name, kind in drift.KINDS.items() if kind.on_host])
        judged["evidence"] = judged.evidence.mask(on_host & (judged.change.abs() <= math.log1p(allowed)), "")
        cases = outcomes(old, new, judged.reindex(new.index))[new.index.isin(chosen)]
        cases = cases[cases.status.notna() | (cases.outcome == "gone")].replace({"outcome": {"new": "untimed"}})
        nodes.append(Node(run, cases.rename_axis("case").reset_index(), *_machine_against(run, others)))
    return nodes


def _median_of(others: dict[str, pd.DataFrame], like: pd.DataFrame) -> pd.DataFrame:
    """A table of cases that stands for the others. It has those that at least two, and half of them, have timed."""
    columns = ["status", "median_us", "noise", "freedom", "rounds"]
    if not others:
        return pd.DataFrame(math.nan, like.index, columns).astype({"status": object})
    count = others["median_us"].count(axis=1)
    median = pd.DataFrame({name: table.median(axis=1) for name, table in others.items()})
    median["median_us"] = median.median_us.mask(count == 2, others["median_us"].max(axis=1))  # one may be the odd one
    median = median.assign(status="ok", noise=median.noise * (1.25 / np.sqrt(count)).clip(upper=1))
    return median.where(count >= max(2, others["median_us"].shape[1] / 2))


def _machine_against(run: Summary, others: Sequence[Summary]) -> tuple[dict, dict]:
    low, unlike = {}, {}
    for name, own in Record(run.header).ceilings.items():
        theirs = [value for other in others if (value := Record(other.header).ceilings.get(name))]
        if name in CEILING_FACTORS and len(theirs) >= 2:
            usual = (statistics.median_high if name.endswith("_us") else statistics.median_low)(theirs)
            if (own / usual if name.endswith("_us") else usual / own) > CEILING_FACTORS[name]:
                low[name] = own, usual
    for name in HARDWARE:
        own, values = run.header["machine"].get(name), [other.header["machine"].get(name) for other in others]
        for value in set(values) - {own}:
            if values.count(value) > len(values) / 2:
                unlike[name] = own, value
    return low, unlike
