"""The ResNet example, against a plain NumPy network that folds, fuses and reuses nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from examples import resnet

CLASSES = 16


def random_checkpoint(bottleneck):
    """A narrow ResNet with two blocks in each stage, under timm's names."""
    rng = np.random.default_rng(0)
    tensors = {}

    def add(convolution, norm, inputs, outputs, kernel):
        shape = outputs, inputs, kernel, kernel
        tensors[f"{convolution}.weight"] = rng.normal(0, (inputs * kernel**2) ** -0.5, shape)
        tensors.update({f"{norm}.{key}": rng.uniform(0.7, 1.3, outputs) for key in ("weight", "running_var")})
        tensors.update({f"{norm}.{key}": rng.normal(0, 0.2, outputs) for key in ("bias", "running_mean")})

    channels = 16
    add("conv1", "bn1", 3, channels, 7)
    for stage in range(1, 5):
        for index in range(2):
            block, width = f"layer{stage}.{index}", 16 * stage
            shapes = [(channels, width, 3), (width, width, 3)]
            if bottleneck:
                shapes = [(channels, width, 1), (width, width, 3), (width, 2 * width, 1)]
            for number, shape in enumerate(shapes, start=1):
                add(f"{block}.conv{number}", f"{block}.bn{number}", *shape)
            if channels != shapes[-1][1]:
                add(f"{block}.downsample.0", f"{block}.downsample.1", channels, shapes[-1][1], 1)
            channels = shapes[-1][1]
    tensors["fc.weight"] = rng.normal(0, channels**-0.5, (CLASSES, channels))
    tensors["fc.bias"] = rng.normal(0, 1, CLASSES)
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def windows(x, kernel, stride):
    padded = np.pad(x, [(0, 0), (0, 0), *[(kernel // 2, kernel // 2)] * 2])
    return sliding_window_view(padded, (kernel, kernel), axis=(2, 3))[:, :, ::stride, ::stride]


def reference_logits(tensors, images):
    def layer(x, convolution, norm, stride=1):
        weights = tensors[f"{convolution}.weight"]
        y = np.einsum("nchwij,ocij->nhwo", windows(x, weights.shape[-1], stride), weights, optimize=True)
        y = (y - tensors[f"{norm}.running_mean"]) / np.sqrt(tensors[f"{norm}.running_var"] + 1e-5)
        return (y * tensors[f"{norm}.weight"] + tensors[f"{norm}.bias"]).transpose(0, 3, 1, 2)

    x = layer(images.astype(np.float64), "conv1", "bn1", 2).clip(0)
    x = windows(x, 3, 2).max(axis=(4, 5))  # after a ReLU, padding with zeros changes no maximum
    for stage in range(1, 5):
        for index in range(2):
            block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = x
            for number, step in enumerate([1, stride, 1] if f"{block}.bn3.bias" in tensors else [stride, 1], start=1):
                y = layer(y.clip(0), f"{block}.conv{number}", f"{block}.bn{number}", step)
            if f"{block}.downsample.0.weight" in tensors:
                x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = (x + y).clip(0)
    return x.mean(axis=(2, 3)) @ tensors["fc.weight"].T + tensors["fc.bias"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The options that name local weights and class names, in a new working directory."""
    monkeypatch.chdir(tmp_path)
    safetensors.numpy.save_file(random_checkpoint(bottleneck=False), "weights")
    Path("config").write_text(json.dumps({"id2label": {index: f"thing {index}" for index in range(CLASSES)}}))
    return ["--weights", "weights", "--config", "config", "--engine", "cpu"]


@pytest.mark.parametrize("bottleneck", [False, True], ids=["basic", "bottleneck"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("f16", 5e-3)])
def test_the_network_equals_the_reference(engine, bottleneck, dtype, tolerance):
    checkpoint = random_checkpoint(bottleneck)
    images = np.random.default_rng(1).standard_normal((2, 3, 64, 64), np.float32)
    desc, expected = resnet.describe(engine, checkpoint, images.shape, dtype), reference_logits(checkpoint, images)
    np.testing.assert_allclose(resnet.classify(desc, images), expected, rtol=0, atol=tolerance * np.abs(expected).max())
    assert all(partition.desc.kind != "map" for partition in desc.partitions)


def test_preprocessing_takes_the_centre_and_normalises():
    pixels = np.zeros((300, 900, 4), np.uint8)
    pixels[:, 300:600] = 255, 0, 51, 255
    images = resnet.preprocess(Image.fromarray(pixels))
    colour = np.array([(1 - 0.485) / 0.229, -0.456 / 0.224, (0.2 - 0.406) / 0.225])
    np.testing.assert_allclose(images, np.broadcast_to(colour[:, None, None], (1, 3, 224, 224)), atol=1e-5)


def test_the_script_prints_the_top_five_of_a_photograph(files, capsys):
    Image.linear_gradient("L").save("photo.png")
    resnet.main(["photo.png", *files])
    (logits,) = reference_logits(random_checkpoint(bottleneck=False), resnet.preprocess(Image.linear_gradient("L")))
    names = [line.split("%")[1].strip() for line in capsys.readouterr().out.splitlines()[1:]]
    assert names == [f"thing {index}" for index in np.argsort(-logits)[:5]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jpg"], "Cannot read the image missing.jpg"),
        (["config"], "Cannot read the image config"),
        (["--weights", "config"], "Cannot read the weights config"),
        (["--weights", "other"], "other has no tensor"),
        (["--config", "weights"], "weights is not JSON"),
    ],
)
def test_a_bad_file_is_named(files, arguments, message):
    safetensors.numpy.save_file({"embedding": np.zeros(1)}, "other")
    with pytest.raises(SystemExit, match=message):
        resnet.main([*files, *arguments])


def test_with_no_network_one_line_names_the_file_and_the_option(tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "examples.resnet"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=offline, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "timm/resnet50.a1_in1k/resolve/main/model.safetensors" in line
    assert "--weights" in line


def test_pretrained_weights_see_a_cat(engine):
    """`PRIMDESC_RESNET18` may name a local copy of the weights."""
    path = os.environ.get("PRIMDESC_RESNET18")
    if path is None:
        try:
            huggingface_hub.get_hf_file_metadata(huggingface_hub.hf_hub_url(resnet.MODELS["resnet18"], "config.json"))
        except Exception as error:
            pytest.skip(f"the Hugging Face Hub is out of reach ({type(error).__name__})")
    checkpoint = resnet.load_checkpoint("resnet18", path and Path(path))
    images = resnet.preprocess(resnet.load_image(None))
    (logits,) = resnet.classify(resnet.describe(engine, checkpoint, images.shape, "f32"), images)
    # timm's answer: Egyptian cat, tabby, tiger cat, lynx, banana.
    assert np.argsort(-logits)[:5].tolist() == [285, 281, 282, 287, 954]
