"""Find the maximum by accelerated EM, and finish by Newton's method where that is cheap or EM is slow."""

import functools
from copy import copy
from typing import NamedTuple

import numpy as np

from estimand.data.matrix import Names, column_label
from estimand.errors import DataError, EstimationError, NoEstimateError
from estimand.methods.vectors.derivatives import MOST_PARAMETERS, Coordinates
from estimand.methods.vectors.problem import Member, PriorTerms, Problem, Scores, shaped
from estimand.numerics.linalg import Factor, SingularError
from estimand.numerics.newton import maximise
from estimand.numerics.squarem import squarem
from estimand.numerics.types import Array
from estimand.progress import progress

# Beyond this a t cannot be told from a Normal.
MOST_DF = 1e6
_LEAST_DF = 1e-2
# Distances left to go, in standard errors.
_NEAR, _ARRIVED = 0.1, 1e-5
# Newton's method is cheap while rows times the square of the number of parameters is below this.
_CHEAP = 3e7
_CYCLES = 200
# A spread this far below the column's own has closed in on tied values.
_COLLAPSED = 1e-9
# With fewer rows than this for each column, a t's likelihood can have a second maximum at a small df.
_FEW_ROWS = 15


class Solution(NamedTuple):
    """`value` includes the log priors. A `pinned` df is at an end of its range, or at a corner of its prior."""

    member: Member
    value: float
    pinned: bool


def singular(names: Names, index: int, constant: bool) -> NoEstimateError:
    why = "is constant" if constant else "is a linear combination of the others"
    return NoEstimateError(
        f"the covariance is singular, because {column_label(names, index)} {why}; "
        "remove that column, or give the matrix a Wishart prior"
    )


def df_range(problem: Problem) -> tuple[float, float]:
    allowed = problem.df_prior and problem.df_prior.constraint
    least, most = (allowed.low, allowed.high) if allowed else (0.0, MOST_DF)
    return max(least * (1 + 1e-12), min(_LEAST_DF, most / 10)), min(most * (1 - 1e-12), 1e15)


def _best_df(problem: Problem, scores: list[Scores], df: float) -> tuple[float, bool]:
    """The best df for these distances, and whether it is pinned. Newton's method on 1 / df, inside a bracket."""
    ends = least, most = df_range(problem)
    df, (below, above) = min(max(df, least), most), (0.0, np.inf)
    for _ in range(200):
        slope, curvature = problem.df_slopes(scores, df)
        below, above = (df, above) if slope > 0 else (below, df)
        if df == ends[int(slope > 0)] or above < below * (1 + 1e-12):
            return df, True
        curvature += 2 * slope / df
        ratio = 1 + slope / (df * curvature) if curvature < 0 else 0.1 if slope > 0 else 10.0
        if curvature < 0 and abs(ratio - 1) < 1e-4 and least < df / ratio < most and problem.df_prior is None:
            return df / ratio, False
        if curvature < 0 and abs(ratio - 1) < 1e-9:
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


def _best_matrix(problem: Problem, products: Array, weight: float, priors: PriorTerms) -> Array:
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
    pressure = Factor.of(shaped(priors.pressure, problem.structure))
    sizes, axes = np.linalg.eigh(pressure.root.T @ products @ pressure.root)
    root = np.sqrt(count * count + 4 * np.maximum(sizes, 0.0))
    axes = pressure.whitener.T @ axes
    return shaped(axes * (2 * sizes / (root + count) if count > 0 else (root - count) / 2) @ axes.T, problem.structure)


def step(problem: Problem, member: Member) -> tuple[Solution, Member]:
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
    return Solution(member, loglik + priors.value, pinned), Member(centre, factor, df)


def _grown(problem: Problem, factor: Factor, change: Array) -> Factor:
    try:
        factor = Factor(factor.root @ Factor.of(change).root).checked()
        shrunk = factor.sd / problem.data.scale
        if shrunk.min() < _COLLAPSED and problem.matrix_prior is None:
            raise SingularError(int(shrunk.argmin()))
    except SingularError as error:
        raise _collapse(problem, error.index) from None
    return factor


def _collapse(problem: Problem, index: int) -> NoEstimateError:
    return NoEstimateError(
        f"the {problem.matrix_name} becomes singular and the likelihood grows without limit: in too many of the rows, "
        f"{column_label(problem.names, index)} is constant or a linear combination of the others; "
        f"remove that column{' or' if problem.df == np.inf else ', hold df at a larger value, or'} add rows"
    )


