"""A `Definition` on tensors that PyTorch tracks. It needs no custom op: the compiler gets PyTorch's equivalent."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from primdesc.calls.arrays import shaped
from primdesc.calls.cache import Arrays, run
from primdesc.calls.definition import Definition, Forward
from primdesc.calls.pytorch.gate import Tensor, is_plain
from primdesc.calls.pytorch.operators import Operator, autocast_type


def call(definition: Definition, arguments: Sequence[Any]) -> Tensor:
    """Return dst: from our kernels where the gate lets the call pass, and otherwise from PyTorch's equivalent."""
    tensors, options = arguments[: len(definition.inputs)], arguments[len(definition.inputs) :]
    if is_dynamo_compiling() or not is_plain(*tensors):
        return _equivalent(definition, *arguments)
    if torch.is_autocast_enabled(tensors[0].device.type):
        if not definition.autocasts:
            return _equivalent(definition, *arguments)
        tensors = [None if each is None else each.to(autocast_type(each) or each.dtype) for each in tensors]
    return _operator(definition).run(*tensors, *options)


def _equivalent(definition: Definition, *arguments: Any) -> Tensor:
    if not isinstance(definition.equivalent, str):
        return definition.equivalent(torch, *arguments)
    return functools.reduce(getattr, definition.equivalent.split("."), torch)(*arguments)


@functools.cache
def _operator(definition: Definition) -> Operator:
    names, count = definition.inputs, len(definition.inputs)

    def compute(arguments: Sequence[Any]) -> Arrays:
        inputs = dict(zip(names, arguments, strict=False))
        outputs = run(definition.recipe, tuple(arguments[count:]), inputs)
        return inputs | outputs | {"dst": shaped(outputs["dst"], inputs)}

    def forward(ctx: Any, *arguments: Any) -> Tensor:
        tensors = compute(arguments)
        # Saving dst without need would forbid a later operation to work in place on it.
        ctx.names = definition.saves if definition.gradient else [name for name in tensors if name != "dst"]
        ctx.save_for_backward(*[tensors[name] for name in ctx.names])
        ctx.options = arguments[count:]
        ctx.shapes = [None if tensor is None else tensor.shape for tensor in arguments[:count]]
        return tensors["dst"]

    def gradient(ctx: Any, diff_dst: Tensor) -> Sequence[Tensor]:
        if not definition.gradient and (not definition.backward or torch.is_grad_enabled() or not is_plain(diff_dst)):
            return operator.gradient_of_equivalent(ctx, diff_dst)
        saved = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        if definition.gradient:
            return definition.gradient(diff_dst, Forward(saved, ctx.options, ctx.shapes, ctx.needs_input_grad[:count]))
        assert definition.backward
        found = run(definition.backward, ctx.options, {"diff_dst": diff_dst, **saved})
        inputs = zip(names, ctx.shapes, ctx.needs_input_grad, strict=False)
        return [found[f"diff_{name}"].reshape(shape) if is_needed else None for name, shape, is_needed in inputs]

    equivalent = functools.partial(_equivalent, definition)
    operator = Operator("function", count, lambda *each: compute(each)["dst"], equivalent, gradient, forward=forward)
    return operator
