"""`NetworkDesc`: a whole network as one primitive."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Unpack

from primdesc.base.errors import check_implemented
from primdesc.base.values import as_bool, as_instance, joined
from primdesc.core.compiling import compile_kernels
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import Options, Signature
from primdesc.engine.engine import Engine
from primdesc.ir.backend import Program
from primdesc.ir.chain import Link, Slice
from primdesc.ir.implementation import Implementation
from primdesc.ir.problem import Problem
from primdesc.ir.tensor import Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.network import constants, explain, memory_plan
from primdesc.network.gathering import gathered
from primdesc.network.graph import Network
from primdesc.network.partition import Partition
from primdesc.network.passes import optimized
from primdesc.network.schedule import Schedule
from primdesc.network.storage import Placement


@dataclass(frozen=True)
class NetworkPlan:
    """The partitions that run once for the constants and on every call, and the layout of the scratchpad."""

    once: tuple[Partition, ...]
    partitions: tuple[Partition, ...]
    memory: memory_plan.MemoryPlan
    variant = ""
    microseconds = None

    @property
    def summary(self) -> str:
        """The plan in words."""
        return f"{len(self.partitions)} partitions, with {self.scratchpad_bytes} bytes of scratchpad."

    @property
    def scratchpad_bytes(self) -> int:
        """The size of all that lies between the partitions."""
        return self.memory.nbytes


@dataclass(frozen=True)
class NetworkProblem(Problem):
    """A network with its arguments laid out. Planning it takes an engine, so it comes with its plan."""

    text: str
    network: Network = field(repr=False)
    variants: tuple[str, ...]
    output: Tensor
    plan: NetworkPlan = field(repr=False, compare=False)

    @classmethod
    def implementations(cls, engine: Literal["cpu", "cuda"]) -> Sequence[Implementation]:  # type: ignore[override]
        return (Implementation(f"{engine}:network", lambda problem, device: (problem.plan,)),)

    def takes_bool(self, tensor: Tensor) -> bool:
        return True

    @property
    def is_math_given(self) -> bool:
        return True

    @property
    def flops(self) -> int:
        return sum(partition.desc.query("flops") for partition in self.plan.partitions)

    @property
    def tuning_key(self) -> tuple[str, Sequence[Tensor | None]]:
        return "network", ()  # each partition has a winner of its own


class NetworkDesc(PrimitiveDesc):
    """A `Network` with its nodes fused, its layouts chosen and its memory planned. It compiles nothing.

    `execute` takes the inputs by their names, and the outputs as `dst`, or as `dst_0`, `dst_1` and so on. With
    `fuse=False` each node that computes is a partition of its own. Of an `attr` it takes the scratchpad mode.
    """

    kind = "network"
    argument_names = ("dst_<i>",)

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        network: Network | None = None,
        *,
        fuse: bool = True,
        **options: Unpack[Options],
    ) -> None:
        signature, network = Signature(engine, options), as_instance(network, "network", Network)
        fpmath = signature.attr.fpmath
        check_implemented(fpmath == "strict", f"fpmath is {fpmath}; a network takes it in each call that is traced")
        schedule = Schedule(signature.engine, optimized(network) if as_bool(fuse, "fuse") else network, fuse)
        for name in (node.parameters["name"] for node in network.inputs):
            signature.input(name, schedule.arguments[name].desc)
        names = (node.parameters["name"] for node in network.outputs)
        outputs = [signature.output(name, schedule.arguments[name].desc) for name in names]

        once = tuple(each for each in schedule.partitions if each.placements["dst"].storage.is_constant)
        partitions = tuple(each for each in schedule.partitions if not each.placements["dst"].storage.is_constant)
        partitions = gathered(signature.engine, partitions) if fuse else partitions
        plan = NetworkPlan(once, partitions, memory_plan.planned(partitions))
        variants = tuple(partition.desc.query("variant") for partition in partitions)
        self._resolve(signature, NetworkProblem(str(network), network, variants, outputs[0], plan))

    @property
    def _plan(self) -> NetworkPlan:
        return as_instance(self.resolved.choice.plan, "the plan", NetworkPlan)

    @property
    def network(self) -> Network:
        """The network that the descriptor was made for."""
        return as_instance(self.resolved.problem, "the problem", NetworkProblem).network

    @property
    def partitions(self) -> list[Partition]:
        """What runs on every call, in order. Each has the `nodes` that it covers, and its `desc`."""
        return list(self._plan.partitions)

    @property
    def parts(self) -> Sequence[PrimitiveDesc]:
        """The distinct descriptors of the partitions."""
        return list(dict.fromkeys(partition.desc for partition in self._plan.partitions))

    def explain(self) -> str:
        """Return a table of the partitions, with their kernels, their estimated times, and why fusions stop."""
        return explain.table_of(self.partitions, self._plan.scratchpad_bytes)

    def build(self, binaries: Mapping[str, bytes]) -> Program:
        """Return the program for a `Primitive`: compile the kernels on every core, and compute the constants."""
        plan, built = self._plan, functools.cache(lambda desc: desc.build(binaries))
        compile_kernels([partition.desc for partition in (*plan.once, *plan.partitions)], binaries)
        read = {each.storage for partition in plan.partitions for each in partition.reads if each.storage.is_constant}
        buffers = constants.evaluated(self.engine, plan.once, read, built)

        def located(placement: Placement) -> Slice:
            desc, storage, offset = placement
            if storage.is_temporary:
                return Slice("scratchpad", plan.memory.offsets[storage] + offset, desc.span_bytes)
            return Slice(storage.name or buffers[storage], offset, desc.span_bytes)

        links = [
            Link(built(partition.desc), {name: located(each) for name, each in partition.placements.items()})
            for partition in plan.partitions
        ]
        once = {key: binary for partition in plan.once for key, binary in built(partition.desc).binaries.items()}
        return self.engine.backend.chain(links, plan.scratchpad_bytes, once)

    def _logged_tensors(self) -> Mapping[str, str]:
        return {"dst": self.resolved.problem.output.name}

    def _logged_problem(self) -> str:
        arguments: list[MemoryDesc] = [each.desc for each in self.resolved.tensors if not each.is_output]
        return ":".join(joined(desc.dims, "x") for desc in arguments[:1])
