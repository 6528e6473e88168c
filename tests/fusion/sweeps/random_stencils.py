"""Random NumPy programs of stencils: pipelines, pyramids, and loops over time steps."""

from random import Random

import numpy as np

_SHAPES = [(96, 72), (128, 40), (88, 200), (64, 24, 8), (72, 44, 3), (2, 64, 48), (6000,)]


class Program:
    """Its arrays `a`, `b` and `c` have one shape. All its arithmetic has NumPy's bits."""

    def __init__(self, seed):
        self.seed, self.random = seed, Random(seed)
        self.shape = self.random.choice(_SHAPES)
        self.axes = [k for k, size in enumerate(self.shape) if size > 3]
        self.dtype = self.random.choice([np.float32, np.float32, np.float64, np.int16])
        self.rolls = self.random.random() < 0.35
        lines = [f"{x} = {x}.copy()" for x in "abc" if self.random.random() < 0.6]
        if self.random.random() < 0.5:
            lines += self.statements(self.random.randrange(2, 6), in_loop=False)
        else:
            lines += [f"for t in range({self.random.choice([3, 9, 10, 21, 'steps', 'steps'])}):"]
            lines += [f"    {x}" for x in self.statements(self.random.randrange(1, 4), True)]
            swaps = ["pass", "pass", "a, b = b, a", "a, b, c = b, c, a"]
            lines += [f"    {self.random.choice(swaps)}"]
        lines += [f"return {', '.join(self.random.sample('abc', self.random.randrange(1, 3)))},"]
        self.text = "\n    ".join(["def program(a, b, c, steps):", *lines])

    def function(self):
        scope = {"np": np}
        exec(self.text, scope)
        return scope["program"]

    def arguments(self, growth=0):
        rng = np.random.default_rng([self.seed, growth])
        shape = [size + growth * (k in self.axes) for k, size in enumerate(self.shape)]
        arrays = [(9 * rng.standard_normal(shape)).astype(self.dtype) for _ in range(3)]
        return [*arrays, int(rng.choice([0, 1, 7, 12, 19, 35]))]

    def name(self):
        return self.random.choice("aabbc")

    def margins(self):
        def side(axis):
            return self.random.choice([0, 1, 1, 1, 2]) if axis in self.axes else 0

        return [(side(axis), side(axis)) for axis in range(len(self.shape))]

    def window(self, margins):
        return "[" + ", ".join(f"{low}:{-high or ''}" for low, high in margins) + "]"

    def shifted(self, margins):
        shifts = [self.random.randint(-low, high) for low, high in margins]
        return self.window([(a + k, b - k) for (a, b), k in zip(margins, shifts, strict=True)])

    def mixed(self, term):
        """It is costly enough to be stored, and keeps floats from growing."""
        terms = [term() for _ in range(self.random.randrange(3, 6))]
        total = "".join(self.random.choice([" + ", " - "]) + x for x in terms)
        return f"({total[1:]}) {'// 3' if self.dtype is np.int16 else '/ 5'}"

    def stencil(self, margins, *names):
        return self.mixed(lambda: self.random.choice(names) + self.shifted(margins))

    def statements(self, count, in_loop):
        kinds = [self.assigned] * 4 + [self.padded, self.two_stages, self.border, self.strided]
        kinds += [self.rolled] * 5 * self.rolls + [self.counted if in_loop else self.resampled]
        return [line for _ in range(count) for line in self.random.choice(kinds)()]

    def assigned(self):
        margins, sign = self.margins(), self.random.choice(["=", "=", "-="])
        value = self.stencil(margins, self.name(), self.name())
        return [f"{self.name()}{self.window(margins)} {sign} {value}"]

    def padded(self):
        margins, modes = self.margins(), ["edge", "constant", "reflect", *["wrap"] * self.rolls]
        padding = f"p = np.pad({self.name()}, {margins}, mode={self.random.choice(modes)!r})"
        return [padding, f"{self.name()} = {self.stencil(margins, 'p')}"]

    def two_stages(self):
        first, second = self.margins(), self.margins()
        both = [(a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True)]
        last = f"{self.name()}{self.window(both)} = {self.stencil(second, 'p')}"
        return [f"p = {self.stencil(first, self.name())}", last]

    def rolled(self):
        def term():
            return (
                f"np.roll({source}, {self.random.randint(-2, 2)}, {self.random.choice(self.axes)})"
            )

        source = self.name()
        return [f"{self.name()}{self.random.choice(['', '[...]'])} = {self.mixed(term)}"]

    def border(self):
        before, name = ":, " * self.random.choice(self.axes), self.name()
        to, at = self.random.choice([(0, 1), (-1, -2), (0, 2), (5, 4), (0, -2), (-1, 1)])
        return [f"{name}[{before}{to}] = {self.random.choice([f'{name}[{before}{at}]', 1])}"]

    def strided(self):
        before, name, k = (
            ":, " * self.random.choice(self.axes),
            self.name(),
            self.random.choice([0, 1]),
        )
        sides = f"{name}[{before}{k}:-2:2] - {self.name()}[{before}{k + 2}::2]"
        return [f"{name}[{before}{k + 1}:-1:2] = ({sides}) // 2"]

    def counted(self):
        return [f"{self.name()}[{self.random.choice([0, 7, -1])}] = t"]

    def resampled(self):
        """A level of a pyramid: the first stencil's rows are halved, and then doubled again."""
        axis, margins = self.random.choice(self.axes), self.margins()
        before = ":, " * axis
        return [
            f"p = np.pad({self.name()}, {margins}, mode='edge')",
            f"p = np.pad(({self.stencil(margins, 'p')})[{before}::2], {margins}, mode='edge')",
            f"p = np.repeat({self.stencil(margins, 'p')}, 2, axis={axis})",
            f"{self.name()} = {self.name()} - p[{before}:a.shape[{axis}]]",
        ]
