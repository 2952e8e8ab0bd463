"""Which of a family's parameters follow covariates, through which links, and which are held or constant."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.families.base import Distribution, Spelling
from estimand.families.binomial import Bernoulli, Binomial
from estimand.families.categorical import Categorical
from estimand.families.constraints import Constraint
from estimand.families.counts import NegativeBinomial, Poisson
from estimand.families.family import Family
from estimand.families.gamma import Gamma
from estimand.families.inverse_gaussian import InverseGaussian
from estimand.families.normal import LogNormal, Normal
from estimand.families.symmetric import StudentT
from estimand.inference.priors import priors_of
from estimand.numerics.types import Value
from estimand.regression.links import FOR_PROBABILITIES, IDENTITY, LOG, LOGIT, Link, link_named

# The parameter that the main formula sets: the family's own, or else the first of these that it has.
_OWN_CENTRE: dict[type, str] = {Poisson: "rate", Bernoulli: "p", Binomial: "p", Categorical: "probs"}
_CENTRES = ("mean", "meanlog", "loc", "scale")
# Parameters that are a power of the dispersion, which a precision weight divides.
_DISPERSION_POWERS: dict[type, dict[str, float]] = {
    Normal: {"sd": 0.5, "variance": 1.0, "precision": -1.0},
    LogNormal: {"sdlog": 0.5},
    StudentT: {"scale": 0.5},
    Gamma: {"shape": -1.0},
    InverseGaussian: {"shape": -1.0},
}
_EXPONENTIAL = (Normal, Poisson, Bernoulli, Binomial, Gamma, InverseGaussian, NegativeBinomial)


def _default_link(constraint: Constraint) -> Link:
    return LOGIT if constraint.high == 1 else LOG if constraint.low == 0 else IDENTITY


class Form:
    """What a model's programs depend on: its family, spelling, link and pattern of holes, but no values."""

    def __init__(
        self, family: Any, given: tuple[str, ...], varying: tuple[str, ...], priors: Any, link: str | None
    ) -> None:
        """`priors` has pairs of a parameter's name and its prior."""
        self._arguments, self.priors = (family, given, varying, priors, link), dict(priors)
        self.family, title = family, family.__name__
        spellings: Sequence[Spelling] = (family._standard, *family.spellings)
        names = [name for spelling in spellings for name in spelling.constraints]
        centre = _OWN_CENTRE.get(family) or next((name for name in _CENTRES if name in names), None)
        is_regular = issubclass(family, Family) and not any(p.irregular for p in family._declared.values())
        if centre is None or not (family is Categorical or (is_regular and not family.circular)):
            raise TypeError(f"regress cannot use {title}; it needs a smooth family with a mean, a location or a scale")
        self.centre: str = centre
        stated = {centre, *given, *varying} - set(family._setting_names)
        spelling = next(
            (spelling for spelling in spellings if stated | self.priors.keys() <= spelling.constraints.keys()), None
        )
        if spelling is None or centre in (*given, *varying, *self.priors):
            raise ValueError(
                f"the formula sets {title}'s {centre}, so leave it out of the family, in any spelling; "
                "priors on its coefficients go in prior="
            )
        self.spelling, self.held, self.varying = spelling, given, varying
        self.constants = tuple(name for name in spelling.constraints if name not in stated)
        constraint = spelling.constraints[centre]
        if family is Categorical and link not in (None, "softmax"):
            raise ValueError(f"Categorical's link is softmax, not {link!r}")
        self.link = _default_link(constraint) if link in (None, "softmax") else link_named(link)
        if (link in FOR_PROBABILITIES and constraint.low == 0 and constraint.high != 1) or (
            link == "softmax" and family is not Categorical
        ):
            raise ValueError(f"the {link} link is for probabilities, and {title}'s {centre} is not one")
        self.links = {centre: self.link} | {name: _default_link(spelling.constraints[name]) for name in varying}
        searched = (family.searched_as if is_regular else None) or spelling
        self.ranges = {name: searched.constraints.get(name, spelling.constraints[name]) for name in self.constants}
        self.ranges |= {name: prior.constraint for name, prior in priors}
        powers = _DISPERSION_POWERS.get(family, {})
        self.spread = next((name for name in spelling.constraints if name in powers), None)
        self.power = powers.get(self.spread or "", 0.0)
        self.is_glm = family in _EXPONENTIAL and not varying and not priors

    def __reduce__(self) -> tuple[Any, ...]:
        return _form, self._arguments

    def member(self, etas: Sequence[Value], others: Mapping[str, Value], precision: Value = None) -> Any:
        """The distribution at these linear predictors, with the `others` of its parameters and settings."""
        values = {name: link.inverse(eta) for (name, link), eta in zip(self.links.items(), etas, strict=True)}
        return self.weighted({**others, **values}, precision)

    def constants_at(self, point: Any) -> dict[str, Any]:
        """The parameters that are the same in every row, whose coordinates end `point`."""
        coordinates = point[len(point) - len(self.constants) :]
        return {name: self.ranges[name].from_real(u) for name, u in zip(self.constants, coordinates, strict=True)}

    def weighted(self, values: dict[str, Value], precision: Value) -> Any:
        if precision is not None and self.spread is not None:
            values[self.spread] = values[self.spread] * precision**-self.power
        return self.family._trusted(values, self.spelling)


@functools.lru_cache(maxsize=256)
def _form(*arguments: Any) -> Form:
    return Form(*arguments)


class Model(NamedTuple):
    """`held` has the given parameters and settings, except for Binomial's `n`, which is a column."""

    family: Distribution
    form: Form
    held: dict[str, Any]

    @classmethod
    def of(cls, family: Distribution, link: str | None) -> "Model":
        held, varying = {}, []
        for name, value in family._given.items():
            if value is None or isinstance(value, Distribution) or (name == "n" and type(family) is Binomial):
                continue
            if name in family._holes:
                varying.append(name)
            elif type(value) is np.ndarray:
                raise ValueError(f"{name} must be one number in a regression; precision_weights= varies it by row")
            else:
                held[name] = value
        kind: Any = type(family)
        priors = tuple(priors_of(family.replace(**dict.fromkeys(varying))).items()) if family._priors else ()
        return cls(family, _form(kind, tuple(held), tuple(varying), priors, link), held)

    @property
    def prefixes(self) -> list[str]:
        """What goes before the names of each predictor's coefficients."""
        if self.form.family is Categorical:
            return [f"{level}~" for level in self.held["levels"][1:]]
        return ["", *(f"{name}~" for name in self.form.varying)]

    @property
    def dispersion(self) -> float | None:
        """None if it is to be estimated."""
        spread = self.form.spread
        if spread is None:
            return 1.0
        return float(self.held[spread] ** (1 / self.form.power)) if spread in self.held else None
