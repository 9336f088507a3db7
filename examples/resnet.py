"""Classify a photograph with a pretrained ResNet that is one traced function.

    python examples/resnet.py                       # ResNet-50 on a cat, on the GPU if there is one
    python examples/resnet.py dog.jpg --model resnet18 --engine cpu
    python examples/resnet.py --explain             # also show what was fused

It needs the `examples` extra, and no PyTorch. The weights are timm's, from the Hugging Face Hub or from `--weights`.
"""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import huggingface_hub
import numpy as np
import numpy.typing as npt
import safetensors.numpy
from PIL import Image, ImageOps

import primdesc as dnn
from primdesc import functional as F

Array: TypeAlias = npt.NDArray[Any]
Checkpoint: TypeAlias = Mapping[str, Array]

MODELS = {"resnet50": "timm/resnet50.a1_in1k", "resnet18": "timm/resnet18.a1_in1k"}
CLASS_NAMES_REPO = "microsoft/resnet-50"

# What these weights were trained and evaluated with.
IMAGE_SIZE = 224
CROP_FRACTION = 0.95
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def resnet(images: Any, weights: Mapping[str, Any]) -> Any:
    """The logits of a ResNet of any depth, whose weights have timm's names. It is ordinary code on arrays."""

    def layer(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        kernel = weights[f"{conv}.weight"].astype(x.dtype)
        x = F.conv(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, *(weights[f"{norm}.{key}"] for key in ("running_mean", "running_var", "weight", "bias")))

    def block(x: Any, name: str, stride: int) -> Any:
        if f"{name}.conv3.weight" in weights:  # a bottleneck
            y = F.relu(layer(x, f"{name}.conv1", f"{name}.bn1"))
            y = F.relu(layer(y, f"{name}.conv2", f"{name}.bn2", stride))
            y = layer(y, f"{name}.conv3", f"{name}.bn3")
        else:
            y = F.relu(layer(x, f"{name}.conv1", f"{name}.bn1", stride))
            y = layer(y, f"{name}.conv2", f"{name}.bn2")
        if f"{name}.downsample.0.weight" in weights:
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return F.relu(x + y)

    x = F.max_pool(F.relu(layer(images, "conv1", "bn1", stride=2)), 3, stride=2, padding=1)
    for stage in range(1, 5):
        index = 0
        while f"layer{stage}.{index}.conv1.weight" in weights:
            x = block(x, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
            index += 1
    return F.mean(x, (2, 3)) @ weights["fc.weight"].astype(x.dtype).T + weights["fc.bias"]


def describe(engine: dnn.Engine, checkpoint: Checkpoint, shape: Sequence[int], dtype: str) -> dnn.NetworkDesc:
    """Trace the function and plan it. Each convolution takes its batch norm, residual and ReLU into its own kernel."""
    weights = {name: dnn.constant(tensor) for name, tensor in checkpoint.items()}
    return dnn.NetworkDesc(engine, dnn.trace(resnet, images=dnn.MemoryDesc(shape, dtype, "nhwc"), weights=weights))


def classify(desc: dnn.NetworkDesc, images: Array) -> Array:
    """Compile the network and return its logits. On a GPU, `execute` is one launch of a CUDA graph."""
    stream = dnn.Stream(desc.engine)
    src, dst = (dnn.Memory(desc.arg_desc(name), desc.engine) for name in ("images", "dst"))
    src.write(images)
    dnn.Primitive(desc).execute(stream, images=src, dst=dst)
    return dst.read(stream)


# That is all of the network. The rest fetches the photograph, the weights and the names of the classes.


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
        import skimage.data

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
    parser.add_argument("--explain", action="store_true", help="print the kernels that the network became")
    options = parser.parse_args(argv)

    images = preprocess(load_image(options.image))
    checkpoint = load_checkpoint(options.model, options.weights)
    names = load_class_names(options.config)
    try:
        engine = dnn.Engine(options.engine)
        dtype = options.dtype or ("f16" if engine.kind == "gpu" else "f32")
        desc = describe(engine, checkpoint, images.shape, dtype)
        (probabilities,) = F.softmax(classify(desc, images))
    except KeyError as missing:
        sys.exit(f"{options.weights} has no tensor {missing}; expected a ResNet with timm's or torchvision's names")
    except dnn.Error as error:
        sys.exit(str(error))

    if options.explain:
        print(desc.explain())
    print(f"{len(desc.partitions)} fused partitions in {dtype} on {engine.info['name']}")
    for index in np.argsort(-probabilities, kind="stable")[:5]:
        print(f"{probabilities[index]:7.2%}  {names.get(index, f'class {index}')}")


if __name__ == "__main__":
    main()
