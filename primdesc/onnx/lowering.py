"""`Lowering`: running a model's steps on traced values, which gives a `Network`."""

from collections.abc import Mapping, Sequence
from typing import Any

from primdesc.base.dtypes import DataType
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, allocating, check
from primdesc.base.values import show
from primdesc.network.graph import Network
from primdesc.network.traced import Traced
from primdesc.onnx import precision
from primdesc.onnx.model import Model, Step
from primdesc.onnx.values import evaluated, literal

MAX_ELEMENTS = 2**36  # of any value
MAX_CONSTANT_ELEMENTS = 2**28  # of all the constants that a model computes, beyond the allowance for its weights
MAX_KNOWN_ELEMENTS = 4096  # of a value that sets a shape

_STEPS_ON_WEIGHTS = 8  # the allowance: each weight may be cast, scaled and so on this many times
_SMALL = 64  # constant integers up to this many are shape arithmetic, and are computed at once


class Lowering:
    """Lowers a model. What depends on no input is lowered once, so the networks of all shapes share those nodes."""

    def __init__(self, model: Model, half: DataType | None, fpmath: str) -> None:
        self._half, self._context = half, {"opset": model.opset, "fpmath": fpmath}
        self._constants, self._steps = dict(model.weights), list[Step]()
        self._room = MAX_CONSTANT_ELEMENTS + _STEPS_ON_WEIGHTS * sum(each.size for each in model.weights.values())
        for step in model.steps:
            if all(name in self._constants for name in step.inputs if name):
                self._room = self._run(step, self._constants, self._room)
            else:
                self._steps.append(step)

    def __call__(self, inputs: Mapping[str, Traced]) -> dict[str, Traced]:
        """Return every value of the model by name, given its inputs."""
        values, room = {**self._constants, **inputs}, self._room
        for step in self._steps:
            room = self._run(step, values, room)
        return values

    def _run(self, step: Step, values: dict[str, Traced], room: int) -> int:
        """Add the step's outputs to `values`, and return the room that is then left for computed constants."""
        inputs = [values[name] if name else None for name in step.inputs]
        largest = max((each.size for each in inputs if each is not None), default=0)
        try:
            for name, value in zip(step.outputs, self._outputs(step, inputs), strict=False):
                check(value.size <= MAX_ELEMENTS, f"its result would be {value}; the limit is {MAX_ELEMENTS} elements")
                is_new = value.size > largest or not (value.node.is_view or value.node.op == "constant")
                if value.node.is_constant and is_new and inputs:
                    room -= value.size
                    check(
                        room >= 0,
                        f"it unfolds to the constant {value}; the limit on all computed constants is "
                        f"{MAX_CONSTANT_ELEMENTS} elements, and {_STEPS_ON_WEIGHTS} for each element of the weights",
                    )
                values[name] = _folded(value)
        except UnimplementedError as refusal:
            raise UnimplementedError(f"{step}: {refusal}") from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as failure:
            # ONNX's checker knows nothing of shapes, so a file can give an operator arguments that make no sense.
            shown = ", ".join(str(each) for each in inputs[:8] if each is not None)
            raise InvalidArgumentError(f"{step} is invalid on ({shown}): {failure}") from failure
        return room

    @allocating()
    def _outputs(self, step: Step, inputs: Sequence[Traced | None]) -> Sequence[Traced]:
        operator, count = step.operator, max((i + 1 for i, name in enumerate(step.outputs) if name), default=1)
        half = None if all(each is None or each.node.is_constant for each in inputs) else self._half
        inputs = precision.operands(step.op_type, inputs, half) if half else inputs
        first_type = next((each.node.dtype for each in inputs if each is not None), None)
        context = {**self._context, "outputs": count, "first_type": first_type}
        arguments: dict[str, Any] = {**step.attributes, **{name: context[name] for name in operator.context}}
        for name, value in zip(operator.inputs, inputs, strict=False):
            if value is not None:
                arguments[name] = _elements(value, name) if name in operator.known else value
        returned = operator.function(*(inputs if operator.is_variadic else ()), **arguments)
        first, *others = [returned] if isinstance(returned, Traced) else returned
        if len(others) + 1 < count:
            raise UnimplementedError(f"it has {count} outputs, and primdesc gives {len(others) + 1}")
        return precision.result(step.op_type, inputs, first, half) if half else first, *others


def _elements(value: Traced, name: str) -> tuple[Any, ...]:
    check(value.size <= MAX_KNOWN_ELEMENTS, f"{name} is {show(value)}; the limit is {MAX_KNOWN_ELEMENTS} elements")
    return tuple(evaluated(value).ravel().tolist())


def _folded(value: Traced) -> Traced:
    """Return a number, or a few integers, as a plain constant. The passes then see it, and no kernel computes it."""
    node = value.node
    is_small = node.size <= (_SMALL if node.dtype.is_integral else 1) and node.depth < _SMALL
    if not (node.is_constant and is_small) or node.op == "constant":
        return value
    steps = (each for each in Network([], [node]).nodes if not each.is_view)
    is_cheap = all(source.size <= _SMALL for each in steps for source in each.inputs.values())
    return literal(evaluated(value).copy()) if is_cheap else value
