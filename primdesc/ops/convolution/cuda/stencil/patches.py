"""A patch is the outputs that one thread works on in its registers. These are the patches that suit a stencil."""

import itertools
import math
from collections.abc import Iterator

from primdesc.base.dtypes import DataType
from primdesc.base.integers import ceil_div, round_up
from primdesc.cuda.plan.device import WARP
from primdesc.cuda.plan.runs import run_length
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.convolution.cuda.limits import HALF_TYPES
from primdesc.ops.convolution.cuda.stencil.geometry import CHANNELS, COLUMNS, Axis, Stencil, even_share, has_planes

# All of these were chosen on an H200. Shapes are rows by columns, and are few, so that new sizes seldom compile
# anything. With channels last, an odd number of columns keeps a warp's patches in different banks.
_SHAPES = ((7, 7), (4, 7), (2, 7), (4, 4), (2, 2))
_PLANE_SHAPES = ((8, 8), (7, 4), (4, 4), (7, 2), (7, 1), (1, 4))
_FILTER_BANK_SHAPES = ((1, 8), (2, 8), (4, 4), (1, 4), (1, 1))  # of planes, where many channels read one input
_MAX_SUMS, _MAX_F64_WGRAD_SUMS = 112, 49
_MAX_UNROLLED = 1500  # multiply-adds; with more, the mainloop falls out of the instruction cache
_ALWAYS_UNROLLED = 600  # so few are unrolled even along an axis where that saves no load
_FEW_TAPS = 16
_MAX_ROW = 64  # inputs in registers
_MAX_REGISTERS = 224
_MMA_COLUMNS, _STRIDED_MMA_COLUMNS = (14, 8), (4,)  # with more, too few tiles would fit on an SM
_MAX_MMA_PRODUCTS = 32  # of four registers each


class PatchAxis:
    """An axis along which a patch has `outputs` positions, and whose taps are unrolled `chunk` at a time.

    A tile starts `lead` inputs early, which aligns its copies. kernels/conv/stencil/params.cuh has the same struct.
    """

    def __init__(self, axis: Axis, outputs: int, chunk: int, lead: int = 0) -> None:
        self.axis, self.outputs, self.chunk = axis, outputs, chunk
        self.chunks = ceil_div(axis.kernel, chunk)  # the last may be short
        self.patches = ceil_div(axis.length, outputs)  # along the longest phase
        self.first_input = axis.first_input - lead
        self.shift = axis.first * axis.stride - axis.pad - self.first_input * axis.upsampling
        # These count inputs: from one patch to the next, from one chunk to the next, and under one chunk.
        self.advance = outputs * axis.stride // axis.upsampling
        self.chunk_advance = chunk * axis.dilation // axis.upsampling if self.chunks > 1 else 0
        self.chunk_span = self.span(chunk, 1)

    def span(self, taps: int, patches: int) -> int:
        """Return how many inputs `taps` taps of neighbouring patches cover."""
        a = self.axis
        last = (patches * self.outputs - 1) * a.stride + (taps - 1) * a.dilation + self.shift
        return max(last, 0) // a.upsampling + 1

    def tiles(self, patches: int) -> int:
        """Return how many tiles of this many patches cover all phases."""
        return self.axis.phases * ceil_div(self.patches, patches)


