"""A model's likelihood terms, traced and compiled in the coordinates of its chart."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.rows import Kind
from estimand.families import numerical
from estimand.families.base import Spelling
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.model.chart import Chart, Point
from estimand.model.priors import Prior
from estimand.numerics.derivatives import Differentiator, taylor, total
from estimand.numerics.expression import Expr, Graph, UntraceableError, where
from estimand.numerics.program import Program
from estimand.numerics.types import Array, Value

# What NumPy and SciPy raise when handed a traced value that they cannot use.
TRACING_ERRORS = (UntraceableError, TypeError, ValueError, AttributeError)

_Formula = Callable[[Family, Graph], tuple[list[Expr], Value]]
_Expansion = Callable[[Value, list[Expr]], list[Value]]


def log_probability(member: Family, kind: Kind, columns: Sequence[Value], step: Value) -> Value:
    """What each row of this kind adds to the log-likelihood."""
    x = columns[0]
    if kind is Kind.EXACT:
        if not any(p.irregular == "edge" for p in member.declared.values()):
            return member.unchecked_logpdf(x)
        low, high = member.support_ends()
        return where((x >= low) & (x <= high), member.unchecked_logpdf(x), -np.inf)
    if kind is Kind.ROUNDED:
        return member.log_between(x - step / 2, x + step / 2, step)
    if kind is Kind.BETWEEN:
        return member.log_between(member.just_below(x), columns[1], columns[1] - x)
    return member.log_tails(member.just_below(x))[1] if kind is Kind.ABOVE else member.log_tails(x)[0]


def summary_log_probability(member: Family, wraps: Sequence[Any], columns: Sequence[Value]) -> Value:
    """What each row adds on average, from two columns for each sufficient statistic."""
    return member.mean_logpdf_from(*(wrap(1.0, *columns[2 * i : 2 * i + 2]) for i, wrap in enumerate(wraps)))


def compiled_for(family: type[Family], trace: Callable[[type[Family]], Program]) -> Program:
    """From the family's own formulas, or if they cannot be traced, from a twin that takes differences of them."""
    with np.errstate(all="ignore"):
        try:
            return trace(family)
        except TRACING_ERRORS:
            return trace(numerical.opaque(family))


class Programs:
    """One pattern of held and free parameters. The held values are inputs, so its programs serve every fit."""

    def __init__(
        self,
        family: type[Family],
        spelling: Spelling,
        held: tuple[str, ...],
        by_row: tuple[str, ...],
        priors: tuple[tuple[str, Prior], ...],
        own_ranges: tuple[tuple[str, Constraint], ...] = (),
    ) -> None:
        """With `own_ranges`, the coordinates are those of the model's own spelling, within these."""
        self.family, self.spelling, self.held, self.by_row, self.priors = family, spelling, held, by_row, dict(priors)
        pinned_down = (set(held) | self.priors.keys()) - set(family.setting_names)
        preferred = None if own_ranges else family.searched_as
        self.searched = preferred if preferred and pinned_down <= preferred.constraints.keys() else spelling
        ranges = self.searched.constraints | {name: prior.constraint for name, prior in priors} | dict(own_ranges)
        self.chart = Chart({name: own for name, own in ranges.items() if name not in held})
        self.estimated = tuple(name for name in spelling.constraints if name not in held)
        self._programs: dict[Any, Program] = {}

    def member(self, point: Point, held: Mapping[str, Value], family: Any = None) -> Family:
        """The distribution at these coordinates, in the searched spelling."""
        return (family or self.family).unchecked({**self.chart.values(point), **held}, self.searched)

    def point_of(self, member: Family) -> Array:
        return self.chart.point(member.spelled(self.searched))

    def compile(self, formula: _Formula, differentiate: _Expansion, is_taylor: bool = False) -> Program:
        def trace(family: type[Family]) -> Program:
            graph = Graph()
            point = [graph.input(free=True) for _ in range(self.chart.size)]
            held = {name: graph.input(rows=name in self.by_row) for name in self.held}
            inputs, value = formula(self.member(point, held, family), graph)
            return Program([*held.values(), *inputs], point, differentiate(value, point), is_taylor)

        return compiled_for(self.family, trace)

    def term(self, kind: Kind, all_ones: bool, wraps: tuple[Any, ...] = (), expand: _Expansion = taylor) -> Program:
        """A term's sum and its derivatives. Its inputs are the held values, weights, rounding step and columns."""
        if (program := self._programs.get((kind, all_ones, wraps, expand))) is not None:
            return program

        def formula(member: Family, graph: Graph) -> tuple[list[Expr], Value]:
            weights, step = graph.input(rows=True), graph.input()
            if kind is Kind.SUMMARY:
                columns = [graph.input() for _ in range(2 * len(wraps))]
                value = summary_log_probability(member, wraps, columns)
            else:
                columns = [graph.input(rows=True) for _ in range(2 if kind is Kind.BETWEEN else 1)]
                value = log_probability(member, kind, columns, step)
            return [weights, step, *columns], (value, weights)

        def summed(traced: tuple[Value, Expr], point: list[Expr]) -> list[Value]:
            return [total(part, traced[1], all_ones=all_ones) for part in expand(traced[0], point)]

        return self._programs.setdefault((kind, all_ones, wraps, expand), self.compile(formula, summed, True))

    @functools.cached_property
    def log_densities(self) -> Program:
        """Of any values, one by one. Its inputs are the held values and a column."""

        def formula(member: Family, graph: Graph) -> tuple[list[Expr], Value]:
            x, (low, high) = graph.input(rows=True), member.support_ends()
            return [x], where((x > low) & (x < high), member.unchecked_logpdf(x), -np.inf)

        return self.compile(formula, lambda value, point: [value])

    @functools.cached_property
    def smaller_tails(self) -> Program:
        """For each value of a column: whether its upper tail is the smaller, and that tail's log with derivatives."""

        def formula(member: Family, graph: Graph) -> tuple[list[Expr], Value]:
            below, above = member.log_tails(x := graph.input(rows=True))
            return [x], (is_upper := above < below, where(is_upper, above, below))

        return self.compile(formula, lambda traced, point: [traced[0], *taylor(traced[1], point)])

    @functools.cached_property
    def log_prior(self) -> Program:
        """The free parameters' log prior, gradient and Hessian. It has no Jacobian: the mode is the user's own."""

        def formula(member: Family, graph: Graph) -> tuple[list[Expr], Value]:
            value = 0.0
            for name, prior in self.priors.items():
                dist = prior.dist
                if type(member) is not self.family:
                    dist = numerical.opaque(type(dist)).unchecked(dist.given, dist.spelling)
                value = value + dist.unchecked_logpdf(member.given[name]) - prior.log_mass
            return [], value

        return self.compile(formula, taylor)

    @functools.cached_property
    def jacobian(self) -> Program:
        """The derivatives of the estimated parameters, as the user spelled them, row by row."""

        def slopes(values: list[Value], point: list[Expr]) -> list[Value]:
            along = [Differentiator(coordinate) for coordinate in point]
            return [derive(value) for value in values for derive in along]

        return self.compile(lambda m, graph: ([], [m.spelled(self.spelling)[n] for n in self.estimated]), slopes)


programs_for: Callable[..., Programs] = functools.lru_cache(maxsize=512)(Programs)
