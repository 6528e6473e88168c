"""What the conformance cases leave out: run-time control flow, options and symbolic sizes."""

import numpy as np
import pytest

import canela
from tests.frontends.onnx.models import agrees, normal, parse


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize("other", ["Neg(x)", "Concat<axis = 0>(x, x)"])
def test_a_branch_on_data_compiles_once(other):
    proto = parse(
        f"""g (float[2,3] x) => (float[n,3] y) {{
            total = ReduceSum<keepdims = 0>(x)
            c = Greater(total, zero)
            y = If(c) <then_branch = t () => (float[] r) {{ r = Exp(x) }},
                       else_branch = e () => (float[] s) {{ s = {other} }}>
        }}""",
        zero=np.float32(0),
    )
    assert agrees(proto, {"x": normal(2, 3)}, {"x": -normal(2, 3)}).compilations == 1


def test_a_loop_stacks_as_many_rows_as_it_runs():
    proto = parse(
        """g (float[2] x) => (float[2] y, float[n,2] rows) {
            y, rows = Loop(most, yes, x) <body = b (int64 i, bool c, float[2] v)
                    => (bool again, float[2] next, float[2] row) {
                next = Add(v, v)
                top = ReduceMax<keepdims = 0>(next)
                again = Less(top, bound)
                row = Neg(v)
            }>
        }""",
        most=np.int64(9),
        yes=np.True_,
        bound=np.float32(100),
    )
    calls = [{"x": np.float32([1, top])} for top in (3, 70, -1)]
    assert agrees(proto, *calls).compilations == 1


def test_a_loop_whose_state_grows_is_unrolled():
    proto = parse(
        """g (float[2] x, int64 n) => (float[m] y, float[k] z) {
            none = SequenceEmpty()
            y, all = Loop(n, "", x, none) <body = b (int64 i, bool c, float[] v, seq(float[]) s)
                    => (bool again, float[] next, seq(float[]) more) {
                again = Identity(c)
                next = Concat<axis = 0>(v, x)
                more = SequenceInsert(s, v)
            }>
            z = ConcatFromSequence<axis = 0>(all)
        }"""
    )
    agrees(proto, *({"x": normal(2), "n": np.array(n)} for n in (1, 3)))


@pytest.mark.parametrize(
    ("layer", "gates"),
    [
        ('RNN<activations = ["Relu", "LeakyRelu"], activation_alpha = [0.3], ', 1),
        ("GRU<linear_before_reset = 1, ", 3),
        ("GRU<", 3),
        ("LSTM<clip = 0.8, ", 4),
    ],
)
def test_recurrent_layers_honour_lengths_in_both_directions(layer, gates):
    proto = parse(
        f"""g (float[t,3,4] x, int32[3] lengths) => (float[] y, float[] last) {{
            y, last = {layer} hidden_size = 5, direction = "bidirectional">(x, w, r, b, lengths)
        }}""",
        w=normal(2, gates * 5, 4),
        r=normal(2, gates * 5, 5) / 2,
        b=normal(2, gates * 10),
    )
    agrees(proto, *({"x": normal(t, 3, 4), "lengths": np.int32([t, 1, 2])} for t in (3, 6)))


@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("Softmax<axis = 1>(x)", 11),
        ("Hardmax<axis = 2>(x)", 11),
        ("Clip<min = -0.5>(x)", 7),
        ("Slice<starts = [-2, 1], ends = [9223372036854775807, -1], axes = [2, 3]>(x)", 9),
        ("Pad<pads = [0, 0, 1, -1, 0, 0, 0, 2], value = 1.5>(x)", 7),
        ('Pad<pads = [0, 0, 1, 2, 0, 0, 2, 0], mode = "reflect">(x)', 7),
        ('Upsample<scales = [1.0, 1.0, 2.0, 1.5], mode = "linear">(x)', 7),
        ("Resize(x, scales)", 10),
        ('Resize<mode = "cubic">(x, "", scales)', 18),
        ("MaxPool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)", 12),
        ("LpPool<kernel_shape = [2, 3], p = 3>(x)", 11),
        ('Conv<auto_pad = "SAME_LOWER", strides = [2, 1]>(x, w)', 11),
        ("ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1]>(x, w)", 11),
        ("Tile(x, repeats)", 13),
    ],
)
def test_old_opsets_and_symbolic_sizes(node, opset):
    proto = parse(
        f"g (float[1,2,h,v] x) => (float[] y) {{ y = {node} }}",
        opset,
        scales=np.float32([1, 1, 2, 0.5]),
        w=normal(2, 2, 3, 2),
        repeats=ints(2, 1, 1, 3),
    )
    calls = [{"x": normal(1, 2, h, v)} for h, v in [(4, 6), (5, 8), (8, 10)]]
    assert agrees(proto, *calls).compilations == 1


@pytest.mark.parametrize("length", [12, 1200, 1031])
def test_fourier_transforms_are_numpys(length):
    proto = parse("g (float[2,n,2] x) => (float[2,n,2] y) { y = DFT(x) }")
    x = normal(2, length, 2)
    got, want = canela.onnx.load(proto)(x=x)["y"], np.fft.fft(x.astype(float) @ [1, 1j])
    np.testing.assert_allclose(got @ [1, 1j], want, 0, 1e-5 * np.abs(want).max())


def test_determinants_pivot():
    x = normal(3, 5, 5)
    x[0, 0, 0], x[1, :, 2] = 0, 0
    model = canela.onnx.load(parse("g (float[3,5,5] x) => (float[3] y) { y = Det(x) }"))
    np.testing.assert_allclose(model(x=x)["y"], np.linalg.det(x.astype(float)), 1e-5)


def test_random_operators_draw_afresh_from_their_distributions():
    proto = parse(
        """g (float[9000] x) => (float[] a, float[] b, float[] c, float[] d, int32[] e) {
            a = RandomNormalLike<mean = 3.0, scale = 2.0, seed = 1.0>(x)
            b = RandomUniform<shape = [9000], low = -1.0, seed = 2.0>()
            c = Bernoulli<seed = 3.0>(x)
            d = Dropout<seed = 4>(x, ratio, yes)
            e = Multinomial<sample_size = 9000, seed = 5.0>(odds)
        }""",
        ratio=np.float32(0.75),
        yes=np.True_,
        odds=np.log(np.float32([[1, 4]])),
    )
    model, x = canela.onnx.load(proto), np.full(9000, 0.2, np.float32)
    first, second, again = model(x=x), model(x=x), canela.onnx.load(proto)(x=x)
    moments = [(3, 2), (0, 3**-0.5), (0.2, 0.4), (0.2, 0.2 * 3**0.5), (0.8, 0.4)]
    for (name, drawn), (mean, deviation) in zip(first.items(), moments, strict=True):
        assert abs(drawn.mean() - mean) < 4 * deviation / 9000**0.5
        assert drawn.std() == pytest.approx(deviation, 0.05)
        assert not np.array_equal(drawn, second[name])
        np.testing.assert_array_equal(drawn, again[name])


def test_a_split_into_a_sequence_may_drop_its_axis():
    text = """g (float[3, 2] x, int64 at) => (float[2] y) {
        rows = SplitToSequence<keepdims=0>(x) y = SequenceAt(rows, at) }"""
    agrees(parse(text), {"x": normal(3, 2), "at": np.array(1)})
