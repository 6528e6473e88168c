"""Harris's corner detector: grey levels, gradients, a box blur and the local maxima."""

import numpy as np

import canela


def run(image):
    grey = (0.299 * image[:, :, 0] + 0.587 * image[:, :, 1] + 0.114 * image[:, :, 2]) / 255
    gx = grey[1:-1, 2:] - grey[1:-1, :-2]
    gy = grey[2:, 1:-1] - grey[:-2, 1:-1]

    def blur(x):
        rows = x[:-2] + x[1:-1] + x[2:]
        return (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9

    xx, xy, yy = blur(gx * gx), blur(gx * gy), blur(gy * gy)
    response = np.zeros(grey.shape)
    response[2:-2, 2:-2] = xx * yy - xy**2 - 0.04 * (xx + yy) ** 2
    centre = response[1:-1, 1:-1]
    across = np.maximum(response[1:-1, :-2], response[1:-1, 2:])
    down = np.maximum(response[:-2, 1:-1], response[2:, 1:-1])
    return (centre > np.maximum(across, down)) & (centre > 0.01 * response.max())


def inputs(size=1000):
    tiles = np.random.default_rng(0).integers(0, 256, (size // 20, size // 20, 3), np.uint8)
    return [tiles.repeat(20, 0).repeat(20, 1)]


if __name__ == "__main__":
    print(f"Corners found: {canela.jit(run)(*inputs()).sum()}")
