"""How the log-likelihood falls as one quantity leaves its estimate, with the others at their best."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from estimand.report.plots.axes import DATA_COLOUR, FIT_COLOUR, label
from estimand.report.plots.parts import legend, panels
from estimand.results.fit import Estimator, Fit, Profile
from estimand.results.intervals import chi_square_fall

# Normal scores at which the profile is found. The curve is nearly straight in these, so few are needed.
_SCORES = np.array([0.4, 0.9, 1.45, special.ndtri(0.975), 2.35, 2.7])


def _profile(ax: Any, fit: Fit[Any], name: str, profile: Profile) -> None:
    from scipy.interpolate import PchipInterpolator

    (value, lows, highs), fall = profile, chi_square_fall(0.95)
    for ends in (np.array(lows), np.array(highs)):
        if (known := np.isfinite(ends)).any():
            scores = np.linspace(0, _SCORES[known].max(), 60)
            x = PchipInterpolator(np.r_[0, _SCORES[known]], np.r_[value, ends[known]])(scores)
            ax.plot(x, -(scores**2) / 2, color=FIT_COLOUR)
    ends = np.array([lows[3], highs[3]])
    ax.axhline(-fall, color=DATA_COLOUR, linestyle="--", linewidth=1, label=f"95%: {ends[0]:.4g} to {ends[1]:.4g}")
    ax.plot(ends[np.isfinite(ends)], np.full(np.isfinite(ends).sum(), -fall), "o", color=FIT_COLOUR, markersize=4)
    ax.plot(value, 0, "o", color=FIT_COLOUR, markersize=4)
    if min(lows) > 0 and max(filter(np.isfinite, [value, *highs])) > 30 * min(lows):
        ax.set_xscale("log")
    ax.set_ylim(-(_SCORES[-1] ** 2) / 2, 0.75)
    legend(ax, loc="upper right")
    height = "log posterior" if fit.estimator is Estimator.POSTERIOR_MODE else "log-likelihood"
    label(ax, name, f"{height}, less its peak")


def profiles(fit: Fit[Any], ax: Any = None, parameter: str | Callable[[Any], Any] | None = None) -> Any:
    """`parameter` is a name, or a function of the distribution."""
    function, name = (parameter, None) if callable(parameter) else (None, parameter)
    if function and np.ndim(function(fit.dist)):
        raise ValueError("a profile is of one number, but this function gives several")
    chosen = fit.profiles(2 * special.ndtr(_SCORES) - 1, function)
    ax, pairs = panels(ax, list(chosen), name)
    for panel, own in pairs:
        _profile(panel, fit, own, chosen[own]())
    return ax
