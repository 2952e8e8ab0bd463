"""EM steps for univariate mixtures: by formula, by Newton on sufficient statistics, or by Newton on the rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from estimand.data.evidence import summary_terms
from estimand.data.fold import BLOCK, spans
from estimand.data.order import Points
from estimand.data.rows import Kind, Rows, Term
from estimand.data.sample import Sample
from estimand.engine.em import EMStep, newton_step
from estimand.engine.likelihood import Likelihood, Problem, log_likelihood, row_log_likelihoods, with_row_values
from estimand.engine.programs import log_probability
from estimand.engine.solve import solve
from estimand.engine.starts import from_declared, trial_starts
from estimand.errors import DataError, EstimationError
from estimand.families.family import Family
from estimand.families.flat import Flat, Slot, flatten, free_edges, share_of
from estimand.families.mixture import Mixture
from estimand.families.normal import LogNormal, Normal
from estimand.methods.mixture.cloud import Cloud
from estimand.methods.mixture.multistart import Multistart
from estimand.methods.mixture.rivals import with_rivals
from estimand.methods.mixture.search import REAL_GAIN
from estimand.methods.mixture.space import shares, stick_log_weights
from estimand.methods.mixture.univariate.condense import search_sample
from estimand.methods.mixture.univariate.normal_steps import NormalSteps
from estimand.numerics.quadrature import log_sum
from estimand.numerics.seeds import own_rng
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array, Value

_MOST_SWEEPS = 12
# A row for which a component has less responsibility is not one of its own, and must not hold its edges out.
_NO_SHARE = 1e-6


class UnivariateSpace:
    def __init__(self, model: Flat, sample: Sample) -> None:
        self.model, self.k, self._sample = model, len(model.slots), sample
        self._problem = Problem(model, sample)
        self.likelihood = Likelihood(self._problem)
        self._rows = sample.gathered()
        self._lattice = self._problem.lattice
        self._terms = [term for term in self._rows.terms(self._lattice) if not term.is_window]
        self._weights = np.concatenate([term.weights for term in self._terms])
        self._parts = [self._blank(slot) for slot in model.slots]
        self._exact = sample.plain and self._terms[0].kind is Kind.EXACT
        self.has_survivors = any(term.kind is Kind.ABOVE for term in self._terms)
        constraints = self.likelihood.chart.holes
        self.edges = [
            (i, c) for i, (n, c) in enumerate(constraints.items()) if self._problem.irregular.get(n) == "edge"
        ]
        first, tied = self._parts[0], model.slots[0].tied
        # Normal components that share only their spread have its pooled estimate.
        is_normal = type(first) in (Normal, LogNormal) and all(type(part) is type(first) for part in self._parts)
        self._pooled = is_normal and tied == tuple(first.spelling.constraints)[1:]
        self.by_formula = (
            self._exact
            and not (self._problem.priors or self._rows.window or (tied and not self._pooled) or self.edges)
            and all(
                not part.holes or (part.closed_form and len(part.holes) == len(part.spelling.constraints))
                for part in self._parts
            )
        )
        # Components that are one model, and that nothing links, are stacked as one member of their family.
        self.stacked = (
            all(part == first for part in self._parts)
            and (self.by_formula or not first.moves_support())
            and self.likelihood.size == self.k * (len(first.holes) + 1) - 1 > self.k - 1
            and not (self._rows.held or self._rows.window or self._problem.irregular or self._problem.priors)
        )
        self._normal = NormalSteps.of(self.likelihood, self._terms, self.values)
        # Newton's method cannot move an edge or a kink. A kink is left to the final search.
        self._irregular = np.array([name in self._problem.irregular for name in self.likelihood.chart.holes], bool)

    def _blank(self, slot: Slot) -> Family:
        names = (*slot.spelling.constraints, *slot.family.setting_names)
        given = {name: self.model.given[slot.flat(name)] for name in names}
        # A value that is given row by row needs only to be typical here.
        return slot.family(**{n: np.sort(v)[len(v) // 2] if type(v) is np.ndarray else v for n, v in given.items()})

    @cached_property
    def values(self) -> Array:
        """One value for each row of the terms, in their order."""
        support = self.model.support
        x = np.concatenate(
            [t.columns[0] if t.kind is not Kind.BETWEEN else Rows(*t.columns).representatives() for t in self._terms]
        )
        return np.maximum(np.ceil(x), support.low) if support.whole and not self._exact else x

    def cloud(self, rows_per_weight: float, is_data: bool = True) -> Cloud:
        x, weights, parts = self.values, self._weights, self._parts
        if self.model.circular:
            angles = x * (2 * np.pi / parts[0].support_ends()[1])
            columns = np.array([np.cos(angles), np.sin(angles)])
        elif self.model.support.whole and self.model.support.low == 0:
            columns = np.sqrt(x)[None]
        else:
            columns = np.log(x)[None] if all(part.support.low == 0 for part in parts) and x.min() > 0 else x[None]
        columns = columns - np.average(columns, axis=1, weights=weights)[:, None]
        columns /= np.sqrt(np.average(np.square(columns).sum(0), weights=weights)) or 1.0
        gaps = None
        if self._exact and not self.model.support.whole and weights.max() > 1.5 * weights.min():
            steps = np.linalg.norm(np.diff(columns), axis=0)
            # A real component can be far narrower than the gaps in a stand-in for the data, but has some width.
            steps *= 1.0 if is_data else 1e-6
            gaps = np.fmin(np.r_[steps, np.nan], np.r_[np.nan, steps])
        # A row that is censored on one side says nothing of a component's width.
        seen = np.concatenate([np.full(len(t.weights), t.kind not in (Kind.ABOVE, Kind.BELOW)) for t in self._terms])
        collapsible = np.array([self._can_collapse(part) for part in parts])
        located = None if seen.all() else seen
        return Cloud(columns, weights, weights * rows_per_weight * seen, collapsible, "spherical", gaps, located)

    def _can_collapse(self, part: Family) -> bool:
        ranges = part.spelling.constraints
        spreads = [name for name in part.holes if (ranges[name].low, ranges[name].high) == (0, np.inf)]
        free = [name for name in spreads if part.given[name] is None and name not in self.model.slots[0].tied]
        return not part.support.whole and (0 < len(free) == len(spreads) or len(free_edges(part)) > 1)

    def _by_component(self, points: Array) -> Array:
        return points[:, self.k - 1 :].reshape(len(points) * self.k, -1)

    def _with_sticks(self, own: Array, weights: Array) -> Array:
        sizes = weights.sum(-1)
        sticks = np.log(sizes[:, :-1] / sizes[:, :0:-1].cumsum(axis=1)[:, ::-1])
        return np.concatenate([sticks, own.reshape(len(sizes), -1)], axis=1)

    def _stacked_maximum(self, weights: Array) -> Array:
        searched = self.model.slots[0].searched
        values = self._estimated(self._parts[0], weights).spelled(searched)
        own = np.concatenate([c.to_real(values[name]) for name, c in searched.constraints.items()], axis=-1)
        return self._with_sticks(own, weights)

    def _own_logs(self, mixture: Mixture, part: Family, term: Term) -> Array:
        if term.kind is Kind.EXACT:
            return mixture.component_logpdf(part, term.columns[0])
        return log_probability(part, term.kind, term.columns, self.likelihood.step)

    def _log_joint(self, points: Array) -> Array:
        if self.stacked:
            lone: Any = self.component.member(self._by_component(points).T[..., None])
            logs = np.hstack([self._own_logs(lone.mixture, lone.mixture.components[0], term) for term in self._terms])
            return logs.reshape(len(points), self.k, -1) + stick_log_weights(points[:, : self.k - 1])[..., None]
        member = self.likelihood.member(points.T[..., None])
        joint, start = np.empty((len(points), self.k, len(self._weights))), 0
        for term in self._terms:
            mixture: Mixture = with_row_values(member, term.held).mixture  # type: ignore[attr-defined]
            span = slice(start, start := start + len(term.weights))
            for j, part in enumerate(mixture.components):
                np.add(self._own_logs(mixture, part, term), np.log(mixture.weights[j]), out=joint[:, j, span])
        return joint

    def responsibilities(self, points: Array) -> Array:
        if self._normal is None:
            return shares(self._log_joint(points))[0]
        found, is_lost = self._normal.responsibilities(points)
        if is_lost is not None:
            found[is_lost] = shares(self._log_joint(points[is_lost]))[0]
        return found

    def _coordinates(self, parts: list[Family], sizes: Array) -> Array:
        if self._pooled and self.by_formula:
            centres, spreads = zip(*(part.spelled(part.standard_spelling).values() for part in parts), strict=True)
            spread = np.sqrt(np.average(np.square(spreads), axis=0, weights=sizes.T[..., None]))
            parts = [from_declared(blank, (own, spread)) for blank, own in zip(self._parts, centres, strict=True)]
        chart = self.likelihood.chart
        values = self.model.values_of(
            parts, sizes.T[..., None], self.likelihood.programs.searched is self.model.searched_as
        )
        points = np.empty((len(sizes), chart.size))
        for column, (name, constraint) in zip(points.T, chart.holes.items(), strict=True):
            column[:] = np.ravel(constraint.to_real(values[name]))
        return points

    def _estimated(self, part: Family, weights: Array) -> Family:
        if not part.holes:
            return part
        if part.support.low > self.model.support.low or part.moves_support():
            weights = np.where(weights > 1e-200, weights, 0.0)
        rows = Rows(self._inside(part), weights=weights)
        return from_declared(
            part, part.from_statistics(*(statistic.of(rows) for statistic in part.sufficient_statistics()))
        )

    def _inside(self, part: Family) -> Array:
        """The values, with those outside a component's support replaced by one inside it."""
        x = self.values
        if self._exact and part.support == self.model.support:
            return x
        inside = part.support.contains(x)
        return np.where(inside, x, x[inside].min() if inside.any() else np.nan)

    def _guessed(self, part: Family, weights: Array) -> Family:
        """A component's usual start for each set of weights."""
        if not part.holes or part.sufficient_statistics():
            return self._estimated(part, weights)
        x, guesses = self._inside(part), []
        for own in weights:
            guess = next(
                iter(part.starting_values(Points(x[own > 1e-4 * own.max()], own[own > 1e-4 * own.max()]))), None
            )
            if guess is None:
                member = next(trial_starts(Problem(part, Sample(Rows(x, weights=own)))))
                guess = tuple(member.spelled(part.standard_spelling).values())
            guesses.append(guess)
        return from_declared(part, tuple(np.array(guesses, float).T[..., None]))

    def start(self, responsibilities: Array) -> Array:
        if self.stacked and self.by_formula:
            return self._stacked_maximum(responsibilities * self._weights)
        possible = np.array([part.support.contains(self.values) | (not self._exact) for part in self._parts])
        weights = responsibilities * self._weights * possible
        for j, part in enumerate(self._parts):
            # Every other start puts the edges round the component's own rows, and the rest round them all.
            if free_edges(part):
                weights[1::2, j] *= responsibilities[1::2, j] > 0.5 * responsibilities[1::2, j].max(-1, keepdims=True)
        parts = [self._guessed(part, weights[:, j]) for j, part in enumerate(self._parts)]
        points = self._coordinates(parts, weights.sum(-1))
        # A guess that is outside a prior's range, or on the end of its own, begins in the middle instead.
        bounded = np.isfinite(self.likelihood.chart.reach)
        return points if self.by_formula else self._moved_edges(np.where(np.isfinite(points) | ~bounded, points, 0.0))

    def _moved_edges(self, points: Array) -> Array:
        """EM never moves an edge past a row, so each goes to the best of some places beside rows, near and far."""
        for index, allowed in self.edges:
            x = allowed.to_real(np.unique(self.values))
            x = x[np.isfinite(x)]
            places = (x[:, None] + np.array([-1e-9, 1e-9]) * np.ptp(x)).ravel()
            jumps = np.unique(np.geomspace(1, len(places), 12).astype(int))
            ranks = np.searchsorted(places, points[:, index, None]) + np.r_[0, jumps, -jumps]
            trials = np.repeat(points[:, None], ranks.shape[1], axis=1)
            trials[:, 1:, index] = places.take(ranks[:, 1:], mode="clip")
            heights = np.nan_to_num(self._heights(trials.reshape(-1, points.shape[1])), nan=-np.inf)
            points = trials[np.arange(len(points)), heights.reshape(ranks.shape).argmax(axis=1)]
        return points

    def sharpened(self, member: Family) -> Family:
        """With its edges moved until none gains."""
        points = self.likelihood.point_of(member)[None]
        for _ in range(_MOST_SWEEPS):
            if np.array_equal(points, points := self._moved_edges(points)):
                break
        return self.likelihood.member(points[0])

    def other_modes(self, member: Flat) -> Iterator[Family]:
        """With one component at a better peak of its own likelihood, for each whose family often has several.

        The other steps are local, so this is an M-step that searches from all of that family's starts.
        """
        if not any(part.multimodal and part.holes for part in self._parts):
            return
        parts, weights = member.mixture.components, member.mixture.weights
        seen = replace(self._rows, window=None)
        logs = np.array([row_log_likelihoods(part, seen, self._lattice) for part in parts])
        owned = shares(logs + np.log(weights)[:, None])[0]
        for j, blank in enumerate(self._parts):
            if blank.multimodal and blank.holes:
                rows = replace(self._rows, weights=owned[j] * seen.frequencies).take(owned[j] > _NO_SHARE)
                with suppress(DataError, EstimationError):
                    found = solve(Problem(blank, Sample(rows, self._sample.resolution)))
                    if not found.limit and found.loglik > log_likelihood(parts[j], rows, self._lattice) + REAL_GAIN:
                        moved = [*parts[:j], found.dist, *parts[j + 1 :]]
                        yield self.model.filled(self.model.values_of(moved, weights))

    def _heights(self, points: Array) -> Array:
        """The objective, in which a row that no component covers costs much, but not everything."""
        parts = spans(len(points), 1 + BLOCK // (self.k * len(self._weights)))
        logs = (np.fmax(log_sum(self._log_joint(points[span]).swapaxes(0, 1)), -1e5) for span in parts)
        return np.concatenate([own @ self._weights for own in logs]) + self._rest(points)[0]

    @cached_property
    def _rest(self) -> Callable[[Array], Taylor]:
        """Truncation and the priors."""
        return self.likelihood.stacked(self._rows.window_terms(self._lattice))

    def step(self, points: Array) -> EMStep:
        if self._normal is None:
            return self._general_step(points)
        following, values, is_lost = self._normal.step(points)
        if is_lost is not None:
            following[is_lost], values[is_lost], _ = self._general_step(points[is_lost])
        return EMStep(following, values)

    def _general_step(self, points: Array) -> EMStep:
        weights, logs = shares(self._log_joint(points))
        weights *= self._weights
        values = logs @ self._weights
        if not self.by_formula:
            return (self._stacked_newton_step if self.stacked else self._newton_step)(points, weights, values)
        if self.stacked:
            following = self._stacked_maximum(weights)
        else:
            parts = [self._estimated(part, weights[:, j]) for j, part in enumerate(self._parts)]
            following = self._coordinates(parts, weights.sum(-1))
        # A rate of zero, or a probability of one, is as good as reached.
        return EMStep(np.clip(following, -self._ends, self._ends), values)

    @cached_property
    def _ends(self) -> Array:
        ranges: Any = self.likelihood.chart.holes.values()
        return np.array([40.0 if own.closed and own.high == 1 else np.inf for own in ranges])

    def _share(self, model: Flat, j: int, like: Likelihood | None = None) -> Likelihood:
        problem, part = Problem(share_of(model, j), self._sample), self._parts[j]
        summarised = self._exact and part.states_mean_logpdf() and part.support == self.model.support
        problem.statistics = part.sufficient_statistics() if summarised and not self._irregular.any() else ()
        return Likelihood(problem, like=like)

    @cached_property
    def _shares(self) -> list[Likelihood]:
        return [self._share(self.model, j, self.likelihood) for j in range(self.k)]

    @cached_property
    def component(self) -> Likelihood:
        """Of one of the `stacked` components, alone."""
        return self._share(flatten(Mixture(self._parts[:1])), 0)

    def _share_terms(self, share: Likelihood, weights: Array) -> list[Term]:
        if share.problem.statistics:
            rows = Rows(self.values, weights=weights)
            return summary_terms([statistic.of(rows) for statistic in share.problem.statistics], None, None)
        ends = np.cumsum([len(term.weights) for term in self._terms])[:-1]
        return [
            t._replace(weights=w, all_ones=False)
            for t, w in zip(self._terms, np.split(weights, ends, axis=-1), strict=True)
        ]

    def _stacked_newton_step(self, points: Array, weights: Array, values: Array) -> EMStep:
        """The M-step falls apart into a small problem for each component of each point, and a formula for weights."""
        lone, each = self.component, weights.reshape(-1, weights.shape[-1])

        def objective(trials: Array, which: Array) -> Taylor:
            return lone.stacked(self._share_terms(lone, each[which]))(trials)

        own = newton_step(objective, self._by_component(points), lone.chart.reach, self._problem.n)
        return EMStep(self._with_sticks(own, weights), values)

    def _newton_step(self, points: Array, weights: Array, values: Array) -> EMStep:
        """A generalised M-step. Truncation and priors enter its objective as they are."""
        parts = [share.stacked(self._share_terms(share, weights[:, j])) for j, share in enumerate(self._shares)]
        moving, fixed_values = ~self._irregular, []

        def objective(trials: Array, which: Array) -> Taylor:
            everywhere = points.copy()
            everywhere[np.ix_(which, moving)] = trials
            taylors: list[Any] = [part(everywhere) for part in (self._rest, *parts)]
            fixed_values.append(taylors[0][0])
            value, gradient, hessian = (np.sum(each, axis=0)[which] for each in zip(*taylors, strict=True))
            return value, gradient[:, moving], hessian[:, moving][..., moving]

        following = points.copy()
        following[:, moving] = newton_step(
            objective, points[:, moving], self.likelihood.chart.reach[moving], self._problem.n
        )
        return EMStep(self._moved_edges(following), values + fixed_values[0])


def sensible_optima(model: Flat, sample: Sample, only_best: bool = False) -> list[dict[str, Value]]:
    """The best peaks of the likelihood that are no spikes, from a search of some of the rows."""
    space = UnivariateSpace(model, search_sample(sample))
    cloud = space.cloud(1.0)
    points = [optimum.point for optimum in Multistart(space, cloud, own_rng()).run()[:1]]
    points = points if only_best or not points else with_rivals(space, cloud, points[0])
    return [space.likelihood.member(point).spelled(model.standard_spelling) for point in points]


def _starts_by_em(model: Flat, points: Points) -> Iterator[tuple[Value, ...]]:
    """A search gives better starts than any formula."""
    yield from (tuple(values.values()) for values in sensible_optima(model, Sample(points.rows), only_best=True))


def flat_with_starts(model: Family) -> Family:
    """The same model as one family of scalar parameters, which the engine can fit afresh."""
    return flatten(model, _starts_by_em) if isinstance(model, Mixture) else model
