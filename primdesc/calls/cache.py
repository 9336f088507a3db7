"""`run`: from a recipe and arrays to a launch, through a cache of primitives that is keyed by the form of the call."""

import contextlib
import contextvars
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

from primdesc.base.errors import InvalidArgumentError, allocating, check, translate_exhaustion
from primdesc.base.values import is_sequence, show
from primdesc.calls.arrays import finish, output_memory, usable
from primdesc.calls.libraries import LIBRARIES, Array, Jax, Symbolic, known, library_of, type_name
from primdesc.core.attributes import Attr
from primdesc.core.compiling import compiling
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.core.fingerprints import READERS
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine
from primdesc.memory.memory import Memory

T = TypeVar("T")
Arrays: TypeAlias = dict[str, Array]  # by the names of a primitive's arguments

CALLERS_NAMES = {"src": "input", "weights": "weight", "dst": "out"}
_rehearsed: contextvars.ContextVar[list[PrimitiveDesc] | None] = contextvars.ContextVar("rehearsed", default=None)


class Site(NamedTuple):
    """What a recipe learns of a call beside its options."""

    engine: Engine
    scratchpad: str
    tensors: Mapping[str, Any]  # the `MemoryDesc` of each array that was given, with `out=` as dst

    def attr(self, **attributes: Any) -> Attr:
        """Return these attributes with the scratchpad mode that suits the array library."""
        return Attr(scratchpad=self.scratchpad, **attributes)


# `recipe(site, *options)` checks the options and describes the primitive. It runs once for each form of a call.
# The outputs that it adds to `site.tensors` must be dense, with no blocks.
Recipe: TypeAlias = Callable[..., PrimitiveDesc]


class CallCache:
    """The primitives of the `size` forms of call that were made last."""

    def __init__(self, size: int) -> None:
        # A slot is a list, which takes the call once it is made. Making it takes the arrays, which are no key.
        self._slot: Any = functools.lru_cache(size)(lambda *form: [])

    def clear(self) -> None:
        """Forget them all."""
        self._slot.cache_clear()

    def run(self, recipe: Recipe, options: tuple[Any, ...], inputs: Arrays, out: Array = None) -> Arrays:
        """Run the primitive that `recipe` describes, and return its outputs by name.

        The first input gives the device and the library, and the others may be None. `out` is written as dst.
        """
        arrays = inputs.values() if out is None else (*inputs.values(), out)
        forms, addresses, _ = zip(*[READERS[type(array)](array) for array in arrays], strict=True)
        try:
            slot: list[_Call] = self._slot(recipe, options, forms, out is None)
        except TypeError:  # an option is a list
            return self.run(recipe, _frozen(options), inputs, out)
        if slot and not any(map(operator.mod, addresses, slot[0].alignments)):
            return slot[0].launch(inputs, out, addresses)

        for array in arrays:
            if isinstance(array, Symbolic):
                return array.record(lambda site: recipe(site, *options), inputs, out)
        given = {name: array for name, array in inputs.items() if array is not None}
        ready = {name: usable(array, CALLERS_NAMES.get(name, name)) for name, array in given.items()}
        if all(ready[name] is array for name, array in given.items()):
            try:
                call = _Call(recipe, options, inputs, out)
            except InvalidArgumentError:  # an operation that refuses bool reads it as f64
                bools = {name: array for name, array in given.items() if type_name(array.dtype) == "bool"}
                if not bools:
                    raise
                floats = {name: library_of(array).copy(array, "float64") for name, array in bools.items()}
                return self.run(recipe, options, inputs | floats, out)
            if (rehearsed := _rehearsed.get()) is not None:
                rehearsed.append(call.desc)
                return call.zeros()
            call.primitive = Primitive(call.desc)
            slot[:] = [call]
            return call.launch(inputs, out, addresses)

        outputs = self.run(recipe, options, inputs | ready, out)
        if any(isinstance(LIBRARIES[type(array)], Jax) for array in given.values()):
            finish(next(iter(outputs.values())))  # JAX knows nothing of our stream
        first, library = known(next(iter(given.values())), "input")
        if isinstance(library, Jax) and out is None:
            return {name: library.take(output, first) for name, output in outputs.items()}
        return outputs