def _cycle(problem: Problem, member: Member) -> tuple[Solution, Member, float]:
    """Two steps and a leap along them (SQUAREM). Also returns how far the maximum was, in standard errors."""
    here, first = step(problem, member)
    reached, second = step(problem, first)
    chart = Coordinates(problem, here.member)
    steps = chart.coordinates(first), chart.coordinates(second)
    if (length := float(np.linalg.norm(steps[0]))) < 1e-13:
        return reached, second, 0.0
    leap = float(np.clip(squarem(0.0, *steps, 1.0)[1], 1.0, 1e4))
    distance, leap = leap * length * np.sqrt(max(problem.data.n, problem.data.rows)), min(leap, 1 / length)
    while leap > 1.05:
        try:
            trial = chart.member(squarem(0.0, *steps, leap)[0])
            landed, following = step(problem, Member(trial.centre, trial.factor.checked(), second.df))
            if landed.value >= reached.value - 1e-13 * (abs(reached.value) + problem.data.n):
                return landed, following, distance
        except (NoEstimateError, DataError, SingularError):
            pass  # the leap overshot
        leap /= 3
    return reached, second, distance


def _polished(problem: Problem, near: Solution) -> Solution | None:
    chart = Coordinates(problem, near.member, problem.df is None and not near.pinned)
    start = chart.coordinates(near.member)
    peak = maximise(chart.taylor, start, size=problem.data.n, reach=np.ones(chart.size), max_iterations=30)
    if not peak.converged:
        return None
    member = chart.member(peak.point)
    if problem.df is None and near.pinned:
        if _best_df(problem, problem.scores(member), member.df)[0] != member.df:
            return None
    elif problem.df is None and problem.df_prior is None and member.df > MOST_DF:
        return Solution(member._replace(df=MOST_DF), peak.value, True)
    return Solution(member, peak.value, near.pinned)


def climb(problem: Problem, member: Member) -> Solution:
    """The maximum that EM reaches from `member`. Call it with floating-point warnings silenced."""
    size = Coordinates(problem, member).size
    cheap = problem.data.rows * size * size < _CHEAP and size < 200
    next_try = 0
    with progress(None, "EM") as advance:
        for cycle in range(1, _CYCLES + 1):
            best, member, distance = _cycle(problem, member)
            advance(1)
            # Nearly collinear columns leave rounding noise in every step.
            noise = 1e-15 * best.member.factor.inflation * np.sqrt(problem.data.n)
            arrived = distance < max(_ARRIVED, min(noise, 1e-3))
            worthwhile = (cheap and (distance < _NEAR or cycle > 8)) or (cycle > 30 and size <= MOST_PARAMETERS)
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
    raise EstimationError("EM did not converge; the rows may be too few, or too incomplete, for this many columns")


def starts(problem: Problem) -> list[Member]:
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


def _varies(problem: Problem) -> bool:
    return bool(np.all(problem.data.moments()[1] > (_COLLAPSED * problem.data.scale) ** 2))


def solve(problem: Problem, members: list[Member], fallback: Member | None = None) -> Solution:
    """The best of the maxima that are reached from `members`, and from `fallback` if it is above them."""
    if problem.structure == "full" and problem.factor is None and problem.matrix_prior is None:
        together = problem.data.seen_together()
        if not together.all():
            first, second = (column_label(problem.names, int(index)) for index in np.argwhere(~together)[0])
            raise NoEstimateError(f"no row has both {first} and {second}, so nothing tells their correlation")
    if problem.structure == "diagonal" and not problem.model.priors and _varies(problem):
        # Independent columns are each fitted by their own moments, which is where a Normal starts.
        return Solution(members[0], problem.value(members[0]), False)
    found: list[Solution] = []
    failures = []
    for member in [*members, fallback]:
        if member is None or (member is fallback and any(s.value >= problem.value(member) - 1e-6 for s in found)):
            break
        try:
            found.append(climb(problem, member))
        except EstimationError as error:
            failures.append(error)
    if not found:
        raise failures[0]
    return max(found, key=lambda solution: solution.value)


def against_heavy_tails(problem: Problem, best: Solution) -> Solution:
    """`best`, or the maximum that the best Cauchy leads to if that is higher."""
    if problem.data.rows > _FEW_ROWS * problem.width:
        return best
    held, heavy = copy(problem), None
    held.df = float(np.clip(1.0, *df_range(problem)))
    try:
        heavy = solve(held, starts(held))
        other = climb(problem, heavy.member)
    except EstimationError:
        # Degenerate corners are ignored, unless `best` is beaten by a regular fit that leads only to them.
        if heavy is not None and heavy.value > best.value:
            raise
        return best
    return other if other.value > best.value + 1e-6 else best
