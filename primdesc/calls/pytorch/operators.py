"""`Operator`: the one wrapper that gives a primitive to autograd in eager mode, and to the compiler as a custom op."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

from primdesc.calls.arrays import shaped
from primdesc.calls.cache import Arrays, Recipe, memoized, run
from primdesc.calls.pytorch.gate import Tensor, is_plain, is_subclass, is_transformed

T = TypeVar("T")

_LIBRARY = torch.library.Library("primdesc", "DEF")


class Operator:
    """A primitive and its gradient. Its arguments are a tensor for each of `inputs`, and then hashable options.

    A subclass or keywords give these parts. With neither `backward` nor `gradient`, or for a derivative beyond that
    of `backward`, PyTorch differentiates the equivalent.
    """

    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ("dst",)
    recipe: Recipe
    equivalent: Callable[..., Any]  # computes the same with PyTorch's operations
    # The recipe of the gradients, with the same options. It is given diff_dst, the inputs, and the outputs beside dst.
    # Its outputs are named `diff_<input>`.
    backward: Recipe | None = None
    # Instead, `gradient(ctx, *gradients)` returns one for each input, and is composed of differentiable functions.
    # Beside PyTorch's fields, `ctx` has the `options`, and the `shapes` of the inputs.
    gradient: Any = None
    saves: tuple[str, ...] = ()  # the inputs and outputs in its `ctx.saved_tensors`
    schema = ""  # defines a custom op in `torch.ops.primdesc`, through which the compiler calls the primitive
    fake: Callable[..., Any]  # gives the op's empty outputs, with the primitive's shapes, types and strides
    cast: Any = None  # gives the arguments of a direct call of the op under autocast

    def __init__(self, **parts: Any) -> None:
        vars(self).update(parts)
        name = self.schema.partition("(")[0]
        self._count, self._results = len(self.inputs), operator.itemgetter(*self.outputs)
        methods = {"forward": staticmethod(self._forward), "backward": staticmethod(self._backward)}
        function: Any = type("Primdesc" + name.title().replace("_", ""), (torch.autograd.Function,), methods)
        engine_side: Any = super(torch.autograd.Function, function)  # past a wrapper that only transforms need
        self._apply = engine_side.apply
        self.op: Any = self._register(name) if name else None

    def __call__(self, *arguments: Any) -> Any:
        """Run it on any tensors, as in a backward pass, which may be traced or transformed on its own."""
        tensors = arguments[: self._count]
        if is_plain(*tensors):
            return self.run(*arguments)
        return (self.op if self.op and any(map(is_subclass, tensors)) else self.equivalent)(*arguments)

    def run(self, *arguments: Any) -> Any:
        """Run it on tensors that have passed the gate. Eager mode leaves the dispatcher out."""
        if is_dynamo_compiling():
            return self.op(*arguments)
        if torch.is_grad_enabled():
            for tensor in arguments[: self._count]:
                if tensor is not None and tensor.requires_grad:
                    return self._apply(*arguments)
        return self._results(self.compute(*arguments))

    def compute(self, *arguments: Any) -> Arrays:
        """Return the outputs by name. By default the arguments are those of `recipe`."""
        inputs = dict(zip(self.inputs, arguments, strict=False))
        outputs = run(self.recipe, arguments[self._count :], inputs)
        return outputs if arguments[0].ndim else {name: shaped(each, inputs) for name, each in outputs.items()}

    def save(self, ctx: Any, arguments: Sequence[Any], outputs: Arrays) -> None:
        """Keep what the backward pass needs. An override that knows its tensors takes the host less time."""
        tensors = dict(zip(self.inputs, arguments, strict=False)) | outputs
        # Saving the result without need would forbid a later operation to work in place on it.
        ctx.names = self.saves if self.gradient else [name for name in tensors if name != self.outputs[0]]
        ctx.save_for_backward(*[tensors[name] for name in ctx.names])
        ctx.shapes = [None if tensor is None else tensor.shape for tensor in arguments[: self._count]]

    def _forward(self, ctx: Any, *arguments: Any) -> Any:
        outputs, ctx.options = self.compute(*arguments), arguments[self._count :]
        self.save(ctx, arguments, outputs)
        return self._results(outputs)

    def _backward(self, ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return *(self.gradient or self._derived_gradient)(ctx, *gradients), *[None] * len(ctx.options)

    def _derived_gradient(self, ctx: Any, gradient: Tensor) -> list[Tensor]:
        saved = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        shapes = zip(self.inputs, ctx.shapes, ctx.needs_input_grad, strict=False)
        needed = {name: shape for name, shape, is_needed in shapes if is_needed}

        def of_needed(*primals: Tensor) -> Tensor:
            tensors = saved | dict(zip(needed, primals, strict=True))
            return self.equivalent(*[tensors[name] for name in self.inputs], *ctx.options)

        if self.backward and not torch.is_grad_enabled() and is_plain(gradient):
            outputs = run(self.backward, ctx.options, {"diff_dst": gradient, **saved})
            found = {name: outputs[f"diff_{name}"].reshape(shape) for name, shape in needed.items()}
        else:
            found = dict(zip(needed, vjp(of_needed, [saved[name] for name in needed], gradient), strict=True))
        return [found.get(name) for name in self.inputs]

    def _register(self, name: str) -> Any:
        def set_up(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            results = output if len(self.outputs) > 1 else [output]
            ctx.options = tuple(inputs[self._count :])
            self.save(ctx, inputs, dict(zip(self.outputs, results, strict=True)))

        def kernel(*arguments: Any) -> Any:
            return self._results(self.compute(*[tuple(each) if type(each) is list else each for each in arguments]))

        def differentiable(keys: Any, *arguments: Any) -> Any:
            return self.equivalent(*arguments) if is_transformed() else reverse_mode.call_boxed(keys, *arguments)

        def under_autocast(device: str, *arguments: Any) -> Any:
            arguments = self.cast(*arguments)
            with torch.autocast(device, enabled=False):
                return op(*arguments)

        _LIBRARY.define(self.schema, tags=(torch.Tag.pt2_compliant_tag,))
        op = getattr(torch.ops.primdesc, name).default
        torch.library.register_fake(op, self.fake, lib=_LIBRARY)
        torch.library.register_autograd(op, self._backward, setup_context=set_up, lib=_LIBRARY)
        reverse_mode = torch.library.get_kernel(op, "AutogradCPU")  # the same for every device
        for device in "CPU", "CUDA":
            _LIBRARY.impl(name, kernel, device)
            _LIBRARY.impl(name, differentiable, f"Autograd{device}", with_keyset=True)
            if self.cast:
                _LIBRARY.impl(name, functools.partial(under_autocast, device.lower()), f"Autocast{device}")
        # A graph that holds the op may be run under `torch.func` or `is_grads_batched`, which have no rule for it.
        for key in "FuncTorchDynamicLayerFrontMode", "Batched":
            _LIBRARY.impl(name, self.equivalent, key)
        return op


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


def autocast(tensor: Tensor) -> Tensor:
    """Return the tensor in the type that autocast wants. None stays None."""
    return None if tensor is None else tensor.to(autocast_type(tensor) or tensor.dtype)


def planned(plan: Callable[..., T], *arguments: Any) -> T:
    """Return `plan(*arguments)`, which eager mode works out only once. The compiler has to trace it."""
    return plan(*arguments) if is_dynamo_compiling() else memoized(plan, *arguments)
