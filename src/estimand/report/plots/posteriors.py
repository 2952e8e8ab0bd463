"""Prior against posterior, the predictive distribution, and shrinkage."""

from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from estimand.bayes.credible import quantiles_of
from estimand.bayes.reading import as_rows, read_batch
from estimand.families.constraints import real
from estimand.families.family import Family
from estimand.model.priors import cut_prior
from estimand.numerics.seeds import own_rng
from estimand.report.lives import is_life_data
from estimand.report.plots import Picture
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.report.plots.bands import intervals_of
from estimand.report.plots.checks import replicates
from estimand.report.plots.fits import of_scene, scene_with
from estimand.report.plots.parts import by_parameter, legend, named_rows, panels, whiskers
from estimand.report.plots.probability import probability
from estimand.report.plots.scene import Scene, Seen
from estimand.results.shown_level import level_words, shown_level

_MOST_ROWS, _MOST_DRAWN_GROUPS = 30, 3000
_PICTURED_REPLICATES, _DRAWS_FOR_MEDIANS = 40, 2000
_VIEW = np.array([0.001, 0.995])


def _prior_of(posterior: Any, name: str) -> Any:
    """Cut to the values that the parameter can take. None if it is improper, or has no simple marginal."""
    stated = posterior.marginal_prior(name)
    if not isinstance(stated, Family) or stated.batch_shape:
        return None
    own = getattr(posterior.params[name], "curve", None) if posterior.has_covariates else None
    return cut_prior(stated, own.line.range if own else posterior.model.spelling.constraints.get(name, real), name)


def _central() -> Any:
    return 0.5 + np.array([-0.5, 0.5]) * shown_level()


def _masses(ax: Any, name: str, marginal: Any, prior: Any) -> None:
    x, masses = marginal.atoms()
    shown = np.flatnonzero(np.maximum(masses / masses.max(), prior.pdf(x) / prior.pdf(x).max()) > _VIEW[0])
    x, masses = x[shown[0] : shown[-1] + 1], masses[shown[0] : shown[-1] + 1]
    ax.bar(x, masses, 0.7 * np.diff(x).min(initial=np.ptp(x) or 1.0), color=FIT_COLOUR, alpha=0.6, label="posterior")
    ax.plot(x, prior.pdf(x), ".", color="0.35", label="prior")
    legend(ax, loc="upper right")
    label(ax, name, "probability")


def _curves(ax: Any, name: str, marginal: Any, prior: Any) -> None:
    (low, high), ends = marginal.quantile(_VIEW), marginal.quantile(_central())
    if prior is not None:
        # Enough of the prior to show where it stood, without squashing the posterior.
        reach = 2 * (high - low)
        before = np.clip(prior.quantile(np.array([0.02, 0.98])), low - reach, high + reach)
        low, high = min(low, before[0]), max(high, before[1])
    x = np.union1d(np.linspace(low, high, 500), marginal.quantile(np.linspace(_VIEW[0], _VIEW[1], 200)))
    heights = marginal.pdf(x)
    if prior is not None:
        ax.plot(x, np.exp(prior.logpdf(x)), "--", color="0.35", label="prior")
    ax.plot(x, heights, color=FIT_COLOUR, label="posterior")
    within = np.linspace(ends[0], ends[1], 300)
    words = f"{level_words()}: {ends[0]:.4g} to {ends[1]:.4g}"
    ax.fill_between(within, marginal.pdf(within), color=FIT_COLOUR, alpha=0.2, linewidth=0, label=words)
    ax.set_ylim(0, 1.35 * min(heights.max(), 4 * np.median(marginal.pdf(within)) or np.inf))
    legend(ax, loc="upper right")
    label(ax, name, "density")


