"""Times every tiling of the tensor-core kernels on lists of layers, and shows how near the default choice comes.

    python -m benchmarks.tilings resnet50 unet_diffusion --mb 0 8 --json tilings.json

`benchmarks.tilings_fit` fits the cost model to the JSON.
"""

import argparse
import dataclasses
import itertools
import json
import statistics
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import primdesc as dnn
from primdesc.bench import Layer, Settings, describe, read_layers
from primdesc.bench.timing import race, record, rotating_operands, timing_stream


def candidates(engine: dnn.Engine, layer: Layer, fused: bool) -> list[dnn.PrimitiveDesc]:
    """A descriptor for each variant of the default implementation, the default first."""
    default = describe(engine, layer, Settings(fused=fused))
    variants = [variant for variant in default.variants() if variant.startswith(default.query("impl_info") + ":")]
    return [describe(engine, layer, Settings(fused=fused, impl=variant)) for variant in variants]


def layers_of(lists: list[str], batches: list[int]) -> Iterator[Layer]:
    """Each layer at each batch size, where 0 keeps its own."""
    for name, batch in itertools.product(lists, batches):
        for layer in read_layers(name):
            yield dataclasses.replace(layer, batch=batch) if batch else layer


def main() -> None:
    """Run the sweep."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lists", nargs="+")
    parser.add_argument("--mb", type=int, nargs="+", default=[0], help="batch sizes; 0 keeps the list's")
    parser.add_argument("--fused", action="store_true", help="with bias, residual and ReLU")
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    engine = dnn.Engine("gpu")
    stream = timing_stream(engine)
    work = [(layer, candidates(engine, layer, args.fused)) for layer in layers_of(args.lists, args.mb)]
    work = [(layer, descs) for layer, descs in work if descs]
    with ThreadPoolExecutor() as pool:  # NVRTC runs without the GIL
        kinds = {(desc.query("variant"), len(layer.axes)): desc for layer, descs in work for desc in descs}
        list(pool.map(dnn.Primitive, kinds.values()))

    rows, losses = [], []
    for layer, descs in work:
        operands = rotating_operands(stream, descs[0])
        times = race(stream, [record(stream, desc, operands) for desc in descs])
        by_variant = {desc.query("variant"): round(time, 2) for desc, time in zip(descs, times, strict=True)}
        best = min(by_variant, key=by_variant.__getitem__)
        losses.append(times[0] / min(times))
        print(f"{layer.problem:50} {descs[0].query('variant')} {times[0]:7.1f} us, best {best} {min(times):7.1f} us")
        rows.append({"problem": layer.problem, "fused": args.fused, "microseconds": by_variant})
        if args.json:
            args.json.write_text(json.dumps({"system": dict(engine.info), "layers": rows}))
    print(f"default over best, {len(losses)} layers: mean {statistics.fmean(losses):.3f}, worst {max(losses):.3f}")


if __name__ == "__main__":
    main()
