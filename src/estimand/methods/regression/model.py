"""Which of a model's holes follow covariates, through which links, and which are held or constant."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from estimand.data.columns import refuse_first
from estimand.data.design import Design
from estimand.families.base import Distribution, Spelling
from estimand.families.categorical import Categorical
from estimand.families.family import Family
from estimand.families.glm import Shortcut
from estimand.methods.mixture.univariate.space import flat_with_starts
from estimand.methods.regression.glm import GLMKernel, glm_of, is_normal
from estimand.model import holes
from estimand.model.chart import Chart
from estimand.model.links import LOG, LOGIT, Link, link_named, natural_link
from estimand.model.priors import priors_of
from estimand.numerics.types import Array, Value

# One link for the main parameter, or a link for each of some parameters.
LinkOption = str | Mapping[str, str] | None

# In standard errors, the step for a constant's slope.
_NUDGE = 1e-6


class Form:
    """What a model's programs depend on: its flat family, spelling, links and pattern of holes, but no values.

    The main formula sets each of `mains`, and each of `varying` has a formula of its own.
    """

    def __init__(
        self,
        family: Any,
        spelling: Spelling,
        mains: tuple[str, ...],
        held: tuple[str, ...],
        varying: tuple[str, ...],
        priors: Any,
        links: tuple[tuple[str, str], ...],
    ) -> None:
        """`priors` and `links` have pairs of a parameter's name and its prior, or its link."""
        self.family, self.spelling, self.mains, self.held, self.varying = family, spelling, mains, held, varying
        self.priors, self.centre = dict(priors), mains[0]
        self.constants = tuple(name for name in spelling.constraints if name not in (*mains, *held, *varying))
        self.is_mixed = len(mains) > 1 and family.is_mixed
        self.trials = holes.trial_names(family)
        self.has_levels, self.is_softmax = family.most_levels > 0, family.most_levels > 2
        self.links = {name: self._link(name, dict(links).get(name)) for name in (*mains, *varying)}
        self.link = self.links[self.centre]
        searched = getattr(family, "searched_as", None) or spelling
        self.ranges = {name: searched.constraints.get(name, spelling.constraints[name]) for name in self.constants}
        self.ranges |= {name: prior.constraint for name, prior in priors}
        self.chart = Chart(self.ranges)
        powers = getattr(family, "dispersion_powers", {})
        self.spread = next((name for name in spelling.constraints if name in powers), None)
        self.power = powers.get(self.spread, 0.0)
        self.glm, self.log_family = glm_of(family), vars(family).get("log_family")
        self.is_glm = self.glm is not None and not varying and not priors and len(self.constants) < 2
        # The parameter that a GLM's kernel must be given, if any.
        self.known = self.glm.known if self.glm else None
        # Whether the response is Normal, and whether it or its logarithm is.
        self.is_normal, self.is_squares = is_normal(family), is_normal(self.log_family or family)
        self.shortcut: Shortcut | None = vars(family).get("shortcut")
        is_usual = self.link is LOG and spelling is family.standard_spelling
        if self.shortcut and not (is_usual and (self.shortcut.others_may_vary or not varying)):
            self.shortcut = None
        declared = {name: own.irregular for name, own in family.declared.items() if name not in held}
        self.edges = tuple(name for name, kind in declared.items() if kind == "edge")
        self.kinks = tuple(name for name, kind in declared.items() if kind == "kink")

    def _link(self, name: str, chosen: str | None) -> Link:
        constraint, title = self.spelling.constraints[name], self.family.__name__
        if self.is_softmax:
            if chosen not in (None, "softmax"):
                raise ValueError(f"{title}'s link is softmax, not {chosen!r}")
            return LOGIT
        if chosen is None:
            return natural_link(constraint)
        is_amount = constraint.low == 0 and constraint.high != 1
        if chosen == "softmax" or (link_named(chosen).for_probabilities and is_amount):
            raise ValueError(f"the {chosen} link is for probabilities, and {title}'s {name} is not one")
        return link_named(chosen)

    def member(self, etas: Sequence[Value], others: Mapping[str, Value], precision: Value = None) -> Any:
        """The distribution at these linear predictors, with the `others` of its parameters and settings."""
        values = {name: link.inverse(eta) for (name, link), eta in zip(self.links.items(), etas, strict=True)}
        return self.weighted({**others, **values}, precision)

    def constants_at(self, point: Any) -> dict[str, Any]:
        """The parameters that are the same in every row, whose coordinates end `point`."""
        return self.chart.values(point[len(point) - self.chart.size :])

    def errors_of_constants(self, point: Array, cov: Array) -> dict[str, float]:
        """Their standard errors, by the delta method."""
        moved = self.constants_at(point + _NUDGE * np.sqrt(cov.diagonal()))
        return {name: float(abs(moved[name] - value) / _NUDGE) for name, value in self.constants_at(point).items()}

    def dispersion_of(self, params: Mapping[str, Any]) -> float:
        """An exponential family's, from whichever parameter gives its spread."""
        return 1.0 if self.spread is None else float(params[self.spread] ** (1 / self.power))

    def weighted(self, values: dict[str, Value], precision: Value) -> Any:
        if precision is not None and self.spread is not None:
            values[self.spread] = values[self.spread] * precision**-self.power
        return self.family.unchecked(dict.fromkeys(self.spelling.constraints) | values, self.spelling)


form_for = functools.lru_cache(maxsize=256)(Form)


