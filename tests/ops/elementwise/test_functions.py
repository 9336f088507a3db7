"""The functions against PyTorch's: values, types and gradients."""

from functools import partial

import numpy as np
import pytest

import primdesc as dnn
import primdesc.functional
from tests.common import invalid

torch = pytest.importorskip("torch")
F = dnn.functional

PLAIN = "abs elu exp gelu hardsigmoid hardswish hardtanh leaky_relu log logsigmoid mish relu relu6 rsqrt sigmoid silu"
FORMULAS = "ceil celu cos erf expm1 floor log1p neg reciprocal round selu sign sin softsign trunc"
UNARY = [
    *((name, {}) for name in f"{PLAIN} {FORMULAS} softplus sqrt square tanh".split()),
    ("gelu", {"approximate": "tanh"}),
    ("softplus", {"beta": 2}),
    ("celu", {"alpha": -2}),
    ("clamp", {"min": -1, "max": 3}),
    ("clamp", {"max": 0.5}),
    ("clamp", {"min": 2, "max": 1}),
]
BINARY = [(name, {}) for name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum", "fmod", "remainder")]
BINARY += [("sub", {"alpha": 3}), ("div", {"rounding_mode": "floor"}), ("div", {"rounding_mode": "trunc"})]


def theirs(name):
    return getattr(torch, name, None) or getattr(torch.nn.functional, name)


def random(device, *shape):
    """Return halves, so that kinks and ties are among them."""
    generator = torch.Generator().manual_seed(len(shape))
    return (torch.randint(-13, 14, shape, generator=generator) / 2).to(device)


def assert_same_with_gradients(ours, expected, *tensors):
    leaves = [each.requires_grad_() for each in tensors]
    got, want = ours(*leaves), expected(*leaves)
    torch.testing.assert_close(got, want, equal_nan=True)
    gradient = random(got.device, *got.shape) + 0.25
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, gradient) for y in (got, want)), equal_nan=True)


@pytest.mark.parametrize(("name", "options"), UNARY)
def test_unary(torch_device, engine, name, options):
    x = random(torch_device, 3, 5, 7).transpose(0, 2)
    assert getattr(F, name)(x, **options).stride() == x.stride()
    assert_same_with_gradients(lambda x: getattr(F, name)(x, **options), lambda x: theirs(name)(x, **options), x)


@pytest.mark.parametrize(("name", "options"), BINARY)
@pytest.mark.parametrize("shapes", [((4, 1, 7), (5, 1)), ((), (9,)), ((), ())])
def test_binary(torch_device, engine, name, options, shapes):
    x, y = (random(torch_device, *shape) for shape in shapes)
    ours = getattr(F, name)
    assert_same_with_gradients(lambda x, y: ours(x, y, **options), lambda x, y: theirs(name)(x, y, **options), x, y)


@pytest.mark.parametrize("name", ["sub", "mul", "div", "pow", "maximum", "remainder"])
@pytest.mark.parametrize("number", [0, -0.0, 2, -1.5])
def test_a_number_acts_as_a_tensor_with_no_axes(name, number):
    ours, tensor, x = getattr(F, name), torch.tensor(float(number)), random("cpu", 40)
    assert_same_with_gradients(lambda x: ours(x, number), lambda x: theirs(name)(x, tensor), x)
    assert_same_with_gradients(lambda x: ours(number, x), lambda x: theirs(name)(tensor, x), x)


def test_clamp_between_arrays():
    assert_same_with_gradients(F.clamp, torch.clamp, random("cpu", 9, 4, 7), random("cpu", 4, 7), random("cpu", 7))


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor"])
def test_predicates(torch_device, engine, name):
    x, y = random(torch_device, 9, 1), random(torch_device, 30)
    for operands in (x, y), (x > 0, y.int()):
        torch.testing.assert_close(getattr(F, name)(*operands), theirs(name)(*operands))


def test_a_number_is_compared_in_the_type_of_the_array():
    assert F.eq(np.array([0.1, 0.2], np.float16), 0.1).tolist() == [True, False]


def test_gradients_run_none_of_pytorchs_arithmetic():
    x, y = random("cpu", 5, 3).requires_grad_(), random("cpu", 3).requires_grad_()
    result = F.where(x > 0, F.maximum(F.pow(F.rsqrt(F.clamp(x, 1, 4)), y), 1), 2)
    with torch.profiler.profile() as profile:
        torch.autograd.grad(result, (x, y), result.detach())
    names = {event.name.removeprefix("aten::") for event in profile.events()}
    assert "empty_strided" in names and names.isdisjoint({"mul", "div", "pow", "where", "sum", "ge", "eq", "log"})


def test_second_derivatives():
    x, y = (random("cpu", *shape).double().abs().add(0.25).requires_grad_() for shape in ((2, 3), (3,)))
    assert torch.autograd.gradgradcheck(lambda x, y: F.div(F.sin(F.pow(x, y)), F.rsqrt(y)), (x, y))


def test_types_that_we_lack_are_exact_or_refused():
    assert F.add(np.array([2**32 - 1], np.uint32), 2**60).tolist() == [2**60 + 2**32 - 1]
    for call in F.abs, F.relu, F.amax, lambda x: F.add(x, 1):
        with pytest.raises(dnn.UnimplementedError, match="uint64"):
            call(np.array([2**60 + 1], np.uint64))


def test_where(torch_device, engine):
    condition, x, y = random(torch_device, 5, 4, 1) > 0, random(torch_device, 4, 3), random(torch_device, 3)
    assert_same_with_gradients(lambda x, y: F.where(condition, x, y), lambda x, y: torch.where(condition, x, y), x, y)


