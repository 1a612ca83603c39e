"""The workload that speaks for a study, and its energy."""

import pandas as pd

from gonogo.results.run import Run

ENERGY = "energy/"  # and then a case's name: the exhibit that holds its joules


def headline(study: Run) -> pd.DataFrame:
    """The series that speaks for a study, as the study declared. If that was not measured, the first workload does."""
    declared, rows = study.record.header.get("headline", {}), study.verdicts
    workload = declared["workload"] if declared.get("workload") in set(rows.workload) else rows.workload.iloc[0]
    rows = rows[rows.workload == workload]
    rank = rows.assign(count=rows.groupby("series")["size"].transform("nunique"))
    keys = ["count", *filter(None, [declared.get("largest")])]
    rank = study.with_parameters(rank, *keys[1:]).sort_values(keys, ascending=False, kind="stable")
    return rows[rows.series == rank.series.iloc[0]]


def largest_cases(study: Run) -> pd.DataFrame:
    """The timings of the headline's fastest GPU case at each placement, at its largest size."""
    if study.verdicts.empty:
        return study.timings[:0]
    series, keys = headline(study), ["workload", "placement", "dtype", "params", "impl"]
    top = series[series["size"] == series["size"].max()].rename(columns={"gpu_impl": "impl"})
    return top[keys].merge(study.timings, on=keys)
