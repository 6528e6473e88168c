"""`np.random` gives NumPy's own numbers, types and errors, and leaves NumPy's own state."""

import re
import threading

import numpy as np
import pytest

import canela
from tests.capture.twins import assert_twins, described, outcome

SHARED = """
r.random(), r.random(5), r.uniform(-1, s), r.uniform(size=(2, len(x))), r.random(()), r.random(0)
r.normal(), r.normal(x[0], s, 3), r.normal(x, 2), r.standard_normal(3), r.normal(x, s, (2, len(x)))
r.exponential(s), r.standard_exponential(2), r.lognormal(0, s), r.standard_cauchy(2), r.pareto(s)
r.gamma(s, 2, 40), r.standard_gamma(0.3, 40), r.gamma(x[0]), r.gamma(0)
r.chisquare(3), r.standard_t(s)
r.beta(s, 2), r.f(2, s), r.weibull(s), r.power(s), r.rayleigh(), r.wald(1, s), r.vonmises(0, s)
r.laplace(), r.gumbel(1, s), r.logistic(size=2), r.triangular(0, 1, 9), r.noncentral_f(2, 3, s)
r.poisson(s), r.poisson(40, 3), r.poisson(x), r.binomial(len(x), 0.3), r.binomial(900, 0.6, 4)
r.geometric(0.1), r.zipf(2), r.logseries(0.5), r.negative_binomial(3, 0.5)
r.hypergeometric(5, 6, 3)
r.choice(5), r.choice(x), r.choice(x, (2, 2)), r.choice(x, 2, False)
r.choice(len(x), p=x / x.sum())
r.permutation(len(x)), r.permutation(x), r.permutation(np.outer(x, x)), r.shuffle(x[1:])
r.multinomial(9, x / x.sum(), 2), r.dirichlet(x), r.multivariate_normal(x, np.diag(x), (2, 1))
r.random(), r.normal(0, -s)
r.random(), r.uniform(0, s * np.inf)
r.random(), r.normal(0, -x)
r.random(), r.poisson(-x[0])
r.random(), r.choice(x, 99, False)
r.uniform(s, 0)
"""
MODERN = """
r.integers(9), r.integers(-3, len(x), 4), r.integers(2**40, endpoint=True), r.integers(5, dtype=int)
r.integers(9, size=5, dtype=np.uint8), r.integers([1, 9]), r.integers(2, dtype=bool), r.integers(1)
r.random(dtype=np.float32), r.standard_normal(3, np.float32), r.standard_gamma(s, 2, np.float32)
r.random(out=x), r.standard_exponential(method="inv"), r.multivariate_hypergeometric([3, 4], 2)
r.permuted(np.outer(x, x), axis=1), r.choice(np.outer(x, x), 3, axis=1), r.integers(0, 0, 0)
r.integers(len(x), 2)
"""
LEGACY = """
r.rand(), r.rand(2, len(x)), r.randn(), r.randn(3), r.random_sample(), r.beta(1, 2), r.randn()
r.binomial(60, s / 3, 99), r.binomial(500, 0.2, 99), r.binomial(0, 0.5), r.geometric(s / 6, 20)
r.beta(s / 9, 0.5, 30), r.beta(1e-4, 1e-4, 30), r.weibull(0), r.gamma(s - 1.5, size=9)
r.randint(9), r.randint(-3, len(x), 40), r.randint(2**40), r.randint(7, dtype=np.int8), r.randint(1)
r.randn(), r.seed(len(x)), r.randn()
"""


def cases():
    for make, own in ((np.random.default_rng, MODERN), (np.random.RandomState, LEGACY)):
        for position, line in enumerate(filter(None, (SHARED + own).split("\n"))):
            is_quick = position in (0, 1, 10, 14, 20, 21)
            marks = [] if is_quick else [pytest.mark.full]
            yield pytest.param(make, line, marks=marks, id=f"{make.__name__}: {line}")


def state_of(generator):
    is_legacy = type(generator) is np.random.RandomState
    return described(generator.get_state(False) if is_legacy else generator.bit_generator.state)


def assert_same_stream(function, make, *calls):
    jitted, plain, other = canela.jit(function), make(7), make(7)
    for x, *rest in calls:
        first, second = x.copy(), x.copy()
        want, got = outcome(function, plain, first, *rest), outcome(jitted, other, second, *rest)
        assert described(got) == described(want), (got, want)
        assert not isinstance(want, Exception) or got.args == want.args
        assert (state_of(other), second.tolist()) == (state_of(plain), first.tolist())
    return jitted


