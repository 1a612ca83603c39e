"""`gonogo.report.plots`: finished figures, where `gonogo.notebook` now has plots that take `ax=`."""

from typing import Any

import pandas as pd

from gonogo.report import charts
from gonogo.report.charts import glance
from gonogo.report.drawing import Plot, styled
from gonogo.report.markup import Html, absent
from gonogo.results.run import Run
from gonogo.results.timings import IMPLEMENTATION_FACTS, WORKLOAD_FACTS

__all__ = ["glance", "headlines", "roofline", "shares", "speedups", "times"]
_HEADLINES = ("lu_factor", "cholesky_solve", "pipeline", "fft", "scale", "poisson_solve")


def _with_facts(run: Run, table: pd.DataFrame) -> pd.DataFrame:
    """A table that was read from a CSV file, or cut down, lacks the declared facts."""
    if "series" in table and "size_label" in table:
        return table
    keys = [name for name in ("workload", "dtype", "params", "impl", "placement") if name in table]
    missing = [name for name in (*WORKLOAD_FACTS, *IMPLEMENTATION_FACTS) if name not in table]
    return table.merge(run.timings[keys + missing].drop_duplicates(keys), on=keys)


def finished(axes: list[Any], run: Run) -> Plot | Html:
    return Plot(axes[0].figure, axes[0].figure.get_label(), run) if axes else absent()


def headlines(table: pd.DataFrame) -> pd.DataFrame:
    first = table.series.groupby(table.workload).first()
    chosen = [table[table.series == first[workload]] for workload in _HEADLINES if workload in first]
    return pd.concat(chosen) if chosen else table[table.series.isin(first)]


@styled
def times(run: Run, timings: pd.DataFrame, placements: list[str] | None = None) -> Plot | Html:
    rows = timings[timings.placement.isin([*placements, "cpu"])] if placements else timings
    return finished(charts.plot_times(_with_facts(run, rows)), run)


@styled
def speedups(run: Run, verdicts: pd.DataFrame) -> Plot | Html:
    return finished(charts.plot_speedups(_with_facts(run, verdicts)), run)


@styled
def shares(run: Run, timings: pd.DataFrame, placement: str = "resident") -> Plot | Html:
    return finished(charts.plot_ceiling_shares(_with_facts(run, timings), placement), run)


@styled
def roofline(run: Run, timings: pd.DataFrame) -> Plot | Html:
    ceilings = run.records[timings.study.iloc[0]].header["ceilings"] if len(timings) else {}
    return finished(charts.plot_roofline(_with_facts(run, timings), ceilings), run)
