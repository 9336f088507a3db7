"""Run an ONNX model on the arrays in .npy, .npz or .safetensors files."""

import argparse
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import primdesc as dnn
from primdesc.base.dtypes import Array
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.tables import table
from primdesc.base.values import show
from primdesc.files import formats
from primdesc.files.tensors import Header, Outgoing, Stored, spelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the model, its inputs, the output and the options of a session."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a .onnx file")
    add(
        "inputs",
        nargs="*",
        metavar="[NAME=]FILE",
        help="a .npy for each input, in the model's order or by name, or a .npz or .safetensors that names them",
    )
    add("-o", "--output", type=Path, metavar="OUT", help="the .npz, .safetensors or .npy to write (default: none)")
    add("--engine", choices=["cpu", "gpu"], help="default: the GPU, if there is one")
    add("--dtype", choices=["f32", "f16", "bf16"], help="the type in which to run an f32 model")
    add("--fpmath", choices=["strict", "tf32"], default="strict", help="the arithmetic of f32 products")


def run(options: argparse.Namespace) -> int:
    """Run the model once, write its outputs, and list them."""
    try:
        from primdesc.onnx import Session
    except ModuleNotFoundError as missing:
        raise dnn.Error(str(missing)) from None
    if options.output:
        formats.check_output(options.output)
    session = Session(options.model, dnn.Engine(options.engine), options.dtype, options.fpmath)
    results = session.run(None, _feeds(options.inputs, [each.name for each in session.get_inputs()]))
    outputs = dict(zip((each.name for each in session.get_outputs()), results, strict=True))
    if options.output:
        _save(options.output, outputs)
    print(table([(show(name), spelled(array.shape), str(array.dtype)) for name, array in outputs.items()], "<<<"))
    return 0


def _feeds(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """Return the arrays by the names of their inputs. A lone array with no such name is for the next input left."""
    feeds: dict[str, Array] = {}
    unnamed = []
    for argument in arguments:
        name, equals, path = argument.partition("=")
        is_named = equals and name in names
        arrays = _read(Path(path if is_named else argument))
        if len(arrays) == 1 and is_named:
            arrays = {name: arrays.popitem()[1]}
        elif len(arrays) == 1 and arrays.keys().isdisjoint(names):
            unnamed.append(arrays.popitem()[1])
        for twice in arrays.keys() & feeds.keys():
            raise InvalidArgumentError(f"the input {show(twice)} is given twice; expected once")
        feeds |= arrays
    left = [name for name in names if name not in feeds]
    count = len(feeds) + len(unnamed)
    check(len(unnamed) <= len(left), f"there are {count} arrays; expected one for each of {show(list(names))}")
    return feeds | dict(zip(left, unnamed, strict=False))


def _read(path: Path) -> dict[str, Array]:
    try:
        with formats.opened(path) as contents:
            return {tensor.header.name: _values(tensor) for tensor in contents.tensors}
    except InvalidArgumentError as failure:
        raise InvalidArgumentError(f"{path}: {failure}") from None


def _values(tensor: Stored) -> Array:
    name, shape, dtype, _, _ = tensor.header
    if not isinstance(dtype, np.dtype):
        raise InvalidArgumentError(f"{show(name)} holds {dtype}; expected a type that NumPy has")
    return next(tensor.values(math.prod(shape)), np.empty(0, dtype)).reshape(shape)


def _save(path: Path, outputs: Mapping[str, Array]) -> None:
    tensors = [Outgoing(Header.of(name, array.shape, array.dtype), [array.ravel()]) for name, array in outputs.items()]
    formats.check_storable(path, tensors)
    formats.save(path, tensors, {}, compressed=False)
