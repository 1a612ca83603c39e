"""A verdict in words: from what size it holds, and what it means for the user's program.

A `series` is the verdicts of one workload at all its sizes and placements, and a `line` those at one placement.
"""

import math
from typing import Any

import pandas as pd

from gonogo.report import text
from gonogo.results.verdict_settings import whole_gain
from gonogo.results.verdicts import DEFAULT_ONLY, verdict

CLOSE = "†"
CLOSE_CALL = (
    f"{CLOSE} A close call at one size or more. The verdict holds on this machine, "
    "but could differ on another of the same kind."
)
UNSTEADY_CPU = "The CPU’s speed varied, as it does on a shared machine. A quiet one may give smaller speed-ups."


def ends(series: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The lines with the most transfers and with the fewest, each in order of size."""
    placements = text.in_order(series.placement)
    return {name: series[series.placement == name].sort_values("size") for name in (placements[0], placements[-1])}


def first_lasting(line: pd.DataFrame, holds: pd.Series) -> Any:
    """The first row from which a condition holds at every larger size, or None."""
    lasting = holds[::-1].cummin()[::-1]
    return line[lasting].iloc[0] if lasting.any() else None


def _best(line: pd.DataFrame) -> str:
    return next(each for each in ("GO", "UNCLEAR", "NO-GO") if each in set(line.verdict))


def crossover(line: pd.DataFrame) -> str:
    """What a line's verdicts come to, such as "GO from n = 512"."""
    verdicts, sizes = line.verdict.tolist(), [text.size_of(row) for _, row in line.iterrows()]
    if len(line) == 1:
        return f"{verdicts[0]} at {sizes[0]}"
    best = _best(line)
    where = [size for size, each in zip(sizes, verdicts, strict=True) if each == best]
    if where == sizes:
        return f"{best} at every size timed"
    if where == sizes[-len(where) :]:
        return f"{best} from {where[0]}"
    return f"{best} only at {', '.join(where)}"


def claim(line: pd.DataFrame) -> str:
    """The crossover, marked if a second machine could say otherwise."""
    best = _best(line)
    return crossover(line) + CLOSE * bool(best != "UNCLEAR" and line.close[line.verdict == best].any())


def marked(row: Any) -> str:
    return row.verdict + CLOSE * bool(row.close and row.verdict != "UNCLEAR")


def overall(line: pd.DataFrame) -> str:
    """The verdict whose colour a claim gets."""
    return "GO" if line.verdict.iloc[-1] == "GO" else "NO-GO" if set(line.verdict) == {"NO-GO"} else "UNCLEAR"


def break_even(line: pd.DataFrame) -> str:
    """The size at which the speed-up reaches the threshold, between measured sizes that drift could not turn."""
    if (first := first_lasting(line, line.verdict == "GO")) is None or len(line) == 1:
        return ""
    below = line[line["size"] < first["size"]]
    losing = below[(below.verdict == "NO-GO") & ~below.close]
    winning = first_lasting(line, (line.verdict == "GO") & ~line.close)
    limits = [] if losing.empty else [f"above {text.size_of(losing.iloc[-1])}"]
    limits += [] if winning is None else [f"below {text.size_of(winning)}"]
    bracket = " and ".join(limits) or "at any size"
    if below.empty:
        return "It reaches the threshold below the sizes timed"
    if "GO" in set(below.verdict):
        return "It crosses the threshold more than once"
    if (last := below.iloc[-1]).speedup >= first.threshold:
        return f"It crosses the threshold {bracket}"
    part = math.log(first.threshold / last.speedup) / math.log(first.speedup / last.speedup)
    size = last["size"] * (first["size"] / last["size"]) ** part
    near = text.rough_size(size, last["size"], first["size"], first.size_unit_bytes)
    return f"It crosses the threshold near {near}. On a similar machine, expect that {bracket}"


def cheaper(line: pd.DataFrame, gpu_cost: float, cpu_cost: float) -> str:
    """The GPU machine is cheaper where it is GO at a threshold of the prices' ratio."""
    verdicts = [verdict(row.sure_low, row.sure_high, gpu_cost / cpu_cost) for row in line.itertuples()]
    if "GO" in verdicts:
        return f"The GPU machine is cheaper{crossover(line.assign(verdict=verdicts)).removeprefix('GO')}."
    return "The GPU machine is never clearly cheaper." if "UNCLEAR" in verdicts else "The CPU machine is cheaper."


def whole_program(row: Any, share: float) -> str:
    gain = text.pace(whole_gain(row.speedup, share))
    return f"If this is {text.percent(share)} of your run time, your program would be {gain} at {text.size_of(row)}."


def sentence(series: pd.DataFrame, share: float | None = None) -> str:
    """The verdict on one series, for a reader who reads nothing else."""
    parts = [f"{text.subject(series.iloc[0])}."]
    for placement, line in ends(series).items():
        parts.append(f"{text.capitalized(text.PLACEMENTS[placement])}: {claim(line)}.")
        parts += [whole_program(line.iloc[-1], share)] if share else []
    if any(DEFAULT_ONLY in caveats for caveats in series.get("caveats", [])):
        parts.append(f"That is {DEFAULT_ONLY}.")
    return " ".join(parts)


def exceptions(verdicts: pd.DataFrame, main_size: str) -> str:
    """The workloads that never pay. A side sweep, which holds the main size fixed, ends before the largest work."""
    lines = [[*ends(series).values()][-1] for _, series in verdicts.groupby("series", sort=False)]
    tops = [line.iloc[-1] for line in lines if set(line.verdict) == {"NO-GO"}]
    names = [f"“{text.subject(top)}”" for top in tops if f" {main_size}=" not in f" {top.variant}"]
    return f"The GPU does not pay at any size timed for {text.listed(names)}." if names and len(lines) > 1 else ""
