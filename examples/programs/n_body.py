"""Bodies under their own gravity, by the leapfrog method."""

import numpy as np

import canela


def run(position, velocity, mass, steps, dt):
    n = position.shape[0]
    for _ in range(steps):
        position += 0.5 * dt * velocity
        x, y, z = position[:, 0].copy(), position[:, 1].copy(), position[:, 2].copy()
        dx, dy, dz = x - x.reshape(n, 1), y - y.reshape(n, 1), z - z.reshape(n, 1)
        square = dx**2 + dy**2 + dz**2 + 0.01
        pull = mass / (square * np.sqrt(square))
        velocity[:, 0] += dt * np.sum(dx * pull, axis=1)
        velocity[:, 1] += dt * np.sum(dy * pull, axis=1)
        velocity[:, 2] += dt * np.sum(dz * pull, axis=1)
        position += 0.5 * dt * velocity
    return position, velocity


def inputs(size=600):
    position, velocity = np.random.default_rng(0).standard_normal((2, size, 3))
    return [position, 0.3 * velocity, np.full(size, 1 / size), 10, 0.01]


if __name__ == "__main__":
    _, velocity = canela.jit(run)(*inputs())
    print(f"Kinetic energy: {0.5 * np.mean(np.sum(velocity**2, axis=1)):.4f}")
