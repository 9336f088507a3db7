"""Edge detection with a bank of filters in one call, on NumPy arrays or, with a GPU, on CuPy arrays."""

import importlib

import numpy as np

import primdesc as dnn
from primdesc import functional


def main(engine: dnn.Engine) -> None:
    """Find the edges of a bright square."""
    xp = importlib.import_module("cupy") if engine.kind == "gpu" else np
    image = xp.zeros((1, 64, 64), "uint8")  # one channel, and no batch axis
    image[:, 16:48, 16:48] = 100

    sobel = np.outer([1, 2, 1], [1, 0, -1])
    bank = xp.asarray(np.stack([sobel, sobel.T])[:, None], "float32")  # filters, channels, then taps

    # For each filter, this is abs(scipy.ndimage.convolve(image, taps)). The bytes become f32 as they are read.
    edges = functional.conv(image, bank, padding="same", padding_mode="symmetric", mode="convolution", activation="abs")
    print(f"{int((edges.max(0) > 0).sum())} pixels lie on an edge, and the strongest is {float(edges.max()):.0f}")


if __name__ == "__main__":
    main(dnn.Engine())
