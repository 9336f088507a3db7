"""Random trials, drawn from the regimes that each family of kernels accepts, and from problems of any kind."""

from primdesc.verify.regimes import convolution, pooling, reorder, softmax
from primdesc.verify.regimes.series import Regime, Series

__all__ = ["REGIMES", "Regime", "Series", "all_series"]

REGIMES = {
    "convolution": convolution.REGIMES,
    "pooling": pooling.REGIMES,
    "softmax": softmax.REGIMES,
    "reorder": reorder.REGIMES,
}


def all_series(seed: int, operations: list[str] | None = None) -> list[Series]:
    """Those of a run. A series is the same whichever others are drawn."""
    return [
        Series(regime, direction, f"{seed} {operation} {regime.draw.__name__} {index}")
        for operation in dict.fromkeys(operations or REGIMES)
        for regime in REGIMES[operation]
        for index, direction in enumerate(regime.directions)
    ]
