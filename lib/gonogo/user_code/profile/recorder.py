"""Times the regions of a running program, and copies what some of their calls read.

The program's clock stops while a copy is made, and is put back by each probe's own cost and by imports. This module
runs inside the user's program, so it imports the standard library alone.
"""

import builtins
import gc
import inspect
import math
import os
import resource
import shutil
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import count
from pathlib import Path
from threading import get_ident
from time import perf_counter, process_time
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from gonogo.harness import limits
from gonogo.user_code.port import effects, sources
from gonogo.user_code.port.snapshot import Call, Refused, Snapshot, TooLarge
from gonogo.user_code.profile.probes import FUNCTION, IMPORT, LOOP, PROBES, Instrumenter, Region
from gonogo.user_code.profile.recording import Node, Recording, Sample, Site, duration_bin

_QUICK_CALLS, _QUICK_S = 20_000, 3e-6  # after so many calls that are so short, a function loses its probe
_FIRST_CALLS, _MOST_SAMPLES = 16, 4
_WASTE_SHARE, _WASTE_S = 0.2, 0.25  # of the program's time, and beyond it: what copies of short calls may cost
_BYTES_PER_S, _CHEAP_BYTES = 1e9, 2.5e6  # how fast arrays are copied, and a copy that is always affordable
_SPARE_BYTES = 2**29


class Probe:
    """A region's context manager. Only the program's main thread is timed, and a recursion's outermost call."""

    def __init__(self, recorder: "Recorder", region: Region) -> None:
        self.recorder, self.region = recorder, region
        self.is_removed = False
        self.depth = self.calls = self.largest = 0
        self.seconds = self.start = self.next_review_s = 0.0
        self.bins: dict[int, float] = defaultdict(float)  # the time of its calls, by `duration_bin`
        self.counts: Counter[int] = Counter()
        self.samples: list[Sample] = []
        self.open_sample: Sample | None = None
        self.wants_copy, self.effect, self.refusal, self.reads_files = True, "", "", False

    def __enter__(self) -> None:
        recorder = self.recorder
        if get_ident() != recorder.thread or self.is_removed:
            return
        self.calls += 1
        self.depth += 1
        recorder.excluded_s += recorder.probe_s
        if self.depth > 1:
            return
        if self.wants_copy or self.calls <= _FIRST_CALLS:
            recorder.consider_copy(self, sys._getframe(1))
        recorder.node = recorder.node.children.get(self) or recorder.node.add(self)
        self.start = perf_counter() - recorder.excluded_s

    def __exit__(self, raised: type | None, *_: object) -> None:
        recorder = self.recorder
        if get_ident() != recorder.thread or not self.depth:
            return
        self.depth -= 1
        if self.depth:
            return
        elapsed = max(perf_counter() - recorder.excluded_s - self.start, 1e-9)
        node = recorder.node
        recorder.node = node.parent or node
        node.seconds += elapsed
        self.seconds += elapsed
        self.bins[which := duration_bin(elapsed)] += elapsed
        self.counts[which] += 1
        if self.open_sample or self.seconds > self.next_review_s or self.calls == _QUICK_CALLS:
            recorder.review(self, elapsed, raised is not None)


class ImportProbe:
    """Takes an import's time off the program's clock, but not that of the regions which run in it."""

    def __init__(self, recorder: "Recorder") -> None:
        self._recorder, self._starts = recorder, list[float]()

    def _outside_regions_s(self) -> float:
        return self._recorder.now() - sum(child.seconds for child in self._recorder.node.children.values())

    def __enter__(self) -> None:
        if get_ident() == self._recorder.thread:
            self._starts.append(self._outside_regions_s())

    def __exit__(self, *_: object) -> None:
        if get_ident() == self._recorder.thread and self._starts:
            elapsed = self._outside_regions_s() - self._starts.pop()
            self._recorder.excluded_s += elapsed
            self._recorder.imports_s += elapsed


