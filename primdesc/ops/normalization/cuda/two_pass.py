"""A normalization in two passes: totals in the reduce pipeline that end in coefficients, and a map that applies them.

The mean is subtracted before anything is multiplied, as `src * factor + offset` would cancel where the mean is large.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from primdesc.cuda.map import on_first_use, plan_copy
from primdesc.cuda.plan.device import DeviceInfo
from primdesc.cuda.plan.modes import dense_strides
from primdesc.cuda.plan.plan import Plan
from primdesc.cuda.reduce import totals
from primdesc.cuda.reduce.totals import TOTALS, Mapped, Result, Totals
from primdesc.ir.expression import IDENTITY, Expression
from primdesc.ir.formula import Value, X, load
from primdesc.ir.implementation import require
from primdesc.ir.problem import CopyProblem
from primdesc.ir.tensor import Ints, Tensor
from primdesc.ops.elementwise.problem import map_problem
from primdesc.ops.normalization.problem import NormalizationProblem

_MOST_UNSPLIT_CELLS = 4096  # in a row


def plans(problem: NormalizationProblem, device: DeviceInfo) -> Iterator[Plan]:
    """Yield a plan for each tuning of the totals."""
    require(problem.src.size, f"the dims are {problem.src.dims}, so there is nothing to read")
    passes = _Backward(problem) if problem.diff_dst else Forward(problem)
    stores = next((each for each in passes.totals if each.mapped), None)
    tunings = totals.tunings(stores, device) if stores else totals.TUNINGS
    return totals.distinct(passes.plan(device, tuning) for tuning in tunings)


class _Passes:
    """The totals of a problem, the maps that follow them, and the temporaries between the two."""

    def __init__(self, problem: NormalizationProblem) -> None:
        self.problem = problem
        self.totals: list[Totals] = []
        self.maps: list[Callable[[], CopyProblem]] = []  # they need no scratchpad, and so are planned on first use
        self._temporaries: dict[str, int] = {}
        self.rows = problem.per_element(self._dense("rows", problem.variance.dims))
        self.mean = problem.mean and problem.per_element(problem.mean)
        self.variance = problem.per_element(problem.variance)
        # A cell is the elements that share a row, a scale and a shift. In layer normalization, each is one element.
        parameter = problem.scale or problem.shift or problem.diff_shift or self.rows
        self.cells = tuple(map(max, self.rows.dims, parameter.dims))
        self.has_cells = self.cells != problem.src.dims or self.cells == self.rows.dims

    def plan(self, device: DeviceInfo, tuning: totals.Tuning) -> Plan:
        """Return all the launches."""

        def maps() -> Plan:
            return functools.reduce(Plan.then, (plan_copy(make(), device) for make in self.maps))

        def step(each: Totals) -> Plan:
            if self._adds_up_few_cells(each):
                return on_first_use("", lambda: totals.plan(each, device, tuning, may_split=False))
            return totals.plan(each, device, tuning)

        steps = [step(each) for each in self.totals]
        if self.maps:
            summary = f"{steps[0].summary} A map then applies the coefficients."
            steps.append(on_first_use("", maps))
        else:
            summary = f"{steps[-1].summary} The launch that sums also writes diff_src."
        return functools.reduce(Plan.then, steps, Plan(summary, (), tuning.name, self._temporaries))

    def _adds_up_few_cells(self, each: Totals) -> bool:
        """Return whether these totals of the cells' sums need no scratchpad and cannot be refused, and so can wait."""
        problem = self.problem
        if each.source.name not in self._temporaries:
            return False
        rows = problem.variance if each.rows is self.rows else each.rows
        is_plain = not any(tensor.blocks for tensor in (problem.mean, problem.variance, problem.scale) if tensor)
        return is_plain and each.source.size <= rows.size * _MOST_UNSPLIT_CELLS

    def _dense(self, name: str, dims: Ints) -> Tensor:
        return Tensor(name, self.problem.math, dims, dims, dense_strides(dims, range(len(dims))))

    def _temporary(self, name: str, dims: Ints) -> Tensor:
        tensor = self._dense(name, dims)
        self._temporaries[name] = tensor.size * tensor.dtype.itemsize
        return tensor

    def _result(self, tensor: Tensor, value: Value) -> Result:
        return Result(tensor, ((value.expression, self.problem.math),))

    def _coefficient(self, name: str, value: Value, results: list[Result]) -> Value:
        """Add a coefficient to `results`, and return what reads it."""
        tensor = self._temporary(name, self.cells if self.has_cells else self.rows.dims)
        results.append(self._result(tensor, value))
        return load(tensor)

    def _reciprocal_deviation(self, variance: Value) -> Value:
        return (variance + self.problem.epsilon).apply("sqrt").apply("reciprocal")

    def _scaled(self, value: Value, wanted: bool) -> Value:
        """Return the value times the scale, if there is one and that is `wanted`."""
        return value * load(self.problem.scale) if self.problem.scale and wanted else value

    def _add_sums(
        self, source: Tensor, rows: Tensor, terms: Sequence[Value], results: list[Result], mapped: Mapped | None = None
    ) -> None:
        summary = totals.combined("add", self.problem.math, len(terms))
        self.totals.append(Totals(source, rows, summary, results, [term.expression for term in terms], mapped))

    def _add_coefficients(self, results: list[Result]) -> None:
        """Add a launch for results that need no sum, as the statistics are given."""
        dims = results[-1].tensor.dims
        self._add_sums(replace(self.variance, dims=dims, padded_dims=dims), self.rows, [X], results)

    def _add_map(self, source: Tensor, output: Tensor, value: Value, after: Expression = IDENTITY) -> None:
        self.maps.append(lambda: map_problem(source, output, value.expression + after))


