"""Lets a reader pick one verdict. Without JavaScript it stays hidden, and the tables say the same."""

import json
from pathlib import Path

import pandas as pd

from gonogo.report import text, verdict_tables
from gonogo.report.markup import FILLS, Html

_CHOICES = {"workload": "Workload", "size": "Size", "placement": "Where the data is"}


def picker(verdicts: pd.DataFrame) -> Html:
    if len(verdicts) < 2:
        return Html("")
    order = {"first": verdicts.groupby(["study", "series"], sort=False).ngroup()}
    order["transfers"] = verdicts.placement.map(list(text.PLACEMENTS).index)
    rows = [_entry(row) for _, row in verdicts.assign(**order).sort_values(["first", "size", "transfers"]).iterrows()]
    labels = (
        f'<label style="display:inline-block;max-width:100%;margin:0 1em .4em 0"><small>{label}</small><br>'
        f'<select name="{name}" style="font:inherit;max-width:100%"></select></label>'
        for name, label in _CHOICES.items()
    )
    texts: dict[str, int] = {}  # most come many times, so each is written once
    numbered = [[texts.setdefault(each, len(texts)) for each in row] for row in rows]
    data = json.dumps([list(texts), numbered], ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    script = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    return Html(
        f'<div class="picker" hidden><h3>Look up one verdict</h3>{"".join(labels)}<div role="status"></div>'
        f'<script type="application/json">{data}</script></div><script>{script}</script>'
    )


def _entry(row: pd.Series) -> list[str]:
    """The three choices, the answer's colour, and its lines."""
    close = " (a close call)" if row.close and row.verdict != "UNCLEAR" else ""
    cpu, gpu = text.duration(row.cpu_median_us), text.duration(row.gpu_median_us)
    times = f"CPU {cpu} ({row.cpu_impl}), GPU {gpu} ({row.gpu_impl})."
    plain = f" A plain port: {text.ratio(row.plain_speedup)}." if row.plain_speedup > 0 else ""
    why = "; ".join(filter(None, [*verdict_tables.details(row), row.caveats]))
    return [
        text.subject(row),
        text.size_of(row),
        f"{row.placement}: {text.PLACEMENTS[row.placement]}",
        FILLS[row.verdict],
        f"{row.verdict}{close}: {text.ratio(row.speedup)}, with an interval of {text.interval(row)}",
        times + plain,
        f"{why[0].upper()}{why[1:]}.",
    ]
