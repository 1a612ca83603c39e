"""Google Benchmark's results as a record, and a run as its JSON."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from gonogo.compare import google_rows
from gonogo.results import folders, record, rounds
from gonogo.results.folders import TABLES, keep_users_files
from gonogo.results.record import Entry, Record
from gonogo.results.rounds import median_interval
from gonogo.results.run import Run

IMPL = "imported"
_TAKEN = "{} holds another file of that name. Choose another folder, or rename the file"
_UNKNOWN_FACTS: Entry = {"threads": "unlimited", "plain": False, "primary": False, "launch_bound": False}
_UNKNOWN_FACTS["size"] = {"parameter": "", "label": "", "dependent": [], "unit_bytes": 0}
_UNITS_US = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}
_SETTINGS = re.compile(
    r"/(?:(?:real|manual|process)_time|(?:min_time|min_warmup_time|iterations|repeats):[^/]*)(?=/|$)"
)

# hipCUB times ten launches at once and counts the array once. We give one launch, and count read plus write.
HIPCUB = re.compile(r"device_memory(?:_memcpy)?<.*megabytes<[^>]*>\((?P<mib>\d{1,9})\)")
_HIPCUB_LAUNCHES = 10
_EARLIER_HIPCUB_NAMES = {
    r"^Memcpy<(\w+), ?(megabytes<\w+>\(\d+\))>$": r"device_memory_memcpy<data_type:\1,size:\2>.",
    r"^(direct|striped|vectorize|transpose|warp_transpose)_(\w+)<(\w+), ?(megabytes<\w+>\(\d+\)), ?BS:(\d+), ?IPT:(\d+)>$": (  # noqa: E501
        r"device_memory<method:\1,operation:\2,data_type:\3,size:\4,block_size:\5,items_per_thread:\6>."
    ),
}


def import_file(path: Path, folder: Path, counterparts: Mapping[str, Entry]) -> Record:
    """Adds the file to a run as a study of its own. `counterparts` describes our cases by their upstream names."""
    imported = read(path, counterparts)
    with folders.exclusive(folder):
        for study in _study_names(path):
            target = folder / f"{study}.jsonl"
            if not target.exists() or (held := record.read(target).header).get("files") == imported.header["files"]:
                break
            if held.get("imported") == path.name:
                raise ValueError(_TAKEN.format(target))
        else:
            raise ValueError(_TAKEN.format(target))
        keep_users_files(folder, ["index.html", f"{study}.html", *TABLES])
        imported.header |= {"study": study} | record.working_commit(folder)
        record.write(target, imported)
    return imported


def _study_names(path: Path) -> list[str]:
    """For node.a.json: imported_node, and if another file has that, imported_node_a and imported_node_a_json."""
    parts = [re.sub(r"[^\w-]", "_", part) for part in path.name.split(".")]
    return ["imported_" + "_".join(parts[:count])[:60] for count in range(1, len(parts) + 1)]


def read(path: Path, counterparts: Mapping[str, Entry]) -> Record:
    context, benchmarks = google_rows.read(path)
    shared, seen = Counter(map(_plain_name, dict(benchmarks))), Counter[str]()
    cases = {}
    for full_name, rows in benchmarks:
        plain = _plain_name(full_name)
        name, counterpart = plain if shared[plain] == 1 else full_name, counterparts.get(plain, {})
        seen[name] += 1
        name += f" #{seen[name]}" if seen[name] > 1 else ""
        subject = {"case": name, "workload": plain.partition("/")[0], "impl": IMPL, "dtype": ""}
        subject |= {key: counterpart.get(key, "") for key in ("placement", "params", "upstream", "side")}
        subject |= {"title": subject["workload"], "parameters": counterpart.get("parameters", {})} | _UNKNOWN_FACTS
        cases[name] = record.ending(subject, **_outcome(full_name, rows))

    cores, megahertz = (google_rows.number(context.get(key)) for key in ("num_cpus", "mhz_per_cpu"))
    host = context.get("host_name")
    machine = {
        "id": _hash(str(host).encode(errors="replace")) if host else None,
        "cpu": f"{megahertz:.0f} MHz" if 0 < megahertz < math.inf else None,
        "cores": int(cores) if 0 < cores < math.inf else None,
        "gpu": None,
    }
    header = {
        "study": _study_names(path)[0],
        "date": google_rows.text(context.get("date")),
        "machine": machine,
        "ceilings": {},
        "imported": path.name,
        "files": {"file": _hash(path.read_bytes())},
    }
    return Record(header, cases, {"sweep": record.exhibit_line("sweep", {"finished": True})})


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _plain_name(name: str) -> str:
    """Without the parts that say how it was timed."""
    name = _SETTINGS.sub("", name) or name
    for earlier, present in _EARLIER_HIPCUB_NAMES.items():
        name = re.sub(earlier, present, name)
    return name


def _outcome(name: str, rows: list[Entry]) -> Entry:
    samples = []
    launches, passes = (_HIPCUB_LAUNCHES, 2) if HIPCUB.match(_plain_name(name)) else (1, 1)
    for row in rows:
        if google_rows.is_set(row.get("error_occurred")):
            return {"status": "failed", "reason": google_rows.text(row.get("error_message")) or "an error occurred"}
        if google_rows.is_set(row.get("skipped")):
            return {"status": "skipped", "reason": google_rows.text(row.get("skip_message"))}
        unit = google_rows.text(row.get("time_unit")) if "time_unit" in row else "ns"  # the oldest files name none
        if unit not in _UNITS_US:
            return {"status": "failed", "reason": f"its time unit {unit!r} is not ns, us, ms or s"}
        samples.append(google_rows.number(row.get("real_time")) * _UNITS_US[unit] / launches)
        if not 1e-12 < samples[-1] < 1e18:
            return {"status": "failed", "reason": f"its time is {google_rows.text(row.get('real_time')) or 'missing'}"}
    outcome: Entry = {"status": "ok", "samples_us": samples}
    clock = "real_time" if re.search(r"/(real|manual)_time(/|$)", name) else "cpu_time"  # by which rates are given
    rate, time = (google_rows.number(rows[-1].get(key)) for key in ("bytes_per_second", clock))
    moved = passes * rate * time * _UNITS_US[unit] / launches / 1e6
    return outcome | ({"bytes": round(moved)} if 0 < moved < 2**53 else {})


def outside_names(timings: pd.DataFrame) -> pd.Series:
    """What other programs call each case. Of those that share an upstream name, the primary one takes it."""
    ours = timings[(timings.upstream != "") & (timings.impl != IMPL)]
    taken = set(timings.case[timings.impl == IMPL])
    ranked = ours.sort_values("primary", ascending=False, kind="stable")
    counterparts = ranked.drop_duplicates("upstream").upstream
    return counterparts[~counterparts.isin(taken)].combine_first(timings.case)


def export(run: Run, impl: str | None) -> str:
    """With repetitions, so that other tools can judge the noise: as many for each case, since they average the rows."""
    timings = run.timings
    if impl is not None:
        if impl not in set(timings.impl):
            raise ValueError(
                f"No case has the implementation {impl!r}. Choose from {', '.join(timings.impl.unique())}."
            )
        timings = timings[timings.impl == impl]
    if (timings := timings[timings.status != "skipped"]).empty:
        raise ValueError(f"There is nothing to export: {run.folder} measured no such case")
    names = outside_names(timings)
    names = names.mask(names.duplicated(keep=False), timings.study + ": " + names)
    entries = [run.records[study].cases[case] for study, case in zip(timings.study, timings.case, strict=True)]
    counts = {len(rounds.repetitions(entry)) for entry in entries if entry["status"] == "ok"} or {1}
    count = min(counts)
    if len(counts) > 1 and count % 2 == 0:  # an odd count keeps each median
        count = max(count - 1, 3)
    rows = [row for name, entry in zip(names, entries, strict=True) for row in _rows(name, entry, count)]
    header = run.records[timings.study.iloc[0]].header
    machine = header["machine"]
    context = {"date": header["date"], "executable": "gonogo", "num_cpus": machine["cores"], "gpu": machine["gpu"]}
    lines = ",\n".join(map(json.dumps, rows))
    return f'{{"context": {json.dumps(context)},\n"benchmarks": [\n{lines}\n]}}'


def _rows(name: str, entry: Entry, count: int) -> Iterator[Entry]:
    samples = rounds.repetitions(entry) if entry["status"] == "ok" else []
    if samples and len(samples) != count:
        samples = np.quantile(samples, (np.arange(count) + 0.5) / count, method="hazen").tolist()
    common = {"name": name, "run_name": name, "run_type": "iteration", "repetitions": len(samples) or 1, "threads": 1}
    launches, moved = 1, entry.get("bytes", 0)
    if hipcub := HIPCUB.match(name):
        launches, moved = _HIPCUB_LAUNCHES, int(hipcub["mib"]) * 2**20

    def timed(us: float) -> Entry:
        time = float(f"{launches * us:.12g}")
        rate = {"bytes_per_second": moved / us * 1e6} if moved and us else {}
        return {"iterations": 1, "real_time": time, "cpu_time": time, "time_unit": "us"} | rate

    if entry["status"] != "ok":
        yield common | timed(0) | {"error_occurred": True, "error_message": f"{entry['status']}: {entry['reason']}"}
    for index, us in enumerate(samples):
        yield common | {"repetition_index": index} | timed(us)
    if len(samples) > 1:
        aggregate = {"name": f"{name}_median", "run_type": "aggregate", "aggregate_name": "median"}
        yield common | aggregate | timed(median_interval(samples)[0])
