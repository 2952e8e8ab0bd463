"""Partial pooling: learn from all the groups a prior for each one's parameters.

Each pooled parameter varies across groups with a mean and variance on its own scale: itself, its logarithm or
its log odds. Fisher scoring maximises their marginal likelihood, with each group's posterior moments by quadrature.
"""

import itertools
from collections.abc import Iterable

import numpy as np
from scipy import optimize, special

from estimand.data.rows import COUNTS, Lattice
from estimand.engine.likelihood import log_likelihood
from estimand.engine.together import Solutions, with_values
from estimand.errors import DataError, EstimationError
from estimand.families.bounded import Beta
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.normal import LogNormal, Normal
from estimand.methods.fit import fit_model
from estimand.model.priors import priors_of
from estimand.numerics.types import Array
from estimand.tasks.groups.stacks import Stacks

_FEWEST_GROUPS = 3
_MOST_ROUNDS = 60
# In standard errors of the prior's mean and variance.
_SETTLED = 0.02
# Gauss-Hermite nodes along each axis, by the number of free parameters.
_NODES = {1: 15, 2: 7, 3: 4}
# Larger groups have posteriors that are close to Normal.
_MOST_INTEGRATED = 200
# A spread of logarithms beyond this is running away, as it does when a group's values tie.
_WIDEST = 15.0
_SCALES = {(-np.inf, np.inf): "{}", (0.0, np.inf): "log {}", (0.0, 1.0): "the log odds of {}"}


def _prior(allowed: Constraint, mean: float, variance: float) -> Family:
    """The prior whose density in the parameter is proportional to the population's density on its own scale."""
    if not allowed.bounded:
        return Normal(mean, variance**0.5)
    if allowed.high == np.inf:
        return LogNormal(mean + variance, variance**0.5)

    def mismatch(logs: Array) -> list[float]:
        shapes = np.exp(logs)
        return [special.psi(shapes) @ [1, -1] - mean, np.log(special.zeta(2, shapes).sum() / variance)]

    shapes = np.exp(optimize.root(mismatch, np.logaddexp(0, [mean, -mean]) - np.log(variance)).x)
    return Beta(*(shapes + 1))


def _stretch(allowed: Constraint, value: Array) -> Array:
    """The slope of a parameter's own scale."""
    return 1 / (value - allowed.low) + 1 / (allowed.high - value) if allowed.bounded else np.ones_like(value)


def _names(model: Family, pool: bool | str | Iterable[str]) -> list[str]:
    free = [name for name in model.holes if name not in model.priors]
    names = free if pool is True else [pool] if isinstance(pool, str) else list(pool)  # type: ignore[arg-type]
    if not names or set(names) - set(free):
        raise ValueError(f"pool takes True or some of the parameters that are left out, {free}, not {pool!r}")
    ranges = [model.spelling.constraints[name] for name in model.holes]
    irregular = any(model.declared[name].irregular for name in model.holes if name in model.declared)
    if irregular or (model.circular and "mean" in names) or any((c.low, c.high) not in _SCALES for c in ranges):
        raise ValueError(f"{model!r} has an edge, a kink or an angle among its parameters, so they cannot be pooled")
    return names


def _moments(model: Family, stacks: Stacks, solved: Solutions) -> tuple[Array, Array]:
    """The posterior means and variances of the holes on their own scales, with a row for each group."""
    ranges = {name: model.spelling.constraints[name] for name in model.holes}
    modes = np.array([allowed.to_real(solved.params[name]) for name, allowed in ranges.items()]).T
    stretch = np.array([_stretch(allowed, solved.params[name]) for name, allowed in ranges.items()]).T
    cov = solved.cov * stretch[:, :, None] * stretch[:, None, :]
    if stacks.sizes[solved.which].min() > _MOST_INTEGRATED or len(ranges) not in _NODES:
        return modes, np.diagonal(cov, 0, 1, 2)
    rows, priors, root = stacks.stack(solved.which), priors_of(model), np.linalg.cholesky(cov)
    lattice = COUNTS if model.support.whole else stacks.resolution and Lattice(stacks.resolution, rows.x.item(0))
    nodes, weights = special.roots_hermitenorm(_NODES[len(ranges)])
    offsets, logs = [], []
    for chosen in map(list, itertools.product(range(len(nodes)), repeat=len(ranges))):
        offsets.append(root @ nodes[chosen])
        point = zip(ranges.items(), (modes + offsets[-1]).T[..., None], strict=True)
        values = {name: allowed.from_real(own) for (name, allowed), own in point}
        height = log_likelihood(model.filled(values), rows, lattice or None)
        height = height + sum(prior.logpdf(values[name]) for name, prior in priors.items())
        logs.append(height + np.sum(np.log(weights[chosen]) + nodes[chosen] ** 2 / 2))
    shares = special.softmax(np.nan_to_num(logs, nan=-np.inf), axis=0)
    shift = np.sum(shares * offsets, axis=0)
    return modes + shift, np.sum(shares * (offsets - shift) ** 2, axis=0)


