"""`Session`: a model that is open, and its primitives for the shapes that it has been run on."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from primdesc.base.dtypes import DataType
from primdesc.base.enums import FpMathMode
from primdesc.base.errors import InvalidArgumentError, allocating, check
from primdesc.base.values import as_choice, as_instance, as_ints, is_sequence, show
from primdesc.calls.arrays import usable
from primdesc.calls.libraries import LIBRARIES, Array, Jax, Library, known, library_of, requested_type, type_name
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine, Stream
from primdesc.ir.tensor import Ints
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.memory import Memory
from primdesc.network.desc import NetworkDesc
from primdesc.network.graph import Network
from primdesc.network.traced import Traced
from primdesc.network.tracing import input_node, network_of, traced_input
from primdesc.onnx.lowering import MAX_KNOWN_ELEMENTS, Lowering
from primdesc.onnx.model import Model, NodeArg
from primdesc.onnx.values import literal

_REMEMBERED_PLANS = 64


class _Form(NamedTuple):
    """All of an input that a network depends on. One that sets a shape has its `elements`."""

    shape: Ints
    desc: MemoryDesc
    elements: bytes | None = None


class _Plan(NamedTuple):
    """A primitive, with its argument for each input by the model's name, and the shape of each output."""

    primitive: Primitive
    inputs: Mapping[str, str]
    outputs: Sequence[tuple[str, MemoryDesc, Ints]]


