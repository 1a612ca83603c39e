"""Seeded random programs of views, writes, operations and loans to other code give NumPy's variables."""

import numpy as np
import pytest

from tests.offload.running import DEVICES, assert_same, offloading, run
from tests.offload.stand_in import StandIn

pytestmark = pytest.mark.slow

# x, y and z are variables, which hold 6 × 6 arrays or views. `kept` is a list that other code has.
STATEMENTS = [
    *("{x} = np.zeros((6, 6), int)", "{x} = np.full((6, 6), {k}, order='F')", "{x} = np.ones_like({y})"),
    *("{x} = rng.integers(0, 9, (6, 6))", "{x} = rng.integers(0, 9, (12, 6))[::2]", "{x} = np.eye(6, dtype=int)"),
    *("{x} = {y}", "{x} = {y}.T", "{x} = {y}[::-1]", "{x} = {y}[:, ::-1]", "{x} = np.asarray({y})"),
    *("{x} = {y}.reshape(4, 9).reshape(6, 6)", "{x} = {y}.ravel().reshape(6, 6)", "{x} = {y}.copy()"),
    *("{x} = np.broadcast_to({y}[{k}], (6, 6))", "{x} = np.lib.stride_tricks.as_strided({y})"),
    *("{x} = ({y} + {z}) % 101", "{x} = {y} * {k} - {z}[{k}]", "{x} = np.where({y} > 3, {z}, {k})"),
    *("{x} = np.roll({y}, {k}, 0)", "{x} = {y}[{z}[0] % 6]", "{x} = np.sort({y}) + {z}.sum(0) % 7"),
    *("{x} += {y}", "{x} %= 13", "{x}[1:] -= {y}[:-1]", "{x}[{k}] = {y}[:, {k}]", "{x}[{k}, 2] = {k}"),
    *("{x}[{k}] = 5", "{x}[{y} % 3 == 0] = {k}", "{x}[{y}[1] % 6, {z}[2] % 6] = {y}[3]", "{x}[...] = {y}.T"),
    *("np.negative({y}, out={x})", "{x}.fill({k})", "{x}.sort(0)", "{x}.flat[{k}] = 1", "{x}[{k}, {k}] += 1"),
    *("seen.append({x}[{k}, 1])", "seen.append({x}.sum())", "seen.append({x}[{k}].tolist())"),
    *("seen.append({x}[0, :2] * 2)", "seen.append(np.shares_memory({x}, {y}))", "small[:] = {x}[:2, {k}]"),
    *("for n in range(40): {x}[n % 6, {k}] += {y}[{k}][n % 5]", "seen.append([int(row[0]) for row in {x}])"),
    *("rng.shuffle({x})", "keep({x})", "keep({x}[{k}])", "change_kept()", "seen.append(read_kept())", "drop_kept()"),
    "{x} = last_kept({y})",
]


def other_code():
    kept = []

    def change_kept():
        for array in kept:
            if array.flags.writeable:
                array[-1] += 1

    return {
        "keep": lambda array: kept.append(array),
        "change_kept": change_kept,
        "read_kept": lambda: [array.tolist() for array in kept],
        "drop_kept": lambda: kept.clear(),
        "last_kept": lambda default: kept[-1] if kept and kept[-1].ndim == 2 else default,
        "rng": np.random.default_rng(1),
        "seen": [],
        "small": np.zeros(2, int),
    }


def program(seed):
    rng = np.random.default_rng(seed)
    statements = [f"{name} = rng.integers(0, 9, (6, 6))" for name in "abcd"]
    for template in rng.choice(STATEMENTS, 40):
        x, y, z = rng.choice(list("abcd"), 3)
        statement = template.format(x=x, y=y, z=z, k=rng.integers(6))
        statements.append(f"try:\n    {statement}\nexcept ValueError as error:\n    seen.append(str(error))")
    return "\n".join(statements)


def assert_agrees(seed, device, **settings):
    expected = run(source := program(seed), other_code(), hooks=False)
    with offloading(device, **settings) as session:
        found = run(source, other_code())
        assert found["read_kept"]() == expected["read_kept"](), source
        for name in ("seen", "small", *"abcd"):
            assert_same(found[name], expected[name])
    assert not session.differences
    return session.operations


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("sizes", [{"large": 0, "small": 0}, {"large": 30, "small": 10}, {"large": 6, "small": 3}])
@pytest.mark.parametrize("check", [False, True])
def test_a_random_program_gives_numpys_variables(device, sizes, check):
    assert sum(assert_agrees(seed, device, check=check, **sizes) for seed in range(10 if check else 40)) > 50


@pytest.mark.parametrize("arrays", [0, 1, 2, 3, 5])
def test_nothing_is_lost_when_the_gpus_memory_runs_out(arrays):
    for seed in range(12):
        assert_agrees(seed, "stand-in", large=0, small=0, open_device=lambda: StandIn(arrays * 300))
