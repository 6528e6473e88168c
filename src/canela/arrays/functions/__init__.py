"""NumPy's namespace for traced arrays. Importing a module registers its functions.

The functions are mostly written with other NumPy calls, which come back here through NumPy's
dispatch as long as an argument is traced. That is why each begins with `array_of`.
"""

from canela.arrays.functions import (
    bits,
    byte_order,
    calculus,
    choice,
    creation,
    decompositions,
    elements,
    elimination,
    fourier,
    grids,
    histograms,
    inspection,
    joining,
    linalg,
    lookup,
    mapping,
    matrices,
    missing,
    padding,
    polynomials,
    products,
    quantiles,
    ranges,
    rearranging,
    reductions,
    scipy_fft,
    scipy_linalg,
    sets,
    shapes,
    signals,
    singular,
    sorting,
    special,
    statistics,
)

byte_order.install()
