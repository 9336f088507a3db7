"""`PRIMDESC_VERBOSE` and NVTX ranges."""

import os
import subprocess
import sys

import pytest

import primdesc as dnn
from primdesc.cli import main
from tests.cases import Case
from tests.common import CONV, POOL, REORDER, SOFTMAX, SRC, execute, f32, invalid, memories
from tests.cuda.host import A100, planning_engine


@pytest.fixture
def logged(capsys):
    """A function of the lines since its last call, each without its prefix."""
    level = dnn.set_verbose("none")
    yield lambda: [
        line.removeprefix("primdesc_verbose,v1,primitive,")
        for line in capsys.readouterr().out.splitlines()
        if ",info," not in line
    ]
    dnn.set_verbose(level)


def run(case, engine):
    desc = case.desc(engine)
    execute(desc, engine, **{name: dnn.Memory(tensor, engine) for name, tensor in desc.arguments.items()})
    return desc


@pytest.mark.parametrize(
    ("case", "fields"),
    [
        (
            Case(
                "Reorder",
                src=f32(2, 5, 3, 4),
                dst=dnn.MemoryDesc((2, 5, 3, 4), "s8", "nChw8c"),
                scales={"dst": 0},
            ),
            "reorder,cpu:numpy,undef,src:f32::blocked:abcd::f0 dst:s8:p:blocked:aBcd8b::f0,"
            "attr-scales:dst:0:f32,,2x5x3x4",
        ),
        (
            CONV.but(
                weights=f32(2, 3, 2, 3, 3, tag="any"),
                strides=2,
                dilation=2,
                padding=1,
                fpmath="tf32",
                post_ops=[dnn.Sum(0.5), dnn.Eltwise("relu", 0.1), dnn.Binary("add", f32(1, 6, 1, 1))],
            ),
            "convolution,cpu:numpy,forward_training,src:f32::blocked:abcd::f0 wei:f32:a:blocked:abdec::f0 "
            "bia:undef::undef::: dst:f32::blocked:abcd::f0,attr-fpmath:tf32 "
            "attr-post-ops:sum:0.5+eltwise_relu:0.1+binary_add:f32:2,alg:convolution_direct,"
            "g2mb2_ic4oc6_ih7oh3kh3sh2dh1ph1_iw6ow2kw3sw2dw1pw1",
        ),
        (
            POOL.but(kernel=3, strides=2),
            "pooling,cpu:numpy,forward_training,src:f32::blocked:abcd::f0 dst:f32::blocked:abcd::f0 "
            "ws:u8::blocked:abcd::f0,,alg:pooling_max,mb2ic4_ih7oh3kh3sh2dh0ph0_iw6ow2kw3sw2dw0pw0",
        ),
        (
            SOFTMAX.but(src=SRC.submemory((2, 2, 7, 6), (0, 1, 0, 0))),
            "softmax,cpu:numpy,forward_training,src:f32:0:blocked:abcd:168x42x6x1:f0 dst:f32::blocked:abcd::f0,,"
            "alg:softmax_accurate axis:1,2x2x7x6",
        ),
    ],
    ids=["reorder", "convolution", "pooling", "softmax"],
)
def test_a_line_has_onednns_fields(cpu, logged, case, fields):
    dnn.set_verbose(1)
    run(case, cpu)
    (line,) = logged()
    assert line.rpartition(",")[0] == f"exec,cpu,{fields}"
    assert float(line.rpartition(",")[2]) > 0


@pytest.mark.parametrize(
    ("operand", "words"),
    [
        (dnn.MemoryDesc((2, 4, 7, 6), "f32", strides=(400, 1, 50, 8)), "15:acdb:400x1x50x8"),
        (dnn.MemoryDesc((1, 4, 1, 1), "f32", strides=(8, 2, 1, 1)), "2:abcd:8x2x1x1"),
    ],
)
def test_a_strided_binary_operand_replays_with_its_strides(cpu, logged, small_floors, tmp_path, operand, words):
    dnn.set_verbose(1)
    run(SOFTMAX.but(post_ops=[dnn.Binary("add", operand)]), cpu)
    (line,) = logged()
    assert f",attr-post-ops:binary_add:f32:{words}," in line
    (tmp_path / "log").write_text(f"primdesc_verbose,v1,primitive,{line}\n")
    assert main(["bench", "--log", str(tmp_path / "log"), "--engine=cpu", "--no-peer"]) == 0
    assert any(f"binary_add:f32:{words}," in each for each in logged() if each.startswith("exec"))


def test_each_level_logs_its_own_operations(engine, logged):
    case = CONV.but(padding=(3, 5))
    for level, operations in [
        ("profile_create", ["create:cache_miss"]),
        (2, ["create:cache_hit", "exec"]),
        ("dispatch, PROFILE_EXEC", ["create:dispatch", "exec"]),
        ("error", []),
    ]:
        dnn.set_verbose(level)
        run(case, engine)
        assert list(dict.fromkeys(line.partition(",")[0] for line in logged())) == operations


def test_dispatch_and_check_say_why(logged):
    dnn.set_verbose("all")
    desc = CONV.desc(planning_engine(A100))
    *refusals, chosen = logged()
    assert any("cuda:wgmma," in line and "refuses: " in line and "sm_90" in line for line in refusals)
    assert chosen.endswith(f"runs it: {desc.resolved.choice.plan.summary}")
    assert not CONV.but(strides=0).desc(planning_engine(A100), allow_empty=True)
    assert logged() == ["create:check,convolution,strides is 0; expected at least 1"]


def test_earlier_primitives_are_logged_and_a_capture_is_not_broken(engine, logged):
    stream, primitive = dnn.Stream(engine, own=True), dnn.Primitive(REORDER.desc(engine))
    arguments, want = memories(REORDER, primitive.desc, engine)
    bound = primitive.bind(**arguments)
    dnn.set_verbose(1)
    with stream.capture() as graph:
        bound(stream)
    graph.launch()
    assert (arguments["dst"].read() == want).all()
    assert [line.rpartition(",")[2] for line in logged()] == ["0"]


def test_an_nvtx_range_names_the_primitive(gpu, logged, monkeypatch):
    from cupy.cuda import nvtx

    marks, push, pop = [], nvtx.RangePush, nvtx.RangePop
    monkeypatch.setattr(nvtx, "RangePush", lambda name: (marks.append(name), push(name)))
    monkeypatch.setattr(nvtx, "RangePop", lambda: (marks.append("end"), pop()))
    dnn.set_verbose("nvtx")
    variant = run(SOFTMAX, gpu).query("variant")
    assert (marks, logged()) == ([f"primdesc softmax forward_training 2x4x7x6 {variant}", "end"], [])


def test_the_variable_is_read_and_a_bad_level_is_named():
    def finished(level):
        program = "import primdesc; primdesc.functional.softmax([1.0])"
        environment = {**os.environ, "PRIMDESC_VERBOSE": level}
        return subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
        )

    version, template, line = finished("1").stdout.splitlines()
    assert version == f"primdesc_verbose,v1,info,primdesc v{dnn.__version__}"
    assert len(template.split(",")) - 1 == len(line.split(",")) == 13
    assert "PRIMDESC_VERBOSE is ignored: the verbose level is 'loud'" in finished("loud").stderr
    with invalid("'loud'", "dispatch"):
        dnn.set_verbose("loud")
