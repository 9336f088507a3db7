"""Tuning and its file. Times are scripted, on a backend that offers the CPU's one plan under several names."""

import json
import multiprocessing
import os
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import primdesc as dnn
from primdesc.cli import main
from primdesc.core import timing, tuning, tuning_file
from primdesc.cpu.backend import CpuBackend
from primdesc.ir.implementation import Implementation

SAMPLE = Path(__file__).parents[1] / "samples/tuning_v1.json"
VARIANTS = {"cuda:tiled": ("small", "large"), "cuda:split": ("2", "4", "8"), "cuda:direct": ("",)}


class SeveralPlans(CpuBackend):
    """A split plan asks for a scratchpad. `planned` lists the implementations that were asked for plans."""

    def __init__(self, variants=VARIANTS, name="Test card"):
        self._variants, self._name, self.planned = variants, name, []

    @property
    def info(self):
        return {"name": self._name, "SMs": "132"}

    def implementations(self, problem):
        def planner(name):
            def plans(problem, device):
                self.planned.append(name)
                (plan,) = problem.implementations("cpu")[0].plans(problem, device)
                return [
                    replace(plan, variant=v, scratchpad_bytes=int(v) * 256 if v.isdigit() else 0)
                    for v in self._variants[name]
                ]

            return Implementation(name, plans)

        return [planner(name) for name in self._variants]


def card(**options):
    return dnn.Engine.from_backend(SeveralPlans(**options), "cpu")


def convolution(engine, batch=2, dtype="f16", tag="nhwc", **options):
    src, weights = dnn.MemoryDesc((batch, 64, 9, 9), dtype, tag), dnn.MemoryDesc((64, 64, 3, 3), dtype, "ohwi")
    return dnn.ConvolutionForwardDesc(engine, src=src, weights=weights, **{"padding": 1, **options})


def one_of_each_kind(engine):
    plain, blocked = (dnn.MemoryDesc((2, 12, 3, 3), "f32", tag) for tag in ("nchw", "nChw8c"))
    return [
        convolution(
            engine, bias=dnn.MemoryDesc((64,), "f32"), attr=dnn.Attr(post_ops=[dnn.Sum(), dnn.Eltwise("relu")])
        ),
        dnn.SoftmaxBackwardDesc(engine, diff_src=plain, diff_dst=plain, dst=plain, axis=1),
        dnn.PoolingForwardDesc(engine, src=plain, algorithm="max", kernel=2),
        dnn.ReorderDesc(engine, src=plain, dst=blocked, spatial_remap=list(range(8, -1, -1))),
    ]


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("PRIMDESC_TUNING_FILE", str(tmp_path / "folder" / "tuning.json"))
    (tmp_path / "folder").mkdir()
    return tuning_file.path()


@pytest.fixture
def times(monkeypatch):
    """Microseconds by variant. Those left out take 100, and are added when they are timed."""
    script = {"cuda:split:4": 50}

    def scripted(stream, recording, replays=5):
        recording.replay()
        return script.setdefault(recording.keep_alive[0], 100)

    def labelled(stream, desc, operand_sets):
        recording = timing.record(stream, desc, operand_sets)
        return recording._replace(keep_alive=(desc.query("variant"), recording))

    monkeypatch.setattr(tuning, "record", labelled)
    monkeypatch.setattr(tuning, "microseconds", scripted)
    monkeypatch.setattr(timing, "microseconds", scripted)
    return script


def test_the_winner_serves_later_descriptors_unless_they_name_another(times, file):
    engine, attr = card(), dnn.Attr(scratchpad="user")
    before = convolution(engine, attr=attr)
    tuned = dnn.tune(before)
    assert (before.query("variant"), tuned.query("variant")) == ("cuda:tiled:small", "cuda:split:4")
    assert tuned == convolution(engine, attr=attr)
    assert tuned.scratchpad_desc.nbytes == 1024
    assert f"Tuning chose cuda:split:4, and stored it in {file}" in convolution(card()).explain()
    assert "impl=" not in tuned.explain()
    assert convolution(engine, impl="cuda:split").query("variant") == "cuda:split:2"


def test_tuning_looks_beyond_impl_and_can_change_its_mind(times):
    assert dnn.tune(convolution(card(), impl="cuda:direct")).query("variant") == "cuda:split:4"
    times["cuda:tiled:large"] = 20
    assert dnn.tune(convolution(card())).query("variant") == "cuda:tiled:large"


def test_every_plan_but_the_direct_one_is_timed(times):
    desc = convolution(card())
    dnn.tune(desc)
    assert times.keys() == set(desc.variants()) - {"cuda:direct"}


