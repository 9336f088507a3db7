"""What `convert` did to each layer, and why."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class LayerReport:
    """One layer. Times are microseconds on the device for all its calls in one step, or None if it was not timed."""

    name: str  # as in `named_modules()`
    kind: str  # PyTorch's class
    swapped: bool
    reason: str
    torch_us: float | None = None
    primdesc_us: float | None = None

    @property
    def speedup(self) -> float | None:
        """PyTorch's time over ours."""
        return self.torch_us / self.primdesc_us if self.torch_us and self.primdesc_us else None


@dataclass(frozen=True)
class Report:
    """The layers of the kinds that primdesc has, in the model's order. It prints as a table."""

    layers: tuple[LayerReport, ...]
    timed: str = ""  # what the times cover, such as "forward and backward under bfloat16 autocast"

    @property
    def swapped(self) -> list[str]:
        """The names of the layers that now run on primdesc."""
        return [layer.name for layer in self.layers if layer.swapped]

    def __iter__(self) -> Iterator[LayerReport]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)

    def __getitem__(self, key: int | str) -> LayerReport:
        """A layer by position or by name."""
        return {layer.name: layer for layer in self.layers}[key] if isinstance(key, str) else self.layers[key]

    def __str__(self) -> str:
        rows = [("layer", "kind", "PyTorch us", "ours us", "speed-up", "outcome"), *map(_cells, self.layers)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                f"{cell:{align}{width}}" for cell, align, width in zip(row, "<<>>><", widths, strict=True)
            ).rstrip()
            for row in rows
        ]
        total = f"Swapped {len(self.swapped)} of {len(self)} layers."
        if timed := [layer for layer in self.layers if layer.speedup]:
            before = sum(layer.torch_us or 0 for layer in timed)
            after = sum((layer.primdesc_us if layer.swapped else layer.torch_us) or 0 for layer in timed)
            total += f" Together, {self.timed}, they took {before:,.0f} us and now take {after:,.0f} us."
        return "\n".join([*lines, total])


def _cells(layer: LayerReport) -> tuple[str, ...]:
    times = ("-" if time is None else f"{time:.1f}" for time in (layer.torch_us, layer.primdesc_us))
    speedup = "-" if layer.speedup is None else f"{layer.speedup:.2f}x"
    outcome = f"{'swapped' if layer.swapped else 'kept'}: {layer.reason}"
    return layer.name or "(the model)", layer.kind, *times, speedup, outcome
