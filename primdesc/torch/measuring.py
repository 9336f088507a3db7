"""Running a model on an example and leaving no trace, and timing its layers as it calls them."""

import contextlib
import copy
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from primdesc.calls.pytorch.gate import Tensor, is_strided

_CALLS = 4  # in a turn
_TURNS = 2
_CYCLES_A_SECOND = 3e9  # above any GPU's clock


class Cost(NamedTuple):
    """The microseconds for which one call keeps the device and the host busy. On the CPU the two are one."""

    device: float
    host: float


class Call:
    """How the model has called a layer: enough to call it so again, on random data."""

    def __init__(self, layer: Any, input: Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._layer, self._args, self._kwargs = layer, args, kwargs
        self._form = tuple(input.shape), input.stride(), input.dtype, input.requires_grad
        self.device, self.grad_enabled = input.device, torch.is_grad_enabled()
        is_cast = self.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(self.device.type)
        self.autocast = torch.get_autocast_dtype(self.device.type) if is_cast else None

    @functools.cached_property
    def likeness(self) -> tuple[type, str]:
        """A key that is equal for calls that take the same time."""
        layer, state = self._layer, (self.device, self.grad_enabled, self.autocast)
        parameters = [(p.shape, p.stride(), p.dtype, p.requires_grad) for p in layer.parameters()]
        options = [(name, value) for name, value in vars(layer).items() if isinstance(value, int | str | tuple | list)]
        return type(layer), repr((options, parameters, self._form, self._args, self._kwargs, state))

    def step(self, kind: type) -> Callable[[], None]:
        """Return a function that runs the layer as a `kind`, and backward too if the model's call needed that."""
        layer, (shape, strides, dtype, requires_grad) = self._layer, self._form
        span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
        storage = torch.randn(max(span, 0), device=self.device).to(dtype)
        input = storage.as_strided(shape, strides).detach().requires_grad_(requires_grad)
        twin: Any = object.__new__(kind)  # with the layer's very parameters
        # Pruning, `weight_norm` and `spectral_norm` compute the weight in a hook, whose graph can be walked only once.
        computed = {name: _as_leaf(value) for name, value in vars(layer).items() if isinstance(value, torch.Tensor)}
        vars(twin).update(vars(layer), **computed)
        leaves = [tensor for tensor in (input, *layer.parameters(), *computed.values()) if tensor.requires_grad]
        gradients: list[Tensor] = []

        def step() -> None:
            # Autocast would remember the cast weights, which training pays for in every step.
            autocast = torch.autocast(self.device.type, self.autocast, self.autocast is not None, cache_enabled=False)
            with torch.set_grad_enabled(self.grad_enabled), autocast:
                output = tree_leaves(twin.forward(input, *self._args, **self._kwargs))[0]
            if output.requires_grad and leaves:
                gradients[:] = gradients or [torch.randn_like(output)]
                torch.autograd.grad(output, leaves, gradients, allow_unused=True)

        return step


def _as_leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)


def call_model(model: Any, example: Any) -> Any:
    """Call the model on copies of the example's tensors, since it may work in place.

    A tuple holds the positional arguments, a dict the keywords, and anything else is the one argument.
    """
    example = tree_map(_copied, example)
    if isinstance(example, dict):
        return model(**example)
    return model(*example) if isinstance(example, tuple) else model(example)


def _copied(value: Any) -> Any:
    """Copy a tensor, or an object that holds tensors, such as a dataclass. Return any other value as it is."""
    if isinstance(value, torch.Tensor):
        return value.clone()
    fields = {} if callable(value) else getattr(value, "__dict__", {})
    if any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves(fields)):
        value = copy.copy(value)
        vars(value).update(tree_map_only(torch.Tensor, torch.Tensor.clone, fields))
    return value


class _State:
    """What one module holds at this moment: its attributes, and the values of its parameters and buffers."""

    def __init__(self, module: Any) -> None:
        tables = vars(module), module._parameters, module._buffers, module._modules
        self._tables = [(table, dict(table)) for table in tables]
        tensors = *module.parameters(recurse=False), *module.buffers(recurse=False)
        self._values = [
            (tensor, tensor.data, tensor.detach().clone())
            for tensor in tensors
            if not torch.nn.parameter.is_lazy(tensor) and not _is_expanded(tensor)
        ]

    def restore(self) -> None:
        for table, entries in self._tables:
            table.clear()
            table.update(entries)
        for tensor, data, values in self._values:
            with torch.inference_mode(data.is_inference()):
                tensor.data = data.copy_(values)


