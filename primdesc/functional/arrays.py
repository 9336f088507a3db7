"""Making the caller's arrays into arguments of a primitive, and choosing the layout of a result."""

from collections.abc import Sequence
from typing import Any

import primdesc as dnn
from primdesc.base.dtypes import BY_NUMPY_NAME
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.core.fingerprints import READERS
from primdesc.functional.libraries import LIBRARIES, Array, Jax, known, type_name
from primdesc.memory.exchange import view_of
from primdesc.memory.exhaustion import allocating


@allocating()
def usable(value: object, name: str) -> Array:
    """`value`, or a view or a copy that a `MemoryDesc` can state. Other real types, such as bool, become f64."""
    array, library = known(value, name)
    if isinstance(library, Jax):
        return usable(library.lend(array, name), name)
    held = type_name(array.dtype)
    check(
        held in BY_NUMPY_NAME or held.startswith(("bool", "int", "uint", "float")),
        f"{name} holds {array.dtype}; expected real numbers",
    )
    if library.xp.__name__ == "torch":
        array = array.resolve_neg() if array.is_neg() else array
        view_of(array, name)  # a copy is no cure for a tensor that is sparse, or whose elements are not there
        if not _has_form(array):
            array = array.as_subclass(library.xp.Tensor)
    try:
        dnn.Memory.of(array, name)
    except InvalidArgumentError:
        array = library.copy(array, BY_NUMPY_NAME.get(held, dnn.DataType.f64))
        dnn.Memory.of(array, name)
    return array


def _has_form(array: Array) -> bool:
    return READERS[type(array)](array)[0] is not None


def check_out(out: object) -> None:
    """Refuse an `out=` that is no array of a library whose arrays can be written."""
    if not (LIBRARIES[type(out)] and _has_form(out)):
        raise InvalidArgumentError(f"out is a {type(out).__name__}; expected a NumPy, CuPy or PyTorch array to write")


def output_memory(out: Array) -> dnn.Memory:
    """`out=`, which is never copied."""
    check_out(out)
    memory = dnn.Memory.of(out, "out")
    memory.check_writable("out")
    return memory


def finish(array: Array) -> None:
    """Wait for the current stream of the array's library and device."""
    known(array, "array")[1].streams(dnn.Memory.wrap(array).engine)().wait()


def into(out: Array, result: Array) -> Array:
    """The result of a call that PyTorch has seen, copied into `out=` if that is given. Indices may come with it."""
    if out is None:
        return result
    if isinstance(result, tuple):
        return into(out, result[0]), *result[1:]
    check(not result.requires_grad, "out is given; expected none where a tensor requires a gradient")
    library = known(result, "the result")[1]
    check(isinstance(out, library.xp.Tensor), f"out is a {type(out).__name__}; expected a torch.Tensor")
    check(out.shape == result.shape, f"out has shape {tuple(out.shape)}; expected {tuple(result.shape)}")
    check(
        library.xp.can_cast(result.dtype, out.dtype) and (out.is_floating_point() or out.dtype == result.dtype),
        f"out holds {out.dtype}; expected a type for {result.dtype}, since PyTorch makes this copy",
    )
    if out.requires_grad:
        library.will_write(out)
    return out.copy_(result)


def is_channels_last(shape: Sequence[Any], strides: Sequence[Any]) -> bool:
    """Whether the channels are the fastest axis. As in PyTorch, the stride of an axis of size 1 tells too."""
    return bool(0 < strides[1] < strides[-1] or (shape[1] == 1 and strides[1] == 1 and strides[0] > 1))


def result_tag(src: dnn.MemoryDesc) -> str:
    """The tag of a result in the memory format of `src`."""
    if src.dims[1] == 1 or max(src.dims[2:]) == 1:
        return "axb" if is_channels_last(src.dims, src.strides) and src.strides[0] != 0 else "abx"
    return str(src.like().tag)
