"""`Function`: a differentiable function on the arrays of any library, made of an operation's recipes."""

from typing import Any

from primdesc.calls.arrays import into, shaped
from primdesc.calls.cache import CALLERS_NAMES, run
from primdesc.calls.definition import Definition
from primdesc.calls.libraries import Array, known


class Function(Definition):
    """A definition that is called as `function(*arrays, *options, out=None)`, and returns dst."""

    def __call__(self, *arguments: Any, out: Array = None) -> Array:
        names = self.inputs
        first, library = known(arguments[0], "input")
        inputs, options = {names[0]: first}, arguments[len(names) :]
        for name in names[1:]:
            array = arguments[len(inputs)]
            inputs[name] = None if array is None else known(array, CALLERS_NAMES.get(name, name))[0]
        if library.is_tracked(*inputs.values()):
            return into(out, self.tracked(*inputs.values(), *options))
        result = run(self.recipe, options, inputs, out)["dst"]
        return result if first.ndim or out is not None else shaped(result, inputs)

    def tracked(self, *arguments: Any) -> Array:
        """Make a call that PyTorch has to see. An operation that has a custom op overrides this."""
        from primdesc.calls.pytorch import derived

        return derived.call(self, arguments)
