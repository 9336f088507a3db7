"""The algorithms of eltwise and binary: those of the post-ops, and some that only a primitive has."""

from enum import auto

from primdesc.base.enums import Algorithm, Algorithms
from primdesc.base.values import as_choice

USE_DST = "_use_dst_for_bwd"


class PrimitiveAlgorithm(Algorithms):
    """The algorithms that are no post-ops."""

    eltwise_clip_v2_use_dst_for_bwd = auto()
    eltwise_elu_use_dst_for_bwd = auto()
    eltwise_exp_use_dst_for_bwd = auto()
    eltwise_logistic_use_dst_for_bwd = auto()
    eltwise_relu_use_dst_for_bwd = auto()
    eltwise_sqrt_use_dst_for_bwd = auto()
    eltwise_tanh_use_dst_for_bwd = auto()
    binary_pow = auto()
    binary_select = auto()


def algorithms_of(family: str) -> list[Algorithms]:
    """Return every algorithm of `eltwise` or of `binary`."""
    return [*Algorithm.family(family), *PrimitiveAlgorithm.family(family)]


def as_algorithm(family: str, name: object) -> Algorithms:
    """Return the algorithm that a user has named, with or without the family's prefix."""
    return as_choice(name, "algorithm", algorithms_of(family), family + "_")
