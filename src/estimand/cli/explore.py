"""The commands that need no data: study and families."""

import inspect
import pkgutil
from typing import Annotated, Any

import estimand as es
import estimand.families
from estimand.cli import models
from estimand.cli.command import argument, option
from estimand.cli.outputs import Json, Output
from estimand.cli.questions import QuantityOptions
from estimand.cli.records import print_json
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.report.text import as_text
from estimand.results.result import Heading, Part, Table

_WRAPPED = "These make a model from others, and nest, as in 'ZeroInflated(Shifted(Weibull, shift=5))'."
_ALSO = "Also Mixture(Normal, k=2), the densities KDE, Histogram and KNN, and the data's own Empirical."
_METHODS = ("mle", "unbiased", "moments", "lmoments", "posterior")


def study(
    truth: Annotated[str, argument("TRUTH", "A distribution, as in 'Gamma(shape=2, rate=1)'.")],
    sizes: Annotated[str, option("SIZES", "The sample sizes. By default, 10,100.", "--n", "-n")] = "10,100",
    estimator: Annotated[
        list[str] | None, option("NAME|MODEL", "mle, unbiased, moments, lmoments, posterior, or a model. Repeatable.")
    ] = None,
    replicates: Annotated[int, option("N", "Samples of each size. By default, 2000.")] = 2000,
    seed: Annotated[int, option("N", "By default, 0.")] = 0,
    *,
    questions: QuantityOptions,
    output: Output,
) -> None:
    """Measure estimators' bias, variance and coverage.

    Examples:
      estimand study 'Normal(0, 1)' --n 5,50
      estimand study 'Poisson(2)' --n 5 --estimator mle --estimator 'Poisson(rate=Gamma(4, 2))'
    """
    output.check()
    dist = models.model(truth)
    estimators = {text: text.lower() if text.lower() in _METHODS else models.model(text) for text in estimator or ()}
    found = es.study(
        dist,
        [n for span in models.whole_numbers(sizes, "--n") for n in span],
        estimators or None,
        quantities=questions.functions(dist) or None,
        replicates=replicates,
        seed=seed,
    )
    output.show(found, truth=dist)


def _described(family: Any) -> dict[str, Any]:
    spellings = (family.standard_spelling, *family.spellings)
    return {
        "family": family.__name__,
        "params": {name: str(constraint) for name, constraint in family.standard_spelling.constraints.items()},
        "other_spellings": [list(spelling.constraints) for spelling in spellings[1:]],
        "settings": [name for name in family.setting_names if name != "names"],
        "values": str(family.support) if issubclass(family, Family) else None,
        "about": (family.__doc__ or "").partition("\n")[0],
    }


def _public_families() -> list[Any]:
    """Found where they are written, since importing every public name takes seconds."""
    places = pkgutil.walk_packages(estimand.families.__path__, "estimand.families.")
    found = {name: kind for place in places for name, kind in vars(pkgutil.resolve_name(place.name)).items()}
    return [found[name] for name in dir(es) if models.is_family(found.get(name))]


def _has_parameters(kind: Any) -> bool:
    return bool(kind.standard_spelling.constraints) and not (models.is_wrapper(kind) or issubclass(kind, Nonparametric))


def _first_sentence(family: Any) -> str:
    return (family.__doc__ or "").partition("\n")[0].partition(". ")[0].rstrip(".")


def _wrapper_table(kinds: list[Any]) -> Table:
    def call(kind: Any) -> str:
        arguments = list(inspect.signature(kind.__new__).parameters.values())[1:]
        return f"{kind.__name__}({', '.join(own.name for own in arguments if own.kind is not own.KEYWORD_ONLY)})"

    return Table(["model", ""], [[call(kind), _first_sentence(kind)] for kind in kinds if models.is_wrapper(kind)])


def families(
    name: Annotated[str | None, argument("[FAMILY]", "Describe this one.")] = None, as_json: Json = False
) -> None:
    """List the families and their parameters.

    Examples:
      estimand families
      estimand families gamma
    """
    if name:
        found = _described(models.family_named(name))
        parts: list[Part] = [Heading(found["family"]), found["about"]]
        parts += [f"Each value is {found['values']}."] if found["values"] else []
        parts += [Table(["parameter", "must be"], list(found["params"].items()))] if found["params"] else []
        parts += [f"Or spell it with {', '.join(names)}." for names in found["other_spellings"]]
        parts += [f"Given and never estimated: {', '.join(found['settings'])}."] if found["settings"] else []
        return print_json(found) if as_json else print(as_text(parts))
    kinds = _public_families()
    listed = {kind: _described(kind) for kind in kinds if _has_parameters(kind)}
    if as_json:
        return print_json(list(listed.values()))
    rows = [
        [own["family"], ", ".join([*own["params"], *own["settings"]]), _first_sentence(kind)]
        for kind, own in listed.items()
    ]
    kernels = f"Kernels for krige: {', '.join(name for name in es.kernels.__all__ if name != 'Kernel')}."
    return print(as_text([Table(["family", "parameters", ""], rows), _WRAPPED, _wrapper_table(kinds), _ALSO, kernels]))
