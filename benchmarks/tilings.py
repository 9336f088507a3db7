"""Times every plausible plan of lists of layers, and shows how near the default choice comes to the best.

    python -m benchmarks.tilings resnet50 unet_diffusion --mb 0 8 --dir FWD_I BWD_W --json tilings.json

`benchmarks.tilings_fit` fits a cost model to the JSON.
"""

import argparse
import dataclasses
import itertools
import json
import statistics
from pathlib import Path

import primdesc as dnn
from primdesc.bench import Layer, Settings, describe, read_layers
from primdesc.core import dispatch
from primdesc.core.timing import compiling, microseconds, record, rotating_operands, timing_stream


def candidates(engine: dnn.Engine, layer: Layer, settings: Settings, within: float) -> list[dnn.PrimitiveDesc]:
    """A descriptor for each plan whose estimate is `within` times the default's, the default first."""
    answers = dispatch.answers(engine.backend, describe(engine, layer, settings).resolved.problem)
    choices = [answer for answer in answers if isinstance(answer, dispatch.Choice) and answer.plan.microseconds]
    estimates = {c.variant: c.plan.microseconds or 0 for c in choices if settings.impl in (None, c.name)}
    plausible = [variant for variant, time in estimates.items() if time <= within * min(estimates.values())]
    return [describe(engine, layer, dataclasses.replace(settings, impl=variant)) for variant in plausible]


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lists", nargs="+")
    parser.add_argument("--mb", type=int, nargs="+", default=[0], help="batch sizes; 0 keeps the list's")
    parser.add_argument("--dir", nargs="+", default=["FWD_I"])
    parser.add_argument("--dt", nargs="+", default=["f16"], help="f32 is computed as TF32")
    parser.add_argument("--impl", help="only this implementation's plans")
    parser.add_argument("--fused", action="store_true", help="with bias, residual and ReLU")
    parser.add_argument("--within", type=float, default=2.0, help="skip plans estimated this many times slower")
    parser.add_argument("--json", type=Path)
    return parser.parse_args()


def main() -> None:
    """Run the sweep."""
    args, engine = parse_arguments(), dnn.Engine("gpu")
    work = []
    for name, batch, direction, dtype in itertools.product(args.lists, args.mb, args.dir, args.dt):
        settings = Settings(dtype, fused=args.fused, impl=args.impl, direction=direction, fpmath="tf32")
        for listed in read_layers(name):
            layer = dataclasses.replace(listed, batch=batch or listed.batch)
            if descs := candidates(engine, layer, settings, args.within):
                work.append((layer, settings, descs))
    with compiling(desc for *_, descs in work for desc in descs):
        stream, rows, losses = timing_stream(engine), [], []
    for layer, settings, descs in work:
        operands = rotating_operands(stream, max(descs, key=lambda desc: desc.scratchpad_desc.nbytes))
        times = {}
        for desc in descs:
            taken = [{name: value for name, value in o.items() if not desc.arg_desc(name).is_zero} for o in operands]
            times[desc.query("variant")] = round(microseconds(stream, record(stream, desc, taken), replays=3), 2)
        default, best = next(iter(times)), min(times, key=times.__getitem__)
        losses.append(times[default] / times[best])
        print(
            f"{layer.label} {settings.direction}: {default} {times[default]:.1f} us, best {best} {times[best]:.1f} us"
        )
        rows.append({"problem": layer.problem, "settings": dataclasses.asdict(settings), "microseconds": times})
        if args.json:
            args.json.write_text(json.dumps({"system": dict(engine.info), "layers": rows}))
    print(f"default over best, {len(losses)} layers: mean {statistics.fmean(losses):.3f}, worst {max(losses):.3f}")


if __name__ == "__main__":
    main()
