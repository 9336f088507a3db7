"""`convert`: swapping a model's layers for ours, where that pays, and its report."""

import contextlib
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check
from primdesc.base.tables import table
from primdesc.base.values import as_bool, show
from primdesc.calls.cache import rehearsal
from primdesc.engine.engine import Engine
from primdesc.torch import measuring
from primdesc.torch.layers import OURS, THEIRS
from primdesc.torch.measuring import Call, Cost

Race = tuple[Cost, Cost]  # PyTorch's, and ours

_TURNS = 7  # of the whole model


@dataclass(frozen=True)
class LayerReport:
    """What `convert` did to one layer, and why. `name` is as in `named_modules()`, and `kind` names PyTorch's class.

    The times are microseconds on the device for all the layer's calls in one step, or None if it was not timed.
    """

    name: str
    kind: str
    swapped: bool
    reason: str
    torch_us: float | None = None
    primdesc_us: float | None = None

    @property
    def speedup(self) -> float | None:
        """The ratio of PyTorch's time to primdesc's, or None if the layer was not timed."""
        return self.torch_us / self.primdesc_us if self.torch_us and self.primdesc_us else None


@dataclass(frozen=True)
class Report:
    """The `LayerReport` of each layer of a kind that primdesc has, by position or by name. It prints as a table.

    `timed` says what the times cover, such as "forward and backward under bfloat16 autocast".
    """

    layers: tuple[LayerReport, ...]
    timed: str = ""

    @property
    def swapped(self) -> list[str]:
        """The names of the layers that now run on primdesc."""
        return [layer.name for layer in self.layers if layer.swapped]

    def __iter__(self) -> Iterator[LayerReport]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, key: int | str) -> LayerReport:
        return {layer.name: layer for layer in self.layers}[key] if isinstance(key, str) else self.layers[key]

    def __str__(self) -> str:
        rows = [("layer", "kind", "PyTorch us", "ours us", "speed-up", "outcome"), *map(_cells, self.layers)]
        total = f"Swapped {len(self.swapped)} of {len(self)} layers."
        if timed := [layer for layer in self.layers if layer.speedup]:
            before = sum(layer.torch_us or 0 for layer in timed)
            after = sum((layer.primdesc_us if layer.swapped else layer.torch_us) or 0 for layer in timed)
            total += f" Together, {self.timed}, they took {before:,.0f} us and now take {after:,.0f} us."
        return f"{table(rows, '<<>>><')}\n{total}"


def _cells(layer: LayerReport) -> tuple[str, ...]:
    times = ("-" if time is None else f"{time:.1f}" for time in (layer.torch_us, layer.primdesc_us))
    speedup = "-" if layer.speedup is None else f"{layer.speedup:.2f}x"
    outcome = f"{'swapped' if layer.swapped else 'kept'}: {layer.reason}"
    return layer.name or "(the model)", layer.kind, *times, speedup, outcome


def convert(model: Any, example: Any = None, only_if_faster: bool = True) -> Report:
    """Make the convolution, pooling and softmax layers of `model` run on primdesc, in place, and report on each.

    A layer only changes its class, so its parameters, hooks and `state_dict` keys stay, as do optimizers.

    `example` is the model's input, a tuple of its arguments, or a dict of its keywords. With it, each layer is timed
    both ways as the model calls it, and with `only_if_faster` it is left alone where PyTorch is faster. So call this
    as you will run the model: under the same autocast, and under `no_grad` for inference. The model's state, the
    example and the random generators are left as they were. Without `example`, every layer that can be is swapped.
    """
    _check_model(model)
    only_if_faster = as_bool(only_if_faster, "only_if_faster")
    names = {layer: name for name, layer in model.named_modules() if isinstance(layer, tuple(OURS))}
    if example is None:
        obstacles = {layer: _obstacle(layer, []) for layer in names}
        for layer, obstacle in obstacles.items():
            _set_class(layer, ours=not obstacle)
        return Report(tuple(_outcome(names[layer], layer, why or "not timed") for layer, why in obstacles.items()))

    with measuring.untouched(model), _restored_on_failure(list(names)):
        revert(model)
        calls = measuring.observe(model, example, list(names))
        reasons = {layer: obstacle for layer in names if (obstacle := _obstacle(layer, calls[layer]))}
        races = _race_all({layer: made for layer, made in calls.items() if layer not in reasons}, reasons)
        for layer in names.keys() - reasons.keys():
            is_faster = layer in races and races[layer][1].device < races[layer][0].device
            _set_class(layer, ours=is_faster or not only_if_faster)
            verdict = "primdesc is faster" if is_faster else "PyTorch is faster"
            reasons[layer] = verdict if layer in races else "the example did not reach it"
        timed = [call for layer in races for call in calls[layer]]
        if only_if_faster and any(call.device.type == "cuda" for call in timed):
            _keep_what_pays(model, example, races, reasons)
    layers = (_outcome(name, layer, reasons[layer], races.get(layer)) for layer, name in names.items())
    return Report(tuple(layers), _what_was_timed(timed))


def revert(model: Any) -> None:
    """Give every layer of `model` that runs on primdesc back to PyTorch. It keeps its hooks and parametrizations."""
    _check_model(model)
    for layer in model.modules():
        _set_class(layer, ours=False)


