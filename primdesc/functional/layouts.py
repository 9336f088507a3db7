"""`reorder`."""

from typing import Any

import primdesc as dnn
from primdesc.base.dtypes import BY_NUMPY_NAME
from primdesc.base.errors import check
from primdesc.base.values import as_instance, show
from primdesc.functional.arrays import finish, output_memory, usable
from primdesc.functional.calls import Site, blocked_reorder, run
from primdesc.functional.libraries import Array, Jax, Library, known, requested_type, type_name
from primdesc.memory.exhaustion import allocating
from primdesc.memory.unsigned import from_uint64

_TORCH_FORMATS = {"torch.contiguous_format": "abx", "torch.channels_last": "acdb", "torch.channels_last_3d": "acdeb"}


def reorder(
    input: Array, layout: Any = None, dtype: Any = None, *, source: dnn.MemoryDesc | None = None, out: Array = None
) -> Array:
    """A copy of `input` in another layout or type. It takes no part in PyTorch's autograd.

    `layout` is a tag, a dense `MemoryDesc` or a `torch.memory_format`. Without it the copy keeps the input's axis
    order, or takes that of `out`. The result has the input's shape, and the layout shows in its strides.

    Strides cannot state blocks, so such a result is row-major with the physical shape. `source=` describes such an
    input.
    """
    input, library = known(input, "input")
    check(
        not (getattr(input, "requires_grad", False) and library.is_tracked(input)),
        "input requires a gradient, which reorder does not pass on; expected input.detach(), or Tensor.to",
    )
    check(
        library.is_plain(), "reorder is called under a PyTorch transform or tracer, which cannot see it; use Tensor.to"
    )
    check(
        type_name(input.dtype) in BY_NUMPY_NAME
        or dtype is not None
        or out is not None
        or isinstance(layout, dnn.MemoryDesc),
        f"input holds {input.dtype}; expected one of primdesc's types, or a dtype to convert it to",
    )
    if type_name(input.dtype) == "uint64":
        with allocating():
            input, library = known(from_uint64(input, _target_type(layout, dtype, out), "input"), "input")
    if source is None and not _is_blocked(layout):
        if isinstance(library, Jax) and out is None:  # its arrays have no strides
            _target(dnn.MemoryDesc(input.shape or (1,), "u8"), layout, None)
            dtype, layout = getattr(layout, "dtype", None) if dtype is None else dtype, None
        result = run(_describe, (layout, dtype), out, src=input)[0]
        return result if input.ndim or out is not None else result.reshape(())
    return _reorder_blocks(input, library, layout, dtype, source, out)


@allocating()
def _reorder_blocks(
    input: Array, library: Library, layout: Any, dtype: Any, source: dnn.MemoryDesc | None, out: Array
) -> Array:
    array = usable(input, "input")
    own = known(array, "input")[1]
    src = dnn.Memory.wrap(array)
    if source is not None:
        as_instance(source, "source", dnn.MemoryDesc).require_layout("source")
        check(source.dtype == src.desc.dtype, f"source is {source}; expected the type of the input, {array.dtype}")
        src = dnn.Memory(source, src.engine, own.contiguous(array))
    target = _target(dnn.MemoryDesc(src.desc.dims, src.desc.dtype), "abx" if layout is None else layout, dtype)
    shaped = dnn.MemoryDesc(dnn.layouts.physical_shape(target), target.dtype) if _is_blocked(target) else target
    result = own.allocator(shaped, src.engine)() if out is None else out
    dst = output_memory(result)
    if _is_blocked(target):
        check(dst.desc == shaped, f"out is {dst.desc}; expected {shaped}, the physical shape of {target}")
        dst = dnn.Memory(target, dst.engine, result)
    elif out is not None:
        _check_agrees(dst.desc, layout, dtype)
    if out is not None:
        known(out, "out")[1].will_write(out)
    blocked_reorder(src.engine, src.desc, dst.desc).execute(own.streams(src.engine)(), src=src, dst=dst)
    if isinstance(library, Jax):
        finish(result)
        return library.take(own.contiguous(result), input) if out is None else out
    return result


def _is_blocked(layout: object) -> bool:
    if isinstance(layout, dnn.MemoryDesc):
        return bool(layout.inner_blocks or layout.leading_block)
    return isinstance(layout, str) and any(map(str.isdigit, layout))


def _target_type(layout: Any, dtype: Any, out: Array) -> dnn.DataType:
    if dtype is not None:
        return requested_type(dtype)
    return (layout if out is None else output_memory(out).desc).dtype


def _target(src: dnn.MemoryDesc, layout: Any, dtype: Any) -> dnn.MemoryDesc:
    wanted = None if dtype is None else requested_type(dtype)
    if layout is None:
        return src.like(dtype=wanted)
    if isinstance(layout, dnn.MemoryDesc):
        check(layout.dims == src.dims and layout.tag, f"layout is {layout}; expected a dense one of dims {src.dims}")
        return layout.like(dtype=wanted)
    tag = layout if isinstance(layout, str) else _TORCH_FORMATS.get(str(layout))
    check(tag not in (None, "any", "undef"), f"layout is {show(layout)}; expected a tag such as nhwc, or a MemoryDesc")
    return dnn.MemoryDesc(src.dims, wanted or src.dtype, "a" if (tag, src.ndims) == ("abx", 1) else tag)


def _check_agrees(out: dnn.MemoryDesc, layout: Any, dtype: Any) -> None:
    target = _target(out, layout, dtype)
    fits = target == out if layout is not None else target.dtype == out.dtype
    check(fits, f"out is {out}; expected {target}, from layout and dtype")


def _describe(site: Site, layout: Any, dtype: Any) -> dnn.PrimitiveDesc:
    src, out = site.tensors["src"], site.tensors.get("dst")
    if out is not None:
        _check_agrees(out, layout, dtype)
    return dnn.ReorderDesc(site.engine, src=src, dst=out or _target(src, layout, dtype))
