"""50 images of 50 sizes through one layer: `functional.conv` from a warm disk cache, against cuDNN with autotuning.

    python -m benchmarks.many_sizes

Each contender has a new process, in which a layer of another kind has started its libraries before the clock does.
"""

import random
import sys
import tempfile
import time

from benchmarks.first_use import in_new_process

CHANNELS, IMAGES = 64, 50


def seconds(contender: str) -> tuple[float, float]:
    """Return the time to the last result, and the mean magnitude of the results."""
    import torch

    from primdesc import functional

    def random_tensor(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=torch.float16).to(memory_format=torch.channels_last)

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = contender == "cuDNN, autotuned"
    conv = functional.conv if contender.startswith("primdesc") else torch.conv2d
    heights, widths = (random.Random(seed).sample(range(128, 640), IMAGES) for seed in (0, 1))
    images = [random_tensor(1, CHANNELS, *size) for size in zip(heights, widths, strict=True)]
    weight = random_tensor(CHANNELS, CHANNELS, 3, 3)
    conv(random_tensor(1, 8, 8, 8), random_tensor(8, 8, 1, 1))
    torch.cuda.synchronize()
    start = time.perf_counter()
    results = [conv(image, weight, padding=1) for image in images]
    torch.cuda.synchronize()
    return time.perf_counter() - start, sum(float(result.float().abs().mean()) for result in results) / IMAGES


def main() -> None:
    """Print a line for each contender."""
    import primdesc as dnn

    try:
        print(dnn.Engine("gpu").info["name"])
    except dnn.DeviceError as error:
        sys.exit(str(error))
    times = {}
    with tempfile.TemporaryDirectory() as cache:
        for contender in "primdesc, empty cache", "primdesc, warm cache", "cuDNN, autotuned", "cuDNN, heuristics":
            times[contender], magnitude = in_new_process(cache, seconds, contender)
            print(f"{contender:<24}{times[contender] * 1e3:9.0f} ms; mean magnitude {magnitude:.3f}", flush=True)
    print(f"{times['cuDNN, autotuned'] / times['primdesc, warm cache']:.1f}x sooner than autotuned cuDNN")


if __name__ == "__main__":
    main()