@contextlib.contextmanager
def untouched(model: Any) -> Iterator[None]:
    """Put back the model's state, such as running statistics, and the random generators. Let cuDNN autotune.

    A lazy module gets its parameters from its first call. It keeps them, with the values that they started from.
    """
    states = {module: _State(module) for module in model.modules()}
    lazy = {module for module in states if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin)}

    def note_first_state(module: Any, _: Any) -> None:
        if module in lazy:
            lazy.remove(module)
            states[module] = _State(module)

    hooks = [module.register_forward_pre_hook(note_first_state) for module in lazy]  # after the one that initializes
    cudnn, autotuned = torch.backends.cudnn, torch.backends.cudnn.benchmark
    gpus = {tensor.device for tensor in (*model.parameters(), *model.buffers()) if tensor.is_cuda}
    if not gpus and torch.cuda.is_initialized():
        gpus = {torch.device("cuda", torch.cuda.current_device())}
    try:
        cudnn.benchmark = autotuned or not (cudnn.deterministic or torch.are_deterministic_algorithms_enabled())
        with torch.random.fork_rng(list(gpus)):
            yield
    finally:
        cudnn.benchmark = autotuned
        for hook in hooks:
            hook.remove()
        for state in states.values():
            state.restore()


def _is_expanded(tensor: Tensor) -> bool:
    """Return whether elements share an address, in which case PyTorch refuses to copy into it."""
    steps = zip(tensor.shape, tensor.stride(), strict=True) if is_strided(tensor) else ()
    return any(size > 1 and not stride for size, stride in steps)


def observe(model: Any, example: Any, layers: Sequence[Any]) -> dict[Any, list[Call]]:
    """Return the calls of each layer in one forward pass."""
    calls: dict[Any, list[Call]] = {layer: [] for layer in layers}

    def note(layer: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        kwargs = dict(kwargs)
        input, *rest = args or [kwargs.pop("input")]
        if isinstance(input, torch.Tensor) and is_strided(input):  # any other call will be PyTorch's
            calls[layer].append(Call(layer, input, rest, kwargs))

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.callback(layer.register_forward_pre_hook(note, with_kwargs=True).remove)
        call_model(model, example)
    return calls


def race(steps: Sequence[Callable[[], None]], device: Any) -> list[Cost]:
    """Return the cost of each step: its best of a few turns, after one call to warm up."""
    with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
        for step in steps:
            step()
        turns = [[_turn(step, device) for step in steps] for _ in range(_TURNS)]
    return [combined(min, costs) for costs in zip(*turns, strict=True)]


def combined(how: Callable[[Sequence[float]], float], costs: Sequence[Cost]) -> Cost:
    """Reduce the device's times and the host's, each on their own."""
    return Cost(*map(how, zip(*costs, strict=True)))


def _turn(step: Callable[[], None], device: Any) -> Cost:
    if device.type != "cuda":
        seconds = _host_seconds(step, 1)
        return Cost(seconds * 1e6, seconds * 1e6)
    torch.cuda.synchronize()
    seconds = _host_seconds(step, _CALLS)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(int((2 * seconds + 2e-4) * _CYCLES_A_SECOND))  # the calls queue up behind it, and run with no gap
    start.record()
    _host_seconds(step, _CALLS)
    end.record()
    end.synchronize()
    return Cost(start.elapsed_time(end) * 1e3 / _CALLS, seconds * 1e6 / _CALLS)


def _host_seconds(step: Callable[[], None], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        step()
    return time.perf_counter() - start


def model_seconds(model: Any, example: Any) -> float:
    """Return the wall time of an eager step on a GPU, in a run of them. No parameter's `.grad` changes."""

    def step() -> None:
        outputs = [leaf for leaf in tree_leaves(call_model(model, example)) if getattr(leaf, "requires_grad", False)]
        parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        if outputs and parameters:
            torch.autograd.grad(outputs, parameters, [*map(torch.ones_like, outputs)], allow_unused=True)
        torch.clear_autocast_cache()

    def seconds(calls: int) -> float:
        return _host_seconds(step, calls) + _host_seconds(torch.cuda.synchronize, 1)

    seconds(1)
    return seconds(_CALLS) / _CALLS
