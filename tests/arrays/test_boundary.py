"""What crosses a call: layouts, aliasing, writes, views, numbers and symbolic sizes."""

import gc
import math
import weakref

import numpy as np
import pytest

import canela
from canela.arrays.boundary.trace import Trace
from canela.arrays.values import context
from tests.arrays.agreement import arrays, assert_agrees, sample


def programs_for(function, builders):
    return assert_agrees(function, *builders).compilations


def test_the_plain_case_adds_no_python():
    with Trace() as trace:
        x = trace.lift("x", sample((3, 4)))
        boundary = trace.finish([x + 1, x * 2])
    assert boundary.arguments == trace.parameters and not trace.script.after


def test_results_have_numpys_layout_and_aliasing():
    def function(x):
        y = x.T * 2
        return x, x[1:, ::-1], x.T.reshape(-1), x.reshape(-1), y, y, y[0], y.reshape(-1), x[0, 0]

    assert_agrees(function, arrays((3, 4)), arrays((5, 6)), lambda: [sample((4, 3)).T])


def test_a_returned_view_keeps_its_base_alive():
    x = np.arange(6.0)
    reference, view = weakref.ref(x), canela.jit(lambda x: x[::-2])(x)
    del x
    gc.collect()
    assert reference() is not None
    np.testing.assert_array_equal(view, [5, 3, 1])
    del view
    gc.collect()
    assert reference() is None


def write_both(x, y):
    x += y
    y *= 2
    return x - y


def sharing(first, second, dtype=float):
    def build():
        base = sample((6, 6), dtype)
        return [first(base), second(base)]

    return build


def test_aliasing_may_change_from_call_to_call():
    assert_agrees(
        write_both,
        arrays((6, 6), (6, 6)),
        sharing(lambda b: b, lambda b: b),
        sharing(lambda b: b, lambda b: b.T),
        arrays((6, 6), (6, 6)),
        sharing(lambda b: b[1:], lambda b: b[:-1]),
        sharing(lambda b: b[:-1], lambda b: b[1:]),
        arrays((5, 6), (5, 6)),
        sharing(lambda b: b[:, 0], lambda b: b[:, 1]),
        sharing(lambda b: b.real, lambda b: b.imag, complex),
    )


def test_columns_of_one_matrix_share_a_program():
    builders = [sharing(lambda b: b[:2, 0], lambda b, k=k: b[:2, k]) for k in range(1, 6)]
    assert programs_for(write_both, builders) == 1


def test_fields_of_one_record_array_are_written_back():
    def build():
        records = np.ones(9, [("a", "f8"), ("b", "f4"), ("c", "u1")])
        return [records["a"], records["b"]]

    assert_agrees(write_both, build, lambda: [sample(9, ">f8"), sample(9, ">f4")])


def test_overlap_at_different_item_sizes_is_refused_and_nothing_is_written():
    x = np.ones(8)
    with pytest.raises(canela.UnsupportedError, match="overlaps"):
        canela.jit(write_both)(x, x.view(np.float32)[:8])
    assert (x == 1).all()


def test_writes_before_an_error_land_and_later_ones_do_not():
    def function(x, i, y):
        x += 1
        x[0] = x[i][0]
        x += y
        x *= 3

    cases = ((1, 4), (9, 4), (1, 3))
    assert_agrees(
        function, *(lambda i=i, n=n: [sample(4), np.array([i]), sample(n)] for i, n in cases)
    )


def test_a_refusal_leaves_the_arguments_untouched():
    def function(x):
        x += 1
        return {1.0: x}[x[0]]

    x = np.zeros(3)
    with pytest.raises(canela.TracingError):
        canela.jit(function)(x)
    assert not x.any()


def test_a_view_as_another_type_of_the_same_size():
    def function(x):
        bits = x.view(np.uint32)
        bits ^= np.uint32(1 << 31)
        return bits[1:], (x > 0).view(np.uint8) + 1

    assert_agrees(function, arrays(9, dtype=np.float32))


def test_a_view_as_a_type_of_another_size():
    def function(image, z):
        pixels = image.view(np.uint32)
        pixels[1:] += 257
        z.view(np.float32)[1::2] *= -1
        copy = z + 1
        return pixels[::2], copy, copy.view(np.uint16), z[::2].view(np.int64) + 0, z[1:].view("c16")

    sizes = (5, 7, 9, 4)
    builders = [lambda n=n: [sample((n, 3, 4), np.uint8), sample(n, np.complex64)] for n in sizes]
    assert_agrees(function, *builders)


