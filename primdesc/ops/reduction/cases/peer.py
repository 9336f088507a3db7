"""Reductions in PyTorch."""

from functools import partial

import torch

from primdesc.cases.peer import Call, Tensors, TorchPeer
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions

_OVER_ANY_AXES = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}
_OVER_ONE_AXIS = {"mul": torch.prod, "argmax": torch.argmax, "argmin": torch.argmin}


def _long_axes(problem: ShapeWithOptions) -> list[int]:
    """Return the reduced axes that are longer than 1, or else any one."""
    shape = problem.shape
    return [axis for axis in shape.axes if shape.dims[axis] > 1] or [shape.axes[0]]


class _Reduction(TorchPeer):
    def can_solve(self, problem: ShapeWithOptions) -> bool:
        if problem["alg"].startswith("norm"):
            return "power" not in problem["alg"] and float(problem["eps"]) == 0
        return problem["alg"] in _OVER_ANY_AXES or len(_long_axes(problem)) == 1

    def call(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Call:
        algorithm, src, axes = problem["alg"], tensors["src"], _long_axes(problem)
        if algorithm in _OVER_ANY_AXES:
            return partial(_OVER_ANY_AXES[algorithm], src, axes, True)
        if algorithm in _OVER_ONE_AXIS:
            return partial(_OVER_ONE_AXIS[algorithm], src, axes[0], True)
        return partial(torch.linalg.vector_norm, src, float(problem["p"]), axes, True)

    def exact_outputs(self, problem: ShapeWithOptions, settings: Settings, tensors: Tensors) -> Tensors:
        return {"dst": self.call(problem, settings, tensors)().double()}  # positions are judged as floats too


PEER = _Reduction()