@pytest.mark.parametrize("name", ["add", "div"])
def test_types_are_promoted_as_in_pytorch(name):
    types = torch.uint8, torch.int8, torch.int64, torch.float16, torch.bfloat16, torch.float64
    arrays = [torch.tensor([1, 6]).to(dtype) for dtype in types]
    for x in arrays:
        for y in [*arrays, arrays[2][1], arrays[-1][1], arrays[0] > 1, 2, 0.5, True]:
            torch.testing.assert_close(getattr(F, name)(y, x), theirs(name)(y, x))


def test_integers_stay_whole_where_they_can():
    x = torch.tensor([-(2**60) - 1, 2**60 + 1, 3])
    for call in (
        lambda f: f.relu(x),
        lambda f: f.abs(x),
        lambda f: f.clamp(x, max=4),
        lambda f: f.clamp(x, 0.5),
        lambda f: f.sub(x, 2**55 + 1, alpha=3),
        lambda f: f.maximum(x, x - 1),
        lambda f: f.sqrt(x[2:] + 1),
        lambda f: f.pow(x, 3),
        lambda f: f.floor(x),
        lambda f: f.remainder(x, -7),
        lambda f: f.floor_divide(x, 7),
        lambda f: f.gt(x, 2**60),
    ):
        torch.testing.assert_close(call(F), call(torch), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
def test_integers_wrap_round(torch_device, engine, dtype):
    x = torch.tensor([torch.iinfo(dtype).min, 3, torch.iinfo(dtype).max], dtype=dtype, device=torch_device)
    for call in (
        lambda f: f.add(x, x, alpha=3),
        lambda f: f.sub(x, 5, out=x.clone()),
        lambda f: f.mul(x, x, out=x.long()),
        lambda f: f.add(x, x.long(), out=x.clone()),
        lambda f: f.square(x),
        lambda f: f.neg(x),
        lambda f: f.pow(x, 7),
        lambda f: f.abs(x[0]),
        lambda f: f.maximum(x, x.new_tensor(2**32 + 44, dtype=torch.int64)),
        lambda f: f.sum(x[1:], dtype=dtype),
        lambda f: f.sum(x[1:], 0, out=x.new_empty(())),
    ):
        torch.testing.assert_close(call(F), call(torch))
    torch.testing.assert_close(torch.from_numpy(F.add(x.cpu().numpy(), 1)), x.cpu() + 1)


def test_integers_are_never_rounded_or_saturated():
    x = np.array([1, 200], np.uint8)
    for call in (lambda: F.div(x, 3, out=x), lambda: F.add(x, 0.5, out=x)):
        with invalid("out holds integers"):
            call()
    for call in (lambda: F.leaky_relu(x, inplace=True), lambda: F.relu(x, out=np.empty(2, np.int8))):
        with invalid("expected a type that holds it"):
            call()
    with invalid("a number is -1"):
        F.where(x > 1, x, -1)
    with invalid("exponent is -2"):
        F.pow(x, -2)
    assert x.tolist() == [1, 200]


def test_bools_give_pytorchs_types():
    x = torch.tensor([True, False])
    for call in (lambda f: f.exp(x), lambda f: f.rsqrt(x), lambda f: f.square(x), lambda f: f.clamp(x, 0, 5)):
        torch.testing.assert_close(call(F), call(torch))


def test_special_values():
    x = torch.tensor([-np.inf, -0.0, np.nan, np.inf])
    for name in "relu", "rsqrt", "sigmoid", "tanh", "exp":
        assert_same_with_gradients(getattr(F, name), theirs(name), x)
    assert F.maximum(x, 1)[2].isnan() and F.minimum(1, x)[2].isnan()


def test_in_place():
    x = np.array([[-1, 2], [3, -4]], np.float32)
    assert F.relu(x, inplace=True) is x and F.sub([1, 2], x, out=x) is x
    assert x.tolist() == [[1, 0], [-2, 2]]
    silu = torch.nn.functional.silu
    assert_same_with_gradients(lambda x: F.silu(x * 2, True), lambda x: silu(x * 2, True), random("cpu", 9))


@pytest.mark.parametrize(
    "transform", [torch.func.vmap, torch.fx.symbolic_trace, partial(torch.compile, backend="eager", fullgraph=True)]
)
def test_transforms_see_pytorchs_operations(transform):
    def model(f):
        return lambda x: f.add(f.mul(f.abs(f.tanh(x)), 2), f.clamp(f.sin(x), 0), alpha=2)

    x = random("cpu", 2, 3)
    torch.testing.assert_close(transform(model(F))(x), transform(model(torch))(x))


def test_a_gradient_is_not_dropped():
    array, tensor = np.ones(2, np.float32), torch.ones(2, requires_grad=True)
    for call in F.mul, F.matmul, lambda *arrays: F.cat(arrays):
        with invalid("requires a gradient"):
            call(array, tensor)
        with torch.no_grad():
            call(array, tensor)


def test_refusals():
    with invalid("(1, 3)", "(2, 2)"):
        F.add(np.ones((2, 2)), np.ones(3))
    with invalid("alpha is 0.5"):
        F.add([1], [2], alpha=0.5)
    with invalid("approximate is 'fast'"):
        F.gelu([1.0], "fast")


def test_numbers_alone_keep_their_digits():
    assert F.floor(np.float64(16777217.5)) == 16777217
    assert F.add(1.0, 1e-12) == 1.0 + 1e-12
    assert F.where(np.array([True]), 1.0, 0.0).dtype == np.float32
