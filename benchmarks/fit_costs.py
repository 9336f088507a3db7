"""Fits every constant of the cost models to the times in sweep.json, and writes them into the source.

    python -m benchmarks.fit_costs

It needs SciPy, and no GPU. A first fit leaves out every fifth layer, to show how the models do on unseen ones.
"""

import argparse
import statistics
from pathlib import Path

from benchmarks.sweep import read_sweep
from primdesc.bench import describe
from primdesc.cuda.cost.fit import Constants, Timing, constants_of, fit, losses, write
from primdesc.cuda.plan.device import H200
from primdesc.cuda.plan.plan import Plan
from primdesc.engine.planning import planning_engine


def timing(plan: Plan, measured: float) -> Timing:
    """Pair a plan's estimates with its measured time."""
    return Timing(plan.estimates, plan.microseconds - sum(each.microseconds for each in plan.estimates), measured)


def read_timings(path: Path) -> list[list[Timing]]:
    """Return each layer's measured plans that still exist, with today's estimates."""
    layers = []
    for (layer, settings), times in read_sweep(path).items():
        choices = (desc.resolved.choice for desc in describe(planning_engine(H200), layer, settings).alternatives())
        layers.append([timing(choice.plan, times[choice.variant]) for choice in choices if choice.variant in times])
    return [timings for timings in layers if timings]


def report(title: str, layers: list[list[Timing]], constants: Constants) -> None:
    """Print how much slower the chosen plans are than the fastest."""
    ratios = losses(layers, constants)
    print(f"{title}, {len(layers)} layers: mean {statistics.fmean(ratios):.4f}, worst {max(ratios):.3f}")


def main() -> None:
    """Fit, report and write."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweep", nargs="?", type=Path, default=Path(__file__).with_name("sweep.json"))
    parser.add_argument("--dry-run", action="store_true", help="write nothing")
    args = parser.parse_args()
    layers = read_timings(args.sweep)
    report("Choice over best, now", layers, constants_of(layers))
    report("Fitted to the others", layers[::5], fit([timings for i, timings in enumerate(layers) if i % 5]))
    constants = fit(layers)
    report("Fitted to all", layers, constants)
    if not args.dry_run:
        write(constants)


if __name__ == "__main__":
    main()
