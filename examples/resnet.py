"""Classify a photograph with a pretrained ResNet in which every layer is a primdesc primitive.

    python examples/resnet.py                       # ResNet-50 on a cat, on the GPU if there is one
    python examples/resnet.py dog.jpg --model resnet18 --engine cpu

It needs the `examples` extra, and no PyTorch. The weights are timm's, from the Hugging Face Hub or from `--weights`.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import huggingface_hub
import numpy as np
import numpy.typing as npt
import safetensors.numpy
import skimage.data
from PIL import Image, ImageOps

import primdesc as dnn

Array: TypeAlias = npt.NDArray[Any]
Checkpoint: TypeAlias = Mapping[str, Array]

MODELS = {"resnet50": "timm/resnet50.a1_in1k", "resnet18": "timm/resnet18.a1_in1k"}
CLASS_NAMES_REPO = "microsoft/resnet-50"

# What these weights were trained and evaluated with.
IMAGE_SIZE = 224
CROP_FRACTION = 0.95
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
BATCH_NORM_EPSILON = 1e-5


class ResNet:
    """A ResNet of any depth, built from its checkpoint for one shape of input and recorded as one graph."""

    def __init__(
        self, stream: dnn.Stream, checkpoint: Checkpoint, dtype: str, batch: int = 1, size: int = IMAGE_SIZE
    ) -> None:
        self._engine, self._checkpoint, self._dtype = stream.engine, checkpoint, dtype
        self._stream = stream
        self._calls: list[Callable[[dnn.Stream], None]] = []
        self._spare: defaultdict[dnn.MemoryDesc, list[dnn.Memory]] = defaultdict(list)
        self.layers: list[dnn.PrimitiveDesc] = []

        self.images = dnn.Memory(dnn.MemoryDesc((batch, 3, size, size), dtype, "nhwc"), self._engine)
        x = self._convolution(self.images, *fold_batch_norm(checkpoint, "conv1", "bn1"), stride=2)
        x = self._pooling(x, "pooling_max", kernel=3, strides=2, padding=1)
        for stage in range(1, 5):
            index = 0
            while f"layer{stage}.{index}.conv1.weight" in checkpoint:
                x = self._block(x, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
                index += 1
        x = self._pooling(x, "pooling_avg_exclude_padding", kernel=x.desc.dims[2:])
        # The classifier is a 1x1 convolution of a 1x1 image.
        self.logits = self._convolution(x, checkpoint["fc.weight"][:, :, None, None], checkpoint["fc.bias"], relu=False)
        self.probabilities = self._softmax(self.logits)

        # All is compiled, allocated and bound by now, so the graph holds nothing but launches.
        with stream.capture() as self.graph:
            for call in self._calls:
                call(stream)

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """The logits and the probabilities, each `[batch, classes]`, of normalised `[batch, 3, size, size]` images."""
        self.images.write(images)
        self.graph.launch()
        self._stream.wait()
        return self.logits.read()[:, :, 0, 0].astype(np.float32), self.probabilities.read()[:, :, 0, 0]

    def _block(self, x: dnn.Memory, name: str, stride: int) -> dnn.Memory:
        """A basic block (3x3, 3x3) or a bottleneck (1x1, 3x3, 1x1). The first 3x3 has the stride."""

        def folded(convolution: str, norm: str) -> tuple[Array, Array]:
            return fold_batch_norm(self._checkpoint, f"{name}.{convolution}", f"{name}.{norm}")

        shortcut = x
        if f"{name}.downsample.0.weight" in self._checkpoint:
            shortcut = self._convolution(x, *folded("downsample.0", "downsample.1"), stride=stride, relu=False)
        if f"{name}.conv3.weight" in self._checkpoint:
            narrow = self._convolution(x, *folded("conv1", "bn1"))
            inner = self._convolution(narrow, *folded("conv2", "bn2"), stride=stride)
            out = self._convolution(inner, *folded("conv3", "bn3"), add_to=shortcut)
            self._release(narrow, inner)
        else:
            inner = self._convolution(x, *folded("conv1", "bn1"), stride=stride)
            out = self._convolution(inner, *folded("conv2", "bn2"), add_to=shortcut)
            self._release(inner)
        if shortcut is not x:
            self._release(x)
        return out

    def _convolution(
        self,
        src: dnn.Memory,
        weights: Array,
        bias: Array,
        stride: int = 1,
        relu: bool = True,
        add_to: dnn.Memory | None = None,
    ) -> dnn.Memory:
        """Convolution, bias, residual and ReLU as one primitive. The result replaces the residual, `add_to`."""
        post_ops: list[dnn.Sum | dnn.Eltwise] = [] if add_to is None else [dnn.Sum()]
        if relu:
            post_ops.append(dnn.Eltwise("relu"))
        desc = dnn.ConvolutionForwardDesc(
            self._engine,
            src=src.desc,
            weights=dnn.MemoryDesc(weights.shape, self._dtype, "any"),  # the implementation chooses
            bias=dnn.MemoryDesc(bias.shape, "f32"),
            strides=stride,
            padding=weights.shape[-1] // 2,
            prop_kind="forward_inference",
            attr=dnn.Attr(post_ops=post_ops),
        )
        return self._append(
            desc,
            src=src,
            weights=self._constant(weights, desc.weights_desc),
            bias=self._constant(bias, desc.bias_desc),
            dst=add_to,
        )

    def _pooling(self, src: dnn.Memory, algorithm: str, **geometry: Any) -> dnn.Memory:
        desc = dnn.PoolingForwardDesc(
            self._engine, src=src.desc, algorithm=algorithm, prop_kind="forward_inference", **geometry
        )
        return self._append(desc, src=src)

    def _softmax(self, src: dnn.Memory) -> dnn.Memory:
        dst = dnn.MemoryDesc(src.desc.dims, "f32", "nhwc")
        desc = dnn.SoftmaxForwardDesc(self._engine, src=src.desc, dst=dst, axis=1, prop_kind="forward_inference")
        return self._append(desc, src=src)

    def _append(self, desc: dnn.PrimitiveDesc, dst: dnn.Memory | None = None, **inputs: dnn.Memory) -> dnn.Memory:
        """Add a layer and return its output, which by default takes a spare buffer or else a new one."""
        if dst is None:
            spare = self._spare[desc.dst_desc]
            dst = spare.pop() if spare else dnn.Memory(desc.dst_desc, self._engine)
        self.layers.append(desc)
        self._calls.append(dnn.Primitive(desc).bind(dst=dst, **inputs))
        return dst

    def _release(self, *activations: dnn.Memory) -> None:
        """No later layer reads these, so later layers may write them."""
        for memory in activations:
            self._spare[memory.desc].append(memory)

    def _constant(self, values: Array, desc: dnn.MemoryDesc) -> dnn.Memory:
        memory = dnn.Memory(desc, self._engine)
        memory.write(values)
        return memory


def fold_batch_norm(checkpoint: Checkpoint, convolution: str, norm: str) -> tuple[Array, Array]:
    """The weights and bias of one convolution that equals a convolution followed by batch normalisation."""
    gamma, beta, mean, variance = (
        checkpoint[f"{norm}.{key}"].astype(np.float32) for key in ("weight", "bias", "running_mean", "running_var")
    )
    scale = gamma / np.sqrt(variance + BATCH_NORM_EPSILON)
    return checkpoint[f"{convolution}.weight"] * scale[:, None, None, None], beta - mean * scale


def preprocess(image: Image.Image) -> Array:
    """A `[1, 3, 224, 224]` batch, made as timm does: bicubic resize of the shorter side, centre crop, normalise."""
    shorter = int(IMAGE_SIZE / CROP_FRACTION)
    width, height = (shorter * side // min(image.size) for side in image.size)
    left, top = round((width - IMAGE_SIZE) / 2), round((height - IMAGE_SIZE) / 2)
    resized = image.convert("RGB").resize((width, height), Image.Resampling.BICUBIC)
    pixels = np.asarray(resized, np.float32)[top : top + IMAGE_SIZE, left : left + IMAGE_SIZE] / 255
    batch: Array = ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
    return batch


def load_image(path: Path | None) -> Image.Image:
    """The photograph, upright; by default scikit-image's cat."""
    if path is None:
        return Image.fromarray(skimage.data.chelsea())
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image)
    except OSError as error:
        sys.exit(f"Cannot read the image {path}: {error.strerror or error}")


