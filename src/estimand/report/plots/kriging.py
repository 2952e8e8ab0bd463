"""Pictures of a Gaussian process: a curve with its band, maps, the variogram and leave-one-out predictions."""

from contextlib import suppress
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from estimand.errors import DataError
from estimand.families.back_transformed import ResponseScale
from estimand.methods.formulas.code import expression
from estimand.methods.kriging.globe import around
from estimand.methods.kriging.result import Kriging, Scale
from estimand.methods.kriging.sites import bulk
from estimand.methods.kriging.variogram import Variogram, measured
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.report.plots import Picture
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.results.result import check_level

_CURVE_POINTS = 1000
_MAP_SIDE = 150
_MOST_DOTS = 5000
# Beyond this many, dots would hide a map.
_MOST_SITES = 1000
# From so many on, dots are drawn smaller.
_CROWDED = 500
# Points are taken as a grid if they fill one in so many of its cells.
_SPARSEST_GRID = 20
# A map is drawn to scale unless one side would be so many times the other.
_MOST_ASPECT = 10
# A map crosses the end of the longitudes if that leaves it at most this share of its width.
_NARROWER = 0.75


def _dots(ax: Any, x: Array, y: Array, **style: Any) -> None:
    shown = own_rng().permutation(len(x))[:_MOST_DOTS]
    style = {"color": DATA_COLOUR, "s": 12 if len(x) < _CROWDED else 3, "linewidths": 0} | style
    ax.scatter(x[shown], y[shown], **style)


def _shown(fit: Kriging, axis: int, x: Array) -> Array:
    """An input as the user gave it."""
    if not fit.inputs.dated[axis]:
        return x
    return np.datetime64(0, "us") + np.rint(x * 86_400e6).astype("timedelta64[us]")


def _needs_points(fit: Kriging) -> bool:
    """Whether the mean has covariates, which are unknown between the sites."""
    try:
        fit.inputs.read_new(fit.solution.objective.sites.rows.X[:2])
    except DataError:
        return True
    return False


def _grid(fit: Kriging, side: int, margin: float) -> Array:
    if _needs_points(fit):
        raise ValueError("the mean has covariates, unknown between the sites; pass new=, a frame of the points to draw")
    sites, globe = fit.solution.objective.sites.rows.X.copy(), fit.inputs.globe
    # A trend may read the longitude as it was written.
    if globe and fit.inputs.mean_is_constant:
        east = np.sort(sites[:, globe[0]] % 360)
        gaps = np.diff(east, append=east[0] + 360)
        if 360 - gaps.max() < _NARROWER * np.ptp(sites[:, globe[0]]):
            west = east[(gaps.argmax() + 1) % len(east)]
            sites[:, globe[0]] = around(sites[:, globe[0]], (west + 180 - gaps.max() / 2 + 90) % 360 - 90)
    spans = bulk(sites.T)[1]
    margins = margin * np.where(spans > 0, spans, 1.0)
    ends = np.array([sites.min(axis=0) - margins, sites.max(axis=0) + margins])
    if globe:
        ends[:, globe] = ends[:, globe].clip([-360, -90], [360, 90])
    sides = np.linspace(ends[0], ends[1], side).T
    return np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, len(sides))


def _points(fit: Kriging, new: Any, side: int, margin: float) -> tuple[Any, dict[str, Any]]:
    """The points to draw, and their options.

    A grid of our own shows a family's rate or probability, at no nugget if that was given by row.
    """
    if new is not None:
        return new, {}
    unknown = [*fit.inputs.options, *["noise_variance"] * bool(fit.inputs.link and fit.inputs.noise_by_row)]
    return _grid(fit, side, margin), {name: float(name == "trials") for name in unknown}


def _response(fit: Kriging, scale: Scale) -> str:
    written = fit.inputs.response_name
    if scale == "link":
        return f"the {fit.inputs.link} predictor of {written}"
    if fit.inputs.scale(scale) == ResponseScale():
        return written
    names = expression(written).names
    return names[0] if len(names) == 1 else f"{written}, undone"


def _data(fit: Any, options: dict[str, Any]) -> Array:
    return fit.per_unit if options else fit.observed


