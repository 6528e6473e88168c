"""Nests of scalar loops in which the passes of some loop are independent, or nearly so."""

import math

import numpy as np

from benchmarks.textbook import collector

PROGRAMS = {}
program = collector(PROGRAMS)


def square(rng, n):
    return (rng.random((n, n)),)


# Maps


def options(rng, n):
    return 5 + 25 * rng.random(n), 1 + 99 * rng.random(n), 0.25 + 10 * rng.random(n), 0.02, 0.3


def normal_share(d):
    return 0.5 * (1.0 + math.erf(d / math.sqrt(2.0)))


@program(options, 50, 300_000, "i")
def black_scholes(price, strike, years, rate, volatility):
    call = np.empty(len(price))
    for i in range(len(price)):
        spread = volatility * math.sqrt(years[i])
        drift = (rate + 0.5 * volatility * volatility) * years[i]
        d = (math.log(price[i] / strike[i]) + drift) / spread
        discounted = strike[i] * math.exp(-rate * years[i])
        call[i] = price[i] * normal_share(d) - discounted * normal_share(d - spread)
    return call


@program(lambda rng, n: (rng.integers(0, 256, (n, n, 3), np.uint8),), 36, 1000, "y")
def to_grey(image):
    height, width, _ = image.shape
    grey = np.empty((height, width), np.float32)
    for y in range(height):
        for x in range(width):
            level = 0.299 * image[y, x, 0] + 0.587 * image[y, x, 1] + 0.114 * image[y, x, 2]
            grey[y, x] = level / 255.0 if level > 16.0 else 0.0
    return grey


# Stencils


@program(lambda rng, n: (rng.random((n, n)), rng.random((5, 5))), 20, 500, "y")
def convolve_image(image, weights):
    height, width = image.shape
    out = np.zeros_like(image)
    radius = len(weights) // 2
    for y in range(height):
        for x in range(width):
            total = 0.0
            for dy in range(-radius, radius + 1):
                for dx in range(-radius, radius + 1):
                    if 0 <= y + dy < height and 0 <= x + dx < width:
                        total += image[y + dy, x + dx] * weights[dy + radius, dx + radius]
            out[y, x] = total
    return out


@program(lambda rng, n: (rng.integers(0, 2, (n, n), np.int32), 10), 20, 400, "i")
def life(board, steps):
    n, m = board.shape
    for _ in range(steps):
        following = np.zeros_like(board)
        for i in range(n):
            for j in range(m):
                up, down, left, right = (i - 1) % n, (i + 1) % n, (j - 1) % m, (j + 1) % m
                around = board[up, left] + board[up, j] + board[up, right] + board[i, left]
                around += board[i, right] + board[down, left] + board[down, j] + board[down, right]
                if around == 3 or (around == 2 and board[i, j] == 1):
                    following[i, j] = 1
        board = following
    return board


@program(lambda rng, n: (rng.random((n, n)), rng.random((n, n)), 50), 12, 300, "i")
def poisson(u, source, steps):
    v = u.copy()
    for _ in range(steps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                v[i, j] = 0.25 * (around - source[i, j])
        u, v = v, u
    return u


@program(lambda rng, n: (rng.standard_normal(n), rng.random(32)), 80, 300_000, "i")
def finite_response(x, taps):
    y = np.zeros(len(x))
    for i in range(len(taps) - 1, len(x)):
        for k in range(len(taps)):
            y[i] += taps[k] * x[i - k]
    return y


# Batches of reductions


@program(lambda rng, n: (rng.random((n, n + 7)), rng.random((n + 7, n))), 20, 240, "i")
def matrix_product(a, b):
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


@program(lambda rng, n: (rng.random((n, 6)),), 36, 900, "i")
def pairwise_distances(points):
    n, dimensions = points.shape
    out = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            total = 0.0
            for k in range(dimensions):
                d = points[i, k] - points[j, k]
                total += d * d
            out[i, j] = math.sqrt(total)
    return out


@program(lambda rng, n: (rng.standard_normal((n, 3)), rng.random(n)), 36, 1500, "i")
def accelerations(position, mass):
    n = len(mass)
    out = np.zeros((n, 3))
    for i in range(n):
        for j in range(n):
            if i != j:
                dx = position[j, 0] - position[i, 0]
                dy = position[j, 1] - position[i, 1]
                dz = position[j, 2] - position[i, 2]
                distance = math.sqrt(dx * dx + dy * dy + dz * dz)
                pull = mass[j] / (distance * distance * distance)
                out[i, 0] += pull * dx
                out[i, 1] += pull * dy
                out[i, 2] += pull * dz
    return out


@program(square, 36, 1200, "j")
def standardise(table):
    rows, columns = table.shape
    for j in range(columns):
        mean = 0.0
        for i in range(rows):
            mean += table[i, j]
        mean /= rows
        variance = 0.0
        for i in range(rows):
            variance += (table[i, j] - mean) ** 2
        deviation = math.sqrt(variance / rows)
        for i in range(rows):
            table[i, j] = (table[i, j] - mean) / deviation
    return table


@program(lambda rng, n: (rng.random((n, 2)), rng.random((n // 2, 2))), 40, 3000, "i")
def nearest_site(points, sites):
    nearest = np.empty(len(points), np.int64)
    for i in range(len(points)):
        best, where = np.inf, -1
        for j in range(len(sites)):
            d = (points[i, 0] - sites[j, 0]) ** 2 + (points[i, 1] - sites[j, 1]) ** 2
            if d < best:
                best, where = d, j
        nearest[i] = where
    return nearest


# Many small systems


def bands(rng, n):
    below, above, right = rng.random((3, n, 24))
    return below, 3 + rng.random((n, 24)), above, right


@program(bands, 20, 20_000, "s")
def tridiagonal_systems(below, diagonal, above, right):
    count, n = right.shape
    x = np.empty((count, n))
    for s in range(count):
        c, d = np.empty(n), np.empty(n)
        c[0], d[0] = above[s, 0] / diagonal[s, 0], right[s, 0] / diagonal[s, 0]
        for i in range(1, n):
            pivot = diagonal[s, i] - below[s, i] * c[i - 1]
            c[i] = above[s, i] / pivot
            d[i] = (right[s, i] - below[s, i] * d[i - 1]) / pivot
        x[s, n - 1] = d[n - 1]
        for i in range(n - 2, -1, -1):
            x[s, i] = d[i] - c[i] * x[s, i + 1]
    return x


@program(lambda rng, n: (3 * rng.random(n), 0.01, 200), 20, 4000, "p")
def pendulums(angles, dt, steps):
    out = np.empty(len(angles))
    for p in range(len(angles)):
        angle, speed = angles[p], 0.0
        for _ in range(steps):
            speed -= dt * (math.sin(angle) + 0.1 * speed)
            angle += dt * speed
        out[p] = angle
    return out


# One result from all passes


@program(lambda rng, n: (0.0, 3.0, n), 100, 1_000_000, "i")
def integrate(low, high, n):
    width = (high - low) / n
    total = 0.0
    for i in range(n):
        x = low + (i + 0.5) * width
        total += math.exp(-x * x) * math.cos(x)
    return total * width


def is_prime(n):
    divisor = 2
    while divisor * divisor <= n:
        if n % divisor == 0:
            return False
        divisor += 1
    return True


@program(lambda rng, n: (n,), 3000, 200_000, "n")
def count_primes(limit):
    count = 0
    for n in range(2, limit):
        if is_prime(n):
            count += 1
    return count
