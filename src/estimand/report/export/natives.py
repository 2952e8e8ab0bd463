"""The families that each tool has, with their parameters in its convention. R's need no package to be installed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import estimand as es
from estimand.families.flat import Flat
from estimand.report.export.code import number
from estimand.report.export.tools import Tool


class Native(NamedTuple):
    """`draw` and `quantile` are phrases, with places for `arguments` and `p`. The result is shift + stretch x that."""

    function: str
    params: dict[str, Any]
    arguments: str
    draw: str | None = None
    quantile: str | None = None
    stretch: float = 1.0
    shift: float = 0.0

    @property
    def change(self) -> str:
        moved = f", {'plus' if self.shift > 0 else 'minus'} {number(abs(self.shift))}"
        return f", times {number(self.stretch)}" * (self.stretch != 1) + moved * (self.shift != 0)


# The function's name, its arguments and, if its values need them, a stretch and a shift.
_Entry = Callable[[Any], tuple[Any, ...] | None]

_NUMPY: dict[type, _Entry] = {
    es.Normal: lambda d: ("normal", {"loc": d.mean, "scale": d.sd}),
    es.LogNormal: lambda d: ("lognormal", {"mean": d.meanlog, "sigma": d.sdlog}),
    es.StudentT: lambda d: ("standard_t", {"df": d.df}, d.scale, d.loc),
    es.Cauchy: lambda d: ("standard_cauchy", {}, d.scale, d.loc),
    es.Laplace: lambda d: ("laplace", {"loc": d.loc, "scale": d.scale}),
    es.Logistic: lambda d: ("logistic", {"loc": d.loc, "scale": d.scale}),
    es.Gumbel: lambda d: ("gumbel", {"loc": d.loc, "scale": d.scale}),
    es.Exponential: lambda d: ("exponential", {"scale": 1 / d.rate}),
    es.Gamma: lambda d: ("gamma", {"shape": d.shape, "scale": 1 / d.rate}),
    es.InverseGaussian: lambda d: ("wald", {"mean": d.mean, "scale": d.shape}),
    es.Weibull: lambda d: ("weibull", {"a": d.shape}, d.scale),
    es.Lomax: lambda d: ("pareto", {"a": d.shape}, d.scale),
    es.Pareto: lambda d: ("pareto", {"a": d.shape}, d.scale, d.scale),
    es.Beta: lambda d: ("beta", {"a": d.a, "b": d.b}),
    es.Uniform: lambda d: ("uniform", {"low": d.low, "high": d.high}),
    es.Triangular: lambda d: ("triangular", {"left": d.low, "mode": d.mode, "right": d.high}),
    es.VonMises: lambda d: ("vonmises", {"mu": 0.0, "kappa": d.kappa}, d.period / (2 * np.pi), d.mean),
    es.Bernoulli: lambda d: ("binomial", {"n": 1, "p": d.p}),
    es.Binomial: lambda d: ("binomial", {"n": int(d.n), "p": d.p}),
    es.Poisson: lambda d: ("poisson", {"lam": d.rate}),
    es.Geometric: lambda d: ("geometric", {"p": d.p}, 1.0, -1.0),
    es.NegativeBinomial: lambda d: ("negative_binomial", {"n": d.size, "p": d.size / (d.size + d.mean)}),
    es.Zipf: lambda d: ("zipf", {"a": d.exponent}),
    es.MultivariateNormal: lambda d: ("multivariate_normal", {"mean": d.mean, "cov": d.cov}),
    es.Dirichlet: lambda d: ("dirichlet", {"alpha": d.alpha}),
}
_R: dict[type, _Entry] = {
    es.Normal: lambda d: ("norm", {"mean": d.mean, "sd": d.sd}),
    es.LogNormal: lambda d: ("lnorm", {"meanlog": d.meanlog, "sdlog": d.sdlog}),
    es.StudentT: lambda d: ("t", {"df": d.df}, d.scale, d.loc),
    es.Cauchy: lambda d: ("cauchy", {"location": d.loc, "scale": d.scale}),
    es.Logistic: lambda d: ("logis", {"location": d.loc, "scale": d.scale}),
    es.Exponential: lambda d: ("exp", {"rate": d.rate}),
    es.Gamma: lambda d: ("gamma", {"shape": d.shape, "rate": d.rate}),
    es.Weibull: lambda d: ("weibull", {"shape": d.shape, "scale": d.scale}),
    es.Beta: lambda d: ("beta", {"shape1": d.a, "shape2": d.b}),
    es.Uniform: lambda d: ("unif", {"min": d.low, "max": d.high}),
    es.Bernoulli: lambda d: ("binom", {"size": 1, "prob": d.p}),
    es.Binomial: lambda d: ("binom", {"size": int(d.n), "prob": d.p}),
    es.Poisson: lambda d: ("pois", {"lambda": d.rate}),
    es.Geometric: lambda d: ("geom", {"prob": d.p}),
    es.NegativeBinomial: lambda d: ("nbinom", {"size": d.size, "mu": d.mean}),
    es.MultivariateNormal: lambda d: ("MASS::mvrnorm", {"mu": d.mean, "Sigma": d.cov}),
}
# Its t and negative binomial cut their parameters to whole numbers, so they are no equivalents.
_EXCEL: dict[type, _Entry] = {
    es.Normal: lambda d: ("NORM", {"mean": d.mean, "standard_dev": d.sd}),
    es.LogNormal: lambda d: ("LOGNORM", {"mean": d.meanlog, "standard_dev": d.sdlog}),
    es.Exponential: lambda d: ("EXPON", {"lambda": d.rate}),
    es.Gamma: lambda d: ("GAMMA", {"alpha": d.shape, "beta": 1 / d.rate}),
    es.Weibull: lambda d: ("WEIBULL", {"alpha": d.shape, "beta": d.scale}),
    es.Beta: lambda d: ("BETA", {"alpha": d.a, "beta": d.b}),
    es.Binomial: lambda d: ("BINOM", {"trials": int(d.n), "probability_s": d.p}),
    es.Poisson: lambda d: ("POISSON", {"mean": d.rate}),
}
_EXCEL_INVERSES = {name: f"{name}.INV({{p}}, {{arguments}})" for name in ("NORM", "LOGNORM", "GAMMA", "BETA")}
_EXCEL_INVERSES["BINOM"] = "BINOM.INV({arguments}, {p})"


def _from_to_scipy(dist: Any) -> tuple[Any, ...] | None:
    from scipy import stats

    if not (isinstance(dist, es.Family) and dist.is_parametric and hasattr(frozen := dist.to_scipy(), "dist")):
        return None
    family = frozen.dist
    if not isinstance(getattr(stats, family.name, None), type(family)):
        return None
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    return family.name, dict(zip(names, frozen.args, strict=False)) | frozen.kwds


def _moved(base: Any, shift: float, stretch: float = 1.0) -> tuple[Any, ...] | None:
    if (found := _from_to_scipy(base)) is None:
        return None
    name, params = found
    return name, params | {"loc": shift + stretch * params.get("loc", 0), "scale": stretch * params.get("scale", 1)}


def _truncated_normal(d: Any) -> tuple[Any, ...] | None:
    if type(base := d.base) is not es.Normal:
        return None
    a, b = ((end - base.mean) / base.sd for end in (d.low, d.high))
    return "truncnorm", {"a": a, "b": b, "loc": base.mean, "scale": base.sd}


# Those that `to_scipy` does not give as one of SciPy's own, with plain arguments.
_SCIPY: dict[type, _Entry] = {
    # Its draws wrap at pi whatever the scale, so the scale is applied after.
    es.VonMises: lambda d: ("vonmises", {"kappa": d.kappa}, d.period / (2 * np.pi), d.mean),
    es.HalfNormal: lambda d: ("halfnorm", {"loc": d.loc, "scale": d.scale}) if d.side > 0 else None,
    es.Shifted: lambda d: _moved(d.base, d.shift),
    es.Ranged: lambda d: _moved(d.base, d.low, d.high - d.low),
    es.Truncated: _truncated_normal,
    es.MultivariateNormal: _NUMPY[es.MultivariateNormal],
    es.MultivariateT: lambda d: ("multivariate_t", {"loc": d.loc, "shape": d.shape, "df": d.df}),
    es.Dirichlet: _NUMPY[es.Dirichlet],
}


def kind_of(dist: Any) -> type:
    """Its class, without the parts of a wrapper. A subclass may change the formulas, so it is another kind."""
    return Flat if isinstance(dist, Flat) else getattr(dist, "wrapper", type(dist))


def native_of(dist: Any, tool: Tool) -> Native | None:
    entry = {"scipy": _SCIPY, "numpy": _NUMPY, "r": _R, "excel": _EXCEL}[tool.name].get(kind_of(dist))
    found = entry(dist) if entry else _from_to_scipy(dist) if tool.name == "scipy" else None
    if found is None:
        return None
    name, params, *change = found
    params = {key: np.asarray(value).tolist() for key, value in params.items()}
    named = {"r": "{} = {}", "excel": "{1}"}.get(tool.name, "{}={}")
    arguments = ", ".join(named.format(key, tool.literal(value)) for key, value in params.items())
    phrases: tuple[str, str | None, str | None]
    if tool.name == "scipy":
        call = f"stats.{name}({{arguments}})"
        phrases = f"stats.{name}", f"{call}.rvs(n, random_state=rng)", f"{call}.ppf({{p}})"
    elif tool.name == "numpy":
        phrases = f"Generator.{name}", f"rng.{name}({'{arguments}, ' * bool(params)}size=n)", None
    elif tool.name == "r":
        draw = name if "::" in name else f"r{name}"
        phrases = draw, f"{draw}(n, {{arguments}})", f"q{name}({{p}}, {{arguments}})"
    else:
        phrases = f"{name}.DIST", None, _EXCEL_INVERSES.get(name)
    return Native(phrases[0], params, arguments, *phrases[1:], *map(float, change))
