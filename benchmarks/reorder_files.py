"""`primdesc reorder` on whole checkpoints, to OIhw16i16o and back: its time, its peak memory, and every bit.

    python -m benchmarks.reorder_files [CHECKPOINT.safetensors ...]

With no arguments it takes timm/resnet50.a1_in1k from the Hugging Face Hub, and a generated checkpoint of 2 GB, for
which the temporary folder needs 6 GB. The `safetensors` package reads the results, and NumPy gives the expected
blocks. It fails if a tensor differs or a run takes more than 300 MB. It needs the `examples` extra.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
import ml_dtypes
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from primdesc.base.dtypes import Array

LIMIT_MB = 300
MODEL = "timm/resnet50.a1_in1k"

# A child's peak starts at its parent's, so a small process stands between this one and the command.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def generate(path: Path) -> None:
    """Write random bits, NaNs among them. Two tensors exceed the limit alone, and many end in a partial block."""
    shapes = {
        "embedding.weight": ((100_000, 1024), np.float32),
        "wide.weight": ((4099, 4100, 3, 3), np.float32),
        **{f"half{i}.weight": ((1024, 1024, 3, 3), np.float16) for i in range(20)},
        **{f"brain{i}.weight": ((1000, 1001, 3, 3), ml_dtypes.bfloat16) for i in range(20)},
        **{f"point{i}.weight": ((2048, 2048, 1, 1), np.float32) for i in range(16)},
        **{f"point{i}.bias": ((2048,), np.float32) for i in range(16)},
        "steps": ((), np.int64),
    }
    random = np.random.default_rng(0)
    tensors = {
        name: np.frombuffer(random.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)
        for name, (shape, dtype) in shapes.items()
    }
    save_file(tensors, path, metadata={"format": "pt"})


def reorder(*arguments: object) -> tuple[float, float]:
    """Run the command, and return its seconds and its peak resident MB."""
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "primdesc", "reorder", *map(str, arguments)]
    start = time.perf_counter()
    peak = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, int(peak) / 1e6


def bits(array: Array) -> Array:
    """Return the elements as unsigned integers, so that NaNs compare."""
    return array.view(f"u{array.itemsize}")


def blocked(weights: Array) -> Array:
    """Pack an array as OIhw16i16o, by NumPy."""
    padded = np.pad(weights, [(0, -weights.shape[0] % 16), (0, -weights.shape[1] % 16), (0, 0), (0, 0)])
    o, i, h, w = padded.shape
    return padded.reshape(o // 16, 16, i // 16, 16, h, w).transpose(0, 2, 4, 5, 3, 1)


def comparisons(*paths: Path) -> Iterator[bool]:
    """Give for each tensor whether it is right in the packed file and in the one made from that."""
    original, packed, back = (safe_open(path, "np") for path in paths)
    assert original.keys() == packed.keys() == back.keys()
    assert (original.metadata() or {}).items() <= back.metadata().items()
    for name in original.keys():  # noqa: SIM118 (it is not a dict)
        before, between, after = (file.get_tensor(name) for file in (original, packed, back))
        yield (
            before.dtype == between.dtype == after.dtype
            and np.array_equal(bits(between), blocked(bits(before)) if before.ndim == 4 else bits(before))
            and np.array_equal(bits(after), bits(before))
        )


def round_trip(name: str, original: Path, folder: Path) -> bool:
    """Print one line, and say whether all is well."""
    packed, back = folder / "packed.safetensors", folder / "back.safetensors"
    runs = [reorder(original, packed, "--from", "oihw", "--to", "OIhw16i16o"), reorder(packed, back, "--to", "oihw")]
    equal = list(comparisons(original, packed, back))
    figures = "".join(f"{seconds:>9.1f}{peak:>9.0f}" for seconds, peak in runs)
    print(f"{name:<26}{original.stat().st_size / 1e6:>9.0f}{figures}  {sum(equal)} of {len(equal)}", flush=True)
    return all(equal) and all(peak < LIMIT_MB for _, peak in runs)


def main() -> int:
    """Print a line for each checkpoint."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checkpoints = {path.name: path for path in map(Path, sys.argv[1:])}
        if not checkpoints:
            checkpoints[MODEL] = Path(huggingface_hub.hf_hub_download(MODEL, "model.safetensors"))
            checkpoints["generated"] = folder / "generated.safetensors"
            generate(checkpoints["generated"])
        print(f"{'checkpoint':<26}{'file MB':>9}{'there s':>9}{'peak MB':>9}{'back s':>9}{'peak MB':>9}  equal tensors")
        passed = [round_trip(name, path, folder) for name, path in checkpoints.items()]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
