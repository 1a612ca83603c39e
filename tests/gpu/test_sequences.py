"""Seeded random sequences of calls, streams, threads, captures, drops and allocations.

Nothing waits until a sequence is checked. Then every result must be right, and every bystander array unchanged.
"""

import gc
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gonogo
from gonogo.gpu.device import cp
from tests.gpu.calls import CALLS, MARK, assert_untouched, captured, delay

pytestmark = pytest.mark.gpu
STEPS, CHECK_EVERY = 300, 60


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.streams = [cp.cuda.Stream.null, cp.cuda.Stream(), *(cp.cuda.Stream(non_blocking=True) for _ in range(2))]
        self.solvers, self.ready, self.graphs, self.results, self.bystanders = {}, [], [], [], []

    def stream(self):
        return self.random.choice(self.streams)

    def job(self):
        """A call and its input, each made on any stream. Those that were made earlier need no wait."""
        if not self.ready:
            for name in self.random.sample(sorted(CALLS), 6):
                with self.stream() as stream:
                    if name not in self.solvers:
                        self.solvers[name] = CALLS[name].make()
                    given = CALLS[name].input(self.random.randrange(100))
                    self.ready.append((CALLS[name], self.solvers[name], given, cp.asarray(given)))
                    stream.synchronize()
        return self.ready.pop()

    def call(self):
        case, call, given, on_gpu = self.job()
        with self.stream():
            self.results.append((case, call(given if self.random.random() < 0.15 else on_gpu), given))

    def call_in_threads(self):
        def work(job, stream):
            case, call, given, on_gpu = job
            with stream:
                return case, call(on_gpu), given

        with ThreadPoolExecutor(3) as threads:
            self.results += threads.map(work, [self.job() for _ in range(3)], [self.stream() for _ in range(3)])

    def capture(self):
        """A graph that holds a cycle must not run beside its solver's other work, so it gets a solver of its own."""
        case, _, given, on_gpu = self.job()
        stream = self.random.choice(self.streams[1:])
        with stream:
            call = case.make()
            call(on_gpu)
            stream.synchronize()
        self.graphs.append((*captured(stream, lambda: call(on_gpu)), case, given, self.stream()))

    def launch(self):
        if self.graphs:
            graph, result, case, given, stream = self.random.choice(self.graphs)
            graph.launch(stream)
            self.results.append((case, result, given))

    def download(self):
        case, call, given, on_gpu = self.job()
        with self.stream():
            self.results.append((case, gonogo.download(call(on_gpu)), given))

    def stall(self):
        with self.stream():
            delay(2 * 10**7)

    def drop(self):
        if self.graphs and self.random.random() < 0.3:
            self.graphs.pop(self.random.randrange(len(self.graphs)))
        elif self.solvers:
            del self.solvers[self.random.choice(sorted(self.solvers))]

    def drop_caches(self):
        self.random.choice([gonogo.fft.clear_plans, gc.collect])()

    def allocate(self):
        for stream in self.streams:
            with stream:
                self.bystanders += [cp.full(2**power, MARK, np.float32) for power in range(7, 16)]

    def check(self):
        cp.cuda.Device().synchronize()
        for case, result, given in self.results:
            case.check(result.result() if hasattr(result, "result") else result, given)
        assert_untouched([cp.concatenate(self.bystanders)] if self.bystanders else [])
        self.results, self.bystanders = [], []


WEIGHTS = {
    Program.call: 12,
    Program.call_in_threads: 1,
    Program.capture: 2,
    Program.launch: 4,
    Program.download: 2,
    Program.stall: 4,
    Program.drop: 4,
    Program.drop_caches: 0.5,
    Program.allocate: 5,
}


@pytest.mark.parametrize("seed", range(20))
def test_results_are_right_and_bystanders_unchanged(seed):
    program = Program(seed)
    for number, step in enumerate(program.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS), 1):
        step(program)
        if number % CHECK_EVERY == 0:
            program.check()
