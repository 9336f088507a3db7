"""From ATen's nodes to traced values: by the table, and for the long tail by PyTorch's own decompositions."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check_implemented
from primdesc.network.traced import Traced
from primdesc.torch.backend.operators import Call, row_for
from primdesc.torch.backend.operators.table import Bounds, literal
from primdesc.torch.backend.values import Form, FxNode, Sizes, evaluated, holds_tensors

REFUSALS = (InvalidArgumentError, UnimplementedError)
STRICT_MATH = ("strict", "strict")

_MISSING = "primdesc has no such operation"
_signature = functools.cache(inspect.signature)


def allowed_math() -> tuple[str, str]:
    """Return the `fpmath` that PyTorch's switches now allow a GPU, for convolution and for matmul."""
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return STRICT_MATH
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    for_convolution = cudnn.enabled and cudnn.conv.fp32_precision == "tf32"
    return "tf32" if for_convolution else "strict", "tf32" if matmul.fp32_precision == "tf32" else "strict"


@contextlib.contextmanager
def outside_the_compiler() -> Iterator[None]:
    """Keep the caller's tracers, fake tensors and autocast from seeing what the block does with PyTorch."""
    with torch._guards.tracing(None), _disable_current_modes(), torch._C._DisableAutocast(), torch.no_grad():
        yield


class Translation(dict[FxNode, Any]):
    """The traced value of each node so far, for one set of sizes. An operator with several results has a list.

    `bounds` has what the operators so far demand of their indices.
    """

    def __init__(self, sizes: Sizes, math: tuple[str, str] = STRICT_MATH, within: Sequence[Any] = ()) -> None:
        self._sizes, self._math = sizes, math
        self._within = within  # the operators whose decompositions this is a part of
        self.bounds: list[Bounds] = []

    def extend(self, nodes: Iterable[FxNode]) -> None:
        """Translate nodes whose tensors are already here, or raise one of `REFUSALS`."""
        for node in nodes:
            self[node] = self._value_of(node)

    def _value_of(self, node: FxNode) -> Any:
        if node.target is operator.getitem:
            return self[node.args[0]][node.args[1]]
        check_implemented(isinstance(node.target, torch._ops.OpOverload), "it is no operator of ATen")
        check_implemented(holds_tensors(node), "it gives no tensor")
        check_implemented(not node.target._schema.is_mutable, "it writes to a tensor")
        result = evaluated(node.meta["val"], self._sizes)
        if isinstance(result, Form):
            return self._results(node, [result])[0]
        return self._results(node, result[: 1 + max((user.args[1] for user in node.users), default=0)])

    def _results(self, node: FxNode, forms: Sequence[Form | None]) -> list[Traced | None]:
        """Return the node's first results, in these forms."""
        if all(form and 0 in form.shape for form in forms):
            values: Iterable[Any] = ()
        elif node.target is torch.ops.aten.as_strided.default:
            values = [self._restrided(node)]
        else:
            try:
                values = self._by_row(node, forms)
            except REFUSALS as refusal:
                try:
                    values = self._by_decomposition(node)
                except REFUSALS as later:
                    raise refusal if row_for(node.target) else later from None
        padded = itertools.chain(values, itertools.repeat(None))
        return [_in_form(value, form) if form else None for form, value in zip(forms, padded, strict=False)]

    def _by_row(self, node: FxNode, forms: Sequence[Form | None]) -> list[Traced]:
        function, first = row_for(node.target), forms[0]
        if function is None or first is None:
            raise UnimplementedError(_MISSING)
        call = Call(first.shape, first.our_type, *self._math, self.bounds)
        args, kwargs = map_arg((node.args, node.kwargs), self._argument)
        try:
            bound = _signature(function).bind(call, *args, **kwargs)
        except TypeError as mismatch:
            raise UnimplementedError(f"primdesc lacks this overload: {mismatch}") from None
        result = function(*bound.args, **bound.kwargs)
        return [result] if isinstance(result, Traced) else list(itertools.islice(result, len(forms)))

    def _argument(self, node: FxNode) -> Any:
        if holds_tensors(node):
            return self[node]
        check_implemented("val" in node.meta, "an argument is neither a tensor nor a number")
        return evaluated(node.meta["val"], self._sizes)

    def _by_decomposition(self, node: FxNode) -> list[Traced]:
        is_known = node.target in decomposition_table and node.target not in self._within
        check_implemented(is_known, _MISSING)
        sources: list[FxNode] = []

        def described(source: FxNode) -> Any:
            sources.extend([source] * holds_tensors(source))
            return evaluated(source.meta.get("val"), self._sizes)

        arguments = map_arg((node.args, node.kwargs), described)
        graph = _decomposed(node.target, _Arguments(arguments, repr(arguments)))
        inner = Translation({}, self._math, (*self._within, node.target))
        inner.update(zip(graph.find_nodes(op="placeholder"), map(self.__getitem__, sources), strict=True))
        check_implemented(not graph.find_nodes(op="get_attr"), "its decomposition holds a tensor")
        inner.extend(each for each in graph.nodes if each.op == "call_function")
        self.bounds += inner.bounds
        return [inner.get(each) for each in graph.output_node().args[0]]  # type: ignore[misc]

    def _restrided(self, node: FxNode) -> Any:
        """Take the `as_strided` with which pooling marks a single pixel as channels last. It moves no element."""
        source = node.args[0]
        values = source.meta["val"], node.meta["val"]
        old, new = evaluated(values, self._sizes)
        offsets = evaluated([value.storage_offset() for value in values], self._sizes)
        check_implemented(old.desc == new.desc and offsets[0] == offsets[1], "it gives elements other indices")
        return self[source]


def _in_form(value: Traced | None, form: Form) -> Traced:
    if 0 in form.shape:
        return literal(np.empty(form.shape), form.our_type)
    if value is None:
        raise UnimplementedError("primdesc gives only its first result, and another is used")
    value = value if value.node.dtype == form.our_type else value.astype(form.our_type)
    return value if value.shape == form.shape else value.reshape(form.shape)


@dataclasses.dataclass(frozen=True)
class _Arguments:
    """An operator's args and kwargs, with a `Form` for each tensor. As a key they are text, in which 1.0 is not 1."""

    values: Any = dataclasses.field(compare=False)
    text: str


@functools.lru_cache(maxsize=1024)
def _decomposed(target: Any, arguments: _Arguments) -> Any:
    """Return the graph of an operator's decomposition, whose inputs are the tensors among the arguments, in order."""
    leaves, spec = pytree.tree_flatten(arguments.values, lambda value: isinstance(value, Form))

    def decompose(*tensors: Any) -> Any:
        given = iter(tensors)
        args, kwargs = pytree.tree_unflatten([next(given) if isinstance(x, Form) else x for x in leaves], spec)
        result = decomposition_table[target](*args, **kwargs)
        check_implemented(result is not NotImplemented, _MISSING)
        return pytree.tree_leaves(result)

    try:
        with FakeTensorMode():
            graph = make_fx(decompose)(*(leaf.empty() for leaf in leaves if isinstance(leaf, Form))).graph
    except Exception as failure:  # PyTorch has no one error for a decomposition that needs the elements, say
        raise UnimplementedError(_MISSING) from failure
    graph.eliminate_dead_code()
    return graph
