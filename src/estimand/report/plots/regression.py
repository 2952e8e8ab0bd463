"""Pictures of regressions and curves."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from estimand.data.rows import Rows
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array
from estimand.report.plots import Picture
from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, axes, label
from estimand.report.plots.figures import parameters
from estimand.report.plots.fits import of_scene
from estimand.report.plots.univariate import Scene, Seen
from estimand.report.saved.curves import absent_function

if TYPE_CHECKING:
    from estimand.methods.curves.result import Curve
    from estimand.methods.regression.result import Regression

_MOST_CURVES = 10
_MOST_POINTS = 5000
_EXTREMES = 100
_MOST_COEFFICIENTS = 40
# From so many on, dots and the names of coefficients are drawn smaller.
_CROWDED_DOTS, _CROWDED_NAMES = 500, 20
# The trend of fewer residuals is mostly noise.
_FEWEST_FOR_TREND = 30


def _scatter(ax: Any, x: Array, y: Array, **style: Any) -> None:
    """Long data is thinned, but keeps its most extreme points."""
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if len(rows) > _MOST_POINTS:
        remote = [np.argpartition(side * v[rows], _EXTREMES)[:_EXTREMES] for v in (x, y) for side in (1, -1)]
        rows = rows[np.unique(np.r_[own_rng().choice(len(rows), _MOST_POINTS), *remote])]
    ax.scatter(x[rows], y[rows], s=16 if len(rows) < _CROWDED_DOTS else 5, color=DATA_COLOUR, linewidths=0, **style)


def _residuals(ax: Any, fitted: Array, residuals: Array, name: str) -> Any:
    _scatter(ax, fitted, residuals)
    ax.axhline(0, color="0.2", linewidth=0.8)
    rows = np.flatnonzero(np.isfinite(fitted) & np.isfinite(residuals))
    if len(rows) >= _FEWEST_FOR_TREND:
        bins = np.array_split(rows[np.argsort(fitted[rows])], min(int(len(rows) ** 0.4), 30))
        means = [[values[part].mean() for part in bins] for values in (fitted, residuals)]
        ax.plot(*means, color=FIT_COLOUR, marker="o", markersize=3, label="local average")
        ax.legend(frameon=False)
    return label(ax, "fitted mean", name, "Residuals")


def _qq(ax: Any, scores: Array, name: str) -> Any:
    scores = np.sort(scores[np.isfinite(scores)])
    ranks = np.arange(1, len(scores) + 1)
    expected = special.ndtri((ranks - 0.5) / len(scores))
    shown = ranks[np.searchsorted(expected, np.linspace(expected[0], expected[-1], 200)).clip(max=len(scores) - 1)]
    band = special.ndtri(special.betaincinv(shown, len(scores) + 1 - shown, [[0.025], [0.975]]))
    ax.fill_between(expected[shown - 1], *band, color=FIT_COLOUR, alpha=0.15, linewidth=0, label="95% pointwise band")
    ax.axline((0, 0), slope=1, color=FIT_COLOUR, linewidth=1)
    _scatter(ax, expected, scores, zorder=3)
    ax.legend(frameon=False)
    return label(ax, "Normal quantile", name, "Q-Q plot")


def _leverage(ax: Any, hat: Array, residuals: Array, size: int, name: str) -> Any:
    _scatter(ax, hat, residuals)
    ax.axhline(0, color="0.2", linewidth=0.8)
    distance = np.nan_to_num(residuals**2 * hat / (1 - hat).clip(1e-12))
    for row in np.argsort(-distance)[:3]:
        ax.annotate(f"row {row}", (hat[row], residuals[row]), xytext=(3, 3), textcoords="offset points", fontsize=8)
    ax.set_xlim(0, 1.15 * np.nanmax(hat))
    ax.set_ylim(ax.get_ylim())
    grid = np.linspace(1e-9, min(ax.get_xlim()[1], 1.0), 200)
    bound = np.sqrt(0.5 * size * (1 - grid) / grid)
    if bound.min() < max(np.abs(ax.get_ylim())):
        ax.plot(
            np.r_[grid, np.nan, grid], np.r_[bound, np.nan, -bound], "--", color=FIT_COLOUR, label="Cook's distance 0.5"
        )
        ax.legend(frameon=False)
    return label(ax, "leverage", name, "Influence")


def _coefficients(ax: Any, fit: "Regression") -> Any:
    table = fit.to_frame()
    table = table.drop(index="Intercept", errors="ignore") if len(table) > 1 else table
    title = "Coefficients, with 95% intervals"
    if len(table) > _MOST_COEFFICIENTS:
        clearest = np.argsort(-np.abs(table["estimate"] / table["stderr"]).to_numpy())[:_MOST_COEFFICIENTS]
        title, table = f"The {_MOST_COEFFICIENTS} clearest of {len(table)} coefficients", table.iloc[np.sort(clearest)]
    places = -np.arange(len(table))
    ax.hlines(places, table["low"], table["high"], color=FIT_COLOUR)
    ax.plot(table["estimate"], places, "o", color=FIT_COLOUR, markersize=4)
    ax.axvline(0, color="0.2", linewidth=0.8)
    ax.set_yticks(places, table.index, parse_math=False, fontsize=10 if len(table) < _CROWDED_NAMES else 7)
    return label(ax, f"estimate ({fit.link} link)", None, title)


def _diagnostic(fit: "Regression", kind: str, ax: Any = None) -> Any:
    if fit.solution.model.form.is_softmax:
        ax = _residuals(axes(ax), fit.predict().ravel(), fit.residuals().ravel(), "outcome less its probability")
        return label(ax, "fitted probability")
    # Quantile residuals are Normal under every family, where the others fall in bands for counts.
    name = "standardized" if kind == "leverage" and fit.dispersion is not None else "quantile"
    residuals, title = fit.residuals(name), f"{name} residual"
    if kind == "qq":
        return _qq(axes(ax), residuals, title)
    if kind == "leverage":
        return _leverage(axes(ax), fit.leverage, residuals, len(fit.coef), title)
    return _residuals(axes(ax), fit.predict(), residuals, title)


def _has_rows(fit: "Regression") -> bool:
    return bool(len(fit.solution.designs[0])) and not fit.solution.response.is_pilot


def of_regression(fit: "Regression") -> dict[str, Picture]:
    kinds = ("residuals",) if fit.solution.model.form.is_softmax else ("residuals", "qq", "leverage")
    diagnostics: dict[str, Picture] = {kind: partial(_diagnostic, fit, kind) for kind in kinds}
    coefficients: dict[str, Picture] = {"coefficients": lambda ax=None: _coefficients(axes(ax), fit)}
    return diagnostics | coefficients if _has_rows(fit) else coefficients


def of_fitted(fitted: Any) -> dict[str, Picture]:
    each = fitted.each[:_MOST_CURVES]
    return of_scene(Scene({f"row {row}" if each[1:] else "fitted": Seen(dist) for row, dist in enumerate(each)}, None))


def _observed(fit: "Curve") -> Array:
    """A censored value is drawn at its bound. A count out of trials is drawn as a share of them."""
    rows = fit.inputs.every_row
    return rows.y if rows.upper is None else Rows(rows.observed, rows.upper).representatives() / _trials(fit)


def _trials(fit: "Curve") -> Any:
    return 1.0 if (trials := fit.inputs.every_row.trials) is None else trials


def _curve(fit: "Curve", ax: Any = None) -> Any:
    """With several inputs there is no one curve to draw, so it is the observations against the fit."""
    ax, has_rows, title = axes(ax), _has_rows(fit), fit.written.title
    if fit.span is None:
        fitted = fit.predict() / _trials(fit)
        _scatter(ax, fitted, _observed(fit))
        ax.axline((np.nanmean(fitted),) * 2, slope=1, color=FIT_COLOUR)
        return label(ax, "fitted", "observed", title)
    order, options = np.argsort(grid := fit.grid(400)), fit.inputs.options
    # With precision weights or trials, a new observation's spread depends on its own.
    has_one_spread = has_rows and not (options.keys() & {"precision_weights", "trials"} or fit.model.most_levels)
    for interval, alpha in [("prediction", 0.12), ("confidence", 0.3)][not has_one_spread :]:
        band = fit.predict(grid, interval=interval, trials=1 if "trials" in options else None)
        low, high = band.low[order], band.high[order]
        ax.fill_between(grid[order], low, high, color=FIT_COLOUR, alpha=alpha, linewidth=0, label=f"95% {interval}")
    if has_rows:
        _scatter(ax, fit.covariates.x, _observed(fit), zorder=2)
    ax.plot(grid[order], band.value[order], color=FIT_COLOUR)
    ax.legend(frameon=False)
    return label(ax, "x", "y / trials" if "trials" in options else "y", title)


def of_curve(fit: "Curve") -> dict[str, Picture]:
    curve: dict[str, Picture] = {"curve": partial(_curve, fit)}
    if not _has_rows(fit):
        can_draw = fit.span is not None and fit.written.f is not absent_function
        return (curve if can_draw else {}) | {"parameters": partial(parameters, fit)}
    name = "quantile residual" if fit.sd is None else "residual / sd"
    return curve | {
        "residuals": lambda ax=None: _residuals(axes(ax), fit.predict(), fit.residuals("quantile"), name),
        "qq": lambda ax=None: _qq(axes(ax), fit.residuals("quantile"), name),
    }


def of_leave_one_out(loo: Any) -> dict[str, Picture]:
    return {"qq": lambda ax=None: _qq(axes(ax), loo.z, "leave-one-out z-score")}
