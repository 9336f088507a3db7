"""A converted model under `DistributedDataParallel`: two processes give the gradients of one with the whole batch."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

import primdesc as dnn
from primdesc.torch import convert

PROCESSES = 2


def model_and_batch(device: str) -> tuple[Any, Any]:
    """The same in every process."""
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # primdesc follows this setting
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, groups=8))
    convert(model)
    return model.to(device), torch.randn(4 * PROCESSES, 3, 16, 16).to(device)


def gradients(model: Any, images: Any) -> Any:
    """Those of one step, flattened."""
    model(images).square().mean().backward()
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).cpu()


def work(rank: int, device: str, folder: Path) -> None:
    """One process and its share of the batch. With a GPU for each process, use "nccl" and f"cuda:{rank}"."""
    torch.distributed.init_process_group("gloo", (folder / "store").as_uri(), world_size=PROCESSES, rank=rank)
    model, images = model_and_batch(device)
    averaged = gradients(nn.parallel.DistributedDataParallel(model), images.chunk(PROCESSES)[rank])
    torch.save(averaged, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def main(engine: dnn.Engine) -> None:
    """Start the processes, and compare what each ends up with."""
    device = "cuda" if engine.kind == "gpu" else "cpu"
    alone = gradients(*model_and_batch(device))
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (device, Path(folder)), PROCESSES)
        shared = [torch.load(Path(folder, f"{rank}.pt")) for rank in range(PROCESSES)]
    agree = all(torch.allclose(each, alone, rtol=1e-5, atol=1e-7) for each in shared)
    print(f"{PROCESSES} processes have the gradients of one: {agree}")


if __name__ == "__main__":
    main(dnn.Engine())
