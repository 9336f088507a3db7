"""Fitting the constants of all cost models together, so that their estimates can be compared. It needs SciPy."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.sparse import block_diag

from primdesc.cuda.cost.model import Costs, Estimate

_Vector: TypeAlias = NDArray[np.float64]
Constants: TypeAlias = Mapping[tuple[type[Costs], str], float]  # by the class that declares each, and its name

# Weights beside that of the time that a wrong choice loses.
_TIME_WEIGHT = 0.03  # of the error of an estimate
_PRIOR_WEIGHT = 0.5  # of a constant's change, which keeps one that few problems exercise where it is
_SOFTNESS = 0.02  # plans whose estimates differ by this share are both partly chosen
_OUTLIER = 0.005  # a residual beyond this counts linearly
_STEP = 1e-4


class Timing(NamedTuple):
    """One plan of a problem, as planned for the reference card and as measured on it."""

    estimates: Sequence[Estimate]
    rest: float  # the microseconds that its planner added to those
    measured: float


def constants_of(problems: Sequence[Sequence[Timing]]) -> Constants:
    """Return the present constants of the models that these timings use."""
    models = _models([timing for timings in problems for timing in timings])
    return {key: getattr(*key) for model in models for key in _keys(model)}


def predicted(timings: Sequence[Timing], constants: Constants) -> _Vector:
    """Return the microseconds that these constants give for each plan."""
    costs = {model: model(**{key[1]: constants[key] for key in _keys(model)}) for model in _models(timings)}
    return np.array([sum((costs[type(e.costs)].microseconds(e.work) for e in t.estimates), t.rest) for t in timings])


def losses(problems: Sequence[Sequence[Timing]], constants: Constants) -> list[float]:
    """Return, for each problem, the time of the plan that these constants choose over that of the fastest."""
    return [
        timings[int(predicted(timings, constants).argmin())].measured / min(timing.measured for timing in timings)
        for timings in problems
    ]


def fit(problems: Sequence[Sequence[Timing]]) -> Constants:
    """Return the constants that best predict the times and the fastest plans, by robust least squares on logarithms."""
    present = constants_of(problems)
    start = np.log(list(present.values()))
    timings = [timing for timings in problems for timing in timings]
    measured = np.log([timing.measured for timing in timings])
    # A row for each problem, with a 1 for each of its plans.
    plans_of = block_diag([np.ones((1, len(timings))) for timings in problems], format="csr")
    lost = np.concatenate([np.log([t.measured / min(u.measured for u in ts) for t in ts]) for ts in problems])
    users = [
        [i for i, t in enumerate(timings) if any(isinstance(e.costs, model) for e in t.estimates)]
        for model, _ in present
    ]

    def constants(logs: _Vector) -> Constants:
        return dict(zip(present, np.exp(logs).tolist(), strict=True))

    def choices(times: _Vector) -> _Vector:
        """Return each plan's share of its problem's choice: a minimum that is soft, and so has a slope."""
        weights = times ** (-1 / _SOFTNESS)
        return np.asarray(weights / (plans_of.T @ (plans_of @ weights)))

    def residuals(logs: _Vector) -> _Vector:
        times = predicted(timings, constants(logs))
        regrets = plans_of @ (choices(times) * lost)
        return np.concatenate([_TIME_WEIGHT * (np.log(times) - measured), regrets, _PRIOR_WEIGHT * (logs - start)])

    def jacobian(logs: _Vector) -> _Vector:
        times, slopes = predicted(timings, constants(logs)), np.zeros((len(timings), len(logs)))
        for column, (rows, step) in enumerate(zip(users, _STEP * np.eye(len(logs)), strict=True)):
            moved = predicted([timings[row] for row in rows], constants(logs + step))  # only plans that use it
            slopes[rows, column] = np.log(moved / times[rows]) / _STEP
        shares = choices(times)
        pulls = shares * (plans_of.T @ (plans_of @ (shares * lost)) - lost) / _SOFTNESS
        regrets = plans_of @ (pulls[:, None] * slopes)
        return np.concatenate([_TIME_WEIGHT * slopes, regrets, _PRIOR_WEIGHT * np.eye(len(logs))])

    found = least_squares(residuals, start, jacobian, loss="soft_l1", f_scale=_OUTLIER, max_nfev=15).x
    return {key: float(f"{value:.3g}") for key, value in constants(found).items()}


def write(constants: Constants) -> None:
    """Replace the default of each constant in the source of its class."""
    for model in {model for model, _ in constants}:
        path = Path(inspect.getfile(model))
        old = new = inspect.getsource(model)
        for name in inspect.get_annotations(model):
            new = re.sub(rf"(?m)^(    {name}: \w+ = )\S+", rf"\g<1>{constants[model, name]:g}", new)
        path.write_text(path.read_text().replace(old, new))


def _models(timings: Sequence[Timing]) -> list[type[Costs]]:
    return list(dict.fromkeys(type(estimate.costs) for timing in timings for estimate in timing.estimates))


def _keys(model: type[Costs]) -> list[tuple[type[Costs], str]]:
    """Name each field by the class that gives its default, so that models share those which they inherit."""
    names = (field.name for field in dataclasses.fields(model))
    return [(next(base for base in model.__mro__ if name in vars(base)), name) for name in names]
