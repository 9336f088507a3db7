"""How the tuning file names devices and problems.

These texts are a stored format. One that changes orphans the winners stored under it, so each is spelled out here
and none is left to `repr`.
"""

from collections.abc import Iterator, Mapping

from primdesc.base.values import joined
from primdesc.ir.expression import Expression
from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Tensor


def device_key(info: Mapping[str, str]) -> str:
    """Return the device's name, and its number of SMs, which tells the slices of one card apart."""
    return f"{info['name']}, {info['SMs']} SMs" if "SMs" in info else info["name"]


def problem_key(problem: Problem) -> str:
    """Write all that a kernel's speed may depend on. The numbers in post-ops are left out."""
    head, tensors = problem.tuning_key
    return "; ".join([head, *(_tensor(tensor) for tensor in tensors if tensor), *_operations(problem.expression)])


def _tensor(tensor: Tensor) -> str:
    blocks = "".join(f" block={block.axis}:{block.size}:{block.stride}" for block in tensor.blocks)
    return f"{tensor.name} {tensor.dtype} {joined(tensor.dims, 'x')} strides={joined(tensor.strides)}{blocks}"


def _operations(expression: Expression) -> Iterator[str]:
    """Name each operation with the tensors that it loads or stores, and with any values that are not the last one."""
    loads = {number: node.tensor for number, node in enumerate(expression.nodes, start=1) if node.op == "load"}
    last = 0
    for number, node in enumerate(expression.nodes, start=1):
        if number not in loads:
            tensors = (tensor for tensor in (*map(loads.get, node.arguments), node.tensor) if tensor)
            values = tuple(value for value in node.arguments if value not in loads)
            yield " ".join([node.op, *map(_tensor, tensors), *[f"of={joined(values)}"] * (values != (last,))])
            last = number
