"""The planner of `cuda:toeplitz`."""

from collections.abc import Iterator
from dataclasses import replace

from primdesc.base.dtypes import DataType
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.expression import lower, may_be_number
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import KernelLaunch, Plan, deferred
from primdesc.ir.implementation import Bound, require
from primdesc.ir.tensor import Tensor
from primdesc.ops.convolution.cuda.toeplitz import costs, members
from primdesc.ops.convolution.cuda.toeplitz.tilings import Tiling, tilings
from primdesc.ops.convolution.cuda.toeplitz.view import CHUNK, in_octets, view_of
from primdesc.ops.convolution.cuda.toeplitz.weights import second_pass_microseconds, weights_plan
from primdesc.ops.convolution.problem import ConvProblem


def plans(conv: ConvProblem, device: DeviceInfo) -> Iterator[Plan | Bound]:
    """One plan for each tiling that fits."""
    view = view_of(conv)
    unaligned = next(tilings(replace(view, aligned=False), device), None)
    require(unaligned, f"no tile for a filter of {conv.window.kernel} fits an SM's registers and shared memory")
    assert unaligned

    def microseconds(tiling: Tiling) -> float:
        return costs.microseconds(tiling) + second_pass_microseconds(conv, tiling)

    for tiling in sorted(tilings(view, device), key=microseconds):
        yield Bound(microseconds(tiling))
        plan = _plan(conv, tiling)
        yield replace(plan, fallback=_fallback(conv, unaligned)) if plan.alignments else plan


def _fallback(conv: ConvProblem, unaligned: Tiling) -> Plan:
    if not unaligned.view.for_weights:
        return deferred(lambda: _plan(conv, unaligned))
    plan = _plan(conv, unaligned)
    if plan.alignments:  # a second pass may store the gradients in vectors
        return replace(plan, fallback=_plan(conv, replace(unaligned, one_launch=True)))
    return plan


def _plan(conv: ConvProblem, tiling: Tiling) -> Plan:
    view, box = tiling.view, tiling.box
    summary = (
        f"each row of taps is a banded matrix on tensor cores, over tiles of {tiling.channels} channels by "
        f"{box.images} images of {box.d.strips}x{box.h.strips * box.rows}x{box.w.strips * CHUNK} pixels."
    )
    if "elements" in (view.input_moves, view.output_moves):
        summary += f" It moves single elements; channels last, in multiples of {CHUNK}, would go in vectors."
    plan = Plan(summary, (), tiling.name, microseconds=costs.microseconds(tiling), workload=tiling)
    if view.for_weights:
        return plan.then(weights_plan(conv, tiling))
    return replace(plan, launches=(_data_launch(tiling),))


def _data_launch(tiling: Tiling) -> KernelLaunch:
    view = tiling.view

    def operand_field(operand: Tensor) -> Field:
        if may_be_number(operand):
            return fields.scalar(operand)
        if operand.size == operand.dims[1]:
            member, kind = fields.tensor(operand), "ByChannel"
        elif view.output_moves == "octets" and in_octets(operand) and operand.dtype.itemsize > 1:
            member, kind = members.moved(operand, "octets"), "InOctets"
        else:
            return fields.tensor(operand)
        return member._replace(ctype=f"{kind}<{member.ctype}>")

    lowered = lower(view.expression, DataType.f32, operand_field=operand_field)
    config, params = members.shared_members(tiling)
    config |= {"Dst": view.output.dtype, "finishes_early": view.strip_sets == 1}
    params |= {
        "input_shares": members.shares(view.input, tiling),
        "taps": members.taps(view.weights, view.flip),
        "weights": fields.tensor(view.weights.pick((0,))),
        "output": members.moved(view.output, view.output_moves),
        **lowered.params,
    }
    blocks, functions = tiling.splits * tiling.channel_tiles, (lowered.function,)
    return KernelLaunch(
        "conv/toeplitz/data.cu", config, params, blocks, members.HEADERS, functions, tiling.shared_bytes
    )
