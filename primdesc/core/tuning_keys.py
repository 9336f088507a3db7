"""How the tuning file names devices and problems.

These texts are a stored format. One that changes orphans the winners stored under it, so each is spelled out here
and none is left to `repr`.
"""

import hashlib
from collections.abc import Iterable, Mapping

from primdesc.ir.tensor import (
    ConvProblem,
    PoolingProblem,
    Problem,
    ReorderProblem,
    SoftmaxProblem,
    Step,
    Tensor,
    Window,
)


def device_key(info: Mapping[str, str]) -> str:
    """The device's name, and its number of SMs, which tells the slices of one card apart."""
    return f"{info['name']}, {info['SMs']} SMs" if "SMs" in info else info["name"]


def problem_key(problem: Problem) -> str:
    """All that a kernel's speed may depend on. The numbers in post-ops are left out."""
    tensors: tuple[Tensor | None, ...]
    match problem:
        case ConvProblem():
            head = f"convolution {problem.direction} groups={problem.groups} {_window(problem.window)}"
            head += f" border={problem.border} fpmath={problem.fpmath}" + " flipped" * problem.flip
            tensors = problem.src, problem.weights, problem.dst, problem.input_zero_point, problem.diff_bias
        case PoolingProblem():
            direction = "backward" if problem.backward else "forward"
            head = f"pooling {direction} {problem.algorithm} {_window(problem.window)}"
            tensors = problem.src, problem.dst, problem.workspace
        case SoftmaxProblem():
            direction = "backward" if problem.forward_dst else "forward"
            head = f"{'log_softmax' if problem.log else 'softmax'} {direction} axis={problem.axis}"
            tensors = problem.input, problem.output, problem.forward_dst
        case ReorderProblem():
            head = "reorder"
            if problem.spatial_remap is not None:
                head += f" remap={hashlib.sha256(_joined(problem.spatial_remap).encode()).hexdigest()[:12]}"
            tensors = problem.input, problem.output
    return "; ".join([head, *(_tensor(tensor) for tensor in tensors if tensor), *map(_step, problem.steps)])


def _window(window: Window) -> str:
    return (
        f"kernel={_joined(window.kernel, 'x')} strides={_joined(window.strides)} dilation={_joined(window.dilations)} "
        f"padding={_joined(window.pad_begin)}+{_joined(window.pad_end)}"
    )


def _tensor(tensor: Tensor) -> str:
    blocks = "".join(f" block={block.axis}:{block.size}:{block.stride}" for block in tensor.blocks)
    return f"{tensor.name} {tensor.dtype} {_joined(tensor.dims, 'x')} strides={_joined(tensor.strides)}{blocks}"


def _step(step: Step) -> str:
    return f"{step.op} {_tensor(step.operand)}" if step.operand else step.op


def _joined(numbers: Iterable[int], between: str = ",") -> str:
    return between.join(map(str, numbers))
