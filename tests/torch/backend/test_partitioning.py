"""What stays with PyTorch, how it and the networks take turns, gradients, and `explain`."""

import copy

import pytest

import primdesc.torch
from tests.torch.backend.comparing import assert_like, check, compile_graph, compiled, small_model, torch

F = torch.nn.functional


def with_a_scan(x, w):
    first = F.conv2d(x, w * 2, padding=1).relu()
    beside = F.conv2d(x, w * 3, padding=1)
    return F.conv2d(first.cumsum(3), w, padding=1).add(beside).flatten(1), first.transpose(1, 2)


@pytest.fixture
def operands(torch_device):
    return torch.randn(2, 8, 6, 6, device=torch_device), torch.randn(8, 8, 3, 3, device=torch_device) / 8


def test_strict_names_the_operator(operands):
    with pytest.raises(
        Exception, match=r"stay with PyTorch: aten.cumsum.default \(primdesc has no such operation\)$|cumsum"
    ):
        compiled(with_a_scan)(*operands)


def test_there_are_as_few_networks_as_can_be(operands, remainders):
    check(with_a_scan, *operands, strict=False)
    (calls,) = remainders
    network = "primdesc.network.default"
    assert calls == [network, "aten.cumsum.default", network, "aten.view.default", "aten.transpose.int"]


def test_work_that_gains_nothing_stays_with_inductor(remainders):
    check(lambda x: (x.exp().cumsum(0) @ x).relu(), torch.randn(4, 4), strict=False)
    assert remainders == [["aten.exp.default", "aten.cumsum.default", "aten.mm.default", "aten.relu.default"]]


def test_an_input_is_written_only_after_every_network_has_read_it(operands, remainders):
    def function(x, w):
        y = F.conv2d(x, w)
        x.copy_(x.cumsum(0))
        return y

    x, w = operands
    assert_like(compiled(function, strict=False)(ours := x.clone(), w), function(x, w))
    assert_like(ours, x)


@pytest.mark.parametrize(("length", "strict", "stays"), [(2**15, False, True), (2**15, True, False), (8, False, False)])
def test_a_large_cache_is_left_for_inductor_to_update_in_place(remainders, length, strict, stays):
    def function(x, cache):
        cache[1, 3:4] = x @ x.T @ x
        return x @ cache[1, :4].T @ cache[0, :4]

    x, cache = torch.randn(1, 4), torch.randn(2, length, 4)
    assert_like(compiled(function, strict=strict)(x, ours := cache.clone()), function(x, cache))
    assert_like(ours, cache)
    assert any("aten.slice_scatter.default" in calls for calls in remainders) == stays


def test_small_work_of_changing_sizes_stays_with_inductor(remainders):
    check(lambda x: x.exp(), torch.randn(4), strict=False, dynamic=True)
    assert remainders == [["aten.exp.default"]]


def test_inductor_runs_between_networks_at_any_size(operands):
    function, (x, w) = compiled(with_a_scan, strict=False, dynamic=True), operands
    for images in x, torch.cat([x, x], 2)[:, :, :9].contiguous():
        assert_like(function(images, w), with_a_scan(images, w))


def test_a_graph_break_leaves_two_networks(operands):
    def function(x, w):
        y = F.conv2d(x, w)
        return y * 2 if y.sum() > 0 else y * 3

    result = torch.compile(function, backend=compile_graph, options={"strict": True})(*operands)
    assert_like(result, function(*operands))


class Mixture(torch.nn.Module):
    """Each operator of which PyTorch's gradient wants more than the result."""

    def __init__(self, device):
        super().__init__()
        self.model, self.weight = small_model(device), torch.nn.Parameter(torch.randn(8, device=device))

    def forward(self, x):
        x = F.instance_norm(F.group_norm(x, 2, self.weight), weight=self.weight)
        x = F.layer_norm(F.interpolate(x, scale_factor=2, mode="bilinear"), (8,), self.weight)
        return self.model(F.scaled_dot_product_attention(x, x, x))


@pytest.mark.parametrize("training", [False, True])
def test_the_forward_pass_is_one_network_and_the_gradients_are_right(torch_device, remainders, training):
    ours = Mixture(torch_device).train(training)
    theirs, x = copy.deepcopy(ours), torch.randn(3, 8, 4, 4, device=torch_device, requires_grad=True)
    results = compiled(ours, strict=False)(x), theirs(x)
    assert remainders == []
    assert_like(*results)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    gradients = (
        torch.autograd.grad(result.square().sum(), [x, *model.parameters()])
        for result, model in zip(results, (ours, theirs), strict=True)
    )
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_strict_refuses_a_backward_pass_only_when_it_runs(operands):
    x, w = operands
    result = compiled(lambda x, w: F.conv2d(x, w).sum(), dynamic=True)(x, w.requires_grad_())
    with pytest.raises(primdesc.UnimplementedError, match="convolution_backward"):
        result.backward()


def test_explain_says_what_was_fused_and_what_stays(operands):
    explanation = primdesc.torch.explain(with_a_scan, *operands)
    assert len(explanation.networks) == 2
    assert explanation.stays == {("aten.cumsum.default", "primdesc has no such operation"): 1}
    assert all(words in str(explanation) for words in ("convolution + relu", "aten.cumsum.default", "Networks: 2"))


def test_explain_need_not_run_the_networks():
    x = torch.ones(2)
    assert len(primdesc.torch.explain(lambda x: x.add_(1), x, run=False).networks) == 1
    assert x.tolist() == [0, 0]


def test_explain_does_not_use_up_dynamos_compilations():
    def broken(x):
        return x * 2 if x.sum() > 0 else x

    with torch._dynamo.config.patch(recompile_limit=1):
        assert [len(primdesc.torch.explain(broken, torch.ones(2)).networks) for _ in range(3)] == [2, 2, 2]


def test_resampling_and_instance_norm_stay_whole(operands):
    def function(x, w):
        return F.conv2d(F.interpolate(F.instance_norm(F.conv2d(x, w)), scale_factor=2), w)

    (network,) = primdesc.torch.explain(function, *operands).networks
    kinds = [node.op for node in network.network.nodes if node.desc_class]
    assert kinds == ["convolution", "group_normalization", "resampling", "convolution"]


def test_an_element_of_a_tensor_on_the_host_is_a_number(cuda):
    check(lambda x, numbers: x * numbers[1], torch.randn(4, device="cuda"), torch.randn(3))
