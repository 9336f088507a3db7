"""The host's time for one call on the GPU, beside a bare RawKernel launch and `torch.conv2d`.

    python -m benchmarks.host_time

The problem is small, and calls come in bursts that the launch queue can hold, so the host never waits for the GPU.
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch

import primdesc as dnn
import primdesc.torch
from primdesc import functional

BURST, BURSTS = 100, 25
BARE = 'extern "C" __global__ void bare(const void* src, const void* weights, void* dst, int count) {}'


def microseconds(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Return the median over bursts, which the calls take in turn."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in itertools.product(range(BURSTS), calls.items()):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(BURST):
            call()
        times[name].append((time.perf_counter() - start) * 1e6 / BURST)
    return {name: statistics.median(bursts) for name, bursts in times.items()}


def main() -> None:
    """Print a line for each way to call."""
    try:
        engine = dnn.Engine("gpu")
    except dnn.DeviceError as error:
        sys.exit(str(error))
    import cupy

    torch.backends.cudnn.benchmark = True
    x, w, y, other = (
        torch.randn(shape, device="cuda", dtype=torch.float16).to(memory_format=torch.channels_last)
        for shape in ((1, 64, 14, 14), (64, 64, 3, 3), (1, 64, 14, 14), (1, 64, 14, 14))
    )
    tensors = {"src": x, "weights": w, "dst": y}
    arrays = {name: cupy.from_dlpack(tensor) for name, tensor in tensors.items()}
    memories = {name: dnn.Memory.wrap(tensor) for name, tensor in tensors.items()}
    descs = {name: memory.desc for name, memory in memories.items()}
    desc, stream = dnn.ConvolutionForwardDesc(engine, **descs, padding=1), dnn.Stream(engine)
    conv = dnn.Primitive(desc)
    bound, outputs = conv.bind(**memories), itertools.cycle([y, other])
    bare, bare_arguments = cupy.RawKernel(BARE, "bare"), (*arrays.values(), np.int32(0))
    leaves = x.clone().requires_grad_(), w.clone().requires_grad_()

    times = microseconds(
        {
            "bare RawKernel": lambda: bare((1,), (32,), bare_arguments),
            "bound call": lambda: bound(stream),
            "torch.conv2d": lambda: torch.conv2d(x, w, None, 1, 1),
            "execute, memories": lambda: conv.execute(stream, **memories),
            "execute, CuPy": lambda: conv.execute(stream, **arrays),
            "execute, PyTorch": lambda: conv.execute(stream, **tensors),
            "execute, PyTorch, alternating dst": lambda: conv.execute(stream, src=x, weights=w, dst=next(outputs)),
            "functional.conv, CuPy": lambda: functional.conv(arrays["src"], arrays["weights"], padding=1),
            "functional.conv, PyTorch": lambda: functional.conv(x, w, padding=1),
            "torch.conv2d and gradients": lambda: torch.autograd.grad(torch.conv2d(*leaves, None, 1, 1), leaves, y),
            "primdesc.torch.conv and gradients": lambda: torch.autograd.grad(
                primdesc.torch.conv(*leaves, padding=1), leaves, y
            ),
            "bind": lambda: conv.bind(**memories),
        }
    )
    print(f"{engine.info['name']}: {desc.query('variant')}, {len(desc.resolved.choice.plan.launches)} launch(es)")
    for name, value in times.items():
        print(f"{name:<36}{value:8.1f} us")
    start = time.perf_counter()
    for padding in range(20):
        dnn.ConvolutionForwardDesc(engine, src=descs["src"], weights=descs["weights"], padding=padding)
    print(f"{'a new descriptor':<36}{(time.perf_counter() - start) * 1e6 / 20:8.1f} us")


if __name__ == "__main__":
    main()
