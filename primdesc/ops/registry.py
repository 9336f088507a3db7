"""The operations that `primdesc bench`, `primdesc verify` and the replay of logs know."""

import functools
import importlib

from primdesc.cases.operation import Operation

# A line for each folder. Its module `cases` has `OPERATIONS`. A list that names no driver has the first.
FOLDERS = (
    "primdesc.ops.convolution",
    "primdesc.ops.softmax",
    "primdesc.ops.reorder",
    "primdesc.ops.pooling",
    "primdesc.ops.reduction",
    "primdesc.ops.lrn",
    "primdesc.ops.normalization",
    "primdesc.ops.concat",
    "primdesc.ops.shuffle",
    "primdesc.ops.resampling",
    "primdesc.ops.inner_product",
    "primdesc.ops.matmul",
    "primdesc.ops.elementwise",
    "primdesc.ops.attention",
    "primdesc.ops.prelu",
    "primdesc.ops.indexing",
)


@functools.cache
def operations() -> dict[str, Operation]:
    """Return every operation by its kind. They are imported on first use."""
    modules = (importlib.import_module(f"{folder}.cases") for folder in FOLDERS)
    return {operation.kind: operation for module in modules for operation in module.OPERATIONS}


def drivers() -> dict[str, Operation]:
    """Return every operation by the name of its driver in benchdnn."""
    return {operation.driver: operation for operation in operations().values()}
