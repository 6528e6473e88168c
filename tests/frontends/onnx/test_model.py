import numpy as np
import onnx
import pytest

import canela
from canela.onnx import InputError, ModelError
from tests.frontends.onnx.models import agrees, normal, parse

NEGATE = "g (float[n,3] x) => (float[n,3] y) { y = Neg(x) }"


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": normal(2, 3)}, "there is no input 'z'.* takes 'x'"),
        ({}, "input 'x' is missing"),
        ({"x": np.zeros((2, 3))}, "input 'x' is float64, but the model takes float32"),
        ({"x": normal(3)}, "input 'x' has rank 1, but the model takes rank 2"),
        ({"x": normal(2, 4)}, r"input 'x' has shape \[2, 4\]"),
        ({"x": [[1.0], []]}, "input 'x' is not an array"),
    ],
)
def test_a_wrong_input_is_named(inputs, message):
    model = canela.onnx.load(parse(NEGATE))
    model(x=normal(2, 3))
    with pytest.raises(InputError, match=message):
        model(**inputs)


def test_any_layout_runs_in_one_program():
    model, x = canela.onnx.load(parse(NEGATE)), normal(3, 3)
    for given in (x, x.T, x[::-1], x.astype(">f4"), x.tolist()):
        np.testing.assert_array_equal(model(x=given)["y"], -np.asarray(given))
    assert model.compilations == 1


def test_an_initialiser_that_is_an_input_is_its_default():
    proto = parse("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }", w=normal(2))
    x = normal(2, seed=1)
    agrees(proto, {"x": x}, {"x": x, "w": x}, {"x": x})


def test_shape_arithmetic_stays_symbolic():
    proto = parse(
        """g (float[b,n,8] x) => (float[b,n,8] y, int64[2] lead) {
            shape = Shape(x)
            lead = Slice(shape, zero, two)
            count = Gather(shape, one)
            heads = Concat<axis = 0>(lead, two, any)
            split = Reshape(x, heads)
            q = Transpose<perm = [0, 2, 1, 3]>(split)
            k = Transpose<perm = [0, 2, 3, 1]>(split)
            scores = MatMul(q, k)
            p = Softmax(scores)
            nan = IsNaN(p)
            safe = Where(nan, nothing, p)
            mixed = MatMul(safe, q)
            back = Transpose<perm = [0, 2, 1, 3]>(mixed)
            joined = Reshape(back, shape)
            positions = Slice(table, zero, count)
            y = Add(joined, positions)
        }""",
        zero=ints(0),
        one=ints(1),
        two=ints(2),
        any=ints(-1),
        nothing=np.float32(0),
        table=normal(64, 8),
    )
    shapes = np.random.default_rng(0).integers(1, (5, 40), (30, 2))
    shapes[:3] = (1, 1), (1, 9), (3, 1)
    assert agrees(proto, *({"x": normal(b, n, 8)} for b, n in shapes)).compilations == 1


def test_inputs_that_carry_shapes_are_specialised_by_value():
    proto = parse("g (float[12] x, int64[2] s) => (float[a,b] y) { y = Reshape(x, s) }")
    calls = [{"x": normal(12), "s": ints(*s)} for s in [(3, 4), (2, -1), (3, 4)]]
    assert agrees(proto, *calls).compilations == 2


def test_sizes_may_depend_on_data():
    proto = parse(
        """g (float[4,5] x) => (float[n] y, float[m,5] z) {
            above = Greater(x, level)
            places = NonZero(above)
            rows = Transpose(places)
            y = GatherND(x, rows)
            flags = Cast<to = 7>(above)
            count = ReduceSum<keepdims = 0>(flags)
            end = Unsqueeze(count, zero)
            z = Slice(x, zero, end)
        }""",
        level=np.float32(1),
        zero=ints(0),
    )
    calls = [{"x": normal(4, 5) * scale} for scale in (1, 0, 9)]
    assert agrees(proto, *calls).compilations == 1


def test_local_functions_take_attributes_and_nodes_may_come_in_any_order():
    proto = parse("""g (float[3] x) => (float[3] y) { a = local.Leak<slope = 0.25>(x)  y = Neg(a) }
        <domain: "local", opset_import: ["" : 18]>
        Leak <slope> (u) => (v) { v = LeakyRelu<alpha: float = @slope>(u) }""")
    proto.graph.node.reverse()
    x = np.array([-4, 0, 2], np.float32)
    np.testing.assert_array_equal(canela.onnx.load(proto)(x=x)["y"], [1, 0, -2])


def test_a_function_that_calls_itself_is_refused():
    proto = parse("""g (float[3] x) => (float[3] y) { y = local.F(x) }
        <domain: "local", opset_import: ["local" : 1]> F (u) => (v) { v = local.F(u) }""")
    with pytest.raises(canela.LimitError, match="deep"):
        canela.onnx.load(proto)(x=normal(3))


def test_an_index_out_of_range_raises():
    model = canela.onnx.load(
        parse("g (int64[2] i) => (float[2] y) { y = Gather(w, i) }", w=normal(5))
    )
    with pytest.raises(IndexError, match="index 5 is out of bounds"):
        model(i=ints(0, 5))


def test_operands_that_do_not_fit_name_the_node():
    proto = parse("g (float[2,3] x) => (float[2,3] y) { [layer] y = MatMul(x, x) }")
    with pytest.raises(ModelError, match=r"MatMul node layer: shapes .* not aligned"):
        canela.onnx.load(proto)(x=normal(2, 3))


def test_an_absurd_result_is_refused():
    proto = parse("g () => (float[a,b] y) { y = ConstantOfShape(s) }", s=ints(1 << 30, 1 << 30))
    with pytest.raises(canela.LimitError, match="too large"):
        canela.onnx.load(proto)()


def test_names_never_reach_generated_code():
    proto, name = parse(NEGATE), 'x"\n}\ndefine void @intruder() {'
    proto.graph.input[0].name = proto.graph.node[0].input[0] = proto.graph.node[0].name = name
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    model = canela.onnx.load(proto)
    for rows in (2, 3):
        x = normal(rows, 3)
        np.testing.assert_array_equal(model(**{name: x})["y"], -x)
        assert "@intruder" not in model.compile(**{name: x}).source


def test_the_backend_runs_one_node():
    x = normal(4)
    (y,) = canela.onnx.backend.run_node(onnx.helper.make_node("Abs", ["x"], ["y"]), [x])
    np.testing.assert_array_equal(y, np.abs(x))
