"""`primdesc.torch.convert`. Where a decision depends on times, the test supplies them."""

import copy
import io
import itertools
import pickle
import types

import pytest

import primdesc as dnn
from tests.common import invalid

torch = pytest.importorskip("torch")
nn, P = torch.nn, dnn.torch


class Standardized(nn.Conv2d):
    def forward(self, x):
        return self._conv_forward(x, self.weight - self.weight.mean(), self.bias)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, padding_mode="circular"),
        nn.BatchNorm2d(8),
        nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 8, 4, padding="same", groups=8, bias=False)),
        nn.Dropout(0.1),
        nn.ConvTranspose2d(8, 4, 3, 2, 1, 1),
        Standardized(4, 4, 1),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.LogSoftmax(1),
    )


SWAPPABLE = ["0", "2.0", "2.1", "4", "6", "7"]


def scripted_times(monkeypatch, *costs):
    """Successive races get these (PyTorch's, our) costs."""
    from primdesc.torch import measuring

    turns = iter(costs)
    monkeypatch.setattr(measuring, "race", lambda steps, device: [measuring.Cost(*cost) for cost in next(turns)])


WIN, LOSS = ((30, 30), (10, 10)), ((10, 10), (30, 30))


def test_a_converted_model_trains_as_before(torch_device, model):
    model.to(torch_device, memory_format=torch.channels_last)
    twin, x = copy.deepcopy(model), torch.randn(4, 3, 10, 10, device=torch_device)
    optimizers = [torch.optim.SGD(each.parameters(), 0.05) for each in (model, twin)]
    assert P.convert(model).swapped == SWAPPABLE
    for each, optimizer in zip((model, twin), optimizers, strict=True):
        torch.manual_seed(1)
        for _ in range(5):
            optimizer.zero_grad()
            each(x)[:, 0].mean().neg().backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)


def test_timing_leaves_no_trace_and_reports_each_layer(torch_device, model):
    model.to(torch_device)
    x = torch.randn(4, 3, 10, 10, device=torch_device)
    state, autotunes = copy.deepcopy(model.state_dict()), torch.backends.cudnn.benchmark
    torch.manual_seed(2)
    with torch.autocast(torch_device, torch.bfloat16):
        report = P.convert(model, x)
    drawn = torch.rand(3, device=torch_device)
    torch.manual_seed(2)
    assert torch.equal(drawn, torch.rand(3, device=torch_device))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.backends.cudnn.benchmark == autotunes
    assert [layer.name for layer in report if layer.speedup] == SWAPPABLE
    assert all(report[name].speedup > 1 for name in report.swapped)
    assert "forward and backward under bfloat16 autocast" in str(report)


def test_a_layer_is_left_alone_where_pytorch_is_faster(model, monkeypatch):
    scripted_times(monkeypatch, *[WIN, LOSS] * 6)
    x = torch.randn(1, 3, 8, 8)
    report = P.convert(model, x)
    assert report.swapped == ["0", "2.1", "6"]
    assert (type(model[0]), type(model[4])) == (P.Conv2d, nn.ConvTranspose2d)
    assert (report["4"].torch_us, report["4"].primdesc_us, report["4"].reason) == (10, 30, "PyTorch is faster")
    assert "Standardized is a subclass" in report["5"].reason
    assert "Swapped 3 of 7 layers. Together, forward and backward, they took 120 us and now take 60 us." in str(report)
    assert P.convert(model, x, only_if_faster=False).swapped == SWAPPABLE


@pytest.mark.parametrize(("seconds", "swapped"), [([1, 2], [""]), ([2, 1], [])])
def test_a_layer_that_wins_only_on_the_device_must_speed_up_the_model(gpu, monkeypatch, seconds, swapped):
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    from primdesc.torch import measuring

    layer, x = nn.Conv2d(8, 8, 1).cuda(), torch.randn(1, 8, 4, 4, device="cuda")
    assert measuring.model_seconds(layer, x) > 0
    scripted_times(monkeypatch, ((30, 40), (10, 90)))
    monkeypatch.setattr(measuring, "model_seconds", lambda *_, times=itertools.cycle(seconds): next(times))  # noqa: B008
    assert P.convert(layer, x).swapped == swapped


@pytest.mark.parametrize(
    ("seconds", "ours"),
    [({0: 3, 1: 2, 2: 1}, [True, True]), ({0: 3, 1: 1, 2: 2}, [True, False]), ({0: 1, 1: 2, 2: 3}, [False, False])],
)
def test_the_whole_model_decides_even_on_clear_winners(monkeypatch, seconds, ours):
    """`seconds` is the model's time, by the number of layers that are swapped."""
    from primdesc.torch import conversion, measuring

    model, reasons = nn.Sequential(P.Conv1d(2, 2, 1), P.Conv1d(2, 2, 1)), {}
    costs = ((900, 40), (600, 90)), ((30, 40), (10, 90))
    races = {layer: [measuring.Cost(*cost) for cost in race] for layer, race in zip(model, costs, strict=True)}
    monkeypatch.setattr(measuring, "model_seconds", lambda *_: seconds[[*map(type, model)].count(P.Conv1d)])
    conversion._keep_what_pays(model, None, races, reasons)
    assert [type(layer) is P.Conv1d for layer in model] == ours
    assert [layer not in reasons for layer in model] == ours


