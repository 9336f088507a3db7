"""PyTorch models with random weights: two of our own, and any of timm's. Importing this imports PyTorch."""

import importlib.metadata
import itertools
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import show
from primdesc.bench.networks.sizes import NETWORKS, Size
from primdesc.cases.peer import Tensor
from primdesc.ir.tensor import Ints

_CALIBRATION_BATCH, _CALIBRATION_SIZE = 4, 224


class UNet3d(nn.Module):  # type: ignore[misc]
    """A medical U-Net: instance norm, leaky ReLU, strided convolutions down and transposed ones up."""

    def __init__(self, widths: Ints = (32, 64, 128, 256, 320), classes: int = 3) -> None:
        super().__init__()

        def level(inputs: int, width: int, stride: int = 1) -> Any:
            def unit(inputs: int, stride: int) -> tuple[Any, ...]:
                return nn.Conv3d(inputs, width, 3, stride, 1), nn.InstanceNorm3d(width, affine=True), nn.LeakyReLU()

            return nn.Sequential(*unit(inputs, stride), *unit(width, 1))

        rising = list(itertools.pairwise(reversed(widths)))
        self.down = nn.ModuleList([level(1, widths[0]), *(level(a, b, 2) for a, b in itertools.pairwise(widths))])
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for wide, narrow in rising)
        self.up = nn.ModuleList(level(2 * narrow, narrow) for _, narrow in rising)
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level in self.down:
            skips.append(x := level(x))
        for enlarge, level, skip in zip(self.enlarge, self.up, reversed(skips[:-1]), strict=True):
            x = level(torch.cat([skip, enlarge(x)], 1))
        return self.head(x)


class _Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, width, 3, padding=1)),
            *(nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, width, 3, padding=1)),
        )
        self.skip = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.skip(x) + self.body(x)


class _Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.GroupNorm(32, width), nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x).flatten(2).transpose(1, 2))[:, None].chunk(3, -1)
        return x + self.out(F.scaled_dot_product_attention(q, k, v)[:, 0]).transpose(1, 2).reshape(x.shape)


def vae_decoder(widths: Ints = (512, 512, 256, 128)) -> Any:
    """Return a latent diffusion model's decoder, which makes a 512x512 picture of 64x64 latents."""
    width = widths[0]
    layers = [nn.Conv2d(4, width, 3, padding=1), _Residual(width, width), _Attention(width), _Residual(width, width)]
    for index, (inputs, width) in enumerate(itertools.pairwise((widths[0], *widths))):
        layers += [_Residual(inputs, width), _Residual(width, width), _Residual(width, width)]
        if index < len(widths) - 1:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1)]
    return nn.Sequential(*layers, nn.GroupNorm(32, width), nn.SiLU(), nn.Conv2d(width, 3, 3, padding=1))


_OWN = {"unet3d": UNet3d, "vae_decoder": vae_decoder}


def build(name: str) -> tuple[Any, Size]:
    """Return a model for inference in f32 on the CPU, and its usual input. Its weights are the same every time."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        if name in _OWN:
            return _OWN[name]().eval(), NETWORKS[name]
        timm = _import_timm(name)
        is_known = name.isprintable() and ":" not in name and timm.is_model(name)
        check(is_known, f"network is {show(name)}; expected a .onnx file, a model of timm, or {', '.join(NETWORKS)}")
        try:
            model = timm.create_model(name)
        except RuntimeError as error:  # a tag that the model does not have
            raise InvalidArgumentError(f"network is {show(name)}: {error}") from None
        size = NETWORKS.get(name) or Size(tuple(model.pretrained_cfg["input_size"]))
        _calibrate(model, (size.shape[0], _CALIBRATION_SIZE, _CALIBRATION_SIZE) if name in NETWORKS else size.shape)
        return model.eval(), size


def _calibrate(model: Any, shape: Ints) -> None:
    """Give the norms statistics and scales of their own, so that no branch is zero and activations stay near 1."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        if norm.affine:
            norm.weight.uniform_(0.4, 0.8)
            norm.bias.normal_(0, 0.2)
    for name, parameter in model.named_parameters():
        if name.endswith("gamma"):
            parameter.fill_(0.3)
    if norms:
        model.train()(torch.randn(_CALIBRATION_BATCH, *shape))


def let_torchvision_import() -> None:
    """Declare the operators without which torchvision's CUDA wheel cannot be imported beside a CPU build of PyTorch."""
    if torch.version.cuda is None and _has_cuda_torchvision() and not hasattr(torch.ops.torchvision, "nms"):
        for operator in ("nms", "qnms"):
            torch.library.define(f"torchvision::{operator}", "(Tensor dets, Tensor scores, float threshold) -> Tensor")


def _import_timm(name: str) -> Any:
    let_torchvision_import()  # which timm imports
    try:
        return importlib.import_module("timm")
    except ImportError as error:
        raise InvalidArgumentError(f"the network {show(name)} needs timm (pip install timm): {error}") from None


def _has_cuda_torchvision() -> bool:
    """Return whether the installed torchvision is a CUDA build, without importing it."""
    try:
        return any("libcudart" in file.name for file in importlib.metadata.files("torchvision") or ())
    except importlib.metadata.PackageNotFoundError:
        return False


def placed(model: Any, dims: Ints, device: str, dtype: Any) -> tuple[Any, Tensor]:
    """Return the model and a random input for it, both with channels last."""
    check(len(dims) in (4, 5), f"the input has shape {dims}; expected a batch of images or of volumes")
    layout = torch.channels_last if len(dims) == 4 else torch.channels_last_3d
    x = torch.randn(dims, generator=torch.Generator(device).manual_seed(0), device=device)
    model = model.to(device, dtype).requires_grad_(False)
    for parameter in model.parameters():
        if parameter.ndim == len(dims):
            parameter.data = parameter.data.to(memory_format=layout)
    return model, x.to(dtype, memory_format=layout)
