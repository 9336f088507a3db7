"""A model file may be damaged, or need what primdesc lacks, or be made to do harm."""

import contextlib

import numpy as np
import onnx
import pytest

import primdesc as dnn
from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine
from primdesc.onnx import Session, backend
from primdesc.onnx.model import MAX_DEPTH
from tests.onnx.models import model, ours, planned
from tests.onnx.test_session import CLASSIFIER, IMAGE

VALUES = np.arange(4, dtype=np.float32)


def test_one_refusal_names_all_that_a_model_lacks(cpu):
    proto = model(
        """(float[2, 2] x, bool c, uint64[2] u) => (float[?] y) {
            a = NonZero(x)
            b = If <then_branch = t () => (float z) { z = Neg(x) }, else_branch = e () => (float z) { z = Abs(x) }> (c)
            d = com.example.Magic(x)
            e = Cast <to = 8> (x)
            f = Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (x)
            g = Cast <to = 7> (x)
            h = ReduceMax <keepdims = 0> (g, axes)
            y = Reshape(x, h)
        }""",
        axes=[0],
    )
    with pytest.raises(dnn.UnimplementedError) as refusal:
        Session(proto, cpu)
    wanted = "NonZero", "'If'", "com.example::Magic", "uint64", "string", "tf_crop", "depend on the data in 'x'"
    assert [word for word in wanted if word not in str(refusal.value)] == []
    assert backend.is_compatible(CLASSIFIER) and not backend.is_compatible(proto)


@pytest.mark.parametrize(("opset", "message"), [(10, "Clip before opset 11"), (999, "opset 999")])
def test_an_operator_of_another_meaning_is_refused(cpu, opset, message):
    with pytest.raises(dnn.UnimplementedError, match=message):
        Session(model("(float[2] x) => (float[2] y) { y = Clip(x) }", opset), cpu)


def with_external_data(folder, location, **entries):
    proto = model("(float[4] x) => (float[4] y) { y = Add(x, w) }")
    tensor = proto.graph.initializer.add(name="w", dims=[4], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


@pytest.fixture
def folder(tmp_path):
    inside = tmp_path / "model"
    (inside / "data").mkdir(parents=True)
    for path in tmp_path / "outside.bin", inside / "data/w.bin":
        path.write_bytes(b"?" + VALUES.tobytes())
    (inside / "link.bin").symlink_to(tmp_path / "outside.bin")
    (inside / "up").symlink_to(tmp_path)
    return inside


def test_external_data_is_read_when_the_model_is_opened(cpu, folder):
    session = Session(with_external_data(folder, "data/w.bin", offset=1, length=16), cpu)
    (folder / "data/w.bin").write_bytes(bytes(17))
    np.testing.assert_array_equal(session.run(None, {"x": VALUES})[0], 2 * VALUES)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        *((each, {}, "stays in the model's folder") for each in ("../outside.bin", "link.bin", "up/outside.bin")),
        ("{folder}/data/w.bin", {}, "expected a relative path"),
        *((each, {}, "expected a file that exists") for each in ("missing.bin", "data", "")),
        ("data/w.bin", {"offset": 2}, "16 bytes at 2, in a file of 17"),
        ("data/w.bin", {"offset": -1}, "16 bytes at -1"),
        ("data/w.bin", {"length": 2**60}, "expected 16"),
        ("data/w.bin", {"offset": "one"}, "cannot be read"),
    ],
)
def test_external_data_stays_in_its_folder_and_its_file(cpu, folder, location, entries, message):
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        Session(with_external_data(folder, location.format(folder=folder), **entries), cpu)