def test_one_lucky_time_does_not_swap_a_layer_that_slows_the_model(monkeypatch):
    from primdesc.torch import conversion, measuring

    layer, host = P.Conv1d(2, 2, 1), itertools.chain([0.6], itertools.repeat(1))
    monkeypatch.setattr(measuring, "model_seconds", lambda *_: next(host) * (1.2 if type(layer) is P.Conv1d else 1))
    conversion._keep_what_pays(layer, None, {layer: (measuring.Cost(30, 40), measuring.Cost(10, 90))}, {})
    assert type(layer) is nn.Conv1d


def test_arguments_shared_layers_and_layers_that_are_not_reached(monkeypatch):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.twice, self.alike = nn.ConvTranspose1d(2, 2, 3, 2), nn.Conv1d(2, 2, 1), nn.Conv1d(2, 2, 1)
            self.unused = nn.Softmax(0)

        def forward(self, x, size):
            return self.alike(self.twice(self.twice(input=self.up(x, output_size=[size]))))

    scripted_times(monkeypatch, *[WIN] * 4)
    model, x = Model(), torch.randn(1, 2, 4)
    want = model(x, 10)
    for example in (x, 10), {"x": x, "size": 10}:
        report = P.convert(model, example)
        assert [(layer.torch_us, layer.swapped) for layer in report] == [
            (30, True),
            (60, True),
            (30, True),
            (None, False),
        ]
    torch.testing.assert_close(model(x, 10), want)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv1d(2, 4, 3, 2, padding_mode="replicate", padding=2), (2, 9)),
        (lambda: nn.Conv3d(2, 4, 2, dtype=torch.complex64), (1, 2, 3, 4, 5)),
        (lambda: nn.ConvTranspose3d(2, 2, 2, 2), (1, 2, 3, 2, 3)),
        (lambda: nn.MaxPool1d(2, return_indices=True), (3, 9)),
        (lambda: nn.MaxPool3d(2), (3, 4, 5, 6)),
        (lambda: nn.AvgPool1d(3, 1, 1, count_include_pad=False), (2, 3, 9)),
        (lambda: nn.AvgPool2d(2, divisor_override=1), (3, 5, 6)),
        (lambda: nn.AvgPool3d((1, 2, 2)), (0, 3, 4, 5, 6)),
        (lambda: nn.Softmax(1), (2, 3, 4, 5)),
    ],
)
def test_each_kind_of_layer_keeps_its_results(layer, shape):
    layer = layer()
    x = torch.randn(shape, dtype=getattr(layer, "weight", torch.ones(1)).dtype).mT.contiguous().mT
    want = layer(x)
    assert P.convert(layer).swapped == [""]
    got = layer(x)
    torch.testing.assert_close(got, want)
    got, want = (result[0] if isinstance(result, tuple) else result for result in (got, want))
    assert got.stride() == want.stride()  # so that the model may `view` it


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm", "pruning"])
def test_a_weight_that_a_hook_computes_is_timed_and_trains(name):
    from torch.nn.utils import prune

    layer, x = nn.Conv1d(2, 2, 3).eval(), torch.randn(1, 2, 5)
    layer = prune.l1_unstructured(layer, "weight", 0.5) if name == "pruning" else getattr(nn.utils, name)(layer)
    want = torch.autograd.grad(layer(x).sum(), list(layer.parameters()))
    assert P.convert(layer, x, only_if_faster=False).swapped == [""]
    torch.testing.assert_close(torch.autograd.grad(layer(x).sum(), list(layer.parameters())), want)


@pytest.mark.parametrize("mode", ["circular", "constant"])
def test_padding_that_was_assigned_later_counts_as_in_pytorch(mode):
    layer, x = nn.Conv2d(1, 1, 3, padding=(1, 2)), torch.randn(1, 1, 4, 4)
    layer.padding_mode, layer.padding = mode, (0, 0)
    want = layer(x)
    P.convert(layer)
    torch.testing.assert_close(layer(x), want)


def test_an_expanded_buffer_is_no_obstacle():
    layer = nn.Softmax(0)
    layer.register_buffer("taps", torch.ones(1).expand(3))
    assert P.convert(layer, torch.ones(2), only_if_faster=False).swapped == [""]


def test_an_example_on_meta_is_not_timed():
    assert "on meta" in P.convert(nn.Softmax(0), torch.ones(2, device="meta"))[0].reason


def test_hooks_pickles_and_reverting(model):
    seen, x = [], torch.randn(1, 3, 8, 8)
    hook = model[0].register_forward_hook(lambda *_: seen.append(1))
    P.convert(model.eval())
    want = model(x)
    hook.remove()
    loaded = pickle.loads(pickle.dumps(model))
    assert (seen, type(loaded[0])) == ([1], P.Conv2d)
    P.revert(loaded)
    assert not any(type(layer).__module__.startswith("primdesc") for layer in loaded.modules())
    torch.testing.assert_close(loaded(x), want)