def load_checkpoint(model: str, path: Path | None) -> Checkpoint:
    """The tensors of a safetensors file, by default the model's on the Hub."""
    path = path or download(MODELS[model], "model.safetensors", "--weights")
    try:
        checkpoint: Checkpoint = safetensors.numpy.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        sys.exit(f"Cannot read the weights {path}: {error}")
    return checkpoint


def load_class_names(path: Path | None) -> Mapping[int, str]:
    """ImageNet's class names, from the `id2label` of a Transformers config."""
    path = path or download(CLASS_NAMES_REPO, "config.json", "--config")
    try:
        return {int(index): name for index, name in json.loads(path.read_bytes())["id2label"].items()}
    except OSError as error:
        sys.exit(f"Cannot read the config {path}: {error.strerror}")
    except (ValueError, KeyError, TypeError):
        sys.exit(f"{path} is not JSON with an id2label table; expected the config.json of {CLASS_NAMES_REPO}")


def download(repo: str, filename: str, option: str) -> Path:
    """A file of the Hub, from its cache where it is there."""
    huggingface_hub.logging.set_verbosity_error()  # or every retry is a line
    try:
        return Path(huggingface_hub.hf_hub_download(repo, filename))
    except Exception as error:  # which one depends on the Hub's HTTP client, and that differs between its versions
        url = f"https://huggingface.co/{repo}/resolve/main/{filename}"
        sys.exit(f"Cannot download {url} ({type(error).__name__}): fetch it elsewhere and pass it with {option} FILE")


