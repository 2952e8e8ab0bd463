"""EM for a Normal or a t, finished by Newton's method where that is cheap or EM is slow."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from estimand.data.matrix import Names, column_label
from estimand.engine.em import Climbers, EMStep
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.methods.vectors.derivatives import MOST_PARAMETERS, Coordinates
from estimand.methods.vectors.problem import EllipticalProblem, Member, PriorTerms, Scores, shaped
from estimand.model.holes import count_params
from estimand.numerics.linalg import Factor, SingularError
from estimand.numerics.newton import maximise
from estimand.numerics.types import Array
from estimand.progress import progress
from estimand.results.table_fit import TableSolution

# Beyond this a t cannot be told from a Normal.
MOST_DF = 1e6
_LEAST_DF = 1e-2
# A corner of its prior pins df to within this share of it.
_SAME_DF = 1e-10
# Distances left to go, in standard errors.
_NEAR, _ARRIVED = 0.1, 1e-5
# Newton's method is cheap while rows times the square of the number of parameters is below this.
_CHEAP = 3e7
_CYCLES = 300
_NOT_CONVERGED = "EM did not converge; the rows may be too few, or too incomplete, for this many columns"
# A spread this far below the column's own has closed in on tied values.
COLLAPSED = 1e-9
# Coordinates are no longer well whitened at a member this far from their anchor.
_DRIFTED = 1.0
# Relative changes in df: a bracket that has closed, and a last step without a prior, which is nearly exact, or with.
_CLOSED, _LAST_STEP, _LAST_STEP_WITH_PRIOR = 1e-12, 1e-4, 1e-9
# With fewer parameters, solving for Newton's step costs little.
_FEW_PARAMETERS = 200
# After so many cycles EM is slow enough to try Newton's method: where that is cheap, and where it is not.
_SLOW, _VERY_SLOW = 8, 30


class EllipticalSolution(TableSolution):
    """`value` includes the log priors. A `pinned` df is at an end of its range, or at a corner of its prior."""

    pinned = False

    def __init__(self, problem: EllipticalProblem, member: Member, value: float, pinned: bool = False) -> None:
        self.problem, self._member, self.value, self.pinned = problem, member, value, pinned
        self.model, self.n = problem.model, problem.data.n

    @property
    def member(self) -> Member:
        return self._member

    @functools.cached_property
    def objective(self) -> Coordinates:
        return Coordinates(self.problem, self.member, self.problem.df is None and not self.pinned)

    @functools.cached_property
    def point(self) -> Array:  # type: ignore[override]
        return self.objective.coordinates(self.member)

    @functools.cached_property
    def dist(self) -> Any:
        return self.problem.dist(self.member)

    @functools.cached_property
    def loglik(self) -> float:  # type: ignore[override]
        return float(self.value - self.problem.prior_terms(self.member).value)


def singular(names: Names, index: int, constant: bool) -> NoEstimateError:
    why = "is constant" if constant else "is a linear combination of the others"
    return NoEstimateError(
        f"the covariance is singular, because {column_label(names, index)} {why}; "
        "remove that column, or give the matrix a Wishart prior"
    )


def df_range(problem: EllipticalProblem) -> tuple[float, float]:
    allowed = problem.df_prior and problem.df_prior.constraint
    least, most = (allowed.low, allowed.high) if allowed else (0.0, MOST_DF)
    return max(least * (1 + 1e-12), min(_LEAST_DF, most / 10)), min(most * (1 - 1e-12), 1e15)


def _best_df(problem: EllipticalProblem, scores: list[Scores], df: float) -> tuple[float, bool]:
    """The best df for these distances, and whether it is pinned. Newton's method on 1 / df, inside a bracket."""
    ends = least, most = df_range(problem)
    df, (below, above) = min(max(df, least), most), (0.0, np.inf)
    for _ in range(200):
        slope, curvature = problem.df_slopes(scores, df)
        below, above = (df, above) if slope > 0 else (below, df)
        if df == ends[int(slope > 0)] or above < below * (1 + _CLOSED):
            return df, True
        curvature += 2 * slope / df
        ratio = 1 + slope / (df * curvature) if curvature < 0 else 0.1 if slope > 0 else 10.0
        if curvature < 0 and abs(ratio - 1) < _LAST_STEP and least < df / ratio < most and problem.df_prior is None:
            return df / ratio, False
        if curvature < 0 and abs(ratio - 1) < _LAST_STEP_WITH_PRIOR:
            return df, False
        df = min(max(df / min(ratio, 4.0), least), most) if ratio > 0 else most
        if not below < df < above:
            df = np.sqrt(below * above)
    raise EstimationError("the search for df did not converge")


