"""`Operator`: the one wrapper that gives a kernel to autograd in eager mode, and to the compiler as a custom op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from primdesc.calls.cache import memoized
from primdesc.calls.pytorch.gate import Tensor, is_plain, is_subclass, is_transformed

T = TypeVar("T")

_LIBRARY = torch.library.Library("primdesc", "DEF")


class Operator:
    """A kernel and its gradient. Its arguments are `tensors` tensors, and then options.

    `kernel` computes on plain tensors, and `equivalent` computes the same with PyTorch's operations.
    `gradient(ctx, *gradients)` returns one for each tensor, from `ctx.options` and from what
    `save(ctx, tensors, output)` has kept, by default the tensors. Without it, PyTorch differentiates the equivalent.
    `forward(ctx, *arguments)`, if given, stands in for `kernel` and `save` together in eager mode.
    """

    def __init__(
        self,
        name: str,
        tensors: int,
        kernel: Callable[..., Any],
        equivalent: Callable[..., Any],
        gradient: Callable[..., Sequence[Tensor]] | None = None,
        save: Callable[..., None] = lambda ctx, tensors, output: ctx.save_for_backward(*tensors),
        forward: Callable[..., Any] | None = None,
    ) -> None:
        self._name, self._tensors, self._kernel, self._equivalent = name, tensors, kernel, equivalent
        self._gradient, self._save = gradient or self.gradient_of_equivalent, save
        self.op: Any = None  # the custom op, once it is registered
        methods = {"forward": staticmethod(forward or self._forward), "backward": staticmethod(self._backward)}
        function: Any = type("Primdesc" + name.title().replace("_", ""), (torch.autograd.Function,), methods)
        engine_side: Any = super(torch.autograd.Function, function)  # past a wrapper that only transforms need
        self._apply = engine_side.apply

    def __call__(self, *arguments: Any) -> Any:
        """Run it on any tensors, as in a backward pass, which may be traced or transformed on its own."""
        tensors = arguments[: self._tensors]
        if is_plain(*tensors):
            return self.run(*arguments)
        return (self.op if self.op and any(map(is_subclass, tensors)) else self._equivalent)(*arguments)

    def run(self, *arguments: Any) -> Any:
        """Run it on tensors that have passed the gate. Eager mode leaves the dispatcher out."""
        if is_dynamo_compiling():
            return self.op(*arguments)
        if torch.is_grad_enabled():
            for tensor in arguments[: self._tensors]:
                if tensor is not None and tensor.requires_grad:
                    return self._apply(*arguments)
        return self._kernel(*arguments)

    def _forward(self, ctx: Any, *arguments: Any) -> Any:
        output = self._kernel(*arguments)
        self._set_up(ctx, arguments, output)
        return output

    def _set_up(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.options = tuple(inputs[self._tensors :])
        self._save(ctx, inputs[: self._tensors], output)

    def _backward(self, ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return *self._gradient(ctx, *gradients), *[None] * len(ctx.options)

    def gradient_of_equivalent(self, ctx: Any, gradient: Tensor) -> list[Tensor]:
        """Return PyTorch's gradient of each tensor, from the saved tensors, which start with all the inputs."""
        tensors = dict(enumerate(ctx.saved_tensors[: self._tensors]))
        needed = [i for i in tensors if ctx.needs_input_grad[i]]

        def of_needed(*primals: Tensor) -> Tensor:
            return self._equivalent(*(tensors | dict(zip(needed, primals, strict=True))).values(), *ctx.options)

        found = dict(zip(needed, vjp(of_needed, [tensors[i] for i in needed], gradient), strict=True))
        return [found.get(i) for i in tensors]

    def register(
        self, signature: str, fake: Callable[..., Any], cast: Callable[..., tuple[Any, ...]] | None = None
    ) -> None:
        """Define `torch.ops.primdesc.<name>`, through which the compiler calls the kernel.

        `fake` gives empty outputs with the kernel's shapes, types and strides. Under autocast, a direct call of the
        op passes its arguments through `cast`.
        """
        name = self._name
        _LIBRARY.define(name + signature, tags=(torch.Tag.pt2_compliant_tag,))
        self.op = getattr(torch.ops.primdesc, name).default
        torch.library.register_fake(self.op, fake, lib=_LIBRARY)
        torch.library.register_autograd(self.op, self._backward, setup_context=self._set_up, lib=_LIBRARY)
        reverse_mode = torch.library.get_kernel(self.op, "AutogradCPU")  # the same for every device

        def kernel(*arguments: Any) -> Any:
            return self._kernel(*[tuple(each) if type(each) is list else each for each in arguments])

        def differentiable(keys: Any, *arguments: Any) -> Any:
            return self._equivalent(*arguments) if is_transformed() else reverse_mode.call_boxed(keys, *arguments)

        def autocast(device: str, cast: Callable[..., tuple[Any, ...]], *arguments: Any) -> Any:
            arguments = cast(*arguments)
            with torch.autocast(device, enabled=False):
                return self.op(*arguments)

        for device in "CPU", "CUDA":
            _LIBRARY.impl(name, kernel, device)
            _LIBRARY.impl(name, differentiable, f"Autograd{device}", with_keyset=True)
            if cast:
                _LIBRARY.impl(name, functools.partial(autocast, device.lower(), cast), f"Autocast{device}")
        # A graph that holds the op may be run under `torch.func` or `is_grads_batched`, which have no rule for it.
        for key in "FuncTorchDynamicLayerFrontMode", "Batched":
            _LIBRARY.impl(name, self._equivalent, key)


def vjp(function: Callable[..., Tensor], primals: Sequence[Tensor], gradient: Tensor) -> Any:
    """Return the gradients of `function` at `primals`. They can be differentiated if gradients are on."""
    if torch._C._are_functorch_transforms_active():
        return torch.func.vjp(function, *primals)[1](gradient)
    create_graph = torch.is_grad_enabled()  # `torch.func.vjp` would refuse to run under hooks for saved tensors
    with torch.enable_grad():
        # One primal may be computed from another, so each gets an alias at which its gradient stops.
        aliases = [each.view_as(each) if each.requires_grad else each.detach().requires_grad_() for each in primals]
        result = function(*aliases)
    return torch.autograd.grad(result, aliases, gradient, create_graph=create_graph, allow_unused=True)


def autocast_type(tensor: Tensor) -> Any:
    """Return the type that autocast wants this tensor in, or None where it is off or leaves the tensor alone."""
    device = "cuda" if tensor.is_cuda else "cpu"
    if torch.is_autocast_enabled(device) and tensor.is_floating_point() and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return None


def planned(plan: Callable[..., T], *arguments: Any) -> T:
    """Return `plan(*arguments)`, which eager mode works out only once. The compiler has to trace it."""
    return plan(*arguments) if is_dynamo_compiling() else memoized(plan, *arguments)
