"""The caller's arrays as the arguments of a primitive: inputs, `out=`, and the layout of a result."""

from collections.abc import Sequence

from primdesc.base.dtypes import BY_NUMPY_NAME
from primdesc.base.errors import InvalidArgumentError, allocating, check
from primdesc.calls.libraries import LIBRARIES, Array, Jax, Torch, known, library_of, type_name
from primdesc.core.fingerprints import READERS
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.exchange import view_of
from primdesc.memory.memory import Memory


@allocating()
def usable(value: object, name: str) -> Array:
    """Return `value`, or a view or a copy that a `MemoryDesc` can state. Real types that we lack become f64."""
    array, library = known(value, name)
    if isinstance(library, Jax):
        return usable(library.lend(array, name), name)
    held = type_name(array.dtype)
    check(
        held in BY_NUMPY_NAME or held.startswith(("int", "uint", "float")),
        f"{name} holds {array.dtype}; expected real numbers",
    )
    if isinstance(library, Torch):
        array = array.resolve_neg() if array.is_neg() else array
        view_of(array, name)  # a copy is no cure for a tensor that is sparse, or whose elements are not there
        if not _has_form(array):
            array = array.as_subclass(library.xp.Tensor)
    try:
        Memory.of(array, name)
    except InvalidArgumentError:
        array = library.copy(array, held if held in BY_NUMPY_NAME else "float64")
        Memory.of(array, name)
    return array


def _has_form(array: Array) -> bool:
    return READERS[type(array)](array)[0] is not None


def checked_out(out: Array) -> Array:
    """Return `out=`, which must be an array of a library whose arrays can be written."""
    if not (LIBRARIES[type(out)] and _has_form(out)):
        raise InvalidArgumentError(f"out is a {type(out).__name__}; expected a NumPy, CuPy or PyTorch array to write")
    return out


def batched_out(out: Array) -> Array:
    """Return `out=` with a batch axis, for an input that lacks one. None stays None."""
    return None if out is None else checked_out(out)[None]


def output_memory(out: Array) -> Memory:
    """Return the memory of `out=`, which is never copied."""
    memory = Memory.of(checked_out(out), "out")
    memory.check_writable("out")
    return memory


def finish(array: Array) -> None:
    """Wait for the current stream of the array's library and device."""
    library_of(array).streams(Memory.wrap(array).engine)().wait()


def settled(result: Array, *given: object) -> Array:
    """Return a call's result, after waiting for it if an array was of a library whose streams we cannot join."""
    for array in given:
        if array is not None and LIBRARIES[type(array)] is None:
            finish(result[0] if isinstance(result, tuple) else result)
            break
    return result


def into(out: Array, result: Array) -> Array:
    """Return the result of a call that PyTorch has seen, copied into `out=` if given. Indices may come with it."""
    if out is None:
        return result
    if isinstance(result, tuple):
        return into(out, result[0]), *result[1:]
    check(not result.requires_grad, "out is given; expected none where a tensor requires a gradient")
    library = library_of(result)
    check(isinstance(out, library.xp.Tensor), f"out is a {type(out).__name__}; expected a torch.Tensor")
    check(out.shape == result.shape, f"out has shape {tuple(out.shape)}; expected {tuple(result.shape)}")
    check(
        library.xp.can_cast(result.dtype, out.dtype) and (out.is_floating_point() or out.dtype == result.dtype),
        f"out holds {out.dtype}; expected a type for {result.dtype}, since PyTorch makes this copy",
    )
    if out.requires_grad:
        library.will_write(out)
    return out.copy_(result)


def check_gradients_reach(*operands: Array) -> None:
    """Refuse a tensor that requires a gradient among arrays of another library, whose result would drop it."""
    others = [each for each in operands if not isinstance(LIBRARIES[type(each)], Torch)]
    if others and any(library_of(each).is_tracked(each) for each in operands if getattr(each, "requires_grad", False)):
        kind = type(others[0]).__name__
        raise InvalidArgumentError(f"one operand requires a gradient, and another is a {kind}; expected only tensors")


def shaped(result: Array, inputs: dict[str, Array]) -> Array:
    """Return the result as a scalar if all the inputs are. A descriptor gives a scalar one axis."""
    return result if any(array is not None and array.ndim for array in inputs.values()) else result.reshape(())


def is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Return whether the channels are the fastest axis. As in PyTorch, the stride of an axis of size 1 tells too."""
    return bool(0 < strides[1] < strides[-1] or (shape[1] == 1 and strides[1] == 1 and strides[0] > 1))


def format_tag(channels_last: bool) -> str:
    """Return the tag of channels-last or of channels-first data, at any rank."""
    return "axb" if channels_last else "abx"


def result_tag(src: MemoryDesc) -> str:
    """Return the tag of a result in the memory format of `src`."""
    if src.dims[1] == 1 or max(src.dims[2:]) == 1:
        return format_tag(is_channels_last(src.dims, src.strides) and src.strides[0] != 0)
    return str(src.like().tag)
