"""Google Benchmark's results as a record, and a run as its JSON."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from gonogo.results import folders, google_rows, record, rounds
from gonogo.results.record import Entry, Record
from gonogo.results.run import Run
from gonogo.results.statistics import median_interval

IMPL = "imported"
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


def import_file(path: Path, folder: Path, twins: Mapping[str, Entry]) -> Record:
    """Adds the file to a run as a study of its own. `twins` describes our cases by their upstream names."""
    imported = read(path, twins)
    target = folder / f"{imported.study}.jsonl"
    with folders.exclusive(folder):
        if target.exists() and record.read(target).header.get("files") != imported.header["files"]:
            raise ValueError(f"{target} holds another file of that name. Choose another folder, or rename the file")
        record.write(target, imported)
    return imported


def read(path: Path, twins: Mapping[str, Entry]) -> Record:
    context, benchmarks = google_rows.read(path)
    shared = Counter(map(_plain_name, benchmarks))
    cases = {}
    for full_name, rows in benchmarks.items():
        plain = _plain_name(full_name)
        name, twin = plain if shared[plain] == 1 else full_name, twins.get(plain, {})
        subject = {"case": name, "workload": plain.partition("/")[0], "impl": IMPL, "dtype": ""}
        subject |= {key: twin.get(key, "") for key in ("placement", "params", "upstream", "side")}
        subject |= {"title": subject["workload"], "parameters": twin.get("parameters", {})} | _UNKNOWN_FACTS
        cases[name] = record.ending(subject, **_outcome(plain, rows))

    cores, megahertz = (google_rows.number(context.get(key)) for key in ("num_cpus", "mhz_per_cpu"))
    host = context.get("host_name")
    machine = {
        "id": _hash(str(host).encode(errors="replace")) if host else None,
        "cpu": f"{megahertz:.0f} MHz" if 0 < megahertz < math.inf else None,
        "cores": int(cores) if 0 < cores < math.inf else None,
        "gpu": None,
    }
    header = {
        "study": "imported_" + re.sub(r"[^\w-]", "_", path.name.partition(".")[0])[:60],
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
    launches, passes = (_HIPCUB_LAUNCHES, 2) if HIPCUB.match(name) else (1, 1)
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
    moved = passes * google_rows.number(rows[0].get("bytes_per_second")) * samples[0] / 1e6
    return outcome | ({"bytes": round(moved)} if 0 < moved < 2**53 else {})


def outside_names(timings: pd.DataFrame) -> pd.Series:
    """What other programs call each case. Of those that share an upstream name, the primary one takes it."""
    ours = timings[(timings.upstream != "") & (timings.impl != IMPL)]
    taken = set(timings.case[timings.impl == IMPL])
    ranked = ours.sort_values("primary", ascending=False, kind="stable")
    twins = ranked.drop_duplicates("upstream").upstream
    return twins[~twins.isin(taken)].combine_first(timings.case)


def export(run: Run, impl: str | None) -> str:
    """Each round is a repetition, or each sample of a case with one round, so that other tools can judge the noise."""
    timings = run.timings
    if impl is not None:
        if impl not in set(timings.impl):
            raise ValueError(
                f"No case has the implementation {impl!r}. Choose from {', '.join(timings.impl.unique())}."
            )
        timings = timings[timings.impl == impl]
    if (timings := timings[timings.status != "skipped"]).empty:
        raise ValueError(f"There is nothing to export: {run.folder} measured no such case")
    rows = [
        row
        for case in timings.assign(outside=outside_names(timings)).itertuples()
        for row in _rows(case.outside, run.records[case.study].cases[case.case])
    ]
    header = run.records[timings.study.iloc[0]].header
    machine = header["machine"]
    context = {"date": header["date"], "executable": "gonogo", "num_cpus": machine["cores"], "gpu": machine["gpu"]}
    lines = ",\n".join(map(json.dumps, rows))
    return f'{{"context": {json.dumps(context)},\n"benchmarks": [\n{lines}\n]}}'


def _rows(name: str, entry: Entry) -> Iterator[Entry]:
    samples = rounds.repetitions(entry)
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
