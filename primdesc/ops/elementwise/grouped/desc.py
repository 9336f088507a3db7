"""The descriptor of a grouped map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from primdesc.base.values import as_instance
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import Options, Signature
from primdesc.engine.engine import Engine
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Tensor
from primdesc.ops.elementwise.grouped.problem import GroupedMapProblem


class GroupedMapDesc(PrimitiveDesc):
    """The independent maps and reorders in `maps`. Their arguments are named as `argument_of` says."""

    kind = "grouped_map"

    @constructor
    def __init__(
        self, engine: Engine | None = None, *, maps: Sequence[PrimitiveDesc] = (), **options: Unpack[Options]
    ) -> None:
        signature = Signature(engine, options)
        problems = tuple(_declared(signature, index, desc) for index, desc in enumerate(maps))
        self._resolve(signature, GroupedMapProblem(problems))


def argument_of(index: int, name: str) -> str:
    """Return the name of an argument of the map with this index."""
    return f"{name}_of_{index}"


def _declared(signature: Signature, index: int, desc: PrimitiveDesc) -> CopyProblem:
    def renamed(tensor: Tensor) -> Tensor:
        return replace(tensor, name=argument_of(index, tensor.name))

    for name, argument in desc.resolved.arguments.items():
        (signature.output if argument.is_output else signature.input)(argument_of(index, name), argument.desc)
    problem = as_instance(desc.resolved.problem, f"the problem of map {index}", CopyProblem)
    epilogue = problem.epilogue.with_tensors(renamed)
    return replace(problem, input=renamed(problem.input), output=renamed(problem.output), epilogue=epilogue)
