"""The outer search: the variances, and the other parameters, at which the marginal likelihood is highest."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from estimand.errors import EstimationError, NoEstimateError
from estimand.methods.hierarchical.likelihood import RowLikelihood
from estimand.methods.hierarchical.marginal import Evaluation, Marginal
from estimand.methods.hierarchical.mode import NoModeError
from estimand.methods.hierarchical.quadrature import is_scalar
from estimand.model.chart import REACH
from estimand.numerics.newton import maximise
from estimand.numerics.solution import Outcome, Taylor
from estimand.numerics.types import Array

# Where the approximation does not exist.
FAILURES = (NoModeError, np.linalg.LinAlgError)
# On the Newton decrement: the end of a search, and of one that only prepares for another.
_TOLERANCE, _ROUGH = 1e-7, 1.0
# An approximation cannot be seen if it changes the log-likelihood, and the Newton decrement, by less.
_UNSEEN_VALUE, _UNSEEN_DECREMENT = 0.01, 1e-6
# A standard deviation is kept this far from zero, where its slope would no longer say whether it should rise.
_NEARLY_ZERO = 1e-7
# A variance is zero if that lowers the log-likelihood by no more than this.
_SLIGHT = 1e-5
# The nodes that were enough for some variances are enough for others within this share of them.
_NEARBY = 0.02
# The factor by which the error that a quadrature seems to have left is overstated.
_CAUTION = 5.0
_NODES = (1, 5, 9, 15, 25, 41, 71, 121, 201)
# The first steps end once they change no variance's logarithm by more than this, or gain less than that.
_FIRST_STEPS, _SETTLED, _SLIGHT_GAIN = 12, 0.3, 0.05
# Secants correct the curvature only within this decrement of each other, and if they bend by this share of it.
_NEAR, _LEAST_BEND, _MOST_SECANTS = 25.0, 0.1, 6
# The steps that the average information is given, and then the Hessian by differences.
_MOST_STEPS, _MOST_ROUNDS = (25, 60), 20
# In standard errors, the step for a difference of gradients.
_STEP = 0.01
# For more fixed coefficients, differences would take too long.
_MOST_DIFFERENCED = 40
# Where there is no mode at the first variances, their roots are tried at these shares.
_FIRST_SHARES = (1.0, 0.2, 0.03, 0.002)
# Scaled to a unit diagonal, a smaller curvature is that of a direction which changes nothing.
_FLAT = 1e-9
# A variance has run away if this many times its standard deviation is as likely.
_FURTHER = 4.0
# An effect whose variance given the data is this many times its prior's has a mode that is about to split in two.
# Laplace's approximation rises without limit there, although the likelihood does not.
_FLAT_TOPPED = 10.0
_ADVICE = '; use fewer terms or a simpler family, or try es.posterior with prior="weak"'
_NO_APPROXIMATION = (
    "the search for the variances failed: a level has so few rows that its effect has two peaks, and there Laplace's "
    f"approximation does not hold{_ADVICE}"
)
_RUNS_AWAY = (
    "there is no estimate: the likelihood keeps rising as a variance grows, so the random effects or smooths fit the "
    f"response exactly, as when each level's outcomes are all the same{_ADVICE}"
)


def positive_definite(information: Array) -> Array:
    """With each curvature's sign dropped, and none quite zero."""
    scale = np.sqrt(np.abs(information.diagonal()))
    scale[scale == 0] = 1.0
    values, axes = np.linalg.eigh(information / scale / scale[:, None])
    axes *= scale[:, None]
    return axes * np.abs(values).clip(_FLAT) @ axes.T


def rough_information(at: Evaluation) -> Array:
    return positive_definite(at.average_information - at.bend)


def observed_information(at: Evaluation) -> Array:
    """By differences of the gradient. Among very many fixed coefficients it is the average information."""
    differenced = ~at.marginal.is_fixed | (at.marginal.is_fixed.sum() <= _MOST_DIFFERENCED)
    found, steps = at.average_information - at.bend, _STEP / np.sqrt(rough_information(at).diagonal())
    # A variance's coordinate has a natural unit, and its curvature may be next to nothing.
    steps[: len(at.mode.theta)] = np.minimum(steps[: len(at.mode.theta)], _STEP * np.hypot(1, at.mode.theta))
    for index in np.flatnonzero(differenced):
        step = steps * (np.arange(len(steps)) == index)
        behind, ahead = (at.marginal(at.point + side * step, at).gradient for side in (-1, 1))
        found[index] = found[:, index] = (behind - ahead) / (2 * steps[index])
    return found


