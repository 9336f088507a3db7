"""Complex convolution, as MRI reconstruction uses it: a kernel in k-space acts as a sensitivity map on the image."""

import importlib

import numpy as np

import primdesc as dnn
from primdesc import functional


def main(engine: dnn.Engine) -> None:
    """Convolve an image's spectrum with the kernels of 8 coils, and compare with the product in image space."""
    xp = importlib.import_module("cupy") if engine.kind == "gpu" else np
    rng = np.random.default_rng(0)
    image = rng.normal(size=(32, 32))
    kernels = rng.normal(size=(8, 5, 5)) + 1j * rng.normal(size=(8, 5, 5))

    spectrum = xp.asarray(np.fft.fft2(image)[None], "complex64")
    weight = xp.asarray(kernels[:, None], "complex64")
    coils = functional.conv(spectrum, weight, padding=[(4, 0), (4, 0)], padding_mode="circular", mode="convolution")

    maps = np.fft.ifft2(kernels, s=image.shape, norm="forward")
    found = np.fft.ifft2(coils.get() if engine.kind == "gpu" else coils)
    print(f"{len(coils)} coil images, which match the products: {np.allclose(found, maps * image, atol=1e-3)}")


if __name__ == "__main__":
    main(dnn.Engine())
