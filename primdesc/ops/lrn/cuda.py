"""Local response normalization on the GPU: one plain kernel, which the backward pass runs twice."""

from collections.abc import Iterator

from primdesc.cuda.plan import fields, grid_stride
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.listing import listed
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.ir.tensor import Tensor, memory_order
from primdesc.ops.lrn.problem import LrnProblem


def _direct_plans(problem: LrnProblem, device: DeviceInfo) -> Iterator[Plan]:
    src, math = problem.src, problem.math
    shares = Tensor("shares", math, src.dims, src.dims, dense_strides(src.dims, memory_order(src)))
    config: dict[str, Constant] = {
        "Math": math,
        "rank": len(src.dims),
        "first_axis": problem.axes.start,
        "end_axis": problem.axes.stop,
        "backward": problem.diff_dst is not None,
    }

    def launch(written: Tensor) -> tuple[KernelLaunch, ...]:
        params = {
            "walk": fields.walk(written),
            "src": fields.tensor(src),
            "output": fields.tensor(problem.output),
            "diff_dst": fields.tensor(problem.diff_dst or src),
            "shares": fields.tensor(shares if problem.diff_dst else src),
            "writes_shares": fields.s32(written is shares),
            "before": fields.s32(problem.before),
            "after": fields.s32(problem.after),
            **{name: fields.number(getattr(problem, name), math) for name in ("scale", "beta", "k")},
        }
        return grid_stride.launch("lrn/direct.cu", device, written.padded_size, config, params)

    if problem.diff_dst is None:
        yield Plan("one thread for each element.", launch(problem.output))
    else:
        yield Plan(
            "one thread for each element, in two passes.",
            launch(shares) + launch(problem.output),
            temporaries={shares.name: shares.size * math.itemsize},
        )


IMPLEMENTATIONS = listed(last=_direct_plans)
