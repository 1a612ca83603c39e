import itertools
import os

import pytest

from gonogo.harness import clocks, quiet


class Host:
    """Its cores are half as slow again while `busy(core, tick)`, and a tick is one reading of any clock."""

    def __init__(self, monkeypatch, busy):
        self.busy, self.core, self.ticks = busy, 0, itertools.count()
        monkeypatch.setattr(quiet, "pace_us", lambda: self.time(10))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
        monkeypatch.setattr(os, "sched_setaffinity", self.move)
        monkeypatch.setattr(clocks, "_REWARM_S", 0)

    def move(self, _, cores):
        self.allowed = list(cores)
        self.core = self.core if self.core in cores else cores[0]

    def time(self, us):
        return us * (1.5 if self.busy(self.core, next(self.ticks)) else 1)


@pytest.mark.parametrize("busy", [lambda core, tick: core != 1, lambda core, tick: 70 < tick < 400])
def test_samples_come_from_a_quiet_core(monkeypatch, busy):
    monkeypatch.setattr(clocks, "BUDGET_S", 60)
    host = Host(monkeypatch, busy)
    assert set(clocks.sample(lambda: host.time(20), watch=quiet.Watch())) == {20}
    assert host.allowed == [0, 1, 2, 3]

    host.core, host.ticks = 0, itertools.count(71)
    assert set(clocks.sample(lambda: host.time(20))) == {30}


def test_a_host_that_stays_busy_is_measured_as_it_is(monkeypatch):
    host, watch = Host(monkeypatch, lambda core, tick: tick > 64), quiet.Watch()
    assert watch.is_quiet()
    assert set(clocks.sample(lambda: host.time(20), watch=watch)) == {30}


def test_a_cases_own_slow_samples_are_kept(monkeypatch):
    Host(monkeypatch, lambda core, tick: False)
    times = itertools.cycle([20, 90])
    samples = clocks.sample(lambda: next(times), watch=quiet.Watch())
    assert samples == [20, 90] * (len(samples) // 2) + [20] * (len(samples) % 2)
