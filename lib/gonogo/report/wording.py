"""A verdict in words: from what size it holds, and what it means for the user's program.

A `series` is the verdicts of one workload at all its sizes and placements, and a `line` those at one placement.
"""

import math
from typing import Any

import pandas as pd

from gonogo.report import text
from gonogo.results.verdict_settings import whole_gain
from gonogo.results.verdicts import DEFAULT_ONLY, DRIFT

FROM_THE_HOST = ("host", "host_once", "upload")
PAYS, DOES_NOT_PAY, NEAR = "Pays", "Does not pay", "Too near to call"
_WHERE = {"resident": "stays on the GPU", "host": "comes from the host", "upload": "comes from the host"}
_WHERE |= {"host_once": "stays on the GPU between the steps"}


def ends(series: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The lines with the most transfers and with the fewest, each in order of size."""
    placements = text.in_order(series.placement)
    return {name: series[series.placement == name].sort_values("size") for name in (placements[0], placements[-1])}


def condition(placement: str) -> str:
    return f"if the data {_WHERE[placement]}" if placement in _WHERE else f"at the placement {placement}"


def first_lasting(line: pd.DataFrame, holds: pd.Series) -> Any:
    """The first row from which a condition holds at every larger size, or None."""
    lasting = holds[::-1].cummin()[::-1]
    return line[lasting].iloc[0] if lasting.any() else None


def crossover(line: pd.DataFrame) -> str:
    """What a line's verdicts come to, such as "GO from n = 512"."""
    verdicts, sizes = line.verdict.tolist(), [text.size_of(row) for _, row in line.iterrows()]
    if len(set(verdicts)) == 1:
        return f"{verdicts[0]} at {sizes[0] if len(line) == 1 else 'every size measured'}"
    if "GO" not in verdicts:
        return "never a clear GO"
    if set(verdicts[(first := verdicts.index("GO")) :]) == {"GO"}:
        return f"GO from {sizes[first]}"
    return "GO only at " + ", ".join(size for size, verdict in zip(sizes, verdicts, strict=True) if verdict == "GO")


def claim(line: pd.DataFrame) -> str:
    """The crossover, with the sizes at which a second machine could say otherwise."""
    go = line.verdict == "GO"
    close = line[line.close & (go if go.any() else line.verdict == "NO-GO")]
    summary, sizes = crossover(line), [text.size_of(row) for _, row in close.iterrows()]
    if not sizes:
        return summary
    if len(sizes) == 1 and summary.endswith((f"GO from {sizes[0]}", f"GO at {sizes[0]}")):
        return f"{summary} (a close call there)"
    return f"{summary} (a close call at {text.listed(sizes)})"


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
        return "Any crossing is below the sizes measured"
    if "GO" in set(below.verdict):
        return "It crosses the threshold more than once"
    if (last := below.iloc[-1]).speedup >= first.threshold:
        return f"Allowing for drift, it crosses the threshold {bracket}"
    part = math.log(first.threshold / last.speedup) / math.log(first.speedup / last.speedup)
    size = last["size"] * (first["size"] / last["size"]) ** part
    near = text.rough_size(size, last["size"], first["size"], first.size_unit_bytes)
    return f"Crosses near {near}; with drift, {bracket}"


def plain_answer(row: Any) -> str:
    """No verdict, as a plain port seldom gets rounds. So it must clear the threshold by what machines differ."""
    margin = row.plain_speedup / row.threshold
    return PAYS if margin > DRIFT else DOES_NOT_PAY if margin < 1 / DRIFT else NEAR


def plain_claim(line: pd.DataFrame) -> tuple[str, str]:
    """The verdict whose colour it gets, and what a plain port comes to on a line."""
    answers = line.apply(plain_answer, axis=1)
    if (first := first_lasting(line, answers == PAYS)) is not None:
        return "GO", PAYS if set(answers) == {PAYS} else f"{PAYS} from {text.size_of(first)}"
    return ("NO-GO" if answers.iloc[-1] == DOES_NOT_PAY else "UNCLEAR"), answers.iloc[-1]


def cost(row: Any) -> str:
    """Of a million calls where a price is known, and otherwise the ratio of prices at which the GPU breaks even."""
    known = {
        side: amount for side in ("GPU", "CPU") if (amount := getattr(row, f"{side.lower()}_cost_per_million")) > 0
    }
    amounts = " and ".join(f"{text.number(amount)} on the {side}" for side, amount in known.items())
    even = f"breaks even at {text.ratio(row.break_even_price_ratio)} the CPU machine’s price"
    return "; ".join([*([f"a million calls cost {amounts}"] if known else []), *([even] if len(known) < 2 else [])])


def sentence(series: pd.DataFrame, share: float | None = None) -> str:
    """The verdict on one series, for a reader who reads nothing else."""
    lines, first = ends(series), series.iloc[0]
    subject = text.subject(first)
    claims = {name: claim(line) for name, line in lines.items()}
    if len(claims) > 1 and len(set(claims.values())) == 1 and claims.keys() <= _WHERE.keys():
        verdict = f"{claims.popitem()[1]}, whether the data {' or '.join(_WHERE[name] for name in lines)}"
    else:
        verdict = "; ".join(f"{claims[name]} {condition(name)}" for name in claims)
    if share:
        largest = [line.iloc[-1] for line in lines.values()]
        gains = [
            f"{text.ratio(whole_gain(row.speedup, share))} as fast at {text.size_of(row)} {condition(row.placement)}"
            for row in largest
        ]
        verdict += f"; at {text.percent(share)} of your run time, the whole program would be {', and '.join(gains)}"
    if any(DEFAULT_ONLY in caveats for caveats in series.get("caveats", [])):
        verdict += f" ({DEFAULT_ONLY})"
    return f"{subject}: {verdict}."


def marks(row: Any) -> list[str]:
    """What stands beside one verdict, in a few words each."""
    found = (
        [f"rival at {text.percent(row.cpu_share)} of its ceiling"] if row.verdict == "GO" and row.cpu_share > 0 else []
    )
    found += (
        [DEFAULT_ONLY]
        if DEFAULT_ONLY in row.caveats
        else ["see caveats"]
        if row.caveats and row.verdict == "GO"
        else []
    )
    return [*found, *filter(None, [row.reason])]
