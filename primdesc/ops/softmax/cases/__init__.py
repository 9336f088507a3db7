"""Softmax for `primdesc bench` and `primdesc verify`."""

from random import Random

import numpy as np

from primdesc.base.dtypes import Array
from primdesc.cases import draw
from primdesc.cases.draw import ALL_FLOATS, DGRAD, FLOATS, FORWARD, Fields, Regime, View
from primdesc.cases.operation import IN_PLACE, LAYOUTS, TRAINING, TWO_TENSORS, Operation, Pass, Rounding
from primdesc.cases.options import Option, Options
from primdesc.cases.reference import Values
from primdesc.cases.settings import Direction
from primdesc.cases.shapes import ListedProblem, check_shape
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.ir.tensor import Ints
from primdesc.ops.softmax.desc import SoftmaxBackwardDesc, SoftmaxForwardDesc
from primdesc.ops.softmax.problem import SoftmaxProblem

_ALGORITHMS = {"SOFTMAX": "softmax_accurate", "LOGSOFTMAX": "softmax_log"}
_ALGORITHMS_OF_ONEDNN = dict.fromkeys(("inf_as_zero", "accurate_inf_as_zero"))


def _softmax(kind: Random, size: Random, direction: Direction, dims: Ints, axis: int, tag: str = "abx") -> Fields:
    view = View(dtype=kind.choice(FLOATS), tag=tag)
    options = {"axis": axis, "algorithm": kind.choice(("softmax_accurate", "softmax_accurate", "softmax_log"))}
    fields: Fields = {"dims": dims, "options": options, "src": view, "dst": view}
    if size.random() < 0.25:
        fields["in_place"] = "src" if direction == FORWARD else "diff_dst"
    if direction == FORWARD:
        fields["post_ops"] = draw.continuous_post_ops(kind, len(dims))
    if direction == FORWARD and kind.random() < 0.25:
        dst = View(dtype=kind.choice(("u8", "s8", "f8_e4m3")), tag=tag)
        fields |= {"dst": dst, "scales": {"src": 0, "dst": 0}, "numbers": size.random() < 0.5, "in_place": None}
    return fields


def vector_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    return _softmax(kind, size, direction, (size.randint(1, 300), 16 * size.randint(1, kind.choice((4, 32)))), 1)


def odd_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw short rows of odd lengths, or a few channels between the images and a few pixels."""
    length = 2 * size.randint(*kind.choice(((0, 6), (6, 16), (30, 200)))) + 1
    return _softmax(kind, size, direction, (size.randint(1, 300), length, kind.choice((1, 1, 3))), 1)


def long_rows(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw rows for a block, for a cluster, and for two passes."""
    length = size.randint(1000, size.choice((5000, 70000)))
    return _softmax(kind, size, direction, (size.randint(1, 4), length - length % kind.choice((1, 8))), 1)


def channels(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw a softmax across the channels of images, in any usual layout."""
    dims = (size.randint(1, 3), size.randint(2, 150), size.randint(1, 9), 8 * size.randint(1, 3))
    return _softmax(kind, size, direction, dims, 1, kind.choice(("abx", "abx", "aBx8b", "aBx16b")))


def anything(kind: Random, size: Random, direction: Direction) -> Fields:
    """Draw any axis, and any mix of types and layouts."""
    rank = kind.randint(1, 5)
    fields = _softmax(kind, size, direction, draw.spatial_sizes(size, rank, 4000, 2), kind.randrange(rank))
    fields["src"] = draw.any_view(kind, kind.choice(ALL_FLOATS), rank, direction == FORWARD)
    fields["dst"] = draw.any_view(kind, kind.choice((fields["dst"].dtype, "f8_e5m2")), rank)
    if direction == DGRAD:
        fields["diff_dst"] = draw.any_view(kind, kind.choice(ALL_FLOATS), rank, is_input=True)
    return fields | {"in_place": None}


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
    regimes = (
        Regime(vector_rows, (FORWARD, DGRAD), 150, 1, aims=("cuda:lanes",)),
        Regime(odd_rows, (FORWARD, DGRAD), 150, 2, aims=("cuda:slabs",)),
        Regime(long_rows, (FORWARD, DGRAD), 30, 3, aims=("cuda:teams",)),
        Regime(channels, (FORWARD, DGRAD), 40, 2, aims=("cuda:teams",)),
        Regime(anything, (FORWARD, DGRAD), 24, 1, aims=("cuda:direct",)),
    )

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
