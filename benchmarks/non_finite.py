"""Times convolutions on tensors that have overflowed, as loss scaling makes them every so often.

    python -m benchmarks.non_finite

Each row fills one factor of a layer with NaN, then with a mix of NaN and infinities, and gives the time of each over
that on ordinary data. The exit status is 1 if a tensor full of NaN takes more than 3 times as long.
"""

import argparse
import dataclasses
import sys
from collections.abc import Iterator

import numpy as np

import primdesc as dnn
from primdesc.bench import Settings, describe, read_layers
from primdesc.core.compiling import compiling
from primdesc.core.operands import on_stream
from primdesc.core.timing import microseconds, record, rotating_operands, timing_stream

LIMIT = 3
FACTORS = {"FWD_I": ("src", "weights"), "BWD_D": ("diff_dst", "weights"), "BWD_W": ("src", "diff_dst")}
EVERY = tuple(FACTORS)

STEM = "mb128ic3oc64ih224oh112kh7sh2ph3"
GROUPS = "g32mb128ic128oc128ih56oh56kh3ph1"
DEPTHWISE = "g192mb64ic192oc192ih28oh28kh7ph3"

# A problem, its type, its directions, and the implementation, if it is not the default choice.
LAYERS = [
    (STEM, "f16", EVERY, None),
    (STEM, "f16", ["BWD_D"], "cuda:wgmma"),
    (STEM, "f16", ["BWD_D"], "cuda:mma"),
    (STEM, "f32", ["BWD_D"], None),
    (STEM, "tf32", ["BWD_D"], None),
    ("mb128ic3oc32ih224oh112kh3sh2ph1", "f16", ["FWD_I", "BWD_D"], None),
    ("mb128ic3oc64ih224oh55kh11sh4ph2", "f16", EVERY, None),
    ("mb256ic12oc8ih56oh28kh1sh2ph0", "f16", ["BWD_D", "BWD_W"], None),
    ("mb128ic256oc256ih14oh14kh3ph1", "f16", EVERY, None),
    ("mb128ic32oc16ih112oh112kh1ph0", "f16", ["FWD_I"], "cuda:pointwise"),
    (GROUPS, "f16", EVERY, None),
    ("g32mb128ic256oc256ih56oh28kh3sh2ph1", "f16", EVERY, None),
    ("g32mb128ic256oc256ih28oh28kh3ph1", "f16", EVERY, "cuda:halo"),
    ("g32mb128ic1024oc1024ih7oh7kh3ph1", "f16", ["BWD_W"], None),
    (DEPTHWISE, "f16", EVERY, None),
    ("g960mb128ic960oc960ih7oh7kh3ph1", "f16", EVERY, None),
    ("g384mb128ic384oc384ih14oh14kh3ph1", "f16", EVERY, "cuda:stencil"),
]


def descriptors(engine: dnn.Engine, batch: int) -> Iterator[tuple[str, str, dnn.PrimitiveDesc]]:
    """Give the label, the direction and the descriptor of each layer."""
    for problem, dtype, directions, impl in LAYERS:
        (layer,) = read_layers(problem)
        layer = dataclasses.replace(layer, batch=batch or layer.batch)
        for direction in directions:
            fpmath = "tf32" if dtype == "tf32" else "strict"
            settings = Settings(dtype.replace("tf32", "f32"), impl=impl, direction=direction, fpmath=fpmath)
            yield f"{problem} {dtype}", direction, describe(engine, layer, settings)


def fill(stream: dnn.Stream, memory: dnn.Memory, values: list[float]) -> None:
    """Draw each element from `values`. A stock of them is repeated, as drawing them all would take longer."""
    flat = memory.buffer
    stock = dnn.Memory(dnn.MemoryDesc((min(flat.size, 1 << 20),), memory.desc.dtype), stream.engine)
    stock.write(np.random.default_rng(0).choice(np.array(values, memory.desc.dtype.numpy), stock.desc.dims), stream)
    with on_stream(stream):
        for start in range(0, flat.size, stock.buffer.size):
            flat[start : start + stock.buffer.size] = stock.buffer[: flat.size - start]
    stream.wait()


def times(stream: dnn.Stream, desc: dnn.PrimitiveDesc, name: str) -> list[float]:
    """Return the microseconds on ordinary data, with the argument `name` full of NaN, and with a mix in it."""
    operands = rotating_operands(stream, desc)
    recording = record(stream, desc, operands)
    result = [microseconds(stream, recording, replays=3)]
    for values in ([np.nan], [np.nan, np.nan, np.inf, -np.inf]):
        fill(stream, operands[0][name], values)
        with on_stream(stream):
            for others in operands[1:]:
                others[name].buffer[...] = operands[0][name].buffer
        result.append(microseconds(stream, recording, replays=1))
    return result


def main() -> int:
    """Print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mb", type=int, default=0, help="the batch size; 0 keeps each layer's")
    batch, engine = parser.parse_args().mb, dnn.Engine("gpu")
    work = list(descriptors(engine, batch))
    with compiling(desc for *_, desc in work):
        stream, worst = timing_stream(engine), 0.0
    print(f"{'layer':42} {'pass':5} {'variant':42} {'factor':8} {'usual us':>9} {'NaN us':>16} {'mixed us':>17}")
    for label, direction, desc in work:
        for name in FACTORS[direction]:
            usual, nan, mixed = times(stream, desc, name)
            worst = max(worst, nan / usual)
            row = f"{label:42} {direction} {desc.query('variant'):42} {name:8} {usual:9.1f}"
            print(f"{row} {nan:9.1f} {nan / usual:5.2f}x {mixed:9.1f} {mixed / usual:6.2f}x", flush=True)
    print(f"A tensor full of NaN takes at most {worst:.2f} times the usual time, and the limit is {LIMIT}.")
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
