"""A kernel and its gradient, stated once, as a custom op for the compiler and as a shorter way for eager mode."""

from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from primdesc.base.dtypes import BY_NUMPY_NAME
from primdesc.base.errors import InvalidArgumentError
from primdesc.torch.gate import PLAIN_TYPES, Tensor, is_plain, is_strided, is_transformed

_LIBRARY = torch.library.Library("primdesc", "DEF")


class Operator:
    """`torch.ops.primdesc.<name>`. Calling this object leaves the dispatcher out wherever nothing is tracing.

    `kernel` computes, `fallback` computes the same with PyTorch's operations, and `fake` gives empty outputs with the
    kernel's shapes and strides. `save(ctx, inputs, output)` and `backward(ctx, *gradients)` are as in an
    `autograd.Function`. `eager(ctx, *inputs)`, if given, stands in for `kernel` and `save` together in eager mode.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        fallback: Callable[..., Any],
        fake: Callable[..., Any],
        save: Callable[..., None],
        backward: Callable[..., Any],
        eager: Callable[..., Any] | None = None,
    ) -> None:
        name = schema.partition("(")[0]
        _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.op, self._name = getattr(torch.ops.primdesc, name).default, name
        self._kernel, self._fallback = kernel, fallback
        self._tensors = schema.partition("->")[0].count("Tensor")  # they come first

        for device in ("CPU", "CUDA"):
            _LIBRARY.impl(name, lambda *inputs: kernel(*[tuple(v) if type(v) is list else v for v in inputs]), device)
        torch.library.register_fake(f"primdesc::{name}", fake, lib=_LIBRARY)
        torch.library.register_autograd(f"primdesc::{name}", backward, setup_context=save, lib=_LIBRARY)
        self._fall_back_under_transforms()

        def forward(ctx: Any, *inputs: Any) -> Any:  # apart from `save`, `apply` would inspect a signature every time
            output = kernel(*inputs)
            save(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(eager or forward), "backward": staticmethod(backward)}
        function: Any = type("Primdesc" + name.title().replace("_", ""), (torch.autograd.Function,), methods)
        engine_side: Any = super(torch.autograd.Function, function)  # past a wrapper that only transforms need
        self._apply = engine_side.apply

    def _fall_back_under_transforms(self) -> None:
        """A graph that holds the op may be run under a transform, which has rules only for PyTorch's operations."""
        for key in "FuncTorchDynamicLayerFrontMode", "Batched":  # `torch.func`, and `is_grads_batched`
            _LIBRARY.impl(self._name, self._fallback, key)
        reverse_mode = torch.library.get_kernel(self.op, "AutogradCPU")  # the same for every device

        def differentiable(keys: Any, *inputs: Any) -> Any:
            return self._fallback(*inputs) if is_transformed() else reverse_mode.call_boxed(keys, *inputs)

        for key in "AutogradCPU", "AutogradCUDA":
            _LIBRARY.impl(self._name, differentiable, key, with_keyset=True)

    def __call__(self, *inputs: Any) -> Any:
        """Run it in a backward pass, which may be traced or transformed though its forward pass was not."""
        tensors = inputs[: self._tensors]
        if is_plain(*tensors):
            return self.run(*inputs)
        is_traced = any(tensor is not None and type(tensor) not in PLAIN_TYPES for tensor in tensors)
        return self.op(*inputs) if is_traced else self._fallback(*inputs)

    def run(self, *inputs: Any) -> Any:
        """Run it on tensors that have passed the gate, and record it for autograd if that is needed."""
        if is_dynamo_compiling():
            return self.op(*inputs)
        if torch.is_grad_enabled():
            for tensor in inputs[: self._tensors]:
                if tensor is not None and tensor.requires_grad:
                    return self._apply(*inputs)
        return self._kernel(*inputs)

    def under_autocast(self, cast: Callable[..., tuple[Any, ...]]) -> None:
        """Make a direct call of the custom op pass its inputs through `cast`, as our functions do."""

        def register(device: str) -> None:
            def call(*inputs: Any) -> Any:
                inputs = cast(*inputs)
                with torch.autocast(device, enabled=False):
                    return self.op(*inputs)

            _LIBRARY.impl(self._name, call, f"Autocast{device.upper()}")

        register("cpu")
        register("cuda")


def check_tensor(value: object, name: str) -> None:
    """Refuse all but a tensor with a shape and strides."""
    if not isinstance(value, torch.Tensor):
        raise InvalidArgumentError(f"{name} is a {type(value).__name__}; expected a torch.Tensor")
    if not is_strided(value):
        kind = "nested" if value.is_nested else value.layout
        raise InvalidArgumentError(f"{name} is {kind}; expected a strided tensor")


def autocast_type(tensor: Tensor) -> Any:
    """The type that autocast wants this tensor in, or None where it is off or leaves the tensor alone."""
    device = "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and tensor.is_floating_point() and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return None


def our_type(tensor: Tensor) -> Any:
    """The `DataType` of its elements, or None where primdesc lacks it."""
    return BY_NUMPY_NAME.get(str(tensor.dtype).removeprefix("torch."))  # the compiler warns of `type_name`'s cache
