"""The numbers of pandas' and xarray's arrays compile, and so do fields of structured arrays."""

import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_array_equal

import canela
from tests.capture.twins import assert_twins

X = np.arange(6.0)
LABELLED = {
    "series": lambda k: pd.Series(X + k, index=list("abcdef")),
    "index": lambda k: pd.Index(X + k),
    "frame": lambda k: pd.DataFrame(X.reshape(3, 2) + k, columns=["a", "b"]),
    "mixed frame": lambda k: pd.DataFrame({"a": X + k, "b": np.arange(6)}),
    "data array": lambda k: xarray.DataArray(X.reshape(2, 3) + k, dims=["y", "x"]),
}


@pytest.mark.parametrize("kind", LABELLED)
def test_their_numbers_are_fetched_on_each_call(kind):
    def function(a):
        return a.values * 2 + a.to_numpy() - np.asarray(a, np.float32) / len(a), a.shape

    jitted = canela.jit(function)
    for k in range(3):
        (got, shape), (want, _) = jitted(a := LABELLED[kind](k)), function(a)
        assert_array_equal(got, want, strict=True)
        assert shape == a.shape
    assert jitted.compilations == 1


def test_a_write_reaches_a_view_and_not_a_copy():
    def function(a):
        first, second = a.to_numpy(), a.to_numpy()
        first += 1
        return second * 1

    for kind in ("data array", "mixed frame"):
        plain, other = LABELLED[kind](0), LABELLED[kind](0)
        assert_array_equal(canela.jit(function)(other), function(plain))
        assert_array_equal(other.values, plain.values)


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda a: a["a"].values * 2, "frame"),
        (lambda a: a.b.values * 2, "mixed frame"),
        (lambda a: (a + a[::-1]).values, "series"),
        (lambda a: (X + a).values, "series"),
        (lambda a: a.mean("x").values, "data array"),
        (lambda a: a.chunk().values * 2, "data array"),
    ],
)
def test_their_labels_run_in_python(lenient, function, kind):
    with pytest.warns(canela.FallbackWarning):
        assert_array_equal(canela.jit(function)(LABELLED[kind](0)), function(LABELLED[kind](0)))


def particles(count=5, align=False):
    fields = [("id", "i2"), ("x", "f8"), ("v", "f8"), ("at", "f4", 2), ("tag", "U2")]
    a = np.zeros(count, np.dtype([*fields, ("inner", [("m", "f8")])], align=align))
    a["id"], a["x"], a["v"], a["inner"]["m"] = np.arange(count), np.arange(count) / 2, 3, 7
    return a


def moved(a):
    a["x"] += a["v"] * 0.5
    a["at"][:, 1] = a["x"] * a["inner"]["m"]
    return a["x"].sum() / len(a), a.shape, a.dtype.names


def by_rows(a):
    for k in range(1, len(a)):
        a[k]["x"] += a[k - 1]["x"]
    a[1:]["v"] = -1
    return a[::2]["at"] + 1


def selected(a):
    far = a[a["x"] > 0.5]
    a["id"] = 9
    far["v"] += 1
    return far["id"] * far["v"]


def by_attribute(a):
    a.x += a.v
    return a.x * a.id


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("function", [moved, by_rows, selected, by_attribute])
def test_fields_compile(function, align):
    jitted = canela.jit(function)
    for count in (5, 7):
        plain, other = (particles(count, align) for _ in range(2))
        if function is by_attribute:
            plain, other = plain.view(np.recarray), other.view(np.recarray)
        np.testing.assert_equal(jitted(other), function(plain))
        assert_array_equal(other, plain)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.sort(a, order="x")["id"],
        lambda a: a[1:] == a[:-1],
        lambda a: isinstance(a[0], np.void),
        lambda a: a[1:],
        lambda a: a["tag"],
        lambda a: [p["x"] for p in a],
    ],
)
def test_whole_records_run_in_python(lenient, function):
    with pytest.warns(canela.FallbackWarning):
        assert_twins(function, (particles(),))
