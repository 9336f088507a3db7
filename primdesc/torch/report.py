"""What `convert` did to each layer, and why."""

from collections.abc import Iterator
from dataclasses import dataclass

from primdesc.base.tables import table


@dataclass(frozen=True)
class LayerReport:
    """What `convert` did to one layer, and why. `name` is as in `named_modules()`, and `kind` names PyTorch's class.

    The times are microseconds on the device for all the layer's calls in one step, or None if it was not timed.
    """

    name: str
    kind: str
    swapped: bool
    reason: str
    torch_us: float | None = None
    primdesc_us: float | None = None

    @property
    def speedup(self) -> float | None:
        """The ratio of PyTorch's time to primdesc's, or None if the layer was not timed."""
        return self.torch_us / self.primdesc_us if self.torch_us and self.primdesc_us else None


@dataclass(frozen=True)
class Report:
    """The `LayerReport` of each layer of a kind that primdesc has, by position or by name. It prints as a table.

    `timed` says what the times cover, such as "forward and backward under bfloat16 autocast".
    """

    layers: tuple[LayerReport, ...]
    timed: str = ""

    @property
    def swapped(self) -> list[str]:
        """The names of the layers that now run on primdesc."""
        return [layer.name for layer in self.layers if layer.swapped]

    def __iter__(self) -> Iterator[LayerReport]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, key: int | str) -> LayerReport:
        return {layer.name: layer for layer in self.layers}[key] if isinstance(key, str) else self.layers[key]

    def __str__(self) -> str:
        rows = [("layer", "kind", "PyTorch us", "ours us", "speed-up", "outcome"), *map(_cells, self.layers)]
        total = f"Swapped {len(self.swapped)} of {len(self)} layers."
        if timed := [layer for layer in self.layers if layer.speedup]:
            before = sum(layer.torch_us or 0 for layer in timed)
            after = sum((layer.primdesc_us if layer.swapped else layer.torch_us) or 0 for layer in timed)
            total += f" Together, {self.timed}, they took {before:,.0f} us and now take {after:,.0f} us."
        return f"{table(rows, '<<>>><')}\n{total}"


def _cells(layer: LayerReport) -> tuple[str, ...]:
    times = ("-" if time is None else f"{time:.1f}" for time in (layer.torch_us, layer.primdesc_us))
    speedup = "-" if layer.speedup is None else f"{layer.speedup:.2f}x"
    outcome = f"{'swapped' if layer.swapped else 'kept'}: {layer.reason}"
    return layer.name or "(the model)", layer.kind, *times, speedup, outcome
