"""`compile_graph`, which `torch.compile` finds by the entry point `primdesc`."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.source import is_from_unspecialized_param_buffer_source
from torch._functorch._aot_autograd.descriptors import BufferAOTInput, ParamAOTInput, PlainAOTInput
from torch._functorch.aot_autograd import make_boxed_func

from primdesc.base.errors import UnimplementedError, check
from primdesc.base.values import as_bool, as_choice, show
from primdesc.torch.backend import remainder
from primdesc.torch.backend.partitioning import Partitioning, mutated
from primdesc.torch.backend.subgraph import Options, Subgraph
from primdesc.torch.backend.symbols import detach_sizes, sizes_from, symbols_of
from primdesc.torch.backend.values import FxNode
from primdesc.torch.backend.whole import keep_whole

_MODES = ("default", "lite", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class Lowering:
    """An ATen graph as `subgraphs`, the nodes of its `sizes`, and how often each operator `stays` for which reason."""

    def __init__(self, module: Any, weights: set[FxNode], options: Options) -> None:
        self.module, symbols = module, symbols_of(module.graph)
        self.sizes = list(symbols.values())
        detach_sizes(module.graph, symbols)
        example = sizes_from(symbols, [node.meta["val"].node.hint for node in self.sizes])
        partitioning = Partitioning(module.graph, example, options.strict)
        self.subgraphs = [Subgraph(part, list(symbols), weights, options) for part in partitioning.parts]
        self.refused, self.stays = (
            collections.Counter((str(node.target), reason) for node, reason in reasons.items())
            for reasons in (partitioning.refusals, partitioning.reasons)
        )


def compile_graph(
    module: Any, inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Compile a graph of Dynamo's. `options` has `freeze` and `strict`, and `mode` is for what goes to Inductor."""
    as_choice(mode or "default", "mode", _MODES)
    for name in options or {}:
        check(name in Options._fields, f"options has {show(name)}; expected only {' and '.join(Options._fields)}")
    chosen = Options(**{name: as_bool(value, name) for name, value in (options or {}).items()})

    def finish(lowering: Lowering) -> Any:
        if not lowering.stays:
            return remainder.in_python(lowering.module, lowering.subgraphs, lowering.sizes)
        if chosen.strict:
            named = "; ".join(f"{operator} ({reason})" for operator, reason in lowering.refused)
            raise UnimplementedError(f"strict is True, and these operators would stay with PyTorch: {named}")
        return remainder.in_inductor(lowering.module, lowering.subgraphs, lowering.sizes, mode)

    return through_autograd(module, inputs, chosen, finish)


def through_autograd(
    module: Any, inputs: Sequence[Any], options: Options, finish: Callable[[Lowering], Any]
) -> Callable[..., Any]:
    """Have AOTAutograd make ATen graphs of Dynamo's, and return its function around what `finish` makes of each."""
    keep_whole(module)
    given = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
    origins = {PlainAOTInput(index) for index, (node, value) in enumerate(given) if _is_weight(node, value)}

    def lower(options: Options, graph_module: Any, example_inputs: Sequence[Any]) -> Any:
        weights = {
            node
            for node in graph_module.graph.find_nodes(op="placeholder")
            if (origin := node.meta.get("desc")) in origins or isinstance(origin, ParamAOTInput | BufferAOTInput)
        }
        return make_boxed_func(finish(Lowering(graph_module, weights - mutated(graph_module.graph), options)))

    # Weights that get gradients are about to change, so only a graph without any freezes them.
    training = functools.partial(lower, options._replace(freeze=False))

    def backward(graph_module: Any, example_inputs: Sequence[Any]) -> Any:
        try:
            return training(graph_module, example_inputs)
        except UnimplementedError as refusal:  # with dynamic shapes it is compiled though it may never run
            return make_boxed_func(functools.partial(_refuse, str(refusal)))

    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=functools.partial(lower, options),
        fw_compiler=training,
        bw_compiler=backward,
        keep_inference_input_mutations=True,
    )(module, inputs)
    return compiled


def _refuse(message: str, *arguments: Any) -> NoReturn:
    raise UnimplementedError(message)


def _is_weight(node: FxNode, value: Any) -> bool:
    """Return whether an input of Dynamo's graph is a parameter or a buffer."""
    source = getattr(node, "_dynamo_source", None)
    is_registered = source is not None and is_from_unspecialized_param_buffer_source(source)
    return isinstance(value, torch.nn.Parameter) or (isinstance(value, torch.Tensor) and is_registered)