def _fusing(fuser: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap one of PyTorch's fusers for a sequence that starts with a layer of ours.

    A convolution that has absorbed a batch norm stays ours. One inside a container for quantization is PyTorch's.
    """

    def fuse(is_qat: bool, layer: Any, *rest: Any) -> Any:
        _set_class(layer, ours=False)
        fused = fuser(is_qat, layer, *rest)
        _set_class(fused, ours=True)
        return fused

    return fuse


# `fuse_modules` looks a sequence up by its exact classes. PyTorch has deprecated it, so the table may be gone.
_FUSERS = getattr(
    sys.modules.get("torch.ao.quantization.fuser_method_mappings"), "_DEFAULT_OP_LIST_TO_FUSER_METHOD", {}
)
_FUSERS.update({(OURS[first], *rest): _fusing(fuser) for (first, *rest), fuser in _FUSERS.items() if first in OURS})


def _check_model(model: object) -> None:
    check(isinstance(model, torch.nn.Module), f"model is a {type(model).__name__}; expected a torch.nn.Module")
    is_scripted = isinstance(model, torch.jit.ScriptModule)
    check(not is_scripted, f"model is {show(type(model))}, whose layers are fixed; expected it before scripting")


def _set_class(layer: Any, ours: bool) -> None:
    if kind := (OURS if ours else THEIRS).get(type(layer)):
        layer.__class__ = kind
    elif not ours and is_parametrized(layer) and (kind := THEIRS.get(type_before_parametrizations(layer))):
        # A parametrization derives a class from the layer's. Deep copies share it, so it is replaced and not changed.
        layer.__class__ = type(type(layer).__name__, (kind,), dict(vars(type(layer))))


@contextlib.contextmanager
def _restored_on_failure(layers: Sequence[Any]) -> Iterator[None]:
    kinds = [type(layer) for layer in layers]
    try:
        yield
    except BaseException:
        for layer, kind in zip(layers, kinds, strict=True):
            if not issubclass(kind, LazyModuleMixin):  # its first call has given it parameters, and another class
                layer.__class__ = kind
        raise


def _obstacle(layer: Any, calls: Sequence[Call]) -> str:
    """Return why the layer cannot be swapped, or an empty string."""
    if type(layer) not in OURS and type(layer) not in THEIRS:
        return f"{type(layer).__name__} is a subclass, which may compute something else"
    if vars(layer).keys() & {"forward", "_conv_forward"}:
        return "its forward method has been replaced"
    if any(call.device.type == "meta" for call in calls):
        return "the example is on meta, where nothing can be timed"
    for device in {*(parameter.device for parameter in layer.parameters()), *(call.device for call in calls)}:
        if device.type not in ("cpu", "cuda", "meta"):
            return f"it is on {device}"
        if device.type == "cuda":
            Engine("gpu", device.index)  # fails now, with what to install, and not in the first step
    return ""


def _race_all(calls: Mapping[Any, Sequence[Call]], reasons: dict[Any, str]) -> dict[Any, Race]:
    """Return the costs of all calls of each layer. Like layers are timed once. A refusal goes into `reasons`."""
    distinct = {call.likeness: (type(layer), call) for layer, made in calls.items() for call in made}
    refusals = {}
    with rehearsal(), torch.autograd.set_multithreading_enabled(False):  # so that backward is rehearsed too
        for key, (kind, call) in distinct.items():
            try:
                call.step(OURS[kind])()
            except (InvalidArgumentError, UnimplementedError) as refusal:
                refusals[key] = f"primdesc refuses it: {refusal}"
    costs = {
        key: measuring.race([call.step(kind), call.step(OURS[kind])], call.device)
        for key, (kind, call) in distinct.items()
        if key not in refusals
    }
    races = {}
    for layer, made in calls.items():
        if refused := [refusals[call.likeness] for call in made if call.likeness in refusals]:
            reasons[layer] = refused[0]
        elif made:
            theirs, ours = zip(*[costs[call.likeness] for call in made], strict=True)
            races[layer] = measuring.combined(sum, theirs), measuring.combined(sum, ours)
    return races


def _keep_what_pays(model: Any, example: Any, races: Mapping[Any, Race], reasons: dict[Any, str]) -> None:
    """Let the whole model decide: where the GPU waits for Python, faster kernels gain nothing and our calls cost more.

    It is timed with all the swapped layers, with those that win even if the host holds them up, and with none.
    """
    swapped = [layer for layer in races if type(layer) in THEIRS]
    if not swapped:
        return
    clear_winners = [layer for layer in swapped if max(races[layer][1]) <= max(races[layer][0])]
    choices = list(dict.fromkeys(map(frozenset, (swapped, clear_winners, ()))))

    def swap(choice: frozenset[Any]) -> None:
        for layer in swapped:
            _set_class(layer, ours=layer in choice)

    def seconds(choice: frozenset[Any]) -> float:
        swap(choice)
        return measuring.model_seconds(model, example)

    try:
        # The host's speed changes by a third from one second to the next, so only times of one turn are compared.
        turns = [{choice: seconds(choice) for choice in choices} for _ in range(_TURNS)]
        best = min(choices, key=lambda choice: statistics.median(turn[choice] / turn[frozenset()] for turn in turns))
    except RuntimeError:  # no step without a trace is possible, as with reentrant checkpoints; the device decides
        best = choices[0]
    swap(best)
    reasons.update(dict.fromkeys(choices[0] - best, "primdesc is faster on the device, but the model is not"))


def _outcome(name: str, layer: Any, reason: str, race: Race | None = None) -> LayerReport:
    kind = next(theirs.__name__ for theirs in OURS if isinstance(layer, theirs))
    return LayerReport(name, kind, type(layer) in THEIRS, reason, *(cost.device for cost in race or ()))


def _what_was_timed(calls: Sequence[Call]) -> str:
    passes = "forward and backward" if any(call.grad_enabled for call in calls) else "forward"
    types = sorted({str(call.autocast).removeprefix("torch.") for call in calls if call.autocast})
    return passes + "".join(f" under {dtype} autocast" for dtype in types)
