"""Solve a stack of groups at once, by the same starts and rules as `solve`.

Any group that is out of the ordinary is left out of the answer, for `solve` itself to fit or explain.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.engine.checks import is_censored_outside, known_bounds, widest_angle
from estimand.engine.likelihood import Likelihood, Problem, log_likelihood
from estimand.engine.refit import pick, pick_terms
from estimand.engine.solve import AT_LIMIT, FEW_ROWS, NEAR_LIMIT, has_formula, slack_for_limit
from estimand.engine.stacked_points import StackedPoints, over_groups
from estimand.engine.starts import from_declared
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.limit import Limit
from estimand.families.placed import Placed
from estimand.model.holes import with_values
from estimand.numerics.newton import covariance, maximise_many
from estimand.numerics.solution import Objective, Taylor
from estimand.numerics.types import Array, Value

# An unfinished search that is this close to a limit, and no higher than it, was on its way there.
_HEADING_TO_LIMIT = 1e-3
# The largest standard error to trust: of a shape or a logarithm, or of a place in units of the range of the values.
_LARGEST_STDERR = 10.0


class Solutions(NamedTuple):
    """A stack of solutions: the fits of the groups numbered `which`. `model` is the one asked for, or its `limit`."""

    which: Array
    model: Family
    params: dict[str, Array]
    cov: Array
    loglik: Array
    height: Array  # with any log prior
    limit: Limit | None = None
    # Where `params` are not at the peak of `model`'s posterior, as after pooling, the parameters that are.
    peaks: dict[str, Array] | None = None

    @classmethod
    def stacked(cls, parts: Sequence["Solutions"]) -> "Solutions":
        """Of one model, in one stack."""
        params = {name: np.concatenate([own.params[name] for own in parts]) for name in parts[0].params}
        which, cov, loglik, height = map(
            np.concatenate, zip(*((p.which, p.cov, p.loglik, p.height) for p in parts), strict=True)
        )
        return cls(which, parts[0].model, params, cov, loglik, height, parts[0].limit)

    @classmethod
    def of(cls, index: int, fit: Any) -> "Solutions":
        """From a group that was fitted alone."""
        solution = fit.solution
        is_placed = isinstance(solution.dist, Placed)
        model, dist = (fit.model, fit.dist) if is_placed else (solution.problem.model, solution.dist)
        params = {name: np.array([dist.given[name]]) for name in model.holes}
        scores = np.array([[fit.loglik], [solution.value]])
        return cls(np.array([index]), model, params, fit.cov[None], scores[0], scores[1], solution.family_limit)

    def among(self, which: Array) -> "Solutions":
        """Numbered as in the whole, of which `which` was the part that was solved."""
        return self._replace(which=which[self.which])

    def take(self, chosen: Array) -> "Solutions":
        params, peaks = (own and {name: own[name][chosen] for name in own} for own in (self.params, self.peaks))
        which, cov, loglik, height = (part[chosen] for part in (self.which, self.cov, self.loglik, self.height))
        return Solutions(which, self.model, params or {}, cov, loglik, height, self.limit, peaks)


class _Ends(NamedTuple):
    """Where searches ended. A group has one for each start that it tried."""

    group: Array
    points: Array
    values: Array
    hessians: Array
    converged: Array


def supported(model: Family, rows: Rows, resolution: float | None) -> Array:
    """The rows that would certainly pass the check on support."""
    inside = _within_bounds(model, rows, resolution)
    if model.circular:
        inside &= np.maximum(rows.x, -rows.high) <= widest_angle(model, rows)
    return inside if rows.upper is None else inside & ~is_censored_outside(rows.x, rows.upper, model.support)


def _within_bounds(model: Family, rows: Rows, resolution: float | None) -> Array:
    low, high = known_bounds(model, rows.held)
    if resolution is not None and not model.support.whole:
        return (rows.high + resolution / 2 > low) & (rows.x - resolution / 2 < high)
    inside = (rows.high > low) & (rows.x < high)
    if model.support.closed:
        inside |= (model.support.whole | (rows.x == rows.high)) & ((rows.high == low) | (rows.x == high))
    return inside & (np.rint(rows.x) == rows.x) & (resolution in (None, 1)) if model.support.whole else inside


def _ordinary(model: Family, rows: Rows, resolution: float | None) -> Array:
    needs_spread = len(model.holes) > 1 and not (model.priors or model.support.whole)
    spread: Value = not needs_spread or rows.x.max(1) > rows.high.min(1)
    return supported(model, rows, resolution).all(1) & spread


def _within(x: Array, support: Constraint) -> Array:
    """Values to start from, moved inside the support where censoring or rounding put them outside."""
    low, high = support.low - support.whole, support.high + support.whole
    if low < x.min() and x.max() < high:
        return x
    inside = np.where((x > low) & (x < high), x, np.nan)
    least, greatest = (end.reduce(inside, 1, keepdims=True) for end in (np.fmin, np.fmax))
    return np.clip(x, (low + least) / 2, (high + greatest) / 2)


def _of_stack(statistic: Any, rows: Rows, may_be_constant: bool) -> Any:
    """A constant group has the statistic of its one value, since a mean of several is off by a rounding."""
    summary = statistic.of(rows)
    if not (may_be_constant and (constant := np.all(rows.x == rows.x[:, :1], axis=1, keepdims=True)).any()):
        return summary
    pairs = zip(statistic.of(Rows(rows.x[:, :1]))[1:], summary[1:], strict=True)
    return statistic.wrap(summary[0], *(np.where(constant, single, own) for single, own in pairs))


def _covariances(hessians: Array) -> Array:
    """With the groups last, and not finite where singular. At a peak, Gauss-Jordan elimination needs no pivoting."""
    inverse = np.negative(hessians.transpose(1, 2, 0), order="C")
    for index in range(len(inverse)):
        factors = inverse[:, index].copy()
        inverse[:, index], inverse[index, index] = 0.0, 1.0
        row = inverse[index] / factors[index]
        inverse -= factors[:, None] * row
        inverse[index] = row
    return inverse


def solve_stack(model: Family, rows: Rows, resolution: float | None) -> list[Solutions]:
    """Call it with floating-point warnings silenced."""
    which = np.flatnonzero(_ordinary(model, rows, resolution))
    # Each group rounds its intervals on a grid of its own.
    if not len(which) or (resolution and not model.support.whole and (rows.window or rows.upper is not None)):
        return []
    found = _Stack(model, rows if len(which) == len(rows.x) else pick(rows, which), resolution).solve()
    return [part.among(which) for part in found if len(part.which)]


def solve_summaries(model: Family, summaries: list[Any], which: Array, window: Any = None) -> list[Solutions]:
    """The groups numbered `which`, from statistics that have a number for each group and settle the likelihood."""
    if not (len(which) and model.holes) or model.limits or any(p.irregular for p in model.declared.values()):
        return []
    own = [type(summary)(*(values[which, None] for values in summary)) for summary in summaries]
    # Only the form of these rows matters, and their weight.
    x = np.full((len(which), 1), np.clip(0.5, *(window or (-np.inf, np.inf))))
    found = _Stack(model, Rows(x, weights=own[0].n, window=window), None, own).solve()
    return [part.among(which) for part in found if len(part.which)]


def stacked_likelihood(model: Family, rows: Rows, resolution: float | None) -> tuple[Likelihood, Objective]:
    """That of the first data set, which has the coordinates of them all, and theirs at a point for each."""
    stack = _Stack(model, rows, resolution)
    return stack.likelihood, stack.likelihood.stacked(stack.terms)


def stacked_without_priors(model: Family, rows: Rows, resolution: float | None) -> Objective:
    """The likelihoods alone, in the coordinates of the parameters that have the priors."""
    stack = _Stack(model.replace(**dict.fromkeys(model.priors)), rows, resolution)
    with_priors = Likelihood(Problem(model, stack.problem.sample, summarised=False))
    return Likelihood(stack.problem, like=with_priors).stacked(stack.terms)


class _Stack:
    def __init__(self, model: Family, rows: Rows, resolution: float | None, summaries: Any = None) -> None:
        self.model, self.rows, self.all = model, rows, np.arange(len(rows.x))
        # The first group's problem has the form of them all.
        self.problem = problem = Problem(model, Sample(pick(rows, 0), resolution))
        self.n = np.broadcast_to(rows.frequencies.sum(-1), len(self.all))
        self.summaries = summaries or [
            _of_stack(statistic, rows, len(model.holes) == 1) for statistic in problem.statistics
        ]
        self.terms = problem.stacked_terms(rows, self.summaries)
        self.typical = {name: StackedPoints(values, rows.weights).mean for name, values in rows.held.items()}
        self.likelihood = Likelihood(problem)
        self._limits = [limit for limit in model.limits if limit.applies_to(model)]

    def solve(self) -> list[Solutions]:
        if not self.model.holes:
            loglik = log_likelihood(self.model, self.rows, self.problem.lattice)[:, 0]
            solved = Solutions(self.all, self.model, {}, np.zeros((len(loglik), 0, 0)), loglik, loglik)
            return [solved.take(np.isfinite(loglik))]
        if has_formula(self.problem):
            return [self._by_formula()]
        return [] if self.problem.irregular or (self.model.circular and not self.summaries) else self._by_search()

    def _held(self, which: Array) -> dict[str, Value]:
        return self.model.held | {name: values[which] for name, values in self.typical.items()}

    def _by_formula(self) -> Solutions:
        model, irregular = self.model, self.problem.irregular
        member = from_declared(model, model.from_statistics(*self.summaries))
        likelihood = Likelihood(self.problem, {name: getattr(member, name) for name in irregular})
        points = likelihood.points_of(member, len(self.all))
        if likelihood.size:
            values, _, hessians = likelihood.stacked(self.terms)(points)
        else:
            values = log_likelihood(member, self.rows, self.problem.lattice)[:, 0]
            hessians = np.zeros((len(points), 0, 0))
        solved = self._solutions(likelihood, member, self.all, points, values, hessians)
        errors = over_groups(lambda part: self._irregular_stderr(member, part), self.all) if irregular else ()
        for name in irregular:
            solved.cov[:, model.holes.index(name), model.holes.index(name)] = np.nan
        for part, stderr in errors:
            for index in map(model.holes.index, irregular):
                solved.cov[part, index, index] = stderr[:, 0] ** 2
        return self._sound(solved)

    def _irregular_stderr(self, member: Family, which: Array) -> Value:
        own = {name: value[which] if np.ndim(value) else value for name, value in member.given.items()}
        stderr = member.unchecked(own).irregular_stderr(self.n[which, None])
        return stderr if np.ndim(stderr) else np.full((len(which), 1), np.nan)

    def _solutions(
        self, likelihood: Likelihood, member: Family, which: Array, points: Array, heights: Array, hessians: Array
    ) -> Solutions:
        model, size, shape = self.model, likelihood.size, (len(which), 1)
        spelled = member.spelled(model.spelling)
        params = {name: np.array(np.broadcast_to(spelled[name], shape)[:, 0]) for name in model.holes}
        held = (likelihood.held | self._held(which)).values()
        slopes = likelihood.programs.jacobian.bind(*held)(list(points.T[..., None]))
        jacobian = np.array([np.broadcast_to(slope, shape) for slope in slopes]).reshape(size, size, len(which))
        regular = np.array([model.holes.index(name) for name in likelihood.programs.estimated], int)
        cov = np.zeros((len(which), len(params), len(params)))
        # With the groups last, this is several times faster than a stack of small products.
        half = np.einsum("ijg,jkg->ikg", jacobian, _covariances(hessians))
        cov[:, regular[:, None], regular] = np.einsum("ikg,lkg->gil", half, jacobian)
        log_prior = sum(prior.logpdf(params[name]) for name, prior in self.problem.priors.items())
        return Solutions(which, model, params, cov, heights - log_prior, heights)

    def _sound(self, solved: Solutions) -> Solutions:
        good = np.isfinite(solved.loglik) & (np.diagonal(solved.cov, 0, 1, 2) > 0).all(1)
        for name, values in solved.params.items():
            allowed = self.model.spelling.constraints[name]
            good &= (values > allowed.low) & (values < allowed.high)
        return solved.take(good & np.isfinite(solved.cov).all((1, 2)))

    def _starts(self, which: Array) -> list[Array]:
        model, rows = with_values(self.model, self._held(which)), self.rows
        if self.summaries:
            own = ([value[which] if np.ndim(value) else value for value in s] for s in self.summaries)
            guesses: Any = [
                model.from_statistics(*(s.wrap(*v) for s, v in zip(self.problem.statistics, own, strict=True)))
            ]
        else:
            rows = rows if len(which) == len(self.all) else pick(rows, which)
            points = StackedPoints(_within(rows.representatives(), model.support), rows.weights)
            points.are_complete = self.problem.sample.plain and rows.window is None
            guesses = model.starting_values(points)
        starts = [from_declared(model, guess) for guess in guesses]
        if starts and (priors := self.problem.priors):
            medians = {name: prior.quantile(0.5) for name, prior in priors.items()}
            starts.insert(1, model.filled(starts[0].spelled(model.spelling) | medians))
        return [self.likelihood.points_of(start, len(which)) for start in starts]

    def _distances(self, limits: Sequence[Limit], points: Array, groups: Array) -> Array:
        """From each point to the nearest of these limits."""

        def nearest(part: Array) -> Array:
            members = self.likelihood.programs.member(points[part].T[..., None], self._held(groups[part]))
            return np.ravel(reduce(np.fmin, (limit.distance(members) for limit in limits)))

        found = np.full(len(points), np.nan)
        for part, own in over_groups(nearest, np.arange(len(points))):
            found[part] = own
        return found

    def _climb(self, which: Array, starts: Array) -> _Ends:
        likelihood, everyone = self.likelihood, np.zeros((len(self.all), self.likelihood.size))
        bound, evaluate = self.all, self._evaluate

        def objective(points: Array, active: Array) -> Taylor:
            nonlocal bound, evaluate
            groups = which[active]
            # Dropping the finished groups costs about as much as one more step with them.
            if 2 * len(groups) < len(bound):
                bound, evaluate = groups, likelihood.stacked(pick_terms(self.terms, groups))
            everyone[groups] = points
            places = np.searchsorted(bound, groups)
            value, gradient, hessian = evaluate(everyone[bound])
            return value[places], gradient[places], hessian[places]

        def is_at_limit(points: Array, active: Array) -> Array:
            return self._distances(self._limits, points, which[active]) < AT_LIMIT

        size, stop = float(np.median(self.n)), is_at_limit if self._limits else None
        found = maximise_many(objective, starts, size=size, reach=likelihood.chart.reach, stop=stop)
        return _Ends(which, *found)

    def _search(self) -> _Ends | None:
        problem, model = self.problem, self.model
        unusual = not problem.sample.plain or self.rows.window or len(model.holes) < len(model.spelling.constraints)
        thorough = (self.n <= FEW_ROWS) | bool(model.multimodal or problem.priors or unusual)
        guesses = over_groups(self._starts, self.all)
        self._evaluate, rounds = self.likelihood.stacked(self.terms), []
        wanted = np.ones(len(self.all), bool)
        for rank in range(max((len(starts) for _, starts in guesses), default=0)):
            points, offered = np.zeros((len(self.all), self.likelihood.size)), np.zeros(len(self.all), bool)
            for part, starts in guesses:
                if rank < len(starts):
                    repeats = [np.all(starts[rank] == earlier, axis=1) for earlier in starts[:rank]]
                    points[part], offered[part] = starts[rank], ~np.any(repeats, axis=0)
            if len(which := np.flatnonzero(wanted & offered)):
                points = np.where(np.isfinite(points), points, 0.0)[which]
                rounds.append(ends := self._climb(which, points))
                # A short group tries the limit on the side of each start too, wherever its search went.
                unclimbed = _Ends(which, points, np.full(len(which), -1e300), ends.hessians, np.zeros(len(which), bool))
                rounds.append(_Ends(*(part[self.n[which] <= FEW_ROWS] for part in unclimbed)))
            wanted &= thorough
        return _Ends(*map(np.concatenate, zip(*rounds, strict=True))) if rounds else None

    def _member(self, ends: _Ends, which: Array) -> Family:
        return self.likelihood.programs.member(ends.points[which].T[..., None], self._held(ends.group[which]))

    def _are_regular(self, ends: _Ends) -> Array:
        """Whether each search finished at a member that the family does not call degenerate."""
        regular = ends.converged.copy()
        if type(self.model).why_degenerate is not Family.why_degenerate and len(which := np.flatnonzero(regular)):
            members = self._member(ends, which)
            given = members.given
            columns = {name: value.ravel().tolist() for name, value in given.items() if np.ndim(value)}
            rows = (given | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
            regular[which] = [not members.unchecked(row, members.spelling).why_degenerate() for row in rows]
        return regular

    def _limiting_models(self, limit: Limit, ends: _Ends, which: Array) -> list[tuple[Array, Family]]:
        """The models that these searches tend to, each with the numbers of its own."""

        def model_for(part: Array) -> Family:
            return limit.model_for(self.model, self._member(ends, part))

        side = np.broadcast_to(limit.side(self._member(ends, which)), (len(which), 1))[:, 0]
        return over_groups(model_for, which[side]) + over_groups(model_for, which[~side])

    def _by_search(self) -> list[Solutions]:
        if (ends := self._search()) is None:
            return []
        values = np.where(np.isfinite(ends.values), ends.values, -np.inf)
        regular = self._are_regular(ends)
        # The highest peak of each group, where a finished search wins a near tie.
        order = np.lexsort((-(values + 1e-6 * regular), ends.group))
        best = order[np.diff(ends.group[order], prepend=-1) > 0]
        at_limits, open_to_own = self._at_limits(ends._replace(values=values, converged=regular), best)
        best = best[regular[best] & open_to_own[ends.group[best]]]
        best = best[self._are_sharp(ends.group[best], ends.hessians[best])]
        if not len(best):
            return at_limits
        found = (part[best] for part in ends[:4])
        return [self._sound(self._solutions(self.likelihood, self._member(ends, best), *found)), *at_limits]

    def _are_sharp(self, which: Array, hessians: Array) -> Array:
        """Far along a level ridge, rounding can pass for a peak. Its standard errors give it away."""
        span = np.inf if self.summaries and not self.rows.window else np.ptp(self.rows.representatives()[which], axis=1)
        units = np.where(np.isfinite(self.likelihood.chart.reach), 1.0, np.reshape(span, (-1, 1)))
        return np.all(np.diagonal(covariance(hessians), 0, 1, 2) < (_LARGEST_STDERR * units) ** 2, axis=1)

    def _at_limits(self, ends: _Ends, best: Array) -> tuple[list[Solutions], Array]:
        """The groups whose best fit is a limit, and a mask of those that are known to beat every limit."""
        count = len(self.all)
        bar, finished, nearest = np.full(count, np.inf), np.zeros(count, bool), np.full(count, np.inf)
        bar[ends.group[best]], finished[ends.group[best]] = ends.values[best], ends.converged[best]
        known, winner, found = np.ones(count, bool), np.full(count, -1), list[Solutions]()
        for limit in self._limits:
            distance = self._distances([limit], ends.points, ends.group)
            from_best = np.full(count, np.inf)
            from_best[ends.group[best]] = distance[best]
            nearest = np.fmin(nearest, from_best)
            worth_it = ~(distance >= NEAR_LIMIT) | (~finished | (self.n <= FEW_ROWS))[ends.group]
            near = np.flatnonzero(worth_it & np.isfinite(ends.values))
            answered = np.zeros(len(ends.group), bool)
            for part, target in self._limiting_models(limit, ends, near):
                for solved in self._solve_limit(limit, target, np.unique(ends.group[part])):
                    groups = solved.which
                    answered[part] |= np.isin(ends.group[part], groups)
                    slack = slack_for_limit(from_best[groups]) * (winner[groups] < 0)
                    wins = solved.height >= bar[groups] - slack
                    winner[groups[wins]], bar[groups[wins]] = len(found), solved.height[wins]
                    found.append(solved._replace(limit=limit))
            known[ends.group[near[~answered[near]]]] = False
        trusted = known & (finished | (nearest < _HEADING_TO_LIMIT))
        chosen = [part.take((trusted & (winner == index))[part.which]) for index, part in enumerate(found)]
        # A search that stalls at a limit inside the family is tried again beyond it, which `solve` does.
        return [part for part in chosen if part.limit and part.limit.beyond is None], known & (winner < 0)

    def _solve_limit(self, limit: Limit, target: Family, which: Array) -> list[Solutions]:
        rows = pick(self.rows, which)
        rows = replace(rows, held={limit.carries[name]: values for name, values in rows.held.items()})
        found = solve_stack(target, rows, self.problem.sample.resolution)
        return [solved.among(which) for solved in found]
