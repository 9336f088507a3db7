"""Train a PyTorch model whose layers run on primdesc wherever that is faster."""

import torch
from torch import nn

import primdesc as dnn
from primdesc.torch import convert


def main(engine: dnn.Engine) -> None:
    """Convert a small network, print the report, and fit one batch."""
    device = "cuda" if engine.kind == "gpu" else "cpu"
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 32, 4, stride=4),
        nn.Conv2d(32, 32, 7, padding=3, groups=32),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(4),
        nn.Flatten(),
        nn.Linear(128, 10),
    ).to(device, memory_format=torch.channels_last)
    images, labels = torch.randn(16, 3, 32, 32, device=device), torch.randint(10, (16,), device=device)

    # Convert under the autocast that training uses, so that the right kernels are timed. On the CPU, PyTorch is faster.
    with torch.autocast(device, torch.bfloat16):
        print(convert(model, images, only_if_faster=device == "cuda"))

    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05), []
    for _ in range(10):
        with torch.autocast(device, torch.bfloat16):
            loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    print(f"the loss went from {losses[0]:.2f} to {losses[-1]:.2f}")


if __name__ == "__main__":
    main(dnn.Engine())
