"""What every kernel on kernels/gemm/wgmma/mainloop.cuh has: a tiling, stages in shared memory, and ways to split K."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from primdesc.base.dtypes import DataType
from primdesc.base.integers import round_up
from primdesc.cuda.epilogue.stores import Epilogue
from primdesc.cuda.gemm.split_k import MIN_SPLIT_STEPS, without_empty_splits
from primdesc.cuda.gemm.wgmma_instruction import wgmma_function
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.fields import Field
from primdesc.cuda.plan.plan import Constant, KernelLaunch
from primdesc.cuda.plan.tensor_map import ROW_BYTES

SLICE = 64  # rows of A or columns of B
MIN_STAGES = 3
_MAX_RING_BYTES_OF_K = 1024  # more stages than this gain nothing
_BARRIER_BYTES = 640
_PRODUCER_REGISTERS, _COPYING_REGISTERS = 32, 56
_L1_BYTES_FOR_COPIES = 32 * 1024  # copies in flight need room in L1, which is what shared memory leaves
_MIN_STEPS_BY_WAVES = {1: MIN_SPLIT_STEPS, 2: MIN_SPLIT_STEPS, 3: 64, 4: 64}  # of a split
_UNUSED_SMS = {2: 0, 4: 12, 8: 20}  # by the size of a cluster, as each must lie within one GPC; on an H200


@dataclass(frozen=True)
class Tiling:
    """The shape of a tile. Each of `consumers` warpgroups holds `group_rows` by `group_columns` accumulators.

    They share a tile, stacked (`c`, for cooperative) or side by side (`s`), or take turns with whole tiles (`p`, for
    pingpong).
    """

    group_rows: int
    group_columns: int
    arrangement: str
    consumers: int = 2

    @cached_property
    def m(self) -> int:
        """The rows of a tile."""
        return self.group_rows * (self.consumers if self.arrangement == "c" else 1)

    @cached_property
    def n(self) -> int:
        """The columns of a tile."""
        return self.group_columns * (self.consumers if self.arrangement == "s" else 1)

    @cached_property
    def slabs(self) -> float:
        """The slabs of accumulators that each consumer warp holds."""
        return self.group_rows * self.group_columns / SLICE**2

    @cached_property
    def name(self) -> str:
        """The start of a variant's name, such as 128x128p."""
        return f"{self.m}x{self.n}{self.arrangement}"


@dataclass
class Pipeline:
    """A tiling with its epilogue, and as many stages of `k_bytes` as fit beside that."""

    tiling: Tiling
    k_bytes: int
    epilogue: Epilogue
    device: DeviceInfo
    copy_width: int = 0  # the elements of the narrowest vector that the producer warps copy, if they copy
    kept_steps: int = 0  # of B, if a block loads that only once

    def __post_init__(self) -> None:
        tiling = self.tiling
        self._a_bytes, self._b_bytes = tiling.m * self.k_bytes, round_up(tiling.n, SLICE) * self.k_bytes
        self.warp_bytes = self.epilogue.warp_bytes(tiling.slabs)
        self._other_bytes = 4 * tiling.consumers * self.warp_bytes + _BARRIER_BYTES
        self.stages = self.stages_with(self.kept_steps)  # a kernel needs `MIN_STAGES`

    def stages_with(self, kept_steps: int) -> int:
        """Return the stages that fit beside this many steps of B. With none, each stage has its own."""
        stage_bytes = self._a_bytes if kept_steps else self._a_bytes + self._b_bytes
        room = self.device.shared_bytes - self._other_bytes - kept_steps * self._b_bytes
        stages = min(room // stage_bytes, _MAX_RING_BYTES_OF_K // self.k_bytes)
        if not self.copy_width:
            return stages
        bypasses_l1 = self.copy_width == 8  # and so needs it less than another stage
        return min(stages, max((room - _L1_BYTES_FOR_COPIES) // stage_bytes, MIN_STAGES + bypasses_l1))

    @property
    def shared_bytes(self) -> int:
        """The shared memory of a block."""
        return self.stages * self._a_bytes + (self.kept_steps or self.stages) * self._b_bytes + self._other_bytes

    def summary(self, what: str, *notes: str) -> str:
        """Return the text for `explain()` of a plan that computes `what`."""
        kind = "pingpong" if self.tiling.arrangement == "p" else "cooperative"
        first = f"{what}, in {kind} tiles of {self.tiling.m} by {self.tiling.n} with {self.stages} stages."
        advice = self.epilogue.slow_because and f"Its epilogue is slow; to avoid that, {self.epilogue.slow_because}."
        return " ".join(filter(None, (first, *notes, advice)))

    def launch(
        self,
        path: str,
        types: tuple[DataType, DataType],
        transposed: tuple[bool, bool],
        blocks: int,
        config: Mapping[str, Constant],
        params: Mapping[str, Field],
        headers: tuple[str, ...] = (),
    ) -> KernelLaunch:
        """Return the launch of the kernel `path`. `types` and `transposed` are A's and B's, and `config` overrides."""
        tiling = self.tiling
        defaults: dict[str, Constant] = {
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
            "shared_bytes": self.shared_bytes,
            "copies": self.copy_width > 0,
            "producer_registers": _COPYING_REGISTERS if self.copy_width else _PRODUCER_REGISTERS,
            "cluster": self.epilogue.cluster,
            "short_k_bytes": self.k_bytes,
            "clears_overhang": False,
            "promotes": False,
            "auxiliary_warps": 0,
        }
        headers = "common/sliced.cuh", "ptx/tma.cuh", "ptx/wgmma.cuh", *headers
        launch = self.epilogue.launch(path, {**defaults, **config}, params, blocks, headers, self.shared_bytes)
        by_alignment = dict(sorted(launch.params.items(), key=lambda item: -item[1].alignment))
        instruction = wgmma_function(*types, tiling.group_columns, transposed)
        return replace(launch, params=by_alignment, functions=(instruction, *launch.functions))


def slice_channels(channels: int) -> int:
    """Return how many channels of a transposed slice are loaded: all, unless the operand has only a few."""
    return 16 if channels <= 16 else 32 if channels <= 32 else SLICE


def split_counts(tiles: int, steps: int, device: DeviceInfo) -> list[int]:
    """Return the numbers of splits, above 1, that fill whole waves of SMs."""
    wanted = {min(waves * device.sm_count // tiles, steps // least) for waves, least in _MIN_STEPS_BY_WAVES.items()}
    return sorted({without_empty_splits(count, steps) for count in wanted if count > 1})


def cluster_sizes(tiles: int, steps: int, device: DeviceInfo) -> list[int]:
    """Return the sizes of cluster over which K can be split so that every cluster runs at once."""
    return [
        size
        for size, unused in _UNUSED_SMS.items()
        if device.allows_cluster(size) and tiles * size <= device.sm_count - unused and size * MIN_SPLIT_STEPS <= steps
    ]
