"""Programs that loop over slices, small matrices or whole arrays."""

import numpy as np

from benchmarks.textbook import collector

PROGRAMS = {}
program = collector(PROGRAMS)


def positive_definite(rng, n):
    a = rng.standard_normal((n, n))
    return (a @ a.T / n + 2 * np.eye(n),)


def system(rng, n):
    return rng.standard_normal((n, n)) + n * np.eye(n), rng.standard_normal(n)


def two_matrices(rng, n):
    return rng.standard_normal((n, n)), rng.standard_normal((n, n + 3))


# Factorisations


@program(positive_definite, 36, 300)
def lu(a):
    n = a.shape[0]
    for i in range(n):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j]
            a[i, j] /= a[j, j]
        for j in range(i, n):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


@program(positive_definite, 36, 400)
def cholesky(a):
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    return a


@program(lambda rng, n: (rng.standard_normal((n + 20, n)),), 36, 200)
def gram_schmidt(a):
    q = np.zeros_like(a)
    r = np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


@program(lambda rng, n: (rng.standard_normal((n, n)), rng.standard_normal(n)), 36, 300)
def gaussian_elimination(a, b):
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        if pivot != k:
            row = a[k].copy()
            a[k] = a[pivot]
            a[pivot] = row
            b[k], b[pivot] = b[pivot], b[k]
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k:] -= factor * a[k, k:]
            b[i] -= factor * b[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


# Triangular products and sweeps


@program(system, 40, 2000)
def lower_solve(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        x[i] = (b[i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


@program(two_matrices, 34, 200, "j")
def triangular_product(a, b):
    for i in range(b.shape[0]):
        for j in range(b.shape[1]):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])
    b *= 1.5
    return b


@program(two_matrices, 34, 200, "i")
def rank_update(c, a):
    for i in range(a.shape[0]):
        c[i, : i + 1] *= 1.2
        for k in range(a.shape[1]):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]
    return c


@program(lambda rng, n: (0.5 ** np.arange(1, n + 1) + 1e-3 * rng.random(n) / n,), 40, 3000)
def durbin(r):
    y = np.empty_like(r)
    alpha, beta = -r[0], 1.0
    y[0] = -r[0]
    for k in range(1, len(r)):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return y


@program(lambda rng, n: (rng.standard_normal((n + 40, n)),), 36, 300)
def covariance(data):
    rows, columns = data.shape
    data -= data.sum(axis=0) / rows
    out = np.zeros((columns, columns))
    for i in range(columns):
        out[i, i:] = data[:, i] @ data[:, i:] / (rows - 1.0)
        out[i:, i] = out[i, i:]
    return out


@program(lambda rng, n: (rng.random((n, n)), 40), 36, 200)
def seidel(a, steps):
    n = a.shape[0]
    for _ in range(steps):
        for i in range(1, n - 1):
            a[i, 1:-1] += a[i - 1, 1:-1] + a[i + 1, 1:-1] + a[i, 2:]
            for j in range(1, n - 1):
                a[i, j] = (a[i, j] + a[i, j - 1]) / 5.0
    return a


# Time stepping


@program(lambda rng, n: (rng.random((n, n)), 200), 12, 200)
def heat(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        u, v = v, u
    return u


def lorenz(state):
    x, y, z = state
    return np.array([10.0 * (y - x), x * (14.0 - z) - y, x * y - 8.0 / 3.0 * z])


@program(lambda rng, n: (rng.random(3), 0.01, n), 50, 20_000)
def runge_kutta(y, dt, steps):
    path = np.empty((steps, 3))
    for step in range(steps):
        k1 = lorenz(y)
        k2 = lorenz(y + 0.5 * dt * k1)
        k3 = lorenz(y + 0.5 * dt * k2)
        k4 = lorenz(y + dt * k3)
        y = y + dt / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)
        path[step] = y
    return path


def tracked(rng, n):
    return rng.standard_normal((n, 2)), np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)


@program(tracked, 40, 5000)
def kalman(measurements, f, h):
    x, p = np.zeros(4), np.eye(4)
    states = np.empty((len(measurements), 4))
    for t, z in enumerate(measurements):
        x = f @ x
        p = f @ p @ f.T + 0.01 * np.eye(4)
        gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + np.eye(2))
        x = x + gain @ (z - h @ x)
        p = (np.eye(4) - gain @ h) @ p
        states[t] = x
    return states


# Iterative solvers


@program(lambda rng, n: (rng.random(n), 1e-5), 12, 300)
def relax(u, tolerance):
    while True:
        new = 0.5 * (u[:-2] + u[2:])
        change = np.abs(new - u[1:-1]).max()
        u[1:-1] = 0.5 * (u[1:-1] + new)
        if change < tolerance:
            break
    return u


@program(lambda rng, n: (*positive_definite(rng, n), rng.standard_normal(n)), 30, 500)
def conjugate_gradient(a, b):
    x = np.zeros_like(b)
    r = b - a @ x
    p = r.copy()
    old = r @ r
    for _ in range(10 * len(b)):
        ap = a @ p
        alpha = old / (p @ ap)
        x += alpha * p
        r -= alpha * ap
        new = r @ r
        if np.sqrt(new) < 1e-12:
            break
        p = r + (new / old) * p
        old = new
    return x


@program(system, 36, 600)
def gauss_seidel(a, b):
    x = np.zeros(len(b))
    error = 1.0
    while error > 1e-13:
        before = x.copy()
        for i in range(len(b)):
            x[i] = (b[i] - a[i, :i] @ x[:i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
        error = np.abs(x - before).max()
    return x


@program(lambda rng, n: (rng.standard_normal((n, 8)), rng.standard_normal((10, 8))), 50, 5000)
def k_means(points, centres):
    labels = np.zeros(len(points), np.int64)
    for _ in range(10):
        sums, counts = np.zeros_like(centres), np.zeros(len(centres))
        for i, point in enumerate(points):
            nearest = np.argmin(((centres - point) ** 2).sum(axis=1))
            labels[i] = nearest
            sums[nearest] += point
            counts[nearest] += 1
        for c in range(len(centres)):
            if counts[c] > 0:
                centres[c] = sums[c] / counts[c]
    return centres, labels