def _expected(scores: Scores, df: float, factor: Factor) -> tuple[float, Array, Array]:
    """A batch's weight, sum and sum of products, all whitened, with what its gaps are expected to add."""
    batch, white, pull = scores.batch, scores.filled.deviations, scores.pull(df)
    rooted = white * np.sqrt(pull)
    products = np.dot(rooted, rooted.T)
    if scores.filled.spread is not None:
        spread = batch.gaps.summed(scores.filled.spread, batch.weights, len(white))
        products += factor.whitener @ spread @ factor.whitener.T
    elif batch.gaps.patterns.size:
        products += np.diag(batch.gaps.by_pattern(batch.weights) @ ~batch.masks())
    return pull.sum(), white @ pull, products


def _best_matrix(problem: EllipticalProblem, products: Array, weight: float, priors: PriorTerms) -> Array:
    products = shaped(products + priors.products, problem.structure)
    if problem.matrix_prior is None:
        # Dividing by the weight rather than by n has the same fixed point, and gets there much sooner.
        return products / weight
    count = problem.data.n + priors.count
    if problem.matrix_name == "precision":
        if count <= 0:
            raise NoEstimateError("the posterior of the precision has no mode; give its Wishart prior a larger df")
        return products / count
    # count * M + M @ pressure @ M = products, which separates along these axes.
    try:
        pressure = Factor.of(shaped(priors.pressure, problem.structure))
    except SingularError:
        raise EstimationError("EM failed, since the Wishart prior's scale is so far from that of the rows") from None
    sizes, axes = np.linalg.eigh(pressure.root.T @ products @ pressure.root)
    root = np.sqrt(count * count + 4 * np.maximum(sizes, 0.0))
    axes = pressure.whitener.T @ axes
    return shaped(axes * (2 * sizes / (root + count) if count > 0 else (root - count) / 2) @ axes.T, problem.structure)


def step(problem: EllipticalProblem, member: Member) -> tuple[EllipticalSolution, Member]:
    """`member` with its best df and its value, and the member that one step of EM leads to."""
    scores, (centre, factor, df), pinned = problem.scores(member), member, False
    if not all(np.isfinite(own.squared.sum()) for own in scores):
        raise DataError("some values are so remote that their squares overflow; remove them")
    if problem.df is None:
        df, pinned = _best_df(problem, scores, df)
    member = member._replace(df=df)
    priors = problem.prior_terms(member)
    parts = problem.each(lambda index: (scores[index].loglik(df), *_expected(scores[index], df, factor)))
    loglik, weight, total, products = (functools.reduce(np.add, part) for part in zip(*parts, strict=True))
    if problem.centre is None:
        move = total / weight
        if problem.centre_prior is not None:
            stiffness = weight * np.eye(problem.width) + priors.stiffness
            move = np.linalg.solve(stiffness, total + priors.pull)
        centre = centre + factor.root @ move
        cross = np.outer(move, total - weight / 2 * move)
        products = products - cross - cross.T
    if problem.factor is None:
        factor = _grown(problem, factor, _best_matrix(problem, products, weight, priors))
    return EllipticalSolution(problem, member, loglik + priors.value, pinned), Member(centre, factor, df)


def _grown(problem: EllipticalProblem, factor: Factor, change: Array) -> Factor:
    try:
        factor = Factor(factor.root @ Factor.of(change).root).checked()
        shrunk = factor.sd / problem.data.scale
        if shrunk.min() < COLLAPSED and problem.matrix_prior is None:
            raise SingularError(int(shrunk.argmin()))
    except SingularError as error:
        raise _collapse(problem, error.index) from None
    return factor


def _collapse(problem: EllipticalProblem, index: int) -> NoEstimateError:
    return NoEstimateError(
        f"the {problem.matrix_name} becomes singular and the likelihood grows without limit: in too many of the rows, "
        f"{column_label(problem.names, index)} is constant or a linear combination of the others; "
        f"remove that column{' or' if problem.df == np.inf else ', hold df at a larger value, or'} add rows"
    )


