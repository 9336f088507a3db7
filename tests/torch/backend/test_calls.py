"""What a compiled function promises its caller: fresh weights, eager's aliasing, any shapes and any inputs."""

import copy
import gc
import weakref
from importlib import metadata

import pytest

import primdesc as dnn
from primdesc.torch.backend import subgraph
from tests.torch.backend.comparing import assert_like, check, compile_graph, compiled, small_model, torch

F = torch.nn.functional


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def plans(monkeypatch):
    """A weak reference to each descriptor that is built."""
    made = []
    monkeypatch.setattr(subgraph, "Primitive", lambda desc: made.append(weakref.ref(desc)) or dnn.Primitive(desc))
    return made


@pytest.fixture
def images(torch_device):
    return torch.randn(2, 8, 8, 8, device=torch_device)


def test_the_backend_is_found_by_its_entry_point():
    if not metadata.entry_points(group="torch_dynamo_backends", name="primdesc"):
        pytest.skip("primdesc is not installed")
    x = torch.randn(3)
    assert_like(torch.compile(lambda x: x.exp(), backend="primdesc", mode="reduce-overhead")(x), x.exp())


@pytest.mark.parametrize(("options", "message"), [({"frozen": True}, "'frozen'"), ({"freeze": "no"}, "freeze is 'no'")])
def test_a_bad_option_is_named(options, message):
    with pytest.raises(dnn.InvalidArgumentError, match=message):
        compile_graph(None, [], options=options)


def test_every_change_of_a_weight_is_seen(torch_device, images):
    model, other = small_model(torch_device), small_model(torch_device)
    function = compiled(model)
    for change in (
        lambda: None,
        lambda: model[0].weight.data.mul_(2),
        lambda: model[1].running_mean.add_(1),
        lambda: model.load_state_dict(other.state_dict(), assign=True),
    ):
        change()
        assert_like(function(images), model(images))


def test_a_new_layout_of_a_weight_is_seen_without_dynamos_guards(torch_device, images):
    model = small_model(torch_device)
    function = compiled(model)
    function(images)
    model[6].weight.data = model[6].weight.data.T.contiguous().T
    with torch.compiler.set_stance(skip_guard_eval_unsafe=True):
        assert_like(function(images), model(images))


def test_each_frozen_model_has_its_own_weights_until_it_goes(torch_device, images, plans):
    function, first = compiled(lambda model, x: model(x), freeze=True), small_model(torch_device)
    expected = first(images)
    assert_like(function(first, images), expected)
    for _ in range(3):
        model = small_model(torch_device)
        assert_like(function(model, images), model(images))
        del model
        gc.collect()
    first[0].weight.zero_()
    assert_like(function(first, images), expected)
    assert [plan() is not None for plan in plans] == [True, False, False, False]


def test_a_buffer_that_is_written_is_not_frozen_and_nor_is_a_plain_attribute(torch_device):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(2, device=torch_device))
            self.step = torch.ones(2, device=torch_device)

        def forward(self, x):
            self.count += self.step
            return x * self.count

    model, x = Counter(), torch.ones(2, device=torch_device)
    function = compiled(model, freeze=True)
    assert function(x).tolist() == [1, 1]
    model.step += 4
    assert function(x).tolist() == model.count.tolist() == [6, 6]


def test_results_alias_and_inputs_change_as_in_eager(torch_device):
    def function(x, y):
        z = x * 2
        x[1:].add_(y)
        return z, z.T[1:], z.clone(), y.view(-1, 1), y.clone(), x

    x, y = torch.randn(3, 4, device=torch_device), torch.randn(4, device=torch_device)
    results, expected = compiled(function)(ours := x.clone(), y), function(x, y)
    assert_like(results, expected)
    z, part, clone, view, copied, same = (each.untyped_storage().data_ptr() for each in results)
    assert (part, view, same) == (z, y.data_ptr(), ours.data_ptr())
    assert len({z, clone, view, copied, same}) == 5


