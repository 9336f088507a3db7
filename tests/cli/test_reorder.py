"""`primdesc reorder` on good files. NumPy and the `safetensors` package write its inputs and read its outputs."""

import io
import json
import os
import sys
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize, safe_open
from safetensors.numpy import load_file, save_file

import primdesc as dnn
from primdesc.cli import main
from primdesc.files import slabs, tensors
from tests import oracle

SAMPLE = Path(__file__).parents[1] / "samples/record_version_1.safetensors"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def reorder(line):
    assert main(["reorder", *line.split()]) == 0


def numbered(*shape, dtype=np.float32):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).astype(dtype).reshape(shape)


def packed(values, tag):
    """The flat buffer of `values` in `tag`, by the oracle."""
    layout = oracle.Layout.from_tag(values.shape, tag)
    flat = np.zeros(layout.extent, values.dtype)
    flat[layout.offsets()] = values
    return flat


def assert_same(got, want):
    assert (got.shape, got.dtype, got.tobytes()) == (want.shape, want.dtype, want.tobytes())


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def descriptors_of(path):
    record = json.loads(metadata_of(path)["primdesc"])
    return {name: dnn.MemoryDesc.model_validate(stored) for name, stored in record["descriptors"].items()}


@pytest.fixture
def checkpoint():
    arrays = {
        "stem.weight": numbered(20, 3, 3, 3),
        "stem.bias": numbered(20),
        "block.weight": numbered(5, 20, 1, 1, dtype=np.float16),
        "mask": np.array([True, False, True]),
        "steps": np.array(2**60 + 1),
        "nothing": np.zeros((0, 4, 1, 1), np.float32),
    }
    save_file(arrays, "in.safetensors", metadata={"format": "pt", "author": "Zoë"})
    return arrays


def test_a_plain_array_has_its_physical_shape():
    values = numbered(2, 3, 4, 5)
    np.save("in.npy", values)
    reorder("in.npy out.npy --from hwio --to ohwi")
    assert_same(np.load("out.npy"), values.transpose(3, 0, 1, 2))


@pytest.mark.parametrize(
    ("to", "tag", "shape"),
    [
        ("nChw8c", "nChw8c", (9, 3, 2, 3, 8)),
        ("OIhw4i16o4i", "OIhw4i16o4i", (1, 2, 2, 3, 4, 16, 4)),
        ("aBx8b", "nChw8c", (9, 3, 2, 3, 8)),
        ("OSpatialIOGroupO4I4:2", "OhwI8o4i", (2, 2, 3, 5, 8, 4)),
        ("2DX4I4YIsSpatialIAndXIsOOGroupO4:2", "4ihwIO8o", (4, 2, 3, 5, 2, 8)),
    ],
)
def test_a_blocked_array_has_its_outer_axes_then_its_blocks_and_dims_bring_it_back(to, tag, shape):
    values = numbered(9, 17, 2, 3)
    np.save("in.npy", values)
    reorder(f"in.npy out.npy --from oihw --to {to}")
    assert_same(np.load("out.npy"), packed(values, tag).reshape(shape))
    reorder(f"out.npy back.npy --from {to} --to oihw --dims 9x17x2x3")
    assert_same(np.load("back.npy"), values)


def test_without_dims_padding_is_data_and_the_user_is_told(capsys):
    np.save("in.npy", packed(numbered(1, 3, 1, 2), "nChw4c").reshape(1, 1, 1, 2, 4))
    reorder("in.npy out.npy --from nChw4c --to nchw")
    assert np.load("out.npy").tolist() == [[[[1, 2]], [[3, 4]], [[5, 6]], [[0, 0]]]]
    assert "--dims" in capsys.readouterr().out


def test_dims_for_each_tensor():
    np.savez("in.npz", a=numbered(3, 5), b=numbered(2, 7))
    reorder("in.npz out.npz --from ab --to aB4b")
    reorder("out.npz back.npz --from aB4b --to ab --dims a=3x5 --dims 2x7")
    with np.load("back.npz") as back:
        assert_same(back["a"], numbered(3, 5))
        assert_same(back["b"], numbered(2, 7))


def test_a_checkpoint_comes_back_with_no_other_flag(checkpoint):
    reorder("in.safetensors out.safetensors --from oihw --to OIhw16i16o")
    out = load_file("out.safetensors")
    assert_same(out["stem.weight"], packed(checkpoint["stem.weight"], "OIhw16i16o").reshape(2, 1, 3, 3, 16, 16))
    assert descriptors_of("out.safetensors") == {
        name: dnn.MemoryDesc(array.shape, array.dtype, "OIhw16i16o")
        for name, array in checkpoint.items()
        if array.ndim == 4
    }
    reorder("out.safetensors back.safetensors --to oihw")
    back = load_file("back.safetensors")
    assert back.keys() == checkpoint.keys()
    for name, array in checkpoint.items():
        assert_same(back[name], array)
    assert metadata_of("back.safetensors").items() > metadata_of("in.safetensors").items()