class Climb:
    """A `Marginal` as Newton's method wants it, plus any `extra` function. Each mode is found from the best so far."""

    def __init__(self, start: Evaluation, extra: Callable[[Array], Taylor] | None = None) -> None:
        self.best, self._extra, self._height = start, extra, -np.inf
        self._secants: list[tuple[Array, Array]] = []
        self.last, self.steps, self._is_exact = start, 0, False

    def _information(self, at: Evaluation, extra: Taylor) -> Array:
        if self._is_exact:
            return observed_information(at) - extra[2]
        found, gradient = at.average_information - at.bend - extra[2], at.gradient + extra[1]
        # Far from a peak a bend upwards would mislead, but next to a saddle it shows the way out.
        if gradient @ np.linalg.solve(positive_definite(found), gradient) > _ROUGH:
            found = found + at.bend + positive_definite(at.bend) * (at.bend != 0)
        for step, change in self._secants:
            pull, change = found @ step, change - extra[2] @ step
            if _LEAST_BEND * (bend := step @ pull) < step @ change < bend / _LEAST_BEND and 0 < bend < _NEAR:
                found = found - np.outer(pull, pull) / bend + np.outer(change, change) / (step @ change)
        return found

    def __call__(self, point: Array) -> Taylor:
        extra = (0.0, 0 * point, np.zeros((len(point),) * 2)) if self._extra is None else self._extra(point)
        is_diagonal = np.pad(self.best.marginal.variances.is_diagonal, (0, self.best.marginal.outer.sum()))
        point = np.where(is_diagonal & (np.abs(point) < _NEARLY_ZERO), _NEARLY_ZERO, point)
        try:
            at = self.best if np.array_equal(point, self.best.point) else self.best.marginal(point, self.best)
            if at is not self.best:
                secant = point - self.best.point, self.best.gradient - at.gradient
                self._secants = [*self._secants, secant][-min(len(point), _MOST_SECANTS) :]
            found = at.value + extra[0], at.gradient + extra[1], -self._information(at, extra)
        except FAILURES:
            return -np.inf, 0 * point, -np.eye(len(point))
        self.last = at
        if found[0] > self._height:
            self.best, self._height = at, found[0]
        return found

    def _is_at_pole(self, *_: object) -> bool:
        return not self.best.marginal.likelihood.is_quadratic and self.best.widest_variance > _FLAT_TOPPED

    def run(self, n: float, tolerance: float = _TOLERANCE, most_steps: tuple[int, ...] = _MOST_STEPS) -> Evaluation:
        """`n` is the number of observations, which sets the rounding noise. `most_steps` has those with the average
        information, and then any with the observed one."""
        marginal, count = self.best.marginal, len(self.best.mode.theta)
        for self._is_exact, most in zip((False, True), most_steps, strict=False):
            point = self.best.point
            reach = np.where(marginal.is_fixed, np.inf, REACH)
            reach[:count] = np.hypot(1, point[:count])
            found = maximise(
                self,
                point,
                size=n,
                reach=reach,
                stop=self._is_at_pole,
                polishing=True,
                tolerance=tolerance,
                max_iterations=most,
            )
            if found.outcome is Outcome.STOPPED:
                raise EstimationError(_NO_APPROXIMATION)
            self.steps += found.iterations
            if found.converged:
                return self.last
            if _runs_away(self.best):
                raise NoEstimateError(_RUNS_AWAY)
            if found.outcome is Outcome.FLAT:
                break
        if found.outcome is not Outcome.FLAT:
            raise EstimationError(f"the search for the variances did not converge in {self.steps} steps{_ADVICE}")
        return self.last  # a factor with a zero on its diagonal can turn without changing its covariance


def _runs_away(at: Evaluation) -> bool:
    theta = at.mode.theta
    further = np.r_[np.where(np.abs(theta) > _FURTHER, _FURTHER, 1.0) * theta, at.point[len(theta) :]]
    with suppress(*FAILURES):
        return bool(np.any(further != at.point) and at.marginal(further, at).value > at.value - _UNSEEN_VALUE)
    return False


