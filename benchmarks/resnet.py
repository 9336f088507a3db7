"""The ResNet example against PyTorch with timm: its answers, and its speed.

python -m benchmarks.resnet check [--model resnet18] [--weights FILE]
python -m benchmarks.resnet time [--batch 128] [--layers]
"""

import argparse
import collections
import itertools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch

import primdesc as dnn
from examples.resnet import IMAGE_SIZE, MODELS, Array, Checkpoint, ResNet, load_checkpoint, load_image, preprocess
from primdesc.bench import time_descriptor
from primdesc.bench.peer import Peer
from primdesc.cases.peer import TORCH_TYPES, logical
from primdesc.core.timing import Recording, fill_graph, race, timing_stream

F32_LOGIT_TOLERANCE = 1e-3  # absolute
TIMED_LOGIT_TOLERANCE = 1e-2  # of the largest logit: two f16 networks round differently at each of 53 layers


def timm_model(name: str, checkpoint: Checkpoint) -> torch.nn.Module:
    """Return timm's network, with the preprocessing settings of its pretrained weights."""
    model = timm.create_model(MODELS[name].removeprefix("timm/"))
    model.load_state_dict({key: torch.tensor(value) for key, value in checkpoint.items()})
    return model.eval()


def top_five(logits: Array) -> list[int]:
    """Return the likeliest classes, in order."""
    return np.argsort(-logits, kind="stable")[:5].tolist()


def check(name: str, weights: Path | None, image_path: Path | None) -> bool:
    """Compare every engine with timm, from the photograph on. timm runs on the CPU, which has no TF32."""
    checkpoint, image = load_checkpoint(name, weights), load_image(image_path)
    model = timm_model(name, checkpoint)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    (expected,) = model(transform(image.convert("RGB"))[None]).numpy()
    print(f"timm {timm.__version__}, {name}: top five {top_five(expected)}")

    passed = True
    for kind, dtype in [("cpu", "f32"), ("gpu", "f32"), ("gpu", "f16")]:
        if not dnn.Engine.count(kind):
            print(f"{kind} {dtype}: not run, as there is no usable GPU")
            continue
        (logits,), _ = ResNet(timing_stream(dnn.Engine(kind)), checkpoint, dtype)(preprocess(image))
        error = np.abs(logits - expected).max()
        agrees = top_five(logits) == top_five(expected) and (dtype != "f32" or error <= F32_LOGIT_TOLERANCE)
        print(f"{kind} {dtype}: top five {top_five(logits)}, logits within {error:.1e}: {'ok' if agrees else 'WRONG'}")
        passed &= bool(agrees)
    return passed


def random_checkpoint(name: str) -> Checkpoint:
    """Draw weights under which activations stay near 1 at every depth, as trained ones do."""
    torch.manual_seed(0)
    model = timm.create_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
        elif isinstance(module, torch.nn.BatchNorm2d):
            ends_a_branch = not module.weight.any()  # timm starts those at zero
            module.weight.uniform_(0.8, 1.2).mul_(0.25 if ends_a_branch else 1)
            module.running_var.uniform_(0.8, 1.2)
            module.running_mean.normal_(0, 0.1)
            module.bias.normal_(0, 0.1)
    return {key: value.numpy() for key, value in model.state_dict().items()}


def fold_batch_norms(model: torch.nn.Module) -> None:
    """Fold each batch norm into the convolution that its parent lists just before it."""
    for parent in list(model.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(children):
            if isinstance(conv, torch.nn.Conv2d) and isinstance(norm, torch.nn.BatchNorm2d):
                setattr(parent, conv_name, torch.nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, torch.nn.Identity())


def time_network(name: str, batch: int, show_layers: bool) -> bool:
    """Time both networks from images to probabilities, each in a graph, and compare their logits."""
    engine = dnn.Engine()
    dtype, device = ("f16", "cuda") if engine.kind == "gpu" else ("f32", "cpu")
    stream = timing_stream(engine)
    peer = Peer(stream)
    checkpoint = random_checkpoint(name)
    contrast = torch.rand(batch, 1, 1, 1) + 0.5  # or all images of noise would have nearly the same logits
    images = (torch.randn(batch, 3, IMAGE_SIZE, IMAGE_SIZE) * contrast).to(TORCH_TYPES[dtype])

    network = ResNet(stream, checkpoint, dtype, batch)
    network.images.write(images.numpy())
    launches = fill_graph(stream, [network.graph.launch])  # as many passes to a replay as the peer has
    ours = Recording(lambda: [launch() for launch in launches], len(launches))

    model = timm_model(name, checkpoint)
    fold_batch_norms(model)
    placement: dict[str, Any] = {"device": device, "dtype": images.dtype, "memory_format": torch.channels_last}
    with peer.current():
        model, images = model.to(**placement), images.to(**placement)
    theirs = peer.record([lambda: model(images).softmax(1, dtype=torch.float32)])

    their_us, our_us = race(stream, [theirs, ours])
    stream.wait()
    with peer.current():
        expected = model(images)[:, :, None, None]
        error = float((logical(network.logits) - expected).abs().max()) / (float(expected.abs().max()) or 1.0)
    agrees = error <= TIMED_LOGIT_TOLERANCE
    versions = ", ".join(f"{key} {value}" for key, value in peer.versions.items())
    print(f"{name}, batch {batch}, {dtype}, on {engine.info['name']}; {versions}")
    print(f"primdesc {our_us:,.0f} us, PyTorch {their_us:,.0f} us: {their_us / our_us:.3f}x")
    print(f"Logits differ by at most {error:.1e} of the largest: {'ok' if agrees else 'WRONG'}", flush=True)
    if show_layers:
        print_layers(network)
    return agrees


def print_layers(network: ResNet) -> None:
    """Time each distinct layer alone."""
    for desc, count in collections.Counter(network.layers).items():
        src, dst = ("x".join(map(str, tensor.dims[1:])) for tensor in (desc.src_desc, desc.dst_desc))
        post_ops = f"{len(desc.attr.post_ops)} post-ops"
        print(
            f"{count} x {time_descriptor(desc):7.1f} us  {desc.query('primitive_kind'):<12}"
            f"{src:>11} -> {dst:<11} {post_ops}  {desc.query('variant')}"
        )


def main() -> None:
    """Run one of the two comparisons. The status is 1 if the answers differ."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    checking = commands.add_parser("check", help="the top five and the logits of a photograph, on every engine")
    checking.add_argument("--weights", type=Path, help="the model's safetensors file (default: download it)")
    checking.add_argument("--image", type=Path, help="default: a cat")
    timing = commands.add_parser("time", help="the whole network, with random weights")
    timing.add_argument("--batch", type=int, default=128)
    timing.add_argument("--layers", action="store_true", help="also time each of our layers alone")
    for command in (checking, timing):
        command.add_argument("--model", choices=list(MODELS), default="resnet50")
    options = parser.parse_args()

    with torch.no_grad():
        if options.command == "check":
            passed = check(options.model, options.weights, options.image)
        else:
            passed = time_network(options.model, options.batch, options.layers)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
