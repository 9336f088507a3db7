"""What was measured of a network, as a report holds it and as text."""

from collections.abc import Iterator
from typing import Annotated

import pydantic

from primdesc.base.tables import table
from primdesc.bench.jobs import Text
from primdesc.network import explain

_Time = Annotated[float, pydantic.Field(ge=0, le=1e18)]
_ERROR_MARGIN = 4  # over eager PyTorch's error, beyond which a result counts as wrong
_LEAST_WRONG_ERROR = 1e-3  # in f32, eager is the reference itself

OURS, PEER, EAGER = "primdesc", "torch.compile", "eager"
DEFAULT, CHANNELS_FIRST, GRAPHED = f"{OURS}, not frozen", f"{OURS}, channels first", f"{PEER}, reduce-overhead"


class Contender(pydantic.BaseModel, frozen=True, ser_json_inf_nan="strings"):
    """One way to run a PyTorch model. What was not measured is None."""

    time_us: _Time | None = None  # on the device, in a CUDA graph
    clock_us: _Time | None = None  # by the host's clock, with no CUDA graph of the caller's
    error: float | None = None  # against the model in f32, in the 2-norm
    peak_bytes: int | None = None  # of device memory, beyond the model and its input
    failure: Text | None = None


class NetworkResult(pydantic.BaseModel, frozen=True, ser_json_inf_nan="strings"):
    """A network's `time_us` as a whole, and its `partitions`, each with `time_us`, `estimate_us` and `floor_us`."""

    name: Text = "network"
    time_us: _Time | None = None
    partitions: list[explain.Row] = []
    stay: Text = ""  # the operators of a PyTorch model that are in no partition
    contenders: dict[str, Contender] = {}  # for a PyTorch model

    @property
    def is_wrong(self) -> bool:
        """Whether our result is further from that of f32 than eager PyTorch's rounding explains. NaN is."""
        ours, eager = (self.contenders.get(name, Contender()).error for name in (OURS, EAGER))
        return ours is not None and eager is not None and not ours <= max(_ERROR_MARGIN * eager, _LEAST_WRONG_ERROR)

    @property
    def has_failed(self) -> bool:
        """Whether our backend gave a wrong result, or none."""
        return self.is_wrong or any(each.failure for name, each in self.contenders.items() if name.startswith(OURS))

    def summary(self) -> Iterator[str]:
        """Yield the whole beside the sum of its partitions, and then beside the other contenders."""
        alone, floor = (explain.total(self.partitions, field) for field in ("time_us", "floor_us"))
        parts = f"Its {len(self.partitions)} partitions take {alone:,.1f} us alone, and their floor is {floor:,.1f} us."
        yield f"{self.name}: {self.time_us:,.1f} us as a whole. {parts}" if self.time_us else self.name
        if self.stay:
            yield f"That leaves out what stays with PyTorch: {self.stay}."
        if not self.contenders:
            return
        ours = self.contenders.get(OURS, Contender()).time_us
        rows: list[tuple[str, ...]] = [("", "Time", "Over ours", "By the clock", "Error", "Peak memory", "")]
        for name, each in self.contenders.items():
            ratio = each.time_us / ours if each.time_us and ours else None
            megabytes = None if each.peak_bytes is None else each.peak_bytes / 1e6
            numbers = each.time_us, ratio, each.clock_us, each.error, megabytes
            forms = "{:,.1f} us", "{:.2f}x", "{:,.1f} us", "{:.1e}", "{:,.1f} MB"
            cells = ["-" if x is None else form.format(x) for x, form in zip(numbers, forms, strict=True)]
            note = f"FAILED {each.failure}" if each.failure else "WRONG" * (name == OURS and self.is_wrong)
            rows.append((name, *cells, note))
        yield f"\n{table(rows, '<>>>>><')}"

    def __str__(self) -> str:
        return "\n".join([*[explain.tables_of(self.partitions)] * bool(self.partitions), *self.summary()])
