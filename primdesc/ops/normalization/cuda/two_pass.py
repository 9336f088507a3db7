"""A normalization in two passes: totals in the reduce pipeline that end in coefficients, and a map that applies them.

The mean is subtracted before anything is multiplied, as `src * factor + offset` would cancel where the mean is large.
"""

import functools
from collections.abc import Iterator, Sequence

from primdesc.cuda.map import plan_copy
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.reduce import totals
from primdesc.cuda.reduce.totals import TOTALS, Result, Totals
from primdesc.ir.expression import IDENTITY
from primdesc.ir.formula import Formula, X, constant, load
from primdesc.ir.implementation import require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.elementwise.problem import map_problem
from primdesc.ops.normalization.problem import NormalizationProblem

_FIRST, _SECOND = map(load, TOTALS[:2])


def plans(problem: NormalizationProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each tuning of the totals."""
    require(problem.src.size, f"the dims are {problem.src.dims}, so there is nothing to read")
    passes = _Backward(problem) if problem.diff_dst else Forward(problem)
    return totals.distinct(passes.plan(device, tuning) for tuning in totals.TUNINGS)


class _Passes:
    """The totals of a problem, the maps that follow them, and the temporaries between the two."""

    def __init__(self, problem: NormalizationProblem) -> None:
        self.problem = problem
        self.totals: list[Totals] = []
        self.maps: list[CopyProblem] = []
        self._temporaries: dict[str, int] = {}
        counts = problem.variance.dims
        self.rows = problem.per_element(self._dense("rows", counts))
        self.mean = problem.mean and problem.per_element(problem.mean)
        self.variance = problem.per_element(problem.variance)
        # A cell is the elements that share a row, a scale and a shift. In layer normalization, each is one element.
        parameter = problem.scale or problem.shift or problem.diff_shift or self.rows
        self.cells = tuple(map(max, self.rows.dims, parameter.dims))
        self.has_cells = self.cells != problem.src.dims or self.cells == self.rows.dims
        self.coefficient_dims = self.cells if self.has_cells else self.rows.dims

    def plan(self, device: DeviceInfo, tuning: totals.Tuning) -> Plan:
        """Return all the launches."""
        steps = [totals.plan(each, device, tuning) for each in self.totals]
        plan = functools.reduce(Plan.then, [*steps, *(plan_copy(each, device) for each in self.maps)])
        summary = f"{steps[0].summary} A map then applies the coefficients."
        # A fallback names the coefficients too, so they go in as a step of their own.
        return Plan(summary, (), tuning.name, self._temporaries).then(plan)

    def _dense(self, name: str, dims: Ints) -> Tensor:
        return Tensor(name, self.problem.math, dims, dims, dense_strides(dims, range(len(dims))))

    def temporary(self, name: str, dims: Ints) -> Tensor:
        """Return a new row-major tensor in the scratchpad."""
        tensor = self._dense(name, dims)
        self._temporaries[name] = tensor.size * tensor.dtype.itemsize
        return tensor

    def result(self, tensor: Tensor, formula: Formula) -> Result:
        """Return the result that writes a formula of a row's totals."""
        return Result(tensor, ((formula.expression, self.problem.math),))

    def coefficient(self, name: str, formula: Formula, results: list[Result]) -> Formula:
        """Add a coefficient to `results`, and return what reads it."""
        tensor = self.temporary(name, self.coefficient_dims)
        results.append(self.result(tensor, formula))
        return load(tensor)

    def reciprocal_deviation(self, variance: Formula) -> Formula:
        """Return what a distance from the mean is multiplied by."""
        return constant(1) / (variance + self.problem.epsilon).apply("sqrt")

    def scaled(self, formula: Formula, wanted: bool = True) -> Formula:
        """Return the formula times the scale, if there is one and that is `wanted`."""
        return formula * load(self.problem.scale) if self.problem.scale and wanted else formula

    def add_sums(self, source: Tensor, rows: Tensor, terms: Sequence[Formula], results: list[Result]) -> None:
        """Add the totals that sum each of the terms."""
        summary = totals.combined("add", self.problem.math, len(terms))
        self.totals.append(Totals(source, rows, summary, results, [term.expression for term in terms]))

    def add_coefficients(self, results: list[Result]) -> None:
        """Add a launch for results that need no sum, as the statistics are given."""
        self.add_sums(self.variance, self.rows, [X], results)


class Forward(_Passes):
    """The statistics, and then `dst = (src - mean) * factor + shift`.

    `totals[0].merging` gives the same coefficients from moments that another kernel has summed.
    """

    def __init__(self, problem: NormalizationProblem) -> None:
        super().__init__(problem)
        results: list[Result] = []
        if problem.global_stats:
            mean, variance = self.mean and load(self.mean), load(self.variance)
        else:
            mean, variance = self.mean and _FIRST, (_SECOND if self.mean else _FIRST) / problem.row_length
            if not problem.hides_stats:
                results += [self.result(self.mean, _FIRST)] if self.mean else []
                results.append(self.result(self.variance, variance))

        dst = X - self.coefficient("means", mean, results) if mean else X
        dst *= self.coefficient("factors", self.scaled(self.reciprocal_deviation(variance), self.has_cells), results)
        dst = self.scaled(dst, not self.has_cells)
        dst = dst + load(problem.shift) if problem.shift else dst

        if problem.global_stats:
            self.add_coefficients(results)
        elif self.mean:
            self.totals.append(Totals(problem.src, self.rows, totals.moments(problem.math), results, [IDENTITY]))
        else:
            self.add_sums(problem.src, self.rows, [X * X], results)
        self.maps.append(map_problem(problem.src, problem.output, dst.expression + problem.expression))


class _Backward(_Passes):
    """The sums of `diff_dst` and of `diff_dst * (src - mean)`, and then a linear function of the two."""

    def __init__(self, problem: NormalizationProblem) -> None:
        super().__init__(problem)
        assert problem.diff_dst
        gradient = X.apply("select", constant(0), load(problem.mask)) if problem.mask else X
        distance = load(problem.src) - load(self.mean) if self.mean else load(problem.src)
        reciprocal = self.reciprocal_deviation(load(self.variance))
        parameter = problem.diff_scale or problem.diff_shift
        source, first, second = problem.diff_dst, gradient, gradient * distance

        # Where the scale is not one for each row, the sums are made once for each cell, and then added up two ways.
        is_per_row = (not problem.scale and not parameter) or self._is_one_for_each_row(problem.scale or parameter)
        if self.has_cells and not is_per_row and (parameter or not problem.global_stats):
            sums = [self.temporary(name, self.cells) for name in ("gradient sums", "product sums")]
            self.add_sums(source, sums[0], [first, second], list(map(self.result, sums, (_FIRST, _SECOND))))
            source, first, second = sums[0], X, load(sums[1])

        results: list[Result] = []
        if problem.diff_shift:
            results.append(self.result(problem.diff_shift, _FIRST))
        if problem.diff_scale:
            results.append(self.result(problem.diff_scale, _SECOND * reciprocal if is_per_row else _SECOND))
        if parameter and not is_per_row:
            self.add_sums(source, parameter, [first, second * reciprocal], results)
            results = []
        needs_sums = bool(results) or not problem.global_stats

        factor = self.coefficient("factors", self.scaled(reciprocal, self.has_cells), results)
        diff_src = self.scaled(gradient, not self.has_cells) * factor
        if not problem.global_stats:
            weight = self.scaled(reciprocal / -problem.row_length, is_per_row)
            slope = self.coefficient("slopes", _SECOND * reciprocal * reciprocal * weight, results)
            if self.mean:
                distance = load(problem.src) - self.coefficient("means", load(self.mean), results)
                diff_src += distance * slope + self.coefficient("offsets", _FIRST * weight, results)
            else:
                diff_src += distance * slope
        if needs_sums:
            self.add_sums(source, self.rows, [self.scaled(term, not is_per_row) for term in (first, second)], results)
        else:
            self.add_coefficients(results)

        if problem.diff_addend:  # first, as diff_src may overwrite diff_dst
            self.maps.append(map_problem(problem.diff_dst, problem.diff_addend, gradient.expression))
        self.maps.append(map_problem(problem.diff_dst, problem.output, diff_src.expression))

    def _is_one_for_each_row(self, parameter: Tensor | None) -> bool:
        return parameter is not None and parameter.dims == self.problem.variance.dims
