"""The descriptor of a matmul."""

from collections.abc import Mapping
from typing import Unpack

from primdesc.base.errors import check
from primdesc.base.values import joined
from primdesc.core.descriptor import PrimitiveDesc, constructor
from primdesc.core.signature import Options, Signature, check_dims, following, optional, required
from primdesc.engine.engine import Engine
from primdesc.ir.expression import step
from primdesc.ir.tensor import Ints, Tensor
from primdesc.memory.desc import MemoryDesc
from primdesc.ops.convolution.rules import result_type
from primdesc.ops.matmul.problem import MatmulProblem


class MatmulDesc(PrimitiveDesc):
    """The products of src [..., M, K] and weights [..., K, N] in dst [..., M, N], plus a bias.

    All tensors have one rank, from 2 to 12. A batch axis of size 1 broadcasts, as does any axis of the bias.
    A transpose is only a layout. An omitted dst is row-major, and has src's type where that is a float; with two
    integer factors it must be given. `any` is row-major, except that the weights then have K innermost.
    """

    kind = "matmul"
    scaled_tensors = ("src", "weights", "dst")

    @constructor
    def __init__(
        self,
        engine: Engine | None = None,
        *,
        src: MemoryDesc | None = None,
        weights: MemoryDesc | None = None,
        bias: MemoryDesc | None = None,
        dst: MemoryDesc | None = None,
        **options: Unpack[Options],
    ) -> None:
        signature = Signature(engine, options)
        src, weights, bias = required(src, "src"), required(weights, "weights"), optional(bias, "bias")
        dst = _checked_dst(src, weights, optional(dst, "dst"))
        row_major = MemoryDesc(dst.dims, "u8")
        if weights.is_any:
            weights = following(weights, row_major.permute_axes((*range(dst.ndims - 2), dst.ndims - 1, dst.ndims - 2)))
        left = signature.input("src", following(src, row_major))
        right = signature.input("weights", weights)
        output = signature.output("dst", following(dst, row_major))
        _check_masks(signature, src, weights, dst)

        expression = signature.scaling("src", src.dims) + signature.scaling("weights", weights.dims)
        if bias is not None:
            check(
                bias.ndims == dst.ndims and all(own in (1, dim) for own, dim in zip(bias.dims, dst.dims, strict=True)),
                f"bias has dims {bias.dims}; expected the rank of dst {dst.dims}, and each dim equal to dst's or 1",
            )
            expression += step("add", signature.input("bias", following(bias, row_major)).broadcast())
        expression += signature.post_ops("dst") + signature.dst_scaling(dst.dims, invert_scale=True)
        zero_points = _zero_point(signature, left), _zero_point(signature, right)
        problem = MatmulProblem(left, right, output, expression, *zero_points, fpmath=signature.attr.fpmath.value)
        self._resolve(signature, problem)

    def typical_magnitude(self, name: str) -> float:
        """Return the root mean square of random values for an argument, under which a sum over K is near 1."""
        return float(max(self.src_desc.dims[-1], 1) ** -0.5) if name == "weights" else 1.0

    def _logged_auxiliary(self) -> Mapping[str, object]:
        mask = sum(1 << axis for axis, dim in enumerate(self.bias_desc.dims) if dim != 1)
        return {} if self.bias_desc.is_zero else {"bia_mask": mask}

    def _logged_problem(self) -> str:
        return f"{joined(self.src_desc.dims, 'x')}:{joined(self.weights_desc.dims, 'x')}"


def product_dims(src: Ints, weights: Ints) -> Ints:
    """Return the dims of the product, or refuse factors that do not fit."""
    given = f"src has dims {src} and weights {weights}"
    check(len(src) == len(weights) >= 2, f"{given}; expected one rank, of 2 or more")
    check(src[-1] == weights[-2], f"{given}; expected as many columns in src as rows in the weights")
    pairs = list(zip(src[:-2], weights[:-2], strict=True))
    check(all(a == b or 1 in (a, b) for a, b in pairs), f"{given}; expected batch dims that are equal or 1")
    return *(b if a == 1 else a for a, b in pairs), src[-2], weights[-1]


def _checked_dst(src: MemoryDesc, weights: MemoryDesc, dst: MemoryDesc | None) -> MemoryDesc:
    """Return dst once the dims and types agree. An omitted one becomes `any`."""
    dims, types = product_dims(src.dims, weights.dims), f"src is {src.dtype} and weights are {weights.dtype}"
    check(
        not weights.dtype.is_integer or (weights.dtype.is_int8 and (src.dtype.is_int8 or not src.dtype.is_integer)),
        f"{types}; expected float weights, or s8 or u8 ones with float, s8 or u8 data",
    )
    if dst is None:
        check(
            not (src.dtype.is_integer and weights.dtype.is_integer), f"dst is omitted, and {types}; expected its type"
        )
        dst = MemoryDesc(dims, result_type(src.dtype, weights.dtype), "any")
    check_dims(dst, "dst", dims, "src and weights")
    return dst


def _check_masks(signature: Signature, src: MemoryDesc, weights: MemoryDesc, dst: MemoryDesc) -> None:
    """Refuse scales that vary along K, which could not follow the sum, and zero points of floats."""
    rows, columns = 1 << dst.ndims - 2, 1 << dst.ndims - 1
    all_rows = columns - 1  # of every matrix in the batch
    scales = {"src": sorted({0, rows, all_rows}), "weights": [0, columns], "dst": [0, columns]}
    tensors = {"src": src, "weights": weights, "dst": dst}
    zero_points = {name: [0, columns] for name, tensor in tensors.items() if tensor.dtype.is_integer}
    signature.check_masks(f"matmul of {src.dtype} and {weights.dtype} to {dst.dtype}", scales, zero_points)


def _zero_point(signature: Signature, factor: Tensor) -> Tensor | None:
    return (
        signature.masked(factor.name, "zero_point", factor.dims) if factor.name in signature.attr.zero_points else None
    )
