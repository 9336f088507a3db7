"""`Subgraph`: a part of a graph as a function on tensors. It plans a network for each form of call, and launches it."""

import functools
import operator
import warnings
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch._C._dynamo.guards import TensorGuards
from torch.fx.node import map_arg

from primdesc.base.errors import InvalidArgumentError
from primdesc.calls.libraries import LIBRARIES
from primdesc.calls.pytorch.gate import Tensor
from primdesc.core.attributes import Attr
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc
from primdesc.network.desc import NetworkDesc
from primdesc.network.graph import Network, Node
from primdesc.network.traced import Traced
from primdesc.network.tracing import constant, input_node, output_node, traced_input
from primdesc.torch.backend import bounds
from primdesc.torch.backend.operators import layers, row_for
from primdesc.torch.backend.partitioning import Part
from primdesc.torch.backend.symbols import sizes_from
from primdesc.torch.backend.translation import REFUSALS, STRICT_MATH, Translation, allowed_math, outside_the_compiler
from primdesc.torch.backend.values import Form, FxNode, evaluated, form_of
from primdesc.torch.backend.whole import IN_PYTORCH

_REMEMBERED_PLANS = 64  # of each model

Plan = Callable[[Sequence[Tensor]], list[Tensor]]


class Options(NamedTuple):
    """The `options=` of `torch.compile`."""

    freeze: bool = False
    strict: bool = False


class _Weights:
    """Weights as plans know them: by their forms, or as constants. It keeps no tensor alive."""

    def __init__(self, values: Sequence[Form | Traced]) -> None:
        self.values = values
        self.plans = functools.lru_cache(_REMEMBERED_PLANS)(lambda *key: [])  # a slot, which takes the plan
        self.references: list[weakref.ref[Tensor]] = []


