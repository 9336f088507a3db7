"""Each test starts with an empty compiler. Inductor, whose C++ takes seconds, is replaced unless a test asks for it."""

import pytest


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    yield
    torch._dynamo.reset()


@pytest.fixture
def remainders(monkeypatch):
    """Run what would go to Inductor by PyTorch's operators, and list the calls of each such graph."""
    graphs = []

    def compile_fx(module, inputs, config_patches):
        calls = (str(node.target) for node in module.graph.nodes if node.op == "call_function")
        graphs.append([name for name in calls if name.startswith(("aten.", "primdesc."))])
        return module.forward

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    return graphs


@pytest.fixture
def cuda(gpu):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
