"""The pipelines, as a user of NumPy writes them."""

import numpy as np

BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
LEVELS = 3
WINDOW = 5
STEPS_2D = 16
STEPS_3D = 12


def blur(x):
    across = (x[:, :-2] + x[:, 1:-1] + x[:, 2:]) / 3
    return (across[:-2] + across[1:-1] + across[2:]) / 3


def _smoothed(x, step=1):
    height, width = x.shape
    padded = np.pad(x, 2, mode="edge")
    down = sum(w * padded[k : k + height : step] for k, w in enumerate(BINOMIAL))
    return sum(w * down[:, k : k + width : step] for k, w in enumerate(BINOMIAL))


def unsharp(x):
    return x + 1.5 * (x - _smoothed(x))


def _box(x):
    across = x[:, :-2] + x[:, 1:-1] + x[:, 2:]
    return across[:-2] + across[1:-1] + across[2:]


def corners(x):
    """Harris's response."""
    across, down = x[:, 2:] - x[:, :-2], x[2:] - x[:-2]
    gx = (across[:-2] + 2 * across[1:-1] + across[2:]) * 0.125
    gy = (down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]) * 0.125
    xx, yy, xy = _box(gx * gx), _box(gy * gy), _box(gx * gy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) * (xx + yy)


def _doubled(x):
    return np.repeat(np.repeat(x, 2, axis=0), 2, axis=1)


def pyramid(x):
    """Boosts the detail of each level of a Laplacian pyramid, and collapses it."""
    levels = [x]
    for _ in range(LEVELS):
        levels.append(_smoothed(levels[-1], 2))
    result = levels[-1]
    for k in reversed(range(LEVELS)):
        result = _doubled(result) + 1.25 * (levels[k] - _doubled(levels[k + 1]))
    return result


def _extreme(pick, x):
    height, width = (n - WINDOW + 1 for n in x.shape)
    down = x[:height]
    for k in range(1, WINDOW):
        down = pick(down, x[k : k + height])
    across = down[:, :width]
    for k in range(1, WINDOW):
        across = pick(across, down[:, k : k + width])
    return across


def opening(x):
    return _extreme(np.maximum, _extreme(np.minimum, x))


def diffusion(u, coefficient):
    """A weather model's horizontal diffusion, of fourth order, with limited fluxes."""
    lap = 4 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    north = lap[1:, 1:-1] - lap[:-1, 1:-1]
    north = np.where(north * (u[2:-1, 2:-2] - u[1:-2, 2:-2]) > 0, 0, north)
    east = lap[1:-1, 1:] - lap[1:-1, :-1]
    east = np.where(east * (u[2:-2, 2:-1] - u[2:-2, 1:-2]) > 0, 0, east)
    return u[2:-2, 2:-2] - coefficient * (north[1:] - north[:-1] + east[:, 1:] - east[:, :-1])


def heat_2d(start):
    """It swaps two buffers."""
    u, v = start.copy(), start.copy()
    for _ in range(STEPS_2D):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        v[1:-1, 1:-1] = 0.2 * (u[1:-1, 1:-1] + around)
        u, v = v, u
    return u


def heat_3d(start):
    """It assigns in place."""
    u = start.copy()
    for _ in range(STEPS_3D):
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        around = around + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:]
        u[1:-1, 1:-1, 1:-1] += 0.125 * (around - 6 * u[1:-1, 1:-1, 1:-1])
    return u