def test_many_shapes_need_few_programs():
    def function(x):
        half = len(x) // 2
        x[1:-1, 0] = x[2:, -1] - x[:-2, 1]
        return x[:half] / math.sqrt(x.shape[1]), x[::2, 1:].T + 1, x.reshape(-1)[3:] / x.size

    shapes = [(rows, columns) for rows in range(6, 26) for columns in range(31, 56)]
    assert programs_for(function, [arrays(shape) for shape in shapes]) <= 3


def test_views_of_many_widths_need_few_programs():
    builders = [lambda n=n: [sample((n, n + 7))[1:, 2:-1]] for n in range(5, 30)]
    assert programs_for(lambda x: x * 2, builders) <= 2


def test_python_floats_keep_pythons_arithmetic_and_one_program():
    def function(x, rate):
        decay = math.exp(-rate) if rate > 0 else 1.0
        return x * (1 - rate**3) + decay / rate, rate * 2, round(rate * 10)

    builders = [lambda r=r: [sample(5, np.float32), r] for r in (0.1, 0.2, 7.0, 1e-3)]
    assert programs_for(function, builders) == 1
    assert_agrees(function, *(lambda r=r: [sample(5), r] for r in (0.1, -1.0, 0.0, math.nan)))


def test_a_specialised_float_is_guarded_by_its_bits():
    values = (0.0, -0.0, math.nan, 1.5, math.nan)
    assert_agrees(lambda x, s: x * float(f"{s}"), *(lambda s=s: [sample(3), s] for s in values))


def test_many_derived_floats():
    def function(x, step):
        time = 0.0
        for _ in range(20):
            time += step
            x = x + time
        return x

    assert_agrees(function, lambda: [sample(3), 0.1], lambda: [sample(3), 0.3])


def test_a_varying_int_has_pythons_range():
    def function(x, n):
        return x + n, x[:n], x < n, n * n * n * n % 1000, (n * 6364136223846793005) >> 60, n / 3

    values = (1, 2, 3, 100, -2, 127, 128, 2_000_000)
    assert_agrees(function, *(lambda n=n: [sample(9, np.int8), n] for n in values))


def test_what_depends_on_no_input_is_known_while_tracing():
    def function(x):
        total = x[0] * int(np.multiply.reduce(np.array(x.shape)))
        for i in np.arange(3):
            if np.sqrt(i + len(x)) > 2.3:
                total += x[i]
        return total

    assert_agrees(function, arrays((4, 2)), arrays((5, 3)), arrays((9, 2)))


def test_builtins_see_through_traced_values():
    def function(x, s):
        kinds = isinstance(x, np.ndarray), isinstance(x[0], np.floating), type(s) is float
        numbers = float(x[0]), int(x[1]), x[2].item() / 2, math.hypot(x[0], s), max(x[0], x[1])
        return x * sum(kinds), *numbers

    assert_agrees(function, lambda: [sample(3, np.float32), 2.0], ulps=2)


def test_numbers_read_from_arrays_behave_as_pythons():
    def function(x):
        a, b = x.tolist()
        return (a > 0) + (b > 0), a < b, (a > 0) & (b > 0), -(a > 0), a // b, a / b, a * b

    assert_agrees(function, *(lambda v=v: [np.array(v)] for v in ([3, 2], [-7, 2], [1, 0])))
    with pytest.raises(OverflowError, match="64 bits"):
        canela.jit(function)(np.array([2**40, 2**40]))


def test_text_made_from_sizes_is_this_calls():
    assert_agrees(lambda x: x * len(f"{x.shape}"), arrays(3), arrays(4), arrays(100))


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (np.ma.masked_array([1.0]), "MaskedArray"),
        (np.ones((2, 2)).view(np.matrix), "matrix"),
        (np.array([None]), "object"),
        (np.array(["a"]), "string"),
    ],
)
def test_other_kinds_of_array_are_refused_by_name(value, name):
    with pytest.raises(canela.UnsupportedError, match=name):
        canela.jit(lambda x: x + x)(value)


def test_an_escaped_value_raises():
    with Trace() as trace:
        x = trace.lift("x", np.ones(3))
        with pytest.raises(canela.TracingError, match="plain ndarray"):
            np.asarray(x)
    with pytest.raises(canela.TracingError, match="no contents outside"):
        x + 1
    with Trace(), pytest.raises(canela.TracingError, match="no contents outside"):
        x + 1


def test_a_long_trace_is_not_recursive_and_an_endless_one_is_refused(monkeypatch):
    monkeypatch.setattr(context, "OPERATION_LIMIT", 5000)
    with Trace() as trace:
        x = trace.lift("x", np.ones(3))
        with pytest.raises(canela.LimitError, match="needs no unrolling"):
            while True:
                x = x + 1
        assert len(trace.finish([x]).graph.nodes) > 5000
