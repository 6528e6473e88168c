"""Prices many American puts on a binomial tree, which shrinks by one node with each step back."""

import numpy as np

import canela


def run(strikes, spot, rate, volatility, steps):
    up = np.exp(volatility / np.sqrt(steps))
    growth = np.exp(rate / steps)
    rise = (growth - 1 / up) / (up - 1 / up)
    prices = spot * up ** (2.0 * np.arange(steps + 1) - steps)
    value = np.maximum(strikes.reshape(-1, 1) - prices, 0.0)
    for nodes in range(steps, 0, -1):
        prices = prices[:nodes] * up
        held = (rise * value[:, 1 : nodes + 1] + (1 - rise) * value[:, :nodes]) / growth
        value[:, :nodes] = np.maximum(held, strikes.reshape(-1, 1) - prices)
    return value[:, 0].copy()


def inputs(size=2000):
    return [np.linspace(80, 120, size), 100.0, 0.05, 0.2, 100]


if __name__ == "__main__":
    prices = canela.jit(run)(*inputs())
    print(f"At the money: {prices[len(prices) // 2]:.4f}")
