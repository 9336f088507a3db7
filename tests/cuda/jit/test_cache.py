"""Cache keys, and the disk cache of compiled kernels. The CPU engine compiles nothing, so it has no disk cache."""

import hashlib
import itertools
import os
import pickle
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import primdesc as dnn
from benchmarks import concurrency
from primdesc.cuda.jit import cache, compiler
from primdesc.cuda.jit.precompile import precompile
from tests import harness
from tests.common import CONV, f32, output_of
from tests.cuda.host import A100, planning_engine

KEY = "a" * 64


def kernel_for(dtype="f32"):
    src, dst = dnn.MemoryDesc((3, 4), "f32"), dnn.MemoryDesc((3, 4), dtype)
    desc = dnn.ReorderDesc(planning_engine(A100), src=src, dst=dst, impl="cuda:direct")
    return desc.resolved.choice.plan.launches[0].kernel


def compiled_by(action):
    before = dnn.kernel_cache_info().compiled
    action()
    return dnn.kernel_cache_info().compiled - before


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMDESC_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def test_a_second_use_compiles_nothing():
    assert compiled_by(lambda: compiler.cubin_of(kernel_for(), "sm_80")) == 1
    assert compiled_by(lambda: compiler.cubin_of(kernel_for(), "sm_80")) == 0
    assert compiler.cubin_of(kernel_for(), "sm_80").startswith(b"\x7fELF")


def test_the_drivers_cache_does_not_hide_the_compilers_report(gpu):
    for _ in range(2):
        assert "0 bytes spill stores" in compiler.compile_kernel(kernel_for(), "sm_80").log


@pytest.mark.parametrize(("version", "knows_it"), [("12.1", False), ("12.8", False), ("12.9", True), ("13.0", True)])
def test_only_a_compiler_with_a_cache_is_told_not_to_use_it(monkeypatch, version, knows_it):
    """The others refuse the option."""
    monkeypatch.setattr(compiler, "nvrtc_version", lambda: version)
    compile_program = mock.Mock(return_value=(compiler.nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION,))
    monkeypatch.setattr(compiler.nvrtc, "nvrtcCompileProgram", compile_program)
    with pytest.raises(dnn.DeviceError, match=f"NVRTC {version} cannot compile"):
        compiler.compile_kernel(kernel_for(), "sm_80")
    assert (b"--no-cache" in compile_program.call_args.args[2]) == knows_it


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: b"", lambda data: b"x" + data[1:]])
def test_a_damaged_entry_is_rebuilt(folder, damage):
    good = compiler.cubin_of(kernel_for(), "sm_80")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiled_by(lambda: compiler.cubin_of(kernel_for(), "sm_80")) == 1
    assert cache.load(compiler.cache_key(kernel_for(), "sm_80")) == good


def test_a_folder_that_cannot_be_written_is_survived(folder):
    folder.write_text("a file is in the way")
    assert compiler.cubin_of(kernel_for(), "sm_80").startswith(b"\x7fELF")
    assert dnn.kernel_cache_info().entries == 0


