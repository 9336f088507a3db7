"""Runs a primitive on memory that shows every stray read and write.

Data is laid out by the oracle's offsets, never by `Memory.write` and `Memory.read`. All that surrounds an input is
NaN, its padding lanes included. An output starts as NaN between guard bytes, and must come back with its guards and
gaps untouched and its padding zero.
"""

import numpy as np

import primdesc as dnn
from tests import oracle

GUARD_BYTES = 1024
ALIGNMENT_BYTES = 256
NAN_BYTE = 0xFF  # a run of these is NaN in every float type
JUNK_BYTE = 0x5A


def layout_of(desc):
    """Return the oracle's layout for a memory descriptor."""
    if desc.leading_block:
        return oracle.Layout.from_tag(desc.dims, desc.tag)
    return oracle.Layout(desc.dims, desc.padded_dims, desc.strides, desc.inner_blocks, desc.offset0)


def to_engine(array, engine):
    """Return a dense copy of a NumPy array, in the engine's array library."""
    if engine.kind == "cpu":
        return np.array(array, order="C")
    import cupy

    copy = cupy.asarray(np.ascontiguousarray(array))
    cupy.cuda.get_current_stream().synchronize()  # so that any stream may use it
    return copy


def to_host(array):
    """Return a NumPy copy of a NumPy or CuPy array."""
    return array.copy() if isinstance(array, np.ndarray) else array.get()


def memory(values, engine, dtype="f32", tag=None):
    """Return a `Memory` that holds `values`."""
    return Tensor(dnn.MemoryDesc(np.shape(values), dtype, tag), engine, values).memory


class Tensor:
    """A `.memory` between guard bytes, `misalign` elements past an aligned address."""

    def __init__(self, desc, engine, values=None, *, is_output=False, misalign=0):
        self.dtype, self.is_output = "u8" if desc.dtype == "bool" else str(desc.dtype), is_output
        layout, itemsize = layout_of(desc), oracle.NUMPY[self.dtype].itemsize
        first = GUARD_BYTES // itemsize + misalign
        count = max(layout.extent, desc.nbytes // itemsize)
        self.offsets, self.padding = first + layout.offsets(), first + layout.padding_offsets()

        poison = NAN_BYTE if self.dtype in oracle.FLOATS else JUNK_BYTE
        self.before = np.full(((first + count) * itemsize + GUARD_BYTES), JUNK_BYTE if is_output else poison, np.uint8)
        self._rows(self.before)[self.offsets] = self._rows(self.before)[self.padding] = poison
        if values is not None:
            values = np.broadcast_to(oracle.decode(values), desc.dims)
            self._elements(self.before)[self.offsets] = oracle.encode(values, self.dtype)
            stored = oracle.decode(self._elements(self.before)[self.offsets])
            assert np.array_equal(stored, values, equal_nan=True), f"{desc} cannot hold the test's values"

        self.bytes = _aligned_copy(self.before, engine)
        buffer_type = dnn.Memory(dnn.MemoryDesc((1,), desc.dtype), engine).buffer.dtype  # raw bits, for some
        self.memory = dnn.Memory(desc, engine, self.bytes.view(buffer_type)[first : first + count])

    def _elements(self, raw):
        return raw.view(oracle.NUMPY[self.dtype])

    def _rows(self, raw):
        return raw.reshape(-1, oracle.NUMPY[self.dtype].itemsize)

    def check_writes(self, name="the tensor"):
        """Assert that nothing was written but an output's elements and the zeros of its padding."""
        after = to_host(self.bytes)
        if self.is_output:
            assert not self._rows(after)[self.padding].any(), f"the padding of {name} is not zero"
            for allowed in (self.offsets, self.padding):
                self._rows(after)[allowed] = self._rows(self.before)[allowed]
        changed = np.flatnonzero(after != self.before) - GUARD_BYTES
        assert changed.size == 0, f"{changed.size} stray bytes were written to {name}, the first at {changed[0]}"

    def values(self):
        """Return the elements as float64, in logical order."""
        return oracle.decode(self._elements(to_host(self.bytes))[self.offsets])


def _aligned_copy(raw, engine):
    if engine.kind == "gpu":
        return to_engine(raw, engine)
    block = np.empty(raw.size + ALIGNMENT_BYTES, np.uint8)
    aligned = block[-block.ctypes.data % ALIGNMENT_BYTES :][: raw.size]
    aligned[:] = raw
    return aligned


def output_names(desc):
    """Return the arguments that the primitive writes, the scratchpad aside."""
    names = {"backward_data": ["diff_src"], "backward_weights": ["diff_weights", "diff_bias"]}.get(
        desc.query("prop_kind"), ["dst", "workspace"]
    )
    return [name for name in names if not desc.arg_desc(name).is_zero]


def run(desc, engine, inputs, *, in_place=None, misalign=0):
    """Execute `desc` and return its outputs by name, as float64 in logical order.

    `inputs` maps argument names to values in logical order; an output among them starts with those values.
    `in_place` names the input that is also the first output.
    """
    outputs = output_names(desc)
    written = [*outputs, in_place, "scratchpad"]
    names = [*inputs, *outputs, *([] if desc.scratchpad_desc.is_zero else ["scratchpad"])]
    tensors = {
        name: Tensor(
            desc.arg_desc(name),
            engine,
            inputs.get(name),
            is_output=name in written,
            misalign=0 if name == "scratchpad" else misalign,
        )
        for name in dict.fromkeys(names)
    }
    if in_place:
        tensors[outputs[0]] = tensors[in_place]
    if "scratchpad" in tensors:
        tensors["scratchpad"].memory.buffer.fill(NAN_BYTE)

    stream = dnn.Stream(engine)
    dnn.Primitive(desc).execute(stream, **{name: tensor.memory for name, tensor in tensors.items()})
    stream.wait()

    for name, tensor in tensors.items():
        tensor.check_writes(name)
    return {name: tensors[name].values() for name in outputs}


def assert_rounds_to(got, want, dtype, *, rtol=0.0, atol=0.0, saturate_fp8=True, name="the result"):
    """Assert that each element is what some number within the tolerance of `want` rounds to in `dtype`.

    The tolerance is that of the arithmetic alone, so a narrow type does not loosen the test. With none it is exact.
    """
    assert got.shape == want.shape, f"{name} has the shape {got.shape}, expected {want.shape}"
    slack = atol + rtol * np.abs(np.where(np.isfinite(want), want, 0.0))
    low = high = oracle.convert(want - slack, str(dtype), saturate_fp8)
    if rtol or atol:
        high = oracle.convert(want + slack, str(dtype), saturate_fp8)
    wrong = np.argwhere(~(((low <= got) & (got <= high)) | (np.isnan(got) & (np.isnan(low) | np.isnan(high)))))
    examples = "; ".join(f"{tuple(i.tolist())} is {got[tuple(i)]}, expected {want[tuple(i)]}" for i in wrong[:5])
    assert len(wrong) == 0, f"{len(wrong)} of {got.size} elements of {name} are wrong: {examples}"
