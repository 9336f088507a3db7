"""`explain`: what the backend makes of a model."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from primdesc.base.tables import table
from primdesc.base.values import as_bool
from primdesc.calls.pytorch.gate import Tensor
from primdesc.engine.engine import Engine
from primdesc.network.desc import NetworkDesc


@dataclasses.dataclass(repr=False)
class Explanation:
    """The `networks` of a call in order, and how often each operator `stays` with PyTorch, by its name and reason.

    It prints as tables. `graphs` is the number of graphs that Dynamo made, which is more than one after a graph break.
    """

    networks: list[NetworkDesc] = dataclasses.field(default_factory=list)
    stays: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    graphs: int = 0

    def __repr__(self) -> str:
        sections = [f"Network {number}\n{desc.explain()}" for number, desc in enumerate(self.networks)]
        if self.stays:
            rows = [(operator, count, reason) for (operator, reason), count in self.stays.items()]
            sections.append(table([("With PyTorch", "Calls", "Because"), *rows], "<><"))
        counts = f"Graphs: {self.graphs}. Networks: {len(self.networks)}. Calls left to PyTorch: {self.stays.total()}."
        return "\n\n".join([*sections, counts])


def explain(
    model: Callable[..., Any],
    /,
    *inputs: Any,
    freeze: bool = False,
    run: bool = True,
    engine: Engine | None = None,
    **keywords: Any,
) -> Explanation:
    """Say what `torch.compile(model, backend="primdesc")` would fuse for these inputs, and what would stay and why.

    It calls the model once, on PyTorch's own operators, and compiles no kernel. Call it under the autocast and the
    `no_grad` that the model will run under. The networks are planned for `engine`, by default that of the tensors.
    With `run=False` each network gives zeros instead, which a branch on the data or a running statistic would see.
    """
    # These import Dynamo, which takes seconds.
    from primdesc.torch.backend import remainder
    from primdesc.torch.backend.compiler import Lowering, through_autograd
    from primdesc.torch.backend.subgraph import Options, Subgraph

    explanation, options, run = Explanation(), Options(as_bool(freeze, "freeze")), as_bool(run, "run")

    def describe(subgraph: Subgraph, tensors: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        explanation.networks.append(subgraph.describe(tensors, sizes, engine))
        if run:
            return subgraph.in_pytorch(tensors, sizes)
        return [form.empty().zero_() for form in subgraph.results(sizes)]

    def finish(lowering: Lowering) -> Any:
        explanation.graphs += 1
        explanation.stays.update(lowering.stays)
        return remainder.in_python(lowering.module, lowering.subgraphs, lowering.sizes, describe)

    def backend(module: Any, example_inputs: Sequence[Any]) -> Any:
        compiled.add(torch._guards.TracingContext.get().traced_code[0])
        return through_autograd(module, example_inputs, options, finish)

    def call() -> Any:
        return model(*inputs, **keywords)

    compiled = {call.__code__}
    try:
        torch.compile(call, backend=backend, dynamic=False)()
    finally:
        for code in compiled:  # Dynamo compiles a function only so often, and these must not count
            torch._dynamo.eval_frame.reset_code(code)
    return explanation
