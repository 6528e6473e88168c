"""Programs that work one element at a time."""

import math

import numpy as np

from benchmarks.textbook import collector

PROGRAMS = {}
program = collector(PROGRAMS)


def two_texts(rng, n):
    return rng.integers(0, 4, n).astype(np.uint8), rng.integers(0, 4, n + 3).astype(np.uint8)


def signal(rng, n):
    return (rng.standard_normal(n),)


def sparse_rows(rng, n):
    """In compressed rows: where each starts, its columns, and their values."""
    starts = np.concatenate([[0], np.cumsum(rng.integers(0, 12, n))])
    return starts, rng.integers(0, n, starts[-1]), rng.random(starts[-1])


# Dynamic programming


@program(two_texts, 40, 2000)
def edit_distance(a, b):
    n, m = len(a), len(b)
    d = np.zeros((n + 1, m + 1), np.int64)
    for i in range(n + 1):
        d[i, 0] = i
    for j in range(m + 1):
        d[0, j] = j
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            d[i, j] = min(d[i - 1, j] + 1, d[i, j - 1] + 1, d[i - 1, j - 1] + cost)
    return d[n, m]


@program(two_texts, 40, 2000)
def common_subsequence(a, b):
    previous = np.zeros(len(b) + 1, np.int32)
    current = np.zeros(len(b) + 1, np.int32)
    for x in a:
        for j, y in enumerate(b):
            if x == y:
                current[j + 1] = previous[j] + 1
            else:
                current[j + 1] = max(previous[j + 1], current[j])
        previous, current = current, previous
    return previous[-1]


@program(lambda rng, n: (rng.integers(1, 40, n), rng.random(n), 8 * n), 40, 800)
def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1)
    for weight, value in zip(weights, values):  # noqa: B905
        for room in range(capacity, weight - 1, -1):
            candidate = best[room - weight] + value
            if candidate > best[room]:
                best[room] = candidate
    return best[capacity]


@program(lambda rng, n: (rng.standard_normal(n), rng.standard_normal(n + 5)), 40, 1500)
def time_warping(x, y):
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            step = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(x[i - 1] - y[j - 1]) + step
    return cost[-1, -1]


def hidden_chain(rng, n):
    return rng.integers(0, 6, n), np.log(rng.random((20, 20))), np.log(rng.random((20, 6)))


