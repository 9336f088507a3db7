"""A kernel and its gradient, stated once, as a custom op for tracers and as a shorter way for eager mode."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from primdesc.dtypes import BY_NUMPY_NAME
from primdesc.errors import InvalidArgumentError
from primdesc.functional.arrays import is_channels_last

Tensor: TypeAlias = Any

_LIBRARY = torch.library.Library("primdesc", "DEF")
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class Operator:
    """`torch.ops.primdesc.<name>`. Calling this object leaves the dispatcher out wherever nothing is tracing.

    `kernel` computes, and `fake` gives empty outputs with the same shapes and strides. `save(ctx, inputs, output)` and
    `backward(ctx, *gradients)` are as in an `autograd.Function`. `eager(ctx, *inputs)`, if given, stands in for
    `kernel` and `save` together where nothing is tracing.
    """

    def __init__(
        self,
        schema: str,
        kernel: Callable[..., Any],
        fake: Callable[..., Any],
        save: Callable[..., None],
        backward: Callable[..., Any],
        eager: Callable[..., Any] | None = None,
    ) -> None:
        name = schema.partition("(")[0]
        _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        for device in ("CPU", "CUDA"):
            _LIBRARY.impl(name, lambda *inputs: kernel(*[tuple(v) if type(v) is list else v for v in inputs]), device)
        torch.library.register_fake(f"primdesc::{name}", fake, lib=_LIBRARY)
        torch.library.register_autograd(f"primdesc::{name}", backward, setup_context=save, lib=_LIBRARY)
        self.op, self._name, self._kernel = getattr(torch.ops.primdesc, name).default, name, kernel
        self._tensors = schema.partition("->")[0].count("Tensor")  # they come first

        def forward(ctx: Any, *inputs: Any) -> Any:  # apart from `save`, `apply` would inspect a signature every time
            output = kernel(*inputs)
            save(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(eager or forward), "backward": staticmethod(backward)}
        function: Any = type("Primdesc" + name.title().replace("_", ""), (torch.autograd.Function,), methods)
        engine_side: Any = super(torch.autograd.Function, function)  # past a wrapper that only transforms need
        self._apply = engine_side.apply

    def __call__(self, *inputs: Any) -> Any:
        """Run it, and record it for autograd if that is needed."""
        if torch.compiler.is_compiling() or _is_observed():
            return self.op(*inputs)
        needs_gradient = False
        for tensor in inputs[: self._tensors]:
            if tensor is not None:
                if type(tensor) not in _PLAIN or tensor.is_meta:
                    return self.op(*inputs)
                needs_gradient |= tensor.requires_grad
        if (needs_gradient and torch.is_grad_enabled()) or forward_ad._current_level >= 0:
            return self._apply(*inputs)  # which refuses a tangent of forward mode, where the kernel would drop it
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


def _is_observed() -> bool:
    """Whether a dispatch mode, a function transform or the JIT's tracer has to see each op."""
    state = torch._C
    return bool(state._len_torch_dispatch_stack() or state._are_functorch_transforms_active() or state._is_tracing())


def check_tensor(value: object, name: str) -> None:
    """Refuse all but a tensor with a shape and strides."""
    if not isinstance(value, torch.Tensor):
        raise InvalidArgumentError(f"{name} is a {type(value).__name__}; expected a torch.Tensor")
    if value.is_nested or value.layout != torch.strided:
        kind = "nested" if value.is_nested else value.layout
        raise InvalidArgumentError(f"{name} is {kind}; expected a strided tensor")


def autocast_type(tensor: Tensor) -> Any:
    """The type that autocast wants this tensor in, or None where it is off or leaves the tensor alone."""
    device = "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and tensor.is_floating_point() and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return None


def has_our_type(tensor: Tensor) -> bool:
    """Whether primdesc has its type. Any other, such as int64, counts as f64."""
    return str(tensor.dtype).removeprefix("torch.") in BY_NUMPY_NAME  # the compiler warns of `type_name`'s cache


def has_channels_last(tensor: Tensor) -> bool:
    """Whether it is in that format, which PyTorch has only for two and three spatial axes."""
    return tensor.ndim > 3 and is_channels_last(tensor.shape, tensor.stride())


def memory_format(tensor: Tensor, channels_last: bool) -> Any:
    """PyTorch's name for the format, at this tensor's rank."""
    return _CHANNELS_LAST[tensor.ndim] if channels_last else torch.contiguous_format


def dense(tensor: Tensor, channels_last: bool) -> Tensor:
    """The tensor in that format. Gradients often arrive expanded or sliced, which the fast kernels do not take."""
    return tensor.contiguous(memory_format=memory_format(tensor, channels_last))


def empty(like: Tensor, shape: Any, channels_last: bool, dtype: Any = None) -> Tensor:
    """For a `fake`."""
    layout = memory_format(like, channels_last)
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=layout)


def tag(channels_last: bool) -> str:
    """Our name for the format."""
    return "axb" if channels_last else "abx"