def test_the_default_stands_against_noise(times):
    times["cuda:split:4"] = 99.5
    assert dnn.tune(convolution(card())).query("variant") == "cuda:tiled:small"


def test_nothing_is_timed_or_written_unless_asked_and_there_is_a_choice(times, file, cpu):
    dnn.Primitive(convolution(card()))
    assert list(file.parent.iterdir()) == []
    for engine in cpu, card(variants={"cuda:direct": ("",)}):
        assert dnn.tune(convolution(engine)) == convolution(engine)
    assert (len(times), file.exists()) == (1, False)


@pytest.mark.parametrize(
    "other",
    [
        {"batch": 3},
        {"dtype": "bf16"},
        {"tag": "nchw"},
        {"padding": [(2, 0), (2, 0)]},
        {"mode": "convolution"},
        {"padding_mode": "reflect"},
        {"attr": dnn.Attr(fpmath="tf32")},
        {"attr": dnn.Attr(post_ops=[dnn.Eltwise("relu")])},
        {"engine": card(name="Another card")},
    ],
    ids=lambda other: next(iter(other)),
)
def test_a_winner_serves_only_its_own_problem_and_device(times, other):
    dnn.tune(convolution(card()))
    assert convolution(**{"engine": card(), **other}).query("variant") == "cuda:tiled:small"


def test_a_stored_variant_that_no_longer_exists_is_ignored(times):
    dnn.tune(convolution(card()))
    for variants in {**VARIANTS, "cuda:split": ("2", "48")}, {"cuda:tiled": ("small",)}:
        desc = convolution(card(variants=variants))
        assert desc.query("variant") == "cuda:tiled:small"
        assert "Tuning" not in desc.explain()


def test_a_stored_winner_costs_no_reading_and_no_other_planning(times, monkeypatch):
    dnn.tune(convolution(card()))
    monkeypatch.setattr("primdesc.core.tuning_file.read_bytes", None)
    engine = card()
    assert convolution(engine).query("variant") == "cuda:split:4"
    assert engine.backend.planned == ["cuda:split"]


def test_a_file_of_version_1_still_finds_its_winners(file):
    assert {desc.query("variant") for desc in one_of_each_kind(card())} == {"cuda:tiled:small"}
    shutil.copy(SAMPLE, file)
    assert {desc.query("variant") for desc in one_of_each_kind(card())} == {"cuda:split:4"}


def test_tuning_keeps_other_entries_unknown_fields_links_and_permissions(times, file, tmp_path):
    content, target = {**json.loads(SAMPLE.read_text()), "note": "kept"}, tmp_path / "shared.json"
    target.write_text(json.dumps(content), encoding="utf-8-sig")
    target.chmod(0o660)
    file.symlink_to(target)
    dnn.tune(convolution(card(name="Another card")))
    after = json.loads(target.read_text())
    assert len(after["devices"].pop("Another card, 132 SMs")) == 1
    assert (after, file.is_symlink(), target.stat().st_mode & 0o777) == (content, True, 0o660)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format": "primdesc tuning", "version": 1, "devi', "is not valid JSON"),
        (b"\x93NUMPY\x01\x00", "is not valid JSON"),
        (b"[" * 100_000, "is not valid JSON"),
        (b'{"name": "a package"}', "holds something else"),
        (b"[]", "holds something else"),
        (b'{"format": "primdesc tuning", "version": 2, "devices": {}}', "has version 2"),
        (b'{"format": "primdesc tuning", "version": 1}', "is damaged"),
        (b'{"format": "primdesc tuning", "version": 1, "devices": {"a": {"b": {"variant": 3}}}}', "is damaged"),
    ],
    ids=["truncated", "binary", "deep", "foreign", "list", "later", "no-devices", "bad-entry"],
)
def test_an_unusable_file_stops_only_tuning_and_is_left_alone(times, file, caplog, content, cause):
    file.write_bytes(content)
    assert [convolution(card()).query("variant") for _ in range(2)] == ["cuda:tiled:small"] * 2
    with pytest.raises(dnn.InvalidArgumentError, match=f"tuning.json {cause}.*PRIMDESC_TUNING_FILE"):
        dnn.tune(convolution(card()))
    assert caplog.text.count(cause) == 1
    assert (file.read_bytes(), len(times)) == (content, 1)


@pytest.mark.parametrize(("name", "cause"), [("folder", "is not a regular file"), ("plain/below", "cannot be updated")])
def test_a_path_that_cannot_be_the_file_is_named(times, tmp_path, monkeypatch, name, cause):
    (tmp_path / "plain").touch()
    monkeypatch.setenv("PRIMDESC_TUNING_FILE", str(tmp_path / name))
    with pytest.raises(dnn.InvalidArgumentError, match=f"{name} {cause}"):
        dnn.tune(convolution(card()))


