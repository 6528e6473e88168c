"""Small NumPy programs that tensor compilers tend to get wrong. NumPy itself is the oracle.

`check(jit, name)` returns None, or one line that starts with the kind of disagreement:
raised, no-error, shape, value, input, dtype or alias. "dtype" means that the values agreed.
"""

import warnings
from collections.abc import Callable

import numpy as np
from numpy import float16 as f16
from numpy import float32 as f32
from numpy import float64 as f64
from numpy import inf, nan
from numpy import int8 as i8
from numpy import int32 as i32
from numpy import int64 as i64
from numpy import uint8 as u8

CASES: dict[str, tuple[Callable, Callable[[], list]]] = {}
LATER: dict[str, tuple[Callable[[], list], ...]] = {}  # further calls of the same compiled function
ULPS: dict[str, int | None] = {}  # allowed distance from NumPy's floats
EXACT, FEW, SUMMED = 0, 4, None  # SUMMED: FEW times NumPy's own error against a wider type
N = 67  # fills a vector loop and leaves a scalar tail
MIN32, MAX32 = -(2**31), 2**31 - 1
EDGES = [0.0, -0.0, 1.5, -1.5, inf, -inf, nan]


def case(name, fn, build, *later, ulps=FEW):
    assert name not in CASES, name
    CASES[name], LATER[name], ULPS[name] = (fn, build), later, ulps


def tile(dtype, values):
    return np.resize(np.array(values, dtype), max(N, len(values)))


def one(dtype, values):
    return lambda: [tile(dtype, values)]


def pairs(dtype, xs, ys):
    """Builder of two arrays that hold every combination of xs and ys."""
    return lambda: [tile(dtype, [x for x in xs for _ in ys]), tile(dtype, list(ys) * len(xs))]


def rand(*shape, dtype=f32, lo=0.5, hi=2.0, seed=0):
    return np.random.default_rng(seed).uniform(lo, hi, shape).astype(dtype)


def some(*shape, **options):
    return lambda: [rand(*shape, **options)]


def spread(dtype, lo, hi):
    """Builder of values of both signs whose magnitudes run from lo to hi."""
    return lambda: [(np.geomspace(lo, hi, 515) * np.resize([1, -1], 515)).astype(dtype)]


def put(x, index, value):
    x[index] = value
    return x


# NaN and infinity
def softmax(x):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    return e / np.sum(e, axis=1, keepdims=True)


def masked_rows():
    return [put(put(rand(4, N), np.s_[1, :40], -inf), 2, -inf)]


case("max_nan", lambda x: (x.max(), x.min()), lambda: [put(rand(N), 37, nan)])
case("argmax_first_nan", lambda x: (x.argmax(), x.argmin()), lambda: [put(rand(N), [21, 50], nan)])
case("argmax_ties", lambda x: np.argmax(x, axis=1), lambda: [rand(9, 515, dtype=i32, hi=4)])
case("maximum_nan", lambda x, y: np.maximum(x, y), pairs(f32, [nan, 1, -inf], [nan, 2, inf]))
case("sign_nan_and_zero", lambda x: np.sign(x), one(f32, EDGES))
case("softmax_masked_rows", softmax, masked_rows, ulps=SUMMED)
case("softmax_huge_scale", lambda x: softmax(x * 1.7e14), some(4, N))

# Algebra that holds for reals and fails for floats
case("times_zero_minus_self", lambda x: (x * 0, x - x, x / x), one(f64, EDGES))
case("signed_zero_add", lambda x: (x + 0.0, 0.0 - x, -x), one(f64, EDGES))
case("signed_zero_rounding", lambda x: (np.ceil(x), np.rint(x)), one(f64, [-0.3, -0.0, 0.5, 2.5]))
case("no_reassociation", lambda x: (x + 1e16) - 1e16, some(N, dtype=f64))
case("no_fused_multiply_add", lambda x, y: np.sqrt(x * x - y * y), lambda: [rand(N), rand(N)])
case("subnormals", lambda x: (x * 2, x > 0, np.log(x)), one(f32, [1e-45, 1e-40, 1e-38]))
case("float_mod", lambda x, y: x % y, pairs(f64, [5.5, -6, 1e18, -1e-20], [3, -3, 0.1, inf]))

