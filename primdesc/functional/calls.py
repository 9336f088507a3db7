"""The cache behind the functions: from the form of a call to its primitive, and to the arrays that it must allocate."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import primdesc as dnn
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import is_sequence, show
from primdesc.core.fingerprints import READERS
from primdesc.core.timing import compiling
from primdesc.functional.arrays import finish, output_memory, usable
from primdesc.functional.libraries import LIBRARIES, Array, Jax, Library, known
from primdesc.memory import exhaustion

_CAPACITY = 4096
_CALLERS_NAMES = {"src": "input", "weights": "weight"}


class Site(NamedTuple):
    """What a recipe learns of a call beside its options."""

    engine: dnn.Engine
    scratchpad: str
    tensors: Mapping[str, Any]  # the `MemoryDesc` of each array that was given, `out` as dst

    def attr(self, **attributes: Any) -> dnn.Attr:
        """These attributes, and the scratchpad mode that suits the array library."""
        return dnn.Attr(scratchpad=self.scratchpad, **attributes)


# Of a `Site` and the options. Outputs that were not given must be dense, and have no blocks.
Recipe: TypeAlias = Callable[..., dnn.PrimitiveDesc]

_calls: dict[Hashable, _Call] = {}
_rehearsed: contextvars.ContextVar[list[dnn.PrimitiveDesc] | None] = contextvars.ContextVar("rehearsed", default=None)


def run(recipe: Recipe, options: tuple[Any, ...], out: Array = None, **inputs: Array) -> list[Array]:
    """Run the primitive that `recipe` describes, and return its outputs. The first input gives device and library."""
    arrays = (*inputs.values(), out)
    forms, addresses, _ = zip(*[READERS[type(array)](array) for array in arrays], strict=True)
    try:
        call = _calls.get((recipe, options, forms))
    except TypeError:
        return run(recipe, _frozen(options), out, **inputs)
    if call is not None and call.fits(addresses):
        return call(arrays, addresses)

    first = arrays[0]
    library, given = known(first, "input")[1], {name: array for name, array in inputs.items() if array is not None}
    ready = {name: usable(array, _CALLERS_NAMES.get(name, name)) for name, array in given.items()}
    if all(ready[name] is array for name, array in given.items()):
        call = _Call(recipe, options, library, inputs, out)
        if (rehearsed := _rehearsed.get()) is not None:
            rehearsed.append(call.desc)
            return call.zeros()
        call.build()
        if len(_calls) >= _CAPACITY:
            _calls.pop(next(iter(_calls.copy())), None)
        _calls[recipe, options, forms] = call
        return call(arrays, addresses)

    outputs = run(recipe, options, out, **{**inputs, **ready})
    if any(LIBRARIES[type(array)] is None or isinstance(LIBRARIES[type(array)], Jax) for array in given.values()):
        finish(outputs[0])  # their owners know nothing of our stream
    return [library.take(output, first) for output in outputs] if isinstance(library, Jax) and out is None else outputs


@functools.lru_cache(maxsize=256)
def blocked_reorder(engine: dnn.Engine, src: dnn.MemoryDesc, dst: dnn.MemoryDesc) -> dnn.Primitive:
    """Strides cannot state blocks, so such a call has no form that `run` could go by."""
    return dnn.Primitive(dnn.ReorderDesc(engine, src=src, dst=dst))


def clear_cache() -> None:
    """Forget the primitives behind the functions, so that later calls see what `dnn.tune` has found since."""
    _calls.clear()
    blocked_reorder.cache_clear()


@contextlib.contextmanager
def rehearsal() -> Iterator[None]:
    """In this block, new calls only plan, and give zeros. At its end their kernels are compiled, on every core."""
    descs: list[dnn.PrimitiveDesc] = []
    token = _rehearsed.set(descs)
    try:
        yield
    finally:
        _rehearsed.reset(token)
    with compiling(descs):
        pass


class _Call:
    """A primitive for arrays of one form. Its hot path allocates the outputs and launches, and checks nothing again."""

    def __init__(
        self, recipe: Recipe, options: tuple[Any, ...], library: Library, inputs: Mapping[str, Array], out: Array
    ) -> None:
        self._names = [*inputs, "" if out is None else "dst"]  # of the arrays of a call
        memories = {name: dnn.Memory.wrap(array) for name, array in inputs.items() if array is not None}
        engine = next(iter(memories.values())).engine
        if out is not None:
            memories["dst"] = output_memory(out)
        for name, memory in memories.items():
            shown = "out" if name == "dst" else _CALLERS_NAMES.get(name, name)
            check(memory.engine == engine, f"{shown} is on {memory.engine}; expected it where the input is, {engine}")
        tensors = {name: memory.desc for name, memory in memories.items()}
        self.desc = recipe(Site(engine, library.scratchpad, tensors), *options)

        arguments = self.desc.arguments
        new = [name for name in arguments if name not in tensors]  # the scratchpad is the last
        self._allocators = [library.allocator(arguments[name], engine) for name in new]
        self._outputs = len(new) - ("scratchpad" in new)
        self._new_names, self._stream, self._address = new, library.streams(engine), library.address
        places = {name: i for i, name in enumerate(self._names) if name in tensors}
        self._spans = [(i, tensors[name].dtype.itemsize, tensors[name].span_bytes) for name, i in places.items()]
        places.update({name: len(self._names) + i for i, name in enumerate(new)})
        self._in_order = operator.itemgetter(*[places[name] for name in arguments])

    def build(self) -> None:
        self._primitive = dnn.Primitive(self.desc)

    @exhaustion.allocating()
    def zeros(self) -> list[Array]:
        outputs = [allocate() for allocate in self._allocators[: self._outputs]]
        for output in outputs:
            output[...] = 0
        return outputs

    def fits(self, addresses: tuple[int, ...]) -> bool:
        return not [i for i, itemsize, _ in self._spans if addresses[i] % itemsize]

    def __call__(self, arrays: tuple[Array, ...], addresses: tuple[int, ...]) -> list[Array]:
        try:
            new, out = [allocate() for allocate in self._allocators], arrays[-1]
        except Exception as error:
            exhaustion.translate(error)
            raise
        if out is not None:
            known(out, "out")[1].will_write(out)
        if out is not None and self._out_meets_an_input(addresses):  # in place, a neighbouring slice, or invalid
            given = {name: array for name, array in zip(self._names, arrays, strict=True) if array is not None}
            self._primitive.execute(self._stream(), **given, **dict(zip(self._new_names, new, strict=True)))
        else:
            everything = (*addresses, *map(self._address, new))
            self._primitive.execute_unchecked(self._stream(), self._in_order(everything))
        del new[self._outputs :]
        return new if out is None else [out, *new]

    def _out_meets_an_input(self, addresses: tuple[int, ...]) -> bool:
        *inputs, (place, _, written) = self._spans
        return any(-nbytes < addresses[i] - addresses[place] < written for i, _, nbytes in inputs)


def _frozen(value: Any) -> Any:
    """With tuples for lists and arrays, so that it can be a key."""
    if is_sequence(value):
        return tuple(map(_frozen, value))
    try:
        hash(value)
    except TypeError:
        raise InvalidArgumentError(f"an option is {show(value)}; expected a number, a name or a tuple") from None
    return value
