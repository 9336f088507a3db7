"""The canonical form of eltwise, binary and sum, and the type that keeps their integers exact."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from primdesc.base.dtypes import DataType
from primdesc.base.errors import UnimplementedError
from primdesc.ir.expression import Expression, Node, step
from primdesc.ir.problem import CopyProblem, Problem, math_type
from primdesc.ir.tensor import Tensor

_CLIPS = ("clip", "clip_v2")
_COMPARING = ("ge", "gt", "le", "lt", "eq", "ne", "nonzero", "sign")
_SELECTING = (*_CLIPS, *_COMPARING, "relu", "max", "min", "select", "constant", "round", "floor", "ceil", "trunc")
_INTEGER_RULES = ("wrap", "trunc_div", "floor_div", "fmod", "remainder")  # no float does as integers do in these
_WRAPPING = (*_INTEGER_RULES, "add", "sub", "mul", "sum", "linear", "abs", "square", "pow", "power")


@dataclass(frozen=True)
class MapProblem(CopyProblem, Problem):
    """A copy whose epilogue is the whole operation. Every source but `input` is one of its operands."""

    given_math: DataType | None = None

    def takes_bool(self, tensor: Tensor) -> bool:
        return True

    @property
    def is_math_given(self) -> bool:
        return self.given_math is not None

    @property
    def sources(self) -> list[Tensor]:
        """The tensors that are read."""
        return [self.input, *self.expression.operands]

    @property
    def needs_s64(self) -> bool:
        """Whether it reads only integers and bools, and no float holds some tensor or follows some operation."""
        types = [tensor.dtype for tensor in self.sources]
        return all(dtype.is_integral for dtype in types) and (
            DataType.s64 in (*types, self.output.dtype)
            or any(node.op in _INTEGER_RULES for node in self.expression.nodes)
        )

    @property
    def float_nodes(self) -> list[Node]:
        """The operations that s64 cannot compute. Overflow may wrap on the way to an integer, or where a node asks."""
        may_wrap = self.output.dtype.is_integral or any(node.op == "wrap" for node in self.expression.nodes)
        return [node for node in self.expression.operations if not _suits_s64(node, may_wrap)]

    @functools.cached_property
    def math(self) -> DataType:
        """The type of the arithmetic: s64 where that is needed and has every operation, and else f32 or f64."""
        if self.given_math:
            return self.given_math
        if self.needs_s64:
            return DataType.f64 if self.float_nodes else DataType.s64
        return math_type(self.output, *self.sources)

    @property
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        # The tuning file stores this text, so it must never change.
        return "map " + "+".join(node.op for node in self.expression.operations), (self.output, *self.sources)


def map_problem(input: Tensor, output: Tensor, expression: Expression, math: DataType | None = None) -> MapProblem:
    """Return the problem for an input that may broadcast, or refuse one that would lose bits of integers."""
    if input.dims != output.dims:
        input = replace(input.broadcast(), dims=output.dims, padded_dims=output.dims)
    if output.dtype.is_fp8:  # a primitive saturates, and a copy would not
        expression += step("clip", None, *output.dtype.limits)
    problem = MapProblem(input, output, epilogue=expression.rounded_to(output.dtype), given_math=math)
    if problem.math == DataType.s64:
        nodes = (node._replace(alpha=_as_s64(node.alpha), beta=_as_s64(node.beta)) for node in expression.nodes)
        return replace(problem, epilogue=replace(expression, nodes=tuple(nodes)))
    if problem.needs_s64 and output.dtype.is_integer and not math:
        node = problem.float_nodes[0]
        raise UnimplementedError(
            f"{node.op} (alpha {node.alpha}, beta {node.beta}) on s64 would be computed in f64, which loses bits "
            f"beyond 2^53; expected a float type for {output.name}, or an operation that is exact on integers"
        )
    return problem


def _suits_s64(node: Node, may_wrap: bool) -> bool:
    """Return whether the operation gives whole numbers."""
    numbers = [each for each in (node.alpha, node.beta) if not (node.op in _CLIPS and math.isinf(each))]
    is_whole = all(isinstance(each, int) or (each.is_integer() and abs(each) < 2**53) for each in numbers)
    is_leaky = node.op == "relu" and node.alpha != 0
    return is_whole and not is_leaky and (node.op in _SELECTING or (node.op in _WRAPPING and may_wrap))


def _as_s64(number: float) -> int:
    low, high = DataType.s64.limits
    return int(min(max(number, low), high))
