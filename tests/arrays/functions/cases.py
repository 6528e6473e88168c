"""One use of NumPy on each line, with the operands of `operands.py`. NumPy decides what is right.

`linalg` and `fft` are SciPy's.

A line that starts with `!` is an error in NumPy, and one with `~` is refused for complex numbers.
"""

import numpy as np

BITS = """
np.packbits(mask), np.packbits(mask, 1), np.packbits(i, bitorder="little")
np.unpackbits(i.astype(np.uint8) * 37), np.unpackbits(mask.view(np.uint8), 0, 3, "little")
[np.unpackbits(i.astype(np.uint8), count=count) for count in (-3, 200)]
! np.packbits(weights)
"""
CALCULUS = """
np.diff(m), np.diff(t, 2, 1), np.diff(v, 0), np.diff(v, 20), np.diff(empty, axis=0)
np.diff(m, prepend=0, append=p)
! np.diff(zerod)
! np.diff(v, -1)
np.ediff1d(m), np.ediff1d(v, to_end=w[:2], to_begin=w[0])
np.gradient(m), np.gradient(v, real, edge_order=2), np.gradient(t, 2, 0.5, axis=(0, 2))
np.gradient(v, weights.cumsum()), np.gradient(v, weights.cumsum(), edge_order=2)
! np.gradient(v[:1])
np.trapezoid(m), np.trapezoid(v, w), np.trapezoid(m, dx=real, axis=0), np.trapezoid(m, p)
np.interp(weights * 4, ordered.real, v), np.interp(real, weights.cumsum(), v, left=1, right=2)
np.interp(nans.real, weights.cumsum(), weights), np.interp(weights, weights * 3, v, period=4)
! np.interp(weights, weights, u)
"""
CHOICE = """
np.where(mask, m, 0), np.where(mask, 1.5, u), np.where(m, fortran, real), np.where(mask)
np.where(zerod, scalar, 2), np.where(empty, u, 1)
! np.where(mask, m)
np.clip(nans.real, 1, 3), np.clip(m.real, p.real, 4), np.clip(v, None, 2), v.clip(min=1)
np.clip(m.real, 0, real), np.clip(scalar.real, 1, 2), np.clip(m, 1, 2, out=p)
np.select([mask, m > 1], [m, p], 3), np.select([v > 0], [1.5])
! np.select([m + 1], [m])
np.choose(i % 2, [v, w]), np.choose(i, [v, 2], mode="clip"), i.choose([v, w], mode="wrap")
! np.choose(i + 1, [v, w])
"""
CREATION = """
np.zeros(m.shape), np.ones((2, len(v)), v.dtype, "F"), np.full(m.shape, scalar), np.zeros(())
np.full((2, len(u)), u), np.full(3, real), np.full(2, 7, np.int8), np.empty((0, len(v)))
x = np.ndarray(v.shape, v.dtype); x[:] = v; x
! np.zeros((len(v), -1))
np.zeros_like(fortran), np.ones_like(m, np.int8), np.full_like(t.T, 2.5), np.zeros_like(scalar)
np.ones_like(m, shape=(2, 3)), np.empty_like(empty), np.full_like(fortran, 1, order="C")
np.array(m), np.array([v, w]), np.array(v, ndmin=3), np.array([[scalar, 1], [2.5, v[0]]])
np.array(m, copy=None), np.asarray(m), np.asanyarray(fortran, order="C"), np.asarray(scalar)
! np.array(fortran, order="C", copy=False)
! np.array([v, u])
np.ascontiguousarray(fortran), np.asfortranarray(m), np.ascontiguousarray(zerod)
np.asarray_chkfinite(m)
! np.asarray_chkfinite(nans)
np.copy(fortran), fortran.copy(), np.astype(m, np.complex128), m.astype(bool), m.to_device("cpu")
i.byteswap(), (i + 1).byteswap(True), i[0].byteswap(), weights.byteswap().view(np.uint8)
np.from_dlpack(weights), np.fromiter((x * x for x in v), v.dtype, 3)
"""
DECOMPOSITIONS = """
np.linalg.eigh(squares), np.linalg.eigh(definite, "U"), np.linalg.eigh(square[:0, :0])
! np.linalg.eigh(m)
np.linalg.eig(square), np.linalg.eigvals(definite)
np.linalg.qr(m), np.linalg.qr(t.mT, "complete"), np.linalg.qr(fortran, "r"), np.linalg.qr(m, "raw")
np.linalg.svd(m), np.linalg.svd(t.mT, False), np.linalg.svd(definite, hermitian=True)
np.linalg.cond(square), np.linalg.cond(squares, 1), np.linalg.cond(square * 0, "fro")
np.linalg.tensorsolve(square[..., None], u, (1, 2)), np.linalg.tensorinv(square[None], 2)
np.linalg.cholesky(definite + 0j), np.linalg.cholesky(definite + 0j, upper=True)
"""
ELEMENTS = """
np.round(m), np.around(scalar), nans.round()
np.round(m, 1), np.round(m / 2, -1), np.round(i * 7, -1), np.round(m, 2, out=p)
np.fix(nans)
m.real, m.imag
np.real(m), np.imag(m), np.real(real), np.isreal(m), np.iscomplex(m), m.conj(), m.conjugate()
np.angle(m), np.angle(scalar, deg=True)
np.isposinf(nans), np.isneginf(nans), np.isposinf(scalar)
np.sinc(m), np.sinc(zerod * 0)
np.isclose(nans, m, atol=2), np.isclose(nans, nans, equal_nan=True), np.isclose(scalar, real)
np.allclose(m, p), np.allclose(m, m), np.allclose(empty, u)
np.array_equal(m, p), np.array_equal(nans, nans, equal_nan=True), np.array_equal(v, u)
np.array_equiv(m, u), np.array_equiv(v, u), np.array_equiv(m[:1], m[0])
"""
ELIMINATION = """
np.linalg.solve(square, u), np.linalg.solve(squares, m.T), np.linalg.solve(square, t.mT)
np.linalg.inv(squares), np.linalg.inv(definite[:2, :2]), np.linalg.inv(square[:0, :0])
np.linalg.det(squares), np.linalg.slogdet(square), np.linalg.det(m[:3, :3])
np.linalg.det(square * 0), np.linalg.slogdet(square * 0), np.linalg.det(square[:0, :0])
! np.linalg.inv(square * 0)
! np.linalg.inv(m)
np.linalg.solve(square, m[mask[:, 0]].T)
! np.linalg.solve(square, v)
np.linalg.cholesky(definite.real), np.linalg.cholesky(definite.real, upper=True)
! np.linalg.cholesky(definite.real * 0)
"""
FOURIER = """
np.fft.fft(v), np.fft.ifft(m, 8, 0), np.fft.fft(fortran, 3, norm="ortho"), np.fft.fft(empty)
np.fft.rfft(m.real), np.fft.irfft(m), np.fft.irfft(v, 21, norm="forward"), np.fft.irfft(v, 4)
np.fft.hfft(v), np.fft.ihfft(m.real, axis=0)
np.fft.fft2(t), np.fft.ifft2(m, (3, 9)), np.fft.fftn(t), np.fft.ifftn(t, axes=(2, 0))
np.fft.rfft2(m.real), np.fft.irfft2(m, (4, 7)), np.fft.rfftn(t.real), np.fft.irfftn(t)
! np.fft.fft(nothing)
! np.fft.fft(v, norm="none")
np.fft.fftshift(m), np.fft.ifftshift(t, 1), np.fft.fftfreq(len(v), real), np.fft.rfftfreq(len(v))
"""
GRIDS = """
np.meshgrid(v, u), np.meshgrid(v, u, m, indexing="ij", sparse=True), np.meshgrid(v)
m[np.ix_(i, [0, 2])], np.ix_(mask[0], i)
np.indices(m.shape), np.indices(m.shape, sparse=True), np.indices((2, len(v)), np.float32)
np.unravel_index(i * 3, m.shape), np.unravel_index(m.argmax(), m.shape, order="F")
! np.unravel_index(i + 100, m.shape)
np.ravel_multi_index((i, i), m.shape), np.ravel_multi_index((i, i - 2), (2, 3), ("wrap", "clip"))
np.mgrid[: len(v), 1:7:2], np.ogrid[-1:1:5j, : len(u)], np.mgrid[0:real:0.25], np.mgrid[0:1:3j]
np.r_[v, 1, u], np.r_[0:4, scalar], np.c_[v, w], np.c_[m, p], np.r_[0:1:3j]
"""
HISTOGRAMS = """
np.bincount(i), np.bincount(i, weights), np.bincount(i, minlength=20), np.bincount(i[:0])
! np.bincount(i - 1)
! np.bincount(weights)
np.histogram(m.real), np.histogram(v.real, 4, (-2, 2)), np.histogram(nothing.real, 3)
np.histogram(v.real, [-5, 0, 1, 5], density=True), np.histogram(v.real, 3, weights=weights)
! np.histogram(nans.real)
np.histogram_bin_edges(v.real, 5), np.histogram_bin_edges(v.real, 2, (0, real))
np.histogram2d(v.real, weights, (2, 3)), np.histogram2d(i, weights, [0, 1, 2, 9], density=True)
np.histogramdd(repeats.real, 2, weights=weights)
"""
INSPECTION = """
np.shape(m), np.ndim(t), np.size(m), np.size(m, 1), np.shape([v, w]), np.ndim(real), t.nbytes
np.result_type(m, 1.0) == np.float32, np.can_cast(m.dtype, np.int32), m.itemsize, t.strides
np.iscomplexobj(m), np.isrealobj(m), np.isscalar(scalar), np.isscalar(zerod), np.iterable(v)
np.finfo(weights.dtype).eps, np.iinfo(i.dtype).max, np.common_type(weights) is np.float64
m.flags.c_contiguous, fortran.flags["F"], m.flags.writeable, v[0].item(), u.tolist()
"""
JOINING = """
np.concatenate([m, p, empty]), np.concatenate([fortran, fortran], 1), np.concat([m, v], None)
np.concatenate([v, weights], dtype=np.complex128), np.concatenate([v[:2], v[2:]], out=w)
! np.concatenate([m, v])
! np.concatenate([zerod, zerod])
np.stack([m, p], -1), np.stack([scalar, zerod]), np.stack(m, 1), np.stack([empty, empty])
! np.stack([v, u])
np.hstack([v, u, scalar]), np.hstack([m, p]), np.vstack([m, u]), np.dstack([m, p])
np.column_stack([v, w, repeats]), np.append(m, u), np.append(m, p, 0), np.append(v, 1.5)
np.block([[m, p], [p, m]]), np.block([v, 1])
np.split(t, 3), np.split(v, [2, 5, 30]), np.array_split(v, 4), np.array_split(m, 2, -1)
! np.split(v, 5)
np.hsplit(m, [1]), np.vsplit(t, 3), np.dsplit(t, [2])
"""
LINALG = """
np.linalg.norm(t), np.linalg.norm(m, axis=1, keepdims=True), np.linalg.norm(nothing)
[np.linalg.norm(v, order) for order in (0, 1, 3, -1, np.inf, -np.inf)]
[np.linalg.norm(m, order) for order in ("fro", 1, -1, np.inf, -np.inf)]
! np.linalg.norm(t, 1)
np.linalg.vector_norm(t, axis=(0, 2), ord=1), np.linalg.matrix_norm(t, keepdims=True)
np.linalg.diagonal(t, offset=1), np.linalg.trace(t), np.linalg.outer(v, u)
np.linalg.cross(m[:, :3], p[:, :3])
np.linalg.matrix_power(m[:3, :3], 3), np.linalg.matrix_power(squares, 0)
! np.linalg.matrix_power(m, 2)
np.linalg.multi_dot([u, m.T, p, u]), np.linalg.multi_dot([m, p.T, m])
np.linalg.norm(m, 2), np.linalg.norm(t, "nuc", (2, 0), True), np.linalg.matrix_power(square, -2)
"""
LOOKUP = """
np.nonzero(m > 1), mask.nonzero(), np.flatnonzero(nans), np.argwhere(t > 1), np.argwhere(zerod)
np.nonzero(empty), np.count_nonzero(m), np.count_nonzero(nans, 0, keepdims=True)
np.take(m, i), m.take(i, 1), np.take(t, [[0, -1]], 1), np.take(v, 2), np.take(m, i[:0], 0)
np.take(v, i * 9 - 5, mode="wrap"), np.take(v, i * 9 - 5, mode="clip")
! np.take(v, i + 20)
np.take_along_axis(m, np.argsort(p, 1, kind="stable"), 1), np.take_along_axis(m, i, None)
! np.take_along_axis(m, i, 1)
np.put_along_axis(m, p.argmax(1, keepdims=True), 1, 1)
np.put(m, [0, 7, -1], v[:2]), w.put(i * 9, 1, mode="clip")
np.copyto(m, u), np.copyto(p, m, where=mask), v.fill(1)
! np.copyto(i, weights)
np.putmask(m, mask, u), np.place(p, mask, v[:3])
np.compress(mask[0], m, 1), v.compress([True, False, True]), np.extract(mask, m)
m.flat[3:9], m.T.flat[i]
(y := m * 2).setflags(write=False), y.flags.writeable, y.flags.aligned, y
"""
MAPPING = """
np.fromfunction(lambda a, b: a * real + b, m.shape), np.fromfunction(np.add, (2, 3), dtype=int)
np.apply_along_axis(lambda x: x.max(), 0, m), np.apply_along_axis(np.cumsum, 1, t)
np.piecewise(m, [mask, m > 2], [lambda x: x * x, 1, np.square]), np.piecewise(v, v > 0, [0, 1])
[x * sum(index) for index, x in np.ndenumerate(m[:2, :2])]
"""
MATRICES = """
np.eye(len(v)), np.eye(*m.shape, 1, m.dtype), np.identity(len(u)), np.tri(*m.shape, -1), np.eye(0)
np.tril(nans), np.triu(t, 1), np.tril(v, -2), np.triu(empty), np.triu(fortran)
np.tril_indices(len(u), -1), np.triu_indices(3, 1, len(u))
m[np.triu_indices_from(m, 1)], np.tril_indices_from(m)
np.diagonal(t, 1, 1, 2), m.diagonal(-1), np.diag(m, 9), np.diag(v), np.diag(u, -2), np.diagflat(m)
! np.diag(t)
np.trace(m), t.trace(1, 1, 2), np.trace(empty)
square[np.diag_indices_from(square)], np.diag_indices(len(v), 3)
np.fill_diagonal(m, 1), np.fill_diagonal(square, u), np.fill_diagonal(repeats, 1, wrap=True)
np.vander(u, 3), np.vander(u[:3], increasing=True)
"""
MISSING = """
np.nansum(nans), np.nansum(nans, 1), np.nanprod(nans, 0, keepdims=True), np.nansum(empty, 0)
np.nancumsum(nans, 0), np.nancumprod(nans, 1)
np.nanmax(nans), np.nanmin(nans, 1)
~ np.nanmax(nans, 0, initial=1, where=mask)
! np.nanmax(empty)
np.nanargmax(nans), np.nanargmin(nans, 0, keepdims=True)
! np.nanargmax(nans, 1)
np.nanmean(nans, 0), np.nanmean(nans, 1, keepdims=True), np.nanmean(m), np.nanmean(scalar)
np.nanvar(nans, 0), np.nanstd(nans, 1, ddof=1), np.nanstd(m, where=mask), np.nanvar(empty, 0)
np.nan_to_num(nans), np.nan_to_num(scalar), np.nan_to_num(nans, False, 1, posinf=2, neginf=3)
"""
PADDING = """
np.pad(m, 1), np.pad(t, ((0, 1), (2, 0), (1, 1)), constant_values=(1, 2)), np.pad(fortran, (1, 2))
np.pad(empty, 2), np.pad(m, 0, "empty"), np.pad(v, (0, len(u)), constant_values=scalar)
[np.pad(m, ((1, 2), (3, 0)), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
[np.pad(u, 20, mode) for mode in ("wrap", "reflect", "symmetric")]
[np.pad(m, 2, mode, reflect_type="odd") for mode in ("reflect", "symmetric")]
[np.pad(m, 2, mode, stat_length=3) for mode in ("maximum", "minimum", "mean", "median")]
np.pad(v, (4, 2), "linear_ramp", end_values=(1, 0))
! np.pad(empty, 1, "edge")
! np.pad(v, -1)
! np.pad(v, 1.5)
! np.pad(v, 1, "edge", constant_values=1)
"""
POLYNOMIALS = """
np.polyval(u[:3], m), np.polyval([1, 2, 3], scalar), np.polyval(nothing, v)
np.polyadd(v, u), np.polysub(u.real * 1.0, v), np.polyder(v, 2)
np.polymul(v * (i > 1), u), np.polymul(u * 0, v)
np.polyfit(weights, v, 1), np.polyfit(weights, repeats, 1, full=True, w=i + 1)
"""
PRODUCTS = """
np.matmul(m, p.T), t @ u, u @ u, np.linalg.matmul(u, t.mT), empty.T @ empty, empty @ u
! m @ p
! m @ zerod
np.dot(m, u), m.dot(p.T), np.dot(scalar, m), np.dot(t, t.mT), np.dot(v, w), np.dot(real, v)
np.vecdot(m, u), np.linalg.vecdot(m, p, axis=0), np.vdot(m, p), np.inner(m, p), np.inner(v, w)
np.matvec(t, u), np.vecmat(u, t.mT)
np.tensordot(t, m), np.tensordot(m, p, (0, 0)), np.linalg.tensordot(u, v, axes=0)
np.tensordot(m, p, ([1, 0], [1, 0])), np.tensordot(t, u, 1)
np.outer(m, v), np.kron(m, u), np.kron(zerod, m), np.kron(m[:2], p)
np.cross(m[:, :3], u[:3]), np.cross(t, t[::-1], axis=0)
np.einsum("ij,kj->ik", m, p), np.einsum("...j,j", t, u), np.einsum("ij->", m)
np.einsum("ii->i", square), np.einsum("ij->ji", m), np.einsum("ii", square)
np.einsum("bij,ij,j->b", t, m, u, optimize=True), np.einsum(m, [0, 1], u, [1], [0])
! np.einsum("ij,jk", m, p)
"""
QUANTILES = """
np.median(m), np.median(t, (0, 2), keepdims=True), np.median(nans, 0), np.median(zerod)
np.nanmedian(nans, 0), np.nanmedian(nans, 1), np.nanmedian(m), np.median(empty, 0)
np.quantile(v, 0.3), np.quantile(m, [0, 0.25, 1], 1), np.percentile(t, real, 0, keepdims=True)
np.percentile(m, [5, 95]), np.nanquantile(nans[:2], 0.4, 0), np.nanpercentile(nans[:2], [10, 60])
[np.quantile(v, 0.3, method=how) for how in ("lower", "higher", "nearest", "midpoint", "hazen")]
[np.quantile(v, 0.5, method=how) for how in ("inverted_cdf", "averaged_inverted_cdf", "weibull")]
! np.quantile(v, real)
"""
RANGES = """
np.arange(len(v)), np.arange(len(v), 0, -2), np.arange(0, real, 0.1), np.arange(i.max() + 1)
np.arange(3, len(u), dtype=np.float32), np.arange(5, 2), np.arange(0.5, len(v)), np.arange(stop=3)
! np.arange(0, len(v), 0)
np.linspace(0, real, len(v)), np.linspace(v, w, 3, axis=1), np.linspace(0, 9, len(u), dtype=int)
np.linspace(scalar, 4, 5, endpoint=False, retstep=True), np.linspace(0, 1, 1), np.linspace(0, 1, 0)
np.logspace(0, real, len(v)), np.logspace(0, 3, 4, base=2), np.geomspace(1, weights, len(u))
! np.geomspace(0, real)
"""
REARRANGING = """
np.roll(m, 3), np.roll(fortran, (1, -2), (0, 1)), np.roll(v, 40), np.roll(empty, 1, 0)
np.roll(v, i[0]), np.roll(v, len(u)), np.roll(zerod, 1)
np.tile(m, 2), np.tile(v, (2, 1, 2)), np.tile(m, (len(u), 0)), np.tile(scalar, 3), np.tile(m, 1)
np.repeat(m, 2), m.repeat(len(u), 0), np.repeat(v, i), np.repeat(scalar, 2), np.repeat(m, 0, 1)
! np.repeat(v, i - 1)
np.resize(m, (3, 11)), np.resize(v, 4), np.resize(nothing, 3)
np.delete(m, 1, 0), np.delete(m, [0, -1], 1), np.delete(v, slice(1, None, 2)), np.delete(v, i)
np.delete(v, v > 1), np.delete(v, v.argmax()), np.delete(m, -2)
! np.delete(v, 30)
np.trim_zeros(v * (i > 1)), np.trim_zeros(v * 0, "f"), np.trim_zeros(np.pad(m, 1), "b")
np.insert(v, 0, 1), np.insert(m, 1, u, 0), np.insert(v, [1, 1, -1], w[:3]), np.insert(m, 2, 1, 1)
"""
REDUCTIONS = """
np.sum(t), t.sum((0, 2), keepdims=True), np.sum(empty, 0), np.sum(zerod), np.sum([v, w], 0)
np.sum(m, 1, np.complex128, initial=2, where=mask), np.sum(m, 0, out=u), m[mask].sum()
! np.sum(m, 2)
np.prod(m, 0), u.prod(), np.prod(empty, 0), np.prod(m.shape)
np.max(nans, 0), np.amax(t), m.max(1, keepdims=True), np.max(empty, 0, initial=1)
~ m[mask].max()
np.min(nans, 1), np.amin(t, (1, 2)), np.min(empty, 1)
~ m.min(where=mask, initial=1)
! np.max(empty, 0)
np.ptp(m, 0), np.ptp(nans)
np.all(m, 0), np.any(t > 5, keepdims=True), m.all(where=mask), empty.any(0), np.all(scalar)
np.argmax(nans, 0), np.argmin(nans), t.argmax(1, keepdims=True), fortran.argmin(), zerod.argmax()
! np.argmin(empty)
np.mean(t, (0, 1)), m.mean(), np.mean(empty, 0), np.mean(m, 0, where=mask), m[mask].mean()
np.var(m), t.var(1, ddof=1), np.std(m, 0, keepdims=True), v.std()
np.std(m, where=mask), np.var(m, 1, mean=m.mean(1, keepdims=True)), np.var(v, correction=2)
np.var(empty, 0), np.std(scalar), np.var(v[:1], ddof=1)
np.cumsum(m), t.cumsum(1), np.cumprod(m, 0), u.cumprod(), np.cumsum(empty, 0), np.cumsum(zerod)
np.cumulative_sum(m, axis=1, include_initial=True), np.cumulative_prod(u), np.cumsum(v, out=w)
! np.cumulative_sum(m)
np.max(mask, 0), np.min(mask[:0], 1)
! np.max(mask[:0], 0)
"""
SCIPY_FFT = """
fft.fft(fortran), fft.ifft(m, 8, 0, "ortho", True), fft.fft(empty, workers=2)
fft.rfft(m.real), fft.irfft(m), fft.hfft(v), fft.ihfft(m.real, axis=0)
fft.fft2(t), fft.ifft2(m, (3, 9)), fft.fftn(t, axes=1), fft.ifftn(m)
fft.rfft2(m.real), fft.irfft2(m), fft.rfftn(m.real), fft.irfftn(m, (4, 7))
! fft.fftn(t, axes=(0, 0))
fft.hfft2(m), fft.ihfft2(m.real), fft.hfftn(t), fft.ihfftn(t.real)
fft.dct(m, norm="ortho"), fft.idct(v, 3, 20), fft.dst(t, 1), fft.idst(v)
fft.dctn(fortran), fft.idctn(t, axes=(0, 2)), fft.dstn(m), fft.idstn(m)
fft.fht(weights, real, 0.5), fft.ifht(weights, 0.1, 0.5), fft.rfft(v.real[i > 0])
fft.fftshift(m), fft.ifftshift(v), fft.fftfreq(len(v)), fft.rfftfreq(9, real)
"""
SCIPY_LINALG = """
linalg.solve(square, u), linalg.solve(definite, m.T, True, True, assume_a="pos")
! linalg.solve(square * 0, u)
linalg.inv(square), linalg.det(squares), linalg.norm(v), linalg.norm(m, 1)
linalg.norm(m), linalg.norm(t, axis=1), linalg.bandwidth(square)
linalg.lstsq(square[:, 1:], u), linalg.pinv(m), linalg.pinvh(definite)
linalg.lstsq(m.T[:, [0, 1, 0]], u, 1e-5)[1:3], linalg.lstsq(m, p[:, :2])
linalg.cholesky(definite), linalg.cho_solve(linalg.cho_factor(definite), u)
linalg.lu(m), linalg.lu_solve(linalg.lu_factor(square), u, 1)
linalg.qr(m, pivoting=True), linalg.qr(m.T, mode="economic"), linalg.rq(m)
linalg.svd(m), linalg.svdvals(fortran), linalg.polar(m), linalg.ldl(definite)
linalg.eigh(definite), linalg.eigh(square, definite, subset_by_index=[1, len(u) - 1])
linalg.eigvalsh(definite), linalg.eigh(definite, subset_by_value=(10, 99))
linalg.eig(square, left=True), linalg.eigvals(square, definite)
linalg.schur(square), linalg.hessenberg(square, True), linalg.qz(square, definite)
linalg.expm(square / 9)
linalg.sinm(square / 9), linalg.cosm(square / 9), linalg.tanm(square / 99)
linalg.sinhm(square / 9), linalg.coshm(square / 9), linalg.tanhm(square / 9)
linalg.sqrtm(square), linalg.matrix_balance(square)
linalg.logm(definite), linalg.fractional_matrix_power(definite + np.eye(len(u)) * 9, 0.3)
linalg.null_space(m), linalg.orth(m.T), linalg.subspace_angles(m.T[:, :2], p.T)
linalg.orthogonal_procrustes(m, p), linalg.issymmetric(m @ m.T), linalg.ishermitian(square)
linalg.solve_banded((1, 1), m[:3] + [[0], [40], [0]], u), linalg.solve_toeplitz(square[-1], u)
linalg.solveh_banded(m[:2].real + [[0], [40]], u), linalg.solve_circulant(square[0], u)
linalg.cho_solve_banded((linalg.cholesky_banded(m[:2].real + [[40], [0]], lower=True), True), u)
linalg.eig_banded(m[:2].real), linalg.eigvals_banded(m[:2].real, select="v", select_range=(0, 9))
linalg.eigh_tridiagonal(weights, weights[1:]), linalg.eigvalsh_tridiagonal(weights, weights[1:])
linalg.solve_sylvester(definite, definite, square)
linalg.solve_continuous_lyapunov(definite, square)
linalg.solve_discrete_lyapunov(square / 99, definite)
d = definite.real / 1.0; linalg.solve_continuous_are(-d, d, d, d)
d = definite.real / 1.0; linalg.solve_discrete_are(d / 99, d, d, d)
"""
SETS = """
np.unique(repeats), np.unique(nans), np.unique(nothing), np.unique(scalar)
np.unique(repeats, return_index=True, return_inverse=True, return_counts=True)
np.unique(repeats, True, True, True, axis=0), np.unique(nans.real, equal_nan=False)
np.sort(np.unique_values(repeats)), np.unique_counts(repeats).counts, np.unique_inverse(repeats)
np.unique_all(repeats)
np.isin(repeats, [0, 2]), np.isin(nans, nans), np.isin(v, m, invert=True), np.isin(v, nothing)
np.isin(i, i[i > 99]), np.isin(v * 0, v[v != v]), np.isin(i - 2, np.tile(i, 3).astype(np.uint8))
np.union1d(repeats, v), np.setdiff1d(repeats, i[:2]), np.setxor1d(repeats, i)
~ np.intersect1d(repeats, i), np.intersect1d(repeats, i, return_indices=True)
"""
SHAPES = """
np.reshape(m, -1), np.reshape(t, (3, -1), order="F"), fortran.reshape(-1), zerod.reshape(1, 1)
! np.reshape(fortran, -1, copy=False)
! m.reshape(13, -1)
np.ravel(m), np.ravel(fortran), fortran.ravel("K"), m.flatten("F"), m.view(), scalar.ravel()
np.transpose(t), t.transpose(1, 0, 2), np.permute_dims(t, (2, 0, 1)), m.T, t.mT
np.matrix_transpose(t), np.linalg.matrix_transpose(m), np.swapaxes(t, 0, -1), t.swapaxes(1, 2)
np.moveaxis(t, 0, -1), np.moveaxis(t, (0, 1), (2, 0)), np.rollaxis(t, 2), np.rollaxis(t, 0, 3)
np.expand_dims(m, (0, -1)), np.squeeze(m[None, :, :1]), m[:1].squeeze(0), np.squeeze(scalar)
! np.squeeze(m, 0)
np.atleast_1d(scalar, v), np.atleast_2d(v), np.atleast_3d(m), np.atleast_3d(v)
np.broadcast_to(u, t.shape), np.broadcast_shapes(m.shape, (3, 1, 1))
[x + 0 for x in np.broadcast_arrays(u, m[:, :1])]
! np.broadcast_to(v, m.shape)
np.flip(t), np.flip(m, 1), np.flipud(v), np.fliplr(m), np.flip(zerod)
[np.rot90(m, k) for k in range(4)], np.rot90(t, -1, (2, 1))
np.unstack(t), np.unstack(m, axis=1)
np.lib.stride_tricks.sliding_window_view(m, (2, 3))
np.lib.stride_tricks.sliding_window_view(t, 3, axis=-1).sum(-1)
! np.lib.stride_tricks.sliding_window_view(v, 30)
np.lib.stride_tricks.as_strided(m[1:], (2, len(m[0]) - 1, 2), (*m.strides, m.itemsize))
np.lib.stride_tricks.as_strided(fortran.copy("F")[::-1], writeable=False)
"""
SIGNALS = """
[np.convolve(v, u, mode) for mode in ("full", "same", "valid")], np.convolve(u[:4], v, "same")
[np.correlate(v, u, mode) for mode in ("full", "same", "valid")], np.correlate(u[:4], v, "same")
! np.convolve(v, nothing)
[np.convolve(v[i > 0], u, mode) for mode in ("full", "same", "valid")]
np.unwrap(weights * 3), np.unwrap(i * 3, period=4), np.unwrap(m.real * 1.0, axis=0)
np.hanning(len(v)), np.hamming(len(v)), np.blackman(len(u)), np.bartlett(len(u)), np.hanning(1)
"""
SINGULAR = """
np.linalg.svdvals(t), np.linalg.svd(m.T, compute_uv=False), np.linalg.svdvals(m[:1])
np.linalg.eigvalsh(squares), np.linalg.eigvalsh(definite, "U")
np.linalg.pinv(square[:, 1:]), np.linalg.pinv(squares[:, 1:]), np.linalg.pinv(m * 0)
np.linalg.lstsq(square[:, 1:], u), np.linalg.lstsq(square[1:], m.T[1:], rcond=1e-5)
np.linalg.lstsq(m.T[:, [0, 1, 0]], u, 1e-5), np.linalg.matrix_rank(m[[0, 1, 0]])
np.linalg.matrix_rank(squares, 3), np.linalg.matrix_rank(v)
! np.linalg.svdvals(weights[None] * np.nan)
"""
SORTING = """
np.sort(nans), np.sort(t, 0), np.sort(m, None), np.sort(fortran, 0), np.sort(empty), v.sort()
! np.sort(zerod)
np.sort_complex(v)
np.argsort(nans, kind="stable"), m.argsort(0, stable=True), np.argsort(repeats, None, "stable")
np.lexsort((v, repeats[:, 0])), np.lexsort(repeats.T)
np.partition(v, 3)[3], np.sort(np.partition(m, -2, 0)[-2:], 0), v[np.argpartition(v, 2)[2]]
x = v.copy(); x.partition(2); x[2], w[w.argpartition(-1)[-1]]
! np.partition(v, 30)
np.searchsorted(ordered.real, nans.real), ordered.real.searchsorted(3, "right")
np.searchsorted(v.real, w.real, sorter=v.real.argsort()), np.searchsorted(nothing.real, real)
np.digitize(m, [-1, 0, 2]), np.digitize(v, [3, 1, 0], right=True), np.digitize(scalar, [0, 1])
"""
SPECIAL = """
scipy.special.softmax(m), scipy.special.softmax(t, axis=1), scipy.special.log_softmax(m, -1)
scipy.special.logsumexp(m.real), scipy.special.logsumexp(nans.real, 0, keepdims=True)
scipy.special.logsumexp(weights, b=v.real, return_sign=True)
scipy.special.ndtr(nans.real), scipy.special.logit(weights / 4), scipy.special.log_expit(nans.real)
scipy.special.gammaln(nans.real), scipy.special.jv(i, v), scipy.special.airy(m), np.arcsin(m + 1j)
scipy.special.xlogy(i, i), scipy.special.xlog1py(v.real, weights)
scipy.stats.norm.cdf(m.real), scipy.stats.norm.sf(real, 1, v.real), scipy.stats.norm.pdf(weights)
scipy.linalg.solve_triangular(definite, u), scipy.linalg.solve_triangular(definite, m.T, "C", True)
! scipy.linalg.solve_triangular(definite * 0, u)
"""
STATISTICS = """
np.average(m), np.average(v, weights=weights), np.average(m, 0, returned=True)
np.average(repeats, 0, weights, True, keepdims=True)
! np.average(v, weights=weights * 0)
np.cov(m), np.cov(m, rowvar=False, bias=True), np.cov(v, w, ddof=0), np.cov(v)
np.cov(v, w, fweights=i + 1, aweights=weights)
np.corrcoef(m), np.corrcoef(v, w), np.corrcoef(repeats, rowvar=False)
"""
if hasattr(np, "top_k"):
    SINCE_2_6 = """
np.top_k(weights, 3), np.top_k(m, 2, axis=0, mode="smallest")[0], np.top_k(nans, 0, axis=None)
! np.top_k(v, 30)
np.minmax(m), np.minmax(nans.real, 0, keepdims=True), np.minmax(empty, initial=2)
np.sort(nans, descending=True), np.sort(fortran, 0, descending=True), v.sort(descending=True)
np.argsort(nans, stable=True, descending=True), repeats.argsort(0, stable=True, descending=True)
np.partition(v, 3, descending=True)[3], v[np.argpartition(v, 2, descending=True)[2]]
np.lib.stride_tricks.as_strided(v, (2,), check_bounds=True)
"""

CASES = [
    line
    for name, text in [*globals().items()]
    if name.isupper()
    for line in text.split("\n")
    if line
]