def _curve(fit: Kriging, ax: Any = None, new: Any = None, level: float = 0.95, scale: Scale = None) -> Any:
    check_level(level)
    inputs, rows = fit.inputs, fit.solution.objective.sites.rows
    new, options = _points(fit, new, _CURVE_POINTS, 0.0)
    x = inputs.read_new(new).X[:, 0]
    ax, order, tails = axes(ax), np.argsort(x), np.array([[1 - level], [1 + level]]) / 2
    x, function = _shown(fit, 0, x[order]), fit.predictive(new, scale=scale, latent=True, **options)
    if not (inputs.noise_by_row or options) and fit.solution.values[-1] > 0:
        band = fit.predictive(new, scale=scale).quantile(tails)[:, order]
        ax.fill_between(x, *band, color=FIT_COLOUR, alpha=0.12, linewidth=0, label=f"{level:.0%} for an observation")
    band = function.quantile(tails)[:, order]
    ax.fill_between(x, *band, color=FIT_COLOUR, alpha=0.3, linewidth=0, label=f"{level:.0%} for the function")
    if scale != "link":
        _dots(
            ax,
            _shown(fit, 0, rows.X[:, 0]),
            inputs.scale(scale).original(_data(fit, options)),
            color="0.4",
            label="data",
        )
    ax.plot(x, function.mean[order], color=FIT_COLOUR, label="mean")
    ax.legend()
    return label(ax, inputs.names[0], _response(fit, scale))


def _map(fit: Kriging, ax: Any, new: Any, values: Array, title: str, **style: Any) -> Any:
    inputs, model, sites = fit.inputs, fit.solution.objective.model, fit.solution.objective.sites
    points, (across, up) = inputs.read_new(new), inputs.globe or (0, 1)
    (xs, columns), (ys, rows) = (np.unique(points.X[points.complete, i], return_inverse=True) for i in (across, up))
    x, y, values = _shown(fit, across, xs), _shown(fit, up, ys), values.ravel()[points.complete]
    if len(xs) * len(ys) <= _SPARSEST_GRID * len(values):
        grid = np.full((len(ys), len(xs)), np.nan)
        grid[rows, columns] = values
        image = ax.pcolormesh(x, y, grid, rasterized=True, **style)
    else:
        image = ax.scatter(x[columns], y[rows], c=values, s=12, linewidths=0, **style)
    if fit.n <= _MOST_SITES:
        east = around(sites.rows.X[:, across], xs[[0, -1]].mean()) if inputs.globe else sites.rows.X[:, across]
        ends = _shown(fit, across, east), _shown(fit, up, sites.rows.X[:, up])
        _dots(ax, *ends, color="white", edgecolors="black", linewidths=0.4)
    ax.figure.colorbar(image, ax=ax)
    if inputs.globe:
        ax.set_aspect(1 / max(np.cos(np.radians(ys[[0, -1]].mean())), 1 / _MOST_ASPECT))
    elif not any(own.is_listed for own in model.slots) and 1 / _MOST_ASPECT < np.divide(*sites.spreads) < _MOST_ASPECT:
        ax.set_aspect("equal")
    ax.tick_params("x", labelrotation=30)
    return label(ax, inputs.names[across], inputs.names[up], title)


def _maps(fit: Kriging, kinds: tuple[str, ...], ax: Any = None, new: Any = None, scale: Scale = None) -> Any:
    new, options = _points(fit, new, _MAP_SIDE, 0.02)
    function = fit.predictive(new, scale=scale, latent=True, **options)
    if ax is None:
        ax = plt.subplots(1, len(kinds), figsize=(5.5 * len(kinds), 4.8), layout="constrained")[1]
    if np.size(ax) != len(kinds):
        raise ValueError('the maps need two axes; for one of them, ask for "mean" or "sd"')
    for kind, panel in zip(kinds, np.ravel(ax), strict=True):
        what, colours = ("Mean", "viridis") if kind == "mean" else ("Standard error", "magma")
        _map(fit, panel, new, getattr(function, kind), f"{what} of {_response(fit, scale)}", cmap=colours)
    return ax


