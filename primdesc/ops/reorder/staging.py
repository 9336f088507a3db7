"""A reorder between engines, or in place: either way, inputs are first copied to the scratchpad on dst's engine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from primdesc.core.signature import Signature
from primdesc.core.staging import Staging
from primdesc.engine.engine import Engine
from primdesc.ir.copy import CopyProblem
from primdesc.memory.transfer import Region, staging_offsets


@dataclass(frozen=True, kw_only=True)
class ReorderStaging(Staging):
    """src is on `src_engine`, the outputs are on `runs_on`, and scales and zero points may be on either."""

    src_engine: Engine

    changes_layout_in_place = True

    @classmethod
    def of(cls, problem: CopyProblem, signature: Signature, dst_engine: Engine) -> ReorderStaging:
        """Make room for every input that may come from the other engine, or for a src that dst would overwrite."""
        sizes = {name: each.desc.span_bytes for name, each in signature.arguments.items() if not each.is_output}
        if signature.engine != dst_engine:
            nbytes = staging_offsets(sizes.values())[-1]
        else:
            src, dst = problem.input, problem.output
            stays = (src.strides, src.blocks, src.dtype.itemsize) == (dst.strides, dst.blocks, dst.dtype.itemsize)
            nbytes = 0 if stays and problem.spatial_remap is None else sizes["src"]
        return cls(dst_engine, nbytes, src_engine=signature.engine)

    def engines(self, name: str) -> tuple[Engine, ...]:
        if name in ("dst", "scratchpad"):
            return (self.runs_on,)
        return (self.src_engine,) if name == "src" else (self.src_engine, self.runs_on)

    def staged(self, regions: Mapping[str, Region]) -> dict[str, Region]:
        staged = {name: region for name, region in regions.items() if region.engine != self.runs_on}
        src, dst = regions.get("src"), regions.get("dst")
        if src and dst and self.nbytes and src.buffer.address == dst.buffer.address:
            staged["src"] = src
        return staged