class Subgraph:
    """Call it with a tensor for each of `inputs`, of which the weights come last, and the value of each symbol."""

    def __init__(self, part: Part, symbols: Sequence[Any], weights: Collection[FxNode], options: Options) -> None:
        self.part, self._symbols, self._options = part, symbols, options
        self.inputs = sorted(part.inputs, key=weights.__contains__)
        self._count = sum(node not in weights for node in part.inputs)  # of the other inputs
        products = (node for node in part.nodes if row_for(node.target) in layers.WORTH)
        has_f32 = any(node.args[0].meta["val"].dtype == torch.float32 for node in products)
        self._math = allowed_math if has_f32 and part.device.type == "cuda" else lambda: STRICT_MATH
        self._frozen: dict[tuple[int, ...], _Weights] = {}  # by the identities of a model's tensors
        self._by_forms = functools.lru_cache(8)(_Weights)
        self._latest: tuple[Any, _Weights] | None = None  # and a fast test for tensors of the same forms

    def __call__(self, tensors: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        weights = self._weights(tensors[self._count :])
        slot = weights.plans(self._math(), *sizes, *[(x.shape, x.stride(), x.dtype) for x in tensors[: self._count]])
        if not slot:
            slot.append(self._plan(tensors, sizes))
        outputs: list[Tensor] | None = slot[0] and slot[0](tensors)
        return outputs or self.in_pytorch(tensors, sizes)

    def _weights(self, tensors: Sequence[Tensor]) -> _Weights:
        """Return what plans know of these weights. Their forms are checked, as a user may skip Dynamo's guards."""
        if self._options.freeze:
            key = tuple(map(id, tensors))
            return self._frozen.get(key) or self._freeze(key, tensors)
        latest = self._latest
        if latest is None or not latest[0].check(*tensors):
            guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
            latest = self._latest = guards, self._by_forms(tuple(map(form_of, tensors)))
        return latest[1]

    def _freeze(self, key: tuple[int, ...], tensors: Sequence[Tensor]) -> _Weights:
        """Copy a model's weights. They are forgotten with the first of its tensors, before its identity is reused."""
        with outside_the_compiler():
            weights = _Weights([constant(tensor.detach()) for tensor in tensors])
        frozen = self._frozen
        weights.references = [weakref.ref(tensor, lambda _: frozen.pop(key, None)) for tensor in tensors]
        return frozen.setdefault(key, weights)

    def _plan(self, tensors: Sequence[Tensor], sizes: Sequence[int]) -> Plan | None:
        """Return None where these sizes meet a refusal that those of the first call did not."""
        try:
            desc = self.describe(tensors, sizes)
        except REFUSALS as refusal:
            if self._options.strict:
                raise
            warnings.warn(f"primdesc leaves a network of these sizes to eager PyTorch: {refusal}", stacklevel=1)
            return None
        arguments = tensors[: self._count] if self._options.freeze else tensors
        return _Launch(desc, list(map(form_of, arguments)), self.results(sizes), self.part.device)

    def results(self, sizes: Sequence[int]) -> list[Form]:
        """Return the forms of a call's results."""
        return [evaluated(node.meta["val"], sizes_from(self._symbols, sizes)) for node in self.part.outputs]

    def describe(self, tensors: Sequence[Tensor], sizes: Sequence[int], engine: Engine | None = None) -> NetworkDesc:
        """Return the descriptor for a call, by default on the engine of its device. It compiles nothing."""
        given = [*map(form_of, tensors[: self._count]), *self._weights(tensors[self._count :]).values]
        translation, inputs = Translation(sizes_from(self._symbols, sizes), self._math()), list[Node]()
        for node, value in zip(self.inputs, given, strict=True):
            if isinstance(value, Form):
                desc = MemoryDesc(value.shape, value.our_type) if _overlaps_itself(value) else value.desc
                inputs.append(input_node(f"src_{len(inputs)}", desc))
                value = traced_input(inputs[-1], not value.shape)
            translation[node] = value
        with outside_the_compiler():
            translation.extend(self.part.nodes)
        bounds.check_constants(translation.bounds)
        outputs = []
        for index, (node, form) in enumerate(zip(self.part.outputs, self.results(sizes), strict=True)):
            outputs.append(output_node(f"dst_{index}", translation[node].node, form.desc))
        outputs += bounds.verdict_outputs(translation.bounds)
        device = self.part.device
        engine = engine or (Engine("gpu", device.index) if device.type == "cuda" else Engine("cpu"))
        return NetworkDesc(engine, Network(inputs, outputs), attr=Attr(scratchpad="user"))

    def in_pytorch(self, tensors: Sequence[Tensor], sizes: Sequence[int]) -> list[Tensor]:
        """Compute the results with PyTorch's own operators."""
        values, known = dict(zip(self.inputs, tensors, strict=True)), sizes_from(self._symbols, sizes)
        for node in self.part.nodes:
            args, kwargs = map_arg(
                (node.args, node.kwargs), lambda x: values[x] if x in values else evaluated(x.meta["val"], known)
            )
            result = IN_PYTORCH.get(node.target, node.target)(*args, **kwargs)
            form = evaluated(node.meta["val"], known)
            is_as_traced = not isinstance(form, Form) or form.strides == result.stride() or 0 in form.strides
            values[node] = result if is_as_traced else form.empty().copy_(result)
        return [values[node] for node in self.part.outputs]


def _overlaps_itself(form: Form) -> bool:
    """Return whether no descriptor can state the tensor, as for the windows of `unfold`. It is then copied."""
    try:
        MemoryDesc(form.shape, form.our_type, strides=form.strides)
    except InvalidArgumentError:
        return 0 not in form.shape
    return False


class _Launch:
    """A network for tensors of one form. A call allocates the results and launches, and checks no form again."""

    def __init__(self, desc: NetworkDesc, inputs: Sequence[Form], results: Sequence[Form], device: Any) -> None:
        library = LIBRARIES[torch.Tensor]
        assert library
        self._execute, self._stream = Primitive(desc).execute_unchecked, library.streams(desc.engine)
        self._allocators = [form.empty for form in results]
        self._has_verdict = len(desc.network.outputs) > len(results)
        if self._has_verdict:
            self._allocators.append(Form((1,), (1,), torch.uint8, device).empty)
        if "scratchpad" in desc.arguments:
            self._allocators.append(library.allocator(desc.scratchpad_desc, desc.engine))
        self._inputs, self._results = slice(len(inputs)), slice(len(results))
        self._copies: dict[int, Callable[[Tensor], Tensor]] = {}
        for index, form in enumerate(inputs):
            if form.device != device:  # a number on the host, which a CUDA graph captures as eager PyTorch's does
                self._copies[index] = lambda x: torch.full((), x.item(), dtype=x.dtype, device=device)
            elif _overlaps_itself(form):
                self._copies[index] = operator.methodcaller("contiguous")

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arguments = list(tensors[self._inputs])
        for index, copy in self._copies.items():
            arguments[index] = copy(arguments[index])
        new = [allocate() for allocate in self._allocators]
        self._execute(self._stream(), tuple(map(torch.Tensor.data_ptr, arguments + new)))
        if self._has_verdict:
            bounds.assert_in_range(new[self._results.stop])
        return new[self._results]
