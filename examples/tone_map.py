"""Tone-maps a photograph with plain NumPy, compiled by one decorator.

python examples/tone_map.py [PICTURE.png]
"""

import sys
import timeit
from pathlib import Path

import numpy as np
from skimage import data, io

import canela


def tone_map(image, key=0.18, white=1.5):
    """Reinhard's global operator, on 8-bit sRGB."""
    srgb = image.astype(np.float32) / 255
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    luminance = 0.2126 * linear[..., 0] + 0.7152 * linear[..., 1] + 0.0722 * linear[..., 2]
    exposure = key / np.exp(np.mean(np.log(luminance + 1e-4)))
    scaled = exposure * luminance
    gain = exposure * (1 + scaled / white**2) / (1 + scaled)
    mapped = np.clip(linear * gain[..., None], 0, 1)
    srgb = np.where(mapped <= 0.0031308, 12.92 * mapped, 1.055 * mapped ** (1 / 2.4) - 0.055)
    return (srgb * 255 + 0.5).astype(np.uint8)


def main(path="tone_map.png"):
    photograph = data.rocket()  # A launch pad at dusk, by SpaceX; in the public domain.
    compiled = canela.jit(tone_map)
    result = compiled(photograph)

    # Math functions differ from NumPy's in the last place, which can tip the final rounding.
    gaps = np.abs(result.astype(int) - tone_map(photograph))
    assert gaps.max() <= 1
    print(compiled.explain(photograph), end="\n\n")
    print(f"{np.count_nonzero(gaps)} of {gaps.size} values differ from NumPy's, by one level.")
    for name, function in (("NumPy", tone_map), ("Canela", compiled)):
        seconds = min(timeit.repeat(lambda f=function: f(photograph), number=1, repeat=20))
        print(f"{name:7}{seconds * 1e3:6.2f} ms")

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    io.imsave(path, np.hstack([photograph, result]))
    print(f"Saved {path}: before and after.")


if __name__ == "__main__":
    main(*sys.argv[1:])
