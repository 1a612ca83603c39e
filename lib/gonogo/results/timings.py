"""Derives a row of figures from each case's samples."""

import math
from collections.abc import Iterable

import pandas as pd

from gonogo.results.record import Entry, Record
from gonogo.results.statistics import median_interval

NAMES = ["case", "study", "workload", "impl", "placement", "dtype", "params", "upstream"]
FIGURES = ["median_us", "low_us", "high_us", "gpu_us", "setup_us", "samples", "error", "tolerance", "flops", "bytes"]
CHARGES = ["rebuild_us", "rebuild_low_us", "rebuild_high_us"]  # a call's share of a set-up that recurs
REASONS = ["bound_by", "bound_share", "busy_cores"]
COLUMNS = [*NAMES, "status", "reason", *FIGURES, "ceiling_share", "notes", *CHARGES, *REASONS]


def timings(records: Iterable[Record]) -> pd.DataFrame:
    rows = [_row(entry, record) for record in records for entry in record.cases.values()]
    frame = pd.DataFrame(rows, columns=COLUMNS)
    return frame.astype(dict.fromkeys([*FIGURES, "ceiling_share", *CHARGES, *REASONS[1:]], float))


def _row(entry: Entry, record: Record) -> Entry:
    samples = entry.get("samples_us", [])
    row = {"reason": "", "bound_by": "", **entry, "study": record.study, "samples": len(samples)}
    row["notes"] = "; ".join(entry.get("notes", []))
    if entry["status"] == "ok":
        row["median_us"], row["low_us"], row["high_us"] = median_interval(samples)
        floors = _floors_us(entry, record.header["ceilings"])
        row["ceiling_share"] = (max(floors.values()) or math.nan) / row["median_us"]
        if entry["placement"] != "cpu" and (launch_us := record.header["ceilings"].get("launch_us")):
            row["bound_by"], least_us = max((floors | {"launch": launch_us}).items(), key=lambda floor: floor[1])
            row["bound_share"] = least_us / row["median_us"]
        if every := entry.get("rebuild_every"):
            row |= {
                name: us / every for name, us in zip(CHARGES, median_interval(entry["setup_samples_us"]), strict=True)
            }
    return row


def precision(dtype: str) -> str:
    """The type of the matrix product that is the ceiling for arithmetic in `dtype`."""
    return "float32" if dtype in ("float32", "complex64") else "float64"


def _floors_us(entry: Entry, ceilings: dict[str, float]) -> dict[str, float]:
    """The least time that each of the measured rates allows."""
    side = "cpu" if entry["placement"] == "cpu" else "gpu"

    def time(amount: str, ceiling: str) -> float:
        return entry.get(amount, 0) / ceilings.get(ceiling, math.inf) / 1e3

    return {
        "arithmetic": time("flops", f"{side}_{precision(entry['dtype'])}_gflops"),
        "memory": time("bytes", f"{side}_memory_gbs"),
        "link": time("upload_bytes", "upload_gbs") + time("download_bytes", "download_gbs"),
    }
