"""The front page's first sentences: which kinds of work pay on a machine, and what decides it."""

from collections.abc import Iterator, Sequence

import pandas as pd

from gonogo.report import reasons, text
from gonogo.results.headline import headline
from gonogo.results.run import Run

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
    first = reasons.first_lasting(line, line.verdict == "GO")
    return title if first is None or set(line.verdict) == {"GO"} else f"{title} (from {text.size_of(first)})"


def answer(studies: Sequence[Run]) -> str:
    """For each study's headline. Every study has verdicts."""
    works: dict[str, list[str]] = {kind: [] for kind in _OPENINGS}
    for study in studies:
        most, *others = reasons.ends(headline(study)).values()
        if most.verdict.iloc[-1] == "GO" and most.placement.iloc[0] in reasons.FROM_THE_HOST:
            works["from the host"].append(_work(most))
        else:
            fewest = (most, *others)[-1]
            works[fewest.verdict.iloc[-1]].append(_work(fewest))
    claims = [f"{_OPENINGS[kind]} {_listing(names)}." for kind, names in works.items() if names]
    return f"With tuned code, the GPU that was timed {' It '.join(claims)}"


def deciding(studies: Sequence[Run]) -> Iterator[tuple[str, str]]:
    """What decides it, over all the studies' workloads: a word, and a sentence."""
    ends = [list(reasons.ends(rows).values()) for study in studies for _, rows in study.verdicts.groupby("series")]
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
        paying = sum(reasons.plain_answer(row) == reasons.PAYS for _, row in ported.iterrows())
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
