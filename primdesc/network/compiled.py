"""`compile`: a function on arrays that runs as one network."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import show
from primdesc.calls.arrays import settled
from primdesc.calls.cache import CallCache, Site
from primdesc.calls.libraries import LIBRARIES, Array, known
from primdesc.network.desc import NetworkDesc
from primdesc.network.traced import Traced
from primdesc.network.tracing import input_node, is_array, network_of, traced_input

_REMEMBERED_SHAPES = 64
_REMEMBERED_LAYOUTS = 8  # for each set of shapes


def compile(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` as one that runs as a fused network, on any arrays that `functional` takes.

    The arguments and the result may hold arrays in tuples, lists and dicts. Arrays are read on every call. It traces
    again for new shapes, layouts or types, and for new values of its other arguments, which must be hashable.
    """
    check(callable(function), f"function is {show(function)}; expected one to call")

    @functools.lru_cache(_REMEMBERED_SHAPES)
    def specialized(skeleton: Hashable, form: tuple[Any, ...]) -> tuple[_Recipe, CallCache]:
        return _Recipe(function, skeleton, form), CallCache(_REMEMBERED_LAYOUTS)

    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        given: list[Array] = []
        skeleton = _skeleton((args, kwargs), given)
        if not given:  # it is called inside another traced function
            return function(*args, **kwargs)
        arrays = [known(array, "an argument")[0] for array in given]
        _check_untracked(arrays)
        form = tuple([(array.shape, array.dtype) for array in arrays])
        recipe, calls = specialized(skeleton, form)
        return recipe.run(calls, arrays, given)

    return compiled


class _Recipe:
    """It traces the function for arrays of certain shapes and types, and for certain values of its other arguments."""

    def __init__(self, function: Callable[..., Any], skeleton: Hashable, form: tuple[Any, ...]) -> None:
        self._function, self._skeleton = function, skeleton
        self._is_scalar = {f"array_{index}": not len(shape) for index, (shape, _) in enumerate(form)}

    def run(self, calls: CallCache, arrays: list[Array], given: list[Array]) -> Any:
        """Return the function's result. `calls` refers to this, so to keep it here would delay freeing the weights."""
        outputs = calls.run(self, (), dict(zip(self._is_scalar, arrays, strict=True)))
        results = [outputs[name].reshape(()) if is_scalar else outputs[name] for name, is_scalar in self._outputs]
        settled(results[0], *given)
        return _filled(self._results, iter(results))

    def __call__(self, site: Site) -> NetworkDesc:
        nodes = [input_node(name, desc) for name, desc in site.tensors.items()]
        args, kwargs = _filled(self._skeleton, map(traced_input, nodes, self._is_scalar.values()))
        values: list[Traced] = []
        self._results = _skeleton(self._function(*args, **kwargs), values, Traced)
        results = {f"dst_{index}": value for index, value in enumerate(values)}
        self._outputs = [(name, not value.shape) for name, value in results.items()]
        return NetworkDesc(site.engine, network_of(nodes, results), attr=site.attr())


class _Container(NamedTuple):
    """A tuple, a list or a dict of a skeleton."""

    kind: Any
    keys: tuple[Hashable, ...]
    items: tuple[Hashable, ...]


class _Static:
    """A value of a skeleton that is no array. Numbers that are equal but spelled otherwise, as 1 and 1.0, differ."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = type(value), _identity_of(value)
        try:
            self._hash = hash(self._key)
        except TypeError:
            raise InvalidArgumentError(
                f"an argument or a result is {show(value)}; expected an array, a hashable value, or a tuple, a list or "
                "a dict of those"
            ) from None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key


def _identity_of(value: Any) -> Any:
    if isinstance(value, Traced):
        return value.node, value.shape
    return np.asarray(value).tobytes() if isinstance(value, float | np.number) else value  # -0 is not 0, NaN is NaN


def _skeleton(value: Any, arrays: list[Any], leaf: type | tuple[()] = ()) -> Hashable:
    """Return nested containers with None for each array, or each `leaf`, which is added to `arrays`."""
    if isinstance(value, leaf) or (not isinstance(value, Traced) and (LIBRARIES[type(value)] or is_array(value))):
        arrays.append(value)
        return None
    if not isinstance(value, tuple | list | dict):
        return _Static(value)
    keys, items = (tuple(value), value.values()) if isinstance(value, dict) else ((), value)
    return _Container(type(value), keys, tuple([_skeleton(item, arrays, leaf) for item in items]))


def _filled(skeleton: Any, arrays: Iterator[Any]) -> Any:
    """Return the containers of a skeleton again, around these arrays."""
    if not isinstance(skeleton, _Container):
        return next(arrays) if skeleton is None else skeleton.value
    items = [_filled(item, arrays) for item in skeleton.items]
    if issubclass(skeleton.kind, dict):
        return dict(zip(skeleton.keys, items, strict=True))
    return getattr(skeleton.kind, "_make", skeleton.kind)(items)


def _check_untracked(arrays: list[Array]) -> None:
    for library in {LIBRARIES[type(array)] for array in arrays}:
        if library and library.is_tracked(*[array for array in arrays if LIBRARIES[type(array)] is library]):
            raise InvalidArgumentError(
                "a tensor requires a gradient, or autocast or a transform is on, and a compiled function takes part in "
                'none of those; expected torch.no_grad(), or else torch.compile(function, backend="primdesc")'
            )