class _EllipticalSpace:
    """The centre and the matrix, whitened by an anchor, one point at a time. Each step finds the best df anew."""

    def __init__(self, problem: EllipticalProblem, anchor: Member) -> None:
        self._problem, self._coordinates = problem, Coordinates(problem, anchor)
        self.origin, self._df = np.zeros((1, self._coordinates.size)), anchor.df
        # By the bytes of their points: the members that steps have led to, and what was found at each step's start.
        self._members, self._found = {self.origin.tobytes(): anchor}, dict[bytes, EllipticalSolution]()
        # Why the latest point that had no step had none.
        self.error: Exception = EstimationError(_NOT_CONVERGED)

    def found_at(self, points: Array) -> EllipticalSolution:
        """For one of the points that have been stepped from since this was last asked."""
        found, self._found = self._found, {}
        self._members = dict([*self._members.items()][-2:])
        return found[points.tobytes()]

    def _member(self, points: Array) -> Member:
        if (known := self._members.get(points.tobytes())) is not None:
            return known
        centre, factor, _ = self._coordinates.member(points[0])
        return Member(centre, factor.checked(), self._df)

    def step(self, points: Array) -> EMStep:
        try:
            if np.isfinite(points.sum()):
                here, following = step(self._problem, self._member(points))
                moved, self._df = self._coordinates.coordinates(following)[None], following.df
                self._found[points.tobytes()], self._members[moved.tobytes()] = here, following
                return EMStep(moved, np.array([here.value]))
        except (EstimationError, DataError) as error:
            self.error = error
        except SingularError as error:
            self.error = _collapse(self._problem, error.index)
        return EMStep(np.full(points.shape, np.nan), np.full(1, np.nan))


def _cycles(problem: EllipticalProblem, member: Member) -> Iterator[tuple[EllipticalSolution, float]]:
    """Where each cycle of accelerated EM ends, and how far the maximum then is, in standard errors."""
    while True:
        space = _EllipticalSpace(problem, member)
        climbers = Climbers(space, space.origin)
        while np.abs(climbers.points).max(initial=0.0) < _DRIFTED:
            if not (climbers.cycle(-np.inf) and len(climbers.points)):
                raise space.error
            best = space.found_at(climbers.points)
            yield best, climbers.distances[0] * np.sqrt(max(problem.data.n, problem.data.rows))
        member = best.member


def _polished(problem: EllipticalProblem, near: EllipticalSolution) -> EllipticalSolution | None:
    around = near.objective
    peak = maximise(around.taylor, near.point, size=problem.data.n, reach=np.ones(around.size), max_iterations=30)
    if not peak.converged:
        return None
    member = around.member(peak.point)
    if problem.df is None and near.pinned:
        if abs(_best_df(problem, problem.scores(member), member.df)[0] / member.df - 1) > _SAME_DF:
            return None
    elif problem.df is None and problem.df_prior is None and member.df > MOST_DF:
        return EllipticalSolution(problem, member._replace(df=MOST_DF), peak.value, pinned=True)
    return EllipticalSolution(problem, member, peak.value, near.pinned)


def climb(problem: EllipticalProblem, member: Member) -> EllipticalSolution:
    """The maximum that EM reaches from `member`. Call it with floating-point warnings silenced."""
    size = count_params(problem.model, problem.width) - ("df" in problem.model.holes)
    cheap = problem.data.rows * size * size < _CHEAP and size < _FEW_PARAMETERS
    next_try = 0
    # A first step brings in the correlations, which a start may lack and an anchor needs.
    cycles = _cycles(problem, step(problem, member)[1] if problem.structure == "full" else member)
    with progress(None, "EM") as advance:
        for cycle, (best, distance) in zip(range(1, _CYCLES + 1), cycles, strict=False):
            advance(1)
            # Nearly collinear columns leave rounding noise in every step.
            noise = 1e-15 * best.member.factor.inflation * np.sqrt(problem.data.n)
            arrived = distance < max(_ARRIVED, min(noise, 1e-3))
            worthwhile = (cheap and (distance < _NEAR or cycle > _SLOW)) or (
                cycle > _VERY_SLOW and size <= MOST_PARAMETERS
            )
            if worthwhile and (arrived or cycle >= next_try):
                if (polished := _polished(problem, best)) is not None:
                    best, arrived = polished, True
                elif arrived and not best.pinned:
                    raise NoEstimateError("the likelihood is level in some direction, so the rows do not fix the fit")
                next_try = 2 * cycle
            if arrived:
                if problem.df is None and problem.df_prior is None and best.member.df <= _LEAST_DF:
                    raise NoEstimateError("the likelihood keeps growing as df falls to zero; hold df at a value")
                return best
    raise EstimationError(_NOT_CONVERGED)


def starts(problem: EllipticalProblem) -> list[Member]:
    """Each column's own centre and spread. A prior that disagrees with the rows can hold a second maximum."""
    data, df = problem.data, problem.df or 4.0
    middle, variance = data.moments() if df == np.inf else (np.zeros(problem.width), data.scale**2)
    centres = [middle if problem.centre is None else problem.centre]
    if problem.centre_prior is not None:
        centres.append(problem.centre_prior.mean - data.origin)

    def factor(centre: Array) -> Factor:
        spread = np.where(variance > 0, variance, data.scale**2) + (centre - middle) ** 2
        return problem.factor or Factor(np.sqrt(shaped(np.diag(spread), problem.structure)))

    return [Member(centre, factor(centre), df) for centre in centres]