def test_a_converted_model_is_one_graph_under_autocast(torch_device, model):
    model.to(torch_device).eval()
    x = torch.randn(2, 3, 8, 8, device=torch_device)
    P.convert(model)
    torch.compiler.reset()
    with torch.autocast(torch_device, torch.bfloat16):
        results = [each(x) for each in (torch.compile(model, backend="aot_eager", fullgraph=True), model)]
    torch.testing.assert_close(*results, rtol=3e-2, atol=3e-2)
    gradients = (torch.autograd.grad(result[:, 0].mean(), model[0].weight) for result in results)
    torch.testing.assert_close(*gradients, rtol=3e-2, atol=3e-3)


def test_timing_leaves_lazy_layers_as_they_start():
    model, x = nn.Sequential(nn.LazyConv2d(2, 1), nn.LazyBatchNorm2d()), torch.randn(2, 3, 4, 4) + 5
    assert P.convert(model, x, only_if_faster=False).swapped == ["0"]
    torch.testing.assert_close(model[1].state_dict(), nn.BatchNorm2d(2).state_dict(), rtol=0, atol=0)
    assert (model[0].in_channels, model[1].num_features, model(x).shape) == (3, 2, (2, 2, 4, 4))
    assert not any(layer._forward_pre_hooks for layer in model)


def test_timing_undoes_whatever_the_model_does_to_itself():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.softmax, self.calls = nn.Embedding(4, 3, max_norm=0.1), nn.Softmax(0), 0
            self.register_buffer("first", None)

        def forward(self, indices):
            self.calls, self.first = self.calls + 1, indices
            return self.softmax(self.table(indices))

    model = Model()
    state, weight = copy.deepcopy(model.state_dict()), model.table.weight
    P.convert(model, torch.arange(4))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert (model.calls, model.table.weight) == (0, weight)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda x: x, lambda x: x),
        (lambda x: {"batch": [x]}, lambda batch: batch[0]),
        (lambda x: (types.SimpleNamespace(images=x),), lambda batch: batch.images),
    ],
)
def test_a_model_that_works_in_place_leaves_the_example(torch_device, pack, unpack):
    class Model(nn.Sequential):
        def forward(self, batch):
            return super().forward(unpack(batch))

    x = -torch.ones(1, 2, 3, device=torch_device)
    P.convert(Model(nn.ReLU(inplace=True), nn.Conv1d(2, 2, 1)).to(torch_device), pack(x))
    assert x.eq(-1).all()


def test_a_layer_that_was_parametrized_after_converting_is_reverted():
    layer, x = nn.Conv1d(2, 2, 3), torch.randn(1, 2, 5)
    P.convert(layer)
    nn.utils.parametrizations.weight_norm(layer)
    twin = copy.deepcopy(layer)
    P.revert(layer)
    assert (isinstance(layer, P.Conv1d), isinstance(twin, P.Conv1d)) == (False, True)
    torch.testing.assert_close(layer(x), twin(x))
    assert type(nn.utils.parametrize.remove_parametrizations(layer, "weight")) is nn.Conv1d


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("names", [["0", "1"], ["0", "1", "2"]])
def test_fuse_modules(names):
    model, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU()), torch.randn(2, 2, 5, 5)
    model(x)
    want = model.eval()(x)
    P.convert(model)
    fused = torch.ao.quantization.fuse_modules(model, names)
    torch.testing.assert_close(fused(x), want)
    assert (type(model[0]), type(fused[1])) == (P.Conv2d, nn.Identity)
    assert type(fused[0]) is (P.Conv2d if len(names) == 2 else torch.ao.nn.intrinsic.ConvReLU2d)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_what_cannot_work_names_revert():
    model, x = nn.Sequential(P.Conv2d(1, 1, 1)), torch.ones(1, 1, 2, 2)
    for call in lambda: torch.jit.script(model), lambda: model(torch.quantize_per_tensor(x, 1, 0, torch.quint8)):
        with pytest.raises(dnn.UnimplementedError, match="revert"):
            call()
    P.revert(model)
    assert torch.equal(torch.jit.script(model)(x), model(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_gets_the_graph_of_the_original(dynamo):
    pytest.importorskip("onnxscript")
    import onnx

    model, x = nn.Sequential(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.Softmax(1)).eval(), torch.randn(1, 2, 6, 6)
    P.convert(model)
    file = io.BytesIO()
    program = torch.onnx.export(model, (x,), None if dynamo else file, dynamo=dynamo)
    graph = (program.model_proto if dynamo else onnx.load_from_string(file.getvalue())).graph
    assert [node.op_type for node in graph.node] == ["Conv", "MaxPool", "Softmax"]


def test_a_failure_leaves_the_model_as_it_was(model):
    P.convert(model[0])
    with pytest.raises(RuntimeError, match="channels"):
        P.convert(model, torch.ones(1, 5, 8, 8))
    assert (type(model[0]), type(model[4])) == (P.Conv2d, nn.ConvTranspose2d)
    with invalid("model is a dict"):
        P.convert({})
