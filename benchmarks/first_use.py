"""What the first use of a kernel costs on the GPU, and how many kernels one layer needs over many sizes.

    python -m benchmarks.first_use

Each measurement has a new process, and each case a kernel cache of its own.
"""

import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import primdesc as dnn
from primdesc.bench import Settings, describe, parse_layer

CASES = {
    "3x3, f16": ("mb128ic128ih28oc128kh3ph1", Settings("f16")),
    "3x3, f16, fused": ("mb128ic128ih28oc128kh3ph1", Settings("f16", fused=True)),
    "stem, f16": ("mb128ic3ih224oc64kh7sh2ph3", Settings("f16")),
    "3x3, f32": ("mb1ic64ih56oc64kh3ph1", Settings("f32")),
}
BATCHES = (1, 2, 3, 4, 8, 12, 16, 32, 64, 128)
IMAGE_SIZES = range(7, 67, 3)

T = TypeVar("T")


def first_use(case: str) -> tuple[str, float, int, int]:
    """Return the variant, the ms from `Primitive` to the first result, and the kernels compiled and loaded."""
    problem, settings = CASES[case]
    stream = dnn.Stream(dnn.Engine("gpu"))
    desc = describe(stream.engine, parse_layer(problem), settings)
    # Zeros: writing other values could run a kernel, and so pay for the compiler's start before the clock does.
    operands = {name: dnn.Memory(tensor, stream.engine) for name, tensor in desc.arguments.items()}
    stream.wait()
    start = time.perf_counter()
    dnn.Primitive(desc).execute(stream, **operands)
    stream.wait()
    milliseconds = (time.perf_counter() - start) * 1e3
    cache = dnn.kernel_cache_info()
    return desc.query("variant"), milliseconds, cache.compiled, cache.loaded


def many_sizes() -> tuple[int, list[str]]:
    """Return the kernels compiled for one layer at every batch and image size, and the variants chosen."""
    engine = dnn.Engine("gpu")
    variants = set()
    for batch, size in itertools.product(BATCHES, IMAGE_SIZES):
        desc = describe(engine, parse_layer(f"mb{batch}ic256ih{size}oc256kh3ph1"), Settings("f16"))
        variants.add(dnn.Primitive(desc).desc.query("variant"))
    return dnn.kernel_cache_info().compiled, sorted(variants)


def in_new_process(cache: str, function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a new interpreter whose kernel cache is the folder `cache`."""
    os.environ["PRIMDESC_CACHE_DIR"] = cache
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main() -> None:
    """Print a line for each measurement."""
    try:
        print(dnn.Engine("gpu").info["name"])
    except dnn.DeviceError as error:
        sys.exit(str(error))
    for case in CASES:
        with tempfile.TemporaryDirectory() as cache:
            variant, cold, compiled, _ = in_new_process(cache, first_use, case)
            _, warm, recompiled, loaded = in_new_process(cache, first_use, case)
        print(
            f"{case:<16} cold {cold:5.0f} ms ({compiled} compiled), "
            f"from disk {warm:5.1f} ms ({loaded} loaded, {recompiled} compiled)  {variant}",
            flush=True,
        )
    with tempfile.TemporaryDirectory() as cache:
        compiled, variants = in_new_process(cache, many_sizes)
    sizes = len(BATCHES) * len(IMAGE_SIZES)
    print(f"3x3, 256 channels, f16, at {sizes} batch and image sizes: {compiled} kernels ({', '.join(variants)})")


if __name__ == "__main__":
    main()
