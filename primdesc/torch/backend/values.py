"""What a graph says of its values: the form of each tensor, once its symbolic sizes are known."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import torch

from primdesc.base.dtypes import BY_NUMPY_NAME, DataType
from primdesc.base.errors import UnimplementedError, check_implemented
from primdesc.calls.libraries import type_name
from primdesc.calls.pytorch.gate import Tensor, is_strided
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc

FxNode: TypeAlias = Any
Sizes: TypeAlias = Mapping[Any, int]  # the value of each of SymPy's symbols

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Form(NamedTuple):
    """All of a tensor but its elements."""

    shape: Ints
    strides: Ints
    dtype: Any
    device: Any

    @property
    def our_type(self) -> DataType:
        """The type of the elements. PyTorch's casts to fp8 do not saturate as ours do."""
        dtype = BY_NUMPY_NAME.get(type_name(self.dtype))
        if dtype is None or dtype.is_fp8:
            raise UnimplementedError(f"a tensor holds {self.dtype}, which the backend lacks")
        return dtype

    @property
    def desc(self) -> MemoryDesc:
        """The descriptor, which has one axis for a scalar."""
        if not self.shape or 0 in self.shape:
            return MemoryDesc(self.shape or (1,), self.our_type)
        return MemoryDesc(self.shape, self.our_type, strides=self.strides)

    def empty(self) -> Tensor:
        """Return a new tensor of this form."""
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


def form_of(tensor: Tensor) -> Form:
    """Return the form of a tensor."""
    return Form(tensor.shape, tensor.stride(), tensor.dtype, tensor.device)


def holds_tensors(node: FxNode) -> bool:
    """Return whether the node's value is a tensor or has some, and is not a size."""
    value = node.meta.get("val")
    return any(isinstance(each, torch.Tensor) for each in (value if isinstance(value, list | tuple) else [value]))


def evaluated(value: Any, sizes: Sizes) -> Any:
    """Return the fake value of a node with a number for each symbolic one, and a `Form` for each tensor."""
    if isinstance(value, torch.Tensor):
        check_implemented(is_strided(value) and not value.is_neg(), "a tensor is sparse, nested or lazily negated")
        shape, strides = ([evaluated(each, sizes) for each in numbers] for numbers in (value.shape, value.stride()))
        return Form(tuple(shape), tuple(strides), value.dtype, value.device)
    if isinstance(value, SYMBOLIC):
        expression = value.node.expr
        check_implemented(expression.free_symbols <= sizes.keys(), "a size or a number depends on a tensor's elements")
        return value.node.pytype(expression.xreplace(sizes))
    return tuple(evaluated(each, sizes) for each in value) if isinstance(value, list | tuple) else value