def test_the_record_keeps_the_order_of_unit_axes(checkpoint):
    reorder("in.safetensors out.safetensors --from oihw --to ohwi")
    assert load_file("out.safetensors")["block.weight"].shape == (5, 1, 1, 20)
    reorder("out.safetensors back.safetensors --from ohwi --to oihw")
    assert_same(load_file("back.safetensors")["block.weight"], checkpoint["block.weight"])


def test_each_match_adds_to_the_record_and_the_output_may_be_the_input(checkpoint):
    reorder("in.safetensors in.safetensors --from oihw --to hwio --match stem.w* --match no*")
    reorder("in.safetensors in.safetensors --from oihw --to Ohwi4o --match block.* --dtype f32")
    tags = {name: desc.tag for name, desc in descriptors_of("in.safetensors").items()}
    assert tags == {"stem.weight": "cdba", "nothing": "cdba", "block.weight": "Acdb4a"}
    reorder("in.safetensors back.npz --to oihw")
    with np.load("back.npz") as back:
        assert_same(back["stem.weight"], checkpoint["stem.weight"])
        assert_same(back["block.weight"], checkpoint["block.weight"].astype(np.float32))
        assert_same(back["steps"], checkpoint["steps"])


def test_a_file_written_by_version_1_is_still_read():
    assert main(["reorder", str(SAMPLE), "back.safetensors", "--to", "oihw"]) == 0
    back = load_file("back.safetensors")
    for name in ("blocked", "planes", "remapped"):
        assert_same(back[name], numbered(5, 3, 2, 2, dtype=np.float16))
    assert_same(back["indices"], numbered(5, 3, 2, 2, dtype=np.int64))
    assert_same(back["bias"], numbered(5))


def test_a_spatial_remap_gathers_and_is_undone():
    values = numbered(5, 3, 2, 2)
    taps = values.reshape(5, 3, 4)
    np.save("w.npy", values)
    reorder("w.npy out.safetensors --from oihw --to OICustomSpatialI4O4 --spatial-remap 1,2,3,0")
    want = packed(taps[..., [1, 2, 3, 0]].reshape(values.shape), "OIhw4i4o")
    assert_same(load_file("out.safetensors")["w"].ravel(), want)
    reorder("out.safetensors other.npy --to oihw --spatial-remap 2,0,1,3")
    assert_same(np.load("other.npy"), taps[..., [2, 0, 1, 3]].reshape(values.shape))
    reorder("out.safetensors back.npy --to oihw")
    assert_same(np.load("back.npy"), values)


@pytest.mark.parametrize(
    ("values", "dtype", "want"),
    [
        (np.float32([2.5, 3.5, -2.7, 300]), "s8", np.int8([2, 4, -3, 127])),
        (np.float64([1, 1e6, 0.1, -0.0]), "float16", np.float16([1, np.inf, 0.1, -0.0])),
        (np.int64([2**40, -5, 2**24 + 1, 0]), "s32", np.int32([2**31 - 1, -5, 2**24 + 1, 0])),
        (np.array([True, False, True, True]), "bf16", np.array([1, 0, 1, 1], ml_dtypes.bfloat16)),
    ],
)
def test_dtype_converts_only_what_is_reordered(values, dtype, want):
    np.savez("in.npz", matrix=values.reshape(2, 2), vector=values)
    reorder(f"in.npz out.safetensors --from ab --to ba --dtype {dtype} --allow-loss")
    out = load_file("out.safetensors")
    assert_same(out["matrix"], want.reshape(2, 2).T)
    assert_same(out["vector"], values)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i8", "u4", "c8", "V2"])
def test_every_bit_pattern_is_kept_in_any_type(dtype):
    values = np.frombuffer(np.random.default_rng(0).bytes(1 << 16), dtype).reshape(2, 64, -1)
    np.save("in.npy", values)
    reorder("in.npy out.npy --from abc --to aCb3c")
    reorder(f"out.npy back.npy --from aCb3c --to cab --dims 2x64x{values.shape[2]}")
    assert_same(np.load("back.npy"), values.transpose(2, 0, 1))


