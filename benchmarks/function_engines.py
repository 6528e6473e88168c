"""The catalogue's math functions as Canela, NumPy, XLA and PyTorch compute them.

An engine takes a function's name and NumPy arrays, and gives a callable that computes it on them,
or None if it has no such function. Each imports its library when it is called.
"""

from functools import partial

import numpy as np


def canela(name, arrays):
    from canela.graph import ops
    from canela.graph.builder import Builder
    from canela.pipeline import compile_graph

    with Builder() as builder:
        inputs = [ops.parameter(f"x{k}", x.shape, x.dtype) for k, x in enumerate(arrays)]
        graph = builder.finish([ops.apply(name, *inputs)])
    entry = compile_graph(graph).entry
    return lambda: entry(*arrays)[0]


def numpy(name, arrays):
    function = getattr(np, name, None)
    return function and partial(function, *arrays)


def xla(name, arrays):
    import jax

    jax.config.update("jax_enable_x64", True)
    homes = (jax.numpy, jax.lax, jax.nn)
    spelled = {"exp10": lambda x: 10.0**x}
    function = spelled.get(name) or next(getattr(m, name) for m in homes if hasattr(m, name))
    compiled, inputs = jax.jit(function), [jax.device_put(x) for x in arrays]
    return lambda: compiled(*inputs).block_until_ready()


def pytorch(name, arrays):
    import torch

    spelled = {"power": torch.pow, "exp10": partial(torch.pow, 10.0)}
    function = spelled.get(name) or getattr(torch, name, None)
    return function and partial(function, *map(torch.from_numpy, arrays))


ENGINES = {"Canela": canela, "NumPy": numpy, "XLA": xla, "PyTorch": pytorch}