def test_a_failed_write_leaves_the_old_file(times, file, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    shutil.copy(SAMPLE, file)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(dnn.InvalidArgumentError, match="No space left"):
        dnn.tune(convolution(card()))
    assert file.read_bytes() == SAMPLE.read_bytes()
    assert {path.name for path in file.parent.iterdir()} <= {"tuning.json", "tuning.json.lock"}


def test_the_default_file_is_beside_the_kernels_and_may_start_empty(times, tmp_path, monkeypatch):
    monkeypatch.delenv("PRIMDESC_TUNING_FILE")
    monkeypatch.setenv("PRIMDESC_CACHE_DIR", str(tmp_path))
    (tmp_path / "tuning.json").touch()
    dnn.tune(convolution(card()))
    assert "cuda:split:4" in (tmp_path / "tuning.json").read_text()


def store_winners(start, batches):
    engine = card()
    problems = [convolution(engine, batch).resolved.problem for batch in batches]
    start.wait()
    for problem in problems:
        tuning_file.store(engine.backend, problem, "cuda:split:8", 1.0)


def test_concurrent_processes_lose_no_entries():
    context = multiprocessing.get_context("spawn")
    start, batches = context.Barrier(3, timeout=120), range(1, 61)
    processes = [context.Process(target=store_winners, args=(start, batches[i::3])) for i in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert {convolution(card(), batch).query("variant") for batch in batches} == {"cuda:split:8"}


def test_the_lock_is_let_go_though_a_forked_child_has_it_open(file, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    flock, inherited = fcntl.flock, []
    monkeypatch.setattr(fcntl, "flock", lambda lock, how: (inherited.append(os.dup(lock)), flock(lock, how)))
    tuning_file.check_usable()
    with open(f"{file}.lock", "a") as lock:
        flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if it is still held
    for descriptor in inherited:
        os.close(descriptor)


def test_alternatives_are_what_impl_gives(cpu):
    engine, attr = card(), dnn.Attr(scratchpad="user")
    desc = convolution(engine, attr=attr, impl="cuda:split")
    assert desc.alternatives() == [convolution(engine, attr=attr, impl=variant) for variant in desc.variants()]
    assert pickle.loads(pickle.dumps(convolution(cpu).alternatives()[0])) == convolution(cpu)


@pytest.mark.parametrize("bad", [None, dnn.ConvolutionForwardDesc()], ids=["none", "empty"])
def test_only_a_descriptor_can_be_tuned(bad):
    with pytest.raises(dnn.InvalidArgumentError, match=r"desc is None|is empty"):
        dnn.tune(bad)


def test_every_kind_of_primitive_is_really_timed(engine):
    descs = one_of_each_kind(engine)[1:] if engine.kind == "gpu" else one_of_each_kind(card())
    for desc in descs:  # the GPU's many convolution kernels are compiled once, for the next test
        tuned = dnn.tune(desc)
        assert tuned.query("variant") in desc.variants()
        assert ("Tuning chose" in tuned.explain()) == (len(tuning.candidates(desc)) > 1)


def test_a_tuned_convolution_is_right(gpu, cpu):
    random = np.random.default_rng(0)
    src, weights = (random.integers(-1, 2, dims).astype(np.float16) for dims in [(2, 64, 9, 9), (64, 64, 3, 3)])
    results = []
    for desc in dnn.tune(convolution(gpu)), convolution(cpu):
        dst, stream = dnn.Memory(desc.dst_desc, desc.engine), dnn.Stream(desc.engine)
        inputs = dnn.reorder(src, "nhwc", desc.engine), dnn.reorder(weights, "ohwi", desc.engine)
        dnn.Primitive(desc).execute(stream, src=inputs[0], weights=inputs[1], dst=dst)
        results.append(dst.read())
    np.testing.assert_array_equal(*results)


def test_the_benchmark_times_the_winner_beside_the_default(times, monkeypatch, capsys):
    engine = card()
    monkeypatch.setattr(dnn, "Engine", lambda kind: engine)
    monkeypatch.setattr("primdesc.bench.runner.record", tuning.record)
    assert main(["bench", "mb2ic8ih5oc8kh3", "--no-peer", "--tune"]) == 0
    assert "default choice's time over the tuned one's: mean 2.000" in capsys.readouterr().out
    assert main(["bench", "mb2ic8ih5oc8kh3", "--no-peer"]) == 0
    assert "cuda:split:4 (tuned)" in capsys.readouterr().out