def _chosen_links(link: LinkOption, mains: Sequence[str], linked: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    """`linked` has what users call each parameter that has a formula."""
    if not isinstance(link, Mapping):
        return () if link is None else tuple((name, link) for name in mains)
    names = {label: name for name, label in linked.items()}
    if unknown := link.keys() - names.keys():
        raise ValueError(f"link= names {min(unknown)}, but the parameters with formulas are {', '.join(names)}")
    return tuple(sorted((names[label], own) for label, own in link.items()))


class RegressionModel(NamedTuple):
    """`held` has the given parameters and settings by their flat names, except for numbers of trials."""

    family: Any
    form: Form
    held: dict[str, Any]
    link: LinkOption
    formulas: dict[str, str]
    labels: dict[str, str]
    # Whether X is read as the x of a curve, and not as a design.
    is_curve: bool = False
    # Formulas of models that this one is compared with. It leaves out the rows that they lack.
    rival_formulas: tuple[str, ...] = ()

    @classmethod
    def of(cls, family: Distribution, link: LinkOption) -> "RegressionModel":
        own: Distribution
        if family.most_levels > 2:
            own, mains, labels = family, ("probs",), {"probs": "probs", "levels": "levels"}
            if family.given["probs"] is not None:
                raise ValueError("the formula sets Categorical's probs, so leave them out; priors go in prior=")
        elif isinstance(family, Family) and family.is_parametric:
            spelled, mains = holes.with_main(family)  # type: ignore[assignment]
            own, labels = flat_with_starts(spelled), holes.labels(spelled)
        else:
            raise TypeError(f"regress takes a family of one column with parameters, not a {type(family).__name__}")
        if getattr(own, "row_labels", None):
            raise ValueError("a regression takes no cause; regress each mode alone, with the other failures censored")
        formulas, held = own.formulas, {}
        for name, value in own.held.items():
            if value is not None and name not in holes.trial_names(type(own)):
                if type(value) is np.ndarray:
                    raise ValueError(f"{name} must be one number in a regression; precision_weights= varies it by row")
                held[name] = value
        priors = tuple(priors_of(own.replace(**dict.fromkeys(formulas))).items()) if own.priors else ()
        links = _chosen_links(link, mains, {name: labels[name] for name in (*mains, *formulas)})
        form = form_for(type(own), own.spelling, mains, tuple(held), tuple(formulas), priors, links)  # type: ignore[arg-type]
        if on_edge := [name for name in form.edges if name in formulas]:
            raise ValueError(f"{on_edge[0]} is an edge of {type(family).__name__}'s support, so it can have no formula")
        return cls(family, form, held, link, formulas, labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.family, self.link, self.held, self.is_curve, self.rival_formulas)

    def with_values(self, values: Mapping[str, Any]) -> "RegressionModel":
        """With some holes held, by their flat names."""
        return RegressionModel.of(holes.replaced(self.spelled, values), self.link)

    @property
    def spelled(self) -> Family:
        """The family, in the spelling that has its main parameter."""
        return holes.with_main(self.family)[0]

    @property
    def trials(self) -> Any:
        """Those that the family was given, if any."""
        return next((holes.flat(self.family).given[name] for name in self.form.trials), None)

    @property
    def prefixes(self) -> list[str]:
        """What goes before the names of each predictor's coefficients."""
        if self.form.is_softmax:
            return [f"{level}~" for level in self.held["levels"][1:]]
        named = [f"{self.labels[name]}~" for name in self.form.links]
        return named if len(self.form.mains) > 1 else ["", *named[1:]]

    def named_designs(self, designs: Sequence[Design]) -> list[tuple[str, Design]]:
        """Each predictor's prefix and design. The first few may share the main design."""
        shared = len(self.prefixes) - len(designs)
        return list(zip(self.prefixes, [designs[0]] * shared + [*designs], strict=True))

    def member(self, etas: Sequence[Value], point: Any, trials: Value, precision: Value = None) -> Any:
        """The distribution at the predictors that begin `etas`, and the constants whose coordinates end `point`."""
        form = self.form
        others = self.held | form.constants_at(point) | dict.fromkeys(form.trials, trials)
        return form.member(etas[: len(form.links)], others, precision)

    def of_levels(self, shares: Array) -> list[Categorical]:
        """A distribution for each row of probabilities."""
        return [Categorical.unchecked({"probs": own, "levels": self.held["levels"]}) for own in shares]

    def check_ranges(self, etas: Sequence[Value]) -> None:
        """A link such as the identity can take a parameter where the family has no member."""
        for (name, link), eta in zip(self.form.links.items(), etas, strict=False):
            allowed, values = self.form.spelling.constraints[name], np.atleast_1d(link.inverse(eta))
            problem = f"the {link.name} link gives row {{row}} a {self.labels[name]} of {{value}}"
            refuse_first((values < allowed.low) | (values > allowed.high), values, problem + ", which is out of range")

    def glm_kernel(self, params: Mapping[str, float] | None = None) -> GLMKernel:
        """`params` has any parameter that the variance depends on, unless it is held."""
        return GLMKernel(self.form.family, self.form.link, (params or self.held).get(self.form.known or "", 0.0))

    @property
    def dispersion(self) -> float | None:
        """None if it is to be estimated."""
        return self.form.dispersion_of(self.held) if self.form.spread in (None, *self.held) else None


def _rebuilt(
    family: Distribution, link: LinkOption, held: dict[str, Any], is_curve: bool, rivals: tuple[str, ...]
) -> RegressionModel:
    return RegressionModel.of(family, link)._replace(held=held, is_curve=is_curve, rival_formulas=rivals)
