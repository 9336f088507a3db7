from primdesc.core.signature import (  # TRANSITIONAL: primdesc.core.signature
    as_axis,
    check_dims,
    checked_hint,
    following,
    forward_kind,
    inferred_dst,
    laid_out,
    optional,
    required,
)

__all__ = [
    "as_axis",
    "check_dims",
    "checked_hint",
    "following",
    "forward_kind",
    "inferred_dst",
    "laid_out",
    "optional",
    "required",
]
