"""The plots of every study: time, speed-up and share of the ceiling against size, and the roofline."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gonogo.report import reasons, words
from gonogo.report.figure import (
    SMALL_WIDTH,
    Plot,
    impl_style,
    log_axes,
    log_axis,
    panels,
    placement_style,
    size_axis,
    styled,
)
from gonogo.report.tables import Html, absent
from gonogo.results.run import Run
from gonogo.results.timings import precision

_HEADLINES = ("lu_factor", "cholesky_solve", "pipeline", "fft", "scale", "poisson_solve")


def _correct(timings: pd.DataFrame) -> pd.DataFrame:
    return words.by_size(timings[timings.status == "ok"])


def headlines(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of one series for each of a few workloads, which stand for the studies on the front page."""
    series = words.by_size(table).series
    first = series.groupby(table.workload).first()
    chosen = [table[series == first[workload]] for workload in _HEADLINES if workload in first]
    return pd.concat(chosen) if chosen else table[series.isin(first)]


@styled
def times(run: Run, timings: pd.DataFrame, placements: list[str] | None = None) -> Plot | Html:
    """A row of panels for each series and a column for each placement, with the CPU's lines in all of them."""
    rows = _correct(timings)
    if rows.empty:
        return absent()
    order = rows.series.unique()
    wanted = [name for name in words.in_order(rows.placement) if not placements or name in placements] or ["cpu"]
    figure, axes = panels(
        len(order) * len(wanted), len(wanted) if len(wanted) > 1 else 3, sharey=len(wanted) > 1 and "row"
    )
    for ax, (series, placement) in zip(axes, [(s, p) for s in order for p in wanted], strict=True):
        own = rows[(rows.series == series) & rows.placement.isin([placement, "cpu"])].sort_values("size", kind="stable")
        for impl, line in own.groupby("impl", sort=False):
            ax.plot(line["size"], line.median_us, **impl_style(impl))
        ax.set_title(f"{series}, {placement}" if len(wanted) < 4 else f"{series}\n{placement}")
        size_axis(ax, own["size"], rows[rows.series == series].axis.iloc[0])
    log_axes(axes, "time (µs)")

    first = rows[rows.series == order[0]]
    largest = first[first["size"] == first["size"].max()]
    best = largest.groupby("placement").median_us.min()
    said = [
        f"{words.duration(best[name])} " + ("on the CPU" if name == "cpu" else f"on the GPU ({name})")
        for name in dict.fromkeys(["cpu", wanted[0], wanted[-1]])
        if name in best
    ]
    where = words.size_phrase(int(largest["size"].iloc[0]), largest.axis.iloc[0])
    return Plot(figure, f"At {where}, {order[0]} takes at best {', '.join(said)}", run)


def _draw_speedups(ax: Any, series: pd.DataFrame, labels: dict[str, str]) -> None:
    ax.axhline(series.threshold.iloc[0], color="black", linestyle="--", linewidth=1, label="threshold")
    for placement, label in labels.items():
        line, style = series[series.placement == placement].sort_values("size"), placement_style(placement)
        ax.plot(line["size"], line.speedup, **style | {"label": label})
        ax.fill_between(line["size"], line.low, line.high, color=style["color"], alpha=0.2, linewidth=0)
    size_axis(ax, series["size"], series.axis.iloc[0])


@styled
def glance(run: Run, series: pd.DataFrame, title: str) -> Plot:
    """A small plot of one series of verdicts or of bounds, from the host and resident."""
    figure = Figure(figsize=(SMALL_WIDTH, 2.8), layout="constrained")
    ax = figure.subplots()
    plain = {"host": "from the host", "upload": "from the host", "resident": "on the GPU"}
    _draw_speedups(ax, series, {name: plain.get(name, name) for name in reasons.ends(series)})
    bound = "ceilings_date" in series
    log_axes([ax], "bound on the speed-up" if bound else "speed-up over the CPU", "×")
    return Plot(figure, title, run, f"Ceilings: {series.gpu.iloc[0]}, {series.ceilings_date.iloc[0]}" if bound else "")


@styled
def speedups(run: Run, verdicts: pd.DataFrame) -> Plot | Html:
    """A panel for each series and a line for each placement, with its interval and the threshold."""
    if verdicts.empty:
        return absent()
    rows = words.by_size(verdicts)
    count = rows.series.nunique()
    figure, axes = panels(count, 2 if count == 4 else 3, sharey=True)
    for ax, (series, own) in zip(axes, rows.groupby("series", sort=False), strict=True):
        _draw_speedups(ax, own, {name: name for name in words.in_order(own.placement)})
        ax.set_title(series)
    log_axes(axes, "speed-up over the CPU", "×")

    first = rows[rows.series == rows.series.iloc[0]]
    ends = dict.fromkeys(words.in_order(first.placement)[i] for i in (0, -1))
    said = [f"{words.crossover(first[first.placement == name])} ({name})" for name in ends]
    return Plot(figure, f"{first.series.iloc[0]} is {', and '.join(said)}", run)


