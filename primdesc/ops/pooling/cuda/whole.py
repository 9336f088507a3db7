"""The planner of kernels/pooling/whole*.cu: a window that covers each whole image, as in global pooling."""

from collections.abc import Iterator

from primdesc.base.integers import ceil_div
from primdesc.cuda.plan import fields
from primdesc.cuda.plan.device import WARP, DeviceInfo
from primdesc.cuda.plan.expression import lower
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Constant, KernelLaunch, Plan
from primdesc.cuda.plan.runs import VECTOR_BYTES
from primdesc.ir.implementation import require
from primdesc.ops.pooling.cuda import views
from primdesc.ops.pooling.cuda.views import HEADERS, MAX_COUNT, View
from primdesc.ops.pooling.problem import PoolingProblem

_THREADS = 256
_LINE_BYTES = 128
_MAX_LOADS = 256  # by one thread, which keeps its f32 sum short
# Measured on an H200: the loads of a thread and the threads of an SM that are aimed at, and the stores of a thread.
_ROW_AIMS, _COLUMN_AIMS = (8, 1024), (24, 512)
_ROW_STORES, _COLUMN_STORES = 4, 12


def plans(pool: PoolingProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield one plan, with a fallback for pointers that are not aligned."""
    views.require_elements(pool)
    w, sizes = pool.window, pool.src.dims[2:]
    require(
        w.kernel == w.extents == sizes and not any(w.pad_begin + w.pad_end),
        f"the window is {w.extents} with padding {w.pad_begin} and {w.pad_end}; expected the whole image {sizes}, bare",
    )
    require(w.taps < MAX_COUNT, f"an image has {w.taps} positions; expected under {MAX_COUNT}")
    require(pool.dst.size < MAX_COUNT, f"{pool.dst.name} has {pool.dst.size} elements; expected under {MAX_COUNT}")
    require(pool.dst.padded_dims == pool.dst.dims, f"{pool.dst.name} is padded to {pool.dst.padded_dims}; expected not")
    src = _flattened(views.view(pool.src, views.adjacent_channels(pool.src)))
    in_rows = src.inner == 1 and src.strides[2] == 1
    if in_rows and pool.backward:
        yield _backward_rows(pool)
    else:
        lanes = VECTOR_BYTES // pool.src.dtype.itemsize if in_rows else views.widest_lanes(pool, src)
        yield _plan(pool, device, src, in_rows, lanes)


def _flattened(src: View) -> View:
    """Return the view with the step from each position to the next as the stride of W."""
    step = min((stride for size, stride in zip(src.sizes, src.strides, strict=True) if size > 1), default=src.inner)
    require(
        src.strides == tuple(step * stride for stride in dense_strides(src.sizes, range(3))),
        f"{src.tensor.name} has the spatial strides {src.strides}; expected its positions to be evenly spaced",
    )
    return src._replace(strides=(0, 0, step))


def _split(
    pool: PoolingProblem, device: DeviceInfo, items: int, accesses: int, vectors: int, vector_bytes: int, in_rows: bool
) -> tuple[int, int]:
    """Return the size of a subwarp, and how many of an item's `accesses` it takes. `vectors` items lie side by side."""
    if pool.backward:
        subwarp = max(WARP >> (vectors - 1).bit_length(), 1)
        parts = ceil_div(accesses, subwarp * _COLUMN_STORES)
    else:
        loads, threads_per_sm = _ROW_AIMS if in_rows else _COLUMN_AIMS
        wanted = ceil_div(device.sm_count * threads_per_sm, items)  # threads to an item
        side_by_side = min(_LINE_BYTES // vector_bytes, vectors, WARP)  # subwarps in a warp
        threads = max(accesses // loads, min(wanted, accesses // 2), 2 if in_rows else 1)
        subwarp = 1 << min(threads, WARP // side_by_side).bit_length() - 1
        parts = max(min(wanted // subwarp, accesses // (subwarp * 8)), ceil_div(accesses, subwarp * _MAX_LOADS))
    return subwarp, ceil_div(accesses, parts * subwarp) * subwarp


def _plan(pool: PoolingProblem, device: DeviceInfo, src: View, in_rows: bool, lanes: int) -> Plan:
    """Return the plan that divides the items among subwarps, as kernels/pooling/whole.cu describes."""
    positions, channels = (lanes, 1) if in_rows else (1, lanes)  # in a vector
    length, items, vectors = pool.window.taps, pool.dst.size // channels, src.inner // channels
    accesses = ceil_div(length + positions - 1, positions)  # a row may start anywhere in a vector
    subwarp, part = _split(pool, device, items, accesses, vectors, lanes * pool.src.dtype.itemsize, in_rows)
    parts = ceil_div(accesses, part)
    in_parts = parts > 1 and not pool.backward
    lowered = lower(pool.expression, pool.math)
    config = _config(pool) | {
        "in_rows": in_rows,
        "lanes": lanes,
        "loads": 4 if part <= 4 * subwarp else 8,
        "writes_parts": in_parts,
        "reads_parts": False,
    }
    params = {
        "src": src.field(channels),
        "dst": fields.tensor(pool.dst),
        "workspace": fields.tensor(views.tensors(pool)[2]),
        "length": fields.s32(length),
        "part_length": fields.s32(part * positions),
        "partials": fields.pointer("partials" if in_parts else None, "void", writable=True),
        "partial_count": fields.s32(parts),
        "neutral": views.neutral(pool),
        **lowered.params,
    }

    def launch(config: dict[str, Constant], subwarp: int, vectors: int, parts: int, groups: int) -> KernelLaunch:
        subwarps = vectors * parts * groups * pool.src.dims[0]
        blocks = ceil_div(subwarps * subwarp, _THREADS)
        require(blocks * _THREADS < 2**31, f"it takes {blocks * _THREADS} threads; expected under 2**31")
        assignment = {
            "subwarps": fields.s32(subwarps),
            "log2_subwarp": fields.s32(subwarp.bit_length() - 1),
            "vectors": fields.divisor(vectors, 32),
            "parts": fields.divisor(parts, 32),
            "groups": fields.divisor(groups, 32),
        }
        return KernelLaunch("pooling/whole.cu", config, params | assignment, blocks, HEADERS, (lowered.function,))

    launches = [launch(config, subwarp, vectors, parts, src.groups)]
    if in_parts:
        merging = config | {"in_rows": True, "writes_parts": False, "reads_parts": True}
        launches.append(launch(merging, WARP, vectors=1, parts=1, groups=pool.dst.dims[1]))
    item = "channel" if in_rows else f"vector of {lanes} channels"
    summary = f"{subwarp * parts} threads share each {item} of an image."
    fallback = _plan(pool, device, src, False, 1) if channels > 1 else None
    temporaries = {"partials": pool.dst.size * parts * 2 * pool.math.itemsize} if in_parts else {}  # values and taps
    return Plan(summary, tuple(launches), temporaries=temporaries, fallback=fallback)


def _config(pool: PoolingProblem) -> dict[str, Constant]:
    return {"threads": _THREADS, "Src": pool.src.dtype, **views.reduction_config(pool)}


def _backward_rows(pool: PoolingProblem) -> Plan:
    length, workspace = pool.window.taps, views.tensors(pool)[2]
    for tensor, row in ((pool.src, length), (pool.dst, 1), (workspace, 1)):
        is_dense = not tensor.blocks and tensor.strides[:2] == dense_strides((*tensor.dims[:2], row), range(3))[:2]
        require(is_dense, f"{tensor.name} has the strides {tensor.strides}; expected it dense")

    def plan(lanes: int, fallback: Plan | None) -> Plan:
        config = {**_config(pool), "lanes": lanes, "stores": _ROW_STORES}
        params = {
            "diff_src": fields.pointer(pool.src.name, pool.src.dtype, lanes * pool.src.dtype.itemsize, writable=True),
            "diff_dst": fields.pointer(pool.dst.name, pool.dst.dtype),
            "workspace": fields.pointer(workspace.name, workspace.dtype),
            "length": fields.divisor(length),
            "rows": fields.s64(pool.dst.size),
        }
        blocks = ceil_div(pool.src.size, lanes * _ROW_STORES * _THREADS)
        launch = KernelLaunch("pooling/whole_backward_rows.cu", config, params, blocks, HEADERS)
        return Plan(f"a thread writes {_ROW_STORES} vectors of {lanes} elements.", (launch,), fallback=fallback)

    return plan(min(VECTOR_BYTES // pool.src.dtype.itemsize, 1 << length.bit_length() - 1), plan(1, None))