@dataclass
class Recorder:
    folder: Path  # for the snapshots
    keeps_variables: bool = False  # a notebook's later cells may read any of them
    thread: int = field(default_factory=get_ident)
    node: Node = field(default_factory=Node)
    excluded_s: float = 0
    imports_s: float = 0
    probe_s: float = 0
    _wasted_s: float = 0
    _probes: list[Any] = field(default_factory=list)
    _plain: dict[CodeType, CodeType] = field(default_factory=dict)  # by the code with probes
    _numbers: Iterator[int] = field(default_factory=count)
    _texts: dict[str, str] = field(default_factory=dict)
    _written: dict[tuple[int, int], Path] = field(default_factory=dict)  # as `Snapshot.write` has it
    _busy: bool = False  # with its own work, whose audit events are not the program's

    def now(self) -> float:
        return perf_counter() - self.excluded_s

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """With the probes off too, since pickling may call a user's code. Another thread's work is left as it is."""
        if get_ident() != self.thread:
            yield
            return
        start, thread, self.thread, self._busy = perf_counter(), self.thread, 0, True
        try:
            yield
        finally:
            self.thread, self._busy = thread, False
            self.excluded_s += perf_counter() - start

    def instrumented(self, text: str | bytes, filename: str) -> CodeType:
        """The file's code with probes. Python's own errors and warnings about the text come as they would."""
        plain = compile(text, filename, "exec", dont_inherit=True)
        with self._off_the_clock(), suppress(SyntaxError, RecursionError):  # its blocks are nested too deeply for more
            return self.compiled(sources.parsed(text, filename), filename, plain)
        return plain

    def compiled(self, tree: Any, filename: str, plain: CodeType) -> CodeType:
        probed = sources.compiled(Instrumenter(filename, self._register).probed(tree), filename)
        originals = sources.functions_in(plain)
        self._plain |= {code: originals[key] for key, code in sources.functions_in(probed).items() if key in originals}
        self._texts[filename] = sources.text_of(filename)
        return probed

    def _register(self, region: Region) -> int:
        self._probes.append(ImportProbe(self) if region.kind == IMPORT else Probe(self, region))
        return len(self._probes) - 1

    def instrument_loaded(self) -> None:
        """Gives probes to the user's functions that exist already, as those of a notebook's earlier cells do."""
        variants: dict[str, dict[sources.Key, CodeType]] = {}
        for function in _all_functions():
            if not sources.is_users(filename := (code := function.__code__).co_filename):
                continue
            if filename not in variants:
                variants[filename] = {}
                with suppress(SyntaxError):
                    tree = sources.parsed(sources.text_of(filename), filename)
                    plain = sources.compiled(tree, filename)
                    variants[filename] = sources.functions_in(self.compiled(tree, filename, plain))
            probed = variants[filename].get(sources.key_of(code))
            if probed in self._plain and sources.is_same_function(self._plain[probed], code):
                function.__code__, self._plain[probed] = probed, code

    def _remove_probes(self, file: str = "", name: str = "") -> None:
        for function in _all_functions():
            code = function.__code__
            if PROBES in code.co_names and (not file or (code.co_filename, code.co_qualname) == (file, name)):
                function.__code__ = self._plain.get(code, code)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Afterwards `result` is set, and every function is as it was written."""
        root, pid, self._home = self.node, os.getpid(), Path(sys.path[0]).resolve()
        self.probe_s = _probe_s()
        setattr(builtins, PROBES, self._probes)
        with ExitStack() as stack:
            stack.enter_context(effects.watching(self._note_effect))
            stack.enter_context(effects.listening(self._hide_probes))
            finder = _Finder(self)
            sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
            stack.callback(sys.meta_path.remove, finder)
            os.register_at_fork(after_in_child=self._stop)
            self._start, wall, processor = self.now(), perf_counter(), _processor_s()
            try:
                yield
            finally:
                root.seconds = self.now() - self._start
                busy_cores = (_processor_s() - processor) / (perf_counter() - wall)
                self._stop()
                self._busy = True
                self._remove_probes()
                if os.getpid() == pid:
                    self.result = self._recording(root, busy_cores, perf_counter() - wall)

    def _stop(self) -> None:
        """The probes stay among the builtins, since a running frame or another thread may still reach one."""
        self.thread = 0

    def _note_effect(self, effect: str) -> None:
        node = None if self._busy else self.node
        while node and (probe := node.key):
            if effect == effects.READS:
                probe.reads_files = True
            else:
                probe.effect = probe.effect or effect
            node = node.parent

    def _hide_probes(self, event: str, arguments: tuple) -> None:
        """Numba and cloudpickle read a function's code. They must find it as it was written, and so it stays."""
        if event != "object.__getattr__" or arguments[1] != "__code__" or self._busy:
            return
        if type(function := arguments[0]) is FunctionType and sys._getframe(2).f_globals.get("__name__") != "inspect":
            self._busy = True
            try:
                if PROBES in (code := function.__code__).co_names:
                    function.__code__ = self._plain.get(code, code)
            finally:
                self._busy = False

    def consider_copy(self, probe: Probe, frame: FrameType) -> None:
        """Copies a region's first call, a call with much larger arguments than any so far, and any that is wanted."""
        if probe.effect or (probe.region.within and self._is_brief(probe)):
            probe.wants_copy = False
            return
        with self._off_the_clock():
            scope = frame.f_locals if probe.region.within or probe.region.kind == FUNCTION else {}
            variables = dict(scope)
            if type(scope) is dict:  # before Python 3.13 this is a copy, which would keep the arrays alive
                scope.clear()
            size = sum(value if type(value) is int else _bytes_in(value) for value in variables.values())
            if probe.wants_copy or size > 1.5 * probe.largest:
                probe.wants_copy, probe.largest = False, max(size, probe.largest)
                try:
                    self._copy(probe, frame, variables)
                except Refused as refused:
                    probe.refusal = str(refused)
                except (OSError, MemoryError, SyntaxError, RecursionError) as error:
                    probe.refusal = f"what it reads could not be copied ({type(error).__name__}: {error})"

    def _is_brief(self, loop: Probe) -> bool:
        """A function's loop is tried only in place of a function that is long, or cannot be run again."""
        function = next(probe for probe in self._probes if getattr(probe, "region", None) is loop.region.within)
        return (
            function.calls > 1 and bool(function.samples) and not function.effect and function.seconds < function.calls
        )

    def _copy(self, probe: Probe, frame: FrameType, variables: dict[str, Any]) -> None:
        start, region, code = perf_counter(), probe.region, frame.f_code
        if region.kind == FUNCTION:
            call, block = _call_of(code, frame.f_globals, variables), None
        else:
            given = {name: variables[name] for name in sorted(region.names() & variables.keys())}
            local_names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars) if region.within else ()
            block = region.as_function(local_names, given)
            call = Call(FunctionType(block[0], frame.f_globals), (), given)

        def variants(code: CodeType) -> tuple[CodeType, CodeType]:
            plain = self._plain.get(code, code)
            return block if block and code is block[0] else (plain, sources.ticking(plain))

        # A trial holds the copy, the CPU's results and the port's.
        room = min(limits.available_memory() / 4, shutil.disk_usage(self.folder).free / 2)
        so_far_s = start - self.excluded_s - self._start
        if self._wasted_s <= _WASTE_S + _WASTE_SHARE * so_far_s or (region.kind == LOOP and not region.within):
            snapshot = Snapshot(call, room, variants)
        else:
            cheap = max(_CHEAP_BYTES, _BYTES_PER_S * so_far_s / 100)
            try:
                snapshot = Snapshot(call, min(room, cheap), variants, most_pickled=_CHEAP_BYTES)
            except TooLarge:
                raise Refused("copying what it reads would have slowed the program too much") from None
        self._make_room(snapshot.size)
        folder = self.folder / str(next(self._numbers))
        try:
            snapshot.write(folder, self._written)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        probe.open_sample = Sample(folder, snapshot.size, perf_counter() - start, processor_s=_processor_s())
        probe.open_sample.command_line, probe.open_sample.environment = list(map(str, sys.argv)), dict(os.environ)
        with suppress(FileNotFoundError):  # the program has removed it
            probe.open_sample.working_folder = Path.cwd()

    def _make_room(self, size: int) -> None:
        """The copies may be in memory, so they are held to the program's own peak. Those of the least time go first."""
        limit = max(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, size) + _SPARE_BYTES
        holders = sorted((probe for probe in self._probes if getattr(probe, "samples", ())), key=lambda p: p.seconds)
        held = sum(sample.size for probe in holders for sample in probe.samples)
        for probe in holders:
            while probe.samples and held + size > limit:
                held -= (sample := probe.samples.pop(0)).size
                probe.refusal = "there was no room to keep a copy of what it reads"
                shutil.rmtree(sample.folder)

    def review(self, probe: Probe, elapsed: float, raised: bool) -> None:
        """After a call: keeps its copy, or asks for one of the next if no copy is of a call that took about as long."""
        with self._off_the_clock():
            if sample := probe.open_sample:
                probe.open_sample, sample.seconds = None, elapsed
                sample.processor_s = _processor_s() - sample.processor_s
                self._wasted_s += max(sample.copy_s - elapsed / 4, 0)
                if raised and probe.region.kind != LOOP:
                    probe.refusal = "the call that was copied did not return"
                    shutil.rmtree(sample.folder)
                else:
                    probe.samples.append(sample)
                if len(probe.samples) > _MOST_SAMPLES:
                    probe.samples.remove(least := min(probe.samples, key=lambda each: each.covered(probe.bins)))
                    shutil.rmtree(least.folder)
            which, cost_s = duration_bin(elapsed), max((each.copy_s for each in probe.samples), default=0)
            is_new = not any(each.covers(which) for each in probe.samples)
            probe.wants_copy = is_new and probe.bins[which] > max(4 * cost_s, probe.seconds / 10)
            probe.next_review_s = 1.3 * probe.seconds
            if probe.calls >= _QUICK_CALLS and probe.seconds < _QUICK_S * probe.calls:
                probe.is_removed = True
                self._remove_probes(probe.region.file, probe.region.name)

    def _recording(self, root: Node, busy_cores: float, wall_s: float) -> Recording:
        sites: dict[Any, Site] = {}
        for probe in self._probes:
            if isinstance(probe, Probe) and probe.calls and not probe.is_removed:
                region, lines = probe.region, self._texts[probe.region.file].splitlines()
                is_kept = region.kind == FUNCTION or (self.keeps_variables and not region.within)
                unused = frozenset() if is_kept else region.unused_names()
                sites[probe] = sites[region] = Site(
                    *(region.kind, region.name, region.file, region.line, lines[region.line - 1 : region.last_line]),
                    *(probe.calls, 0.0, probe.bins, probe.counts, probe.samples),
                    why_untried=probe.effect or ("" if probe.samples else probe.refusal or "no call of it was copied"),
                    reads_files=probe.reads_files,
                    unused=None if region.kind == FUNCTION else unused,
                )
        for probe, site in sites.items():
            site.within = sites.get(probe.region.within) if isinstance(probe, Probe) else site.within
        root = root.relabelled(sites)
        root.cover_children()
        for node in root:
            if node.key:
                node.key.seconds += node.seconds
        return Recording(root, self.imports_s, wall_s, busy_cores, self._home, list(sys.path))