def main(argv: Sequence[str] | None = None) -> None:
    """Print the five likeliest classes."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", nargs="?", type=Path, help="a photograph (default: a cat)")
    parser.add_argument("--model", choices=list(MODELS), default="resnet50", help="which weights to download")
    parser.add_argument("--weights", type=Path, help="a local safetensors file instead; it decides the depth")
    parser.add_argument("--config", type=Path, help=f"a local config.json of {CLASS_NAMES_REPO}, for the class names")
    parser.add_argument("--engine", choices=["cpu", "gpu"], help="default: the GPU where one is usable")
    parser.add_argument("--dtype", choices=["f32", "f16", "bf16"], help="default: f16 on a GPU, f32 on the CPU")
    options = parser.parse_args(argv)

    images = preprocess(load_image(options.image))
    checkpoint = load_checkpoint(options.model, options.weights)
    names = load_class_names(options.config)
    try:
        engine = dnn.Engine(options.engine)
        dtype = options.dtype or ("f16" if engine.kind == "gpu" else "f32")
        network = ResNet(dnn.Stream(engine, own=True), checkpoint, dtype)
    except KeyError as missing:
        sys.exit(f"{options.weights} has no tensor {missing}; expected a ResNet with timm's or torchvision's names")
    except dnn.Error as error:
        sys.exit(str(error))
    _, (probabilities,) = network(images)

    print(f"{len(network.layers)} primitives in {dtype} on {engine.info['name']}")
    for index in np.argsort(-probabilities, kind="stable")[:5]:
        print(f"{probabilities[index]:7.2%}  {names.get(index, f'class {index}')}")


if __name__ == "__main__":
    main()
