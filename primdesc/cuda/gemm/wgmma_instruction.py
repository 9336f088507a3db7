"""The wgmma instruction as C++. It names every accumulator register, so it is generated for each tile width."""

from primdesc.base.dtypes import DataType


def wgmma_function(a: DataType, b: DataType, n: int, transposed: tuple[bool, bool] = (False, False)) -> str:
    """Return `wgmma(d, a, b)`, which adds a times b to d (64 x n), over 32 bytes of K. It reads f32 as TF32."""
    count, (accumulator, constraint) = n // 2, ("s32", "r") if a.is_integer else ("f32", "f")
    operands = [f"%{count}", f"%{count + 1}", "1"]  # a, b, and accumulate
    if not a.is_integer:
        operands += ["1", "1"]  # negate neither
    if a.itemsize == 2:
        operands += [str(int(flag)) for flag in transposed]
    shape = f"m64n{n}k{32 // a.itemsize}.{accumulator}.{_ptx_type(a)}.{_ptx_type(b)}"
    outputs = ", ".join(f'"+{constraint}"(d[{i}])' for i in range(count))
    registers = "{" + ", ".join(f"%{i}" for i in range(count)) + "}"
    return (
        f"DEVICE void wgmma({accumulator} (&d)[{count}], u64 a, u64 b) {{\n"
        f'  asm volatile("wgmma.mma_async.sync.aligned.{shape} {registers}, {", ".join(operands)};"\n'
        f'               : {outputs} : "l"(a), "l"(b));\n'
        "}"
    )


def _ptx_type(dtype: DataType) -> str:
    return "tf32" if dtype == DataType.f32 else dtype.removeprefix("f8_")
