"""Each parser, with what its callers go on to do, and what must hold for an input that it accepts.

They run in a folder of their own. A refusal is a primdesc error.
"""

import argparse
import functools
import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import primdesc as dnn
from primdesc import layouts
from primdesc.base.errors import check
from primdesc.bench import parse_layer
from primdesc.bench.descriptors import schedule
from primdesc.bench.lists import read_list
from primdesc.bench.logs import read_log
from primdesc.bench.report import Report
from primdesc.cases.shapes import parse_shape
from primdesc.cli import bench, reorder
from primdesc.core import blob, tuning_file
from primdesc.cuda.jit import cache
from primdesc.files import formats
from tests.fuzz import mutations, seeds

CPU = dnn.Engine("cpu")
SOFTMAX = dnn.SoftmaxForwardDesc(CPU, src=dnn.MemoryDesc((2, 3), "f32"))
_BLOB_ID, _KEY, _BINARY = bytes(32), "0" * 64, b"\x7fELF and a kernel"


class Parser(NamedTuple):
    read: Callable[[bytes], object]
    seeds: Sequence[bytes]
    mutate: mutations.Mutation


def _file(data, name="input"):
    Path(name).write_bytes(data)
    return Path(name)


@functools.cache
def _options(command, line):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return parser.parse_args(line.split())


def tag(data):
    desc = dnn.MemoryDesc((2, 3, 4, 5), "f32", layouts.resolve(os.fsdecode(data)))
    assert dnn.MemoryDesc(desc.dims, "f32", desc.tag) == desc
    assert desc.offset((1, 2, 3, 4)) * 4 < desc.nbytes


def problem(data):
    text = os.fsdecode(data)
    if text[:1].isdigit():
        shape = parse_shape(text)
        assert parse_shape(shape.problem).dims == shape.dims
        return
    layer = parse_layer(text, per_channel="pool" in text, transposed="ow8" in text)
    assert min(*layer.src_dims, *layer.weights_dims, *layer.dst_dims) > 0


def _describe(batch):
    sections = schedule(CPU, {"input": batch})
    check(any(section.contests for section in sections), "every problem is refused")


def batch_file(data):
    _file(b"ic4ih7kh3\n", "shapes")
    _describe(read_list(_file(data), {"as-written": ""}))


def verbose_log(data):
    _describe(read_log(_file(data)))


def _stored(kind, data):
    value = kind.model_validate_json(data)
    assert kind.model_validate_json(value.model_dump_json()) == value
    assert hash(value) == hash(kind.model_validate(value.model_dump())) and repr(value)
    return value


def descriptor(data):
    desc = _stored(dnn.MemoryDesc, data)
    if desc.nbytes:
        assert desc.offset([dim - 1 for dim in desc.dims]) < desc.offset0 + desc.nbytes // desc.dtype.itemsize
        dnn.ReorderDesc(CPU, src=desc, dst=dnn.MemoryDesc(desc.dims, "u8"))


def geometry(data):
    _stored(dnn.PoolingGeometry if b"kernel" in data else dnn.ConvolutionGeometry, data)


def cache_blob(data):
    """Give most inputs a true checksum, or none would get past it."""
    sealed = data + (hashlib.sha256(data).digest() if sum(data) % 8 else b"")
    assert blob.pack(_BLOB_ID, blob.unpack(sealed, _BLOB_ID)) == sealed


def cache_entry(data):
    """A miss counts as a refusal. Only the very entry that was stored may be a hit."""
    _file(data, f"{_KEY}.kernel")
    binary = cache.load(_KEY)
    check(binary is not None, "a miss")
    assert binary == _BINARY


def tuning(data):
    """`winner` outlives any file. `store` keeps a file that it refuses, and can read one that it wrote."""
    file = _file(data, "tuning.json")
    tuning_file.winner(CPU.backend, SOFTMAX.resolved.problem)
    try:
        tuning_file.store(CPU.backend, SOFTMAX.resolved.problem, "cpu:numpy", 1.0)
        assert tuning_file.winner(CPU.backend, SOFTMAX.resolved.problem) == "cpu:numpy"
    except dnn.Error:
        assert file.read_bytes() == data
        raise
    finally:
        file.unlink()


def report(data):
    _file(data)
    bench.run(_options(bench, "--merge input --json merged.json"))
    assert Report.load(Path("merged.json"))


def _reordered(data, options):
    """Check that the output has the tensors of the input, and opens."""
    source = _file(data)
    output, other = [Path("out.npz"), Path("out.safetensors")][:: (-1) ** sum(data)]
    try:
        reorder.run(_options(reorder, f"input {output} {options}"))
    except dnn.Error as refusal:
        if f"write {other.suffix} instead" not in str(refusal):
            raise
        reorder.run(_options(reorder, f"input {(output := other)} {options}"))
    try:
        with formats.opened(source) as before, formats.opened(output) as after:
            assert {t.header.name for t in before.tensors} == {t.header.name for t in after.tensors}
    except dnn.Error as error:
        raise AssertionError("the output does not open") from error


def tensor_file(data):
    _reordered(data, "--from ab --to bA2a")


def record(data):
    metadata = {"primdesc": data.decode(errors="replace")}
    _reordered(seeds.safetensors({"__metadata__": metadata, **seeds.TENSORS}, bytes(32)), "--to cba")


PARSERS = {
    "tag": Parser(tag, seeds.TAGS, mutations.text),
    "problem": Parser(problem, seeds.PROBLEMS, mutations.text),
    "batch_file": Parser(batch_file, seeds.BATCHES, mutations.text),
    "verbose_log": Parser(verbose_log, seeds.LOGS, mutations.text),
    "descriptor": Parser(descriptor, seeds.DESCRIPTORS, mutations.structure),
    "attr": Parser(functools.partial(_stored, dnn.Attr), seeds.ATTRS, mutations.structure),
    "geometry": Parser(geometry, seeds.GEOMETRIES, mutations.structure),
    "cache_blob": Parser(cache_blob, [blob.pack(_BLOB_ID, {_KEY: _BINARY, "1" * 64: b"x"})[:-32]], mutations.binary),
    "cache_entry": Parser(cache_entry, [_BINARY + cache._seal(_KEY, _BINARY)], mutations.binary),
    "tuning": Parser(tuning, seeds.TUNING_FILES, mutations.structure),
    "report": Parser(report, seeds.REPORTS, mutations.structure),
    "npy": Parser(tensor_file, seeds.NPY_FILES, mutations.npy),
    "npz": Parser(tensor_file, seeds.NPZ_FILES, mutations.npz),
    "safetensors": Parser(tensor_file, seeds.SAFETENSORS_FILES, mutations.header(0, 8, mutations.structure)),
    "record": Parser(record, seeds.RECORDS, mutations.structure),
}
