"""How long a network takes to start, and what a call costs the host. It needs no PyTorch.

    python -m benchmarks.networks

The network is the example's ResNet-50 in f16, with random weights. The kernel cache starts empty.
"""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator

import numpy as np

import primdesc as dnn
from benchmarks.first_use import in_new_process
from examples.resnet import Checkpoint, resnet

BURST, BURSTS = 8, 9  # a burst is short enough that the host does not wait for the GPU


def random_checkpoint(blocks=(3, 4, 6, 3)) -> Checkpoint:
    """Return weights for a ResNet with bottlenecks, under which activations stay near 1."""
    rng, tensors = np.random.default_rng(0), {}

    def normal(*shape):
        return (rng.standard_normal(shape, np.float32) * np.prod(shape[1:]) ** -0.5).astype(np.float16)

    def add(conv, norm, inputs, outputs, kernel):
        tensors[f"{conv}.weight"] = normal(outputs, inputs, kernel, kernel)
        for key, middle in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            tensors[f"{norm}.{key}"] = rng.uniform(middle - 0.2, middle + 0.2, outputs).astype(np.float32)

    add("conv1", "bn1", 3, channels := 64, 7)
    for stage, count in enumerate(blocks):
        width = 64 << stage
        add(f"layer{stage + 1}.0.downsample.0", f"layer{stage + 1}.0.downsample.1", channels, 4 * width, 1)
        for name in (f"layer{stage + 1}.{index}" for index in range(count)):
            for number, shape in enumerate([(channels, width, 1), (width, width, 3), (width, 4 * width, 1)], start=1):
                add(f"{name}.conv{number}", f"{name}.bn{number}", *shape)
            channels = 4 * width
    return tensors | {"fc.weight": normal(1000, channels), "fc.bias": np.zeros(1000, np.float32)}


def first_result(stream: dnn.Stream, weights: dict, batch: int, size: int) -> tuple[str, dnn.Primitive, dict]:
    """Return the times from a `Network` to its first result in words, and the primitive with its arguments."""
    network = dnn.trace(resnet, images=dnn.MemoryDesc((batch, 3, size, size), "f16", "nhwc"), weights=weights)
    entries, marks = dnn.kernel_cache_info().entries, [time.perf_counter()]
    desc = dnn.NetworkDesc(stream.engine, network)
    marks.append(time.perf_counter())
    primitive = dnn.Primitive(desc)
    marks.append(time.perf_counter())
    arguments = {name: dnn.Memory(each, stream.engine) for name, each in desc.arguments.items()}
    primitive.execute(stream, **arguments)
    stream.wait()
    marks.append(time.perf_counter())
    plan, build, run = (end - start for start, end in itertools.pairwise(marks))
    steps = f"plan {plan:.2f}, build {build:.2f}, run {run:.2f}"
    compiled = dnn.kernel_cache_info().entries - entries
    return f"{marks[-1] - marks[0]:.2f} s ({steps}; {compiled} kernels compiled)", primitive, arguments


def host_microseconds(stream: dnn.Stream, calls: list) -> float:
    """Return the host's time for one of these calls, which take turns."""
    times = []
    for _ in range(BURSTS if stream.engine.kind == "gpu" else 1):
        start = time.perf_counter()
        for call in itertools.islice(itertools.cycle(calls), BURST):
            call()
        times.append((time.perf_counter() - start) / BURST * 1e6)
        stream.wait()
    return statistics.median(times)


def one_process(kind: str | None, batch: int, size: int, is_warm: bool) -> list[str]:
    """Return the lines of one new process. Making the GPU's context is not timed."""
    stream = dnn.Stream(dnn.Engine(kind), own=True)
    weights = {name: dnn.constant(tensor) for name, tensor in random_checkpoint().items()}
    text, first, _ = first_result(stream, weights, batch, size)
    if not is_warm:
        return [f"an empty kernel cache: {text}"]
    lines = [f"a full kernel cache: {text}", f"a new image size: {first_result(stream, weights, batch, size + 32)[0]}"]
    _, primitive, fixed = first_result(stream, weights, 1, size)  # `first` keeps the constants on the device
    moved = {name: dnn.Memory(each.desc, stream.engine) for name, each in fixed.items()}
    bound = primitive.bind(**fixed)
    calls = {
        "a bound call": [lambda: bound(stream)],
        "execute": [lambda: primitive.execute(stream, **fixed)],
        "execute on arrays that move": [lambda each=each: primitive.execute(stream, **each) for each in (fixed, moved)],
    }
    host = ", ".join(f"{name} {host_microseconds(stream, each):.1f} us" for name, each in calls.items())
    return [*lines, f"the host's time for {len(first.desc.partitions)} partitions at batch 1: {host}"]


def measured(kind: str | None = None, batch: int = 128, size: int = 224) -> Iterator[str]:
    """Yield a line for each measurement."""
    with tempfile.TemporaryDirectory() as cache:
        for is_warm in (False, True):
            for line in in_new_process(cache, one_process, kind, batch, size, is_warm):
                yield f"ResNet-50 from its Network, {line}"


if __name__ == "__main__":
    for line in measured() if dnn.Engine.count("gpu") else measured("cpu", 1, 32):
        print(line, flush=True)
