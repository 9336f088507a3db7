"""`Partition`: the nodes that one primitive runs, and what that is expected to cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from primdesc.core.descriptor import PrimitiveDesc
from primdesc.cuda.cost.model import Costs
from primdesc.engine.engine import Engine
from primdesc.network.graph import Node
from primdesc.network.storage import Placement


@dataclass(frozen=True, eq=False)
class Partition:
    """Some `nodes` of a network, and the descriptor `desc` that runs them. `note` says why no more were fused."""

    nodes: tuple[Node, ...]
    desc: PrimitiveDesc
    placements: Mapping[str, Placement] = field(repr=False)  # of each argument of `desc`
    note: str = ""

    @property
    def microseconds(self) -> float | None:
        """The estimate of its time on a GPU, or None on the CPU."""
        return estimate(self.desc)

    @property
    def reads(self) -> list[Placement]:
        """The places of the inputs."""
        return [each for name, each in self.placements.items() if not self.desc.resolved.arguments[name].is_output]

    @property
    def writes(self) -> list[Placement]:
        """The places of the outputs, and of the descriptor's own scratchpad."""
        return [each for name, each in self.placements.items() if self.desc.resolved.arguments[name].is_output]


def costs_on(engine: Engine) -> Costs | None:
    """Return the costs of launches and memory on a GPU, or None for the CPU."""
    device: Any = engine.backend.device
    return device and Costs.on(device.profile)


def estimate(desc: PrimitiveDesc) -> float | None:
    """Return the planner's microseconds, or where it has no cost model those of its launches and its bytes."""
    costs = costs_on(desc.engine)
    if costs is None:
        return None
    plan: Any = desc.resolved.choice.plan
    return float(plan.microseconds or costs.launch * len(plan.launches) + costs.memory(desc.query("bytes")))
