"""The three plots of every study: time, speed-up and share of the ceiling, each against size."""

import pandas as pd

from gonogo.report import words
from gonogo.report.figure import Plot, impl_style, log_axes, panels, placement_style, size_axis, styled
from gonogo.report.tables import Html, absent
from gonogo.results.run import Run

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


@styled
def speedups(run: Run, verdicts: pd.DataFrame) -> Plot | Html:
    """A panel for each series and a line for each placement, with its interval and the threshold."""
    if verdicts.empty:
        return absent()
    rows = words.by_size(verdicts)
    count = rows.series.nunique()
    figure, axes = panels(count, 2 if count == 4 else 3, sharey=True)
    for ax, (series, own) in zip(axes, rows.groupby("series", sort=False), strict=True):
        ax.axhline(own.threshold.iloc[0], color="black", linestyle="--", linewidth=1, label="threshold")
        for placement in words.in_order(own.placement):
            line, style = own[own.placement == placement].sort_values("size"), placement_style(placement)
            ax.plot(line["size"], line.speedup, **style)
            ax.fill_between(line["size"], line.low, line.high, color=style["color"], alpha=0.2, linewidth=0)
        ax.set_title(series)
        size_axis(ax, own["size"], own.axis.iloc[0])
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
