from primdesc.ir.window import (  # TRANSITIONAL: primdesc.ir.window
    WINDOW_QUERIES,
    Geometry,
    Padding,
    Pairs,
    PerAxis,
    per_axis,
    spelled_out,
    window_facts,
)

__all__ = ["WINDOW_QUERIES", "Geometry", "Padding", "Pairs", "PerAxis", "per_axis", "spelled_out", "window_facts"]
