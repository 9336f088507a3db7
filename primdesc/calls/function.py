"""`Function`: a differentiable function on the arrays of any library, made of an operation's recipes."""

import functools
from collections.abc import Callable
from typing import Any

from primdesc.calls.arrays import into, settled, shaped
from primdesc.calls.cache import CALLERS_NAMES, Recipe, run
from primdesc.calls.libraries import Array, known


class Function:
    """A function that is called as `function(*arrays, *options, out=None)`, and returns dst.

    `inputs` are the primitive's names for the arrays, of which all but the first may be None. `equivalent` is
    PyTorch's function of the same arguments: its name in `torch`, or `equivalent(torch, *arguments)`. With
    `autocasts`, autocast casts the inputs down, as for matmul; without it, PyTorch takes the calls under autocast.
    `derivative` is the `backward`, or the `gradient` and `saves`, of an `Operator`, which cannot be made before
    PyTorch is imported.
    """

    def __init__(
        self,
        inputs: tuple[str, ...],
        recipe: Recipe,
        equivalent: str | Callable[..., Any],
        autocasts: bool = False,
        **derivative: Any,
    ) -> None:
        self._inputs, self._recipe, self._equivalent = inputs, recipe, equivalent
        self._autocasts, self._derivative = autocasts, derivative

    def __call__(self, *arguments: Any, out: Array = None) -> Array:
        names = self._inputs
        first, library = known(arguments[0], "input")
        inputs, options = {names[0]: first}, arguments[len(names) :]
        for name in names[1:]:
            array = arguments[len(inputs)]
            inputs[name] = None if array is None else known(array, CALLERS_NAMES.get(name, name))[0]
        if library.is_tracked(*inputs.values()):
            return into(out, self.tracked(*inputs.values(), *options))
        result = run(self._recipe, options, inputs, out)["dst"]
        return settled(result if first.ndim or out is not None else shaped(result, inputs), *arguments[: len(names)])

    def tracked(self, *arguments: Any) -> Array:
        """Make a call that PyTorch has to see. The compiler gets the equivalent, unless this is overridden."""
        import torch

        from primdesc.calls.pytorch.gate import is_plain
        from primdesc.calls.pytorch.operators import autocast

        tensors, options = arguments[: len(self._inputs)], arguments[len(self._inputs) :]
        if not torch.compiler.is_dynamo_compiling() and is_plain(*tensors):
            if not torch.is_autocast_enabled(tensors[0].device.type):
                return self._operator.run(*arguments)
            if self._autocasts:
                return self._operator.run(*map(autocast, tensors), *options)
        return self._in_pytorch(*arguments)

    def _in_pytorch(self, *arguments: Any) -> Array:
        import torch

        if isinstance(self._equivalent, str):
            return functools.reduce(getattr, self._equivalent.split("."), torch)(*arguments)
        return self._equivalent(torch, *arguments)

    @functools.cached_property
    def _operator(self) -> Any:
        from primdesc.calls.pytorch.operators import Operator

        return Operator(inputs=self._inputs, recipe=self._recipe, equivalent=self._in_pytorch, **self._derivative)
