"""What an operation gets from `Function` for its recipes: each way to state a gradient, beside PyTorch's function."""

import subprocess
import sys

import numpy as np
import pytest

import primdesc as dnn
from primdesc.calls.function import Function
from tests.common import invalid

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def describe_maxima(site, kernel):
    return dnn.PoolingForwardDesc(
        site.engine, src=site.tensors["src"], algorithm="max", kernel=kernel, attr=site.attr()
    )


def describe_maxima_backward(site, kernel):
    hint, diff_dst = describe_maxima(site, kernel), site.tensors["diff_dst"]
    return dnn.PoolingBackwardDesc(site.engine, diff_src=hint.src_desc, diff_dst=diff_dst, hint=hint, attr=site.attr())


def describe_exp(site, scale):
    """Pooling over a window of one leaves only the post-ops."""
    attr = site.attr(post_ops=[dnn.Eltwise("linear", scale), dnn.Eltwise("exp")])
    return dnn.PoolingForwardDesc(site.engine, **site.tensors, algorithm="avg_include_padding", kernel=1, attr=attr)


def exp_gradient(ctx, diff_dst):
    return [diff_dst * ctx.saved_tensors[0] * ctx.options[0]]


def describe_filter(site, stride):
    return dnn.ConvolutionForwardDesc(site.engine, **site.tensors, strides=stride, attr=site.attr())


MAXIMA = Function(("src",), describe_maxima, "nn.functional.max_pool2d", backward=describe_maxima_backward)
EXP = Function(("src",), describe_exp, lambda torch, x, a: torch.exp(a * x), gradient=exp_gradient, saves=("dst",))
FILTER = Function(("src", "weights", "bias"), describe_filter, "conv2d", autocasts=True)

# Ours, PyTorch's, and the primitives in both passes.
CALLS = {
    "a backward recipe": (lambda x, w: MAXIMA(x, 2), lambda x, w: torch.max_pool2d(x, 2), 2),
    "a composed gradient": (lambda x, w: EXP(x, 0.5), lambda x, w: torch.exp(x / 2), 1),
    "no gradient": (lambda x, w: FILTER(x, w, None, 2), lambda x, w: torch.conv2d(x, w, None, 2), 1),
}


@pytest.fixture(params=CALLS)
def calls(request):
    return CALLS[request.param]


@pytest.fixture
def tensors(torch_device):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, device=torch_device) for shape in ((1, 2, 4, 4), (3, 2, 2, 2))]


def gradients(result, leaves, **options):
    return torch.autograd.grad(result, leaves, allow_unused=True, materialize_grads=True, **options)


def test_both_passes_run_the_recipes(calls, tensors, capsys):
    ours, theirs, primitives = calls
    np.testing.assert_allclose(ours(*(each.cpu().numpy() for each in tensors)), theirs(*tensors).cpu())
    leaves = [each.requires_grad_() for each in tensors]
    level = dnn.set_verbose(1)
    got = gradients(ours(*leaves).sin().sum(), leaves)
    dnn.set_verbose(level)
    torch.testing.assert_close(got, gradients(theirs(*leaves).sin().sum(), leaves))
    assert capsys.readouterr().out.count(",exec,") == primitives


def second_derivative(f, x, w):
    leaves = x.clone().requires_grad_(), w.clone().requires_grad_()
    with torch.autograd.graph.save_on_cpu():
        first = gradients(f(*leaves).sin().sum(), leaves, create_graph=True)
    return gradients(sum(each.square().sum() for each in first), leaves)


def backward_alone(transform):
    def run(f, x, w):
        result = f(x := x.clone().requires_grad_(), w)
        both = torch.stack([result.sin(), result.cos()]).detach()
        return transform(lambda gradient, **options: torch.autograd.grad(result, x, gradient, **options), both)

    return run


def compiled(f, x, w):
    torch.compiler.reset()
    return torch.compile(f, backend="eager", fullgraph=True)(x, w)


def under_autocast(f, x, w):
    with torch.autocast(x.device.type, torch.bfloat16):
        return f(x.float().round(), w.float().round())


USES = {
    "second derivative": second_derivative,
    "batched gradients": backward_alone(lambda backward, both: backward(both, is_grads_batched=True)),
    "vmap of backward": backward_alone(lambda backward, both: torch.func.vmap(backward)(both)),
    "jvp": lambda f, x, w: torch.func.jvp(f, (x, w), (x.cos(), w.cos())),
    "vmap": lambda f, x, w: torch.func.vmap(f, (0, None))(torch.stack([x, -x]), w),
    "meta": lambda f, x, w: f(x.to("meta"), w.to("meta")).shape,
    "symbolic_trace": lambda f, x, w: torch.fx.symbolic_trace(f)(x, w),
    "compile": compiled,
    "autocast": under_autocast,
}


@pytest.mark.parametrize("use", USES)
def test_the_rest_is_derived_from_pytorchs_equivalent(calls, tensors, use):
    torch.testing.assert_close(*(USES[use](f, *tensors) for f in calls[:2]))


def test_a_result_that_is_not_saved_may_be_changed_in_place():
    x = torch.tensor([[[[1.0, -2.0], [-3.0, 0.0]]]], requires_grad=True)
    assert torch.autograd.grad(MAXIMA(x, 2).mul_(3).sum(), x)[0].tolist() == [[[[3, 0], [0, 0]]]]


def test_a_bad_array_is_named():
    with invalid("weight is 'taps'"):
        FILTER(np.ones((1, 1, 2)), "taps", None, 1)


def test_pytorch_is_imported_only_for_its_tensors():
    program = "import sys; from primdesc import functional as F; F.softmax([1.0]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