@styled
def shares(run: Run, timings: pd.DataFrame, placement: str = "resident") -> Plot | Html:
    """A panel for each series at one placement, or on the CPU if the run has no other."""
    rows = _correct(timings)
    placement = placement if (rows.placement == placement).any() else "cpu"
    rows = rows[rows.placement == placement]
    if rows.empty:
        return absent()
    order = rows.series.unique()
    figure, axes = panels(len(order), 2 if len(order) == 4 else 3, sharey=True)
    for ax, series in zip(axes, order, strict=True):
        own = rows[rows.series == series].sort_values("size", kind="stable")
        ax.axhline(100, color="black", linestyle=":", linewidth=1, label="ceiling")
        for impl, line in own.groupby("impl", sort=False):
            ax.plot(line["size"], 100 * line.ceiling_share, **impl_style(impl))
        ax.set_title(f"{series}, {placement}")
        size_axis(ax, own["size"], own.axis.iloc[0])
    log_axes(axes, "share of the ceiling", "%")

    top = rows.loc[rows.ceiling_share.idxmax()]
    title = f"The highest share is {top.ceiling_share:.0%}: {top.impl}’s {top.series} at "
    title += words.size_phrase(int(top["size"]), top.axis)
    if top.ceiling_share > 1.05:
        title += ". A share passes 100% when a cache holds the data: the ceiling is main memory’s"
    return Plot(figure, title, run)


@styled
def roofline(run: Run, timings: pd.DataFrame) -> Plot | Html:
    """Each workload's fastest case at its largest size, on the CPU and resident, under the two machines' roofs."""
    rows = _correct(timings[(timings.flops > 0) & (timings.bytes > 0) & timings.placement.isin(["cpu", "resident"])])
    if rows.empty:
        return absent()
    rows = rows[rows["size"] == rows.groupby("series")["size"].transform("max")]
    rows = rows.loc[rows.groupby(["series", "placement"], sort=False).median_us.idxmin()]
    rows = rows.assign(intensity=rows.flops / rows.bytes, gflops=rows.flops / rows.median_us / 1e3)
    ceilings = run.records[rows.study.iloc[0]].header["ceilings"]

    figure, (ax,) = panels(1, 1, height=3.4)
    span = np.geomspace(min(rows.intensity.min() / 2, 1), max(rows.intensity.max() * 2, 100), 200)
    colours = {"gpu": impl_style("gonogo")["color"], "cpu": "#666666"}
    for side, colour in colours.items():
        for dtype, dashes in zip(sorted(set(map(precision, rows["dtype"]))), ("-", ":"), strict=False):
            if peak := ceilings.get(f"{side}_{dtype}_gflops"):
                roof = np.minimum(span * ceilings[f"{side}_memory_gbs"], peak)
                ax.plot(span, roof, dashes, color=colour, label=f"{side.upper()} roof, {dtype}")
    for (series, own), marker in zip(rows.groupby("series", sort=False), cycle("osD^v<>PX*ph")):
        sides = [colours["cpu" if placement == "cpu" else "gpu"] for placement in own.placement]
        ax.plot(own.intensity, own.gflops, color="#cccccc", linewidth=0.8)
        ax.scatter(own.intensity, own.gflops, c=sides, marker=marker, zorder=3, edgecolors="white", linewidths=0.5)
        ax.scatter([], [], c="black", marker=marker, label=f"{series}, {reasons.at(own.iloc[0])}")
    ax.set(xscale="log", xlabel="arithmetic intensity (flops a byte)", ylabel="GFLOP/s")
    ax.xaxis.set_major_formatter(lambda value, _: words.digits(value))
    log_axis(ax)

    side = "resident" if (rows.placement == "resident").any() else "cpu"
    top = rows.loc[rows[rows.placement == side].ceiling_share.idxmax()]
    title = f"Nearest to the {'CPU' if side == 'cpu' else 'GPU'}’s roof is {top.series} at {reasons.at(top)}, "
    title += f"with {top.ceiling_share:.0%} of it" + (": a cache holds its data" if top.ceiling_share > 1.05 else "")
    return Plot(figure, title, run)
