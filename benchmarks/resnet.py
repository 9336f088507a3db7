"""The ResNet example's answers against those of PyTorch with timm. The status is 1 if they differ.

python -m benchmarks.resnet [--model resnet18] [--weights FILE]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import timm
import torch

import primdesc as dnn
from examples.resnet import MODELS, Array, Checkpoint, classify, describe, load_checkpoint, load_image, preprocess

F32_LOGIT_TOLERANCE = 1e-3  # absolute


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

    passed, images = True, preprocess(image)
    for kind, dtype in [("cpu", "f32"), ("gpu", "f32"), ("gpu", "f16")]:
        if not dnn.Engine.count(kind):
            print(f"{kind} {dtype}: not run, as there is no usable GPU")
            continue
        (logits,) = classify(describe(dnn.Engine(kind), checkpoint, images.shape, dtype), images)
        error = np.abs(logits - expected).max()
        agrees = top_five(logits) == top_five(expected) and (dtype != "f32" or error <= F32_LOGIT_TOLERANCE)
        print(f"{kind} {dtype}: top five {top_five(logits)}, logits within {error:.1e}: {'ok' if agrees else 'WRONG'}")
        passed &= bool(agrees)
    return passed


def main() -> None:
    """Run the comparison."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", choices=list(MODELS), default="resnet50")
    parser.add_argument("--weights", type=Path, help="the model's safetensors file (default: download it)")
    parser.add_argument("--image", type=Path, help="default: a cat")
    options = parser.parse_args()
    with torch.no_grad():
        sys.exit(not check(options.model, options.weights, options.image))


if __name__ == "__main__":
    main()
