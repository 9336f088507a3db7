"""From the name of a network to its descriptors: a `.onnx` file, or a PyTorch model by way of our backend."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import primdesc as dnn
from primdesc.base.errors import InvalidArgumentError, check
from primdesc.base.values import joined, show
from primdesc.ir.tensor import Ints

_DTYPES = ("f16", "bf16", "f32")


class Loaded(NamedTuple):
    """A network's descriptors. A PyTorch model has several where some of its operators, which `stay`, are not ours."""

    title: str
    descs: list[dnn.NetworkDesc]
    stay: str = ""


@dataclass(frozen=True)
class Source:
    """A network by name, and the inputs to run it on."""

    name: str
    dtype: str
    batch: int = 0  # 0 keeps the network's own
    shapes: Mapping[str, Ints] = field(default_factory=dict)  # by the input's name, which for the only one may be ""

    def __post_init__(self) -> None:
        check(self.dtype in _DTYPES, f"the type is {show(self.dtype)}; expected {', '.join(_DTYPES)} for a network")

    @property
    def is_onnx(self) -> bool:
        """Whether it is a file, and not a PyTorch model."""
        return is_onnx(self.name)

    def from_onnx(self, engine: dnn.Engine) -> Loaded:
        """Return the network of the file. An open first dim is the batch, which by default is 1."""
        from primdesc.onnx import Session

        session = Session(self.name, dnn.Engine("cpu"), None if self.dtype == "f32" else self.dtype)
        declared = {each.name: each.shape for each in session.get_inputs()}
        given = {name or next(iter(declared), ""): dims for name, dims in self.shapes.items()}
        for name in given:
            check(name in declared, f"--shape names {show(name)}; expected an input: {', '.join(declared)}")
        shapes = {name: self._dims(name, given.get(name, dims)) for name, dims in declared.items()}
        return Loaded(self._title(*shapes.values()), [dnn.NetworkDesc(engine, session.network(shapes))])

    def model(self, device: str) -> tuple[Any, Any]:
        """Return the PyTorch model and a random input, both with channels last."""
        check(self.shapes.keys() <= {""}, f"--shape names an input; expected only dims, as {self.name} has one input")
        try:
            from primdesc.bench.networks import models
            from primdesc.cases.peer import TORCH_TYPES
        except ImportError as error:
            raise InvalidArgumentError(f"the network {show(self.name)} needs PyTorch: {error}") from None
        model, size = models.build(self.name)
        dims = self._dims("the input", self.shapes.get("") or (size.batch, *size.shape))
        return models.placed(model, dims, device, TORCH_TYPES[self.dtype])

    def from_model(self, model: Any, x: Any, engine: dnn.Engine, freeze: bool = True) -> Loaded:
        """Return the networks that our backend makes of the model."""
        import torch

        from primdesc.torch import explain

        with self.trying(x), torch.no_grad():
            explanation = explain(model, x, freeze=freeze, engine=engine, run=False)
        stay = ", ".join(f"{count} {operator}" for (operator, _), count in explanation.stays.items())
        return Loaded(self.title_for(x), explanation.networks, stay)

    @contextlib.contextmanager
    def trying(self, x: Any) -> Iterator[None]:
        """Make bad input of the errors by which PyTorch and timm refuse a shape."""
        try:
            yield
        except dnn.Error:
            raise
        except (RuntimeError, AssertionError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InvalidArgumentError(f"{self.name} cannot take an input of {joined(x.shape, 'x')}: {cause}") from None

    def title_for(self, x: Any) -> str:
        """Return the name with the shape and the type of a model's input."""
        return self._title(tuple(x.shape))

    def _title(self, *shapes: Ints) -> str:
        return f"{self.name} on {' and '.join(joined(dims, 'x') for dims in shapes)} in {self.dtype}"

    def _dims(self, name: str, dims: Any) -> Ints:
        dims = list(dims)
        if dims and (self.batch or not isinstance(dims[0], int)):
            dims[0] = self.batch or 1
        check(all(isinstance(dim, int) for dim in dims), f"{name} has shape {dims}; expected --shape {name}=DIMS")
        return tuple(dims)


def is_onnx(name: str) -> bool:
    """Return whether this is the name of an ONNX file."""
    return name.lower().endswith(".onnx")


def torch_device(engine: dnn.Engine) -> str:
    """Return PyTorch's name for the engine's device."""
    return f"cuda:{engine.index}" if engine.kind == "gpu" else "cpu"