# Elementary functions
case("trig_large_argument", lambda x: (np.sin(x), np.cos(x)), spread(f32, 1e5, 1e38))
case("tanh_small_and_large", lambda x: np.tanh(x), spread(f32, 1e-20, 1e3))
case("expm1_small", lambda x: np.expm1(x), spread(f32, 1e-20, 1))
case("log1p_small", lambda x: np.log1p(x), spread(f64, 1e-30, 0.9))
case("sinh_near_overflow", lambda x: np.sinh(x), one(f32, [1e-10, 30.3, 88.9, -89.3, 90]))
case("power_edges", lambda x, y: x**y, pairs(f64, [*EDGES, 1, -1], [0, -1, 3, 2.5, inf, nan]))

# Integers
case("int_floor_divide_signs", lambda x, y: (x // y, x % y), pairs(i32, [7, -7, 0], [2, -2, 7]))
case("int_divide_by_zero", lambda x, y: (x // y, x % y), pairs(i32, [7, -7, 0], [0, 3]))
case("int_min_over_minus_one", lambda x, y: (x // y, x % y), pairs(i32, [MIN32, 5], [-1, 2]))
case("int8_wraps_midway", lambda x: (x * x) // 3, one(i8, [100, -128, 12, 5]))
case("int_power_wraps", lambda x, y: x**y, pairs(i64, [2, 3, -3, 0], [0, 39, 64, 70]))
case("int_negative_power_raises", lambda x, y: x**y, pairs(i64, [2, 10], [2, -1]))
case("shift_past_width", lambda x, y: (x << y, x >> y), pairs(i64, [1000, -9], [3, 63, 64, 70]))
case("int64_beyond_float", lambda x: (x // 3, x.max()), one(i64, [2**62 + 1, 2**53 + 1, 2**62]))
case("small_int_sum_widens", lambda x: (x.sum(), np.cumsum(x)), one(u8, [255, 200]))

# Promotion and casts
case("weak_python_scalars", lambda x: x * 0.1 + 1, some(N))
case("python_int_out_of_range_raises", lambda x: x + 300, one(u8, [1, 250]))
case("int32_plus_float32", lambda x, y: x + y, lambda: [tile(i32, [2**24 + 1]), rand(N)])
case("int_true_divide", lambda x, y: x / y, pairs(i32, [1, MAX32, 0], [3, 0]))
case("bool_arithmetic", lambda x, y: (x + y, x * y, ~x), pairs(bool, [0, 1], [0, 1]))
case("narrowing_casts", lambda x: x.astype(np.int8).astype(np.int32), one(i32, [300, -129, 128]))
case("float_to_bool", lambda x: x.astype(np.bool_), one(f32, [*EDGES, 0.25]))
case("float16_round_trip", lambda x: x.astype(np.float16).astype(np.float32), some(N), ulps=EXACT)
case("float16_overflows_midway", lambda x: (x * x) / x, one(f16, [300, 1e-4, 3]), ulps=EXACT)


# Reductions
def count_mod_256(x):
    """More than 2**31 elements: 2 GB for a compiler that materializes the broadcast."""
    return np.broadcast_to(x, (2**15 + 1, x.size)).sum(dtype=np.uint8)


case("sum_float32_drift", lambda x: x.sum(), lambda: [np.full(3_000_001, 0.1, f32)], ulps=SUMMED)
case("mean_float32_drift", lambda x: x.mean(), some(3_000_001), ulps=SUMMED)
case("sum_float16", lambda x: x.sum(), some(6000, dtype=f16), ulps=SUMMED)
case("matmul_float32", lambda x, y: x @ y, lambda: [rand(17, 515), rand(515, 9)], ulps=SUMMED)
case("sum_length_one_axis", lambda x: (x.sum(axis=0), x.T.sum(axis=1)), some(1, N))
case("count_past_int32", count_mod_256, lambda: [np.ones(2**16 + 1, u8)])


# Shapes and memory layouts
def unaligned():
    return [put(np.zeros(4 * N + 1, u8)[1:].view(f32), ..., rand(N))]


case("empty_reductions", lambda x: (x.sum(axis=0), x.sum(axis=1), x.mean()), some(0, 3))
case("empty_max_raises", lambda x: x.max(), some(0))
case("zero_dimensional", lambda x: x * x, some())
case("shape_mismatch_raises", lambda x, y: x + y, lambda: [rand(3), rand(4)])
case("negative_strides", lambda x: x * x, lambda: [rand(9, N, 2)[::-1, ::-2, 0]])
case("broadcast_input", lambda x: x * x, lambda: [np.broadcast_to(rand(N), (5, N))])
case("unaligned_input", lambda x: x * x, unaligned)
case("big_endian_input", lambda x: x * x, some(N, dtype=">f4"))


# Sorting, gathering and scattering
def scatter(x, i, v):
    x[i] = v


def bump(x, i):
    x[i] += 1


def add_at(x, i, v):
    np.add.at(x, i, v)


def duplicates():
    return [np.zeros(5, i64), rand(N, dtype=i64, lo=0, hi=5), np.arange(N)]


case("sort_nan_last", lambda x: np.sort(x), one(f32, [3, nan, -inf, -nan, 1, inf]))
case("argsort_stable", lambda x: np.argsort(x, kind="stable"), one(f32, [0.0, 1, -0.0, nan, 1]))
case("gather_negative", lambda x, i: x[i], lambda: [rand(N), np.array([-1, 0, -N])])
case("gather_out_of_bounds_raises", lambda x, i: x[i], lambda: [rand(N)[:9], np.array([0, 9])])
case("boolean_mask", lambda x: x[x > 1], some(N), some(N, seed=1))
case("scatter_last_wins", scatter, duplicates)
case("scatter_increments_once", bump, lambda: duplicates()[:2])
case("add_at_accumulates", add_at, duplicates)


# Mutation and aliasing


def add_previous(x):
    x[1:] += x[:-1]


def write_then_read(x, y):
    x *= 2
    return x + y


def write_through_view(x):
    y = x + x
    before = y * y
    y[::2][1:] = 0
    return before, y


def add_in_place(x, y):
    x += y


def overlapping():
    x = rand(N)
    return [x[1:], x[:-1]]


case("inplace_shifted", add_previous, some(N))
case("arguments_overlap", write_then_read, overlapping)
case("write_through_view", write_through_view, some(N))
case("inplace_unsafe_cast_raises", add_in_place, lambda: [np.arange(N), rand(N)])
case("read_only_input_raises", add_in_place, lambda: [np.frombuffer(rand(N).tobytes(), f32), 1.0])
case("slice_is_a_view", lambda x: x[1::2], some(N))

# Calling one compiled function again after something changed
SCALE = 2.0


def with_scale(value):
    def build():
        global SCALE
        SCALE = value
        return [rand(N, dtype=f64)]

    return build


def closure_case():
    weights = np.ones(N)

    def with_weights(value):
        def build():
            weights[:] = value
            return [rand(N, dtype=f64)]

        return build

    return lambda x: x * weights, with_weights(2), with_weights(3)


def with_scalars(*values):
    return [lambda v=v: [np.arange(1, N), v] for v in values]


case("global_rebound", lambda x: x * SCALE, with_scale(2.0), with_scale(3.0))
case("closure_array_mutated", *closure_case())
case("scalar_argument_changes", lambda x, s: x * s, *with_scalars(1, 1.0, True, 0.0, -0.0, 2.5))
case("shape_changes", lambda x: x / x.shape[0], *[some(n, dtype=f64) for n in (8, N, 1, 0, 9)])
case("strides_change", lambda x: x * x, some(9, 9), lambda: [rand(9, 9).T])
case("branch_on_data", lambda x: x + x if x[0] > 0 else -x, some(N), some(N, lo=-2, hi=-1))


def _outcome(fn, args):
    """The outputs as a list of arrays, or the exception raised."""
    try:
        out = fn(*args)
        outs = () if out is None else out if isinstance(out, tuple | list) else (out,)
        return [np.asarray(o) for o in outs]
    except Exception as error:
        return error


def _widen(x):
    return x.astype(np.longdouble if x.dtype == f64 else f64)


def _ulps(x, reference, dtype):
    """Distance in units of dtype's last place; zero where the reference is not finite."""
    unit = np.spacing(np.abs(reference).astype(dtype))
    return np.where(np.isfinite(reference), np.abs(_widen(x) - reference) / unit, 0)


def _differs(got, want, ulps, wide=None):
    """How two arrays of one shape differ in value, whatever their dtypes, or None."""
    if got.dtype == want.dtype and got.tobytes() == want.tobytes():
        return None
    note = ""
    if got.dtype.kind == want.dtype.kind == "f":
        coarser = min(got.dtype, want.dtype, key=lambda d: d.itemsize)
        if wide is None:
            error = _ulps(got, want, coarser)
        else:
            error, ulps = _ulps(got, wide, coarser), FEW * max(1, _ulps(want, wide, coarser).max())
        special = ~np.isfinite(want) | ~np.isfinite(got) | ((want == 0) & (got == 0))
        same = (got == want) & (np.signbit(got) == np.signbit(want))
        bad = np.where(special, ~(same | (np.isnan(got) & np.isnan(want))), error > ulps)
        if (bad & ~special).any():
            note = f", worst {error[bad & ~special].max():.3g} ULP (limit {ulps:.3g})"
    else:
        bad = np.asarray(got.astype(object) != want.astype(object))
    if not bad.any():
        return None
    i = int(np.argmax(bad))
    return f"{bad.sum()}/{bad.size} differ, [{i}] is {got.flat[i]!s}, not {want.flat[i]!s}{note}"


def _check_call(compiled, fn, build, ulps):
    want_args, got_args = build(), build()
    want, got = _outcome(fn, want_args), _outcome(compiled, got_args)
    if isinstance(got, Exception):
        # NumPy raises private subclasses; the built-in class is what a caller can rely on.
        kind = next(c for c in type(want).__mro__ if c.__module__ == "builtins")
        if not isinstance(got, kind):
            return f"raised: {type(got).__name__}: {' '.join(str(got).split())[:160]}"
        want = got = []
    elif isinstance(want, Exception):
        return f"no-error: NumPy raises {type(want).__name__}"
    if (shapes := [g.shape for g in got]) != [w.shape for w in want]:
        return f"shape: {shapes}, not {[w.shape for w in want]}"
    wide = [None] * len(want)
    if ulps is SUMMED:
        wide = _outcome(fn, [_widen(a) for a in build()])
    for k, (g, w, reference) in enumerate(zip(got, want, wide, strict=True)):
        if why := _differs(g, w, ulps, reference):
            return f"value: output {k}: {why}"
    for k, (g, w) in enumerate(zip(got_args, want_args, strict=True)):
        if isinstance(w, np.ndarray) and (why := _differs(g, w, EXACT)):
            return f"input: argument {k} afterwards: {why}"
    for k, (g, w) in enumerate(zip(got, want, strict=True)):
        if g.dtype != w.dtype:
            return f"dtype: output {k} is {g.dtype}, not {w.dtype}"
        shared = any(np.may_share_memory(g, a) for a in got_args)
        if shared != any(np.may_share_memory(w, a) for a in want_args):
            return f"alias: output {k} is {'a view' if shared else 'a copy'}, unlike NumPy's"
    return None


def check(jit: Callable, name: str) -> str | None:
    """None if jit(fn) behaves as fn does on every call of the case, else the reason why not."""
    fn, build = CASES[name]
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        compiled = jit(fn)
        mild = None  # must not hide wrong values in a later call
        for call, builder in enumerate((build, *LATER[name]), 1):
            if why := _check_call(compiled, fn, builder, ULPS[name]):
                why += f" (call {call})" if call > 1 else ""
                if not why.startswith(("dtype", "alias")):
                    return why
                mild = mild or why
    return mild
