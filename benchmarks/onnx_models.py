"""Whole ONNX models: `python -m benchmarks.onnx_models {check,explain,time,first} --folder FOLDER [NAME ...]`.

| Command | Shows |
| --- | --- |
| `check` | The error against onnxruntime at two batch sizes and in f16. For int8, the top class of photographs |
| `explain` | The operations of the partitions that an H200 would run in f16, which needs no GPU |
| `time` | On a GPU, f16 beside `torch.compile(backend="primdesc")`, and int8 in images a second |
| `first` | The seconds from starting Python to the first result, with a full kernel cache |

A name is one of the networks of `primdesc bench`, `minilm`, `whisper_tiny_encoder` or `resnet50_int8`. Each is exported
into the folder once. The last three have published weights where those can be downloaded, and else random ones.
"""

import argparse
import collections
import contextlib
import functools
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import primdesc as dnn
from primdesc.bench.networks.sizes import NETWORKS
from primdesc.cuda.plan.device import H200
from primdesc.engine.planning import planning_engine
from primdesc.onnx import Session

INT8, MINILM, WHISPER = "resnet50_int8", "minilm", "whisper_tiny_encoder"
# The shape of one input, and the large batch.
SHAPES = {**NETWORKS, MINILM: ((128,), 128), WHISPER: ((80, 3000), 8), INT8: NETWORKS["resnet50"]}
PHOTOGRAPHS = ("chelsea", "astronaut", "coffee", "rocket")
FIRST_RESULT = """
import sys, numpy, primdesc.onnx
session = primdesc.onnx.Session(sys.argv[1], dtype="f16")
session.run(None, {"input": numpy.zeros([1, *map(int, sys.argv[2:])], "float32")})
assert "torch" not in sys.modules
"""


class Zoo:
    """The models, in PyTorch and as files."""

    def __init__(self, folder):
        self.folder = folder

    def small_shape(self, name):
        """Return a shape that the CPU runs quickly, for the models that take any size."""
        shape = SHAPES[name][0]
        if name == WHISPER or name.startswith("vit"):
            return shape
        side = 32 if len(shape) == 4 else 64 if shape[0] == 3 else 4  # of a volume, a picture, or latents
        return (12,) if name == MINILM else (shape[0], *[side] * len(shape[1:]))

    def feeds(self, name, batch, shape):
        rng = np.random.default_rng(batch)
        if name != MINILM:
            return {"input": rng.standard_normal((batch, *shape), np.float32)}
        tokens = rng.integers(1000, 30000, (batch, *shape))
        is_kept = np.arange(shape[0]) < shape[0] - np.arange(batch)[:, None] % 5
        return {"input_ids": tokens, "attention_mask": is_kept.astype(np.int64), "token_type_ids": 0 * tokens}

    def module(self, name):
        from primdesc.bench.networks.models import build

        if name in (MINILM, WHISPER):
            return _encoder(name).eval()
        module = build(name.removesuffix("_int8"))[0]
        if name == INT8 and (weights := _published("timm/resnet50.a1_in1k", "model.safetensors")):
            import safetensors.torch

            module.load_state_dict(safetensors.torch.load_file(weights))
        return module.eval()

    def file(self, name, exporter):
        path = self.folder / f"{name}.{exporter}.onnx"
        if path.exists():
            return path
        if (name, exporter) == (MINILM, "script") and (
            found := _published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        ):
            return shutil.copy(found, path)
        if name == INT8:
            _quantize(self._export(name, exporter, path.with_suffix(".f32.onnx")), path)
            return path
        return self._export(name, exporter, path)

    def _export(self, name, exporter, path):
        import torch

        shape = self.small_shape(name)
        feeds = self.feeds(name, 2, shape)
        sizes = enumerate(zip(shape, SHAPES[name][0], strict=True), start=1)
        axes = [0, *(axis for axis, (small, large) in sizes if small != large)]
        if exporter == "dynamo":
            options = {"dynamic_shapes": [dict.fromkeys(axes, torch.export.Dim.AUTO)] * len(feeds), "verbose": False}
        else:
            options = {"dynamic_axes": {key: {axis: f"size_{axis}" for axis in axes} for key in feeds}}
        inputs = tuple(map(torch.from_numpy, feeds.values()))
        torch.onnx.export(
            self.module(name), inputs, path, input_names=list(feeds), dynamo=exporter == "dynamo", **options
        )
        return path


def _published(repository, name):
    """Return the path of a downloaded file, or None where it cannot be had."""
    with contextlib.suppress(Exception):  # each HTTP client has errors of its own
        from huggingface_hub import hf_hub_download

        return hf_hub_download(repository, name)
    print(f"{repository} cannot be downloaded, so its weights are random")
    return None


def _encoder(name):
    import torch
    import transformers

    class Whisper(torch.nn.Module):
        def forward(self, input):
            return self.model(input).last_hidden_state

    class MiniLM(torch.nn.Module):
        def forward(self, input_ids, attention_mask, token_type_ids):
            return self.model(input_ids, attention_mask, token_type_ids).last_hidden_state

    torch.manual_seed(0)
    module = MiniLM() if name == MINILM else Whisper()
    if name == MINILM:
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
        module.model = transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False)
    elif _published("openai/whisper-tiny", "model.safetensors"):
        module.model = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    else:
        module.model = transformers.WhisperModel(transformers.WhisperConfig()).encoder  # whose defaults are tiny's
    return module