_functions = CallCache(4096)
run = _functions.run


class _Call:
    """A primitive for arrays of one form. Its hot path allocates the outputs and launches, and checks nothing again."""

    primitive: Primitive

    def __init__(self, recipe: Recipe, options: tuple[Any, ...], inputs: Arrays, out: Array) -> None:
        library = library_of(next(iter(inputs.values())))
        memories = {name: Memory.wrap(array) for name, array in inputs.items() if array is not None}
        engine = next(iter(memories.values())).engine
        if out is not None:
            memories["dst"] = output_memory(out)
        for name, memory in memories.items():
            shown = CALLERS_NAMES.get(name, name)
            check(memory.engine == engine, f"{shown} is on {memory.engine}; expected it where the input is, {engine}")
        tensors = {name: memory.desc for name, memory in memories.items()}
        self.desc = recipe(Site(engine, library.scratchpad, tensors), *options)

        arguments = self.desc.arguments
        new = {name: desc for name, desc in arguments.items() if name not in tensors}
        self._allocators = {name: library.allocator(desc, engine) for name, desc in new.items()}
        self._stream, self._address = library.streams(engine), library.address
        # A launch has the addresses of the inputs, then that of `out`, then those of the new arrays.
        names = list(inputs) if out is None else [*inputs, "dst"]
        self.alignments = [tensors[name].dtype.itemsize if name in tensors else 1 for name in names]
        self._spans = [(i, tensors[name].span_bytes) for i, name in enumerate(names) if name in tensors]
        positions = {name: i for i, name in enumerate([*names, *new])}
        self._in_order = operator.itemgetter(*[positions[name] for name in arguments])

    def launch(self, inputs: Arrays, out: Array, addresses: tuple[int, ...]) -> Arrays:
        try:
            outputs = {name: allocate() for name, allocate in self._allocators.items()}
        except Exception as error:
            translate_exhaustion(error)
            raise
        addresses = (*addresses, *map(self._address, outputs.values()))
        if out is not None:
            library_of(out).will_write(out)
            outputs["dst"] = out
        if out is not None and self._out_meets_an_input(addresses):  # in place, a neighbouring slice, or invalid
            given = {name: array for name, array in inputs.items() if array is not None}
            self.primitive.execute(self._stream(), **given, **outputs)
        else:
            self.primitive.execute_unchecked(self._stream(), self._in_order(addresses))
        outputs.pop("scratchpad", None)
        return outputs

    def _out_meets_an_input(self, addresses: tuple[int, ...]) -> bool:
        *inputs, (last, written) = self._spans
        return any(-nbytes < addresses[i] - addresses[last] < written for i, nbytes in inputs)

    @allocating()
    def zeros(self) -> Arrays:
        outputs = {name: allocate() for name, allocate in self._allocators.items() if name != "scratchpad"}
        for output in outputs.values():
            output[...] = 0
        return outputs


def memoized(function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)`, from the cache if the arguments can be its key."""
    try:
        result: T = _result(function, *arguments)
    except TypeError:  # an argument is a list
        return function(*arguments)
    return result


@functools.lru_cache(maxsize=4096, typed=True)
def _result(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def clear_cache() -> None:
    """Forget the primitives behind the functions, so that later calls see what `primdesc.tune` has found since."""
    _functions.clear()
    _result.cache_clear()


@contextlib.contextmanager
def rehearsal() -> Iterator[None]:
    """Make the block's new calls only plan, and give zeros. At its end their kernels are compiled, on every core."""
    descs: list[PrimitiveDesc] = []
    token = _rehearsed.set(descs)
    try:
        yield
    finally:
        _rehearsed.reset(token)
    with compiling(descs):
        pass


def _frozen(value: Any) -> Any:
    """Return `value` with tuples for its lists and arrays, so that it can be a key."""
    if is_sequence(value):
        return tuple(map(_frozen, value))
    try:
        hash(value)
    except TypeError:
        raise InvalidArgumentError(f"an option is {show(value)}; expected a number, a name or a tuple") from None
    return value
