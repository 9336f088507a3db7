"""Fits the cost model of cuda:wgmma or cuda:halo to times from `benchmarks.tilings`. It needs SciPy, and no GPU.

    python -m benchmarks.tilings_fit tilings.json --impl cuda:halo

Judge the result on layers that were not among those fitted.
"""

import argparse
import json
import statistics
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from scipy.optimize import least_squares

import primdesc as dnn
from primdesc.bench import Settings, describe, parse_layer
from primdesc.cuda.gemm.wgmma import costs as wgmma_costs
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.plan import Plan
from primdesc.ops.convolution.cuda import halo, wgmma
from primdesc.ops.convolution.cuda.halo import costs as halo_costs

H200 = DeviceInfo(sm=90, sm_count=132, shared_bytes=232448)

MODELS = {"cuda:wgmma": (wgmma.plans, wgmma_costs), "cuda:halo": (halo.plans, halo_costs)}

Timings = list[tuple[Any, float]]  # the workload and the time of each plan of one layer


def read_timings(path: Path, impl: str) -> list[Timings]:
    """Each layer's measured plans that still exist."""
    layers = []
    for row in json.loads(path.read_text())["layers"]:
        settings = Settings(**{**row["settings"], "impl": None})
        problem = describe(dnn.Engine("cpu"), parse_layer(row["problem"]), settings).resolved.problem
        times = {name.removeprefix(f"{impl}:"): time for name, time in row["microseconds"].items()}
        if len(times.keys() - row["microseconds"].keys()) > 1:
            plans = (plan for plan in MODELS[impl][0](problem, H200) if isinstance(plan, Plan))
            layers.append([(plan.workload, times[plan.variant]) for plan in plans if plan.variant in times])
    return [timings for timings in layers if timings]


def loss(layers: list[Timings], model: ModuleType, costs: tuple[float, ...]) -> str:
    """How much slower the model's choice is than the best."""
    ratios = [
        min(t, key=lambda pair: model.microseconds(pair[0], costs))[1] / min(time for _, time in t) for t in layers
    ]
    return f"mean {statistics.fmean(ratios):.3f}, worst {max(ratios):.3f}"


def fit(layers: list[Timings], model: ModuleType) -> tuple[float, ...]:
    """Least squares of the log of the times. What ranks a layer's plans counts more than the layer's level."""

    def residuals(logs: np.ndarray) -> np.ndarray:
        costs = model.Costs(*np.exp(logs))
        errors = [np.log([model.microseconds(work, costs) / time for work, time in timings]) for timings in layers]
        prior = 0.05 * (logs - np.log(model.H200))  # keeps a cost that no layer exercises where it is
        return np.concatenate([prior, *(error - 0.7 * error.mean() for error in errors)])

    found = least_squares(residuals, np.log(model.H200), loss="soft_l1", f_scale=0.05, max_nfev=25).x
    fitted: tuple[float, ...] = model.Costs(*(float(f"{value:.3g}") for value in np.exp(found)))
    return fitted


def main() -> None:
    """Print the fitted costs."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweeps", nargs="+", type=Path)
    parser.add_argument("--impl", choices=MODELS, default="cuda:wgmma")
    args = parser.parse_args()
    layers, model = [each for path in args.sweeps for each in read_timings(path, args.impl)], MODELS[args.impl][1]
    fitted = fit(layers, model)
    now, then = (loss(layers, model, costs) for costs in (model.H200, fitted))
    print(f"choice over best, {len(layers)} layers: now {now}; fitted {then}")
    print(fitted)


if __name__ == "__main__":
    main()
