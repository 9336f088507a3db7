"""PyTorch's running statistics, which oneDNN leaves to the caller."""

import math

from primdesc.base.errors import check
from primdesc.base.values import as_float
from primdesc.calls.libraries import LIBRARIES, Array, Jax, type_name
from primdesc.memory.memory import Memory
from primdesc.ops.normalization.recipes import samples

NAMES = ("running_mean", "running_var")


def check_updatable(running: tuple[Array, Array], input: Array, momentum: float) -> None:
    """Refuse statistics that `update` could not change in place. It comes first, so that a refusal changes nothing."""
    check(math.isfinite(as_float(momentum, "momentum")), f"momentum is {momentum}; expected a finite number")
    channels = tuple(input.shape[1:2])
    for name, array in zip(NAMES, running, strict=True):
        library = LIBRARIES[type(array)]
        check(
            type(library) is type(LIBRARIES[type(input)]) and not isinstance(library, Jax),
            f"{name} is a {type(array).__name__}; expected a NumPy, CuPy or PyTorch array, of the input's library",
        )
        check(tuple(array.shape) == channels, f"{name} has shape {tuple(array.shape)}; expected {channels}")
        check("float" in type_name(array.dtype), f"{name} holds {array.dtype}; expected floats")
        device = getattr(array, "device", None)
        check(device == getattr(input, "device", None), f"{name} is on {device}; expected it where the input is")
        Memory.of(array, name).check_writable(name)


def update(running: tuple[Array, Array], input: Array, mean: Array, variance: Array, momentum: float) -> None:
    """Move the running statistics towards those of a batch, or the averages of its images'. An empty one has none."""
    if 0 in input.shape:
        return
    per_image = mean.ndim == 2
    count = samples(input.shape, per_image)
    for old, new in zip(running, (mean, variance * (count / (count - 1))), strict=True):
        old[...] = (1 - momentum) * old + momentum * (new.mean(0) if per_image else new)
