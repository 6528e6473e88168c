"""Trains a small convolutional network on the 8x8 digits that ship with scikit-learn.

Each step (forward pass, gradient and Adam update) is one compiled program.
"""

import argparse

import numpy as np
from rich.progress import Progress
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import canela
from canela import nn

BATCH = 32
PEAK_RATE = 5e-3
SHAPES = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "classes": (10, 4 * 4 * 32)}


def initial_parameters():
    parameters = {}
    for seed, (name, shape) in enumerate(SHAPES.items()):
        deviation = float(np.sqrt(2 / np.prod(shape[1:])))
        parameters[name] = canela.random.normal(seed, shape, std=deviation, dtype=np.float32)
        parameters[f"{name}_bias"] = np.zeros(shape[0], np.float32)
    return parameters


def logits(parameters, x):
    for name in ("first", "second"):
        x = nn.conv2d(x, parameters[name], padding=1, layout="NHWC")
        x = np.maximum(x + parameters[f"{name}_bias"], 0)
    features = nn.max_pool2d(x, 2, layout="NHWC").reshape(x.shape[0], -1)
    return features @ parameters["classes"].T + parameters["classes_bias"]


def cross_entropy(parameters, images, labels):
    one_hot = labels[:, None] == np.arange(10)
    return -(nn.log_softmax(logits(parameters, images)) * one_hot).sum(1).mean()


def adam(parameters, moments, gradients, rate):
    new_parameters, new_moments = {}, {}
    for name, gradient in gradients.items():
        mean = 0.9 * moments[name][0] + 0.1 * gradient
        square = 0.999 * moments[name][1] + 0.001 * gradient * gradient
        new_parameters[name] = parameters[name] - rate * mean / (square**0.5 + 1e-8)
        new_moments[name] = mean, square
    return new_parameters, new_moments


@canela.jit
def train_step(parameters, moments, images, labels, rate):
    loss, gradients = canela.value_and_grad(cross_entropy)(parameters, images, labels)
    return *adam(parameters, moments, gradients, rate), loss


@canela.jit
def accuracy(parameters, images, labels):
    return (logits(parameters, images).argmax(1) == labels).mean()


def train(images, labels, epochs):
    parameters = initial_parameters()
    moments = {name: (np.zeros_like(x), np.zeros_like(x)) for name, x in parameters.items()}
    rng, whole = np.random.default_rng(0), len(labels) // BATCH
    batches = [
        batch
        for _ in range(epochs)
        for batch in rng.permutation(len(labels))[: whole * BATCH].reshape(whole, BATCH)
    ]
    with Progress() as progress:
        task = progress.add_task("compiling", total=len(batches))
        for step, batch in enumerate(batches, 1):
            unbiased = (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            rate = PEAK_RATE * (1 - step / len(batches)) * unbiased
            parameters, moments, loss = train_step(
                parameters, moments, images[batch], labels[batch], rate
            )
            progress.update(task, advance=1, description=f"loss {loss:.4f}")
    return parameters


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    epochs = parser.parse_args().epochs
    digits = load_digits()
    pixels = (digits.images[..., None] / 16).astype(np.float32)
    images, held_images, labels, held_labels = train_test_split(
        pixels, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )
    parameters = train(images, labels, epochs)
    print(f"held-out accuracy: {accuracy(parameters, held_images, held_labels):.1%}")


if __name__ == "__main__":
    main()
