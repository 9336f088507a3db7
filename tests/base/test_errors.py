"""The exceptions, and that no other kind reaches a caller who passes the wrong Python type."""

import pickle

import numpy as np
import pydantic
import pytest

import primdesc as dnn
from tests.common import CONV, SRC, each_problem, invalid

JUNK = [object(), "junk", b"\x01", 2.5, float("nan"), True, {3, 2}, {"a": 1}, [None], [[["x"]]], np.ones(2), 2**70]
each_junk = pytest.mark.parametrize("junk", JUNK, ids=lambda junk: type(junk).__name__)


@pytest.mark.parametrize(
    ("error", "builtin", "status"),
    [
        (dnn.InvalidArgumentError, ValueError, "invalid_arguments"),
        (dnn.UnimplementedError, NotImplementedError, "unimplemented"),
        (dnn.OutOfMemoryError, MemoryError, "out_of_memory"),
        (dnn.DeviceError, Exception, "runtime_error"),
    ],
)
def test_hierarchy_and_status(error, builtin, status):
    raised = pickle.loads(pickle.dumps(error("why")))
    assert isinstance(raised, dnn.Error)
    assert isinstance(raised, builtin)
    assert not isinstance(raised, pydantic.ValidationError)
    assert (raised.status, str(raised)) == (status, "why")


@each_junk
@pytest.mark.parametrize("field", ["dims", "dtype", "tag", "strides"])
def test_junk_in_a_memory_desc(field, junk):
    with invalid(field):
        dnn.MemoryDesc(**{"dims": (3, 2), "dtype": "f32", field: junk})


@each_junk
@pytest.mark.parametrize("method", ["reshape", "permute_axes", "offset"])
def test_junk_in_a_memory_desc_method(method, junk):
    with invalid():
        getattr(SRC, method)(junk)


@each_junk
@pytest.mark.parametrize("field", ["scales", "zero_points", "post_ops", "fpmath", "scratchpad"])
def test_junk_in_an_attr(field, junk):
    with invalid(field):
        dnn.Attr(**{field: junk})


@each_junk
def test_junk_in_post_ops_and_geometries(junk):
    makers = [
        lambda: dnn.Eltwise(junk),
        lambda: dnn.Binary(junk, SRC),
        lambda: dnn.Binary("add", junk),
        lambda: dnn.Prelu(junk),
        lambda: dnn.Sum(dtype=junk),
        lambda: dnn.Sum(zero_point=junk),
        lambda: dnn.Sum(scale=[junk]),
        lambda: dnn.ConvolutionGeometry(strides=junk),
        lambda: dnn.ConvolutionGeometry(padding=junk),
        lambda: dnn.PoolingGeometry("pooling_max", junk),
    ]
    for make in makers:
        with invalid():
            make()


@each_problem
@each_junk
def test_junk_in_a_primitive_desc(cpu, case, junk):
    make = getattr(dnn, f"{case.name}Desc")
    keywords = {key: value.desc(cpu) if key == "hint" else value for key, value in case.keywords.items()}
    names = [*keywords, "attr"] if isinstance(junk, str) else [*keywords, "attr", "impl"]  # any string may name one
    if "onvolution" in case.name:
        names += ["strides", "padding", "dilation", "groups", "mode", "padding_mode", "algorithm", "geometry"]
    for name in names:
        with invalid(name):
            make(cpu, **keywords | {name: junk})
    with invalid("engine"):
        make(junk, **keywords)


@each_junk
def test_junk_in_the_runtime_objects(cpu, junk):
    primitive = dnn.Primitive(CONV.desc(cpu))
    calls = [
        lambda: dnn.Engine(junk),
        lambda: dnn.Engine("cpu", junk),
        lambda: dnn.Engine.count(junk),
        lambda: dnn.Stream(junk),
        lambda: dnn.Memory(junk, cpu),
        lambda: dnn.Memory(SRC, junk),
        lambda: dnn.Memory(SRC, cpu, junk),
        lambda: dnn.Memory(SRC, cpu).write(junk),
        lambda: dnn.Memory(SRC, cpu).read(stream=junk),
        lambda: dnn.Memory.wrap(np.ones((2, 2), np.float32), junk),
        lambda: dnn.Primitive(junk),
        lambda: dnn.Primitive(primitive.desc, cache_blob=junk),
        lambda: dnn.reorder(np.ones((2, 2), np.float32), junk),
        lambda: primitive.execute(dnn.Stream(cpu), src=junk, weights=junk, dst=junk),
        lambda: primitive.execute(junk),
        lambda: primitive.desc.query(junk),
        lambda: primitive.desc.arg_desc(junk),
    ]
    for call in calls:
        with invalid():
            call()


@pytest.mark.parametrize(
    ("frozen", "field"),
    [
        (SRC, "dims"),
        (dnn.Attr(), "fpmath"),
        (dnn.Sum(), "scale"),
        (dnn.Eltwise("relu"), "alpha"),
        (dnn.Binary("add", SRC), "src1"),
        (dnn.Prelu(0), "mask"),
        (dnn.ConvolutionGeometry(), "strides"),
        (dnn.PoolingGeometry("pooling_max", 2), "kernel"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_frozen_field_stays(frozen, field):
    value = getattr(frozen, field)
    with invalid(field):
        setattr(frozen, field, value)
    with invalid(field):
        delattr(frozen, field)
    assert getattr(frozen, field) == value


def test_a_misspelt_keyword_does_not_vanish(cpu):
    for make in (
        lambda: dnn.MemoryDesc((2,), "f32", stride=(2,)),
        lambda: dnn.Attr(postops=[]),
        lambda: dnn.Sum(scales=2),
        lambda: CONV.desc(cpu, stride=2),
    ):
        with pytest.raises((TypeError, dnn.InvalidArgumentError), match=r"stride|postops|scales"):
            make()


def test_validating_strings_raises_our_error():
    with invalid("fpmath", "fast"):
        dnn.Attr.model_validate_strings({"fpmath": "fast"})
