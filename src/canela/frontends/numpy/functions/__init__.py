"""NumPy's namespace for traced arrays. Importing a module registers its functions.

The functions are mostly written with other NumPy calls, which come back here through NumPy's
dispatch as long as an argument is traced. That is why each begins with `array_of`.
"""

from canela.frontends import factorisation  # noqa: F401
from canela.frontends.numpy.functions import (  # noqa: F401
    choice,
    creation,
    joining,
    products,
    ranges,
    reductions,
    shapes,
    sorting,
)
