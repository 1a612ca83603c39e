"""The speed-up that no port could pass, from the bytes that it must move and a GPU's ceilings."""

from gonogo.results.record import Entry, Record
from gonogo.results.statistics import median_interval
from gonogo.results.verdicts import is_close

COLUMNS = [
    *("study", "workload", "placement", "dtype", "params", "verdict", "speedup", "low", "high", "threshold"),
    *("close", "cpu_us", "least_us", "bound_by", "gpu", "ceilings_date"),
]


def _floors(entry: Entry, source: Entry, placement: str) -> dict[str, float]:
    """Every doubt goes the port's way: its cache is full of its data, and both copies overlap the work."""
    ceilings, read, written = source["ceilings"], entry["read_bytes"], entry["written_bytes"]
    uncached = max(read + written - source["machine"]["l2_bytes"], 0)
    floors = {"launch": ceilings["launch_us"], "memory": uncached / ceilings["gpu_memory_gbs"] / 1e3}
    if placement == "host":
        floors["link"] = max(read / ceilings["upload_gbs"], written / ceilings["download_gbs"]) / 1e3
    return floors


def best_cases(record: Record, threshold: float) -> list[Entry]:
    """A row for each CPU case and placement. A bound can rule a port out, and never in, so no row is GO."""
    if not (source := record.exhibit("ceilings")):
        return []
    rows = []
    for entry in record.cases.values():
        if entry["placement"] != "cpu" or entry["status"] != "ok":
            continue
        times = median_interval(entry["samples_us"])
        for placement in ("host", "resident"):
            bound_by, least_us = max(_floors(entry, source, placement).items(), key=lambda floor: floor[1])
            speedup, low, high = (us / least_us for us in times)
            ruled_out = high < threshold
            names = record.study, entry["workload"], placement, entry["dtype"], entry["params"]
            figures = "NO-GO" if ruled_out else "UNCLEAR", speedup, low, high, threshold
            reasons = ruled_out and is_close(low, high, threshold), times[0], least_us, bound_by
            origin = source["machine"]["gpu"], source["date"][:10]
            rows.append(dict(zip(COLUMNS, (*names, *figures, *reasons, *origin), strict=True)))
    return rows