def _entries(ax: Any, posterior: Any, name: str) -> None:
    names, numbers = zip(*islice(posterior.entries(name), _MOST_ROWS), strict=True)
    whiskers(ax, heights := named_rows(ax, names), *np.transpose(numbers)[[0, 2, 3]], label="posterior")
    prior, shape = posterior.marginal_prior(name), np.shape(posterior.params[name].mean)
    if (
        len(shape) == 1
        and prior is not None
        and (isinstance(prior, Family) or prior.names in (None, posterior.labels()))
    ):
        ends = np.broadcast_to(quantiles_of(prior)(_central()[:, None]), (2, *shape))
        left, right = ax.get_xlim()
        ends = np.clip(ends[:, : len(heights)], 2 * left - right, 2 * right - left)
        ax.hlines(heights + 0.2, *ends, color="0.35", linestyle="--", linewidth=1, label="prior")
        legend(ax, loc="upper right", ncols=2)
    label(ax, f"{name}: mean and {level_words()} credible interval")


def _marginals(posterior: Any, ax: Any = None, parameter: str | None = None) -> Any:
    ax, pairs = panels(ax, list(posterior.params), parameter)
    for panel, name in pairs:
        if getattr(marginal := posterior.params[name], "is_atomic", False):
            _masses(panel, name, marginal, posterior.marginal_prior(name))
        elif isinstance(marginal, Family) and not marginal.batch_shape:
            _curves(panel, name, marginal, _prior_of(posterior, name))
        else:
            _entries(panel, posterior, name)
    return ax


def _predictive(posterior: Any, ax: Any = None) -> Any:
    draw = next(
        iter(of_scene(Scene({"predictive": Seen(posterior.predictive)}, None, column=posterior.column)).values())
    )
    return label(draw(ax), title="A new observation")


def _of_lives(posterior: Any) -> Scene:
    """The distribution at the parameters' medians, with its credible band."""
    medians = {name: np.median(draws) for name, draws in posterior.sample(_DRAWS_FOR_MEDIANS, seed=0).items()}
    dist = posterior.model.filled(medians)
    sample = read_batch(posterior.family, as_rows(posterior.data[0]), posterior.data[1])[1] if posterior.data else None
    # Rows that each have a window of their own are not drawn.
    if sample is not None and sample.source.has_row_windows:
        sample = None
    window, step = (None, None) if sample is None else (sample.source.window, sample.resolution)
    seen = Seen(dist, window, partial(intervals_of, posterior, "central"), "credible")
    return scene_with({type(dist).__name__: seen}, sample, step, posterior.column)


def _among_replicates(posterior: Any, ax: Any = None) -> Any:
    return replicates(posterior.check(statistic=np.mean, replicates=_PICTURED_REPLICATES), ax)


def of_posterior(posterior: Any) -> dict[str, Picture]:
    found = {"posterior": by_parameter(partial(_marginals, posterior), list(posterior.params))}
    is_column = isinstance(posterior.model, Family)
    if is_column and not (posterior.has_covariates or any(map(np.ndim, posterior.family.held.values()))):
        found["predictive"] = partial(_predictive, posterior)
        if is_life_data(posterior) and not any(np.ndim(own.mean) for own in posterior.params.values()):
            found["probability"] = partial(probability, {"": _of_lives(posterior)})
    if is_column and (not posterior.lacks_data if posterior.has_covariates else posterior.data is not None):
        found["check"] = partial(_among_replicates, posterior)
    return found


def _shrinkage(found: Any, ax: Any = None) -> Any:
    ax, groups = axes(ax), np.flatnonzero(found.sizes > 0)
    groups = own_rng().permutation(groups)[:_MOST_DRAWN_GROUPS]
    sizes, raw, shrunk = found.sizes[groups], found.raw[groups], found.shrunk[groups]
    ax.vlines(sizes, raw, shrunk, color="0.85", linewidth=0.8, zorder=1)
    ax.scatter(sizes, raw, s=12, color=DATA_COLOUR, linewidths=0, label="raw")
    ax.scatter(sizes, shrunk, s=12, color=FIT_COLOUR, linewidths=0, label="shrunk")
    ax.axhline(found.prior.mean, color="0.2", linestyle="--", linewidth=1, label="the prior's mean")
    ax.set_xscale("log" if sizes.max() > 10 * sizes.min() else "linear")
    legend(ax)
    return label(ax, found.size_name, "rate", "Each arm, pulled towards the rest")


def of_shrinkage(found: Any) -> dict[str, Picture]:
    return {"shrinkage": partial(_shrinkage, found)}
