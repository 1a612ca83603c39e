"""A study's record: a file of JSON lines that is only ever appended to. docs/runs.md has the format."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gonogo.results import soundness
from gonogo.results.terms import READERS

FORMAT = 1
Entry = dict[str, Any]


@dataclass
class Record:
    header: Entry
    cases: dict[str, Entry] = field(default_factory=dict)
    exhibits: dict[str, Entry] = field(default_factory=dict)
    unfinished: Entry | None = None  # the last `started` line, if nothing answers it
    damaged_lines: list[int] = field(default_factory=list)

    @property
    def study(self) -> str:
        return self.header["study"]

    @property
    def imported(self) -> bool:
        """Whether another program took these timings, so that gonogo has checked none of the results."""
        return "imported" in self.header

    def exhibit(self, name: str) -> Any:
        """An exhibit's data, or None if it was not made."""
        return self.exhibits.get(name, {}).get("data")

    @property
    def sweep(self) -> Entry:
        """The settings of the latest sweep, and whether it finished."""
        return self.exhibit("sweep") or {}

    @property
    def terms(self) -> Entry:
        """The user's terms for a verdict, as stored."""
        return {name: value for name, value in self.sweep.items() if name in READERS}

    @property
    def damage(self) -> str:
        """What a reader should be told, or "" if every line was read."""
        if not (lines := self.damaged_lines):
            return ""
        more = f", as were {len(lines) - 1} more" if lines[1:] else ""
        return f"Line {lines[0]} of {self.study}.jsonl is damaged and was passed over{more}."

    @property
    def faults(self) -> list[Entry]:
        """The cases and exhibits that were wrong or failed."""
        entries = (*self.cases.values(), *self.exhibits.values())
        return [entry for entry in entries if entry["status"] in ("wrong", "failed")]


def read(path: Path) -> Record:
    """The record, in which a later line about a case replaces an earlier one."""
    try:
        first, *lines = path.read_bytes().splitlines()
        header = json.loads(first)
        version = header["format"]
        if type(version) is not int or version < 1 or (version == FORMAT and not soundness.header(header)):
            raise ValueError
    except OSError as error:
        raise ValueError(f"Cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ValueError(f"{path} is not a gonogo record: its first line is missing or damaged") from None
    if version != FORMAT:
        raise ValueError(f"{path} has format {version}, and this gonogo reads format {FORMAT}: upgrade gonogo")

    record = Record(header)
    for number, line in enumerate(lines, start=2):
        if not line.strip():
            continue
        if not soundness.line(entry := _parsed(line)):
            record.damaged_lines.append(number)
            continue
        if entry["kind"] == "case":
            record.cases[entry["case"]] = entry
        elif entry["kind"] == "exhibit":
            record.exhibits[entry["exhibit"]] = entry
        record.unfinished = entry if entry["kind"] == "started" else None
    return record


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def create(path: Path, header: Entry) -> None:
    write_whole(path, _line({"format": FORMAT} | header))


def write(path: Path, whole: Record) -> None:
    """Stores a record that was made in memory."""
    lines = [{"format": FORMAT} | whole.header, *whole.cases.values(), *whole.exhibits.values()]
    write_whole(path, b"".join(map(_line, lines)))


def append(path: Path, entry: Entry) -> None:
    """Adds a line. It is with the operating system when this returns, so it outlives the process."""
    with path.open("r+b", buffering=0) as file:
        size = file.seek(-1, os.SEEK_END) + 1
        rest = b"\n" * (file.read(1) != b"\n") + _line(entry)
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError as error:  # a full disk leaves no half of a line
            file.truncate(size)
            raise _unwritten(path, error) from None


def ending(subject: Entry, **outcome: Any) -> Entry:
    """The line that answers a `started` one."""
    return {**subject, "kind": "case" if "case" in subject else "exhibit", **outcome}


def exhibit_line(name: str, data: Any) -> Entry:
    return {"kind": "exhibit", "exhibit": name, "status": "ok", "data": data}


def write_whole(path: Path, content: bytes) -> None:
    """Replaces a file in one step, so that nobody ever finds half of it."""
    partial = path.with_name(f".{path.name}.part")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise _unwritten(path, error) from None
    finally:
        partial.unlink(missing_ok=True)


def _unwritten(path: Path, error: OSError) -> OSError:
    return OSError(f"Cannot write {path}: {error.strerror}")


def _line(entry: Entry) -> bytes:
    return json.dumps(entry, separators=(",", ":"), allow_nan=False).encode() + b"\n"
