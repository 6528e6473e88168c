"""The Gray-Scott model: two chemicals that react and spread, on a grid whose edges wrap."""

import numpy as np

import canela


def run(u, v, steps, feed, kill):
    for _ in range(steps):
        for x in (u, v):
            x[0, :] = x[-2, :]
            x[-1, :] = x[1, :]
            x[:, 0] = x[:, -2]
            x[:, -1] = x[:, 1]
        uc, vc = u[1:-1, 1:-1], v[1:-1, 1:-1]
        spread_u = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * uc
        spread_v = v[:-2, 1:-1] + v[2:, 1:-1] + v[1:-1, :-2] + v[1:-1, 2:] - 4 * vc
        reaction = uc * vc * vc
        uc += 0.16 * spread_u - reaction + feed * (1 - uc)
        vc += 0.08 * spread_v + reaction - (feed + kill) * vc
    return u, v


def inputs(size=400):
    seeded = np.random.default_rng(0).random((size, size)) < 0.1
    return [1 - 0.5 * seeded, 0.25 * seeded, 40, 0.035, 0.06]


if __name__ == "__main__":
    u, v = canela.jit(run)(*inputs())
    print(f"Mean concentrations: {u.mean():.4f} and {v.mean():.4f}")
