"""Whether a record's line holds what its readers rely on. A line can be valid JSON and still be damaged."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from gonogo.results import terms

Test = Callable[[Any], Any]


def _text(value: Any) -> bool:
    return isinstance(value, str)


def _amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e300


def _count(value: Any) -> bool:
    return _amount(value) and value == int(value) < 2**63


def _rate(value: Any) -> bool:
    return _amount(value) and 1e-30 < value < 1e30


def _maybe(test: Test) -> Test:
    return lambda value: value is None or test(value)


def _some(test: Test) -> Test:
    return lambda values: isinstance(values, list) and values and all(map(test, values))


def _has(entry: Any, required: Mapping[str, Test], optional: Mapping[str, Test] | None = None) -> bool:
    if not isinstance(entry, dict) or not required.keys() <= entry.keys():
        return False
    return all(test(entry[name]) for name, test in {**(optional or {}), **required}.items() if name in entry)


_MACHINE = {"cpu": _maybe(_text), "cores": _maybe(_count), "gpu": _maybe(_text)}
_HEADER: dict[str, Test] = {
    "study": lambda name: _text(name) and re.fullmatch(r"[\w-]+", name),  # it becomes a page's name
    "date": _text,
    "machine": lambda machine: _has(machine, _MACHINE),
    "ceilings": lambda rates: isinstance(rates, dict) and all(map(_rate, rates.values())),
}
_OUTCOME: dict[str, Test] = {"status": lambda status: status in ("ok", "wrong", "failed", "skipped")}
_NAMES: dict[str, Test] = dict.fromkeys(["case", "workload", "impl", "placement", "dtype"], _text)
_NAMES["params"] = lambda params: _text(params) and all("=" in pair for pair in params.split())
_FIGURES: dict[str, Test] = {
    **dict.fromkeys(["gpu_us", "setup_us", "tolerance", "busy_cores"], _amount),
    **dict.fromkeys(["flops", "bytes", "upload_bytes", "download_bytes", "read_bytes", "written_bytes"], _amount),
    **dict.fromkeys(["upstream", "reason"], _text),
    "error": _maybe(lambda error: type(error) in (int, float) and abs(error) < 2**1024),
    "samples_us": lambda samples: samples == [] or _some(_rate)(samples),
    "notes": lambda notes: notes == [] or _some(_text)(notes),
}
_REBUILT = {"rebuild_every": _rate, "setup_samples_us": _some(_amount)}


def header(entry: Any) -> bool:
    return _has(entry, _HEADER, dict.fromkeys(["versions", "parameters", "files"], lambda own: isinstance(own, dict)))


def line(entry: Any) -> bool:
    """A kind that this release does not know is sound, so that a later one can add kinds."""
    if not _has(entry, {"kind": _text}):
        return False
    if entry["kind"] not in ("case", "exhibit"):
        return True
    if not _has(entry, _OUTCOME) or (entry["status"] != "ok" and not _has(entry, {"reason": _text})):
        return False
    if entry["kind"] == "exhibit":
        return _has(entry, {"exhibit": _text}) and (entry["exhibit"] != "sweep" or _settings(entry.get("data")))
    timed = entry["status"] != "ok" or entry.get("samples_us")
    return timed and _has(entry, _NAMES, _FIGURES) and ("rebuild_every" not in entry or _has(entry, _REBUILT))


def _settings(data: Any) -> bool:
    if not _has(data, {}, {"parameters": lambda own: isinstance(own, dict)}):
        return False
    stored = {name: data[name] for name in terms.READERS if name in data}
    try:
        return terms.checked(**stored) == stored
    except ValueError:
        return False
