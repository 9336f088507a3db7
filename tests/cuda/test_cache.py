"""The disk cache of compiled kernels."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest

import primdesc as dnn
from primdesc.cuda import cache, compiler
from primdesc.cuda.precompile import precompile
from tests.cuda.host import A100, planning_engine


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


def test_eight_processes_share_one_empty_cache(folder):
    command, environment = [sys.executable, "-m", "primdesc.cuda.precompile"], {**os.environ}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) for _ in range(8)]
    for process in processes:
        process.stdin.write(pickle.dumps(([kernel_for()], "sm_80")))
        process.stdin.close()
    assert [process.wait() for process in processes] == [0] * 8
    assert len(list(folder.iterdir())) == 1
    assert compiled_by(lambda: compiler.cubin_of(kernel_for(), "sm_80")) == 0


def test_precompiled_kernels_are_found(monkeypatch):
    monkeypatch.setattr("primdesc.cuda.precompile._usable_cores", lambda: 2)
    kernels = [kernel_for(dtype) for dtype in ("f32", "f16", "bf16", "s8")]
    precompile(kernels, "sm_80")
    assert compiled_by(lambda: [compiler.cubin_of(kernel, "sm_80") for kernel in kernels]) == 0