def test_fp8_is_reordered_and_4_bit_tensors_are_copied():
    table = {
        "fp8": {"dtype": "F8_E4M3", "shape": [2, 3], "data_offsets": [0, 6]},
        "fp4": {"dtype": "F4", "shape": [4], "data_offsets": [6, 8]},
    }
    header = json.dumps(table).encode()
    Path("in.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"abcdefgh")
    reorder("in.safetensors out.safetensors --from ab --to ba")
    assert dict(deserialize(Path("out.safetensors").read_bytes())) == {
        "fp8": {"dtype": "F8_E4M3", "shape": [3, 2], "data": b"adbecf"},
        "fp4": {"dtype": "F4", "shape": [4], "data": b"gh"},
    }


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">i8"])
@pytest.mark.parametrize("output", ["out.npz", "out.safetensors"])
def test_fortran_order_and_big_endian_are_ordinary(monkeypatch, order, dtype, output):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1)
    monkeypatch.setattr(tensors, "PIECE_BYTES", 16)
    weights, table = numbered(2, 3, 4, 5, dtype=dtype[1:]), numbered(3, 5, dtype=dtype[1:])
    np.savez("in.npz", weights=weights.astype(dtype, order), table=table.astype(dtype, order))
    reorder(f"in.npz {output} --from nchw --to nhwc")
    out = dict(np.load(output)) if output == "out.npz" else load_file(output)
    assert_same(out["weights"], weights.transpose(0, 2, 3, 1))
    assert_same(out["table"], table.astype(dtype) if output == "out.npz" else table)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_version_of_npy(version):
    with open("in.npy", "wb") as file:
        np.lib.format.write_array(file, numbered(2, 3), version)
    reorder("in.npy out.npy --from ab --to ba")
    assert_same(np.load("out.npy"), numbered(2, 3).T)


@pytest.mark.parametrize(("save", "method"), [(np.savez, 0), (np.savez_compressed, zipfile.ZIP_DEFLATED)])
def test_an_archive_keeps_its_order_compression_and_other_arrays(save, method):
    others = {"z/labels": np.array(["cat", "héron"]), "a": np.zeros(2, [("x", ">i2"), ("t", "M8[s]")]), "n": np.int8(3)}
    save("in.npz", w=numbered(2, 3), **others)
    reorder("in.npz out.npz --from ab --to ba")
    with np.load("out.npz") as out:
        assert list(out) == ["w", *others]
        assert {member.compress_type for member in out.zip.infolist()} == {method}
        for name, array in others.items():
            assert_same(out[name], array)


@pytest.mark.parametrize("dims", [(13, 9, 2, 3), (1, 9, 2, 3)])
@pytest.mark.parametrize("source", ["oihw", "OIhw3i2o", "Ihwo4i", "4ihwIO8o"])
@pytest.mark.parametrize("target", ["Ohwi3o", "hwio", "IOhw2o2i", "4ohwIO4i"])
def test_the_smallest_slabs_give_the_same_result(monkeypatch, dims, source, target):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1)
    values = numbered(*dims)
    np.save("in.npy", packed(values, source).reshape(dnn.layouts.physical_shape(dnn.MemoryDesc(dims, "f32", source))))
    reorder(f"in.npy out.npy --from {source} --to {target} --dims {tensors.spelled(dims)}")
    assert_same(np.load("out.npy").ravel(), packed(values, target))


@pytest.mark.parametrize(("to", "whole_tensors"), [("OIhw16i16o", 0), ("ihwo", 1)])
def test_at_most_one_tensor_is_in_memory(monkeypatch, to, whole_tensors):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1 << 20)
    array = np.zeros((512, 512, 4, 4), np.float32)
    save_file({"a": array, "b": array, "copied": array.ravel()}, "in.safetensors")
    tracemalloc.start()
    try:
        reorder(f"in.safetensors out.safetensors --from oihw --to {to}")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < (whole_tensors + 0.9) * array.nbytes


def test_every_tensor_of_a_safetensors_output_is_aligned():
    np.savez("in.npz", a=numbered(1, 3, dtype=np.uint8), b=numbered(3, dtype=np.float16), c=numbered(3, dtype=float))
    reorder("in.npz out.safetensors --from ab --to ba")
    data = Path("out.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    table = json.loads(data[8:start])
    assert [(start + table[name]["data_offsets"][0]) % width for name, width in (("b", 2), ("c", 8))] == [0, 0]


def test_a_dry_run_lists_every_tensor_and_writes_nothing(checkpoint, capsys):
    reorder("in.safetensors out.safetensors --from oihw --to OIhw16i16o --dtype bf16 --dry-run")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"stem.weight 20x3x3x3 f32 -> 2x1x3x3x16x16 bf16", "mask 3 bool unchanged"} < set(lines)
    assert lines[len(checkpoint)].startswith("Would write out.safetensors: 3 reordered to OIhw16i16o, 3 unchanged")
    assert os.listdir() == ["in.safetensors"]


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(checkpoint, monkeypatch, terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return terminal

    monkeypatch.setattr(sys, "stderr", Screen())
    reorder("in.safetensors out.safetensors --from oihw --to ohwi")
    assert ("%|" in sys.stderr.getvalue()) == terminal


def test_a_replaced_file_keeps_its_permissions_and_a_new_one_has_the_usual_ones(checkpoint):
    Path("usual").touch()
    Path("in.safetensors").chmod(0o640)
    reorder("in.safetensors new.safetensors --from oihw --to ohwi")
    reorder("in.safetensors in.safetensors --from oihw --to ohwi")
    assert os.stat("new.safetensors").st_mode == os.stat("usual").st_mode
    assert os.stat("in.safetensors").st_mode & 0o777 == 0o640
