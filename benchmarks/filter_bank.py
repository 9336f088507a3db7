"""A bank of 12 filters of 5x9x9 over a 256^3 u16 volume, with a symmetric border, in f32: results and time.

    python -m benchmarks.filter_bank

The peers are `cupyx.scipy.ndimage.correlate`, a call for each filter, and PyTorch's `conv3d`, which needs a converted
and padded copy and is timed with and without making it. It fails if a result differs from cupyx's, or on two corners
of the volume from SciPy's where that is installed, by more than f32 rounding can explain.
"""

import importlib.util
import sys
from typing import Any

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array
from primdesc.core import timing

SIDE, FILTERS, KERNEL = 256, 12, (5, 9, 9)
PADDING = tuple(taps // 2 for taps in KERNEL)
CORNER = 24
BORDER = "reflect"  # ndimage's name for NumPy's symmetric
LIMIT = 1e-6  # of the largest sum of magnitudes that a filter can reach: about 16 roundings


def scipy_error(volume: Array, weights: Array, result: Any) -> float:
    """Return the largest difference from SciPy's f64 sums, in the first and the last corner."""
    from scipy import ndimage

    errors = []
    for read, kept in ((slice(2 * CORNER), slice(CORNER)), (slice(-2 * CORNER, None), slice(-CORNER, None))):
        for taps, ours in zip(weights, result, strict=True):
            exact = ndimage.correlate(volume[read, read, read], taps, np.float64, BORDER)
            errors.append(np.abs(ours[kept, kept, kept].get() - exact[kept, kept, kept]).max())
    return float(np.max(errors))


def pytorch_times(stream: dnn.Stream, volume: Array, weights: Array) -> dict[str, float]:
    """Return the microseconds of autotuned cuDNN in strict f32."""
    import torch

    from primdesc.bench.peer import Peer

    peer = Peer(stream)
    with peer.current():
        source, filters = torch.from_numpy(volume).cuda(), torch.from_numpy(weights[:, None]).cuda()
        d, h, w = (torch.from_numpy(np.pad(np.arange(SIDE), pad, "symmetric")).cuda() for pad in PADDING)

        def padded() -> torch.Tensor:  # `pad` has no symmetric mode
            return source.float()[d[:, None, None], h[:, None], w][None, None]

        ready = padded()
    calls = {
        "PyTorch": lambda: torch.conv3d(padded(), filters),
        "PyTorch, conv3d alone": lambda: torch.conv3d(ready, filters),
    }
    return {name: timing.microseconds(stream, peer.record([call]), 3) for name, call in calls.items()}


def main() -> None:
    """Print the errors, and a line for each contender."""
    try:
        engine = dnn.Engine("gpu")
    except dnn.DeviceError as error:
        sys.exit(str(error))
    import cupy
    from cupyx.scipy import ndimage

    random = np.random.default_rng(0)
    volume = random.integers(0, 2**16, (SIDE,) * 3, np.uint16)
    weights = random.standard_normal((FILTERS, *KERNEL), np.float32)
    stream = timing.timing_stream(engine)
    with stream.native:
        source, filters = cupy.asarray(volume), cupy.asarray(weights)
        ours, theirs = cupy.full((2, FILTERS, *volume.shape), np.nan, np.float32)
        arrays = {"src": source[None, None], "weights": filters[:, None], "dst": ours[None]}
        operands = {name: dnn.Memory.wrap(array) for name, array in arrays.items()}
        src, bank, dst = (memory.desc for memory in operands.values())
        desc = dnn.ConvolutionForwardDesc(
            engine, src=src, weights=bank, dst=dst, padding=PADDING, padding_mode="symmetric"
        )

        def correlate() -> None:
            for taps, output in zip(filters, theirs, strict=True):
                ndimage.correlate(source, taps, output, BORDER)

        times = {
            "primdesc": timing.microseconds(stream, timing.record(stream, desc, [operands])),
            "cupyx.scipy.ndimage": timing.microseconds(stream, timing.Recording(correlate), 3),
        }
        errors = {"cupyx": float(abs(ours - theirs).max())}
        if importlib.util.find_spec("scipy"):
            errors["SciPy"] = scipy_error(volume, weights, ours)

    print(
        f"{engine.info['name']}, {desc.query('variant')}: {desc.query('flops') / times['primdesc'] / 1e6:.1f} TFLOP/s"
    )
    scale = float(np.abs(weights).sum(axis=(1, 2, 3)).max()) * float(volume.max())
    for name, difference in errors.items():
        print(f"largest difference from {name}: {difference / scale:.1e} of the largest possible sum", flush=True)

    def report(results: dict[str, float]) -> None:
        for name, microseconds in results.items():
            print(f"{name:<24}{microseconds / 1e3:8.2f} ms {microseconds / times['primdesc']:6.1f}x", flush=True)

    report(times)
    if importlib.util.find_spec("torch"):
        report(pytorch_times(stream, volume, weights))
    if not all(difference <= LIMIT * scale for difference in errors.values()):
        sys.exit(f"the limit is {LIMIT:.0e}")


if __name__ == "__main__":
    main()
