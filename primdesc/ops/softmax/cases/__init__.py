"""Softmax for `primdesc bench` and `primdesc verify`."""

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cases.layers import check_shape
from primdesc.cases.operation import IN_PLACE, LAYOUTS, TRAINING, TWO_TENSORS, Operation, Pass, Rounding
from primdesc.cases.options import Option, Options
from primdesc.cases.reference import Values
from primdesc.cases.shapes import ListedProblem
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ops.softmax.cases.regimes import REGIMES
from primdesc.ops.softmax.desc import SoftmaxBackwardDesc, SoftmaxForwardDesc
from primdesc.ops.softmax.problem import SoftmaxProblem

_ALGORITHMS = {"SOFTMAX": "softmax_accurate", "LOGSOFTMAX": "softmax_log"}
_ALGORITHMS_OF_ONEDNN = dict.fromkeys(("inf_as_zero", "accurate_inf_as_zero"))


class Softmax(Operation):
    """Softmax and log-softmax along one axis."""

    kind = driver = "softmax"
    problem_class = SoftmaxProblem
    passes = {
        "forward": Pass(SoftmaxForwardDesc, ("src", "dst"), has_prop_kind=True),
        "backward_data": Pass(SoftmaxBackwardDesc, ("diff_dst", "dst", "diff_src"), reads_forward=True),
    }
    problem_options = {
        "alg": Option("SOFTMAX", "SOFTMAX or LOGSOFTMAX", "algorithm", _ALGORITHMS | _ALGORITHMS_OF_ONEDNN),
        "axis": Option("1", "the axis that sums to one", "axis", int),
        **LAYOUTS,
    }
    setting_options = TWO_TENSORS | TRAINING | IN_PLACE
    logged_aliases = {"logsoftmax": {"alg": "LOGSOFTMAX"}}
    regimes = REGIMES

    def problem(self, text: str, options: Options) -> ListedProblem:
        axis, rank = int(options["axis"]), len(self.shape(text).dims)
        check_shape(-rank <= axis < rank, f"--axis is {axis}; expected {-rank} to {rank - 1}, for {rank} dims")
        return super().problem(text, {**options, "axis": str(axis % rank)})

    def caption(self, options: Options) -> str:
        layouts = options["stag"] + f" to {options['dtag']}" * (options["dtag"] != "any")
        return f"{layouts} axis {options['axis']}" + " log" * (options["alg"] == "LOGSOFTMAX")

    def reference(self, desc: PrimitiveDesc, values: Values) -> dict[str, Array]:
        axis, log = desc.query("axis"), desc.query("alg_kind") == "softmax_log"
        if "src" in desc.arguments:
            shifted = values["src"] - values["src"].max(axis, keepdims=True)
            result = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
            return {"dst": (result if log else np.exp(result)) * values.get("src_scale", 1)}
        dst, gradient = values["dst"], values["diff_dst"]
        if log:
            return {"diff_src": gradient - np.exp(dst) * gradient.sum(axis, keepdims=True)}
        return {"diff_src": dst * (gradient - (dst * gradient).sum(axis, keepdims=True))}

    def rounding(self, desc: PrimitiveDesc, values: Values) -> Rounding:
        terms = values["dst"].shape[desc.query("axis")]
        if desc.query("alg_kind") == "softmax_log" or desc.resolved.problem.expression:
            return Rounding(terms)
        # The errors are as small as the probabilities.
        return Rounding(terms, floor=float(values["dst"].astype(np.float64).max(initial=0)))


OPERATIONS = (Softmax(),)
