"""Flow in a box with a moving lid: Navier-Stokes by finite differences, with a pressure solve."""

import numpy as np

import canela


def run(u, v, p, steps, dt, dx, viscosity):
    for _ in range(steps):
        dudx = (u[1:-1, 2:] - u[1:-1, :-2]) / (2 * dx)
        dudy = (u[2:, 1:-1] - u[:-2, 1:-1]) / (2 * dx)
        dvdx = (v[1:-1, 2:] - v[1:-1, :-2]) / (2 * dx)
        dvdy = (v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * dx)
        source = ((dudx + dvdy) / dt - dudx**2 - 2 * dudy * dvdx - dvdy**2) * dx**2
        for _ in range(10):
            p[1:-1, 1:-1] = 0.25 * (
                p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1] - source
            )
            p[:, -1] = p[:, -2]
            p[:, 0] = p[:, 1]
            p[0, :] = p[1, :]
            p[-1, :] = 0

        uc, vc = u[1:-1, 1:-1].copy(), v[1:-1, 1:-1].copy()
        spread = viscosity / dx**2
        u[1:-1, 1:-1] += dt * (
            spread * (u[1:-1, 2:] + u[1:-1, :-2] + u[2:, 1:-1] + u[:-2, 1:-1] - 4 * uc)
            - (uc * dudx + vc * dudy + (p[1:-1, 2:] - p[1:-1, :-2]) / (2 * dx))
        )
        v[1:-1, 1:-1] += dt * (
            spread * (v[1:-1, 2:] + v[1:-1, :-2] + v[2:, 1:-1] + v[:-2, 1:-1] - 4 * vc)
            - (uc * dvdx + vc * dvdy + (p[2:, 1:-1] - p[:-2, 1:-1]) / (2 * dx))
        )
        u[-1, :] = 1
    return u, v


def inputs(size=300):
    return [*np.zeros((3, size, size)), 10, 1e-5, 2 / size, 0.1]


if __name__ == "__main__":
    u, v = canela.jit(run)(*inputs())
    print(f"Greatest speed below the lid: {np.hypot(u, v)[:-1].max():.4f}")
