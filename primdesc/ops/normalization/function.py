"""`layer_norm`, `rms_norm`, `group_norm`, `instance_norm` and `batch_norm`, on the arrays of any library."""

from collections.abc import Callable, Sequence

from primdesc.base.errors import check
from primdesc.calls.arrays import into, settled
from primdesc.calls.cache import Recipe, run
from primdesc.calls.function import Function
from primdesc.calls.libraries import Array, known
from primdesc.ops.normalization import recipes
from primdesc.ops.normalization.running import NAMES, check_updatable, update

_INPUTS = ("src", "scale", "shift")


def _function(recipe: Recipe, equivalent: Callable[..., Array], inputs: tuple[str, ...] = _INPUTS) -> Function:
    return Function(inputs, recipe, equivalent, backward=recipes.backward_of(recipe))


_layer = _function(recipes.layer, recipes.layer_in_pytorch)
_group = _function(recipes.group, recipes.group_in_pytorch)
_channel = _function(recipes.channel, recipes.channel_in_pytorch)
_frozen = _function(recipes.frozen, recipes.frozen_in_pytorch, (*_INPUTS, "mean", "variance"))


def layer_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array = None,
    bias: Array = None,
    eps: float = 1e-5,
    *,
    out: Array = None,
) -> Array:
    """Normalize over the last axes, whose shape `normalized_shape`, `weight` and `bias` have. `out` may be `input`."""
    return _layer(input, weight, bias, normalized_shape, eps, False, out=out)


def rms_norm(
    input: Array,
    normalized_shape: int | Sequence[int],
    weight: Array = None,
    eps: float | None = None,
    *,
    out: Array = None,
) -> Array:
    """Divide by the root mean square over the last axes. `eps` is by default that of f32, or of f64 for such data."""
    return _layer(input, weight, None, normalized_shape, eps, True, out=out)


def group_norm(
    input: Array, num_groups: int, weight: Array = None, bias: Array = None, eps: float = 1e-5, *, out: Array = None
) -> Array:
    """Normalize each of `num_groups` groups of channels of each image. `weight` and `bias` are for each channel."""
    return _group(input, weight, bias, num_groups, eps, out=out)


def instance_norm(
    input: Array,
    running_mean: Array = None,
    running_var: Array = None,
    weight: Array = None,
    bias: Array = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    out: Array = None,
) -> Array:
    """Normalize each channel of each image, and update any running statistics. Without `use_input_stats`, use those."""
    running = running_mean, running_var
    return _by_channel((input, weight, bias), True, eps, running, use_input_stats, momentum, out)


def batch_norm(
    input: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array = None,
    bias: Array = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    out: Array = None,
) -> Array:
    """Normalize each channel by the running statistics, or in `training` by those of the batch.

    Training updates the running statistics in place unless they are None. `momentum` weighs the batch's, whose
    variance is then the unbiased one.
    """
    return _by_channel((input, weight, bias), False, eps, (running_mean, running_var), training, momentum, out)


def _by_channel(
    arrays: tuple[Array, Array, Array],
    per_image: bool,
    eps: float,
    running: tuple[Array, Array],
    computes_stats: bool,
    momentum: float,
    out: Array,
) -> Array:
    if computes_stats and running[0] is None and running[1] is None:
        return _channel(*arrays, per_image, eps, out=out)
    for name, array in zip(NAMES, running, strict=True):
        check(array is not None, f"{name} is None; expected both running statistics, or in training neither")
        check(getattr(array, "requires_grad", False) is not True, f"{name} requires a gradient; expected a constant")
    if not computes_stats:
        return _frozen(*arrays, *running, eps, out=out)

    input, library = known(arrays[0], "input")
    weight = None if arrays[1] is None else known(arrays[1], "weight")[0]
    bias = None if arrays[2] is None else known(arrays[2], "bias")[0]
    if library.is_tracked(input, weight, bias, *running):
        from primdesc.ops.normalization.pytorch import normalize_and_update

        return into(out, normalize_and_update((input, weight, bias), per_image, eps, running, momentum))
    check_updatable(running, input, momentum)
    outputs = run(recipes.channel, (per_image, eps), {"src": input, "scale": weight, "shift": bias}, out)
    update(running, input, outputs["mean"], outputs["variance"], momentum)
    return settled(outputs["dst"], *arrays)
