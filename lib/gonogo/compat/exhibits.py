"""`gonogo.report.exhibits`: plots that the notebooks now draw themselves."""

from typing import Any

import pandas as pd

from gonogo.compat import words
from gonogo.compat.figure import Plot, impl_style, log_axis, panels, share_bars, size_axis, styled
from gonogo.report.markup import Html, absent
from gonogo.results.run import Run

_LINKS = {
    "upload": ("upload, pinned", "#882255", "-"),
    "upload_pageable": ("upload, ordinary", "#882255", "--"),
    "download": ("download, pinned", "#117733", "-"),
    "download_pageable": ("download, ordinary", "#117733", "--"),
    "download_fresh": ("download, new array", "#117733", ":"),
}


@styled
def link(run: Run, times: pd.DataFrame) -> Plot | Html:
    """`times` has a row a size in bytes, and a column of microseconds for each kind of copy."""
    if times.empty:
        return absent()
    figure, (by_time, by_rate) = panels(2, 2, height=2.8)
    rates = times.rdiv(times.index.to_series(), axis=0) / 1e3
    for ax, values, name in ((by_time, times, "time (µs)"), (by_rate, rates, "rate (GB/s)")):
        for column, (label, colour, dashes) in _LINKS.items():
            ax.plot(values.index / 1024, values[column], label=label, color=colour, linestyle=dashes, marker=".")
        size_axis(ax, values.index // 1024, "kib")
        log_axis(ax)
        ax.set_ylabel(name)
    top = rates.iloc[-1]
    title = f"At {words.amount(times.index[-1])}, a download runs at {words.digits(top.download)} GB/s into pinned "
    return Plot(figure, title + f"memory and at {words.digits(top.download_fresh)} GB/s into a new array", run)


@styled
def timeline(run: Run, exhibit: dict[str, Any] | None) -> Plot | Html:
    if not exhibit:
        return absent()
    figure, (ax,) = panels(1, 1, height=1.5)
    idle = {}
    for row, (placement, trace) in enumerate(exhibit["placements"].items()):
        spans = [(start, end - start) for start, end in trace["steps_us"]]
        idle[placement] = trace["total_us"] - sum(length for _, length in spans)
        ax.broken_barh([(0, trace["total_us"])], (row - 0.3, 0.6), color="#dddddd", label="copying or idle")
        ax.broken_barh(
            spans, (row - 0.3, 0.6), color=impl_style("gonogo")["color"], edgecolor="white", label="in a solve"
        )
    ax.set_yticks([0, 1], ["round trip\nafter each solve", "one upload,\none download"])
    ax.set(xlabel="time from the first upload (µs)", ylim=(1.5, -0.5))
    title = f"In {exhibit['length']} solves at n = {exhibit['n']}, the gaps add up to {words.duration(idle['host'])} "
    return Plot(figure, title + f"with round trips and {words.duration(idle['host_once'])} without", run)


@styled
def phases(run: Run, times: pd.DataFrame) -> Plot | Html:
    """`times` has a row a length, and the columns upload, transform and download."""
    if times.empty:
        return absent()
    figure, (ax,) = panels(1, 1)
    share_bars(ax, times[["upload", "transform", "download"]])
    where, last = words.size_phrase(int(times.index[-1]), "n"), times.iloc[-1]
    share = words.digits(100 * last["transform"] / last.sum())
    return Plot(figure, f"At {where} the transform is {share}% of a call from the host", run)
