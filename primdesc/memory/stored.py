"""The stored form of a memory descriptor, which JSON and pickle share. Later releases must keep reading it."""

from typing import Any

from pydantic import BaseModel, ConfigDict, StrictInt, StrictStr

from primdesc.base.errors import check
from primdesc.base.values import as_int, as_ints, show
from primdesc.memory.layout import Layout, order_of
from primdesc.memory.tags import Tag, parse_tag_for

VERSION = 1


class StoredDesc(BaseModel):
    """The fields of version 1. `tag` alone is a dense layout, or `any`. With `strides` it is a view."""

    model_config = ConfigDict(extra="forbid")

    version: StrictInt
    dims: list[StrictInt]
    dtype: StrictStr
    tag: StrictStr | None = None
    strides: list[StrictInt] | None = None
    padded_dims: list[StrictInt] | None = None
    leading_stride: StrictInt | None = None
    offset0: StrictInt | None = None

    @classmethod
    def read(cls, data: Any) -> "StoredDesc":
        """Check the version first: a later one may have other fields."""
        if isinstance(data, dict):
            version = data.get("version")
            check(version == VERSION, f"descriptor version is {show(version)}; this release reads version {VERSION}")
        return cls.model_validate(data)

    @property
    def is_view(self) -> bool:
        """Whether it says more than dims, type and tag."""
        return any(field is not None for field in (self.strides, self.padded_dims, self.leading_stride, self.offset0))

    def view(self, dims: tuple[int, ...]) -> Layout:
        """Return the layout of a view."""
        strides = as_ints(self.strides, "strides")
        tag = Layout.strided(dims, strides).tag if self.tag is None else parse_tag_for(self.tag, len(dims))
        padded = dims if self.padded_dims is None else as_ints(self.padded_dims, "padded_dims", low=0)
        low, high = (1, 2**63 - 1) if tag.leading_block else (0, 0)
        leading_stride = as_int(self.leading_stride or 0, "leading_stride", low, high)
        return Layout(dims, padded, strides, tag, leading_stride, as_int(self.offset0 or 0, "offset0", 0)).checked()


def layout_fields(layout: Layout) -> dict[str, Any]:
    """Return the fewest stored fields that give `layout` back."""
    if layout == Layout.dense(layout.dims, layout.tag):
        return {"tag": str(layout.tag)}
    fields = {
        "tag": str(layout.tag) if layout.tag != Tag(order_of(layout.dims, layout.strides)) else None,
        "strides": list(layout.strides),
        "padded_dims": list(layout.padded_dims) if layout.padded_dims != layout.dims else None,
        "leading_stride": layout.leading_stride,
        "offset0": layout.offset0,
    }
    return {name: value for name, value in fields.items() if value}
