"""Direct N-body forces by broadcasting. The state is a dataclass, which a method changes in place."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Galaxy:
    position: np.ndarray
    velocity: np.ndarray

    def step(self, dt):
        gap = self.position[None] - self.position[:, None]
        weight = ((gap**2).sum(axis=2) + 0.01) ** -1.5
        self.velocity += dt * (gap * weight[..., None]).sum(axis=1) / len(gap)
        self.position += dt * self.velocity


galaxy = Galaxy(np.sin(np.arange(4500.0)).reshape(1500, 3), np.zeros((1500, 3)))
for _ in range(8):
    galaxy.step(0.01)
print(f"{float(galaxy.velocity.std()):.5f}")