def test_a_full_disk_is_survived_and_leaves_nothing(folder):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        cache.store(KEY, bytes(1000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(folder.iterdir())


@pytest.mark.parametrize("intruder", ["folder", "pipe", "another key's entry", "huge"])
def test_something_else_in_an_entrys_place_is_a_miss(folder, monkeypatch, intruder):
    cache.store("b" * 64, b"binary")
    place = folder / f"{KEY}.kernel"
    if intruder == "huge":
        cache.store(KEY, bytes(10_000))
        monkeypatch.setattr(cache, "MAX_BYTES", 9000)
    else:
        {"folder": os.mkdir, "pipe": os.mkfifo}.get(intruder, (folder / f"{'b' * 64}.kernel").rename)(place)
    assert cache.load(KEY) is None
    cache.store(KEY, b"ours")
    assert cache.load(KEY) == (None if intruder == "folder" else b"ours")


def test_eviction_takes_abandoned_drafts_and_no_file_of_anyone_else(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    folder.mkdir()
    theirs, (abandoned, being_written) = ["linux.kernel", "tuning.json"], (f"primdesc-{n * 16}.partial" for n in "01")
    for name in (*theirs, abandoned):
        (folder / name).write_text("old")
        os.utime(folder / name, (0, 0))
    (folder / being_written).write_text("new")
    cache.store(KEY, b"binary")
    assert sorted(os.listdir(folder)) == sorted([being_written, *theirs])


def test_a_tilde_in_the_folders_name_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PRIMDESC_CACHE_DIR", "~/cubins")
    assert cache.directory() == tmp_path / "cubins"


def test_the_gpu_works_where_nothing_can_be_written(gpu, folder, monkeypatch):
    folder.write_text("a file is in the way")
    monkeypatch.setenv("CUPY_CACHE_DIR", str(folder / "cupy"))
    program = f"""
import tempfile
dnn.Engine("gpu")
tempfile.tempdir = {str(folder)!r}
print(transposes("gpu"))
"""
    assert output_of(program) == "True\n"


def test_primitives_that_differ_in_one_field_give_their_own_results(engine):
    base = CONV.but(padding=1, post_ops=[dnn.Eltwise("relu", 0.5)])
    changes = [
        {},
        {"post_ops": [dnn.Eltwise("relu", 0.25)]},
        {"post_ops": [dnn.Eltwise("linear", 0.5)]},
        {"mode": "convolution"},
        {"padding_mode": "circular"},
        {"padding": [(2, 0), (1, 1)]},
        {"dst": dnn.MemoryDesc((2, 6, 7, 6), "f16")},
        {"dst": dnn.MemoryDesc((2, 6, 7, 6), "bf16")},
        {"dst": f32(2, 6, 7, 6, tag="nhwc")},
    ]
    assert len({base.but(**change).desc(engine) for change in changes}) == len(changes)
    for change in changes:
        base.but(**change).check(engine)


def test_a_function_tells_calls_apart_by_engine_type_and_post_op(cpu, engine):
    for where, dtype, activation in itertools.product((cpu, engine), ("float32", "float16"), (None, "relu")):
        x = harness.to_engine(np.array([[[-1, 2]]], dtype), where)
        got = dnn.functional.conv(x, x[..., 1:], activation=activation)
        assert (type(got), got.dtype, got.tolist()) == (type(x), dtype, [[[0 if activation else -2, 4]]])


def test_the_key_follows_the_config_the_target_and_the_headers(tmp_path, monkeypatch):
    keys = {compiler.cache_key(kernel_for(dtype), arch) for dtype in ("f32", "f16") for arch in ("sm_80", "sm_90a")}
    assert len(keys) == 4
    edited = shutil.copytree(compiler.KERNELS, tmp_path / "edited")
    with (edited / "common" / "types.cuh").open("a") as header:
        header.write("// a change\n")
    monkeypatch.setattr(compiler, "_source", lambda name: (edited / name).read_bytes())
    monkeypatch.setattr(compiler, "_sources_digest", compiler._sources_digest.__wrapped__)
    assert compiler.cache_key(kernel_for(), "sm_80") not in keys


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 25_000)
    keys = [letter * 64 for letter in "abc"]
    for age, key in enumerate(keys[:2]):
        cache.store(key, bytes(10_000))
        os.utime(folder / f"{key}.kernel", (age, age))
    cache.load(keys[0])
    cache.store(keys[2], bytes(10_000))
    assert [cache.has(key) for key in keys] == [True, False, True]


def test_a_cache_that_is_listed_only_now_and_then_stays_near_its_bound(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 4096 * 256)
    for number in range(400):
        cache.store(hashlib.sha256(str(number).encode()).hexdigest(), b"binary")
    assert 256 <= dnn.kernel_cache_info().entries <= 266


def test_several_processes_share_one_empty_cache(folder):
    command, environment = [sys.executable, "-m", "primdesc.cuda.jit.precompile"], {**os.environ}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) for _ in range(3)]
    for process in processes:
        process.stdin.write(pickle.dumps((kernel_for(), "sm_80")))
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 3
    assert len(list(folder.iterdir())) == 1
    assert compiled_by(lambda: compiler.cubin_of(kernel_for(), "sm_80")) == 0


def test_eight_processes_on_one_empty_cache_agree_on_the_gpu(gpu, folder):
    descs = [dnn.SoftmaxForwardDesc(gpu, src=dnn.MemoryDesc((3, 8), "f32"))]
    assert len({report.digest for report in concurrency.processes(descs, str(folder), 8)}) == 1
    assert {path.suffix for path in folder.iterdir()} == {".kernel"}


def test_precompiled_kernels_are_found(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    kernels = [kernel_for(dtype) for dtype in ("f32", "f16", "bf16", "s8")]
    precompile(kernels, "sm_80")
    assert compiled_by(lambda: [compiler.cubin_of(kernel, "sm_80") for kernel in kernels]) == 0