def test_bytes_have_no_folder_not_even_the_current_one(cpu, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with pytest.raises(dnn.InvalidArgumentError, match="expected the model as a path"):
        Session(with_external_data(folder, "data/w.bin").read_bytes(), cpu)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y) y = Neg(a)", "a cycle through the"),
        ("y = Neg(nothing)", "'nothing' is read, and nothing defines it"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("y = Concat(x, x)", "axis"),
        ("c = ConstantOfShape(huge) y = Add(x, c)", "unfolds to the constant"),
        ("c = Expand(one, column) d = Transpose(c) e = Add(c, d) y = Add(x, e)", "unfolds to the constant"),
        ("c = Range(one, many, one) y = Add(x, c)", "the range would have"),
        ("c = Tile(huge, far) y = Reshape(x, c)", "unfolds to the constant"),
        ("y = Gather(huge, far)", "an index is 1000000000; expected at most 1"),
    ],
)
def test_a_bad_graph_is_refused_when_it_is_opened(cpu, nodes, message):
    weights = {
        "huge": [2**17] * 2,
        "column": [2**17, 1],
        "far": [10**9],
        "one": np.float32(1),
        "many": np.float32(1e15),
    }
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        Session(model(f"(float[1] x) => (float[1] y) {{ {nodes} }}", **weights), cpu)


def chain(first, length, *op_types):
    proto = model("(float[2, 2] x) => (float[2, 2] y) { y = Add(x, v0) }", w=np.ones((2, 2), np.float32))
    for index in range(length):
        source = f"v{index + 1}" if index + 1 < length else first
        proto.graph.node.append(onnx.helper.make_node(op_types[index % len(op_types)], [source], [f"v{index}"]))
    return proto


def test_a_graph_may_be_deep_and_out_of_order_up_to_the_limits(cpu, monkeypatch):
    x = VALUES.reshape(2, 2)
    np.testing.assert_array_equal(ours(cpu, chain("x", 1200, "Neg"), x=x)[0], 2 * x)
    with pytest.raises(dnn.InvalidArgumentError, match=f"the depth of the graph is {MAX_DEPTH + 1}"):
        Session(chain("x", MAX_DEPTH, "Neg"), cpu)
    monkeypatch.setattr("primdesc.onnx.model.MAX_NODES", 3)
    with pytest.raises(dnn.InvalidArgumentError, match="the number of nodes is 4"):
        Session(chain("x", 3, "Neg"), cpu)


def test_an_index_that_is_fed_is_clamped(engine):
    proto = model("(int64[6] i) => (float[6] y) { y = Gather(w, i) }", w=VALUES + 1)
    assert ours(engine, proto, i=np.array([-(2**63), -5, -1, 1, 4, 2**62]))[0].tolist() == [1, 1, 4, 2, 4, 4]


@pytest.mark.parametrize("name", ["marker", "dst", "stream", 'marker"); } //'])
def test_no_name_reaches_a_kernel(cpu, name):
    proto = model("(float[4] x) => (float[4] y) { y = Add(x, w) }", w=VALUES)
    proto.graph.input[0].name = proto.graph.node[0].input[0] = proto.graph.node[0].name = name
    plans = [each.desc.resolved.choice.plan for each in planned(planning_engine(H200), proto).partitions]
    assert plans[0].launches and "marker" not in repr(plans)
    np.testing.assert_array_equal(Session(proto, cpu).run(None, {name: VALUES})[0], 2 * VALUES)


@pytest.mark.parametrize("data", [b"", b"PK\x03\x04 an archive", b"version https://git-lfs.github.com/spec/v1", None])
def test_what_is_no_model_is_refused(cpu, data):
    with pytest.raises(dnn.InvalidArgumentError):
        Session(data, cpu)


def test_a_damaged_file_runs_or_gives_one_of_our_errors(cpu):
    data, rng = CLASSIFIER.SerializeToString(), np.random.default_rng(0)
    weights = data.index(CLASSIFIER.graph.initializer[0].raw_data)
    structure = [*range(weights), *range(weights + 864, len(data))]
    for at in rng.choice(structure, 300):
        with pytest.raises(dnn.InvalidArgumentError):
            Session(data[:at], cpu)
        with contextlib.suppress(dnn.Error), np.errstate(all="ignore"):
            Session(data[:at] + rng.bytes(1) + data[at + 1 :], cpu).run(None, {"image": IMAGE})
