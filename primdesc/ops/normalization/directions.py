"""The forward and the backward pass, as the descriptors of all three normalizations declare them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from string import ascii_lowercase
from typing import Any, ClassVar

from primdesc.base.enums import PropKind
from primdesc.base.errors import InvalidArgumentError, UnimplementedError, check
from primdesc.base.values import as_choice, as_float
from primdesc.core.attributes import Binary, Eltwise
from primdesc.core.descriptor import PrimitiveDesc, tensor_query
from primdesc.core.signature import (
    Options,
    Signature,
    check_dims,
    following,
    forward_kind,
    inferred_dst,
    laid_out,
    optional,
    required,
)
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.engine.engine import Engine
from primdesc.ir.expression import IDENTITY, Expression, Node, step
from primdesc.ir.problem import math_type
from primdesc.ir.tensor import Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.normalization.problem import NormalizationProblem
from primdesc.ops.normalization.rules import LETTERS, RELU_FLAGS, Flag, Rows, as_flags, image_text


class Keywords(Options, total=False):
    """The keyword arguments that every normalization takes."""

    epsilon: float
    flags: Any
    prop_kind: str
    scale: MemoryDesc | None
    shift: MemoryDesc | None
    mean: MemoryDesc | None
    variance: MemoryDesc | None


Cut = Callable[[MemoryDesc], Rows]  # of src into rows

_SMALL_TENSORS = ("scale", "shift", "mean", "variance")


class NormalizationDesc(PrimitiveDesc):
    """What the descriptors of all normalizations share."""

    argument_names = ("src_1", "diff_src_1")
    query_names = ("epsilon", "flags", "groups", "axis")
    positive_arguments = ("variance",)
    allowed_flags: ClassVar[tuple[Flag, ...]]

    scale_desc = tensor_query("scale")
    shift_desc = tensor_query("shift")
    mean_desc = tensor_query("mean")
    variance_desc = tensor_query("variance")
    diff_scale_desc = tensor_query("diff_scale")
    diff_shift_desc = tensor_query("diff_shift")

    def _forward(self, engine: Engine | None, given_src: object, dst: object, cut: Cut, keywords: Keywords) -> None:
        """Construct a forward pass."""
        signature, src = Signature(engine, keywords), laid_out(given_src, "src")
        rows = cut(src)
        dst, prop_kind = inferred_dst(dst, src, src.dims), forward_kind(keywords.get("prop_kind", "forward_training"))
        epsilon, flags = _epsilon(keywords), as_flags(keywords.get("flags", ()), self.allowed_flags)
        small, is_training = _SmallTensors(src, rows, flags, keywords), prop_kind == PropKind.forward_training
        global_stats = Flag.use_global_stats in flags

        source, output = signature.input("src", src, may_be="dst"), signature.output("dst", dst)
        for name, desc in small.descs.items():
            if global_stats or name in ("scale", "shift"):
                signature.input(name, desc)
            else:
                _check_holds_statistics(desc, name)
                if is_training:
                    signature.output(name, desc)

        expression = IDENTITY
        if Flag.fuse_norm_add_relu in flags:
            expression += step("add", signature.input("src_1", dst, may_be="dst").broadcast())
        if any(flag in flags for flag in RELU_FLAGS):
            expression += _masking_relu(signature.output("workspace", _mask_for(src))) if is_training else step("relu")
        is_quantised = src.dtype.is_int8 or dst.dtype.is_int8 or dst.dtype.is_fp8
        scales = {name: [0] for name in self.scaled_tensors if is_quantised}
        signature.check_masks(f"{self.kind} from {src.dtype} to {dst.dtype}", scales, {})
        expression += signature.scaling("src", dst.dims) + signature.post_ops("dst", (Eltwise, Binary))
        expression += signature.dst_scaling(dst.dims)

        problem = replace(
            small.problem(source, output, epsilon),
            shift=small.tensor("shift"),
            hides_stats=not (global_stats or is_training),
            expression=expression,
        )
        self._resolve(signature, problem, None, prop_kind=prop_kind, epsilon=epsilon, flags=flags, **rows.facts)

    def _backward(
        self,
        engine: Engine | None,
        given: tuple[object, object, object],
        hint: PrimitiveDesc | None,
        cut: Cut,
        keywords: Keywords,
    ) -> None:
        """Construct a backward pass, for which src, diff_src and diff_dst are `given`."""
        signature, src = Signature(engine, keywords), laid_out(given[0], "src")
        rows, diff_dst = cut(src), required(given[2], "diff_dst")
        check_dims(diff_dst, "diff_dst", src.dims, "src")
        diff_src = optional(given[1], "diff_src") or src.like()
        check_dims(diff_src, "diff_src", src.dims, "src")
        diff_dst, diff_src = following(diff_dst, src), following(diff_src, src)
        if hint:
            check_dims(src, "src", hint.src_desc.dims, "the hint")
            keywords = {"epsilon": hint.query("epsilon"), "flags": hint.query("flags"), **keywords}
        kinds = [PropKind.backward, PropKind.backward_data]
        prop_kind = as_choice(keywords.get("prop_kind", "backward"), "prop_kind", kinds)
        epsilon, flags = _epsilon(keywords), as_flags(keywords.get("flags", ()), self.allowed_flags)
        small = _SmallTensors(src, rows, flags, keywords, hint)

        tensors: dict[str, Any] = {"diff_dst": signature.input("diff_dst", diff_dst, may_be="diff_src")}
        source, output = signature.input("src", src), signature.output("diff_src", diff_src)
        for name, desc in small.descs.items():
            if name != "shift":
                signature.input(name, desc)
            if name in ("scale", "shift") and prop_kind == PropKind.backward:
                gradient = signature.output(f"diff_{name}", MemoryDesc(desc.dims, desc.dtype))
                tensors[gradient.name] = _at_rank(gradient, rows.parameter_axes, src.ndims)
        if any(flag in flags for flag in RELU_FLAGS):
            check(not hint or "workspace" in hint.arguments, f"flags is {flags}; expected a hint that has a workspace")
            tensors["mask"] = signature.input("workspace", hint.workspace_desc if hint else _mask_for(src))
        if Flag.fuse_norm_add_relu in flags:
            tensors["diff_addend"] = signature.output("diff_src_1", diff_src)

        problem = replace(small.problem(source, output, epsilon), **tensors)
        self._resolve(signature, problem, None, prop_kind=prop_kind, epsilon=epsilon, flags=flags, **rows.facts)

    def query(self, name: str) -> Any:
        """Return a resolved value. `bytes` counts what batch and group normalization must read twice on a GPU."""
        answer = super().query(name)
        return answer + self._bytes_read_again() if name == "bytes" else answer

    def _bytes_read_again(self) -> int:
        """Return the bytes of src and diff_dst, if the results need sums over them and they exceed the L2 cache."""
        problem: Any = self.resolved.problem
        device = self.resolved.runs_on.backend.device
        if not isinstance(device, DeviceInfo) or problem.global_stats or self.query("axis") is not None:
            return 0
        nbytes = sum(tensor.size * tensor.dtype.itemsize for tensor in (problem.src, problem.diff_dst) if tensor)
        return int(nbytes) if nbytes > device.profile.l2_bytes else 0

    def _logged_auxiliary(self) -> Mapping[str, object]:
        return {"flags": "".join(LETTERS[flag] for flag in self.query("flags")), "axis": self.query("axis")}

    def _logged_problem(self) -> str:
        if self.query("axis") is not None:
            return super()._logged_problem()
        return image_text(self.src_desc.dims, self.query("groups"))


class _SmallTensors:
    """The descriptors of the scale, the shift and the statistics, as far as the flags ask for them."""

    def __init__(
        self,
        src: MemoryDesc,
        rows: Rows,
        flags: tuple[Flag, ...],
        keywords: Mapping[str, Any],
        hint: PrimitiveDesc | None = None,
    ) -> None:
        self._rows, self._flags = rows, flags
        is_used = (Flag.use_scale in flags, Flag.use_shift in flags, Flag.rms_norm not in flags, True)
        hinted, dtype = hint.arguments if hint else {}, math_type(src.as_tensor("src"))
        self.descs: dict[str, MemoryDesc] = {}
        for name, used in zip(_SMALL_TENSORS, is_used, strict=True):
            sizes = src.dims if name in ("scale", "shift") else rows.counts
            dims, given = tuple(sizes[axis] for axis in self._axes(name)), optional(keywords.get(name), name)
            if given is not None and not used:
                raise InvalidArgumentError(f"{name} is {given}; expected none, as flags is {flags}")
            if used:
                desc = given or hinted.get(name) or MemoryDesc(dims, dtype)
                check_dims(desc, name, dims, "src")
                self.descs[name] = MemoryDesc(dims, desc.dtype) if desc.is_any else desc

    def _axes(self, name: str) -> range:
        return self._rows.parameter_axes if name in ("scale", "shift") else self._rows.statistics_axes

    def tensor(self, name: str) -> Tensor | None:
        """Return one of them with the rank of src, if it is used."""
        return self._tensor(name) if name in self.descs else None

    def _tensor(self, name: str) -> Tensor:
        return _at_rank(self.descs[name].as_tensor(name), self._axes(name), len(self._rows.dims))

    def problem(self, src: Tensor, output: Tensor, epsilon: float) -> NormalizationProblem:
        """Return the problem with the fields that both directions have."""
        global_stats = Flag.use_global_stats in self._flags
        tensors = self.tensor("mean"), self._tensor("variance"), self.tensor("scale")
        return NormalizationProblem(src, output, self._rows.dims, epsilon, global_stats, *tensors)


def _at_rank(tensor: Tensor, axes: range, rank: int) -> Tensor:
    """Return the tensor with its own axes at `axes`, and others of size 1."""
    return tensor.pick([axes.index(axis) if axis in axes else None for axis in range(rank)]).broadcast()


def _epsilon(keywords: Keywords) -> float:
    epsilon = as_float(keywords.get("epsilon", 1e-5), "epsilon")
    check(0 <= epsilon < math.inf, f"epsilon is {epsilon}; expected a finite number that is not negative")
    return epsilon


def _check_holds_statistics(desc: MemoryDesc, name: str) -> None:
    if desc.dtype not in ("f32", "f64") or desc.padded_dims != desc.dims:
        raise UnimplementedError(f"{name} is {desc}; expected f32 or f64 with no padding, where it is computed")


def _mask_for(src: MemoryDesc) -> MemoryDesc:
    """Return a byte for each element, in the axis order of src and with no blocks."""
    order = src.require_layout("src").tag.order
    return MemoryDesc(src.dims, "u8", "".join(ascii_lowercase[axis] for axis in order))


def _masking_relu(mask: Tensor) -> Expression:
    """Return a ReLU that also stores whether its argument is above 0."""
    zero = Node("clip", (0,), alpha=0, beta=0)
    return Expression((zero, Node("gt", (0, 1)), Node("store", (2,), mask), Node("relu", (0,))), result=4)