@program(hidden_chain, 40, 10_000)
def viterbi(seen, transition, emission):
    steps, states = len(seen), len(transition)
    score = np.empty((steps, states))
    back = np.zeros((steps, states), np.int64)
    score[0] = emission[:, seen[0]]
    for t in range(1, steps):
        for s in range(states):
            best, source = -np.inf, 0
            for r in range(states):
                candidate = score[t - 1, r] + transition[r, s]
                if candidate > best:
                    best, source = candidate, r
            score[t, s] = best + emission[s, seen[t]]
            back[t, s] = source
    path = np.empty(steps, np.int64)
    path[-1] = np.argmax(score[-1])
    for t in range(steps - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return path


# Sparse matrices and graphs


@program(lambda rng, n: (*sparse_rows(rng, n), rng.random(n)), 50, 300_000, "row")
def sparse_product(starts, columns, values, x):
    y = np.zeros(len(starts) - 1)
    for row in range(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total
    return y


@program(lambda rng, n: (*sparse_rows(rng, n)[:2], 1), 50, 300_000)
def breadth_first(starts, neighbours, source):
    n = len(starts) - 1
    distance = np.full(n, -1)
    queue = np.empty(n, np.int64)
    distance[source], queue[0] = 0, source
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for k in range(starts[node], starts[node + 1]):
            other = neighbours[k]
            if distance[other] < 0:
                distance[other] = distance[node] + 1
                queue[tail] = other
                tail += 1
    return distance


@program(lambda rng, n: (*sparse_rows(rng, n)[:2], 1), 50, 200_000)
def depth_first(starts, neighbours, source):
    visited = np.zeros(len(starts) - 1, np.bool_)
    stack = [source]
    order = []
    while stack:
        node = stack.pop()
        if visited[node]:
            continue
        visited[node] = True
        order.append(node)
        for k in range(starts[node], starts[node + 1]):
            if not visited[neighbours[k]]:
                stack.append(neighbours[k])
    return np.array(order)


@program(lambda rng, n: (rng.random((n, n)) ** 4, 0), 40, 1500)
def dijkstra(weights, source):
    n = len(weights)
    distance = np.full(n, np.inf)
    done = np.zeros(n, np.bool_)
    distance[source] = 0.0
    for _ in range(n):
        nearest = -1
        for v in range(n):
            if not done[v] and (nearest < 0 or distance[v] < distance[nearest]):
                nearest = v
        done[nearest] = True
        for v in range(n):
            if distance[nearest] + weights[nearest, v] < distance[v]:
                distance[v] = distance[nearest] + weights[nearest, v]
    return distance


def find_root(parent, node):
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@program(lambda rng, n: (rng.integers(0, n, (n, 2)), n), 50, 300_000)
def count_components(edges, n):
    parent = np.arange(n)
    count = n
    for k in range(len(edges)):
        a, b = find_root(parent, edges[k, 0]), find_root(parent, edges[k, 1])
        if a != b:
            parent[a] = b
            count -= 1
    return count


@program(lambda rng, n: (rng.random((n, n)),), 34, 200, "i")
def floyd_warshall(d):
    n = d.shape[0]
    for k in range(n):
        for i in range(n):
            for j in range(n):
                d[i, j] = min(d[i, j], d[i, k] + d[k, j])
    return d


# Particles


@program(lambda rng, n: (rng.standard_normal((n, 3)), rng.random(n)), 40, 1500)
def gravity(position, mass):
    n = len(mass)
    force = np.zeros((n, 3))
    for i in range(n):
        for j in range(i + 1, n):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            squared = dx * dx + dy * dy + dz * dz + 1e-3
            scale = mass[i] * mass[j] / (squared * math.sqrt(squared))
            force[i, 0] += scale * dx
            force[i, 1] += scale * dy
            force[i, 2] += scale * dz
            force[j, 0] -= scale * dx
            force[j, 1] -= scale * dy
            force[j, 2] -= scale * dz
    return force


@program(lambda rng, n: (10 * rng.random((n, 3)), 10.0, 2.5), 40, 1500, "i")
def lennard_jones(position, box, cutoff):
    energy = 0.0
    for i in range(len(position) - 1):
        for j in range(i + 1, len(position)):
            squared = 0.0
            for axis in range(3):
                d = position[i, axis] - position[j, axis]
                if d > box / 2:
                    d -= box
                elif d < -box / 2:
                    d += box
                squared += d * d
            if 0.64 < squared < cutoff**2:
                inverse = 1.0 / squared**3
                energy += 4.0 * (inverse * inverse - inverse)
    return energy


def lattice(rng, n):
    return rng.choice(np.array([-1, 1], np.int8), (n, n)), rng.random((n, n)), 0.44


@program(lattice, 36, 700)
def ising_sweep(spins, draws, beta):
    n, m = spins.shape
    for i, j in np.ndindex(n, m):
        around = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % m] + spins[i, j - 1]
        change = 2 * spins[i, j] * around
        if change <= 0 or draws[i, j] < math.exp(-beta * change):
            spins[i, j] = -spins[i, j]
    return spins


# Roots and iteration


@program(lambda rng, n: (6.28 * rng.random(n), 0.6), 50, 100_000)
def kepler(anomalies, eccentricity):
    out = np.empty_like(anomalies)
    for i, mean in enumerate(anomalies):
        e = mean
        for _ in range(50):
            step = (e - eccentricity * math.sin(e) - mean) / (1 - eccentricity * math.cos(e))
            e -= step
            if abs(step) < 1e-12:
                break
        else:
            raise ValueError("no convergence")
        out[i] = e
    return out


def cubic(x, target):
    return x * x * x + x - target


@program(lambda rng, n: (100 * rng.random(n),), 50, 30_000, "i")
def bisection(targets):
    roots = np.empty(len(targets))
    for i in range(len(targets)):
        low, high = 0.0, 5.0
        while high - low > 1e-10:
            middle = 0.5 * (low + high)
            if cubic(middle, targets[i]) > 0:
                high = middle
            else:
                low = middle
        roots[i] = low
    return roots


def escape_time(c, limit):
    z = 0j
    for count in range(limit):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag > 4.0:
            return count
    return limit


@program(lambda rng, n: (np.linspace(-2, 1, n), np.linspace(-1, 1, n), 60), 34, 400, "row")
def mandelbrot(xs, ys, limit):
    image = np.zeros((len(ys), len(xs)), np.int32)
    for row in range(len(ys)):
        for column in range(len(xs)):
            image[row, column] = escape_time(complex(xs[column], ys[row]), limit)
    return image


@program(lambda rng, n: (n,), 60, 50_000)
def longest_collatz(limit):
    longest, winner = 0, 1
    for start in range(1, limit):
        n, steps = start, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        if steps > longest:
            longest, winner = steps, start
    return winner, longest


@program(lambda rng, n: (n,), 3000, 3_000_000)
def sieve(n):
    is_prime = np.ones(n + 1, np.bool_)
    is_prime[:2] = False
    p = 2
    while p * p <= n:
        if is_prime[p]:
            for multiple in range(p * p, n + 1, p):
                is_prime[multiple] = False
        p += 1
    return is_prime


# Filters


@program(lambda rng, n: (rng.standard_normal(n), 20), 100, 1_500_000)
def moving_average(x, window):
    out = np.empty(len(x))
    total = 0.0
    for i in range(len(x)):
        total += x[i]
        if i >= window:
            total -= x[i - window]
        out[i] = total / min(i + 1, window)
    return out


def filter_taps(rng, n):
    return rng.standard_normal(n), np.array([0.2, 0.4, 0.2]), np.array([1.0, -0.37, 0.2])


@program(filter_taps, 100, 1_500_000)
def biquad(x, b, a):
    y = np.zeros_like(x)
    z1 = z2 = 0.0
    for i in range(len(x)):
        y[i] = b[0] * x[i] + z1
        z1 = b[1] * x[i] - a[1] * y[i] + z2
        z2 = b[2] * x[i] - a[2] * y[i]
    return y


@program(lambda rng, n: (100 + rng.standard_normal(n).cumsum() / 100,), 100, 2_000_000)
def drawdown(prices):
    peak, worst = prices[0], 0
    for price in prices:
        peak = max(peak, price)
        worst = max(worst, (peak - price) / peak)
    return worst


@program(signal, 100, 1_000_000)
def find_peaks(x):
    peaks = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] >= x[i + 1] and x[i] > 1.0:
            peaks.append(i)
    return np.array(peaks)


