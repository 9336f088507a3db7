"""The canonical form of a shuffle."""

from dataclasses import dataclass

from primdesc.base.dtypes import DataType
from primdesc.ir.problem import Problem, carrier_type
from primdesc.ir.tensor import Tensor


@dataclass(frozen=True)
class ShuffleProblem(Problem):
    """A copy in which `output[u + v * groups] = input[u * group_size + v]` along `axis`.

    The backward pass is the same from diff_dst to diff_src, with `groups` and `group_size` swapped.
    """

    axis: int
    group_size: int
    input: Tensor
    output: Tensor

    @property
    def groups(self) -> int:
        """The number of groups in the input. An empty axis counts as one."""
        return max(self.input.dims[self.axis] // self.group_size, 1)

    @property
    def keeps_bits(self) -> bool:
        """Whether elements are moved with no conversion."""
        return self.input.dtype == self.output.dtype

    @property
    def math(self) -> DataType:
        """The type of the values between the two tensors."""
        return carrier_type(self.input, self.output)

    @property
    def flops(self) -> int:
        """The arithmetic operations, of which there are none."""
        return 0
