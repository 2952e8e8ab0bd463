"""Which pictures a regression or a curve has."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.data.rows import Rows
from estimand.methods.curves.rows import Dependence
from estimand.report.plots import Picture, residuals, response, settings
from estimand.report.plots.axes import FIT_COLOUR, axes, label
from estimand.report.plots.covariates import can_be_varied, seen_at
from estimand.report.plots.figures import of_parameters
from estimand.report.plots.fits import of_scene
from estimand.report.plots.hazard import hazard
from estimand.report.plots.marks import scatter, values_and_sides
from estimand.report.plots.parts import legend, named_rows, only_on_request, whiskers
from estimand.report.plots.probability import probability
from estimand.report.plots.residuals import Residuals
from estimand.report.plots.scene import Scene
from estimand.report.saved.curves import absent_function
from estimand.results.shown_level import level_words, shown_level

if TYPE_CHECKING:
    from estimand.methods.curves.result import Curve
    from estimand.methods.regression.at import Fitted
    from estimand.methods.regression.result import Regression

_MOST_CURVES = 10
_MOST_COEFFICIENTS = 40
# A series of dilutions needs a logarithmic axis: its greatest is this many times its least, and its median.
_DILUTIONS, _SKEWED = 100, 10


def _coefficients(ax: Any, fit: "Regression") -> Any:
    table = fit.to_frame(shown_level())
    table = table.drop(index="Intercept", errors="ignore") if len(table) > 1 else table
    title = f"Coefficients, with {level_words()} intervals"
    if len(table) > _MOST_COEFFICIENTS:
        clearest = np.argsort(-np.abs(table["estimate"] / table["stderr"]).to_numpy())[:_MOST_COEFFICIENTS]
        title, table = f"The {_MOST_COEFFICIENTS} clearest of {len(table)} coefficients", table.iloc[np.sort(clearest)]
    whiskers(ax, named_rows(ax, table.index), table["estimate"], table["low"], table["high"])
    ax.axvline(0, color="0.2", linewidth=0.8)
    return label(ax, f"estimate ({fit.link} link)", None, title)


def _diagnostic(fit: "Regression", kind: str, ax: Any = None) -> Any:
    if fit.solution.model.form.is_softmax:
        found = Residuals(fit.residuals().ravel(), "outcome less its probability")
        return label(residuals.against_fitted(axes(ax), fit.predict().ravel(), found), "fitted probability")
    # Quantile residuals are Normal under every family, where the others fall in bands for counts.
    name = "standardized" if kind == "leverage" and fit.dispersion is not None else "quantile"
    found = Residuals.of(fit, name, f"{name} residual")
    if kind == "qq":
        return residuals.qq(axes(ax), found)
    if kind == "leverage":
        return residuals.leverage(axes(ax), fit.leverage, found, len(fit.coef))
    return residuals.against_fitted(axes(ax), fit.predict(), found)


def _has_rows(fit: "Regression") -> bool:
    return bool(len(fit.solution.designs[0])) and not fit.solution.response.is_pilot


def of_regression(fit: "Regression") -> dict[str, Picture]:
    kinds = ("residuals",) if fit.solution.model.form.is_softmax else ("residuals", "qq", "leverage")
    diagnostics: dict[str, Picture] = {kind: partial(_diagnostic, fit, kind) for kind in kinds}
    coefficients: dict[str, Picture] = {"coefficients": lambda ax=None: _coefficients(axes(ax), fit)}
    if not _has_rows(fit):
        return coefficients
    found = diagnostics | coefficients
    if can_be_varied(fit):
        found["curve"], family = partial(response.curve, fit), fit.solution.model.form.family
        if not (family.support.whole or family.circular):
            found["probability"] = partial(settings.on_paper, fit)
            if fit.censoring is None:
                only_on_request(found["probability"])  # it tells a page's reader no more than the Q-Q plot
    return found


def of_fitted(fitted: "Fitted") -> dict[str, Picture]:
    if fitted.solution.model.form.is_softmax:
        return of_parameters(fitted)
    each = seen_at(fitted, _MOST_CURVES)
    if len(each) == 1:
        return of_scene(Scene({"fitted": each[0]}, None, column=fitted.column))
    found = of_scene(Scene({f"row {row}": own for row, own in enumerate(each)}, None, column=fitted.column))
    if not each[0].dist.circular:
        scenes = {f"row {row}": Scene({"": own}, None, column=fitted.column) for row, own in enumerate(each)}
        overlaid = {"probability": partial(probability, scenes), "hazard": partial(hazard, scenes)}
        found |= {kind: only_on_request(draw) for kind, draw in overlaid.items()}
    return found


def _observed(fit: "Curve") -> tuple[Any, Any]:
    """For `scatter`. A count out of trials is drawn as a share of them."""
    rows = fit.inputs.every_row
    values, sides = values_and_sides(Rows(rows.observed, rows.upper), fit.solution.model.form.family.support.low)
    return values / _trials(fit), sides


def _trials(fit: "Curve") -> Any:
    return 1.0 if (trials := fit.inputs.every_row.trials) is None else trials


def _curve(fit: "Curve", ax: Any = None) -> Any:
    """With several inputs there is no one curve to draw, so it is the observations against the fit."""
    ax, has_rows, title = axes(ax), _has_rows(fit), getattr(fit.written.f, "text", fit.written.title).replace("`", "")
    if fit.span is None:
        fitted = fit.predict() / _trials(fit)
        scatter(ax, fitted, *_observed(fit))
        ax.axline((np.nanmean(fitted),) * 2, slope=1, color=FIT_COLOUR)
        legend(ax)
        return label(ax, "fitted", fit.column or "observed", title)
    is_log = fit.span[0] > 0 and fit.span[1] > _DILUTIONS * fit.span[0] and fit.dependence is Dependence.NONE
    is_log = is_log and (has_rows and np.nanmedian(fit.covariates.x) < fit.span[1] / _SKEWED)
    ax.set_xscale("log" if is_log else "linear")
    order, options = np.argsort(grid := np.geomspace(*fit.span, 400) if is_log else fit.grid(400)), fit.inputs.options
    # With precision weights or trials, a new observation's spread depends on its own.
    has_one_spread = has_rows and not (options.keys() & {"precision_weights", "trials"} or fit.model.most_levels)
    for interval, alpha in [("prediction", 0.12), ("confidence", 0.3)][not has_one_spread :]:
        band = fit.predict(grid, interval=interval, level=shown_level(), trials=1 if "trials" in options else None)
        low, high = band.low[order], band.high[order]
        ax.fill_between(
            grid[order], low, high, color=FIT_COLOUR, alpha=alpha, linewidth=0, label=f"{level_words()} {interval}"
        )
    if has_rows:
        scatter(ax, fit.covariates.x, *_observed(fit), zorder=2)
    ax.plot(grid[order], band.value[order], color=FIT_COLOUR)
    legend(ax)
    return label(ax, fit.inputs.x_name or "x", (fit.column or "y") + " / trials" * ("trials" in options), title)


def of_curve(fit: "Curve") -> dict[str, Picture]:
    curve: dict[str, Picture] = {"curve": partial(_curve, fit)}
    if not _has_rows(fit):
        can_draw = fit.span is not None and fit.written.f is not absent_function
        return (curve if can_draw else {}) | of_parameters(fit)
    found = partial(Residuals.of, fit, "quantile", "quantile residual" if fit.sd is None else "residual / sd")
    return curve | {
        "residuals": lambda ax=None: residuals.against_fitted(axes(ax), fit.predict(), found()),
        "qq": lambda ax=None: residuals.qq(axes(ax), found()),
    }


def of_leave_one_out(loo: Any) -> dict[str, Picture]:
    return {"qq": lambda ax=None: residuals.qq(axes(ax), Residuals(loo.z, "leave-one-out z-score"))}
