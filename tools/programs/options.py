"""Prices an Asian option by Monte Carlo. A random generator is passed in."""

import numpy as np


def price(rng, paths, steps):
    shocks = rng.normal(size=(paths, steps))
    prices = 100 * np.exp(np.cumsum(0.0002 + 0.0126 * shocks, axis=1))
    return np.maximum(prices.mean(axis=1) - 100, 0).mean()


rng = np.random.default_rng(1)
print(f"{np.mean([price(rng, 40_000, 252) for _ in range(4)]):.1f}")