class Session:
    """An ONNX model, from a path, bytes or a `ModelProto`. Opening it refuses all that primdesc lacks, in one message.

    `engine` is by default `Engine()`. `dtype="f16"` or `"bf16"` runs an f32 model in that type, with its inputs and
    outputs as declared. `fpmath="tf32"` lets f32 products use TF32. Several threads may run one session.
    """

    def __init__(self, model: Any, engine: Engine | None = None, dtype: Any = None, fpmath: str = "strict") -> None:
        self.engine = Engine() if engine is None else as_instance(engine, "engine", Engine)
        held = DataType.f32 if dtype is None else requested_type(dtype)
        check(held in ("f32", "f16", "bf16"), f"dtype is {show(dtype)}; expected f32, f16 or bf16")
        fpmath = as_choice(fpmath, "fpmath", list(FpMathMode))
        self._model = Model(model)
        self._lowering = Lowering(self._model, None if held == DataType.f32 else held, fpmath)
        self._outputs = tuple(each.name for each in self._model.outputs)
        # The cache does not refer to the session, so dropping that frees its memory at once.
        plan = functools.partial(_planned, self.engine, self._model, self._lowering)
        self._plan = functools.lru_cache(_REMEMBERED_PLANS)(plan)

    def get_inputs(self) -> list[NodeArg]:
        """Return the `name`, `type` and `shape` of each input that `run` needs."""
        return [each._replace(shape=list(each.shape)) for each in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        """Return the `name`, `type` and `shape` of each output."""
        return [each._replace(shape=list(each.shape)) for each in self._model.outputs]

    def network(self, shapes: Mapping[str, Any] | None = None) -> Network:
        """Return the model as a `Network`, for inputs of these shapes by name. One of a fixed shape may be left out.

        An array may stand for its shape and its layout, and an input that sets a shape needs one.
        """
        fixed = {each.name: each.shape for each in self._model.inputs if self._has_fixed_shape(each)}
        given = self._checked_names({**fixed, **as_instance({} if shapes is None else shapes, "shapes", Mapping)})  # type: ignore[type-abstract]
        forms = []
        for each in self._model.inputs:
            if each.name in self._model.settings or not isinstance(given[each.name], tuple | list):
                forms.append(self._fed(each, given[each.name])[0])
            else:
                shape = self._checked_shape(each, as_ints(given[each.name], f"the shape of {show(each.name)}", low=0))
                forms.append(_Form(shape, MemoryDesc(shape or (1,), self._model.types[each.name])))
        return _lowered(self._model, self._lowering, forms, self._outputs)[0]

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Array]) -> list[Array]:
        """Return the outputs with these names, or all for None, given an array for each input by name.

        The results are in the library of the feeds and on their device. Feeds that are not on the engine are copied.
        """
        feeds = self._checked_names(input_feed)
        fed = {each.name: self._fed(each, feeds[each.name]) for each in self._model.inputs}
        plan = self._plan(tuple([form for form, _, _ in fed.values()]), self._checked_outputs(output_names))

        # The results follow the first feed that is on the engine, or else the first of all.
        first = min(plan.inputs or fed, key=lambda name: fed[name][2].engine != self.engine, default=None)
        library, home = Library(np), Engine("cpu")
        if first is not None:
            library, home = library_of(fed[first][1]), fed[first][2].engine
        stream = library.streams(home)() if home == self.engine else Stream(self.engine)
        with allocating():
            results = [library.allocator(desc, home)() for _, desc, _ in plan.outputs]
        written = {name: Memory.wrap(result) for (name, _, _), result in zip(plan.outputs, results, strict=True)}
        self._execute(plan.primitive, stream, {plan.inputs[name]: fed[name][2] for name in plan.inputs}, written)

        kinds = {type(LIBRARIES[type(feeds[name])]) for name in plan.inputs if fed[name][2].engine == self.engine}
        if kinds - {type(library)}:  # a feed's library knows nothing of our stream
            stream.wait()
        results = [result.reshape(shape) for (_, _, shape), result in zip(plan.outputs, results, strict=True)]
        if first is not None and isinstance(theirs := LIBRARIES[type(feeds[first])], Jax):
            return [theirs.take(result, feeds[first]) for result in results]
        return results

    def _execute(
        self, primitive: Primitive, stream: Stream, inputs: Mapping[str, Memory], outputs: Mapping[str, Memory]
    ) -> None:
        """Run the primitive, on copies of the arguments that are on another device."""
        arguments = {**inputs, **outputs}
        away = [name for name, memory in arguments.items() if memory.engine != self.engine]
        copies = {name: Memory(primitive.desc.arg_desc(name), self.engine) for name in away}
        for name in inputs.keys() & copies.keys():
            copies[name].write(inputs[name])
        primitive.execute(stream, **(arguments | copies))
        for name in outputs.keys() & copies.keys():
            outputs[name].write(copies[name])

    def _fed(self, declared: NodeArg, feed: Any) -> tuple[_Form, Array, Memory]:
        """Return the form of a feed, and the feed as an array that a descriptor can state, with its memory."""
        name, dtype = f"the input {show(declared.name)}", self._model.types[declared.name]
        array = known(feed, name)[0]
        if (
            is_sequence(feed)
            and not isinstance(feed, np.ndarray)
            and np.can_cast(array.dtype, dtype.numpy, "same_kind")
        ):
            array = array.astype(dtype.numpy)
        if type_name(array.dtype) != dtype.numpy_name:
            raise InvalidArgumentError(f"{name} holds {type_name(array.dtype)}; expected {dtype.numpy_name}")
        shape, array = self._checked_shape(declared, tuple(array.shape)), usable(array, name)
        memory = Memory.of(array, name)
        if declared.name not in self._model.settings:
            return _Form(shape, memory.desc if memory.engine == self.engine else memory.desc.like()), array, memory
        check(
            memory.desc.dims[0] <= MAX_KNOWN_ELEMENTS, f"{name} has shape {shape}; expected a few, as it sets a shape"
        )
        return _Form(shape, MemoryDesc(memory.desc.dims, dtype), memory.read().tobytes()), array, memory

    def _has_fixed_shape(self, declared: NodeArg) -> bool:
        is_open = declared.name in self._model.unranked or declared.name in self._model.settings
        return not is_open and all(isinstance(dim, int) for dim in declared.shape)

    def _checked_shape(self, declared: NodeArg, shape: Ints) -> Ints:
        sizes = zip(declared.shape, shape, strict=False)
        fits = len(shape) == len(declared.shape) and all(dim == size for dim, size in sizes if isinstance(dim, int))
        if not fits and declared.name not in self._model.unranked:
            raise InvalidArgumentError(f"the input {show(declared.name)} has shape {shape}; expected {declared.shape}")
        return shape

    def _checked_names(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        names = [each.name for each in self._model.inputs]
        if not isinstance(given, Mapping) or given.keys() != set(names):
            found = show(list(given)) if isinstance(given, Mapping) else f"a {type(given).__name__}"
            raise InvalidArgumentError(f"the inputs are {found}; expected a dict with {show(names)}")
        return given

    def _checked_outputs(self, names: Sequence[str] | None) -> tuple[str, ...]:
        if names is not None and not (is_sequence(names) and all(name in self._outputs for name in names)):
            raise InvalidArgumentError(f"output_names is {show(names)}; expected None, or of {show(self._outputs)}")
        return tuple(names or self._outputs)


def _lowered(
    model: Model, lowering: Lowering, forms: Sequence[_Form], outputs: Sequence[str]
) -> tuple[Network, dict[str, str], list[Ints]]:
    """Return the network, its name for each of its inputs by the model's name, and the shape of each output."""
    given = {each.name: form for each, form in zip(model.inputs, forms, strict=True)}
    names = _argument_names([name for name, form in given.items() if form.elements is None])
    inputs = {
        name: traced_input(input_node(names[name], form.desc), not form.shape)
        if form.elements is None
        else literal(np.frombuffer(form.elements, form.desc.dtype.numpy).reshape(form.shape))
        for name, form in given.items()
    }
    values, results = lowering(inputs), {}
    for index, name in enumerate(outputs):
        value, declared = values[name], model.types[name]
        value = value if declared == DataType.undef else value.astype(declared)
        results[f"dst_{index}" if len(outputs) > 1 else "dst"] = Traced(value.node)
    return network_of([inputs[name].node for name in names], results), names, [values[name].shape for name in outputs]


def _argument_names(names: Sequence[str]) -> dict[str, str]:
    """Return the model's own names if `execute` can take them all, and else `input_0`, `input_1` and so on."""
    are_free = all(
        isinstance(name, str) and name.isidentifier() and not name.startswith(("dst", "self", "scratchpad", "stream"))
        for name in names
    )
    return {name: name if are_free else f"input_{index}" for index, name in enumerate(names)}


def _planned(engine: Engine, model: Model, lowering: Lowering, forms: Sequence[_Form], outputs: Sequence[str]) -> _Plan:
    network, inputs, shapes = _lowered(model, lowering, forms, outputs)
    desc = NetworkDesc(engine, network)
    names = (node.parameters["name"] for node in network.outputs)
    results = [(name, desc.arg_desc(name), shape) for name, shape in zip(names, shapes, strict=True)]
    return _Plan(Primitive(desc), inputs, results)
