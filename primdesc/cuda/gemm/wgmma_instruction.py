"""The wgmma instruction as C++. It names every accumulator register, so it is generated for each tile width."""

import functools

from primdesc.base.dtypes import DataType


@functools.cache
def wgmma_function(
    a: DataType,
    b: DataType,
    n: int,
    transposed: tuple[bool, bool] = (False, False),
    *,
    name: str = "wgmma",
    adds: bool = True,
    a_in_registers: bool = False,
) -> str:
    """Return `name(d, a, b)`, which adds a times b to d (64 x n), over 32 bytes of K. It reads f32 as TF32.

    Without `adds` it overwrites d. With `a_in_registers`, a is four registers as for mma.sync, and not a descriptor.
    """
    count, (accumulator, constraint) = n // 2, ("s32", "r") if a.is_integer else ("f32", "f")
    inputs = [*([f'"r"(a[{i}])' for i in range(4)] if a_in_registers else ['"l"(a)']), '"l"(b)']
    operands = [_registers(count, 4) if a_in_registers else f"%{count}", f"%{count + len(inputs) - 1}", str(int(adds))]
    if not a.is_integer:
        operands += ["1", "1"]  # negate neither
    if a.itemsize == 2:
        operands += [str(int(flag)) for flag in (transposed[1:] if a_in_registers else transposed)]
    shape = f"m64n{n}k{32 // a.itemsize}.{accumulator}.{_ptx_type(a)}.{_ptx_type(b)}"
    outputs = ", ".join(f'"{"+" if adds else "="}{constraint}"(d[{i}])' for i in range(count))
    a_parameter = "const u32 (&a)[4]" if a_in_registers else "u64 a"
    return (
        f"DEVICE void {name}({accumulator} (&d)[{count}], {a_parameter}, u64 b) {{\n"
        f'  asm volatile("wgmma.mma_async.sync.aligned.{shape} {_registers(0, count)}, {", ".join(operands)};"\n'
        f"               : {outputs} : {', '.join(inputs)});\n"
        "}"
    )


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + i}" for i in range(count)) + "}"


def _ptx_type(dtype: DataType) -> str:
    return "tf32" if dtype == DataType.f32 else dtype.removeprefix("f8_")
