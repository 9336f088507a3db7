"""Which calls primdesc's kernels may take. Every other call is PyTorch's.

A kernel reads and writes memory behind the dispatcher's back. That is right only where the dispatcher would have done
nothing but autograd and autocast, which we do ourselves. The gate lists the tensors that are allowed, so a kind that
PyTorch adds later goes to PyTorch too.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import _C
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.utils._device import DeviceContext

from primdesc.base.errors import InvalidArgumentError

Tensor: TypeAlias = Any

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
# A tensor has another key if it is batched, sparse, nested, quantized, lazily negated or zero, or on another device.
_PLAIN_KEYS = "CPU", "CUDA", "AutogradCPU", "AutogradCUDA", "AutocastCPU", "AutocastCUDA", "ADInplaceOrView"
_OTHER_KEYS = ~functools.reduce(
    operator.or_, [_C.DispatchKeySet(getattr(_C.DispatchKey, name)).raw_repr() for name in _PLAIN_KEYS]
)


def is_plain(*tensors: Tensor) -> bool:
    """Return whether these are ordinary CPU or CUDA tensors, or None, and nothing but autograd has to see the call.

    `torch.compile` counts as plain, since it can call our custom ops. `torch.export` does not, because what it makes
    is meant to run without primdesc.
    """
    if forward_ad._current_level >= 0:
        return False
    if is_dynamo_compiling():
        return _is_plain_to_the_compiler(tensors)
    if _C._len_torch_dispatch_stack() or _C._are_functorch_transforms_active() or _C._is_tracing():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN_TYPES or _C._dispatch_keys(tensor).raw_repr() & _OTHER_KEYS
        ):
            return False
    # `torch.set_default_device` is a function mode too, but one that changes only factory functions.
    modes = _C._len_torch_function_stack()
    return not modes or (modes == 1 and isinstance(_C._get_function_stack_at(0), DeviceContext))


def _is_plain_to_the_compiler(tensors: tuple[Tensor, ...]) -> bool:
    """Answer `is_plain` in terms that the compiler can trace."""
    # Not every version of the compiler gives `is_exporting()` the value of this flag.
    if torch.compiler._is_exporting_flag or _C._are_functorch_transforms_active():
        return False
    for tensor in tensors:
        if tensor is not None and not (
            type(tensor) in _PLAIN_TYPES and tensor.device.type in ("cpu", "cuda") and is_strided(tensor)
        ):
            return False
    return True


def is_subclass(tensor: Tensor) -> bool:
    """Return whether the tensor is of a subclass, as those are with which the compiler traces a backward pass."""
    return tensor is not None and type(tensor) not in _PLAIN_TYPES


def is_strided(tensor: Tensor) -> bool:
    """Return whether the tensor has a shape and strides."""
    return bool(tensor.layout == torch.strided and not tensor.is_nested)


def is_transformed() -> bool:
    """Return whether a transform of `torch.func`, or forward-mode differentiation, is under way."""
    return bool(forward_ad._current_level >= 0 or _C._are_functorch_transforms_active())


def check_tensor(value: object, name: str) -> None:
    """Refuse all but a tensor with a shape and strides."""
    if not isinstance(value, torch.Tensor):
        raise InvalidArgumentError(f"{name} is a {type(value).__name__}; expected a torch.Tensor")
    if not is_strided(value):
        kind = "nested" if value.is_nested else value.layout
        raise InvalidArgumentError(f"{name} is {kind}; expected a strided tensor")


def recorded(function: Callable[..., Any], *arguments: Any) -> Tensor | None:
    """Under `torch.fx.symbolic_trace`, which knows no shapes, return the call as one node. Otherwise return None."""
    for argument in arguments:
        if isinstance(argument, Proxy):
            return argument.tracer.create_proxy("call_function", function, arguments, {})
    return None
