"""Trains a two-layer network by gradient descent. A closure updates a dict of weights."""

import numpy as np


def trainer(x, y):
    def train(weights, epochs):
        for _ in range(epochs):
            hidden = np.maximum(x @ weights["in"], 0)
            error = (hidden @ weights["out"] - y) / len(x)
            back = error @ weights["out"].T * (hidden > 0)
            weights["out"] -= 0.01 * hidden.T @ error
            weights["in"] -= 0.01 * x.T @ back
        return float((error**2).sum())

    return train


def wave(rows, columns):
    return np.sin(np.arange(rows * columns) ** 1.2).reshape(rows, columns).astype(np.float32)


x, y = wave(8000, 256), wave(8000, 16)
weights = {"in": wave(256, 1024) / 16, "out": wave(1024, 16) / 32}
print(f"{trainer(x, y)(weights, 20):.4f}")
