"""`primdesc reorder` loses no data unless it is asked to, and a second run in place does no harm."""

import itertools
import math
import os
import zipfile
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import primdesc as dnn
from primdesc.base.dtypes import BY_NUMPY_NAME
from primdesc.files import slabs
from tests.cli.test_reorder import assert_same, numbered, reorder
from tests.cli.test_reorder_errors import refusal

SUFFIXES = ["npy", "npz", "safetensors"]
WEIGHTS = np.random.default_rng(0).normal(0, 0.02, (64, 64)).astype(np.float32)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(suffix, array):
    """Write a file whose tensor is called w, and give its name."""
    if suffix == "safetensors":
        save_file({"w": array}, "w.safetensors")
    elif suffix == "npz":
        np.savez("w.npz", w=array)
    else:
        np.save("w.npy", array)
    return f"w.{suffix}"


def load(name):
    if name.endswith(".npy"):
        return np.load(name)
    if name.endswith(".safetensors"):
        return load_file(name)["w"]
    with np.load(name) as archive:
        assert archive.files == ["w"]
        return archive["w"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dry_run", ["", "--dry-run"])
def test_a_refusal_names_the_tensor_and_the_flag_and_keeps_the_file(capsys, suffix, dry_run):
    name = save(suffix, WEIGHTS)
    before = Path(name).read_bytes()
    message = refusal(capsys, f"{name} {name} --from ab --to ba --dtype s8 {dry_run}")
    assert "'w' would lose data" in message and "--allow-loss" in message
    assert Path(name).read_bytes() == before
    reorder(f"{name} {name} --from ab --to ba --dtype s8 --allow-loss")
    assert_same(load(name), np.zeros((64, 64), np.int8))


@pytest.mark.parametrize(
    ("values", "dtype", "cause"),
    [
        (np.int32([1, 100000]), "f16", "100000 becomes inf"),
        (np.int32([1, 2049]), "f16", "2049 becomes 2048.0"),
        (np.int64([1, 2**53 + 1]), "f64", "9007199254740993 becomes 9007199254740992.0"),
        (np.int64([1, 2**31]), "s32", "2147483648 becomes 2147483647"),
        (np.int8([1, -1]), "u8", "-1 becomes 0"),
        (np.float32([1, 2.5]), "s32", "2.5 becomes 2"),
        (np.float32([1, np.nan]), "u8", "nan becomes 0"),
        (np.float32([1, -np.inf]), "f8_e4m3", "-inf becomes nan"),
        (np.float32([1, 500]), "f8_e4m3", "500.0 becomes nan"),
        (np.float64([1, 1e39]), "f32", "1e+39 becomes inf"),
        (np.float32([1e-9, -2e-9, 0, np.inf]), "f16", "turns 2 of the 2 that are not 0 to 0"),
        (np.float32([100, *[1e-9] * 99]), "f16", "turns 99 of the 100"),
        (WEIGHTS.ravel() / 10, "f8_e4m3", "% of their mean magnitude"),
    ],
)
def test_each_kind_of_loss_is_refused_wherever_it_lies(capsys, monkeypatch, values, dtype, cause):
    monkeypatch.setattr(slabs, "SLAB_BYTES", values.nbytes // 2)
    monkeypatch.setattr(slabs, "CHUNK_ELEMENTS", max(values.size // 3, 1))
    np.savez("in.npz", fine=np.ones(3, values.dtype), w=values)
    message = refusal(capsys, f"in.npz out.safetensors --from a --to a --dtype {dtype}")
    assert "'w' would lose data" in message and cause in message


def exact(value):
    """A Fraction, or the name of a value that is not finite."""
    number = int(value) if value.dtype.kind in "biu" else float(value)
    return Fraction(number) if math.isfinite(number) else str(number)


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array(
            [n for n in (info.min, -1, 0, 17, 257, 2**24 + 1, info.max) if info.min <= n <= info.max], dtype
        )
    info = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        return np.array([0, -3, 1.5, 2.0**31, 2.0**63, info.max, info.smallest_subnormal, np.inf, np.nan]).astype(dtype)


@pytest.mark.parametrize("source", sorted({*BY_NUMPY_NAME, "bool", "int64", "uint32", "uint64"}))
def test_every_pair_of_types_is_refused_exactly_where_a_value_is_lost(source):
    values = edges(np.dtype(source))
    for target, value in itertools.product(BY_NUMPY_NAME.values(), values[:, None]):
        (result,) = slabs.converted("w", [value], target, allows_loss=True)
        before, after = exact(value[0]), exact(result[0])
        may_round = value.dtype.kind not in "biu" and not target.is_integer and str not in (type(before), type(after))
        if before == after or (may_round and abs(after - before) <= abs(before) / 8):
            assert [piece.tobytes() for piece in slabs.converted("w", [value], target, False)] == [result.tobytes()]
        else:
            with pytest.raises(dnn.InvalidArgumentError, match="would lose data"):
                list(slabs.converted("w", [value], target, False))


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f8_e4m3", "f8_e5m2"])
def test_weights_with_dead_channels_are_rounded(dtype):
    weights = WEIGHTS.astype(np.float16).astype(np.float32)  # so that it does not matter how often fp8 is rounded
    weights[:32] *= np.float32(1e-20)
    save_file({"w": weights, "steps": np.array(2**60 + 1)}, "in.safetensors")
    reorder(f"in.safetensors out.safetensors --from ab --to ba --dtype {dtype}")
    reorder("out.safetensors back.safetensors --to ab --dtype f32")
    back = load_file("back.safetensors")
    assert_same(back["w"], weights.astype(dnn.DataType(dtype).numpy).astype(np.float32))
    assert back["steps"] == 2**60 + 1


def test_position_ids_keep_every_digit_or_are_refused(capsys):
    ids = np.arange(512)[None]
    save_file({"ids": ids, "w": WEIGHTS}, "in.safetensors")
    assert "'ids' would lose data: its value 257" in refusal(
        capsys, "in.safetensors o.safetensors --from ab --to ba --dtype bf16"
    )
    reorder("in.safetensors out.safetensors --from ab --to ba --dtype bf16 --match w")
    reorder("out.safetensors back.safetensors --to ab --dtype f32")
    assert_same(load_file("back.safetensors")["ids"], ids)


def test_dims_that_would_cut_off_data_are_refused_and_junk_in_padding_can_be_dropped(capsys):
    np.save("w.npy", numbered(2, 1, 4))
    assert "dims 2x3 drop 2 values" in refusal(capsys, "w.npy out.npy --from aB4b --to ab --dims 2x3")
    reorder("w.npy out.npy --from aB4b --to ab --dims 2x3 --allow-loss")
    assert_same(np.load("out.npy"), numbered(2, 4)[:, :3])


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("flag", ["", "--allow-loss"])
def test_a_second_run_in_place_is_refused_and_the_first_can_be_undone(capsys, suffix, flag):
    values = numbered(3, 3, 3, 3)
    name = save(suffix, values)
    line = f"{name} ./{name} --from oihw --to ohwi {flag}"
    reorder(line)
    assert_same(load(name), values.transpose(0, 2, 3, 1))
    once, _ = Path(name).read_bytes(), capsys.readouterr()
    assert "it is recorded as 3x3x3x3 in acdb" in refusal(capsys, line)
    assert Path(name).read_bytes() == once
    reorder(f"{name} {name} --to OIhw2i2o --spatial-remap 1,2,3,4,5,6,7,8,0")
    reorder(f"{name} {name} --to oihw")
    assert_same(load(name), values)


def test_only_a_npy_that_replaces_its_input_differs_from_numpys_own():
    np.save("in.npy", numbered(2, 3))
    np.save("numpy.npy", numbered(2, 3).T.copy())
    reorder("in.npy out.npy --from ab --to ba")
    assert Path("out.npy").read_bytes() == Path("numpy.npy").read_bytes()
    reorder("in.npy in.npy --from ab --to ba")
    os.rename("in.npy", "renamed.npy")
    mapped = np.load("renamed.npy", mmap_mode="r")
    assert (mapped.offset % 64, mapped.tolist()) == (0, numbered(2, 3).T.tolist())
    reorder("renamed.npy back.npy --to ab")
    assert_same(np.load("back.npy"), numbered(2, 3))


def test_an_archive_records_each_array_and_ignores_other_comments():
    np.savez("in.npz", **{f"layer{index}.weight": numbered(2, 3) for index in range(3)})
    with zipfile.ZipFile("in.npz", "a") as archive:
        archive.comment, archive.infolist()[0].comment = b"mine", b"caf\xe9"
    reorder("in.npz in.npz --from ab --to ba")
    reorder("in.npz back.npz --to ab")
    with np.load("back.npz") as back:
        assert [array.shape for array in back.values()] == [(2, 3)] * 3


def test_a_record_that_the_format_cannot_hold_is_refused(capsys):
    np.save("w.npy", numbered(1, 1, 3000))
    remap = ",".join(map(str, range(3000)))
    assert "write .safetensors instead" in refusal(capsys, f"w.npy w.npy --from abc --to abc --spatial-remap {remap}")