@functools.cache
def _photographs():
    """Return scikit-image's sample photographs as the example prepares them, or without that package noise."""
    try:
        import skimage.data
        from PIL import Image

        from examples.resnet import preprocess
    except ImportError:
        return np.random.default_rng(0).standard_normal((len(PHOTOGRAPHS), 3, 224, 224), np.float32)
    images = [preprocess(Image.fromarray(getattr(skimage.data, name)())) for name in PHOTOGRAPHS]
    return np.ascontiguousarray(np.reshape(images, (-1, 3, 224, 224)), np.float32)


def _quantize(source, path):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"input": image[None]} for image in _photographs()])

        def get_next(self):
            return next(self.feeds, None)

    quantization.quantize_static(source, path, Reader(), quantization.QuantFormat.QDQ, per_channel=True)


def check(zoo, name, path):
    """Return whether every result is as near to onnxruntime's as its type allows."""
    import onnxruntime

    options, sessions = onnxruntime.SessionOptions(), {}
    options.add_session_config_entry("session.x64quantprecision", "1")  # or int8 sums saturate on a CPU without VNNI
    theirs = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    if name == INT8:
        feeds = {"input": _photographs()}
        ours, wanted = (each.run(None, feeds)[0].argmax(1).tolist() for each in (Session(path), theirs))
        print(f"{path.name}: the top classes are {ours}, and onnxruntime's {wanted}")
        return ours == wanted
    errors = []
    for batch, dtype in (1, "f32"), (2, "f32"), (1, "f16"):
        feeds = zoo.feeds(name, batch, zoo.small_shape(name))
        session = sessions[dtype] = sessions.get(dtype) or Session(path, dtype=dtype)
        ours, wanted = (each.run(None, feeds)[0] for each in (session, theirs))
        errors.append(np.linalg.norm(ours - wanted) / np.linalg.norm(wanted))
    print("{}: the error is {:.1e} at batch 1, {:.1e} at batch 2, and {:.1e} in f16".format(path.name, *errors))
    # Some networks magnify rounding far more than others, and f16 has 13 bits fewer than f32.
    return all(np.less(errors, [1e-4, 1e-4, 2**13 * errors[0]]))


def explain(zoo, name, path):
    shape, batch = SHAPES[name]
    session = Session(path, dtype=None if name == INT8 else "f16")
    sizes = zip(session.get_inputs()[0].shape[1:], shape, strict=True)
    shape = [fixed if isinstance(fixed, int) else size for fixed, size in sizes]
    network = session.network({each.name: (batch, *shape) for each in session.get_inputs()})
    desc = dnn.NetworkDesc(planning_engine(H200), network)
    kinds = collections.Counter(
        next((node.op for node in each.nodes if node.desc_class or node.op == "reorder"), "map")
        for each in desc.partitions
    )
    estimate = sum(each.microseconds for each in desc.partitions)
    print(f"{path.name}: an estimated {estimate:.0f} us in", ", ".join(f"{n} {op}" for op, n in kinds.most_common()))
    return True


def _milliseconds(call, calls=20):
    import torch

    times = []
    for _ in range(4):  # the first compiles
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1e3)
    return min(times)


def measure(zoo, name, path):
    """Time calls on tensors that are on the GPU. Both contenders read and write f32."""
    import torch

    from primdesc.torch.backend.compiler import compile_graph

    shape, large = SHAPES[name]
    session = Session(path, dnn.Engine("gpu"), dtype=None if name == INT8 else "f16")
    for batch in (128, 256, 512, 1024) if name == INT8 else (large,):
        feeds = {key: torch.from_numpy(array).cuda() for key, array in zoo.feeds(name, batch, shape).items()}
        ours = _milliseconds(functools.partial(session.run, None, feeds))
        print(f"{path.name}: {ours:.3f} ms at batch {batch}, or {batch / ours * 1e3:,.0f} inputs a second")
    if name == INT8:
        return True
    module = zoo.module(name).cuda().half()

    def forward(*inputs):
        return module(*(each.half() if each.is_floating_point() else each for each in inputs)).float()

    torch.compiler.reset()
    with torch.no_grad():
        compiled = torch.compile(forward, backend=compile_graph, dynamic=False, options={"freeze": True})
        theirs = _milliseconds(functools.partial(compiled, *feeds.values()))
    print(f"{path.name}: {ours / theirs:.3f} times the {theirs:.3f} ms of the torch.compile backend")
    return True


def first(zoo, name, path):
    for cache in "as it was", "full":
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", FIRST_RESULT, path, *map(str, SHAPES[name][0])], check=True)
        print(f"{path.name}: {time.perf_counter() - start:.2f} s to the first result, with the kernel cache {cache}")
    return True


def main():
    commands = {"check": check, "explain": explain, "time": measure, "first": first}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=commands)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all, or for `first` resnet50")
    parser.add_argument("--folder", type=Path, required=True, help="where the exported models are kept")
    parser.add_argument("--exporter", choices=["script", "dynamo"], help="default: both")
    options = parser.parse_intermixed_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if unknown := set(options.names) - SHAPES.keys():
        parser.error(f"unknown names {sorted(unknown)}; expected any of {', '.join(SHAPES)}")
    zoo = Zoo(options.folder)
    results = [
        commands[options.command](zoo, name, Path(zoo.file(name, exporter)))
        for name in options.names or (["resnet50"] if options.command == "first" else SHAPES)
        for exporter in ([options.exporter] if options.exporter else ["script", "dynamo"])
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
