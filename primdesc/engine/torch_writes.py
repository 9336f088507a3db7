"""Telling autograd that primdesc writes a caller's PyTorch tensor, as PyTorch's own in-place operations do."""

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

from primdesc.base.errors import InvalidArgumentError

Written: TypeAlias = Mapping[str, Any]  # PyTorch tensors, by the name that an error gives each


def announce(written: Written) -> None:
    """Count a new version of each tensor, so that a backward pass which saved the old one raises.

    A tensor that autograd has computed is refused, as it would keep the gradient of its old values. A leaf, such as
    a parameter, has none to keep. An inference tensor has no version, and autograd never saves one.
    """
    torch = sys.modules["torch"]
    for name, tensor in written.items():
        if tensor.requires_grad and torch.is_grad_enabled() and _has_history(tensor):
            raise InvalidArgumentError(
                f"{name} is a result that autograd tracks, whose gradient would be that of its old values; "
                "expected tensor.detach(), or the call under torch.no_grad()"
            )
    torch._C._increment_version(written.values())


def _has_history(tensor: Any) -> bool:
    return not (tensor if tensor._base is None else tensor._base).is_leaf