@pytest.mark.parametrize(("make", "line"), list(cases()))
def test_a_draw_is_numpys(make, line):
    function = eval(f"lambda r, x, s: ({line},)", {"np": np, "__name__": __name__})
    assert_same_stream(function, make, (np.arange(1.0, 5), 1.5), (np.arange(3.0, 7), 2.5))


@pytest.mark.parametrize("source", [np.random.PCG64, np.random.MT19937])
def test_the_rare_paths_of_normal_and_exponential_draws(source):
    def function(r, x):
        x[0], x[1] = r.normal(1, 3, x.shape[1]), r.exponential(3, x.shape[1])

    assert_same_stream(function, lambda k: np.random.Generator(source(k)), [np.zeros((2, 200_000))])


def metropolis(r, chain):
    position, accepted = 0.0, 0
    for i in range(len(chain)):
        proposal = position + r.normal(0, 0.5)
        if r.random() < np.exp(position**2 - proposal**2):
            position, accepted = proposal, accepted + r.poisson(2)
        chain[i] = position
    return accepted


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_scalar_loop_of_draws_is_one_kernel(make):
    jitted = assert_same_stream(metropolis, make, [np.zeros(501)], [np.zeros(501)])
    (loop, *_) = jitted.compile(make(0), np.zeros(501)).loops
    assert loop.kernel is not None
    text = str(jitted.explain(make(0), np.zeros(501)))
    assert re.findall(r"external call numpy\.random\S*\.(\w+)\n", text) == [
        "normal",
        "random",
        "poisson",
    ]


def test_the_global_functions_share_one_state():
    def function(x, seed):
        np.random.seed(seed)
        return x + np.random.randn(3), np.random.ranf(), np.random.randint(9)

    jitted = canela.jit(function)
    for seed in range(5):
        want = function(np.ones(3), seed), np.random.randn()
        assert described((jitted(np.ones(3), seed), np.random.randn())) == described(want)
    assert jitted.compilations <= 3


def test_a_generator_that_is_made_inside_starts_afresh_in_each_call():
    def function(x, seed):
        first, second = np.random.default_rng(seed), np.random.Generator(np.random.SFC64([seed, 1]))
        for i in range(len(x)):
            x[i] += first.normal(x[i - 1]) + second.random()

    assert (
        assert_twins(function, *((np.zeros(99), seed) for seed in (0, 0, 1, 2, 3, 4))).compilations
        <= 3
    )
    unseeded = canela.jit(lambda: np.random.default_rng().random())
    assert unseeded() != unseeded()


def test_a_seeded_generator_can_be_returned():
    def function(x):
        generator = np.random.default_rng(0)
        return x + generator.random(), generator

    jitted = canela.jit(function)
    assert len({run(1.0)[1].random() for run in (function, jitted, jitted)}) == 1


def test_the_state_is_not_read_ahead_of_the_draws(monkeypatch):
    def function(r, x):
        return r.random(), r.bit_generator.state, r.random()

    monkeypatch.delenv("CANELA_STRICT")
    with pytest.warns(canela.FallbackWarning):
        assert_same_stream(function, np.random.default_rng, *[[np.zeros(1)]] * 2)


def test_a_call_that_python_makes_again_draws_only_once(monkeypatch):
    def function(r, x):
        try:
            return x[r.integers(20)]
        except IndexError:
            return r.random()

    monkeypatch.delenv("CANELA_STRICT")
    with pytest.warns(canela.FallbackWarning):
        assert_same_stream(function, np.random.default_rng, *[[np.arange(9.0)]] * 6)


def test_threads_that_share_a_generator_never_get_the_same_number():
    draw, generator, found = canela.jit(lambda r: r.random(200_000)), np.random.default_rng(0), []
    draw.compile(generator)
    threads = [threading.Thread(target=lambda: found.append(draw(generator))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    want = np.random.default_rng(0).random(800_000)
    np.testing.assert_array_equal(np.sort(found, None), np.sort(want))


def test_an_export_refuses_a_live_generator(tmp_path):
    with pytest.raises(canela.UnsupportedError, match="rand"):
        canela.export(lambda x: x + np.random.rand(), [np.ones(3)], tmp_path / "f.so")
