"""`Function`: a differentiable function on the arrays of any library, made of an operation's recipes."""

from typing import Any

from primdesc.calls.arrays import into
from primdesc.calls.definition import Definition
from primdesc.calls.libraries import Array, known


class Function(Definition):
    """A definition that is called as `function(*arrays, *options, out=None)`, and returns dst."""

    def __call__(self, input: Array, *rest: Any, out: Array = None) -> Array:
        input, library = known(input, "input")
        others = len(self.inputs) - 1
        if others:
            named = zip(rest[:others], self.inputs[1:], strict=True)
            rest = *[None if array is None else known(array, name)[0] for array, name in named], *rest[others:]
        if library.is_tracked(input, *rest[:others]):
            return into(out, self.tracked(input, *rest))
        return self.outputs((input, *rest), out)["dst"]

    def tracked(self, *arguments: Any) -> Array:
        """Make a call that PyTorch has to see. An operation that has a custom op overrides this."""
        from primdesc.calls.pytorch import derived

        return derived.call(self, arguments)
