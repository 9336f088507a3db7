"""One eager training step after `convert`, against the unconverted model with cuDNN autotuned, under bf16 autocast.

    python -m benchmarks.training [NETWORK...] [--batch N] [--layout nhwc|nchw] [--report]

Both models start from the same weights and see the same batches, and their losses must agree.
All networks but the U-Net are timm's.
"""

import argparse
import copy
import itertools
import statistics
import sys
import time

import torch
from torch import nn

from primdesc.torch import convert

STEPS, TURNS, STEPS_A_TURN = 20, 5, 5
LOSS_TOLERANCE = 0.02  # relative


class UNet3d(nn.Module):
    """Four levels of two 3x3x3 convolutions, with max pooling down and transposed convolutions up."""

    def __init__(self, widths=(32, 64, 128, 256), classes=3):
        super().__init__()

        def level(inputs, width):
            stages = (
                (nn.Conv3d(n, width, 3, padding=1, bias=False), nn.BatchNorm3d(width), nn.ReLU(True))
                for n in (inputs, width)
            )
            return nn.Sequential(*itertools.chain(*stages))

        rising = list(itertools.pairwise(reversed(widths)))
        self.down = nn.ModuleList(itertools.starmap(level, itertools.pairwise((1, *widths))))
        self.pool = nn.MaxPool3d(2)
        self.enlarge = nn.ModuleList(nn.ConvTranspose3d(wide, narrow, 2, 2) for wide, narrow in rising)
        self.up = nn.ModuleList(level(2 * narrow, narrow) for _, narrow in rising)
        self.head = nn.Conv3d(widths[0], classes, 1)

    def forward(self, x):
        skips = []
        for level in self.down:
            x = level(self.pool(x) if skips else x)
            skips.append(x)
        for enlarge, level, skip in zip(self.enlarge, self.up, reversed(skips[:-1]), strict=True):
            x = level(torch.cat([skip, enlarge(x)], 1))
        return self.head(x)


# timm's name, and the shape of a batch, as in the lists of `primdesc bench`.
NETWORKS = {
    "convnext_t": ("convnext_tiny", (64, 3, 224, 224)),
    "unet3d": (None, (2, 1, 128, 128, 128)),
    "mobilenet_v2": ("mobilenetv2_100", (128, 3, 224, 224)),
    "resnet50": ("resnet50", (128, 3, 224, 224)),
}


def trainer(model, batches):
    """Return a function that makes one step on the next batch, and returns its loss."""
    optimizer, batches = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9), itertools.cycle(batches)

    def step():
        images, labels = next(batches)
        with torch.autocast(images.device.type, torch.bfloat16):
            loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def milliseconds(step):
    """Return a step's wall time in a run, and the host's time to queue one. Reading a loss waits for the device."""
    start, loss, queued = time.perf_counter(), step(), time.perf_counter()
    loss.item()
    warm = time.perf_counter()
    [step() for _ in range(STEPS_A_TURN)][-1].item()
    return (time.perf_counter() - warm) * 1e3 / STEPS_A_TURN, (queued - start) * 1e3


def compare(name, options):
    """Print the two times, and return whether the losses agree."""
    timm_name, shape = NETWORKS[name]
    shape = options.batch or shape[0], shape[1], *(options.size or size for size in shape[2:])
    last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    layout = last if options.layout == "nhwc" else torch.contiguous_format
    torch.manual_seed(0)
    if timm_name:
        import timm

    theirs = (timm.create_model(timm_name) if timm_name else UNet3d()).to(options.device, memory_format=layout)
    labels = (1000, shape[:1]) if timm_name else (3, (shape[0], *shape[2:]))
    batches = [
        (
            torch.randn(shape, device=options.device).to(memory_format=layout),
            torch.randint(*labels, device=options.device),
        )
        for _ in range(2)
    ]
    ours, start = copy.deepcopy(theirs), time.perf_counter()
    with torch.autocast(options.device, torch.bfloat16):
        report = convert(ours, batches[0][0])
    seconds = time.perf_counter() - start
    if options.report:
        print(report)

    steps = [trainer(model, batches) for model in (theirs, ours)]
    their_losses, our_losses = (torch.stack([step() for _ in range(STEPS)]) for step in steps)
    apart = float(((our_losses - their_losses) / their_losses).abs().max())
    turns = [[figure for step in steps for figure in milliseconds(step)] for _ in range(TURNS)]
    their_time, their_host, our_time, our_host = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{name} {'x'.join(map(str, shape))} {options.layout}: "
        f"PyTorch {their_time:.2f} ms (host {their_host:.1f}), converted {our_time:.2f} ms (host {our_host:.1f}), "
        f"{their_time / our_time:.3f}x; {len(report.swapped)} of {len(report)} layers swapped in {seconds:.0f} s; "
        f"loss {their_losses[0]:.3f} to {their_losses[-1]:.3f}, and ours within {apart:.2%} over {STEPS} steps",
        flush=True,
    )
    return apart <= LOSS_TOLERANCE


def main() -> None:
    """Run the comparisons. The status is 1 if the losses of a network disagree."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"default: {' '.join(NETWORKS)}")
    parser.add_argument("--batch", type=int, help="replace the batch size")
    parser.add_argument("--size", type=int, help="replace the size of an image")
    parser.add_argument("--layout", choices=["nhwc", "nchw"], default="nhwc")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--report", action="store_true", help="print each layer's times")
    options = parser.parse_args()
    if unknown := set(options.networks) - set(NETWORKS):
        parser.error(f"no network is called {', '.join(unknown)}; expected {', '.join(NETWORKS)}")
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch cannot use a GPU here")
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name() if options.device == "cuda" else "CPU", f"PyTorch {torch.__version__}")
    agreements = [compare(name, options) for name in options.networks or NETWORKS]
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main()
