"""The descriptors of batch, layer and group normalization."""

from functools import partial
from typing import Unpack

from primdesc.base.enums import PrimitiveKind
from primdesc.core.descriptor import constructor
from primdesc.core.signature import checked_hint
from primdesc.engine.engine import Engine
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.normalization.directions import Keywords, NormalizationDesc
from primdesc.ops.normalization.rules import COMMON_FLAGS, RELU_FLAGS, Flag, batch_rows, group_rows, layer_rows


class BatchNormalizationForwardDesc(NormalizationDesc):
    """Normalization of each channel, over the batch and all spatial axes.

    `flags` takes `use_scale`, `use_shift`, `use_global_stats`, `fuse_norm_relu` and `fuse_norm_add_relu`. `epsilon`
    is 1e-5 and `prop_kind` is `forward_training` by default. `scale`, `shift`, `mean` and `variance` describe those
    arguments where they are not dense f32. An omitted or `any` dst follows src, and it may run in place.
    """

    kind = PrimitiveKind.batch_normalization
    allowed_flags = (*COMMON_FLAGS, *RELU_FLAGS)

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        self._forward(engine, src, dst, batch_rows, keywords)


class BatchNormalizationBackwardDesc(NormalizationDesc):
    """The gradients of batch normalization, from src and the forward statistics. It may run in place on `diff_dst`.

    It takes the keywords of the forward descriptor, which default to those of `hint`. `prop_kind` is `backward`, or
    `backward_data` to leave out `diff_scale` and `diff_shift`. An omitted or `any` diff_src follows src.
    """

    kind = PrimitiveKind.batch_normalization
    allowed_flags = BatchNormalizationForwardDesc.allowed_flags

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        hint: BatchNormalizationForwardDesc | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        hint = checked_hint(hint, BatchNormalizationForwardDesc)
        self._backward(engine, (src, diff_src, diff_dst), hint, batch_rows, keywords)


class LayerNormalizationForwardDesc(NormalizationDesc):
    """Normalization over the last axis, or over all from `axis` on. With the flag `rms_norm`, no mean is subtracted.

    `flags` takes `use_scale`, `use_shift` and `use_global_stats` too. `epsilon` is 1e-5 and `prop_kind`
    is `forward_training` by default. `scale`, `shift`, `mean` and `variance` describe those arguments where they are
    not dense f32. An omitted or `any` dst follows src, and it may run in place.
    """

    kind = PrimitiveKind.layer_normalization
    allowed_flags = (*COMMON_FLAGS, Flag.rms_norm)
    scaled_tensors = ("src", "dst")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        axis: int = -1,
        **keywords: Unpack[Keywords],
    ) -> None:
        self._forward(engine, src, dst, partial(layer_rows, axis=axis), keywords)


class LayerNormalizationBackwardDesc(NormalizationDesc):
    """The gradients of layer normalization, from src and the forward statistics. It may run in place on `diff_dst`.

    It takes the keywords of the forward descriptor, which default to those of `hint`. `prop_kind` is `backward`, or
    `backward_data` to leave out `diff_scale` and `diff_shift`. An omitted or `any` diff_src follows src.
    """

    kind = PrimitiveKind.layer_normalization
    allowed_flags = LayerNormalizationForwardDesc.allowed_flags

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        axis: int | None = None,
        hint: LayerNormalizationForwardDesc | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        hint = checked_hint(hint, LayerNormalizationForwardDesc)
        cut = partial(layer_rows, axis=(hint.query("axis") if hint else -1) if axis is None else axis)
        self._backward(engine, (src, diff_src, diff_dst), hint, cut, keywords)


class GroupNormalizationForwardDesc(NormalizationDesc):
    """Normalization of each image in `groups` groups of channels. A group for each channel is instance normalization.

    `flags` takes `use_scale`, `use_shift` and `use_global_stats`. `epsilon` is 1e-5 and `prop_kind`
    is `forward_training` by default. `scale`, `shift`, `mean` and `variance` describe those arguments where they are
    not dense f32. An omitted or `any` dst follows src, and it may run in place.
    """

    kind = PrimitiveKind.group_normalization
    allowed_flags = COMMON_FLAGS
    scaled_tensors = ("src", "dst")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        groups: int | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        self._forward(engine, src, dst, partial(group_rows, groups=groups), keywords)


class GroupNormalizationBackwardDesc(NormalizationDesc):
    """The gradients of group normalization, from src and the forward statistics. It may run in place on `diff_dst`.

    It takes the keywords of the forward descriptor, which default to those of `hint`. `prop_kind` is `backward`, or
    `backward_data` to leave out `diff_scale` and `diff_shift`. An omitted or `any` diff_src follows src.
    """

    kind = PrimitiveKind.group_normalization
    allowed_flags = GroupNormalizationForwardDesc.allowed_flags

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        diff_src: MemoryDesc | None = None,
        diff_dst: MemoryDesc | None = None,
        groups: int | None = None,
        hint: GroupNormalizationForwardDesc | None = None,
        **keywords: Unpack[Keywords],
    ) -> None:
        hint = checked_hint(hint, GroupNormalizationForwardDesc)
        cut = partial(group_rows, groups=hint.query("groups") if hint and groups is None else groups)
        self._backward(engine, (src, diff_src, diff_dst), hint, cut, keywords)