def test_one_graph_plans_again_for_each_shape(torch_device, plans):
    weight = torch.randn(8, 8, 3, 3, device=torch_device)

    def function(x, count):
        y = F.interpolate(F.conv2d(x, weight, stride=2), size=x.shape[2:]) + x
        y = F.max_pool2d(y, 2).flatten(2) * count + torch.arange(x.shape[0], device=x.device)[:, None, None]
        return y.view(y.shape[0] * y.shape[2], -1)

    dynamic = compiled(function, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch, height, width, count in (2, 9, 13, 5), (4, 11, 7, 6), (2, 9, 13, 5):
            x = torch.randn(batch, 8, height, width, device=torch_device)
            assert_like(dynamic(x, count), function(x, count))
    assert len(plans) == 2


def test_float_attributes_may_be_dynamic_too(torch_device, images):
    model = small_model(torch_device)
    check(lambda x, scale: model(x) * scale, images, 0.3, dynamic=True)


def test_odd_inputs(torch_device):
    def function(windows, repeated, shifted, number, empty):
        return windows * 2, repeated + number, shifted.softmax(1), empty.sum(1), empty.relu(), empty @ empty.T

    data = torch.randn(33, device=torch_device)
    views = data.unfold(0, 5, 2), data[:4].expand(3, 4), data[1:].view(4, 8)
    check(function, *views, torch.tensor(1.5, dtype=torch.float64), data.new_empty(3, 0))
    check(lambda empty: empty + 1, data.new_empty(0, 2))


def test_autocast_gives_eagers_types(torch_device, images):
    model = small_model(torch_device)

    def function(x):
        rows = x.flatten(2)
        attended = F.scaled_dot_product_attention(rows, rows, rows)
        # PyTorch's tracer takes `interpolate` apart before CUDA's autocast can make it f32, so it gets f32 here.
        return model(x), F.instance_norm(model[0](x)), F.interpolate(x, scale_factor=2), attended

    with torch.autocast(torch_device, torch.bfloat16):
        assert_like(compiled(function)(images), function(images), tolerance=0.06)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: F.embedding(i, x), (0, 2), (-1, 3)),
        (lambda x, i: x.index_select(1, i.int()), (0, 3), (-1, 4)),
        (lambda x, i: x.gather(1, i[None]), (0, 3), (-1, 4)),
        (lambda x, i: x[i * 0, i], (-4, 3), (-5, 4, 2**32)),
        (lambda x, i: x.take(i), (-12, 11), (-13, 12)),
    ],
    ids=["embedding", "index_select", "gather", "index", "decomposed"],
)
def test_an_index_out_of_range_is_an_error(function, good, bad):
    """This is for the CPU only, as an assertion on a GPU ends the process's use of it."""
    x, ours = torch.randn(3, 4), compiled(function)
    for index in bad:
        with pytest.raises(RuntimeError, match="index out of range"):
            ours(x, torch.tensor([1, index]))
    assert_like(ours(x, torch.tensor(good)), function(x, torch.tensor(good)))


def test_a_constant_index_out_of_range_is_named_on_every_call(torch_device):
    function = compiled(lambda x: F.embedding(torch.arange(3, device=x.device) + 1, x))
    for _ in range(2):
        with pytest.raises(IndexError, match="it is 3; expected 0 to 2"):
            function(torch.randn(3, 4, device=torch_device))


def test_a_size_that_is_refused_later_runs_in_pytorch(monkeypatch):
    def refuse(*args):
        raise dnn.UnimplementedError("this size is too large")

    monkeypatch.setattr(subgraph.Subgraph, "describe", refuse)
    with pytest.warns(UserWarning, match="to eager PyTorch: this size is too large"):
        check(lambda x: F.interpolate(x, scale_factor=2).transpose(1, 2) + 1, torch.randn(2, 3, 4), strict=False)
    with pytest.raises(dnn.UnimplementedError, match="too large"):
        compiled(lambda x: x + 1)(torch.randn(2))


def test_the_two_tf32_switches_are_read_on_every_call(cuda, monkeypatch):
    x, identity = torch.full((256, 64), 1 + 2**-14, device="cuda"), torch.eye(64, device="cuda")
    function = compiled(lambda x, w: (F.conv2d(x.view(1, 16, 16, 64).movedim(3, 1), w[..., None, None]), x @ w + 0))
    for convolution, matmul in (False, False), (True, False), (False, True):
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", convolution)
        monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", matmul)
        for result, may_round in zip(function(x, identity), (convolution, matmul), strict=True):
            assert may_round or (result == 1 + 2**-14).all()


@pytest.mark.parametrize("freeze", [False, True])
def test_a_call_can_be_captured(cuda, freeze):
    model, x = small_model("cuda").half(), torch.randn(2, 8, 8, 8, device="cuda").half()
    function, graph = compiled(copy.deepcopy(model), freeze=freeze), torch.cuda.CUDAGraph()
    function(x)
    with torch.cuda.graph(graph):
        y = function(x)
    x.normal_()
    graph.replay()
    assert_like(y, model(x), tolerance=0.01)