class Patch:
    """`channels` output channels at a box of positions, read from a tile with a halo or from whole planes."""

    on_tensor_cores = False
    threads = 1  # that work on it together
    batch = 1  # the patches that they take at once

    def __init__(self, stencil: Stencil, channels: int, axes: tuple[PatchAxis, ...], whole_planes: bool) -> None:
        d, h, w = axes
        self.stencil, self.channels, self.axes, self.whole_planes = stencil, channels, axes, whole_planes
        self.input_channels = channels if stencil.depthwise else 1  # that are read at once
        self.outputs = channels * d.outputs * h.outputs * w.outputs
        self.per_image = d.patches * h.patches * w.patches
        self.chunks = stencil.group_inputs * d.chunks * h.chunks * w.chunks
        self.chunk_taps = d.chunk * h.chunk * w.chunk
        self.tasks = self.chunks if stencil.is_wgrad else 1  # in wgrad, each chunk has a thread of its own
        self.sums = channels * self.chunk_taps if stencil.is_wgrad else self.outputs
        self.unrolled = self.outputs * self.chunk_taps // stencil.upsampling  # the multiply-adds of a chunk
        self.multiply_adds = self.unrolled if stencil.is_wgrad else self.outputs * stencil.terms // stencil.upsampling
        self.mmas = 0
        # A row of a chunk's weights is padded to whole vectors.
        self.row_weights = w.chunk * channels if w.chunk * channels <= 2 else round_up(w.chunk * channels, 4)

        # The registers are a rough count.
        live_rows = min(d.chunk * h.chunk, h.outputs * d.outputs * (1 if d.chunk == 1 else h.chunk))
        factors = live_rows * (w.outputs if stencil.is_wgrad else min(w.chunk, 8)) * channels
        values = self.sums + min(w.chunk_span * self.input_channels, 40) + min(factors, 72)
        extras = stencil.is_wgrad + whole_planes + bool(stencil.pixel_operands)
        self.registers = (values + 15) * stencil.math.itemsize // 4 + 15 + 24 * extras
        if stencil.is_wgrad and stencil.accumulator == DataType.f64:  # these spill unless there is room for them twice
            self.registers = max(self.registers, 4 * self.sums + 28)

    @property
    def name(self) -> str:
        """The patch's part of a variant's name."""
        box = "x".join(str(a.outputs) for a in self.axes[not self.stencil.has_depth :])
        return f"{'planes' if self.whole_planes else self.channels}x{box}"

    @property
    def set_weights(self) -> int:
        """The weights of all its channels: an odd number of vectors, so that neighbours are in different banks."""
        return (ceil_div(self.chunks * self.axes[0].chunk * self.axes[1].chunk * self.row_weights, 4) | 1) * 4

    @property
    def tile_bytes(self) -> float:
        """A thread's share of a tile, without the halo."""
        s, (d, h, w) = self.stencil, self.axes
        inputs = d.advance * h.advance * w.advance * self.channels * s.group_inputs / s.group_outputs
        return (inputs * s.input.dtype.itemsize + s.is_wgrad * self.outputs * s.output.dtype.itemsize) / self.tasks

    def access(self, tensor: Tensor) -> tuple[int, int]:
        """Return the channels and the columns of `tensor` that one access moves. At least one of them is 1."""
        w = self.axes[2]
        columns = math.gcd(run_length(tensor, COLUMNS), w.outputs, w.axis.first, w.axis.end)
        return math.gcd(run_length(tensor, CHANNELS), self.channels), columns if w.axis.spacing == 1 else 1


class MmaPatch(Patch):
    """One row of positions of 8 channels, for kernels/conv/stencil/weights_mma.cu."""

    on_tensor_cores = True
    threads = WARP
    batch = 16

    def __init__(self, stencil: Stencil, axes: tuple[PatchAxis, ...]) -> None:
        super().__init__(stencil, 8, axes, whole_planes=False)
        d, h, w = axes
        products = d.chunk * h.chunk * _reach(w)
        self.sums, self.multiply_adds, self.mmas = self.chunk_taps, 0, w.outputs // 2 * products
        self.registers = 4 * products + 2 * w.outputs + 52

    @property
    def name(self) -> str:
        """The patch's part of a variant's name."""
        return f"mma{self.axes[2].outputs}"


