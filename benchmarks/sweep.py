"""Times the plausible plans of layers, and shows how near the default choice comes to the best.

    python -m benchmarks.sweep resnet50 --mb 0 8 --dir FWD_I BWD_W
    python -m benchmarks.sweep --json benchmarks/sweep.json

With `--json` the times are added to that file, to which `benchmarks.fit_costs` fits the cost models. With no lists, it
takes the file's layers, and times the plans that the file lacks.
"""

import argparse
import dataclasses
import itertools
import json
import statistics
from collections import Counter
from pathlib import Path

import primdesc as dnn
from primdesc.bench import Layer, Settings, describe, parse_layer, read_layers, time_descriptor
from primdesc.core.compiling import compiling

Sweep = dict[tuple[Layer, Settings], dict[str, float]]  # microseconds by variant

_PLAUSIBLE = 2.2  # times the default's estimate


def read_sweep(path: Path) -> Sweep:
    """Read the file that `write_sweep` wrote."""
    rows = json.loads(path.read_text())["layers"]
    return {(parse_layer(row["problem"]), Settings(**row["settings"])): row["microseconds"] for row in rows}


def write_sweep(path: Path, sweep: Sweep, engine: dnn.Engine) -> None:
    """Write JSON with a line for each layer."""
    rows = []
    for (layer, settings), times in sweep.items():
        stated = dict(vars(settings).items() - vars(Settings()).items())
        rows.append(json.dumps({"problem": layer.problem, "settings": stated, "microseconds": times}, sort_keys=True))
    path.write_text(f'{{"system": {json.dumps(dict(engine.info))}, "layers": [\n' + ",\n".join(rows) + "\n]}\n")


def plausible(default: dnn.PrimitiveDesc, count: int) -> list[dnn.PrimitiveDesc]:
    """Return the first `count` plans of the default's implementation, and the first of each rival."""
    taken: Counter[str] = Counter()
    plans = []
    for desc in default.alternatives():
        name, estimate = desc.query("impl_info"), desc.resolved.choice.plan.microseconds
        taken[name] += 1
        is_near = estimate and estimate <= _PLAUSIBLE * default.resolved.choice.plan.microseconds
        if is_near and taken[name] <= (count if name == default.query("impl_info") else 1):
            plans.append(desc)
    return plans


def parse_arguments() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lists", nargs="*")
    parser.add_argument("--mb", type=int, nargs="+", default=[0], help="batch sizes; 0 keeps the list's")
    parser.add_argument("--dir", nargs="+", default=["FWD_I"])
    parser.add_argument("--dt", nargs="+", default=["f16"])
    parser.add_argument("--attr-fpmath", default="strict")
    parser.add_argument("--stag", default="nhwc")
    parser.add_argument("--fused", action="store_true", help="with bias, residual and ReLU")
    parser.add_argument("--plans", type=int, default=4, help="how many of the default implementation's to time")
    parser.add_argument("--json", type=Path)
    return parser.parse_args()


def main() -> None:
    """Run the sweep."""
    args, engine = parse_arguments(), dnn.Engine("gpu")
    sweep = read_sweep(args.json) if args.json and args.json.exists() else {}
    problems = [] if args.lists else list(sweep)
    for name, batch, direction, dtype in itertools.product(args.lists, args.mb, args.dir, args.dt):
        settings = Settings(dtype, args.stag, args.fused, direction=direction, fpmath=args.attr_fpmath)
        layers = (parse_layer(layer.problem) for layer in read_layers(name))  # without their names
        problems += [(dataclasses.replace(layer, batch=batch or layer.batch), settings) for layer in layers]

    plans = {problem: plausible(describe(engine, *problem), args.plans) for problem in problems}
    untimed = [(p, desc) for p in plans for desc in plans[p] if desc.query("variant") not in sweep.setdefault(p, {})]
    with compiling(desc for _, desc in untimed):
        print(f"Timing {len(untimed)} plans")
    for problem, desc in untimed:
        sweep[problem][desc.query("variant")] = round(time_descriptor(desc), 2)
    if args.json:
        write_sweep(args.json, sweep, engine)

    losses = []
    for (layer, settings), descs in plans.items():
        times = sweep[layer, settings]
        default, best = descs[0].query("variant"), min(times, key=times.__getitem__)
        losses.append(times[default] / times[best])
        print(f"{layer.label} {settings.direction}: {default} {times[default]} us, best {best} {times[best]} us")
    print(f"default over best, {len(losses)} layers: mean {statistics.fmean(losses):.3f}, worst {max(losses):.3f}")


if __name__ == "__main__":
    main()
