"""`reorder`, on the arrays of any library."""

from typing import Any

from primdesc.base.dtypes import BY_NUMPY_NAME, DataType
from primdesc.base.errors import allocating, check
from primdesc.base.values import as_instance, show
from primdesc.calls.arrays import finish, output_memory, settled, usable
from primdesc.calls.cache import Site, memoized, run
from primdesc.calls.libraries import Array, Jax, known, library_of, requested_type, type_name
from primdesc.core.primitive import Primitive
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc
from primdesc.memory.exchange import from_uint64
from primdesc.memory.memory import Memory
from primdesc.ops.reorder.desc import ReorderDesc

_TORCH_FORMATS = {"torch.contiguous_format": "abx", "torch.channels_last": "acdb", "torch.channels_last_3d": "acdeb"}


def reorder(
    input: Array, layout: Any = None, dtype: Any = None, *, source: MemoryDesc | None = None, out: Array = None
) -> Array:
    """Return a copy of `input` in another layout or type. It takes no part in PyTorch's autograd.

    `layout` is a tag, a dense `MemoryDesc` or a `torch.memory_format`. Without it the copy keeps the input's axis
    order, or takes that of `out`. The result has the input's shape, and the layout shows in its strides.

    Strides cannot state blocks, so such a result is row-major with the physical shape. `source=` describes such an
    input.
    """
    return settled(_reorder(input, layout, dtype, source, out), input)


def _reorder(input: Array, layout: Any, dtype: Any, source: MemoryDesc | None, out: Array) -> Array:
    input, library = known(input, "input")
    check(
        not (getattr(input, "requires_grad", False) and library.is_tracked(input)),
        "input requires a gradient, which reorder does not pass on; expected input.detach(), or Tensor.to",
    )
    check(
        library.is_plain(), "reorder is called under a PyTorch transform or tracer, which cannot see it; use Tensor.to"
    )
    if (held := type_name(input.dtype)) not in BY_NUMPY_NAME:
        target = _target_type(layout, dtype, out)
        check(target, f"input holds {input.dtype}; expected one of primdesc's types, or a dtype to convert it to")
        if held == "uint64":
            with allocating():
                input, library = known(from_uint64(input, target, "input"), "input")
    if source is not None or _is_blocked(layout):
        return _reorder_blocks(input, layout, dtype, source, out)
    if isinstance(library, Jax) and out is None:  # its arrays have no strides, so the layout is only checked
        _target(MemoryDesc(input.shape or (1,), "u8"), layout, None)
        layout, dtype = None, _target_type(layout, dtype, None)
    result = run(_describe, (layout, dtype), {"src": input}, out)["dst"]
    return result if input.ndim or out is not None else result.reshape(())


def _describe(site: Site, layout: Any, dtype: Any) -> ReorderDesc:
    src, out = site.tensors["src"], site.tensors.get("dst")
    if out is not None:
        _check_agrees(out, layout, dtype)
    return ReorderDesc(site.engine, src=src, dst=out or _target(src, layout, dtype))


@allocating()
def _reorder_blocks(input: Array, layout: Any, dtype: Any, source: MemoryDesc | None, out: Array) -> Array:
    """Reorder from or to a layout that an array's strides cannot state, and so `run` cannot see."""
    array = usable(input, "input")
    library, src = library_of(array), Memory.wrap(array)
    if source is not None:
        as_instance(source, "source", MemoryDesc).require_layout("source")
        check(source.dtype == src.desc.dtype, f"source is {source}; expected the type of the input, {array.dtype}")
        src = Memory(source, src.engine, library.contiguous(array))
    target = _target(MemoryDesc(src.desc.dims, src.desc.dtype), "abx" if layout is None else layout, dtype)
    shaped = _physical(target) if _is_blocked(target) else target
    result = library.allocator(shaped, src.engine)() if out is None else out
    dst = output_memory(result)
    if _is_blocked(target):
        check(dst.desc == shaped, f"out is {dst.desc}; expected {shaped}, the physical shape of {target}")
        dst = Memory(target, dst.engine, result)
    elif out is not None:
        _check_agrees(dst.desc, layout, dtype)
    if out is not None:
        library_of(out).will_write(out)
    primitive = memoized(_primitive, src.engine, src.desc, dst.desc)
    primitive.execute(library.streams(src.engine)(), src=src, dst=dst)
    if isinstance(callers := library_of(input), Jax):
        finish(result)
        return callers.take(library.contiguous(result), input) if out is None else out
    return result


def _primitive(engine: Engine, src: MemoryDesc, dst: MemoryDesc) -> Primitive:
    return Primitive(ReorderDesc(engine, src=src, dst=dst))


def _is_blocked(layout: object) -> bool:
    if isinstance(layout, MemoryDesc):
        return bool(layout.inner_blocks or layout.leading_block)
    return isinstance(layout, str) and any(map(str.isdigit, layout))


def _physical(blocked: MemoryDesc) -> MemoryDesc:
    """Describe the row-major array that holds a blocked tensor."""
    layout = blocked.require_layout("layout")
    leading = [blocked.leading_block[1]] if blocked.leading_block else []
    outer = [layout.counts()[axis] for axis in layout.tag.order]
    return MemoryDesc([*leading, *outer, *(size for _, size in blocked.inner_blocks)], blocked.dtype)


def _target_type(layout: Any, dtype: Any, out: Array) -> DataType | None:
    """Return the type that the arguments name for the result, if they name one."""
    if dtype is not None:
        return requested_type(dtype)
    if out is not None:
        return output_memory(out).desc.dtype
    return layout.dtype if isinstance(layout, MemoryDesc) else None


def _target(src: MemoryDesc, layout: Any, dtype: Any) -> MemoryDesc:
    wanted = None if dtype is None else requested_type(dtype)
    if layout is None:
        return src.like(dtype=wanted)
    if isinstance(layout, MemoryDesc):
        check(layout.dims == src.dims and layout.tag, f"layout is {layout}; expected a dense one of dims {src.dims}")
        return layout.like(dtype=wanted)
    tag = layout if isinstance(layout, str) else _TORCH_FORMATS.get(str(layout))
    check(tag not in (None, "any", "undef"), f"layout is {show(layout)}; expected a tag such as nhwc, or a MemoryDesc")
    return MemoryDesc(src.dims, wanted or src.dtype, "a" if (tag, src.ndims) == ("abx", 1) else tag)


def _check_agrees(out: MemoryDesc, layout: Any, dtype: Any) -> None:
    target = _target(out, layout, dtype)
    fits = target == out if layout is not None else target.dtype == out.dtype
    check(fits, f"out is {out}; expected {target}, from layout and dtype")