def thread_patches(stencil: Stencil, whole_planes: bool = False) -> Iterator[Patch]:
    """Yield the patches that fit in a thread's registers."""
    shapes: tuple[tuple[int, int], ...]
    if whole_planes:  # neighbouring threads take neighbouring channels, as with channels last
        shapes = _SHAPES[:-1]
    elif stencil.in_planes:
        shapes = _PLANE_SHAPES if stencil.group_outputs <= 2 else _FILTER_BANK_SHAPES
    else:
        shapes = _SHAPES if stencil.depthwise and stencil.axes[1].stride == 1 else (*_SHAPES[1:], (1, 7))
    boxes = dict.fromkeys(_box(stencil, *shape) for shape in shapes)
    for channels, box in itertools.product(_channel_counts(stencil), boxes):
        for unrolled in (_MAX_UNROLLED, _MAX_UNROLLED // 2, _MAX_UNROLLED // 4):
            patch = Patch(stencil, channels, _chunked_axes(stencil, channels, box, unrolled), whole_planes)
            if _fits(patch):
                yield patch
                break


def mma_patch(stencil: Stencil) -> MmaPatch | None:
    """Return the patch for tensor cores that fits the rows best, if the problem suits them."""
    source, gradient = stencil.input, stencil.output
    halves = source.dtype == gradient.dtype and source.dtype in HALF_TYPES and stencil.accumulator == DataType.f32
    if not (stencil.is_wgrad and stencil.depthwise and halves) or stencil.in_planes or has_planes(gradient):
        return None
    d, h, w = stencil.axes
    widths = _MMA_COLUMNS if w.stride == 1 else _STRIDED_MMA_COLUMNS
    columns = min(widths, key=lambda n: ceil_div(w.length, n) * (n + w.kernel))
    row = PatchAxis(w, columns, even_share(w.kernel, _MAX_MMA_PRODUCTS // 2 - w.stride))
    rows = _MAX_MMA_PRODUCTS // _reach(row)
    if not rows or (d.kernel > 1 and d.kernel * h.kernel > rows):  # a volume's taps are better off on CUDA cores
        return None
    return MmaPatch(stencil, (PatchAxis(d, 1, d.kernel), PatchAxis(h, 1, even_share(h.kernel, rows)), row))


def _reach(row: PatchAxis) -> int:
    """Return how many inputs a pair of outputs reads by one chunk."""
    return row.axis.stride + (row.chunk - 1) * row.axis.dilation + 1


def _fits(patch: Patch) -> bool:
    """Return whether registers and the instruction cache hold it. Outside wgrad, a short last chunk adds code."""
    taps = math.prod(a.chunk + (0 if patch.stencil.is_wgrad else a.axis.kernel % a.chunk) for a in patch.axes)
    compiled = patch.unrolled * taps // patch.chunk_taps
    return patch.sums <= _MAX_SUMS and patch.registers <= _MAX_REGISTERS and compiled <= _MAX_UNROLLED


def _channel_counts(stencil: Stencil) -> list[int]:
    """Depthwise channels go in pairs, or alone where many weights crowd the registers. A group gives all it can."""
    if stencil.depthwise:
        if stencil.in_planes or stencil.output.dims[1] % 2:
            return [1]
        taps = math.prod(a.kernel / (a.stride * a.upsampling) for a in stencil.axes[1:])  # that share each element
        return [2] if taps <= _FEW_TAPS and 4 * stencil.upsampling <= _MAX_SUMS else [2, 1]
    divisors = [n for n in (12, 8, 6, 4, 3, 2, 1) if stencil.group_outputs % n == 0]
    return sorted({divisors[0], next(n for n in divisors if n <= 4)}, reverse=True)


def _box(stencil: Stencil, rows: int, columns: int) -> Ints:
    """Return a patch's size. Its rows lie along D where H has no taps to share, and along W where neither has."""
    d, h, w = stencil.axes
    box = 1, rows, columns
    if h.kernel == 1 and d.kernel > 1:
        box = rows, 1, columns
    elif h.kernel == 1 and (h.length == 1 or (stencil.in_planes and w.kernel > _FEW_TAPS)):
        box = 1, 1, columns * min(rows, 2)
    return tuple(round_up(n, a.upsampling) for n, a in zip(box, stencil.axes, strict=True))


def _chunked_axes(stencil: Stencil, channels: int, box: Ints, unrolled: int) -> tuple[PatchAxis, ...]:
    """Return the axes with the largest chunks within `unrolled` multiply-adds. W has the first pick, and D the last."""
    room = unrolled * stencil.upsampling // (channels * math.prod(box))
    if stencil.is_wgrad:
        room = min(room, (_MAX_F64_WGRAD_SUMS if stencil.accumulator == DataType.f64 else _MAX_SUMS) // channels)
    d, h, w = stencil.axes
    row = _MAX_ROW // (channels if stencil.depthwise else 1) * w.upsampling
    limit = min(room, (row - (box[2] - 1) * w.stride - 1) // w.dilation + 1)
    axes = [PatchAxis(w, box[2], _chunk(w, limit, 8 if stencil.in_planes else 1))]
    for axis, outputs in (h, box[1]), (d, box[0]):
        room //= axes[0].chunk
        is_worthwhile = outputs > 1 or stencil.is_wgrad or axis.kernel * unrolled <= room * _ALWAYS_UNROLLED
        axes.insert(0, PatchAxis(axis, outputs, _chunk(axis, room if is_worthwhile else 1, 1)))
    return tuple(axes)


def _chunk(axis: Axis, limit: int, multiple: int) -> int:
    """Return an even share of the taps that has up to `limit`, and is a multiple of `multiple` where it can be."""
    if axis.kernel <= max(limit, axis.upsampling):
        return axis.kernel
    unit = math.lcm(axis.upsampling, multiple) if limit >= multiple * axis.upsampling else axis.upsampling
    return min(even_share(ceil_div(axis.kernel, unit), limit // unit) * unit, axis.kernel)
