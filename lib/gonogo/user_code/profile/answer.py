"""From the regions' findings to a verdict on each, and on the whole program."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from gonogo.report import text
from gonogo.results.verdicts import is_close
from gonogo.user_code.port.finding import Finding, verdict_of
from gonogo.user_code.profile.probes import FUNCTION
from gonogo.user_code.profile.recording import Node, Recording, Site

PROGRAM = "(program)"
COLUMNS = ["region", "file", "line", "calls", "cpu_s", "share", "basis", "speedup", "verdict", "reason"]
_NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Judged:
    """A hot region. Its calls that are unlike the one that was tried count as staying on the CPU."""

    site: Site
    finding: Finding
    threshold: float
    cores: int

    @cached_property
    def covered(self) -> float:
        site = self.site
        return site.sample.covered(site.bins, self.finding.cpu_s) / site.seconds if site.samples else 0

    def over_all_calls(self, speedup: float) -> float:
        if speedup <= 1:
            return speedup
        return 1 / (self.covered / speedup + 1 - self.covered)

    @property
    def speedup(self) -> float:
        return self.over_all_calls(self.finding.speedup)

    @property
    def is_known(self) -> bool:
        return not math.isnan(self.speedup)

    @property
    def doubt(self) -> str:
        return self.finding.doubt(self.threshold, self.cores)

    @property
    def interval(self) -> tuple[float, float]:
        """The calls that were not tried might gain nothing, or as much."""
        low, high = self.finding.interval
        if self.doubt:
            low, high = (min(low, 1), high) if self.speedup > self.threshold else (low, math.inf)
        return self.over_all_calls(low), high if self.covered > 0.5 else math.inf

    @property
    def verdict(self) -> str:
        return verdict_of(*self.interval, self.threshold, self.finding.is_certain) if self.is_known else "UNCLEAR"

    @property
    def reason(self) -> str:
        remarks, count = [], len(self.finding.speedups)
        if self.is_known and self.covered < _NEARLY_ALL:
            remarks.append(
                f"{text.percent(1 - self.covered)} of its time is in longer or shorter calls, left on the CPU"
            )
        if self.doubt:
            remarks.append(f"in doubt, as {self.doubt}")
        if self.verdict == "UNCLEAR" and self.is_known and not self.doubt and self.covered > 0.5:
            remarks.append(f"too near the threshold to tell in {count} round{'s' if count > 1 else ''}")
        return self.finding.reason(self.threshold, *remarks)

    @property
    def headroom(self) -> float:
        """How much faster its CPU code might run on all cores."""
        return max(self.cores / max(self.finding.busy_cores, 1), 1)

    @property
    def label(self) -> str:
        site = self.site
        return site.name if site.kind == FUNCTION else f"the {site.kind} at line {site.line}"


@dataclass(frozen=True)
class Answer:
    name: str  # of the script, or the cell
    recording: Recording
    regions: list[Judged]  # the hottest first
    threshold: float
    cores: int
    basis: str  # measured or predicted
    source: str  # says which GPU, and how
    start_up_s: float
    ending: str = ""  # how the program failed, if it did

    def _time(self, speedup: Callable[[Judged], float], node: Node | None = None) -> tuple[float, set[Site]]:
        """The least time of a subtree, and the regions that move for it. One that moves takes its callees along."""
        node = node or self.recording.root
        inner = [self._time(speedup, child) for child in node.children.values()]
        staying = node.seconds - sum(child.seconds for child in node.children.values()) + sum(s for s, _ in inner)
        region = self._by_site.get(node.key)
        if region and (gain := speedup(region)) > 1 and node.seconds / gain < staying:
            return node.seconds / gain, {region.site}
        return max(staying, 0), {site for _, sites in inner for site in sites}

    @cached_property
    def _by_site(self) -> dict[Site, Judged]:
        return {region.site: region for region in self.regions}

    def _gain(self, speedup: Callable[[Judged], float]) -> float:
        return self.recording.root.seconds / max(self._time(speedup)[0], 1e-12) if self.regions else 1

    @cached_property
    def moved(self) -> list[Judged]:
        sites = self._time(lambda region: region.speedup)[1]
        return [region for region in self.regions if region.site in sites]

    @cached_property
    def speedup(self) -> float:
        return self._gain(lambda region: region.speedup)

    def share_of(self, chosen: list[Judged]) -> float:
        """Of the program's time, with regions that lie in others counted once."""
        return 1 - 1 / self._gain(lambda region: math.inf if region in chosen else 1)

    @cached_property
    def untried_share(self) -> float:
        """The time outside the regions with a verdict, and in the untried callees of those that gain too little."""

        def untried_s(node: Node, is_untried: bool) -> float:
            if region := self._by_site.get(node.key):
                if region.speedup > self.threshold or not any(self._is_untried(each) for each in node):
                    return 0
                is_untried = not region.is_known
            return is_untried * node.own_s + sum(untried_s(child, is_untried) for child in node.children.values())

        return untried_s(self.recording.root, True) / max(self.recording.root.seconds, 1e-12)

    def _is_untried(self, node: Node) -> bool:
        return node.key in self._by_site and not self._by_site[node.key].is_known

    @cached_property
    def interval(self) -> tuple[float, float]:
        """What was not tried might take no time at all, and a caller that moved would save its callees' transfers."""

        def at_best(region: Judged) -> float:
            is_called = region.is_known and any(self._is_untried(node) for node in self._callers(region.site))
            return max(region.interval[1], region.finding.resident if is_called else 0) if region.is_known else 1

        left = 1 / self._gain(at_best) - self.untried_share
        return self._gain(
            lambda region: region.interval[0] if region.is_known else 1
        ), 1 / left if left > 0 else math.inf

    def _callers(self, site: Site) -> Iterator[Node]:
        for node in self.recording.root:
            if any(each.key is site for each in node):
                yield node

    @property
    def verdict(self) -> str:
        low, high = self.interval
        deciding = self.moved if low > self.threshold else [region for region in self.regions if region.is_known]
        is_certain = self.basis == "measured" and all(region.finding.is_certain for region in deciding)
        return verdict_of(low, high, self.threshold, is_certain)

    @property
    def busy_cores(self) -> float:
        """BLAS's threads spin when it is imported. So if the regions are the whole program, the busiest bounds it."""
        of_regions = [max(region.finding.busy_cores, 1) for region in self.regions if region.is_known]
        bound = max(of_regions) if of_regions and self.untried_share < 1 - _NEARLY_ALL else self.cores
        return min(self.recording.busy_cores, bound, self.cores)

    @property
    def on_all_cores(self) -> float:
        """The speed-up that is left if the CPU code of the regions that move were to scale perfectly."""
        on_cpu = self._gain(lambda region: region.headroom if region in self.moved else 1)
        return max(self.speedup / on_cpu, 1)

    @property
    def sentence(self) -> str:
        verb = "would run" if self.basis == "measured" else "is predicted to run"
        if self.moved:
            labels, share = (
                text.listed([region.label for region in self.moved]),
                text.percent(self.share_of(self.moved)),
            )
            gain = f"{verb} {text.ratio(self.speedup)} as fast, transfers included, "
            gain += f"with {labels} ({share} of its time) on the GPU"
        else:
            gain = "has no region that is shown to gain from a plain port"
        untried = (
            f"; {text.percent(self.untried_share)} of its time was not tried" if self.untried_share >= 0.05 else ""
        )
        close = "; it is a close call" if self.verdict != "UNCLEAR" and is_close(*self.interval, self.threshold) else ""
        return f"{self.name} {gain}{untried}{close}."

    @property
    def table(self) -> pd.DataFrame:
        total_s = self.recording.root.seconds
        basis = self.basis if not self.regions or any(region.is_known for region in self.regions) else "unknown"
        rows = [(PROGRAM, self.name, 1, 1, total_s, 1.0, basis, self.speedup, self.verdict, self.sentence)]
        for region in self.regions:
            site, basis = region.site, region.finding.basis if region.is_known else "unknown"
            figures = site.line, site.calls, site.seconds, min(site.seconds / total_s, 1)
            rows.append((site.name, self.file_of(site), *figures, basis, region.speedup, region.verdict, region.reason))
        return pd.DataFrame(rows, columns=COLUMNS)

    def file_of(self, site: Site) -> str:
        """Without the folders above the script's: results are shared, and those may name a person."""
        path, home = Path(site.file), self.recording.home
        if "ipykernel_" in site.file or site.file.startswith("<"):
            return "cell"
        return str(path.resolve().relative_to(home)) if path.resolve().is_relative_to(home) else path.name