def _posteriors(model: Family, stacks: Stacks) -> tuple[Array, Array]:
    found = stacks.solve_all(model, stacks.sizes > 0, stacks.resolution)
    found = [s for s in found if s.limit is None and np.all(np.diagonal(s.cov, 0, 1, 2) > 0)]
    if sum(len(solved.which) for solved in found) < _FEWEST_GROUPS:
        raise DataError(f"pooling needs at least {_FEWEST_GROUPS} groups that can be fitted")
    means, variances = zip(*(_moments(model, stacks, solved) for solved in found), strict=True)
    return np.concatenate(means), np.concatenate(variances)


def _first_guess(model: Family, stacks: Stacks, names: list[str]) -> tuple[Array, Array]:
    """Centred on the fit that ignores the groups, and as wide as one row would leave it."""
    sample = stacks.ordinary(model)
    whole = fit_model(with_values(model, sample.source.held), sample)
    if whole.at_limit:
        raise EstimationError(
            f"the groups cannot be pooled, since even together they are at a limit. {whole.limit_note}"
        )
    ranges = {name: model.spelling.constraints[name] for name in names}
    means = np.array([allowed.to_real(whole.params[name]) for name, allowed in ranges.items()])
    if not np.isfinite(means).all():
        raise EstimationError(f"the groups cannot be pooled, since together they give {whole.dist!r}")
    return means, np.array([1.0 if c.bounded else whole.stderr[name] ** 2 * whole.n for name, c in ranges.items()])


@np.errstate(all="ignore")
def pooled(model: Family, stacks: Stacks, pool: bool | str | Iterable[str]) -> tuple[Family, list[str]]:
    """`model` with learnt priors on the pooled parameters, and a note that describes them."""
    names = _names(model, pool)
    ranges, places = [model.spelling.constraints[n] for n in names], [model.holes.index(n) for n in names]
    mean, variance = _first_guess(model, stacks, names)
    for round_number in range(_MOST_ROUNDS):
        learnt = model.replace(**dict(zip(names, map(_prior, ranges, mean, variance), strict=True)))
        means, variances = (part[:, places] for part in _posteriors(learnt, stacks))
        # The share of each group's posterior that comes from its own rows.
        own = 1 - variances / variance
        information = np.maximum(own, 1e-6).sum(0)
        move = (means - mean).sum(0) / information
        # Each 2 is one for having estimated the mean, and one that keeps the variance from collapsing to zero.
        scatter, curvature = np.square(means - mean - own * move).sum(0), np.square(own).sum(0) + 2
        growth = (scatter / variance - own.sum(0) + 2) / curvature
        if np.all(np.maximum(move * move * information / variance, growth * growth * curvature / 2) < _SETTLED**2):
            scales = [_SCALES[c.low, c.high].format(name) for name, c in zip(names, ranges, strict=True)]
            spreads = map("{} has mean {:.4g} and sd {:.3g}".format, scales, mean, np.sqrt(variance))
            return learnt, [f"The estimates are pooled. Across groups, {'; '.join(spreads)}."]
        if any(allowed.bounded and own > _WIDEST**2 for allowed, own in zip(ranges, variance, strict=True)):
            break
        damping = 1.0 if round_number < _MOST_ROUNDS // 5 else 0.5
        mean = mean + damping * np.clip(move, -3 * np.sqrt(variance), 3 * np.sqrt(variance))
        variance = variance * np.clip(1 + damping * growth, 0.1, 10)
    raise EstimationError(
        f"the spread of {' and '.join(names)} across groups did not settle; if values tie, give resolution"
    )
