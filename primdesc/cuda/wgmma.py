"""The wgmma instruction as C++. It names every accumulator register, so it is generated for each tile width."""

from primdesc.dtypes import DataType


def wgmma_function(dtype: DataType, n: int, a_in_registers: bool = False) -> str:
    """`wgmma(d, a, b)`: d (64 x n, f32) += a (64 x 16) times b (16 x n). Operands in shared memory have K contiguous."""
    count = n // 2
    accumulators = ", ".join(f"%{i}" for i in range(count))
    outputs = ", ".join(f'"+f"(d[{i}])' for i in range(count))
    # After the operands: accumulate, scale a by 1, scale b by 1, then do not transpose each one in shared memory.
    if a_in_registers:
        a_type, inputs = "const u32 (&a)[4]", ", ".join(f'"r"(a[{i}])' for i in range(4))
        operands = f"{{{', '.join(f'%{count + i}' for i in range(4))}}}, %{count + 4}, 1, 1, 1, 0"
    else:
        a_type, inputs = "u64 a", '"l"(a)'
        operands = f"%{count}, %{count + 1}, 1, 1, 1, 0, 0"
    return (
        f"DEVICE void wgmma(f32 (&d)[{count}], {a_type}, u64 b) {{\n"
        f'  asm volatile("wgmma.mma_async.sync.aligned.m64n{n}k16.f32.{dtype}.{dtype} {{{accumulators}}}, {operands};"\n'
        f'               : {outputs} : {inputs}, "l"(b));\n'
        "}"
    )