def _first_steps(at: Evaluation, rates: Array) -> Evaluation:
    """Fellner and Schall's update crosses orders of magnitude at once, where Newton's would creep.

    A dispersion, whose logarithm is its coordinate times its entry in `rates`, takes the same kind of step.
    """
    marginal, count = at.marginal, len(at.mode.theta)
    for _ in range(_FIRST_STEPS):
        theta, change = marginal.variances.fellner_schall(
            at.mode.theta, marginal.hierarchy.split(at.mode.units), at.traces
        )
        step = np.linalg.solve(positive_definite(at.average_information[count:, count:]), at.gradient[count:])
        logs = -np.log(np.maximum(1 - rates * step, np.exp(-2 * REACH)))
        step = np.where(marginal.is_fixed[count:], step, np.where(rates, logs / rates, step.clip(-REACH, REACH)))
        if max(change, np.abs(logs).max(initial=0.0)) < _SETTLED:
            break
        try:
            trial = marginal(np.r_[theta, at.point[count:] + step], at)
        except FAILURES:
            break
        gain, at = trial.value - at.value, trial if trial.value > at.value else at
        if not gain > _SLIGHT_GAIN:
            break
    return at


def with_zeros(peak: Evaluation) -> Evaluation:
    """The search only nears a variance of zero."""
    theta = peak.mode.theta
    is_slight = theta**2 * rough_information(peak).diagonal()[: len(theta)] < _SLIGHT
    if np.array_equal(snapped := peak.marginal.variances.snapped(theta, is_slight), theta):
        return peak
    try:
        found = peak.marginal(np.r_[snapped, peak.point[len(theta) :]], peak)
    except FAILURES:
        return peak
    return found if found.value > peak.value - _SLIGHT * len(theta) else peak


def _decrement(at: Evaluation, gradient: Array) -> float:
    return float(gradient @ np.linalg.solve(rough_information(at), gradient))


def _with_enough_nodes(at: Evaluation) -> Evaluation | None:
    """By the fewest nodes that more would not visibly change. None if an end of the support cuts the integrals."""
    before = 0.0
    for count in _NODES[_NODES.index(at.marginal.nodes) + 1 :]:
        finer = Evaluation(at.marginal.changed(count, at.marginal.tilt), at.mode)
        shift = _decrement(at, finer.gradient - at.gradient) / _UNSEEN_DECREMENT
        if (error := np.maximum(abs(finer.value - at.value) / _UNSEEN_VALUE, np.sqrt(shift))) < 1:
            return at
        # Each count of nodes cuts the error by a larger factor than the one before did.
        if _CAUTION * error**2 < before < np.inf:
            return finer
        at, before = finer, error
    if at.meets_edge:
        return None
    raise NoEstimateError(_RUNS_AWAY)


def first_evaluation(marginal: Marginal, theta: Array, units: Array) -> Evaluation:
    """Terms that are too free can leave a likelihood without a regular mode."""
    others = marginal.hierarchy.dense(units)[marginal.outer]
    for share in _FIRST_SHARES:
        with suppress(*FAILURES):
            return Evaluation(marginal, marginal.mode_at(np.r_[share * theta, others], units, None))
    raise EstimationError(f"the random effects and smooths have no regular mode{_ADVICE}")


def find_variances(
    marginal: Marginal, theta: Array, units: Array, rates: Array, n: float
) -> tuple[Evaluation, int, bool]:
    """The peak, the number of steps to it, and whether quadrature had to give way to Laplace's approximation.

    The search starts from `theta`, and the coefficients in `units`. It climbs again until the nodes and the tilt suit
    the place where it ends.
    """
    at = _first_steps(first_evaluation(marginal, theta, units), rates)
    has_nodes = wants_nodes = is_scalar(marginal.hierarchy) and isinstance(marginal.likelihood, RowLikelihood)
    tolerance = _ROUGH if has_nodes or marginal.is_tilted.any() else _TOLERANCE
    steps, share, change = 0, 1.0, 0 * marginal.tilt
    for _ in range(_MOST_ROUNDS):
        found = (climb := Climb(at)).run(n, tolerance)
        # The error of a quadrature changes slowly, so one that was enough nearby still is.
        is_near = found.marginal.nodes > 1 and np.allclose(found.mode.theta, at.mode.theta, _NEARBY, 0)
        finer = found if is_near else _with_enough_nodes(found) if has_nodes else None
        at, has_nodes, steps = (finer or found).retilted(share), finer is not None, steps + climb.steps
        before, change = change, at.marginal.tilt - found.marginal.tilt
        if -before @ change > before @ before / 2:  # it is swinging from side to side
            share /= 2
        if not has_nodes and at.marginal.nodes > 1:
            at = Evaluation(at.marginal.changed(1, at.marginal.tilt), at.mode)
        if tolerance == _TOLERANCE and _decrement(found, at.gradient - found.gradient) < _UNSEEN_DECREMENT:
            return at, steps, wants_nodes and not has_nodes
        tolerance = _TOLERANCE
    raise EstimationError(f"the search for the variances did not settle in {steps} steps{_ADVICE}")