@program(lambda rng, n: (rng.random((n, n)),), 36, 800)
def dither(image):
    height, width = image.shape
    for y in range(height):
        for x in range(width):
            old = image[y, x]
            new = 1.0 if old > 0.5 else 0.0
            image[y, x] = new
            error = old - new
            if x + 1 < width:
                image[y, x + 1] += error * 7 / 16
            if y + 1 < height:
                if x > 0:
                    image[y + 1, x - 1] += error * 3 / 16
                image[y + 1, x] += error * 5 / 16
                if x + 1 < width:
                    image[y + 1, x + 1] += error / 16
    return image


# Sorting and searching


@program(signal, 60, 4000)
def insertion_sort(a):
    for i in range(1, len(a)):
        key = a[i]
        j = i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    return a


def sift_down(a, root, end):
    while 2 * root + 1 < end:
        child = 2 * root + 1
        if child + 1 < end and a[child] < a[child + 1]:
            child += 1
        if a[root] >= a[child]:
            return
        a[root], a[child] = a[child], a[root]
        root = child


@program(signal, 80, 100_000)
def heap_sort(a):
    n = len(a)
    for root in range(n // 2 - 1, -1, -1):
        sift_down(a, root, n)
    for end in range(n - 1, 0, -1):
        a[0], a[end] = a[end], a[0]
        sift_down(a, 0, end)
    return a


@program(lambda rng, n: (np.sort(rng.random(n)), rng.random(n)), 60, 100_000, "k")
def binary_search(table, keys):
    places = np.empty(len(keys), np.int64)
    for k, key in enumerate(keys):
        low, high = 0, len(table)
        while low < high:
            middle = (low + high) // 2
            if table[middle] < key:
                low = middle + 1
            else:
                high = middle
        places[k] = low
    return places


@program(lambda rng, n: (rng.integers(0, 2, n), rng.integers(0, 2, 6)), 200, 1_000_000)
def count_matches(text, pattern):
    failure = np.zeros(len(pattern), np.int64)
    k = 0
    for i in range(1, len(pattern)):
        while k > 0 and pattern[i] != pattern[k]:
            k = failure[k - 1]
        if pattern[i] == pattern[k]:
            k += 1
        failure[i] = k
    count = k = 0
    for letter in text:
        while k > 0 and letter != pattern[k]:
            k = failure[k - 1]
        if letter == pattern[k]:
            k += 1
        if k == len(pattern):
            count += 1
            k = failure[k - 1]
    return count