class Forward(_Passes):
    """The statistics, and then `dst = (src - mean) * factor + shift`.

    Where another kernel has summed the moments of parts, `totals.merging` of those can replace the one of `totals`.
    """

    def __init__(self, problem: NormalizationProblem) -> None:
        super().__init__(problem)
        results: list[Result] = []
        mean: Value | None = None
        if problem.global_stats:
            mean, variance = load(self.mean) if self.mean else None, load(self.variance)
        elif self.mean:
            pivot, total, squares = map(load, TOTALS[:3])
            mean, variance = pivot + total / problem.row_length, squares / problem.row_length
        else:
            variance = load(TOTALS[0]) / problem.row_length
        if not (problem.global_stats or problem.hides_stats):
            results += [self._result(self.mean, mean)] if self.mean and mean else []
            results.append(self._result(self.variance, variance))

        dst = X - self._coefficient("means", mean, results) if mean else X
        factor = self._scaled(self._reciprocal_deviation(variance), self.has_cells)
        dst = self._scaled(dst * self._coefficient("factors", factor, results), not self.has_cells)
        dst = dst + load(problem.shift) if problem.shift else dst

        if problem.global_stats:
            self._add_coefficients(results)
        elif self.mean:
            self.totals.append(Totals(problem.src, self.rows, totals.moments(problem.math), results))
        else:
            self._add_sums(problem.src, self.rows, [X * X], results)
        self._add_map(problem.src, problem.output, dst, problem.expression)


class _Backward(_Passes):
    """The sums of `diff_dst` and of `diff_dst * (src - mean)`, and then a linear function of the two."""

    def __init__(self, problem: NormalizationProblem) -> None:
        super().__init__(problem)
        assert problem.diff_dst
        src, total, products = map(load, (problem.src, *TOTALS[:2]))
        gradient = X.where(load(problem.mask), 0) if problem.mask else X
        reciprocal = self._reciprocal_deviation(load(self.variance))
        source, terms = problem.diff_dst, [gradient, gradient * (src - load(self.mean) if self.mean else src)]

        # Unless each row has one scale, the sums are made once for each cell, and then added up in two ways.
        parameter = problem.diff_scale or problem.diff_shift
        is_per_row = (problem.scale or parameter or problem.variance).dims == problem.variance.dims
        if self.has_cells and not is_per_row and (parameter or not problem.global_stats):
            sums = [self._temporary(name, self.cells) for name in ("gradient sums", "product sums")]
            self._add_sums(source, sums[0], terms, [Result(tensor, (), number) for number, tensor in enumerate(sums)])
            source, terms = sums[0], [X, load(sums[1])]

        results = [self._result(problem.diff_shift, total)] if problem.diff_shift else []
        if problem.diff_scale:
            results.append(self._result(problem.diff_scale, products * reciprocal if is_per_row else products))
        if parameter and not is_per_row:
            self._add_sums(source, parameter, [terms[0], terms[1] * reciprocal], results)
            results = []
        needs_sums = bool(results) or not problem.global_stats

        # With given statistics, diff_src does not wait for the sums, so the launch that makes those can write it.
        is_alike = totals.can_map(problem.diff_dst, problem.output)
        is_one_pass = problem.global_stats and needs_sums and is_alike and not problem.diff_addend
        coefficients = [] if is_one_pass else results
        factor = self._coefficient("factors", self._scaled(reciprocal, self.has_cells), coefficients)
        diff_src = self._scaled(gradient, not self.has_cells) * factor
        if is_one_pass:
            self._add_coefficients(coefficients)
            self._add_sums(source, self.rows, terms, results, Mapped(problem.output, diff_src.expression, problem.math))
            return
        if not problem.global_stats:
            weight = self._scaled(reciprocal / -problem.row_length, is_per_row)
            distance = src - self._coefficient("means", load(self.mean), results) if self.mean else src
            diff_src += distance * self._coefficient("slopes", products * reciprocal * reciprocal * weight, results)
            if self.mean:
                diff_src += self._coefficient("offsets", total * weight, results)
        if needs_sums:
            self._add_sums(source, self.rows, [self._scaled(term, not is_per_row) for term in terms], results)
        else:
            self._add_coefficients(results)

        if problem.diff_addend:  # first, as diff_src may overwrite diff_dst
            self._add_map(problem.diff_dst, problem.diff_addend, gradient)
        self._add_map(problem.diff_dst, problem.output, diff_src)
