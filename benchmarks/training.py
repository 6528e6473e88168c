"""The training step of examples/train_digits.py, beside the same step under `jax.jit`.

python -m benchmarks.training
"""

import numpy as np

from benchmarks import race, report
from examples import train_digits


def inputs():
    rng, parameters = np.random.default_rng(0), train_digits.initial_parameters()
    moments = {name: (np.zeros_like(x), np.full_like(x, 1e-4)) for name, x in parameters.items()}
    images = rng.random((train_digits.BATCH, 8, 8, 1), np.float32)
    return parameters, moments, images, rng.integers(0, 10, train_digits.BATCH), 0.05


def to_check(parameters, _, loss):
    return [*(parameters[name] for name in sorted(parameters)), loss]


def on_canela(step, arguments):
    return lambda: to_check(*step(*arguments))


def on_xla(_, arguments):
    import jax
    from jax import lax

    def cross_entropy(parameters, x, labels):
        for name in ("first", "second"):
            layouts = "NHWC", "OIHW", "NHWC"
            x = lax.conv_general_dilated(x, parameters[name], (1, 1), "SAME", None, None, layouts)
            x = jax.nn.relu(x + parameters[f"{name}_bias"])
        x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        logits = x.reshape(len(x), -1) @ parameters["classes"].T + parameters["classes_bias"]
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, 10)).sum(1).mean()

    @jax.jit
    def step(parameters, moments, images, labels, rate):
        loss, gradients = jax.value_and_grad(cross_entropy)(parameters, images, labels)
        return *train_digits.adam(parameters, moments, gradients, rate), loss

    placed = jax.device_put(arguments)
    return lambda: to_check(*jax.block_until_ready(step(*placed)))


WORKLOADS = {"training step": (train_digits.train_step, inputs)}
ENGINES = {"Canela": on_canela, "XLA": on_xla}

if __name__ == "__main__":
    options = race.parser(__doc__, list(ENGINES)).parse_args()
    report.table("Digits", race.race("benchmarks.training", options), ["XLA"])
