"""What the planners on kernels/gemm/wgmma.cuh share: tilings, shared memory, and the launch."""

from collections.abc import Mapping
from typing import NamedTuple

from primdesc.base.dtypes import DataType
from primdesc.base.integers import round_up
from primdesc.cuda.epilogue.stores import Epilogue
from primdesc.cuda.gemm.wgmma_instruction import wgmma_function
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.cuda.plan.tensor_map import ROW_BYTES
from primdesc.ir.implementation import require
from primdesc.ops.convolution.cuda.limits import require_countable
from primdesc.ops.convolution.problem import ConvProblem

SLICE = 64  # rows of A or columns of B
MIN_STAGES = 3
_MAX_RING_BYTES_OF_K = 1024  # more stages than this gain nothing
_BARRIER_BYTES = 640
_PRODUCER_REGISTERS, _COPYING_REGISTERS = 32, 56
_L1_BYTES_FOR_COPIES = 32 * 1024  # copies in flight need room in L1, which is what shared memory leaves


class Tiling(NamedTuple):
    """Each of `consumers` warpgroups holds `group_rows` by `group_columns` sums.

    They share a tile, stacked (`c`, for cooperative) or side by side (`s`), or take turns with whole tiles (`p`).
    """

    group_rows: int
    group_columns: int
    arrangement: str
    consumers: int = 2

    @property
    def m(self) -> int:
        """The rows of a tile."""
        return self.group_rows * (self.consumers if self.arrangement == "c" else 1)

    @property
    def n(self) -> int:
        """The columns of a tile."""
        return self.group_columns * (self.consumers if self.arrangement == "s" else 1)

    @property
    def name(self) -> str:
        """Such as 128x128p."""
        return f"{self.m}x{self.n}{self.arrangement}"

    @property
    def words(self) -> str:
        """For `explain()`."""
        return f"{'pingpong' if self.arrangement == 'p' else 'cooperative'} tiles of {self.m} by {self.n}"


class Pipeline(NamedTuple):
    """A tiling with its epilogue, and as many stages of `k_bytes` as fit beside that."""

    tiling: Tiling
    k_bytes: int
    epilogue: Epilogue
    device: DeviceInfo
    copy_width: int = 0  # the elements of the narrowest vector that the producer warps copy, if they copy
    kept_steps: int = 0  # of B, if a block loads that only once

    @property
    def warp_bytes(self) -> int:
        """The shared memory of each warp's epilogue."""
        return self.epilogue.warp_bytes(self.tiling.group_rows * self.tiling.group_columns / SLICE**2)

    @property
    def b_bytes(self) -> int:
        """A slice of K for B."""
        return (round_up(self.tiling.n, SLICE)) * self.k_bytes

    @property
    def stage_bytes(self) -> int:
        """A slice of K for A, and for B unless that is kept."""
        return self.tiling.m * self.k_bytes + (0 if self.kept_steps else self.b_bytes)

    @property
    def fixed_bytes(self) -> int:
        """The shared memory beside the stages."""
        return self.kept_steps * self.b_bytes + 4 * self.tiling.consumers * self.warp_bytes + _BARRIER_BYTES

    @property
    def stages(self) -> int:
        """How many fit."""
        room = self.device.shared_bytes - self.fixed_bytes
        most = min(room // self.stage_bytes, _MAX_RING_BYTES_OF_K // self.k_bytes)
        if not self.copy_width:
            return most
        bypasses_l1 = self.copy_width == 8  # and so needs it less than another stage
        return min(most, max((room - _L1_BYTES_FOR_COPIES) // self.stage_bytes, MIN_STAGES + bypasses_l1))

    def launch(
        self,
        path: str,
        types: tuple[DataType, DataType],
        transposed: tuple[bool, bool],
        blocks: int,
        config: Mapping[str, Constant],
        params: Mapping[str, Field],
    ) -> KernelLaunch:
        """The launch of a kernel. `types` and `transposed` are those of A and B."""
        tiling, shared_bytes = self.tiling, self.stages * self.stage_bytes + self.fixed_bytes
        common = {
            "threads": 128 * (tiling.consumers + 1),
            "consumers": tiling.consumers,
            "pingpong": tiling.arrangement == "p",
            "side_by_side": tiling.arrangement == "s",
            "group_rows": tiling.group_rows,
            "group_columns": tiling.group_columns,
            "k_bytes": self.k_bytes,
            "tile_k": self.k_bytes // types[0].itemsize,
            "a_transposed": transposed[0],
            "b_transposed": transposed[1],
            "a_row_bytes": ROW_BYTES,
            "b_row_bytes": ROW_BYTES,
            "stages": self.stages,
            "kept_steps": self.kept_steps,
            "warp_bytes": self.warp_bytes,
            "shared_bytes": shared_bytes,
            "copies": self.copy_width > 0,
            "producer_registers": _COPYING_REGISTERS if self.copy_width else _PRODUCER_REGISTERS,
            "cluster": 1,
            "short_k_bytes": self.k_bytes,
            "clears_overhang": False,
            "promotes": False,
            "assistants": 0,
        }
        members = sorted({**params, **self.epilogue.params}.items(), key=lambda member: -member[1].alignment)
        return KernelLaunch(
            path,
            {**common, **self.epilogue.config, **config},
            dict(members),
            blocks,
            ("epilogue/output.cuh", "common/sliced.cuh", "conv/wgmma/taps.cuh", "ptx/tma.cuh", "ptx/wgmma.cuh"),
            (wgmma_function(*types, tiling.group_columns, transposed), *self.epilogue.functions),
            shared_bytes,
        )


def slice_channels(channels: int) -> int:
    """Those that are loaded of a slice: all, unless there are few."""
    return next((count for count in (16, 32) if channels <= count), SLICE)


def require_hopper(conv: ConvProblem, device: DeviceInfo) -> None:
    """Refuse other GPUs, and what no GEMM kernel takes."""
    require(device.sm == 90, f"wgmma needs sm_90, and the device is sm_{device.sm}")
    require_countable(conv)