def _bytes_in(value: Any) -> int:
    numpy = sys.modules.get("numpy")
    return value.nbytes if numpy and type(value) is numpy.ndarray else 0


def _call_of(code: CodeType, scope: dict[str, Any], variables: dict[str, Any]) -> Call:
    """The call that has just begun, from its frame's variables."""
    names = iter(code.co_varnames)
    arguments = [variables[next(names)] for _ in range(code.co_argcount)]
    keywords = {(name := next(names)): variables[name] for _ in range(code.co_kwonlyargcount)}
    arguments += variables[next(names)] if code.co_flags & inspect.CO_VARARGS else ()
    keywords |= variables[next(names)] if code.co_flags & inspect.CO_VARKEYWORDS else {}
    cells = tuple(CellType(variables[name]) if name in variables else CellType() for name in code.co_freevars)
    return Call(FunctionType(code, scope, closure=cells), tuple(arguments), keywords)


def _all_functions() -> list[FunctionType]:
    return [each for each in gc.get_objects() if type(each) is FunctionType]


def _processor_s() -> float:
    return process_time() + sum(os.times()[2:4])


def _probe_s() -> float:
    """What a probe adds to the program's time."""
    probe = Probe(Recorder(Path()), Region(FUNCTION, "", "", 0, 0))
    probe.calls, probe.wants_copy, probe.next_review_s = _QUICK_CALLS + 1, False, math.inf

    def hundred() -> float:
        start = perf_counter()
        for _ in range(100):
            with probe:
                pass
        return (perf_counter() - start) / 100

    return min(hundred() for _ in range(20))


class _Finder:
    """Gives probes to the user's own modules as they are imported."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(loader := spec.loader) is SourceFileLoader and sources.is_users(loader.path):
            loader.get_code = lambda _: self._code(loader)  # type: ignore[assignment]
        return spec

    def _code(self, loader: SourceFileLoader) -> CodeType:
        del loader.get_code
        return self._recorder.instrumented(loader.get_data(loader.path), loader.path)
