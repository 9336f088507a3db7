"""Values that several subcommands take."""

import re

import primdesc as dnn
from primdesc.base.dtypes import BY_NUMPY_NAME, as_dtype
from primdesc.base.errors import check
from primdesc.base.values import show

LAYOUT_HELP = "a tag such as nhwc or OIhw16i16o, or a TFLite name with any group size, such as OSpatialIOGroupI4O4:2"


def integers(text: str, name: str, example: str) -> tuple[int, ...]:
    """Read numbers joined by `x` or commas, bare or in the brackets in which Python prints them."""
    parts = re.split(r"[xX,]", text.strip(" ()[]").removesuffix(","))
    check(
        all(re.fullmatch(r"\s*[0-9]{1,19}\s*", part) for part in parts),
        f"{name} is {show(text)}; expected whole numbers, as in {example}",
    )
    return tuple(map(int, parts))


def data_type(text: str) -> dnn.DataType:
    """Return the type that `--dtype` names, by our name or by NumPy's full one."""
    return as_dtype(BY_NUMPY_NAME.get(text, text), "--dtype")
