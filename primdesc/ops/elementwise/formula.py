"""`Formula`: an elementwise function of arrays and numbers, which broadcast and are promoted as in PyTorch.

A call is one launch. Its numbers are constants of the expression, and integers wrap round inside it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.errors import check
from primdesc.calls.arrays import check_gradients_reach, into, settled
from primdesc.calls.cache import Site
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, Torch, known
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.cpu.tensors import convert
from primdesc.ir.formula import Value, as_value, read
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.elementwise.desc import BinaryDesc, MapDesc, broadcast_dims, main_source
from primdesc.ops.elementwise.promotion import as_number, exact_array, holds, is_number, result_type
from primdesc.ops.reduction.function import sum as sum_over

_SOURCES = "src_0", "src_1", "src_2"


@dataclass(frozen=True, eq=False, repr=False)
class Formula:
    """A function that is called as `formula(*operands, out=None)`.

    Its `kind` gives the type of the result, from the common type of the first `promoted` operands:

    | Kind | Result |
    | --- | --- |
    | `arithmetic` | That type. Integers wrap round |
    | `selection` | That type, which must hold any numbers |
    | `float` | That type, or f32 for integers |
    | `predicate` | bool. Numbers are first rounded to that type |
    """

    name: str  # that of the same function in `torch`, unless `equivalent` is given
    kind: Literal["arithmetic", "selection", "float", "predicate"]
    # The binary algorithm that it is, or `write(*operands)`, in which the first is a `Value` and others may be numbers.
    write: str | Callable[..., Value]
    # For each operand that may have one, `gradient(diff_dst, *operands)`. It is made of differentiable functions.
    gradients: Sequence[Callable[..., Array]] = ()
    equivalent: Callable[..., Array] | None = None  # of `torch` and the operands
    promoted: int = 2
    saves: bool = True  # whether the gradients read the arrays among the operands

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *given: Array, out: Array = None) -> Array:
        if torch := tracer(*given):
            return into(out, self.in_pytorch(torch, *given))
        operands = [each if is_number(each) else exact_array(each, "an operand") for each in given]
        common = result_type(operands[: self.promoted])
        common = DataType.f32 if self.kind == "float" and common.is_integral else common
        if all(map(is_number, operands)):
            common = common if common.is_integral else DataType.f64  # there is no array whose type they could take
            operands[0] = np.asarray(self._number(operands[0], common).value, common.numpy)
        numbers = tuple(self._number(each, common) if is_number(each) else None for each in operands)
        arrays = [each for each in operands if not is_number(each)]
        check_gradients_reach(*arrays)
        rank = max(each.ndim for each in arrays)
        arrays = [each[(None,) * (rank - each.ndim)] if each.ndim < rank else each for each in arrays]
        arrays += [None] * (len(_SOURCES) - len(arrays))
        result = (_saving if self.saves else _forgetting)(*arrays, self, numbers, common, out=out)
        return settled(result, *(each for each in given if not is_number(each)))

    def in_pytorch(self, torch: Any, *operands: Array) -> Array:
        """Compute it with PyTorch, for a call that PyTorch has to see."""
        return self.equivalent(torch, *operands) if self.equivalent else getattr(torch, self.name)(*operands)

    def _number(self, number: float, common: DataType) -> "_Number":
        value = as_number(number, DataType.s64 if common.is_integral and self.kind != "selection" else common)
        if self.kind == "predicate" and not common.is_integral:
            with np.errstate(over="ignore"):
                value = float(convert(np.array([value]), common, saturate_fp8=False)[0])
        return _Number(value, math.copysign(1, value) < 0)


class _Number(NamedTuple):
    """An operand among the options of a call. They are the key of a cache, in which 0.0 would equal -0.0."""

    value: float
    is_negative: bool


_Numbers = tuple[_Number | None, ...]  # for each operand, with None for an array


def tracer(*operands: Array) -> Any:
    """Return `torch` if the compiler or a transform has to see the call. Shapes and types may then be unknown."""
    for operand in operands:
        library = None if is_number(operand) else known(operand, "an operand")[1]
        if isinstance(library, Torch) and (library.xp.compiler.is_dynamo_compiling() or not library.is_plain(operand)):
            return library.xp
    return None


def _merged(arrays: Sequence[Any], numbers: _Numbers) -> list[Any]:
    """Return the operands in their order."""
    remaining = iter(arrays)
    return [next(remaining, None) if number is None else number.value for number in numbers]


def _describe(site: Site, formula: Formula, numbers: _Numbers, common: DataType) -> PrimitiveDesc:
    sources = {name: desc for name, desc in site.tensors.items() if name != "dst"}
    dims, dtype = broadcast_dims(sources), DataType.bool if formula.kind == "predicate" else common
    main = main_source(sources, dims)
    dst: MemoryDesc = site.tensors.get("dst") or sources[main].like(dims, dtype)
    check(dtype.is_integral or not dst.dtype.is_integral, f"out holds integers; expected a float type, for {dtype}")
    check(dtype == DataType.bool or dst.dtype != DataType.bool, f"out holds bool; expected a type for {dtype}")
    if isinstance(formula.write, str) and not any(numbers) and not common.is_integral:
        return BinaryDesc(site.engine, **sources, dst=dst, algorithm=formula.write, attr=site.attr())

    input = sources[main].as_tensor(main)
    values = [read(desc.as_tensor(name), input) for name, desc in sources.items()]
    promoted_arrays = numbers[: formula.promoted].count(None)
    for index, desc in enumerate([*sources.values()][:promoted_arrays]):  # one with no axes may be of a wider type
        values[index] = _cast(values[index], desc.dtype, dtype)
    first, *others = _merged(values, numbers)
    first = as_value(first)
    result = first.combine(formula.write, *others) if isinstance(formula.write, str) else formula.write(first, *others)
    if formula.kind == "arithmetic":
        result = _cast(result, DataType.s64, dtype)
    expression = _cast(result, dtype, dst.dtype).expression
    return MapDesc(site.engine, srcs=[*sources.values()], dst=dst, expression=expression, attr=site.attr())


def _cast(value: Value, source: DataType, target: DataType) -> Value:
    """Return an integer as a narrower integer type would hold it. Any other value is left as it is."""
    if source.is_integer and target.is_integer and not holds(target, source):
        return value.apply("wrap", 8 * target.itemsize, int(target.limits[0] < 0))
    return value


def _equivalent(torch: Any, *arguments: Any) -> Array:
    *arrays, formula, numbers, common = arguments
    result = formula.in_pytorch(torch, *_merged(arrays, numbers))
    return result if formula.kind == "predicate" else result.to(getattr(torch, common.numpy_name))


def _gradient(ctx: Any, gradient: Array) -> list[Array]:
    formula, numbers, _ = ctx.options
    operands, found = _merged(ctx.saved_tensors, numbers), [None] * len(_SOURCES)
    for index, position in enumerate(position for position, number in enumerate(numbers) if number is None):
        if ctx.needs_input_grad[index] and position < len(formula.gradients):
            whole = formula.gradients[position](gradient, *operands)
            broadcast = [axis for axis, size in enumerate(ctx.shapes[index]) if size != whole.shape[axis]]
            found[index] = sum_over(whole, broadcast, keepdim=True) if broadcast else whole
    return found


_saving = Function(_SOURCES, _describe, _equivalent, gradient=_gradient, saves=_SOURCES)
_forgetting = Function(_SOURCES, _describe, _equivalent, gradient=_gradient)
