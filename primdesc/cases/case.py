"""`Case`: the one description of a test problem."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from primdesc.core.attributes import Attr
from primdesc.core.descriptor import PrimitiveDesc
from primdesc.engine.engine import Engine


@dataclass(eq=False)
class Case:
    """A primitive descriptor that is not yet made for an engine, and how its arguments are to be passed."""

    desc_class: type[PrimitiveDesc]
    keywords: Mapping[str, Any]  # of the descriptor; a `hint` among them is another case
    attributes: Mapping[str, Any] = field(default_factory=dict)  # the keywords of `Attr`
    in_place: str | None = None  # the input that is also the output
    shifts: Mapping[str, int] = field(default_factory=dict)  # by tensor, its elements past an aligned address
    numbers: bool = False  # whether single scales and zero points are passed as Python numbers
    seed: int = 0  # of the values

    @property
    def hint(self) -> Case | None:
        """The forward pass, whose results a backward pass reads."""
        return self.keywords.get("hint")

    def desc(self, engine: Engine, **changes: Any) -> PrimitiveDesc:
        """Make the descriptor, with other values for any keywords in `changes`."""
        keywords = {**self.keywords, **changes}
        if self.hint:
            keywords["hint"] = self.hint.desc(Engine("cpu"))  # any engine's hint serves, and the CPU plans nothing
        if self.attributes:
            keywords["attr"] = Attr(**self.attributes)
        return self.desc_class(engine, **keywords)  # type: ignore[call-arg]
