"""One ordinary call of every supported function, on operands of about `n` elements."""

import math
import sys

import numpy as np

_LONGEST_SIDE = 300
"""Of the matrices of functions whose work is cubic."""


def _side(n):
    return max(math.isqrt(n), 3)


def _square(rng, n):
    side = min(_side(n), _LONGEST_SIDE)
    return rng.standard_normal((side, side)) / math.sqrt(side)


def _definite(x):
    return x @ x.mT + np.eye(x.shape[-1])


def _with_nans(x):
    x[::17] = np.nan
    return x


OPERANDS = {
    "n": lambda rng, n: n,
    "side": lambda rng, n: _side(n),
    "v": lambda rng, n: rng.standard_normal(n),
    "w": lambda rng, n: rng.standard_normal(n),
    "unit": lambda rng, n: rng.uniform(0.01, 0.99, n),
    "large": lambda rng, n: rng.uniform(1, 9, n),
    "ordered": lambda rng, n: np.sort(rng.standard_normal(n)),
    "nans": lambda rng, n: _with_nans(rng.standard_normal(n)),
    "z": lambda rng, n: rng.standard_normal(n) + 1j * rng.standard_normal(n),
    "few": lambda rng, n: rng.standard_normal(9),
    "i": lambda rng, n: rng.integers(0, n, n),
    "j": lambda rng, n: rng.integers(1, 30, n),
    "starts": lambda rng, n: np.arange(0, n, 100),
    "octets": lambda rng, n: rng.integers(0, 256, n, np.uint8),
    "mask": lambda rng, n: rng.random(n) < 0.5,
    "other": lambda rng, n: rng.random(n) < 0.5,
    "sparse": lambda rng, n: rng.random(n) < 0.001,
    "never": lambda rng, n: np.zeros(n, bool) | False,
    "m": lambda rng, n: rng.standard_normal((_side(n), _side(n))),
    "p": lambda rng, n: rng.standard_normal((_side(n), _side(n))),
    "places": lambda rng, n: rng.integers(0, _side(n), (_side(n), _side(n))),
    "row": lambda rng, n: rng.standard_normal(_side(n)),
    "points": lambda rng, n: rng.standard_normal((n // 3, 3)),
    "a": lambda rng, n: (x := _square(rng, n)) + 3 * np.eye(len(x)),
    "b": lambda rng, n: _square(rng, n)[0],
    "s": lambda rng, n: _definite(_square(rng, n)),
    "bands": lambda rng, n: rng.random((3, min(n, 10_000))) + np.array([[0], [0], [9]]),
    "stack": lambda rng, n: _definite(rng.standard_normal((min(n // 9, 20_000), 3, 3))),
    "rng": lambda rng, n: rng,
}

# Each pattern is called with each of its names in place of `f`.
NUMPY = {
    "f(v)": """absolute arcsinh arctan cbrt ceil conjugate cos cosh deg2rad degrees exp exp2 expm1
        fabs floor frexp isfinite isinf isnan modf negative positive rad2deg radians reciprocal rint
        sign signbit sin sinh spacing square tan tanh trunc amax amin argmax argmin argsort around
        array asarray_chkfinite average copy count_nonzero cumprod cumsum cumulative_prod
        cumulative_sum diff ediff1d fix gradient isneginf isposinf iscomplex isreal max mean median
        min ones_like prod ptp round sinc sort std sum trapezoid trim_zeros unwrap var zeros_like
        histogram histogram_bin_edges polyder linalg.norm linalg.vector_norm fft.rfft fft.ihfft
        fft.fftshift fft.ifftshift""",
    "f(unit)": "arccos arcsin arctanh log log10 log1p log2 sqrt",
    "f(large)": "arccosh",
    "f(v, w)": """add arctan2 copysign divide divmod equal floor_divide fmax fmin fmod greater
        greater_equal heaviside hypot less less_equal logaddexp logaddexp2 maximum minimum multiply
        nextafter not_equal remainder subtract allclose append array_equal array_equiv copyto dot
        inner isclose polyadd polysub vdot vecdot linalg.vecdot histogram2d""",
    "f(large, v)": "power float_power",
    "f(v, j)": "ldexp",
    "f(i)": """bitwise_count invert bincount unique unique_all unique_counts unique_inverse
        unique_values""",
    "f(i, j)": """bitwise_and bitwise_or bitwise_xor gcd lcm left_shift right_shift isin
        intersect1d setdiff1d setxor1d union1d""",
    "f(mask)": "logical_not all any argwhere flatnonzero nonzero packbits",
    "f(sparse)": "where any",
    "f(never)": "any",
    "f(mask, other)": "logical_and logical_or logical_xor",
    "f(nans)": """nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian
        nanmin nanprod nanstd nansum nanvar""",
    "f(z)": "angle sort_complex fft.fft fft.ifft fft.irfft fft.hfft",
    "f(m)": """asfortranarray corrcoef cov tril triu trace linalg.trace linalg.matrix_norm
        tril_indices_from triu_indices_from fft.fft2 fft.fftn fft.ifft2 fft.ifftn fft.rfft2
        fft.rfftn fft.irfft2 fft.irfftn""",
    "f(m.T)": "ascontiguousarray ravel",
    "f(m, 0)": "sum max mean median cumsum sort",
    "f(m, 1)": "sum max mean median cumsum sort pad",
    "f(m, p)": "matmul linalg.matmul tensordot linalg.tensordot",
    "f(m, row)": "matmul matvec",
    "f(row, m)": "vecmat",
    "f(row, row)": "outer linalg.outer kron meshgrid add.outer",
    "f(row)": "diag diagflat vander",
    "f([v, w])": "block column_stack concatenate dstack hstack stack vstack lexsort",
    "f(v, few)": "convolve correlate polymul",
    "f(v, 3)": "delete repeat roll tile full_like",
    "f(v, 0.3)": "quantile percentile",
    "f(nans, 0.3)": "nanquantile nanpercentile",
    "f(v, n // 3)": "partition argpartition",
    "f(v, i)": "take take_along_axis",
    "f(mask, v)": "compress extract",
    "f(v, mask, few)": "place putmask",
    "f(points, points[::-1])": "cross linalg.cross",
    "f(n)": "arange ones zeros bartlett blackman hamming hanning fft.fftfreq fft.rfftfreq",
    "f(side)": "eye identity tri tril_indices triu_indices",
    "f(1, 2, n)": "linspace logspace geomspace",
    "f(a)": """linalg.cond linalg.det linalg.eig linalg.eigvals linalg.inv linalg.matrix_rank
        linalg.pinv linalg.qr linalg.slogdet linalg.svd linalg.svdvals""",
    "f(s)": "linalg.cholesky linalg.eigh linalg.eigvalsh",
    "f(a, b)": "linalg.solve linalg.lstsq linalg.tensorsolve",
    "f(stack)": """linalg.cholesky linalg.det linalg.eigh linalg.eigvalsh linalg.inv linalg.pinv
        linalg.svdvals""",
}
SCIPY = {
    "f(unit)": """special.cbrt special.erf special.erfc special.exp10 special.exp2 special.expit
        special.expm1 special.log1p special.log_expit special.logit special.ndtr special.softmax
        special.log_softmax special.logsumexp special.gammaln special.erfinv special.j0
        stats.norm.cdf stats.norm.pdf stats.norm.sf linalg.norm fft.rfft fft.ihfft fft.dct fft.idct
        fft.dst fft.idst fft.fftshift fft.ifftshift""",
    "f(v, unit)": "special.xlogy special.xlog1py",
    "f(z)": "fft.fft fft.ifft fft.irfft fft.hfft",
    "f(m)": """fft.fft2 fft.fftn fft.ifft2 fft.ifftn fft.rfft2 fft.rfftn fft.irfft2 fft.irfftn
        fft.hfft2 fft.hfftn fft.ihfft2 fft.ihfftn fft.dctn fft.idctn fft.dstn fft.idstn""",
    "f(v, 0.01, 0.5)": "fft.fht fft.ifht",
    "f(n)": "fft.fftfreq fft.rfftfreq",
    "f(a)": """linalg.bandwidth linalg.coshm linalg.cosm linalg.det linalg.eig linalg.eigvals
        linalg.expm linalg.hessenberg linalg.inv linalg.logm linalg.lu linalg.lu_factor
        linalg.matrix_balance linalg.null_space linalg.orth linalg.pinv linalg.polar linalg.qr
        linalg.rq linalg.schur linalg.sinhm linalg.sinm linalg.sqrtm linalg.svd linalg.svdvals
        linalg.tanhm linalg.tanm""",
    "f(s)": """linalg.cho_factor linalg.cholesky linalg.eigh linalg.eigvalsh linalg.ishermitian
        linalg.issymmetric linalg.ldl linalg.pinvh""",
    "f(a, b)": "linalg.solve linalg.lstsq linalg.solve_triangular",
    "f(a, s)": """linalg.orthogonal_procrustes linalg.qz linalg.solve_continuous_lyapunov
        linalg.solve_discrete_lyapunov linalg.subspace_angles""",
    "f(a[0], b)": "linalg.solve_circulant linalg.solve_toeplitz",
    "f(bands)": "linalg.cholesky_banded",
    "f(bands[:, :300])": "linalg.eig_banded linalg.eigvals_banded",
    "f(b, b[1:])": "linalg.eigh_tridiagonal linalg.eigvalsh_tridiagonal",
    "f(s[:40, :40], a[:40, :40], s[:40, :40], s[:40, :40])": """linalg.solve_continuous_are
        linalg.solve_discrete_are""",
}
OTHERS = """
np.add.reduceat(v, starts)
np.add.at(v, i, w)
np.maximum.accumulate(v)
np.apply_along_axis(np.sum, 1, m)
np.astype(v, np.float32)
np.choose(j % 2, [v, w])
np.clip(v, -1, 1)
np.digitize(v, [-1, 0, 1, 2])
np.einsum("ij,ij->i", m, p)
np.fill_diagonal(m, 1)
np.fromfunction(np.add, (side, side))
np.fromiter((x for x in row), float, len(row))
np.full(n, 1.5)
np.histogramdd(points)
np.indices((side, side))
np.insert(v, 3, 1.0)
np.interp(v, ordered, w)
np.linalg.matrix_power(a, 5)
np.linalg.multi_dot([a, s, a])
np.linalg.solve(stack, stack)
np.linalg.tensorinv(a, 1)
np.piecewise(v, [mask], [np.square, 1])
np.polyfit(v, w, 3)
np.polyval(few, v)
np.put(v, i, w)
np.put_along_axis(m, places, 1, 1)
np.ravel_multi_index((j, j), (30, 30))
np.resize(v, 2 * n)
np.searchsorted(ordered, v)
np.select([mask, other], [v, w])
np.unpackbits(octets)
np.unravel_index(j, (5, 6))
np.where(mask, v, w)
v[i]
v[mask]
v[sparse]
rng.random(n)
rng.normal(0, 2, n)
rng.integers(0, 100, n)
rng.normal(v, 2)
rng.permutation(v)
scipy.linalg.cho_solve((s, True), b)
scipy.linalg.cho_solve_banded((bands, False), bands[0])
scipy.linalg.fractional_matrix_power(s, 0.3)
scipy.linalg.lu_solve((a, np.arange(len(a), dtype=np.int32)), b)
scipy.linalg.solve_banded((2, 0), bands[::-1], bands[0])
scipy.linalg.solve_sylvester(a, s, a)
scipy.linalg.solveh_banded(bands, bands[0])
"""
VIEWS = {
    "f(m)": """asanyarray asarray atleast_1d atleast_2d atleast_3d diag_indices_from diagonal flip
        fliplr flipud from_dlpack imag iscomplexobj isrealobj isscalar iterable matrix_transpose
        ndim real rot90 shape size squeeze transpose linalg.diagonal linalg.matrix_transpose
        lib.stride_tricks.as_strided""",
    "f(m, 1)": "array_split expand_dims hsplit rollaxis split vsplit",
    "f(m, 0, 1)": "moveaxis swapaxes",
    "f(m, -1)": "reshape",
    "f(m, row)": "broadcast_arrays",
    "f(m[:3])": "unstack",
    "f(stack, 1)": "dsplit",
    "f(v, 3)": "lib.stride_tricks.sliding_window_view",
    "f(v, (2, n))": "broadcast_to",
    "f(i, j)": "ix_",
    "f(side)": "diag_indices",
}
"""NumPy takes about as long for these as it takes to call any jitted function."""
WITHOUT_RESULT = """broadcast_shapes can_cast common_type empty empty_like finfo iinfo ndarray
    ndenumerate result_type __getitem__"""
"""These give no values to compare."""


def _spelled_out(package, patterns):
    return [
        f"{package}.{name}{pattern[1:]}"
        for pattern, names in patterns.items()
        for name in names.split()
    ]


CASES = [*_spelled_out("np", NUMPY), *_spelled_out("scipy", SCIPY), *OTHERS.strip().split("\n")]
APART = _spelled_out("np", VIEWS)


def missing():
    """The supported functions that have no case."""
    from canela.arrays import registry

    registry.load()
    paths = {case.partition("(")[0] for case in CASES + APART if "(" in case and case[:3] != "rng"}
    found = [eval(path, {"np": np, "scipy": sys.modules["scipy"]}) for path in paths]
    absent = [f.__name__ for f in registry.FUNCTIONS if not any(f is each for each in found)]
    return sorted({*absent} - {*WITHOUT_RESULT.split()} | (registry.SCIPY.keys() - paths))
