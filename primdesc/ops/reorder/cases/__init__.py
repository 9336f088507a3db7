"""Reorder for `primdesc bench` and `primdesc verify`."""

import math
from collections.abc import Mapping

from primdesc.base.dtypes import Array
from primdesc.base.errors import check, check_implemented
from primdesc.cases.draw import Fields
from primdesc.cases.operation import LAYOUTS, Operation, Pass
from primdesc.cases.options import LoggedTensor, Option, Options, choices
from primdesc.cases.reference import Values, dequantized
from primdesc.cases.settings import Settings
from primdesc.cases.shapes import ShapeWithOptions
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.reorder.cases.regimes import REGIMES
from primdesc.ops.reorder.desc import ReorderDesc
from primdesc.ops.reorder.problem import ReorderProblem

MAX_REVERSED = 2**22  # positions


class Reorder(Operation):
    """A change of layout and type, which may also reverse the spatial positions."""

    kind = driver = "reorder"
    problem_class = ReorderProblem
    passes = {"forward": Pass(ReorderDesc, ("src", "dst"))}
    problem_options = LAYOUTS | {
        "dtag": Option("abx", "the layout of dst"),
        "remap": Option("none", "none, or reverse to reverse the spatial positions", values=choices("none", "reverse")),
    }
    largest_input = 300  # so that a wrong element seldom equals the right one
    regimes = REGIMES

    def caption(self, options: Options) -> str:
        return f"{options['stag']} to {options['dtag']}" + " reversed" * (options["remap"] == "reverse")

    def parameters(self, problem: ShapeWithOptions, settings: Settings) -> Fields:
        if problem["remap"] == "none":
            return {}
        positions = math.prod(problem.shape.dims[2:])
        check(positions <= MAX_REVERSED, f"--remap=reverse has {positions} positions; expected at most {MAX_REVERSED}")
        return {"spatial_remap": range(positions)[::-1]}

    def attributes(self, tensors: Mapping[str, MemoryDesc], settings: Settings) -> Fields:
        return super().attributes(tensors, settings) | {"scratchpad": "library"}  # it needs one only in place

    def logged_options(self, tensors: Mapping[str, LoggedTensor], details: Options) -> dict[str, str]:
        check_implemented("spatial_remap" not in details, "the log does not hold the table of its spatial_remap")
        return super().logged_options(tensors, details)

    def tolerance(self, settings: Settings) -> float:
        return 1e-6  # f64 may be rounded twice on its way to 16 bits

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        src, remap = dequantized(desc, values, "src"), desc.query("spatial_remap")
        return {"dst": src if remap is None else src.reshape(*src.shape[:2], -1)[..., remap].reshape(src.shape)}

    def suits_torch(self, settings: Settings) -> bool:
        return settings.is_plain  # it copies between any types

    def rounding(self, desc: PrimitiveDesc, values: Values) -> None:
        return None


OPERATIONS = (Reorder(),)