def _exceedance(
    fit: Kriging, ax: Any = None, threshold: Any = None, new: Any = None, scale: Scale = None, latent: bool = True
) -> Any:
    new, options = _points(fit, new, _MAP_SIDE, 0.02)
    if threshold is None and fit.inputs.link:  # the median of counts or presences is often their least
        threshold, scale = np.nanmedian(fit.predict(new, scale=scale, **options)), scale or "fitted"
    threshold = float(fit.inputs.scale(scale).original(np.median(fit.observed)) if threshold is None else threshold)
    chances = fit.exceedance(new, threshold, scale=scale, latent=latent, **options)
    title = f"Chance that {_response(fit, scale)} is over {threshold:.4g}"
    return _map(fit, axes(ax), new, chances, title, cmap="RdYlBu_r", vmin=0, vmax=1)


def _variogram(found: Variogram, ax: Any = None, name: str = "the residuals") -> Any:
    ax = axes(ax)
    sizes = 8 + 60 * found.pairs / found.pairs.max()
    ax.scatter(found.distance, found.semivariance, s=sizes, color=DATA_COLOUR, label="residuals, sized by pairs")
    ax.plot(found.distance, found.fitted, color=FIT_COLOUR, label="fitted")
    ax.set_xlim(left=0)
    ax.set_ylim(bottom=0)
    ax.legend()
    return label(ax, found.measure, f"semivariance of {name}")


def _directions(fit: Kriging, ax: Any = None, **options: Any) -> Any:
    """The first is the kernel's own, if it has one."""
    ax, first = axes(ax), next((value for name, value in fit.params.items() if name.endswith("angle")), 0.0)
    for angle in (first + np.arange(0, 180, 45)) % 180:
        with suppress(DataError):
            found = fit.variogram(**{"bins": 8} | options, angle=angle)
            (line,) = ax.plot(found.distance, found.fitted, label=f"{angle:.0f} degrees")
            ax.scatter(found.distance, found.semivariance, s=16, color=line.get_color())
            label(ax, found.measure, f"semivariance of {fit.inputs.response_name}")
    ax.set(xlim=(0, None), ylim=(0, None))
    ax.legend(handles=ax.lines, title="fitted")
    return ax


def _leave_one_out(fit: Kriging, ax: Any = None) -> Any:
    loo, ax, name = fit.loo, axes(ax), fit.inputs.response_name
    _dots(ax, loo.mean, loo.mean + loo.residuals)
    ax.axline((loo.mean.mean(),) * 2, slope=1, color=FIT_COLOUR)
    return label(ax, f"{name}, predicted from the other rows", f"{name}, observed")


def of_variogram(found: Variogram) -> dict[str, Picture]:
    return {"variogram": partial(_variogram, found)}


def of_kriging(fit: Kriging) -> dict[str, Picture]:
    def variogram(fit: Kriging, ax: Any = None, **options: Any) -> Any:
        return _variogram(fit.variogram(**options), ax, fit.inputs.response_name)

    maps = {"maps": ("mean", "sd"), "mean": ("mean",), "sd": ("sd",)}
    by_inputs = {1: {"curve": partial(_curve, fit)}, 2: {kind: partial(_maps, fit, own) for kind, own in maps.items()}}
    by_inputs[2]["exceedance"] = partial(_exceedance, fit)
    found: dict[str, Any] = by_inputs.get(len(fit.inputs.names), {})
    needs_points = _needs_points(fit)
    for kind, picture in found.items():
        picture.in_report = kind not in ("maps", "exceedance") and not needs_points
    checks: dict[str, Any] = (
        {"loo": partial(_leave_one_out, fit), "variogram": partial(variogram, fit)} if fit.n > 2 else {}
    )
    if fit.inputs.link:
        checks.pop("variogram", None)
    elif checks and len(measured(fit.inputs, None)[0]) == 2:
        checks["directions"] = partial(_directions, fit)
        checks["directions"].in_report = any(leaf.has_direction for leaf in fit.solution.objective.model.leaves)
    return checks | found if needs_points else found | checks
